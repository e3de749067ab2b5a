//! The items that hold what an operator has set.

use super::Record;
use super::record::as_text;
use crate::model::Failure;
use crate::model::{Access, Ancestry, Id, MOST_DEPTH, Policy};

pub(super) const ACCESS: &str = "access";
pub(super) const PARENT: &str = "parent";
pub(super) const CASCADE: &str = "cascade";
pub(super) const FURTHER_ANCESTORS: &str = "elders";

pub(super) fn parse_access(text: &str) -> Option<Access> {
    [Access::Limited, Access::Disabled, Access::Exempt].into_iter().find(|access| access.to_string() == text)
}

impl Record {
    /// An absent item is the policy that sets nothing.
    pub(crate) fn policy(&self) -> Result<Policy, Failure> {
        self.check_format()?;
        Ok(Policy { access: self.access()?, limits: self.limits()?, ..Policy::default() })
    }

    /// It is absent when limits apply.
    pub(super) fn access(&self) -> Result<Access, Failure> {
        let access =
            self.get(ACCESS, |value| parse_access(as_text(value)?).filter(|access| *access != Access::Limited))?;
        Ok(access.unwrap_or_default())
    }

    /// Whom an entity's item says to charge as well, if its cascade is on.
    pub(crate) fn ancestry(&self) -> Result<Option<Ancestry>, Failure> {
        let cascades = self.get(CASCADE, |value| value.as_bool().ok().copied())?.unwrap_or(false);
        let Some(parent) = self.text(PARENT)?.filter(|_| cascades) else { return Ok(None) };
        let id = |text: &str| Id::is_storable(text).then(|| Id::stored(text));
        let further = self.get(FURTHER_ANCESTORS, |value| {
            value.as_l().ok()?.iter().take(MOST_DEPTH).map(|ancestor| id(as_text(ancestor)?)).collect()
        })?;
        let parent = id(parent).ok_or_else(|| self.corrupt(PARENT))?;
        Ok(Some(Ancestry { parent, further: further.unwrap_or_default() }))
    }
}
