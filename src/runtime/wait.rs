//! Waiting for room. A charge stands in the line of the bucket that holds it up, and asks only in its turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::bucket_lease::BucketLease;
use super::cache::Cache;
use super::consult::Trust;
use super::host::step_deadline;
use super::line::{Member, SharedLine};
use super::resolve::{Targets, resolve};
use super::slot::Slot;
use super::take::{Taken, take_from_table};
use super::target::Target;
use crate::model::{Charge, Rejection};
use crate::protocol::line;

/// Any longer wait is as good as endless, and this one cannot overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);
/// Later than every charge that is in a line.
const NEWCOMER: u64 = u64::MAX;

static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// Where a charge comes among those that wait, and when it stops waiting.
#[derive(Clone, Copy)]
struct Patience {
    arrival: u64,
    until: Instant,
}

struct InLine {
    member: Member,
    /// Held so that the cache keeps the slot, which is how newcomers find the line.
    slot: Arc<Slot>,
    _counted: Arc<()>,
}

/// Whether a charge that can wait would take room that others are waiting for.
pub(crate) fn must_queue(targets: &Targets) -> bool {
    longest_line(targets).is_some()
}

pub(crate) async fn wait_and_take(cache: &Cache, charge: &Charge) -> Result<Taken, Rejection> {
    let until = Instant::now() + charge.patience().min(LONGEST_WAIT);
    let patience = Patience { arrival: ARRIVALS.fetch_add(1, Relaxed), until };
    let queue_at = || longest_line(&resolve(cache, charge, Trust::Fresh(&[]), &cache.node.context()).ok()?).cloned();
    let mut target = queue_at();
    if target.is_some() && !cache.is_up_to_date(&cache.node.context()) {
        // A line refuses with no call, and must not do so on what an operator has changed.
        cache.catch_up(step_deadline(cache.node.host.deadline())).await;
        target = queue_at();
    }
    let mut in_line = target.map(|target| patience.join(target, None)).transpose()?;
    loop {
        if let Some(InLine { member, .. }) = &in_line
            && timeout_at(until, member.turn()).await.is_err()
            && let Some(refusal) = member.forecast()
        {
            return Err(refusal);
        }
        let answer = take_from_table(cache, charge).await;
        if let Some(InLine { member, .. }) = &in_line {
            match &answer {
                Ok(taken) => member.shared.hear(&Vec::from_iter(taken.buckets.iter().flat_map(BucketLease::statuses))),
                Err(refusal) => member.shared.hear(refusal.statuses()),
            }
        }
        let Err(refusal) = answer else { return answer };
        let Some(wait) = patience.sleep_after(&refusal) else { return Err(refusal) };
        let Some(refuser) = slowest_refuser(cache, charge, &refusal) else { return Err(refusal) };
        // Staying first in the line of a bucket that has room would hold up charges that need only that one.
        let place = match in_line.take_if(|in_line| in_line.slot.id == refuser.slot.id) {
            Some(place) => place,
            None => patience.join(refuser, Some(&refusal))?,
        };
        in_line.insert(place).member.sleep(wait).await;
    }
}

/// The bucket whose line would keep a charge longest. One that no wait can help is told so with no wait.
fn longest_line(targets: &Targets) -> Option<&Target> {
    if targets.is_barred() || !targets.enforced.iter().all(|target| target.ask.can_fit()) {
        return None;
    }
    let waits = targets.enforced.iter().filter_map(|target| {
        let line = target.slot.lock().line.upgrade()?;
        Some((line.forecast(NEWCOMER, &target.ask)?.retry_after(), target))
    });
    waits.max_by_key(|(wait, _)| *wait).map(|(_, target)| target)
}

fn slowest_refuser(cache: &Cache, charge: &Charge, refusal: &Rejection) -> Option<Target> {
    let slowest = refusal.violated().max_by_key(|status| status.wait())?;
    let targets = resolve(cache, charge, Trust::Anything, &cache.node.context()).ok()?;
    targets.enforced.into_iter().find(|target| target.slot.id == slowest.bucket)
}

impl Patience {
    fn sleep_after(self, refusal: &Rejection) -> Option<Duration> {
        line::sleep_after(refusal, self.until.checked_duration_since(Instant::now()))
    }

    /// Fails if those ahead will use up the refill for too long.
    fn join(self, Target { slot, ask }: Target, refusal: Option<&Rejection>) -> Result<InLine, Rejection> {
        let mut state = slot.lock();
        let line = state.line.upgrade().unwrap_or_else(|| SharedLine::new(slot.id.clone()));
        state.line = Arc::downgrade(&line);
        drop(state);
        line.hear(refusal.map_or(&[], Rejection::statuses));
        match line.forecast(self.arrival, &ask) {
            Some(forecast) if self.sleep_after(&forecast).is_none() => Err(forecast),
            _ => Ok(InLine { _counted: slot.node.waiters.enter_line()?, member: line.join(self.arrival, ask), slot }),
        }
    }
}
