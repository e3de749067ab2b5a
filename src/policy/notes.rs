//! The notes that operators leave of their changes, and which buckets a node must read again because of them.
//!
//! Each change is noted on one of a few *lines*, by a hash of its subject. A line counts its changes and names the last
//! one's subject. So the notes stay small however many changes there are, and a node that has missed some forgets too
//! much, never too little.

use std::hash::Hasher;

use fnv::FnvHasher;

use crate::ledger::time::Nanos;
use crate::model::{BucketId, BucketKind, Id, Scope};

const ENTITY_LINES: usize = 32;
const RESOURCE_LINES: usize = 4;
const SYSTEM_LINE: usize = ENTITY_LINES + RESOURCE_LINES;
const TIER_LINES: usize = 4;
const LINES: usize = SYSTEM_LINE + 1 + TIER_LINES;

/// What a change was to: its scope's entity or tier, or else its resource, or else the system.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subject {
    pub(crate) line: usize,
    pub(crate) hash: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    pub(crate) changes: u64,
    pub(crate) last_hash: u32,
    /// When the last change was noted, by its operator's clock.
    pub(crate) changed_at: Nanos,
}

#[derive(Clone, Debug)]
pub(crate) struct Notes {
    pub(crate) lines: [Line; LINES],
}

/// What may have changed, line by line.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Changes([Changed; LINES]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Changed {
    Nothing,
    Only(u32),
    Anything,
}

impl Subject {
    const SYSTEM: Self = Self { line: SYSTEM_LINE, hash: 0 };

    pub(crate) fn of(scope: &Scope) -> Self {
        match (&scope.entity, &scope.tier, &scope.resource) {
            (Some(entity), ..) => Self::entity(entity),
            (_, Some(tier), _) => Self::tier(tier),
            (.., Some(resource)) => Self::resource(resource),
            (None, None, None) => Self::SYSTEM,
        }
    }

    fn tier(id: &Id) -> Self {
        let hash = hash(id);
        Self { line: SYSTEM_LINE + 1 + hash as usize % TIER_LINES, hash }
    }

    fn entity(id: &Id) -> Self {
        let hash = hash(id);
        Self { line: hash as usize % ENTITY_LINES, hash }
    }

    fn resource(id: &Id) -> Self {
        let hash = hash(id);
        Self { line: ENTITY_LINES + hash as usize % RESOURCE_LINES, hash }
    }
}

/// It is stored, so every release must work it out alike.
fn hash(id: &Id) -> u32 {
    let mut hasher = FnvHasher::default();
    hasher.write(id.as_str().as_bytes());
    (hasher.finish() >> 32) as u32 ^ hasher.finish() as u32
}

impl Changes {
    pub(crate) fn to(subjects: impl IntoIterator<Item = Subject>) -> Self {
        let mut lines = [Changed::Nothing; LINES];
        for Subject { line, hash } in subjects {
            let is_alone = [Changed::Nothing, Changed::Only(hash)].contains(&lines[line]);
            lines[line] = if is_alone { Changed::Only(hash) } else { Changed::Anything };
        }
        Self(lines)
    }

    /// What to note so that nodes learn of them: for each line a last subject, and how much to add to its count.
    pub(crate) fn notes(&self) -> impl Iterator<Item = (Subject, u64)> {
        self.0.iter().enumerate().filter_map(|(line, changed)| match *changed {
            Changed::Nothing => None,
            Changed::Only(hash) => Some((Subject { line, hash }, 1)),
            Changed::Anything => Some((Subject { line, hash: 0 }, 2)),
        })
    }

    /// `None` if there are none.
    pub(crate) fn between(old: &Notes, new: &Notes) -> Option<Self> {
        let changed = |line: usize| match (old.lines[line], new.lines[line]) {
            (old, new) if old == new => Changed::Nothing,
            (old, new) if old.changes.checked_add(1) == Some(new.changes) => Changed::Only(new.last_hash),
            _ => Changed::Anything,
        };
        (old.lines != new.lines).then(|| Self(std::array::from_fn(changed)))
    }

    /// What `notes` alone tell of the changes after `time`. `None` if there are none.
    pub(crate) fn since(time: Nanos, notes: &Notes) -> Option<Self> {
        let lines = notes.lines.map(|line| if line.changed_at > time { Changed::Anything } else { Changed::Nothing });
        lines.contains(&Changed::Anything).then_some(Self(lines))
    }

    pub(crate) fn bear_on(&self, bucket: &BucketId) -> bool {
        let is_changed =
            |subject: Subject| [Changed::Only(subject.hash), Changed::Anything].contains(&self.0[subject.line]);
        let (entity, resource) = (&bucket.entity, &bucket.resource);
        match bucket.kind {
            BucketKind::Usual => {
                [Subject::SYSTEM, Subject::resource(resource), Subject::entity(entity)].into_iter().any(is_changed)
            }
            BucketKind::Tier => is_changed(Subject::tier(entity)),
            BucketKind::Pool | BucketKind::Balances | BucketKind::Permits | BucketKind::Timer => {
                is_changed(Subject::entity(entity))
            }
        }
    }

    /// Whether they may be to the system's or a resource's policy, which entities share.
    pub(crate) fn are_shared(&self) -> bool {
        self.0[ENTITY_LINES..=SYSTEM_LINE].iter().any(|line| *line != Changed::Nothing)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn a_change_is_never_missed_however_many_follow(entities in proptest::collection::vec("[a-z]{1,2}", 1..80)) {
        let old = Notes { lines: [Line::default(); LINES] };
        let mut new = old.clone();
        for subject in entities.iter().map(|entity| Subject::of(&Scope::entity(entity))) {
            new.lines[subject.line] = Line { changes: new.lines[subject.line].changes + 1, last_hash: subject.hash, changed_at: 1 };
        }
        let changes = Changes::between(&old, &new).unwrap();
        let bears_on = |entity: &str| changes.bear_on(&BucketId::new(Id::new(entity), Id::new("api")));
        assert!(entities.iter().all(|entity| bears_on(entity)) && !changes.are_shared());
        assert!(entities.len() > 1 || !bears_on("another"));
    }
}
