//! The promise of exactness for a calendar quota: at no moment has a period given out more than its amount.

use super::{Account, Calendar, Conditions, Fate};

/// Checks each period. An acquire that some node's clock could place in either of two periods counts in neither.
///
/// Each admission is held to the amount of its own use, so none is allowed while a cut leaves the quota overspent.
pub(crate) fn check_quota(calendar: &Calendar, account: &Account, conditions: Conditions) -> Result<(), String> {
    let largest = account.uses.iter().map(|used| i128::from(used.amount)).max().unwrap_or(0);
    let periods_of = |span| calendar.periods_of(span, conditions);
    for period in calendar.periods_of_uses(account, conditions) {
        let mut changes = Vec::new();
        for used in account.uses.iter().filter(|used| periods_of(used.acquire) == (period..=period)) {
            if used.is_admitted() {
                changes.push((used.acquire.ended, i128::from(used.units), i128::from(used.amount)));
            }
            if let Fate::Refunded { units, during } = used.fate {
                changes.push((during.began, -i128::from(units), largest));
            }
        }
        for gift in account.gifts.iter().filter(|gift| periods_of(gift.during).contains(&period)) {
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

#[test]
fn a_refund_makes_room_only_in_its_own_period() {
    use super::{Span, Use};
    use crate::support::secs;

    let instant = |at| Span { began: secs(at), ended: secs(at) };
    let holds = |uses: &[(u64, u64, Fate)]| {
        let uses = uses.iter().map(|&(at, units, fate)| Use::new(instant(at), units, 10, fate));
        let account = Account { uses: uses.collect(), ..Account::default() };
        check_quota(&Calendar { ends: vec![secs(100)] }, &account, Conditions::default()).is_ok()
    };
    let refund = |at| Fate::Refunded { units: 4, during: instant(at) };
    assert!(holds(&[(1, 10, refund(2)), (3, 4, Fate::Kept), (100, 10, Fate::Kept)]));
    assert!(!holds(&[(1, 10, refund(4)), (3, 4, Fate::Kept)]));
    assert!(!holds(&[(99, 10, refund(100)), (101, 11, Fate::Kept)]));
}
