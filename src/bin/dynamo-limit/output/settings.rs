//! What a scope holds, as a flat list that listings, differences and exports share.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use tower_dynamo_limit::Limit;
use tower_dynamo_limit::admin::{Access, StoredPolicy};

use super::text::count;
use crate::times::exact_stamp;

/// What a setting is for. Several settings are for the same thing if they end at different times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic<'a> {
    Tier,
    TimeZone,
    BillingDay,
    BillingMonth,
    Access,
    Limit(&'a str),
}

/// In this order the lasting setting of a topic comes first, and the one in force last.
pub(crate) type Settings<'a> = BTreeMap<(Topic<'a>, Option<Reverse<SystemTime>>), Setting<'a>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting<'a> {
    /// As a file has it, with its expiry.
    pub(crate) value: String,
    pub(crate) manifest: Option<&'a str>,
}

impl<'a> Topic<'a> {
    /// Its key in a file.
    pub(crate) fn name(self) -> &'a str {
        match self {
            Self::Tier => "tier",
            Self::TimeZone => "time_zone",
            Self::BillingDay => "billing_day",
            Self::BillingMonth => "billing_month",
            Self::Access => "access",
            Self::Limit(name) => name,
        }
    }

    /// For a column of limits' names, none of which has a bracket.
    pub(crate) fn label(self) -> String {
        match self {
            Self::Limit(name) => name.into(),
            _ => format!("({})", self.name()),
        }
    }
}

pub(crate) fn settings(policy: &StoredPolicy) -> Settings<'_> {
    let mut settings = Settings::new();
    let mut add = |topic, until: Option<SystemTime>, value, manifest| {
        settings.insert((topic, until.map(Reverse)), Setting { value, manifest });
    };
    for (topic, value) in [
        (Topic::Tier, policy.tier().map(String::from)),
        (Topic::TimeZone, policy.time_zone().map(String::from)),
        (Topic::BillingDay, policy.billing_day().map(|day| day.to_string())),
        (Topic::BillingMonth, policy.billing_month().map(|month| month.to_string())),
    ] {
        if let Some(value) = value {
            add(topic, None, value, policy.field_managed_by(topic.name()));
        }
    }
    if policy.access() != Access::Limited || policy.access_managed_by().is_some() {
        add(Topic::Access, None, policy.access().to_string(), policy.access_managed_by());
    }
    for &(access, until) in policy.temporary_access() {
        let value = format!("{access} until {}", exact_stamp(until));
        add(Topic::Access, Some(until), value, policy.temporary_access_managed_by(until));
    }
    for limit in policy.limits() {
        add(Topic::Limit(limit.name()), limit.expires_at(), rule(limit), policy.limit_managed_by(limit));
    }
    settings
}

/// The file that made a tier, and that deletes it by dropping it.
pub(crate) fn tier_manifest(policy: &StoredPolicy) -> Option<&str> {
    policy.field_managed_by("exists")
}

/// The limit without its name, and with commas between thousands. It parses back.
pub(crate) fn rule(limit: &Limit) -> String {
    let grouped = |text: String, (before, figure): (&str, u64)| {
        text.replacen(&format!("{before}{figure}"), &format!("{before}{}", count(figure)), 1)
    };
    let text = [("=", limit.amount()), (" burst ", limit.capacity())].into_iter().fold(limit.to_string(), grouped);
    text.split_once('=').map_or(&*text, |(_, rule)| rule).to_owned()
}
