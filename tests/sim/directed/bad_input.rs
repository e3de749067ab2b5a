//! Invalid limits and settings, strange ids, and extreme numbers.

use std::time::Duration;

use tower_dynamo_limit::RejectionKind::{Limited, Misconfigured, NeverFits};
use tower_dynamo_limit::{Charge, ErrorKind, FailureMode, Limit, RateLimiter};

use crate::rig::{DAY, Rig, admitted, refusal, tenant, tokens};
use crate::support::secs;

#[tokio::test(start_paused = true)]
async fn an_invalid_limit_is_named_with_its_reason_at_build_and_in_a_charge() {
    let rig = Rig::new([]).await;
    let node = rig.builder().failure_mode(FailureMode::Open).build().unwrap();
    let cases = [
        (vec![Limit::per_second("", 1)], "name"),
        (vec![Limit::per_second("two words", 1)], "name"),
        (vec![Limit::per_second("line\nbreak", 1)], "name"),
        (vec![Limit::per_second("é".repeat(40), 1)], "name"),
        (vec![Limit::per_second("n".repeat(65), 1)], "name"),
        (vec![Limit::per_second("a", 1).unit("")], "unit"),
        (vec![Limit::new("a", 1, Duration::ZERO)], "period is zero"),
        (vec![Limit::new("a", 1, Duration::MAX)], "over 100 years"),
        (vec![Limit::per_second("a", 1).burst(0)], "burst is zero"),
        (vec![Limit::per_second("a", u64::MAX)], "rate is over"),
        (vec![Limit::per_day("a", 1).burst(u64::MAX)], "100 years to refill"),
        (vec![Limit::daily_quota("a", 5).burst(9)], "only a rate has a burst"),
        (vec![Limit::per_second("a", 1), Limit::per_hour("a", 1)], "used twice"),
        ((0..33).map(|n| Limit::per_second(format!("l{n}"), 1)).collect(), "at most 32"),
    ];
    for (limits, reason) in cases {
        let name = format!("{:?}", limits.last().unwrap().name());
        let error = rig.builder().default_limits(limits.clone()).build().unwrap_err();
        let rejection = node.acquire(tenant().limits(limits)).await.unwrap_err();
        assert_eq!((error.kind(), rejection.kind()), (ErrorKind::Invalid, Misconfigured));
        for message in [error.to_string(), rejection.to_string()] {
            assert!(message.contains(&name) && message.contains(reason), "{message}");
        }
    }
    assert_eq!(rig.table.bill().writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn too_many_limits_from_several_levels_are_refused_whole() {
    let limits = |prefix: &'static str| (0..20).map(move |n| Limit::per_second(format!("{prefix}{n}"), 5));
    let rejection = Rig::new(limits("a")).await.node().acquire(tenant().limits(limits("b"))).await.unwrap_err();
    assert_eq!(rejection.kind(), Misconfigured);
    assert!(rejection.to_string().contains("40 limits"), "{rejection}");
}

#[tokio::test(start_paused = true)]
async fn an_invalid_setting_is_named() {
    let rig = Rig::new([]).await;
    let on_table = |table: &str| RateLimiter::builder(rig.table.link().client(), table);
    let cases = [
        (on_table(""), "table"),
        (on_table("ab"), "table"),
        (on_table("rate limits"), "table"),
        (on_table(&"t".repeat(2_000)), "table"),
        (rig.builder().deadline(Duration::ZERO), "deadline"),
        (rig.builder().deadline(Duration::MAX), "deadline"),
        (rig.builder().failure_mode(FailureMode::local(0)), "FailureMode::local"),
        (rig.builder().partition_wcu(0), "partition_wcu"),
        (rig.builder().max_shards(0), "max_shards"),
        (rig.builder().max_shards(1_025), "max_shards"),
        (rig.builder().max_buckets(0), "max_buckets"),
        (rig.builder().max_waiters(0), "max_waiters"),
        (rig.builder().max_calls(0), "max_calls"),
        (rig.builder().config_cache_time(Duration::MAX), "config_cache_time"),
    ];
    for (builder, setting) in cases {
        let error = builder.build().unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(setting), "{setting}: {error}");
    }
    on_table("arn:aws:dynamodb:us-east-1:123456789012:table/limits").build().unwrap();
    assert!(rig.table.bill().calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_smallest_and_the_largest_settings_work() {
    let rig = Rig::new([Limit::per_hour("requests", 3)]).await;
    let smallest = rig.builder().partition_wcu(1).max_shards(1).max_buckets(1).max_waiters(1).max_calls(1);
    let largest = rig.builder().partition_wcu(u32::MAX).max_shards(1_024).max_buckets(usize::MAX);
    let builders = [
        smallest.config_cache_time(Duration::ZERO),
        largest.max_waiters(usize::MAX).max_calls(usize::MAX).config_cache_time(DAY).deadline(secs(60)),
    ];
    for (n, builder) in builders.into_iter().enumerate() {
        let node = builder.failure_mode(FailureMode::local(u32::MAX)).build().unwrap();
        for entity in ["a", "b"] {
            assert_eq!(admitted(&node, Charge::new(entity, n.to_string()), 5).await, 3);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_text_names_a_bucket_of_its_own() {
    let rig = Rig::new([Limit::per_hour("requests", 1)]).await;
    let node = rig.builder().failure_mode(FailureMode::Open).build().unwrap();
    let (long, wide, escaped) = ("x".repeat(10_240), "🦀".repeat(2_560), "#".repeat(128));
    let longer = format!("{long}y");
    let shortened = Charge::new(&long, "").entity().unwrap().to_owned();
    let plain = ["", " ", "a", "A", "#", "a#", "#a", "\\", "\\#", "a#1#1", "\0", "\r\n", "é", "e\u{301}", ":v0", "\"}"];
    let ids: Vec<&str> = plain.into_iter().chain([&*long, &*longer, &*shortened, &*wide, &*escaped]).collect();
    for (entity, resource) in ids.iter().flat_map(|entity| ids.iter().map(move |resource| (entity, resource))) {
        assert_eq!(admitted(&node, Charge::new(entity, resource), 2).await, 1, "{entity:.20} and {resource:.20}");
    }
    let (items, bill) = (rig.table.items(), rig.table.bill());
    assert_eq!(items.len(), ids.len() * ids.len());
    assert!(items.iter().all(|(key, _)| key.pk.len() <= 2_048));
    assert_eq!((bill.invalid, bill.write_units), (0, items.len() as u64));
}

#[tokio::test(start_paused = true)]
async fn a_cost_above_the_burst_never_fits_and_makes_no_write() {
    let limits =
        [Limit::per_minute("tokens", 10), Limit::new("tokens", 1, 36_500 * DAY), Limit::daily_quota("tokens", 10)];
    for limit in limits {
        let rig = Rig::new([limit.clone()]).await;
        let node = rig.node();
        for cost in [11, u64::MAX / 2, u64::MAX] {
            let rejection = node.acquire(tokens(cost)).await.unwrap_err();
            assert_eq!((rejection.kind(), rejection.retry_after()), (NeverFits, None), "{limit}");
            assert_eq!(rig.status(tokens(cost)).await.wait(), None);
        }
        assert_eq!(rig.table.bill().writes(), 0);
        assert_eq!(refusal(&node, tokens(1)).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_amount_of_zero_refuses_everything() {
    for limit in
        [Limit::per_minute("tokens", 0), Limit::per_minute("tokens", 0).burst(5), Limit::daily_quota("tokens", 0)]
    {
        let node = Rig::new([limit]).await.node();
        assert_eq!(
            (refusal(&node, tokens(0)).await, refusal(&node, tokens(1)).await),
            (Some(NeverFits), Some(NeverFits))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_limits_take_the_largest_costs() {
    let limits = [Limit::per_day("tokens", u64::MAX), Limit::monthly_quota("tokens", u64::MAX)];
    for (limit, shards) in limits.iter().flat_map(|limit| [(limit, 1), (limit, 8)]) {
        let rig = Rig::new([limit.clone()]).await;
        rig.reshard(shards).await;
        let node = rig.node();
        node.acquire(tokens(u64::MAX)).await.unwrap().compensate().await.unwrap();
        assert!(rig.remaining().await[0] > u64::MAX / 1_000 * 999);
        assert_eq!(admitted(&node, tokens(u64::MAX / 3 * 2), 2).await, 1, "{limit} on {shards} shards");
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_true_costs_add_up_to_a_debt_and_never_wrap() {
    let limits = [
        Limit::new("tokens", 100, 36_500 * DAY),
        Limit::per_minute("tokens", 100),
        Limit::per_second("tokens", 1_000_000_000_000_000),
        Limit::daily_quota("tokens", u64::MAX),
    ];
    for (limit, shards) in limits.iter().flat_map(|limit| [(limit, 1), (limit, 4)]) {
        let rig = Rig::new([limit.clone()]).await;
        rig.reshard(shards).await;
        let (node, mut leases) = (rig.node(), Vec::new());
        for _ in 0..30 {
            leases.push(node.acquire(tokens(1)).await.unwrap());
        }
        for mut lease in leases {
            lease.set_cost("tokens", u64::MAX);
            lease.commit().await.unwrap();
        }
        rig.reshard(2).await;
        for node in [node, rig.node()] {
            let rejection = node.acquire(tokens(1)).await.unwrap_err();
            assert_eq!(rejection.kind(), Limited, "{limit} on {shards} shards: {rejection}");
            assert!(rejection.retry_after() > Some(secs(3_600)) && rejection.statuses()[0].debt() > 0);
        }
        assert_eq!((rig.table.bill().invalid, rig.table.delete_expired()), (0, 0));
    }
}
