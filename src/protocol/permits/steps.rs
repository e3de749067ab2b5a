//! Chooses the next call to the table, and takes in how it went.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::state::{Permits, amount_of, limit_of};
use crate::ledger::time::Nanos;
use crate::ledger::{PartImage, PermitWrite, part_count};
use crate::model::{Failure, Limit};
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
    /// Make these at once. Each is to another part.
    Write(Vec<PermitWrite>),
}

/// For each part that is to be written, the permits to hold beyond those of its open leases.
type Extras = BTreeMap<u16, u32>;

impl<T> Permits<T> {
    /// Answers the waiters that can be answered. The caller must do so just before it asks for the next step.
    pub(crate) fn serve(&mut self, cx: &Context, answers: &mut Vec<(T, Answer)>) {
        self.handle_time(cx.now);
        while let Some(first) = self.queue.pop_front() {
            let amount = amount_of(&first.ask);
            let is_full = self.has_seen_all_since(first.since, amount) && self.total_room(amount, cx.now) == 0;
            let is_last_look = first.second_look.is_some() || self.spares.has_refused(cx.now);
            if let Some(answer) = self.admit(&first.ask, cx) {
                answers.push((first.token, answer));
            } else if (is_full && is_last_look) || first.lost_races >= tuning::MOST_PERMIT_RACES {
                self.full_at = Some(cx.now);
                answers.push((first.token, self.refuse(&first.ask, cx)));
            } else {
                self.queue.push_front(first);
                // All take their second look together. In turn, each could get a freed permit in time, and the queue
                // would only grow.
                let at = cx.now + tuning::SECOND_LOOK_ROUND_TRIPS * cx.round_trip;
                for waiter in self.queue.iter_mut().filter(|waiter| is_full && waiter.second_look.is_none()) {
                    (waiter.since, waiter.second_look) = (self.round, Some(at));
                }
                break;
            }
        }
        self.watch_spares(cx);
    }

    /// The caller reports how the step went before it asks for another. `node` is the name to show to operators.
    pub(crate) fn next_step(&mut self, node: &str, seed: u64, cx: &Context) -> PermitStep {
        let due = self.next_due(cx);
        if self.queue.is_empty() && due.is_none_or(|due| due > cx.now) {
            return due.map_or(PermitStep::Rest, |due| PermitStep::Sleep(due - cx.now));
        }
        self.round += 1;
        if let Some(first) = self.queue.front() {
            self.limit = limit_of(&first.ask);
        }
        // Expiries are set and judged by the clock.
        if !cx.is_clock_checked {
            return PermitStep::Read(self.limit.0.clone());
        }
        let (mut extras, takes) = (self.upkeep(cx), self.takes(seed, cx));
        // A part that keeps failing must not keep the waiters from the others.
        let is_only_retry = extras.keys().all(|part| self.parts[part].is_failing);
        match takes {
            None if is_only_retry => return PermitStep::Read(self.limit.0.clone()),
            takes => extras.extend(takes.unwrap_or_default()),
        }
        if extras.is_empty() {
            let second_look = self.queue.front().and_then(|first| first.second_look);
            let next = second_look.into_iter().chain(due).filter(|at| *at > cx.now).min();
            return PermitStep::Sleep(next.map_or(1, |at| at - cx.now));
        }
        let (holder, limit) = (*self.holder.get_or_insert(seed as u32), self.limit.clone());
        let write = |(part, extra)| {
            let (limit, removed) = (limit.clone(), Vec::new());
            let mut write =
                PermitWrite { part, holder, from: None, to: None, removed, capacity: None, limit, now: cx.now };
            self.stake(part).start_write(&mut write, extra, node);
            write
        };
        PermitStep::Write(extras.into_iter().map(write).collect())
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

    /// The writes that take permits for the waiters, where there seem to be some. `None` if there seem to be none, and
    /// then it is best to read, since a failed write is billed too.
    fn takes(&self, seed: u64, cx: &Context) -> Option<Extras> {
        let Some(first) = self.queue.front().filter(|first| first.second_look.is_none_or(|at| at <= cx.now)) else {
            return Some(Extras::new());
        };
        let amount = amount_of(&first.ask);
        let mut with_room: Vec<_> =
            (0..part_count(amount)).filter(|part| self.room(*part, amount, cx.now) > 0).collect();
        let is_guessing = first.lost_races > 0 && !self.has_seen_all_since(first.since, amount);
        if with_room.is_empty() || is_guessing {
            return None;
        }
        // A node that lasts keeps to few parts, since each takes renewals. Serverless ones write most, and spread that.
        // But operators learn of a limit in code only from part 0.
        let must_describe = self.parts.is_empty() && self.limit.1.needs_describing();
        let is_spread = (!cx.is_lasting && !must_describe) || first.lost_races > 0;
        if is_spread {
            Rng::with_seed(seed).shuffle(&mut with_room);
        }
        with_room.sort_by_key(|part| {
            let (is_failing, is_own) =
                self.parts.get(part).map_or((false, false), |part| (part.is_failing, part.stake.in_use() > 0));
            (is_failing, !is_own && !is_spread)
        });
        let (mut extras, mut lacking) = (Extras::new(), self.queue.len() as u64);
        let spare = self.spares.extra(self.crowd(cx.now), self.in_use(), cx);
        for part in with_room {
            let extra = (lacking + spare).min(self.room(part, amount, cx.now));
            extras.insert(part, extra.try_into().unwrap_or(u32::MAX));
            lacking = lacking.saturating_sub(extra);
            if lacking == 0 {
                break;
            }
        }
        Some(extras)
    }

    /// The writes that renew holdings, that bring a part back in line after a failure, and that give back spare
    /// permits, from the highest part down.
    fn upkeep(&self, cx: &Context) -> Extras {
        let mut extras = Extras::new();
        let kept = self.spares.allowance(self.crowd(cx.now), cx) / 2;
        let mut excess = if self.is_trim_due(cx) { self.spare().saturating_sub(kept) } else { 0 };
        for (part, stake) in self.stakes().rev() {
            let given_back = stake.spare().min(excess.try_into().unwrap_or(u32::MAX));
            excess -= u64::from(given_back);
            let is_renewal_due = stake.sure_until().is_some_and(|until| until - tuning::RENEWAL_LEAD <= cx.now);
            if stake.is_unsettled(cx.now) {
                extras.insert(part, 0);
            } else if given_back > 0 || is_renewal_due {
                extras.insert(part, stake.spare() - given_back);
            }
        }
        extras
    }

    /// Takes in how each write of a step went: the part as it then was and whether the write was applied, or else the
    /// failure.
    pub(crate) fn handle_written<'a>(
        &mut self,
        results: impl IntoIterator<Item = (&'a PermitWrite, &'a Result<(PartImage, bool), Failure>)>,
        cx: &Context,
    ) {
        let mut has_lost_a_race = false;
        for (write, result) in results {
            self.parts.entry(write.part).or_default().is_failing = result.is_err();
            if result.as_ref().map_or_else(|failure| !failure.is_unclear, |(_, is_applied)| !is_applied) {
                self.stake(write.part).handle_unapplied(cx.now);
            }
            if let Ok((image, is_applied)) = result {
                has_lost_a_race |= !is_applied && write.capacity.is_some();
                self.handle_image(write.part, image.clone(), write.limit.0.amount(), cx);
            }
        }
        if let Some(first) = self.queue.front_mut() {
            first.lost_races += u8::from(has_lost_a_race);
        }
    }

    /// Takes in a part that was read under a limit of `amount`.
    pub(crate) fn handle_image(&mut self, part: u16, image: PartImage, amount: u64, cx: &Context) {
        let (holder, round, part) = (self.holder, self.round, self.parts.entry(part).or_default());
        part.stake.handle_image(holder, image, amount, cx.now);
        part.seen_in = round;
    }
}
