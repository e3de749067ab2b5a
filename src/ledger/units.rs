//! Points and distances on a timeline: attoseconds for a rate, and units for a quota.
//!
//! In attoseconds, rounding a unit up costs 3 GB a second only a few bytes of it. No sum overflows, since a cost is
//! capped at [`Length::LONGEST_COST`], a debt at [`Length::DEEPEST_DEBT`] and what is read from an item at [`LARGEST`].
//!
//! They are aligned as 64-bit numbers. The alignment of `i128` would pad every bucket and every lease.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use super::time::{LONGEST, Nanos};

/// A bucket has `2^shift` shards, and so at most 1,024.
pub(crate) const MOST_SHIFT: u8 = 10;
const ATTOS_PER_NANO: u64 = 1_000_000_000;
/// Far beyond what a limiter writes, and small enough that a sum over all shards fits in `i128`.
const LARGEST: i128 = 10_i128.pow(33);

/// A point on one shard's timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(8))]
pub(crate) struct Level(i128);

/// A distance on one shard's timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(8))]
pub(crate) struct Length(i128);

/// What a length is worth on any shard: 1,024ths of the length on an unsharded bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(8))]
pub(crate) struct Weight(i128);

macro_rules! numbers {
    ($($unit:ident),*) => {$(
        impl $unit {
            pub(crate) const ZERO: Self = Self(0);

            pub(crate) const fn new(number: i128) -> Self {
                Self(number)
            }

            pub(crate) const fn get(self) -> i128 {
                self.0
            }
        }

        impl fmt::Display for $unit {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }
    )*};
}

macro_rules! operators {
    ($($left:ident $trait:ident::$method:ident $right:ident -> $output:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            fn $method(self, other: $right) -> $output {
                $output(self.0.$method(other.0))
            }
        }
    )*};
}

macro_rules! distances {
    ($($unit:ident),*) => {$(
        operators! { $unit Add::add $unit -> $unit; $unit Sub::sub $unit -> $unit; }

        impl $unit {
            pub(crate) fn is_positive(self) -> bool {
                self.0 > 0
            }

            /// What the same units take once their burst has gone `from` one `to` a larger, rounded down. Under any
            /// other burst it stays as it is.
            pub(super) fn shrunk(self, from: u64, to: u64) -> Self {
                if from >= to || self.0 <= 0 {
                    return self;
                }
                // In two parts, since the whole product can overflow.
                let (old, from, to) = (self.0.unsigned_abs(), u128::from(from), u128::from(to));
                Self((old / to * from + old % to * from / to).cast_signed())
            }
        }

        impl Mul<i128> for $unit {
            type Output = Self;

            fn mul(self, factor: i128) -> Self {
                Self(self.0.saturating_mul(factor))
            }
        }

        impl Div<i128> for $unit {
            type Output = Self;

            fn div(self, divisor: i128) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl AddAssign for $unit {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $unit {
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                all.fold(Self::ZERO, Add::add)
            }
        }
    )*};
}

numbers!(Level, Length, Weight);
distances!(Length, Weight);
operators! { Level Add::add Length -> Level; Level Sub::sub Length -> Level; Level Sub::sub Level -> Length; }

impl Level {
    pub(super) const MIN: Self = Self(i128::MIN);

    /// Where `time` lies on a rate's timeline.
    pub(crate) const fn at(time: Nanos) -> Self {
        Self(Length::of_time(time).0)
    }

    /// `None` for a number that no limiter can have written.
    pub(crate) fn stored(number: i128) -> Option<Self> {
        (-LARGEST..=LARGEST).contains(&number).then_some(Self(number))
    }

    /// The mean of `2^shift` levels. It is rounded up, which leaves less room.
    pub(super) fn mean(levels: impl Iterator<Item = Self>, shift: u8) -> Self {
        Self(-(-levels.map(Self::get).sum::<i128>() >> shift))
    }
}

impl Length {
    /// For a rate this is some 3,000 years.
    pub(super) const LONGEST_COST: Self = Self(10_i128.pow(29));
    /// Debts and top-ups stop adding up here, which is well inside DynamoDB's 38 digits.
    pub(super) const DEEPEST_DEBT: Self = Self(10_i128.pow(30));

    /// What a rate refills in `time`.
    pub(crate) const fn of_time(time: Nanos) -> Self {
        Self(time as i128 * ATTOS_PER_NANO as i128)
    }

    /// The time in which a rate refills it. It rounds up, and saturates.
    #[inline]
    pub(crate) fn time(self) -> Nanos {
        let nanos = match u64::try_from(self.0.max(0)) {
            // Waits are mostly short, and a 64-bit division by a constant is only a multiplication.
            Ok(attos) => attos.div_ceil(ATTOS_PER_NANO).into(),
            Err(_) => self.0.unsigned_abs().div_ceil(ATTOS_PER_NANO.into()),
        };
        Nanos::try_from(nanos).map_or(LONGEST, |nanos| nanos.min(LONGEST))
    }

    /// What it is worth on an unsharded bucket, or when every shard has it.
    pub(crate) const fn whole(self) -> Weight {
        Weight(self.0 << MOST_SHIFT)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    #[test]
    fn shrinking_never_overflows_or_grows(length in 0..10_i128.pow(36), from: u64, to: u64) {
        assert!((0..=length).contains(&Length(length).shrunk(from, to).get()));
    }

    #[test]
    fn a_length_takes_the_least_time_that_refills_it(length in 1..10_i128.pow(27)) {
        let time = Length(length).time();
        assert!(Length::of_time(time - 1).0 < length && length <= Length::of_time(time).0);
    }
}
