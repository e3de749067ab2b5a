//! The bucket as its callers see it: `requests` and `replies` go in, and `steps` come out.

mod replies;
mod requests;
mod steps;

use super::queue::Queue;
use super::seal_wait::SealWait;
use super::settlement::Settlements;
use super::state::State;
use super::thresholds::Reported;
use super::throttling::Throttling;
use super::writer::Writer;
use crate::ledger::LocalShares;
use crate::strategy::{Advisor, Context};

/// `T` is whatever the caller needs in order to answer a waiting request.
#[derive(Debug)]
pub(crate) struct Bucket<T> {
    state: State,
    queue: Queue<T>,
    writer: Writer,
    settlements: Settlements,
    /// Only once a call has been throttled or has failed.
    throttling: Option<Box<Throttling>>,
    seal_wait: SealWait,
    wanted_shift: Option<u8>,
    /// Whether an operator's change has come since the last step was given out.
    is_step_overtaken: bool,
    /// Only in an outage.
    local_shares: Option<Box<LocalShares>>,
    /// Only once a threshold has been reached.
    reported: Option<Box<Reported>>,
}

impl<T> Bucket<T> {
    pub(crate) fn new(seed: u64, hostile_seed: Option<u64>) -> Self {
        let (queue, writer, settlements, throttling, seal_wait) = Default::default();
        let state = State::new(seed, Advisor::new(hostile_seed));
        Self {
            state,
            queue,
            writer,
            settlements,
            throttling,
            seal_wait,
            wanted_shift: None,
            is_step_overtaken: false,
            local_shares: None,
            reported: None,
        }
    }

    fn close_unused_accounts(&mut self, cx: &Context) {
        // A request that began in a session still counts in it, also if the session has ended while it waits.
        self.state.close_unused_accounts(self.queue.is_empty(), cx);
        if let Some(shares) = &mut self.local_shares {
            shares.follow(&self.state.ledger);
        }
    }
}
