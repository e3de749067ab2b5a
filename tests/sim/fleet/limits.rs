//! Holds each limit of a tenant to its promises: it admits no more than it has, refuses only for want of room, and
//! counts what was truly spent.

use std::time::Duration;

use tower_dynamo_limit::FailureMode;

use super::account::Case;
use super::history::{Answer, Audit, Record};
use super::model::Model;
use super::rule::{Kind, Rule};
use super::scenario::{Bucket, Tenant};
use super::spells::{Spell, Trouble};
use super::{money, sessions, thresholds};
use crate::oracle::{
    Account, Fate, Funds, RateModel, Refusal, Share, Span, Use, check_books, check_quota, check_rate, check_share,
    explain_quota_refusal,
};
use crate::support::secs;

/// The longest that a flooded node refuses by what it last heard.
const LONGEST_PAUSE: Duration = secs(1);

pub(super) fn check(model: &Model<'_>) -> Vec<String> {
    let (mut faults, mut unexplained) = (Vec::new(), Vec::new());
    for (number, (tenant, audit)) in model.scenario.tenants.iter().zip(&model.history.audits).enumerate() {
        let cases = cases(model, number);
        for counts in cases.chunk_by(|one, other| one.rule == other.rule) {
            let funds = money::funds(model, counts);
            for (index, case) in counts.iter().enumerate() {
                let subject = format!("{} on {} under {}", tenant.name, case.bucket.resource(), case.rule.limit());
                let results = [
                    ("exact", check_exact(case)),
                    ("books", check_audit(model, case, audit)),
                    ("local share", check_shares(model, case, funds.as_ref())),
                    ("session", sessions::check(model, case)),
                    ("threshold", thresholds::check(model, case)),
                ];
                for (promise, result) in results {
                    faults.extend(result.err().map(|fault| format!("{promise}: {subject}: {fault}")));
                }
                let credit = |refusal| funds.as_ref().map_or(0, |funds| funds.least_credit(index, refusal));
                for (record, fault) in unexplained_refusals(model, case, credit) {
                    unexplained.push((record, format!("needless refusal: {subject}: {fault}: {record}")));
                }
            }
        }
        faults.extend(money::check(model, &cases).err());
        faults
            .extend(audit.refusal.iter().map(|refusal| format!("the rest: {} was refused it: {refusal}", tenant.name)));
    }
    // One limit with no room is reason enough for a refusal that names several.
    for (record, fault) in &unexplained {
        let with_room = unexplained.iter().filter(|(other, _)| std::ptr::eq(*other, *record)).count();
        if matches!(&record.answer, Answer::Limited { by, caps, .. } if by.len() + caps.len() == with_room) {
            faults.push(fault.clone());
        }
    }
    faults
}

/// Each count that the tenant has. Those of one limit are together.
fn cases<'a>(model: &Model<'a>, tenant: usize) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for rule in distinct_rules(&model.scenario.tenants[tenant]) {
        let mut buckets: Vec<_> =
            (0..model.scenario.resources).map(|resource| Bucket::of(&rule.limit(), resource)).collect();
        buckets.dedup();
        cases.extend(buckets.into_iter().map(|bucket| Case::new(model, tenant, bucket, rule)));
    }
    cases
}

/// Each limit of the tenant once, with its least amount, which makes the most of a top-up.
fn distinct_rules(tenant: &Tenant) -> Vec<Rule> {
    let (mut rules, mut distinct) = (tenant.plans.concat(), Vec::<Rule>::new());
    rules.sort_by_key(Rule::amount);
    for rule in rules {
        if !distinct.iter().any(|earlier| earlier.continues(&rule)) {
            distinct.push(rule);
        }
    }
    distinct
}

/// While nodes disagree on an amount, the fleet is held to the larger. Before and after that, it is held to the lesser.
fn check_exact(case: &Case<'_>) -> Result<(), String> {
    let Case { rule, calendar, account, conditions, sources, .. } = case;
    // It is judged with its balance.
    if rule.balance().is_some() {
        return Ok(());
    }
    let largest = sources.iter().map(|(_, largest)| *largest).max().unwrap_or(0);
    let knew_larger = sources.iter().filter(|(_, known)| *known > rule.amount()).map(|(record, _)| record.life());
    let larger_era = knew_larger.reduce(|era, life| Span { began: era.began, ended: era.ended.max(life.ended) });
    // Trouble can keep what was taken under the larger amount in a purse for any length of time.
    let lasting = if conditions.is_troubled { secs(86_400) } else { 2 * conditions.linger() + LONGEST_PAUSE };
    let larger_era = larger_era.map(|era| era.extended(lasting));
    let with_uses = |keep: &dyn Fn(Use) -> Option<Use>| Account {
        uses: account.uses.iter().copied().filter_map(keep).collect(),
        ..account.clone()
    };
    let held_to_era = |used: Use| {
        let is_larger = larger_era.is_some_and(|era| era.overlaps(used.acquire));
        Some(Use { amount: if is_larger { largest } else { rule.amount() }, ..used })
    };
    let Kind::Rate(rate) = rule.kind else {
        return check_quota(calendar.as_ref().expect("it is a quota"), &with_uses(&held_to_era), *conditions);
    };
    let Some(era) = larger_era else { return check_rate(rate, account, *conditions) };

    // A debt holds nothing back for certain across a change, since a cut keeps only its share.
    let without_debt =
        |used: Use| if matches!(used.fate, Fate::Owed { .. }) { Use { fate: Fate::Kept, ..used } } else { used };
    check_rate(rate, &with_uses(&|used| Some(Use { amount: largest, ..without_debt(used) })), *conditions)?;
    check_rate(rate, &with_uses(&|used| (used.acquire.ended < era.began).then_some(used)), *conditions)?;
    check_rate(rate, &with_uses(&|used| (used.acquire.began > era.ended).then_some(used)), *conditions)
}

/// The refusals in the name of this limit, with no trouble about, for which the model has no reason.
fn unexplained_refusals<'a>(
    model: &Model<'_>,
    case: &Case<'a>,
    credit: impl Fn(Refusal) -> i128,
) -> Vec<(&'a Record, String)> {
    let Case { rule, calendar, account, conditions, sources, tenant, .. } = case;
    let name = &model.scenario.tenants[*tenant].name;
    let rate_model =
        if let Kind::Rate(rate) = rule.kind { Some(RateModel::new(rate, account, *conditions)) } else { None };
    let (mut unexplained, mut explained) = (Vec::new(), Vec::new());
    let penalties = &model.history.events.penalties;
    for (index, (record, _)) in sources.iter().enumerate() {
        let Answer::Limited { by, penalized, .. } = &record.answer else { continue };
        let is_named = |(refuser, limit): &(String, _)| {
            let plans = model.plans(record, *tenant).concat();
            refuser == name && plans.iter().any(|known| known.continues(rule) && known.limit() == *limit)
        };
        // Only the refusal that starts a penalty needs the limit to be out of room.
        let has_started = |penalty| {
            let is_earlier = |other: &Record| other.has_started(penalty) && other.acquire.ended < record.acquire.ended;
            record.has_started(penalty) && !model.history.records.iter().any(is_earlier)
        };
        let met_a_penalty = penalized.iter().any(is_named) && !penalties.iter().any(has_started);
        if !by.iter().any(is_named) || met_a_penalty {
            continue;
        } else if record.is_posthumous || model.is_troubled(record, record.acquire) {
            explained.push(record);
            continue;
        }
        let patience = (record.acquire.began + record.request.max_wait).saturating_sub(record.acquire.ended);
        let refusal = Refusal { index, heard: last_heard(&sources[..index], record), patience };
        let reason = match (&rate_model, calendar) {
            (Some(rate_model), _) => rate_model.explain(refusal),
            (None, calendar) => {
                // The debt of a fallback never holds back its quota.
                let credit = if rule.options.falls_back { credit(refusal).max(0) } else { credit(refusal) };
                explain_quota_refusal(calendar.as_ref().expect("it is a quota"), account, *conditions, refusal, credit)
            }
        };
        match reason {
            Ok(()) => explained.push(record),
            Err(fault) => unexplained.push((*record, fault)),
        }
    }
    // A caller cannot see which of the requests that ended together started a penalty, so one of them is enough.
    for penalty in penalties.iter().filter(|penalty| explained.iter().any(|record| record.has_started(penalty))) {
        unexplained.retain(|(record, _)| !record.has_started(penalty));
    }
    unexplained
}

/// A node that has just refused others may be in a pause, and answer by what it knew then.
fn last_heard(earlier: &[(&Record, u64)], record: &Record) -> Duration {
    let pause = Span { began: record.acquire.began - LONGEST_PAUSE, ..record.acquire };
    let is_in_flood =
        |other: &&Record| other.link == record.link && other.admission().is_none() && other.acquire.overlaps(pause);
    let flood = earlier.iter().map(|(other, _)| *other).find(is_in_flood);
    flood.map_or(record.acquire.began, |first| first.acquire.began.max(pause.began))
}

fn check_audit<'a>(model: &Model<'a>, case: &Case<'a>, Audit { at, statuses, .. }: &Audit) -> Result<(), String> {
    let Some(last) = case.last_rule(model) else { return Ok(()) };
    let (status, counted) = case.audited(model).ok_or_else(|| format!("it is missing from {statuses:?}"))?;
    if let Some(calendar) = case.calendar.as_ref().filter(|_| last.balance().is_none()) {
        return check_books(calendar, &case.account, case.conditions, (*at, counted));
    }
    if matches!(last.kind, Kind::Rate(rate) if rate.window() < secs(10)) && !status.full_in().is_zero() {
        return Err(format!("it has not refilled after a long rest: {status:?}"));
    }
    Ok(())
}

const SHARE_LAPSE_TIME: Duration = secs(3);

/// Checks each node in each outage that failed every call, since a reply may end an outage and start a new share.
fn check_shares(model: &Model<'_>, case: &Case<'_>, funds: Option<&Funds<'_>>) -> Result<(), String> {
    let FailureMode::Local { nodes, .. } = model.scenario.failure_mode else { return Ok(()) };
    let bought = funds.iter().flat_map(|funds| &funds.balance.gifts).filter_map(|gift| gift.units).sum();
    let is_outage = |spell: &&Spell| spell.trouble == Trouble::Outage && spell.is_on_any(&[case.tenant]);
    let mut links: Vec<_> = case.sources.iter().map(|(record, _)| record.link).collect();
    links.sort_unstable();
    links.dedup();
    for outage in model.history.spells.met().filter(is_outage) {
        let silence = Span { began: outage.during.began + case.conditions.delay, ..outage.during };
        // A quota starts again with each period, and a session may do so without the table.
        let periods =
            case.calendar.as_ref().map_or(1, |calendar| calendar.periods_of(silence, case.conditions).count());
        if periods > 1
            || matches!(case.rule.kind, Kind::Session(_, length) if silence.began + length <= silence.ended + model.skew)
        {
            continue;
        }
        for &link in links.iter().filter(|link| outage.is_on_link(**link)) {
            let (share, uses) = admitted_alone(model, case, link, silence, nodes, bought);
            // Other trouble can open the breaker and let it close within one tenant's outage. To the node an outage has
            // then ended, and a share that goes unused lapses.
            let is_beside = |other: &Spell| other.during != outage.during && other.during.overlaps(outage.during);
            let may_lapse = outage.tenant.is_some() && model.history.spells.met().any(is_beside);
            for uses in uses.chunk_by(|a, b| !may_lapse || b.acquire.ended < a.acquire.ended + SHARE_LAPSE_TIME) {
                check_share(share, uses)
                    .map_err(|fault| format!("link {link} of {nodes}, cut off during {}: {fault}", outage.during))?;
            }
        }
    }
    Ok(())
}

/// What a node admitted by the failure mode during `silence`, in order, and the most that its share can have been.
fn admitted_alone(
    model: &Model<'_>,
    case: &Case<'_>,
    link: usize,
    silence: Span,
    nodes: u32,
    bought: u64,
) -> (Share, Vec<Use>) {
    let name = &model.scenario.tenants[case.tenant].name;
    let (mut uses, mut given_back, mut amount, mut may_use_purse) = (Vec::new(), 0, 0, false);
    for (used, (record, largest)) in case.account.uses.iter().zip(&case.sources).filter(|(used, _)| used.node == link) {
        amount = amount.max(*largest);
        // A node that has never read a stored limit goes without it.
        let has_limit = record.admission().is_some_and(|admission| {
            let plans = model.plans(record, case.tenant).concat();
            let mut known = plans.iter().filter(|known| known.continues(&case.rule));
            known.any(|known| admission.limits.contains(&(name.clone(), known.limit())))
        });
        // The table may have served this bucket before the silence, and the failure mode only the request's others.
        let has_others = model.has_several_buckets(&record.request);
        let asked_at = if has_others { used.acquire.began } else { used.acquire.ended };
        let is_in_silence = silence.began < asked_at && used.acquire.ended < silence.ended;
        match used.fate {
            Fate::Degraded { .. } if has_limit && is_in_silence => {
                uses.push(*used);
                // The failure mode may have been for another bucket, while this one was served from its purse.
                may_use_purse |= case.conditions.purses > 0 && has_others;
            }
            _ if !used.life().extended(case.conditions.linger()).overlaps(silence) => {}
            Fate::Degraded { true_cost, .. } => given_back += used.units.saturating_sub(true_cost),
            Fate::Refunded { units, .. } => given_back += units,
            Fate::Abandoned if used.acquire.began <= silence.began => given_back += used.units,
            _ => {}
        }
    }
    // The order within one instant is not known, so the largest is taken to be the one that overdrew the share.
    uses.sort_by_key(|used| (used.acquire.ended, used.units));
    let (whole, per_second) = match case.rule.kind {
        Kind::Rate(rate) => {
            let per_second = amount as f64 / rate.period.as_secs_f64();
            (per_second * (rate.window() + case.conditions.skew).as_secs_f64(), per_second)
        }
        _ => ((amount + bought + case.account.gifts.iter().filter_map(|gift| gift.units).sum::<u64>()) as f64, 0.0),
    };
    let purse = (case.conditions.ahead.as_secs_f64() * per_second).max(whole / 1_000.0);
    // A quota and its fallback each have a share, which one request may overdraw.
    let costs = case.sources.iter().filter(|(record, _)| case.rule.options.falls_back && record.is_degraded());
    let costs = costs.flat_map(|(record, _)| [record.request.estimates, record.request.true_costs]);
    let overdraft = costs.map(|costs| costs[case.rule.unit]).max().unwrap_or(0);
    let at_once = whole / f64::from(nodes) + (given_back + overdraft) as f64 + if may_use_purse { purse } else { 0.0 };
    (Share { at_once, per_second: per_second / f64::from(nodes) }, uses)
}
