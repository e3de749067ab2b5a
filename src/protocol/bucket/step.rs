//! What a bucket asks to have done.

use crate::ledger::time::Nanos;
use crate::ledger::{ByTimeline, Claim, Credit, Image, Shard};

#[derive(Debug)]
pub(crate) enum Step {
    /// There is nothing to do until the next request.
    Rest,
    /// There is nothing to do for this long, unless a request comes.
    Sleep(Nanos),
    Read {
        shards: Vec<Shard>,
        consistent: bool,
    },
    /// They can go at once.
    Claim(Vec<Claim>),
    Credit(Credit),
    /// Move from `epoch` to a new one. See [`Seal`](crate::ledger::Seal).
    Reshard {
        epoch: u64,
        shift: u8,
        amounts: ByTimeline<u64>,
    },
    /// Finish the reshard that another node began on this shard 0.
    Finish(Box<Image>),
}
