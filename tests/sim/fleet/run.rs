//! Plays a scenario on real limiters, and records what their callers saw.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{FutureExt, join_all, try_join_all};
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep, sleep_until};
use tower_dynamo_limit::RateLimiter;

use super::caller::Running;
use super::events::Listener;
use super::history::{History, Operation, Record, Shutdown};
use super::scenario::{Action, Node, Scenario};
use super::spells::{Spell, Spells, Trouble};
use super::weather::Weather;
use super::wire::{Ambush, Sightings, Wire};
use super::{caller, operator, tokens, trace};
use crate::oracle::Span;
use crate::support::{Capacity, Clock, Fault, Faults, Link, Table, run_paused, secs};

pub(super) const DEADLINE: Duration = secs(1);
pub(super) const CACHE_TIME: Duration = secs(4);
/// Long enough for late calls to land, breakers to close and backoffs to end.
const CALM: Duration = secs(20);
/// The operator's own node is started first.
const OPERATOR_LINK: usize = 0;

struct Fleet<'a> {
    scenario: &'a Scenario,
    table: Table,
    clock: Clock,
    wire: Wire,
    weather: Weather,
    rng: Rng,
    nodes: Vec<Running>,
    /// Nodes that have shut down and are seeing their leases out.
    retired: Vec<Running>,
    /// Of every node that there has been, by number.
    links: Vec<Link>,
    listener: Listener,
    /// Those that the weather and the wire do not know of.
    spells: Vec<Spell>,
    requests: Vec<JoinHandle<Record>>,
    operations: Vec<JoinHandle<Operation>>,
    shutdowns: Vec<JoinHandle<Shutdown>>,
    looks: Vec<u64>,
}

pub(super) fn run(scenario: &Scenario) -> History {
    if trace::is_wanted() {
        trace::print_scenario(scenario);
    }
    let history = run_paused(async {
        let mut fleet = Fleet::new(scenario);
        let operator = fleet.start(Node::new(true)).limiter;
        fleet.nodes = scenario.nodes.iter().map(|node| fleet.start(*node)).collect();
        operator::set_up(&operator, scenario).await;
        fleet.table.take_bill();
        fleet.table.set_capacity(scenario.capacity);
        // Setting up takes a varying time, and a scenario may aim at midnight.
        sleep(scenario.start - fleet.clock.now()).await;

        let origin = Instant::now();
        for (at, action) in &scenario.actions {
            fleet.wait_until(origin + *at).await;
            fleet.act(action, &operator).await;
        }
        fleet.finish(&operator).await
    });
    if trace::is_wanted() {
        trace::print_history(scenario, &history);
    }
    history
}

impl<'a> Fleet<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let table = Table::starting_at(scenario.start - CALM, scenario.seed, Capacity::default());
        table.set_ttl_deletion(0.5);
        if trace::is_wanted() {
            table.start_log();
        }
        Self {
            scenario,
            clock: table.clock(),
            wire: Wire::tap(&table),
            weather: Weather::over(&table, scenario, OPERATOR_LINK),
            table,
            rng: Rng::with_seed(scenario.seed),
            nodes: Vec::new(),
            retired: Vec::new(),
            links: Vec::new(),
            listener: Listener::default(),
            spells: Vec::new(),
            requests: Vec::new(),
            operations: Vec::new(),
            shutdowns: Vec::new(),
            looks: Vec::new(),
        }
    }

    fn start(&mut self, node: Node) -> Running {
        let (scenario, link) = (self.scenario, self.table.link());
        link.set_faults(Faults::latency_ms(scenario.latency_ms.clone()));
        link.set_skew_ms(node.skew_ms);
        self.links.push(link.clone());
        let mut builder = RateLimiter::builder(link.client(), "limits")
            .default_limits(scenario.defaults.clone())
            .deadline(DEADLINE)
            .failure_mode(scenario.failure_mode)
            .serverless(node.is_serverless)
            .partition_wcu(scenario.partition_wcu)
            .claim_ahead(scenario.claim_ahead)
            .max_shards(node.max_shards)
            .max_buckets(64)
            .config_cache_time(CACHE_TIME)
            .on_event(caller::note_admission)
            .on_event(self.listener.hook(link.node(), self.clock))
            .hostile_advice((scenario.is_ill_advised && link.node() != OPERATOR_LINK).then_some(scenario.seed))
            .random_seed(self.rng.u64(..));
        if scenario.records_usage && link.node() != OPERATOR_LINK {
            builder = builder.record_usage(secs(90 * 86_400)).usage_flush_interval(secs(2));
        }
        Running { link, limiter: builder.build().unwrap() }
    }

    /// Replaces the nodes that die meanwhile, which would otherwise spend a long wait retrying.
    async fn wait_until(&mut self, time: Instant) {
        for time in [time.min(Instant::now() + CALM / 2), time] {
            if time > Instant::now() {
                sleep_until(time).await;
            }
            self.retired.retain(|node| !node.link.is_dead());
            for index in 0..self.nodes.len() {
                if self.nodes[index].link.is_dead() {
                    self.nodes[index] = self.start(self.scenario.nodes[index]);
                }
            }
        }
    }

    async fn act(&mut self, action: &Action, operator: &RateLimiter) {
        let (scenario, clock) = (self.scenario, self.clock);
        let lasting = |time| Span::instant(clock.now()).extended(time);
        match *action {
            Action::Request(ref request) => {
                let charge = scenario.charge(&request.tenants, request.resource, request.plan, request.estimates);
                let settlers = request
                    .relay
                    .iter()
                    .flat_map(|relay| &relay.settlers)
                    .map(|node| self.nodes[*node].clone())
                    .collect();
                let call = caller::call(self.nodes[request.node].clone(), settlers, clock, charge, request.clone());
                self.requests.push(tokio::spawn(call));
            }
            Action::Give(grant) => {
                let (admin, name) =
                    (self.nodes[grant.node].limiter.admin(), scenario.tenants[grant.tenant].name.clone());
                self.operations.push(tokio::spawn(operator::give(admin, clock, name, grant, self.operations.len())));
            }
            Action::Pay(ref payment) => {
                let senders = payment.senders.iter().map(|node| self.nodes[*node].limiter.admin()).collect();
                let (tenant, id) = (scenario.tenants[payment.tenant].clone(), self.operations.len());
                let pay = operator::pay(senders, operator.admin(), clock, tenant, payment.clone(), id);
                self.operations.push(tokio::spawn(pay));
            }
            Action::MoveCalendar { tenant } => {
                let change = operator::move_calendar(operator.admin(), clock, scenario.tenants[tenant].clone());
                self.operations.push(tokio::spawn(change.map(move |during| Operation::MovedCalendar(tenant, during))));
            }
            Action::Block { tenant, until } => {
                let block = operator::block(operator.admin(), clock, scenario.tenants[tenant].name.clone(), until);
                self.operations.push(tokio::spawn(block.map(move |during| Operation::Blocked(tenant, during, until))));
            }
            Action::Store { tenant } => {
                let change = operator::change_plan(
                    operator.admin(),
                    clock,
                    scenario.tenants[tenant].clone(),
                    scenario.resources,
                );
                self.operations.push(tokio::spawn(change.map(move |during| Operation::Stored(tenant, during))));
            }
            Action::Disable { tenant, time } => {
                let disable = operator::disable(operator.admin(), clock, scenario.tenants[tenant].name.clone(), time);
                self.operations.push(tokio::spawn(disable.map(move |(off, on)| Operation::Disabled(tenant, off, on))));
            }
            Action::Look => {
                self.looks.push(operator.status(scenario.charge(&[0], 0, 0, [0; 3])).await.unwrap()[0].remaining());
            }
            Action::Fail(ref failure) => {
                self.weather.begin(failure, failure.node.map(|node| self.nodes[node].link.node()), clock.now());
            }
            Action::ExpireCredentials { node, time } => self.nodes[node].link.expire_credentials(time),
            Action::ShutDown { node, exits } => {
                let successor = self.start(scenario.nodes[node]);
                let old = std::mem::replace(&mut self.nodes[node], successor);
                self.retired.extend((!exits).then(|| old.clone()));
                self.shutdowns.push(tokio::spawn(shut_down(old, clock, exits)));
            }
            Action::Freeze { node, time } => {
                let link = &self.nodes[node].link;
                link.freeze(time);
                self.spells
                    .push(Spell { link: Some(link.node()), ..Spell::everywhere(Trouble::Flakiness, lasting(time)) });
            }
            Action::Stall(time) => {
                self.spells.push(Spell::everywhere(Trouble::Flakiness, lasting(time)));
                // With no yield, the requests that came meanwhile run before the nodes' timers do.
                let _ = advance(time).now_or_never();
            }
            Action::Kill { node } => self.nodes[node].link.kill(),
            Action::SetClock { node, skew_ms } => {
                self.nodes[node].link.set_skew_ms(skew_ms);
                self.spells.push(Spell::everywhere(Trouble::ClockJump, lasting(Duration::ZERO)));
            }
            Action::FailReshard { step, ref fault } => {
                self.wire.fail_once(&self.table, step, fault.clone(), OPERATOR_LINK)
            }
        }
    }

    /// Lets every lease end on a healthy table, shuts the fleet down, and reads what the table then says.
    async fn finish(mut self, operator: &RateLimiter) -> History {
        self.wait_until(Instant::now() + DEADLINE).await;
        self.table.clear_scripts();
        self.table.set_capacity(Capacity::default());
        self.wait_until(Instant::now() + CALM).await;
        let mut records = try_join_all(self.requests.drain(..)).await.unwrap();
        let operations = try_join_all(self.operations.drain(..)).await.unwrap();
        let mut shutdowns = try_join_all(self.shutdowns.drain(..)).await.unwrap();
        for record in &mut records {
            record.has_survived = !self.links[record.link].is_dead();
            if let Some(shutdown) = shutdowns.iter().find(|shutdown| shutdown.link == record.link) {
                caller::apply_shutdown(record, shutdown);
            }
        }
        let idle_permits = operator::read_idle_permits(operator, self.scenario).await;
        let running = self.nodes.iter().chain(&self.retired);
        shutdowns.extend(join_all(running.map(|node| shut_down(node.clone(), self.clock, false))).await);

        let (bill, sightings, events) = (self.table.bill(), self.wire.sightings(), self.listener.events());
        let usage = operator::read_usage(operator.admin(), self.scenario).await;
        let audits = operator::audit(operator, self.clock, self.scenario).await;
        let spells = self.all_spells(&sightings);
        for record in &mut records {
            record.has_survived &= !tokens::is_disturbed(record, &self.links, &spells);
        }
        History {
            records,
            spells,
            dead_links: self.links.iter().filter(|link| link.is_dead()).map(Link::node).collect(),
            sightings,
            operations,
            shutdowns,
            looks: self.looks,
            audits,
            idle_permits,
            usage,
            events,
            bill,
            calls: if trace::is_wanted() { self.table.take_log() } else { Vec::new() },
        }
    }

    fn all_spells(&self, sightings: &Sightings) -> Spells {
        let mut spells = [self.spells.clone(), self.weather.spells()].concat();
        for link in &self.links {
            for (began, time) in link.credential_fetches() {
                let spell = Spell::everywhere(Trouble::SlowCredentials, Span::instant(began).extended(time));
                spells.push(Spell { link: Some(link.node()), ..spell });
            }
        }
        for Ambush { at, tenant, fault, .. } in &sightings.ambushes {
            let time = match fault {
                Fault::Late(time) => *time,
                Fault::LoseReply => Duration::ZERO,
                // The table is healthy, and the living must finish the reshard within their deadlines.
                _ => continue,
            };
            let spell = Spell::everywhere(Trouble::Flakiness, Span::instant(*at).extended(time));
            spells.push(Spell { tenant: self.scenario.tenant_named(tenant), ..spell });
        }
        for run in sightings.overloads.chunk_by(|earlier, later| *later < *earlier + DEADLINE) {
            spells.push(Spell::everywhere(Trouble::Throttling, Span { began: run[0], ended: run[run.len() - 1] }));
        }
        Spells(spells)
    }
}

async fn shut_down(Running { link, limiter }: Running, clock: Clock, exits: bool) -> Shutdown {
    let began = clock.now();
    let result = limiter.shutdown().await.map_err(|error| error.to_string());
    let (during, is_posthumous) = (Span { began, ended: clock.now() }, link.is_dead());
    if exits {
        link.kill();
    }
    Shutdown { link: link.node(), during, exits, is_posthumous, result }
}
