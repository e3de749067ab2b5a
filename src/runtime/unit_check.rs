//! Noticing a limit that counts 1 for each request, because its unit is not quite the one that the request has a cost
//! in.

use super::log_pace::LogPace;
use crate::model::{Id, Limit};

#[derive(Debug, Default)]
pub(super) struct UnitCheck(LogPace);

impl UnitCheck {
    /// For a `limit` of `entity` that was charged 1, by a request that has a cost in each of the units `costed`.
    pub(super) fn check<'a>(&self, entity: &Id, limit: &Limit, mut costed: impl Iterator<Item = &'a str> + Clone) {
        if costed.clone().all(|unit| unit != limit.unit_name())
            && let Some(unit) = costed.find(|unit| limit.seems_meant_for(unit))
            && self.0.count().is_some()
        {
            tracing::warn!(
                ?entity,
                limit = limit.name(),
                limit_unit = limit.unit_name(),
                charge_unit = ?unit,
                "a limit is charged 1 for each request, since its unit is not the one that the request has a cost in"
            );
        }
    }
}
