//! The slots that a node remembers, up to a cap.

use std::sync::Arc;

use ahash::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::node::Node;
use super::slot::Slot;
use crate::model::BucketId;

const MOST_STRIPES: usize = 64;
/// Fewer would let one stripe fill long before the cache does.
const FEWEST_SLOTS_A_STRIPE: usize = 512;
/// How many slots an eviction passes over because they were used lately, before any idle one will do.
const MOST_SPARED: usize = 64;

/// Split into stripes with a lock each, so that no lock is taken by all requests.
#[derive(Debug)]
pub(super) struct Cache {
    hasher: RandomState,
    stripes: Box<[Padded]>,
    stripe_capacity: usize,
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
    pub(super) fn new(node: &Node) -> Self {
        let capacity = node.settings.max_buckets;
        let stripes = 1 << (capacity / FEWEST_SLOTS_A_STRIPE).clamp(1, MOST_STRIPES).ilog2();
        Self {
            hasher: RandomState::with_seeds(node.random(), node.random(), node.random(), node.random()),
            stripes: (0..stripes).map(|_| Padded::default()).collect(),
            stripe_capacity: capacity / stripes,
        }
    }

    /// The slot of `id`, which is made if need be. `None` if there is no room and nothing can be forgotten.
    pub(super) fn slot(&self, id: &BucketId, node: &Arc<Node>) -> Option<Arc<Slot>> {
        let hash = self.hasher.hash_one(id);
        // The table inside a stripe uses the hash's lowest and highest bits.
        let mut stripe = self.stripes[(hash >> 32) as usize & (self.stripes.len() - 1)].0.lock();
        if let Some(slot) = stripe.slots.find(hash, |slot| slot.id == *id) {
            return Some(slot.clone());
        }
        if stripe.slots.len() >= self.stripe_capacity {
            stripe.evict()?;
        }
        let slot = Arc::new(Slot::new(id.clone(), node.clone()));
        stripe.slots.insert_unique(hash, slot.clone(), |slot| self.hasher.hash_one(&slot.id));
        Some(slot)
    }

    /// The slots whose buckets are `wanted`. It looks at every one.
    pub(super) fn slots(&self, wanted: impl Fn(&BucketId) -> bool) -> Vec<Arc<Slot>> {
        self.pick(|slot| wanted(&slot.id))
    }

    /// The slots that are not idle.
    pub(super) fn busy_slots(&self) -> Vec<Arc<Slot>> {
        self.pick(|slot| !is_unheld(slot) || slot.state.lock().bucket.has_debt())
    }

    fn pick(&self, wanted: impl Fn(&Arc<Slot>) -> bool) -> Vec<Arc<Slot>> {
        let mut picked = Vec::new();
        for stripe in &self.stripes {
            picked.extend(stripe.0.lock().slots.iter().filter(|slot| wanted(slot)).cloned());
        }
        picked
    }
}

impl Stripe {
    /// Forgets a slot that nobody holds, that owes nothing, and that is not counting an outage's share.
    fn evict(&mut self) -> Option<()> {
        let (places, mut spared) = (self.slots.num_buckets(), 0);
        // The second turn finds those that the first one spared.
        for _ in 0..2 * places {
            self.hand = (self.hand + 1) % places;
            let Some(slot) = self.slots.get_bucket(self.hand).filter(|slot| is_unheld(slot)) else { continue };
            let mut state = slot.state.lock();
            if state.bucket.has_debt() {
                // A serverless node stops trying to write a debt at its deadline, and such debts must not fill the cache
                // for good.
                slot.rouse(state, None);
            } else if state.bucket.has_share_in_use(slot.node.store.clock.now()) {
                continue;
            } else if std::mem::take(&mut state.is_reused) && spared < MOST_SPARED {
                spared += 1;
            } else {
                drop(state);
                return self.slots.get_bucket_entry(self.hand).ok().map(|entry| drop(entry.remove()));
            }
        }
        None
    }
}

/// Whether no request, lease or task holds the slot. Under the stripe's lock none can come to.
fn is_unheld(slot: &Arc<Slot>) -> bool {
    Arc::strong_count(slot) == 1
}
