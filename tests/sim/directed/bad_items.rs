//! Items and replies that no limiter of this release wrote.

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Misconfigured, Unavailable};
use tower_dynamo_limit::{Charge, ErrorKind, FailureMode, Limit};

use crate::rig::{Rig, admitted, refusal, tenant, timed, tokens};
use crate::support::{Fault, secs};

const LEVEL: &str = "r:tokens:3600000000000";

fn number(number: impl ToString) -> Value {
    json!({"N": number.to_string()})
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_or_newer_item_refuses_its_own_tenant_and_says_why() {
    let cases = [
        ("v", number(2), "upgrade"),
        ("v", number(0), "\"v\""),
        ("v", json!({"S": "1"}), "\"v\""),
        ("v", Value::Null, "\"v\""),
        (LEVEL, json!({"S": "soon"}), LEVEL),
        (LEVEL, json!({"NULL": true}), LEVEL),
        (LEVEL, number("1900000000000000000000000000.5"), LEVEL),
        (LEVEL, number("9".repeat(38)), LEVEL),
        ("shards", number(3), "shards"),
        ("shards", number(0), "shards"),
        ("shards", number(2_048), "shards"),
        ("epoch", number(-1), "epoch"),
        ("next", number(7), "next_shards"),
        ("seeds", json!({"L": []}), "seeds"),
        ("ttl", json!({"S": "never"}), "ttl"),
        ("t0", number(-5), "t0"),
    ];
    for (attribute, value, reason) in cases {
        let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
        let node = || rig.builder().failure_mode(FailureMode::Open).build().unwrap();
        let warm = node();
        assert_eq!(admitted(&warm, tenant(), 1).await, 1);
        let (_, sound) = rig.only_item();
        let mut item = sound.clone();
        item[attribute] = value.clone();
        item.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        rig.table.put(item.clone());

        for node in [&warm, &warm, &node()] {
            let rejection = node.acquire(tenant()).await.unwrap_err();
            assert_eq!(rejection.kind(), Misconfigured, "{attribute} = {value}");
            let message = rejection.to_string();
            assert!(message.contains(reason) && message.contains("tenant#api"), "{attribute} = {value}: {message}");
            assert_eq!(node.status(tenant()).await.unwrap_err().kind(), ErrorKind::Misconfigured);
        }
        if attribute == "v" {
            assert_eq!(rig.only_item().1, item, "an item of another format is left alone");
        }
        assert_eq!(admitted(&warm, Charge::new("neighbour", "api"), 1).await, 1);
        rig.table.put(sound);
        assert_eq!(admitted(&warm, tenant(), 1).await, 1, "once {attribute} is repaired");
    }
}

#[tokio::test(start_paused = true)]
async fn a_settlement_leaves_a_newer_item_alone() {
    for true_cost in [0, 50] {
        let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
        let mut lease = rig.node().acquire(tokens(10)).await.unwrap();
        let (_, mut item) = rig.only_item();
        item["v"] = number(2);
        rig.table.put(item.clone());
        lease.set_cost("tokens", true_cost);
        assert_eq!(lease.commit().await.unwrap_err().kind(), ErrorKind::Misconfigured);
        sleep(secs(5)).await;
        assert_eq!(rig.only_item().1, item);
    }
}

#[tokio::test(start_paused = true)]
async fn corrupt_or_newer_stored_limits_refuse_instead_of_falling_back() {
    let keys = [("default#s", "system"), ("default#r#api", "resource"), ("default#e#tenant", "entity")];
    let faults = [("v", number(2)), ("l:tokens", json!({"S": "many"})), ("access", json!({"S": "perhaps"}))];
    for ((pk, sk), (attribute, value)) in keys.iter().flat_map(|key| faults.iter().map(move |fault| (key, fault))) {
        let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
        let mut item = json!({"pk": {"S": pk}, "sk": {"S": sk}, "v": number(1)});
        item[attribute] = value.clone();
        rig.table.put(item);
        let node = rig.builder().failure_mode(FailureMode::Open).build().unwrap();
        let rejection = node.acquire(tenant()).await.unwrap_err();
        assert!(rejection.kind() == Misconfigured && rejection.to_string().contains(pk), "{rejection}");
    }
}

#[tokio::test(start_paused = true)]
async fn attributes_that_this_release_does_not_know_are_kept() {
    let rig = Rig::new([Limit::per_hour("tokens", 3)]).await;
    assert_eq!(admitted(&rig.node(), tenant(), 1).await, 1);
    let (_, mut item) = rig.only_item();
    item["note"] = json!({"S": "from a later release"});
    rig.table.put(item.clone());
    assert_eq!(admitted(&rig.node(), tenant(), 5).await, 2);
    assert_eq!(rig.only_item().1["note"], item["note"]);
}

#[tokio::test(start_paused = true)]
async fn extreme_numbers_in_an_item_never_panic_or_outlast_the_deadline() {
    let quota = "d:quota:1894752000";
    let names = [LEVEL, quota, "r:other:0", "m:other:18446744073709551615", "epoch", "since", "n", "n0", "t0", "hot"];
    let huge = 10_i128.pow(33);
    let extremes = [0, 1, -1, i64::MAX.into(), u64::MAX.into(), huge, -huge];
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let rig = Rig::new([Limit::per_hour("tokens", 1_000), Limit::daily_quota("quota", 1_000).unit("tokens")]).await;
        let node = rig.builder().serverless(rng.bool()).partition_wcu(20).build().unwrap();
        let mut lease = node.acquire(tokens(5)).await.unwrap();
        let (_, mut item) = rig.only_item();
        let mut extreme = || rng.choice(extremes).unwrap();
        let (seeds, edit) = (json!({LEVEL: number(extreme()), quota: number(extreme())}), extreme());
        if seed % 2 == 0 {
            (item["shards"], item["seeds"]) = (number(4), json!({"M": seeds}));
        }
        if seed % 3 == 0 {
            (item["next"], item["next_shards"], item["sealed_at"]) = (number(9), number(2), number(i64::MAX));
            item["edit"] = json!({"S": format!("top-up {quota} {edit}")});
        }
        for _ in 0..3 {
            item[rng.choice(names).unwrap()] = number(rng.choice(extremes).unwrap());
        }
        rig.table.put(item);

        lease.set_cost("tokens", rng.choice([0, 50, u64::MAX]).unwrap());
        for node in [&node, &rig.node()] {
            for cost in [0, 1, 600] {
                assert!(timed(node.acquire(tokens(cost))).await.1 <= secs(1), "seed {seed}");
            }
            assert!(timed(node.status(tenant())).await.1 <= secs(1), "seed {seed}");
        }
        assert!(timed(lease.commit()).await.1 <= secs(1), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_garbled_reply_admits_nothing() {
    let bodies = [
        "",
        "{}",
        "null",
        "[1, 2",
        "<html>It works!</html>",
        r#"{"Attributes": {}, "Responses": {}}"#,
        r#"{"Attributes": 7, "Responses": []}"#,
        r#"{"Attributes": {"v": {"N": "1"}}, "Responses": {"limits": [{"v": {"N": "1"}}]}}"#,
        r#"{"Attributes": {"v": {"Q": 1}}, "Responses": {"limits": [{"pk": {"S": "x"}, "sk": {"S": "y"}}]}}"#,
    ];
    let no_item = r#"{"__type": "com.amazonaws.dynamodb.v20120810#ConditionalCheckFailedException"}"#;
    for fault in bodies.map(|body| Fault::Reply(200, body)).into_iter().chain([Fault::Reply(400, no_item)]) {
        for spares_reads in [false, true] {
            let rig = Rig::new([Limit::per_hour("tokens", 100)]).await;
            let (link, scripted) = (rig.table.link(), fault.clone());
            rig.table.script(move |call| (call.is_write() || !spares_reads).then(|| scripted.clone()));
            let (kind, time) = timed(refusal(&rig.builder_on(&link).build().unwrap(), tenant())).await;
            assert!(matches!(kind, Some(Unavailable | Misconfigured)), "{fault:?} gives {kind:?}");
            assert!(time <= secs(1) && link.calls_sent() < 100, "{fault:?}: {} calls", link.calls_sent());
        }
    }
}
