//! Gives calls the faults that a scenario asks for, and keeps the record of when it did.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::scenario::{Calls, Failure, Scenario};
use super::spells::{Spell, Trouble};
use crate::oracle::Span;
use crate::support::{Call, Fault, Table};

#[derive(Clone)]
pub(super) struct Weather(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    tenants: Vec<String>,
    failures: Vec<(Spell, Calls)>,
}

impl Weather {
    /// The link numbered `spared` meets no fault.
    pub(super) fn over(table: &Table, scenario: &Scenario, spared: usize) -> Self {
        let tenants = scenario.tenants.iter().map(|tenant| tenant.name.clone()).collect();
        let state = Arc::new(Mutex::new(State { rng: Rng::with_seed(!scenario.seed), tenants, failures: Vec::new() }));
        let weather = Self(state.clone());
        table.script(move |call| if call.node == spared { None } else { state.lock().fault_for(call) });
        weather
    }

    pub(super) fn begin(&self, failure: &Failure, link: Option<usize>, now: Duration) {
        let trouble = match &failure.calls {
            Calls::All(Fault::Refuse(error)) if error.is_throttle() => Trouble::Throttling,
            Calls::All(_) => Trouble::Outage,
            Calls::Some(_) => Trouble::Flakiness,
        };
        let during = Span::instant(now).extended(failure.time);
        let spell = Spell { trouble, during, link, tenant: failure.tenant, is_met: false };
        let failures = &mut self.0.lock().failures;
        failures.push((spell, failure.calls.clone()));
        // An outage must fail every call, whatever else goes on meanwhile.
        failures.sort_by_key(|(spell, _)| spell.trouble != Trouble::Outage);
    }

    pub(super) fn spells(&self) -> Vec<Spell> {
        let mut spells = Vec::new();
        for (spell, calls) in &self.0.lock().failures {
            let Calls::Some(faults) = calls else {
                spells.push(*spell);
                continue;
            };
            let held_up = if faults.late + faults.slow_reply > 0.0 { faults.longest_delay } else { Duration::ZERO };
            spells.push(Spell { during: spell.during.extended(held_up), ..*spell });
            if faults.throttle > 0.0 {
                spells.push(Spell { trouble: Trouble::Throttling, ..*spell });
            }
        }
        spells
    }
}

impl State {
    fn fault_for(&mut self, call: &Call) -> Option<Fault> {
        for (spell, calls) in &mut self.failures {
            let is_on_item = spell.tenant.is_none_or(|tenant| call.touches(&self.tenants[tenant]));
            if !(is_on_item && spell.is_on_link(call.node) && spell.during.overlaps(Span::instant(call.sent))) {
                continue;
            }
            let fault = match calls {
                Calls::All(fault) => Some(fault.clone()),
                Calls::Some(faults) => faults.draw(&mut self.rng),
            };
            if fault.is_some() {
                spell.is_met = true;
                return fault;
            }
        }
        None
    }
}
