//! The one interface between a bucket and whoever advises it.

use fastrand::Rng;

use super::context::{Context, Horizon};
use crate::ledger::time::Nanos;
use crate::ledger::{Account, Claim, Guess, Image, Ledger, Length, Shard, Weight};

/// One bucket's advisor. An `account` is an index into the ledger's, and `wants` has a weight for each of those.
pub(crate) trait Strategy {
    fn observe(&mut self, event: Event<'_>, view: &mut View<'_>);

    /// Where the first waiter should look for `wants`, which the purses lack.
    fn route(&mut self, search: &Search, wants: &[Weight], view: &mut View<'_>) -> Route;

    /// What to claim on top of `wants`, from `shard` or else from one of its own choice. `first_try` is when the claim
    /// was first tried.
    fn prefetch(
        &mut self,
        shard: Option<Shard>,
        wants: &[Weight],
        first_try: Nanos,
        view: &mut View<'_>,
    ) -> Option<Prefetch>;

    /// Whether to prefetch now, after a request has taken from the account's purse.
    fn is_running_low(&self, account: usize, view: &mut View<'_>) -> bool;

    /// The two calls that each admitted request makes, in one.
    fn handle_admission(&mut self, account: usize, weight: Weight, view: &mut View<'_>) -> bool {
        self.observe(Event::Requested(account, weight), view);
        self.is_running_low(account, view)
    }

    /// How a claim will find a rate. `padded` is its length, if it may start late to make later guesses easier.
    fn guess(&self, account: usize, padded: Option<Length>, is_just_seen: bool, view: &mut View<'_>) -> Guess;

    /// Whether new requests should be refused with no call, though the table may have refilled.
    fn pause(&self, account: usize, now: Nanos) -> Option<Pause>;

    /// Whether the bucket has run out lately, so that a cascade should ask it before the others.
    fn is_contended(&self) -> bool;

    /// How long a refund, or below zero a debt, should wait in the account for a request or a claim to take it along.
    fn settlement_delay(&self, account: usize, refund: Weight, view: &mut View<'_>) -> Nanos;

    /// The shift to reshard to, now that `claim` has been applied and has brought `image`.
    fn reshard(&self, claim: &Claim, image: &Image, view: &mut View<'_>) -> Option<u8>;
}

/// All that a strategy may look at.
pub(crate) struct View<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) cx: &'a Context,
    pub(crate) rng: &'a mut Rng,
}

impl<'a> View<'a> {
    #[inline]
    pub(super) fn account(&self, index: usize) -> &'a Account {
        &self.ledger.accounts()[index]
    }

    pub(super) fn horizon(&self) -> Horizon {
        Horizon::of(self.ledger, self.cx)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Event<'a> {
    /// An account has been added after the others.
    Opened,
    /// The account has gone, and those after it have moved up.
    Closed(usize),
    LimitChanged(usize),
    /// A request has asked this much of the account.
    Requested(usize, Weight),
    /// The same request has had to queue.
    Queued(usize, Weight),
    /// A request has turned out to cost this much more.
    Overran(usize, Weight),
    /// A request has been refused. If it is patient, it will wait as long as it is told to.
    Refused {
        is_patient: bool,
    },
    /// It was refused because the account has only this much left.
    RanOut(usize, Weight),
    /// The ledger is about to take in this image, which may answer a claim.
    Replied {
        shard: Shard,
        image: &'a Image,
        claim: Option<&'a Claim>,
        applied: bool,
    },
    /// It has done so.
    Updated,
    /// A claim has been applied, perhaps for one part of a cost that is being gathered, or for a patient request.
    Claimed {
        claim: &'a Claim,
        image: &'a Image,
        is_gathering: bool,
        is_patient: bool,
    },
}

/// How the first waiter has fared so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Search {
    /// The round when it joined. A later image is news to it.
    pub(crate) joined: u64,
    /// The shards that turned out to have no room for it.
    pub(crate) misses: u16,
    /// Its claims that failed for lack of room. Refill can hide one from `misses` by the time that the reply comes.
    pub(crate) losses: u16,
    /// The times that it has set out to gather its cost from several shards.
    pub(crate) gathers: u8,
    /// The round of the bucket's last claim that was applied.
    pub(crate) claimed: u64,
    /// Whether a claim has been tried since.
    pub(crate) is_retry: bool,
    /// The shard of one that was throttled or got no answer.
    pub(crate) unanswered: Option<u16>,
}

/// Shards are given by index.
#[derive(Debug)]
pub(crate) enum Route {
    Claim {
        shard: u16,
        is_just_seen: bool,
    },
    Read {
        shards: Vec<u16>,
        consistent: bool,
    },
    /// Claim what no one shard holds in parts, from these in order: only the first part, or all at once.
    Gather {
        shards: Vec<u16>,
        at_once: bool,
    },
    /// Let another node finish gathering, and then start again.
    StandBack(Nanos),
    Refuse,
}

#[derive(Debug)]
pub(crate) struct Prefetch {
    pub(crate) shard: u16,
    /// For each account.
    pub(crate) parts: Vec<Ahead>,
    /// How long its slices should stay in the purse.
    pub(crate) kept_for: Nanos,
}

/// What a prefetch asks of one account.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    /// The claim fails unless it gets this much on top of what the waiters want.
    pub(crate) extra: Weight,
    /// Where the slice should start, to be good until it is needed.
    pub(crate) start: Nanos,
    /// How much more to sweep up, of what lies unclaimed before `start`.
    pub(crate) gap: Weight,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pause {
    pub(crate) until: Nanos,
    /// What was left when it began, which smaller requests may still claim.
    pub(crate) room: Weight,
}
