//! The record of one administrative change.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use super::Scope;

/// Who changed what, and when. It is written in the same transaction as its change.
///
/// [`before`](Self::before) and [`after`](Self::after) hold the fields that changed, under these names:
///
/// | Field | Value |
/// |---|---|
/// | `limit.<name>` | the limit, as [`Limit`](crate::Limit) prints it |
/// | `access` | `disabled` or `exempt` |
/// | `manifest.<name>`, `manifest` | the manifest that manages that limit, or the access |
/// | `name`, `parent`, `cascade`, `metadata.<key>` | an entity's own |
/// | `tier`, `time_zone`, `billing_day`, `billing_month` | an entity's own |
/// | `limit.<name> until <time>`, `access until <time>` | a limit or an access that has an expiry |
/// | `manifest.(<field>)` | the manifest that manages one of the two rows above, or a tier |
/// | `exists` | `true` for a tier that is made or deleted |
/// | `remaining.<name>` | the units left just before a reset, a top-up or a change to a balance, and what it made of them |
/// | `items.buckets`, `items.balances`, `items.usage` | how many items a purge set out to delete |
/// | `unknown` | the names of a later release's attributes that were deleted with an entity |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditRecord {
    /// Random, and the same in each attempt to make the change.
    pub(crate) id: u64,
    pub(crate) at: SystemTime,
    pub(crate) actor: String,
    pub(crate) action: Action,
    /// The stored name of an [`Action::Other`].
    pub(crate) other_action: Option<String>,
    pub(crate) scope: Scope,
    pub(crate) before: BTreeMap<String, String>,
    pub(crate) after: BTreeMap<String, String>,
    pub(crate) operation: Option<Operation>,
}

/// What makes a reset or a top-up safe to ask for twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Operation {
    pub(crate) id: String,
    /// What was asked for, to tell a retry from a second use of the id.
    pub(crate) request: String,
}

/// The kind of an administrative change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// An entity was registered.
    CreateEntity,
    /// An entity's name, metadata, cascade, tier or calendar changed.
    UpdateEntity,
    /// An entity's parent changed.
    MoveEntity,
    /// An entity was deleted, with its stored limits.
    DeleteEntity,
    /// Limits were stored.
    SetLimits,
    /// Stored limits, or a tier, were deleted.
    DeleteLimits,
    /// A scope was disabled, made exempt, or limited again.
    SetAccess,
    /// A manifest was applied to a scope.
    Apply,
    /// A bucket was refilled.
    Reset,
    /// A bucket was given more units, or a balance was added to or taken from.
    TopUp,
    /// A kind of change that only a later release knows. [`AuditRecord::action_name`] says which.
    Other,
}

const NAMES: [(Action, &str); 10] = [
    (Action::CreateEntity, "create-entity"),
    (Action::UpdateEntity, "update-entity"),
    (Action::MoveEntity, "move-entity"),
    (Action::DeleteEntity, "delete-entity"),
    (Action::SetLimits, "set-limits"),
    (Action::DeleteLimits, "delete-limits"),
    (Action::SetAccess, "set-access"),
    (Action::Apply, "apply"),
    (Action::Reset, "reset"),
    (Action::TopUp, "top-up"),
];

impl Action {
    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.into_iter().find(|(_, known)| *known == name).map(|(action, _)| action)
    }

    fn name(self) -> &'static str {
        NAMES.into_iter().find(|(action, _)| *action == self).map_or("other", |(_, name)| name)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl AuditRecord {
    /// When the change was asked for.
    pub fn at(&self) -> SystemTime {
        self.at
    }

    /// Who asked for it, by their own account.
    pub fn actor(&self) -> &str {
        &self.actor
    }

    /// The kind of change.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The kind of change as the table names it, such as `set-limits`. It tells one [`Action::Other`] from another.
    pub fn action_name(&self) -> &str {
        self.other_action.as_deref().unwrap_or(self.action.name())
    }

    /// What it changed.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The old values of the fields that were changed or removed.
    pub fn before(&self) -> &BTreeMap<String, String> {
        &self.before
    }

    /// The new values of the fields that were changed or added.
    pub fn after(&self) -> &BTreeMap<String, String> {
        &self.after
    }

    /// The operation id of a reset or a top-up.
    pub fn operation_id(&self) -> Option<&str> {
        self.operation.as_ref().map(|operation| operation.id.as_str())
    }
}
