//! Each error that the service or the SDK can give, and what a request then gets.

use aws_sdk_dynamodb::config::{Credentials, Region};
use aws_sdk_dynamodb::{Client, Config};
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Misconfigured, Unavailable};
use tower_dynamo_limit::{ErrorKind, FailureMode, Limit, RateLimiter, RejectionKind};

use crate::rig::{Rig, TABLE, admitted, refusal, tenant, timed};
use crate::support::{Fault, Log, ServiceError, ms, secs};

fn refuse(errors: &[ServiceError]) -> impl Iterator<Item = Fault> {
    errors.iter().copied().map(Fault::Refuse)
}

/// Checks what a node that fails open answers while all its calls, or all its writes, meet `fault`.
async fn check(fault: Fault, expected: Option<RejectionKind>) {
    for (is_warm, spares_reads) in [(false, false), (false, true), (true, false)] {
        let rig = Rig::new([Limit::per_hour("requests", 100)]).await;
        let node = rig.builder().failure_mode(FailureMode::Open).build().unwrap();
        assert_eq!(admitted(&node, tenant(), is_warm.into()).await, usize::from(is_warm));
        let scripted = fault.clone();
        rig.table.script(move |call| (call.is_write() || !spares_reads).then(|| scripted.clone()));
        for request in 0..7 {
            let (kind, time) = timed(refusal(&node, tenant())).await;
            assert_eq!(kind, expected, "request {request}, {fault:?}, warm {is_warm}, reads spared {spares_reads}");
            assert!(time <= if expected == Some(Misconfigured) { ms(150) } else { secs(1) }, "{fault:?}: {time:?}");
        }
        rig.table.clear_scripts();
        sleep(secs(1)).await;
        assert_eq!(node.acquire(tenant()).await.unwrap().statuses().len(), 1, "{fault:?} is over");
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_and_conflicts_are_unavailable_and_never_fail_open() {
    use ServiceError::*;
    let errors = [HotPartition, TableProvisioned, TableOnDemandMaximum, AccountLimit, Throttled, TransactionConflict];
    for fault in refuse(&errors).chain([Fault::Reply(429, "slow down")]) {
        check(fault, Some(Unavailable)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_table_and_denied_access_are_misconfigured_and_never_fail_open() {
    use ServiceError::*;
    let errors = [AccessDenied, UnknownCredentials, ExpiredToken, TableMissing, Validation];
    for fault in refuse(&errors).chain([Fault::Reply(403, "<html>Forbidden</html>"), Fault::Reply(404, "")]) {
        check(fault, Some(Misconfigured)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn server_errors_and_broken_connections_are_outages() {
    let others = [Fault::Disconnect, Fault::Hang, Fault::Reply(502, "<html>Bad Gateway</html>"), Fault::Reply(408, "")];
    for fault in refuse(&[ServiceError::Internal, ServiceError::ServiceUnavailable]).chain(others) {
        check(fault, None).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_sdk_sends_no_call_twice() {
    let rig = Rig::new([Limit::daily_quota("requests", 100)]).await;
    let link = rig.table.link();
    let lease = rig.builder_on(&link).deadline(secs(30)).build().unwrap().acquire(tenant()).await.unwrap();
    let before = link.calls_sent();
    rig.table.script(|_| Some(Fault::FailAfter));
    assert_eq!(lease.compensate().await.unwrap_err().kind(), ErrorKind::Unavailable);
    sleep(secs(60)).await;
    assert_eq!(link.calls_sent() - before, 1);
}

#[tokio::test(start_paused = true)]
async fn a_missing_table_is_named_in_the_log_once_in_a_while() {
    let rig = Rig::new([]).await;
    let (log, _guard) = Log::capture();
    let builder = RateLimiter::builder(rig.table.link().client(), "no-such-table");
    let node = builder.default_limits([Limit::per_hour("requests", 5)]).build().unwrap();
    for _ in 0..20 {
        let rejection = node.acquire(tenant()).await.unwrap_err();
        assert_eq!((rejection.kind(), rejection.retry_after()), (Misconfigured, None));
    }
    let errors: Vec<_> = log.own_lines().into_iter().filter(|line| line.contains("ERROR")).collect();
    assert!(matches!(&errors[..], [line] if line.contains("no-such-table") && line.contains("create_table")));
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_credentials_is_misconfigured_and_never_fails_open() {
    let transport = Rig::new([]).await.table.link().client().config().http_client().unwrap();
    let config = Config::builder().behavior_version_latest().region(Region::from_static("us-east-1"));
    let client = Client::from_conf(config.endpoint_url("http://127.0.0.1").http_client(transport).build());
    let builder = RateLimiter::builder(client, TABLE).default_limits([Limit::per_hour("requests", 5)]);
    let rejection = builder.failure_mode(FailureMode::Open).build().unwrap().acquire(tenant()).await.unwrap_err();
    assert_eq!(rejection.kind(), Misconfigured);
    assert!(rejection.to_string().contains("identity"), "{rejection}");
}

#[tokio::test(start_paused = true)]
async fn no_error_or_log_line_holds_a_credential() {
    // The service quotes the signed request when a signature is wrong.
    const QUOTING: &str = r#"{"__type": "com.amazon.coral.service#InvalidSignatureException", "message":
        "The request signature we calculated does not match.\n\nThe Canonical String should have been\n'POST\n/\nx-amz-security-token:SECRET-TOKEN\n'"}"#;
    const ECHOING: &str = "<html>Blocked: x-amz-security-token: SECRET-TOKEN</html>";
    let faults =
        [Fault::Reply(400, QUOTING), Fault::Reply(403, ECHOING), Fault::Reply(200, ECHOING), Fault::Disconnect];
    for fault in faults {
        let rig = Rig::new([]).await;
        let (log, _guard) = Log::capture();
        let credentials = Credentials::new("id", "SECRET-KEY", Some("SECRET-TOKEN".into()), None, "test");
        let config = rig.table.link().client().config().to_builder().credentials_provider(credentials);
        let builder = RateLimiter::builder(Client::from_conf(config.build()), TABLE);
        let node = builder.clone().default_limits([Limit::per_hour("requests", 5)]).build().unwrap();
        rig.table.script(move |_| Some(fault.clone()));

        let rejection = node.acquire(tenant()).await.unwrap_err();
        let errors = (node.status(tenant()).await.unwrap_err(), node.create_table().await.unwrap_err());
        let text = format!("{rejection} {rejection:?} {errors:?} {builder:?} {node:?} {:?}", log.own_lines());
        assert!(!log.own_lines().is_empty() && !text.contains("SECRET"), "{text}");
    }
}
