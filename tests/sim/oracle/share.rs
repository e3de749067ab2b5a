//! The promise of the local failure mode: in one outage, a node admits its share of a limit, by true costs.

use std::time::Duration;

use super::{Fate, Use};

/// The most that one node's share can be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) at_once: f64,
    pub(crate) per_second: f64,
}

/// Checks what one node admitted alone in one outage, in order. A request may overdraw the share, but only while the
/// share still has room.
pub(crate) fn check_share(share: Share, uses: &[Use]) -> Result<(), String> {
    // From the last back, so that the fault that is reported shows how far it went.
    for (index, used) in uses.iter().enumerate().rev().filter(|(_, used)| used.units > 0) {
        let earlier = &uses[..index];
        let spent: u64 = earlier.iter().map(|earlier| least_cost(earlier, used.acquire.ended)).sum();
        let elapsed = used.acquire.ended.saturating_sub(uses[0].acquire.began);
        let allowed = share.at_once + share.per_second * elapsed.as_secs_f64();
        if spent as f64 > allowed {
            let estimated: u64 = earlier.iter().map(|earlier| earlier.units).sum();
            return Err(format!(
                "it admitted more at {:?}, when {index} requests estimated at {estimated} had cost {spent} of a share of {allowed:.1}",
                used.acquire.ended
            ));
        }
    }
    Ok(())
}

/// The least that the node can have counted for `used` at `now`.
fn least_cost(used: &Use, now: Duration) -> u64 {
    match used.fate {
        // A lease that a shutdown overtook has the shutdown's span, which does not say when its cost was set.
        Fate::Degraded { true_cost, during } if (used.acquire.ended..now).contains(&during.began) => true_cost,
        Fate::Degraded { true_cost, during } if during.began <= now => true_cost.min(used.units),
        _ => used.units,
    }
}

#[test]
fn a_share_is_spent_by_true_costs() {
    use super::Span;
    use crate::support::secs;

    let holds = |count| {
        let alone = |at| {
            let during = Span::instant(secs(at));
            Use::new(during, 15, 100, Fate::Degraded { true_cost: 4, during })
        };
        let uses: Vec<_> = (0..count).map(alone).collect();
        check_share(Share { at_once: 10.0, per_second: 0.0 }, &uses).is_ok()
    };
    assert_eq!([3, 4].map(holds), [true, false]);
}
