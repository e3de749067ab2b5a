//! The items that hold the permits of limits on concurrency. All such limits of one bucket share them.

use super::expression::Expression;
use super::limit_text::attribute;
use super::record::{TTL, as_text, number, text};
use super::{Key, Keys, Record, Store};
use crate::ledger::time::seal_expiry;
use crate::ledger::{Holding, LONGEST_TOKEN_LIFE, PartImage, PermitWrite};
use crate::model::{BucketId, Failure, Limit, LimitSource};

impl Keys {
    pub(crate) fn permits(&self, permits: &BucketId, part: u16) -> Key {
        let (entity, part) = (permits.entity.as_str(), part.to_string());
        let pk = match (permits.limit_and_resource().1, permits.shadow) {
            (Some(resource), false) => self.partition(&["c", entity, resource, &part]),
            (Some(resource), true) => self.partition(&["ch", entity, resource, &part]),
            (None, false) => self.partition(&["cp", entity, &part]),
            (None, true) => self.partition(&["cph", entity, &part]),
        };
        Key { pk, sk: "permits".into() }
    }
}

impl Store {
    /// Gives the part as it then is, and whether the write was applied.
    pub(crate) async fn write_permits(
        &self,
        permits: &BucketId,
        change: &PermitWrite,
    ) -> Result<(PartImage, bool), Failure> {
        let (mut write, (limit, source)) = (Expression::upsert(), &change.limit);
        let (total, own) = (total_attribute(limit.name()), holding_attribute(limit.name(), change.holder));
        match &change.from {
            Some(from) => write.require_equal(&own, text(holding_text(from))),
            None => write.require_absent(&own),
        }
        match &change.to {
            Some(to) => write.set(&own, text(holding_text(to))),
            None => write.remove(&own),
        }
        for expired in &change.removed {
            let name = holding_attribute(limit.name(), expired.holder);
            write.require_equal(&name, text(holding_text(expired)));
            write.remove(&name);
        }
        write.add(&total, change.change());
        if let Some(capacity) = change.capacity {
            // An absent total is zero, and no write asks for more than the capacity.
            write.require_absent_or(&total, "<=", i128::from(capacity) - change.change());
        }
        let (description, value) = attribute(limit, *source);
        if source.needs_describing() {
            write.set(&description, value);
        } else if source.yields_to_charges() {
            write.remove(&description);
        }
        write.set(TTL, number(seal_expiry(change.now + LONGEST_TOKEN_LIFE)));

        let result = self.update(&self.keys.permits(permits, change.part), write).await?;
        let (Ok(record) | Err(record)) = &result;
        Ok((record.permits(limit.name())?, result.is_ok()))
    }
}

impl Record {
    /// The permits of the limit called `name`.
    pub(crate) fn permits(&self, name: &str) -> Result<PartImage, Failure> {
        self.check_format()?;
        let mut image =
            PartImage { total: self.number::<u32>(&total_attribute(name))?.unwrap_or(0).into(), holdings: Vec::new() };
        for (attribute, value) in &self.0 {
            let holder = attribute.split_once(' ').and_then(|(_, holder)| u32::from_str_radix(holder, 16).ok());
            // Another spelling of the number would name a different attribute.
            if let Some(holder) = holder.filter(|holder| holding_attribute(name, *holder) == *attribute) {
                image.holdings.push(
                    as_text(value).and_then(|text| holding(holder, text)).ok_or_else(|| self.corrupt(attribute))?,
                );
            }
        }
        image.holdings.sort_by_key(|holding| holding.holder);
        // A write that took the total below zero would make the item unreadable.
        if image.holdings.iter().map(|holding| u64::from(holding.count)).sum::<u64>() != image.total {
            return Err(self.corrupt(&total_attribute(name)));
        }
        Ok(image)
    }

    /// The limits on concurrency that apps have set in code.
    pub(crate) fn described_permits(&self) -> Result<Vec<(Limit, LimitSource)>, Failure> {
        self.check_format().map(|()| self.described())
    }
}

fn total_attribute(name: &str) -> String {
    format!("n:{name}")
}

fn holding_attribute(name: &str, holder: u32) -> String {
    format!("{name} {holder:x}")
}

fn holding_text(Holding { count, expiry, serial, node, .. }: &Holding) -> String {
    format!("{count} {expiry} {serial} {node}")
}

fn holding(holder: u32, text: &str) -> Option<Holding> {
    let mut words = text.splitn(4, ' ');
    let mut number = || words.next()?.parse().ok();
    let holding =
        Holding { holder, count: number()?, expiry: number()?, serial: number()?, node: words.next()?.into() };
    // Writes name a holding by its text.
    (holding_text(&holding) == text).then_some(holding)
}
