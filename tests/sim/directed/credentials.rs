//! Credentials that are slow, missing or expired, and warming up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::Credentials;
use tokio::time::sleep;
use tower_dynamo_limit::RejectionKind::{Misconfigured, Unavailable};
use tower_dynamo_limit::{ErrorKind, FailureMode, Limit, RateLimiter};

use crate::rig::{Rig, TABLE, admitted, refusal, served, stream, tenant, timed};
use crate::support::{Clock, Fault, ServiceError, ms, secs};

/// Takes `delay`, and then gives credentials that last for `life`, or with `None` fails.
#[derive(Clone, Debug)]
struct Source {
    clock: Clock,
    delay: Duration,
    life: Option<Duration>,
    fetches: Arc<AtomicU32>,
}

impl ProvideCredentials for Source {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.fetches.fetch_add(1, Relaxed);
            sleep(self.delay).await;
            let life = self.life.ok_or_else(|| CredentialsError::not_loaded("no source has any"))?;
            Ok(Credentials::new("id", "key", None, Some(UNIX_EPOCH + self.clock.now() + life), "test"))
        })
    }
}

/// A node that fails open, and the count of its fetches.
fn node(rig: &Rig, delay: Duration, life: Option<Duration>) -> (RateLimiter, Arc<AtomicU32>) {
    let source = Source { clock: rig.table.clock(), delay, life, fetches: Arc::default() };
    let config = rig.table.link().client().config().to_builder().credentials_provider(source.clone());
    let builder = RateLimiter::builder(Client::from_conf(config.build()), TABLE).serverless(false).random_seed(9);
    let builder = builder.default_limits([Limit::daily_quota("requests", 1_000)]).failure_mode(FailureMode::Open);
    (builder.build().unwrap(), source.fetches)
}

#[tokio::test(start_paused = true)]
async fn requests_are_served_once_slow_credentials_are_there_and_through_each_refresh() {
    let rig = Rig::new([Limit::daily_quota("requests", 1_000)]).await;
    let (node, fetches) = node(&rig, ms(1_500), Some(secs(20)));
    let answers = stream(&node, 4, 240, |_| tenant()).await;
    assert_eq!(answers[..2], [Some(Unavailable); 2]);
    assert_eq!(served(&answers[3..]), 237);
    node.shutdown().await.unwrap();
    assert_eq!(rig.remaining().await, [1_000 - served(&answers) as u64]);
    assert!((5..=7).contains(&fetches.load(Relaxed)), "{fetches:?}");
}

#[tokio::test(start_paused = true)]
async fn a_source_with_no_credentials_is_misconfigured_and_never_fails_open() {
    for delay in [ms(0), ms(300), secs(3)] {
        let (node, fetches) = node(&Rig::new([]).await, delay, None);
        let answers = stream(&node, 10, 100, |_| tenant()).await;
        assert_eq!((served(&answers), &answers[40..]), (0, &[Some(Misconfigured); 60][..]), "{delay:?}");
        assert!(fetches.load(Relaxed) <= 21, "{fetches:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_that_the_table_calls_expired_is_fetched_again() {
    let rig = Rig::new([]).await;
    let (node, fetches) = node(&rig, ms(50), Some(secs(3_600)));
    assert_eq!(admitted(&node, tenant(), 1).await, 1);
    for round in 1..=3 {
        let fetched = fetches.clone();
        rig.table
            .script(move |_| (fetched.load(Relaxed) == round).then_some(Fault::Refuse(ServiceError::ExpiredToken)));
        assert_eq!(node.acquire(tenant()).await.unwrap().statuses().len(), 1);
    }
    assert_eq!(fetches.load(Relaxed), 4);
}

#[tokio::test(start_paused = true)]
async fn after_warming_up_the_first_request_waits_only_for_the_table() {
    let rig = Rig::new([]).await;
    let (node, _) = node(&rig, secs(7), Some(secs(3_600)));
    node.warm_up().await.unwrap();
    assert!(rig.table.items().is_empty());
    let (kind, time) = timed(refusal(&node, tenant())).await;
    assert!(kind.is_none() && time <= ms(12), "{kind:?} after {time:?}");
}

#[tokio::test(start_paused = true)]
async fn warming_up_names_what_is_wrong() {
    let rig = Rig::new([]).await;
    let missing = RateLimiter::builder(rig.table.link().client(), "no-such-table").build().unwrap();
    let mut errors =
        vec![(missing.warm_up().await, "no-such-table"), (node(&rig, secs(2), None).0.warm_up().await, "no source")];
    for action in ["BatchGetItem", "UpdateItem", "PutItem"] {
        rig.table.script(move |call| (call.name == action).then_some(Fault::Refuse(ServiceError::AccessDenied)));
        errors.push((rig.node().warm_up().await, "IAM"));
        rig.table.clear_scripts();
    }
    for (result, cause) in errors {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Misconfigured && error.to_string().contains(cause), "{error}");
    }
    rig.table.script(|_| Some(Fault::Disconnect));
    assert_eq!(rig.node().warm_up().await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_node_has_credentials_for_its_next_request_and_stops_fetching_when_it_is_dropped() {
    let rig = Rig::new([]).await;
    let (node, fetches) = node(&rig, ms(1_500), Some(secs(3_600)));
    node.warm_up().await.unwrap();
    for _ in 0..5 {
        sleep(secs(4_000)).await;
        assert_eq!(admitted(&node, tenant(), 1).await, 1);
    }
    drop(node);
    sleep(secs(10_000)).await;
    assert_eq!((fetches.load(Relaxed), tokio::runtime::Handle::current().metrics().num_alive_tasks()), (7, 0));
}
