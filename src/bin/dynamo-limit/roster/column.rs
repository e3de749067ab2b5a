//! The columns of the file: their headings, and the field that each one holds.

use tower_dynamo_limit::admin::{Entity, EntityFields};

use super::cell::{decode, encode, suspicion};

const METADATA: &str = "metadata.";
const LONGEST_QUOTE: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Column {
    Id,
    ApiKey,
    Parent,
    Name,
    Tier,
    Cascade,
    TimeZone,
    BillingDay,
    BillingMonth,
    Metadata(String),
}

/// In the order of an export, which has no API key.
pub(super) const FIXED: [(Column, &str); 9] = [
    (Column::Id, "id"),
    (Column::ApiKey, "api_key"),
    (Column::Parent, "parent"),
    (Column::Name, "name"),
    (Column::Tier, "tier"),
    (Column::Cascade, "cascade"),
    (Column::TimeZone, "time_zone"),
    (Column::BillingDay, "billing_day"),
    (Column::BillingMonth, "billing_month"),
];

impl Column {
    /// Letter case, spaces, hyphens and underscores make no difference, except in a key of the metadata.
    pub(super) fn named(heading: &str) -> Option<Self> {
        let heading = decode(heading.trim())?;
        if let Some((prefix, key)) = heading.split_at_checked(METADATA.len()).filter(|(_, key)| !key.is_empty())
            && prefix.eq_ignore_ascii_case(METADATA)
        {
            // If the start has changed case, so has the key.
            return Some(Self::Metadata(if prefix == METADATA { key.into() } else { key.to_lowercase() }));
        }
        let letters = |text: &str| text.replace([' ', '_', '-'], "").to_ascii_lowercase();
        match letters(&heading).as_str() {
            "entity" | "entityid" => Some(Self::Id),
            "parentid" => Some(Self::Parent),
            written => FIXED.into_iter().find(|(_, name)| letters(name) == written).map(|(column, _)| column),
        }
    }

    pub(super) fn heading(&self) -> String {
        match self {
            Self::Metadata(key) => encode(&format!("{METADATA}{key}")),
            _ => FIXED.iter().find(|(column, _)| column == self).map(|(_, name)| *name).unwrap_or_default().into(),
        }
    }

    pub(super) fn cell_of(&self, entity: &Entity) -> String {
        let text = match self {
            Self::Id => Some(entity.id()),
            Self::ApiKey => None,
            Self::Parent => entity.parent(),
            Self::Name => entity.name(),
            Self::Tier => entity.tier(),
            Self::TimeZone => entity.time_zone(),
            Self::Metadata(key) => entity.metadata().get(key).map(String::as_str),
            Self::Cascade => return entity.cascades().to_string(),
            Self::BillingDay => return entity.billing_day().map(|day| day.to_string()).unwrap_or_default(),
            Self::BillingMonth => return entity.billing_month().map(|month| month.to_string()).unwrap_or_default(),
        };
        text.map(encode).unwrap_or_default()
    }

    /// Why `cell` cannot be in this column, if it cannot. It never quotes an API key.
    pub(super) fn fault(&self, cell: &str) -> Option<String> {
        let is_id = matches!(self, Self::Id | Self::ApiKey | Self::Parent);
        let fault = match self {
            _ if cell.is_empty() => return None,
            Self::Cascade if boolean(cell).is_none() => "is not true or false".into(),
            Self::BillingDay | Self::BillingMonth if number(cell).is_none() => "is not a whole number".into(),
            Self::Name | Self::Metadata(_) | Self::Tier | Self::Id | Self::ApiKey | Self::Parent => {
                match suspicion(cell, is_id) {
                    Some(suspicion) => format!("{suspicion}. If it is meant, put ' before it"),
                    None if is_id && cell.contains(char::is_control) => {
                        "has a line break or a control character".into()
                    }
                    None => return None,
                }
            }
            _ => return None,
        };
        let quoted = if *self == Self::ApiKey {
            "it".into()
        } else {
            format!("{:?}", &cell[..cell.floor_char_boundary(LONGEST_QUOTE)])
        };
        Some(format!("{}: {quoted} {fault}", self.heading()))
    }

    /// For a cell that has no [`fault`](Self::fault).
    pub(super) fn set(&self, fields: EntityFields, cell: &str) -> EntityFields {
        match (self, decode(cell)) {
            (Self::Id | Self::ApiKey, _) => fields,
            (Self::Name, name) => fields.name(name.unwrap_or_default()),
            (Self::Cascade, _) => fields.cascade(boolean(cell).unwrap_or(true)),
            (Self::Parent, parent) => parent.into_iter().fold(fields.no_parent(), EntityFields::parent),
            (Self::Tier, tier) => tier.into_iter().fold(fields.no_tier(), EntityFields::tier),
            (Self::TimeZone, zone) => zone.into_iter().fold(fields.no_time_zone(), EntityFields::time_zone),
            (Self::BillingDay, _) => number(cell).into_iter().fold(fields.no_billing_day(), EntityFields::billing_day),
            (Self::BillingMonth, _) => {
                number(cell).into_iter().fold(fields.no_billing_month(), EntityFields::billing_month)
            }
            (Self::Metadata(key), Some(value)) => fields.metadata(key, value),
            (Self::Metadata(key), None) => fields.remove_metadata(key),
        }
    }
}

fn boolean(cell: &str) -> Option<bool> {
    match cell.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" => Some(true),
        "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// A cell that is formatted with decimals is saved as `15.0` or `15,00`.
fn number(cell: &str) -> Option<u32> {
    let (whole, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, ""));
    whole.parse().ok().filter(|_| ["", "0", "00"].contains(&fraction))
}
