//! A scope's *terms*: all that is stored for it and that version 0.1.0 cannot express. They have an item of their own,
//! which that version never reads or changes. A tier has only this item.

use aws_sdk_dynamodb::types::AttributeValue;

use super::entry_item::{ACCESS_MANAGER, MANAGERS, REVISION, unchanged_since};
use super::expression::Expression;
use super::keys::join;
use super::policy_item::{ACCESS, parse_access};
use super::record::{PK, SK, VERSION, as_text, number, text};
use super::values::text_map;
use super::{Key, Keys, Record, Store};
use crate::model::moment::{is_valid_expiry, parse_stamp, stamp};
use crate::model::{Access, Calendar, Entry, Failure, Id, ItemState, Limit, Policy, Scope, StoredPolicy, Subscription};

pub(super) const TERMS: &str = "x";
pub(super) const MEMBER: &str = "member";
pub(super) const JOINED: &str = "joined";
const LIMITS: &str = "limits";
const TEMPORARY_ACCESS: &str = "temporary_access";
const TIER: &str = "tier";
const CALENDAR: &str = "calendar";
const MOVES: &str = "moves";
const CONTENTS: [&str; 8] = [LIMITS, ACCESS, TEMPORARY_ACCESS, TIER, CALENDAR, MOVES, MANAGERS, ACCESS_MANAGER];

impl Keys {
    /// Not in the policy's partition, whose reads all tenants may share.
    pub(crate) fn terms(&self, scope: &Scope) -> Key {
        let resource = scope.resource_id();
        let (pk, sk) = match (scope.entity_id(), scope.tier_id(), resource) {
            (Some(entity), ..) => (self.partition(&[TERMS, "e", entity]), resource),
            (_, Some(tier), _) => (self.partition(&[TERMS, "t", tier]), resource),
            (.., Some(resource)) => (self.partition(&[TERMS, "r", resource]), None),
            _ => (self.partition(&[TERMS, "s"]), None),
        };
        Key { pk, sk: join(["terms"].into_iter().chain(sk)) }
    }

    /// An empty item in the tier's partition, so that its entities are found with no scan.
    pub(super) fn membership(&self, tier: &Id, entity: &Id) -> Key {
        Key { sk: join([MEMBER, entity.as_str()]), ..self.terms(&Scope::of_tier(tier, None)) }
    }
}

impl Store {
    /// Makes sure that the system has terms, if only empty ones. Nodes read nobody else's until it does.
    pub(crate) async fn declare_terms(&self) -> Result<(), Failure> {
        let result = self.update(&self.keys.terms(&Scope::system()), Expression::upsert()).await?;
        result.map(drop).or_else(|found| found.check_format())
    }
}

impl Record {
    /// `None` if there is no item. To skip a part that cannot be read would lift a limit, so that is an error.
    pub(crate) fn terms(&self) -> Result<Option<Policy>, Failure> {
        self.check_format()?;
        let subscription = Subscription {
            tier: self.get(TIER, |tier| as_text(tier).filter(|tier| Id::is_storable(tier)).map(Id::stored))?,
            calendar: self.get(CALENDAR, |value| parse_calendar(as_text(value)?))?.unwrap_or_default(),
            moves: self.list(MOVES, |moved| {
                let (second, calendar) = moved.split_once(' ')?;
                Some((parse_calendar(calendar)?, second.parse::<u32>().ok()?.into()))
            })?,
        };
        let mut terms = Policy { access: self.access()?, subscription, ..Policy::default() };
        self.list(LIMITS, |limit| limit.parse().ok())?.into_iter().for_each(|limit| terms.insert(limit));
        let temporary_access = self.list(TEMPORARY_ACCESS, |text| {
            let (access, expiry) = text.split_once(" until ")?;
            Some((parse_access(access)?, parse_stamp(expiry).filter(|time| is_valid_expiry(*time))?))
        })?;
        temporary_access.into_iter().for_each(|(access, expiry)| terms.insert_access(access, Some(expiry)));
        Ok(self.exists().then_some(terms))
    }

    /// The part of a scope's entry that its terms hold.
    pub(crate) fn terms_entry(&self, scope: Scope) -> Result<Entry, Failure> {
        let Some(policy) = self.terms()? else { return Ok(Entry::empty(scope)) };
        let is_known =
            |name: &&String| CONTENTS.iter().chain(&[PK, SK, VERSION, REVISION, JOINED]).any(|known| known == name);
        let unknown = self.0.keys().filter(|name| !is_known(name)).cloned().collect();
        let item = ItemState { revision: self.number(REVISION)?, joined: self.number(JOINED)?, unknown };
        let (managers, access_manager) = (self.text_map(MANAGERS)?, self.text(ACCESS_MANAGER)?.map(String::from));
        let stored =
            StoredPolicy { is_tier: scope.is_whole_tier(), scope: scope.clone(), policy, managers, access_manager };
        Ok(Entry { stored, terms_item: Some(item), ..Entry::empty(scope) })
    }

    /// An absent list is an empty one.
    fn list<T>(&self, name: &str, read: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, Failure> {
        Ok(self
            .get(name, |list| list.as_l().ok()?.iter().map(|one| read(as_text(one)?)).collect())?
            .unwrap_or_default())
    }

    fn set_list(&mut self, name: &str, texts: impl Iterator<Item = String>) {
        let list: Vec<_> = texts.map(text).collect();
        self.set_some(name, (!list.is_empty()).then_some(AttributeValue::L(list)));
    }
}

/// The attributes of the terms of `stored`.
fn contents(stored: &StoredPolicy) -> Record {
    let (terms, mut record) = (stored.terms(), Record::default());
    let Policy { limits, access, temporary_access, subscription } = &terms.policy;
    record.set_list(LIMITS, limits.iter().map(Limit::to_string));
    record.set_some(ACCESS, (*access != Access::Limited).then(|| text(access.to_string())));
    record.set_list(
        TEMPORARY_ACCESS,
        temporary_access.iter().map(|(access, end)| format!("{access} until {}", stamp(*end))),
    );
    record.set_some(TIER, subscription.tier().map(text));
    record.set_some(
        CALENDAR,
        (!subscription.calendar.is_unstated()).then(|| text(calendar_text(&subscription.calendar))),
    );
    record.set_list(MOVES, subscription.moves.iter().map(|(calendar, at)| format!("{at} {}", calendar_text(calendar))));
    record.set_some(MANAGERS, text_map(&terms.managers));
    record.set_some(ACCESS_MANAGER, terms.access_manager.map(text));
    record
}

/// Gives the item the terms of `after`, if it is still as it was for `before`. What has expired goes, and what a later
/// release has put there stays.
pub(super) fn terms_update(before: &Entry, after: &Entry, revision: u64) -> Expression {
    let (mut write, mut new) =
        (unchanged_since(&before.terms_item.clone().unwrap_or_default()), contents(&after.stored).0);
    write.set(REVISION, number(revision));
    for name in CONTENTS {
        match new.remove(name) {
            Some(value) => write.set(name, value),
            None => write.remove(name),
        }
    }
    write
}

/// Holds if the item is as it was, and no entity has been put on its tier since.
pub(super) fn terms_deletion(before: &Entry) -> Expression {
    let item = before.terms_item.clone().unwrap_or_default();
    let mut condition = unchanged_since(&item);
    match item.joined {
        Some(seen) => condition.require_equal(JOINED, number(seen)),
        None => condition.require_absent(JOINED),
    }
    condition
}

/// `<zone> <month> <day>`, with `-` for what is not stated.
fn calendar_text(Calendar { zone, month, day, .. }: &Calendar) -> String {
    let [month, day] = [month, day].map(|number| number.map_or("-".into(), |number| number.to_string()));
    format!("{} {month} {day}", zone.as_deref().unwrap_or("-"))
}

fn parse_calendar(text: &str) -> Option<Calendar> {
    let words: Vec<_> = text.split(' ').map(|word| Some(word).filter(|word| *word != "-")).collect();
    let [zone, month, day] = words[..] else { return None };
    let [month, day] = [month, day].map(|number| number.map(str::parse).transpose().ok());
    let calendar = Calendar { zone: zone.map(Into::into), month: month?, day: day?, time: None };
    calendar.fault().is_none().then_some(calendar)
}
