//! Waiting for room. A charge stands in the line of the bucket that holds it up, and asks only in its turn.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::acquire::Admission;
use super::handle::Inner;
use super::lease::Lease;
use super::line::Place;
use super::resolve::{Target, Trust};
use crate::model::{Charge, Rejection, RejectionKind};

/// Any longer wait is as good as endless, and this one cannot overflow an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);
/// A refund or a raised limit can end a wait early, so a long one is slept in parts, none shorter than this.
const SHORTEST_PART: Duration = Duration::from_secs(1);
const PARTS: u32 = 8;
/// Later than every charge that is in a line.
const NEWCOMER: u64 = u64::MAX;

static ARRIVALS: AtomicU64 = AtomicU64::new(0);

/// Where a charge comes among those that wait, and when it stops waiting.
#[derive(Clone, Copy)]
struct Patience {
    arrival: u64,
    until: Instant,
}

impl Inner {
    /// Admits a charge that could wait, if that needs no call and delays nobody.
    pub(super) fn take_without_waiting(&self, charge: &Charge, lease: &mut Lease) -> Option<()> {
        self.crowded_bucket(charge).is_none().then(|| self.take_from_memory(charge, lease)?.ok())?
    }

    pub(super) async fn take_patiently(&self, charge: &Charge) -> Result<Admission, Rejection> {
        let until = Instant::now() + charge.patience().min(LONGEST_WAIT);
        let patience = Patience { arrival: ARRIVALS.fetch_add(1, Relaxed), until };
        let mut place = self.crowded_bucket(charge).map(|target| patience.join(target, None)).transpose()?;
        loop {
            if let Some(place) = &place
                && timeout_at(until, place.turn()).await.is_err()
                && let Some(refusal) = place.forecast()
            {
                return Err(refusal);
            }
            let refusal = match self.take(charge).await {
                Err(refusal) => refusal,
                Ok(admission) => {
                    place.inspect(|place| place.line().hear(&admission.lease.statuses()));
                    return Ok(admission);
                }
            };
            place.iter().for_each(|place| place.line().hear(refusal.statuses()));
            let Some(wait) = patience.wait_for(&refusal) else { return Err(refusal) };
            let Some(refuser) = self.refuser(charge, &refusal) else { return Err(refusal) };
            // Staying first in the line of a bucket that has room would hold up charges that need only that one.
            if place.as_ref().is_none_or(|place| *place.line().bucket() != refuser.slot.id) {
                place = Some(patience.join(refuser, Some(&refusal))?);
            }
            sleep(wait.min((wait / PARTS).max(SHORTEST_PART))).await;
        }
    }

    /// The bucket whose line would keep `charge` longest. One that no wait can help is told so with no wait.
    fn crowded_bucket(&self, charge: &Charge) -> Option<Target> {
        let targets = self.resolve(charge, Trust::Fresh(&[]), &self.node.context()).ok()?;
        if targets.is_disabled || !targets.enforced.iter().all(|target| target.ask.can_fit()) {
            return None;
        }
        let waits = targets.enforced.into_iter().filter_map(|target| {
            let line = target.slot.state.lock().line.upgrade()?;
            Some((line.forecast(NEWCOMER, &target.ask)?.retry_after(), target))
        });
        waits.max_by_key(|(wait, _)| *wait).map(|(_, target)| target)
    }

    /// The bucket with the longest wait in `refusal`.
    fn refuser(&self, charge: &Charge, refusal: &Rejection) -> Option<Target> {
        let slowest = refusal.violated().max_by_key(|status| status.wait())?;
        let targets = self.resolve(charge, Trust::Anything, &self.node.context()).ok()?;
        targets.enforced.into_iter().find(|target| target.slot.id == slowest.bucket)
    }
}

impl Patience {
    /// The wait that `refusal` asks for, if there is time for it.
    fn wait_for(self, refusal: &Rejection) -> Option<Duration> {
        let wait = refusal.retry_after().filter(|_| refusal.kind() == RejectionKind::Limited)?;
        (Instant::now().checked_add(wait)? <= self.until).then_some(wait)
    }

    /// Fails if those ahead will use up the refill for too long.
    fn join(self, Target { slot, ask }: Target, refusal: Option<&Rejection>) -> Result<Place, Rejection> {
        let line = slot.line();
        line.hear(refusal.map_or(&[], Rejection::statuses));
        match line.forecast(self.arrival, &ask) {
            Some(forecast) if self.wait_for(&forecast).is_none() => Err(forecast),
            _ => line.join(self.arrival, ask),
        }
    }
}
