//! The texts of the drafts' two fields, `RateLimit` and `RateLimit-Policy`, which are lists with a member for each
//! limit.

use std::cell::RefCell;

use bytes::{Bytes, BytesMut};
use http::HeaderValue;

use super::memo::Memo;
use super::window::{effective_window, whole_seconds};
use crate::model::Reading;
use crate::policy::public_name;
use crate::{Limit, Period};

/// The largest integer in a structured field.
pub(super) const LARGEST: u64 = 999_999_999_999_999;
const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// Room for some forty responses' lists, and little for one response to keep alive.
const BUFFER_SIZE: usize = 1024;

thread_local! {
    /// Each `RateLimit` list is split off its front, so that many responses share one allocation.
    static BUFFER: RefCell<BytesMut> = RefCell::new(BytesMut::with_capacity(BUFFER_SIZE));
    static POLICIES: Memo<Option<HeaderValue>> = const { Memo::new() };
}

/// What a draft calls the parameters of `RateLimit`.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub(super) remaining: u8,
    pub(super) window: u8,
}

/// `readings` has each name once. No window is given as longer than `retry_after`, in seconds.
#[inline(always)]
pub(super) fn rate_limit<'a>(
    readings: &impl AsRef<[Reading<'a>]>,
    keys: Keys,
    retry_after: Option<u64>,
) -> Option<HeaderValue> {
    let text = BUFFER.try_with(|buffer| write(List(&mut buffer.borrow_mut()), readings.as_ref(), keys, retry_after));
    // A thread that is ending may have dropped its buffer.
    let text = text.unwrap_or_else(|_| write(List(&mut BytesMut::new()), readings.as_ref(), keys, retry_after));
    HeaderValue::from_maybe_shared(text).ok()
}

/// Shows `visit` the `RateLimit-Policy` that goes with it.
#[inline(always)]
pub(super) fn with_policy<'a>(readings: &impl AsRef<[Reading<'a>]>, mut visit: impl FnMut(&HeaderValue)) {
    let limits = readings.as_ref().iter().map(|reading| reading.limit);
    Memo::recall(&POLICIES, limits.clone(), || new_policy(limits.clone()), |policy| policy.iter().for_each(&mut visit));
}

#[inline(always)]
fn write(mut list: List<'_>, readings: &[Reading<'_>], keys: Keys, retry_after: Option<u64>) -> Bytes {
    for reading in readings {
        list.member(reading.limit);
        list.parameter(keys.remaining, reading.balance.remaining());
        // Time gives back no permit.
        if !reading.limit.is_concurrent() {
            list.parameter(keys.window, effective_window(reading).min(retry_after.unwrap_or(u64::MAX)));
        }
    }
    list.finish()
}

#[cold]
fn new_policy<'a>(limits: impl Iterator<Item = &'a Limit>) -> Option<HeaderValue> {
    // It is kept for long, so it must not hold on to the thread's buffer.
    let mut list = List(&mut BytesMut::new());
    for limit in limits {
        let (quota, window) = match limit.period() {
            // A window is whole seconds, so any other period is given as the same rate over the next whole second.
            Period::Every(period) => {
                let window = whole_seconds(period);
                let scaled = u128::from(limit.amount()).saturating_mul(u128::from(window) * NANOS_PER_SECOND);
                (u64::try_from(scaled / period.as_nanos().max(1)).unwrap_or(u64::MAX), Some(window))
            }
            Period::Session(length) => (limit.amount(), Some(whole_seconds(length))),
            Period::CalendarHour => (limit.amount(), Some(3600)),
            Period::CalendarDay => (limit.amount(), Some(86_400)),
            Period::CalendarWeek => (limit.amount(), Some(7 * 86_400)),
            Period::CalendarMonth | Period::CalendarYear | Period::Balance | Period::Concurrent | Period::Unlimited => {
                (limit.amount(), None)
            }
        };
        list.member(limit);
        list.parameter(b'q', quota);
        if limit.is_concurrent() {
            list.0.extend_from_slice(br#";qu="concurrent-requests""#);
        }
        if let Some(window) = window {
            list.parameter(b'w', window);
        }
    }
    HeaderValue::from_maybe_shared(list.finish()).ok()
}

/// A structured-field list, written into an empty buffer.
struct List<'a>(&'a mut BytesMut);

impl List<'_> {
    /// A limit's name has no character that needs an escape.
    #[inline(always)]
    fn member(&mut self, limit: &Limit) {
        if !self.0.is_empty() {
            self.0.extend_from_slice(b", ");
        }
        self.0.extend_from_slice(b"\"");
        self.0.extend_from_slice(public_name(limit).as_bytes());
        self.0.extend_from_slice(b"\"");
    }

    #[inline(always)]
    fn parameter(&mut self, key: u8, value: u64) {
        if let Ok(digit @ ..10) = u8::try_from(value) {
            // Most windows are one second.
            return self.0.extend_from_slice(&[b';', key, b'=', b'0' + digit]);
        }
        self.0.extend_from_slice(&[b';', key, b'=']);
        self.0.extend_from_slice(itoa::Buffer::new().format(value.min(LARGEST)).as_bytes());
    }

    /// Leaves the buffer empty.
    #[inline]
    fn finish(self) -> Bytes {
        self.0.split().freeze()
    }
}
