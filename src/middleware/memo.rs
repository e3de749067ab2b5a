//! A small cache for each thread, of texts that depend only on a list of limits.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::Limit;

/// More than the plans that a service usually has, and few enough to search in order.
const CAPACITY: usize = 16;

pub(super) struct Memo<T>(RefCell<Vec<(Vec<Limit>, T)>>);

impl<T> Memo<T> {
    pub(super) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    /// Shows `visit` what `make` gave for these limits before, or gives now. It must not use the same memo.
    #[inline(always)]
    pub(super) fn recall<'a, R>(
        memo: &'static LocalKey<Self>,
        limits: impl Iterator<Item = &'a Limit> + Clone,
        make: impl Fn() -> T,
        mut visit: impl FnMut(&T) -> R,
    ) -> R {
        let recalled = memo.try_with(|memo| {
            let mut entries = memo.0.borrow_mut();
            let known = entries.iter().position(|(known, _)| limits.clone().eq(known));
            let index = known.unwrap_or_else(|| Self::learn(&mut entries, limits.cloned().collect(), make()));
            visit(&entries[index].1)
        });
        // A thread that is ending may have dropped its memo.
        recalled.unwrap_or_else(|_| visit(&make()))
    }

    /// Gives the new entry's index.
    #[cold]
    fn learn(entries: &mut Vec<(Vec<Limit>, T)>, limits: Vec<Limit>, text: T) -> usize {
        if entries.len() == CAPACITY {
            entries.remove(0);
        }
        entries.push((limits, text));
        entries.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    thread_local!(static AMOUNTS: Memo<u64> = const { Memo::new() });

    #[test]
    fn recalls_by_value_and_stays_bounded() {
        for amount in 0..100 {
            let limits = [Limit::per_minute("rpm", amount)];
            assert_eq!(Memo::recall(&AMOUNTS, limits.iter(), || amount, u64::clone), amount);
            assert_eq!(
                Memo::recall(&AMOUNTS, [Limit::per_minute("rpm", amount)].iter(), || u64::MAX, u64::clone),
                amount
            );
        }
        assert_eq!(AMOUNTS.with(|memo| memo.0.borrow().len()), CAPACITY);
    }
}
