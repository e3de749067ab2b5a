//! Figures as pictures of one line.

const BAR_CELLS: usize = 10;
const HEIGHTS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// How much of `capacity` is used. It is full only when nothing is left.
pub(crate) fn bar(used: u64, capacity: u64) -> String {
    let percent = (u128::from(used.min(capacity)) * 100).checked_div(capacity.into()).unwrap_or(100) as usize;
    let cells = percent * BAR_CELLS / 100;
    format!("{}{} {percent:>3}%", "█".repeat(cells), "░".repeat(BAR_CELLS - cells))
}

/// A column for each value, scaled to the largest. Only zero has no height.
pub(crate) fn sparkline(values: &[u64]) -> String {
    let (peak, tallest) = (u128::from(values.iter().copied().max().unwrap_or(0).max(1)), HEIGHTS.len() as u128 - 1);
    values.iter().map(|value| HEIGHTS[(u128::from(*value) * tallest).div_ceil(peak) as usize]).collect()
}
