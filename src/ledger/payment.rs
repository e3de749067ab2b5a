//! Debts on their way to the table.
//!
//! Invariant: a debt is owed by an account or is in one payment, until a reply shows it paid. A payment whose write got
//! no clear answer keeps its shard and its [`Proof`] until that shard has told, so it is applied once.
//!
//! There are two exceptions. Debt beyond [`Length::DEEPEST_DEBT`] is dropped. And if more nodes pay one shard than it
//! has slots, a proof can be overwritten before its payer has seen it, and that debt is charged again.

use fastrand::Rng;

use super::account::Account;
use super::image::Written;
use super::proof::{Precondition, Proof};
use super::shard::Shard;
use super::shard_map::ShardMap;
use super::time::{Nanos, SECOND};
use super::timeline::Timeline;
use super::units::{Length, Level, Weight};
use crate::model::MOST_LIMITS;

/// A shard whose proofs are all younger than this is paid to too often for an image to say what a slot holds.
const CROWDED_AGE: Nanos = 60 * SECOND;

/// One node's payments to one bucket.
#[derive(Debug, Default)]
pub(super) struct Payments {
    /// At most one for each shard.
    pending: Vec<Payment>,
    /// The proof of a payment that never was in doubt. Nothing needs it, so its slot is the best to use again.
    spare: Option<Proof>,
}

#[derive(Debug)]
pub(crate) struct Payment {
    shard: Shard,
    debts: Vec<(Timeline, Weight)>,
    proof: Proof,
    /// What its slot was last seen to hold.
    replaces: Option<u64>,
    /// Whether its first write takes the slot whatever that holds, to save a failed condition. Later writes never do,
    /// or two payers could erase each other's proofs without end.
    is_forced: bool,
    is_in_doubt: bool,
}

impl Payment {
    pub(crate) fn shard(&self) -> Shard {
        self.shard
    }

    pub(crate) fn weight(&self, timeline: &Timeline) -> Weight {
        self.debts.iter().find(|(own, _)| own == timeline).map_or(Weight::ZERO, |(_, weight)| *weight)
    }

    pub(crate) fn proof(&self) -> (Proof, Precondition) {
        let is_forced = self.is_forced && !self.is_in_doubt;
        (self.proof, if is_forced { Precondition::Unpaid } else { Precondition::Holds(self.replaces) })
    }
}

impl Payments {
    pub(super) fn pending(&self) -> &[Payment] {
        &self.pending
    }

    /// Divides what `accounts` owe evenly among `shards`, which must be distinct. No payment may be pending.
    pub(super) fn start(
        &mut self,
        accounts: &mut [Account],
        shards: &[Shard],
        map: &ShardMap,
        rng: &mut Rng,
        now: Nanos,
    ) {
        let mut debts = Vec::new();
        for account in accounts.iter_mut().filter(|account| account.owed().is_positive()).take(MOST_LIMITS) {
            let owed = account.take_debt();
            if account.estimate() <= Some(Level::at(now) + Length::DEEPEST_DEBT) {
                debts.push((account.timeline().clone(), owed));
            }
        }
        for (shard, shards_left) in shards.iter().zip((1..=shards.len() as i128).rev()) {
            let mut payment = self.blank(*shard, map, rng, now);
            for (timeline, left) in debts.iter_mut().filter(|(_, left)| left.is_positive()) {
                let even_part = (*left + Weight::new(shards_left - 1)) / shards_left;
                let part = shard.weight(shard.length(even_part).min(Length::DEEPEST_DEBT));
                *left -= part;
                payment.debts.push((timeline.clone(), part));
            }
            if !payment.debts.is_empty() {
                self.pending.push(payment);
            }
        }
        self.total(accounts);
    }

    /// Chooses the slot whose proof is least likely to be needed: the node's own, a free one, or one of the older half.
    fn blank(&self, shard: Shard, map: &ShardMap, rng: &mut Rng, now: Nanos) -> Payment {
        let seen = map.sighting(shard.index);
        let mut stored = seen.map_or_else(Vec::new, |seen| seen.proofs.to_vec());
        stored.sort_by_key(|proof| proof.number);
        let own = self.spare.filter(|spare| stored.contains(spare)).map(|spare| spare.slot);
        let free: Vec<_> = (0..Proof::SLOTS).filter(|slot| stored.iter().all(|proof| proof.slot != *slot)).collect();
        let older = stored.iter().take(stored.len() / 2).map(|proof| proof.slot);
        let is_crowded = free.is_empty() && now.saturating_sub(stored[0].made_at()) < CROWDED_AGE;

        let slot = own.or_else(|| rng.choice(free)).or_else(|| rng.choice(older)).unwrap_or(0);
        let proof = Proof::new(slot, now, rng.u64(..));
        let (replaces, is_forced) = (proof.occupant(&stored), is_crowded || seen.is_none());
        Payment { shard, debts: Vec::new(), proof, replaces, is_forced, is_in_doubt: false }
    }

    pub(super) fn handle_reply(
        &mut self,
        accounts: &mut [Account],
        shard: Shard,
        Written { applied, image }: &Written,
    ) {
        let Some(payment) = self.pending.iter_mut().find(|payment| payment.shard == shard) else { return };
        if *applied || image.proofs.contains(&payment.proof) {
            self.spare = (!payment.is_in_doubt).then_some(payment.proof);
            return self.end(accounts, shard, true);
        }
        // While a copy that the network has delayed could still be applied, the payment must keep its proof. A write to
        // an unsharded bucket names no epoch, so that one is open for as long as it has one shard.
        let is_open = if shard.shift == 0 { image.layout.shift == 0 } else { !image.has_closed(shard) };
        let occupant = payment.proof.occupant(&image.proofs);
        if payment.is_in_doubt && is_open && (payment.is_forced || occupant == payment.replaces) {
            payment.replaces = occupant;
        } else {
            self.end(accounts, shard, false);
        }
    }

    pub(super) fn handle_no_reply(&mut self, accounts: &mut [Account], shard: Shard, may_be_applied: bool) {
        let Some(payment) = self.pending.iter_mut().find(|payment| payment.shard == shard) else { return };
        payment.is_in_doubt |= may_be_applied;
        if !payment.is_in_doubt {
            self.end(accounts, shard, false);
        }
    }

    /// Keeps the units of the debts on `timeline` when its burst goes from `old` to `new`.
    pub(super) fn shrink(&mut self, accounts: &mut [Account], timeline: &Timeline, old: u64, new: u64) {
        for (own, weight) in self.pending.iter_mut().flat_map(|payment| &mut payment.debts) {
            if own == timeline {
                *weight = weight.shrunk(old, new).max(Weight::new(1));
            }
        }
        self.total(accounts);
    }

    /// What was not paid is owed again.
    fn end(&mut self, accounts: &mut [Account], shard: Shard, is_paid: bool) {
        for payment in self.pending.extract_if(.., |payment| payment.shard == shard).filter(|_| !is_paid) {
            for account in accounts.iter_mut() {
                account.owe(payment.weight(account.timeline()));
            }
        }
        self.pending.shrink_to_fit();
        self.total(accounts);
    }

    /// Requests read the sum on the account, which spares them the payments.
    fn total(&self, accounts: &mut [Account]) {
        for account in accounts {
            account.set_paying(self.pending.iter().map(|payment| payment.weight(account.timeline())).sum());
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::model::arbitrary::seeded())]

    /// Each write may be lost, or stay on its way and land at any later time.
    #[test]
    fn a_debt_is_paid_once_however_replies_are_lost(rule in super::rule::tests::rule(), seed: u64) {
        let (rng, map, mut payments) = (&mut Rng::with_seed(seed), ShardMap::default(), Payments::default());
        let mut accounts = [Account::new(&rule, rule.timeline(0), None, 0)];
        accounts[0].owe(rule.weight(1));
        let (mut image, mut paid, mut on_their_way) = (super::image::Image::default(), 0, Vec::new());
        let mut land = |(proof, precondition): (Proof, Precondition)| {
            let applied = match (precondition, proof.occupant(&image.proofs)) {
                (Precondition::Holds(seen), occupant) => occupant == seen,
                (Precondition::Unpaid, occupant) => occupant != Some(proof.number),
            };
            image.proofs.extend(applied.then_some(proof));
            paid += usize::from(applied);
            Written { applied, image: image.clone() }
        };
        while accounts[0].has_debt() {
            payments.start(&mut accounts, &[Shard::WHOLE], &map, rng, 0);
            on_their_way.push(payments.pending[0].proof());
            match rng.u8(..4) {
                0 => payments.handle_reply(&mut accounts, Shard::WHOLE, &land(on_their_way.pop().unwrap())),
                1 => _ = (land(on_their_way.remove(0)), payments.handle_no_reply(&mut accounts, Shard::WHOLE, true)),
                _ => payments.handle_no_reply(&mut accounts, Shard::WHOLE, true),
            }
        }
        on_their_way.into_iter().for_each(|write| _ = land(write));
        assert_eq!(paid, 1);
    }
}
