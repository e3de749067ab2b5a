//! Exit codes, and the errors that lead to each.

use std::fmt;
use std::process::ExitCode;

use tower_dynamo_limit::{Error, ErrorKind};

/// Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Exit {
    #[default]
    Success = 0,
    Failed = 1,
    /// Also what clap exits with.
    BadInput = 2,
    NotFound = 3,
    Conflict = 4,
    Unavailable = 5,
    Declined = 6,
    Differs = 7,
    /// What shells report for Ctrl-C.
    Interrupted = 130,
}

/// An error of the command line's own, with a line for each fault.
#[derive(Debug)]
pub(crate) struct Stop {
    exit: Exit,
    pub(crate) faults: Vec<String>,
}

impl Exit {
    pub(crate) fn because(self, fault: impl Into<String>) -> anyhow::Error {
        self.because_of_all(vec![fault.into()])
    }

    pub(crate) fn because_of_all(self, faults: Vec<String>) -> anyhow::Error {
        Stop { exit: self, faults }.into()
    }

    pub(crate) fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<Error>().map(Error::kind) {
            Some(ErrorKind::Invalid) => Self::BadInput,
            Some(ErrorKind::NotFound) => Self::NotFound,
            Some(ErrorKind::AlreadyExists | ErrorKind::Cycle | ErrorKind::Conflict) => Self::Conflict,
            Some(ErrorKind::Unavailable) => Self::Unavailable,
            Some(ErrorKind::Interrupted) => Self::Interrupted,
            _ => error.downcast_ref::<Stop>().map_or(Self::Failed, |stop| stop.exit),
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.faults.join("; "))
    }
}

impl std::error::Error for Stop {}
