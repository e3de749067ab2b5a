//! Limits on concurrency.

use std::cell::Cell;

use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};
use tower_dynamo_limit::RejectionKind::{Limited, Misconfigured, NeverFits, Unavailable};
use tower_dynamo_limit::admin::{EntityFields, Scope};
use tower_dynamo_limit::{Charge, ErrorKind, FailureMode, Lease, Limit, RateLimiter};

use crate::rig::{HOUR, Rig, refusal, served, stream, tenant, timed};
use crate::support::{Call, Fault, ServiceError, ms, secs};

async fn capped(amount: u64) -> Rig {
    Rig::new([Limit::concurrent("streams", amount)]).await
}

async fn open(node: &RateLimiter, count: usize) -> Vec<Lease> {
    try_join_all((0..count).map(|_| node.acquire(tenant()))).await.unwrap()
}

/// The leases that `node` can still get.
async fn fill(node: &RateLimiter) -> Vec<Lease> {
    let mut leases = Vec::new();
    while let Ok(lease) = node.acquire(tenant()).await {
        leases.push(lease);
    }
    leases
}

fn is_permit_write(call: &Call) -> bool {
    call.is_write() && call.keys[0].sk == "permits"
}

#[tokio::test(start_paused = true)]
async fn a_client_that_goes_from_node_to_node_under_a_limit_of_one_is_never_refused() {
    for serverless in [false, true] {
        let rig = capped(1).await;
        let nodes = [(); 2].map(|()| rig.builder().serverless(serverless).build().unwrap());
        for turn in 0..200 {
            let lease = nodes[turn % 3 % 2].acquire(tenant()).await.unwrap();
            if serverless || turn % 2 == 0 { lease.commit().await.unwrap() } else { drop(lease) }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_another_limit_and_a_dropped_acquire_keep_no_permit() {
    let rig = Rig::new([Limit::concurrent("streams", 2), Limit::per_hour("tokens", 100)]).await;
    let (node, other) = (rig.node(), rig.node());
    let held = other.acquire(tenant().cost("tokens", 60)).await.unwrap();
    assert_eq!(refusal(&node, tenant().cost("tokens", 60)).await, Some(Limited));
    for patience in 0..30 {
        let _ = timeout(ms(patience), rig.node().acquire(tenant().cost("tokens", 0))).await;
    }
    sleep(secs(1)).await;
    let rest = fill(&node).await;
    assert_eq!((rest.len(), rig.remaining().await), (1, vec![39, 0]));
    drop((held, rest));
    sleep(secs(1)).await;
    assert_eq!(rig.remaining().await[1], 2);
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_late_reply_neither_leaks_nor_frees_a_permit() {
    for fault in [Fault::FailAfter, Fault::LoseReply, Fault::Late(ms(1_500)), Fault::SlowReply(ms(1_500)), Fault::Hang]
    {
        for is_release in [false, true] {
            let rig = capped(3).await;
            let node = rig.builder().deadline(secs(5)).build().unwrap();
            let mut leases = open(&node, 1 + usize::from(is_release)).await;
            rig.table.fail_once(fault.clone(), is_permit_write);
            if is_release {
                leases.pop().unwrap().commit().await.unwrap();
            } else {
                leases.extend(open(&node, 1).await);
            }
            sleep(secs(4)).await;
            assert_eq!(fill(&rig.node()).await.len(), 3 - leases.len(), "{fault:?}");
            drop(leases);
            sleep(secs(1)).await;
            assert_eq!(rig.remaining().await, [3], "{fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_an_hour_keeps_its_permit_through_short_outages_for_a_write_in_twelve_seconds() {
    let rig = capped(5).await;
    let leases = open(&rig.node(), 5).await;
    rig.table.take_bill();
    for _ in 0..6 {
        rig.fail_for(secs(15), Fault::Disconnect, |_| true);
        sleep(HOUR / 6).await;
        assert_eq!(refusal(&rig.node(), tenant()).await, Some(Limited));
    }
    assert!(!leases.iter().any(Lease::is_permit_lost));
    assert!(rig.table.bill().write_units <= 310, "{:?}", rig.table.bill());
}

#[tokio::test(start_paused = true)]
async fn a_cut_admits_nothing_until_the_open_leases_are_below_it_and_status_names_their_nodes() {
    let rig = Rig::new([]).await;
    let nodes = ["a", "b"].map(|name| rig.builder().node_name(name).build().unwrap());
    let admin = rig.node().admin();
    admin.set_limits(Scope::entity("tenant"), ["streams=10 concurrent".parse().unwrap()]).await.unwrap();
    let mut leases = open(&nodes[0], 5).await;
    leases.extend(open(&nodes[1], 3).await);
    admin.set_limits(Scope::entity("tenant"), ["streams=2 concurrent".parse().unwrap()]).await.unwrap();
    sleep(secs(7)).await;
    let standing = admin.status("tenant", "api").await.unwrap();
    let holders = standing.statuses()[0].holders().iter().map(|holder| (holder.node(), holder.permits()));
    assert_eq!(Vec::from_iter(holders), [("a", 5), ("b", 3)]);
    while leases.len() > 1 {
        for node in &nodes {
            assert_eq!(refusal(node, tenant()).await, Some(Limited), "{} are open", leases.len());
        }
        leases.pop().unwrap().commit().await.unwrap();
        sleep(secs(1)).await;
    }
    assert_eq!(fill(&nodes[1]).await.len(), 1);
    assert_eq!(admin.reset("tenant", "api", Some("streams"), "id").await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_tells_its_leases_before_another_gets_their_permits() {
    let rig = capped(2).await;
    let (link, other) = (rig.table.link(), rig.node());
    let (leases, began) = (open(&rig.builder_on(&link).build().unwrap(), 2).await, Instant::now());
    link.kill();
    leases[0].permit_lost().await;
    assert!(leases[1].is_permit_lost());
    sleep(secs(3)).await;
    assert_eq!(refusal(&other, tenant()).await, Some(Limited));
    let _lease = other.acquire(tenant().max_wait(secs(60))).await.unwrap();
    assert!(began.elapsed() < secs(41) && fill(&other).await.len() == 1, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn each_failure_mode_has_its_meaning_and_a_shares_leases_count_once_the_table_is_back() {
    for (mode, admitted, kind) in [
        (FailureMode::Closed, 0, Some(Unavailable)),
        (FailureMode::Open, 20, None),
        (FailureMode::local(4), 3, Some(Limited)),
    ] {
        let rig = capped(10).await;
        let node = rig.builder().failure_mode(mode).build().unwrap();
        rig.fail_for(secs(30), Fault::Disconnect, |_| true);
        let mut leases = Vec::new();
        for _ in 0..20 {
            leases.extend(node.acquire(tenant()).await);
        }
        assert_eq!((leases.len(), refusal(&node, tenant()).await), (admitted, kind));
        sleep(secs(45)).await;
        assert_eq!(rig.remaining().await, [if kind == Some(Limited) { 7 } else { 10 }]);
    }
}

#[tokio::test(start_paused = true)]
async fn permits_are_pooled_and_cascaded_from_a_tier_and_a_shadow_refuses_none() {
    let rig = Rig::new([Limit::concurrent("trial", 1).shadow()]).await;
    let (node, admin) = (rig.node(), rig.node().admin());
    admin.set_limits(Scope::tier("pro"), ["streams=3 concurrent pooled".parse().unwrap()]).await.unwrap();
    admin.create_entity("org", EntityFields::new().tier("pro")).await.unwrap();
    admin.create_entity("tenant", EntityFields::new().parent("org")).await.unwrap();
    let _leases = (open(&node, 2).await, node.acquire(Charge::new("org", "chat")).await.unwrap());
    let refused = rig.node().acquire(Charge::new("tenant", "search")).await.unwrap_err();
    let violated = refused.violated().map(|status| (status.entity(), status.resource(), status.limit().name()));
    assert_eq!(Vec::from_iter(violated), [("org", "*", "streams")]);
    assert_eq!(refusal(&node, tenant().cost("streams", 0)).await, None);
    assert_eq!(refusal(&node, tenant().limits([Limit::concurrent("none", 0)])).await, Some(NeverFits));
}

#[tokio::test(start_paused = true)]
async fn charges_that_wait_take_turns_and_never_overlap_beyond_the_limit() {
    let rig = capped(3).await;
    let (nodes, open, most) = ([rig.node(), rig.node()], Cell::new(0), Cell::new(0));
    let job = async |number: usize| {
        let _lease = nodes[number % 2].acquire(tenant().max_wait(secs(60))).await.unwrap();
        open.set(open.get() + 1);
        most.set(most.get().max(open.get()));
        sleep(secs(1)).await;
        open.set(open.get() - 1);
    };
    let (_, time) = timed(join_all((0..30).map(job))).await;
    assert!(most.get() == 3 && time < secs(11), "{} at once, in {time:?}", most.get());
}

#[tokio::test(start_paused = true)]
async fn a_large_limit_on_many_instances_is_spent_to_the_last_permit_on_small_items() {
    let rig = capped(300).await;
    let mut leases = Vec::new();
    for _ in 0..310 {
        leases.extend(rig.builder().serverless(true).build().unwrap().acquire(tenant()).await);
    }
    assert_eq!((leases.len(), rig.status(tenant()).await.shards()), (300, 10));
    assert!(rig.table.items().iter().all(|(_, item)| item.to_string().len() < 2_048));
}

#[tokio::test(start_paused = true)]
async fn a_busy_node_far_below_the_limit_answers_from_memory_and_an_idle_one_holds_nothing() {
    let rig = capped(100).await;
    let node = rig.node();
    assert_eq!(served(&stream(&node, 100, 3_000, |_| tenant()).await), 3_000);
    assert!(rig.table.take_bill().write_units < 10);
    sleep(secs(6)).await;
    assert_eq!(rig.remaining().await, [100]);
    rig.table.take_bill();
    sleep(HOUR).await;
    assert!(rig.table.bill().calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_items_that_an_old_node_reads_say_nothing_of_it() {
    let rig = Rig::new([Limit::concurrent("in-code", 5), Limit::per_hour("rph", 9)]).await;
    let admin = rig.node().admin();
    admin
        .set_limits(Scope::entity("tenant"), [Limit::concurrent("stored", 5), Limit::per_hour("rpd", 9)])
        .await
        .unwrap();
    let _leases = open(&rig.node(), 2).await;
    for (key, item) in rig.table.items().into_iter().filter(|(key, _)| ["bucket", "entity"].contains(&key.sk.as_str()))
    {
        assert!(!item.to_string().contains("in-code") && !item.to_string().contains("stored"), "{key:?}");
    }
    let standing = rig.builder().default_limits([]).build().unwrap().admin().status("tenant", "api").await.unwrap();
    assert_eq!(Vec::from_iter(standing.statuses().iter().map(|status| status.remaining())), [7, 7, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_item_that_cannot_be_read_refuses_only_its_own_tenant() {
    let faults = [
        r#""n:streams": {"N": "1"}"#,
        r#""n:streams": {"N": "-1"}"#,
        r#""n:streams": {"N": "1"}, "streams 1f": {"S": "one"}"#,
        r#""n:streams": {"S": "1"}"#,
    ];
    for fault in faults {
        let rig = capped(2).await;
        let item = format!(r#"{{"pk": {{"S": "default#c#tenant#api#0"}}, "sk": {{"S": "permits"}}, {fault}}}"#);
        rig.table.put(item.parse().unwrap());
        let node = rig.node();
        assert_eq!(refusal(&node, tenant()).await, Some(Misconfigured), "{fault}");
        assert_eq!(refusal(&node, Charge::new("other", "api")).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_set_back_neither_puts_off_a_renewal_nor_the_news_of_a_loss() {
    for is_cut_off in [false, true] {
        let rig = capped(1).await;
        let link = rig.table.link();
        let lease = rig.builder_on(&link).build().unwrap().acquire(tenant()).await.unwrap();
        sleep(secs(1)).await;
        link.set_skew_ms(-3_600_000);
        if is_cut_off {
            link.kill();
        }
        assert_eq!(timeout(secs(35), lease.permit_lost()).await.is_ok(), is_cut_off);
        sleep(secs(60)).await;
        assert_eq!(refusal(&rig.node(), tenant()).await.is_none(), is_cut_off);
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_get_no_permit_start_no_penalty_and_spend_no_credits() {
    for limit in ["tokens=1000/day penalty 15m", "tokens=1000/day fallback credits"] {
        let rig = Rig::new([Limit::concurrent("streams", 2), limit.parse().unwrap()]).await;
        let admin = rig.node().admin();
        admin.add_to_balance("tenant", "credits", 5_000, "order").await.unwrap();
        let nodes = [(); 8].map(|()| rig.node());
        let answers = join_all(nodes.iter().map(|node| node.acquire(tenant().cost("tokens", 400)))).await;
        assert_eq!(answers.into_iter().flatten().count(), 2);
        sleep(secs(3)).await;
        assert_eq!(admin.balances("tenant").await.unwrap()[0].remaining(), 5_000);
        assert_eq!(refusal(&rig.node(), tenant()).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_own_waiters_never_run_out_gives_way_to_those_of_another() {
    let rig = capped(2).await;
    let (nodes, began) = ([rig.node(), rig.node()], Instant::now());
    let worker = async |number: u64| {
        sleep(secs(number / 4)).await;
        let mut jobs = 0;
        while began.elapsed() < secs(40) {
            let _lease = nodes[number as usize / 4].acquire(tenant().max_wait(secs(15))).await.unwrap();
            sleep(ms(400 + 13 * number)).await;
            jobs += 1;
        }
        jobs
    };
    let jobs = join_all((0..8).map(worker)).await;
    assert!(jobs.iter().all(|jobs| *jobs > 10) && jobs.iter().sum::<u32>() > 170, "{jobs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_takes_its_parts_at_once_and_a_throttled_part_spares_the_others() {
    let rig = capped(2_000).await;
    let node = rig.node();
    let (leases, time) = timed(open(&node, 1_000)).await;
    assert!(time < ms(50), "{time:?}");
    rig.table.script(|call| {
        call.touches("#api#0").then_some(Fault::Refuse(ServiceError::HotPartition)).filter(|_| call.is_write())
    });
    sleep(secs(60)).await;
    assert_eq!(leases.iter().filter(|lease| lease.is_permit_lost()).count(), 32);
    assert_eq!(refusal(&node, tenant()).await, None);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_come_once_keep_no_spare_permit_and_no_place_in_the_cache() {
    let node = capped(100).await.builder().max_buckets(64).build().unwrap();
    assert_eq!(served(&stream(&node, 50, 200, |number| Charge::new(number.to_string(), "api")).await), 200);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_a_little_over_the_limit_get_95_percent_of_what_one_semaphore_would() {
    let rig = capped(10).await;
    let (nodes, mut rng, lease_time) = ([rig.node(), rig.node(), rig.node()], fastrand::Rng::with_seed(1), ms(300));
    let (mut ends, mut due, mut requests) = (Vec::new(), 0, Vec::new());
    for _ in 0..1_500 {
        sleep(ms(25).mul_f64(-(1.0 - rng.f64()).ln())).await;
        ends.retain(|end| *end > Instant::now());
        if ends.len() < 10 {
            ends.push(Instant::now() + lease_time);
            due += 1;
        }
        let node = nodes[rng.usize(..3)].clone();
        requests.push(tokio::spawn(async move {
            let lease = node.acquire(tenant()).await;
            sleep(lease_time).await;
            lease.is_ok()
        }));
    }
    let admitted = try_join_all(requests).await.unwrap().into_iter().filter(|is_admitted| *is_admitted).count();
    assert!(admitted * 100 >= due * 95, "{admitted} of {due}");
}
