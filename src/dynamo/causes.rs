//! The attributes of a usage item that say why its refusals were made, and in which minutes.

use std::hash::Hasher;

use aws_sdk_dynamodb::types::AttributeValue;
use fnv::FnvHasher;

use super::Record;
use super::expression::Expression;
use super::record::{as_text, parse_number, text};
use crate::model::{Cause, Id, LimitSource, Obstacle, Refused};

const CAUSE: &str = "f:";
const COUNT: &str = "fn:";
const MINUTES: &str = "fm:";
const DISABLED: &str = "disabled";
const SOURCES: [(LimitSource, &str); 9] = [
    (LimitSource::EntityResource, "entity_resource"),
    (LimitSource::Entity, "entity"),
    (LimitSource::TierResource, "tier_resource"),
    (LimitSource::Tier, "tier"),
    (LimitSource::ChargeTier, "charge_tier"),
    (LimitSource::Charge, "charge"),
    (LimitSource::Resource, "resource"),
    (LimitSource::System, "system"),
    (LimitSource::Default, "default"),
];

pub(super) fn add_cause(write: &mut Expression, Refused { cause, count, minutes }: &Refused) {
    let (words, mut hasher) = (words(cause), FnvHasher::default());
    match cause {
        Cause::Limit(obstacle) if !obstacle.is_in_cascade => hasher.write(obstacle.limit.name().as_bytes()),
        _ => hasher.write(words.join("\n").as_bytes()),
    }
    let id = format!("{:016x}", hasher.finish());
    let minutes = (0..60).filter(|minute| minutes >> minute & 1 == 1).map(|minute| minute.to_string());
    write.set(&format!("{CAUSE}{id}"), AttributeValue::L(words.into_iter().map(text).collect()));
    write.add(&format!("{COUNT}{id}"), count);
    write.add_value(&format!("{MINUTES}{id}"), AttributeValue::Ns(minutes.collect()));
}

fn words(cause: &Cause) -> Vec<String> {
    let Cause::Limit(obstacle) = cause else { return vec![DISABLED.into()] };
    let how = match obstacle {
        Obstacle { never_fits: true, .. } => "never_fits",
        Obstacle { is_penalized: true, .. } => "penalty",
        _ => "limited",
    };
    let source = SOURCES.iter().find(|(source, _)| *source == obstacle.source).map_or("", |(_, word)| word);
    let whose = if obstacle.is_in_cascade { "cascade" } else { "other" };
    let Obstacle { entity, resource, limit, .. } = obstacle;
    [how, &limit.to_string(), source, whose, entity.as_str(), resource.as_str()].map(String::from).into()
}

fn parse_cause(value: &AttributeValue) -> Option<Cause> {
    let words = value.as_l().ok()?.iter().map(as_text).collect::<Option<Vec<_>>>()?;
    let [how @ ("limited" | "never_fits" | "penalty"), limit, source, whose, entity, resource] = words[..] else {
        return (words == [DISABLED]).then_some(Cause::Disabled);
    };
    Some(Cause::Limit(Obstacle {
        entity: Id::stored(entity),
        resource: Id::stored(resource),
        limit: limit.parse().ok()?,
        source: SOURCES.iter().find(|(_, word)| *word == source)?.0,
        never_fits: how == "never_fits",
        is_penalized: how == "penalty",
        is_in_cascade: whose == "cascade",
    }))
}

impl Record {
    /// One that cannot be read is left out. Its refusals are still in the item's count, with no cause.
    pub(super) fn causes(&self) -> Vec<Refused> {
        let read = |(name, value): (&String, _)| {
            let id = name.strip_prefix(CAUSE)?;
            let minutes = self.0.get(&format!("{MINUTES}{id}"))?.as_ns().ok()?;
            let minutes = minutes.iter().filter_map(|minute| minute.parse::<u8>().ok()).filter(|minute| *minute < 60);
            Some(Refused {
                cause: parse_cause(value)?,
                count: parse_number(self.0.get(&format!("{COUNT}{id}"))?)?,
                minutes: minutes.fold(0, |all, minute| all | 1 << minute),
            })
        };
        self.0.iter().filter_map(read).collect()
    }
}
