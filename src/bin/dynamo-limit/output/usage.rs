//! The figures of usage as columns, and drawn over time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tower_dynamo_limit::admin::Usage;

use super::chart::sparkline;
use super::grid::Grid;
use super::text::{count, csv_cell};
use crate::times::{from_seconds, seconds, span, stamp};

const MOST_STEPS: u64 = 60;
pub(crate) const NOTHING: &str =
    "No usage in this time. An app records it only with `record_usage`, and by default writes it once a minute.";

/// A column for requests, for refusals and for each unit.
pub(crate) struct Columns<'a>(BTreeSet<&'a String>);

impl<'a> Columns<'a> {
    pub(crate) fn of(rows: impl Iterator<Item = &'a BTreeMap<String, u64>>) -> Self {
        Self(rows.flat_map(BTreeMap::keys).collect())
    }

    /// A unit may itself be called `requests`.
    fn names(&self) -> impl Iterator<Item = String> {
        ["requests".into(), "refusals".into()].into_iter().chain(self.0.iter().map(|unit| format!("units.{unit}")))
    }

    pub(crate) fn grid(&self, before: &[&str], after: Option<String>) -> Grid {
        let figures = self.names().map(|name| format!(">{}", name.to_uppercase()));
        Grid::new(before.iter().map(|heading| heading.to_string()).chain(figures).chain(after))
    }

    pub(crate) fn csv_header(&self, before: &[&str]) -> Vec<String> {
        before.iter().map(|heading| heading.to_string()).chain(self.names().map(|name| csv_cell(&name))).collect()
    }

    pub(crate) fn figures(&self, requests: u64, refusals: u64, units: &BTreeMap<String, u64>) -> Vec<u64> {
        [requests, refusals]
            .into_iter()
            .chain(self.0.iter().map(|unit| units.get(*unit).copied().unwrap_or(0)))
            .collect()
    }

    /// The sum of `rows` over `times`, in seconds.
    pub(crate) fn chart(&self, rows: &[Usage], times: Range<u64>, step: u64) -> Vec<String> {
        let length = times.end.saturating_sub(times.start).max(step);
        let width = (length / step).div_ceil(MOST_STEPS) * step;
        let mut series = vec![vec![0_u64; length.div_ceil(width) as usize]; self.names().count()];
        for row in rows {
            let column = (seconds(row.start()).saturating_sub(times.start) / width) as usize;
            let cells = series.iter_mut().filter_map(|values| values.get_mut(column));
            let figures = self.figures(row.requests(), row.refusals(), row.units());
            cells.zip(figures).for_each(|(cell, figure)| *cell = cell.saturating_add(figure));
        }
        let (start, width) = (stamp(from_seconds(times.start)), span(Duration::from_secs(width)));
        let mut grid = Grid::new(["", ">TOTAL", ">PEAK", &format!("EACH {width} FROM {start}")]);
        for (name, values) in self.names().zip(series) {
            let total = values.iter().fold(0, |total: u64, value| total.saturating_add(*value));
            grid.row([name, count(total), count(values.iter().copied().max().unwrap_or(0)), sparkline(&values)]);
        }
        grid.lines()
    }
}
