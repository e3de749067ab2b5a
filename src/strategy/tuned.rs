//! The strategy that limiters use. Each part of it has a file, and this one passes them what they need of each other.

use super::advice::{Event, Pause, Prefetch, Route, Search, Strategy, View};
use super::flood::Flood;
use super::forms::Forms;
use super::heat;
use super::prefetch::Prefetcher;
use super::routing::{Router, rank};
use crate::ledger::time::Nanos;
use crate::ledger::{Claim, Guess, Image, Length, Purpose, Shard, Weight};

#[derive(Debug, Default)]
pub(crate) struct Tuned {
    prefetcher: Prefetcher,
    flood: Flood,
    forms: Forms,
    router: Router,
}

impl Strategy for Tuned {
    fn observe(&mut self, event: Event<'_>, view: &mut View<'_>) {
        self.prefetcher.observe(event, view);
        self.forms.observe(event, view);
        self.router.observe(event);
        if let Event::Claimed { claim, image, is_patient, is_sample } = event {
            self.flood.relax(claim, image, view);
            if claim.purpose == Purpose::Prefetch {
                self.pause_if_drained(claim.shard, view);
            }
            if is_sample {
                self.flood.sample_shard(claim, image, is_patient, view);
            }
        }
        self.flood.observe(event, view);
    }

    fn route(&mut self, search: &Search, wants: &[Weight], view: &mut View<'_>) -> Route {
        self.router.route(search, wants, &self.flood, view)
    }

    fn prefetch(
        &mut self,
        shard: Option<Shard>,
        wants: &[Weight],
        first_try: Nanos,
        view: &mut View<'_>,
    ) -> Option<Prefetch> {
        let is_for_waiters = wants.iter().any(|want| want.is_positive());
        let mut shards: Vec<_> = view.ledger.shards().layout().shards().collect();
        if !is_for_waiters {
            rank(&mut shards, view);
        }
        let has_refused = self.flood.has_refused(2 * view.horizon().hold, view.cx.now);
        let prefetch = self.prefetcher.plan(shard.unwrap_or(shards[0]), wants, first_try, has_refused, view);
        if prefetch.is_none() && !is_for_waiters {
            self.prefetcher.disarm();
        }
        prefetch
    }

    fn is_running_low(&self, account: usize, view: &mut View<'_>) -> bool {
        self.prefetcher.is_running_low(account, view) && self.pause(account, view.cx.now).is_none()
    }

    fn guess(&self, account: usize, padded: Option<Length>, is_just_seen: bool, view: &mut View<'_>) -> Guess {
        self.forms.guess(account, padded, is_just_seen, view)
    }

    fn pause(&self, account: usize, now: Nanos) -> Option<Pause> {
        self.flood.pause(account, now)
    }

    fn defers_settlement(&self, view: &mut View<'_>) -> bool {
        self.prefetcher.has_lasting_demand(view)
    }

    fn reshard(&self, claim: &Claim, image: &Image, view: &mut View<'_>) -> Option<u8> {
        heat::wanted_shift(image.heat, claim.checkpoint, view.ledger, view.cx)
    }

    fn is_contended(&self) -> bool {
        self.flood.is_contended()
    }
}

impl Tuned {
    /// Pauses a flooded node whose prefetch took all that there was.
    fn pause_if_drained(&mut self, shard: Shard, view: &mut View<'_>) {
        if shard.shift > 0 || !self.flood.is_flooded(view.cx.now) {
            return;
        }
        for (index, account) in view.ledger.accounts().iter().enumerate() {
            let Some(low_water) = self.prefetcher.low_water(index, view) else { continue };
            let room = view.room(shard, account).whole();
            if room < low_water.min(Length::of_time(view.horizon().lead).whole()) {
                self.flood.start_pause(index, room, view);
            }
        }
    }
}
