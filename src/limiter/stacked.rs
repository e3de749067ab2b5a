//! The leases that stacked layers hold for one request, which act as one on the buckets that they share.

use std::sync::Arc;

use tokio::time::{Instant, timeout};

use super::{LazyLease, Lease, RateLimiter};
use crate::model::{BucketId, BucketKind, Charge, Paid, Rejection, RejectionKind};
use crate::protocol::bucket::Outlook;
use crate::runtime::{BucketLease, Settlement, Taken, Trust, resolve};

impl RateLimiter {
    /// Whether `lease` holds anything from this limiter or a clone. A table's name would not tell: two regions, or two
    /// embedded tables, can each have one of that name.
    pub(crate) fn has_granted(&self, lease: &Lease) -> bool {
        lease.node().is_some_and(|node| Arc::ptr_eq(node, &self.cache().node))
    }

    /// The buckets that `charge` names, their ancestors and their pools, by the config that it has just used.
    pub(crate) fn reach_of(&self, charge: &Charge) -> Vec<BucketId> {
        let targets = resolve(self.cache(), charge, Trust::Anything, &self.cache().node.context()).unwrap_or_default();
        let pools =
            targets.enforced.iter().map(|target| target.slot.id.clone()).filter(|id| id.kind != BucketKind::Usual);
        charge.items().iter().flat_map(|item| self.cache().cascade_of(&item.bucket)).chain(pools).collect()
    }

    /// Takes what `charge` costs beyond what outer layers have `paid`. It is one acquire, with one deadline and one
    /// event.
    ///
    /// Requests that each hold a part of their cost can leave no room for the rest of any. So one that is refused the
    /// rest has `release` give its parts back, and asks once more for the whole cost.
    pub(crate) async fn acquire_inside(
        &self,
        charge: &Charge,
        paid: Vec<Paid>,
        release: impl FnOnce(&[Paid]) -> Settlement,
    ) -> Result<Lease, Rejection> {
        let (charge, began) = (charge.clone().after(paid), Instant::now());
        let (acquire, mut from_memory) = (self.acquiring(&charge), true);
        let mut answer = self.ask_either(&charge, &mut from_memory).await;

        if let Err(refusal) = &answer
            && let Some((parts, whole)) = self.parts_and_whole(&charge, refusal)
        {
            // Rivals on this node find the parts in the purse. Those on others need them in the table, and the reply to
            // that write shows what they have given back in turn.
            let refunds = release(&parts);
            if !refunds.is_done() && self.lacks_room(&whole) {
                from_memory = false;
                let _ = refunds.finish_by(acquire.deadline(began)).await;
            }

            let whole = whole.max_wait(charge.patience().saturating_sub(began.elapsed()));
            let time_left =
                whole.patience().saturating_add(acquire.deadline(began).saturating_duration_since(Instant::now()));
            let again = timeout(time_left, self.ask_either(&whole, &mut from_memory)).await;
            // A limit's refusal is certain, so it stands unless the limits themselves answer again.
            match again {
                Ok(Ok(Taken { is_degraded: true, .. })) | Err(_) => {}
                Ok(Err(rejection)) if rejection.statuses().is_empty() => {}
                Ok(again) => answer = again,
            }
        }

        acquire.conclude(answer, began, (!from_memory).then(|| began.elapsed())).await
    }

    /// Asks memory or else the table, and reports nothing.
    async fn ask_either(&self, charge: &Charge, from_memory: &mut bool) -> Result<Taken, Rejection> {
        let (acquire, mut lease) = (self.acquiring(charge), LazyLease::empty());
        if let Some(answer) = acquire.ask_memory(&mut lease) {
            let buckets = std::mem::take(&mut lease.lease().buckets);
            return answer.map(|()| Taken { buckets, is_degraded: false });
        }
        *from_memory = false;
        Box::pin(acquire.ask_table()).await
    }

    /// Whether some bucket would refuse `charge` on what the node knows.
    fn lacks_room(&self, charge: &Charge) -> bool {
        let cx = self.cache().node.context();
        let Ok(targets) = resolve(self.cache(), charge, Trust::Anything, &cx) else { return false };
        targets.enforced.iter().any(|target| target.outlook(&cx) == Outlook::Refused)
    }

    /// What outer layers hold of the limits to which `charge` adds, and the charge as if they held none of it. `None`
    /// if anything else is behind `refusal`, since asking again would not help.
    fn parts_and_whole(&self, charge: &Charge, refusal: &Rejection) -> Option<(Vec<Paid>, Charge)> {
        if refusal.kind() != RejectionKind::Limited {
            return None;
        }
        let targets = resolve(self.cache(), charge, Trust::Anything, &self.cache().node.context()).ok()?.enforced;
        let (mut parts, mut kept) = (Vec::new(), Vec::new());
        for paid in charge.paid()? {
            let is_added_to = targets.iter().any(|target| {
                target.ask.rules().any(|(rule, cost)| cost > 0 && paid.is_for(&target.slot.id, &rule.limit))
            });
            if is_added_to && paid.cost > 0 {
                parts.push(paid.clone());
            }
            kept.push(Paid { cost: if is_added_to { 0 } else { paid.cost }, ..paid.clone() });
        }
        let is_for_parts =
            refusal.violated().all(|status| parts.iter().any(|part| part.is_for(&status.bucket, &status.limit)));
        is_for_parts.then(|| (parts, charge.clone().after(kept)))
    }
}

impl Lease {
    /// Each limit that the lease has charged, shadows too.
    pub(crate) fn paid(&mut self) -> Vec<Paid> {
        self.with_bill(|buckets, _| buckets.iter().flat_map(BucketLease::paid).collect())
    }

    /// Gives back what it took from the limits of `parts`, and adds the writes that this needs to `refunds`.
    pub(crate) fn release(&mut self, parts: &[Paid], refunds: &mut Settlement) {
        self.with_bill(|buckets, _| buckets.iter_mut().for_each(|leased| leased.release(parts, refunds)));
    }

    /// Divides the final costs and the usage with `outer`, whose [`paid`](Self::paid) this lease was taken on top of.
    pub(crate) fn stack_inside(&mut self, outer: &mut Self) {
        self.with_bill(|buckets, tally| {
            outer.with_bill(|outer_buckets, outer_tally| {
                for leased in buckets {
                    let id = leased.slot.id.clone();
                    outer_buckets
                        .iter_mut()
                        .filter(|outer| outer.slot.id == id)
                        .for_each(|outer| leased.stack_inside(outer));
                }
                if let (Some(tally), Some(outer)) = (tally, outer_tally) {
                    tally.stack_inside(outer);
                }
            });
        });
    }

    /// Gives `buckets` back all that the lease took from them, since a layer further in has refused the request.
    pub(crate) fn withdraw_from(&mut self, buckets: &[BucketId]) {
        for leased in self.buckets.iter_mut().filter(|leased| is_among(leased, buckets)) {
            leased.free_permit(&mut Settlement::default());
        }
        self.with_bill(|own, tally| {
            own.iter_mut().filter(|leased| is_among(leased, buckets)).for_each(BucketLease::withdraw);
            if let Some(tally) = tally {
                tally.withdraw_from(buckets);
            }
        });
    }

    /// Makes its statuses say where `buckets` stand now.
    pub(crate) fn read_again(&mut self, buckets: &[BucketId]) {
        self.buckets.iter_mut().filter(|leased| is_among(leased, buckets)).for_each(BucketLease::read_again);
    }
}

/// A bucket's shadow goes with it.
fn is_among(leased: &BucketLease, buckets: &[BucketId]) -> bool {
    buckets.contains(&BucketId { shadow: false, ..leased.slot.id.clone() })
}
