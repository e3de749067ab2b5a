//! The promise of exactness for a rate: no window of length `T` gets more than `burst + rate × T`.

use std::time::Duration;

use super::windows::{Entry, Weight, fullest, weight_of};
use super::{Account, Conditions, Fate, Span};

/// Weights are whole attoseconds, so their sums are off by a few.
const ROUNDING: Duration = Duration::from_nanos(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub(crate) amount: u64,
    pub(crate) period: Duration,
    pub(crate) burst: u64,
}

impl Rate {
    /// The time that an empty bucket takes to fill.
    pub(crate) fn window(self) -> Duration {
        Duration::from_nanos((self.period.as_nanos() * u128::from(self.burst)).div_ceil(self.amount.into()) as u64)
    }

    fn weigh(self, units: u64, amount: u64) -> Weight {
        weight_of(self.period) * Weight::from(units) / Weight::from(amount)
    }
}

/// Checks every window. The amount may vary between uses, as long as the burst varies with it.
///
/// An account with no refund, gift or reshard, on nodes with no skew, is allowed nothing beyond the limit.
pub(crate) fn check_rate(rate: Rate, account: &Account, conditions: Conditions) -> Result<(), String> {
    let Conditions { skew, delay, purses, ahead, is_troubled, .. } = conditions;
    let window = rate.weigh(rate.burst, rate.amount);
    // How long claimed units can be neither spent nor back in the table.
    let linger = if is_troubled { rate.window() } else { conditions.in_purse() + 2 * delay } + delay + skew;
    // What is given back during a span reaches the windows that overlap it, or start while older claims linger.
    let allowance = |during: Span, weight: Weight| Entry {
        began: during.ended + linger,
        ended: during.began,
        weight: -weight.max(0),
    };

    let (mut entries, claims) = (Vec::new(), certain_claims(account, linger));
    for used in &account.uses {
        let Span { began, ended } = used.acquire;
        let weight = rate.weigh(used.units, used.amount);
        match used.fate {
            // A window that holds the claim as well as its return gains nothing: the two entries cancel.
            Fate::Refused => continue,
            Fate::Abandoned | Fate::Degraded { .. } => {
                entries.push(Entry { began, ended: began, weight });
                entries.push(allowance(used.life().extended(linger), weight));
                continue;
            }
            Fate::Refunded { units, during } => {
                // What has refilled since the acquire must not come back a second time.
                let unrefilled = weight_of(ended + skew) + window - weight_of(during.began);
                let lands = Span { ended: during.ended + linger, ..during };
                entries.push(allowance(lands, rate.weigh(units, used.amount).min(unrefilled)));
            }
            // Debt on one shard does not hold back the others, and trouble can put off its write.
            Fate::Owed { units, during, .. } if account.reshards.is_empty() && !is_troubled => {
                let weight = rate.weigh(units, used.amount);
                let held_back = claims.iter().find(|claim| claim.began > during.ended + 2 * linger);
                entries.extend(held_back.map(|claim| Entry {
                    began: during.began - 2 * delay,
                    ended: claim.ended,
                    weight,
                }));
            }
            Fate::Owed { .. } | Fate::Kept => {}
        }
        entries.push(Entry { began, ended, weight });
    }
    for gift in &account.gifts {
        entries.push(allowance(gift.during, gift.units.map_or(window, |units| rate.weigh(units, rate.amount))));
    }

    // A window that was open before a return or a reshard holds the claims that filled the purses, and gains nothing.
    let in_purses = Weight::from(purses) * weight_of(ahead).max(window / 1_000);
    let allowed = |start: Duration| {
        let is_near = |at: &Duration| *at <= start + delay + skew && start <= *at + linger;
        let is_disturbed = account.reshards.iter().chain(&account.returns).any(is_near);
        weight_of(skew + ROUNDING) + if is_disturbed { in_purses } else { 0 }
    };
    match fullest(&entries, allowed) {
        Some(worst) if worst.surplus > window => {
            let excess = (worst.surplus - window) as f64 / rate.weigh(1, rate.amount) as f64;
            Err(format!("{excess:.3} units too many from {:?} to {:?}", worst.start, worst.end))
        }
        _ => Ok(()),
    }
}

/// The acquires that no refund can have served, and so had to claim from the table, in the order of their ends.
fn certain_claims(account: &Account, linger: Duration) -> Vec<Span> {
    let follows_refund = |acquire: Span| {
        account.uses.iter().any(|used| {
            matches!(used.fate, Fate::Refunded { during, .. }
                if during.began <= acquire.ended && acquire.began <= during.ended + linger)
        })
    };
    let spends = account.uses.iter().filter(|used| used.units > 0 && used.is_admitted());
    let mut claims: Vec<_> = spends.map(|used| used.acquire).filter(|acquire| !follows_refund(*acquire)).collect();
    claims.sort_by_key(|acquire| acquire.ended);
    claims
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oracle::Use;
    use crate::support::{ms, secs};

    const TEN_A_SECOND: Rate = Rate { amount: 10, period: secs(1), burst: 10 };

    fn instant(at_ms: u64) -> Span {
        Span { began: ms(at_ms), ended: ms(at_ms) }
    }

    fn holds(uses: &[(u64, u64, Fate)]) -> bool {
        let uses = uses.iter().map(|&(at_ms, units, fate)| Use::new(instant(at_ms), units, 10, fate));
        check_rate(TEN_A_SECOND, &Account { uses: uses.collect(), ..Account::default() }, Conditions::default()).is_ok()
    }

    #[test]
    fn a_unit_one_millisecond_early_is_too_many() {
        assert!(holds(&[(0, 10, Fate::Kept), (100, 1, Fate::Kept)]));
        assert!(!holds(&[(0, 10, Fate::Kept), (99, 1, Fate::Kept)]));
    }

    #[test]
    fn a_refund_is_allowed_once_and_only_until_it_has_refilled() {
        let refund = |at_ms| Fate::Refunded { units: 5, during: instant(at_ms) };
        assert!(holds(&[(0, 5, refund(0)), (0, 10, Fate::Kept)]));
        assert!(!holds(&[(0, 5, refund(0)), (0, 11, Fate::Kept)]));
        assert!(!holds(&[(0, 5, refund(1_000)), (1_000, 11, Fate::Kept)]));
    }

    #[test]
    fn debt_holds_back_later_acquires() {
        let debt = Fate::Owed { units: 20, during: instant(0), recorded: true };
        assert!(holds(&[(0, 10, debt), (2_100, 1, Fate::Kept)]));
        assert!(!holds(&[(0, 10, debt), (2_099, 1, Fate::Kept)]));
    }

    #[test]
    fn an_abandoned_acquire_adds_nothing_to_a_window_around_it() {
        assert!(holds(&[(0, 10, Fate::Kept), (0, 5, Fate::Abandoned)]));
        assert!(!holds(&[(0, 11, Fate::Kept), (0, 5, Fate::Abandoned)]));
    }
}
