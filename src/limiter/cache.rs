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
/// How many slots an eviction looks at for one that has not been used lately, before any idle one will do.
const CHOOSY_STEPS: usize = 64;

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
    /// Indices into `entries`.
    index: HashTable<usize>,
    entries: Vec<Entry>,
    /// Where the last eviction stopped looking.
    hand: usize,
}

#[derive(Debug)]
struct Entry {
    hash: u64,
    slot: Arc<Slot>,
    /// Whether it has been used again since the hand last passed, so that one-off keys go first.
    is_used: bool,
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
        let Stripe { index, entries, .. } = &mut *stripe;
        if let Some(&position) = index.find(hash, |position| *entries[*position].slot.id == *id) {
            let entry = &mut entries[position];
            entry.is_used = true;
            return Some(entry.slot.clone());
        }
        let position = if entries.len() < self.stripe_capacity { entries.len() } else { stripe.evict()? };
        let slot = Arc::new(Slot::new(id.clone(), node.clone()));
        let Stripe { index, entries, .. } = &mut *stripe;
        let entry = Entry { hash, slot: slot.clone(), is_used: false };
        match entries.get_mut(position) {
            Some(evicted) => *evicted = entry,
            None => entries.push(entry),
        }
        index.insert_unique(hash, position, |position| entries[*position].hash);
        Some(slot)
    }

    /// The slots whose buckets are `wanted`. It looks at every one.
    pub(super) fn slots(&self, wanted: impl Fn(&BucketId) -> bool) -> Vec<Arc<Slot>> {
        self.pick(|entry| wanted(&entry.slot.id))
    }

    /// The slots that are not idle.
    pub(super) fn busy_slots(&self) -> Vec<Arc<Slot>> {
        self.pick(|entry| !entry.is_idle())
    }

    fn pick(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Slot>> {
        let mut picked = Vec::new();
        for stripe in &self.stripes {
            picked.extend(stripe.0.lock().entries.iter().filter(|entry| wanted(entry)).map(|entry| entry.slot.clone()));
        }
        picked
    }
}

impl Stripe {
    /// Takes an idle entry out of the index, and gives its position.
    fn evict(&mut self) -> Option<usize> {
        for step in 0..CHOOSY_STEPS + self.entries.len() {
            self.hand = (self.hand + 1) % self.entries.len();
            let (hand, entry) = (self.hand, &mut self.entries[self.hand]);
            let is_spared = std::mem::take(&mut entry.is_used) && step < CHOOSY_STEPS;
            if !is_spared && entry.is_idle() {
                self.index.find_entry(entry.hash, |position| *position == hand).ok()?.remove();
                return Some(hand);
            }
            entry.chase_debt();
        }
        None
    }
}

impl Entry {
    /// Whether no request, lease or task holds the slot, and it owes nothing. Under the stripe's lock that cannot
    /// change, since nobody else can reach it.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.slot) == 1 && !self.slot.state.lock().bucket.has_debt()
    }

    /// A serverless node stops trying to write a debt at its deadline, and such debts must not fill the cache for good.
    fn chase_debt(&self) {
        if Arc::strong_count(&self.slot) == 1 && !self.is_idle() {
            self.slot.rouse(self.slot.state.lock(), None);
        }
    }
}
