//! The whole of a policy's item, as an operator reads and writes it. Requests read only what `policy_item` does.

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::expression::Expression;
use super::keys::join;
use super::policy_item::{ACCESS, CASCADE, FURTHER_ANCESTORS, PARENT};
use super::record::{PK, SK, VERSION, as_text, number, text};
use super::values::{since_epoch, text_map};
use super::{Key, Keys, Record};
use crate::model::Failure;
use crate::model::{Access, Entity, Entry, Id, ItemState, LimitSource, Scope, StoredPolicy, Subscription};

pub(super) const REVISION: &str = "rev";
/// Only a registered entity has it.
pub(super) const CREATED: &str = "created";
const NAME: &str = "name";
const METADATA: &str = "metadata";
pub(super) const MANAGERS: &str = "managers";
pub(super) const ACCESS_MANAGER: &str = "access_manager";
pub(super) const CHILD: &str = "child";

impl Keys {
    /// An empty item in the parent's partition, so that its children are found with no scan.
    pub(super) fn link(&self, parent: &Id, child: &Id) -> Key {
        Key { sk: join([CHILD, child.as_str()]), ..self.policy(&Scope::of_entity(parent)) }
    }
}

impl Record {
    /// The part of a scope's entry that its policy's item holds. An absent item holds nothing.
    pub(crate) fn entry(&self, scope: Scope) -> Result<Entry, Failure> {
        let policy = self.policy()?;
        let entity = match (&scope.entity, &scope.resource) {
            (Some(id), None) => self.entity(id)?,
            _ => None,
        };
        let access_manager = self.text(ACCESS_MANAGER)?.map(String::from);
        let stored = StoredPolicy { scope, policy, managers: self.text_map(MANAGERS)?, access_manager, is_tier: false };
        let policy_item = ItemState { revision: self.number(REVISION)?, ..ItemState::default() };
        let mut entry = Entry { stored, entity, policy_item, terms_item: None };
        let known = Self::contents(&entry);
        for name in self.0.keys() {
            if !known.0.contains_key(name) && ![PK, SK, VERSION, REVISION].contains(&name.as_str()) {
                entry.policy_item.unknown.insert(name.clone());
            }
        }
        Ok(entry)
    }

    fn entity(&self, id: &Id) -> Result<Option<Entity>, Failure> {
        let Some(created_at) = self.moment(CREATED, Duration::from_secs)? else { return Ok(None) };
        let further = self
            .get(FURTHER_ANCESTORS, |list| list.as_l().ok()?.iter().map(|id| as_text(id).map(Id::stored)).collect())?;
        Ok(Some(Entity {
            id: id.clone(),
            name: self.text(NAME)?.map(String::from),
            parent: self.text(PARENT)?.map(Id::stored),
            cascade: self.get(CASCADE, |value| value.as_bool().ok().copied())?.unwrap_or(false),
            further_ancestors: further.unwrap_or_default(),
            metadata: self.text_map(METADATA)?,
            created_at,
            subscription: Subscription::default(),
        }))
    }

    /// The attributes that hold what this release knows of an entry.
    fn contents(Entry { stored, entity, .. }: &Entry) -> Self {
        let (stored, mut record) = (stored.plain(), Self::default());
        stored.limits().iter().for_each(|limit| record.set_limit(limit, LimitSource::Default));
        record.set_some(ACCESS, (stored.access() != Access::Limited).then(|| text(stored.access().to_string())));
        record.set_some(MANAGERS, text_map(&stored.managers));
        record.set_some(ACCESS_MANAGER, stored.access_manager.as_ref().map(text));
        if let Some(entity) = entity {
            let further: Vec<_> = entity.further_ancestors.iter().map(|id| text(id.as_str())).collect();
            record.set(CREATED, number(since_epoch(entity.created_at).as_secs()));
            record.set(CASCADE, AttributeValue::Bool(entity.cascade));
            record.set_some(NAME, entity.name().map(text));
            record.set_some(PARENT, entity.parent().map(text));
            record.set_some(FURTHER_ANCESTORS, (!further.is_empty()).then_some(AttributeValue::L(further)));
            record.set_some(METADATA, text_map(&entity.metadata));
        }
        record
    }
}

/// Holds if the `item` is still as it was when it was read.
pub(super) fn unchanged_since(item: &ItemState) -> Expression {
    let mut write = Expression::upsert();
    match item.revision {
        Some(read) => write.require_equal(REVISION, number(read)),
        None => write.require_absent(REVISION),
    }
    write
}

/// Turns the item of `before` into that of `after`. It names only attributes that this release knows, so those of a
/// later release stay, where putting a whole item would drop them.
pub(super) fn entry_update(before: &Entry, after: &Entry, revision: u64) -> Expression {
    let (old, new) = (Record::contents(before).0, Record::contents(after).0);
    let mut write = unchanged_since(&before.policy_item);
    write.set(REVISION, number(revision));
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        write.remove(name);
    }
    for (name, value) in new {
        write.set(&name, value);
    }
    write
}
