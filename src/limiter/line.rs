//! Waiting for room. Charges that wait on one bucket stand in line, and only the first of them asks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::acquire::Admission;
use super::handle::Inner;
use super::resolve::Trust;
use super::slot::Slot;
use crate::model::{Charge, Period, Rejection, RejectionKind};

/// Any longer wait is as good as endless, and this one cannot overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// Lives for as long as someone stands in it.
#[derive(Debug)]
pub(super) struct Line {
    /// Tokio's mutex is handed on in the order in which it was asked for.
    turn: tokio::sync::Mutex<()>,
    outlook: Mutex<Forecast>,
}

#[derive(Debug)]
struct Forecast {
    /// The latest refusal, which shows the limits that the line waits for.
    refusal: Rejection,
    /// When the first in line expects room.
    first_at: Instant,
    /// The refill time that those behind it need.
    backlog: Duration,
}

/// One charge's part of the backlog, until it is first or leaves.
struct Place<'a> {
    line: &'a Line,
    refill: Duration,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let backlog = &mut self.line.outlook.lock().backlog;
        *backlog = backlog.saturating_sub(self.refill);
    }
}

impl Inner {
    pub(super) async fn take_patiently(&self, charge: &Charge) -> Result<Admission, Rejection> {
        let give_up = Instant::now() + charge.patience().min(LONGEST_WAIT);
        let (line, is_new) = match self.line_for(charge) {
            Some(line) => (line, false),
            None => {
                let refusal = match self.take(charge).await {
                    Err(refusal) if room_at(&refusal).is_some_and(|at| at <= give_up) => refusal,
                    answer => return answer,
                };
                let refuser = refusal.violated().max_by_key(|status| status.wait()).map(|status| &status.bucket);
                let Some(slot) = refuser.and_then(|bucket| self.slot(bucket).ok()) else { return Err(refusal) };
                slot.line(refusal)
            }
        };

        let place = if is_new { None } else { Some(line.join(charge, give_up)?) };
        let Ok(_turn) = timeout_at(give_up, line.turn.lock()).await else { return Err(line.refusal(Duration::ZERO)) };
        drop(place);
        let mut ask_at = if is_new { line.outlook.lock().first_at } else { Instant::now() };
        loop {
            sleep_until(ask_at).await;
            let refusal = match self.take(charge).await {
                Err(refusal) => refusal,
                admitted => return admitted,
            };
            let Some(at) = room_at(&refusal).filter(|at| *at <= give_up) else { return Err(refusal) };
            let mut outlook = line.outlook.lock();
            (outlook.refusal, outlook.first_at, ask_at) = (refusal, at, at);
        }
    }

    /// A line that a new charge must not jump. One that can never fit need not stand in it to be told so.
    fn line_for(&self, charge: &Charge) -> Option<Arc<Line>> {
        let targets = self.resolve(charge, Trust::Anything, &self.node.context()).ok()?;
        let can_fit =
            targets.enforced.iter().flat_map(|target| target.ask.rules()).all(|(rule, cost)| rule.can_fit(cost));
        targets.enforced.iter().filter(|_| can_fit).find_map(|target| target.slot.state.lock().line.upgrade())
    }
}

impl Slot {
    /// The bucket's line, and whether `refusal` has just started it.
    fn line(&self, refusal: Rejection) -> (Arc<Line>, bool) {
        let mut state = self.state.lock();
        if let Some(line) = state.line.upgrade() {
            return (line, false);
        }
        let first_at = room_at(&refusal).unwrap_or_else(Instant::now);
        let outlook = Mutex::new(Forecast { refusal, first_at, backlog: Duration::ZERO });
        let line = Arc::new(Line { turn: tokio::sync::Mutex::new(()), outlook });
        state.line = Arc::downgrade(&line);
        (line, true)
    }
}

impl Line {
    /// Fails if those ahead will use up the refill until after `give_up`.
    fn join(&self, charge: &Charge, give_up: Instant) -> Result<Place<'_>, Rejection> {
        let mut outlook = self.outlook.lock();
        let refill = refill_time(&outlook.refusal, charge);
        if outlook.first_at.max(Instant::now()) + outlook.backlog + refill > give_up {
            drop(outlook);
            return Err(self.refusal(refill));
        }
        outlook.backlog += refill;
        Ok(Place { line: self, refill })
    }

    /// For a charge that needs `refill` after everyone in line.
    fn refusal(&self, refill: Duration) -> Rejection {
        let outlook = self.outlook.lock();
        let wait = outlook.first_at.saturating_duration_since(Instant::now()) + outlook.backlog + refill;
        outlook.refusal.clone().delayed(wait)
    }
}

fn room_at(refusal: &Rejection) -> Option<Instant> {
    let wait = refusal.retry_after().filter(|_| refusal.kind() == RejectionKind::Limited)?;
    Instant::now().checked_add(wait)
}

/// How long the rates that caused `refusal` take to refill what `charge` costs.
fn refill_time(refusal: &Rejection, charge: &Charge) -> Duration {
    let times = refusal.violated().filter_map(|status| {
        let (limit, items) = (status.limit(), charge.items());
        let Period::Every(period) = limit.period() else { return None };
        let item = items.iter().find(|item| item.bucket == *status.bucket).or(items.first())?;
        let nanos = period.as_nanos().saturating_mul(charge.cost_for(item, limit.unit_name()).into());
        Some(u64::try_from(nanos.checked_div(limit.amount().into())?).map_or(LONGEST_WAIT, Duration::from_nanos))
    });
    times.max().unwrap_or_default().min(LONGEST_WAIT)
}
