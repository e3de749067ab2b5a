//! Checking that the table can be used.

use futures_util::future::join_all;

use super::Admin;
use crate::dynamo::Probe;
use crate::model::Error;
use crate::protocol::CallKind;

/// Each probe, its name, its call, and whether an app's own credentials must pass it.
const PROBES: [(Probe, &str, &str, bool); 8] = [
    (Probe::Schema, "schema", "DescribeTable", false),
    (Probe::Ttl, "ttl", "DescribeTimeToLive", false),
    (Probe::BatchGetItem, "dynamodb:BatchGetItem", "BatchGetItem", true),
    (Probe::UpdateItem, "dynamodb:UpdateItem", "UpdateItem", true),
    (Probe::PutItem, "dynamodb:PutItem", "PutItem", true),
    (Probe::DeleteItem, "dynamodb:DeleteItem", "DeleteItem", false),
    (Probe::Query, "dynamodb:Query", "Query", false),
    (Probe::Scan, "dynamodb:Scan", "Scan", false),
];

/// The result of one of the checks of [`Admin::check_table`].
#[derive(Clone, Debug)]
pub struct TableCheck {
    name: &'static str,
    is_for_app: bool,
    error: Option<Error>,
}

impl TableCheck {
    /// What was checked: `schema`, `ttl`, or an IAM action such as `dynamodb:UpdateItem`.
    pub fn name(&self) -> &str {
        self.name
    }

    /// Whether an app's credentials must pass it. An operator's must pass them all.
    pub fn is_for_app(&self) -> bool {
        self.is_for_app
    }

    /// Why it failed, if it did.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl Admin {
    /// Checks the table's keys and TTL, and that these credentials may make each kind of call. It changes nothing.
    pub async fn check_table(&self) -> Vec<TableCheck> {
        let check = |(probe, name, call, is_for_app)| async move {
            let result = self.call(CallKind::new(call, 0), || self.table.store.probe(probe, 0)).await;
            TableCheck { name, is_for_app, error: result.err().map(Error::from) }
        };
        join_all(PROBES.map(check)).await
    }
}
