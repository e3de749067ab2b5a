//! The node's wall clock, checked against the dates on the table's replies.
//!
//! One node an hour ahead would otherwise write levels that lock its tenants out for an hour. Dates are in whole
//! seconds, and less skew than that still locks others out of a short window. So a node also keeps up with the times
//! that other nodes have written on items.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::config::interceptors::{
    BeforeDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
};
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_smithy_async::time::{SharedTimeSource, TimeSource};
use aws_smithy_types::config_bag::{Storable, StoreReplace};
use aws_smithy_types::date_time::{DateTime, Format};
use tokio::time::Instant;

use super::failure::note_transmitted;
use crate::ledger::time::{Nanos, SECOND, duration, nanos};
use crate::model::{Event, Observer};
use crate::strategy::tuning;

const NEVER_CHECKED: Nanos = Nanos::MIN;

#[derive(Clone, Debug)]
pub(crate) struct Clock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    source: SharedTimeSource,
    origin: Instant,
    correction: AtomicI64,
    /// When the lead that was taken from a faster node will have faded, by the corrected clock.
    lead_until: AtomicI64,
    /// The wall clock less the monotonic one, when the latest answered call left.
    checked_gap: AtomicI64,
    observer: Observer,
}

/// The two clocks when a call left.
#[derive(Clone, Copy, Debug)]
struct Departure {
    wall: Nanos,
    steady: Nanos,
}

impl Storable for Departure {
    type Storer = StoreReplace<Self>;
}

impl Clock {
    pub(super) fn new(source: SharedTimeSource, observer: Observer) -> Self {
        let (correction, checked_gap) = (AtomicI64::new(0), AtomicI64::new(NEVER_CHECKED));
        let (origin, lead_until) = (Instant::now(), AtomicI64::new(0));
        Self(Arc::new(Shared { source, origin, correction, lead_until, checked_gap, observer }))
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        let own = self.corrected();
        let lead = (self.0.lead_until.load(Relaxed) - own) >> tuning::LEAD_FADE;
        // Only a clock that was set back gives more.
        own + if (0..=tuning::MOST_LEAD).contains(&lead) { lead } else { 0 }
    }

    /// The same, as if the wall clock had not been set back since the last reply. It takes longer to read.
    pub(crate) fn now_at_latest(&self) -> Nanos {
        let set_back = self.0.checked_gap.load(Relaxed).saturating_sub(self.wall() - self.steady());
        self.now().saturating_add(set_back.max(0)).min(Nanos::MAX / 2)
    }

    /// Moves on to a time that another node's clock has shown already.
    pub(super) fn keep_up_with(&self, shown: Option<Nanos>) {
        let Some(shown) = shown.filter(|shown| *shown > self.now()) else { return };
        let own = self.corrected();
        if (0..=tuning::MOST_LEAD).contains(&(shown - own)) {
            self.0.lead_until.store(own + ((shown - own) << tuning::LEAD_FADE), Relaxed);
        }
    }

    #[inline]
    fn corrected(&self) -> Nanos {
        (self.wall() + self.0.correction.load(Relaxed)).clamp(0, Nanos::MAX / 2)
    }

    /// Whether a reply has come since the wall clock last jumped.
    pub(crate) fn is_checked(&self) -> bool {
        (self.wall() - self.steady()).abs_diff(self.0.checked_gap.load(Relaxed)) < tuning::CLOCK_JUMP.unsigned_abs()
    }

    #[inline]
    fn wall(&self) -> Nanos {
        self.0.source.now().duration_since(UNIX_EPOCH).map_or(0, nanos)
    }

    fn steady(&self) -> Nanos {
        nanos(self.0.origin.elapsed())
    }

    /// The table's clock read `date`, to the second below, at some moment since `departure`.
    fn compare(&self, date: Nanos, departure: Departure) {
        let arrived = self.wall();
        let left = departure.wall.min(arrived - (self.steady() - departure.steady));
        let (least, most) = (date - arrived.max(departure.wall), (date - left).saturating_add(SECOND));
        let is_skewed = least > tuning::SKEW_TOLERANCE || most < -tuning::SKEW_TOLERANCE;
        let current = self.0.correction.load(Relaxed);
        let nearest = current.max(least).min(most);
        if nearest.abs_diff(current) <= tuning::SKEW_TOLERANCE.unsigned_abs() {
            // Each reply narrows a correction down, and none starts one for a clock that is about right.
            if current != 0 {
                self.0.correction.store(nearest, Relaxed);
            }
            return;
        }
        let correction = if is_skewed {
            nearest.midpoint(least.midpoint(most).clamp(nearest - SECOND, nearest + SECOND))
        } else {
            0
        };
        if self.0.correction.compare_exchange(current, correction, Relaxed, Relaxed).is_ok() && is_skewed {
            let (ahead, by) = (correction < 0, duration(correction.abs()));
            let direction = if ahead { "ahead of" } else { "behind" };
            tracing::warn!(
                "clock skew: this node is {by:.1?} {direction} DynamoDB, so the limiter uses the table's time"
            );
            self.0.observer.emit(Event::ClockSkew { ahead, by });
        }
    }
}

/// Calls are signed with the corrected time too, or the table would reject them.
impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + duration(Clock::now(self))
    }
}

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "tower_dynamo_limit::Clock"
    }

    fn read_before_transmit(
        &self,
        _: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        note_transmitted();
        bag.interceptor_state().store_put(Departure { wall: self.wall(), steady: self.steady() });
        Ok(())
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(departure) = bag.load::<Departure>().copied() else { return Ok(()) };
        let date = context.response().headers().get("date");
        let date = date.and_then(|date| DateTime::from_str(date, Format::HttpDate).ok()?.secs().checked_mul(SECOND));
        if let Some(date) = date.filter(|date| (0..Nanos::MAX / 2).contains(date)) {
            self.compare(date, departure);
        }
        self.0.checked_gap.store(departure.wall - departure.steady, Relaxed);
        Ok(())
    }
}
