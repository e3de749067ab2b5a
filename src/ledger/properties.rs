//! The argument at the head of this folder, tried on nodes that ask for anything at any time.

use fastrand::Rng;

use super::time::{MILLI, Nanos};
use super::*;
use crate::model::{Limit, LimitSource};

impl Image {
    /// What the table does with a claim on an unsharded bucket.
    pub(crate) fn apply(&mut self, claim: &Claim) -> Written {
        let end = |part: &Part| Some((part.timeline.clone(), part.debit.apply(self.levels.get(&part.timeline))?));
        let ends: Option<Levels> = claim.parts.iter().map(end).collect();
        let found = |part: &Part| {
            if let Form::Sweep(lowest) = part.debit.form() {
                self.levels.get(&part.timeline).or(Some(lowest))
            } else {
                None
            }
        };
        self.swept_from = claim.parts.iter().filter_map(found).collect();
        self.levels = ends.clone().unwrap_or(self.levels.clone());
        Written { applied: ends.is_some(), image: self.clone() }
    }
}

/// Three nodes with one account each.
fn fleet(limit: Limit) -> (Rule, [Ledger; 3]) {
    let (rule, mut nodes) = (Rule::new(limit, LimitSource::Default).unwrap(), <[Ledger; 3]>::default());
    nodes.iter_mut().for_each(|node| _ = node.open(&rule, 0, 0));
    (rule, nodes)
}

fn need(rule: &Rule, cost: u64) -> Need<'_> {
    Need { rule, cost, weight: rule.weight(cost), account: 0 }
}

/// Claims any amount, from any start, with any gap, on any guess.
fn claim(node: &mut Ledger, item: &mut Image, weight: Weight, rng: &mut Rng, now: Nanos) -> (Claim, Written) {
    let guess = if rng.bool() { Guess::Busy } else { Guess::Idle(rng.i64(-9..9) * 100 * MILLI) };
    let start = now + rng.i64(-9..19) * 100 * MILLI;
    let gap = weight * rng.i128(-2..4);
    let order = Order { account: &node.accounts()[0], weight, start, gap, guess, guards_raise: false };
    let claim = Claim::new(node, Shard::WHOLE, Purpose::Waiters, &[order], now);
    let written = item.apply(&claim);
    node.handle_image(Shard::WHOLE, &written.image, |_| Length::ZERO, now);
    (claim, written)
}

proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn no_span_gets_more_than_the_burst_and_its_refill(seed: u64) {
        let ((rule, mut nodes), rng) = (fleet(Limit::per_second("a", 10)), &mut Rng::with_seed(seed));
        let (mut item, mut admitted, mut now) = (Image::default(), Vec::new(), 0);
        for _ in 0..100 {
            now += rng.i64(0..200) * MILLI;
            let node = &mut nodes[rng.usize(..3)];
            let (claim, written) = claim(node, &mut item, rule.weight(rng.u64(1..12)), rng, now);
            claim.deposit(node, &written, now);
            while Receipt::draw(node, &[need(&rule, 1)], now, now).is_some_and(|_| rng.u8(..8) > 0) {
                admitted.push(now);
            }
        }
        assert!(admitted.len() > 10);
        for (first, began) in admitted.iter().enumerate() {
            let allowed = |ended: &Nanos| 10 + (ended - began) / (100 * MILLI);
            assert!((1..).zip(&admitted[first..]).all(|(units, ended)| units <= allowed(ended)));
        }
    }

    #[test]
    fn a_quotas_level_is_what_was_kept_plus_what_is_in_purses(seed: u64) {
        let ((rule, mut nodes), rng) = (fleet(Limit::daily_quota("a", 100)), &mut Rng::with_seed(seed));
        let (mut item, mut kept) = (Image::default(), 0);
        for _ in 0..50 {
            let (node, cost) = (&mut nodes[rng.usize(..3)], rng.u64(1..9));
            let (claim, written) = claim(node, &mut item, rule.weight(rng.u64(1..12)), rng, 0);
            claim.deposit(node, &written, 0);
            if let Some(mut receipt) = Receipt::draw(node, &[need(&rule, cost)], 0, 0) {
                let last = rng.u64(..=cost);
                receipt.settle(node, (0, &need(&rule, cost)), last, 0, 0);
                kept += last;
            }
            match Credit::withdraw(node, &(0..rng.i64(0..2)), rng, 0) {
                Some(credit) if rng.bool() => credit.cancel(node),
                Some(credit) => item.levels = item.levels.iter().map(|(t, level)| (t.clone(), level - credit.refunds[0].length)).collect(),
                None => {}
            }
            let held = Shard::WHOLE.length(nodes.iter().map(|node| node.accounts()[0].held(0)).sum());
            let level = item.levels.get(&rule.timeline(0)).unwrap();
            assert!(level == Level::new(kept.into()) + held && level.get() <= 100);
        }
    }

    #[test]
    fn a_local_share_keeps_at_most_its_part_of_a_quota(costs: Vec<(u8, u8)>, nodes in 1..10_u32) {
        let ((rule, [ledger, ..]), alone) = (fleet(Limit::daily_quota("a", 3_000)), Alone { nodes, outage: 0 });
        let (plan, mut shares, mut kept) = (Plan { rules: vec![rule] }, LocalShares::default(), 0);
        for (cost, last) in costs.into_iter().map(|(a, b)| (u64::from(a.max(b)), u64::from(a.min(b)))) {
            let drawn = shares.draw(&ledger, &[need(&plan.rules[0], cost)], alone, 0);
            assert_eq!(drawn.is_ok(), (kept + cost) * u64::from(nodes) <= 3_000);
            if let Ok(mut receipt) = drawn {
                shares.settle(&plan, &mut receipt, [&[cost], &[last]], 0);
                kept += last;
            }
        }
    }
}
