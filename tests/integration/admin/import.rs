//! Importing many entities.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tower_dynamo_limit::admin::{Admin, EntityFields, Roster, Scope};
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::fleet::{Fleet, admitted, charge, settle};
use crate::support::{Capacity, Fault, Operation, ServiceError};

fn roster<const N: usize>(rows: [(&str, &str); N]) -> Roster {
    let mut roster = Roster::new();
    for (id, parent) in rows {
        roster.push(
            id,
            if parent.is_empty() { EntityFields::new().no_parent() } else { EntityFields::new().parent(parent) },
        );
    }
    roster
}

/// Keys on the tier `pro`, which come before their three organisations.
async fn customers(admin: &Admin, keys: usize) -> Roster {
    admin.set_limits(Scope::tier("pro"), [Limit::daily_quota("daily", 2)]).await.unwrap();
    let mut roster = Roster::new();
    for key in 0..keys {
        roster.push(format!("key-{key}"), EntityFields::new().parent(format!("org-{}", key % 3)).tier("pro"));
    }
    (0..3).for_each(|org| roster.push(format!("org-{org}"), EntityFields::new()));
    roster
}

async fn import(admin: &Admin, roster: &Roster) -> Result<usize, Error> {
    let plan = admin.plan_import(roster.clone()).await?;
    admin.import(&plan).await.map(|()| plan.changes().len())
}

async fn assert_whole(admin: &Admin, keys: usize) {
    assert_eq!(admin.tier_members("pro").await.unwrap().len(), keys);
    assert_eq!(admin.children("org-0").await.unwrap().len(), keys.div_ceil(3));
    assert_eq!(admin.audit(Scope::system(), ..).await.unwrap().len(), 1 + keys + 3);
}

#[tokio::test(start_paused = true)]
async fn rows_go_in_few_transactions_reach_nodes_and_are_not_written_twice() {
    let fleet = Fleet::new().await;
    let (admin, node) = (&fleet.admin, fleet.node([]));
    let roster = customers(admin, 200).await;
    assert_eq!(admitted(&node, charge("key-7"), 3).await, 3);
    fleet.table.take_bill();
    assert_eq!(import(admin, &roster).await.unwrap(), 203);
    assert!(fleet.table.take_bill().writes() < 40);
    assert_whole(admin, 200).await;
    settle().await;
    assert_eq!(admitted(&node, charge("key-7"), 3).await, 2);

    fleet.table.take_bill();
    assert_eq!(
        (import(admin, &roster).await.unwrap(), fleet.table.bill().calls.get(&Operation::TransactWriteItems)),
        (0, None)
    );
}

#[tokio::test(start_paused = true)]
async fn every_fault_is_found_before_any_write() {
    let fleet = Fleet::new().await;
    fleet.chain(&["a", "b", "c"]).await;
    fleet.chain(&["x", "y"]).await;
    let mut roster = roster([
        ("orphan", "nobody"),
        ("below-the-orphan", "orphan"),
        ("hen", "egg"),
        ("egg", "hen"),
        ("chick", "hen"),
        ("fourth", "c"),
        ("fifth", "fourth"),
        ("x", "c"),
        ("chick", ""),
    ]);
    roster.push("on-no-tier", EntityFields::new().tier("gold"));
    roster.push("on-mars", EntityFields::new().time_zone("Mars/Olympus"));
    let (items, plan) = (fleet.table.items(), fleet.admin.plan_import(roster).await.unwrap());

    use ErrorKind::*;
    let faults: Vec<_> = plan.faults().iter().map(|fault| (fault.row(), fault.error().kind())).collect();
    assert_eq!(
        faults,
        [
            (0, NotFound),
            (2, Cycle),
            (3, Cycle),
            (6, Invalid),
            (7, Invalid),
            (8, AlreadyExists),
            (9, NotFound),
            (10, Invalid)
        ]
    );
    assert!(fleet.admin.import(&plan).await.is_err() && fleet.table.items() == items);
}

#[tokio::test(start_paused = true)]
async fn a_tree_can_be_rearranged_in_ways_that_no_single_move_allows() {
    let fleet = Fleet::new().await;
    fleet.chain(&["a", "b", "c", "d"]).await;
    fleet.chain(&["top", "other"]).await;
    // `a` cannot go down before `d` has left it, and `d` ends up the deeper of the two.
    for rows in [roster([("a", "top"), ("d", "other")]), roster([("top", "c"), ("c", ""), ("a", "")])] {
        import(&fleet.admin, &rows).await.unwrap();
    }
    let entities = fleet.admin.entities().await.unwrap();
    let parents: Vec<_> = entities.iter().map(|entity| (entity.id(), entity.parent().unwrap_or(""))).collect();
    assert_eq!(parents, [("a", ""), ("b", "a"), ("c", ""), ("d", "other"), ("other", "top"), ("top", "c")]);
}

#[tokio::test(start_paused = true)]
async fn an_import_that_is_stopped_or_fails_is_finished_by_the_next() {
    let Fleet { admin, table } = Fleet::new().await;
    let (roster, done) = (customers(&admin, 150).await, Arc::new(AtomicU64::new(0)));
    let (written, read) = (done.clone(), done.clone());
    let watched =
        admin.clone().on_progress(move |progress| written.store(progress.steps().unwrap_or_default().0, Relaxed));
    let stopped = import(&watched.stop_when(move || read.load(Relaxed) > 10), &roster).await;
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(admin.entities().await.unwrap().len() as u64, done.load(Relaxed));

    let writes =
        |key| move |call: &crate::support::Call| call.operation == Operation::TransactWriteItems && call.touches(key);
    table.fail_once(Fault::LoseReply, writes("key-60"));
    table.fail_once(Fault::Refuse(ServiceError::AccessDenied), writes("key-120"));
    assert_eq!(import(&admin, &roster).await.unwrap_err().kind(), ErrorKind::Misconfigured);
    assert!(import(&admin, &roster).await.unwrap() > 0);
    assert_whole(&admin, 150).await;
}

#[tokio::test(start_paused = true)]
async fn a_small_table_slows_an_import_and_is_not_hammered() {
    let Fleet { admin, table } = Fleet::new().await;
    let roster = customers(&admin, 300).await;
    table.set_capacity(Capacity { table_wcu: Some(200), ..Capacity::default() });
    table.start_log();
    import(&admin, &roster).await.unwrap();
    let sizes = table.take_log().into_iter().filter(|logged| logged.call.operation == Operation::TransactWriteItems);
    let sizes: Vec<_> = sizes.map(|logged| logged.call.keys.len()).collect();
    // A row has five items, and is sent under four times.
    assert!(table.bill().throttled > 0 && sizes.iter().sum::<usize>() < 4 * 5 * 300, "{sizes:?}");
    assert_whole(&admin, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_between_the_read_and_the_write_is_kept() {
    let fleet = Fleet::new().await;
    let (roster, other) = (customers(&fleet.admin, 10).await, fleet.node([]).admin());
    fleet.table.fail_once(Fault::Late(crate::support::secs(2)), |call| {
        call.operation == Operation::TransactWriteItems && call.touches("key-3")
    });
    let meanwhile = async {
        tokio::time::sleep(crate::support::secs(1)).await;
        other.create_entity("key-3", EntityFields::new().name("Mine")).await
    };
    let (imported, created) = tokio::join!(import(&fleet.admin, &roster), meanwhile);
    assert!(imported.is_ok() && created.is_ok());
    let key = other.entity("key-3").await.unwrap();
    assert_eq!(
        (key.name(), key.parent(), other.tier_members("pro").await.unwrap().len()),
        (Some("Mine"), Some("org-0"), 10)
    );
}
