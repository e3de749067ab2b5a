//! Throughput: what calls cost, and when a partition or the whole table throttles.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::call::{Operation, Outcome};
use super::faults::ServiceError;

/// The size of a table. The default is real partitions, one for each key, and no limit on the table as a whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// Write units a second that one partition takes. It takes three times as many read units.
    pub(crate) partition_wcu: u32,
    /// The physical partitions that keys hash onto. `None` gives each key its own.
    pub(crate) partitions: Option<u64>,
    /// Write units a second that the whole table takes.
    pub(crate) table_wcu: Option<u32>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { partition_wcu: 1_000, partitions: None, table_wcu: None }
    }
}

/// What has reached the table.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bill {
    pub(crate) calls: BTreeMap<Operation, u64>,
    pub(crate) write_units: u64,
    pub(crate) read_units: f64,
    pub(crate) failed_conditions: u64,
    /// Throttled calls, and batch reads that throttling cut short.
    pub(crate) throttled: u64,
    /// Calls that the engine rejected as malformed.
    pub(crate) invalid: u64,
    /// Items that a read showed as they no longer were.
    pub(crate) stale_items: u64,
    pub(crate) unprocessed_keys: u64,
    /// Expired items that a call found deleted.
    pub(crate) ttl_deletions: u64,
    /// Write units by partition key.
    pub(crate) write_units_by_key: HashMap<String, u64>,
}

impl Bill {
    pub(crate) fn reads(&self) -> u64 {
        self.calls.iter().filter(|(operation, _)| operation.is_read()).map(|(_, count)| count).sum()
    }

    pub(crate) fn writes(&self) -> u64 {
        self.calls.iter().filter(|(operation, _)| operation.is_write()).map(|(_, count)| count).sum()
    }

    pub(super) fn count(&mut self, operation: Operation, outcome: Outcome) {
        *self.calls.entry(operation).or_default() += 1;
        match outcome {
            Outcome::ConditionFailed => self.failed_conditions += 1,
            Outcome::Refused(error) if error.is_throttle() => self.throttled += 1,
            Outcome::Invalid => self.invalid += 1,
            Outcome::Applied | Outcome::Refused(_) => {}
        }
    }
}

/// Throughput that holds one second's worth. The service keeps minutes of unused throughput, but promises none.
#[derive(Default)]
struct Throughput {
    used: f64,
    at: Duration,
}

impl Throughput {
    fn has_room(&mut self, per_second: u32, now: Duration) -> bool {
        self.used = (self.used - f64::from(per_second) * (now - self.at).as_secs_f64()).max(0.0);
        self.at = now;
        self.used + 1.0 <= f64::from(per_second)
    }
}

#[derive(Default)]
struct Partition {
    reads: Throughput,
    writes: Throughput,
}

#[derive(Default)]
pub(super) struct Meter {
    pub(super) capacity: Capacity,
    pub(super) bill: Bill,
    partitions: HashMap<u64, Partition>,
    table_writes: Throughput,
}

impl Meter {
    pub(super) fn new(capacity: Capacity) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn may_read(&mut self, pk: &str, now: Duration) -> bool {
        let per_second = self.capacity.partition_wcu.saturating_mul(3);
        self.partition(pk).reads.has_room(per_second, now)
    }

    pub(super) fn may_write(&mut self, pk: &str, now: Duration) -> Result<(), ServiceError> {
        let Capacity { partition_wcu, table_wcu, .. } = self.capacity;
        if table_wcu.is_some_and(|per_second| !self.table_writes.has_room(per_second, now)) {
            return Err(ServiceError::TableOnDemandMaximum);
        }
        if self.partition(pk).writes.has_room(partition_wcu, now) { Ok(()) } else { Err(ServiceError::HotPartition) }
    }

    pub(super) fn charge_read(&mut self, pk: &str, bytes: usize, consistent: bool) {
        let units = bytes.div_ceil(4096).max(1) as f64 * if consistent { 1.0 } else { 0.5 };
        self.partition(pk).reads.used += units;
        self.bill.read_units += units;
    }

    pub(super) fn charge_write(&mut self, pk: &str, bytes: usize, in_transaction: bool) {
        let units = bytes.div_ceil(1024).max(1) as u64 * if in_transaction { 2 } else { 1 };
        self.partition(pk).writes.used += units as f64;
        self.table_writes.used += units as f64;
        self.bill.write_units += units;
        *self.bill.write_units_by_key.entry(pk.to_owned()).or_default() += units;
    }

    fn partition(&mut self, pk: &str) -> &mut Partition {
        // FNV-1a, since the standard hasher may change between releases and move every seed's keys.
        let hash = pk
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
        let mixed = (hash ^ (hash >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let number = self.capacity.partitions.map_or(hash, |partitions| (mixed >> 32) % partitions);
        self.partitions.entry(number).or_default()
    }
}
