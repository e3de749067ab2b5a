//! True costs above their estimates are charged once, and keep nobody waiting.

use futures_util::future::{join_all, try_join_all};
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, Limit, RejectionKind};

use crate::rig::{DAY, Rig, tokens};
use crate::support::{Capacity, Fault, Faults, Table, ms, secs};

#[tokio::test(start_paused = true)]
async fn debts_that_come_faster_than_the_table_answers_starve_no_claim() {
    for (limit, is_enough) in
        [(Limit::per_minute("tokens", 120_000_000), true), (Limit::per_second("tokens", 300_000), false)]
    {
        let node = Rig::new([limit]).await.node();
        let requests = (0..4_000_u64).map(|number| {
            let node = node.clone();
            tokio::spawn(async move {
                // Arrivals pause for a second, while the earlier streams go on ending.
                sleep(ms(number + if number < 2_000 { 0 } else { 1_000 })).await;
                let mut lease = node.acquire(tokens(500)).await.map_err(|rejection| rejection.kind())?;
                sleep(ms(1_000 + number * 7_919 % 2_000)).await;
                lease.set_cost("tokens", 1_000);
                Ok(())
            })
        });
        let answers: Vec<Result<(), RejectionKind>> = try_join_all(requests).await.unwrap();
        assert!(!answers.contains(&Err(RejectionKind::Unavailable)));
        assert_eq!(answers.iter().all(Result::is_ok), is_enough);
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_is_charged_once_however_its_replies_are_lost() {
    let faults =
        [Fault::SlowReply(ms(1_200)), Fault::Late(ms(1_200)), Fault::Late(secs(9)), Fault::LoseReply, Fault::FailAfter];
    for (fault, (shards, serverless)) in
        faults.iter().flat_map(|f| [(1, false), (1, true), (4, false)].map(|on| (f, on)))
    {
        let limits = [Limit::daily_quota("quota", 10_000), Limit::new("rate", 10_000, 3_650 * DAY)];
        let rig = Rig::new(limits.map(|limit| limit.unit("tokens"))).await;
        rig.reshard(shards).await;
        let node = rig.builder().serverless(serverless).build().unwrap();
        let mut leases = try_join_all([10, 10].map(|cost| node.acquire(tokens(cost)))).await.unwrap();
        leases.iter_mut().for_each(|lease| lease.set_cost("tokens", 1_010));
        rig.fail_for(secs(4), fault.clone(), |call| call.touches("#b#"));
        // The second debt is paid while copies of the first are still on their way.
        for lease in leases {
            let _ = lease.commit().await;
            sleep(secs(6)).await;
        }
        node.shutdown().await.unwrap();
        sleep(secs(10)).await;
        assert_eq!(rig.remaining().await, [7_980; 2], "{fault:?} on {shards} shards, serverless {serverless}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_debt_whose_reply_was_lost_is_not_charged_again_after_a_reshard() {
    for (from, to) in [(1, 1), (1, 4), (4, 8)] {
        let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
        rig.reshard(from).await;
        let link = rig.table.link();
        let node = rig.builder_on(&link).build().unwrap();
        let mut lease = node.acquire(tokens(10)).await.unwrap();
        link.set_faults(Faults { lose_reply: 1.0, ..Faults::default() });
        lease.set_cost("tokens", 1_010);
        lease.commit().await.unwrap_err();
        rig.node().admin().top_up("tenant", "api", "tokens", 100, "order").await.unwrap();
        rig.reshard(to).await;
        link.set_faults(Faults::default());
        sleep(secs(3)).await;
        node.shutdown().await.unwrap();
        assert_eq!(rig.remaining().await, [9_090], "{from} to {to} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fleets_debts_are_each_charged_once_on_a_slow_or_silent_table() {
    let faults = [Faults { lose_reply: 0.9, ..Faults::default() }, Faults::latency_ms(1_200..=1_200)];
    for (faults, seed) in faults.iter().flat_map(|faults| (0..3).map(move |seed| (faults, seed))) {
        let rig = Rig::on(Table::new(seed, Capacity::default()), [Limit::daily_quota("tokens", 1_000_000)]).await;
        let stream = async |number: u64| {
            let link = rig.table.link();
            let node = rig.builder_on(&link).random_seed(100 * seed + number).build().unwrap();
            let mut lease = node.acquire(tokens(number % 2)).await.unwrap();
            link.set_faults(faults.clone());
            lease.set_cost("tokens", 1_000);
            drop(lease);
            sleep(secs(20)).await;
            link.set_faults(Faults::default());
            sleep(secs(3)).await;
            node.shutdown().await.unwrap();
        };
        join_all((0..20).map(stream)).await;
        assert_eq!(rig.remaining().await, [980_000], "seed {seed}, {faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_fleets_debts_take_one_write_each_and_keep_the_item_under_a_kilobyte() {
    let limits =
        [Limit::per_hour("rph", 1_000), Limit::per_day("tpd", 1_000_000), Limit::monthly_quota("plan", 1 << 30)];
    let rig = Rig::new(limits.map(|limit| if limit.name() == "rph" { limit } else { limit.unit("tokens") })).await;
    let charge = Charge::new("key:K9gGyX8OAK8aH8Myj6djqK9gGyX8OAK8aH8Myj6djq", "chat").cost("tokens", 10);
    for _ in 0..80 {
        let mut lease = rig.builder().serverless(true).build().unwrap().acquire(charge.clone()).await.unwrap();
        lease.set_cost("tokens", 20);
        lease.commit().await.unwrap();
    }
    assert_eq!(rig.table.bill().write_units, 160);
}
