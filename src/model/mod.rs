//! The words of the domain: limits, charges, and the answers to them. Nothing here does any work.

#[cfg(test)]
pub(crate) mod arbitrary;
mod audit;
mod charge;
mod entity;
mod error;
mod event;
mod failure;
mod failure_mode;
mod id;
mod limit;
mod limit_parse;
mod policy;
mod rejection;
mod scope;
mod status;
mod unit_costs;
mod usage;

pub(crate) use audit::Operation;
pub use audit::{Action, AuditRecord};
pub use charge::Charge;
pub(crate) use charge::{Item, Paid};
pub use entity::Entity;
pub(crate) use entity::Entry;
pub use error::{Error, ErrorKind};
pub(crate) use event::Observer;
pub use event::{CallOutcome, Event};
pub(crate) use failure::{Class, Failure, Throttle};
pub use failure_mode::FailureMode;
pub(crate) use id::{BucketId, Id};
pub(crate) use limit::{LONGEST_NAME, MOST_LIMITS, validate_limits};
pub use limit::{Limit, Period};
pub use policy::Access;
pub(crate) use policy::{Ancestry, MOST_DEPTH, Policy};
pub use rejection::{Rejection, RejectionKind};
pub use scope::{Scope, StoredPolicy};
pub(crate) use status::{Balance, Reading, Readings};
pub use status::{LimitSource, LimitStatus};
pub(crate) use unit_costs::UnitCosts;
pub use usage::Usage;
pub(crate) use usage::{Counts, UsageKey};
