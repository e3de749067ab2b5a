//! Puts a history before every check.

use super::history::History;
use super::model::Model;
use super::scenario::Scenario;
use super::{answers, limits, penalties, permits, service, thresholds, tokens, usage};

/// Checks what must hold in any run, whatever its faults. Each promise that is broken gets a line, which starts with
/// its name.
pub(super) fn judge(scenario: &Scenario, history: &History) -> Result<(), String> {
    let model = Model::new(scenario, history);
    let mut faults = Vec::new();
    if history.bill.invalid > 0 {
        faults.push("malformed: the table rejected a call".into());
    }
    for record in &history.records {
        let results = [
            service::check_deadline(&model, record),
            service::check_served(&model, record),
            answers::check(&model, record),
            penalties::check(&model, record),
            tokens::check(&model, record),
        ];
        faults.extend(results.into_iter().filter_map(Result::err).map(|fault| format!("{fault}: {record}")));
    }
    faults.extend(history.shutdowns.iter().filter_map(|shutdown| service::check_shutdown(&model, shutdown).err()));
    faults.extend(history.usage.iter().filter_map(|report| usage::check(&model, report).err()));
    faults.extend(thresholds::check_ids(&model).err());
    faults.extend(limits::check(&model));
    faults.extend(permits::check(&model));
    // Bad advice may refuse too much, and a fallback pays for what its quota refuses.
    let is_for_want_of_room =
        |fault: &str| matches!(promise(fault), "needless refusal" | "needless payment" | "free calls");
    faults.retain(|fault| !(scenario.is_ill_advised && is_for_want_of_room(fault)));
    if faults.is_empty() {
        return Ok(());
    }

    faults.sort_by(|one, other| promise(one).cmp(promise(other)));
    let mut lines = String::new();
    for alike in faults.chunk_by(|one, other| promise(one) == promise(other)) {
        lines += &format!("\n  {}", alike[0]);
        if alike.len() > 1 {
            lines += &format!(" (and {} more)", alike.len() - 1);
        }
    }
    Err(lines)
}

fn promise(fault: &str) -> &str {
    fault.split(':').next().unwrap_or_default()
}
