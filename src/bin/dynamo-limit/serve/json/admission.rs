//! The answer to an acquire that was admitted.
//!
//! It has only the part of each status that a caller needs for its own headers, and its keys are written as they are.
//! serde would scan each key for characters to escape, which takes as long as the decision does.

use serde::Serialize;
use tower_dynamo_limit::{LeaseToken, LimitStatus, Period};

/// Room for three limits.
const USUAL_LENGTH: usize = 512;

pub(super) fn to_json(token: Option<LeaseToken>, statuses: &[LimitStatus]) -> Vec<u8> {
    let mut json = Vec::with_capacity(USUAL_LENGTH);
    put(&mut json, r#"{"token":"#, token.map(|token| token.to_string()));
    json.extend_from_slice(br#","limits":["#);
    for (index, status) in statuses.iter().enumerate() {
        let limit = status.limit();
        put(&mut json, if index == 0 { r#"{"entity":"# } else { r#",{"entity":"# }, status.entity());
        put(&mut json, r#","resource":"#, status.resource());
        put(&mut json, r#","limit":{"name":"#, limit.name());
        put(&mut json, r#","capacity":"#, (limit.period() != Period::Balance).then(|| limit.capacity()));
        put(&mut json, r#"},"remaining":"#, status.remaining());
        put(&mut json, r#","full_in_seconds":"#, status.full_in().as_secs_f64());
        json.push(b'}');
    }
    json.extend_from_slice(b"]}");
    json
}

/// Every value goes through serde, so a caller's text stays text.
#[inline(always)]
fn put(json: &mut Vec<u8>, lead: &'static str, value: impl Serialize) {
    json.extend_from_slice(lead.as_bytes());
    serde_json::to_writer(json, &value).expect("a text or a number can be written to memory");
}
