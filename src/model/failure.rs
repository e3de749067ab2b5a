//! Why a call to the table got no usable answer.

/// What a throttled call ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Throttle {
    Partition,
    /// The table's or the account's throughput, which more shards cannot raise.
    Table,
}
