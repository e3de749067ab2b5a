//! Limits as people type them.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_dynamo_limit::{ErrorKind, Limit};

use crate::support::{ms, secs};

#[test]
fn limits_are_read_as_people_say_them() {
    let said = [
        ("rpm=100/min", Limit::per_minute("rpm", 100)),
        (" RPM = 100 / MINUTE ", Limit::per_minute("RPM", 100)),
        ("tpm=10k/minute unit Tokens", Limit::per_minute("tpm", 10_000).unit("Tokens")),
        ("100 per 5s", Limit::new("per-5s", 100, secs(5))),
        ("100 PER 5 Seconds, burst=1K", Limit::new("per-5s", 100, secs(5)).burst(1000)),
        ("1M/month", Limit::monthly_quota("monthly", 1_000_000)),
        ("a/b:c=1,500,000 per 1 day shadow", Limit::daily_quota("a/b:c", 1_500_000).shadow()),
        ("rpd=1_000/24h", Limit::per_day("rpd", 1000)),
        ("bytes=2.5G/s", Limit::per_second("bytes", 2_500_000_000)),
        ("5/250ms", Limit::new("per-250ms", 5, ms(250))),
        ("slow=1/1.5 weeks", Limit::new("slow", 1, secs(907_200))),
        ("0/h", Limit::per_hour("rph", 0)),
        ("100 requests per minute", Limit::per_minute("rpm", 100)),
        ("10k tokens/min", Limit::per_minute("tpm", 10_000).unit("tokens")),
        ("100 req/min", Limit::per_minute("rpm", 100)),
        ("60rpm", Limit::per_minute("rpm", 60)),
        ("90K TPM", Limit::per_minute("tpm", 90_000).unit("tokens")),
        ("10r/s burst 5", Limit::per_second("rps", 10).burst(5)),
        ("100 a day", Limit::daily_quota("daily", 100)),
        ("5 calls an hour", Limit::per_hour("rph", 5)),
        ("1 000/min", Limit::per_minute("rpm", 1000)),
        ("1\u{202f}000\u{a0}000 every 5s", Limit::new("per-5s", 1_000_000, secs(5))),
        ("plan=1.5 million tokens a month", Limit::monthly_quota("plan", 1_500_000).unit("tokens")),
        ("512 bytes/s", Limit::per_second("bytes-per-second", 512).unit("bytes")),
        ("rpm=Unlimited", Limit::unlimited("rpm")),
    ];
    for (text, limit) in said {
        assert_eq!(text.parse::<Limit>().unwrap(), limit, "{text}");
    }
}

#[test]
fn what_is_not_a_limit_is_refused_with_the_reason() {
    let faults = [
        ("", "needs an amount and a period"),
        ("rpm=100", "needs an amount and a period"),
        ("unlimited", "name the limit"),
        ("rpm=-5/min", "not a whole amount"),
        ("rpm=1.000/min", "not a whole amount"),
        ("rpm=1,5k/min", "not a whole amount"),
        ("rpm=0,500k/min", "not a whole amount"),
        ("rpm=1.2345k/min", "not a whole amount"),
        ("rpm=18446744073709551616/day", "not a whole amount"),
        ("$500/month", "whole units, so give money in one such as cents"),
        ("500 €/month", "such as cents"),
        ("10MB/s", "give a size in bytes"),
        ("1 00/min", "not a whole amount"),
        ("100o/min", "not a whole amount"),
        ("rpm=100/fortnight", "not a period"),
        ("rpm=100/min extra", "not a period"),
        ("rpm=100/2 months", "one hour, day, week, month or year"),
        ("rpm=100/0s", "its period is zero"),
        ("rpm=100/day burst 5", "only a rate has a burst"),
        ("rpm=100/min burst", "needs a value"),
        ("rpm=100/min shadow please", "is not one of `burst`"),
        ("=100/min", "its name must be"),
        ("r\u{1b}m=100/min", "its name must be"),
    ];
    for (text, reason) in faults {
        let error = text.parse::<Limit>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(reason) && !error.to_string().contains('\u{1b}'), "{text}: {error}");
    }
}

fn limit() -> impl Strategy<Value = Limit> {
    let name = || prop_oneof!["[a-zA-Z0-9_.:/-]{1,8}", "burst|unit|shadow|per|unlimited"];
    let amount = || prop_oneof![0..2000_u64, any::<u64>()];
    let period = prop_oneof![(1..1_u64 << 50).prop_map(Duration::from_nanos), (1..3000_u64).prop_map(|n| secs(60 * n))];
    (name(), amount(), period, 0..6, proptest::option::of(name()), 1..5000_u64, any::<bool>()).prop_map(
        |(name, amount, period, kind, unit, burst, is_shadow)| {
            let limit = match kind {
                0 => Limit::daily_quota(&name, amount),
                1 => Limit::monthly_quota(&name, amount),
                2 => Limit::unlimited(&name),
                3 => Limit::per_day(&name, amount),
                _ => Limit::new(&name, amount, period).burst(burst),
            };
            let limit = limit.unit(unit.unwrap_or(name));
            if is_shadow { limit.shadow() } else { limit }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn a_printed_limit_reads_back_if_it_is_valid(limit in limit()) {
        prop_assert_eq!(limit.to_string().parse().ok(), limit.validate().ok().map(|()| limit));
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "(rpm=)?[0-9.,_kMé ]{0,45}(/| per )[0-9.İµ ]{0,45}(s|day|month)?( burst .{0,3})?") {
        prop_assert!(text.parse::<Limit>().map_or(true, |limit| limit.validate().is_ok()));
    }
}
