//! What one tenant does or suffers gets no other refused, or admitted.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, FailureMode, Limit};

use crate::rig::{HOUR, Rig, admitted, refusal, served, stream, tenant};
use crate::support::{Capacity, Fault, ServiceError, Table, ms, secs};

fn key(name: impl std::fmt::Display) -> Charge {
    Charge::new(format!("key-{name}"), "api")
}

#[tokio::test(start_paused = true)]
async fn faults_on_one_tenants_items_reach_no_other() {
    for fault in [Fault::Refuse(ServiceError::Internal), Fault::Hang, Fault::Disconnect] {
        for (mode, items) in
            [(FailureMode::Closed, "#tenant"), (FailureMode::Closed, "#b#tenant"), (FailureMode::Open, "#tenant")]
        {
            let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
            let link = rig.table.link();
            let node = rig.builder_on(&link).failure_mode(mode).build().unwrap();
            rig.fail_for(secs(10), fault.clone(), move |call| call.touches(items));
            let (_, others) = tokio::join!(
                stream(&node, 100, 1_000, |number| Charge::new("tenant", (number % 8).to_string())),
                stream(&node, 20, 200, |number| key(number % 25)),
            );
            assert_eq!((served(&others[..125]), served(&others[125..])), (125, 0), "{fault:?} on {items}, {mode:?}");
            assert!(link.calls_sent() < 600, "{} calls", link.calls_sent());
            sleep(secs(2)).await;
            assert_eq!(admitted(&node, Charge::new("tenant", "0"), 9).await, 5, "{fault:?} is over");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_that_flood_max_wait_on_many_resources_leave_places_for_others() {
    for flooders in [1, 6] {
        let rig = Rig::new([Limit::per_minute("requests", 1)]).await;
        let node = rig.builder().max_waiters(100).build().unwrap();
        for number in 0..1_000 {
            let charge = Charge::new(format!("flooder-{}", number % flooders), (number % 5).to_string());
            let node = node.clone();
            tokio::spawn(async move { node.acquire(charge.max_wait(100 * HOUR)).await.is_ok() });
            sleep(ms(1)).await;
        }
        assert_eq!(served(&stream(&node, 200, 50, key).await), 50, "{flooders} flooders");
    }
}

/// One partition of 100 writes a second.
async fn small_table(seed: u64) -> Rig {
    let capacity = Capacity { partition_wcu: 100, partitions: Some(1), table_wcu: None };
    Rig::on(Table::new(seed, capacity), [Limit::per_second("requests", 1_000)]).await
}

#[tokio::test(start_paused = true)]
async fn a_full_table_is_not_buried_in_retries() {
    let rig = small_table(1).await;
    let link = rig.table.link();
    let node = rig.builder_on(&link).partition_wcu(100).build().unwrap();
    let answers = stream(&node, 250, 2_000, |number| key(number * 7_919 % 300)).await;
    assert!(served(&answers) >= 8 * 80, "{} were served", served(&answers));
    assert!(link.calls_sent() <= 8 * 400, "{} calls", link.calls_sent());
}

#[tokio::test(start_paused = true)]
async fn invented_keys_on_a_full_table_get_no_customer_refused() {
    for (per_second, seed) in [(250, 1), (250, 2), (250, 3), (120, 4), (1_000, 5)] {
        let rig = small_table(seed).await;
        let node = rig.builder().partition_wcu(100).build().unwrap();
        // The busy customer's requests come unevenly, so that it claims for most of them, and writes a third of the
        // table.
        let customers = async |seconds: u32| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let busy = join_all((0..40 * seconds).map(|_| ms(rng.u64(..1_000 * u64::from(seconds)))).map(async |at| {
                sleep(at).await;
                refusal(&node, tenant()).await
            }));
            tokio::join!(busy, stream(&node, 10, 10 * seconds, |number| key(number % 10)))
        };
        customers(2).await;
        let invented = stream(&node, per_second, 6 * per_second, |number| key(format!("invented-{number}")));
        let ((busy, quiet), _) = tokio::join!(customers(6), invented);
        assert_eq!((served(&busy), served(&quiet)), (240, 60), "{per_second} invented keys a second");

        sleep(secs(1)).await;
        let newcomers = join_all((0..10).map(|number| admitted(&node, key(format!("new-{number}")), 1))).await;
        assert_eq!(newcomers, [1; 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_many_items_are_throttled_or_hang_keeps_no_newcomer_out() {
    for (fault, per_second) in [(Fault::Refuse(ServiceError::HotPartition), 100), (Fault::Hang, 600)] {
        let rig = Rig::new([Limit::per_hour("requests", 5)]).await;
        let node = rig.builder().max_calls(128).build().unwrap();
        rig.fail_for(secs(10), fault.clone(), |call| call.touches("#tenant"));
        let (_, others) = tokio::join!(
            stream(&node, per_second, 3 * per_second, |number| Charge::new("tenant", number.to_string())),
            stream(&node, 10, 30, key),
        );
        assert_eq!(served(&others), 30, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_without_end_that_wait_for_room_leave_places_for_requests_that_do_not() {
    let rig = Rig::new([Limit::per_hour("requests", 1)]).await;
    let node = rig.builder().max_waiters(100).build().unwrap();
    for number in 0..300 {
        let (node, charge) = (node.clone(), key(format!("flooder-{}", number / 2)).max_wait(100 * HOUR));
        tokio::spawn(async move { node.acquire(charge).await.is_ok() });
        sleep(ms(20)).await;
    }
    assert_eq!(served(&stream(&node, 200, 50, |number| key(number).max_wait(secs((number % 2).into()))).await), 50);
}
