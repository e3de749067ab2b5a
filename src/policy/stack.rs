//! What is left for an inner layer to charge, on a bucket that an outer layer has charged for the same request.

use std::sync::Arc;

use super::units::{lacks_unit, names_unit};
use crate::ledger::{Costs, Plan, Rule};
use crate::model::{BucketId, LONGEST_NAME, Limit, LimitSource, Paid, Period};

/// Joins a limit's name to the number of the layer that has another limit of that name.
const LAYER_MARK: &str = ":layer";

/// The rules of `plan` that the outer layers have not covered, with what each still costs. `None` if none is left.
///
/// `paid` has the nearest layer first, and `cost_of` gives the inner layer's cost in a unit.
pub(crate) fn beyond_outer_layers(
    plan: &Plan,
    bucket: &BucketId,
    paid: &[Paid],
    cost_of: impl Fn(&str) -> u64,
) -> Option<(Arc<Plan>, Costs)> {
    let paid = paid.iter().filter(|paid| paid.bucket == *bucket);
    let (rules, costs): (Vec<_>, Costs) =
        plan.rules.iter().filter_map(|rule| remainder(rule, paid.clone(), &cost_of)).unzip();
    (!rules.is_empty()).then(|| (Arc::new(Plan { rules }), costs))
}

fn remainder<'a>(
    rule: &Rule,
    paid: impl Iterator<Item = &'a Paid> + Clone,
    cost_of: impl Fn(&str) -> u64,
) -> Option<(Rule, u64)> {
    let paid_for = |name: &str| paid.clone().find(|paid| paid.limit.name() == name);
    // One count cannot serve two amounts, so a layer's own version of a limit is counted under a name of its own.
    let (mut limit, mut layer) = (rule.limit.clone(), 1);
    while rule.source == LimitSource::Charge && paid_for(limit.name()).is_some_and(|outer| outer.limit != limit) {
        layer += 1;
        limit = of_layer(&rule.limit, layer);
    }
    let Some(outer) = paid_for(limit.name()) else {
        let cost = cost_of(limit.unit_name());
        return Some((rule.with_limit(limit, rule.source)?, cost));
    };

    // The outer layer's version stands, since it may be a plan that replaces the default which this layer sees. But
    // only this layer may know what a stored limit counts, and then it must be there to settle the true cost.
    let adds_unit = lacks_unit(&outer.limit, outer.source) && names_unit(&limit);
    let (limit, source) = if adds_unit { (limit, rule.source) } else { (outer.limit.clone(), outer.source) };
    let rule = rule.with_limit(limit, source)?;
    let cost = cost_of(rule.limit.unit_name());
    if matches!(rule.limit.period(), Period::Every(_)) && cost > rule.limit.capacity() {
        // Asked for in parts, it would seem that waiting could help.
        return Some((rule, cost));
    }
    // A lease holds one permit, whatever it costs.
    let cost = if rule.limit.is_concurrent() { cost.min(1) } else { cost };
    let namesakes = paid.filter(|paid| paid.limit.name() == rule.limit.name());
    let excess = namesakes.fold(cost, |excess, paid| excess.saturating_sub(paid.cost));
    (excess > 0 || adds_unit).then_some((rule, excess))
}

fn of_layer(limit: &Limit, layer: usize) -> Limit {
    let (name, mark) = (limit.name(), format!("{LAYER_MARK}{layer}"));
    let kept = &name[..name.floor_char_boundary(LONGEST_NAME - mark.len())];
    limit.clone().renamed(&format!("{kept}{mark}"))
}

/// The name by which clients know `limit`. How a server stacks its layers is no concern of theirs.
#[inline]
pub(crate) fn public_name(limit: &Limit) -> &str {
    let name = limit.name();
    if !name.as_bytes().last().is_some_and(u8::is_ascii_digit) {
        return name;
    }
    name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(LAYER_MARK).unwrap_or(name)
}
