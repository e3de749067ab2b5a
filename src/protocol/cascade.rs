//! Taking a charge from all of its buckets or from none, in an order that seldom leaves anything to give back.

use std::collections::VecDeque;
use std::mem;

use crate::ledger::time::Nanos;
use crate::model::{LimitStatus, Rejection, RejectionKind};
use crate::strategy::tuning;

/// Buckets are known by their index, and a child's is below its ancestors'. Dropping a `T` gives back what one gave.
#[derive(Debug)]
pub(crate) struct Cascade<T> {
    rounds: VecDeque<(Turn, Vec<usize>)>,
    /// The round that was asked last.
    asked: (Turn, Vec<usize>),
    taken: Vec<(usize, T)>,
    refusals: Vec<(usize, Rejection)>,
    may_retry: bool,
}

/// When a bucket is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It may well refuse, so it is asked before the others and alone.
    First,
    #[default]
    Together,
    /// It must not count a request that another bucket then refuses, even for a moment. Others would take those units
    /// for spent, and start a penalty, report a threshold or pay from a balance.
    Last,
}

#[derive(Debug)]
pub(crate) enum Step<T> {
    /// Ask these at once.
    Ask(Vec<usize>),
    /// Wait this long, and then have these buckets ask the table before they refuse again.
    Pause(Nanos, Vec<usize>),
    Admit(Vec<T>),
    /// All that was taken has been given back.
    Refuse(Vec<(usize, Rejection)>),
}

impl<T> Cascade<T> {
    pub(crate) fn new(turns: impl IntoIterator<Item = Turn>) -> Self {
        let (mut rounds, mut together, mut last) = (VecDeque::new(), Vec::new(), Vec::new());
        for (index, turn) in turns.into_iter().enumerate() {
            match turn {
                Turn::First => rounds.push_back((turn, vec![index])),
                Turn::Together => together.push(index),
                Turn::Last => last.push(index),
            }
        }
        rounds.extend(
            [(Turn::Together, together), (Turn::Last, last)].into_iter().filter(|(_, round)| !round.is_empty()),
        );
        Self { rounds, asked: Default::default(), taken: Vec::new(), refusals: Vec::new(), may_retry: true }
    }

    /// Replies to one round come in order of index.
    pub(crate) fn handle_decision(&mut self, index: usize, decision: Result<T, Rejection>) {
        match decision {
            Ok(taken) => self.taken.push((index, taken)),
            Err(rejection) => self.refusals.push((index, rejection)),
        }
    }

    /// Takes in that a bucket got no answer from the table.
    pub(crate) fn handle_failure(&mut self) {
        self.may_retry = false;
    }

    pub(crate) fn next_step(&mut self, round_trip: Nanos, time_left: Nanos) -> Step<T> {
        if let Some(&(refuser, _)) = self.refusals.first() {
            return self.retry_or_refuse(refuser, round_trip, time_left);
        }
        if let Some(round) = self.rounds.pop_front() {
            self.asked.clone_from(&round);
            return Step::Ask(round.1);
        }
        self.taken.sort_by_key(|(index, _)| *index);
        Step::Admit(self.taken.drain(..).map(|(_, taken)| taken).collect())
    }

    /// A bucket that seemed to have room may have lent it to a rival that an earlier bucket has refused. The holder of
    /// the earlier bucket waits once for it to come back, or both would be refused.
    fn retry_or_refuse(&mut self, refuser: usize, round_trip: Nanos, time_left: Nanos) -> Step<T> {
        let refusals = mem::take(&mut self.refusals);
        let pause = round_trip.saturating_mul(tuning::CASCADE_PAUSE_ROUND_TRIPS);
        let is_surprise = self.asked.0 != Turn::First && refuser > 0;
        let is_limited = refusals.iter().all(|(_, rejection)| rejection.kind() == RejectionKind::Limited);
        let has_time = pause.saturating_mul(tuning::CASCADE_PAUSES_LEFT) < time_left;
        if !(mem::take(&mut self.may_retry) && is_surprise && is_limited && has_time) {
            self.taken.clear();
            return Step::Refuse(refusals);
        }
        self.asked.1.retain(|index| *index >= refuser);
        self.taken.retain(|(index, _)| !self.asked.1.contains(index));
        self.rounds.push_front(mem::take(&mut self.asked));
        Step::Pause(pause, refusals.into_iter().map(|(index, _)| index).collect())
    }
}

/// One rejection for a charge on `count` buckets, from the `refusals` of some. A limit's refusal is certain, so it wins
/// over a failure, and it gives the `statuses` of the other buckets too.
pub(crate) fn combine(
    mut refusals: Vec<(usize, Rejection)>,
    count: usize,
    statuses: impl Fn(usize) -> Vec<LimitStatus>,
) -> Rejection {
    let is_by_limits =
        |rejection: &Rejection| matches!(rejection.kind(), RejectionKind::Limited | RejectionKind::NeverFits);
    if count == 1 || !refusals.iter().any(|(_, rejection)| is_by_limits(rejection)) {
        return refusals.swap_remove(0).1;
    }
    let mut combined = Rejection::by_limits([]);
    for index in 0..count {
        match refusals.iter().find(|(refuser, rejection)| *refuser == index && is_by_limits(rejection)) {
            Some((_, rejection)) => combined.extend(rejection.statuses().iter().cloned()),
            None => combined.extend(statuses(index)),
        }
    }
    combined
}

#[cfg(test)]
mod tests {
    use super::Turn::{First, Last, Together};
    use super::*;

    /// The rounds that it asks, and what it takes, if the bucket at index 1 refuses that many times.
    fn run(turns: [Turn; 3], mut refusals: u32) -> (Vec<Vec<usize>>, Vec<usize>) {
        let (mut cascade, mut rounds) = (Cascade::new(turns), Vec::new());
        loop {
            match cascade.next_step(1, 100) {
                Step::Ask(round) => {
                    for &index in &round {
                        let refuses = index == 1 && refusals > 0;
                        refusals -= u32::from(refuses);
                        cascade.handle_decision(index, if refuses { Err(Rejection::by_limits([])) } else { Ok(index) });
                    }
                    rounds.push(round);
                }
                Step::Pause(..) => {}
                Step::Admit(taken) => return (rounds, taken),
                Step::Refuse(_) => return (rounds, cascade.taken.iter().map(|(index, _)| *index).collect()),
            }
        }
    }

    #[test]
    fn a_doubtful_bucket_is_asked_first_and_alone() {
        assert_eq!(run([Together, First, Together], 0), (vec![vec![1], vec![0, 2]], vec![0, 1, 2]));
        assert_eq!(run([Together, First, Together], 1), (vec![vec![1]], vec![]));
    }

    #[test]
    fn a_bucket_with_lasting_effects_is_asked_only_once_the_others_have_admitted() {
        assert_eq!(run([Last, Together, Together], 1), (vec![vec![1, 2], vec![1, 2], vec![0]], vec![0, 1, 2]));
        assert_eq!(run([Last, First, Together], 1), (vec![vec![1]], vec![]));
    }

    #[test]
    fn a_surprising_refusal_is_asked_about_once_more() {
        assert_eq!(run([Together; 3], 1), (vec![vec![0, 1, 2], vec![1, 2]], vec![0, 1, 2]));
        assert_eq!(run([Together; 3], 2), (vec![vec![0, 1, 2], vec![1, 2]], vec![]));
    }
}
