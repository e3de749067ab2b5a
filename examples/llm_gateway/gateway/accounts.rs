//! The gateway's price list, and its customers with their keys.

use std::time::Duration;

use tower_dynamo_limit::admin::{Admin, EntityFields, Scope};
use tower_dynamo_limit::{Charge, Error, Limit};

/// The balance that holds the tokens a customer has bought.
pub(super) const CREDITS: &str = "credits";

/// Each tier's name, its requests a minute for each model, and for all models together its requests at once and its
/// tokens a month.
const TIERS: [(&str, u64, u64, u64); 2] = [("free", 5, 1, 1_000), ("pro", 60, 8, 1_000_000)];
/// Each customer's id, tier and billing day.
const CUSTOMERS: [(&str, &str, u32); 2] = [("acme", "pro", 15), ("globex", "free", 3)];
/// Each key's secret, entity and customer. A real gateway stores only the hash of a secret.
const KEYS: [(&str, &str, &str); 3] =
    [("sk-alice", "acme/alice", "acme"), ("sk-bob", "acme/bob", "acme"), ("sk-carol", "globex/carol", "globex")];

/// What one key may use of one model, whatever the tier.
pub(super) fn key_limits() -> [Limit; 2] {
    [Limit::per_minute("rpm", 6).unit("requests"), Limit::per_minute("tpm", 2_000).unit("tokens")]
}

/// What a deploy and then sign-up do. A key's customer is charged with it, for the limits of the customer's tier.
pub(super) async fn register(admin: &Admin) -> Result<(), Error> {
    for (tier, requests, streams, tokens) in TIERS {
        let rate = Limit::per_minute("org-rpm", requests).unit("requests");
        let budget = Limit::monthly_quota("plan", tokens).unit("tokens").pooled().fallback(CREDITS).alert_at(80);
        let streams = Limit::concurrent("streams", streams).pooled();
        admin.set_limits(Scope::tier(tier), [rate, streams, budget]).await?;
    }
    for (customer, tier, day) in CUSTOMERS {
        admin.create_entity(customer, EntityFields::new().tier(tier).billing_day(day)).await?;
    }
    for (_, key, customer) in KEYS {
        admin.create_entity(key, EntityFields::new().parent(customer)).await?;
    }
    Ok(())
}

pub(super) fn is_customer(id: &str) -> bool {
    CUSTOMERS.iter().any(|(customer, ..)| *customer == id)
}

/// Stands in for a database query. It gives the entity of the key whose secret has this hash.
pub(super) async fn find_key(hash: &str) -> Option<&'static str> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let has_hash = |secret| Charge::for_api_key(secret, "").entity() == Some(hash);
    KEYS.into_iter().find(|(secret, ..)| has_hash(*secret)).map(|(_, key, _)| key)
}
