//! What an operator's calls need of a limiter.

use std::sync::Arc;
use std::time::Duration;

use super::RateLimiter;
use super::config::{Common, Config, Own, Role};
use super::node::Node;
use super::settings::Settings;
use super::slot::Slot;
use crate::ledger::{Image, Plan, Shard};
use crate::model::{Access, BucketId, Error, Limit, Policy, Scope};

/// The least that an operator's call may take. A scan's page is far slower than a claim, and so is a first call from
/// a new process.
const SHORTEST_DEADLINE: Duration = Duration::from_secs(10);

/// The limits that are set in code for a bucket.
#[derive(Debug)]
pub(crate) struct InCode {
    pub(crate) defaults: Vec<Limit>,
    pub(crate) charge: Vec<Limit>,
}

/// What a request would be held to.
#[derive(Debug)]
pub(crate) struct InForce {
    pub(crate) access: Access,
    pub(crate) enforced: Option<Arc<Plan>>,
    pub(crate) shadow: Option<Arc<Plan>>,
}

impl InForce {
    /// Merges the policies of [`Scope::over`] as a request does: one that names the bucket, or one whose cascade
    /// reaches it.
    pub(crate) fn merge(policies: [Policy; 4], code: InCode, is_named: bool) -> Result<Self, Error> {
        let [system, resource, entity, entity_resource] = policies;
        let common = Common::new(code.defaults.into(), Arc::new(system), resource);
        let mut config = Config::new(common, Own { entity, entity_resource, ancestry: None });
        let charge = code.charge.into();
        let plans = config.plans(if is_named { Role::Named(Some(&charge)) } else { Role::Ancestor })?.clone();
        Ok(Self { access: config.access(), enforced: plans.enforced, shadow: plans.shadow })
    }
}

impl RateLimiter {
    /// A node on the same table with its own breaker and cap on calls, so that an operator's slow calls never hold up
    /// or shut off requests.
    pub(crate) fn operator_node(&self) -> Arc<Node> {
        let node = &self.0.node;
        let settings = Settings {
            deadline: node.settings.deadline.max(SHORTEST_DEADLINE),
            usage_retention: None,
            random_seed: node.settings.random_seed.map(|_| node.random()),
            ..node.settings.clone()
        };
        Node::new(node.store.clone(), settings, node.observer.clone())
    }

    /// Makes the next request that `scope` bears on read its config.
    pub(crate) async fn forget_config(&self, scope: &Scope) {
        let slots = || self.0.cache.slots(|id| scope.covers(Some(&id.entity), Some(&id.resource)));
        // Each wait is for a read that may have begun before the change, and would bring the old config back.
        if scope.entity.is_none() {
            for slot in slots() {
                slot.outwait_load().await;
            }
            self.0.node.commons.expire();
        }
        for slot in slots() {
            slot.outwait_load().await;
            slot.state.lock().loaded.iter_mut().for_each(|loaded| loaded.expire());
        }
    }

    /// Shows this node the new shard 0 of a bucket, so that it stops refusing from memory.
    pub(crate) fn learn_epoch(&self, id: &BucketId, first: &Image) {
        for slot in self.0.cache.slots(|known| known == id) {
            let Slot { state, node, .. } = &*slot;
            let mut state = state.lock();
            // A running driver may know of a later image.
            if state.errand.is_none() {
                state.bucket.handle_image(Shard::default(), first.clone(), &node.context());
            }
        }
    }
}
