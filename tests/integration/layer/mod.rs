//! The layer and the extractors.

mod fuzz;
mod grpc;
mod harness;
mod headers;
mod identity;
#[cfg(feature = "lambda")]
mod lambda;
mod refusals;
mod serverless;
mod settlement;
mod stacks;
