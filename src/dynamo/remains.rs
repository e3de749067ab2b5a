//! The items that requests leave behind for an entity, and deleting them.

use std::convert::Infallible;

use super::failure::attempt;
use super::keys::split;
use super::timer_item::TIMER;
use super::usage_item::USAGE;
use super::{Key, Keys, Store};
use crate::model::{Failure, Id};

/// What such an item holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remnant {
    /// A shard, a timer or permits.
    Bucket,
    Balances,
    Usage,
}

/// In each of these kinds of key, the entity comes next.
const KINDS: [(&[&str], Remnant); 3] = [
    (&["b", "h", "p", "ph", "c", "ch", "cp", "cph", TIMER], Remnant::Bucket),
    (&["w"], Remnant::Balances),
    (&[USAGE], Remnant::Usage),
];

impl Keys {
    pub(super) fn remnant_prefixes(&self) -> Vec<String> {
        KINDS.iter().flat_map(|(kinds, _)| *kinds).map(|kind| self.prefix(&[kind])).collect()
    }
}

impl Key {
    /// Whose the item is, and what it holds. It goes by the key alone, so that an unreadable item can be deleted too.
    pub(crate) fn remnant(&self) -> Option<(Id, Remnant)> {
        let [_, kind, entity, ..] = &split(&self.pk)[..] else { return None };
        let (_, remnant) = KINDS.iter().find(|(kinds, _)| kinds.contains(&kind.as_str()))?;
        Some((Id::stored(entity), *remnant))
    }
}

impl Store {
    /// May be sent again.
    pub(crate) async fn delete(&self, key: &Key) -> Result<(), Failure> {
        let call = self.client.delete_item().table_name(&self.table).set_key(Some(key.attributes())).send();
        attempt(&self.table, call, |_| None::<Infallible>).await.map(drop)
    }
}
