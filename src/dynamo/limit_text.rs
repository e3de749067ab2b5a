//! A limit as an attribute: `l:<name>` holds `<amount> <period> <burst> <unit>`, then ` shadow` if it is one, then
//! ` charge` if a bucket's limit came from a charge and not from the defaults.
//!
//! Version 0.1.0 takes any other word there for corruption. So a shard describes a limit that it cannot express as
//! `x:<name>`, which holds `default`, `charge` or `tier`, and then the limit as it prints.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::Record;
use super::record::{as_text, text};
use crate::model::Failure;
use crate::model::{Limit, LimitSource, Period};

const PREFIX: &str = "l:";
const TERMS_PREFIX: &str = "x:";
const SOURCES: [(LimitSource, &str); 3] =
    [(LimitSource::Default, "default"), (LimitSource::Charge, "charge"), (LimitSource::ChargeTier, "tier")];

pub(super) fn limit_attribute(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub(super) fn terms_attribute(name: &str) -> String {
    format!("{TERMS_PREFIX}{name}")
}

/// The name and the value.
pub(super) fn attribute(limit: &Limit, source: LimitSource) -> (String, AttributeValue) {
    if source.is_plain(limit) {
        return (limit_attribute(limit.name()), plain_value(limit, source));
    }
    let (_, word) = SOURCES.into_iter().find(|(known, _)| *known == source).unwrap_or(SOURCES[0]);
    (terms_attribute(limit.name()), text(format!("{word} {limit}")))
}

fn parse_terms(name: &str, text: &str) -> Option<(Limit, LimitSource)> {
    let (word, limit) = text.split_once(' ')?;
    let (source, _) = SOURCES.into_iter().find(|(_, known)| *known == word)?;
    Some((limit.parse().ok().filter(|limit: &Limit| limit.name() == name)?, source))
}

fn plain_value(limit: &Limit, source: LimitSource) -> AttributeValue {
    let period = match limit.period() {
        Period::Every(period) => period.as_nanos().to_string(),
        Period::CalendarDay => "day".into(),
        Period::CalendarMonth => "month".into(),
        _ => "unlimited".into(),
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

    /// The limits on a shard's item, by name, and where in the app's code each was set. Nothing is enforced from here,
    /// so one that a later release describes in new words is skipped.
    pub(super) fn described(&self) -> Vec<(Limit, LimitSource)> {
        let plain = self.limit_attributes().into_values().flatten();
        let others =
            self.0.iter().filter_map(|(name, value)| parse_terms(name.strip_prefix(TERMS_PREFIX)?, as_text(value)?));
        let by_name: BTreeMap<_, _> =
            plain.chain(others).map(|described| (described.0.name().to_owned(), described)).collect();
        by_name.into_values().collect()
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
        self.0.extend([attribute(limit, source)]);
    }
}
