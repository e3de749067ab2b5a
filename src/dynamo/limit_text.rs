//! A limit as an attribute: `l:<name>` holds `<amount> <period> <burst> <unit>`, then ` shadow` if it is one, then
//! ` charge` if a bucket's limit came from a charge and not from the defaults.

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::record::{as_text, text};
use super::{Failure, Record};
use crate::model::{Limit, LimitSource, Period};

const PREFIX: &str = "l:";

pub(super) fn limit_attribute(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub(super) fn limit_value(limit: &Limit, source: LimitSource) -> AttributeValue {
    let period = match limit.period() {
        Period::Every(period) => period.as_nanos().to_string(),
        Period::CalendarDay => "day".into(),
        Period::CalendarMonth => "month".into(),
        Period::Unlimited => "unlimited".into(),
    };
    let shadow = if limit.is_shadow() { " shadow" } else { "" };
    let charge = if source == LimitSource::Charge { " charge" } else { "" };
    text(format!("{} {period} {} {}{shadow}{charge}", limit.amount(), limit.stated_burst(), limit.unit_name()))
}

fn parse(name: &str, text: &str) -> Option<(Limit, LimitSource)> {
    let words: Vec<_> = text.split(' ').collect();
    let ([amount, period, burst, unit], flags) = words.split_first_chunk()?;
    let period = match *period {
        "day" => Period::CalendarDay,
        "month" => Period::CalendarMonth,
        "unlimited" => Period::Unlimited,
        nanos => Period::Every(Duration::from_nanos(nanos.parse().ok()?)),
    };
    let limit = Limit::over(name, amount.parse().ok()?, period).burst(burst.parse().ok()?).unit(unit);
    let (flags, source) = match flags {
        [others @ .., "charge"] => (others, LimitSource::Charge),
        _ => (flags, LimitSource::Default),
    };
    let limit = match flags {
        [] => limit,
        ["shadow"] => limit.shadow(),
        _ => return None,
    };
    limit.validate().is_ok().then_some((limit, source))
}

impl Record {
    /// The limits on a policy's item, by name.
    pub(super) fn limits(&self) -> Result<Vec<Limit>, Failure> {
        Ok(self.described()?.into_iter().map(|(limit, _)| limit).collect())
    }

    /// The limits on a shard's item, by name, and where in the app's code each was set.
    pub(super) fn described(&self) -> Result<Vec<(Limit, LimitSource)>, Failure> {
        let mut limits = Vec::new();
        for (attribute, value) in &self.0 {
            if let Some(name) = attribute.strip_prefix(PREFIX) {
                limits.push(as_text(value).and_then(|text| parse(name, text)).ok_or_else(|| self.corrupt(attribute))?);
            }
        }
        limits.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        Ok(limits)
    }

    pub(super) fn set_limit(&mut self, limit: &Limit, source: LimitSource) {
        self.set(limit_attribute(limit.name()), limit_value(limit, source));
    }
}
