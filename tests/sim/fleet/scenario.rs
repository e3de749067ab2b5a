//! A whole run as plain data: the fleet, the tenants, and what happens when.

use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use tower_dynamo_limit::{Charge, FailureMode, Limit, Period};

use super::calendar::Start;
use super::rule::{Cap, Rule, UNITS};
use super::wire::ReshardStep;
use crate::support::{Capacity, Clock, Fault, Faults};

pub(super) const RESOURCES: [&str; 2] = ["api", "chat"];

/// A cost in each of the [`UNITS`].
pub(super) type Costs = [u64; 3];

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) seed: u64,
    /// The time since the Unix epoch.
    pub(super) start: Duration,
    pub(super) capacity: Capacity,
    /// What the nodes are told that a partition takes.
    pub(super) partition_wcu: u32,
    /// The share of a burst that they may claim ahead.
    pub(super) claim_ahead: f64,
    pub(super) latency_ms: RangeInclusive<u64>,
    pub(super) failure_mode: FailureMode,
    pub(super) records_usage: bool,
    /// Whether every node's strategy is replaced by random and hostile advice.
    pub(super) is_ill_advised: bool,
    /// Default limits that count nothing, and only lend their units to stored limits of the same names.
    pub(super) defaults: Vec<Limit>,
    /// How many of the [`RESOURCES`] are in use.
    pub(super) resources: usize,
    pub(super) nodes: Vec<Node>,
    pub(super) tenants: Vec<Tenant>,
    /// By the time since the start.
    pub(super) actions: Vec<(Duration, Action)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) is_serverless: bool,
    pub(super) skew_ms: i64,
    pub(super) max_shards: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Tenant {
    pub(super) name: String,
    /// Its limits at the start, and after a change. If the second plan expires, the first follows it again.
    pub(super) plans: Vec<Vec<Rule>>,
    /// Whether they are in the table, and not in each charge.
    pub(super) is_stored: bool,
    /// Limits that each charge carries, and that stored ones of the same names replace.
    pub(super) replaced: Vec<Rule>,
    /// The names of the stored limits that leave their unit out, and must inherit it.
    pub(super) unitless: Vec<&'static str>,
    /// A limit beside each plan, which must refuse nothing.
    pub(super) shadow: Option<Rule>,
    pub(super) cap: Option<Cap>,
    /// The tenant that its charges cascade to.
    pub(super) parent: Option<usize>,
    pub(super) tiering: Option<Tiering>,
    /// Its own zone and billing day.
    pub(super) calendar: Option<Start>,
    /// What it has bought before the run, if it has a balance.
    pub(super) opening_balance: u64,
}

/// How a tenant's plans reach it through tiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tiering {
    /// It is on one tier, whose limits change.
    Edited,
    /// The same, but the limits are the tier's overrides for each resource.
    Overridden,
    /// Each plan is a tier, and it is moved between them. Its charges go on naming the first.
    Moved,
    /// Each plan is a tier, which its charges name.
    Named,
}

/// One of a tenant's buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bucket {
    /// That of one of the [`RESOURCES`].
    Own(usize),
    Pool,
    Balance,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Request(Request),
    /// An operator stores the tenant's second plan.
    Store {
        tenant: usize,
    },
    /// An operator gives the tenant its calendar. Until then it goes by UTC.
    MoveCalendar {
        tenant: usize,
    },
    Give(Grant),
    Pay(Payment),
    /// An operator reads what the first tenant has left of its first limit.
    Look,
    /// An operator disables the tenant, and enables it again after this long.
    Disable {
        tenant: usize,
        time: Duration,
    },
    /// An operator disables the tenant until this time since the Unix epoch.
    Block {
        tenant: usize,
        until: Duration,
    },
    Fail(Failure),
    /// The node's credentials expire, and new ones take this long to fetch.
    ExpireCredentials {
        node: usize,
        time: Duration,
    },
    /// A cold node takes the node's place, and the old one shuts down. Its process then exits, or sees its leases out.
    ShutDown {
        node: usize,
        exits: bool,
    },
    /// The node's calls and replies are held.
    Freeze {
        node: usize,
        time: Duration,
    },
    /// Every process stops, timers and all, while the clock runs on.
    Stall(Duration),
    /// The node dies, and a cold one takes its place.
    Kill {
        node: usize,
    },
    /// The next such write of a reshard meets this fault.
    FailReshard {
        step: ReshardStep,
        fault: Fault,
    },
    SetClock {
        node: usize,
        skew_ms: i64,
    },
}

/// Faults that calls meet for a time.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    /// `None` is every node.
    pub(super) node: Option<usize>,
    /// Whose items fail. `None` is the whole table.
    pub(super) tenant: Option<usize>,
    pub(super) calls: Calls,
    pub(super) time: Duration,
}

#[derive(Clone, Debug)]
pub(super) enum Calls {
    All(Fault),
    Some(Faults),
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) node: usize,
    /// Those that the charge names.
    pub(super) tenants: Vec<usize>,
    pub(super) resource: usize,
    /// Which of each tenant's plans the charge carries.
    pub(super) plan: usize,
    pub(super) estimates: Costs,
    pub(super) true_costs: Costs,
    /// Whether the true costs are set as the lease opens, and not as it ends.
    pub(super) reports_early: bool,
    pub(super) max_wait: Duration,
    /// The caller drops the acquire after this long.
    pub(super) hangs_up: Option<Duration>,
    /// How long the lease is open.
    pub(super) work: Duration,
    pub(super) relay: Option<Relay>,
}

/// How a lease that becomes a token is settled.
#[derive(Clone, Debug)]
pub(super) struct Relay {
    /// The nodes that are each sent the token, at the same time. The first renews it meanwhile.
    pub(super) settlers: Vec<usize>,
    /// Whether that is after it has expired.
    pub(super) is_late: bool,
}

/// A top-up of some units, or with `None` a reset, which an operator makes through a node and then repeats.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) node: usize,
    pub(super) tenant: usize,
    pub(super) resource: usize,
    pub(super) limit: &'static str,
    pub(super) units: Option<u64>,
}

/// A purchase for a tenant's balance, or one that is taken back.
#[derive(Clone, Debug)]
pub(super) struct Payment {
    pub(super) tenant: usize,
    /// The nodes that each send it, at the same time.
    pub(super) senders: Vec<usize>,
    pub(super) units: u64,
    pub(super) is_taken_back: bool,
}

impl Scenario {
    /// A healthy table of real size, with nobody on it.
    pub(super) fn empty(seed: u64) -> Self {
        Self {
            seed,
            start: Clock::MIDDAY,
            capacity: Capacity::default(),
            partition_wcu: 1_000,
            claim_ahead: 0.2,
            latency_ms: 4..=6,
            failure_mode: FailureMode::Closed,
            records_usage: false,
            is_ill_advised: false,
            defaults: Vec::new(),
            resources: 1,
            nodes: Vec::new(),
            tenants: Vec::new(),
            actions: Vec::new(),
        }
    }

    pub(super) fn tenant_named(&self, name: &str) -> Option<usize> {
        self.tenants.iter().position(|tenant| tenant.name == name)
    }

    pub(super) fn charge(&self, tenants: &[usize], resource: usize, plan: usize, costs: Costs) -> Charge {
        let charges = tenants.iter().map(|&tenant| self.tenants[tenant].charge(resource, plan));
        let charge = charges.reduce(Charge::also).expect("a request names a tenant");
        UNITS.into_iter().zip(costs).fold(charge, |charge, (unit, cost)| charge.cost(unit, cost))
    }
}

impl Node {
    pub(super) fn new(is_serverless: bool) -> Self {
        Self { is_serverless, skew_ms: 0, max_shards: 8 }
    }
}

impl Tenant {
    pub(super) fn new(number: usize, plans: Vec<Vec<Rule>>) -> Self {
        Self {
            name: format!("tenant-{number}"),
            plans,
            is_stored: false,
            replaced: Vec::new(),
            unitless: Vec::new(),
            shadow: None,
            cap: None,
            parent: None,
            tiering: None,
            calendar: None,
            opening_balance: 0,
        }
    }

    /// A tenant with fewer changes keeps its last plan.
    pub(super) fn plan(&self, index: usize) -> &[Rule] {
        &self.plans[index.min(self.plans.len() - 1)]
    }

    /// The name of its balance, if it has one.
    pub(super) fn balance(&self) -> Option<&'static str> {
        self.plan(0).iter().find_map(Rule::balance)
    }

    pub(super) fn is_zoned(&self) -> bool {
        self.calendar.is_some() || self.plan(0).iter().any(|rule| rule.options.start.is_some())
    }

    /// The tier that holds one of its plans. It does not contain the tenant's name, by which faults pick their items.
    pub(super) fn tier(&self, plan: usize) -> String {
        format!("{}-{}", self.name.replace("tenant", "tier"), plan.min(self.plans.len() - 1))
    }

    fn charge(&self, resource: usize, plan: usize) -> Charge {
        let charge = Charge::new(&self.name, RESOURCES[resource]);
        match self.tiering {
            Some(Tiering::Named) => charge.tier(self.tier(plan)),
            Some(Tiering::Moved) => charge.tier(self.tier(0)).limits(self.inline_limits(plan)),
            _ => charge.limits(self.inline_limits(plan)),
        }
    }

    /// What a charge that names the tenant carries.
    pub(super) fn inline_limits(&self, plan: usize) -> Vec<Limit> {
        if self.is_stored {
            return self.replaced.iter().map(Rule::limit).collect();
        }
        self.plan(plan).iter().map(Rule::limit).chain(self.shadow_limit()).chain(self.cap_limit(plan)).collect()
    }

    /// What an operator stores for it.
    pub(super) fn stored_limits(&self, plan: usize) -> Vec<Limit> {
        let stored = |rule: &Rule| if self.unitless.contains(&rule.name) { rule.without_unit() } else { rule.limit() };
        self.plan(plan).iter().map(stored).chain(self.shadow_limit()).chain(self.cap_limit(plan)).collect()
    }

    pub(super) fn cap_limit(&self, plan: usize) -> Option<Limit> {
        let (cap, is_second) = (self.cap?, plan.min(self.plans.len() - 1) == 1);
        let mut limit = Limit::concurrent("streams", cap.amounts[usize::from(is_second)]);
        if cap.is_pooled {
            limit = limit.pooled();
        }
        if cap.is_shadow {
            limit = limit.shadow();
        }
        if let Some(until) = self.plan(plan)[0].options.until {
            limit = limit.until(UNIX_EPOCH + until);
        }
        Some(limit)
    }

    fn shadow_limit(&self) -> Option<Limit> {
        self.shadow.map(|rule| rule.limit().shadow())
    }
}

impl Bucket {
    /// The one that counts `limit` for a request on `resource`.
    pub(super) fn of(limit: &Limit, resource: usize) -> Self {
        match limit.period() {
            Period::Balance => Self::Balance,
            _ if limit.is_pooled() => Self::Pool,
            _ => Self::Own(resource),
        }
    }

    pub(super) fn serves(self, resource: usize) -> bool {
        !matches!(self, Self::Own(own) if own != resource)
    }

    /// What a status calls its resource.
    pub(super) fn resource(self) -> &'static str {
        if let Self::Own(resource) = self { RESOURCES[resource] } else { "*" }
    }
}

impl Request {
    /// One that costs what it estimates, and settles at once.
    pub(super) fn plain(node: usize, costs: Costs) -> Self {
        Self {
            node,
            tenants: vec![0],
            resource: 0,
            plan: 0,
            estimates: costs,
            true_costs: costs,
            reports_early: false,
            max_wait: Duration::ZERO,
            hangs_up: None,
            work: Duration::ZERO,
            relay: None,
        }
    }
}
