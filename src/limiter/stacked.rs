//! The leases that stacked layers hold for one request, which act as one on the buckets that they share.

use std::iter::successors;
use std::sync::Arc;

use tokio::time::{Instant, timeout};

use super::acquire::Admission;
use super::lease::Settlement;
use super::portions::Holder;
use super::resolve::Trust;
use super::share::Share;
use super::{Lease, RateLimiter};
use crate::model::{BucketId, Charge, Limit, MOST_LEVELS, Paid, Rejection, RejectionKind};
use crate::protocol::bucket::Outlook;

impl RateLimiter {
    /// Whether `lease` holds anything from this limiter or a clone. A table's name would not tell: two regions, or two
    /// embedded tables, can each have one of that name.
    pub(crate) fn has_granted(&self, lease: &Lease) -> bool {
        lease.node().is_some_and(|node| Arc::ptr_eq(node, &self.0.node))
    }

    /// The buckets that `charge` names and their ancestors, by the config that it has just used.
    pub(crate) fn reach_of(&self, charge: &Charge) -> Vec<BucketId> {
        let mut reach = Vec::new();
        for item in charge.items() {
            reach.extend(successors(Some(item.bucket.clone()), |bucket| self.0.parent(bucket)).take(MOST_LEVELS));
        }
        reach
    }

    /// Takes what `charge` costs beyond what outer layers have `paid`. It is one acquire, with one deadline and one event.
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
        let until = || self.deadline_of(&charge, began);
        let at_once = self.take_at_once(&charge);
        let mut from_memory = at_once.is_some();
        let mut answer = match at_once {
            Some(answer) => answer,
            None => Box::pin(self.take_from_table(&charge)).await,
        };

        if let Err(refusal) = &answer
            && let Some((parts, whole)) = self.parts_and_whole(&charge, refusal)
        {
            // Rivals on this node find the parts in the purse. Those on others need them in the table, and the reply to
            // that write shows what they have given back in turn.
            let refunds = release(&parts);
            if !refunds.is_done() && self.lacks_room(&whole) {
                from_memory = false;
                let _ = refunds.finish_by(until()).await;
            }

            let whole = whole.max_wait(charge.patience().saturating_sub(began.elapsed()));
            let mut again = self.take_at_once(&whole);
            if again.is_none() {
                from_memory = false;
                let time_left = whole.patience().saturating_add(until().saturating_duration_since(Instant::now()));
                again = timeout(time_left, Box::pin(self.take_from_table(&whole))).await.ok();
            }
            // A limit's refusal is certain, so it stands unless the limits themselves answer again.
            match again {
                Some(Ok(admission)) if admission.is_degraded => drop(admission.lease.settle(|_, _| true)),
                Some(Err(rejection)) if rejection.statuses().is_empty() => {}
                Some(again) => answer = again,
                None => {}
            }
        }

        self.conclude(&charge, answer, began, (!from_memory).then(|| began.elapsed())).await
    }

    fn take_at_once(&self, charge: &Charge) -> Option<Result<Admission, Rejection>> {
        let mut lease = Lease::empty();
        let answer = self.take_from_memory(charge, &mut lease)?;
        Some(answer.map(|()| Admission { lease, is_degraded: false }))
    }

    /// Whether some bucket would refuse `charge` on what the node knows.
    fn lacks_room(&self, charge: &Charge) -> bool {
        let cx = self.0.node.context();
        let Ok(targets) = self.0.resolve(charge, Trust::Anything, &cx) else { return false };
        targets
            .enforced
            .iter()
            .any(|target| target.slot.state.lock().bucket.outlook(&target.ask, &cx) == Outlook::Refused)
    }

    /// What outer layers hold of the limits to which `charge` adds, and the charge as if they held none of it. `None` if
    /// anything else is behind `refusal`, since asking again would not help.
    fn parts_and_whole(&self, charge: &Charge, refusal: &Rejection) -> Option<(Vec<Paid>, Charge)> {
        if refusal.kind() != RejectionKind::Limited {
            return None;
        }
        let targets = self.0.resolve(charge, Trust::Anything, &self.0.node.context()).ok()?.enforced;
        let (mut parts, mut kept) = (Vec::new(), Vec::new());
        for paid in charge.paid()? {
            let is_added_to = targets.iter().any(|target| {
                target.ask.rules().any(|(rule, cost)| cost > 0 && is_for(paid, &target.slot.id, &rule.limit))
            });
            let costing =
                |cost| Paid { bucket: paid.bucket.clone(), limit: paid.limit.clone(), source: paid.source, cost };
            if is_added_to && paid.cost > 0 {
                parts.push(costing(paid.cost));
            }
            kept.push(costing(if is_added_to { 0 } else { paid.cost }));
        }
        let is_for_parts =
            refusal.violated().all(|status| parts.iter().any(|part| is_for(part, &status.bucket, &status.limit)));
        is_for_parts.then(|| (parts, charge.clone().after(kept)))
    }
}

impl Lease {
    /// Each limit that the lease has charged, shadows too.
    pub(crate) fn paid(&mut self) -> Vec<Paid> {
        let mut paid = Vec::new();
        self.with_books(|shares, _| {
            for share in shares {
                for (rule, cost) in share.ask.rules() {
                    paid.push(Paid {
                        bucket: share.slot.id.clone(),
                        limit: rule.limit.clone(),
                        source: rule.source,
                        cost,
                    });
                }
            }
        });
        paid
    }

    /// Gives back what it took from the limits of `parts`, and adds the writes that this needs to `refunds`.
    pub(crate) fn release(&mut self, parts: &[Paid], refunds: &mut Settlement) {
        self.with_books(|shares, _| {
            for share in shares {
                for (index, rule) in share.ask.plan.clone().rules.iter().enumerate() {
                    if parts.iter().any(|part| is_for(part, &share.slot.id, &rule.limit)) && share.release(index) {
                        refunds.0.push(share.slot.clone());
                    }
                }
            }
        });
    }

    /// Divides the final costs and the usage with `outer`, whose [`paid`](Self::paid) this lease was taken on top of.
    pub(crate) fn stack_inside(&mut self, outer: &mut Self) {
        self.with_books(|shares, tally| {
            outer.with_books(|outer_shares, outer_tally| {
                for share in shares {
                    if let Some(outer) = outer_shares.iter_mut().find(|outer| outer.slot.id == share.slot.id) {
                        divide(share, outer);
                    }
                }
                if let (Some(tally), Some(outer)) = (tally, outer_tally) {
                    tally.stack_inside(outer);
                }
            });
        });
    }

    /// Gives `buckets` back all that the lease took from them, since a layer further in has refused the request.
    pub(crate) fn withdraw_from(&mut self, buckets: &[BucketId]) {
        self.with_books(|shares, tally| {
            shares.iter_mut().filter(|share| is_among(share, buckets)).for_each(Share::withdraw);
            if let Some(tally) = tally {
                tally.withdraw_from(buckets);
            }
        });
    }

    /// Makes its statuses say where `buckets` stand now.
    pub(crate) fn read_again(&mut self, buckets: &[BucketId]) {
        self.shares.iter_mut().filter(|share| is_among(share, buckets)).for_each(Share::read_again);
    }
}

fn is_for(paid: &Paid, bucket: &BucketId, limit: &Limit) -> bool {
    paid.bucket == *bucket && paid.limit.name() == limit.name()
}

/// A bucket's shadow goes with it.
fn is_among(share: &Share, buckets: &[BucketId]) -> bool {
    let BucketId { entity, resource, .. } = &share.slot.id;
    buckets.iter().any(|bucket| bucket.entity == *entity && bucket.resource == *resource)
}

fn divide(inner: &mut Share, outer: &mut Share) {
    for (outer_index, (outer_rule, taken)) in outer.ask.clone().rules().enumerate() {
        let namesake = inner.ask.rules().position(|(rule, _)| rule.limit.name() == outer_rule.limit.name());
        if let Some(index) = namesake {
            if matches!(outer.portions.holder(outer_index), Holder::Released) {
                inner.restore(index, outer, outer_index);
            }
            inner.portions.start_after(index, taken);
            outer.portions.cap(outer_index);
        }
    }
}
