//! All that exactness rests on, in integers, with no I/O and no clock. Its few constants are lifetimes and caps on
//! size, each with its reason. `docs/how-it-works.md` has a glossary.
//!
//! # Why two nodes cannot spend one unit
//!
//! Each limit of a bucket is a [`Timeline`], on which a unit has a fixed length. The bucket's item in the table stores
//! one number for it, the *level*: everything below the level has been claimed.
//!
//! 1. **Claims never overlap.** A [`Debit`](debit::Debit) is a conditional write that moves the level up. The table
//!    applies the writes to an item one at a time, so the stretch that one covers, its [`Slice`](purse::Slice), is no
//!    other's. A *sweep* also gets the stretch that it skips, which the reply shows that nobody had claimed.
//! 2. **A claim that brings a slice stays under a ceiling.** For a quota that is its amount, and for a balance zero.
//!    For a rate it is one *window* ahead of now, which is the time that the rate's burst takes to refill.
//! 3. **Only a reply fills a purse.** [`Claim::deposit`] puts the slice in the node's [`Purse`](purse::Purse). A claim
//!    with no reply adds nothing, so doubt loses units and never makes them.
//! 4. **A request is admitted only with slices.** [`Receipt::draw`] and its short cut [`Draw::take`] move
//!    them out of the purse, and use no part of a rate's slice that lies before the request began.
//!
//! So the requests that begin and end in a span `T` hold separate slices between its start and one window after its
//! end, which is room for `burst + rate × T` units.
//!
//! # What else moves a level
//!
//! | Cause | Why it makes no units |
//! |---|---|
//! | A refund | A slice leaves the receipt before it enters the purse, and the purse before a [`Credit`] is sent. What has refilled by then is left out. |
//! | A debt, which is a true cost above the estimate | It only raises the level, and brings no slice. |
//! | A reshard | A unit is N times as long on one of N [shards](Shard). A [`Seal`] closes them to claims, and the next ones start from the [mean](Snapshot::successor) of their levels. |
//! | A raised burst | A used unit is never made shorter than the largest burst makes it. See [`Marks`]. |
//! | Removal, by a claim or by TTL | A level goes only long after it has stopped holding anything back. |
//! | A refund with no lease | It does make units: those that the app says were taken, up to what the table shows as used. |
//! | A reset, a top-up or a purchase | It does make units: those that the operator asked for, in one reshard. A node that sees a reset drops its older slices of that quota. |
//!
//! A credit or a reshard can leave the level below a slice that some node still holds, and that part of the timeline
//! can then be claimed again. The units add up, but may be spent closer together. `protocol` bounds that: it keeps
//! prefetches within [`Account::most_in_hand`], and soon sends back a refund that exceeds it.
//!
//! In an outage, [`LocalShares`] admits with no table, and stays apart from all of the above.
//!
//! # What it takes on trust
//!
//! - The times that it is given. Clocks that differ add `rate ×` their difference.
//! - `dynamo/bucket_writes.rs` sends each [`Form`] as it is described here. The SDK's retries are off, so none is sent
//!   twice.
//! - `protocol` deposits each reply once, caps each prefetch, never sends a credit again after an unclear result, and
//!   seals every shard before it asks for their successor.
//!
//! It trusts nothing that `strategy` chooses, which is the shard, how much to claim ahead, where the slice should
//! start, how much to sweep up before that, and the [`Guess`] of a form.
//!
//! # Reading order
//!
//! | For | Read |
//! |---|---|
//! | the argument above | `units`, `timeline`, `refill`, `rule`, `debit`, `purse`, `account`, `claim`, `receipt`, `draw`; `properties` tests it |
//! | when a quota's period ends | `schedule`, `periods` |
//! | what one node keeps | `node`, `shard_map`, `local_share` |
//! | its other writes | `credit`, `payment` with `proof` |
//! | leases that another node settles | `stored_lease` |
//! | limits on concurrency, which have an argument of their own | `permits` |
//! | reshards and raises | `shard`, `image`, `snapshot`, `marks`, `carried` |

mod account;
mod carried;
mod claim;
mod credit;
mod debit;
mod draw;
mod image;
mod local_share;
mod marks;
mod node;
mod payment;
mod periods;
mod permits;
mod proof;
#[cfg(test)]
mod properties;
mod purse;
mod receipt;
mod refill;
mod rule;
mod schedule;
mod shard;
mod shard_map;
mod snapshot;
mod stored_lease;
pub(crate) mod time;
mod timeline;
mod units;

pub(crate) use account::Account;
pub(crate) use carried::{Carried, Lineage, Raise, Spending};
pub(crate) use claim::{Claim, Order, Part, Purpose};
pub(crate) use credit::{Credit, CreditPart};
pub(crate) use debit::{Form, Guess};
pub(crate) use draw::Draw;
pub(crate) use image::{Checkpoint, Edit, Heat, Image, Seal, Written};
pub(crate) use local_share::LocalShares;
pub(crate) use marks::{Mark, Marking, Marks};
pub(crate) use node::{Ledger, Need, Verdict};
pub(crate) use permits::{Holding, LONGEST_TOKEN_LIFE, PartImage, PermitWrite, Stake, part_count};
pub(crate) use proof::{Precondition, Proof};
pub(crate) use receipt::{Alone, Balances, Receipt};
pub(crate) use rule::{Costs, Plan, Rule};
pub(crate) use shard::{Layout, Past, Shard};
pub(crate) use snapshot::Snapshot;
pub(crate) use stored_lease::{StoredBucket, StoredLease, StoredRule, StoredSlice};
pub(crate) use timeline::{ByTimeline, Levels, Timeline, time_to_give};
pub(crate) use units::{Length, Level, MOST_SHIFT, Weight};
