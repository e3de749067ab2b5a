//! Taking a charge's limit off the item once charges no longer carry it.
//!
//! Operators see the limits that are set in code only through the descriptions that claims leave. A claim corrects
//! them, but a drained bucket makes none, and that is just when an operator looks at it.

use thin_vec::ThinVec;

use super::ask::Ask;
use crate::ledger::Image;
use crate::model::LimitSource;

/// The limits that the last image describes as a charge's. Each has whether a request has been refused without it.
#[derive(Debug, Default)]
pub(super) struct Descriptions(ThinVec<(String, bool)>);

impl Descriptions {
    pub(super) fn on(image: &Image) -> Self {
        let from_charges = image.described.iter().filter(|(_, source)| *source == LimitSource::Charge);
        Self(from_charges.map(|(limit, _)| (limit.name().into(), false)).collect())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| known == name)
    }

    pub(super) fn check(&mut self, refused: &Ask) {
        for (name, is_outdated) in &mut self.0 {
            *is_outdated |=
                refused.rules().any(|(rule, _)| rule.limit.name() == name && rule.source.yields_to_charges());
        }
    }

    #[inline]
    pub(super) fn is_outdated(&self) -> bool {
        self.0.iter().any(|(_, is_outdated)| *is_outdated)
    }

    /// The names to remove. That is tried once for each image, since no request depends on it.
    pub(super) fn take_outdated(&mut self) -> Vec<String> {
        std::mem::take(&mut self.0).into_iter().filter_map(|(name, is_outdated)| is_outdated.then_some(name)).collect()
    }
}
