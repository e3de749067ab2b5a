//! Who the built-in extractors charge, and for what.

use std::net::SocketAddr;

use http::request::{Builder, Parts};
use tower_dynamo_limit::extract::{self, ClientIp, Proxies};
use tower_dynamo_limit::{Charge, ErrorKind, Limit, RateLimitLayer};

use super::harness::{Fleet, Log, app, fetch, get, parts, send, serve};
use crate::support::secs;

fn entity(extract: impl Fn(&Parts) -> Option<Charge>, request: Builder) -> Option<String> {
    extract(&parts(request)).map(|charge| charge.entity().unwrap().to_owned())
}

/// Lines go in as bytes, as they come off the wire: `http` takes only ASCII from a `&str`.
fn with_lines(name: &str, lines: &[&str]) -> Builder {
    lines.iter().fold(get("/"), |request, line| request.header(name, line.as_bytes()))
}

fn from(peer: &str, request: Builder) -> Builder {
    request.extension(peer.parse::<SocketAddr>().unwrap())
}

#[tokio::test]
async fn behind_one_proxy_a_client_cannot_choose_its_bucket() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let client = ClientIp::x_forwarded_for(Proxies::hops(1));
    let server = serve(app(RateLimitLayer::new(fleet.node(), extract::ip(client)))).await;
    let cases: [(&[&str], u16); 8] = [
        (&["192.0.2.1"], 200),
        (&["198.51.100.1, 192.0.2.1"], 429),
        (&["198.51.100.2", "192.0.2.1"], 429),
        (&["\"é, unknown,192.0.2.1:4711"], 429),
        (&["[::ffff:192.0.2.1]:80"], 429),
        (&["192.0.2.1, 192.0.2.2"], 200),
        (&["192.0.2.3, nonsense"], 401),
        (&[], 401),
    ];
    for (lines, status) in cases {
        assert_eq!(fetch(server, with_lines("x-forwarded-for", lines)).await.status(), status, "{lines:?}");
    }
}

#[test]
fn hops_are_counted_from_the_right() {
    let behind = |hops| {
        let request = from("10.0.0.9:1", with_lines("x-forwarded-for", &["192.0.2.3, 192.0.2.2", "192.0.2.1"]));
        entity(extract::ip(ClientIp::x_forwarded_for(Proxies::hops(hops))), request)
    };
    let found = [0, 1, 2, 3].map(|hops| behind(hops).unwrap());
    assert_eq!(found, ["ip:10.0.0.9", "ip:192.0.2.1", "ip:192.0.2.2", "ip:192.0.2.3"]);
    assert_eq!((behind(4), behind(usize::MAX)), (None, None));
}

#[test]
fn only_a_proxy_in_range_is_believed() {
    let proxies = Proxies::ranges(["10.0.0.0/8", "fd00::/8", " 198.51.100.7", "::ffff:172.16.0.0/108"]).unwrap();
    let extract = extract::ip(ClientIp::x_forwarded_for(proxies));
    let cases = [
        ("10.0.0.1:1", "203.0.113.9, 192.0.2.1, 198.51.100.7, fd00::1, 172.16.3.4", Some("ip:192.0.2.1")),
        ("[::ffff:10.0.0.1]:1", "192.0.2.1", Some("ip:192.0.2.1")),
        ("203.0.113.9:1", "192.0.2.1", Some("ip:203.0.113.9")),
        ("10.0.0.1:1", "10.0.0.3, 10.0.0.2", Some("ip:10.0.0.3")),
        ("10.0.0.1:1", "192.0.2.1, unknown", None),
    ];
    for (peer, line, expected) in cases {
        assert_eq!(entity(&extract, from(peer, with_lines("x-forwarded-for", &[line]))).as_deref(), expected, "{line}");
    }
    let error = Proxies::ranges(["10.0.0.0/33"]).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("10.0.0.0/33"));
}

#[test]
fn forwarded_is_read_with_its_quotes() {
    let extract = extract::ip(ClientIp::forwarded(Proxies::hops(1)).ipv6_prefix(200));
    let cases = [
        ("for=203.0.113.9, For=192.0.2.1;proto=https", Some("ip:192.0.2.1")),
        (r#"by=10.0.0.1;for="[2001:db8::17]:4711""#, Some("ip:2001:db8::17/128")),
        (r#"for="192.0.2.1:_port""#, Some("ip:192.0.2.1")),
        (r#"for=192.0.2.1;host="a,for=203.0.113.9;for=203.0.113.8""#, Some("ip:192.0.2.1")),
        (r#"for=", for=192.0.2.1"#, Some("ip:192.0.2.1")),
        ("for=203.0.113.9, proto=https", None),
        ("for=192.0.2.1;for=192.0.2.2", None),
        ("for=unknown", None),
        ("for=_hidden", None),
    ];
    for (line, expected) in cases {
        assert_eq!(entity(&extract, with_lines("forwarded", &[line])).as_deref(), expected, "{line}");
    }
}

#[test]
fn cloudfronts_address_always_ends_in_a_port() {
    let viewer = |lines| entity(extract::ip(ClientIp::cloudfront()), with_lines("cloudfront-viewer-address", lines));
    assert_eq!(viewer(&["192.0.2.1:46532"]).unwrap(), "ip:192.0.2.1");
    assert_eq!(viewer(&["2001:db8:0:1:2:3:4:5:443"]).unwrap(), "ip:2001:db8:0:1::/64");
    assert_eq!((viewer(&["192.0.2.1"]), viewer(&["192.0.2.1:1", "192.0.2.2:1"])), (None, None));
}

#[test]
fn ports_mappings_and_an_ipv6_network_make_no_new_bucket() {
    let peer = |address| entity(extract::ip(ClientIp::peer()), from(address, get("/"))).unwrap();
    assert_eq!(peer("192.0.2.1:1000"), peer("192.0.2.1:2000"));
    let charge = |address: &str| Charge::for_ip(address.parse().unwrap(), "api");
    assert_eq!(charge("1.2.3.4"), charge("::ffff:1.2.3.4"));
    assert_eq!(charge("1.2.3.4"), charge("::ffff:102:304"));
    assert_ne!(charge("::ffff:1.2.3.4"), charge("::ffff:1.2.3.5"));
    assert_eq!(charge("2001:db8:0:1::1"), charge("2001:db8:0:1:ffff::2"));
    assert_ne!(charge("2001:db8:0:1::1"), charge("2001:db8:0:2::1"));
    let grouped = |bits| entity(extract::ip(ClientIp::peer().ipv6_prefix(bits)), from("[2001:db8:1:2::3]:1", get("/")));
    assert_eq!([grouped(48).unwrap(), grouped(0).unwrap()], ["ip:2001:db8:1::/48", "ip:::/0"]);
}

#[tokio::test(start_paused = true)]
async fn a_token_is_one_bucket_however_it_is_spaced_and_is_kept_nowhere() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let (log, _guard) = Log::capture();
    let limiter = fleet.builder().on_event(|event| tracing::info!(?event)).build().unwrap();
    let app = app(RateLimitLayer::new(limiter, extract::bearer()));
    fleet.table.start_log();
    let mut seen = String::new();
    let cases: [(&[&str], u16); 8] = [
        (&["Bearer hunter2"], 200),
        (&["bearer hunter2"], 429),
        (&["Bearer  hunter2 "], 429),
        (&["Bearer hunter22"], 200),
        (&["Basic hunter2"], 401),
        (&["Bearer "], 401),
        (&["Bearer hunter2 x"], 401),
        (&["Bearer hunter2", "Bearer other"], 401),
    ];
    for (lines, status) in cases {
        let reply = send(&app, with_lines("authorization", lines)).await;
        assert_eq!(reply.status(), status, "{lines:?}");
        seen += &format!("{reply:?}");
    }
    seen += &format!("{:?} {:?} {}", fleet.table.items(), fleet.table.take_log(), log.text());
    assert!(seen.contains(Charge::for_api_key("hunter2", "").entity().unwrap()) && !seen.contains("hunter2"));
}

#[test]
fn a_header_names_an_entity_only_when_it_is_one_line_of_text() {
    let tenant = |request| entity(extract::header("X-Tenant"), request);
    assert_eq!(tenant(with_lines("x-tenant", &[" Zoë & co "])).unwrap(), "Zoë & co");
    let not_text = get("/").header("x-tenant", &b"\xff"[..]);
    for request in [get("/"), with_lines("x-tenant", &[" "]), with_lines("x-tenant", &["a", "b"]), not_text] {
        assert_eq!(tenant(request), None);
    }
}

#[test]
fn a_key_falls_back_to_the_address_and_cannot_name_one() {
    let caller = extract::or(extract::api_key("x-api-key"), extract::ip(ClientIp::peer()));
    let with_key = |key| entity(&caller, from("192.0.2.1:1", with_lines("x-api-key", &[key]))).unwrap();
    assert_eq!(with_key("abc"), "key:ungWv48Bz-pBQUDeXa4i");
    assert_eq!(with_key(""), "ip:192.0.2.1");
    assert!(with_key("ip:192.0.2.1").starts_with("key:"));
}

#[test]
fn an_extension_names_the_entity() {
    #[derive(Clone)]
    struct User(u64);
    let user = extract::extension(|user: &User| user.0.to_string());
    assert_eq!((entity(&user, get("/").extension(User(7))).as_deref(), entity(&user, get("/"))), (Some("7"), None));
}

#[test]
fn a_resource_changes_nothing_else_in_a_charge() {
    let charge = |resource| {
        let own = Charge::new("key", resource).cost("tokens", 5).limits([Limit::per_hour("rph", 1)]);
        own.also(Charge::new("team", "all").cost("tokens", 6)).max_wait(secs(1))
    };
    assert_eq!(extract::resource("chat", |_| Some(charge("other")))(&parts(get("/"))), Some(charge("chat")));
    assert_eq!(extract::resource("chat", |_| Some(Charge::exempt()))(&parts(get("/"))), Some(Charge::exempt()));
}

#[test]
fn a_resource_keeps_long_ids_on_the_buckets_that_an_operator_names() {
    let long = "x".repeat(200);
    let charge = |resource| Charge::new(&long, resource).also(Charge::new(format!("team:{long}"), &long));
    assert_eq!(extract::resource("chat", |_| Some(charge("other")))(&parts(get("/"))), Some(charge("chat")));
}

#[test]
fn a_resource_that_names_a_bucket_twice_charges_it_once() {
    let caller = |_: &Parts| Some(Charge::new("key", "other").also(Charge::new("key", "chat").cost("tokens", 6)));
    assert_eq!(extract::resource("chat", caller)(&parts(get("/"))), Some(Charge::new("key", "chat").cost("tokens", 6)));
}

#[tokio::test(start_paused = true)]
async fn a_missing_peer_address_is_401_and_the_log_names_the_fix_once() {
    let app = app(RateLimitLayer::new(Fleet::new([]).await.node(), extract::ip(ClientIp::peer())));
    let (log, _guard) = Log::capture();
    for _ in 0..3 {
        assert_eq!(send(&app, get("/")).await.status(), 401);
    }
    assert_eq!(log.text().matches("into_make_service_with_connect_info").count(), 1);
}

#[test]
fn an_invalid_header_name_is_logged_and_identifies_nobody() {
    let (log, _guard) = Log::capture();
    assert_eq!(entity(extract::api_key("x api key"), get("/")), None);
    assert!(log.text().contains("x api key"));
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn a_route_is_one_resource_and_so_are_all_unknown_paths() {
    use axum::{Router, routing};

    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let users = Router::new().route("/", routing::get(async || ())).route("/{id}", routing::get(async || ()));
    let layer = RateLimitLayer::new(fleet.node(), extract::per_route(extract::ip(ClientIp::peer())));
    let server = serve(Router::new().nest("/users", users).layer(layer)).await;
    for (path, status) in [("/users/1", 200), ("/users/2", 429), ("/users", 200), ("/unknown", 404)] {
        assert_eq!(fetch(server, get(path)).await.status(), status, "{path}");
    }
    for index in 0..1_000 {
        let path = if index % 2 == 0 { format!("/unknown/{index}") } else { format!("/users/1/{index}") };
        assert_eq!(fetch(server, get(&path)).await.status(), 429, "{path}");
    }
    assert_eq!(fleet.spent_now(Charge::new("ip:127.0.0.1", "/users/{id}"), "rph").await, 1);
}

#[tokio::test]
async fn each_source_of_identity_works_over_a_connection() {
    #[derive(Clone)]
    struct User(String);
    async fn sign_in(mut request: axum::extract::Request) -> axum::extract::Request {
        let user = request.headers().get("x-session").map(|name| User(name.to_str().unwrap().to_owned()));
        user.map(|user| request.extensions_mut().insert(user));
        request
    }
    let key = extract::or(extract::bearer(), extract::api_key("x-api-key"));
    let user = extract::or(extract::extension(|user: &User| user.0.clone()), extract::header("x-tenant"));
    let address = extract::or(extract::ip(ClientIp::cloudfront()), extract::ip(ClientIp::forwarded(Proxies::hops(1))));
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let layer = RateLimitLayer::new(fleet.node(), extract::or(key, extract::or(user, address)));
    let server = serve(app(layer).layer(axum::middleware::map_request(sign_in))).await;
    let one_caller_in_two_ways = [
        [("authorization", "Bearer k"), ("x-api-key", "k")],
        [("x-session", "ann"), ("x-tenant", "ann")],
        [("cloudfront-viewer-address", "2001:db8::1:443"), ("forwarded", r#"for="[2001:db8::2]:80""#)],
    ];
    for ways in one_caller_in_two_ways {
        for ((name, line), status) in ways.into_iter().zip([200, 429]) {
            assert_eq!(fetch(server, with_lines(name, &[line])).await.status(), status, "{name}");
        }
    }
    assert_eq!(fetch(server, with_lines("forwarded", &["for=nonsense"])).await.status(), 401);
}

#[test]
fn an_address_in_a_header_is_grouped_like_any_other() {
    let found = |client, lines: &[&str]| entity(extract::ip(client), with_lines("cf-connecting-ip", lines));
    let cloudflare = || ClientIp::header("CF-Connecting-IP");
    for address in ["2001:db8::1", "2001:DB8:0:0:ffff::2", " [2001:db8::3]:443"] {
        assert_eq!(found(cloudflare(), &[address]).unwrap(), "ip:2001:db8::/64");
    }
    for address in ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1:80"] {
        assert_eq!(found(cloudflare(), &[address]).unwrap(), "ip:192.0.2.1");
    }
    assert_eq!(found(cloudflare().ipv6_prefix(48), &["2001:db8:0:7::1"]).unwrap(), "ip:2001:db8::/48");
    for lines in [&[][..], &[""], &["unknown"], &["192.0.2.1, 192.0.2.2"], &["192.0.2.1", "192.0.2.2"]] {
        assert_eq!(found(cloudflare(), lines), None, "{lines:?}");
    }
    assert_eq!(found(ClientIp::header("not a name"), &["192.0.2.1"]), None);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn each_method_of_a_route_has_a_bucket_and_a_client_cannot_make_up_more() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let charge = extract::per_method(extract::per_route(extract::header("x-tenant")));
    let router = axum::Router::new().route("/users/{id}", axum::routing::any(async || "a user"));
    let app = router.layer(RateLimitLayer::new(fleet.node(), charge));
    let cases = [
        ("GET", "/users/1", 200),
        ("POST", "/users/1", 200),
        ("POST", "/users/2", 429),
        ("HEAD", "/users/1", 429),
        ("BREW", "/users/1", 200),
        ("get", "/users/1", 429),
        ("GET", "/nowhere", 404),
        ("POST", "/nowhere", 429),
    ];
    for (method, path, status) in cases {
        let reply = send(&app, get(path).method(method).header("x-tenant", "a")).await;
        assert_eq!(reply.status(), status, "{method} {path}");
    }
    assert_eq!(fleet.spent_now(Charge::new("a", "POST /users/{id}"), "rph").await, 1);
}
