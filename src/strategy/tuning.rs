//! Every number that was chosen by measuring or by judgement, with its reason. No value of any lets two nodes
//! spend one unit. Those of holds and clocks set the size of allowances that `docs/guarantees.md` states.

use std::time::Duration;

use super::Backoff;
use crate::ledger::time::{MILLI, Nanos, SECOND};

/// A numerator and a denominator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction(i64, i64);

impl Fraction {
    pub(crate) const fn of(self, whole: i64) -> i64 {
        whole.saturating_mul(self.0) / self.1
    }

    /// To the nearest thousandth.
    pub(crate) fn from_share(share: f64) -> Self {
        Self((share * 1_000.0).round() as i64, 1_000)
    }

    pub(crate) const fn is_zero(self) -> bool {
        self.0 == 0
    }
}

// One call.

/// A guess at DynamoDB within a region, until a reply has been timed.
pub(crate) const FIRST_ROUND_TRIP: Nanos = 5 * MILLI;
/// How far each reply moves the estimate of the round trip: enough to follow a slow table within a few calls.
pub(crate) const ROUND_TRIP_GAIN: Fraction = Fraction(1, 4);
/// A call that takes this many round trips is more likely lost than slow.
pub(crate) const PATIENCE_ROUND_TRIPS: i64 = 8;
/// A hanging call must not hold its bucket up for long after a fault. A slower table is found out by a probe.
pub(crate) const LONGEST_PATIENCE: Nanos = 2 * SECOND;
/// The least patience, as a part of the longest, before any reply: the call may have a connection to open.
pub(crate) const COLD_PATIENCE: Fraction = Fraction(2, 5);
/// The same for a write that loses units if it is given up.
pub(crate) const WRITE_PATIENCE: Fraction = Fraction(1, 4);
/// The same for a call that is safe to repeat, where giving up early only leaves more time to try again.
pub(crate) const REPEATABLE_PATIENCE: Fraction = Fraction(1, 10);
/// A call that the deadline cut off before this part of its patience says nothing about the table,
pub(crate) const TELLING_PATIENCE: Fraction = Fraction(9, 10);
/// unless it had this part of a whole deadline.
pub(crate) const TELLING_DEADLINE: Fraction = Fraction(1, 3);
/// Several tries fit in the default deadline.
pub(crate) const CALL_BACKOFF: Backoff = Backoff { first: 8 * MILLI, longest: 128 * MILLI };
/// Fetching credentials and flushing usage must not hammer what is failing, and still recover within seconds.
pub(crate) const SLOW_BACKOFF: Backoff = Backoff { first: 500 * MILLI, longest: 2 * SECOND };
/// Work in the background, such as a flush of usage or a look down a tree, must leave most of `max_calls` to requests.
pub(crate) const CALLS_AT_ONCE: usize = 16;

// The table's health.

/// One or two outage failures in a row are common on a healthy table, and not worth a probe.
pub(crate) const FAILURES_TO_PROBE: u32 = 3;
/// This many outage failures in a row cut off a bucket, or the table if a probe is among them.
pub(crate) const FAILURES_TO_CUT_OFF: u32 = 5;
/// How often what is cut off is tried again, which is how soon it recovers.
pub(crate) const PROBE_INTERVAL: Nanos = 500 * MILLI;
/// Calls that come this soon after a probe began wait for it. They are most likely for the same request.
pub(crate) const PROBE_COMPANY: Nanos = 15 * MILLI;
/// After this long with no probe, the outage may be long over. Every call then waits for the next one.
pub(crate) const STALE_PROBE: Nanos = 2 * SECOND;
/// A request to a new bucket is taken on if this many turns in the queue fit its deadline: a read, a claim, and a spare.
pub(crate) const NEW_BUCKET_CALLS: i64 = 3;
/// A known bucket is allowed a longer queue, so that new ones are turned away first.
pub(crate) const KNOWN_BUCKET_CALLS: i64 = 2;
/// After this many steps in a row that achieve nothing, a bucket may be going round in a circle,
pub(crate) const FRUITLESS_STEPS: u32 = 16;
/// so each further one waits this long.
pub(crate) const FRUITLESS_PAUSE: Nanos = 10 * MILLI;

// Retries after throttling, in thousandths of a retry.

/// Enough for a brief throttle of every bucket that a node has in use.
pub(crate) const RETRY_BUDGET: i64 = 100_000;
/// Retries then add at most a quarter to the load that a full table serves.
pub(crate) const EARNED_BY_AN_ANSWER: i64 = 250;
/// What a node that gets no answer at all may still spend.
pub(crate) const EARNED_IN_A_SECOND: i64 = 10_000;
/// A bucket's first few retries come before the later ones of others of its rank.
pub(crate) const EARLY_RETRIES: u8 = 3;
/// What a known bucket's later retries leave for the early ones.
pub(crate) const KNOWN_LATE_RESERVE: i64 = 20_000;
/// What a new bucket's early retries leave for known buckets.
pub(crate) const NEW_EARLY_RESERVE: i64 = 40_000;
/// What its later ones leave.
pub(crate) const NEW_LATE_RESERVE: i64 = 50_000;
/// Below this, new buckets that hurt known ones are not tried at all
pub(crate) const NEWCOMERS_RESERVE: i64 = 60_000;
/// for this long after one of them was throttled.
pub(crate) const NEWCOMERS_PAUSE: Nanos = 100 * MILLI;
/// How long a known bucket counts as hurt after it has gone from being served to being throttled.
pub(crate) const HURT_TIME: Nanos = SECOND;
/// The share of first requests is averaged over about this many, so that a few new keys are not a crowd.
pub(crate) const REQUESTS_AVERAGED: i32 = 32;

// One acquire.

/// The part of the time left that a step may use when another must follow: a read, a reshard, a shadow limit.
pub(crate) const STEP_TIME: Fraction = Fraction(1, 2);
/// A rival needs a round trip to be refused and one to give back, before a cascade asks again.
pub(crate) const CASCADE_PAUSE_ROUND_TRIPS: i64 = 3;
/// A cascade asks again only with this many such pauses left, so that a refusal does not become a timeout.
pub(crate) const CASCADE_PAUSES_LEFT: i64 = 3;
/// A charge that has been refused a quota's last units this often leaves them to the others, and has its balance pay it all.
pub(crate) const MOST_FALLBACK_TRIES: u32 = 4;
/// A refund or a raised limit can end a wait for room early, so a long one is slept in this many parts,
pub(crate) const WAIT_PARTS: u32 = 8;
/// but a bucket refuses from memory for this long anyway.
pub(crate) const SHORTEST_WAIT_PART: Duration = Duration::from_secs(1);

// Sharing a node's caps.

/// An entity may hold one in this many free places for waiters, so any number of floods leave some for others.
pub(crate) const ENTITY_PLACES_DIVISOR: usize = 3;
/// One place in this many is only for buckets that the node knows, since new keys may be invented.
pub(crate) const KNOWN_PLACES_DIVISOR: usize = 64;
/// One place in this many is kept from those who wait for room, which can take hours.
pub(crate) const UNLINED_PLACES_DIVISOR: usize = 4;
/// While calls hang, an entity may keep one in this many of `max_calls` busy,
pub(crate) const ENTITY_CALLS_DIVISOR: usize = 4;
/// or this many, which an ordinary tenant stays under.
pub(crate) const FEWEST_ENTITY_CALLS: usize = 32;
/// A bucket that waits to give units back cannot be evicted, so past one in this many of `max_buckets` none waits long.
pub(crate) const CROWDED_DIVISOR: usize = 2;
/// An eviction passes over this many slots that were used again, so that one-off keys go first at a bounded cost.
pub(crate) const MOST_SPARED_SLOTS: usize = 64;

// Stored policies.

/// The age, as a part of the cache time, at which a config is read ahead of need. It leaves time for several tries.
pub(crate) const REFRESH_AGE: Fraction = Fraction(3, 4);
/// A busy bucket must not start a refresh with each request.
pub(crate) const REFRESH_INTERVAL: Nanos = SECOND;
/// How long old config stands in after a failed read: long enough for the next refresh to renew that.
pub(crate) const STAND_IN_TIME: Nanos = 2 * REFRESH_INTERVAL;
/// The age at which config that stands in is read again, so that the read can end before it does.
pub(crate) const STAND_IN_REFRESH_AGE: Nanos = REFRESH_INTERVAL / 2;
/// Config that expired longer ago than this was not in use when the failures began, and may be of any age.
pub(crate) const LONGEST_STAND_IN_GAP: Nanos = 60 * SECOND;
/// A config is as old as its oldest part, so a part is shared between buckets only for this much of the cache time.
pub(crate) const SHARED_POLICY_AGE: Fraction = Fraction(1, 8);

// Operators' changes.

/// A node with traffic reads the notes of changes again when they are this old,
pub(crate) const NOTES_REFRESH_AGE: Nanos = SECOND;
/// and a request waits for that if they are this old. The rest of the promised 2 s is for the reads.
pub(crate) const NOTES_LIFE: Nanos = 1500 * MILLI;
/// A change can be missing from a cheap read for about a second, and its operator's clock may be off by a few more.
pub(crate) const RECENT_CHANGE: Nanos = 5 * SECOND;

// Credentials and clocks.

/// STS, SSO and credential processes can take seconds, and one that hangs must not block the next fetch for good.
pub(crate) const LONGEST_FETCH: Duration = Duration::from_secs(15);
/// How long before they expire credentials are fetched again, and how often those that name no expiry are.
pub(crate) const CREDENTIALS_MARGIN: Duration = Duration::from_secs(300);
/// A source may hand out the same credentials until shortly before they expire, so they are kept for this much of that.
pub(crate) const CREDENTIALS_LEAST_USE: Fraction = Fraction(1, 2);
/// With no request to serve, credentials that are about to expire are not worth fetching more often.
pub(crate) const SHORTEST_FETCH_TIMER: Duration = Duration::from_secs(10);
/// A node that has made no call for this long lets its credentials expire.
pub(crate) const LONGEST_IDLE: Duration = Duration::from_secs(86_400);
/// A reply's date is in whole seconds, so a skew that is certainly above this is about 2 s.
pub(crate) const SKEW_TOLERANCE: Nanos = 1500 * MILLI;
/// The wall clock has jumped if it has moved by this much against the monotonic one. Less is within that tolerance.
pub(crate) const CLOCK_JUMP: Nanos = SECOND;
/// The most that two clocks can differ while both pass the check against the table's.
pub(crate) const MOST_LEAD: Nanos = 5 * SECOND;
/// A lead fades by one part in `2^this` of the time that passes, so a fleet returns to true time with no jump.
pub(crate) const LEAD_FADE: u32 = 8;

// Usage.

/// After this many failures in a row a flush leaves the rest for the next.
pub(crate) const USAGE_FAILURES_TO_STOP: usize = 4;
/// On a serverless node, a flood of refusals must not cost a write for each.
pub(crate) const USAGE_SPACING: Nanos = SECOND;
/// A flush starts early when the meter is this full, which leaves room to count while it runs.
pub(crate) const USAGE_EARLY_FLUSH_DIVISOR: usize = 2;

// Starting, stopping and operating.

/// For a warm-up or a step of an operator's. No request waits for those, so it is far above a deadline.
pub(crate) const OPERATOR_PATIENCE: Duration = Duration::from_secs(30);
/// The least for one of their calls. A scan's page is far slower than a claim, and so is a process's first call.
pub(crate) const OPERATOR_DEADLINE: Duration = Duration::from_secs(10);
/// One part in this many of a shutdown's deadline is kept for its writes, whatever its first read shows.
pub(crate) const SHUTDOWN_WRITES_DIVISOR: u32 = 4;
/// Changes that collided spread out over a few transactions' time,
pub(crate) const CHANGE_BACKOFF: Backoff = Backoff { first: 16 * MILLI, longest: 512 * MILLI };
/// and after this many tries other changes are taken to be in the way for good.
pub(crate) const MOST_CHANGE_ROUNDS: u32 = 32;
/// A manifest's changes are transactions, which must leave a small table's throughput to requests.
pub(crate) const CHANGES_AT_ONCE: usize = 8;
/// An import writes this many rows at once at first, which is one or two transactions,
pub(crate) const FIRST_IMPORT_WAVE: usize = 24;
/// adds this many after each wave that went through at the first try,
pub(crate) const IMPORT_WAVE_GROWTH: usize = 8;
/// and stops here, at about as many transactions as a manifest has under way.
pub(crate) const LARGEST_IMPORT_WAVE: usize = 192;
/// One of its transactions takes up to 200 write units, which a table that has just throttled needs time to gain.
pub(crate) const IMPORT_BACKOFF: Backoff = Backoff { first: 250 * MILLI, longest: 4 * SECOND };
/// Entities that an operator reads at once. Each has two items, so this is eight calls.
pub(crate) const ENTITIES_AT_ONCE: usize = 400;
/// A look for misspelt names comes before a change that may be urgent, so it reads no more pages of a megabyte than this.
pub(crate) const SAMPLE_PAGES: usize = 4;
/// An entity's usage takes 32 queries. For more entities than this, one scan is likely to be quicker.
pub(crate) const MOST_ENTITIES_QUERIED: usize = 100;
/// DynamoDB makes a table within a minute or two.
pub(crate) const LONGEST_SET_UP: Duration = Duration::from_secs(300);
/// An emulated table is ready at once, and a real one is not worth asking about often.
pub(crate) const SET_UP_BACKOFF: Backoff = Backoff { first: 5 * MILLI, longest: 2 * SECOND };
/// Waiting for a table to become active, or for a turn to ask about it, is normal. This many failures in a row are not.
pub(crate) const MOST_SET_UP_FAILURES: u32 = 8;
/// A fault that every request meets must not flood the log.
pub(crate) const LOG_INTERVAL: Duration = Duration::from_secs(10);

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
/// A refund of over half a request comes of a poor estimate. Kept on every node, such refunds would hold back far more of
/// the burst than the tenant uses.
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
/// How long after a refusal a node reads before it writes, since a failed write is billed, and takes what room it finds.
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
pub(crate) const GUARDED_TRIES: u32 = 2;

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

// Permits.

/// A holding is renewed with this long still to go, which leaves time to ride out an outage of that length.
pub(crate) const RENEWAL_LEAD: Nanos = 22 * SECOND;
/// A renewal that hangs must not keep a node from telling its leases in time.
pub(crate) const LONGEST_PERMIT_CALL: Duration = Duration::from_secs(3);
/// A node keeps spare permits only while at most this part of the limit is taken,
pub(crate) const ROOMY_DIVISOR: u64 = 2;
/// and until it has had no request for this long. Real tenants send a node about one a second.
pub(crate) const SPARE_LIFE: Nanos = 5 * SECOND;
/// A moving mean spans about this many requests.
pub(crate) const PERMIT_SAMPLES: Nanos = 8;
/// After a refusal, a node takes the tenant to be at its limit for this long.
pub(crate) const CONTENDED_FOR: Nanos = SECOND;
/// It is then flooded if its requests are at most this many round trips apart, which is what moving a permit takes.
pub(crate) const FLOOD_GAP_ROUND_TRIPS: Nanos = 3;
/// A flooded node keeps a freed permit for this many gaps between its requests,
pub(crate) const LINGER_GAPS: Nanos = 4;
/// and at most this long.
pub(crate) const LONGEST_LINGER: Nanos = 200 * MILLI;
/// Before a first refusal it looks again after this many round trips. The client may have just read the end of a response from
/// another node, whose release is on its way.
pub(crate) const SECOND_LOOK_ROUND_TRIPS: Nanos = 2;
/// A request that has lost this many races for a permit is refused.
pub(crate) const MOST_PERMIT_RACES: u8 = 8;

/// A flooded node reads this often in the length of a lease, so that permits idle for little of their time,
pub(crate) const PAUSES_IN_A_LEASE: Nanos = 25;
/// within these bounds.
pub(crate) const SHORTEST_FULL_PAUSE: Nanos = 20 * MILLI;
pub(crate) const LONGEST_FULL_PAUSE: Nanos = 250 * MILLI;
/// The first charge that waits for a permit asks this often. One that its own node frees wakes it at once.
pub(crate) const PERMIT_POLL: Nanos = 50 * MILLI;
/// So a node with waiters stands back this often,
pub(crate) const TURN_TIME: Nanos = 2 * SECOND;
/// for one poll and this many round trips.
pub(crate) const GIVE_WAY_ROUND_TRIPS: Nanos = 3;
/// A lease that waits to hear of a lost permit looks this often, in case its machine has been suspended.
pub(crate) const LOSS_CHECK_INTERVAL: Nanos = SECOND;
/// The bounds of `Retry-After`. No node knows when a lease will end.
pub(crate) const SHORTEST_PERMIT_WAIT: Nanos = SECOND;
pub(crate) const LONGEST_PERMIT_WAIT: Nanos = 30 * SECOND;
