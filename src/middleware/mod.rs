//! The Tower layer: charge a request, answer a refusal, and settle when the response has ended.

mod body;
mod config;
mod extraction;
mod future;
mod grpc;
mod grpc_web;
mod handle;
mod headers;
mod holdback;
mod join;
mod layer;
mod lists;
mod memo;
mod outcome;
mod reply;
mod service;
mod stack;
mod upgrade;
mod window;

pub use body::ResponseBody;
pub use extraction::Extraction;
pub use future::ResponseFuture;
pub use handle::LeaseHandle;
pub use headers::HeaderStyle;
pub use layer::RateLimitLayer;
pub use outcome::Outcome;
pub use service::RateLimit;
