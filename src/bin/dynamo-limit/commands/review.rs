//! Warning of a change that is valid, and probably not what was meant.

use anyhow::Result;
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Admin, Manifest};

use crate::console::Console;

/// A manifest for a change by hand, which is only ever reviewed.
pub(super) fn by_hand() -> Manifest {
    Manifest::new("by hand")
}

pub(super) async fn review(manifest: &Manifest, admin: &Admin, console: &Console) -> Result<()> {
    match admin.review(manifest).await {
        Ok(warnings) => console.warn(warnings),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error.into()),
        // The change itself needs no scan, and may still be allowed.
        Err(error) => console.warn([format!("names and units were not checked: {error}")]),
    }
    Ok(())
}
