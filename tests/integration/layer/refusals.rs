//! What a refused client is told.

use std::convert::Infallible;

use http::{HeaderValue, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_dynamo_limit::{Charge, Extraction, Limit, RateLimitLayer, Rejection};

use super::harness::{Fleet, Log, app, get, header, read, send, tenant};
use crate::support::{Fault, Faults, ServiceError, ms, secs};

/// The reply to a second request, made at the same instant as the first.
async fn second_reply(limits: impl IntoIterator<Item = Limit>) -> Response<String> {
    let fleet = Fleet::new([]).await;
    let link = fleet.table.link();
    link.set_faults(Faults::latency_ms(0..=0));
    let limiter = tower_dynamo_limit::RateLimiter::builder(link.client(), "limits").default_limits(limits);
    let app = app(RateLimitLayer::new(limiter.build().unwrap(), |_| tenant()));
    assert_eq!(send(&app, get("/")).await.status(), 200);
    send(&app, get("/")).await
}

fn problem(reply: &Response<String>) -> Value {
    assert_eq!(header(reply, "content-type"), Some("application/problem+json"));
    assert_eq!(header(reply, "cache-control"), Some("no-store"));
    let problem: Value = reply.body().parse().unwrap();
    assert_eq!(problem["status"], reply.status().as_u16());
    problem
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_the_longest_wait_rounded_up() {
    let one_each = |name, millis| Limit::new(name, 1, ms(millis));
    assert_eq!(header(&second_reply([one_each("a", 200)]).await, "retry-after"), Some("1"));
    assert_eq!(header(&second_reply([one_each("a", 2_000)]).await, "retry-after"), Some("2"));
    assert_eq!(header(&second_reply([one_each("a", 2_001)]).await, "retry-after"), Some("3"));
    let several = [one_each("a", 3_000), one_each("b", 45_000), one_each("c", 200)];
    assert_eq!(header(&second_reply(several).await, "retry-after"), Some("45"));
}

#[tokio::test(start_paused = true)]
async fn the_problem_names_the_limits_with_no_room() {
    let reply = second_reply([Limit::per_hour("a.1", 1), Limit::per_hour("b", 9), Limit::daily_quota("c", 1)]).await;
    assert_eq!(reply.status(), 429);
    assert_eq!(problem(&reply)["type"], "https://iana.org/assignments/http-problem-types#quota-exceeded");
    assert_eq!(problem(&reply)["violated-policies"], json!(["a.1", "c"]));
    assert_eq!(problem(&second_reply([Limit::per_hour("d", 1)]).await)["violated-policies"], json!(["d"]));
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_never_fits_has_no_retry_after() {
    let fleet = Fleet::new([Limit::per_hour("tokens", 10)]).await;
    let reply = send(&app(fleet.layer(tenant().cost("tokens", u64::MAX))), get("/")).await;
    assert_eq!((reply.status().as_u16(), header(&reply, "retry-after")), (429, None));
    assert_eq!(problem(&reply)["violated-policies"], json!(["tokens"]));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_503_and_denied_access_is_500() {
    let fleet = Fleet::new([Limit::per_hour("rph", 10)]).await;
    fleet.table.script(|_| Some(Fault::Hang));
    let reply = send(&app(fleet.layer(tenant())), get("/")).await;
    assert_eq!((reply.status().as_u16(), header(&reply, "retry-after")), (503, Some("1")));
    assert_eq!(problem(&reply)["type"], "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity");

    fleet.table.clear_scripts();
    fleet.table.script(|_| Some(Fault::Refuse(ServiceError::AccessDenied)));
    let reply = send(&app(fleet.layer(tenant())), get("/")).await;
    assert_eq!((reply.status().as_u16(), header(&reply, "retry-after")), (500, None));
    assert_eq!(problem(&reply)["detail"], "Rate limits cannot be checked");
}

#[tokio::test(start_paused = true)]
async fn a_lookups_answer_sets_the_status_and_its_cause_is_only_logged() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let app = app(RateLimitLayer::new(fleet.node(), |request| {
        let path = request.uri.path().to_owned();
        Extraction::later(async move {
            sleep(secs(1)).await;
            match path.as_str() {
                "/stranger" => Err(Rejection::unidentified()),
                "/barred" => Err(Rejection::disabled()),
                "/down" => Err(Rejection::unavailable("db-7 timed out")),
                "/broken" => Err(Rejection::misconfigured("db-7 has no schema")),
                _ => Ok(Charge::new(path, "api")),
            }
        })
    }));
    let (log, _guard) = Log::capture();
    assert_eq!(send(&app, get("/known")).await.status(), 200);
    for (path, status) in [("/known", 429), ("/stranger", 401), ("/barred", 403), ("/down", 503), ("/broken", 500)] {
        let reply = send(&app, get(path)).await;
        assert_eq!(problem(&reply)["status"], status);
        assert!(!format!("{reply:?}").contains("db-7"));
    }
    assert!(log.text().contains("db-7 timed out") && log.text().contains("db-7 has no schema"));
}

#[tokio::test(start_paused = true)]
async fn on_reject_edits_the_default_reply() {
    let fleet = Fleet::new([Limit::per_hour("rph", 1)]).await;
    let app = app(fleet.layer(tenant()).on_reject(|rejection, request, response| {
        *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
        *response.body_mut() = format!("{} {:?}", request.uri.path(), rejection.kind()).into();
    }));
    assert_eq!(send(&app, get("/")).await.body(), "hello");
    let reply = send(&app, get("/orders")).await;
    assert_eq!((reply.status().as_u16(), reply.body().as_str()), (402, "/orders Limited"));
    assert_eq!(header(&reply, "retry-after"), Some("3600"));
}

#[tokio::test(start_paused = true)]
async fn every_401_and_nothing_else_has_one_challenge() {
    let node = Fleet::new([]).await.node();
    let refusing = |rejection: Rejection| RateLimitLayer::new(node.clone(), move |_| rejection.clone());
    let stranger = || refusing(Rejection::unidentified());
    let basic = || HeaderValue::from_static(r#"Basic realm="api""#);
    let cases = [
        (stranger(), Some("Bearer")),
        (stranger().challenge(basic()), Some(r#"Basic realm="api""#)),
        (
            stranger().on_reject(move |_, _, reply| _ = reply.headers_mut().append("www-authenticate", basic())),
            Some(r#"Basic realm="api""#),
        ),
        (stranger().on_reject(|_, _, reply| *reply.status_mut() = StatusCode::BAD_REQUEST), None),
        (refusing(Rejection::disabled()), None),
        (
            refusing(Rejection::disabled()).on_reject(|_, _, reply| *reply.status_mut() = StatusCode::UNAUTHORIZED),
            Some("Bearer"),
        ),
    ];
    for (layer, challenge) in cases {
        assert_eq!(header(&send(&app(layer), get("/")).await, "www-authenticate"), challenge);
    }
}

#[tokio::test]
async fn a_refused_head_has_no_body_on_http_2() {
    let fleet = Fleet::new([Limit::per_hour("rph", 0)]).await;
    let edited = fleet.layer(tenant()).on_reject(|_, _, reply| *reply.body_mut() = "Slow down.".into());
    for layer in [fleet.layer(tenant()), edited, RateLimitLayer::new(fleet.node(), |_| None)] {
        // With no router, which would drop the body itself.
        let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new()))));
        let (near, far) = tokio::io::duplex(4_096);
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(far), TowerToHyperService::new(service)));
        let (mut client, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        let mut fetch = async |method| {
            let request = get("http://localhost/").method(method).body(String::new()).unwrap();
            read(client.send_request(request).await.unwrap()).await
        };
        let (whole, head) = (fetch("GET").await, fetch("HEAD").await);
        assert_eq!((head.status(), head.body().as_str()), (whole.status(), ""));
        assert_eq!(header(&head, "content-length"), Some(whole.body().len().to_string().as_str()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_extractors_failures_are_logged_once_in_ten_seconds_with_their_number() {
    let app = app(RateLimitLayer::new(Fleet::new([]).await.node(), |request| match request.uri.path() {
        "/down" => Extraction::later(async { Rejection::unavailable("db-7 timed out") }),
        _ => Rejection::misconfigured("db-7 has no schema").into(),
    }));
    let (log, _guard) = Log::capture();
    for _ in 0..250 {
        send(&app, get("/down")).await;
        send(&app, get("/broken")).await;
        sleep(ms(100)).await;
    }
    for (level, cause) in [("WARN", "timed out"), ("ERROR", "no schema")] {
        let text = log.text();
        let lines = text.lines().filter(|line| line.contains(level) && line.contains(cause));
        let counts: Vec<_> = lines.map(|line| line.rsplit_once("failures=").unwrap().1).collect();
        assert_eq!(counts, ["1", "100", "100"]);
    }
}
