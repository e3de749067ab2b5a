//! Waiting for a reshard that another node is making, and taking it over if that node seems to have died.

use fastrand::Rng;

use super::step::Step;
use crate::ledger::Image;
use crate::ledger::time::Nanos;
use crate::strategy::Context;
use crate::strategy::tuning;

#[derive(Debug, Default)]
pub(super) struct SealWait(Option<Box<Sealed>>);

#[derive(Debug)]
struct Sealed {
    image: Image,
    seen_at: Nanos,
    polls: u8,
    take_over_at: Nanos,
}

impl SealWait {
    /// Takes in an image of shard 0. The jitter lets one of the waiting nodes take over first.
    pub(super) fn handle_image(&mut self, image: &Image, rng: &mut Rng, cx: &Context) {
        match (&image.seal, &mut self.0) {
            (None, _) => self.0 = None,
            (Some(_), Some(sealed)) if sealed.image.seal == image.seal => {
                (sealed.seen_at, sealed.polls) = (cx.now, tuning::SEAL_POLL_DOUBLINGS.min(sealed.polls + 1));
            }
            (Some(seal), _) => {
                let usual = (tuning::RESHARD_ROUND_TRIPS * cx.round_trip).max(tuning::SHORTEST_RESHARD_WAIT);
                let patience = usual.min(cx.deadline / tuning::RESHARD_WAITS_IN_A_DEADLINE).max(1);
                let take_over_at = seal.at.clamp(cx.now - patience, cx.now) + patience + rng.i64(0..=patience / 2);
                self.0 = Some(Box::new(Sealed { image: image.clone(), seen_at: cx.now, polls: 0, take_over_at }));
            }
        }
    }

    /// Whether the reshard is a reset, a top-up or a raise.
    pub(super) fn changes_levels(&self) -> bool {
        let seal = self.0.as_ref().and_then(|sealed| sealed.image.seal.as_ref());
        seal.is_some_and(|seal| seal.edit.is_some() || !seal.amounts.is_empty())
    }

    /// `None` if there is no reshard, or it is time to read shard 0 again.
    pub(super) fn next_step(&mut self, cx: &Context) -> Option<Step> {
        let sealed = self.0.as_ref()?;
        if !(sealed.seen_at..sealed.take_over_at).contains(&cx.now) {
            return self.0.take().map(|sealed| Step::Finish(Box::new(sealed.image)));
        }
        let poll_at = sealed.seen_at + (cx.round_trip.max(tuning::SHORTEST_SEAL_POLL) << sealed.polls);
        (cx.now < poll_at).then(|| Step::Sleep(poll_at.min(sealed.take_over_at) - cx.now))
    }
}
