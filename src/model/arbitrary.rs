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
