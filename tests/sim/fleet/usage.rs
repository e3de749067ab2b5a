//! Usage says what requests truly cost. It is never more, and is less only for what a fault or a death could lose.

use std::time::Duration;

use super::history::{Answer, Record, UsageReport};
use super::model::Model;
use super::rule::UNITS;
use super::spells::Trouble;
use crate::oracle::Span;

/// The requests admitted, those refused, and then each of the [`UNITS`].
type Counts = [u64; 5];

pub(super) fn check(model: &Model<'_>, report: &UsageReport) -> Result<(), String> {
    let (mut least, mut most, mut reported) = ([0; 5], [0; 5], [0; 5]);
    for record in &model.history.records {
        let tenants =
            if report.has_cascades { model.charged(&record.request) } else { record.request.tenants[..1].to_vec() };
        if tenants.contains(&report.tenant) {
            let (certain, possible) = bounds(model, record);
            add(&mut least, certain);
            add(&mut most, possible);
        }
    }
    for hour in &report.hours {
        let [first, second, third] = UNITS.map(|unit| hour.units().get(unit).copied().unwrap_or(0));
        add(&mut reported, [hour.requests(), hour.refusals(), first, second, third]);
    }
    if (0..5).all(|index| (least[index]..=most[index]).contains(&reported[index])) {
        return Ok(());
    }
    let name = &model.scenario.tenants[report.tenant].name;
    Err(format!("usage: {name} has {reported:?} admitted, refused and {UNITS:?}, for {least:?} to {most:?}"))
}

/// What `record` must add to usage, and the most that it may.
fn bounds(model: &Model<'_>, record: &Record) -> (Counts, Counts) {
    let (estimates, true_costs) = (record.request.estimates, record.request.true_costs);
    let counts = match &record.answer {
        Answer::Admitted(admission) if record.has_survived => admitted(admission.usage),
        // Its node may have been shut down while the lease was open.
        Answer::Admitted(_) => admitted([0, 1, 2].map(|unit| estimates[unit].max(true_costs[unit]))),
        // A serverless node may be writing a refusal when its caller hangs up.
        Answer::Limited { .. } | Answer::Disabled | Answer::HungUp => [0, 1, 0, 0, 0],
        Answer::Unavailable(_) => [0; 5],
    };
    // Counts wait in memory for a flush, so any later fault may be the one that loses them.
    let (charged, ever_after) = (model.charged(&record.request), Span { ended: Duration::MAX, ..record.acquire });
    let mut spells = model.history.spells.touching(record.link, &charged, ever_after);
    let may_be_lost = !record.has_survived
        || record.answer == Answer::HungUp
        || spells.any(|spell| spell.trouble != Trouble::ClockJump);
    (if may_be_lost { [0; 5] } else { counts }, counts)
}

fn admitted([first, second, third]: [u64; 3]) -> Counts {
    [1, 0, first, second, third]
}

fn add(total: &mut Counts, counts: Counts) {
    total.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
}
