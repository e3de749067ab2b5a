//! Which limits apply to a bucket, and where each came from.

use std::sync::Arc;

use super::units::{lacks_unit, names_unit};
use crate::ledger::{Plan, Rule};
use crate::model::{Access, Error, Limit, LimitSource, MOST_LIMITS, Policy, validate_limits};

/// Why a bucket is charged.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role<'a> {
    /// The charge names it, and brings these limits.
    Named(&'a [Limit]),
    /// A cascade reaches it, so only the limits stored on its entity apply.
    Ancestor,
}

/// What a request is held to on one bucket. A plan with no rule is `None`.
#[derive(Clone, Debug)]
pub(crate) struct InForce {
    pub(crate) access: Access,
    pub(crate) enforced: Option<Arc<Plan>>,
    pub(crate) shadow: Option<Arc<Plan>>,
    lenders: Option<Arc<[Limit]>>,
}

impl InForce {
    /// The limits that can lend their units to other buckets. One that is lifted here still says what its name counts.
    pub(crate) fn lenders(&self) -> &[Limit] {
        self.lenders.as_deref().unwrap_or_default()
    }
}

/// Merges the limits in code with those `stored` at the scopes of [`Scope::over`](crate::model::Scope::over). Requests
/// and an operator's status both go by this, so they cannot disagree.
pub(crate) fn in_force(defaults: &[Limit], stored: [&Policy; 4], role: Role<'_>) -> Result<InForce, Error> {
    let [system, resource, entity, entity_resource] = stored;
    let (of_charge, is_named) = match role {
        Role::Named(limits) => (limits, true),
        Role::Ancestor => (&[][..], false),
    };
    validate_limits(of_charge)?;
    let merged = merge(&[
        (defaults, LimitSource::Default),
        (&system.limits, LimitSource::System),
        (&resource.limits, LimitSource::Resource),
        (of_charge, LimitSource::Charge),
        (&entity.limits, LimitSource::Entity),
        (&entity_resource.limits, LimitSource::EntityResource),
    ]);

    let (mut enforced, mut shadow, mut lenders) = (Vec::new(), Vec::new(), Vec::new());
    for (limit, source) in merged {
        if names_unit(&limit) {
            lenders.push(limit.clone());
        }
        if is_named || matches!(source, LimitSource::Entity | LimitSource::EntityResource) {
            let rules = if limit.is_shadow() { &mut shadow } else { &mut enforced };
            rules.extend(Rule::new(limit, source));
        }
    }
    Ok(InForce {
        access: stored.iter().fold(Access::Limited, |access, policy| access.and(policy.access)),
        enforced: plan(enforced)?,
        shadow: plan(shadow)?,
        lenders: (!lenders.is_empty()).then(|| lenders.into()),
    })
}

/// Merges by name, and a later source wins.
fn merge(sources: &[(&[Limit], LimitSource)]) -> Vec<(Limit, LimitSource)> {
    let mut merged: Vec<(Limit, LimitSource)> = Vec::new();
    for &(limits, source) in sources {
        for limit in limits {
            match merged.iter_mut().find(|(earlier, _)| earlier.name() == limit.name()) {
                // An operator who raises `tpm` and names no unit still means tokens.
                Some(entry) if lacks_unit(limit, source) => *entry = (limit.clone().unit(entry.0.unit_name()), source),
                Some(entry) => *entry = (limit.clone(), source),
                None => merged.push((limit.clone(), source)),
            }
        }
    }
    merged
}

fn plan(rules: Vec<Rule>) -> Result<Option<Arc<Plan>>, Error> {
    if rules.len() > MOST_LIMITS {
        return Err(Error::invalid(format!("{} limits apply to a bucket, which takes at most 32", rules.len())));
    }
    Ok((!rules.is_empty()).then(|| Arc::new(Plan { rules })))
}
