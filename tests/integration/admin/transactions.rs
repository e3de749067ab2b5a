//! Which refusals of a change are tried again.

use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Access, Scope};

use super::fleet::Fleet;
use crate::support::{Fault, ServiceError};

/// The audit record's reason comes first.
fn cancelled(codes: [&str; 2]) -> Fault {
    let body = serde_json::json!({
        "__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException",
        "CancellationReasons": codes.map(|code| serde_json::json!({"Code": code, "Message": "simulated"})),
    });
    Fault::Reply(400, body.to_string().leak())
}

#[tokio::test(start_paused = true)]
async fn an_invalid_transaction_is_sent_once() {
    let faults = [
        (Fault::Refuse(ServiceError::Validation), "ValidationException"),
        (cancelled(["None", "ValidationError"]), "ValidationError"),
        (cancelled(["ValidationError", "None"]), "ValidationError"),
        (cancelled(["None", "ItemCollectionSizeLimitExceeded"]), "ItemCollectionSizeLimitExceeded"),
    ];
    for (fault, cause) in faults {
        let Fleet { admin, table } = Fleet::new().await;
        // A second attempt would meet no fault, and succeed.
        table.fail_once(fault, |call| call.name == "TransactWriteItems");
        let error = admin.set_access(Scope::system(), Access::Exempt).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Misconfigured && error.to_string().contains(cause), "{error}");
        assert_eq!(table.items(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_may_yet_pass_is_sent_again() {
    let reasons = [
        ["None", "TransactionConflict"],
        ["None", "ThrottlingError"],
        ["None", "ConditionalCheckFailed"],
        ["TransactionConflict", "ValidationError"],
    ];
    for codes in reasons {
        let Fleet { admin, table } = Fleet::new().await;
        table.fail_once(cancelled(codes), |call| call.name == "TransactWriteItems");
        admin.set_access(Scope::system(), Access::Exempt).await.unwrap();
        assert_eq!(admin.policy(Scope::system()).await.unwrap().access(), Access::Exempt);
    }
}
