//! Pools, balances, sessions and penalties behind the layer, and the shapes of a usage page.

use tower_dynamo_limit::{Charge, Limit, RateLimitLayer, RateLimiter};

use super::harness::{Fleet, app, get, header, send, tenant};

async fn fleet(limits: &[&str]) -> Fleet {
    let fleet = Fleet::new(limits.iter().map(|limit| limit.parse::<Limit>().unwrap())).await;
    fleet.node().admin().add_to_balance("tenant", "credits", 500, "order").await.unwrap();
    fleet
}

fn layer(node: &RateLimiter, charge: Charge) -> RateLimitLayer {
    RateLimitLayer::new(node.clone(), move |_| charge.clone())
}

#[tokio::test(start_paused = true)]
async fn the_headers_tell_no_client_to_stop_while_its_balance_pays() {
    let fleet = fleet(&["rph=100/hour", "plan=600/5h session unit tokens fallback credits"]).await;
    let app = app(fleet.layer(tenant().cost("tokens", 500)));
    let first = send(&app, get("/")).await;
    assert_eq!(header(&first, "ratelimit-policy"), Some(r#""rph";q=100;w=3600, "plan";q=600;w=18000"#));
    assert_eq!(header(&send(&app, get("/")).await, "ratelimit"), Some(r#""rph";r=98;t=36"#));

    let refused = send(&app, get("/")).await;
    assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, Some("18001")));
    assert!(refused.body().contains(r#""violated-policies":["credits","plan"]"#), "{refused:?}");
}

#[tokio::test(start_paused = true)]
async fn the_headers_leave_a_balance_out_when_a_layer_further_in_refuses() {
    let node = fleet(&["credits=balance"]).await.node();
    let inner = layer(&node, tenant().limits([Limit::per_hour("search", 1)]));
    let app = app(inner).layer(layer(&node, tenant()));
    for status in [200, 429] {
        let reply = send(&app, get("/")).await;
        assert_eq!(reply.status(), status);
        assert_eq!(header(&reply, "ratelimit-policy"), Some(r#""search";q=1;w=3600"#));
    }
}

#[tokio::test(start_paused = true)]
async fn a_balance_that_is_short_is_429_with_no_time_to_wait() {
    let app = app(fleet(&["credits=balance"]).await.layer(tenant().cost("credits", 300)));
    for status in [200, 429] {
        let reply = send(&app, get("/")).await;
        assert_eq!(
            (reply.status().as_u16(), header(&reply, "ratelimit"), header(&reply, "retry-after")),
            (status, None, None)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_pay_a_pool_and_its_balance_once() {
    for serverless in [false, true] {
        for estimates in [[0, 1_200], [600, 1_200], [1_100, 1_300], [1_300, 200]] {
            for (status, cost) in [(200, Some(700)), (200, Some(1_400)), (200, None), (500, None)] {
                let fleet = fleet(&["plan=1000/month unit tokens pooled fallback credits"]).await;
                let node = fleet.builder().serverless(serverless).build().unwrap();
                let [outer, inner] = [("api", estimates[0]), ("model", estimates[1])]
                    .map(|(resource, estimate)| layer(&node, Charge::new("tenant", resource).cost("tokens", estimate)));
                let request = cost
                    .into_iter()
                    .fold(get("/").header("x-status", status), |request, cost| request.header("x-actual", cost));
                assert_eq!(send(&app(inner).layer(outer), request).await.status(), status);
                node.shutdown().await.unwrap();

                let paid: u64 = if status == 500 { 0 } else { cost.unwrap_or(estimates[0].max(estimates[1])) };
                let left = Vec::from_iter(
                    fleet.node().status(tenant()).await.unwrap().iter().map(|status| status.remaining()),
                );
                assert_eq!(
                    left,
                    [1_000_u64.saturating_sub(paid), 500 - paid.saturating_sub(1_000)],
                    "{estimates:?} {cost:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_penalty_is_429_with_the_rest_of_its_time() {
    let app = app(fleet(&["rps=1/s penalty 15m"]).await.layer(tenant()));
    assert_eq!(send(&app, get("/")).await.status(), 200);
    for wait in ["900", "300"] {
        let refused = send(&app, get("/")).await;
        assert_eq!((refused.status().as_u16(), header(&refused, "retry-after")), (429, Some(wait)));
        tokio::time::sleep(crate::support::secs(600)).await;
    }
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn the_serialized_shapes_are_those_of_the_manual() {
    use serde_json::{from_value, json, to_value};
    use tower_dynamo_limit::admin::{Scope, UsageQuery};

    let text = "plan=1000/month unit tokens zone UTC pooled fallback credits alert 80% until 2031-01-01T00:00:00Z";
    let node = fleet(&[text]).await.builder().record_usage(crate::support::secs(3600)).build().unwrap();
    drop(node.acquire(tenant().cost("tokens", 10)).await.unwrap());
    node.shutdown().await.unwrap();

    let mut standing = to_value(node.admin().status("tenant", "api").await.unwrap()).unwrap();
    let mut status = standing["limits"].take()[0].take();
    assert!(status["full_in_seconds"].take().as_f64() > Some(1e6));
    let limit = status["limit"].take();
    assert_eq!(
        standing,
        json!({"access": "limited", "access_until": null, "tier": null, "time_zone": null, "billing_day": null,
            "billing_month": null, "limits": null})
    );
    assert_eq!(
        status,
        json!({"entity": "tenant", "resource": "*", "limit": null, "source": "default", "remaining": 990, "debt": 0,
            "penalized": false, "wait_seconds": 0.0, "full_in_seconds": null, "shards": 1, "holders": []})
    );
    assert_eq!(
        limit,
        json!({"name": "plan", "kind": "monthly_quota", "amount": 1000, "capacity": 1000, "period_seconds": null,
            "unit": "tokens", "shadow": false, "pooled": true, "time_zone": "UTC", "fallback": "credits", "alerts": [80],
            "penalty_seconds": null, "free": false, "until": "2031-01-01T00:00:00Z", "text": text})
    );
    assert_eq!(
        to_value(node.admin().usage(UsageQuery::new(Scope::system())).await.unwrap()).unwrap(),
        json!([{"start": "2030-01-15T12:00:00Z", "entity": "tenant", "resource": "api", "requests": 1, "refusals": 0,
            "units": {"tokens": 10}}])
    );
    assert_eq!([limit, text.into()].map(|json| from_value::<Limit>(json).unwrap().to_string()), [text; 2]);
    assert!(from_value::<Limit>(json!("1/fortnight")).unwrap_err().to_string().contains("is not a period"));
}
