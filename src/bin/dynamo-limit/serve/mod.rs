//! `serve`: the limiter behind a port, for other languages and for proxies. `docs/server.md` is its manual.
//!
//! A request passes `connections`, which holds the caps on clients, and then `routes`, which checks the secret and
//! reads the body. Behind those are the three doors: `json`, `auth` and `envoy`.

mod arguments;
mod auth;
mod connections;
mod envoy;
mod json;
mod life;
mod problem;
mod routes;
mod secret;
mod telemetry;

pub(crate) use arguments::Arguments;
pub(crate) use life::run;
