//! The answer to a request that is not admitted.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Error, ErrorKind, LimitStatus};

/// How long a client is asked to stay away when the table cannot answer.
const UNAVAILABLE_WAIT: Duration = Duration::from_secs(1);

/// Why a request was not admitted. It took nothing from any bucket.
#[derive(Clone, Debug)]
pub struct Rejection(Box<Fields>);

#[derive(Clone, Debug)]
struct Fields {
    kind: RejectionKind,
    retry_after: Option<Duration>,
    statuses: SmallVec<[LimitStatus; 2]>,
    cause: Cow<'static, str>,
}

/// The class of a [`Rejection`], and the HTTP status that the layer gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectionKind {
    /// A limit has no room now (429, with `Retry-After`).
    Limited,
    /// The cost is more than a limit holds when full, and no top-up covers it, or is more than a balance has (429, with
    /// no `Retry-After`).
    NeverFits,
    /// An operator has disabled the entity or the resource (403).
    Disabled,
    /// The request carries no identity (401).
    Unidentified,
    /// The table did not answer in time or is throttling this bucket, or the node is at one of its caps (503).
    Unavailable,
    /// The table is missing, access is denied, an item is unreadable, or a charge's limit is invalid (500).
    Misconfigured,
}

impl Rejection {
    /// For an extractor that finds no identity, or does not know the one it finds.
    pub fn unidentified() -> Self {
        Self::new(RejectionKind::Unidentified, None, "".into())
    }

    /// For an extractor that finds its caller barred.
    pub fn disabled() -> Self {
        Self::new(RejectionKind::Disabled, None, "".into())
    }

    /// For an extractor whose lookup failed. `cause` is for your logs, and is never sent to the client.
    pub fn unavailable(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(RejectionKind::Unavailable, Some(UNAVAILABLE_WAIT), cause.into())
    }

    /// For an extractor that cannot work as the app is set up. `cause` is for your logs, and is never sent to the
    /// client.
    pub fn misconfigured(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(RejectionKind::Misconfigured, None, cause.into())
    }

    fn new(kind: RejectionKind, retry_after: Option<Duration>, cause: Cow<'static, str>) -> Self {
        Self(Box::new(Fields { kind, retry_after, statuses: SmallVec::new(), cause }))
    }

    /// A refusal by the violated limits among `statuses`, which waits for the slowest of them.
    pub(crate) fn by_limits(statuses: impl IntoIterator<Item = LimitStatus>) -> Self {
        let mut rejection = Self::new(RejectionKind::Limited, Some(Duration::ZERO), "".into());
        rejection.extend(statuses);
        rejection
    }

    /// Adds the statuses of another bucket of the same charge to a refusal by limits.
    pub(crate) fn extend(&mut self, statuses: impl IntoIterator<Item = LimitStatus>) {
        for status in statuses {
            self.0.retry_after = self.0.retry_after.zip(status.wait()).map(|(longest, wait)| longest.max(wait));
            self.0.statuses.push(status);
        }
        if self.0.retry_after.is_none() {
            self.0.kind = RejectionKind::NeverFits;
        }
    }

    /// Replaces the figures of the limits that had room with those of a lease. The violated ones stand, with their
    /// wait.
    pub(crate) fn revise(&mut self, fresh: impl IntoIterator<Item = LimitStatus>) {
        for fresh in fresh {
            let is_same = |own: &&mut LimitStatus| own.bucket == fresh.bucket && own.limit == fresh.limit;
            if let Some(own) = self.0.statuses.iter_mut().filter(|own| !own.is_violated()).find(is_same) {
                own.balance = fresh.balance;
            }
        }
    }

    /// The limits whose penalties this refusal starts.
    pub(crate) fn offences(&self) -> impl Iterator<Item = &LimitStatus> {
        let is_limited = self.0.kind == RejectionKind::Limited;
        self.violated().filter(move |status| {
            is_limited && status.limit.penalty_time().is_some() && !status.is_penalized && !status.is_share
        })
    }

    /// Marks the figures as those of a node's share in an outage.
    pub(crate) fn of_share(mut self) -> Self {
        self.0.statuses.iter_mut().for_each(|status| status.is_share = true);
        self
    }

    /// Makes the wait at least `wait`.
    pub(crate) fn delayed(mut self, wait: Duration) -> Self {
        self.0.retry_after = self.0.retry_after.map(|own| own.max(wait));
        self
    }

    /// The class of the rejection.
    pub fn kind(&self) -> RejectionKind {
        self.0.kind
    }

    /// How long to wait before trying again, or `None` if waiting will not help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The status of each limit that was checked. It is empty unless a limit refused the request.
    pub fn statuses(&self) -> &[LimitStatus] {
        &self.0.statuses
    }

    /// The limits that had no room.
    pub fn violated(&self) -> impl Iterator<Item = &LimitStatus> + Clone + Send + Sync {
        self.statuses().iter().filter(|status| status.is_violated())
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Unavailable => Self::unavailable(error.to_string()),
            _ => Self::misconfigured(error.to_string()),
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0.kind {
            RejectionKind::Limited => "rate limit exceeded",
            RejectionKind::NeverFits => "the cost is more than the limit ever allows",
            RejectionKind::Disabled => "the entity or the resource is disabled",
            RejectionKind::Unidentified => "the request has no identity",
            RejectionKind::Unavailable => "the rate limiter is unavailable",
            RejectionKind::Misconfigured => "the rate limiter is misconfigured",
        })?;
        for (index, status) in self.violated().enumerate() {
            write!(f, "{} {}", if index == 0 { ":" } else { "," }, status.limit().name())?;
        }
        match (self.0.kind, self.0.retry_after) {
            (RejectionKind::Limited, Some(wait)) => write!(f, "; retry in {wait:.1?}"),
            _ if self.0.cause.is_empty() => Ok(()),
            _ => write!(f, ": {}", self.0.cause),
        }
    }
}

impl std::error::Error for Rejection {}
