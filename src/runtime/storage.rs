//! From bucket leases to what is stored behind a token, and back.

use std::sync::Arc;

use super::bucket_lease::BucketLease;
use super::target::Target;
use crate::ledger::{Receipt, StoredBucket, StoredRule};
use crate::model::Error;
use crate::policy::Division;

impl BucketLease {
    /// One that keeps its estimate if it is dropped.
    pub(super) fn kept(Target { slot, ask }: Target, receipt: Receipt) -> Self {
        let mut leased = Self::new(slot, ask, receipt);
        leased.keep_estimate();
        leased
    }

    /// What `leases` have taken from the table, without their permits. Each balance that is a fallback is a bucket of
    /// its own.
    pub(crate) fn store_all(leases: &[Self]) -> Result<Vec<StoredBucket>, Error> {
        if leases.iter().any(|leased| leased.split.is_some()) {
            return Err(Error::invalid("a lease whose limits other layers have charged too cannot become a token"));
        }
        let (mut stored, mut overflows) = (Vec::new(), Vec::new());
        for leased in leases.iter().filter(|leased| leased.ask.fallback_name().is_none() && !leased.ask.is_for_permit())
        {
            let Some(mut bucket) = leased.store() else { continue };
            for relief in &leased.reliefs {
                let mut known =
                    overflows.iter().find(|(known, _)| Arc::ptr_eq(known, &relief.overflow)).map(|(_, index)| *index);
                if known.is_none()
                    && let Some(balance) = relief.overflow.lock().balance.store()
                {
                    known = Some(stored.len());
                    overflows.push((relief.overflow.clone(), stored.len()));
                    stored.push(balance);
                }
                let quota = &mut bucket.rules[relief.rule];
                (quota.fallback, quota.cost) =
                    (known.map(|index| (index, quota.cost)), quota.cost.saturating_sub(relief.units));
            }
            stored.push(bucket);
        }
        Ok(stored)
    }

    /// Its permit, if it has one, for a token that is known as `holder`.
    pub(crate) fn store_permit(&self, holder: u32) -> Option<StoredBucket> {
        Some(StoredBucket { permit: Some((self.permit.as_ref()?.part(), holder)), ..self.store()? })
    }

    pub(crate) fn cede_permit(&self) {
        self.permit.iter().for_each(|permit| permit.cede());
    }

    /// `None` for a share in an outage, of which the table knows nothing.
    fn store(&self) -> Option<StoredBucket> {
        let rules = self.ask.plan.rules.iter().zip(self.charged()).enumerate().map(|(position, (rule, &cost))| {
            StoredRule { rule: rule.clone(), cost, slices: self.receipt.stored_slices(position), fallback: None }
        });
        let (id, admitted_at) = (self.slot.id.clone(), self.receipt.admitted_at());
        self.receipt.alone().is_none().then(|| StoredBucket { id, admitted_at, rules: rules.collect(), permit: None })
    }

    /// Has the quotas among `leases`, which were made from `stored` one for one, settle their balances again.
    pub(super) fn rejoin_fallbacks(leases: &mut [Self], stored: &[StoredBucket]) {
        for (balance, of_balance) in stored.iter().enumerate() {
            let mut quotas = Vec::new();
            for (index, bucket) in stored.iter().enumerate() {
                for (rule, quota) in bucket.rules.iter().enumerate() {
                    quotas
                        .extend(quota.fallback.filter(|(own, _)| *own == balance).map(|(_, cost)| (index, rule, cost)));
                }
            }
            let Some(cost) = quotas.iter().map(|(.., cost)| *cost).max() else { continue };
            let overflow =
                leases[balance].become_overflow(Division { cost, from_balance: of_balance.rules[0].cost.min(cost) });
            for (index, rule, cost) in quotas {
                leases[index].share_overflow(rule, cost, &overflow);
            }
        }
    }
}
