//! The TOML file of `limits plan`, `apply` and `export`.
//!
//! ```toml
//! name = "plans"
//!
//! [system]
//! limits.rpm = "100/min"
//!
//! [entities.acme.resources.gpt-4]
//! access = "exempt"
//! ```

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{Section, write};
