//! What an operator does: entities, stored limits, resets and top-ups, and the audit trail.

mod adjust;
mod audit;
mod change;
mod entities;
mod fields;
mod handle;
mod limits;
mod standing;
mod tree;

pub use fields::EntityFields;
pub use handle::Admin;
pub use standing::Standing;

pub use crate::model::{Action, AuditRecord, Entity, Scope, StoredPolicy};
