//! The id that makes the write of a debt safe to send twice.

use std::ops::RangeInclusive;

/// The low bits of a number count a payer's payments, and the high bits tell it from other payers.
const COUNT_BITS: u32 = 14;
const LAST_COUNT: u64 = (1 << COUNT_BITS) - 1;

/// A payment stores its `number` in one of a shard's slots, on the condition that the slot does not show it as made.
///
/// Invariant: a payer starts a payment only when its last is settled. So any later number of the same payer proves an
/// earlier one too, and a copy that the network delayed cannot be applied after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PaymentId {
    pub(crate) slot: u8,
    pub(crate) number: u64,
}

impl PaymentId {
    /// As many as leave an item with three limits under a kilobyte.
    pub(crate) const SLOTS: u8 = 24;

    /// The first id of a payer that is known by the random `payer`.
    pub(crate) fn first(slot: u8, payer: u32) -> Self {
        Self { slot, number: u64::from(payer) << COUNT_BITS }
    }

    /// `None` once the payer has run out of numbers.
    pub(crate) fn next(self) -> Option<Self> {
        (self.number & LAST_COUNT < LAST_COUNT).then_some(Self { number: self.number + 1, ..self })
    }

    /// The numbers in its slot that show this payment as made.
    pub(crate) fn proofs(self) -> RangeInclusive<u64> {
        self.number..=self.number | LAST_COUNT
    }

    pub(crate) fn is_proven_by(self, stored: Self) -> bool {
        self.slot == stored.slot && self.proofs().contains(&stored.number)
    }

    /// Whether `stored` is another payer's, in this one's slot.
    pub(crate) fn is_displaced_by(self, stored: Self) -> bool {
        self.slot == stored.slot && self.number >> COUNT_BITS != stored.number >> COUNT_BITS
    }
}
