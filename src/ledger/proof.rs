//! What makes the write of a debt safe to send twice.
//!
//! A payment leaves a number of its own, its *proof*, in one of a shard's slots. A number never comes back to a slot
//! that it has left, so a write that requires the slot to hold what the payer saw there is applied at most once.

use super::time::{Nanos, SECOND};

/// A number is the second in which it was made, and then six random digits.
const RANDOM_PART: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Proof {
    pub(crate) slot: u8,
    pub(crate) number: u64,
}

/// What a payment's write requires of its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precondition {
    /// It holds this number, or with `None` it is empty.
    Holds(Option<u64>),
    /// It does not hold the payment's own proof.
    Unpaid,
}

impl Proof {
    /// They take about 240 bytes of an item, which is billed by the kilobyte.
    pub(crate) const SLOTS: u8 = 20;

    pub(super) fn new(slot: u8, now: Nanos, random: u64) -> Self {
        Self { slot, number: (now / SECOND).unsigned_abs() * RANDOM_PART + random % RANDOM_PART }
    }

    pub(super) fn made_at(self) -> Nanos {
        Nanos::try_from(self.number / RANDOM_PART).unwrap_or(Nanos::MAX).saturating_mul(SECOND)
    }

    /// The number that `proofs` have in this one's slot.
    pub(super) fn occupant(self, proofs: &[Self]) -> Option<u64> {
        proofs.iter().find(|stored| stored.slot == self.slot).map(|stored| stored.number)
    }
}
