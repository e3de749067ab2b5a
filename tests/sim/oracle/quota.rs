//! The promise of exactness for a calendar quota: at no moment has a period given out more than its amount.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Account, Conditions, Fate, Span};

/// Numbers the periods of a calendar.
pub(crate) type Calendar = fn(Duration) -> u64;

/// Checks each period. An acquire that some node's clock could place in either of two periods counts in neither.
///
/// Each admission is held to the amount of its own use, so none is allowed while a cut leaves the quota overspent.
pub(crate) fn check_quota(period_of: Calendar, account: &Account, conditions: Conditions) -> Result<(), String> {
    let largest = account.uses.iter().map(|used| i128::from(used.amount)).max().unwrap_or(0);
    let periods: BTreeSet<_> = account.uses.iter().map(|used| period_of(used.acquire.began)).collect();
    for period in periods {
        let mut changes = Vec::new();
        for used in account.uses.iter().filter(|used| periods_of(period_of, used.acquire, conditions) == [period; 2]) {
            if used.is_admitted() {
                changes.push((used.acquire.ended, i128::from(used.units), i128::from(used.amount)));
            }
            if let Fate::Refunded { units, during } = used.fate {
                changes.push((during.began, -i128::from(units), largest));
            }
        }
        for gift in account.gifts.iter().filter(|gift| periods_of(period_of, gift.during, conditions).contains(&period))
        {
            changes.push((gift.during.began, -gift.units.map_or(largest, i128::from), largest));
        }
        // At one instant, what is given back comes first.
        changes.sort();
        let mut spent = 0;
        for (at, change, amount) in changes {
            spent += change;
            if change > 0 && spent > amount {
                return Err(format!("{spent} of a quota of {amount} were out at {at:?}"));
            }
        }
    }
    Ok(())
}

/// The first and the last period in which some node's clock could place `span`.
pub(super) fn periods_of(period_of: Calendar, span: Span, conditions: Conditions) -> [u64; 2] {
    [period_of(span.began - conditions.skew), period_of(span.ended + conditions.skew)]
}

#[test]
fn a_refund_makes_room_only_in_its_own_period() {
    use super::Use;
    use crate::support::secs;

    let instant = |at| Span { began: secs(at), ended: secs(at) };
    let holds = |uses: &[(u64, u64, Fate)]| {
        let uses = uses.iter().map(|&(at, units, fate)| Use::new(instant(at), units, 10, fate));
        let account = Account { uses: uses.collect(), ..Account::default() };
        check_quota(|time| time.as_secs() / 100, &account, Conditions::default()).is_ok()
    };
    let refund = |at| Fate::Refunded { units: 4, during: instant(at) };
    assert!(holds(&[(1, 10, refund(2)), (3, 4, Fate::Kept), (100, 10, Fate::Kept)]));
    assert!(!holds(&[(1, 10, refund(4)), (3, 4, Fate::Kept)]));
    assert!(!holds(&[(99, 10, refund(100)), (101, 11, Fate::Kept)]));
}
