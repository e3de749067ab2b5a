//! The tenants of a random scenario, and their limits.

use fastrand::Rng;
use tower_dynamo_limit::Limit;

use super::calendar::Cycle;
use super::random::{one_in, pick};
use super::rule::{Kind, Rule, SHORT_NAMES, UNITS};
use super::scenario::{Scenario, Tenant};
use super::traffic::Habits;
use crate::oracle::Rate;
use crate::support::secs;

type Names = [&'static str; 3];

/// Adds the tenants that the traffic is for, and after them the bystander, if there is one.
pub(super) fn tenants(rng: &mut Rng, scenario: &mut Scenario, habits: &Habits) {
    let names = pick(rng, &[UNITS, SHORT_NAMES, SHORT_NAMES]);
    scenario.tenants = (0..habits.tenants).map(|number| tenant(rng, number, names, habits)).collect();
    for parent in 1..habits.tenants {
        if scenario.tenants[parent].is_stored {
            scenario.tenants[parent - 1].parent = Some(parent);
        }
    }
    if names != UNITS {
        if one_in(rng, 5) {
            scenario.defaults =
                names.into_iter().zip(UNITS).map(|(name, unit)| Limit::unlimited(name).unit(unit)).collect();
        }
        for number in 0..habits.tenants {
            if scenario.tenants[number].is_stored && rng.bool() {
                leave_units_out(scenario, number);
            }
        }
    }
    if habits.has_bystander {
        let roomy = pick(
            rng,
            &[Kind::Quota(100_000, Cycle::Day), Kind::Rate(Rate { amount: 100, period: secs(1), burst: 100 })],
        );
        scenario.tenants.push(Tenant::new(habits.tenants, vec![vec![Rule::new(0, roomy)]]));
    }
}

fn tenant(rng: &mut Rng, number: usize, names: Names, habits: &Habits) -> Tenant {
    let mut units = [0, 1, 2];
    rng.shuffle(&mut units);
    let count = pick(rng, &[1, 1, 2, 3]);
    let first: Vec<_> = units[..count].iter().map(|&unit| rule(rng, names[unit], unit, habits)).collect();
    let (mut second, is_stored) = (first.clone(), rng.u8(..4) < if number == 0 { 1 } else { 3 });
    let factor = pick(rng, &[2, 3, 10]);
    match (rng.u8(..8), &mut second[0].kind) {
        (0 | 1, Kind::Rate(rate)) => (rate.amount, rate.burst) = (rate.amount * factor, rate.burst * factor),
        (0..=2, Kind::Quota(amount, _)) => *amount *= factor,
        (2, Kind::Rate(rate)) => rate.period *= 2,
        (3, _) if count < 3 => second.push(rule(rng, names[units[2]], units[2], habits)),
        _ => {}
    }
    // Storing a plan removes no limit.
    let is_reversed = rng.bool() && !(is_stored && second.len() > count);
    let mut plans = if is_reversed { vec![second, first] } else { vec![first, second] };
    plans.dedup();
    let shadow = one_in(rng, 10).then(|| rule(rng, "trial", units[1], habits));
    Tenant { is_stored, shadow, ..Tenant::new(number, plans) }
}

fn rule(rng: &mut Rng, name: &'static str, unit: usize, habits: &Habits) -> Rule {
    let burst = habits.typical[unit] * habits.size;
    let burst = rng.u64(burst..=burst * 3 / 2);
    let kind = match rng.u8(..10) {
        0 | 1 => Kind::Quota(burst * pick(rng, &[1, 2, 4, 1_000]), Cycle::Day),
        2 | 3 => Kind::Quota(burst * pick(rng, &[1, 2, 4, 1_000]), Cycle::Month),
        4 => Kind::Rate(Rate { amount: 2 * burst, period: secs(3_600), burst: 2 * burst }),
        _ => {
            let windows = pick(rng, &[1, 1, 3]);
            Kind::Rate(Rate { amount: burst * u64::from(windows), period: habits.window * windows, burst })
        }
    };
    Rule { name, ..Rule::new(unit, kind) }
}

/// Stores a tenant's limits with no unit, where every charge that reaches them has one to lend: in the defaults, or
/// in an inline limit of the same name.
fn leave_units_out(scenario: &mut Scenario, number: usize) {
    let descendants = scenario.tenants[..number].iter().rev().take_while(|child| child.parent.is_some());
    let is_lent = |rule: &&Rule| {
        let lends =
            |child: &Tenant| (0..2).all(|plan| child.inline_limits(plan).iter().any(|own| own.name() == rule.name));
        !scenario.defaults.is_empty() || descendants.clone().all(lends)
    };
    let unitless: Vec<_> = scenario.tenants[number].plan(0).iter().filter(is_lent).copied().collect();
    let tenant = &mut scenario.tenants[number];
    tenant.unitless = unitless.iter().map(|rule| rule.name).collect();
    if scenario.defaults.is_empty() {
        let roomy = Kind::Rate(Rate { amount: 1 << 40, period: secs(60), burst: 1 << 40 });
        tenant.replaced = unitless.into_iter().map(|rule| Rule { kind: roomy, ..rule }).collect();
    }
}
