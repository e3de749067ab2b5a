//! Adds tiers and budgets to a random scenario, on top of its limits, traffic and trouble.
//!
//! They are drawn last and from a generator of their own, so a seed's scenario without them stays as it is.

use std::time::Duration;

use fastrand::Rng;
use jiff::civil::date;

use super::calendar::{Cycle, Start};
use super::random::{one_in, pick};
use super::rule::{Kind, Options, Rule};
use super::scenario::{Action, Payment, RESOURCES, Scenario, Tenant, Tiering};
use super::traffic::Habits;
use crate::oracle::Rate;
use crate::support::{ms, secs};

/// Days on which a zone's clocks change or a month ends early, and an offset that is not in whole hours.
const AWKWARD_DAYS: [(&str, i8, i8); 7] = [
    ("America/New_York", 3, 10),
    ("America/New_York", 11, 3),
    ("Europe/Paris", 3, 31),
    ("Europe/Paris", 2, 28),
    ("America/Santiago", 9, 8),
    ("Australia/Lord_Howe", 4, 30),
    ("Asia/Kathmandu", 7, 1),
];

/// Adds something to one tenant.
type Feature = fn(&mut Draft<'_>, usize);

struct Draft<'a> {
    rng: Rng,
    scenario: &'a mut Scenario,
    habits: &'a Habits,
}

pub(super) fn add(scenario: &mut Scenario, habits: &Habits) {
    let mut draft = Draft { rng: Rng::with_seed(scenario.seed.rotate_left(32) ^ 0xb0d6e7), scenario, habits };
    if one_in(&mut draft.rng, 3) {
        return;
    }
    // An expiry is a date, so it comes after the calendar has placed the run.
    let features: [(u32, Feature); 10] = [
        (4, |draft, tenant| draft.session(tenant)),
        (3, |draft, tenant| draft.calendar(tenant)),
        (2, |draft, tenant| draft.money(tenant)),
        (3, |draft, tenant| draft.pool(tenant)),
        (3, |draft, tenant| draft.thresholds(tenant)),
        (4, |draft, tenant| draft.penalty(tenant)),
        (4, |draft, tenant| draft.free_calls(tenant)),
        (3, |draft, tenant| draft.expiring_plan(tenant)),
        (8, |draft, tenant| draft.expiring_block(tenant)),
        (2, |draft, tenant| draft.tier(tenant)),
    ];
    for (chances, feature) in features {
        if one_in(&mut draft.rng, chances) {
            let first = draft.rng.usize(..habits.tenants);
            (0..habits.tenants).for_each(|tenant| {
                if tenant == first || draft.rng.bool() {
                    feature(&mut draft, tenant);
                }
            });
        }
    }
    scenario.actions.sort_by_key(|(at, _)| *at);
}

impl Draft<'_> {
    fn session(&mut self, tenant: usize) {
        let (rule, length) = (self.some_rule(tenant), self.session_length());
        self.edit(tenant, rule, |rule| rule.kind = Kind::Session(capacity(rule), length));
    }

    /// Moves the run to where a period ends in the middle of its traffic.
    fn calendar(&mut self, tenant: usize) {
        let (zone, month, day) = pick(&mut self.rng, &AWKWARD_DAYS);
        let (date, is_entitys) = (date(2030, month, day), self.rng.bool());
        let mut start = Start {
            zone,
            day: if date == date.last_of_month() { 31 } else { day as u32 },
            month: month as u32,
            ..Start::UTC
        };
        if !is_entitys {
            (start.hour, start.minute) = pick(&mut self.rng, &[(0, 0), (1, 30), (2, 30), (17, 0)]);
            start.weekday = date.weekday().to_monday_one_offset() as u32;
        }
        let cycle = pick(&mut self.rng, &[Cycle::Hour, Cycle::Day, Cycle::Day, Cycle::Week, Cycle::Month, Cycle::Year]);
        let rule = self.some_rule(tenant);
        self.edit(tenant, rule, |rule| {
            rule.kind = Kind::Quota(capacity(rule), cycle);
            rule.options.start = (!is_entitys).then_some(start);
        });
        let is_placed = self.scenario.tenants[..tenant].iter().any(Tenant::is_zoned);
        if !is_placed {
            self.scenario.start = start.on(date) - self.moment();
        }
        if is_entitys {
            self.scenario.tenants[tenant].calendar = Some(start);
            // A move near the end of a period could fall on either side of it.
            if !is_placed && cycle != Cycle::Hour && one_in(&mut self.rng, 3) {
                let at = self.moment();
                self.scenario.actions.push((at, Action::MoveCalendar { tenant }));
            }
        }
    }

    fn money(&mut self, tenant: usize) {
        let rule = self.some_rule(tenant);
        if self.rng.bool() {
            self.add_rule(tenant, Rule { name: "prepaid", ..Rule::new(rule.unit, Kind::Balance) });
        } else {
            self.edit(tenant, rule, |rule| {
                if let Kind::Rate(Rate { burst, .. }) = rule.kind {
                    rule.kind = Kind::Quota(burst.div_ceil(2), Cycle::Month);
                }
                rule.options.falls_back = true;
            });
            if one_in(&mut self.rng, 4) {
                let kind = Kind::Session(capacity(&rule).div_ceil(3), self.session_length());
                let options = Options { falls_back: true, ..Options::default() };
                self.add_rule(tenant, Rule { name: "sitting", unit: rule.unit, kind, options });
            }
        }
        let burst = self.habits.typical[rule.unit] * self.habits.size;
        // Only a large balance lets nodes claim ahead.
        self.scenario.tenants[tenant].opening_balance = burst * pick(&mut self.rng, &[0, 1, 1, 2, 2_000]) / 2;
        for _ in 0..self.rng.usize(..=3) {
            let senders = (0..self.rng.usize(1..=2)).map(|_| self.rng.usize(..self.scenario.nodes.len())).collect();
            let (units, is_taken_back) = (self.rng.u64(1..=burst), one_in(&mut self.rng, 4));
            let at = self.moment();
            self.scenario.actions.push((at, Action::Pay(Payment { tenant, senders, units, is_taken_back })));
        }
    }

    /// Spreads the tenant's requests over the resources, which share some of its limits.
    fn pool(&mut self, tenant: usize) {
        for _ in 0..2 {
            let rule = self.some_rule(tenant);
            self.edit(tenant, rule, |rule| rule.options.is_pooled = rule.kind != Kind::Balance);
        }
        if let Some(shadow) = &mut self.scenario.tenants[tenant].shadow {
            shadow.options.is_pooled = true;
        }
        self.scenario.resources = RESOURCES.len();
        for (_, action) in &mut self.scenario.actions {
            match action {
                Action::Request(request) => request.resource = self.rng.usize(..RESOURCES.len()),
                Action::Give(grant) => grant.resource = self.rng.usize(..RESOURCES.len()),
                _ => {}
            }
        }
    }

    fn thresholds(&mut self, tenant: usize) {
        for rule in self.scenario.tenants[tenant].plans.iter_mut().flatten() {
            rule.options.has_thresholds = !matches!(rule.kind, Kind::Rate(_));
        }
    }

    /// Most rounds are over before other nodes must know of a penalty, so stragglers follow through it and past it.
    fn penalty(&mut self, tenant: usize) {
        let (rule, time) = (self.some_rule(tenant), secs(pick(&mut self.rng, &[1, 4, 4, 8])));
        self.edit(tenant, rule, |rule| rule.options.penalty = (rule.kind != Kind::Balance).then_some(time));
        self.stragglers(time + secs(4));
    }

    fn free_calls(&mut self, tenant: usize) {
        for rule in self.scenario.tenants[tenant].plans.iter_mut().flatten() {
            rule.options.is_free = true;
        }
        for (_, action) in &mut self.scenario.actions {
            if let Action::Request(request) = action
                && one_in(&mut self.rng, 5)
            {
                (request.estimates, request.true_costs) = ([0; 3], [0; 3]);
            }
        }
    }

    /// Makes the tenant's change of plan a passing one.
    fn expiring_plan(&mut self, tenant: usize) {
        if !self.scenario.tenants[tenant].is_stored {
            return;
        }
        let stored = self.change_of_plan(tenant);
        let until = secs((self.scenario.start + stored).as_secs() + pick(&mut self.rng, &[2, 3, 5]));
        let plans = &mut self.scenario.tenants[tenant].plans;
        plans[1].iter_mut().for_each(|rule| rule.options.until = Some(until));
        plans.push(plans[0].clone());
        self.stragglers(secs(7));
    }

    fn expiring_block(&mut self, tenant: usize) {
        // One block would replace another.
        if self.scenario.actions.iter().any(|(_, action)| matches!(action, Action::Disable { .. })) {
            return;
        }
        let at = self.moment();
        let until = secs((self.scenario.start + at).as_secs() + pick(&mut self.rng, &[2, 3, 5]));
        self.scenario.actions.push((at, Action::Block { tenant, until }));
        self.stragglers(secs(7));
    }

    fn tier(&mut self, tenant: usize) {
        let Tenant { is_stored, plans, .. } = &self.scenario.tenants[tenant];
        let tiering = match self.rng.u8(..4) {
            _ if !is_stored => Tiering::Named,
            0 => Tiering::Overridden,
            1 | 2 if plans.len() < 3 => Tiering::Moved,
            _ => Tiering::Edited,
        };
        if tiering == Tiering::Moved {
            self.change_of_plan(tenant);
        }
        self.scenario.tenants[tenant].tiering = Some(tiering);
    }

    /// When the tenant's second plan is stored. One that has none gets a raise.
    fn change_of_plan(&mut self, tenant: usize) -> Duration {
        let is_change = |action: &Action| matches!(action, Action::Store { tenant: changed } if *changed == tenant);
        if let Some((at, _)) = self.scenario.actions.iter().find(|(_, action)| is_change(action)) {
            return *at;
        }
        let plans = &mut self.scenario.tenants[tenant].plans;
        plans.push(plans[0].clone());
        match &mut plans[1][0].kind {
            Kind::Rate(rate) => (rate.amount, rate.burst) = (3 * rate.amount, 3 * rate.burst),
            Kind::Quota(amount, _) | Kind::Session(amount, _) => *amount *= 3,
            Kind::Balance => {}
        }
        let at = self.moment();
        self.scenario.actions.push((at, Action::Store { tenant }));
        at
    }

    /// Sends a few of the requests again, up to `time` later.
    fn stragglers(&mut self, time: Duration) {
        let requests = self.requests();
        for _ in 0..8 {
            let (at, request) = pick(&mut self.rng, &requests);
            self.scenario.actions.push((at + time.mul_f64(self.rng.f64()), request));
        }
    }

    /// The time of some request, in whole milliseconds.
    fn moment(&mut self) -> Duration {
        let requests = self.requests();
        ms(pick(&mut self.rng, &requests).0.as_millis() as u64)
    }

    fn requests(&self) -> Vec<(Duration, Action)> {
        self.scenario.actions.iter().filter(|(_, action)| matches!(action, Action::Request(_))).cloned().collect()
    }

    fn session_length(&mut self) -> Duration {
        secs(pick(&mut self.rng, &[2, 2, 5, 5 * 3_600]))
    }

    /// One that each of the tenant's plans has.
    fn some_rule(&mut self, tenant: usize) -> Rule {
        let plans = &self.scenario.tenants[tenant].plans;
        pick(&mut self.rng, plans.iter().min_by_key(|plan| plan.len()).unwrap())
    }

    fn edit(&mut self, tenant: usize, like: Rule, change: impl FnMut(&mut Rule)) {
        let rules = self.scenario.tenants[tenant].plans.iter_mut().flatten();
        rules.filter(|rule| rule.name == like.name).for_each(change);
    }

    fn add_rule(&mut self, tenant: usize, rule: Rule) {
        self.scenario.tenants[tenant].plans.iter_mut().for_each(|plan| plan.push(rule));
    }
}

fn capacity(rule: &Rule) -> u64 {
    if let Kind::Rate(rate) = rule.kind { rate.burst } else { rule.amount() }
}
