//! One count for all of an entity's resources.

use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::{Scope, UsageQuery};

use super::shop::{Shop, parsed};
use crate::rig::{DAY, admitted};

fn model(name: &str) -> Charge {
    Charge::new("tenant", name).cost("tokens", 100)
}

#[tokio::test(start_paused = true)]
async fn a_pool_spans_resources_beside_a_limit_for_each() {
    let shop = Shop::new(&["each=3/day", "plan=500/month unit tokens pooled"]).await;
    let node = shop.builder().record_usage(DAY).build().unwrap();
    assert_eq!([admitted(&node, model("small"), 5).await, admitted(&node, model("api"), 5).await], [3, 2]);
    node.shutdown().await.unwrap();
    assert_eq!(shop.left().await, [1, 0]);
    let usage = shop.admin.usage(UsageQuery::new(Scope::entity("tenant"))).await.unwrap();
    assert_eq!(usage.iter().map(|hour| hour.units()["tokens"]).sum::<u64>(), 500);

    assert!(shop.admin.top_up("tenant", "small", "plan", 50, "gift").await.unwrap());
    assert!(!shop.admin.top_up("tenant", "api", "plan", 50, "gift").await.unwrap());
    assert_eq!(shop.left().await, [1, 50]);
    shop.admin.reset("tenant", "small", None, "reset").await.unwrap();
    assert_eq!(shop.left().await, [1, 550]);
}

#[tokio::test(start_paused = true)]
async fn a_request_on_two_resources_pays_the_pool_once_under_the_limits_of_both() {
    let shop = Shop::new(&["plan=500/month unit tokens pooled"]).await;
    shop.store(Scope::resource("api"), &["calls=1/day pooled"]).await;
    assert_eq!(admitted(&shop.node(), model("small").also(Charge::new("tenant", "api")), 3).await, 1);
    assert_eq!(shop.left().await, [0, 400]);
}

#[tokio::test(start_paused = true)]
async fn a_request_on_two_resources_is_held_to_the_smaller_amount_of_their_pool() {
    for (first, second) in [("small", "api"), ("api", "small")] {
        let shop = Shop::new(&["plan=500/month unit tokens pooled"]).await;
        shop.store(Scope::entity_resource("tenant", "api"), &["plan=200/month"]).await;
        assert_eq!(admitted(&shop.node(), model(first).also(Charge::new("tenant", second)), 5).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_raise_that_states_no_option_keeps_them_all() {
    let shop = Shop::new(&[]).await;
    let node =
        shop.builder().default_limits(parsed(&["plan=200/month unit tokens on 20 pooled fallback credits alert 80%"]));
    let node = node.build().unwrap();
    assert_eq!(admitted(&node, model("small"), 3).await, 2);
    node.admin().set_limits(Scope::entity("tenant"), parsed(&["plan=300/month"])).await.unwrap();
    assert_eq!(admitted(&node, model("api"), 3).await, 1);
    let standing = shop.admin.status("tenant", "api").await.unwrap();
    let plan = &standing.statuses()[0];
    assert_eq!(plan.limit().to_string(), "plan=300/month unit tokens on 20 pooled fallback credits alert 80%");
    assert_eq!((plan.resource(), plan.remaining()), ("*", 0));
}
