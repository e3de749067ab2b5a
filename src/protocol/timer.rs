//! What a node knows of the end of a session or a penalty.
//!
//! The table's copy decides. It is set only if it has not run, or been stopped, since the request that wants it. So all
//! who race to start it get one end, and a write that was held up cannot undo a reset.

use std::time::Duration;

use crate::ledger::time::{Nanos, SECOND, nanos};
use crate::strategy::tuning;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timer {
    /// As the table last had it.
    end: Nanos,
    /// What this node has asked for, until the table has answered.
    wanted: Option<Start>,
}

/// A request's wish to start a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub(crate) at: Nanos,
    pub(crate) end: Nanos,
    /// When the node gives it up, if the table has not answered. It is never after the end.
    pub(crate) lapses_at: Nanos,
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

    /// The start that the table has yet to be asked for.
    pub(crate) fn wanted(self, now: Nanos) -> Option<Start> {
        self.wanted.filter(|start| start.lapses_at > now && self.running(now).is_none())
    }

    /// Its end as far as this node can tell alone.
    pub(crate) fn presumed(self, now: Nanos) -> Option<Nanos> {
        self.running(now).or(self.wanted(now).map(|start| start.end))
    }

    /// Says whether the caller is the first to want it started.
    pub(crate) fn want(&mut self, start: Start) -> bool {
        let is_first = self.presumed(start.at).is_none();
        match &mut self.wanted {
            _ if is_first => self.wanted = Some(start),
            Some(first) => first.lapses_at = first.lapses_at.max(start.lapses_at).min(first.end),
            None => {}
        }
        is_first
    }

    /// Takes in the table's `end`, which may be the answer to the start that was `asked` for. Gives how long after
    /// `since` that can be relied on. Another node may start a timer at any moment, and only an operator stops one.
    pub(crate) fn handle_end(&mut self, end: Nanos, asked: Option<Start>, since: Nanos) -> Nanos {
        self.end = end;
        self.wanted.take_if(|wanted| end > since || asked.is_some_and(|asked| asked.at == wanted.at));
        if end > since { end - since } else { tuning::NOTES_LIFE }
    }
}
