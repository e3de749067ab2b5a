//! The `dynamo-limit` binary, run as an operator runs it, against tables on loopback.

mod balances;
mod changes;
mod end_to_end;
mod expiry;
mod failures;
mod files;
mod guide;
mod harness;
mod import;
mod large;
mod mistakes;
mod permits;
mod pricing_files;
mod reports;
#[cfg(feature = "serve")]
mod serve;
mod table;
mod text;
mod tiers;
