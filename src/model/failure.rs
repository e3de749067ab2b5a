//! Why a call to the table got no usable answer.

use std::fmt;
use std::sync::Arc;

use super::{Error, ErrorKind, Rejection};

/// A call that got no usable answer.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) class: Class,
    /// Whether a write may have been applied, or may be yet.
    pub(crate) is_unclear: bool,
    /// Whether the table turned down the call's credentials, so that new ones may help.
    pub(crate) blames_credentials: bool,
    message: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Throttled(Throttle),
    /// Something was in the way, at the table or on this node, and soon will not be.
    Busy,
    /// The table is failing or out of reach. Only this opens the breaker or brings in the failure mode.
    Outage,
    /// Trying again will not help.
    Misconfigured,
}

impl Failure {
    pub(crate) fn new(class: Class, message: impl Into<Arc<str>>) -> Self {
        Self { class, is_unclear: false, blames_credentials: false, message: message.into() }
    }

    pub(crate) fn misconfigured(message: impl Into<Arc<str>>) -> Self {
        Self::new(Class::Misconfigured, message)
    }

    /// The same cause, as one that will soon pass.
    pub(crate) fn passing(self) -> Self {
        Self { class: Class::Busy, ..self }
    }

    pub(crate) fn unclear(self) -> Self {
        Self { is_unclear: true, ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind =
            if failure.class == Class::Misconfigured { ErrorKind::Misconfigured } else { ErrorKind::Unavailable };
        Self::new(kind, failure.message)
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Error::from(failure).into()
    }
}

/// What a throttled call ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Throttle {
    Partition,
    /// The table's or the account's throughput, which more shards cannot raise.
    Table,
}
