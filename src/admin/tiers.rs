//! Tiers, and keeping every entity's tier one that exists.
//!
//! A change that puts an entity on a tier, or gives it an override, also marks the tier's item. Deleting a tier
//! requires the mark that it saw before it looked for members. So of two such changes at once, the second is planned
//! again.

use std::future::ready;

use super::Admin;
use super::change::Draft;
use crate::dynamo::{Found, Write};
use crate::model::{Action, Error, ErrorKind, Id, Scope, StoredPolicy};

impl Admin {
    /// Every tier, each before its overrides. It scans the table.
    pub async fn tiers(&self) -> Result<Vec<StoredPolicy>, Error> {
        let entries = self.list_entries([self.table.store.keys.all_tiers()]).await?;
        Ok(entries.into_iter().map(|entry| entry.stored).filter(|stored| !stored.is_empty()).collect())
    }

    /// The ids of the entities that are on `tier`, in order.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is no such tier.
    pub async fn tier_members(&self, tier: impl AsRef<str>) -> Result<Vec<String>, Error> {
        let tier = Id::listed(tier.as_ref());
        self.require_tier(&tier).await?;
        let mut members: Vec<_> = self.member_ids(&tier).await?.iter().map(|id| id.as_str().to_owned()).collect();
        members.sort();
        Ok(members)
    }

    /// Deletes a tier with its overrides. A charge that still [names](crate::Charge::tier) it is then refused.
    ///
    /// The overrides go last, each in a transaction of its own. If the table fails before that is done, call it again.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is no such tier, and [`Conflict`](ErrorKind::Conflict) if an entity
    /// is on it.
    pub async fn delete_tier(&self, tier: impl AsRef<str>) -> Result<(), Error> {
        let tier = &Id::listed(tier.as_ref());
        let delete = |entry| ready(Ok(Draft::deletion(Action::DeleteLimits, entry)));
        let (before, _) = self.change(&Scope::of_tier(tier, None), delete).await?;
        let overrides = self.list_entries([self.table.store.keys.overrides_of(tier)]).await?;
        for own in &overrides {
            self.change(&own.stored.scope, delete).await?;
        }
        if before.stored.is_tier || !overrides.is_empty() { Ok(()) } else { Err(no_such_tier(tier)) }
    }

    pub(super) async fn require_tier(&self, tier: &Id) -> Result<(), Error> {
        if self.entry(&Scope::of_tier(tier, None)).await?.stored.is_tier { Ok(()) } else { Err(no_such_tier(tier)) }
    }

    /// Checks what a change does to tiers, and gives the writes that keep that true until it is committed.
    pub(super) async fn tier_writes(&self, before: &StoredPolicy, after: &StoredPolicy) -> Result<Vec<Write>, Error> {
        let (mut writes, mut needed) = (Vec::new(), None);
        let (old, new) = (&before.policy.subscription.tier, &after.policy.subscription.tier);
        match (&after.scope.entity, &after.scope.tier) {
            (Some(entity), _) if old != new => {
                writes.extend(old.clone().map(|tier| Write::Leave { tier, entity: entity.clone() }));
                writes.extend(new.clone().map(|tier| Write::Join { tier, entity: entity.clone() }));
                needed = new.as_ref();
            }
            (_, Some(tier)) if before.is_tier && !after.is_tier => {
                if let Some(member) = self.member_ids(tier).await?.first() {
                    return Err(still_in_use(tier, member));
                }
            }
            (_, Some(tier)) if !after.scope.is_whole_tier() && !after.is_empty() => needed = Some(tier),
            _ => {}
        }
        if let Some(tier) = needed {
            self.require_tier(tier).await?;
            writes.push(Write::KeepTier(tier.clone()));
        }
        Ok(writes)
    }

    async fn member_ids(&self, tier: &Id) -> Result<Vec<Id>, Error> {
        let pick = |found| if let Found::Child(member) = found { Some(member) } else { None };
        self.list(self.table.store.keys.members_of(tier), pick).await
    }
}

pub(super) fn no_such_tier(tier: &Id) -> Error {
    Error::new(ErrorKind::NotFound, format!("tier {tier:?} does not exist"))
}

pub(super) fn still_in_use(tier: &Id, member: &Id) -> Error {
    Error::new(ErrorKind::Conflict, format!("tier {tier:?} has entities on it, such as {member:?}: move them first"))
}
