//! The arithmetic that exactness rests on, in integers, with no tuning, I/O or clock.

mod attr;
mod carried;
mod marks;
mod proof;
pub(crate) mod time;

pub(crate) use attr::{Attr, Level, Levels, Weight};
pub(crate) use carried::{Carried, Lineage};
pub(crate) use marks::{Mark, Marks, shrink};
pub(crate) use proof::{Precondition, Proof};
