//! What the nodes report to `on_event`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tower_dynamo_limit::{Event, Limit};

use crate::support::Clock;

#[derive(Clone, Debug, Default)]
pub(super) struct Events {
    pub(super) crossings: Vec<Crossing>,
    pub(super) penalties: Vec<Report>,
    /// Whether a shadow limit reported a charge that it would have refused.
    pub(super) has_shadow_objected: bool,
}

/// When a node reported something, and of which limit.
#[derive(Clone, Debug)]
pub(super) struct Report {
    pub(super) at: Duration,
    pub(super) link: usize,
    pub(super) entity: String,
    pub(super) resource: String,
    pub(super) limit: Limit,
}

/// A threshold that a node saw reached.
#[derive(Clone, Debug)]
pub(super) struct Crossing {
    pub(super) report: Report,
    pub(super) id: String,
    pub(super) percent: u32,
    pub(super) used: u64,
    pub(super) total: u64,
}

#[derive(Clone, Default)]
pub(super) struct Listener(Arc<Mutex<Events>>);

impl Listener {
    pub(super) fn hook(&self, link: usize, clock: Clock) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let events = self.0.clone();
        move |event| {
            let report = |entity: &str, resource: &str, limit: &Limit| Report {
                at: clock.now(),
                link,
                entity: entity.into(),
                resource: resource.into(),
                limit: limit.clone(),
            };
            match *event {
                Event::WouldRefuse { .. } => events.lock().has_shadow_objected = true,
                Event::Penalized { status, .. } => {
                    events.lock().penalties.push(report(status.entity(), status.resource(), status.limit()));
                }
                Event::Threshold { id, percent, entity, resource, limit, used, total, .. } => {
                    let report = report(entity, resource, limit);
                    events.lock().crossings.push(Crossing { report, id: id.into(), percent, used, total });
                }
                _ => {}
            }
        }
    }

    pub(super) fn events(&self) -> Events {
        self.0.lock().clone()
    }
}
