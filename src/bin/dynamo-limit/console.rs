//! The terminal. Results go to standard output, and progress, questions and errors to standard error.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::json;

use crate::exit::{Exit, Stop};
use crate::input;
use crate::options::Options;
use crate::output::{Report, json, text};
use crate::progress::Progress;

pub(crate) struct Console {
    pub(crate) is_json: bool,
    is_confirmed: bool,
    pub(crate) progress: Progress,
    /// They wait for the question or the result, where the operator is looking.
    warnings: Mutex<Vec<String>>,
}

impl Console {
    pub(crate) fn new(options: &Options) -> Self {
        Self { is_json: options.json, is_confirmed: options.yes, progress: Progress::new(), warnings: Mutex::default() }
    }

    pub(crate) fn warn(&self, warnings: impl IntoIterator<Item = impl ToString>) {
        self.warnings.lock().extend(warnings.into_iter().map(|warning| warning.to_string()));
    }

    fn print_warnings(&self) {
        asides("warning", &std::mem::take(&mut *self.warnings.lock()));
    }

    pub(crate) fn asks(&self) -> bool {
        !self.is_confirmed
    }

    /// Shows `details` and asks `question`, unless `--yes` was given. The end of the input is a no.
    pub(crate) fn confirm(&self, details: &[String], question: &str) -> Result<()> {
        if self.is_confirmed {
            return Ok(());
        }
        let answer = self.progress.bar.suspend(|| {
            io::stderr().write_all(lines(details).as_bytes())?;
            self.print_warnings();
            write!(io::stderr(), "{} [y/N] ", text::printable(question))?;
            let answer = input::line()?;
            let is_echoed = io::stdin().is_terminal() && answer.ends_with('\n');
            write!(io::stderr(), "{}", if is_echoed { "" } else { "\n" })?;
            anyhow::Ok(answer)
        })?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Exit::Declined.because("not confirmed, so nothing was changed (--yes skips the question)")),
        }
    }

    pub(crate) fn print(&self, report: &Report) -> Result<()> {
        let output =
            if self.is_json && !report.json.is_null() { json::printed(&report.json) } else { lines(&report.lines) };
        match io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush()) {
            // A reader such as `head` has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            written => written.context("cannot write to standard output")?,
        }
        asides("note", &report.notes);
        self.print_warnings();
        Ok(())
    }

    pub(crate) fn print_error(&self, error: &anyhow::Error) -> Exit {
        let exit = Exit::of(error);
        let faults = match error.downcast_ref::<Stop>() {
            Some(stop) if stop.faults.len() != 1 => stop.faults.clone(),
            _ => vec![format!("{error:#}")],
        };
        if !self.is_json {
            self.print_warnings();
            asides("error", &faults);
        } else if exit != Exit::Success {
            let _ =
                io::stderr().write_all(json::printed(&json!({"exit_code": exit as u8, "errors": faults})).as_bytes());
        }
        exit
    }
}

/// All text is made [`printable`](text::printable), so no stored id can move the cursor or forge a line.
fn lines(lines: &[String]) -> String {
    lines.iter().map(|line| text::printable(line) + "\n").collect()
}

fn asides(kind: &str, messages: &[String]) {
    let text: String = messages.iter().map(|message| format!("{kind}: {}\n", text::printable(message))).collect();
    // There is nowhere left to report this failure.
    let _ = io::stderr().write_all(text.as_bytes());
}
