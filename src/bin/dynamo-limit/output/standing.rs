//! Where an entity stands: the verdict on its next request, and the figures of its limits.

use std::time::Duration;

use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Access, Standing};
use tower_dynamo_limit::{LimitSource, LimitStatus, Period};

use super::grid::Grid;
use super::settings::rule;
use super::text::count;
use super::{chart, policy};
use crate::times::{span, stamp};

pub(crate) fn lines(entity: &str, resource: &str, standing: &Standing) -> Vec<String> {
    let mut lines = vec![format!("Entity {entity:?} on resource {resource:?} {}.", verdict(standing))];
    let mut terms = Vec::from_iter(standing.tier().map(|tier| format!("tier {tier:?}")));
    terms.extend(policy::calendar(standing.time_zone(), standing.billing_day(), standing.billing_month()));
    if !terms.is_empty() {
        lines.push(format!("It has {}.", terms.join(", ")));
    }
    if !standing.statuses().is_empty() {
        lines.push(String::new());
        lines.extend(grid(standing.statuses()).lines());
    }
    lines.extend(standing.statuses().iter().filter_map(holders));
    lines
}

fn holders(status: &LimitStatus) -> Option<String> {
    let nodes: Vec<_> =
        status.holders().iter().map(|holder| format!("{} on {:?}", count(holder.permits()), holder.node())).collect();
    (!nodes.is_empty())
        .then(|| format!("Permits of {:?} of {:?}: {}.", status.limit().name(), status.entity(), nodes.join(", ")))
}

pub(crate) fn json(entity: &str, resource: &str, standing: &Standing) -> Value {
    let mut json = json!(standing);
    json["entity"] = entity.into();
    json["resource"] = resource.into();
    json["refused"] = (standing.access() == Access::Disabled || obstacle(standing).is_some()).into();
    json["access_set_at"] = standing.access_scope().map(super::json::scope).into();
    json
}

/// The enforced limit that has the longest wait.
fn obstacle(standing: &Standing) -> Option<&LimitStatus> {
    let violated = standing.statuses().iter().filter(|status| status.is_violated() && !status.limit().is_shadow());
    violated.max_by_key(|status| status.wait().unwrap_or(Duration::MAX))
}

fn verdict(standing: &Standing) -> String {
    let setter = standing.access_scope().map(ToString::to_string).unwrap_or_default();
    let until = standing.access_until().map(|until| format!(" until {}", stamp(until))).unwrap_or_default();
    match (standing.access(), obstacle(standing)) {
        (Access::Disabled, _) => format!("is refused (403): {setter} is disabled{until}"),
        (Access::Exempt, _) => format!("is admitted and not charged: {setter} is exempt{until}"),
        (_, Some(status)) => format!("is refused (429): {}", reason(status)),
        _ if standing.statuses().is_empty() => {
            "has no known limit. One that is set in code shows once a request has been charged to it".into()
        }
        _ => "is admitted, for any cost up to what is left".into(),
    }
}

fn reason(status: &LimitStatus) -> String {
    let which = format!("{:?} of {:?}", status.limit().name(), status.entity());
    let limit = match status.wait() {
        Some(wait) if status.is_penalized() => {
            return format!("limit {which} was run into, and its penalty has {} left", span(wait));
        }
        _ if is_balance(status) && status.debt() > 0 => {
            return format!("balance {which} is empty, with a debt of {}", count(status.debt()));
        }
        _ if is_balance(status) => return format!("balance {which} is empty"),
        Some(_) if status.limit().period() == Period::Concurrent => format!("limit {which} has no free permit"),
        Some(wait) => format!("limit {which} has no room for {}", span(wait)),
        None => format!("limit {which} is zero"),
    };
    match status.limit().fallback_name() {
        Some(balance) => format!("{limit}, and its balance {balance:?} is empty"),
        None => limit,
    }
}

pub(crate) fn grid<'a>(statuses: impl IntoIterator<Item = &'a LimitStatus>) -> Grid {
    let mut grid = Grid::new(["ENTITY", "LIMIT", "RULE", "USED", ">LEFT", ">WAIT", ">FULL IN", ">SHARDS", "SET AT"]);
    statuses.into_iter().for_each(|status| add_row(&mut grid, status));
    grid
}

pub(crate) fn add_row(grid: &mut Grid, status: &LimitStatus) {
    let (limit, time) = (status.limit(), |time: Duration| if time.is_zero() { "-".into() } else { span(time) });
    grid.row([
        status.entity(),
        limit.name(),
        &rule(limit),
        &if is_balance(status) { "-".into() } else { chart::bar(used(status), limit.capacity()) },
        &left(status),
        &status.wait().map_or("never".into(), time),
        &time(status.full_in()),
        &status.shards().to_string(),
        source(status.source()),
    ]);
}

/// Below zero for a debt.
pub(crate) fn left(status: &LimitStatus) -> String {
    if status.debt() > 0 { format!("-{}", count(status.debt())) } else { count(status.remaining()) }
}

pub(crate) fn used(status: &LimitStatus) -> u64 {
    status.limit().capacity().saturating_sub(status.remaining())
}

fn is_balance(status: &LimitStatus) -> bool {
    status.limit().period() == Period::Balance
}

pub(crate) fn source(source: LimitSource) -> &'static str {
    match source {
        LimitSource::EntityResource => "entity + resource",
        LimitSource::Entity => "entity",
        LimitSource::TierResource => "tier + resource",
        LimitSource::Tier => "tier",
        LimitSource::ChargeTier => "tier (charge)",
        LimitSource::Charge => "code (charge)",
        LimitSource::Resource => "resource",
        LimitSource::System => "system",
        LimitSource::Default => "code (default)",
        _ => "other",
    }
}
