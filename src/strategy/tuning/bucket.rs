//! The numbers of one bucket: its claims, shards and pauses.

use super::fraction::Fraction;
use crate::ledger::time::{MILLI, Nanos, SECOND};
use crate::strategy::Backoff;

// How far ahead a node plans. `docs/guarantees.md` states these.

/// By default a busy tenant can spend four fifths of its burst at once, and the rest may be in purses.
pub(crate) const CLAIM_AHEAD: Fraction = Fraction(1, 5);
/// A sweep takes this part of that. The rest is for what other claims stack on top.
pub(crate) const FAR_PART: Fraction = Fraction(3, 4);
/// A longer window is planned like this one, since a node sees other nodes' debts only when it claims.
pub(crate) const LONGEST_PLANNED_WINDOW: Nanos = 60 * SECOND;
/// Planning far is not worth the burst that it holds back unless it halves the writes.
pub(crate) const FEWEST_FAR_REACHES: i64 = 2;
/// A hold is this part of what may be claimed ahead, which leaves room for its lead and for other nodes.
pub(crate) const HOLD_PART: Fraction = Fraction(1, 2);
/// It is also how long other nodes may go without a busy node's large refunds and debts.
pub(crate) const LONGEST_HOLD: Nanos = 500 * MILLI;
/// On a slow table a shorter hold would be over before the next prefetch had come.
pub(crate) const HOLD_ROUND_TRIPS: i64 = 4;
/// Even then, a purse must leave most of the burst to others.
pub(crate) const SLOW_HOLD_PART: Fraction = Fraction(5, 3);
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
/// It does so only while the fleet spends at most this many times the refill,
pub(crate) const STEADY_PACE: Fraction = Fraction(3, 2);
/// measured over enough holds to take in every node's prefetch,
pub(crate) const PACE_HOLDS: i64 = 2;
/// and over few enough that a calm spell does not hide a rush.
pub(crate) const LONGEST_PACE_HOLDS: i64 = 8;

// Planning far ahead.

/// Steady demand is averaged over about this long, which takes in a few requests of a slow tenant on each node.
pub(crate) const STEADY_MEMORY: Nanos = 30 * SECOND;
/// After this long with no request a tenant is idle, and is owed its whole burst.
pub(crate) const IDLE_TIME: Nanos = 20 * SECOND;
/// Traffic is steady once it has gone on for this part of the far horizon. A burst from idle is over sooner.
pub(crate) const STEADY_PART: Fraction = Fraction(1, 3);
/// Units that do not lapse are claimed for this part of the room that may be claimed ahead: what a sweep leaves of it.
pub(crate) const PORTION_PART: Fraction = Fraction(1, 4);
/// Real traffic comes in bursts, and spare units of a quota cost no write until the node falls idle.
pub(crate) const QUOTA_MARGIN: f32 = 4.0;
/// And a slow tenant's next requests may be larger than its last.
pub(crate) const QUOTA_SPARE_REQUESTS: f32 = 4.0;
/// A rate's old slices last into a late prefetch, and a quota's would run out before it. So a near prefetch of a quota
/// takes this many more holds of demand.
pub(crate) const QUOTA_SPARE_HOLDS: f32 = 1.0;
/// A refund of over half a request comes of a poor estimate. Kept on every node, such refunds would hold back far more
/// of the burst than the tenant uses.
pub(crate) const MOST_KEPT_REFUND: f32 = 0.5;
/// Only a request starts a prefetch, so a purse is renewed when about this many more will come before it expires,
pub(crate) const FAR_LEAD_REQUESTS: f32 = 2.0;
/// but only in this last part of its life. Earlier would add as many writes as it saves waits.
pub(crate) const FAR_LEAD_PART: Fraction = Fraction(1, 8);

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
pub(crate) const LONGEST_FLOOD_PAUSE: Nanos = SECOND;
/// What builds up on the shards during a pause is kept from the tenant, so it stays a small part of the window.
pub(crate) const SHARDED_PAUSES_IN_A_WINDOW: i64 = 5;
/// How long after a refusal a node reads before it writes, since a failed write is billed, and takes what room it
/// finds.
pub(crate) const OVER_LIMIT_FOR: Nanos = 60 * SECOND;

// Finding room among shards.

/// The shards that a request tries one by one before the node refuses it or reads them all.
pub(crate) const SHARDS_TRIED: u16 = 3;
/// A quota's last units have been paid for, and do not refill, so a request goes round the shards this often for them.
pub(crate) const QUOTA_RACE_ROUNDS: u16 = 6;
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
/// A hot shard's split falls to one writer in this many, as a share of a partition's writes: 50 ms of them at most.
pub(crate) const WRITES_BETWEEN_SPLITTERS: f64 = 1.0 / 40.0;
/// Far enough below that for uneven shards not to split again.
pub(crate) const HEAT_AFTER_SPLIT: f64 = 1.0 / 3.0;
/// Below this a shard is calm.
pub(crate) const CALM_HEAT: f64 = 1.0 / 8.0;
/// A merge leaves room for the traffic to double.
pub(crate) const HEAT_AFTER_MERGE: f64 = 1.0 / 4.0;
/// Traffic that comes in waves should not reshard for each.
pub(crate) const CALM_BEFORE_MERGE: Nanos = 60 * SECOND;
/// One split doubles the shards at most this often, since a short sample can mislead.
pub(crate) const LARGEST_SPLIT: u8 = 3;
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
pub(crate) const GUARDED_TRIES: u16 = 2;

// Waiting for another node's reshard.

/// A reshard takes a few round trips, and more if it is retried. After this many, its node has probably died.
pub(crate) const RESHARD_ROUND_TRIPS: i64 = 20;
/// A fast table must not make a short stall look like a death.
pub(crate) const SHORTEST_RESHARD_WAIT: Nanos = 250 * MILLI;
/// The rest of a deadline is for finishing the reshard, and then for the claim.
pub(crate) const RESHARD_WAITS_IN_A_DEADLINE: i64 = 3;
/// A sealed shard is read again after a round trip, but an emulator's may be zero.
pub(crate) const SHORTEST_SEAL_POLL: Nanos = 2 * MILLI;
/// That wait doubles this often, so that a large fleet does not use up the reads of shard 0.
pub(crate) const SEAL_POLL_DOUBLINGS: u8 = 4;

// What a bucket remembers.

/// A limit that requests have not named for this long, while they named others, has probably been replaced.
pub(crate) const ACCOUNT_LIFE: Nanos = 10 * SECOND;
/// A bucket stays in the cache for this long after using a local share, or its tenant would get a second one.
pub(crate) const LOCAL_SHARE_LIFE: Nanos = 60 * SECOND;

// A bucket whose calls are throttled or fail.

/// A light bucket is probably a neighbour of the cause, and soon tries again.
pub(crate) const THROTTLE_BACKOFF: Backoff = Backoff { first: 10 * MILLI, longest: 40 * MILLI };
/// After this many throttles in a row it hurries. A full table serves whoever asks next, so others would overtake it.
pub(crate) const THROTTLES_TO_HURRY: u8 = 10;
/// About a round trip. The node's budget for retries caps what that costs.
pub(crate) const HURRY_BACKOFF: Backoff = Backoff { first: 4 * MILLI, longest: 4 * MILLI };
/// From this share of a partition's writes a bucket is taken to cause the throttling that it meets.
pub(crate) const HEAVY_HEAT: f64 = 1.0 / 4.0;
/// That share halves with each throttle, this often, since far less fills a small table than fills a partition.
pub(crate) const HEAVY_HEAT_HALVINGS: u8 = 4;
/// How long a heavy bucket refuses its own requests, so that its neighbours get the table.
pub(crate) const SHED_BACKOFF: Backoff = Backoff { first: 125 * MILLI, longest: 8 * SECOND };
/// Serverless nodes are many, and each serves little. After a short pause they would all be back at once.
pub(crate) const SERVERLESS_SHED_BACKOFF: Backoff = Backoff { first: 2 * SECOND, ..SHED_BACKOFF };
/// One doubling is forgiven for each time that this passes with no throttle.
pub(crate) const STRIKE_LIFE: Nanos = 4 * SECOND;
/// More strikes would lengthen no pause, and only take longer to be forgiven.
pub(crate) const MOST_STRIKES: u8 = 7;
/// A split usually cures a hot partition, so a bucket that can still split gets this many quick retries first.
pub(crate) const STRIKES_WHILE_SPLITTING: u8 = 3;
/// A bucket of one item has no other way out, so its requests wait for most of a default deadline,
pub(crate) const STRIKES_BEFORE_FIRST_SPLIT: u8 = 7;
/// and leave the partition to the writes of the split meanwhile.
pub(crate) const SPLIT_BACKOFF: Backoff = Backoff { first: 20 * MILLI, longest: 160 * MILLI };
/// Claims that pay off one detour to another shard, so a bucket still sheds once a fifth of its writes are throttled.
pub(crate) const DETOUR_COST: u8 = 4;
/// Enough that a run of bad luck among many shards does not pass for that.
pub(crate) const DETOURS_ON_CREDIT: u8 = 5;
/// A settlement goes on being retried for as long as the node lives, so its retries must thin out.
pub(crate) const FAILURE_BACKOFF: Backoff = Backoff { first: 4 * MILLI, longest: SECOND };
/// Whoever has a deadline sits out no more of a backoff than this.
pub(crate) const LONGEST_AWAITED_BACKOFF: Nanos = 100 * MILLI;
