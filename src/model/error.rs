//! The error of everything but an acquire.

use std::fmt;
use std::sync::Arc;

/// Why an argument was refused, or a call to the table did not finish. An acquire fails with a
/// [`Rejection`](crate::Rejection) instead.
///
/// The message names the cause for people. Programs should go by the [`kind`](Self::kind).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A limit, setting or argument is invalid. Nothing was written.
    Invalid,
    /// The table is missing or has the wrong shape, access to it is denied, or an item is corrupt or of a newer
    /// format. Trying again will not help.
    Misconfigured,
    /// The table did not answer in time, failed or throttled. Trying again may help.
    Unavailable,
    /// The entity already exists.
    AlreadyExists,
    /// The entity, or the limit, does not exist.
    NotFound,
    /// The change would make an entity its own ancestor.
    Cycle,
    /// The change clashes with what is stored, or with another change made at the same time.
    Conflict,
    /// Long work was [stopped](crate::admin::Admin::stop_when) between two steps. Doing it again finishes it.
    Interrupted,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<Arc<str>>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
