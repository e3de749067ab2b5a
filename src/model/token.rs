//! The text that stands for a lease in other processes.

use std::fmt;
use std::str::FromStr;

use super::Error;

const PREFIX: &str = "dl1_";

/// Lets any process on the same table and namespace settle a [`Lease`](crate::Lease), once.
/// [`Lease::into_token`](crate::Lease::into_token) makes one.
///
/// It prints and parses as 36 characters of ASCII. Whoever has it can settle the lease, so treat it as a secret. It is
/// a random number, of which the table has only a hash, and `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LeaseToken(pub(crate) u128);

impl LeaseToken {
    /// That of a lease with nothing to settle, which has no item.
    pub(crate) const BLANK: Self = Self(0);
}

impl fmt::Display for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:032x}", self.0)
    }
}

impl fmt::Debug for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LeaseToken").finish_non_exhaustive()
    }
}

impl FromStr for LeaseToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let token = text.strip_prefix(PREFIX).and_then(|digits| u128::from_str_radix(digits, 16).ok()).map(Self);
        let token = token.filter(|token| token.to_string() == text);
        token.ok_or_else(|| Error::invalid("a lease token is `dl1_` and 32 lower-case hex digits"))
    }
}
