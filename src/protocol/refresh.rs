//! How long a bucket's config may be used, when to read it again, and when it stands in for one that cannot be read.

use crate::ledger::time::{Nanos, within};
use crate::model::{Class, Failure};
use crate::strategy::tuning;

/// The age of a config. The default is that of one which has never been read.
#[derive(Debug)]
pub(crate) struct Refresh {
    since: Nanos,
    life: Nanos,
    /// The age at which it is read again ahead of need. It is never above `life`.
    refresh_age: Nanos,
    /// Counts operators' changes, so that a read which one has overtaken can be told.
    changes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    /// Use it, and start a read beside the request.
    Ageing,
    /// Read it first.
    Expired,
}

impl Default for Refresh {
    fn default() -> Self {
        Self { since: Nanos::MIN, life: 0, refresh_age: 0, changes: 0 }
    }
}

impl Refresh {
    /// Takes in a config that was true at `since`.
    pub(crate) fn handle_read(&mut self, since: Nanos, life: Nanos) {
        (self.since, self.life, self.refresh_age) = (since, life, tuning::REFRESH_AGE.of(life));
    }

    /// Takes in an operator's change. An outage can still fall back on the old config.
    pub(crate) fn handle_change(&mut self) {
        self.expire();
        self.changes = self.changes.wrapping_add(1);
    }

    pub(crate) fn expire(&mut self) {
        (self.life, self.refresh_age) = (0, 0);
    }

    pub(crate) fn changes(&self) -> u8 {
        self.changes
    }

    /// Only a node that `is_lasting` reads ahead of need, since any other may be frozen before the reply.
    pub(crate) fn handle_request(&mut self, is_lasting: bool, now: Nanos) -> Freshness {
        if !self.is_usable(now) {
            return Freshness::Expired;
        } else if !is_lasting || self.is_young(now) {
            return Freshness::Fresh;
        }
        self.refresh_age = (now - self.since + tuning::REFRESH_INTERVAL).min(self.life);
        Freshness::Ageing
    }

    /// Takes in a read that has failed for good, and passes the failure on unless the old config stands in.
    pub(crate) fn handle_failure(&mut self, failure: Failure, now: Nanos) -> Result<(), Failure> {
        if failure.class != Class::Misconfigured && self.stand_in(now) { Ok(()) } else { Err(failure) }
    }

    /// Keeps the config in use for a moment, since it cannot be read again. Says whether it may be.
    pub(crate) fn stand_in(&mut self, now: Nanos) -> bool {
        let may = self.may_stand_in(now);
        if may && !self.is_usable(now + tuning::STAND_IN_TIME) {
            (self.since, self.life, self.refresh_age) = (now, tuning::STAND_IN_TIME, tuning::STAND_IN_REFRESH_AGE);
        }
        may
    }

    pub(crate) fn may_stand_in(&self, now: Nanos) -> bool {
        self.is_under(self.life + tuning::LONGEST_STAND_IN_GAP, now)
    }

    pub(crate) fn is_usable(&self, now: Nanos) -> bool {
        self.is_under(self.life, now)
    }

    /// Whether no read is due, even ahead of need.
    #[inline]
    pub(crate) fn is_young(&self, now: Nanos) -> bool {
        self.is_under(self.refresh_age, now)
    }

    #[inline]
    fn is_under(&self, age: Nanos, now: Nanos) -> bool {
        within(self.since, age, now)
    }
}

#[cfg(test)]
mod tests {
    use super::Freshness::{Ageing, Expired, Fresh};
    use super::*;
    use crate::ledger::time::{HOUR, SECOND};

    #[test]
    fn requests_start_one_read_at_a_time_before_it_expires() {
        let mut refresh = Refresh::default();
        refresh.handle_read(0, 60 * SECOND);
        assert_eq!(refresh.handle_request(false, 50 * SECOND), Fresh);
        let seen = [1, 50, 50, 51, 60].map(|second| refresh.handle_request(true, second * SECOND));
        assert_eq!(seen, [Fresh, Ageing, Fresh, Ageing, Expired]);
    }

    #[test]
    fn only_config_that_was_in_use_stands_in_and_not_for_a_misconfiguration() {
        let (mut refresh, down) = (Refresh::default(), Failure::new(Class::Outage, "down"));
        assert!(refresh.handle_failure(down.clone(), 0).is_err());
        refresh.handle_read(0, SECOND);
        assert!(refresh.handle_failure(down.clone(), HOUR).is_err());
        assert!(refresh.handle_failure(Failure::misconfigured("denied"), SECOND).is_err());
        assert!(refresh.handle_failure(down, SECOND).is_ok() && refresh.is_usable(2 * SECOND));
    }
}
