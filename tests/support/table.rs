//! The table that every node shares.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::call::{Call, ItemKey, Logged, Operation, Outcome, list, members};
use super::capacity::{Bill, Capacity, Meter};
use super::clock::{Clock, ms};
use super::engine::{Engine, LONGEST_LAG, Reply, item_bytes};
use super::faults::{Fault, ServiceError};
use super::link::Link;

/// How long a transaction keeps other writes off its items.
const TRANSACTION_TIME: Duration = ms(8);

type Script = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;
type Watcher = Box<dyn FnMut(&Logged) + Send>;

/// A simulated table. Create it inside the runtime; it starts with no schema.
#[derive(Clone)]
pub(crate) struct Table {
    clock: Clock,
    state: Arc<Mutex<State>>,
}

struct State {
    engine: Engine,
    meter: Meter,
    rng: Rng,
    links: usize,
    scripts: Vec<Script>,
    watchers: Vec<Watcher>,
    log: Option<Vec<Logged>>,
    /// The chance that TTL has deleted an expired item by the time a call names it.
    ttl_deletion: f64,
    /// When each item's transaction ends.
    locks: HashMap<ItemKey, Duration>,
}

impl Table {
    pub(crate) fn new(seed: u64, capacity: Capacity) -> Self {
        Self::starting_at(Clock::MIDDAY, seed, capacity)
    }

    pub(crate) fn starting_at(unix_time: Duration, seed: u64, capacity: Capacity) -> Self {
        let state = State {
            engine: Engine::new(),
            meter: Meter::new(capacity),
            rng: Rng::with_seed(seed),
            links: 0,
            scripts: Vec::new(),
            watchers: Vec::new(),
            log: None,
            ttl_deletion: 0.0,
            locks: HashMap::new(),
        };
        Self { clock: Clock::starting_at(unix_time), state: Arc::new(Mutex::new(state)) }
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// A healthy link for one more node.
    pub(crate) fn link(&self) -> Link {
        let mut state = self.state.lock();
        state.links += 1;
        Link::new(self.clone(), state.links - 1, state.rng.fork())
    }

    pub(crate) fn set_capacity(&self, capacity: Capacity) {
        self.state.lock().meter.capacity = capacity;
    }

    pub(crate) fn bill(&self) -> Bill {
        self.state.lock().meter.bill.clone()
    }

    /// The bill so far, after which it starts again from nothing.
    pub(crate) fn take_bill(&self) -> Bill {
        std::mem::take(&mut self.state.lock().meter.bill)
    }

    /// Shows `watcher` each call that reaches the table. It must not use the table.
    pub(crate) fn watch(&self, watcher: impl FnMut(&Logged) + Send + 'static) {
        self.state.lock().watchers.push(Box::new(watcher));
    }

    /// Starts a log of the calls that reach the table.
    pub(crate) fn start_log(&self) {
        self.state.lock().log = Some(Vec::new());
    }

    /// The calls since the log was started or last taken.
    pub(crate) fn take_log(&self) -> Vec<Logged> {
        std::mem::take(self.state.lock().log.as_mut().expect("the log was started"))
    }

    /// Lets `script` choose the fate of each call as it is sent, ahead of its link's random faults.
    pub(crate) fn script(&self, script: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.state.lock().scripts.push(Box::new(script));
    }

    /// Gives `fault` to the next call that `matches`.
    pub(crate) fn fail_once(&self, fault: Fault, mut matches: impl FnMut(&Call) -> bool + Send + 'static) {
        let mut fault = Some(fault);
        self.script(move |call| fault.take_if(|_| matches(call)));
    }

    pub(crate) fn clear_scripts(&self) {
        self.state.lock().scripts.clear();
    }

    /// Sets the chance that TTL has deleted an expired item by the time a call names it. It starts at 0.
    pub(crate) fn set_ttl_deletion(&self, chance: f64) {
        self.state.lock().ttl_deletion = chance;
    }

    /// Every item in wire form, in key order.
    pub(crate) fn items(&self) -> Vec<(ItemKey, Value)> {
        self.state.lock().engine.items().map(|(key, item)| (key.clone(), item.clone())).collect()
    }

    /// Writes an item in wire form behind the nodes' backs.
    pub(crate) fn put(&self, item: Value) {
        self.state.lock().engine.put(item, self.clock.now());
    }

    /// Deletes an item behind the nodes' backs.
    pub(crate) fn delete(&self, key: &ItemKey) {
        self.state.lock().engine.delete(key, self.clock.now());
    }

    /// Deletes every expired item, and says how many there were.
    pub(crate) fn delete_expired(&self) -> usize {
        let (engine, now) = (&mut self.state.lock().engine, self.clock.now());
        let keys = engine.items().map(|(key, _)| key);
        let expired: Vec<_> = keys.filter(|key| engine.has_expired(key, now)).cloned().collect();
        expired.iter().for_each(|key| engine.delete(key, now));
        expired.len()
    }

    /// Frees what the simulation holds for each key, so that a measurement of the heap sees only the nodes.
    /// Items keep their values, but [`Self::items`], stale reads and TTL no longer see them.
    pub(crate) fn forget_keys(&self) {
        let mut state = self.state.lock();
        state.engine.forget_copies();
        state.meter = Meter::new(state.meter.capacity);
    }

    pub(super) fn scripted_fault(&self, call: &Call) -> Option<Fault> {
        self.state.lock().scripts.iter_mut().find_map(|script| script(call))
    }

    pub(super) fn serve(&self, call: Call, fault: Option<&Fault>) -> Reply {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        let reply = match state.serve(&call, fault, now) {
            Ok(output) => Reply { outcome: Outcome::Applied, status: 200, body: output.to_string() },
            Err(reply) => reply,
        };
        state.meter.bill.count(call.operation, reply.outcome);
        let logged = Logged { at: now, call, outcome: reply.outcome, fault: fault.cloned() };
        state.watchers.iter_mut().for_each(|watcher| watcher(&logged));
        if let Some(log) = &mut state.log {
            log.push(logged);
        }
        reply
    }
}

impl State {
    fn serve(&mut self, call: &Call, fault: Option<&Fault>, now: Duration) -> Result<Value, Reply> {
        if let Some(Fault::Refuse(error)) = fault {
            return Err(refusal(call, *error));
        }
        for key in call.keys.iter().filter(|_| self.ttl_deletion > 0.0) {
            if self.engine.has_expired(key, now) && self.rng.f64() < self.ttl_deletion {
                self.engine.delete(key, now);
                self.meter.bill.ttl_deletions += 1;
            }
        }
        match call.operation {
            Operation::Control => self.engine.run(call, now),
            Operation::GetItem => self.get(call, fault, now),
            Operation::BatchGetItem => self.get_batch(call, fault, now),
            Operation::Query | Operation::Scan => {
                let output = self.engine.run(call, now)?;
                let bytes = list(&output["Items"]).map(item_bytes).sum();
                self.meter.charge_read("", bytes, call.request["ConsistentRead"] == true);
                Ok(output)
            }
            _ => self.write(call, now),
        }
    }

    fn write(&mut self, call: &Call, now: Duration) -> Result<Value, Reply> {
        for key in &call.keys {
            self.meter.may_write(&key.pk, now).map_err(|error| refusal(call, error))?;
        }
        let in_transaction = call.operation == Operation::TransactWriteItems;
        let before: Vec<_> = call.keys.iter().map(|key| self.engine.bytes(key)).collect();
        self.locks.retain(|_, until| *until > now);
        let locked: Vec<_> = call.keys.iter().map(|key| self.locks.contains_key(key)).collect();
        let result = match (locked.contains(&true), in_transaction) {
            (false, _) => self.engine.run(call, now),
            (true, false) => Err(refusal(call, ServiceError::TransactionConflict)),
            (true, true) => Err(cancelled_by_conflict(&locked)),
        };
        if in_transaction && result.is_ok() {
            self.locks.extend(call.keys.iter().map(|key| (key.clone(), now + TRANSACTION_TIME)));
        }
        // A write whose condition fails is billed like one that succeeds.
        if !result.as_ref().is_err_and(|reply| reply.outcome == Outcome::Invalid) {
            for (key, before) in call.keys.iter().zip(before) {
                self.meter.charge_write(&key.pk, before.max(self.engine.bytes(key)), in_transaction);
            }
        }
        result
    }

    fn get(&mut self, call: &Call, fault: Option<&Fault>, now: Duration) -> Result<Value, Reply> {
        let output = self.engine.run(call, now)?;
        let (key, consistent) = (&call.keys[0], call.request["ConsistentRead"] == true);
        if !self.read(key, consistent, now) {
            return Err(refusal(call, ServiceError::HotPartition));
        }
        if consistent || fault != Some(&Fault::Stale) {
            return Ok(output);
        }
        Ok(self.stale_item(key, now).map_or_else(|| json!({}), |item| json!({"Item": item})))
    }

    fn get_batch(&mut self, call: &Call, fault: Option<&Fault>, now: Duration) -> Result<Value, Reply> {
        let mut output = self.engine.run(call, now)?;
        let batch = members(&call.request["RequestItems"]).next().expect("the engine checked it");
        let (name, found) = output["Responses"].as_object_mut().and_then(|tables| tables.iter_mut().next()).unwrap();
        let (name, found) = (name.clone(), found.as_array_mut().unwrap());
        let consistent = batch["ConsistentRead"] == true;
        // The service processes at least one key, or throttles the whole call.
        let spared = self.rng.usize(..call.keys.len());
        let (mut unprocessed, mut throttled) = (Vec::new(), false);
        for (index, (key, wire_key)) in call.keys.iter().zip(list(&batch["Keys"])).enumerate() {
            let skipped = fault == Some(&Fault::Unprocessed) && index != spared && self.rng.bool();
            let served = !skipped && self.read(key, consistent, now);
            let stale = served && !consistent && fault == Some(&Fault::Stale);
            throttled |= !skipped && !served;
            if stale || !served {
                found.retain(|item| ItemKey::of(item).as_ref() != Some(key));
            }
            if stale {
                found.extend(self.stale_item(key, now));
            } else if !served {
                unprocessed.push(wire_key.clone());
            }
        }
        if unprocessed.len() == call.keys.len() {
            return Err(refusal(call, ServiceError::HotPartition));
        }
        self.meter.bill.throttled += u64::from(throttled);
        self.rng.shuffle(found);
        if !unprocessed.is_empty() {
            self.meter.bill.unprocessed_keys += unprocessed.len() as u64;
            let mut rest = batch.clone();
            rest["Keys"] = unprocessed.into();
            output["UnprocessedKeys"] = json!({name: rest});
        }
        Ok(output)
    }

    /// Bills a read of `key`, unless its partition throttles it.
    fn read(&mut self, key: &ItemKey, consistent: bool, now: Duration) -> bool {
        let allowed = self.meter.may_read(&key.pk, now);
        if allowed {
            self.meter.charge_read(&key.pk, self.engine.bytes(key), consistent);
        }
        allowed
    }

    fn stale_item(&mut self, key: &ItemKey, now: Duration) -> Option<Value> {
        let item = self.engine.item_at(key, now - LONGEST_LAG.mul_f64(self.rng.f64()));
        self.meter.bill.stale_items += u64::from(item != self.engine.item_at(key, now));
        item.cloned()
    }
}

fn refusal(call: &Call, error: ServiceError) -> Reply {
    let (status, body) = error.reply(call.is_write());
    Reply { outcome: Outcome::Refused(error), status, body }
}

fn cancelled_by_conflict(locked: &[bool]) -> Reply {
    let reasons = locked.iter().map(|&locked| json!({"Code": if locked { "TransactionConflict" } else { "None" }}));
    let body = json!({
        "__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException",
        "Message": "simulated",
        "CancellationReasons": reasons.collect::<Vec<_>>(),
    });
    Reply { outcome: Outcome::Refused(ServiceError::TransactionConflict), status: 400, body: body.to_string() }
}
