//! The permits of lease tokens. Each has a holding of its own, which no node renews and which expires with its token.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::table::Table;
use crate::ledger::time::Nanos;
use crate::ledger::{Holding, PermitWrite, StoredBucket};
use crate::model::Failure;
use crate::protocol::CallKind;

/// Moves the holdings of `buckets` from one expiry of their token to another, where `None` is no holding. None is made
/// to expire sooner. Says whether all are now as asked, which one that others have removed is not.
pub(crate) async fn move_holdings(
    table: &Arc<Table>,
    buckets: &[StoredBucket],
    [from, to]: [Option<Nanos>; 2],
    until: Instant,
) -> Result<bool, Failure> {
    let moves = buckets.iter().map(|bucket| move_holding(table, bucket, [from, to], until));
    Ok(try_join_all(moves).await?.into_iter().all(|is_done| is_done))
}

async fn move_holding(
    table: &Arc<Table>,
    bucket: &StoredBucket,
    expiries: [Option<Nanos>; 2],
    until: Instant,
) -> Result<bool, Failure> {
    let (Some((part, holder)), Some(stored)) = (bucket.permit, bucket.rules.first()) else { return Ok(true) };
    let [from, to] = expiries.map(|expiry| Some(Holding::of_token(holder, expiry?)));
    let limit = (stored.rule.limit.clone(), stored.rule.source);
    // The lease has its permit already, so the write needs no room.
    let mut write =
        PermitWrite { part, holder, from, to, removed: Vec::new(), capacity: None, limit, now: table.host.now() };
    loop {
        let send = || {
            let call = table.store.write_permits(&bucket.id, &write);
            table.call(CallKind::UPDATE.repeatable(), until, call, |(_, is_applied)| *is_applied)
        };
        let (image, _) = table.persist(until, send).await?;
        let found = image.holdings.into_iter().find(|holding| holding.holder == holder);
        match (found, &write.to) {
            (None, to) => return Ok(to.is_none()),
            (Some(found), Some(to)) if found.expiry >= to.expiry => return Ok(true),
            (found, _) => write.from = found,
        }
    }
}
