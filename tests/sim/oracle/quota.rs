//! The promise of exactness for a calendar quota: at no moment has a period given out more than its amount.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Account, Conditions, Fate, Span};

/// Numbers the periods of a calendar.
pub(crate) type Calendar = fn(Duration) -> u64;

/// Checks each period. An acquire that some node's clock could place in either of two periods counts in neither.
pub(crate) fn check_quota(period_of: Calendar, account: &Account, conditions: Conditions) -> Result<(), String> {
    let amount = account.uses.iter().map(|used| i128::from(used.amount)).max().unwrap_or(0);
    let periods: BTreeSet<_> = account.uses.iter().map(|used| period_of(used.acquire.began)).collect();
    for period in periods {
        let mut changes = Vec::new();
        for used in account.uses.iter().filter(|used| periods_of(period_of, used.acquire, conditions) == [period; 2]) {
            if !matches!(used.fate, Fate::Abandoned) {
                changes.push((used.acquire.ended, i128::from(used.units)));
            }
            if let Fate::Refunded { units, during } = used.fate {
                changes.push((during.began, -i128::from(units)));
            }
        }
        for gift in account.gifts.iter().filter(|gift| periods_of(period_of, gift.during, conditions).contains(&period))
        {
            changes.push((gift.during.began, -gift.units.map_or(amount, i128::from)));
        }
        // At one instant, what is given back comes first.
        changes.sort();
        let mut spent = 0;
        for (at, change) in changes {
            spent += change;
            if spent > amount {
                return Err(format!("{spent} of a quota of {amount} were out at {at:?}"));
            }
        }
    }
    Ok(())
}

/// Compares the true costs with what the limiter says is `counted` at `now`, once every node has shut down.
///
/// It never counts less. It counts more only after trouble, or for refunds and purses that a reshard cut off.
pub(crate) fn check_books(
    period_of: Calendar,
    account: &Account,
    conditions: Conditions,
    (now, counted): (Duration, i128),
) -> Result<(), String> {
    let is_current = |span: Span| periods_of(period_of, span, conditions) == [period_of(now); 2];
    let (mut costs, mut may_be_lost) = (0, 0);
    for used in account.uses.iter().filter(|used| is_current(used.acquire)) {
        let (cost, given_back) = match used.fate {
            Fate::Abandoned => (0, used.units),
            Fate::Refunded { units, .. } => (used.units - units, units),
            // A debt that is spread over shards is rounded up.
            Fate::Owed { units, recorded: true, .. } => (used.units + units, 1),
            Fate::Owed { .. } | Fate::Kept => (used.units, 0),
        };
        costs += i128::from(cost);
        may_be_lost += if account.reshards.is_empty() { 0 } else { i128::from(given_back) };
    }
    for gift in &account.gifts {
        // A reset forgives whatever there was.
        let Some(units) = gift.units.map(i128::from) else { return Ok(()) };
        costs -= units;
        may_be_lost += if gift.is_confirmed && is_current(gift.during) { 0 } else { units };
    }
    let is_bounded = !conditions.is_troubled
        && (account.reshards.is_empty() || conditions.purses == 0)
        && account.uses.iter().all(|used| is_current(used.acquire));
    if counted < costs || (is_bounded && counted > costs + may_be_lost) {
        return Err(format!("{counted} units were counted for true costs of {costs}"));
    }
    Ok(())
}

/// The first and the last period in which some node's clock could place `span`.
fn periods_of(period_of: Calendar, span: Span, conditions: Conditions) -> [u64; 2] {
    [period_of(span.began - conditions.skew), period_of(span.ended + conditions.skew)]
}

#[test]
fn a_refund_makes_room_only_in_its_own_period() {
    use super::Use;
    use crate::support::secs;

    let instant = |at| Span { began: secs(at), ended: secs(at) };
    let holds = |uses: &[(u64, u64, Fate)]| {
        let uses = uses.iter().map(|&(at, units, fate)| Use { acquire: instant(at), units, amount: 10, fate });
        let account = Account { uses: uses.collect(), ..Account::default() };
        check_quota(|time| time.as_secs() / 100, &account, Conditions::default()).is_ok()
    };
    let refund = |at| Fate::Refunded { units: 4, during: instant(at) };
    assert!(holds(&[(1, 10, refund(2)), (3, 4, Fate::Kept), (100, 10, Fate::Kept)]));
    assert!(!holds(&[(1, 10, refund(4)), (3, 4, Fate::Kept)]));
    assert!(!holds(&[(99, 10, refund(100)), (101, 11, Fate::Kept)]));
}
