//! The gateway's customers: one organisation with two keys. Every limit applies to each model separately.

use std::time::Duration;

use tower_dynamo_limit::admin::{EntityFields, Scope};
use tower_dynamo_limit::{Charge, Error, Limit, RateLimiter};

const ORGANISATION: &str = "acme";
/// Each key's secret and its entity. A real gateway stores only the hash of a secret.
const KEYS: [(&str, &str); 2] = [("sk-alice", "acme/alice"), ("sk-bob", "acme/bob")];

pub(super) fn key_limits() -> [Limit; 2] {
    [Limit::per_minute("rpm", 6).burst(3).unit("requests"), Limit::per_minute("tpm", 2_000).unit("tokens")]
}

/// What sign-up does. A key's parent is charged with it, for the limits that are stored on the parent.
pub(super) async fn register(limiter: &RateLimiter) -> Result<(), Error> {
    let admin = limiter.admin();
    let limits = [
        Limit::per_minute("org-rpm", 10).burst(5).unit("requests"),
        Limit::per_minute("org-tpm", 3_000).unit("tokens"),
        Limit::monthly_quota("plan", 1_000_000).unit("tokens"),
    ];
    admin.create_entity(ORGANISATION, EntityFields::new()).await?;
    admin.set_limits(Scope::entity(ORGANISATION), limits).await?;
    for (_, key) in KEYS {
        admin.create_entity(key, EntityFields::new().parent(ORGANISATION)).await?;
    }
    Ok(())
}

/// Stands in for a database query. It gives the entity of the key whose secret has this hash.
pub(super) async fn find_key(hash: &str) -> Option<&'static str> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let has_hash = |secret| Charge::for_api_key(secret, "").entity() == Some(hash);
    KEYS.into_iter().find(|(secret, _)| has_hash(*secret)).map(|(_, key)| key)
}
