//! Putting a request to whichever machine a slot has: a bucket's, or that of a limit on concurrency.

use super::slot::{KeptPermits, Loaded, Request, State};
use crate::model::FailureMode;
use crate::protocol::bucket::{Answer, Ask, Balances, Context, Outlook};
use crate::protocol::permits::Permits;

impl State {
    /// The slot's permits, if `ask` is for one.
    fn permits_for(&mut self, ask: &Ask) -> Option<&mut Permits<Request>> {
        if matches!(self.loaded, Loaded::Nothing) && ask.is_for_permit() {
            self.loaded = Loaded::Permits(Box::new(KeptPermits::new(ask)));
        }
        self.loaded.permits().map(|kept| &mut kept.permits)
    }

    pub(super) fn outlook(&mut self, ask: &Ask, cx: &Context) -> Outlook {
        match self.permits_for(ask) {
            Some(permits) => permits.outlook(ask, cx),
            None => self.bucket.outlook(ask, cx),
        }
    }

    pub(super) fn answer(&mut self, ask: &Ask, cx: &Context) -> Option<Answer> {
        match self.permits_for(ask) {
            Some(permits) => permits.answer(ask, cx),
            None => self.bucket.answer(ask, cx),
        }
    }

    pub(super) fn join(&mut self, request: Request, cx: &Context) {
        let ask = request.ask.clone();
        match self.permits_for(&ask) {
            Some(permits) => permits.join(request, ask, cx),
            None => self.bucket.join(request, ask, cx.now, cx),
        }
    }

    pub(super) fn answer_in_outage(
        &mut self,
        ask: &Ask,
        mode: FailureMode,
        past_outages: u32,
        cx: &Context,
    ) -> Option<Answer> {
        match self.permits_for(ask) {
            Some(permits) => permits.answer_in_outage(ask, mode, cx),
            None => self.bucket.answer_in_outage(ask, mode, past_outages, cx),
        }
    }

    pub(super) fn balances(&mut self, ask: &Ask, cx: &Context) -> Balances {
        match self.permits_for(ask) {
            Some(permits) => Balances::from_buf([permits.balance(ask, cx)]),
            None => self.bucket.balances(ask, cx),
        }
    }

    pub(super) fn doubt_levels(&mut self) {
        match self.loaded.permits() {
            Some(kept) => kept.permits.doubt_levels(),
            None => self.bucket.doubt_levels(),
        }
    }

    /// Whether the driver must run though no request waits. Permits need one for as long as the node has any.
    pub(super) fn wants_driver(&mut self) -> bool {
        match self.loaded.permits() {
            Some(kept) => self.job.is_none() && kept.permits.in_use() > 0,
            None => self.bucket.wants_step(),
        }
    }
}
