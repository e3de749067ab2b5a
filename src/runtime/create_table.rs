//! Repeating the steps that set a table up, until it is ready.

use tokio::time::{Instant, sleep, timeout};

use super::table::Table;
use crate::dynamo::SetUp;
use crate::ledger::time::duration;
use crate::model::{Class, Failure};
use crate::strategy::tuning;

pub(crate) async fn create_table(Table { store, host, .. }: &Table) -> Result<(), Failure> {
    let began = Instant::now();
    let (mut attempt, mut failures, mut obstacle) = (0, 0, None);
    while began.elapsed() < tuning::LONGEST_SET_UP {
        let step = timeout(tuning::OPERATOR_DEADLINE, store.advance_set_up()).await;
        match step.unwrap_or_else(|_| Err(store.failure(Class::Outage, "no reply"))) {
            Ok(SetUp::Ready) => return Ok(()),
            Ok(SetUp::NotActive) => (failures, obstacle) = (0, None),
            Err(failure) if failure.class == Class::Misconfigured => return Err(failure),
            // Other nodes are taking their turns.
            Err(failure) if failure.class != Class::Outage => obstacle = Some(failure),
            Ok(SetUp::TtlRefused(failure)) | Err(failure) if failures == tuning::MOST_SET_UP_FAILURES => {
                return Err(failure);
            }
            Ok(SetUp::TtlRefused(failure)) | Err(failure) => (failures, obstacle) = (failures + 1, Some(failure)),
        }
        sleep(duration(tuning::SET_UP_BACKOFF.pause(attempt, host.random()))).await;
        attempt += 1;
    }
    let obstacle = obstacle.map(|failure| format!(": {failure}")).unwrap_or_default();
    Err(store.failure(Class::Outage, format!("it was not active with its TTL on after five minutes{obstacle}")))
}
