//! What a realistic mix of tenants costs at the table: a few are busy, most are slow, and all come in clumps.

use std::time::Duration;

use fastrand::Rng;
use tower_dynamo_limit::admin::{Admin, EntityFields, Scope};
use tower_dynamo_limit::{Charge, Limit};

use crate::fleet::{Fleet, Outcome, Request, Site};
use crate::support::{ms, run_paused, secs};
use crate::{exponential, figure, heading};

const TENANTS: usize = 140;
/// Tenants' rates are log-normal, with this median in requests a second, and this deviation of their logarithms.
const MEDIAN_RATE: f64 = 1.5;
const RATE_SPREAD: f64 = 2.1;
/// A tenant is on the lowest plan of 60, 600, 6,000... requests a minute that is this many times its mean.
const HEADROOM: f64 = 4.0;
const PLAN_TOKENS_A_REQUEST: u64 = 2_000;
const MEAN_PROMPT_TOKENS: f64 = 1_000.0;
const MEAN_REPLY_TOKENS: f64 = 200.0;
const ESTIMATED_REPLY_TOKENS: u64 = 500;
const TIME_A_TOKEN: Duration = ms(25);
const API_REQUEST_TIME: Duration = ms(20);
/// In a cascade: each tenant's projects, each project's keys, and the models that a tenant has limits on.
const FAN_OUT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Workload {
    /// One limit, on requests.
    Api,
    /// Tokens a minute and a month too. They are charged by estimate, and settled when the reply has streamed.
    Gateway,
    /// The same on four buckets: a key, its project, its tenant, and the tenant's use of one model.
    Cascade,
}

pub(crate) fn run() {
    let fleets = [("4 nodes", Fleet::LongLived(4)), ("20 nodes", Fleet::LongLived(20)), ("Lambda", Fleet::Serverless)];
    println!("{:.0} requests a second in all\n", (0..TENANTS).map(rate_of).sum::<f64>());
    heading(&["Workload", "Fleet", "Write units", "Read units", "Wait for the table", "Refused", "Dollars a million"]);
    for workload in [Workload::Api, Workload::Gateway] {
        fleets.into_iter().for_each(|(name, fleet)| report(workload, name, &play(workload, fleet, secs(30), secs(60))));
    }
    for (name, fleet) in &fleets[..2] {
        report(Workload::Cascade, name, &play(Workload::Cascade, *fleet, secs(30), secs(60)));
    }
    // Its cost hardly depends on time, and it makes eight calls a request.
    let unaided = play(Workload::Cascade, Fleet::WritingThrough(4), secs(15), secs(5));
    report(Workload::Cascade, "4 nodes, `claim_ahead(0.0)`", &unaided);
}

fn report(workload: Workload, fleet: &str, outcome: &Outcome) {
    let [writes, reads, dollars] =
        [outcome.write_units(), outcome.read_units(), outcome.dollars_a_million()].map(figure);
    let (waiting, refused) = (outcome.percent_waiting(), outcome.refused);
    println!("| {workload:?} | {fleet} | {writes} | {reads} | {waiting:.1}% | {refused} | {dollars} |");
}

fn play(workload: Workload, fleet: Fleet, warm_up: Duration, measured: Duration) -> Outcome {
    run_paused(async {
        let (site, mut rng, mut requests) = (Site::new(fleet, &[]).await, Rng::with_seed(1), Vec::new());
        let admin = site.node().admin();
        for tenant in 0..TENANTS {
            store_limits(&admin, workload, tenant).await;
            let mut at = gap(tenant, &mut rng);
            while at < warm_up + measured {
                requests.push(request(workload, tenant, at, &mut rng));
                at += gap(tenant, &mut rng);
            }
        }
        requests.sort_by_key(|request| request.at);
        site.play(requests, warm_up).await
    })
}

/// The tenants stand at even quantiles, so that no draw of a giant decides the result.
fn rate_of(tenant: usize) -> f64 {
    let share = (tenant as f64 + 0.5) / TENANTS as f64;
    // Tukey's approximation of the normal distribution's quantile.
    let deviations = 4.91 * (share.powf(0.14) - (1.0 - share).powf(0.14));
    MEDIAN_RATE * (RATE_SPREAD * deviations).exp()
}

/// Weibull with a shape of a half, which gives clumps and long pauses.
fn gap(tenant: usize, rng: &mut Rng) -> Duration {
    Duration::from_secs_f64(exponential(rng).powi(2) / 2.0 / rate_of(tenant))
}

async fn store_limits(admin: &Admin, workload: Workload, tenant: usize) {
    let mut rpm = 60;
    while (rpm as f64) < HEADROOM * 60.0 * rate_of(tenant) {
        rpm *= 10;
    }
    let tpm = rpm * PLAN_TOKENS_A_REQUEST;
    let mut limits = vec![Limit::per_minute("rpm", rpm)];
    if workload != Workload::Api {
        limits.push(Limit::per_minute("tpm", tpm).unit("tokens"));
        limits.push(Limit::monthly_quota("plan", tpm * 60 * 24 * 30).unit("tokens"));
    }
    let create = async |id: &str, fields| {
        admin.create_entity(id, fields).await.unwrap();
        admin.set_limits(Scope::entity(id), limits.clone()).await.unwrap();
    };
    let tenant = format!("tenant-{tenant}");
    create(&tenant, EntityFields::new()).await;
    for project in (0..FAN_OUT).filter(|_| workload == Workload::Cascade) {
        let project = format!("{tenant}-{project}");
        create(&project, EntityFields::new().parent(&tenant)).await;
        for key in 0..FAN_OUT {
            create(&format!("{project}-{key}"), EntityFields::new().parent(&project)).await;
        }
    }
}

fn request(workload: Workload, tenant: usize, at: Duration, rng: &mut Rng) -> Request {
    let tenant = format!("tenant-{tenant}");
    let [prompt, reply] = [MEAN_PROMPT_TOKENS, MEAN_REPLY_TOKENS].map(|mean| (mean * exponential(rng)) as u64);
    let [project, key, model] = [(); 3].map(|()| rng.usize(..FAN_OUT));
    let estimated =
        |entity: &str, resource: &str| Charge::new(entity, resource).cost("tokens", prompt + ESTIMATED_REPLY_TOKENS);
    let charge = match workload {
        Workload::Api => {
            return Request { at, charge: Charge::new(tenant, "api"), lasts: API_REQUEST_TIME, true_tokens: None };
        }
        Workload::Gateway => estimated(&tenant, "chat"),
        Workload::Cascade => {
            estimated(&format!("{tenant}-{project}-{key}"), "chat").also(estimated(&tenant, &format!("model-{model}")))
        }
    };
    Request { at, charge, lasts: TIME_A_TOKEN * reply as u32, true_tokens: Some(prompt + reply) }
}
