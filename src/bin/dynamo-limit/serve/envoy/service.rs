//! Deciding each descriptor of a request.

use axum::Router;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer, SERVICE_NAME,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower_dynamo_limit::{Charge, Lease, Limit, LimitStatus, RateLimiter, Rejection};

use super::descriptor::{Hits, Intent};
use super::reply::{Answer, reply};
use crate::serve::arguments::Arguments;

const MOST_DESCRIPTORS: usize = 32;
/// Those that have a health. The first is the whole server.
const SERVICES: [&str; 2] = ["", SERVICE_NAME];

/// With the lease, if its hits are to be given back when any descriptor is refused. A lease is large, and this is moved
/// often.
type Outcome = (Answer, Option<Box<Lease>>);

struct Door {
    limiter: RateLimiter,
    defaults: Vec<Limit>,
    has_reports: bool,
    /// Envoy gives up after 20 ms by default, and what has happened must be charged all the same.
    tasks: TaskTracker,
}

pub(in crate::serve) fn routes(
    limiter: RateLimiter,
    arguments: &Arguments,
    tasks: TaskTracker,
    mut is_ready: watch::Receiver<bool>,
) -> Router {
    let (mut health, health_service) = tonic_health::server::health_reporter();
    let set_health = async |health: &HealthReporter, status| {
        for service in SERVICES {
            health.set_service_status(service, status).await;
        }
    };
    // Nothing else has its lock yet, so this ends at once, and no early check is told that the server is ready.
    set_health(&health, ServingStatus::NotServing).now_or_never();
    tokio::spawn(async move {
        while is_ready.changed().await.is_ok() && *is_ready.borrow() {
            set_health(&health, ServingStatus::Serving).await;
        }
        set_health(&health, ServingStatus::NotServing).await;
        // That ends each watch, which would otherwise keep its connection open for the whole time to drain.
        for service in SERVICES {
            health.clear_service_status(service).await;
        }
    });
    let door = Door { limiter, defaults: arguments.limits.clone(), has_reports: !arguments.envoy_no_reports, tasks };
    Router::new()
        .route_service(&format!("/{SERVICE_NAME}/ShouldRateLimit"), RateLimitServiceServer::new(door))
        .route_service("/grpc.health.v1.Health/Check", health_service.clone())
        .route_service("/grpc.health.v1.Health/Watch", health_service)
}

#[tonic::async_trait]
impl RateLimitService for Door {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let all_hits = self.read(request.get_ref()).map_err(Status::invalid_argument)?;
        let reply = match &all_hits[..] {
            // The usual request, which needs no list.
            [hits] => conclude(&mut [self.decide(hits).await]),
            _ => conclude(&mut join_all(all_hits.iter().map(|hits| self.decide(hits))).await),
        };
        reply.map(Response::new)
    }
}

impl Door {
    fn read(
        &self,
        RateLimitRequest { domain, descriptors, hits_addend }: &RateLimitRequest,
    ) -> Result<Vec<Hits>, String> {
        if domain.is_empty() {
            return Err("the domain is empty".into());
        } else if !(1..=MOST_DESCRIPTORS).contains(&descriptors.len()) {
            return Err("a request must have 1 to 32 descriptors".into());
        }
        let mut all_hits = Vec::with_capacity(descriptors.len());
        for (index, descriptor) in descriptors.iter().enumerate() {
            let hits = Hits::read(descriptor, domain, *hits_addend, &self.defaults);
            all_hits.push(hits.map_err(|fault| format!("descriptors[{index}]: {fault}"))?);
        }
        Ok(all_hits)
    }

    async fn decide(&self, hits: &Hits) -> Outcome {
        let charge = || hits.charge(hits.count);
        let carried_through = match hits.intent {
            Intent::Refund => self.tasks.spawn(refund(self.limiter.clone(), charge()).boxed()),
            Intent::Report if self.has_reports => self.tasks.spawn(report(self.limiter.clone(), charge()).boxed()),
            Intent::Report | Intent::Request => return self.request(hits).await,
        };
        (carried_through.await.unwrap_or_else(|_| Err(Rejection::unavailable("the server is stopping"))), None)
    }

    async fn request(&self, hits: &Hits) -> Outcome {
        let (statuses, lease) = match self.limiter.acquire(hits.charge(hits.count)).await {
            Ok(lease) => (lease.statuses(), Box::new(lease)),
            Err(rejection) => return (Err(rejection), None),
        };
        // A cost of zero always passes a quota that has a fallback, so a check must ask whether the two have one more
        // unit.
        let unchecked: Vec<_> = spent_with_fallback(&statuses).filter(|unit| hits.costs_nothing_in(unit)).collect();
        if !unchecked.is_empty() {
            let check = unchecked.into_iter().fold(hits.charge(0), |check, unit| check.cost(unit, 1));
            if let Err(refusal) = self.limiter.acquire(check).boxed().await.map(give_back) {
                return (Err(refusal), Some(lease));
            }
        }
        (Ok(statuses), Some(lease))
    }
}

/// Descriptors are charged all or nothing.
fn conclude(outcomes: &mut [Outcome]) -> Result<RateLimitResponse, Status> {
    if outcomes.iter().any(|(answer, _)| answer.is_err()) {
        outcomes.iter_mut().filter_map(|(_, lease)| lease.take()).for_each(|lease| give_back(*lease));
    }
    reply(outcomes.iter().map(|(answer, _)| answer))
}

/// The units of the quotas that have nothing left, and whose fallbacks have nothing either.
fn spent_with_fallback(statuses: &[LimitStatus]) -> impl Iterator<Item = &str> {
    let spent = || statuses.iter().filter(|status| status.remaining() == 0).map(LimitStatus::limit);
    spent()
        .filter(move |quota| spent().any(|balance| quota.fallback_name() == Some(balance.name())))
        .map(Limit::unit_name)
}

/// The first poll gives the units back, and the answer need not wait for their write.
fn give_back(lease: Lease) {
    drop(lease.compensate().now_or_never());
}

async fn report(limiter: RateLimiter, charge: Charge) -> Answer {
    let answer = limiter.acquire(charge.clone()).await.map(|lease| lease.statuses());
    if answer.is_err()
        && let Err(error) = limiter.record(charge).await
    {
        tracing::warn!(%error, "hits that Envoy has reported may not be charged");
    }
    answer
}

async fn refund(limiter: RateLimiter, charge: Charge) -> Answer {
    limiter.refund(charge).await?;
    Ok(Vec::new())
}
