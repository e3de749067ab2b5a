//! Warns a customer whose budget is running out.

use std::collections::HashSet;

use parking_lot::Mutex;
use tower_dynamo_limit::Event;

/// Every node that sees a threshold reports it, under the same id, so the outbox keeps the ids that it has sent.
///
/// This one is in memory. A fleet shares one, such as a database table whose key is the id.
pub(crate) struct Outbox {
    sent: Mutex<HashSet<String>>,
    send: Box<dyn Fn(String) + Send + Sync>,
}

impl Outbox {
    /// `send` runs on a request's path, so it should only queue the mail.
    pub(crate) fn new(send: impl Fn(String) + Send + Sync + 'static) -> Self {
        Self { sent: Mutex::default(), send: Box::new(send) }
    }

    pub(crate) fn observe(&self, event: &Event<'_>) {
        let Event::Threshold { id, percent, entity, total, .. } = *event else { return };
        let is_new = self.sent.lock().insert(id.to_owned());
        if is_new {
            (self.send)(format!("To {entity}: you have used {percent}% of this month's {total} tokens."));
        }
    }
}
