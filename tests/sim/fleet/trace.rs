//! Prints a whole run when `SIM_TRACE` is set: its scenario, then its requests and table calls in the order of time.

use super::history::History;
use super::scenario::{Action, Scenario};
use crate::oracle::Span;
use crate::support::Logged;

pub(super) fn is_wanted() -> bool {
    std::env::var_os("SIM_TRACE").is_some()
}

/// Comes before the run, so that one that never ends shows something.
pub(super) fn print_scenario(scenario: &Scenario) {
    println!("{:?}", Scenario { tenants: Vec::new(), actions: Vec::new(), ..scenario.clone() });
    scenario.tenants.iter().for_each(|tenant| println!("{tenant:?}"));
}

pub(super) fn print_history(scenario: &Scenario, history: &History) {
    let mut lines = Vec::new();
    for (at, action) in scenario.actions.iter().filter(|(_, action)| !matches!(action, Action::Request(_))) {
        lines.push((scenario.start + *at, format!("action  {} {action:?}", Span::instant(scenario.start + *at))));
    }
    lines.extend(history.spells.met().map(|spell| (spell.during.began, format!("spell   {} {spell:?}", spell.during))));
    lines.extend(history.records.iter().map(|record| (record.acquire.began, format!("request {record}"))));
    lines.extend(history.calls.iter().map(|logged| (logged.at, describe(logged))));
    lines.sort_by_key(|(at, _)| *at);
    lines.iter().for_each(|(_, line)| println!("{line}"));

    history.operations.iter().for_each(|operation| println!("{operation:?}"));
    println!("{:?}", history.events);
    history.shutdowns.iter().for_each(|shutdown| println!("{shutdown:?}"));
    history.audits.iter().for_each(|audit| println!("{audit:?}"));
    history.usage.iter().for_each(|report| println!("{report:?}"));
}

fn describe(Logged { at, call, outcome, fault }: &Logged) -> String {
    let keys: Vec<_> = call.keys.iter().map(|key| key.pk.as_str()).collect();
    let fault = fault.as_ref().map(|fault| format!(" {fault:?}")).unwrap_or_default();
    let during = Span { began: call.sent, ended: *at };
    let item = call.request.get("Item").map(ToString::to_string).unwrap_or_default();
    format!("call    {during} link {} {} {keys:?} {outcome:?}{fault} {}{item}", call.node, call.name, call.update())
}
