//! Everything that knows DynamoDB: keys, items, expressions and errors. No other module uses the SDK.
//!
//! Each call here is one attempt. Deadlines and retries belong to the caller, since only it knows what may be sent
//! twice. `docs/table-format.md` describes the items.

mod audit_item;
mod bucket_item;
mod bucket_writes;
mod causes;
mod clock;
mod credentials;
mod entry_item;
mod expression;
mod failure;
mod keys;
mod lease_item;
mod limit_text;
mod listing;
#[cfg(feature = "local")]
mod local;
mod notes_item;
mod permits_item;
mod policy_item;
mod probe;
#[cfg(test)]
mod properties;
mod record;
mod remains;
mod store;
mod table;
mod terms_item;
mod timer_item;
mod transaction;
mod usage_item;
mod values;

pub(crate) use aws_sdk_dynamodb::Client;
pub(crate) use clock::Clock;
pub(crate) use keys::{Key, Keys};
pub(crate) use listing::{Cursor, Found, Listing};
#[cfg(feature = "local")]
pub use local::LocalTable;
#[cfg(feature = "local")]
pub(crate) use local::local_client;
pub(crate) use notes_item::NOTES_COPIES;
pub(crate) use probe::Probe;
pub(crate) use record::Record;
pub(crate) use remains::Remnant;
pub(crate) use store::{MOST_KEYS, Store, client_from_env};
pub(crate) use table::SetUp;
pub(crate) use transaction::{Committed, MOST_PARTS, Write};
pub(crate) use usage_item::{LAST_HOUR, USAGE_PARTS};
