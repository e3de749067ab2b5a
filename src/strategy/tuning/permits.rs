//! The numbers of limits on concurrency.

use std::time::Duration;

use crate::ledger::time::{MILLI, Nanos, SECOND};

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
/// Before a first refusal it looks again after this many round trips. The client may have just read the end of a
/// response from another node, whose release is on its way.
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
