//! Plays a scenario on real limiters, and records what their callers saw.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{FutureExt, try_join_all};
use tokio::time::{Instant, advance, sleep, sleep_until, timeout};
use tower_dynamo_limit::{Charge, LimitStatus, RateLimiter, RejectionKind};

use super::history::{Answer, History, Record};
use super::operator;
use super::scenario::{Action, Node, Request, Scenario, UNITS};
use super::wire::Wire;
use crate::oracle::Span;
use crate::support::{Capacity, Clock, Faults, Link, Table, run_paused, secs};

pub(super) const DEADLINE: Duration = secs(1);
pub(super) const CACHE_TIME: Duration = secs(4);
/// Long enough for late calls to land, breakers to close and backoffs to end.
const RECOVERY: Duration = secs(20);

struct Fleet<'a> {
    scenario: &'a Scenario,
    table: Table,
    wire: Wire,
    rng: Rng,
    nodes: Vec<Running>,
}

#[derive(Clone)]
struct Running {
    link: Link,
    limiter: RateLimiter,
}

pub(super) fn run(scenario: &Scenario) -> History {
    run_paused(async {
        let table = Table::starting_at(scenario.start - RECOVERY, scenario.seed, Capacity::default());
        let clock = table.clock();
        table.set_ttl_deletion(0.5);
        let wire = Wire::tap(&table);
        let mut fleet = Fleet { scenario, table, wire, rng: Rng::with_seed(scenario.seed), nodes: Vec::new() };
        fleet.nodes = scenario.nodes.iter().map(|node| fleet.start(*node)).collect();
        let operator = fleet.start(Node::new(true)).limiter;
        operator::set_up(&operator, scenario).await;
        fleet.table.take_bill();
        fleet.table.set_capacity(scenario.capacity);
        // Setting up takes a varying time, and a scenario may aim at midnight.
        sleep(scenario.start - clock.now()).await;

        let origin = Instant::now();
        let (mut requests, mut grants, mut stores, mut looks) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (at, action) in &scenario.actions {
            fleet.wait_until(origin + *at).await;
            match action {
                Action::Request(request) => {
                    let charge = scenario.charge(&request.tenants, request.plan, request.estimates);
                    let node = fleet.nodes[request.node].clone();
                    requests.push(tokio::spawn(serve(node, clock, charge, request.clone())));
                }
                Action::Give(grant) => {
                    let (admin, name) = (fleet.nodes[grant.node].limiter.admin(), &scenario.tenants[grant.tenant].name);
                    grants.push(tokio::spawn(operator::give(admin, clock, name.clone(), *grant, grants.len())));
                }
                &Action::Store { tenant } => {
                    let store = operator::store(operator.admin(), scenario.tenants[tenant].clone(), usize::MAX);
                    stores.push(tokio::spawn(store.map(move |()| (tenant, clock.now()))));
                }
                Action::Look => {
                    looks.push(operator.status(scenario.charge(&[0], 0, [0; 3])).await.unwrap()[0].remaining());
                }
                _ => fleet.disturb(action),
            }
        }
        fleet.heal().await;
        let (served, grants, stores) =
            tokio::try_join!(try_join_all(requests), try_join_all(grants), try_join_all(stores)).unwrap();
        for node in &fleet.nodes {
            node.limiter.shutdown().await.expect("a healthy table takes what is pending");
        }
        let records = served.into_iter().map(|(record, link)| Record { has_survived: !link.is_dead(), ..record });
        let (bill, sightings) = (fleet.table.bill(), fleet.wire.sightings());
        fleet.table.set_capacity(Capacity::default());
        let audits = operator::audit(&operator, clock, scenario).await;
        History { records: records.collect(), sightings, grants, stores, looks, audits, bill }
    })
}

impl Fleet<'_> {
    fn start(&mut self, node: Node) -> Running {
        let link = self.table.link();
        link.set_faults(Faults::latency_ms(self.scenario.latency_ms.clone()));
        link.set_skew_ms(node.skew_ms);
        let builder = RateLimiter::builder(link.client(), "limits")
            .deadline(DEADLINE)
            .serverless(node.is_serverless)
            .partition_wcu(self.scenario.partition_wcu)
            .max_shards(node.max_shards)
            .max_buckets(64)
            .config_cache_time(CACHE_TIME)
            .random_seed(self.rng.u64(..));
        Running { link, limiter: builder.build().unwrap() }
    }

    /// Replaces the nodes that die meanwhile, which would otherwise spend a long wait retrying.
    async fn wait_until(&mut self, time: Instant) {
        for time in [time.min(Instant::now() + RECOVERY / 2), time] {
            if time > Instant::now() {
                sleep_until(time).await;
            }
            for index in 0..self.nodes.len() {
                if self.nodes[index].link.is_dead() {
                    self.nodes[index] = self.start(self.scenario.nodes[index]);
                }
            }
        }
    }

    fn disturb(&mut self, action: &Action) {
        match action.clone() {
            Action::Request(_) | Action::Give(_) | Action::Store { .. } | Action::Look => {}
            Action::SetFaults { node, faults } => self.nodes[node].link.set_faults(faults),
            Action::Freeze { node, time } => self.nodes[node].link.freeze(time),
            // With no yield, the requests that came meanwhile run before the nodes' timers do.
            Action::Stall(time) => drop(advance(time).now_or_never()),
            Action::Kill { node } => self.nodes[node].link.kill(),
            Action::SetClock { node, skew_ms } => self.nodes[node].link.set_skew_ms(skew_ms),
            Action::FailReshard { step, fault } => self.wire.fail_once(&self.table, step, fault),
        }
    }

    async fn heal(&mut self) {
        self.wait_until(Instant::now() + DEADLINE).await;
        self.table.clear_scripts();
        self.nodes.iter().for_each(|node| node.link.set_faults(Faults::latency_ms(self.scenario.latency_ms.clone())));
        self.wait_until(Instant::now() + RECOVERY).await;
    }
}

async fn serve(Running { link, limiter }: Running, clock: Clock, charge: Charge, request: Request) -> (Record, Link) {
    let (began, calls) = (clock.now(), link.calls_sent());
    let result = timeout(request.hangs_up.unwrap_or(secs(3_600)), limiter.acquire(charge)).await;
    drop(limiter);
    let acquire = Span { began, ended: clock.now() };
    let limit_of = |status: &LimitStatus| (status.entity().to_owned(), status.limit().clone());
    let answer = match result {
        Ok(Ok(mut lease)) => {
            let limits = lease.statuses().iter().map(limit_of).collect();
            sleep(request.work).await;
            UNITS.into_iter().zip(request.true_costs).for_each(|(unit, cost)| lease.set_cost(unit, cost));
            let began = clock.now();
            // What a failed settlement may do is among the oracle's allowances for trouble.
            let _ = lease.commit().await;
            Answer::Admitted { limits, settled: Span { began, ended: clock.now() } }
        }
        Ok(Err(rejection)) => match rejection.kind() {
            RejectionKind::Limited | RejectionKind::NeverFits => Answer::Limited {
                by: rejection.violated().map(|status| status.entity().to_owned()).collect(),
                is_from_memory: acquire.ended == began && link.calls_sent() == calls,
            },
            RejectionKind::Unavailable => Answer::Unavailable,
            _ => panic!("a valid charge was refused: {rejection}"),
        },
        Err(_) => Answer::HungUp,
    };
    (Record { request, acquire, answer, has_survived: true }, link)
}
