//! Entity and resource ids, which may be any text.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};

use compact_str::CompactString;
use sha2::{Digest, Sha256};

use super::Limit;

/// The longest id that is kept as it is, in bytes.
const LONGEST_PLAIN: usize = 128;
/// How much of a longer id is kept for people to recognise. With the hash it passes [`LONGEST_PLAIN`], so a shortened
/// id never equals a plain one.
const KEPT_PREFIX: usize = 72;

/// An id of bounded length. Different texts give different ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(CompactString);

impl Id {
    #[inline]
    pub(crate) fn new(text: &str) -> Self {
        if text.len() <= LONGEST_PLAIN { Self(text.into()) } else { Self::shortened(text) }
    }

    #[cold]
    fn shortened(text: &str) -> Self {
        let mut short = CompactString::from(&text[..text.floor_char_boundary(KEPT_PREFIX)]);
        short.push('~');
        for byte in Sha256::digest(text) {
            let _ = write!(short, "{byte:02x}");
        }
        Self(short)
    }

    /// An id that an operator gave, who may have copied a shortened one from a listing.
    pub(crate) fn listed(text: &str) -> Self {
        let is_hash = |hash: &str| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_shortened = Self::is_storable(text) && text.rsplit_once('~').is_some_and(|(_, hash)| is_hash(hash));
        if is_shortened { Self::stored(text) } else { Self::new(text) }
    }

    /// An id read back from the table, which was shortened when it was stored.
    pub(crate) fn stored(text: &str) -> Self {
        Self(text.into())
    }

    /// Whether [`new`](Self::new) could have made `text`, as far as its length tells.
    pub(crate) fn is_storable(text: &str) -> bool {
        text.len() <= KEPT_PREFIX + 65
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one bucket in a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BucketId {
    pub(crate) entity: Id,
    pub(crate) resource: Id,
    /// Shadow limits have a bucket of their own, so that nothing they do can hold up an enforced limit.
    pub(crate) shadow: bool,
    pub(crate) kind: BucketKind,
}

/// The last two hold no levels. They are named like buckets so that a node caches and refreshes them like any config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BucketKind {
    Usual,
    /// An entity's pooled limits.
    Pool,
    /// An entity's balances. They are apart from its pool, so that a quota with room costs them no write, and no reset
    /// ever touches them.
    Balances,
    /// The permits of one limit on concurrency. Its name stands before the resource, or alone if it is pooled.
    Permits,
    /// A tier's limits for one resource. The tier stands where the entity would.
    Tier,
    /// The end of one session or penalty, which is named where the resource would be.
    Timer,
}

/// Every request hashes one, and the derived hash takes five steps. The cache's hasher mixes in each text's length.
impl Hash for BucketId {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.entity.0.as_bytes());
        hasher.write(self.resource.0.as_bytes());
    }
}

impl BucketId {
    #[inline]
    pub(crate) fn new(entity: Id, resource: Id) -> Self {
        Self { entity, resource, shadow: false, kind: BucketKind::Usual }
    }

    /// A bucket that spans the resources of `entity`.
    pub(crate) fn across(entity: &Id, kind: BucketKind) -> Self {
        Self { kind, ..Self::new(entity.clone(), Id::new("*")) }
    }

    pub(crate) fn tier(tier: &Id, resource: &Id) -> Self {
        Self { kind: BucketKind::Tier, ..Self::new(tier.clone(), resource.clone()) }
    }

    pub(crate) fn timer(entity: &Id, name: &str) -> Self {
        Self { kind: BucketKind::Timer, ..Self::new(entity.clone(), Id::stored(name)) }
    }

    /// The timer of the penalty of the limit called `limit`, which is the same for all resources.
    pub(crate) fn penalty(&self, limit: &str) -> Self {
        Self::timer(&self.entity, &format!("penalty {limit}"))
    }

    /// The timer of this bucket's session called `limit`.
    pub(crate) fn session(&self, limit: &str) -> Self {
        match self.kind {
            BucketKind::Usual => Self::timer(&self.entity, &format!("session {limit} {}", self.resource.as_str())),
            _ => Self::timer(&self.entity, &format!("session {limit}")),
        }
    }

    /// The bucket that counts `limit`, when that is in force for this one.
    pub(crate) fn counting(&self, limit: &Limit) -> Self {
        let bucket = match () {
            () if limit.is_concurrent() => self.permits(limit.name(), limit.is_pooled()),
            () if limit.is_balance() => Self::across(&self.entity, BucketKind::Balances),
            () if limit.is_pooled() => Self::across(&self.entity, BucketKind::Pool),
            () => self.clone(),
        };
        Self { shadow: limit.is_shadow(), ..bucket }
    }

    pub(crate) fn permits(&self, limit: &str, is_pooled: bool) -> Self {
        let name =
            if is_pooled { Id::stored(limit) } else { Id::stored(&format!("{limit} {}", self.resource.as_str())) };
        Self { kind: BucketKind::Permits, ..Self::new(self.entity.clone(), name) }
    }

    /// What names [permits](BucketKind::Permits). No limit's name has a space.
    pub(crate) fn limit_and_resource(&self) -> (&str, Option<&str>) {
        let name = self.resource.as_str();
        name.split_once(' ').map_or((name, None), |(limit, resource)| (limit, Some(resource)))
    }

    /// The resource as users know it.
    pub(crate) fn shown_resource(&self) -> &str {
        if self.kind == BucketKind::Permits {
            self.limit_and_resource().1.unwrap_or("*")
        } else {
            self.resource.as_str()
        }
    }

    /// Whether a request that is charged to `other` may be charged to this one for it.
    pub(crate) fn serves(&self, other: &Self) -> bool {
        self.entity == other.entity && (self.kind != BucketKind::Usual || self.resource == other.resource)
    }

    pub(crate) fn shadow(&self) -> Self {
        Self { shadow: true, ..self.clone() }
    }
}
