//! Guessing whether a claim will find a rate idle or busy, since a wrong guess costs a second write.

use smallvec::SmallVec;

use super::advice::{Event, View};
use super::heat;
use super::tuning;
use crate::ledger::time::{Nanos, SECOND};
use crate::ledger::{Guess, Length, Level};

/// For each account, the chance that a shard which was last seen idle has been claimed since.
#[derive(Debug, Default)]
pub(super) struct Forms(SmallVec<[f32; 4]>);

impl Forms {
    pub(super) fn observe(&mut self, event: Event<'_>, view: &View<'_>) {
        let shards = view.ledger.shards();
        match event {
            Event::Opened => {
                let account = view.account(self.0.len());
                self.0.push(f32::from(account.estimate() > Some(account.refill().full(shards.heard_at()))));
            }
            Event::Closed(index) => drop(self.0.remove(index)),
            Event::Replied { shard, image, claim, applied } => {
                for (odds, account) in self.0.iter_mut().zip(view.ledger.accounts()) {
                    let debit = claim.and_then(|claim| claim.part(account.timeline())).map(|part| part.debit);
                    let floor = debit.map_or(Level::at(view.cx.now), |debit| debit.floor());
                    let own = debit.filter(|_| applied).map_or(Length::ZERO, |debit| debit.length());
                    let looked_idle = shards.stored(shard.index, account.timeline()) <= Some(floor);
                    let swept_from =
                        claim.filter(|_| applied).and_then(|claim| claim.swept_from(account.timeline(), image));
                    let was_busy = image.levels.get(account.timeline()) > Some(floor + own)
                        || swept_from > Some(Level::at(view.cx.now));
                    if looked_idle {
                        *odds += (f32::from(was_busy) - *odds) / tuning::BUSY_SAMPLES;
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn guess(&self, index: usize, padded: Option<Length>, is_just_seen: bool, view: &View<'_>) -> Guess {
        let padding = padded.map_or(0, |length| self.padding(index, length, view));
        // Where padding is worth it other nodes pad too, and keep the shard busy.
        let is_busy = !is_just_seen && (padding > 0 || self.0[index] > 0.5);
        // The busy form also starts a level, and lets a crowd that has just found none all succeed.
        let shards = view.ledger.shards();
        let is_new = shards.layout().shift == 0
            && shards.is_fresh(view.cx.now)
            && shards.stored(0, view.account(index).timeline()).is_none();
        if is_busy || is_new { Guess::Busy } else { Guess::Idle(padding) }
    }

    /// How far ahead an idle claim should start, so that the claims after it can all count on the busy form.
    ///
    /// Padding holds back that much of the burst for a moment, so it is used only where the write rate shows that it
    /// saves many wrong guesses.
    fn padding(&self, index: usize, length: Length, view: &View<'_>) -> Nanos {
        let account = view.account(index);
        let padding =
            view.horizon().hold.min(tuning::HOLD_PART.of(view.cx.claim_ahead.of(account.timeline().window())));
        let writes_a_second = heat::write_rate(view.ledger, view.cx.now);
        let writes_in = |time: Nanos| writes_a_second * (time as f64 / SECOND as f64);

        // The shard is busy for this share of the time, and this many other claims come during one's round trip.
        let (load, rivals) = (writes_in(length.time()).min(0.95), writes_in(view.cx.round_trip));
        let wrong_unpadded = load + rivals / 2.0;
        // Only the claims at the start of a busy spell are wrong, and the spell lasts until the padding has drained.
        let wrong_padded = (1.0 + 2.0 * rivals) / (1.0 + writes_in(padding) / (1.0 - load));

        let saves_writes =
            wrong_unpadded > tuning::WRONG_GUESSES_TO_PAD && wrong_padded * tuning::PADDING_GAIN < wrong_unpadded;
        if saves_writes && length <= account.capacity() / 2 { padding } else { 0 }
    }
}
