//! How the layers that charged one limit for one request divide its final cost.

use std::sync::Arc;

use parking_lot::Mutex;

use super::share::Share;

/// A share's part of each limit's final cost. By default that is all of it.
///
/// Each layer pays for the stretch of the cost that it took, and the innermost also for all above that. So the parts add
/// up to the final cost, and no layer refunds what another then has to charge.
#[derive(Debug, Default)]
pub(super) struct Portions(Option<Box<Division>>);

#[derive(Debug, Default)]
struct Division {
    /// By the index of the rule.
    stretches: Vec<Stretch>,
    is_withdrawn: bool,
}

#[derive(Clone, Debug, Default)]
struct Stretch {
    /// What the layers further out took.
    start: u64,
    /// Whether a layer further in took more.
    is_capped: bool,
    holder: Holder,
}

/// Where the units of a stretch are.
#[derive(Clone, Debug, Default)]
pub(super) enum Holder {
    /// In the share's own receipt.
    #[default]
    Own,
    /// Back in the bucket, so that a layer further in can ask for the whole cost.
    Released,
    /// In a share that was taken for several layers at once, under the rule at this index.
    Joint(Arc<Mutex<Share>>, usize),
}

impl Portions {
    /// The part for the rule at index `rule`, which took `estimate`. `last` gives the final cost for an estimate.
    #[inline]
    pub(super) fn of(&self, rule: usize, estimate: u64, last: impl FnOnce(u64) -> u64) -> u64 {
        let Some(division) = &self.0 else { return last(estimate) };
        if division.is_withdrawn {
            return 0;
        }
        let Some(&Stretch { start, is_capped, ref holder }) = division.stretches.get(rule) else {
            return last(estimate);
        };
        if matches!(holder, Holder::Released) {
            return 0;
        }
        let part = last(start.saturating_add(estimate)).saturating_sub(start);
        if is_capped { part.min(estimate) } else { part }
    }

    #[inline]
    pub(super) fn is_withdrawn(&self) -> bool {
        self.0.as_ref().is_some_and(|division| division.is_withdrawn)
    }

    /// Makes every part zero, however the request ends.
    pub(super) fn withdraw(&mut self) {
        self.0.get_or_insert_default().is_withdrawn = true;
    }

    pub(super) fn start_after(&mut self, rule: usize, taken: u64) {
        let stretch = self.stretch(rule);
        stretch.start = stretch.start.saturating_add(taken);
    }

    pub(super) fn cap(&mut self, rule: usize) {
        self.stretch(rule).is_capped = true;
    }

    pub(super) fn holder(&self, rule: usize) -> &Holder {
        let stretch = self.0.as_ref().and_then(|division| division.stretches.get(rule));
        stretch.map_or(&Holder::Own, |stretch| &stretch.holder)
    }

    pub(super) fn set_holder(&mut self, rule: usize, holder: Holder) {
        self.stretch(rule).holder = holder;
    }

    fn stretch(&mut self, rule: usize) -> &mut Stretch {
        let stretches = &mut self.0.get_or_insert_default().stretches;
        stretches.resize(stretches.len().max(rule + 1), Stretch::default());
        &mut stretches[rule]
    }
}
