//! The headers that tell a client where it stands, as a structured-fields parser reads them.

use axum::Router;
use http::Response;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, HeaderStyle, Limit, RateLimitLayer};

use super::harness::{Fleet, app, fetch, get, header, send, serve, tenant};
use crate::support::{ms, secs};

/// Each member as its name and its integer parameters, such as `rpm r=1 t=2`, in order of name.
fn parsed(reply: &Response<String>, name: &str) -> Vec<String> {
    let list: sfv::List = sfv::Parser::new(header(reply, name).unwrap()).parse().unwrap();
    let members = list.iter().map(|entry| {
        let sfv::ListEntry::Item(item) = entry else { panic!("{entry:?} is an inner list") };
        let parameters = item.params.iter().map(|(key, value)| format!(" {key}={}", value.as_integer().unwrap()));
        format!("{}{}", item.bare_item.as_string().unwrap().as_str(), parameters.collect::<String>())
    });
    let mut members: Vec<_> = members.collect();
    members.sort();
    members
}

fn x_headers(reply: &Response<String>) -> [Option<&str>; 3] {
    ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"].map(|name| header(reply, name))
}

fn hourly(entity: &str, amount: u64) -> Charge {
    Charge::new(entity, "api").limits([Limit::per_hour("rph", amount)])
}

#[tokio::test(start_paused = true)]
async fn the_time_is_to_the_next_unit_unless_the_limit_refused() {
    let fleet = Fleet::new([Limit::per_hour("rph", 2), Limit::per_hour("tph", 100).unit("tokens")]).await;
    let app = app(fleet.layer(tenant().cost("tokens", 10)));
    let first = send(&app, get("/")).await;
    assert_eq!(parsed(&first, "ratelimit"), ["rph r=1 t=1800", "tph r=90 t=36"]);
    assert_eq!(parsed(&first, "ratelimit-policy"), ["rph q=2 w=3600", "tph q=100 w=3600"]);
    assert_eq!(parsed(&send(&app, get("/")).await, "ratelimit"), ["rph r=0 t=1800", "tph r=80 t=36"]);
    let refused = send(&app, get("/")).await;
    assert_eq!(parsed(&refused, "ratelimit"), ["rph r=0 t=1800", "tph r=80 t=36"]);
    assert_eq!(parsed(&refused, "ratelimit-policy"), parsed(&first, "ratelimit-policy"));
}

#[tokio::test]
async fn each_style_reaches_a_client_alone() {
    let fleet = Fleet::new([Limit::per_day("rpd", 4)]).await;
    let reply_in = async |style| {
        let layer = fleet.layer(Charge::new(format!("{style:?}"), "api")).headers(style);
        let reply = fetch(serve(app(layer)).await, get("/")).await;
        let count = reply.headers().keys().filter(|name| name.as_str().contains("ratelimit")).count();
        (reply, count)
    };
    let (reply, count) = reply_in(HeaderStyle::Draft11).await;
    assert!(count == 2 && parsed(&reply, "ratelimit")[0].starts_with("rpd r=3 t=21"), "{reply:?}");
    let (reply, count) = reply_in(HeaderStyle::Draft12).await;
    assert!(count == 2 && parsed(&reply, "ratelimit")[0].starts_with("rpd a=3 w=21"), "{reply:?}");
    assert_eq!(parsed(&reply, "ratelimit-policy"), ["rpd q=4 w=86400"]);
    let (reply, count) = reply_in(HeaderStyle::XRateLimit).await;
    assert_eq!((count, &x_headers(&reply)[..2]), (3, &[Some("4"), Some("3")][..]));
    assert_eq!(reply_in(HeaderStyle::None).await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn odd_periods_and_huge_amounts_stay_valid() {
    let limits = [
        Limit::new("brief", 5, ms(100)),
        Limit::daily_quota("day", 7),
        Limit::monthly_quota("month", u64::MAX),
        Limit::unlimited("free"),
    ];
    let reply = send(&app(Fleet::new(limits).await.layer(tenant())), get("/")).await;
    assert_eq!(parsed(&reply, "ratelimit-policy"), ["brief q=50 w=1", "day q=7 w=86400", "month q=999999999999999"]);
    assert!(parsed(&reply, "ratelimit")[2].starts_with("month r=999999999999999 t="));
}

#[tokio::test(start_paused = true)]
async fn a_name_in_several_buckets_is_given_once_at_its_tightest() {
    let fleet = Fleet::new([]).await;
    let reply = send(&app(fleet.layer(hourly("a", 9).also(hourly("b", 2)).also(hourly("c", 5)))), get("/")).await;
    assert_eq!(parsed(&reply, "ratelimit"), ["rph r=1 t=1800"]);
    assert_eq!(parsed(&reply, "ratelimit-policy"), ["rph q=2 w=3600"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_in_stacked_layers_is_given_once_at_its_tightest() {
    for (inner, outer) in [(2, 9), (9, 2)] {
        let stack = async |style| {
            let fleet = Fleet::new([]).await;
            let layer = |entity, amount| fleet.layer(hourly(entity, amount)).headers(style);
            send(&app(layer("inner", inner)).layer(layer("outer", outer)), get("/")).await
        };
        let reply = stack(HeaderStyle::Draft11).await;
        assert_eq!(parsed(&reply, "ratelimit"), ["rph r=1 t=1800"]);
        assert_eq!(parsed(&reply, "ratelimit-policy"), ["rph q=2 w=3600"]);
        assert_eq!(x_headers(&stack(HeaderStyle::XRateLimit).await), [Some("2"), Some("1"), Some("1800")]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_that_refused_is_given_although_another_has_less_left() {
    let fleet = Fleet::new([]).await;
    let inner = fleet.layer(hourly("inner", 100).cost("rph", 60));
    let stacked = app(inner).layer(fleet.layer(hourly("outer", 5)));
    send(&stacked, get("/")).await;
    assert_eq!(parsed(&send(&stacked, get("/")).await, "ratelimit"), ["rph r=40 t=720"]);

    let both = tenant().limits([Limit::per_hour("rph", 5), Limit::per_hour("tph", 100)]).cost("tph", 60);
    let single = app(fleet.layer(both).headers(HeaderStyle::XRateLimit));
    assert_eq!(x_headers(&send(&single, get("/")).await), [Some("5"), Some("4"), Some("720")]);
    assert_eq!(x_headers(&send(&single, get("/")).await), [Some("100"), Some("40"), Some("720")]);
}

#[tokio::test(start_paused = true)]
async fn an_upstreams_list_is_joined_unless_it_is_of_an_older_draft() {
    let fleet = Fleet::new([]).await;
    let behind = async |entity, upstream: &'static str| {
        let app = Router::new().fallback(async move || [("ratelimit", upstream)]).layer(fleet.layer(hourly(entity, 2)));
        parsed(&send(&app, get("/")).await, "ratelimit")
    };
    assert_eq!(behind("a", r#""a, b";r=5;t=1"#).await, ["a, b r=5 t=1", "rph r=1 t=1800"]);
    assert_eq!(behind("b", "limit=10, remaining=5, reset=1").await, ["rph r=1 t=1800"]);
}

#[tokio::test(start_paused = true)]
async fn on_a_sharded_bucket_they_describe_the_whole_of_it() {
    let fleet = Fleet::new([Limit::per_day("rpd", 1_000)]).await;
    let node = || {
        let limiter = fleet.builder().serverless(true).partition_wcu(40).max_shards(4).build().unwrap();
        app(RateLimitLayer::new(limiter, |_| tenant()))
    };
    let remaining = |reply: &Response<String>| {
        assert_eq!(parsed(reply, "ratelimit-policy"), ["rpd q=1000 w=86400"]);
        parsed(reply, "ratelimit")[0].split([' ', '=']).nth(2).unwrap().parse::<u64>().unwrap()
    };
    let nodes = [node(), node()];
    for spent in 1..=900 {
        // Every hundredth request meets a node that has heard nothing yet.
        let app = if spent % 100 == 0 { node() } else { nodes[spent as usize % 2].clone() };
        let told = remaining(&send(&app, get("/")).await);
        assert!(told.abs_diff(1_000 - spent) <= 100, "{told} were said to remain with {spent} spent");
    }
    assert_eq!(fleet.node().status(tenant()).await.unwrap()[0].shards(), 4);

    let refused = send(&app(fleet.layer(tenant().cost("rpd", 300))), get("/")).await;
    assert_eq!(refused.status(), 429);
    assert!((95..=100).contains(&remaining(&refused)), "{refused:?}");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_was_told_of_nothing_left_passes_when_the_window_ends_and_not_before() {
    let limits = [
        Limit::per_minute("rate", 5),
        Limit::per_hour("rate", 7).burst(3),
        Limit::per_minute("rate", 2).burst(9),
        Limit::daily_quota("quota", 2),
    ];
    for limit in limits {
        let app = app(Fleet::new([limit.clone()]).await.layer(tenant()));
        for _ in 1..limit.capacity() {
            send(&app, get("/")).await;
        }
        let last = parsed(&send(&app, get("/")).await, "ratelimit");
        let window: u64 = last[0].split_once(" r=0 t=").unwrap().1.parse().unwrap();
        sleep(secs(window - 2)).await;
        assert_eq!(send(&app, get("/")).await.status(), 429, "{limit}");
        sleep(secs(2)).await;
        assert_eq!(send(&app, get("/")).await.status(), 200, "{limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_window_ends_after_retry_after() {
    let slow = || [Limit::monthly_quota("month", 100), Limit::per_hour("rph", 9)];
    let brief = |entity| Charge::new(entity, "api").limits([Limit::new("brief", 1, secs(5))]);
    for (style, [left, window]) in [(HeaderStyle::Draft11, ["r", "t"]), (HeaderStyle::Draft12, ["a", "w"])] {
        let (fleet, other) = (Fleet::new(slow()).await, Fleet::new([]).await);
        let sooner =
            fleet.layer(brief("b")).on_reject(|_, _, reply| _ = reply.headers_mut().insert("retry-after", 2.into()));
        let apps = [
            (app(fleet.layer(brief("a")).headers(style)), 5, 1),
            (app(sooner.headers(style)), 2, 1),
            (app(other.layer(brief("c")).headers(style)).layer(fleet.layer(tenant()).headers(style)), 5, 2),
        ];
        for (app, wait, spent) in apps {
            send(&app, get("/")).await;
            let refused = send(&app, get("/")).await;
            assert_eq!(header(&refused, "retry-after"), Some(wait.to_string().as_str()));
            let expected = [("brief", 0), ("month", 100 - spent), ("rph", 9 - spent)];
            let expected = expected.map(|(name, units)| format!("{name} {left}={units} {window}={wait}"));
            assert_eq!(parsed(&refused, "ratelimit"), expected);
        }
    }
}
