//! Turns a limiter's events into counters and histograms. `docs/metrics.md` lists them.
//!
//! Every label's value is a word from this crate, so nothing that a caller or an operator writes can add a series.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{
    Counter, Gauge, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::{CallOutcome, Event, RateLimiterBuilder, RejectionKind};

const DECISIONS: &str = "dynamo_limit_decisions_total";
const SHADOW_REFUSALS: &str = "dynamo_limit_shadow_refusals_total";
const ACQUIRE_DURATION: &str = "dynamo_limit_acquire_duration_seconds";
const TABLE_CALLS: &str = "dynamo_limit_table_calls_total";
const TABLE_CALL_DURATION: &str = "dynamo_limit_table_call_duration_seconds";
const WRITE_UNITS: &str = "dynamo_limit_write_units_total";
const READ_UNITS: &str = "dynamo_limit_read_units_total";
const THROTTLES: &str = "dynamo_limit_throttles_total";
const RESHARDS: &str = "dynamo_limit_reshards_total";
const BREAKER_TRIPS: &str = "dynamo_limit_breaker_trips_total";
const OPEN_BREAKERS: &str = "dynamo_limit_open_breakers";
const CLOCK_SKEWS: &str = "dynamo_limit_clock_skews_total";

const THRESHOLDS: &str = "dynamo_limit_thresholds_total";
const PENALTIES: &str = "dynamo_limit_penalties_total";
const PERMITS: &str = "dynamo_limit_permits_in_use";
const PERMIT_LOSSES: &str = "dynamo_limit_permit_losses_total";

/// The source of the decisions that involve no charge.
const EXTRACTOR: &str = "extractor";

impl RateLimiterBuilder {
    /// Reports the limiter's work to the recorder of the [`metrics`] crate. Install that first: this call registers
    /// the series, so that a request looks nothing up.
    ///
    #[doc = include_str!("../docs/metrics.md")]
    pub fn metrics(self) -> Self {
        describe();
        let meters = Meters::register();
        self.on_event(move |event| meters.record(event))
    }
}

fn describe() {
    describe_counter!(DECISIONS, "Charges that were admitted or refused, and requests that an extractor refused.");
    describe_counter!(SHADOW_REFUSALS, "Times that a shadow limit would have refused a charge.");
    describe_histogram!(ACQUIRE_DURATION, Unit::Seconds, "Time taken by acquires that memory could not answer.");
    describe_counter!(TABLE_CALLS, "Calls to DynamoDB.");
    describe_histogram!(TABLE_CALL_DURATION, Unit::Seconds, "Time taken by calls to DynamoDB.");
    describe_counter!(WRITE_UNITS, "Write units spent, counting each item as 1 KB.");
    describe_counter!(READ_UNITS, "Read units spent, counting each item as 4 KB.");
    describe_counter!(THROTTLES, "Calls that DynamoDB throttled.");
    describe_counter!(RESHARDS, "Moves of a bucket to a new set of shards.");
    describe_counter!(BREAKER_TRIPS, "Times that the breaker opened.");
    describe_gauge!(OPEN_BREAKERS, "Limiters whose breaker is open.");
    describe_counter!(THRESHOLDS, "Thresholds that this node reported.");
    describe_counter!(PENALTIES, "Penalties that this node started.");
    describe_gauge!(PERMITS, "Permits of limits on concurrency that this node's requests hold.");
    describe_counter!(PERMIT_LOSSES, "Times that this node could not renew the permits of open leases.");
    describe_counter!(CLOCK_SKEWS, "Times that this node's clock was found to disagree with DynamoDB's.");
}

struct Meters {
    from_memory: Decisions,
    from_table: Decisions,
    from_extractor: Decisions,
    shadow_refusals: Counter,
    acquire_duration: Histogram,
    write_units: Counter,
    read_units: Counter,
    /// A counter takes whole numbers, and a cheap read is half a unit.
    half_read_units: AtomicU64,
    throttles: Counter,
    splits: Counter,
    merges: Counter,
    edits: Counter,
    breaker_trips: Counter,
    open_breakers: Gauge,
    /// This listener's part of `open_breakers`, which it takes back when it is dropped.
    own_open_breakers: AtomicU32,
    clock_skews: Counter,
    thresholds: Counter,
    penalties: Counter,
    permits: Gauge,
    permit_losses: Counter,
}

struct Decisions {
    admitted: Counter,
    degraded: Counter,
    limited: Counter,
    never_fits: Counter,
    disabled: Counter,
    unidentified: Counter,
    unavailable: Counter,
    misconfigured: Counter,
}

impl Meters {
    fn register() -> Self {
        let reshards = |kind: &'static str| counter!(RESHARDS, "kind" => kind);
        Self {
            from_memory: Decisions::register("memory"),
            from_table: Decisions::register("table"),
            from_extractor: Decisions::register(EXTRACTOR),
            shadow_refusals: counter!(SHADOW_REFUSALS),
            acquire_duration: histogram!(ACQUIRE_DURATION),
            write_units: counter!(WRITE_UNITS),
            read_units: counter!(READ_UNITS),
            half_read_units: AtomicU64::new(0),
            throttles: counter!(THROTTLES),
            splits: reshards("split"),
            merges: reshards("merge"),
            edits: reshards("edit"),
            breaker_trips: counter!(BREAKER_TRIPS),
            open_breakers: gauge!(OPEN_BREAKERS),
            own_open_breakers: AtomicU32::new(0),
            clock_skews: counter!(CLOCK_SKEWS),
            thresholds: counter!(THRESHOLDS),
            penalties: counter!(PENALTIES),
            permits: gauge!(PERMITS),
            permit_losses: counter!(PERMIT_LOSSES),
        }
    }

    fn record(&self, event: &Event<'_>) {
        match *event {
            Event::Admitted { from_memory, degraded, elapsed, .. } => {
                let decisions = self.time_decision(from_memory, elapsed);
                if degraded { &decisions.degraded } else { &decisions.admitted }.increment(1);
            }
            Event::Refused { rejection, from_memory, elapsed, .. } => {
                self.time_decision(from_memory, elapsed).refused(rejection.kind()).increment(1);
            }
            Event::ExtractorRefused { rejection } => self.from_extractor.refused(rejection.kind()).increment(1),
            Event::WouldRefuse { .. } => self.shadow_refusals.increment(1),
            Event::TableCall { operation, outcome, write_units, read_units, elapsed } => {
                // Beside a call to the table, looking these two up costs nothing.
                counter!(TABLE_CALLS, "operation" => operation, "outcome" => outcome_label(outcome)).increment(1);
                histogram!(TABLE_CALL_DURATION, "operation" => operation).record(elapsed);
                self.write_units.increment(write_units);
                let halves = (read_units * 2.0) as u64;
                let carried = self.half_read_units.fetch_add(halves, Relaxed) % 2;
                self.read_units.increment((carried + halves) / 2);
                self.throttles.increment((outcome == CallOutcome::Throttled).into());
            }
            Event::Resharded { from, to, .. } => match to.cmp(&from) {
                Ordering::Greater => self.splits.increment(1),
                Ordering::Less => self.merges.increment(1),
                Ordering::Equal => self.edits.increment(1),
            },
            Event::BreakerOpened {} => {
                self.breaker_trips.increment(1);
                self.own_open_breakers.fetch_add(1, Relaxed);
                self.open_breakers.increment(1);
            }
            Event::BreakerClosed {} => {
                self.own_open_breakers.fetch_sub(1, Relaxed);
                self.open_breakers.decrement(1);
            }
            Event::ClockSkew { .. } => self.clock_skews.increment(1),
            Event::Threshold { .. } => self.thresholds.increment(1),
            Event::Penalized { .. } => self.penalties.increment(1),
            Event::PermitTaken {} => self.permits.increment(1),
            Event::PermitFreed {} => self.permits.decrement(1),
            Event::PermitsLost { .. } => self.permit_losses.increment(1),
        }
    }

    /// Gives the counters for a decision from that source.
    fn time_decision(&self, from_memory: bool, elapsed: Duration) -> &Decisions {
        if from_memory {
            return &self.from_memory;
        }
        self.acquire_duration.record(elapsed);
        &self.from_table
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        self.open_breakers.decrement(*self.own_open_breakers.get_mut());
    }
}

impl Decisions {
    fn register(source: &'static str) -> Self {
        let decisions = |decision: &'static str| counter!(DECISIONS, "decision" => decision, "source" => source);
        // An extractor admits nothing, and nothing else finds that a request has no identity.
        let only_if = |can_happen: bool, decision| if can_happen { decisions(decision) } else { Counter::noop() };
        Self {
            admitted: only_if(source != EXTRACTOR, "admitted"),
            degraded: only_if(source != EXTRACTOR, "degraded"),
            unidentified: only_if(source == EXTRACTOR, "unidentified"),
            limited: decisions("limited"),
            never_fits: decisions("never_fits"),
            disabled: decisions("disabled"),
            unavailable: decisions("unavailable"),
            misconfigured: decisions("misconfigured"),
        }
    }

    fn refused(&self, kind: RejectionKind) -> &Counter {
        match kind {
            RejectionKind::Limited => &self.limited,
            RejectionKind::NeverFits => &self.never_fits,
            RejectionKind::Disabled => &self.disabled,
            RejectionKind::Unavailable => &self.unavailable,
            RejectionKind::Unidentified => &self.unidentified,
            RejectionKind::Misconfigured => &self.misconfigured,
        }
    }
}

fn outcome_label(outcome: CallOutcome) -> &'static str {
    match outcome {
        CallOutcome::Succeeded => "succeeded",
        CallOutcome::ConditionFailed => "condition_failed",
        CallOutcome::Throttled => "throttled",
        CallOutcome::Failed => "failed",
    }
}
