//! The secret that callers share with the server.

use std::env;
use std::fs::File;
use std::io::Read;

use anyhow::Result;
use http::{HeaderMap, HeaderName};
use subtle::ConstantTimeEq;

use super::arguments::Arguments;
use crate::exit::Exit;

/// Not `Authorization`, in which forward auth gets the end user's own credentials.
pub(super) const HEADER: HeaderName = HeaderName::from_static("x-rate-limit-secret");
/// No flag takes the secret itself, since other users of a machine can read a command line.
const VARIABLE: &str = "RATE_LIMIT_SECRET";
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=512;

/// It has no `Debug`, so that no log can show it.
pub(super) struct Secret(Vec<u8>);

impl Secret {
    /// `None` if the server may run with none.
    pub(super) fn read(arguments: &Arguments) -> Result<Option<Self>> {
        let bad = |fault: String| Exit::BadInput.because(fault);
        let mut bytes = Vec::new();
        if let Some(path) = &arguments.secret_file {
            let read = File::open(path).and_then(|file| file.take(2 * *LENGTHS.end() as u64).read_to_end(&mut bytes));
            read.map_err(|error| bad(format!("cannot read the secret in {path:?}: {error}")))?;
        } else if let Some(secret) = env::var_os(VARIABLE) {
            bytes = secret.into_encoded_bytes();
        } else if arguments.no_secret || arguments.listen.ip().is_loopback() {
            return Ok(None);
        } else {
            let address = arguments.listen;
            return Err(bad(format!(
                "{address} is not loopback, so it needs a secret: set {VARIABLE}, or give --secret-file or --no-secret"
            )));
        }
        let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !LENGTHS.contains(&secret.len()) || !secret.iter().all(u8::is_ascii_graphic) {
            return Err(bad("the secret must be 16 to 512 visible ASCII characters, on one line and in UTF-8".into()));
        }
        Ok(Some(Self(secret.into())))
    }

    /// The time that it takes tells only the secret's length.
    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        headers.get(HEADER).is_some_and(|sent| sent.as_bytes().ct_eq(&self.0).into())
    }
}
