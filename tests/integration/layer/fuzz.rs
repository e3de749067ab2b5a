//! Seeded random input for everything that parses a header.

use std::net::{IpAddr, SocketAddr};

use axum::Router;
use http::HeaderValue;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tower_dynamo_limit::extract::{self, ClientIp, Proxies};
use tower_dynamo_limit::{Charge, Limit};

use super::harness::{Fleet, get, parts, send, tenant};
use crate::support::run_paused;

const HEADERS: [&str; 5] = ["x-forwarded-for", "forwarded", "cloudfront-viewer-address", "authorization", "x-api-key"];
const TOKENS: &str =
    r#", ; " \ = : :: [ ] _ % for= For=" 10.0.0.1 192.0.2.1 ::ffff: 2001:db8 80 99999 é Bearer ;r= ;t="#;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Any bytes that a header can hold, mostly pieces of the syntax.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let tokens: Vec<_> = TOKENS.split(' ').chain([" ", "\t"]).map(|token| token.as_bytes().to_vec()).collect();
    let byte = (0x20u8..).prop_filter("DEL is not allowed", |byte| *byte != 0x7f).prop_map(|byte| vec![byte]);
    vec(prop_oneof![5 => select(tokens), 1 => byte], 0..12).prop_map(|pieces| pieces.concat())
}

/// The ways in which a proxy writes an address.
fn spellings(address: IpAddr) -> [String; 3] {
    let with_port = SocketAddr::new(address, 4711).to_string();
    [address.to_string(), with_port.strip_suffix(":4711").unwrap().to_owned(), with_port]
}

proptest! {
    #![proptest_config(seeded(5_000))]

    #[test]
    fn any_header_gives_no_identity_or_one_of_its_own_kind(lines in vec(noise(), 1..3), hops in 0..3usize) {
        let mut request = get("/").extension(SocketAddr::from(([10, 0, 0, 1], 1)));
        for (name, line) in HEADERS.iter().flat_map(|name| lines.iter().map(move |line| (name, line))) {
            request = request.header(*name, line.as_slice());
        }
        let request = parts(request);
        let is = |kind, charge: Option<Charge>| charge.is_none_or(|charge| charge.entity().unwrap().starts_with(kind));
        for proxies in [Proxies::hops(hops), Proxies::ranges(["10.0.0.0/8"]).unwrap()] {
            for client in [ClientIp::x_forwarded_for(proxies.clone()), ClientIp::forwarded(proxies)] {
                prop_assert!(is("ip:", extract::ip(client)(&request)));
            }
        }
        prop_assert!(is("ip:", extract::ip(ClientIp::cloudfront())(&request)));
        prop_assert!(is("key:", extract::bearer()(&request)) && is("key:", extract::api_key("x-api-key")(&request)));
        prop_assert!(extract::header("x-api-key")(&request).is_none_or(|charge| charge.entity() != Some("")));
    }

    #[test]
    fn nothing_that_a_client_writes_hides_what_the_proxy_appends(
        own_line in noise(), left in noise(), host in noise(), address: IpAddr, spelling in 0..3usize,
    ) {
        let written = &spellings(address)[spelling];
        let escaped = host.iter().flat_map(|byte| br#"\""#.contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        let element = [format!(r#"for="{written}";host=""#).into_bytes(), escaped.collect(), b"\"".to_vec()].concat();
        let sources = [
            ("x-forwarded-for", written.as_bytes(), ClientIp::x_forwarded_for(Proxies::hops(1))),
            ("forwarded", &element, ClientIp::forwarded(Proxies::hops(1))),
        ];
        for (name, appended, client) in sources {
            let request = get("/").header(name, own_line.as_slice()).header(name, [&left, &b", "[..], appended].concat());
            prop_assert_eq!(client.find(&parts(request)), Some(address.to_canonical()));
        }
    }

    #[test]
    fn cloudfronts_address_is_read_back(address: IpAddr, port: u16) {
        let request = parts(get("/").header("cloudfront-viewer-address", format!("{address}:{port}")));
        prop_assert_eq!(ClientIp::cloudfront().find(&request), Some(address.to_canonical()));
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn no_upstream_header_loses_the_layers_own(upstreams in vec(noise(), 100)) {
        run_paused(async {
            let layer = Fleet::new([Limit::per_hour("rph", 1_000)]).await.layer(tenant());
            for upstream in upstreams {
                let value = HeaderValue::try_from(upstream).unwrap();
                let headers = ["ratelimit", "ratelimit-policy", "grpc-status"].map(|name| (name, value.clone()));
                let reply = send(&Router::new().fallback(async move || headers).layer(layer.clone()), get("/")).await;
                assert!(reply.headers()["ratelimit-policy"].as_bytes().ends_with(br#""rph";q=1000;w=3600"#));
            }
        });
    }
}
