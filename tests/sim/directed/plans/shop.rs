//! A rig whose operator stores limits as text.

use std::ops::Deref;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::sleep;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::{Limit, RateLimiter};

use crate::rig::Rig;
use crate::support::{Capacity, Table};

pub(super) struct Shop {
    rig: Rig,
    pub(super) admin: Admin,
}

impl Deref for Shop {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Shop {
    /// With `limits` stored on the entity `tenant`.
    pub(super) async fn new(limits: &[&str]) -> Self {
        Self::at("2030-01-15T12:00:00Z", limits).await
    }

    pub(super) async fn at(start: &str, limits: &[&str]) -> Self {
        let rig = Rig::on(Table::starting_at(unix(start), 1, Capacity::default()), []).await;
        let shop = Self { admin: rig.node().admin(), rig };
        shop.store(Scope::entity("tenant"), limits).await;
        shop
    }

    pub(super) async fn store(&self, scope: Scope, limits: &[&str]) {
        self.admin.set_limits(scope, parsed(limits)).await.unwrap();
    }

    pub(super) async fn buy(&self, units: u64, id: &str) {
        assert!(self.admin.add_to_balance("tenant", "credits", units, id).await.unwrap());
    }

    /// What the table has left of each limit of `tenant`, less any debt.
    pub(super) async fn left(&self) -> Vec<i128> {
        let standing = self.admin.status("tenant", "api").await.unwrap();
        standing.statuses().iter().map(|status| i128::from(status.remaining()) - i128::from(status.debt())).collect()
    }

    pub(super) fn serverless(&self) -> RateLimiter {
        self.builder().serverless(true).build().unwrap()
    }

    pub(super) fn now(&self) -> SystemTime {
        UNIX_EPOCH + self.table.clock().now()
    }

    pub(super) async fn sleep_until(&self, time: &str) {
        sleep(unix(time) - self.table.clock().now()).await;
    }
}

pub(super) fn parsed(limits: &[&str]) -> Vec<Limit> {
    limits.iter().map(|limit| limit.parse().unwrap()).collect()
}

pub(super) fn unix(time: &str) -> Duration {
    Duration::from_secs(time.parse::<jiff::Timestamp>().unwrap().as_second().unsigned_abs())
}
