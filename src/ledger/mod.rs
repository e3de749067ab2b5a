//! All that exactness rests on, in integers, with no tuning, I/O or clock.
//!
//! # Why two nodes cannot spend one unit
//!
//! Each limit of a bucket is a [`Timeline`], on which a unit has a fixed length. The table stores one number for it, the
//! *level*: everything below the level has been claimed.
//!
//! 1. **Claims never overlap.** A [`Debit`](debit::Debit) is a conditional write that moves the level up. The table applies the writes
//!    to an item one at a time, so the stretch that one of them covers, its [`Slice`](purse::Slice), is no other's.
//! 2. **Claims stay under a ceiling.** For a quota that is its amount. For a rate it is one window ahead of now.
//! 3. **Only a reply makes a slice.** [`Claim::deposit`] puts it in the node's [`Purse`](purse::Purse). A claim with no
//!    reply makes none, so doubt loses units and never makes them.
//! 4. **A request is admitted only with slices.** [`Receipt::draw`] moves them out of the purse, and uses no part of a
//!    rate's slice that lies before the request began.
//!
//! So the requests of a span `T` hold separate slices between its start and one window after its end, which is room for
//! `burst + rate × T` units.
//!
//! # What else moves a level
//!
//! | Cause | Why it makes no units |
//! |---|---|
//! | A refund | A slice leaves the receipt before it enters the purse, and the purse before a [`Credit`] is sent. What has refilled is left out. |
//! | A debt | It only raises the level, and its [`Proof`] keeps it from doing so twice. |
//! | A reshard | A unit is N times as long on one of N [shards](Shard). Sealed shards take no claim, and the next ones start from the [mean](Snapshot::successor) of their levels. |
//! | A raised burst | A used unit is never made shorter than the largest burst makes it. See [`Marks`]. |
//!
//! A refund or a reshard can leave the level below a slice that some node still holds. [`Account::may_prefetch`] caps
//! what a node holds beyond its requests' needs, and with it that allowance.
//!
//! # Reading order
//!
//! `units`, `timeline`, `debit`, `purse`, `account` and `receipt` have the argument above. `claim`, `credit` and `payment`
//! are the three writes, and `shard`, `image` and `snapshot` the reshard. Only this folder can change a purse or a debt:
//! callers choose what to ask for, and a bad choice can only waste units or writes.

mod account;
mod carried;
mod claim;
mod credit;
mod debit;
mod image;
mod local_share;
mod marks;
mod node;
mod payment;
mod proof;
#[cfg(test)]
mod properties;
mod purse;
mod receipt;
mod rule;
mod shard;
mod shard_map;
mod snapshot;
pub(crate) mod time;
mod timeline;
mod units;

pub(crate) use account::Account;
pub(crate) use carried::{Carried, Lineage, Raise};
pub(crate) use claim::{Claim, Order, Part, Purpose};
pub(crate) use credit::{Credit, Refund};
pub(crate) use debit::{Form, Guess};
pub(crate) use image::{Checkpoint, Edit, Heat, Image, Seal, Written};
pub(crate) use local_share::{Alone, LocalShares};
pub(crate) use marks::{Mark, Marking, Marks};
pub(crate) use node::{Ledger, Need, Verdict};
pub(crate) use proof::{Precondition, Proof};
pub(crate) use receipt::{Balances, Receipt};
pub(crate) use rule::{Costs, Plan, Rule};
pub(crate) use shard::{Layout, Past, Shard};
pub(crate) use snapshot::Snapshot;
pub(crate) use timeline::{ByTimeline, Levels, Timeline, time_to_give};
pub(crate) use units::{Length, Level, MOST_SHIFT, Weight};
