//! `dynamo-limit serve`, as a process on loopback.

mod auth;
mod caps;
mod envoy;
mod json;
mod life;
mod openapi;
mod programs;
mod server;
