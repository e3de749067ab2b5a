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

use crate::output::text::escaped;

/// A key as TOML spells it.
fn key(text: &str) -> String {
    let is_bare = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { text.into() } else { string(text) }
}

/// The `toml` crate leaves some control characters as they are, and an export may be printed to a terminal.
fn string(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped(&text, |character| format!("\\U{:08X}", u32::from(character))))
}
