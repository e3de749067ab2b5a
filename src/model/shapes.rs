//! What serde makes of the public types. `docs/budgets.md` promises these shapes, so a field is only ever added.

use serde::de::Error as _;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::moment::stamp;
use super::{Limit, LimitSource, LimitStatus, Period, PermitHolder, Usage};

/// Serializes a struct of this name, with these fields.
macro_rules! shape {
    ($serializer:ident, $name:literal { $($field:ident: $value:expr,)* }) => {{
        let mut shape = $serializer.serialize_struct($name, [$(stringify!($field)),*].len())?;
        $(shape.serialize_field(stringify!($field), &$value)?;)*
        shape.end()
    }};
}
pub(crate) use shape;

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, period) = match self.period() {
            Period::Every(period) => ("rate", Some(period)),
            Period::CalendarHour => ("hourly_quota", None),
            Period::CalendarDay => ("daily_quota", None),
            Period::CalendarWeek => ("weekly_quota", None),
            Period::CalendarMonth => ("monthly_quota", None),
            Period::CalendarYear => ("yearly_quota", None),
            Period::Session(length) => ("session", Some(length)),
            Period::Balance => ("balance", None),
            Period::Concurrent => ("concurrent", None),
            Period::Unlimited => ("unlimited", None),
        };
        let has_amount = !matches!(self.period(), Period::Unlimited | Period::Balance);
        shape!(serializer, "Limit" {
            name: self.name(),
            kind: kind,
            amount: has_amount.then(|| self.amount()),
            capacity: has_amount.then(|| self.capacity()),
            period_seconds: period.map(|period| period.as_secs_f64()),
            unit: self.unit_name(),
            shadow: self.is_shadow(),
            pooled: self.is_pooled(),
            time_zone: self.time_zone_name(),
            fallback: self.fallback_name(),
            alerts: self.alerts(),
            penalty_seconds: self.penalty_time().map(|time| time.as_secs_f64()),
            free: self.allows_free_calls(),
            until: self.expires_at().map(stamp),
            text: format_args!("{self}"),
        })
    }
}

/// From its text, or from what it is serialized as, of which only `text` is read.
impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a limit such as \"rpm=100/min\", or an object with that as its `text`")]
        enum Written {
            Text(String),
            Object { text: String },
        }
        let (Written::Text(text) | Written::Object { text }) = Written::deserialize(deserializer)?;
        text.parse().map_err(D::Error::custom)
    }
}

impl Serialize for LimitSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::EntityResource => "entity_resource",
            Self::Entity => "entity",
            Self::TierResource => "tier_resource",
            Self::Tier => "tier",
            Self::ChargeTier => "charge_tier",
            Self::Charge => "charge",
            Self::Resource => "resource",
            Self::System => "system",
            Self::Default => "default",
        })
    }
}

impl Serialize for LimitStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        shape!(serializer, "LimitStatus" {
            entity: self.entity(),
            resource: self.resource(),
            limit: self.limit(),
            source: self.source(),
            remaining: self.remaining(),
            debt: self.debt(),
            penalized: self.is_penalized(),
            wait_seconds: self.wait().map(|wait| wait.as_secs_f64()),
            full_in_seconds: self.full_in().as_secs_f64(),
            shards: self.shards(),
            holders: self.holders(),
        })
    }
}

impl Serialize for PermitHolder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        shape!(serializer, "PermitHolder" {
            node: self.node(),
            permits: self.permits(),
        })
    }
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        shape!(serializer, "Usage" {
            start: stamp(self.start()),
            entity: self.entity(),
            resource: self.resource(),
            requests: self.requests(),
            refusals: self.refusals(),
            units: self.units(),
        })
    }
}
