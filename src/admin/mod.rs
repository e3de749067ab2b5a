//! What an operator does: entities, tiers, stored limits, resets, top-ups and balances, imports, reports, and the audit
//! trail.
//!
//! All of it is on [`Admin`], which [`RateLimiter::admin`](crate::RateLimiter::admin) gives.
//!
//! ```
//! # #[cfg(feature = "local")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use tower_dynamo_limit::admin::{EntityFields, Scope};
//! use tower_dynamo_limit::{Charge, Limit, RateLimiter};
//!
//! let limiter = RateLimiter::local().default_limits([Limit::per_minute("rpm", 100)]).build()?;
//! let admin = limiter.admin().actor("billing");
//! admin.create_entity("acme", EntityFields::new()).await?;
//! admin.create_entity("key-1", EntityFields::new().parent("acme")).await?;
//! admin.set_limits(Scope::entity("acme"), [Limit::monthly_quota("plan", 1000)]).await?;
//!
//! limiter.acquire(Charge::new("key-1", "api")).await?.commit().await?;
//! let standing = admin.status("key-1", "api").await?;
//! let plan = &standing.statuses()[1];
//! assert_eq!((plan.entity(), plan.remaining()), ("acme", 999));
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "local"))]
//! # fn main() {}
//! ```

mod adjust;
mod apply;
mod audit;
mod balances;
mod capacity;
mod change;
mod check;
mod entities;
mod explanation;
mod fields;
mod handle;
mod import;
mod inspection;
mod limits;
mod manifest;
mod progress;
mod removal;
mod review;
mod roster;
mod standing;
mod statement;
mod survey;
mod tiers;
mod top;
mod totals;
mod tree;
mod usage;
mod vocabulary;

pub use apply::Difference;
pub use capacity::{Capacity, CapacityTotal};
pub use check::TableCheck;
pub use entities::EntityPages;
pub use explanation::{Explanation, Refusals};
pub use fields::EntityFields;
pub use handle::Admin;
pub use manifest::Manifest;
pub use progress::Progress;
pub use removal::{Removal, RemovalPlan};
pub use review::Warning;
pub use roster::{ImportPlan, Roster, RowChange, RowFault};
pub use standing::Standing;
pub use statement::Statement;
pub use top::TopQuery;
pub use totals::UsageTotal;
pub use usage::UsageQuery;

// Public only for the CLI's `local` command.
#[cfg(feature = "local")]
#[doc(hidden)]
pub use crate::dynamo::LocalTable;
pub use crate::model::{Access, Action, AuditRecord, Entity, Scope, StoredPolicy, Usage};
