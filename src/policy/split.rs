//! How the layers that charged one limit for one request divide its final cost.

/// One layer's part of each limit's final cost. By default that is all of it.
///
/// Each layer pays for the stretch of the cost that it took, and the innermost also for all above that. So the parts
/// add up to the final cost, and no layer refunds what another then has to charge.
#[derive(Debug)]
pub(crate) struct CostSplit<T> {
    /// By the index of the rule.
    stretches: Vec<Stretch<T>>,
    /// Makes every part zero, however the request ends.
    pub(crate) is_withdrawn: bool,
}

#[derive(Debug)]
pub(crate) struct Stretch<T> {
    /// What the layers further out took.
    pub(crate) start: u64,
    /// Whether a layer further in took more.
    pub(crate) is_capped: bool,
    pub(crate) holder: Holder<T>,
}

/// Where the units of a stretch are.
#[derive(Clone, Debug)]
pub(crate) enum Holder<T> {
    /// With the layer itself.
    Own,
    /// Back in the bucket, so that a layer further in can ask for the whole cost.
    Released,
    /// In what was taken for several layers at once, under the rule at this index.
    Joint(T, usize),
}

impl<T> CostSplit<T> {
    pub(crate) fn new() -> Self {
        Self { stretches: Vec::new(), is_withdrawn: false }
    }

    /// The part for the rule at index `rule`, which took `estimate`. `last` gives the final cost for an estimate.
    pub(crate) fn part(&self, rule: usize, estimate: u64, last: impl FnOnce(u64) -> u64) -> u64 {
        match self.stretches.get(rule) {
            _ if self.is_withdrawn => 0,
            None => last(estimate),
            Some(Stretch { holder: Holder::Released, .. }) => 0,
            Some(&Stretch { start, is_capped, .. }) => {
                let part = last(start.saturating_add(estimate)).saturating_sub(start);
                if is_capped { part.min(estimate) } else { part }
            }
        }
    }

    pub(crate) fn holder(&self, rule: usize) -> Option<&Holder<T>> {
        Some(&self.stretches.get(rule)?.holder)
    }

    pub(crate) fn stretch(&mut self, rule: usize) -> &mut Stretch<T> {
        while self.stretches.len() <= rule {
            self.stretches.push(Stretch { start: 0, is_capped: false, holder: Holder::Own });
        }
        &mut self.stretches[rule]
    }
}
