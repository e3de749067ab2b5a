//! Taking a charge's limit off the item once charges no longer carry it.
//!
//! Operators see the limits that are set in code only through the descriptions that claims leave. A claim corrects them,
//! but a drained bucket makes none, and that is just when an operator looks at it.

use compact_str::CompactString;

use super::admit::Ask;
use super::state::Bucket;
use super::step::{Context, Description, Purpose, Step};
use crate::ledger::Image;
use crate::model::LimitSource;

/// The limits that the last image describes as a charge's.
#[derive(Debug)]
pub(super) struct Described {
    names: Vec<CompactString>,
    /// Those of them that a request has been refused without.
    outdated: Vec<String>,
}

impl Described {
    pub(super) fn on(image: &Image) -> Option<Box<Self>> {
        let from_charges = image.described.iter().filter(|(_, source)| *source == LimitSource::Charge);
        let names: Vec<_> = from_charges.map(|(limit, _)| limit.name().into()).collect();
        (!names.is_empty()).then(|| Box::new(Self { names, outdated: Vec::new() }))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }
}

impl<T> Bucket<T> {
    pub(super) fn check_descriptions(&mut self, refused: &Ask) {
        let Some(described) = self.described.as_mut().filter(|described| described.outdated.is_empty()) else { return };
        for rule in &refused.plan.rules {
            let name = rule.limit.name();
            if Description::is_removed_by(rule.source) && described.has(name) {
                described.outdated.push(name.into());
            }
        }
    }

    pub(super) fn has_outdated_description(&self) -> bool {
        self.described.as_ref().is_some_and(|described| !described.outdated.is_empty())
    }

    /// A claim of nothing. It is tried once for each image, since no request depends on it.
    pub(super) fn describe_step(&mut self, cx: &Context) -> Option<Step> {
        let described = self.described.take_if(|described| !described.outdated.is_empty())?;
        let mut claim = self.claim(self.map.layout.shard(self.map.latest), &[], cx.now, Purpose::Describe, true, cx);
        claim.forgotten = described.outdated;
        Some(Step::Claim(vec![claim]))
    }
}
