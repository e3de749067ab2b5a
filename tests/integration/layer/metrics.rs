//! What a `metrics` recorder is told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
    set_default_local_recorder,
};
use parking_lot::Mutex;
use tokio::time::sleep;
use tower_dynamo_limit::{Charge, Extraction, FailureMode, Limit, RateLimitLayer, RateLimiter, Rejection};

use super::harness::{Fleet, app, get, send, tenant};
use crate::support::{Call, Fault, ServiceError, ms, secs};

const PREFIX: &str = "dynamo_limit_";

/// Keeps every value of each series, under a name such as `decisions_total decision=admitted source=table`.
#[derive(Default)]
pub(super) struct Ledger {
    series: Mutex<BTreeMap<String, Arc<Values>>>,
    described: Mutex<BTreeSet<String>>,
    lookups: AtomicUsize,
}

#[derive(Default)]
struct Values(Mutex<Vec<f64>>);

impl Ledger {
    fn register(&self, key: &Key) -> Arc<Values> {
        self.lookups.fetch_add(1, Relaxed);
        let labels: String = key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let name = key.name().strip_prefix(PREFIX).unwrap();
        self.series.lock().entry(format!("{name}{labels}")).or_default().clone()
    }

    fn describe(&self, name: &KeyName) {
        self.described.lock().insert(name.as_str().strip_prefix(PREFIX).unwrap().to_owned());
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.series.lock().keys().cloned().collect()
    }

    /// Of all the series whose names start so.
    fn values(&self, start: &str) -> Vec<f64> {
        let series = self.series.lock();
        series.iter().filter(|(name, _)| name.starts_with(start)).flat_map(|(_, own)| own.0.lock().clone()).collect()
    }

    fn total(&self, start: &str) -> i64 {
        self.values(start).iter().sum::<f64>() as i64
    }
}

impl Recorder for Ledger {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.register(key).into()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.register(key).into()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.register(key).into()
    }
}

impl HistogramFn for Values {
    fn record(&self, value: f64) {
        self.0.lock().push(value);
    }
}

impl CounterFn for Values {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl GaugeFn for Values {
    fn increment(&self, value: f64) {
        self.record(value);
    }

    fn decrement(&self, value: f64) {
        self.record(-value);
    }

    fn set(&self, value: f64) {
        *self.0.lock() = vec![value];
    }
}

#[tokio::test(start_paused = true)]
async fn decisions_and_calls_agree_with_what_the_callers_and_the_table_saw() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let fleet = Fleet::new([Limit::per_hour("rph", 3), Limit::per_hour("trial", 1).shadow()]).await;
    let node = fleet.builder().metrics().build().unwrap();
    fleet.table.take_bill();
    fleet.table.fail_once(Fault::Refuse(ServiceError::HotPartition), Call::is_write);
    for charge in vec![tenant(); 10].into_iter().chain([tenant().cost("rph", 4)]) {
        drop(node.acquire(charge).await);
    }

    let decisions = |labels| ledger.total(&format!("decisions_total decision={labels}"));
    let seen = ["admitted source=table", "limited source=memory", "never_fits source=memory", ""].map(decisions);
    assert_eq!(seen, [3, 7, 1, 11]);
    assert_eq!(ledger.total("shadow_refusals_total"), 2);
    let times = ledger.values("acquire_duration_seconds");
    assert!(times.len() == 3 && times.iter().all(|seconds| (0.004..0.5).contains(seconds)), "{times:?}");

    let bill = fleet.table.bill();
    assert_eq!(ledger.total("table_calls_total") as u64, bill.reads() + bill.writes());
    assert_eq!(ledger.values("table_call_duration_seconds operation=UpdateItem").len() as u64, bill.writes());
    assert_eq!(ledger.total("write_units_total") as u64, bill.write_units);
    assert_eq!(ledger.total("read_units_total"), bill.read_units as i64);
    assert_eq!(ledger.total("table_calls_total operation=UpdateItem outcome=throttled"), 1);
    assert_eq!(ledger.total("throttles_total"), 1);
}

#[tokio::test(start_paused = true)]
async fn callers_add_no_series_and_an_answer_from_memory_looks_none_up() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let node = Fleet::new([]).await.builder().namespace("secret").metrics().build().unwrap();
    let charge = |index| {
        let name = format!("secret-{index}");
        Charge::new(&name, &name).limits([Limit::per_hour(&name, 1)])
    };
    drop(node.acquire(charge(0)).await.unwrap());
    let series: Vec<_> = ledger.series.lock().keys().cloned().collect();
    for index in 1..50 {
        drop(node.acquire(charge(index)).await.unwrap());
    }
    assert!(ledger.series.lock().keys().eq(&series) && !series.concat().contains("secret"));

    let lookups = ledger.lookups.load(Relaxed);
    node.acquire(charge(49)).await.unwrap_err();
    assert_eq!((ledger.lookups.load(Relaxed), ledger.total("decisions_total decision=limited")), (lookups, 1));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_shows_as_open_until_it_closes_or_its_limiter_goes() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let fleet = Fleet::new([Limit::per_hour("rph", 100)]).await;
    let [kept, dropped] = [FailureMode::Open, FailureMode::Closed]
        .map(|mode| fleet.builder().failure_mode(mode).metrics().build().unwrap());
    fleet.table.script(|_| Some(Fault::Disconnect));
    assert!(kept.acquire(tenant()).await.is_ok() && dropped.acquire(tenant()).await.is_err());
    let totals = ["open_breakers", "decisions_total decision=degraded", "decisions_total decision=unavailable"];
    assert_eq!(totals.map(|start| ledger.total(start)), [2, 1, 1]);

    drop(dropped);
    fleet.table.clear_scripts();
    sleep(secs(60)).await;
    drop(kept.acquire(tenant()).await.unwrap());
    assert_eq!((ledger.total("open_breakers"), ledger.total("breaker_trips_total")), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_split_and_a_merge_are_counted() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let fleet = Fleet::new([Limit::per_day("rpd", 10_000)]).await;
    let node = fleet.builder().serverless(true).partition_wcu(40).max_shards(2).metrics().build().unwrap();
    for pause in [ms(1); 100].into_iter().chain([secs(5); 40]) {
        drop(node.acquire(tenant()).await.unwrap());
        sleep(pause).await;
    }
    assert_eq!(["split", "merge"].map(|kind| ledger.total(&format!("reshards_total kind={kind}"))), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn permits_are_counted_while_they_are_held_and_when_they_are_lost() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let fleet = Fleet::new([Limit::concurrent("streams", 2)]).await;
    let node = fleet.builder().metrics().build().unwrap();
    let totals = || ["permits_in_use", "permit_losses_total"].map(|start| ledger.total(start));
    let leases = [node.acquire(tenant()).await, node.acquire(tenant()).await, node.acquire(tenant()).await];
    assert_eq!(totals(), [2, 0]);
    fleet.table.script(|_| Some(Fault::Disconnect));
    sleep(secs(60)).await;
    drop(leases);
    assert_eq!(totals(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_is_counted() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let link = Fleet::new([]).await.table.link();
    link.set_skew_ms(3_600_000);
    let node = RateLimiter::builder(link.client(), "limits").default_limits([Limit::per_hour("rph", 1)]).metrics();
    drop(node.build().unwrap().acquire(tenant()).await.unwrap());
    assert_eq!(ledger.total("clock_skews_total"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_every_series_and_label() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let node = Fleet::new([Limit::per_hour("rph", 1)]).await.builder().metrics().build().unwrap();
    drop(node.acquire(tenant()).await.unwrap());
    let series = ledger.series.lock();
    for word in series.keys().flat_map(|name| name.split([' ', '='])) {
        assert!(include_str!("../../../docs/metrics.md").contains(&format!("`{word}`")), "{word}");
    }
    let names: BTreeSet<_> = series.keys().map(|name| name.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(names, *ledger.described.lock());
}

#[tokio::test(start_paused = true)]
async fn an_extractors_refusals_are_counted_once_each() {
    let ledger = Ledger::default();
    let _guard = set_default_local_recorder(&ledger);
    let node = Fleet::new([]).await.builder().metrics().build().unwrap();
    let rejections = [
        ("unidentified", Rejection::unidentified()),
        ("disabled", Rejection::disabled()),
        ("unavailable", Rejection::unavailable("down")),
        ("misconfigured", Rejection::misconfigured("broken")),
    ];
    for (decision, rejection) in rejections {
        let extract = move |request: &http::request::Parts| match request.uri.path() {
            "/later" => Extraction::later(std::future::ready(rejection.clone())),
            _ => rejection.clone().into(),
        };
        let app = app(RateLimitLayer::new(node.clone(), extract));
        send(&app, get("/now")).await;
        send(&app, get("/later")).await;
        assert_eq!(ledger.total(&format!("decisions_total decision={decision} source=extractor")), 2);
    }
    assert_eq!(ledger.total("decisions_total"), 8);
}
