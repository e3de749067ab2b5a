//! Overrides, blocks and exemptions that end by themselves.

use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Disabled, Limited};
use tower_dynamo_limit::admin::{Access, Scope};
use tower_dynamo_limit::{ErrorKind, FailureMode, Limit};

use super::shop::Shop;
use crate::rig::{admitted, refusal, tenant};
use crate::support::{Fault, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_raise_ends_on_every_node_with_no_write_also_in_an_outage() {
    for scope in [Scope::entity("tenant"), Scope::system(), Scope::tier("pro")] {
        for is_down in [false, true] {
            let shop = Shop::new(&[]).await;
            shop.store(scope.clone(), &["rpm=500/min"]).await;
            shop.store(scope.clone(), &["rpm=900/min until 2030-01-15T12:00:20Z"]).await;
            shop.store(scope.clone(), &["rpm=700/min until 2030-01-15T12:00:10Z"]).await;
            let charge = scope.tier_id().into_iter().fold(tenant(), |charge, tier| charge.tier(tier));
            let builder = |serverless| shop.builder().serverless(serverless).failure_mode(FailureMode::local(2));
            let nodes = [false, true].map(|serverless| builder(serverless).build().unwrap());
            for (second, amount) in [("05", 700), ("09", 700), ("10", 900), ("19", 900), ("20", 500)] {
                shop.sleep_until(&format!("2030-01-15T12:00:{second}Z")).await;
                for node in &nodes {
                    let lease = node.acquire(charge.clone()).await.unwrap();
                    assert_eq!(lease.statuses()[0].limit().amount(), amount, "{scope} at {second}");
                }
                if is_down {
                    shop.fail_for(secs(60), Fault::Disconnect, |_| true);
                }
            }
            shop.table.clear_scripts();
            assert_eq!(shop.admin.policy(scope.clone()).await.unwrap().limits(), [Limit::per_minute("rpm", 500)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_newest_limit_is_the_one_in_force() {
    let shop = Shop::new(&["a=1/day", "a=2/day until 2030-01-16T00:00Z"]).await;
    assert_eq!(shop.left().await, [2]);
    for (limit, amount, stored) in [("a=3/day until 2030-01-17T00:00Z", 3, 2), ("a=4/day", 4, 1)] {
        shop.store(Scope::entity("tenant"), &[limit]).await;
        assert_eq!(shop.left().await, [amount]);
        assert_eq!(shop.admin.policy(Scope::entity("tenant")).await.unwrap().limits().len(), stored);
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_and_an_exemption_end_by_themselves() {
    let shop = Shop::new(&["2/day"]).await;
    let (node, began) = (shop.node(), shop.now());
    for (access, seconds) in [(Access::Disabled, 20), (Access::Exempt, 10)] {
        shop.admin.set_access_until(Scope::entity("tenant"), access, began + secs(seconds)).await.unwrap();
    }
    assert_eq!(admitted(&node, tenant(), 5).await, 5);
    sleep(secs(10)).await;
    assert_eq!(refusal(&node, tenant()).await, Some(Disabled));
    let standing = shop.admin.status("tenant", "api").await.unwrap();
    assert_eq!((standing.access(), standing.access_until()), (Access::Disabled, Some(began + secs(20))));
    sleep(secs(10)).await;
    assert_eq!(admitted(&node, tenant(), 2).await, 2);
    assert_eq!(refusal(&node, tenant()).await, Some(Limited));
}

#[tokio::test(start_paused = true)]
async fn an_expiry_in_the_past_is_refused_and_nothing_is_written() {
    let shop = Shop::new(&[]).await;
    let (before, past) = (shop.table.items(), shop.now() - ms(50));
    let errors = [
        shop.admin.set_limits(Scope::system(), [Limit::per_minute("rpm", 1).until(past)]).await.unwrap_err(),
        shop.admin.set_access_until(Scope::system(), Access::Disabled, past).await.unwrap_err(),
    ];
    assert!(
        errors.iter().all(|error| error.kind() == ErrorKind::Invalid && error.to_string().ends_with("is in the past"))
    );
    assert_eq!(shop.table.items(), before);
}
