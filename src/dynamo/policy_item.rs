//! The items that hold what an operator has set.

use super::Record;
use super::record::as_text;
use crate::model::Failure;
use crate::model::{Access, Ancestry, Id, MOST_DEPTH, Policy};

pub(super) const ACCESS: &str = "access";
pub(super) const PARENT: &str = "parent";
pub(super) const CASCADE: &str = "cascade";
pub(super) const FURTHER_ANCESTORS: &str = "elders";

impl Record {
    /// An absent item is the policy that sets nothing.
    pub(crate) fn policy(&self) -> Result<Policy, Failure> {
        self.check_format()?;
        let access = match self.text(ACCESS)? {
            None => Access::Limited,
            Some("disabled") => Access::Disabled,
            Some("exempt") => Access::Exempt,
            Some(_) => return Err(self.corrupt(ACCESS)),
        };
        Ok(Policy { limits: self.limits()?, access })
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
