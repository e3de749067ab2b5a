//! The arithmetic that exactness rests on, in integers, with no tuning, I/O or clock.

mod attr;
mod carried;
mod marks;
mod payment_id;
pub(crate) mod time;

pub(crate) use attr::{Attr, Level, Levels, Weight};
pub(crate) use carried::Carried;
pub(crate) use marks::{Mark, Marks, shrink};
pub(crate) use payment_id::PaymentId;
