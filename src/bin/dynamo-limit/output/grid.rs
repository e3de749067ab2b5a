//! Aligned tables.

use unicode_width::UnicodeWidthStr;

use super::text::printable;

const GAP: &str = "  ";

#[derive(Debug, Default)]
pub(crate) struct Grid {
    rows: Vec<Vec<String>>,
    /// Which columns are aligned to the right.
    is_figure: Vec<bool>,
    /// Those of the rows that have been taken.
    widths: Vec<usize>,
}

impl Grid {
    /// A heading that starts with `>` is over figures.
    pub(crate) fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let split = |heading: &str| match heading.strip_prefix('>') {
            Some(heading) => (printable(heading), true),
            None => (printable(heading), false),
        };
        let (headings, is_figure) = headings.into_iter().map(|heading| split(heading.as_ref())).unzip();
        Self { rows: vec![headings], is_figure, widths: Vec::new() }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        // Escapes take room, so they come before the measuring.
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }

    fn widths(&self) -> Vec<usize> {
        let mut widths = self.widths.clone();
        for row in &self.rows {
            widths.resize(widths.len().max(row.len()), 0);
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        widths
    }

    /// Gives the lines so far. Later rows are at least as wide.
    pub(crate) fn take_lines(&mut self) -> Vec<String> {
        let lines = self.lines();
        self.widths = self.widths();
        self.rows.clear();
        lines
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let widths = self.widths();
        let pad = |(column, cell): (usize, &String)| {
            let padding = " ".repeat(widths[column] - cell.width());
            if self.is_figure.get(column) == Some(&true) { padding + cell } else { format!("{cell}{padding}") }
        };
        let line = |row: &Vec<_>| row.iter().enumerate().map(pad).collect::<Vec<_>>().join(GAP).trim_end().to_owned();
        self.rows.iter().map(line).collect()
    }

    /// The lines, or only `empty` if there is nothing under the headings.
    pub(crate) fn lines_or(&self, empty: impl Into<String>) -> Vec<String> {
        if self.rows.len() > 1 { self.lines() } else { vec![empty.into()] }
    }
}
