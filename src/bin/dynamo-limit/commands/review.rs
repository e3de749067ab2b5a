//! Warning of a change that is valid, and probably not what was meant.

use std::time::Duration;

use tokio::time::timeout;
use tower_dynamo_limit::admin::{Admin, Manifest};

use crate::console::Console;

/// The change may be urgent, and the table may be throttling for that very reason.
const PATIENCE: Duration = Duration::from_secs(5);

/// A manifest for a change by hand, which is only ever reviewed.
pub(super) fn by_hand() -> Manifest {
    Manifest::new("by hand")
}

pub(super) async fn review(manifest: &Manifest, admin: &Admin, console: &Console) {
    let cause = match timeout(PATIENCE, admin.review(manifest)).await {
        Ok(Ok(warnings)) => return console.warn(warnings),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the table was slow to answer".into(),
    };
    console.warn([format!("names and units were not checked: {cause}")]);
}
