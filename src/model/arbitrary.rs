//! Arbitrary values of the domain, for property tests.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Limit, Period};

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1_000, ..ProptestConfig::default() }
}

/// Every magnitude is as likely as any other.
pub(crate) fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![9 => (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift), 1 => Just(u64::MAX)]
}

pub(crate) fn name() -> impl Strategy<Value = String> {
    "[A-Za-z0-9_.:/-]{1,64}"
}

/// A valid rate that admits something.
pub(crate) fn rate() -> impl Strategy<Value = Limit> {
    (name(), amount(), amount(), proptest::option::of(amount()))
        .prop_map(|(name, amount, nanos, burst)| {
            Limit::new(name, amount, Duration::from_nanos(nanos)).burst(burst.unwrap_or(amount))
        })
        .prop_filter("valid", |limit| limit.amount() > 0 && limit.validate().is_ok())
}

/// Any valid limit.
pub(crate) fn limit() -> impl Strategy<Value = Limit> {
    let period = prop_oneof![Just(Period::CalendarDay), Just(Period::CalendarMonth)];
    let quota = (name(), amount(), period).prop_map(|(name, amount, period)| Limit::over(&name, amount, period));
    let limit = prop_oneof![4 => rate(), 2 => quota, 1 => name().prop_map(Limit::unlimited)];
    (limit, name(), any::<bool>())
        .prop_map(|(limit, unit, is_shadow)| if is_shadow { limit.unit(unit).shadow() } else { limit.unit(unit) })
}

/// Any valid limit, of any kind and with any options.
pub(crate) fn limit_with_options() -> impl Strategy<Value = Limit> {
    use Period::*;
    let time =
        || (1..40_000_000_u64, 0..4_usize).prop_map(|(count, scale)| count * [1, 1_000, 60_000, 3_600_000][scale]);
    let time = move || time().prop_map(|millis| Duration::from_millis(millis % 31_000_000_000));
    let calendar = proptest::sample::select(
        &[CalendarHour, CalendarDay, CalendarWeek, CalendarMonth, CalendarYear, Concurrent][..],
    );
    let period = prop_oneof![calendar, time().prop_map(Session)];
    let quota = (name(), amount(), period).prop_map(|(name, amount, period)| Limit::over(&name, amount, period));
    let base =
        prop_oneof![limit(), quota, name().prop_map(Limit::balance)].prop_filter("valid", |l| l.validate().is_ok());
    let options = proptest::collection::vec((0..10, 0..32_u32, time(), name()), 0..6);
    (base, options).prop_map(|(base, options)| {
        options.into_iter().fold(base, |limit, (option, number, time, name)| {
            let changed = match (option, limit.clone()) {
                (0, limit) => limit.pooled(),
                (1, limit) => limit.time_zone("America/Argentina/Buenos_Aires"),
                (2, limit) => limit.starts_at(number, number),
                (3, limit) => limit.starts_on(number),
                (4, limit) => limit.starts_in(number),
                (5, limit) => limit.fallback(name),
                (6, limit) => limit.alert_at(number),
                (7, limit) => limit.penalty(time),
                (8, limit) => limit.allow_free_calls(),
                (_, limit) => limit.until(std::time::UNIX_EPOCH + time * number),
            };
            if changed.validate().is_ok() { changed } else { limit }
        })
    })
}
