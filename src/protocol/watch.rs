//! When a node reads the notes of operators' changes, and what it makes of them.
//!
//! Only requests start a read, so an idle node makes no call. A read that fails counts like any other: the cache time
//! is then what bounds a config's age, and no request is refused for it.

use super::refresh::Freshness;
use crate::ledger::time::{Nanos, within};
use crate::policy::{Changes, Notes};
use crate::strategy::tuning;

#[derive(Debug, Default)]
pub(crate) struct Watch {
    known: Option<Box<Notes>>,
    /// When the node first asked, which is before it had any config.
    first_asked_at: Option<Nanos>,
    /// When the node last heard of a change.
    changed_at: Option<Nanos>,
}

impl Watch {
    /// What a request makes of notes that were asked for at `asked_at`. A node that is not lasting may be frozen before
    /// a reply, and so never reads beside its requests.
    #[inline]
    pub(crate) fn freshness(asked_at: Nanos, is_lasting: bool, now: Nanos) -> Freshness {
        if !within(asked_at, tuning::NOTES_LIFE, now) {
            Freshness::Expired
        } else if is_lasting && !within(asked_at, tuning::NOTES_REFRESH_AGE, now) {
            Freshness::Ageing
        } else {
            Freshness::Fresh
        }
    }

    /// Takes in a read that began at `asked_at`, with no `notes` if it failed. Gives what the node must forget.
    pub(crate) fn handle_read(&mut self, notes: Option<Notes>, asked_at: Nanos) -> Option<Changes> {
        let (first_asked_at, notes) = (*self.first_asked_at.get_or_insert(asked_at), notes?);
        let changes = match &self.known {
            Some(known) => Changes::between(known, &notes),
            // There is nothing to compare with, and the configs that were read meanwhile may have missed the last
            // change.
            None => Changes::since(first_asked_at - tuning::RECENT_CHANGE, &notes),
        };
        self.known = Some(Box::new(notes));
        changes
    }

    pub(crate) fn handle_change(&mut self, now: Nanos) {
        self.changed_at = Some(now);
    }

    /// Whether a cheap read of a config could miss a change that the notes will not tell of again.
    pub(crate) fn needs_consistent_reads(&self, now: Nanos) -> bool {
        self.changed_at.is_some_and(|changed_at| within(changed_at, tuning::RECENT_CHANGE, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::time::{HOUR, SECOND};
    use crate::policy::Line;

    #[test]
    fn the_first_notes_void_the_configs_only_if_a_change_may_have_passed_them() {
        for (changed_at, is_voided) in [(0, false), (HOUR - SECOND, true)] {
            let (mut watch, notes) = (Watch::default(), Notes { lines: [Line { changed_at, ..Line::default() }; _] });
            assert_eq!(watch.handle_read(None, HOUR), None);
            assert_eq!(watch.handle_read(Some(notes.clone()), 2 * HOUR).is_some(), is_voided);
            assert_eq!(watch.handle_read(Some(notes), 2 * HOUR), None);
        }
    }
}
