//! The slots that a node remembers, up to a cap.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use ahash::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::driver::wake;
use super::node::Node;
use super::slot::{Loaded, Slot};
use super::table::Table;
use crate::model::{BucketId, Class, Failure, MOST_DEPTH};
use crate::strategy::tuning;

const MOST_STRIPES: usize = 64;
/// Fewer would let one stripe fill long before the cache does.
const FEWEST_SLOTS_A_STRIPE: usize = 512;

/// Split into stripes with a lock each, so that no lock is taken by all requests.
#[derive(Debug)]
pub(crate) struct Cache {
    pub(crate) node: Arc<Node>,
    /// For tasks, which must not keep the last limiter alive.
    pub(super) this: Weak<Self>,
    hasher: RandomState,
    stripes: Box<[Padded]>,
    stripe_capacity: usize,
    has_noted_unlimited: AtomicBool,
}

/// Keeps each lock on a cache line of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded(Mutex<Stripe>);

#[derive(Debug, Default)]
struct Stripe {
    slots: HashTable<Arc<Slot>>,
    /// The place in `slots` where the last eviction stopped looking.
    hand: usize,
}

impl Cache {
    pub(crate) fn new(table: Arc<Table>) -> Arc<Self> {
        let (host, capacity) = (&table.host, table.host.settings.max_buckets);
        let stripes = 1 << (capacity / FEWEST_SLOTS_A_STRIPE).clamp(1, MOST_STRIPES).ilog2();
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            hasher: RandomState::with_seeds(host.random(), host.random(), host.random(), host.random()),
            stripes: (0..stripes).map(|_| Padded::default()).collect(),
            stripe_capacity: capacity / stripes,
            has_noted_unlimited: AtomicBool::new(false),
            node: Arc::new(Node::new(table.clone())),
        })
    }

    /// The slot of `id`, which is made if need be. Fails if there is no room and nothing can be forgotten.
    pub(crate) fn slot(&self, id: &BucketId) -> Result<Arc<Slot>, Failure> {
        self.slot_by_hash(id, self.hash(id))
    }

    #[inline(always)]
    pub(super) fn hash(&self, id: &BucketId) -> u64 {
        self.hasher.hash_one(id)
    }

    #[inline(always)]
    pub(super) fn slot_by_hash(&self, id: &BucketId, hash: u64) -> Result<Arc<Slot>, Failure> {
        // The table inside a stripe uses the hash's lowest and highest bits.
        let mut stripe = self.stripes[(hash >> 32) as usize & (self.stripes.len() - 1)].0.lock();
        let is_wanted = |slot: &Arc<Slot>| {
            slot.load_into_cpu_cache();
            slot.id == *id
        };
        match stripe.slots.find(hash, is_wanted) {
            Some(slot) => Ok(slot.clone()),
            None => self.add_slot(&mut stripe, id, hash),
        }
    }

    #[cold]
    fn add_slot(&self, stripe: &mut Stripe, id: &BucketId, hash: u64) -> Result<Arc<Slot>, Failure> {
        if stripe.slots.len() >= self.stripe_capacity && stripe.evict().is_none() {
            return Err(Failure::new(Class::Busy, "too many buckets are in use: see `max_buckets`"));
        }
        let slot = Arc::new(Slot::new(id.clone(), self.node.clone()));
        stripe.slots.insert_unique(hash, slot.clone(), |slot| self.hash(&slot.id));
        Ok(slot)
    }

    /// `bucket` and the ancestors that it charges, by the config that a request has just used.
    pub(crate) fn cascade_of(&self, bucket: &BucketId) -> impl Iterator<Item = BucketId> {
        let parent_of = |bucket: &BucketId| {
            let parent = self.slot(bucket).ok()?.lock().loaded.config()?.ancestry()?.parent.clone();
            Some(BucketId::new(parent, bucket.resource.clone()))
        };
        std::iter::successors(Some(bucket.clone()), parent_of).take(MOST_DEPTH)
    }

    /// Warns once for all buckets.
    pub(super) fn note_unlimited(&self, id: &BucketId) {
        if !self.has_noted_unlimited.load(Relaxed) && !self.has_noted_unlimited.swap(true, Relaxed) {
            tracing::warn!(
                resource = ?id.resource,
                "a bucket has no limit of its own, so it admits everything; set `default_limits` or store limits"
            );
        }
    }

    /// The slots that are not idle.
    pub(crate) fn busy_slots(&self) -> Vec<Arc<Slot>> {
        self.pick(|slot| !is_unheld(slot) || slot.lock().bucket.is_unsettled())
    }

    pub(super) fn pick(&self, wanted: impl Fn(&Arc<Slot>) -> bool) -> Vec<Arc<Slot>> {
        let mut picked = Vec::new();
        for stripe in &self.stripes {
            picked.extend(stripe.0.lock().slots.iter().filter(|slot| wanted(slot)).cloned());
        }
        picked
    }
}

/// Each task gets one deadline to write what is pending, and then ends.
impl Drop for Cache {
    fn drop(&mut self) {
        self.node.close();
        for slot in self.busy_slots() {
            wake(&slot, slot.lock());
        }
    }
}

impl Stripe {
    /// Forgets a slot that nobody holds, that has nothing to write, and that is not counting an outage's share.
    fn evict(&mut self) -> Option<()> {
        let (places, mut spared) = (self.slots.num_buckets(), 0);
        // The second turn finds those that the first one spared.
        for _ in 0..2 * places {
            self.hand = (self.hand + 1) % places;
            let Some(slot) = self.slots.get_bucket(self.hand).filter(|slot| is_unheld(slot)) else { continue };
            let mut state = slot.lock();
            if state.bucket.is_unsettled() {
                // A serverless node stops trying to write at its deadline, and what is left must not fill the cache for
                // good.
                wake(slot, state);
            } else if state.bucket.has_share_in_use(slot.node.host.now()) {
                continue;
            } else if std::mem::take(&mut state.is_reused) && spared < tuning::MOST_SPARED_SLOTS {
                spared += 1;
            } else if is_unheld(slot) {
                // A thread that remembers the slot can come to hold it at any time. One that does so after this second
                // look finds no config, and asks the cache.
                state.loaded = Loaded::Nothing;
                drop(state);
                return self.slots.get_bucket_entry(self.hand).ok().map(|entry| drop(entry.remove()));
            }
        }
        None
    }
}

/// Whether no request, lease or task holds the slot. Under the stripe's lock only a thread that
/// [remembers](super::recent) it can come to.
fn is_unheld(slot: &Arc<Slot>) -> bool {
    Arc::strong_count(slot) == 1
}
