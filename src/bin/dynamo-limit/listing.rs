//! Printing a result of any length as it is made: a table, a JSON array or CSV.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Result;
use clap::Args;
use serde_json::Value;

use crate::console::Console;
use crate::exit::Exit;
use crate::output::grid::Grid;
use crate::output::{Report, json, text};

/// Columns line up within this many rows. After that they only ever widen.
const ROWS_AT_ONCE: usize = 1000;

#[derive(Debug, Args)]
pub(crate) struct Format {
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

impl Format {
    pub(crate) fn is_csv(&self, console: &Console) -> Result<bool> {
        // clap misses a conflict with a global option that comes before the command.
        if self.csv && console.is_json {
            return Err(Exit::BadInput.because("choose one of --csv and --json"));
        }
        Ok(self.csv)
    }
}

/// A table for people, or an array for programs.
pub(crate) struct Listing<'a> {
    console: &'a Console,
    grid: Grid,
    /// What is ready to print.
    text: String,
    items: usize,
    /// Whether the array is a field of an object.
    is_nested: bool,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(console: &'a Console, grid: Grid) -> Self {
        Self {
            console,
            grid,
            text: if console.is_json { "[".into() } else { String::new() },
            items: 0,
            is_nested: false,
        }
    }

    /// One that follows the lines of `head`, or is the last `field` of its JSON object.
    pub(crate) fn under(console: &'a Console, head: &Report, field: &str, grid: Grid) -> Self {
        let text = match console.is_json {
            true => format!("{},\n  \"{field}\": [", json::printed(&head.json).trim_end_matches("\n}\n")),
            false => head.lines.iter().map(|line| text::printable(line) + "\n").collect(),
        };
        Self { console, grid, text, items: 0, is_nested: true }
    }

    /// Adds one item, in whichever form is printed.
    pub(crate) fn push(&mut self, json: impl FnOnce() -> Value, rows: impl FnOnce(&mut Grid)) -> Result<()> {
        if self.console.is_json {
            self.text += if self.items == 0 { "" } else { "," };
            let indent = if self.is_nested { "\n    " } else { "\n  " };
            json::printed(&json()).lines().for_each(|line| self.text.extend([indent, line]));
        } else {
            rows(&mut self.grid);
        }
        self.items += 1;
        if self.items.is_multiple_of(ROWS_AT_ONCE) { self.flush() } else { Ok(()) }
    }

    /// Prints the rest, or for people `if_empty`. The report is for what follows.
    pub(crate) fn finish(mut self, if_empty: &str) -> Result<Report> {
        match (self.console.is_json, self.items, self.is_nested) {
            (true, 0, false) => self.text += "]\n",
            (true, 0, true) => self.text += "]\n}\n",
            (true, _, false) => self.text += "\n]\n",
            (true, _, true) => self.text += "\n  ]\n}\n",
            (false, 0, _) => self.text += &(text::printable(if_empty) + "\n"),
            (false, ..) => {}
        }
        self.flush().map(|()| Report::default())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.console.is_json && self.items > 0 {
            self.text.extend(self.grid.take_lines().into_iter().map(|line| line + "\n"));
        }
        let mut out = output(self.console);
        out.write_all(std::mem::take(&mut self.text).as_bytes()).and_then(|()| out.flush()).map_err(unwritten)
    }
}

/// Prints cells that are already safe for a terminal and a spreadsheet.
pub(crate) fn csv(console: &Console, rows: impl IntoIterator<Item = Vec<String>>) -> Result<Report> {
    let mut writer = csv::Writer::from_writer(output(console));
    for row in rows {
        writer.write_record(row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => unwritten(error),
            other => anyhow::anyhow!("cannot write CSV: {other:?}"),
        })?;
    }
    writer.flush().map_err(unwritten)?;
    Ok(Report::default())
}

fn output(console: &Console) -> io::Stdout {
    if io::stdout().is_terminal() {
        console.progress.bar.finish_and_clear();
    }
    io::stdout()
}

fn unwritten(error: io::Error) -> anyhow::Error {
    match error.kind() {
        // A reader such as `head` has all that it wants.
        ErrorKind::BrokenPipe => Exit::Success.because_of_all(Vec::new()),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}
