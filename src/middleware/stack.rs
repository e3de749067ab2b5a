//! A layer inside others that have charged the same request to the same limiter.

use super::LeaseHandle;
use super::handle::{Enclosing, Grant};
use crate::model::Paid;
use crate::runtime::Settlement;
use crate::{Charge, RateLimiter, Rejection};

/// The leases that outer layers hold from one limiter, nearest first.
pub(super) struct Stack(Vec<LeaseHandle>);

impl Stack {
    /// `None` if no layer further out holds anything from `limiter` for this request.
    pub(super) fn under(nearest: &Enclosing, limiter: &RateLimiter) -> Option<Self> {
        let (mut leases, mut next) = (Vec::new(), Some(nearest));
        while let Some(Enclosing { lease: handle, is_first: true }) = next {
            if handle.with_lease(|lease| limiter.has_granted(lease)) == Some(true) {
                leases.push(handle.clone());
            }
            next = handle.enclosing();
        }
        (!leases.is_empty()).then_some(Self(leases))
    }

    /// Takes what the outer layers have not. If that is refused, the buckets that they share with `charge` are charged
    /// nothing, as under one layer. Otherwise each retry would use up the refill that it had waited for.
    pub(super) async fn acquire(self, limiter: &RateLimiter, charge: Charge) -> Result<Grant, Rejection> {
        let paid = self.0.iter().filter_map(|outer| outer.with_lease(|lease| lease.paid())).flatten().collect();
        let answer = limiter.acquire_inside(&charge, paid, |parts| self.release(parts)).await;
        let reach = limiter.reach_of(&charge);
        match answer {
            Ok(mut lease) => {
                let mut shared = Vec::new();
                for outer in &self.0 {
                    outer.with_lease(|outer| {
                        lease.stack_inside(outer);
                        shared.extend(outer.statuses().into_iter().filter(|status| reach.contains(&status.bucket)));
                    });
                }
                Ok(Grant { lease, shared })
            }
            Err(mut rejection) => {
                for outer in &self.0 {
                    outer.with_lease(|outer| outer.withdraw_from(&reach));
                }
                // Only now has every layer's part gone back.
                for outer in &self.0 {
                    if let Some(statuses) = outer.read_again(&reach) {
                        rejection.revise(statuses);
                    }
                }
                Err(rejection)
            }
        }
    }

    fn release(&self, parts: &[Paid]) -> Settlement {
        let mut refunds = Settlement::default();
        for outer in &self.0 {
            outer.with_lease(|outer| outer.release(parts, &mut refunds));
        }
        refunds
    }
}
