//! What an extractor makes of a request.

use std::fmt;

use futures_util::future::BoxFuture;

use crate::{Charge, Rejection};

/// An extractor's answer: a charge, a rejection, or a lookup that will give one of them.
///
/// An extractor may return anything that converts to this: a [`Charge`], an `Option<Charge>` where `None` means no
/// identity (401), or a `Result<Charge, Rejection>`.
#[must_use]
pub struct Extraction(pub(super) Answer);

// A box around the charge would cost every request an allocation.
#[allow(clippy::large_enum_variant)]
pub(super) enum Answer {
    Now(Result<Charge, Rejection>),
    Later(BoxFuture<'static, Extraction>),
}

impl Extraction {
    /// An answer that needs a lookup. The limiter's deadline does not cover it, so give it a timeout of its own.
    ///
    /// ```
    /// use tower_dynamo_limit::{Charge, Extraction, RateLimitLayer, RateLimiter};
    ///
    /// # async fn account_of(_: Option<http::HeaderValue>) -> Option<String> { None }
    /// # fn layer(limiter: RateLimiter) -> RateLimitLayer {
    /// RateLimitLayer::new(limiter, |request| {
    ///     let session = request.headers.get("x-session").cloned();
    ///     Extraction::later(async move { Some(Charge::new(account_of(session).await?, "api")) })
    /// })
    /// # }
    /// ```
    pub fn later<R: Into<Extraction>>(lookup: impl Future<Output = R> + Send + 'static) -> Self {
        Self(Answer::Later(Box::pin(async move { lookup.await.into() })))
    }

    pub(super) async fn resolve(mut self) -> Result<Charge, Rejection> {
        loop {
            match self.0 {
                Answer::Now(answer) => return answer,
                Answer::Later(lookup) => self = lookup.await,
            }
        }
    }
}

impl From<Charge> for Extraction {
    #[inline]
    fn from(charge: Charge) -> Self {
        Self(Answer::Now(Ok(charge)))
    }
}

impl From<Rejection> for Extraction {
    fn from(rejection: Rejection) -> Self {
        Self(Answer::Now(Err(rejection)))
    }
}

impl From<Option<Charge>> for Extraction {
    #[inline(always)]
    fn from(charge: Option<Charge>) -> Self {
        match charge {
            Some(charge) => charge.into(),
            None => Rejection::unidentified().into(),
        }
    }
}

impl From<Result<Charge, Rejection>> for Extraction {
    fn from(answer: Result<Charge, Rejection>) -> Self {
        answer.map_or_else(Self::from, Self::from)
    }
}

impl fmt::Debug for Extraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Answer::Now(answer) => f.debug_tuple("Extraction").field(answer).finish(),
            Answer::Later(_) => f.debug_tuple("Extraction").finish_non_exhaustive(),
        }
    }
}
