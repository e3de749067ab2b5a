//! The item that holds the end of one session or penalty.

use super::expression::Expression;
use super::record::{TTL, number, parse_number};
use super::{Key, Keys, Record, Store};
use crate::ledger::time::{Nanos, seal_expiry};
use crate::model::{BucketId, Failure};

pub(super) const TIMER: &str = "k";
const END: &str = "end";
const STOPPED: &str = "stopped";

impl Keys {
    pub(crate) fn timer(&self, timer: &BucketId) -> Key {
        Key { pk: self.partition(&[TIMER, timer.entity.as_str()]), sk: timer.resource.as_str().into() }
    }
}

impl Store {
    /// Has the timer run until `end`, unless it has run or been stopped after `since`. Gives the end that it then has,
    /// and whether this write set it. Nothing moves a running timer, so the write may be sent again.
    pub(crate) async fn start_timer(
        &self,
        timer: &BucketId,
        end: Nanos,
        since: Nanos,
    ) -> Result<(Nanos, bool), Failure> {
        let mut write = Expression::upsert();
        write.set(END, number(end));
        write.set(TTL, number(seal_expiry(end)));
        write.require_absent_or(END, "<=", since);
        write.require_absent_or(STOPPED, "<=", since);
        let result = self.update(&self.keys.timer(timer), write).await?;
        let (Ok(record) | Err(record)) = &result;
        Ok((record.timer_end()?, result.is_ok()))
    }
}

impl Record {
    /// Zero for a timer that has never run.
    pub(crate) fn timer_end(&self) -> Result<Nanos, Failure> {
        self.check_format()?;
        Ok(self.get(END, |value| parse_number(value).filter(|end| (0..Nanos::MAX / 2).contains(end)))?.unwrap_or(0))
    }
}

/// Stops a timer, whatever it holds.
pub(super) fn stop(now: Nanos) -> Expression {
    let mut write = Expression::upsert();
    write.remove(END);
    write.set(STOPPED, number(now));
    write.set(TTL, number(seal_expiry(now)));
    write
}
