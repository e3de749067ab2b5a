//! Callers named by a header or an extension.

use http::HeaderName;
use http::header::AUTHORIZATION;
use http::request::Parts;
use sha2::{Digest, Sha256};

use super::DEFAULT_RESOURCE;
use super::syntax::only_value;
use crate::Charge;

impl Charge {
    /// Charges the holder of an API key or a token, without keeping the secret.
    ///
    /// The entity is `key:` and the first 20 characters of the key's SHA-256 in URL-safe Base64. The hash is not
    /// salted, so it hides only a key that cannot be guessed.
    ///
    /// ```
    /// let charge = tower_dynamo_limit::Charge::for_api_key("abc", "api");
    /// assert_eq!(charge.entity(), Some("key:ungWv48Bz-pBQUDeXa4i"));
    /// ```
    pub fn for_api_key(key: impl AsRef<[u8]>, resource: impl AsRef<str>) -> Self {
        const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        // 120 bits, in the 24 bytes that an id holds with no allocation.
        let mut entity = *b"key:....................";
        for (digits, bytes) in entity[4..].chunks_exact_mut(4).zip(Sha256::digest(key).chunks_exact(3)) {
            let bits = u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]);
            digits.copy_from_slice(&[18, 12, 6, 0].map(|shift| ALPHABET[(bits >> shift) as usize % 64]));
        }
        Self::new(str::from_utf8(&entity).expect("Base64 is ASCII"), resource)
    }
}

/// Charges the entity that the header `name` holds.
///
/// Whoever sets the header chooses who pays, so use it behind a gateway that overwrites it. The text is stored and
/// logged: for a secret, use [`api_key`].
pub fn header(name: &str) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<> {
    let name = header_name(name);
    move |request| Some(Charge::new(only_value(&request.headers, name.as_ref()?)?, DEFAULT_RESOURCE))
}

/// Charges the holder of the key in the header `name`, as [`Charge::for_api_key`] does.
pub fn api_key(name: &str) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<> {
    let name = header_name(name);
    move |request| Some(Charge::for_api_key(only_value(&request.headers, name.as_ref()?)?, DEFAULT_RESOURCE))
}

/// Charges the holder of the token in `Authorization: Bearer`, as [`Charge::for_api_key`] does.
///
/// A client that can renew its token gets a new bucket each time. For such tokens, charge the verified subject with
/// [`extension`].
pub fn bearer() -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<> {
    |request| {
        let mut words = only_value(&request.headers, &AUTHORIZATION)?.split_ascii_whitespace();
        let (scheme, token) = (words.next()?, words.next()?);
        let is_bearer = scheme.eq_ignore_ascii_case("bearer") && words.next().is_none();
        is_bearer.then(|| Charge::for_api_key(token, DEFAULT_RESOURCE))
    }
}

/// Charges the entity named by the request's extension of type `T`, which an outer layer has inserted.
///
/// ```
/// struct User {
///     id: u64,
/// }
///
/// let user = tower_dynamo_limit::extract::extension(|user: &User| user.id.to_string());
/// ```
pub fn extension<T, E, F>(entity: F) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<T, E, F>
where
    T: Send + Sync + 'static,
    E: AsRef<str>,
    F: Fn(&T) -> E + Clone + Send + Sync,
{
    move |request| Some(Charge::new(entity(request.extensions.get()?), DEFAULT_RESOURCE))
}

pub(super) fn header_name(name: &str) -> Option<HeaderName> {
    let parsed = HeaderName::try_from(name).ok();
    if parsed.is_none() {
        tracing::error!(?name, "an extractor was given an invalid header name, so it will identify nobody");
    }
    parsed
}
