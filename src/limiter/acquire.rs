//! The one path of an acquire: try memory, else wait for the table, and then report the answer and count it.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::lazy_lease::LazyLease;
use super::lease::Lease;
use super::tally::{Tally, count_refusal, is_counted};
use crate::model::{Charge, Event, Rejection};
use crate::protocol::bucket::Context;
use crate::runtime::{self, BucketLeases, Cache, Taken, Trust, Waiting};

/// One acquire.
#[derive(Clone, Copy)]
pub(crate) struct Acquire<'a> {
    pub(super) cache: &'a Cache,
    pub(super) charge: &'a Charge,
}

impl Acquire<'_> {
    /// The first step, which never waits. If it gives `None` it has taken nothing, and
    /// [`finish`](Self::finish) must follow.
    ///
    /// It fills `lease`, which must be empty, since a lease is large and each return would copy it.
    pub(crate) fn start(self, lease: &mut LazyLease) -> Option<Result<(), Rejection>> {
        let answer = self.ask_memory(lease)?;
        // A penalty takes a write.
        if answer.as_ref().is_err_and(|refusal| refusal.offences().next().is_some()) {
            return None;
        }
        if self.cache.node.meter.is_some() {
            if self.must_write(answer.as_ref().err()) {
                return None;
            }
            self.count(answer.as_ref().map(|()| lease.lease()));
        }
        if answer.is_err() || self.cache.node.host.observer.has_hooks() {
            self.report(answer.as_ref().map(|()| false), None);
        }
        Some(answer)
    }

    pub(crate) async fn finish(self) -> Result<Lease, Rejection> {
        let began = Instant::now();
        let answer = self.ask_table().await;
        self.conclude(answer, began, Some(began.elapsed())).await
    }

    /// `lease` stays empty unless the charge is admitted.
    #[inline]
    pub(super) fn ask_memory(self, lease: &mut LazyLease) -> Option<Result<(), Rejection>> {
        let cx = self.cache.node.context();
        if !self.charge.items().is_empty() && !self.cache.is_up_to_date(&cx) {
            return None;
        }
        let (ticket, buckets) = (&mut lease.ticket, &mut lease.lease.buckets);
        runtime::take_lone(self.cache, self.charge, ticket, buckets, &cx).or_else(|| self.ask_each_bucket(buckets, &cx))
    }

    #[inline(never)]
    fn ask_each_bucket(self, buckets: &mut BucketLeases, cx: &Context) -> Option<Result<(), Rejection>> {
        let can_wait = !self.charge.patience().is_zero();
        let answer = match runtime::resolve(self.cache, self.charge, Trust::Fresh(&[]), cx) {
            Ok(targets) if can_wait && runtime::must_queue(&targets) => None,
            Ok(targets) => runtime::take_from_memory(targets, self.charge, buckets, cx),
            Err(failure) => Some(Err(failure.into())),
        };
        if matches!(answer, Some(Ok(()))) {
            return answer;
        }
        buckets.clear();
        // For a charge that can wait, a refusal is not the end.
        answer.filter(|_| !can_wait)
    }

    pub(super) async fn ask_table(self) -> Result<Taken, Rejection> {
        let Self { cache, charge } = self;
        let waiting = match charge.items().first() {
            Some(item) => Some(Waiting::start(cache.slot(&item.bucket)?)?),
            None => None,
        };
        let span = tracing::debug_span!("acquire", entity = charge.entity(), resource = charge.resource());
        let taken = if charge.patience().is_zero() {
            runtime::take_from_table(cache, charge).instrument(span).await?
        } else {
            Box::pin(runtime::wait_and_take(cache, charge)).instrument(span).await?
        };
        if let Some(waiting) = waiting {
            waiting.end_admitted();
        }
        // A new or changed limit always takes a call, so requests that memory answers need no check.
        let costed = charge.items().iter().flat_map(|item| item.costs.iter()).map(|(unit, _)| unit);
        taken.buckets.iter().for_each(|leased| leased.check_units(costed.clone()));
        Ok(taken)
    }

    /// Reports the answer to an acquire that began at `began`, and counts it in usage.
    pub(super) async fn conclude(
        self,
        answer: Result<Taken, Rejection>,
        began: Instant,
        waited: Option<Duration>,
    ) -> Result<Lease, Rejection> {
        let answer = match answer {
            Err(refusal) if refusal.offences().next().is_some() => {
                Err(Box::pin(runtime::penalize(self.cache, refusal, self.deadline(began))).await)
            }
            answer => answer,
        };
        let is_degraded = answer.as_ref().is_ok_and(|taken| taken.is_degraded);
        let mut answer = answer.map(|taken| Lease::new(taken.buckets));
        self.report(answer.as_ref().map(|_| is_degraded), waited);
        if let Some(meter) = &self.cache.node.meter {
            self.count(answer.as_mut().map_err(|rejection| &*rejection));
            if self.must_write(answer.as_ref().err()) {
                // This is part of the acquire, and has what is left of its deadline. The refusal stands if it fails.
                let _ = Box::pin(meter.flush(Some(self.deadline(began)))).await;
            }
        }
        answer
    }

    /// Only the time that it may have waited for room adds to the deadline.
    pub(super) fn deadline(self, began: Instant) -> Instant {
        began + began.elapsed().min(self.charge.patience()) + self.cache.node.host.settings.deadline
    }

    fn must_write(self, refusal: Option<&Rejection>) -> bool {
        refusal.is_some_and(is_counted)
            && self.cache.node.meter.as_ref().is_some_and(|meter| meter.must_write_refusals())
    }

    #[cold]
    fn count(self, answer: Result<&mut Lease, &Rejection>) {
        match answer {
            Ok(lease) => {
                if let Some(tally) = Tally::new(self.cache, self.charge, &lease.statuses()) {
                    lease.count_in(tally);
                }
            }
            Err(rejection) if is_counted(rejection) => count_refusal(self.cache, self.charge, rejection),
            Err(_) => {}
        }
    }

    /// `waited` is `None` for an answer from memory.
    fn report(self, degraded: Result<bool, &Rejection>, waited: Option<Duration>) {
        let (charge, from_memory, elapsed) = (self.charge, waited.is_none(), waited.unwrap_or_default());
        self.cache.node.host.observer.emit(match degraded {
            Ok(degraded) => Event::Admitted { charge, from_memory, degraded, elapsed },
            Err(rejection) => {
                tracing::debug!(entity = charge.entity(), resource = charge.resource(), %rejection, "refused a request");
                Event::Refused { charge, rejection, from_memory, elapsed }
            }
        });
    }
}
