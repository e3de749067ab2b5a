//! Tiers, calendars and expiries that a manifest declares.

use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Access, EntityFields, Manifest, Scope};

use super::shop::{Shop, parsed};
use crate::support::secs;

#[tokio::test(start_paused = true)]
async fn a_manifest_makes_what_it_declares_and_takes_it_all_away_again() {
    let shop = Shop::new(&[]).await;
    let manifest = Manifest::new("plans")
        .tier("tenant", "pro")
        .billing_day("tenant", 20)
        .limits(Scope::tier_resource("pro", "api"), parsed(&["plan=5/month pooled"]))
        .limits(Scope::entity("tenant"), parsed(&["rpm=1/min", "rpm=2/min until 2030-02-01T00:00Z"]))
        .access_until(Scope::resource("old"), Access::Disabled, shop.now() + secs(600));
    assert_eq!(shop.admin.plan(&manifest).await.unwrap(), shop.admin.apply(&manifest).await.unwrap());
    assert_eq!(shop.admin.plan(&manifest).await.unwrap(), []);
    let standing = shop.admin.status("tenant", "api").await.unwrap();
    assert_eq!((shop.left().await, standing.statuses()[1].full_in().as_secs() / 86_400), (vec![2, 5], 4));

    // An operator's raise is not the manifest's to undo.
    shop.store(Scope::entity("tenant"), &["rpm=3/min until 2030-01-16T00:00Z"]).await;
    assert_eq!(shop.admin.plan(&manifest).await.unwrap(), []);
    shop.admin.apply(&Manifest::new("plans")).await.unwrap();
    assert_eq!((shop.admin.tiers().await.unwrap(), shop.left().await), (vec![], vec![3]));
    assert_eq!(shop.admin.plan(&Manifest::new("plans")).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_manifest_that_cannot_be_applied_whole_writes_nothing() {
    let shop = Shop::new(&[]).await;
    let sound = Manifest::new("plans").limits(Scope::tier("pro"), parsed(&["1/day"]));
    shop.admin.apply(&sound).await.unwrap();
    shop.admin.create_entity("tenant", EntityFields::new().tier("pro")).await.unwrap();
    let (before, with_a_change) =
        (shop.table.items(), |manifest: Manifest| manifest.limits(Scope::system(), parsed(&["1/s"])));
    let faults = [
        (Manifest::new("plans"), ErrorKind::Conflict, "has entities on it"),
        (sound.clone().tier("other", "gold"), ErrorKind::NotFound, "does not exist"),
        (sound.clone().time_zone("other", "Paris"), ErrorKind::Invalid, "not a time zone"),
        (sound.clone().billing_day("other", 32), ErrorKind::Invalid, "day 32"),
        (sound.limits(Scope::tier("pro"), parsed(&["1/s until 2029-01-01T00:00Z"])), ErrorKind::Invalid, "in the past"),
    ];
    for (manifest, kind, cause) in faults {
        let error = shop.admin.apply(&with_a_change(manifest)).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(shop.table.items(), before);
}
