//! How the limits of one bucket's levels merge.

use std::sync::Arc;

use super::units::{lacks_unit, names_unit};
use crate::ledger::{Plan, Rule};
use crate::model::{Error, Limit, LimitSource, MOST_LIMITS};

/// The limits in force on one bucket. A plan with no rule is `None`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plans {
    pub(crate) enforced: Option<Arc<Plan>>,
    pub(crate) shadow: Option<Arc<Plan>>,
    lenders: Option<Arc<[Limit]>>,
}

impl Plans {
    /// The limits that can lend their units to other buckets. One that is lifted here still says what its name counts.
    pub(crate) fn lenders(&self) -> &[Limit] {
        self.lenders.as_deref().unwrap_or_default()
    }
}

/// Merges by name, and a later level wins. Of the winners it keeps those whose level `applies`.
pub(crate) fn merge(levels: &[(&[Limit], LimitSource)], applies: impl Fn(LimitSource) -> bool) -> Result<Plans, Error> {
    let mut merged: Vec<(Limit, LimitSource)> = Vec::new();
    for &(limits, source) in levels {
        for limit in limits {
            match merged.iter_mut().find(|(earlier, _)| earlier.name() == limit.name()) {
                // An operator who raises `tpm` and names no unit still means tokens.
                Some(entry) if lacks_unit(limit, source) => *entry = (limit.clone().unit(entry.0.unit_name()), source),
                Some(entry) => *entry = (limit.clone(), source),
                None => merged.push((limit.clone(), source)),
            }
        }
    }
    let plan = |shadow: bool| {
        let chosen = merged.iter().filter(|(limit, source)| limit.is_shadow() == shadow && applies(*source));
        let rules: Vec<_> = chosen.filter_map(|(limit, source)| Rule::new(limit.clone(), *source)).collect();
        if rules.len() > MOST_LIMITS {
            return Err(Error::invalid(format!("{} limits apply to a bucket, which takes at most 32", rules.len())));
        }
        Ok((!rules.is_empty()).then(|| Arc::new(Plan { rules })))
    };
    let lenders: Vec<_> = merged.iter().map(|(limit, _)| limit).filter(|limit| names_unit(limit)).cloned().collect();
    let lenders = (!lenders.is_empty()).then(|| lenders.into());
    Ok(Plans { enforced: plan(false)?, shadow: plan(true)?, lenders })
}
