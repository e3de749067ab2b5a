//! What a node knows of the end of a session or a penalty.
//!
//! The table's copy decides. It is set only while it is not running, so all who race to start it get one end.

use std::time::Duration;

use crate::ledger::time::{Nanos, SECOND, nanos};
use crate::strategy::tuning;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timer {
    /// As the table last had it.
    end: Nanos,
    /// The end that this node has asked for, until the table has answered.
    wanted: Nanos,
}

impl Timer {
    /// The end of a session that starts `now`. Its timeline is named after a whole second.
    pub(crate) fn session_end(length: Duration, now: Nanos) -> Nanos {
        (now + nanos(length) + SECOND - 1) / SECOND * SECOND
    }

    /// Its end, if the table has it running.
    pub(crate) fn running(self, now: Nanos) -> Option<Nanos> {
        Some(self.end).filter(|end| *end > now)
    }

    /// The end that the table has yet to be asked for.
    pub(crate) fn wanted(self, now: Nanos) -> Option<Nanos> {
        Some(self.wanted).filter(|end| *end > now && self.running(now).is_none())
    }

    /// Its end as far as this node can tell alone.
    pub(crate) fn presumed(self, now: Nanos) -> Option<Nanos> {
        self.running(now).or(self.wanted(now))
    }

    /// Says whether the caller is the first to want it started.
    pub(crate) fn want(&mut self, end: Nanos, now: Nanos) -> bool {
        let is_first = self.presumed(now).is_none();
        if is_first {
            self.wanted = end;
        }
        is_first
    }

    /// Takes in the table's `end`, and gives how long after `since` that can be relied on. Another node may start a timer at
    /// any moment, and only an operator stops one.
    pub(crate) fn handle_end(&mut self, end: Nanos, since: Nanos) -> Nanos {
        self.end = end;
        if end <= since {
            return tuning::NOTES_LIFE;
        }
        self.wanted = 0;
        end - since
    }
}
