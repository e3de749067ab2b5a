//! Nodes and an operator on one simulated table.

use std::time::Duration;

use tower_dynamo_limit::admin::{Admin, EntityFields};
use tower_dynamo_limit::{Charge, Limit, RateLimiter, RateLimiterBuilder, RejectionKind};

use crate::support::{Capacity, Clock, Table, ms};

pub(super) struct Fleet {
    pub(super) table: Table,
    /// In a process of its own, with none of the app's settings.
    pub(super) admin: Admin,
}

impl Fleet {
    pub(super) async fn new() -> Self {
        Self::starting_at(Clock::MIDDAY).await
    }

    pub(super) async fn starting_at(unix_time: Duration) -> Self {
        let table = Table::starting_at(unix_time, 1, Capacity::default());
        let limiter = builder(&table).build().unwrap();
        limiter.create_table().await.unwrap();
        Self { table, admin: limiter.admin().actor("ada") }
    }

    pub(super) fn builder(&self) -> RateLimiterBuilder {
        builder(&self.table)
    }

    pub(super) fn node(&self, limits: impl IntoIterator<Item = Limit>) -> RateLimiter {
        self.builder().default_limits(limits).build().unwrap()
    }

    /// Registers each of `ids` below the one before.
    pub(super) async fn chain(&self, ids: &[&str]) {
        let mut fields = EntityFields::new();
        for id in ids {
            self.admin.create_entity(id, fields).await.unwrap();
            fields = EntityFields::new().parent(id);
        }
    }

    /// What remains of each limit that `entity` is charged to for `api`.
    pub(super) async fn remaining(&self, entity: &str) -> Vec<u64> {
        self.admin.status(entity, "api").await.unwrap().statuses().iter().map(|status| status.remaining()).collect()
    }
}

fn builder(table: &Table) -> RateLimiterBuilder {
    let link = table.link();
    RateLimiter::builder(link.client(), "limits").serverless(false).random_seed(link.node() as u64)
}

pub(super) fn charge(entity: &str) -> Charge {
    Charge::new(entity, "api")
}

/// Sends `requests` one after another, and counts those admitted. The rest must be refused by a limit.
pub(super) async fn admitted(node: &RateLimiter, charge: Charge, requests: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..requests {
        match node.acquire(charge.clone()).await {
            Ok(_) => admitted += 1,
            Err(rejection) => assert_eq!(rejection.kind(), RejectionKind::Limited, "{rejection}"),
        }
    }
    admitted
}

pub(super) async fn refusal(node: &RateLimiter, charge: Charge) -> RejectionKind {
    node.acquire(charge).await.unwrap_err().kind()
}

/// Long enough for nodes to give back what they claimed ahead, and to stop refusing from memory.
pub(super) async fn settle() {
    tokio::time::sleep(ms(2500)).await;
}
