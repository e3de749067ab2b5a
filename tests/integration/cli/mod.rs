//! The `dynamo-limit` binary, run as an operator runs it, against tables on loopback.

mod changes;
mod end_to_end;
mod failures;
mod files;
mod harness;
mod reports;
mod table;
mod text;
