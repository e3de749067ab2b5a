//! Showing how far a command has come, and stopping it at Ctrl-C.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::signal::ctrl_c;
use tokio::time::timeout;
use tower_dynamo_limit::{CallOutcome, Error, Event, admin};

use crate::exit::Exit;
use crate::output::text::count;

/// A command that ends sooner shows no progress.
const TICK: Duration = Duration::from_millis(250);
/// How long the writes that are under way at Ctrl-C get to end.
const GRACE: Duration = Duration::from_secs(5);
const BAR: &str = "{bar:30} {human_pos} of {human_len}, {eta} left {msg}";

pub(crate) struct Progress {
    /// Draws nothing unless standard error is a terminal.
    pub(crate) bar: ProgressBar,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, Default)]
struct State {
    is_connected: bool,
    is_failing: bool,
    is_interrupted: bool,
    items: u64,
    /// Those that are done, and all.
    steps: Option<(u64, u64)>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self { bar: ProgressBar::new_spinner(), state: Arc::default() }
    }

    pub(crate) fn counter(&self) -> impl Fn(&admin::Progress) + use<> {
        let state = self.state.clone();
        move |progress| {
            let state = &mut *state.lock();
            state.items += progress.items_read();
            state.steps = progress.steps().or(state.steps);
        }
    }

    pub(crate) fn call_watcher(&self) -> impl Fn(&Event<'_>) + use<> {
        let state = self.state.clone();
        state.lock().is_connected = true;
        move |event| {
            if let Event::TableCall { outcome, .. } = event {
                state.lock().is_failing = matches!(outcome, CallOutcome::Failed | CallOutcome::Throttled);
            }
        }
    }

    pub(crate) fn interruption(&self) -> impl Fn() -> bool + use<> {
        let state = self.state.clone();
        move || state.lock().is_interrupted
    }

    /// Shows progress until `work` ends.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if let Ok(result) = timeout(TICK, &mut work).await {
                self.bar.finish_and_clear();
                return result;
            }
            self.draw();
        }
    }

    fn draw(&self) {
        let state = *self.state.lock();
        if !state.is_connected || self.bar.is_finished() {
            return;
        }
        if let Some((done, all)) = state.steps {
            if self.bar.length().is_none() {
                self.bar.set_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| ProgressStyle::default_bar()));
                self.bar.set_length(all);
                self.bar.reset_eta();
            }
            self.bar.set_position(done);
        }
        self.bar.set_message(match state {
            State { is_interrupted: true, .. } => "Stopping".into(),
            State { is_failing: true, .. } => "Calls to the table are failing. Trying again".into(),
            State { steps: Some(_), .. } => String::new(),
            State { items: 0, .. } => "Waiting for the table".into(),
            State { items, .. } => format!("Read {} items", count(items)),
        });
        self.bar.tick();
    }

    /// Runs a change of many `steps`. If that fails or meets Ctrl-C, the error says how far it got.
    pub(crate) async fn in_steps<T>(&self, steps: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let mut work = pin!(work);
        let result = tokio::select! {
            // The handler must be in place before the first write.
            biased;
            Ok(()) = ctrl_c() => {
                self.state.lock().is_interrupted = true;
                tokio::select! {
                    result = timeout(GRACE, &mut work) => result.ok(),
                    _ = ctrl_c() => None,
                }
            }
            result = &mut work => Some(result),
        };
        let error = match result {
            Some(Ok(done)) => return Ok(done),
            Some(Err(error)) => error.into(),
            None => Exit::Interrupted.because("it was interrupted, and the writes that were under way may be done too"),
        };
        Err(match self.state.lock().steps.filter(|(done, all)| done < all) {
            Some((done, all)) => {
                error.context(format!("{} of {} {steps} are done, so run it again to finish", count(done), count(all)))
            }
            None => error,
        })
    }
}
