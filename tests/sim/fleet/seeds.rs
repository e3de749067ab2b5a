//! Runs a check over a range of seeds, which `SIM_FIRST_SEED` and `SIM_SEEDS` can set.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, RefUnwindSafe};
use std::sync::Once;

thread_local! {
    /// Tokio swallows the panic of a task that nobody joins, and a run stays on one thread.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn seeds(usual_count: u64) -> Range<u64> {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text}?")));
    let first = setting("SIM_FIRST_SEED").unwrap_or(0);
    first..first + setting("SIM_SEEDS").unwrap_or(usual_count)
}

/// Tries every seed, and then fails with a line for each one that failed.
pub(super) fn check_each(
    seeds: impl IntoIterator<Item = u64>,
    check: impl Fn(u64) -> Result<(), String> + RefUnwindSafe,
) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    let failures = seeds.into_iter().filter_map(|seed| {
        HAS_PANICKED.set(false);
        let result = panic::catch_unwind(|| check(seed)).ok().filter(|_| !HAS_PANICKED.get());
        result.unwrap_or_else(|| Err("it panicked".into())).err().map(|fault| format!("seed {seed}: {fault}"))
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}
