//! What all the buckets of one limiter share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::host::Host;
use super::meter::Meter;
use super::open_leases::OpenLeases;
use super::shared_policies::SharedPolicies;
use super::table::Table;
use super::unit_check::UnitCheck;
use super::waiters::Waiters;
use super::watcher::Watcher;
use crate::ledger::time::nanos;
use crate::protocol::bucket::Context;
use crate::strategy::tuning::{self, Fraction};

/// Tasks and leases hold this and not the limiter, so dropping the last limiter is noticed.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) host: Arc<Host>,
    pub(crate) table: Arc<Table>,
    /// Only when usage is recorded.
    pub(crate) meter: Option<Arc<Meter>>,
    pub(crate) open_leases: OpenLeases,
    pub(crate) policies: SharedPolicies,
    pub(super) units: UnitCheck,
    pub(super) watcher: Watcher,
    pub(super) waiters: Waiters,
    pub(super) lost_refunds: AtomicU64,
    /// The buckets that have a task, and so cannot be evicted.
    pub(super) drivers: AtomicUsize,
    /// The parts of a [`Context`] that never change.
    fixed: Context,
}

impl Node {
    pub(super) fn new(table: Arc<Table>) -> Self {
        let settings = &table.host.settings;
        let fixed = Context {
            now: 0,
            round_trip: 0,
            deadline: nanos(settings.deadline),
            partition_wcu: settings.partition_wcu.into(),
            claim_ahead: settings.claim_ahead.map_or(tuning::CLAIM_AHEAD, Fraction::from_share),
            is_crowded: false,
            most_shift: settings.max_shards.ilog2() as u8,
            is_lasting: false,
            is_clock_checked: true,
        };
        Self {
            host: table.host.clone(),
            meter: Meter::new(&table),
            open_leases: OpenLeases::default(),
            policies: SharedPolicies::new(settings),
            units: UnitCheck::default(),
            watcher: Watcher::new(&table.host),
            waiters: Waiters::new(settings.max_waiters),
            lost_refunds: AtomicU64::new(0),
            drivers: AtomicUsize::new(0),
            fixed,
            table,
        }
    }

    /// For answering from memory, which writes nothing and so need not check the clock.
    #[inline]
    pub(crate) fn context(&self) -> Context {
        let round_trip = self.table.monitor.round_trip();
        Context { now: self.host.now(), round_trip, is_lasting: self.host.is_lasting(), ..self.fixed }
    }

    /// For taking a bucket's next step.
    pub(super) fn step_context(&self) -> Context {
        let is_crowded = self.drivers.load(Relaxed) > self.host.settings.max_buckets / tuning::CROWDED_DIVISOR;
        Context { is_clock_checked: self.table.store.clock.is_checked(), is_crowded, ..self.context() }
    }

    /// The refunds and counts of usage whose write got no clear answer. They are never sent again.
    pub(crate) fn lost_writes(&self) -> u64 {
        self.lost_refunds.load(Relaxed) + self.meter.as_ref().map_or(0, |meter| meter.lost_writes())
    }

    /// From now on it claims nothing ahead, and puts off no write.
    pub(crate) fn close(&self) {
        self.host.close();
        if let Some(meter) = &self.meter {
            meter.flush_soon();
        }
    }
}
