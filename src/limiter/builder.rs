//! Setting a limiter up.

use std::time::Duration;

use super::RateLimiter;
use crate::dynamo::{self, Client, Keys, Store};
use crate::model::{Error, Event, FailureMode, Id, Limit, Observer};
use crate::runtime::{Settings, Table};

const LONGEST_DEADLINE: Duration = Duration::from_secs(60);
const LONGEST_CACHE_TIME: Duration = Duration::from_secs(86_400);

/// Sets up a [`RateLimiter`]. Made by [`RateLimiter::builder`] or [`RateLimiter::from_env`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimiterBuilder {
    client: Result<Client, Error>,
    table: String,
    namespace: Id,
    settings: Settings,
    observer: Observer,
}

impl RateLimiter {
    /// Starts to set up a limiter on `table`, which is a name or an ARN.
    ///
    /// The limiter uses a copy of `client` with retries off, since it knows which of its writes may be sent twice.
    pub fn builder(client: Client, table: impl Into<String>) -> RateLimiterBuilder {
        RateLimiterBuilder::new(Ok(client), table.into())
    }

    /// As [`builder`](Self::builder), with the region, credentials and endpoint of the standard AWS environment.
    pub async fn from_env(table: impl Into<String>) -> RateLimiterBuilder {
        Self::builder(dynamo::client_from_env().await, table)
    }

    /// As [`builder`](Self::builder), on a new table embedded in this process, for examples and tests.
    ///
    /// It needs the feature `local`, and no port, credentials or [`create_table`](Self::create_table). Its time is
    /// tokio's, so a test can pause and advance it. Limiters built from clones of one builder share the table, like the
    /// nodes of a fleet.
    #[cfg(feature = "local")]
    pub fn local() -> RateLimiterBuilder {
        const TABLE: &str = "rate-limits";
        RateLimiterBuilder::new(dynamo::local_client(TABLE), TABLE.into())
    }
}

impl RateLimiterBuilder {
    fn new(client: Result<Client, Error>, table: String) -> Self {
        Self {
            client,
            table,
            namespace: Id::new("default"),
            settings: Settings::default(),
            observer: Observer::default(),
        }
    }

    /// Sets the limits of every bucket. A limit of the same name from any other source wins over one of these.
    pub fn default_limits(mut self, limits: impl IntoIterator<Item = Limit>) -> Self {
        self.settings.default_limits = limits.into_iter().collect();
        self
    }

    /// Keeps this limiter's buckets and stored limits apart from others in the table. The default is `default`.
    pub fn namespace(mut self, namespace: impl AsRef<str>) -> Self {
        self.namespace = Id::new(namespace.as_ref());
        self
    }

    /// Sets the longest that an acquire or a settlement waits for the table, retries included. The default is 1 s, and
    /// the most is a minute.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// Sets what requests get in an outage. The default is [`FailureMode::Closed`].
    pub fn failure_mode(mut self, mode: FailureMode) -> Self {
        self.settings.failure_mode = mode;
        self
    }

    /// Says whether the process may be frozen after any response. If so the limiter claims nothing ahead, and the layer
    /// settles each lease before its response ends. The default is whether `AWS_LAMBDA_FUNCTION_NAME` is set and
    /// `AWS_LAMBDA_MAX_CONCURRENCY` is not: Lambda Managed Instances set both, and are never frozen.
    pub fn serverless(mut self, serverless: bool) -> Self {
        self.settings.serverless = serverless;
        self
    }

    /// Sets the name that [`status`](crate::LimitStatus::holders) gives for this node's permits, such as its host's, of
    /// 1 to 64 bytes. The default is four random hex digits. It is stored with each holding, so a long one can make
    /// writes cost more.
    pub fn node_name(mut self, name: impl Into<String>) -> Self {
        self.settings.node_name = Some(name.into());
        self
    }

    /// Sets how much of a busy tenant's burst the fleet may claim ahead of its requests, from 0 to 0.5. The default is
    /// 0.2.
    ///
    /// That share is spent from memory, and is out of the reach of a sudden burst on one node. So more saves writes,
    /// and less keeps `remaining` nearer the truth. With zero every request waits for a write, and every true cost is
    /// written at once.
    pub fn claim_ahead(mut self, share: f64) -> Self {
        self.settings.claim_ahead = Some(share);
        self
    }

    /// Sets the writes a second that one partition takes. A bucket splits at half of it. The default is DynamoDB's
    /// 1,000.
    pub fn partition_wcu(mut self, wcu: u32) -> Self {
        self.settings.partition_wcu = wcu;
        self
    }

    /// Sets the most shards of one bucket, from 1 to 1,024 and rounded down to a power of two. The default is 32.
    pub fn max_shards(mut self, shards: u32) -> Self {
        self.settings.max_shards = shards;
        self
    }

    /// Sets how many buckets the node remembers. The default is 50,000.
    ///
    /// Past it, one that has not been used lately is forgotten, which costs a read when it is next used. A bucket with
    /// an open lease or an unwritten debt is never forgotten; when all are so, requests for others get 503.
    pub fn max_buckets(mut self, buckets: usize) -> Self {
        self.settings.max_buckets = buckets;
        self
    }

    /// Sets how many acquires may be waiting at once, at most a quarter of them for any one entity. Others get 503. The
    /// default is 16,384.
    pub fn max_waiters(mut self, waiters: usize) -> Self {
        self.settings.max_waiters = waiters;
        self
    }

    /// Sets how many calls to the table may be in flight. Others wait their turn within the deadline. The default is
    /// 512.
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.settings.max_calls = calls;
        self
    }

    /// Sets how long stored limits and entities are cached. The default is a minute, and the most is a day.
    ///
    /// A change through [`Admin`](crate::admin::Admin) or the CLI reaches the node within 2 s whatever this is. It
    /// bounds those that nodes are not told of, such as an edit of the item itself.
    pub fn config_cache_time(mut self, time: Duration) -> Self {
        self.settings.config_cache_time = time;
        self
    }

    /// Counts each entity's requests, refusals and committed units by resource and hour, for
    /// [`Admin::usage`](crate::admin::Admin::usage), and keeps each hour for `retention`. The default is not to.
    ///
    /// A node writes its counts on a timer and at [`shutdown`](RateLimiter::shutdown), so a crash loses the rest. A
    /// serverless one writes them as each lease is settled, which costs one more write a bucket. None is counted twice.
    pub fn record_usage(mut self, retention: Duration) -> Self {
        self.settings.usage_retention = Some(retention);
        self
    }

    /// Sets how often usage is written, from a second to an hour. The default is a minute.
    pub fn usage_flush_interval(mut self, interval: Duration) -> Self {
        self.settings.usage_flush_interval = interval;
        self
    }

    /// Makes the limiter's choices of shards, jitter and epochs repeatable, for simulations. No two limiters on one
    /// table may have the same seed, so leave it unset in production.
    #[doc(hidden)] // Public only for the simulator.
    pub fn random_seed(mut self, seed: u64) -> Self {
        self.settings.random_seed = Some(seed);
        self
    }

    /// Replaces the limiter's strategy with random and hostile advice, whose vices `seed` chooses.
    #[doc(hidden)] // Public only for the simulator.
    pub fn hostile_advice(mut self, seed: Option<u64>) -> Self {
        self.settings.hostile_seed = seed;
        self
    }

    /// Adds a hook that is told of each [`Event`]. It runs on the request's path, so it should be quick.
    pub fn on_event(mut self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.observer.add(hook);
        self
    }

    /// Checks the settings and makes the limiter. It makes no call, and needs no runtime.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), naming the limit or the setting and the reason.
    pub fn build(self) -> Result<RateLimiter, Error> {
        Limit::validate_all(&self.settings.default_limits)?;
        if let Some(fault) = self.fault() {
            return Err(Error::invalid(fault));
        }
        let store = Store::new(&self.client?, self.table, Keys::new(self.namespace), self.observer.clone());
        Ok(RateLimiter::new(Table::new(store, self.settings, self.observer)))
    }

    fn fault(&self) -> Option<&'static str> {
        let settings = &self.settings;
        // The table may also be given by its ARN.
        let is_table = (3..=1024).contains(&self.table.len())
            && self.table.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-:/".contains(&byte));
        let flush_seconds = settings.usage_flush_interval.as_secs();
        let rules = [
            (is_table, "the table's name must be at least 3 characters from A-Z a-z 0-9 _ . -, or an ARN"),
            (!settings.deadline.is_zero(), "`deadline` must be above zero"),
            (settings.deadline <= LONGEST_DEADLINE, "`deadline` must be at most a minute"),
            (settings.failure_mode != FailureMode::local(0), "`FailureMode::local` needs at least 1 node"),
            (
                settings.claim_ahead.is_none_or(|share| (0.0..=0.5).contains(&share)),
                "`claim_ahead` must be from 0 to 0.5",
            ),
            (
                settings.node_name.as_ref().is_none_or(|name| (1..=64).contains(&name.len())),
                "`node_name` must be 1 to 64 bytes",
            ),
            (settings.partition_wcu > 0, "`partition_wcu` must be at least 1"),
            ((1..=1024).contains(&settings.max_shards), "`max_shards` must be from 1 to 1,024"),
            (settings.max_buckets > 0, "`max_buckets` must be at least 1"),
            (settings.max_waiters > 0, "`max_waiters` must be at least 1"),
            (settings.max_calls > 0, "`max_calls` must be at least 1"),
            (settings.config_cache_time <= LONGEST_CACHE_TIME, "`config_cache_time` must be at most a day"),
            (settings.usage_retention != Some(Duration::ZERO), "`record_usage` needs a retention above zero"),
            ((1..=3600).contains(&flush_seconds), "`usage_flush_interval` must be from a second to an hour"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}
