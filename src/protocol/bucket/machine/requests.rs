//! Answers a request from what the node knows, or else queues it.

use super::Bucket;
use crate::ledger::time::Nanos;
use crate::ledger::{Alone, Balances, Draw, Layout, Need, Plan, Receipt, Rule, Verdict, Weight};
use crate::model::{Balance, FailureMode};
use crate::protocol::bucket::admission::{self, Place};
use crate::protocol::bucket::ask::{Answer, Ask, Outlook};
use crate::protocol::bucket::queue::Waiter;
use crate::protocol::bucket::state::MOST_ACCOUNTS;
use crate::protocol::bucket::thresholds::{self, Crossing};
use crate::strategy::{Context, Event, Search, tuning};

impl<T> Bucket<T> {
    /// Admits the usual request, which has one rule, whose cost is [plain](Draw::is_plain), and which nobody is ahead
    /// of. Otherwise it changes nothing. It is a short way to what [`answer`](Self::answer) would do.
    #[inline(always)]
    pub(crate) fn admit_plainly(&mut self, rule: &Rule, cost: u64, cx: &Context) -> Option<Draw> {
        if self.queue.is_empty() { self.state.draw_plainly(rule, cost, cx) } else { None }
    }

    /// The same for any number of rules.
    pub(crate) fn admit_all_plainly(&mut self, ask: &Ask, cx: &Context) -> Option<Receipt> {
        // The others are checked first, so that below only the first rule can fail, when nothing has been taken.
        if !ask.rules().skip(1).all(|(rule, cost)| Draw::is_plain(&self.state.ledger, rule, cost, cx.now)) {
            return None;
        }
        let mut receipt = Receipt::empty(cx.now, None);
        for (rule, cost) in ask.rules() {
            receipt.add(rule, self.admit_plainly(rule, cost, cx)?);
        }
        Some(receipt)
    }

    /// Answers a request if that needs no call.
    pub(crate) fn answer(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        // Requests that are refused from memory open accounts too, and take no step that would close them.
        if self.state.ledger.accounts().len() > MOST_ACCOUNTS && self.queue.is_empty() {
            self.close_unused_accounts(cx);
        }
        let needs = self.state.needs_on_arrival(ask, !self.queue.is_empty(), cx);
        match self.verdict(&needs, cx.now) {
            Verdict::Covered => {
                self.record_demand(&needs, cx);
                admission::admit(&mut self.state, &needs, cx.now, cx)
            }
            Verdict::NoRoom => {
                if ask.can_fit() {
                    self.record_demand(&needs, cx);
                }
                Some(admission::refuse(&mut self.state, ask, &needs, Place::Arriving, cx))
            }
            Verdict::NeedsTable => self.throttling.as_ref()?.shedding(cx.now).map(Answer::Shed),
        }
    }

    /// Looks at a request and takes nothing.
    pub(crate) fn outlook(&mut self, ask: &Ask, cx: &Context) -> Outlook {
        let needs = self.state.needs_on_arrival(ask, !self.queue.is_empty(), cx);
        // With others in the queue the room may be gone by its turn.
        let is_roomy = |need: &Need<'_>| {
            let (account, queued) = (self.state.account(need), self.queue.len() as i128);
            let margin = if queued > 0 { account.capacity().whole() / 2 } else { Weight::ZERO };
            account.available(cx.now) - margin >= need.weight * (queued + 1)
        };
        match self.verdict(&needs, cx.now) {
            Verdict::Covered => Outlook::Covered,
            Verdict::NoRoom => Outlook::Refused,
            Verdict::NeedsTable if !self.state.strategy().is_contended() && needs.iter().all(is_roomy) => {
                Outlook::Likely
            }
            Verdict::NeedsTable => Outlook::Doubtful,
        }
    }

    /// What can be said at once to a request that has just come.
    fn verdict(&self, needs: &[Need<'_>], now: Nanos) -> Verdict {
        if !needs.iter().all(|need| need.rule.may_fit(need.cost)) {
            return Verdict::NoRoom;
        }
        // Levels that are about to be changed are no ground to refuse. A node that refused on them would never finish
        // the reshard of an operator who died, and a request that asks twice would be refused for the units of its own
        // first try.
        let is_changing = self.state.is_raise_due() || self.seal_wait.changes_levels() || self.settlements.is_crediting;
        let is_fresh = self.state.ledger.shards().is_fresh(now) && !is_changing;
        match admission::judge(&self.state, needs, Place::Arriving, now, is_fresh, now) {
            Verdict::Covered if self.queue.is_empty() => Verdict::Covered,
            Verdict::NoRoom if is_fresh => Verdict::NoRoom,
            _ => Verdict::NeedsTable,
        }
    }

    /// Queues a request that [`answer`](Self::answer) has just left open.
    pub(crate) fn join(&mut self, token: T, ask: Ask, began: Nanos, cx: &Context) {
        // One that no full bucket holds is most likely refused, and must not hold back or size anything for others.
        if ask.can_fit() {
            for need in self.state.needs(&ask, cx) {
                self.state.tell(Event::Requested(need.account, need.weight), cx);
                self.state.tell(Event::Queued(need.account, need.weight), cx);
            }
        }
        let search = Search { joined: self.state.ledger.shards().round(), ..Search::default() };
        self.queue.push(Waiter { token, ask, began, search });
    }

    fn record_demand(&mut self, needs: &[Need<'_>], cx: &Context) {
        for need in needs {
            self.state.tell(Event::Requested(need.account, need.weight), cx);
        }
    }

    pub(crate) fn retain_waiters(&mut self, keep: impl FnMut(&T) -> bool) {
        self.queue.retain(keep);
    }

    /// Empties the queue, for a failure that waiting will not cure.
    pub(crate) fn take_waiters(&mut self) -> impl Iterator<Item = T> + use<T> {
        let mut queue = std::mem::take(&mut self.queue);
        std::iter::from_fn(move || Some(queue.pop()?.token))
    }

    /// Moves a request from the costs that it was charged to `finals`. What is given back leaves the receipt.
    pub(crate) fn settle(&mut self, plan: &Plan, receipt: &mut Receipt, charged: &[u64], finals: &[u64], cx: &Context) {
        match (receipt.alone(), &mut self.local_shares) {
            (None, _) => self.settlements.settle(&mut self.state, plan, receipt, [charged, finals], cx),
            (Some(_), Some(shares)) => shares.settle(plan, receipt, [charged, finals], cx.now),
            (Some(_), None) => {}
        }
    }

    /// The figures of each rule, for a request that another bucket has refused.
    pub(crate) fn balances(&mut self, ask: &Ask, cx: &Context) -> Balances {
        let needs = self.state.needs(ask, cx);
        needs.iter().map(|need| Balance { wait_nanos: 0, ..self.state.ledger.balance(need, cx.now) }).collect()
    }

    /// The units that `rule` has left in the period of `time`, by what the node knows.
    pub(crate) fn remaining(&mut self, rule: &Rule, time: Nanos, cx: &Context) -> u64 {
        let need = self.state.need(rule, 0, time, cx);
        self.state.ledger.balance(&need, cx.now).remaining()
    }

    /// The thresholds that have been reached since it was last asked, if need be by the request that it has just
    /// `refused`.
    pub(crate) fn take_crossings(&mut self, refused: Option<&Ask>, now: Nanos) -> Vec<Crossing> {
        let (ledger, mut crossings) = (&self.state.ledger, Vec::new());
        for (index, account) in ledger.accounts().iter().enumerate() {
            let asked = refused.and_then(|ask| ask.rules().find(|(rule, _)| ledger.find(rule, now) == Some(index)));
            let lacking = asked.filter(|(rule, cost)| rule.weight(*cost) > account.available(now));
            crossings.extend(thresholds::reached(ledger, account, lacking.map(|(_, cost)| cost)));
        }
        crossings.retain(|crossing| self.reported.get_or_insert_default().insert(crossing));
        crossings
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.state.ledger.shards().layout()
    }

    /// The number of images that the bucket has had.
    pub(crate) fn round(&self) -> u64 {
        self.state.ledger.shards().round()
    }

    /// Whether its last image is recent enough to refuse on.
    pub(crate) fn is_fresh(&self, now: Nanos) -> bool {
        self.state.ledger.shards().is_fresh(now)
    }

    /// What the node has in hand of `rule`, less its debt. The table knows of neither.
    pub(crate) fn held(&self, rule: &Rule, now: Nanos) -> Weight {
        let ledger = &self.state.ledger;
        ledger.find(rule, now).map_or(Weight::ZERO, |account| ledger.accounts()[account].held(now))
    }
}

/// Requests while the table is out of reach.
impl<T> Bucket<T> {
    /// What the failure `mode` makes of a request. `None` admits it and charges nothing.
    pub(crate) fn answer_in_outage(
        &mut self,
        ask: &Ask,
        mode: FailureMode,
        past_outages: u32,
        cx: &Context,
    ) -> Option<Answer> {
        // In any mode, a cost above a limit's amount is refused, unless top-ups were last known to cover it. A balance
        // has no amount.
        let (needs, ledger) = (self.state.needs(ask, cx), &self.state.ledger);
        let balances: Balances = needs.iter().map(|need| ledger.balance(need, cx.now)).collect();
        let never_fits =
            |(need, balance): (&Need<'_>, &Balance)| balance.wait().is_none() && !need.rule.limit.is_balance();
        if needs.iter().zip(&balances).any(never_fits) {
            return Some(Answer::Refused(balances));
        }
        let FailureMode::Local { nodes } = mode else { return None };
        let drawn = self.local_shares.get_or_insert_default().draw(
            ledger,
            &needs,
            Alone { nodes, outage: past_outages },
            cx.now,
        );
        Some(drawn.map_or_else(Answer::Refused, Answer::Admitted))
    }

    /// Whether forgetting the bucket would give a tenant a second share in one outage.
    pub(crate) fn has_share_in_use(&self, now: Nanos) -> bool {
        self.local_shares.as_ref().is_some_and(|shares| shares.is_in_use(tuning::LOCAL_SHARE_LIFE, now))
    }
}
