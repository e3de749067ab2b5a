//! Changes that are made once for each operation id.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tower_dynamo_limit::{Error, ErrorKind};

use crate::output::Report;

#[derive(Debug, Args)]
pub(super) struct Once {
    /// Makes the command safe to repeat: it is done once for each id, such as a ticket's [default: random]
    #[arg(long, value_name = "ID")]
    operation_id: Option<String>,
}

impl Once {
    pub(super) fn id(self) -> String {
        self.operation_id.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)))
    }
}

/// Says `done` if this was the call that made the change.
pub(super) fn report(id: &str, result: Result<bool, Error>, done: &str) -> Result<Report> {
    let is_new = result.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => {
            anyhow::Error::new(error).context(format!("it may have been done, so retry with --operation-id {id}"))
        }
        _ => error.into(),
    })?;
    let headline = match is_new {
        true => format!("{done} (operation {id:?})."),
        false => format!("Operation {id:?} was already done, so nothing changed."),
    };
    Ok(Report::new(json!({"operation_id": id, "changed": is_new}), [headline]))
}
