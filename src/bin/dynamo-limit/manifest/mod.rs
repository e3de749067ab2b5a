//! The TOML file of `limits plan`, `apply` and `export`.
//!
//! ```toml
//! name = "plans"
//!
//! [tiers.pro]
//! limits.rpm = "500/min"
//!
//! [entities.acme]
//! tier = "pro"
//!
//! [entities.acme.resources.gpt-4]
//! access = "exempt"
//! ```

mod field;
mod file;
mod read;
mod write;

pub(crate) use file::File;
pub(crate) use write::write;
