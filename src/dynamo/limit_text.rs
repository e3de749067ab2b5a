//! A limit as an attribute: `l:<name>` holds `<amount> <period> <burst> <unit>`, then ` shadow` if it is one, then
//! ` charge` if a bucket's limit came from a charge and not from the defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::Record;
use super::record::{as_text, text};
use crate::model::Failure;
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
    /// The limits on a policy's item, by name. To skip one that cannot be read would lift it.
    pub(super) fn limits(&self) -> Result<Vec<Limit>, Failure> {
        let limits = self.limit_attributes().into_iter();
        limits.map(|(attribute, read)| read.map(|(limit, _)| limit).ok_or_else(|| self.corrupt(attribute))).collect()
    }

    /// The limits on a shard's item, by name, and where in the app's code each was set. Nothing is enforced from here, so
    /// one that a later release describes in new words is skipped.
    pub(super) fn described(&self) -> Vec<(Limit, LimitSource)> {
        self.limit_attributes().into_values().flatten().collect()
    }

    fn limit_attributes(&self) -> BTreeMap<&str, Option<(Limit, LimitSource)>> {
        let mut limits = BTreeMap::new();
        for (attribute, value) in &self.0 {
            if let Some(name) = attribute.strip_prefix(PREFIX) {
                limits.insert(attribute.as_str(), as_text(value).and_then(|text| parse(name, text)));
            }
        }
        limits
    }

    pub(super) fn set_limit(&mut self, limit: &Limit, source: LimitSource) {
        self.set(limit_attribute(limit.name()), limit_value(limit, source));
    }
}
