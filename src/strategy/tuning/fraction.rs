//! A share, in integers.

/// A numerator and a denominator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction(pub(super) i64, pub(super) i64);

impl Fraction {
    pub(crate) const fn of(self, whole: i64) -> i64 {
        whole.saturating_mul(self.0) / self.1
    }

    /// To the nearest thousandth.
    pub(crate) fn from_share(share: f64) -> Self {
        Self((share * 1_000.0).round() as i64, 1_000)
    }

    pub(crate) const fn is_zero(self) -> bool {
        self.0 == 0
    }
}
