//! A limit as an attribute: `l:<name>` holds `<amount> <period> <burst> <unit>`, then ` shadow` if it is one.

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::record::{as_text, text};
use super::{Failure, Record};
use crate::model::{Limit, Period};

const PREFIX: &str = "l:";

pub(super) fn limit_attribute(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub(super) fn limit_value(limit: &Limit) -> AttributeValue {
    let period = match limit.period() {
        Period::Every(period) => period.as_nanos().to_string(),
        Period::CalendarDay => "day".into(),
        Period::CalendarMonth => "month".into(),
        Period::Unlimited => "unlimited".into(),
    };
    let shadow = if limit.is_shadow() { " shadow" } else { "" };
    text(format!("{} {period} {} {}{shadow}", limit.amount(), limit.stated_burst(), limit.unit_name()))
}

fn parse(name: &str, text: &str) -> Option<Limit> {
    let words: Vec<_> = text.split(' ').collect();
    let ([amount, period, burst, unit], flags) = words.split_first_chunk()?;
    let period = match *period {
        "day" => Period::CalendarDay,
        "month" => Period::CalendarMonth,
        "unlimited" => Period::Unlimited,
        nanos => Period::Every(Duration::from_nanos(nanos.parse().ok()?)),
    };
    let limit = Limit::over(name, amount.parse().ok()?, period).burst(burst.parse().ok()?).unit(unit);
    let limit = match flags {
        [] => limit,
        ["shadow"] => limit.shadow(),
        _ => return None,
    };
    limit.validate().is_ok().then_some(limit)
}

impl Record {
    /// The limits on the item, by name.
    pub(super) fn limits(&self) -> Result<Vec<Limit>, Failure> {
        let mut limits = Vec::new();
        for (attribute, value) in &self.0 {
            if let Some(name) = attribute.strip_prefix(PREFIX) {
                limits.push(as_text(value).and_then(|text| parse(name, text)).ok_or_else(|| self.corrupt(attribute))?);
            }
        }
        limits.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(limits)
    }

    pub(super) fn set_limits(&mut self, limits: &[Limit]) {
        limits.iter().for_each(|limit| self.set(limit_attribute(limit.name()), limit_value(limit)));
    }
}
