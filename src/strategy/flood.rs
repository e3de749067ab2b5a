//! Keeping a tenant that is over its limit from costing a write for each unit that refills.
//!
//! A flooded node *pauses*: it refuses for a moment with no call, and then claims what has built up. Pauses grow while
//! claims find little, so the whole fleet writes a few times in a hold, whatever its size.

use thin_vec::ThinVec;

use super::advice::{Event, Pause, View};
use super::context::Horizon;
use super::tuning;
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Claim, Image, Length, Purpose, Shard, Weight};

#[derive(Debug, Default)]
pub(super) struct Flood {
    refused_at: Nanos,
    /// The refusals in a row that came close together, or zero once the bucket has room again.
    refusals: u8,
    /// The claims in a row that found their shard nearly empty.
    near_empty: u8,
    /// By account. It is empty until the first pause.
    pauses: ThinVec<Pausing>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Pausing {
    since: Nanos,
    last: Pause,
    /// The round when it began.
    round: u64,
    /// How many times the next one is doubled.
    doublings: u8,
}

/// What a claim found on one account's timeline, before it took its part.
struct Found {
    account: usize,
    room: Length,
    taken: Length,
    is_rate: bool,
}

impl Flood {
    pub(super) fn observe(&mut self, event: Event<'_>, view: &mut View<'_>) {
        let now = view.cx.now;
        match event {
            Event::Closed(index) if index < self.pauses.len() => {
                self.pauses.remove(index);
            }
            // What was refused under the old amount says nothing about the new one.
            Event::LimitChanged(index) if index < self.pauses.len() => self.pauses[index].last.until = 0,
            Event::Queued(index, weight) if index < self.pauses.len() => self.pauses[index].last.room -= weight,
            // A pause could outlast the time that a patient request has left.
            Event::Refused { is_patient } => {
                let is_in_a_row = !is_patient && within(self.refused_at, tuning::FLOOD_GAP, now);
                self.refusals = if is_in_a_row { self.refusals.saturating_add(1) } else { 1 };
                self.refused_at = now;
            }
            Event::RanOut(index, room) if self.is_flooded(now) => self.start_pause(index, room, view),
            Event::Claimed { claim, image, is_gathering, is_patient } if claim.purpose != Purpose::Debt => {
                let findings = findings(claim, image, view);
                self.relax(&findings, view);
                if claim.shard.shift > 0 && view.cx.is_lasting && !is_gathering && !is_patient {
                    self.sample_shard(claim.shard, findings, view);
                }
            }
            Event::Updated => {
                let mut accounts = view.ledger.accounts().iter();
                if accounts.all(|account| account.estimated_room(now) * 2 >= account.capacity().whole()) {
                    self.refusals = 0;
                }
            }
            _ => {}
        }
    }

    pub(super) fn is_flooded(&self, now: Nanos) -> bool {
        self.refusals >= tuning::FLOOD_REFUSALS && within(self.refused_at, tuning::FLOOD_GAP, now)
    }

    pub(super) fn is_contended(&self) -> bool {
        self.refusals > 0
    }

    pub(super) fn is_over_limit(&self, now: Nanos) -> bool {
        self.has_refused(tuning::OVER_LIMIT_FOR, now)
    }

    pub(super) fn has_refused(&self, span: Nanos, now: Nanos) -> bool {
        self.is_contended() && within(self.refused_at, span, now)
    }

    pub(super) fn pause(&self, index: usize, now: Nanos) -> Option<Pause> {
        let Pausing { since, last, .. } = self.pauses.get(index)?;
        (*since..last.until).contains(&now).then_some(*last)
    }

    /// Does nothing unless a reply has come since the last pause. The jitter keeps nodes from claiming in step.
    fn start_pause(&mut self, index: usize, room: Weight, view: &mut View<'_>) {
        let (round, now) = (view.ledger.shards().round(), view.cx.now);
        if self.pauses.len() <= index {
            self.pauses.reserve_exact(index + 1 - self.pauses.len());
            self.pauses.resize(index + 1, Pausing::default());
        }
        let pausing = &mut self.pauses[index];
        if pausing.round >= round {
            return;
        }
        let (mean, longest) = (
            Horizon::pause(view.ledger) << pausing.doublings,
            view.account(index).timeline().window().min(tuning::LONGEST_FLOOD_PAUSE),
        );
        let most = (mean + mean / 3).min(longest);
        let last = Pause { until: now + view.rng.i64(most / 2..=most), room };
        *pausing = Pausing { since: now, last, round, doublings: pausing.doublings + u8::from(most < longest) };
    }

    /// Shortens the next pause after a claim that found enough.
    fn relax(&mut self, findings: &[Found], view: &View<'_>) {
        let worth_a_write = worth_a_write(view);
        for found in findings {
            let Some(Pausing { doublings, .. }) = self.pauses.get_mut(found.account) else { continue };
            if !found.is_rate || found.room >= Length::of_time(worth_a_write) {
                *doublings = 0;
            } else if found.room >= Length::of_time(worth_a_write / 3) {
                *doublings = doublings.saturating_sub(2);
            }
        }
    }

    /// Takes a shard that had little as a sample of all. What the node last saw of the others is too hopeful, and
    /// chasing it would cost a write for each request that is admitted.
    fn sample_shard(&mut self, shard: Shard, mut scarce: Vec<Found>, view: &mut View<'_>) {
        let (worth_a_write, now) = (worth_a_write(view), view.cx.now);
        scarce.retain(|found| found.is_rate && found.room < Length::of_time(worth_a_write));
        // Some shard has always refilled a unit, so a tenant over its limit may never meet a refusal that starts a
        // flood.
        let is_near_empty = scarce.iter().any(|found| found.room < Length::of_time(worth_a_write / 2));
        self.near_empty = if is_near_empty { self.near_empty.saturating_add(1) } else { 0 };
        let has_just_refused = within(self.refused_at, tuning::FLOOD_GAP, now);
        let enough = if has_just_refused {
            tuning::FLOOD_NEAR_EMPTY_SHARDS_AFTER_REFUSAL
        } else {
            tuning::FLOOD_NEAR_EMPTY_SHARDS
        };
        if self.is_flooded(now) || self.near_empty >= enough {
            for found in scarce {
                self.start_pause(found.account, shard.weight(found.room - found.taken), view);
            }
        }
    }
}

/// The time whose refill makes a flooded node's claim worth its write. A shard refills only its share in that time.
fn worth_a_write(view: &View<'_>) -> Nanos {
    let hold = Horizon::pause(view.ledger);
    if view.ledger.shards().layout().shift == 0 {
        return hold;
    }
    (2 * hold).min(view.ledger.window() / tuning::SHARDED_PAUSES_IN_A_WINDOW).min(tuning::LONGEST_HOLD).max(hold)
}

fn findings(claim: &Claim, image: &Image, view: &View<'_>) -> Vec<Found> {
    let mut findings = Vec::new();
    for part in &claim.parts {
        let (Some(end), Some(account)) = (image.levels.get(&part.timeline), view.ledger.position(&part.timeline))
        else {
            continue;
        };
        let taken = part.debit.length();
        let room = view.account(account).room(Some(end - taken), view.cx.now);
        findings.push(Found { account, room, taken, is_rate: part.timeline.is_rate() });
    }
    findings
}
