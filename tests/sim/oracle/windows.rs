//! Finds the window of time in which a limit was most exceeded.
//!
//! Amounts are measured in refill time: a unit weighs `period / amount`. A window of length `T` may then hold
//! `W + T`, where `W` is the time that an empty bucket takes to fill, whatever the amount was at each moment.

use std::time::Duration;

/// Refill time in attoseconds.
pub(super) type Weight = i128;

pub(super) fn weight_of(time: Duration) -> Weight {
    time.as_nanos() as Weight * 1_000_000_000
}

/// Counts against each window that starts no later than `began` and ends no earlier than `ended`.
/// An allowance is an entry of negative weight, whose `began` may lie after its `ended`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) began: Duration,
    pub(super) ended: Duration,
    pub(super) weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) start: Duration,
    pub(super) end: Duration,
    /// What its entries weigh beyond its length.
    pub(super) surplus: Weight,
}

/// The window with the largest surplus, of all that could hold a positive entry. `allowed` is taken off a window
/// by its start.
pub(super) fn fullest(entries: &[Entry], allowed: impl Fn(Duration) -> Weight) -> Option<Window> {
    let spends = || entries.iter().filter(|entry| entry.weight > 0);
    let (starts, ends) = (sorted(spends().map(|entry| entry.began)), sorted(spends().map(|entry| entry.ended)));
    let mut by_start: Vec<_> = entries.iter().collect();
    by_start.sort_by_key(|entry| entry.began);
    // As the start moves back, the tree holds for each end: the weight of the entries inside, less that end.
    let mut tree = MaxTree::new(&ends.iter().map(|&end| -weight_of(end)).collect::<Vec<_>>());
    let windows = starts.into_iter().rev().map(|start| {
        while let Some(entry) = by_start.pop_if(|entry| entry.began >= start) {
            tree.add_from(ends.partition_point(|&end| end < entry.ended), entry.weight);
        }
        let (most, index) = tree.max_from(ends.partition_point(|&end| end < start));
        Window { start, end: ends[index], surplus: most + weight_of(start) - allowed(start) }
    });
    windows.max_by_key(|window| window.surplus)
}

fn sorted(times: impl Iterator<Item = Duration>) -> Vec<Duration> {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times.dedup();
    times
}

/// Adds to, and finds the largest of, all values from an index on, in logarithmic time.
struct MaxTree {
    leaves: usize,
    /// Per node: the largest value below it with its index, leaving out what was added to the node's ancestors.
    best: Vec<(Weight, usize)>,
    added: Vec<Weight>,
}

impl MaxTree {
    fn new(values: &[Weight]) -> Self {
        // One spare leaf, so that an index past the last value is still in the tree.
        let leaves = (values.len() + 1).next_power_of_two();
        let mut best = vec![(Weight::MIN / 2, 0); 2 * leaves];
        for (index, &value) in values.iter().enumerate() {
            best[leaves + index] = (value, index);
        }
        for node in (1..leaves).rev() {
            best[node] = best[2 * node].max(best[2 * node + 1]);
        }
        Self { leaves, best, added: vec![0; 2 * leaves] }
    }

    fn add_from(&mut self, index: usize, weight: Weight) {
        let mut node = self.leaves + index;
        self.add(node, weight);
        while node > 1 {
            if node.is_multiple_of(2) {
                self.add(node + 1, weight);
            }
            node /= 2;
            self.best[node] = self.best[2 * node].max(self.best[2 * node + 1]);
            self.best[node].0 += self.added[node];
        }
    }

    fn add(&mut self, node: usize, weight: Weight) {
        self.best[node].0 += weight;
        self.added[node] += weight;
    }

    fn max_from(&self, index: usize) -> (Weight, usize) {
        let mut node = self.leaves + index;
        let mut best = self.best[node];
        while node > 1 {
            if node.is_multiple_of(2) {
                best = best.max(self.best[node + 1]);
            }
            node /= 2;
            best.0 += self.added[node];
        }
        best
    }
}

#[test]
fn the_search_agrees_with_trying_every_window() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let entries: Vec<_> = (0..rng.usize(1..25))
            .map(|_| {
                let early = Duration::from_secs(rng.u64(..30));
                let late = early + Duration::from_secs(rng.u64(..4));
                let weight = weight_of(Duration::from_secs(rng.u64(1..5)));
                match rng.u8(..4) {
                    0 => Entry { began: late, ended: early, weight: -weight },
                    _ => Entry { began: early, ended: late, weight },
                }
            })
            .collect();
        let spends = || entries.iter().filter(|entry| entry.weight > 0);
        let windows = spends().flat_map(|first| spends().map(|last| (first.began, last.ended)));
        let surpluses = windows.filter(|(start, end)| start <= end).map(|(start, end)| {
            let inside = entries.iter().filter(|entry| entry.began >= start && entry.ended <= end);
            inside.map(|entry| entry.weight).sum::<Weight>() - weight_of(end - start)
        });
        assert_eq!(fullest(&entries, |_| 0).map(|window| window.surplus), surpluses.max());
    }
}
