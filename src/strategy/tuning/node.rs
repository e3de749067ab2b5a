//! The numbers of a whole node: its calls, caps, policies and clock.

use std::time::Duration;

use super::fraction::Fraction;
use crate::ledger::time::{MILLI, Nanos, SECOND};
use crate::strategy::Backoff;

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
/// A request to a new bucket is taken on if this many turns in the queue fit its deadline: a read, a claim, and a
/// spare.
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
/// A charge that has been refused a quota's last units this often leaves them to the others, and has its balance pay it
/// all.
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
/// A look for misspelt names comes before a change that may be urgent, so it reads no more pages of a megabyte than
/// this.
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
