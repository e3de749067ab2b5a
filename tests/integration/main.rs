//! The public API as an app uses it, with real servers and clients on loopback where the wire matters.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod auto_traits;
#[cfg(feature = "cli")]
mod cli;
mod endpoint;
mod layer;
mod layout;
mod memory;
