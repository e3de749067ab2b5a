//! Runs a check over seeds, on several threads. `docs/testing.md` lists the settings.

use std::cell::Cell;
use std::num::NonZero;
use std::ops::Range;
use std::panic::{self, RefUnwindSafe};
use std::sync::Once;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

thread_local! {
    /// Tokio swallows the panic of a task that nobody joins, and a run stays on one thread.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text}?")))
}

pub(super) fn seeds(usual_count: u64) -> Range<u64> {
    let first = setting("SIM_FIRST_SEED").unwrap_or(0);
    first..first + setting("SIM_SEEDS").unwrap_or(usual_count)
}

/// As many as can be started within `SIM_SECONDS`, if that is set.
pub(super) fn seeds_in_time(usual_count: u64) -> impl Iterator<Item = u64> + Send {
    let until = setting("SIM_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let count = if until.is_some() { u32::MAX.into() } else { usual_count };
    seeds(count).take_while(move |_| until.is_none_or(|until| Instant::now() < until))
}

/// Tries every seed, and then fails with an entry for each one that failed.
pub(super) fn check_each(
    seeds: impl IntoIterator<Item = u64, IntoIter: Send>,
    check: impl Fn(u64) -> Result<(), String> + RefUnwindSafe + Sync,
) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    let (seeds, results) = (Mutex::new(seeds.into_iter()), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next_seed() {
            HAS_PANICKED.set(false);
            let result = panic::catch_unwind(|| check(seed)).ok().filter(|_| !HAS_PANICKED.get());
            results.lock().push((seed, result.unwrap_or_else(|| Err("it panicked".into()))));
        }
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get) as u64;
    thread::scope(|scope| (0..setting("SIM_THREADS").unwrap_or(cores).max(1)).for_each(|_| drop(scope.spawn(work))));

    let mut results = results.into_inner();
    results.sort();
    let failures = results.iter().filter_map(|(seed, result)| Some(format!("seed {seed}: {}", result.as_ref().err()?)));
    let failures: Vec<_> = failures.collect();
    assert!(
        failures.is_empty(),
        "{} of {} seeds failed. SIM_TRACE=1 SIM_SEEDS=1 SIM_FIRST_SEED=<seed> shows one in full.\n{}",
        failures.len(),
        results.len(),
        failures.join("\n")
    );
}
