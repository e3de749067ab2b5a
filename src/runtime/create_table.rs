//! Repeating the steps that set a table up, until it is ready.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::table::Table;
use crate::dynamo::SetUp;
use crate::model::{Class, Failure};

const LONGEST_SET_UP: Duration = Duration::from_secs(300);
const LONGEST_STEP: Duration = Duration::from_secs(10);
/// Waiting for a table to become active, or for a turn to ask about it, is normal. This many failures in a row are not.
const MOST_FAILURES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// The calls that manage tables have rates as low as ten a second, so a quicker retry would only be throttled again.
const THROTTLED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) async fn create_table(table: &Table) -> Result<(), Failure> {
    let late = |what: &str| table.store.failure(Class::Outage, what);
    let (began, mut pause, mut failures) = (Instant::now(), FIRST_PAUSE, 0);
    let mut obstacle = String::new();
    while began.elapsed() < LONGEST_SET_UP {
        let step = timeout(LONGEST_STEP, table.store.advance_set_up()).await;
        let mut wait = pause;
        match step.unwrap_or_else(|_| Err(late("no reply"))) {
            Ok(SetUp::Ready) => return Ok(()),
            Ok(SetUp::NotActive) => {
                failures = 0;
                obstacle.clear();
            }
            Err(failure) if failure.class == Class::Misconfigured => return Err(failure),
            // Other nodes are taking their turns. The jitter keeps those that started together from staying so.
            Err(failure) if matches!(failure.class, Class::Throttled(_) | Class::Busy) => {
                pause = pause.max(THROTTLED_PAUSE);
                wait = pause.mul_f64(0.5 + (table.host.random() % 512) as f64 / 1024.0);
                obstacle = format!(": {failure}");
            }
            Ok(SetUp::TtlRefused(failure)) | Err(failure) => {
                if failures == MOST_FAILURES {
                    return Err(failure);
                }
                failures += 1;
                obstacle = format!(": {failure}");
            }
        }
        sleep(wait).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
    Err(late(&format!("it was not active with its TTL on after five minutes{obstacle}")))
}
