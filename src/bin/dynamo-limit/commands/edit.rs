//! Changing one scope by hand, and showing what that did.

use anyhow::Result;
use clap::Args;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::{Error, ErrorKind, Limit};

use super::review::{by_hand, review};
use crate::console::Console;
use crate::exit::Exit;
use crate::output::Report;
use crate::output::policy::{Change, TAKES_EFFECT, is_tier};
use crate::times::Expiry;

pub(super) const SYNTAX: &str = "\
A limit is [NAME=]AMOUNT/PERIOD [OPTION]..., in quotes if it has spaces:
  rpm=100/min                    A rate, which refills evenly
  '100 per 5s burst 20'          With no name, it is called after its period
  '10k tokens a minute'          What it counts may follow the amount
  plan=1M/month                  Per day, month or year is a quota, which comes back whole
  'plan=1M/calendar week'        So is a calendar hour or week
  'chat=50k/5h session'          A quota whose period starts with a request
  credits=balance                Spends what `balance add` has put in
  rpm=unlimited                  Lifts the limit of this name that a wider scope sets

Its options:
  unit tokens                    Counts the units that a charge calls tokens
  burst 20                       The most that a rate allows at once
  pooled                         One count for all of an entity's resources
  zone Europe/Paris, at 02:30    Where and when a quota starts [default: the entity's zone, or UTC, at midnight]
  on 15, on monday, on 03-15     The day on which it starts [default: the entity's billing day, or the first]
  fallback credits               A spent quota goes on from this balance
  alert 80% 100%                 Tells the app when this much is used
  penalty 15m                    Running into it blocks the entity for this long
  free                           A cost of zero always passes
  shadow                         Reports what it would refuse, and refuses nothing
  until 2030-01-31T18:00:00Z     Ends then, and the lasting limit of its name is back";

#[derive(Debug, Args)]
pub(crate) struct NewLimits {
    /// Such as rpm=100/min or '100 per 5s'
    #[arg(required = true, value_name = "LIMIT", allow_negative_numbers = true)]
    pub(super) words: Vec<String>,
    #[command(flatten)]
    expiry: Expiry,
}

pub(super) async fn set_limits(
    scope: Scope,
    NewLimits { words, expiry }: NewLimits,
    admin: &Admin,
    console: &Console,
) -> Result<Report> {
    let mut limits = words.iter().map(|text| text.parse()).collect::<Result<Vec<Limit>, _>>()?;
    console.warn(words.iter().filter_map(|text| Limit::likely_misreading(text)));
    if let Some(end) = expiry.end()? {
        if let Some(limit) = limits.iter().find(|limit| limit.expires_at().is_some()) {
            let fault = format!("limit {:?} has an `until` of its own, so leave out --for and --until", limit.name());
            return Err(Exit::BadInput.because(fault));
        }
        limits = limits.into_iter().map(|limit| limit.until(end)).collect();
    }
    review(&by_hand().limits(scope.clone(), limits.clone()), admin, console).await;
    edit(admin, &scope, admin.set_limits(scope.clone(), limits)).await
}

pub(super) async fn delete_limits(
    scope: Scope,
    names: Vec<String>,
    admin: &Admin,
    console: &Console,
) -> Result<Report> {
    console.confirm(&[], &format!("Delete {} from {scope}?", names.join(", ")))?;
    edit(admin, &scope, admin.delete_limits(scope.clone(), names)).await
}

/// Makes `change`, and shows what it did to `scope`.
pub(super) async fn edit(
    admin: &Admin,
    scope: &Scope,
    change: impl Future<Output = Result<(), Error>>,
) -> Result<Report> {
    let before = match admin.policy(scope.clone()).await {
        // The change may be what makes the tier.
        Err(error) if error.kind() == ErrorKind::NotFound && is_tier(scope) => None,
        stored => Some(stored?),
    };
    change.await?;
    let after = admin.policy(scope.clone()).await?;

    let change = Change::new(before.as_ref(), &after);
    let mut report = Report { notes: change.notes(), ..Report::new(change.json(), change.lines()) };
    let is_same = before.as_ref() == Some(&after);
    report.lines.push(if is_same { format!("Nothing changed for {scope}.") } else { TAKES_EFFECT.into() });
    Ok(report)
}
