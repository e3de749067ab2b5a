//! Random and hostile advice, with which the simulator shows that exactness does not rest on the strategy.

use fastrand::Rng;

use super::advice::{Ahead, Event, Pause, Prefetch, Route, Search, Strategy, View};
use crate::ledger::time::{MILLI, Nanos};
use crate::ledger::{Claim, Guess, Image, Length, Shard, Weight};

/// Each vice is rare in some fleets and absent in others, since a run with few has few allowances.
#[derive(Debug)]
pub(crate) struct Hostile {
    /// The chances in 16 that it claims ahead, reshards, sends a waiter astray, and pauses.
    greed: u8,
    churn: u8,
    mischief: u8,
    sloth: u8,
    pause: Option<Pause>,
}

impl Hostile {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut one_of = |chances: [u8; 4]| chances[rng.usize(..4)];
        let (greed, churn) = (one_of([0, 4, 16, 16]), one_of([0, 0, 1, 4]));
        Self { greed, churn, mischief: one_of([1, 1, 4, 12]), sloth: one_of([0, 0, 0, 1]), pause: None }
    }
}

fn happens(chances: u8, view: &mut View<'_>) -> bool {
    view.rng.u8(..16) < chances
}

/// Up to two windows, in either direction.
fn any_time(view: &mut View<'_>) -> Nanos {
    let span = view.ledger.window().min(Nanos::MAX >> 8);
    view.rng.i64(-span / 2..=2 * span) >> view.rng.u8(..8)
}

impl Strategy for Hostile {
    fn observe(&mut self, event: Event<'_>, view: &mut View<'_>) {
        if matches!(event, Event::Requested(..)) {
            let pause = Pause { until: view.cx.now + any_time(view), room: Weight::ZERO };
            self.pause = happens(self.sloth, view).then_some(pause);
        }
    }

    fn route(&mut self, search: &Search, _: &[Weight], view: &mut View<'_>) -> Route {
        let mut shards: Vec<_> = (0..view.ledger.shards().layout().count()).collect();
        view.rng.shuffle(&mut shards);
        match if happens(self.mischief, view) { view.rng.u8(..4) } else { 4 } {
            0 => Route::Read { shards: shards.split_off(view.rng.usize(..shards.len())), consistent: view.rng.bool() },
            1 => Route::Gather { shards, at_once: view.rng.bool() },
            2 => Route::StandBack(view.rng.i64(1..50) * MILLI),
            3 if search.misses > 0 => Route::Refuse,
            _ => Route::Claim { shard: view.rng.u16(..), is_just_seen: view.rng.bool() },
        }
    }

    fn prefetch(&mut self, _: Option<Shard>, _: &[Weight], first_try: Nanos, view: &mut View<'_>) -> Option<Prefetch> {
        let mut parts = Vec::new();
        for account in view.ledger.accounts() {
            let [extra, gap] =
                [(); 2].map(|()| account.capacity().whole() * view.rng.i128(-16..=64) / (32 << view.rng.u8(..4)));
            let start = first_try + if view.rng.bool() { view.horizon().most_ahead() } else { any_time(view) };
            parts.push(Ahead { extra, start, gap });
        }
        happens(self.greed, view).then(|| Prefetch { shard: view.rng.u16(..), parts, kept_for: any_time(view) })
    }

    fn is_running_low(&self, _: usize, view: &mut View<'_>) -> bool {
        happens(self.greed / 2, view)
    }

    fn guess(&self, _: usize, _: Option<Length>, _: bool, view: &mut View<'_>) -> Guess {
        match view.rng.u8(..8) {
            0 | 1 => Guess::Busy,
            2 => Guess::Idle(any_time(view)),
            _ => Guess::Idle(0),
        }
    }

    fn pause(&self, _: usize, now: Nanos) -> Option<Pause> {
        self.pause.filter(|pause| now < pause.until && pause.until - now < 200 * MILLI)
    }

    fn is_contended(&self) -> bool {
        self.pause.is_some()
    }

    fn settlement_delay(&self, _: usize, _: Weight, view: &mut View<'_>) -> Nanos {
        any_time(view)
    }

    fn reshard(&self, _: &Claim, _: &Image, view: &mut View<'_>) -> Option<u8> {
        happens(self.churn, view).then(|| view.rng.u8(..) >> view.rng.u8(4..8))
    }
}
