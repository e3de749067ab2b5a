//! gRPC-Web, which puts a call's trailers in the last frame of its body, since a browser cannot read real ones.
//!
//! A frame is a byte of flags, a length of four bytes, and that many bytes. The text form is the same in Base64, where
//! each chunk that the server flushed may have padding of its own.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::grpc::Protocol;

/// The flags of a frame of trailers that is not compressed.
const TRAILERS: u8 = 0x80;
const PREFIX_LENGTH: usize = 5;
/// Longer than any line with a status. The rest of a line is not kept, so that memory does not depend on the body.
const LONGEST_LINE: usize = 40;

/// The body of a reply that has only the status in `headers`, if it is a gRPC-Web reply.
///
/// A page from another origin can always read the body, but only those headers that CORS exposes.
pub(super) fn status_frame(headers: &HeaderMap) -> Option<Bytes> {
    let is_text = is_text(headers)?;
    let mut lines = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with("grpc-")) {
        lines.extend([name.as_str().as_bytes(), b":", value.as_bytes(), b"\r\n"].concat());
    }
    let frame = [&[TRAILERS][..], &u32::try_from(lines.len()).ok()?.to_be_bytes(), &lines].concat();
    if !is_text {
        return Some(frame.into());
    }
    let mut text = vec![0; base64::encoded_len(frame.len(), true)?];
    STANDARD.encode_slice(frame, &mut text).ok()?;
    Some(text.into())
}

/// `None` unless `headers` are those of gRPC-Web.
fn is_text(headers: &HeaderMap) -> Option<bool> {
    match Protocol::named(headers.get(CONTENT_TYPE)?)? {
        Protocol::Native => None,
        Protocol::Web => Some(false),
        Protocol::WebText => Some(true),
    }
}

/// Finds the status in a response body as it passes, however it is cut into chunks.
pub(super) struct StatusScanner {
    /// For the text form, the characters of an unfinished group of four.
    group: Option<Vec<u8>>,
    prefix: Vec<u8>,
    /// What is left of the frame that has begun.
    unread: usize,
    in_trailers: bool,
    line: Vec<u8>,
    status: Option<u32>,
}

impl StatusScanner {
    /// `None` unless the response is gRPC-Web that can be read as it is.
    #[inline]
    pub(super) fn for_response(headers: &HeaderMap) -> Option<Box<Self>> {
        let group = is_text(headers)?.then(Vec::new);
        if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return None;
        }
        Some(Box::new(Self {
            group,
            prefix: Vec::new(),
            unread: 0,
            in_trailers: false,
            line: Vec::new(),
            status: None,
        }))
    }

    /// Reads the next chunk, and gives the status once that has passed.
    pub(super) fn scan(&mut self, chunk: &[u8]) -> Option<u32> {
        let Some(mut group) = self.group.take() else {
            self.read_frames(chunk);
            return self.status;
        };
        for character in chunk.iter().filter(|character| !character.is_ascii_whitespace()) {
            group.push(*character);
            if group.len() == 4 {
                self.read_group(&group);
                group.clear();
            }
        }
        self.group = Some(group);
        self.status
    }

    fn read_group(&mut self, group: &[u8]) {
        let mut bytes = [0; 3];
        if !self.in_trailers && self.unread >= bytes.len() && !group.contains(&b'=') {
            // Nearly all of a body is the inside of messages, which need only be counted.
            self.unread -= bytes.len();
        } else if let Ok(length) = STANDARD.decode_slice(group, &mut bytes) {
            self.read_frames(&bytes[..length]);
        }
    }

    fn read_frames(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let wanted = if self.unread > 0 { self.unread } else { PREFIX_LENGTH - self.prefix.len() };
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            if self.unread == 0 {
                self.read_prefix(piece);
            } else {
                self.unread -= piece.len();
                if self.in_trailers {
                    self.read_trailers(piece);
                }
            }
            bytes = rest;
        }
    }

    fn read_prefix(&mut self, piece: &[u8]) {
        self.prefix.extend_from_slice(piece);
        if let Ok([flags, length @ ..]) = <[u8; PREFIX_LENGTH]>::try_from(self.prefix.as_slice()) {
            self.unread = usize::try_from(u32::from_be_bytes(length)).unwrap_or(usize::MAX);
            self.in_trailers = flags == TRAILERS;
            self.prefix.clear();
        }
    }

    fn read_trailers(&mut self, piece: &[u8]) {
        for &byte in piece {
            if byte == b'\n' {
                self.end_line();
            } else if self.line.len() < LONGEST_LINE {
                self.line.push(byte);
            }
        }
        if self.unread == 0 {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        if let Some((name, code)) = str::from_utf8(&self.line).ok().and_then(|line| line.split_once(':'))
            && name.eq_ignore_ascii_case("grpc-status")
        {
            self.status = code.trim().parse().ok();
        }
        self.line.clear();
    }
}
