//! The leases that stacked layers hold for one request, which act as one on the buckets that they share.

use std::iter::successors;
use std::sync::Arc;

use super::share::Share;
use super::{Lease, RateLimiter};
use crate::model::{BucketId, Charge, MOST_LEVELS, Paid};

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
}

impl Lease {
    /// Each limit that the lease has charged, shadows too.
    pub(crate) fn paid(&self) -> Vec<Paid> {
        let mut paid = Vec::new();
        for share in &self.shares {
            for (rule, cost) in share.ask.rules() {
                paid.push(Paid { bucket: share.slot.id.clone(), limit: rule.limit.clone(), source: rule.source, cost });
            }
        }
        paid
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

    /// Makes the lease cost `buckets` nothing when it settles, since a layer further in has refused the request.
    pub(crate) fn withdraw_from(&mut self, buckets: &[BucketId]) {
        self.with_books(|shares, tally| {
            for share in shares {
                let BucketId { entity, resource, .. } = &share.slot.id;
                if buckets.iter().any(|bucket| bucket.entity == *entity && bucket.resource == *resource) {
                    share.portions.withdraw();
                }
            }
            if let Some(tally) = tally {
                tally.withdraw_from(buckets);
            }
        });
    }
}

fn divide(inner: &mut Share, outer: &mut Share) {
    for (outer_index, (outer_rule, taken)) in outer.ask.rules().enumerate() {
        if let Some(index) = inner.ask.rules().position(|(rule, _)| rule.limit.name() == outer_rule.limit.name()) {
            inner.portions.start_after(index, taken);
            outer.portions.cap(outer_index);
        }
    }
}
