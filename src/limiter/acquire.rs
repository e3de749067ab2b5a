//! Taking a charge from all of its buckets, or from none.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::FailureMode;
use super::handle::Inner;
use super::lease::{Lease, Settlement, Shares};
use super::resolve::{Target, Targets, Trust, plain_ask};
use super::share::Share;
use super::slot::Verdict;
use crate::dynamo::{Class, Failure};
use crate::ledger::time::duration;
use crate::model::{Charge, Error, Event, Rejection, RejectionKind};
use crate::protocol::bucket::{Alone, Context, Outlook};

/// An admission that needed the table.
pub(super) struct Admission {
    pub(super) lease: Lease,
    /// Whether the failure mode decided any part of it.
    pub(super) is_degraded: bool,
}

impl Inner {
    /// Answers if that needs no call. Otherwise it takes nothing.
    ///
    /// It fills `lease`, which must be empty, since a lease is large and each return would copy it.
    #[inline]
    pub(super) fn take_from_memory(&self, charge: &Charge, lease: &mut Lease) -> Option<Result<(), Rejection>> {
        let cx = self.node.context();
        self.take_plainly(charge, lease, &cx).or_else(|| {
            let shares = self.take_each(charge, &cx)?;
            Some(shares.map(|shares| lease.shares = shares))
        })
    }

    /// The short way for a charge on one bucket, which reaches its config and its purse under one lock.
    fn take_plainly(&self, charge: &Charge, lease: &mut Lease, cx: &Context) -> Option<Result<(), Rejection>> {
        let [item] = charge.items() else { return None };
        let slot = self.cache.slot(&item.bucket, &self.node)?;
        let mut state = slot.state.lock();
        let ask = plain_ask(&mut state, charge, item, cx)?;
        let answer = slot.answer_under(state, &ask, cx)?;
        Some(slot.verdict(ask, answer).map(|share| lease.shares.push(share)))
    }

    #[inline(never)]
    fn take_each(&self, charge: &Charge, cx: &Context) -> Option<Result<Shares, Rejection>> {
        let targets = match self.resolve(charge, Trust::Fresh(&[]), cx) {
            Ok(targets) if !targets.cold.is_empty() => return None,
            Ok(targets) if targets.is_disabled => return Some(Err(Rejection::disabled())),
            Ok(targets) => targets,
            Err(failure) => return Some(Err(rejection(failure))),
        };
        if let Some(rejection) = refuse_from_memory(&targets, cx) {
            return Some(Err(rejection));
        }
        let is_known = |target: &Target| match target.outlook(cx) {
            Outlook::Refused => target.slot.id.shadow,
            outlook => outlook == Outlook::Covered,
        };
        if !targets.enforced.iter().chain(&targets.shadows).all(is_known) {
            return None;
        }
        let mut shares = Shares::new();
        for target in &targets.enforced {
            // Another thread may have emptied a purse since the look. The shares taken so far then go back.
            shares.push(target.answer(cx)?.ok()?);
        }
        let shadows: Vec<_> = targets.shadows.iter().map(|target| target.answer(cx)).collect::<Option<_>>()?;
        shares.extend(shadows.into_iter().filter_map(|verdict| self.shadow_share(charge, verdict)));
        Some(Ok(shares))
    }

    /// Makes one try, within one deadline.
    pub(super) async fn take(&self, charge: &Charge) -> Result<Admission, Rejection> {
        let until = self.node.deadline();
        let (targets, outage) = match self.resolve_by(charge, until).await {
            Ok(targets) => (targets, None),
            Err(failure)
                if failure.class == Class::Outage && self.node.settings.failure_mode != FailureMode::Closed =>
            {
                (self.resolve(charge, Trust::Anything, &self.node.context()).map_err(rejection)?, Some(failure))
            }
            Err(failure) => return Err(rejection(failure)),
        };
        if targets.is_disabled {
            return Err(Rejection::disabled());
        }
        match self.take_enforced(&targets, outage.as_ref(), until).await {
            Ok((mut shares, is_degraded)) => {
                // A shadow limit gets half of the time that is left, and its failures are ignored.
                let until = Instant::now() + until.saturating_duration_since(Instant::now()) / 2;
                let shadows = targets.shadows.iter().filter(|_| !is_degraded);
                let verdicts = join_all(shadows.map(|target| target.slot.request(&target.ask, until))).await;
                shares.extend(verdicts.into_iter().filter_map(|verdict| self.shadow_share(charge, verdict.ok()?)));
                Ok(Admission { lease: Lease::new(shares), is_degraded })
            }
            Err(rejection) => {
                if !self.node.is_lasting() {
                    // What the other buckets gave must be back before the process can freeze.
                    let slots = targets.enforced.iter().map(|target| target.slot.clone()).collect();
                    let _ = Settlement(slots).finish_by(until).await;
                }
                Err(rejection)
            }
        }
    }

    /// Asks the buckets that may refuse one at a time, and then the rest together, so that a refusal seldom has
    /// anything to give back.
    async fn take_enforced(
        &self,
        targets: &Targets,
        outage: Option<&Failure>,
        until: Instant,
    ) -> Result<(Shares, bool), Rejection> {
        let (all, cx) = (&targets.enforced, self.node.context());
        let (mut alone, mut together) = (Vec::new(), Vec::new());
        if let Some(rejection) = (all.len() > 1).then(|| refuse_from_memory(targets, &cx)).flatten() {
            return Err(rejection);
        }
        for (index, target) in all.iter().enumerate() {
            match all.len() > 1 && target.outlook(&cx) == Outlook::Doubtful {
                true => alone.push(vec![index]),
                false => together.push(index),
            }
        }
        let mut rounds: VecDeque<_> = alone.into_iter().chain([together]).collect();

        let (mut shares, mut is_degraded, mut may_retry) = (Vec::new(), outage.is_some(), true);
        while let Some(mut round) = rounds.pop_front() {
            let ask = async |target: &Target| match outage {
                Some(failure) => Err(failure.clone()),
                None => target.slot.request(&target.ask, until).await,
            };
            let results = join_all(round.iter().map(|index| ask(&all[*index]))).await;
            let mut refusals = Vec::new();
            for (index, result) in round.iter().copied().zip(results) {
                is_degraded |= result.is_err();
                match result.map_or_else(|failure| self.degrade(&all[index], failure), Some) {
                    Some(Ok(share)) => shares.push((index, share)),
                    Some(Err(rejection)) => refusals.push((index, rejection)),
                    None => {}
                }
            }
            let Some(&(refuser, _)) = refusals.first() else { continue };
            // A bucket that seemed to have room may have lent it to a rival that an earlier bucket has refused. The
            // holder of the earlier bucket waits for it to come back, or both would be refused.
            let pause = 3 * duration(self.node.health.round_trip());
            let is_surprise = rounds.is_empty() && !is_degraded && std::mem::take(&mut may_retry);
            let is_limited = refusals.iter().all(|(_, rejection)| rejection.kind() == RejectionKind::Limited);
            if !(is_surprise && is_limited && refuser > 0 && Instant::now() + 3 * pause < until) {
                drop(shares);
                return Err(combine(refusals, all, &self.node.context()));
            }
            round.retain(|index| *index >= refuser);
            shares.retain(|(index, _)| !round.contains(index));
            sleep(pause).await;
            refusals.iter().for_each(|(index, _)| all[*index].slot.state.lock().bucket.doubt_levels());
            rounds.push_back(round);
        }
        shares.sort_by_key(|(index, _)| *index);
        Ok((shares.into_iter().map(|(_, share)| share).collect(), is_degraded))
    }

    /// What the failure mode makes of a bucket that got no answer. `None` admits and charges nothing.
    fn degrade(&self, Target { slot, ask }: &Target, failure: Failure) -> Option<Verdict> {
        let (mode, cx) = (self.node.settings.failure_mode, self.node.context());
        if failure.class != Class::Outage || mode == FailureMode::Closed {
            return Some(Err(rejection(failure)));
        }
        let oversized = slot.state.lock().bucket.refuse_oversized(ask, &cx);
        match (oversized, mode) {
            (Some(refusal), _) => Some(slot.clone().verdict(ask.clone(), refusal)),
            (None, FailureMode::Local { nodes }) => {
                let alone = Alone { nodes, outage: self.node.health.outages() };
                let answer = slot.state.lock().bucket.answer_alone(ask, alone, &cx);
                Some(slot.clone().verdict(ask.clone(), answer).map(|share| share.admitted_alone(alone)))
            }
            (None, _) => None,
        }
    }

    fn shadow_share(&self, charge: &Charge, verdict: Verdict) -> Option<Share> {
        for status in verdict.as_ref().err().into_iter().flat_map(Rejection::violated) {
            tracing::debug!(limit = status.limit().name(), entity = ?status.entity(), "a shadow limit would refuse");
            self.node.observer.emit(Event::WouldRefuse { charge, status });
        }
        verdict.ok()
    }
}

impl Target {
    fn outlook(&self, cx: &Context) -> Outlook {
        self.slot.state.lock().bucket.outlook(&self.ask, cx)
    }

    fn answer(&self, cx: &Context) -> Option<Verdict> {
        let answer = self.slot.answer(&self.ask, cx)?;
        Some(Arc::clone(&self.slot).verdict(self.ask.clone(), answer))
    }
}

/// The refusal of a charge that some bucket is known to have no room for.
fn refuse_from_memory(targets: &Targets, cx: &Context) -> Option<Rejection> {
    let refusing = targets.enforced.iter().enumerate().filter(|(_, target)| target.outlook(cx) == Outlook::Refused);
    let refusals: Vec<_> = refusing.filter_map(|(index, target)| Some((index, target.answer(cx)?.err()?))).collect();
    (!refusals.is_empty()).then(|| combine(refusals, &targets.enforced, cx))
}

/// One rejection for a charge, from those of some of its buckets. A limit's refusal is certain, so it wins over a
/// failure, and it gives the status of every bucket.
fn combine(mut refusals: Vec<(usize, Rejection)>, targets: &[Target], cx: &Context) -> Rejection {
    let is_by_limits =
        |rejection: &Rejection| matches!(rejection.kind(), RejectionKind::Limited | RejectionKind::NeverFits);
    if targets.len() == 1 || !refusals.iter().any(|(_, rejection)| is_by_limits(rejection)) {
        return refusals.swap_remove(0).1;
    }
    let mut combined = Rejection::by_limits([]);
    for (index, Target { slot, ask }) in targets.iter().enumerate() {
        match refusals.iter().find(|(refuser, rejection)| *refuser == index && is_by_limits(rejection)) {
            Some((_, rejection)) => combined.extend(rejection.statuses().iter().cloned()),
            None => combined.extend(slot.statuses(ask, &slot.state.lock().bucket.balances(ask, cx))),
        }
    }
    combined
}

pub(super) fn rejection(failure: Failure) -> Rejection {
    Error::from(failure).into()
}
