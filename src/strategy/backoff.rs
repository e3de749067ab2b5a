//! How long to pause before trying again.

use crate::ledger::time::Nanos;

/// The jitter is drawn in steps of this part of a pause.
const STEPS: Nanos = 1024;

/// Pauses that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Nanos,
    pub(crate) longest: Nanos,
}

impl Backoff {
    /// The pause after the failure of `attempt`, counted from zero. `random` takes up to half off it, so that those who
    /// failed together do not come back together.
    pub(crate) fn pause(self, attempt: u32, random: u64) -> Nanos {
        let whole = self.first.saturating_mul(Nanos::saturating_pow(2, attempt)).min(self.longest);
        let steps = STEPS / 2 + random.cast_signed().rem_euclid(STEPS / 2);
        whole.saturating_mul(steps) / STEPS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_the_longest_with_up_to_half_taken_off() {
        let backoff = Backoff { first: 1024, longest: 4096 };
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|attempt| backoff.pause(attempt, 0)), [512, 1024, 2048, 2048, 2048]);
        assert_eq!(backoff.pause(0, u64::MAX), 1023);
    }
}
