//! The strategy that limiters use. Each part of it has a file, and this one passes them what they need of each other.

use super::advice::{Event, Pause, Prefetch, Route, Search, Strategy, View};
use super::demand::Occasion;
use super::flood::Flood;
use super::forms::Forms;
use super::heat;
use super::prefetch::Prefetcher;
use super::routing;
use crate::ledger::time::Nanos;
use crate::ledger::{Claim, Guess, Image, Length, Shard, Weight};

#[derive(Debug, Default)]
pub(crate) struct Tuned {
    prefetcher: Prefetcher,
    flood: Flood,
    forms: Forms,
}

impl Strategy for Tuned {
    fn observe(&mut self, event: Event<'_>, view: &mut View<'_>) {
        self.prefetcher.observe(event, &self.flood, view);
        self.forms.observe(event, view);
        self.flood.observe(event, view);
    }

    fn route(&mut self, search: &Search, wants: &[Weight], view: &mut View<'_>) -> Route {
        routing::route(search, wants, &self.flood, view)
    }

    fn prefetch(
        &mut self,
        shard: Option<Shard>,
        wants: &[Weight],
        first_try: Nanos,
        view: &mut View<'_>,
    ) -> Option<Prefetch> {
        let layout = view.ledger.shards().layout();
        let shard = shard.unwrap_or_else(|| layout.shard(view.rng.u16(..)));
        self.prefetcher.plan(Occasion { shard, wants, first_try }, &self.flood, view)
    }

    #[inline(always)]
    fn is_running_low(&self, account: usize, view: &mut View<'_>) -> bool {
        self.prefetcher.is_running_low(account, view) && self.pause(account, view.cx.now).is_none()
    }

    fn handle_admission(&mut self, account: usize, weight: Weight, view: &mut View<'_>) -> bool {
        // No other part minds a request.
        self.prefetcher.handle_request(account, weight, view);
        self.is_running_low(account, view)
    }

    fn guess(&self, account: usize, padded: Option<Length>, is_just_seen: bool, view: &mut View<'_>) -> Guess {
        self.forms.guess(account, padded, is_just_seen, view)
    }

    fn pause(&self, account: usize, now: Nanos) -> Option<Pause> {
        self.flood.pause(account, now)
    }

    fn is_contended(&self) -> bool {
        self.flood.is_contended()
    }

    fn settlement_delay(&self, account: usize, refund: Weight, view: &mut View<'_>) -> Nanos {
        self.prefetcher.settlement_delay(account, refund, &self.flood, view)
    }

    fn reshard(&self, claim: &Claim, image: &Image, view: &mut View<'_>) -> Option<u8> {
        heat::wanted_shift(image.heat, claim, view.ledger, view.cx)
    }
}
