//! Bucket items in format version 1, which every later release must read and carry on from.
//!
//! `format-1.jsonl` holds what the first release wrote at [`Clock::MIDDAY`](crate::support::Clock::MIDDAY). It is never
//! written again: a new format gets a file of its own.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tower_dynamo_limit::{Charge, Limit, LimitSource};

use crate::rig::{Rig, admitted, tokens};

fn golden() -> impl Iterator<Item = Value> {
    include_str!("format-1.jsonl").lines().map(|line| line.parse().unwrap())
}

fn limits() -> [Limit; 3] {
    [Limit::per_day("tpd", 1_000), Limit::daily_quota("daily", 2_000), Limit::monthly_quota("monthly", 5_000)]
        .map(|limit| limit.unit("tokens"))
}

async fn golden_rig(limits: impl IntoIterator<Item = Limit>) -> Rig {
    let rig = Rig::new(limits).await;
    golden().for_each(|item| rig.table.put(item));
    rig
}

/// What is left of each limit, less its debt, and the number of shards.
async fn standing(rig: &Rig, charge: &Charge) -> (Vec<i64>, u32) {
    let statuses = rig.node().status(charge.clone()).await.unwrap();
    (statuses.iter().map(|status| status.remaining() as i64 - status.debt() as i64).collect(), statuses[0].shards())
}

#[tokio::test(start_paused = true)]
async fn the_golden_buckets_are_read_and_admit_exactly_what_they_have_left() {
    let rig = golden_rig(limits()).await;
    let buckets = [
        ("plain", "api", [700, 1_700, 4_700], 1),
        ("a#b\\c é", "GET /#", [990, 1_990, 4_990], 1),
        (&"long".repeat(50), "api", [980, 1_980, 4_980], 1),
        ("in-debt", "api", [-1_500, -500, 2_500], 1),
        ("sharded", "api", [700, 1_700, 4_700], 4),
        // Its operator died part way through a top-up of the monthly quota.
        ("sealed", "api", [700, 1_700, 6_700], 4),
    ];
    for (entity, resource, left, shards) in buckets {
        let charge = Charge::new(entity, resource).cost("tokens", 10);
        assert_eq!(standing(&rig, &charge).await, (left.to_vec(), shards), "{entity}");
        let spent = 10 * admitted(&rig.node(), charge.clone(), 110).await as i64;
        assert_eq!(spent, left[0].max(0), "{entity}");
        assert_eq!(standing(&rig, &charge).await, (left.map(|left| left - spent).to_vec(), shards), "{entity}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_sees_the_limits_that_a_golden_bucket_describes() {
    let standing = golden_rig([]).await.node().admin().status("plain", "api").await.unwrap();
    let seen =
        standing.statuses().iter().map(|status| (status.limit().to_string(), status.source(), status.remaining()));
    let expected = [
        ("daily=2000/day unit tokens", LimitSource::Default, 1_700),
        ("monthly=5000/month unit tokens", LimitSource::Default, 4_700),
        ("tpd=1000 per 24h unit tokens", LimitSource::Default, 700),
        ("rph=10/hour burst 20", LimitSource::Charge, 17),
        ("trial=5/day shadow", LimitSource::Charge, 2),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected.map(|(limit, source, left)| (limit.to_owned(), source, left)));
}

/// Nodes of the first release may still be running beside this one. They ignore an attribute unless it has a name that
/// they know, or starts as that of a level or a description does.
#[tokio::test(start_paused = true)]
async fn a_new_or_split_bucket_has_no_attribute_that_the_first_release_would_misread() {
    fn shape(items: impl Iterator<Item = Value>) -> BTreeSet<(String, String)> {
        let attributes = items.flat_map(|item| item.as_object().unwrap().clone());
        // The rig reshards with a limit of its own.
        let attributes = attributes.filter(|(name, _)| !name.contains("pressure"));
        attributes.map(|(name, value)| (name, value.as_object().unwrap().keys().cloned().collect())).collect()
    }
    let rig = Rig::new(limits()).await;
    for shards in [1, 4, 8] {
        rig.reshard(shards).await;
        assert_eq!(admitted(&rig.node(), tokens(1), 20).await, 20);
        let (written, known) = (shape(rig.table.items().into_iter().map(|(_, item)| item)), shape(golden()));
        for (name, _) in written.difference(&known) {
            let is_ignored = ["t", "carried", "seed_marks"].contains(&name.as_str()) || name.starts_with("e:");
            assert!(is_ignored, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_later_release_puts_on_a_bucket_is_skipped_and_outlives_reshards() {
    let rig = Rig::new(limits()).await;
    assert_eq!(admitted(&rig.node(), tokens(10), 1).await, 1);
    let (key, mut item) = rig.only_item();
    let later = json!({"l:weekly": {"S": "5 week 5 tokens zoned"}, "x:weekly": {"N": "3"}, "extra": {"SS": ["a"]}});
    item.as_object_mut().unwrap().extend(later.as_object().unwrap().clone());
    rig.table.put(item);

    for shards in [4, 1] {
        rig.reshard(shards).await;
        rig.node().admin().top_up("tenant", "api", "daily", 5, &shards.to_string()).await.unwrap();
        assert_eq!(admitted(&rig.node(), tokens(10), 1).await, 1);
    }
    let standing = rig.node().admin().status("tenant", "api").await.unwrap();
    let daily = standing.statuses().iter().find(|status| status.limit().name() == "daily").unwrap();
    assert_eq!(daily.remaining(), 1_980);
    let (_, item) = rig.table.items().into_iter().find(|(known, _)| *known == key).unwrap();
    assert!(later.as_object().unwrap().iter().all(|(name, value)| item[name] == *value), "{item}");
}

#[tokio::test(start_paused = true)]
async fn a_raise_keeps_the_units_of_a_golden_bucket() {
    let rig = golden_rig([Limit::per_day("tpd", 10_000).unit("tokens")]).await;
    assert_eq!(admitted(&rig.node(), Charge::new("plain", "api").cost("tokens", 970), 11).await, 10);
}
