//! Answers a request from what the node knows, or else queues it, and takes back its permit.

use super::state::{Permits, Waiter, amount_of, limit_of};
use crate::ledger::time::{Nanos, within};
use crate::ledger::{Balances, part_count};
use crate::model::{Balance, FailureMode};
use crate::protocol::bucket::{Answer, Ask, Grant, Outlook};
use crate::strategy::{Context, tuning};

impl<T> Permits<T> {
    /// Looks at a request and takes nothing.
    pub(crate) fn outlook(&mut self, ask: &Ask, cx: &Context) -> Outlook {
        self.handle_time(cx.now);
        let amount = amount_of(ask);
        let is_paused = self.full_at.is_some_and(|at| within(at, self.spares.pause(cx), cx.now));
        match self.total_room(amount, cx.now) {
            _ if ask.costs[0] == 0 => Outlook::Covered,
            _ if ask.is_patient && self.spares.is_giving_way(cx) => Outlook::Refused,
            _ if self.queue.is_empty() && self.admitting_part(amount, cx.now).is_some() => Outlook::Covered,
            0 if amount == 0 || is_paused => Outlook::Refused,
            room if room <= self.queue.len() as u64 || self.spares.has_refused(cx.now) => Outlook::Doubtful,
            _ => Outlook::Likely,
        }
    }

    /// Answers a request if that needs no call.
    pub(crate) fn answer(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        let answer = match self.outlook(ask, cx) {
            Outlook::Covered if ask.costs[0] == 0 => return Some(Answer::Permitted(None, self.balance(ask, cx))),
            Outlook::Covered => self.admit(ask, cx)?,
            Outlook::Refused => self.refuse(ask, cx),
            Outlook::Likely | Outlook::Doubtful => return None,
        };
        self.handle_request(ask, cx);
        Some(answer)
    }

    /// Queues a request that [`answer`](Self::answer) has just left open.
    pub(crate) fn join(&mut self, token: T, ask: Ask, cx: &Context) {
        self.handle_request(&ask, cx);
        self.queue.push_back(Waiter { token, ask, since: self.round, lost_races: 0, second_look: None });
    }

    fn handle_request(&mut self, ask: &Ask, cx: &Context) {
        self.limit = limit_of(ask);
        self.spares.handle_request(cx.now);
        self.watch_spares(cx);
    }

    /// Takes back the permit of a lease that has ended.
    pub(crate) fn free(&mut self, grant: Grant, cx: &Context) {
        self.stake(grant.part).end_lease();
        self.spares.handle_lease_end(cx.now - grant.at, cx.now);
        self.watch_spares(cx);
    }

    /// Takes in that a token has a holding in place of this permit, which must not be reused when it is
    /// [freed](Self::free).
    pub(crate) fn cede(&mut self, grant: Grant) {
        self.parts.entry(grant.part).or_default().ceded_in = self.round;
    }

    /// What the failure `mode` makes of a request. `None` admits it with no permit.
    pub(crate) fn answer_in_outage(&mut self, ask: &Ask, mode: FailureMode, cx: &Context) -> Option<Answer> {
        if let Some(answer) = self.answer(ask, cx) {
            return Some(answer);
        }
        let FailureMode::Local { nodes } = mode else { return None };
        let amount = amount_of(ask);
        if self.in_use() >= amount.div_ceil(nodes.into()) {
            return Some(self.refuse(ask, cx));
        }
        let part = (0..part_count(amount)).max_by_key(|part| self.room(*part, amount, cx.now)).unwrap_or(0);
        Some(self.open_lease(part, ask, cx))
    }

    /// The figures of the limit, for a request that has its permit or that something else has refused.
    pub(crate) fn balance(&self, ask: &Ask, cx: &Context) -> Balance {
        let amount = amount_of(ask);
        Balance { units: self.total_room(amount, cx.now).into(), shards: part_count(amount), ..Balance::default() }
    }

    /// Makes the next request ask the table before it is refused.
    pub(crate) fn doubt_levels(&mut self) {
        self.full_at = None;
    }

    pub(crate) fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(crate) fn retain_waiters(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.queue.retain(|waiter| keep(&waiter.token));
    }

    /// Empties the queue, for a failure that waiting will not cure.
    pub(crate) fn take_waiters(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.queue).into_iter().map(|waiter| waiter.token)
    }

    /// The lowest, so that the others drain and can be left.
    fn admitting_part(&self, amount: u64, now: Nanos) -> Option<u16> {
        let mut current = self.parts.iter().filter(|(_, part)| part.seen_in > part.ceded_in);
        current.find(|(number, part)| part.stake.can_admit(**number, amount, now)).map(|(number, _)| *number)
    }

    pub(super) fn admit(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        Some(self.open_lease(self.admitting_part(amount_of(ask), cx.now)?, ask, cx))
    }

    fn open_lease(&mut self, part: u16, ask: &Ask, cx: &Context) -> Answer {
        self.stake(part).open_lease();
        Answer::Permitted(Some(Grant { part, at: cx.now, losses: self.stake(part).losses() }), self.balance(ask, cx))
    }

    pub(super) fn refuse(&mut self, ask: &Ask, cx: &Context) -> Answer {
        self.spares.handle_refusal(ask.is_patient, self.in_use(), cx.now);
        let wait_nanos = match amount_of(ask) {
            0 => Balance::NEVER,
            _ if ask.is_patient => tuning::PERMIT_POLL.unsigned_abs(),
            amount => self.spares.wait(amount).unsigned_abs(),
        };
        Answer::Refused(Balances::from_buf([Balance { units: 0, wait_nanos, ..self.balance(ask, cx) }]))
    }

    pub(super) fn watch_spares(&mut self, cx: &Context) {
        let is_over = self.spare() > 0 && self.spare() > self.spares.allowance(self.crowd(cx.now), cx);
        self.over_since = is_over.then(|| self.over_since.unwrap_or(cx.now).min(cx.now));
    }
}
