//! Sessions and penalties: holding a charge to those that are running, and starting new ones.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::cache::Cache;
use super::consult::{Consultation, Trust};
use super::host::time_left;
use super::load::load;
use super::slot::{Loaded, Slot};
use super::target::Target;
use crate::ledger::Plan;
use crate::ledger::time::{Nanos, nanos};
use crate::model::{BucketId, Event, Failure, LimitStatus, Period, Rejection};
use crate::protocol::{Start, Timer};

/// What the timers of a charge's limits say.
#[derive(Debug, Default)]
pub(super) struct Timers {
    /// Each that is running, with its end.
    penalties: Vec<(BucketId, Nanos)>,
    /// Each that this charge starts if it is admitted, with its length.
    new_sessions: Vec<(Arc<Slot>, Duration)>,
}

impl Timers {
    /// Looks at the timers of `target`, and puts each of its sessions on the timeline of the one that is running.
    ///
    /// A session that is not running is asked for nothing, unless even a full one would refuse. So only a request that
    /// all else has admitted starts one.
    pub(super) fn consult(&mut self, target: &mut Target, consultation: &mut Consultation<'_>) -> Result<(), Failure> {
        let (Target { slot, ask }, cache, now) = (target, consultation.cache, consultation.cx.now);
        let mut rules = None;
        for (index, rule) in ask.plan.rules.iter().enumerate() {
            if rule.limit.penalty_time().is_some() {
                let timer = cache.slot(&slot.id.penalty(rule.limit.name()))?;
                let end = consultation.timer(&timer).and_then(|timer| timer.presumed(now));
                self.penalties.extend(end.map(|end| (timer.id.clone(), end)));
            }
            let Period::Session(length) = rule.limit.period() else { continue };
            let timer = cache.slot(&slot.id.session(rule.limit.name()))?;
            // An end that the table has not confirmed could be a second session beside the true one.
            let end = consultation.timer(&timer).and_then(|timer| match consultation.trust {
                Trust::Fresh(_) => timer.running(now),
                Trust::Anything => timer.presumed(now),
            });
            if end.is_none() {
                self.new_sessions.push((timer, length));
                ask.costs[index] = if rule.can_fit(ask.costs[index]) { 0 } else { ask.costs[index] };
            }
            rules.get_or_insert_with(|| ask.plan.rules.clone())[index] =
                rule.in_session(end.unwrap_or_else(|| Timer::session_end(length, now)));
        }
        if let Some(rules) = rules {
            ask.plan = Arc::new(Plan { rules });
        }
        Ok(())
    }

    /// Asks nothing of the new sessions whose costs fit, now that fallbacks have taken a part. Their ends are only
    /// guesses.
    pub(super) fn waive_new_sessions(&self, targets: &mut [Target]) {
        for Target { slot, ask } in targets.iter_mut().filter(|_| self.has_new_sessions()) {
            for (rule, cost) in ask.plan.rules.iter().zip(&mut ask.costs) {
                let timer = slot.id.session(rule.limit.name());
                if rule.can_fit(*cost) && self.new_sessions.iter().any(|(new, _)| new.id == timer) {
                    *cost = 0;
                }
            }
        }
    }

    pub(super) fn has_penalty(&self) -> bool {
        !self.penalties.is_empty()
    }

    pub(super) fn has_new_sessions(&self) -> bool {
        !self.new_sessions.is_empty()
    }

    pub(super) fn show_penalties(&self, statuses: &mut [LimitStatus], now: Nanos) {
        for status in
            statuses.iter_mut().filter(|status| status.limit.penalty_time().is_some() && !status.bucket.shadow)
        {
            let timer = status.bucket.penalty(status.limit.name());
            self.penalties.iter().filter(|(own, _)| *own == timer).for_each(|(_, end)| status.penalize(end - now));
        }
    }

    /// If it fails, the node does not go on trying, since the request may be refused.
    pub(super) async fn start_sessions(&self, until: Instant) -> Result<(), Failure> {
        self.want_sessions(time_left(until).saturating_add(1));
        try_join_all(self.new_sessions.iter().map(|(timer, _)| confirm(timer, until))).await.map(drop)
    }

    /// Has the sessions run on this node alone, until the table can be told.
    pub(super) fn presume_sessions(&self) {
        self.want_sessions(Nanos::MAX);
    }

    fn want_sessions(&self, patience: Nanos) {
        for (timer, length) in &self.new_sessions {
            let at = timer.node.host.now();
            let end = Timer::session_end(*length, at);
            want(timer, Start { at, end, lapses_at: at.saturating_add(patience).min(end) });
        }
    }
}

/// Starts the penalties that `refusal` has earned, and gives it with their waits. It stands also if they cannot be
/// written, and then they hold on this node until they can.
pub(crate) async fn penalize(cache: &Cache, refusal: Rejection, until: Instant) -> Rejection {
    let host = &cache.node.host;
    let statuses = refusal.statuses().iter().map(async |status| {
        let is_offence = refusal.offences().any(|offence| std::ptr::eq(offence, status));
        let (mut status, time) = (status.clone(), status.limit.penalty_time().filter(|_| is_offence));
        let Some(time) = time else { return status };
        let Ok(timer) = cache.slot(&status.bucket.penalty(status.limit.name())) else { return status };
        let at = host.now();
        let wanted = at + nanos(time);
        let is_first = want(&timer, Start { at, end: wanted, lapses_at: wanted });
        let _ = confirm(&timer, until).await;
        let end = timer.lock().loaded.timer().presumed(host.now());
        status.penalize(end.map_or(0, |end| end - host.now()));
        if is_first && end == Some(wanted) {
            tracing::debug!(entity = ?status.entity(), limit = status.limit.name(), ?time, "started a penalty");
            host.observer.emit(Event::Penalized { status: &status });
        }
        status
    });
    Rejection::by_limits(join_all(statuses).await)
}

/// Has the timer's next load start it. Says whether this is the request that asked first.
fn want(slot: &Slot, start: Start) -> bool {
    let mut state = slot.lock();
    let mut timer = state.loaded.timer();
    let is_first = timer.want(start);
    state.loaded = Loaded::Timer(Box::new(timer));
    if timer.wanted(start.at).is_some() {
        state.refresh.expire();
    }
    is_first
}

/// Waits until the table has answered what was wanted. One write serves all who wait for it.
async fn confirm(slot: &Arc<Slot>, until: Instant) -> Result<(), Failure> {
    let began = Instant::now();
    // Not by the time now, at which a start that has lapsed would seem to be answered.
    let asked_at = slot.node.host.now();
    let is_answered = || slot.lock().loaded.timer().wanted(asked_at).is_none();
    // The first load may be a read that had just ended. If a second gives no answer, an old reading has stood in for
    // it.
    for _ in 0..2 {
        if !is_answered() {
            load(slot, until).await?;
        }
    }
    if is_answered() { Ok(()) } else { Err(slot.overdue(began)) }
}
