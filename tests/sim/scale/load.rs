//! One hot tenant and its quiet neighbours, sending on a schedule that ignores the answers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower_dynamo_limit::{Charge, Limit, RateLimiter, RejectionKind};

use crate::rig::{Rig, tenant, timed};
use crate::support::{Bill, Capacity, Faults, Table, ms};

/// An on-demand table whose keys hash onto this many partitions of DynamoDB's real size.
pub(super) fn partitions(count: u64) -> Capacity {
    Capacity { partitions: Some(count), ..Capacity::default() }
}

/// The same at a tenth of the size, for runs that are long or many.
pub(super) fn small_partitions(count: u64) -> Capacity {
    Capacity { partition_wcu: 100, ..partitions(count) }
}

pub(super) struct Site {
    pub(super) rig: Rig,
    /// The hot tenant's request.
    pub(super) charge: Charge,
    pub(super) max_shards: u32,
    /// What the calls of nodes that start from now on meet.
    pub(super) faults: Faults,
    /// Whether a serverless node is started whenever all are busy, as on Lambda.
    pub(super) scales_out: bool,
    nodes: Vec<RateLimiter>,
    serverless: bool,
    partition_wcu: u32,
    rng: Rng,
}

impl Site {
    /// `SCALE_SEED` and `SCALE_PARTITIONS` override the seed and the table's size, to see how near the edge a test is.
    pub(super) async fn new(mut capacity: Capacity, limit: Limit) -> Self {
        let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a whole number"));
        capacity.partitions = setting("SCALE_PARTITIONS").or(capacity.partitions);
        let seed = setting("SCALE_SEED").unwrap_or(1);
        let rig = Rig::on(Table::new(seed, capacity), [Limit::per_minute("requests", 600)]).await;
        let (charge, partition_wcu) = (tenant().limits([limit]), capacity.partition_wcu);
        Self {
            rig,
            charge,
            max_shards: 32,
            faults: Faults::default(),
            scales_out: false,
            nodes: Vec::new(),
            serverless: false,
            partition_wcu,
            rng: Rng::with_seed(seed),
        }
    }

    /// Replaces the fleet with nodes that know nothing yet.
    pub(super) fn start_nodes(&mut self, count: usize, serverless: bool) {
        self.serverless = serverless;
        self.nodes = (0..count).map(|_| self.new_node()).collect();
    }

    fn new_node(&mut self) -> RateLimiter {
        let link = self.rig.table.link();
        link.set_faults(self.faults.clone());
        let builder = self.rig.builder_on(&link).serverless(self.serverless).partition_wcu(self.partition_wcu);
        builder.max_shards(self.max_shards).random_seed(self.rng.u64(..)).build().unwrap()
    }

    /// Sends the hot tenant's requests at `per_second` for `time`, beside the neighbours', and waits for the answers.
    pub(super) async fn run(&mut self, per_second: u64, time: Duration) -> Report {
        let (began, mut requests) = (Instant::now(), JoinSet::new());
        let idle = Arc::new(Mutex::new(self.nodes.clone()));
        let (mut hot, mut quiet) = (Tally::default(), Tally::default());
        let mut count = |(is_hot, answer)| if is_hot { hot.count(answer) } else { quiet.count(answer) };
        // Each sends one request a second, and together they fill a tenth of a partition.
        let neighbours = u64::from(self.partition_wcu / 10);
        self.rig.table.take_bill();
        for tick in 0..time.as_millis() as u64 {
            sleep_until(began + ms(tick)).await;
            let due = |per_second: u64| per_second * tick / 1_000..per_second * (tick + 1) / 1_000;
            for _ in due(per_second) {
                let Some(node) = self.pick(&mut idle.lock()) else {
                    count((true, None));
                    continue;
                };
                let (charge, idle) = (self.charge.clone(), self.serverless.then(|| idle.clone()));
                requests.spawn(async move {
                    let answer = send(&node, charge).await;
                    idle.inspect(|idle| idle.lock().push(node));
                    (true, answer)
                });
            }
            for number in due(neighbours) {
                let node = self.rng.choice(&self.nodes).unwrap().clone();
                let charge = Charge::new(format!("neighbour-{}", number % neighbours), "api");
                requests.spawn(async move { (false, send(&node, charge).await) });
            }
            std::iter::from_fn(|| requests.try_join_next()).map(Result::unwrap).for_each(&mut count);
        }
        requests.join_all().await.into_iter().for_each(count);
        let bill = self.rig.table.take_bill();
        let report = Report { hot, quiet, bill, time, shards: self.rig.status(self.charge.clone()).await.shards() };
        println!("{per_second} a second for {time:?} on {} nodes: {report}", self.nodes.len());
        report
    }

    /// A serverless node takes one of the hot tenant's requests at a time.
    fn pick(&mut self, idle: &mut Vec<RateLimiter>) -> Option<RateLimiter> {
        if idle.is_empty() && self.scales_out {
            let node = self.new_node();
            self.nodes.push(node.clone());
            return Some(node);
        }
        let index = self.rng.choice(0..idle.len())?;
        Some(if self.serverless { idle.swap_remove(index) } else { idle[index].clone() })
    }
}

/// The refusal and the wait, or `None` if every node was busy.
type Answer = Option<(Option<RejectionKind>, Duration)>;

async fn send(node: &RateLimiter, charge: Charge) -> Answer {
    let (result, wait) = timed(node.acquire(charge)).await;
    Some((result.err().map(|rejection| rejection.kind()), wait))
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) admitted: u64,
    pub(super) limited: u64,
    /// Refused for any reason but a limit, or sent while every node was busy.
    pub(super) shed: u64,
    waits: Vec<Duration>,
}

impl Tally {
    fn count(&mut self, answer: Answer) {
        match answer {
            Some((None, _)) => self.admitted += 1,
            Some((Some(RejectionKind::Limited), _)) => self.limited += 1,
            _ => self.shed += 1,
        }
        self.waits.extend(answer.map(|(_, wait)| wait));
    }

    pub(super) fn refused(&self) -> u64 {
        self.limited + self.shed
    }

    pub(super) fn wait(&self, percentile: usize) -> Duration {
        let mut waits = self.waits.clone();
        waits.sort();
        waits.get(waits.len().saturating_sub(1) * percentile / 100).copied().unwrap_or_default()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { admitted, limited, shed, .. }, waits) = (self, [50, 99, 100].map(|at| self.wait(at)));
        write!(f, "{admitted} admitted, {limited} limited, {shed} shed, median, p99 and longest waits {waits:?}")
    }
}

pub(super) struct Report {
    pub(super) hot: Tally,
    pub(super) quiet: Tally,
    pub(super) bill: Bill,
    pub(super) shards: u32,
    time: Duration,
}

impl Report {
    /// The hot tenant's write units a second.
    pub(super) fn write_rate(&self) -> f64 {
        let own = self.bill.write_units_by_key.iter().filter(|(key, _)| key.contains("#tenant#"));
        own.map(|(_, units)| *units as f64).sum::<f64>() / self.time.as_secs_f64()
    }

    /// The whole table's read units a second.
    pub(super) fn read_rate(&self) -> f64 {
        self.bill.read_units / self.time.as_secs_f64()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { hot, quiet, bill, shards, .. }, writes, reads) = (self, self.write_rate(), self.read_rate());
        writeln!(
            f,
            "{shards} shards, {writes:.0} write and {reads:.0} read units a second, {} throttled",
            bill.throttled
        )?;
        write!(f, "  hot: {hot}\n  neighbours: {quiet}")
    }
}
