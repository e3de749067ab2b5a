//! The arithmetic that exactness rests on, in integers, with no tuning, I/O or clock.

mod attr;
mod carried;
mod heat;
mod image;
mod marks;
mod plan;
mod proof;
mod snapshot;
pub(crate) mod time;

pub(crate) use attr::{Attr, Level, Levels, Weight};
pub(crate) use carried::{Carried, Lineage};
pub(crate) use heat::{Checkpoint, Heat};
pub(crate) use image::{Edit, Image, Layout, MOST_SHIFT, Past, Seal, Shard, Written};
pub(crate) use marks::{Mark, Marks, shrink};
pub(crate) use plan::{Costs, Plan, Rule};
pub(crate) use proof::{Precondition, Proof};
pub(crate) use snapshot::Snapshot;
