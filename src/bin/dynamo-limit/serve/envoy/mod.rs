//! The door for Envoy's `envoy.service.ratelimit.v3`, with gRPC's health checks.

mod descriptor;
mod reply;
mod service;

pub(super) use service::routes;
