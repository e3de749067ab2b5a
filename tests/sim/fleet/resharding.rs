//! A reshard is cut short at each of its steps. Other nodes finish it, and no unit is made or lost.

use tokio::time::sleep;
use tower_dynamo_limit::{Limit, RateLimiter};

use super::wire::is_reshard_step;
use crate::rig::{DAY, Rig, admitted, tenant, tokens};
use crate::support::{Fault, ms, run_paused, secs};

const AMOUNT: u64 = 1_000;

async fn fits(node: &RateLimiter, cost: u64) -> bool {
    admitted(node, tokens(cost), 1).await == 1
}

/// Gives `fault` to write number `step` of a reshard. `calm` merges for lack of traffic, and not to meet a cap.
async fn cut_short(from: u32, to: u32, calm: bool, step: u32, fault: Fault) {
    let case = format!("{from} to {to} shards, {fault:?} at step {step}");
    // The rate refills no whole unit during the test.
    let limits = [Limit::new("rate", AMOUNT, 365 * DAY), Limit::daily_quota("quota", AMOUNT)];
    let rig = Rig::new(limits.map(|limit| limit.unit("tokens"))).await;
    // Veterans learn the old layout and will write by it. They leave its shards unevenly spent.
    let veterans = [(); 3].map(|()| rig.builder().serverless(true).build().unwrap());
    assert!(fits(&veterans[0], 300).await);
    rig.reshard(from).await;
    for (veteran, cost) in veterans.iter().zip([10, 30, 60]) {
        assert!(fits(veteran, cost).await);
    }
    if to < from {
        sleep(secs(if calm { 70 } else { 11 })).await;
    }

    let (link, mut steps) = (rig.table.link(), 0..);
    rig.table.fail_once(fault.clone(), move |call| is_reshard_step(call) && steps.next() == Some(step));
    rig.table.start_log();
    let builder = rig.builder_on(&link).default_limits([Limit::per_hour("pressure", 1_000_000)]).serverless(true);
    let victim = if calm { builder } else { builder.partition_wcu(8).max_shards(to) }.build().unwrap();
    for tries in 0.. {
        let _ = victim.acquire(tenant()).await;
        if link.is_dead() || rig.table.take_log().iter().any(|logged| is_reshard_step(&logged.call)) {
            break;
        }
        assert!(tries < 100, "{case}: no reshard began");
        sleep(if to < from { secs(1) } else { ms(1) }).await;
    }
    assert_eq!(link.is_dead(), matches!(fault, Fault::KillBefore | Fault::KillAfter), "{case}");

    // Each is answered inside its deadline, whatever state the bucket was left in.
    let newcomer = rig.builder().serverless(true).build().unwrap();
    let answers = tokio::join!(fits(&veterans[0], 20), fits(&veterans[1], 20), fits(&newcomer, 20));
    assert_eq!(answers, (true, true, true), "{case}");
    // A late write has landed by the end of this.
    sleep(secs(3)).await;
    let has_begun = (step, &fault) != (0, &Fault::KillBefore);
    assert!(!has_begun || rig.status(tenant()).await.shards() == to, "{case}: it was not finished");
    assert_eq!(rig.remaining().await, [540, 540], "{case}");
    assert!(fits(&veterans[2], 540).await, "{case}: units were lost");
    for node in veterans.iter().chain([&newcomer]) {
        assert!(!fits(node, 1).await, "{case}: units were made");
    }
}

/// The steps are a seal for each shard, and the write of the new layout.
fn cut_short_at_each_step(from: u32, to: u32, calm: bool) {
    for fault in [Fault::KillBefore, Fault::KillAfter, Fault::LoseReply, Fault::Late(secs(2))] {
        (0..=from).for_each(|step| run_paused(cut_short(from, to, calm, step, fault.clone())));
    }
}

#[test]
fn a_first_split_survives_a_death_at_each_step() {
    cut_short_at_each_step(1, 4, false);
}

#[test]
fn a_further_split_survives_a_death_at_each_step() {
    cut_short_at_each_step(4, 8, false);
}

#[test]
fn a_merge_to_fewer_shards_survives_a_death_at_each_step() {
    cut_short_at_each_step(4, 2, false);
}

#[test]
fn a_merge_after_calm_survives_a_death_at_each_step() {
    cut_short_at_each_step(4, 1, true);
}
