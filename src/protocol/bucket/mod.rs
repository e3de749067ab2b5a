//! The protocol of one bucket, with no I/O and no clock: time and replies go in, and steps come out.
//!
//! A limit's state is one number, its *level*. For a rate it is the time at which the bucket is full again; for a
//! quota, the units used. A claim raises the level, and the stretch that it covers is a *slice* that belongs to the
//! claimant alone. Slices never overlap, which is why a fleet cannot admit more than the limit.
//!
//! On one of N shards a unit is N times longer, so a level means the same on every shard. A *weight* is a length
//! that does not depend on N: see [`Shard::weight`].

mod admit;
mod backoff;
mod claim;
mod debt;
mod demand;
mod describe;
mod fallback;
mod prefetch;
#[cfg(test)]
mod properties;
mod purse;
pub(crate) mod raise;
mod reply;
mod settle;
mod shard_map;
mod state;
mod step;
mod track;

pub(crate) use admit::{Answer, Ask, Balances, Outlook, Receipt};
pub(crate) use fallback::Alone;
pub(crate) use state::Bucket;
pub(crate) use step::{Claim, Context, Credit, Description, Form, Marking, Part, Refund, Step};
