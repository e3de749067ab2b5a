//! The door for JSON over HTTP. `../openapi.json` describes it.

mod admission;
mod handlers;
mod requests;

pub(super) use handlers::routes;
