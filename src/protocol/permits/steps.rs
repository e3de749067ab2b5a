//! Chooses the next call to the table, and takes in how it went.

use fastrand::Rng;

use super::state::{Permits, amount_of, limit_of};
use crate::ledger::time::Nanos;
use crate::ledger::{PartImage, PermitWrite, part_count};
use crate::model::{Limit, LimitSource};
use crate::protocol::bucket::Answer;
use crate::strategy::{Context, tuning};

#[derive(Debug)]
pub(crate) enum PermitStep {
    /// The node holds nothing, and nobody waits.
    Rest,
    /// There is nothing to do for this long, unless a request comes or a lease ends.
    Sleep(Nanos),
    /// Read every part that this limit has, consistently.
    Read(Limit),
    Write(Box<PermitWrite>),
}

/// What only the caller knows.
#[derive(Clone, Copy)]
struct Turn<'a> {
    node: &'a str,
    seed: u64,
    cx: &'a Context,
}

impl<T> Permits<T> {
    /// Answers the waiters that can be answered. The caller must do so just before it asks for the next step.
    pub(crate) fn serve(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) {
        self.handle_time(cx.now);
        while let Some(mut first) = self.queue.pop_front() {
            let amount = amount_of(&first.ask);
            let is_full = self.has_seen_all_since(first.since, amount) && self.total_room(amount, cx.now) == 0;
            let is_last_look = first.second_look.is_some() || self.spares.has_refused(cx.now);
            if let Some(answer) = self.admit(&first.ask, cx) {
                answers.push((first.token, answer));
            } else if (is_full && is_last_look) || first.lost_races >= tuning::MOST_PERMIT_RACES {
                self.full_at = Some(cx.now);
                answers.push((first.token, self.refuse(&first.ask, cx)));
            } else {
                if is_full {
                    (first.since, first.second_look) =
                        (self.round, Some(cx.now + tuning::SECOND_LOOK_ROUND_TRIPS * cx.round_trip));
                }
                self.queue.push_front(first);
                break;
            }
        }
        self.watch_spares(cx);
    }

    /// The caller reports how the step went before it asks for another. `node` is the name to show to operators.
    pub(crate) fn next_step(&mut self, node: &str, seed: u64, cx: &Context) -> PermitStep {
        let (turn, due) = (Turn { node, seed, cx }, self.next_due(cx));
        if self.queue.is_empty() && due.is_none_or(|due| due > cx.now) {
            return due.map_or(PermitStep::Rest, |due| PermitStep::Sleep(due - cx.now));
        }
        self.round += 1;
        // Expiries are set and judged by the clock.
        if !cx.is_clock_checked {
            return PermitStep::Read(self.limit.0.clone());
        }
        let renewal = self
            .stakes()
            .find(|(_, stake)| stake.sure_until().is_some_and(|until| until - tuning::RENEWAL_LEAD <= cx.now));
        if let Some((part, stake)) = renewal {
            let extra = if self.is_trim_due(cx) { 0 } else { stake.spare() };
            return self.write(part, extra, self.limit.clone(), turn);
        }
        self.waiter_step(turn).or_else(|| self.release_step(turn)).unwrap_or_else(|| {
            let second_look = self.queue.front().and_then(|first| first.second_look);
            PermitStep::Sleep(
                second_look.into_iter().chain(due).filter(|at| *at > cx.now).min().map_or(1, |at| at - cx.now),
            )
        })
    }

    /// Whether a write should be made now, though no request waits for it. A renewal does not count.
    pub(crate) fn has_release_due(&self, cx: &Context) -> bool {
        self.is_trim_due(cx) || self.stakes().any(|(_, stake)| stake.is_unsettled(cx.now))
    }

    /// When the next write must be made, if no request comes.
    pub(crate) fn next_due(&self, cx: &Context) -> Option<Nanos> {
        let renewals = self.stakes().filter_map(|(_, stake)| Some(stake.sure_until()? - tuning::RENEWAL_LEAD));
        let idle = (self.spare() > 0 && self.over_since.is_none()).then(|| self.spares.idle_at());
        renewals.chain(idle).chain(self.trim_at(cx)).chain(self.has_release_due(cx).then_some(cx.now)).min()
    }

    fn trim_at(&self, cx: &Context) -> Option<Nanos> {
        let over_since = self.over_since.or((!cx.keeps_purses()).then_some(cx.now)).filter(|_| self.spare() > 0)?;
        Some(over_since + self.spares.grace(self.crowd(cx.now), cx))
    }

    fn is_trim_due(&self, cx: &Context) -> bool {
        self.trim_at(cx).is_some_and(|at| at <= cx.now)
    }

    fn has_seen_all_since(&self, round: u64, amount: u64) -> bool {
        (0..part_count(amount)).all(|part| self.parts.get(&part).is_some_and(|part| part.seen_in > round))
    }

    /// Takes permits where there seem to be some. Where there seem to be none it reads, since a failed write is billed too.
    fn waiter_step(&mut self, turn @ Turn { cx, .. }: Turn<'_>) -> Option<PermitStep> {
        let first = self.queue.front().filter(|first| first.second_look.is_none_or(|at| at <= cx.now))?;
        let (limit, amount) = (limit_of(&first.ask), amount_of(&first.ask));
        let is_guessing = first.lost_races > 0 && !self.has_seen_all_since(first.since, amount);
        let with_room: Vec<_> = (0..part_count(amount)).filter(|part| self.room(*part, amount, cx.now) > 0).collect();
        // A node that lasts keeps to few parts, since each takes renewals. Serverless ones write most, and spread that.
        let own = with_room.iter().find(|part| self.parts.get(part).is_some_and(|part| part.stake.in_use() > 0));
        let is_spread = !cx.is_lasting || first.lost_races > 0;
        let part = if is_spread { Rng::with_seed(turn.seed).choice(&with_room) } else { own.or(with_room.first()) };
        let Some(&part) = part.filter(|_| !is_guessing) else { return Some(PermitStep::Read(limit.0)) };

        let wanted = self.queue.len() as u64 + self.spares.extra(self.crowd(cx.now), self.in_use(), cx);
        let extra = wanted.min(self.room(part, amount, cx.now)).try_into().unwrap_or(u32::MAX);
        Some(self.write(part, extra, limit, turn))
    }

    /// Gives back spare permits, from the highest part that has any, or brings a part back in line after a failure.
    fn release_step(&mut self, turn @ Turn { cx, .. }: Turn<'_>) -> Option<PermitStep> {
        let unsettled = self.stakes().find(|(_, stake)| stake.is_unsettled(cx.now)).map(|(part, _)| (part, 0));
        let (part, extra) = unsettled.or_else(|| {
            let (part, stake) = self.stakes().rfind(|(_, stake)| stake.spare() > 0).filter(|_| self.is_trim_due(cx))?;
            let excess = self.spare().saturating_sub(self.spares.allowance(self.crowd(cx.now), cx) / 2);
            Some((part, stake.spare().saturating_sub(excess.try_into().unwrap_or(u32::MAX))))
        })?;
        Some(self.write(part, extra, self.limit.clone(), turn))
    }

    fn write(
        &mut self,
        part: u16,
        extra: u32,
        limit: (Limit, LimitSource),
        Turn { node, seed, cx }: Turn<'_>,
    ) -> PermitStep {
        let holder = *self.holder.get_or_insert(seed as u32);
        let mut write =
            PermitWrite { part, holder, from: None, to: None, removed: Vec::new(), capacity: None, limit, now: cx.now };
        self.stake(part).start_write(&mut write, extra, node);
        PermitStep::Write(Box::new(write))
    }

    /// Takes in the reply to a write.
    pub(crate) fn handle_written(&mut self, write: &PermitWrite, is_applied: bool, image: PartImage, cx: &Context) {
        if !is_applied {
            self.handle_unapplied(write, cx);
            if let Some(first) = self.queue.front_mut().filter(|_| write.capacity.is_some()) {
                first.lost_races += 1;
            }
        }
        self.handle_image(write.part, image, write.limit.0.amount(), cx);
    }

    /// Takes in that a write certainly was not applied.
    pub(crate) fn handle_unapplied(&mut self, write: &PermitWrite, cx: &Context) {
        self.stake(write.part).handle_unapplied(cx.now);
    }

    /// Takes in a part that was read under a limit of `amount`.
    pub(crate) fn handle_image(&mut self, part: u16, image: PartImage, amount: u64, cx: &Context) {
        let (holder, round, part) = (self.holder, self.round, self.parts.entry(part).or_default());
        part.stake.handle_image(holder, image, amount, cx.now);
        part.seen_in = round;
    }
}
