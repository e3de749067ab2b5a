//! Finding the thresholds that use has reached.
//!
//! A node reports every one that it sees to be reached, and not only one that its own write crossed, since that write's
//! reply may be lost. It reports each once for as long as it remembers the bucket.

use std::collections::VecDeque;
use std::fmt::Write;

use sha2::{Digest, Sha256};

use crate::ledger::{Account, Ledger, Spending};
use crate::model::{BucketId, Limit};

/// Older ones are of periods that have ended, unless callers make up amounts.
const MOST_REMEMBERED: usize = 256;
/// From this percentage on, a refusal counts as 100.
const NEARLY_SPENT: u32 = 90;

#[derive(Debug)]
pub(crate) struct Crossing {
    pub(crate) limit: Limit,
    pub(crate) percent: u32,
    pub(crate) used: u64,
    pub(crate) total: u64,
    /// What tells it from the bucket's other crossings.
    key: String,
}

/// The keys of the crossings that have been reported, newest first.
#[derive(Debug, Default)]
pub(super) struct Reported(VecDeque<String>);

impl Reported {
    /// Says whether it is new.
    pub(super) fn insert(&mut self, crossing: &Crossing) -> bool {
        let is_new = !self.0.contains(&crossing.key);
        if is_new {
            self.0.truncate(MOST_REMEMBERED - 1);
            self.0.push_front(crossing.key.clone());
        }
        is_new
    }
}

/// The thresholds of `account` that are reached. `refused` is the cost of a request that it has just had no room for.
pub(super) fn reached(ledger: &Ledger, account: &Account, refused: Option<u64>) -> Vec<Crossing> {
    let limit = account.limit().0;
    if limit.alerts().is_empty() || ledger.shards().round() == 0 {
        return Vec::new();
    }
    let carried = ledger.shards().layout().carried(account.timeline());
    let Spending { used, total, used_at_top_up } = carried.spending(limit.capacity(), account.estimate());
    let is_past = |used: u64, percent: u32| u128::from(used) * 100 >= u128::from(total) * u128::from(percent);
    // Costs seldom add up to the whole exactly. But one large request says nothing of a limit that has much left.
    let has_run_out = is_past(used, NEARLY_SPENT)
        && refused.is_some_and(|cost| (total.saturating_sub(used) + 1..=total).contains(&cost));
    let is_reached = |percent: &&u32| {
        (is_past(used, **percent) || (**percent == 100 && has_run_out)) && !is_past(used_at_top_up, **percent)
    };
    let crossing = |&percent: &u32| {
        let key =
            format!("{} {percent} {total} {} {}", account.timeline(), carried.lineage.origin, carried.lineage.raises);
        Crossing { limit: limit.clone(), percent, used, total, key }
    };
    limit.alerts().iter().filter(is_reached).map(crossing).collect()
}

impl Crossing {
    /// Apps store it, so every release must work it out alike.
    pub(crate) fn id(&self, bucket: &BucketId) -> String {
        let (entity, resource) = (bucket.entity.as_str(), bucket.resource.as_str());
        let digest = Sha256::digest(format!("{} {entity} {} {resource} {}", entity.len(), resource.len(), self.key));
        digest[..16].iter().fold(String::new(), |mut id, byte| {
            let _ = write!(id, "{byte:02x}");
            id
        })
    }
}
