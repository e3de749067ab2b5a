//! The terminal. Results go to standard output, and progress, questions and errors to standard error.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::time::timeout;
use tower_dynamo_limit::{CallOutcome, Event, admin};

use crate::exit::{Exit, Stop};
use crate::options::Options;
use crate::output::{Report, json, text};

/// A command that ends sooner shows no progress.
const TICK: Duration = Duration::from_millis(250);

pub(crate) struct Console {
    is_json: bool,
    is_confirmed: bool,
    /// Draws nothing unless standard error is a terminal.
    spinner: ProgressBar,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    is_connected: AtomicBool,
    is_failing: AtomicBool,
    items: AtomicU64,
}

impl Console {
    pub(crate) fn new(options: &Options) -> Self {
        let spinner = ProgressBar::new_spinner();
        Self { is_json: options.json, is_confirmed: options.yes, spinner, progress: Arc::default() }
    }

    pub(crate) fn item_counter(&self) -> impl Fn(&admin::Progress) + use<> {
        let progress = self.progress.clone();
        move |page| _ = progress.items.fetch_add(page.items_read(), Relaxed)
    }

    pub(crate) fn call_watcher(&self) -> impl Fn(&Event<'_>) + use<> {
        let progress = self.progress.clone();
        progress.is_connected.store(true, Relaxed);
        move |event| {
            if let Event::TableCall { outcome, .. } = event {
                progress.is_failing.store(matches!(outcome, CallOutcome::Failed | CallOutcome::Throttled), Relaxed);
            }
        }
    }

    /// Shows progress until `work` ends.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, progress) = (pin!(work), &self.progress);
        loop {
            if let Ok(result) = timeout(TICK, &mut work).await {
                self.spinner.finish_and_clear();
                return result;
            }
            if progress.is_connected.load(Relaxed) {
                self.spinner.set_message(match progress.items.load(Relaxed) {
                    _ if progress.is_failing.load(Relaxed) => "Calls to the table are failing. Trying again".into(),
                    0 => "Waiting for the table".into(),
                    items => format!("Read {} items", text::count(items)),
                });
                self.spinner.tick();
            }
        }
    }

    pub(crate) fn asks(&self) -> bool {
        !self.is_confirmed
    }

    /// Shows `details` and asks `question`, unless `--yes` was given. The end of the input is a no.
    pub(crate) fn confirm(&self, details: &[String], question: &str) -> Result<()> {
        if self.is_confirmed {
            return Ok(());
        }
        let mut answer = String::new();
        self.spinner.suspend(|| {
            write!(io::stderr(), "{}{} [y/N] ", lines(details), text::printable(question))?;
            io::stdin().read_line(&mut answer)?;
            let is_echoed = io::stdin().is_terminal() && answer.ends_with('\n');
            write!(io::stderr(), "{}", if is_echoed { "" } else { "\n" })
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
        report.notes.iter().for_each(|note| aside("note", note));
        Ok(())
    }

    pub(crate) fn print_error(&self, error: &anyhow::Error) -> Exit {
        let exit = Exit::of(error);
        let faults =
            error.downcast_ref::<Stop>().map_or_else(|| vec![format!("{error:#}")], |stop| stop.faults.clone());
        if self.is_json {
            let _ = write!(io::stderr(), "{}", json::printed(&json!({"exit_code": exit as u8, "errors": faults})));
        } else {
            faults.iter().for_each(|fault| aside("error", fault));
        }
        exit
    }
}

/// All text passes through here or through [`aside`], so no stored id can move the cursor or forge a line.
fn lines(lines: &[String]) -> String {
    lines.iter().map(|line| text::printable(line) + "\n").collect()
}

fn aside(kind: &str, message: &str) {
    // There is nowhere left to report this failure.
    let _ = writeln!(io::stderr(), "{kind}: {}", text::printable(message));
}
