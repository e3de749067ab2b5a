//! On a healthy table, a fleet admits what one perfect bucket would.

use std::time::Duration;

use fastrand::Rng;

use super::calendar::Cycle;
use super::history::History;
use super::judge::judge;
use super::random::pick;
use super::rule::{Kind, Rule};
use super::run::run;
use super::scenario::{Action, Node, Request, Scenario, Tenant};
use super::seeds::{check_each, seeds};
use crate::oracle::{PerfectBucket, Rate};
use crate::support::{ms, secs};

/// One tenant with one limit, whose requests all cost the same.
struct Trial {
    rng: Rng,
    scenario: Scenario,
    rate: Rate,
    cost: u64,
}

impl Trial {
    /// A burst holds a few requests on any fleet, or many on a fleet that can answer them from memory.
    fn new(seed: u64, window: Duration, may_shard: bool) -> Self {
        let (mut rng, mut scenario) = (Rng::with_seed(seed), Scenario::empty(seed));
        let (serverless, cost) = (pick(&mut rng, &[0.0, 0.0, 0.5, 1.0]), pick(&mut rng, &[1, 1, 7, 1_000]));
        let burst = cost * if serverless == 0.0 && rng.bool() { rng.u64(100..300) } else { rng.u64(10..45) };
        for _ in 0..rng.usize(1..=5) {
            scenario.nodes.push(Node::new(rng.f64() < serverless));
        }
        if may_shard && rng.bool() {
            scenario.partition_wcu = pick(&mut rng, &[10, 30]);
        }
        let rate = Rate { amount: burst, period: window, burst };
        scenario.tenants = vec![Tenant::new(0, vec![vec![Rule::new(0, Kind::Rate(rate))]])];
        Self { rng, scenario, rate, cost }
    }

    /// Random times over `length`, enough of them to ask for this many bursts.
    fn arrivals(&mut self, bursts: f64, length: Duration) -> Vec<Duration> {
        let count = (bursts * (self.rate.burst / self.cost) as f64) as u64;
        let mut times: Vec<_> = (0..count).map(|_| ms(self.rng.u64(..=length.as_millis() as u64))).collect();
        times.sort();
        times
    }

    /// The arrivals that a perfect bucket with this burst admits.
    fn admitted_by_perfect(&self, burst: u64, arrivals: &[Duration]) -> Vec<Duration> {
        let mut perfect = PerfectBucket::full(Rate { burst, ..self.rate });
        arrivals.iter().copied().filter(|at| perfect.take(*at, self.cost)).collect()
    }

    fn run(mut self, arrivals: &[Duration]) -> Result<History, String> {
        for &at in arrivals {
            let node = self.rng.usize(..self.scenario.nodes.len());
            self.scenario.actions.push((at, Action::Request(Request::plain(node, [self.cost; 3]))));
        }
        self.scenario.actions.sort_by_key(|(at, _)| *at);
        let history = run(&self.scenario);
        judge(&self.scenario, &history)?;
        Ok(history)
    }
}

fn fast_window(seed: u64) -> Duration {
    secs(1 << (seed % 3))
}

fn inside(seed: u64) -> Result<(), String> {
    let mut trial = Trial::new(seed, fast_window(seed), true);
    let (bursts, length) = pick(&mut trial.rng, &[(2.0, 0.1), (3.0, 2.0), (3.0, 3.0)]);
    let offered = trial.arrivals(bursts, trial.rate.window().mul_f64(length));
    let arrivals = trial.admitted_by_perfect(trial.rate.burst * 3 / 4, &offered);
    none_refused(&trial.run(&arrivals)?)
}

fn above(seed: u64) -> Result<(), String> {
    let mut trial = Trial::new(seed, fast_window(seed), true);
    let overload = pick(&mut trial.rng, &[1.3, 2.0, 5.0]);
    let arrivals = trial.arrivals(5.0 * overload, 5 * trial.rate.window());
    // A trial is short, so what is still in the bucket at its end is not counted as lost.
    let (cost, end, mut perfect) = (trial.cost, 5 * trial.rate.window() + ms(20), PerfectBucket::full(trial.rate));
    let due = cost * arrivals.iter().filter(|at| perfect.take(**at, cost)).count() as u64 + perfect.available(end);
    trial.scenario.actions.push((end, Action::Look));
    let history = trial.run(&arrivals)?;
    let got = cost * history.admitted().count() as u64 + history.looks[0];
    if got * 100 >= due * 95 { Ok(()) } else { Err(format!("it got {got} units of {due} due")) }
}

fn whole(seed: u64) -> Result<(), String> {
    let mut trial = Trial::new(seed, secs(36_000), false);
    let (bursts, length) = (pick(&mut trial.rng, &[1.0, 1.0, 3.0]), pick(&mut trial.rng, &[0, 50, 2_000]));
    let arrivals = trial.arrivals(bursts, ms(length));
    let due = trial.admitted_by_perfect(trial.rate.burst, &arrivals).len();
    let admitted = trial.run(&arrivals)?.admitted().count();
    if admitted == due { Ok(()) } else { Err(format!("{admitted} were admitted of {due} due")) }
}

/// Two tenants with three limits each, and requests that vary in cost, name one tenant or both, and misjudge their
/// cost.
fn mixed(seed: u64) -> Result<(), String> {
    let Trial { mut rng, mut scenario, rate, cost } = Trial::new(seed, fast_window(seed), true);
    let (size, typical) = (rate.burst / cost, [cost, 50, 1_000]);
    let rates = [rate, Rate { amount: 100 * size, period: 3 * rate.period, burst: 100 * size }];
    let quota = Rate { amount: 0, period: secs(86_400), burst: 4_000 * size };
    let kinds = [Kind::Rate(rates[0]), Kind::Rate(rates[1]), Kind::Quota(quota.burst, Cycle::Day)];
    let plan: Vec<_> = kinds.into_iter().enumerate().map(|(unit, kind)| Rule::new(unit, kind)).collect();
    scenario.tenants = (0..2).map(|number| Tenant::new(number, vec![plan.clone()])).collect();

    let buckets =
        || [rates[0], rates[1], quota].map(|rate| PerfectBucket::full(Rate { burst: rate.burst * 3 / 4, ..rate }));
    let (mut perfect, mut at) = ([buckets(), buckets()], Duration::ZERO);
    for _ in 0..3 * size {
        at += rate.period.mul_f64(1.5 * rng.f64() / size as f64);
        let [estimates, others] = [(); 2].map(|()| typical.map(|typical| rng.u64(..=2 * typical)));
        let true_costs = if rng.u8(..4) == 0 { others } else { estimates };
        let tenants = pick(&mut rng, &[vec![0], vec![1], vec![0, 1]]);
        let needs = || {
            tenants
                .iter()
                .flat_map(|&tenant| (0..3).map(move |unit| (tenant, unit, estimates[unit].max(true_costs[unit]))))
        };
        if needs().all(|(tenant, unit, units)| units <= perfect[tenant][unit].available(at)) {
            needs().for_each(|(tenant, unit, units)| assert!(perfect[tenant][unit].take(at, units)));
            let plain = Request::plain(rng.usize(..scenario.nodes.len()), estimates);
            scenario.actions.push((at, Action::Request(Request { tenants, true_costs, ..plain })));
        }
    }
    let history = run(&scenario);
    judge(&scenario, &history)?;
    none_refused(&history)
}

fn none_refused(history: &History) -> Result<(), String> {
    match history.records.len() - history.admitted().count() {
        0 => Ok(()),
        refused => Err(format!("{refused} of {} were refused", history.records.len())),
    }
}

#[test]
fn tenants_inside_several_limits_are_never_refused() {
    check_each(seeds(30), mixed);
}

#[test]
fn a_tenant_inside_its_limit_is_never_refused() {
    check_each(seeds(30), inside);
}

#[test]
fn a_tenant_above_its_limit_gets_95_percent_of_it() {
    check_each(seeds(30), above);
}

#[test]
fn a_slow_limit_on_one_shard_admits_exactly_its_burst() {
    check_each(seeds(30), whole);
}
