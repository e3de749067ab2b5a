//! The keys of items. No two things share one, whatever text names them.

use crate::ledger::Shard;
use crate::model::{BucketId, BucketKind, Id, Scope};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) pk: String,
    pub(super) sk: String,
}

/// Makes the keys of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    namespace: Id,
}

impl Keys {
    pub(crate) fn new(namespace: Id) -> Self {
        Self { namespace }
    }

    /// Shard 0 keeps its key in every epoch, which is how a node finds the layout.
    pub(crate) fn shard(&self, bucket: &BucketId, shard: Shard) -> Key {
        let entity = bucket.entity.as_str();
        let mut pk = match bucket.kind {
            BucketKind::Pool => self.partition(&[if bucket.shadow { "ph" } else { "p" }, entity]),
            BucketKind::Balances => self.partition(&["w", entity]),
            _ => self.partition(&[if bucket.shadow { "h" } else { "b" }, entity, bucket.resource.as_str()]),
        };
        if shard.index > 0 {
            pk += &format!("#{}#{}", { shard.epoch }, shard.index);
        }
        Key { pk, sk: "bucket".into() }
    }

    /// A tier has no such item.
    pub(crate) fn policy(&self, scope: &Scope) -> Key {
        let (pk, sk) = match (&scope.entity, &scope.resource) {
            (None, None) => (self.partition(&["s"]), "system".into()),
            (None, Some(resource)) => (self.partition(&["r", resource.as_str()]), "resource".into()),
            (Some(entity), None) => (self.partition(&["e", entity.as_str()]), "entity".into()),
            (Some(entity), Some(resource)) => {
                (self.partition(&["e", entity.as_str()]), join(["resource", resource.as_str()]))
            }
        };
        Key { pk, sk }
    }

    /// What the partition keys start with that have more parts than these.
    pub(super) fn prefix(&self, parts: &[&str]) -> String {
        self.partition(parts) + "#"
    }

    pub(super) fn partition(&self, parts: &[&str]) -> String {
        join([self.namespace.as_str()].into_iter().chain(parts.iter().copied()))
    }
}

/// Joins with `#`, and puts a backslash before each `#` or backslash in a part.
pub(super) fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut key = String::with_capacity(64);
    for part in parts {
        for character in part.chars() {
            if matches!(character, '#' | '\\') {
                key.push('\\');
            }
            key.push(character);
        }
        key.push('#');
    }
    key.pop();
    key
}

/// Undoes [`join`]. There is always at least one part.
pub(super) fn split(key: &str) -> Vec<String> {
    let (mut parts, mut part, mut characters) = (Vec::new(), String::new(), key.chars());
    while let Some(character) = characters.next() {
        match character {
            '#' => parts.push(std::mem::take(&mut part)),
            '\\' => part.extend(characters.next()),
            _ => part.push(character),
        }
    }
    parts.push(part);
    parts
}
