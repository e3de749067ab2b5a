//! Sorts the SDK's errors by what the limiter should do about them.

use std::cell::Cell;
use std::error::Error as StdError;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use tokio::time::Instant;

use crate::model::{Class, Failure, Throttle};

const LONGEST_MESSAGE: usize = 400;

tokio::task_local! {
    /// When the call being made reached the transport. The SDK reports missing credentials and a broken
    /// connection as one kind of error, and only the second is an outage.
    static SENT_AT: Cell<Option<Instant>>;
}

pub(super) fn note_transmitted() {
    let _ = SENT_AT.try_with(|sent_at| sent_at.set(Some(Instant::now())));
}

/// Gives what `call` does, and when it reached the transport.
pub(super) async fn watch<T>(call: impl Future<Output = T>) -> (T, Option<Instant>) {
    let watched = async { (call.await, SENT_AT.with(Cell::get)) };
    if SENT_AT.try_with(|_| ()).is_ok() {
        // Whoever watches already must see it too, even if this future is dropped.
        return watched.await;
    }
    SENT_AT.scope(Cell::new(None), watched).await
}

/// Makes one SDK call. `expected` picks out the service errors that are answers, such as a failed condition.
pub(super) fn attempt<T, E, A>(
    table: &str,
    call: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    expected: impl FnOnce(&E) -> Option<A>,
) -> impl Future<Output = Result<Result<T, A>, Failure>>
where
    E: ProvideErrorMetadata + StdError + 'static,
{
    // An SDK call's future is several kilobytes, and nests deeply enough to take a caller's crate past the compiler's
    // recursion limit. It is boxed out here, since an `async fn` would keep room for its argument.
    let call = Box::pin(call);
    async move {
        match watch(call).await {
            (Ok(output), _) => Ok(Ok(output)),
            (Err(error), sent_at) => match error.as_service_error().and_then(expected) {
                Some(answer) => Ok(Err(answer)),
                None => Err(classify(table, &error, sent_at.is_some())),
            },
        }
    }
}

fn classify<E>(table: &str, error: &SdkError<E, HttpResponse>, transmitted: bool) -> Failure
where
    E: ProvideErrorMetadata + StdError + 'static,
{
    let class = match error {
        SdkError::ServiceError(service) => service_class(service.err(), service.raw()),
        SdkError::TimeoutError(_) => Class::Outage,
        _ if transmitted => Class::Outage,
        _ => Class::Misconfigured,
    };
    let cause = match error.code() {
        Some(code) => format!("{code}: {}", first_line(error.message().unwrap_or_default())),
        None => causes(error),
    };
    let hint = match error.code() {
        Some("ResourceNotFoundException") => {
            " (check its name and region, or create it with `dynamo-limit table create` or `create_table`)"
        }
        Some("AccessDeniedException") => " (check the IAM policy)",
        _ => "",
    };
    let mut failure = Failure::new(class, format!("table {table:?}: {cause}{hint}"));
    failure.is_unclear = class == Class::Outage;
    failure.blames_credentials = matches!(
        error.code(),
        Some("ExpiredTokenException" | "ExpiredToken" | "UnrecognizedClientException" | "InvalidClientTokenId")
    );
    failure
}

fn service_class(error: &impl ProvideErrorMetadata, response: &HttpResponse) -> Class {
    // Each operation has its own error types, which all carry their throttling reasons in the body.
    let body = response.body().bytes().and_then(|body| str::from_utf8(body).ok()).unwrap_or_default();
    let is_table_wide = ["ProvisionedThroughputExceeded\"", "MaxOnDemandThroughputExceeded", "AccountLimitExceeded"];
    match error.code().unwrap_or_default() {
        "ProvisionedThroughputExceededException" | "ThrottlingException" | "RequestLimitExceeded"
            if body.contains("KeyRangeThroughputExceeded") =>
        {
            Class::Throttled(Throttle::Partition)
        }
        "RequestLimitExceeded" => Class::Throttled(Throttle::Table),
        "ProvisionedThroughputExceededException" | "ThrottlingException" => {
            let is_table_wide = is_table_wide.iter().any(|reason| body.contains(reason));
            Class::Throttled(if is_table_wide { Throttle::Table } else { Throttle::Partition })
        }
        "TransactionConflictException"
        | "TransactionCanceledException"
        | "TransactionInProgressException"
        | "ReplicatedWriteConflictException"
        | "LimitExceededException"
        | "ResourceInUseException" => Class::Busy,
        // This reply's date has corrected the clock that signs the next call.
        "RequestExpired" | "RequestTimeTooSkewed" => Class::Busy,
        "InvalidSignatureException" if body.contains("Signature expired") || body.contains("not yet current") => {
            Class::Busy
        }
        _ => match response.status().as_u16() {
            429 => Class::Throttled(Throttle::Table),
            300..500 if response.status().as_u16() != 408 => Class::Misconfigured,
            _ => Class::Outage,
        },
    }
}

pub(super) fn causes(error: &dyn StdError) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source().map(|source| source as _));
    causes.map(|cause| first_line(&cause.to_string())).collect::<Vec<_>>().join(": ")
}

/// A signature error goes on to quote the request, with its session token.
fn first_line(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(LONGEST_MESSAGE)].replace(char::is_control, " ")
}
