use crate::ledger::time::{MILLI, Nanos, SECOND};

// How far ahead a node plans. `docs/guarantees.md` states these.

/// A purse keeps a hold of refill out of other nodes' reach, so that is a small part of the burst.
pub(crate) const HOLDS_IN_A_WINDOW: i64 = 10;
/// It is also how long other nodes may go without a busy node's refunds and debts.
pub(crate) const LONGEST_HOLD: Nanos = 500 * MILLI;
/// On a slow table a shorter hold would be over before the next prefetch had come.
pub(crate) const HOLD_ROUND_TRIPS: i64 = 4;
/// Even then, a purse must leave most of the burst to others.
pub(crate) const SLOW_HOLDS_IN_A_WINDOW: i64 = 3;
/// A prefetch starts early enough to be tried twice.
pub(crate) const LEAD_ROUND_TRIPS: i64 = 2;

// Prefetching.

/// A prefetch for fewer saves no write.
pub(crate) const FEWEST_PREFETCHED_REQUESTS: f32 = 2.0;
/// One burst in half a hold must not pass for demand that lasts.
pub(crate) const MOST_DEMAND_OVER_QUIETER_HALF: f32 = 4.0;
/// This part of what remains harms nobody, and lets a slow limit or a quota be prefetched beside a fast one.
pub(crate) const HARMLESS_PARTS: i128 = 1_000;
/// In a bucket that is under half full, each node claims for this part of the time left, so purses never hold it all.
pub(crate) const PREFETCH_PARTS: f64 = 4.0;

// Guessing a claim's form.

/// The odds of a busy shard follow about this many replies.
pub(crate) const BUSY_SAMPLES: f32 = 4.0;
/// Below this share of wrong guesses, padding is not worth the burst that it holds back.
pub(crate) const WRONG_GUESSES_TO_PAD: f64 = 0.15;
/// Padding must cut them by this factor, since the model of them is rough.
pub(crate) const PADDING_GAIN: f64 = 1.5;

// A tenant over its limit.

/// This many refusals in a row are a flood. Fewer are a client that overshot, and is owed an exact answer.
pub(crate) const FLOOD_REFUSALS: u8 = 4;
/// A client that obeys `Retry-After` waits at least this long, so its refusals are never in a row.
pub(crate) const FLOOD_GAP: Nanos = SECOND;
/// Inside its limit a tenant may meet a few nearly empty shards in a row by chance.
pub(crate) const FLOOD_NEAR_EMPTY_SHARDS: u8 = 6;
/// After a refusal, chance is no longer the likely cause.
pub(crate) const FLOOD_NEAR_EMPTY_SHARDS_AFTER_REFUSAL: u8 = 2;
/// The guarantees let a refund or a reset go unseen for this long.
pub(crate) const LONGEST_PAUSE: Nanos = SECOND;
/// What builds up on the shards during a pause is kept from the tenant, so it stays a small part of the window.
pub(crate) const SHARDED_PLENTIES_IN_A_WINDOW: i64 = 5;
/// How long after a refusal a node reads before it writes, since a failed write is billed and heats the partition.
pub(crate) const READS_FIRST_FOR: Nanos = 60 * SECOND;

// Finding room among shards.

/// The shards that a request tries one by one before the node refuses it or reads them all.
pub(crate) const SHARDS_TRIED: u16 = 3;
/// How long after a refusal a node trusts a few shards to speak for all.
pub(crate) const SAMPLES_FOR: Nanos = 10 * SECOND;
/// `Retry-After` cannot say less, so a cost that one shard will hold by then is not gathered from several.
pub(crate) const LONGEST_WAIT_FOR_ONE_SHARD: Nanos = SECOND;
/// Long enough for a rival to finish gathering.
pub(crate) const STAND_BACK_ROUND_TRIPS: i64 = 2;
/// A debt is spread so that no shard takes more than this part of its capacity, and is shut while others are full.
pub(crate) const DEBT_PARTS_OF_A_SHARD: i128 = 4;

// The number of shards. Heat is a share of a partition's writes.

/// A shard splits here, which leaves room for its neighbours and for the reshard.
pub(crate) const SPLIT_HEAT: f64 = 1.0 / 2.0;
/// Far enough below that for uneven shards not to split again.
pub(crate) const HEAT_AFTER_SPLIT: f64 = 1.0 / 3.0;
/// Below this a shard is calm.
pub(crate) const CALM_HEAT: f64 = 1.0 / 8.0;
/// A merge leaves room for the traffic to double.
pub(crate) const HEAT_AFTER_MERGE: f64 = 1.0 / 4.0;
/// Traffic that comes in waves should not reshard for each.
pub(crate) const CALM_BEFORE_MERGE: Nanos = 60 * SECOND;
/// With fewer units of a burst on each shard, most requests would have to gather.
pub(crate) const FEWEST_UNITS_A_SHARD: u64 = 20;
/// Nodes that disagree about the cap on shards undo each other no faster than this.
pub(crate) const SHORTEST_EPOCH_OVER_CAP: Nanos = 10 * SECOND;
/// How long writes are counted before the count starts again. DynamoDB throttles by the second.
pub(crate) const HEAT_SAMPLE: Nanos = SECOND;
/// A few writes that arrive together are no rate.
pub(crate) const SHORTEST_HEAT_SAMPLE: Nanos = 50 * MILLI;
/// Nor are fewer than this, however long they took.
pub(crate) const FEWEST_WRITES_FOR_A_RATE: u64 = 4;
/// While some nodes still claim under an old burst, raises are repeated no faster than this for each shard.
pub(crate) const RAISE_SPACING: Nanos = 250 * MILLI;
/// The failed writes after which a claim stops guarding a raise, which only keeps room for the tenant.
pub(crate) const GUARDED_TRIES: u32 = 2;

// Waiting for another node's reshard.

/// A reshard takes a few round trips, and more if it is retried. After this many, its node has probably died.
pub(crate) const RESHARD_ROUND_TRIPS: i64 = 20;
/// A fast table must not make a short stall look like a death.
pub(crate) const SHORTEST_RESHARD_WAIT: Nanos = 250 * MILLI;
/// The rest of a deadline is for finishing the reshard, and then for the claim.
pub(crate) const RESHARD_WAITS_IN_A_DEADLINE: i64 = 3;
/// The wait between reads of a sealed shard starts at a round trip, or this if that is more, and doubles.
pub(crate) const SHORTEST_SEAL_POLL: Nanos = 2 * MILLI;
/// By then the wait is about as long as the reshard may take.
pub(crate) const SEAL_POLL_DOUBLINGS: u8 = 4;

// What a bucket remembers.

/// A limit that requests have not named for this long, while they named others, has probably been replaced.
pub(crate) const ACCOUNT_LIFE: Nanos = 10 * SECOND;
/// A bucket stays in the cache for this long after using a local share, or its tenant would get a second one.
pub(crate) const LOCAL_SHARE_LIFE: Nanos = 60 * SECOND;
