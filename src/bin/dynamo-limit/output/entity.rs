//! Entities as rows and as JSON.

use serde_json::{Value, json};
use tower_dynamo_limit::admin::Entity;

use super::Report;
use super::grid::Grid;
use super::policy::calendar;
use crate::times::stamp;

pub(crate) fn one(entity: &Entity) -> Report {
    let mut grid = Grid::default();
    ["id", "name", "parent", "cascade", "created"]
        .into_iter()
        .zip(cells(entity))
        .for_each(|(name, cell)| grid.row([name, &cell]));
    for (name, value) in [
        ("tier", entity.tier().map(String::from)),
        ("time_zone", entity.time_zone().map(String::from)),
        ("billing_day", entity.billing_day().map(|day| day.to_string())),
        ("billing_month", entity.billing_month().map(|month| month.to_string())),
    ] {
        value.iter().for_each(|value| grid.row([name, value]));
    }
    entity.metadata().iter().for_each(|(key, value)| grid.row([&format!("metadata.{key}"), value]));
    Report::new(json(entity), grid.lines())
}

pub(crate) fn grid() -> Grid {
    Grid::new(["ID", "NAME", "PARENT", "CASCADE", "CREATED", "TIER", "CALENDAR"])
}

pub(crate) fn add_row(grid: &mut Grid, entity: &Entity) {
    let calendar = calendar(entity.time_zone(), entity.billing_day(), entity.billing_month());
    let calendar = if calendar.is_empty() { "-".into() } else { calendar.join(", ") };
    grid.row(cells(entity).into_iter().chain([entity.tier().unwrap_or("-").into(), calendar]));
}

fn cells(entity: &Entity) -> [String; 5] {
    let [name, parent] = [entity.name(), entity.parent()].map(|text| text.unwrap_or("-").into());
    [entity.id().into(), name, parent, entity.cascades().to_string(), stamp(entity.created_at())]
}

pub(crate) fn json(entity: &Entity) -> Value {
    json!({
        "id": entity.id(),
        "name": entity.name(),
        "parent": entity.parent(),
        "cascade": entity.cascades(),
        "tier": entity.tier(),
        "time_zone": entity.time_zone(),
        "billing_day": entity.billing_day(),
        "billing_month": entity.billing_month(),
        "metadata": entity.metadata(),
        "created_at": stamp(entity.created_at()),
    })
}
