//! `why`: what refused an entity at some time in the past.

use std::time::SystemTime;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Explanation, Refusals};
use tower_dynamo_limit::{LimitSource, RejectionKind};

use crate::exit::Exit;
use crate::output::settings::rule;
use crate::output::text::count;
use crate::output::{Report, audit, json};
use crate::target::{Subject, scope};
use crate::times::{self, minute, seconds, stamp};

/// Of the runs of minutes of one cause.
const MOST_RUNS: usize = 8;

#[derive(Debug, Args)]
#[command(
    after_help = "It covers an hour either side, and needs an app that records usage. For this moment, use `status`."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// When, in UTC: 14:05, '2030-01-31 14:05', an RFC 3339 time, or an age such as 90m [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::past)]
    at: Option<SystemTime>,
    /// Only this resource
    #[arg(long, short)]
    resource: Option<String>,
}

pub(super) async fn run(Arguments { subject, at, resource }: Arguments, admin: &Admin) -> Result<Report> {
    let (entity, now) = (subject.id()?, SystemTime::now());
    let at = at.unwrap_or(now);
    if at > now {
        return Err(Exit::BadInput.because(format!("{} UTC is still to come", minute(at))));
    }
    let explanation = admin.explain(scope(Some(&entity), resource.as_deref()), at).await?;
    let is_then = |one: &Refusals| one.minutes().iter().any(|minute| seconds(*minute) / 60 == seconds(at) / 60);
    let (then, around): (Vec<_>, Vec<_>) = explanation.refusals().iter().partition(|one| is_then(one));

    let mut lines = vec![headline(&entity, at, &explanation, !then.is_empty())];
    lines.extend(then.iter().flat_map(|one| describe(one)));
    if !around.is_empty() {
        lines.extend([String::new(), "At other times around then:".into()]);
        lines.extend(around.iter().flat_map(|one| describe(one)));
    }
    if explanation.unexplained() > 0 {
        let unexplained = count(explanation.unexplained());
        lines.extend([
            String::new(),
            format!("Refusals with no cause on record, as from nodes of version 0.1.0: {unexplained}."),
        ]);
    }
    let mut changes = audit::grid();
    explanation.changes().iter().for_each(|record| audit::add_rows(&mut changes, record));
    lines.push(String::new());
    lines.extend((!explanation.changes().is_empty()).then(|| "Changes within an hour of then:".into()));
    lines.extend(changes.lines_or("Nothing that bears on it was changed within an hour of then."));

    let json = json!({
        "entity": entity,
        "at": stamp(at),
        "refused": !then.is_empty(),
        "requests": explanation.requests(),
        "unexplained": explanation.unexplained(),
        "refusals": Value::from_iter(explanation.refusals().iter().map(refusals_json)),
        "changes": Value::from_iter(explanation.changes().iter().map(audit::json)),
    });
    Ok(Report::new(json, lines))
}

fn headline(entity: &str, at: SystemTime, explanation: &Explanation, was_refused: bool) -> String {
    let (at, has_refusals) = (minute(at), !explanation.refusals().is_empty() || explanation.unexplained() > 0);
    match (was_refused, has_refusals, explanation.requests()) {
        (true, ..) => format!("Entity {entity:?} was refused at {at} UTC."),
        (_, true, _) => format!("No refusal of entity {entity:?} is on record for the minute of {at} UTC."),
        (.., 0) => format!(
            "Entity {entity:?} has no usage around {at} UTC. Check the id and the time, and that the app has `record_usage`."
        ),
        (.., requests) => format!(
            "No limit refused entity {entity:?} around {at} UTC, and it had {} admitted. A 503 is not on record: see the app's log.",
            count(requests)
        ),
    }
}

fn describe(refusals: &Refusals) -> Vec<String> {
    let (resource, refused) = (refusals.resource(), count(refusals.count()));
    let cause = match refusals.limit().zip(refusals.owner()) {
        None => "it was disabled (403)".into(),
        Some((limit, owner)) => {
            let others = if refusals.may_have_other_owners() { ", and perhaps of others," } else { "" };
            let how = match refusals.kind() {
                RejectionKind::NeverFits => "allows less than one request cost",
                _ if refusals.is_penalized() => "had been run into, and its penalty was running",
                _ => "had no room",
            };
            format!("limit {:?} ({}) of {owner:?}{others} {how} (429)", limit.name(), rule(limit))
        }
    };
    let place = match (refusals.set_at(), refusals.source()) {
        (Some(scope), _) => format!("for {scope}"),
        (None, Some(LimitSource::Default)) => "in the app's code, as a default".into(),
        (None, Some(LimitSource::Charge)) => "in the app's code, on the charge".into(),
        (None, Some(LimitSource::ChargeTier)) => "on the tier that the app's charge names".into(),
        (None, Some(_)) => "on its owner's tier".into(),
        (None, None) => "for an entity below it, or for another of the charge".into(),
    };
    let by = refusals.set_by().map(|record| format!(", by {} at {}", record.actor(), stamp(record.at())));
    vec![
        String::new(),
        format!("On resource {resource:?}, {cause}."),
        format!("  Set:      {place}{}", by.unwrap_or_default()),
        format!("  Refusals: {refused}, at {}", runs(refusals.minutes())),
    ]
}

/// Such as `14:02-14:06, 14:11`.
fn runs(minutes: &[SystemTime]) -> String {
    let clock =
        |time: &SystemTime| minute(*time).split_once(' ').map(|(_, clock)| clock.to_owned()).unwrap_or_default();
    let run = |run: &[SystemTime]| match run {
        [first, .., last] => format!("{}-{}", clock(first), clock(last)),
        _ => run.iter().map(clock).collect(),
    };
    let runs: Vec<_> = minutes.chunk_by(|a, b| seconds(*b) - seconds(*a) == 60).map(run).collect();
    match &runs[..] {
        [first, .., last] if runs.len() > MOST_RUNS => format!("{first}, {last} and {} times between", runs.len() - 2),
        _ => runs.join(", "),
    }
}

fn refusals_json(refusals: &Refusals) -> Value {
    let kind = match refusals.kind() {
        RejectionKind::Disabled => "disabled",
        RejectionKind::NeverFits => "never_fits",
        _ => "limited",
    };
    json!({
        "resource": refusals.resource(),
        "kind": kind,
        "limit": refusals.limit(),
        "owner": refusals.owner(),
        "may_have_other_owners": refusals.may_have_other_owners(),
        "source": refusals.source(),
        "penalized": refusals.is_penalized(),
        "count": refusals.count(),
        "minutes": Value::from_iter(refusals.minutes().iter().copied().map(stamp)),
        "set_at": refusals.set_at().map(json::scope),
        "set_by": refusals.set_by().map(audit::json),
    })
}
