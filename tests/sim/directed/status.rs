//! Reading a bucket without spending from it.

use tower_dynamo_limit::{Charge, ErrorKind, Limit, LimitSource, LimitStatus};

use crate::rig::{HOUR, Rig, admitted, tenant, timed, tokens};
use crate::support::{Fault, Faults, ServiceError, secs};

#[tokio::test(start_paused = true)]
async fn status_gives_each_limits_figures_and_writes_nothing() {
    let rig = Rig::new([Limit::per_hour("requests", 10), Limit::daily_quota("tokens", 100)]).await;
    let node = rig.node();
    assert_eq!(rig.remaining().await, [10, 100]);
    assert_eq!(admitted(&node, tokens(20), 4).await, 4);
    rig.table.take_bill();

    let charge = tokens(30).limits([Limit::per_minute("tiny", 5).unit("tokens")]);
    let [requests, quota, tiny]: [LimitStatus; 3] = node.status(charge).await.unwrap().try_into().unwrap();
    assert_eq!((requests.entity(), requests.resource(), requests.shards()), ("tenant", "api", 1));
    assert_eq!((requests.remaining(), requests.wait(), requests.source()), (6, Some(secs(0)), LimitSource::Default));
    assert_eq!(requests.full_in().as_secs(), 4 * 360 - 1);
    assert_eq!((quota.remaining(), quota.is_violated()), (20, true));
    assert_eq!(quota.wait().unwrap().as_secs(), (12 * HOUR).as_secs() - 1);
    assert_eq!((tiny.remaining(), tiny.wait(), tiny.source()), (5, None, LimitSource::Charge));
    assert_eq!(rig.table.bill().writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn status_covers_every_bucket_of_a_charge() {
    let node = Rig::new([Limit::per_hour("requests", 10)]).await.node();
    assert_eq!(admitted(&node, Charge::new("team", "api"), 3).await, 3);
    let statuses = node.status(tenant().also(Charge::new("team", "api"))).await.unwrap();
    let figures: Vec<_> = statuses.iter().map(|status| (status.entity(), status.remaining())).collect();
    assert_eq!(figures, [("tenant", 10), ("team", 7)]);
    assert!(node.status(Charge::exempt()).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn status_sums_every_shard_when_reads_are_left_unprocessed() {
    let rig = Rig::new([Limit::daily_quota("tokens", 10_000)]).await;
    rig.reshard(16).await;
    assert_eq!(admitted(&rig.node(), tokens(37), 10).await, 10);
    let link = rig.table.link();
    link.set_faults(Faults { unprocessed: 1.0, ..Faults::default() });
    let status = rig.builder_on(&link).build().unwrap().status(tenant()).await.unwrap().remove(0);
    assert_eq!((status.shards(), status.remaining()), (16, 9_630));
}

#[tokio::test(start_paused = true)]
async fn status_fails_within_the_deadline_when_the_table_does() {
    let faults = [
        (Fault::Hang, ErrorKind::Unavailable),
        (Fault::Refuse(ServiceError::HotPartition), ErrorKind::Unavailable),
        (Fault::Refuse(ServiceError::AccessDenied), ErrorKind::Misconfigured),
    ];
    for (fault, kind) in faults {
        let rig = Rig::new([Limit::per_hour("requests", 10)]).await;
        rig.table.script(move |_| Some(fault.clone()));
        let (result, time) = timed(rig.node().status(tenant())).await;
        assert_eq!(result.unwrap_err().kind(), kind);
        assert!(time <= secs(1), "{time:?}");
    }
}
