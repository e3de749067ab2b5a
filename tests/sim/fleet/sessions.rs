//! A session starts with an admission and lasts its length. What it admits is checked as any quota's period is.

use super::account::Case;
use super::history::{Answer, Record};
use super::model::Model;
use super::rule::Kind;
use crate::oracle::{Fate, Span, Use};
use crate::support::secs;

pub(super) fn check(model: &Model<'_>, case: &Case<'_>) -> Result<(), String> {
    let (Kind::Session(_, length), Some(calendar)) = (case.rule.kind, &case.calendar) else { return Ok(()) };
    let (uses, skew) = (&case.account.uses, model.skew);
    // An end is rounded up to a whole second.
    let latest_end = |span: Span| span.ended + length + secs(1) + skew;
    let could_start = |span: Span, end| (span.began + length - skew..=latest_end(span)).contains(&end);
    if let Some(pair) = calendar.ends.windows(2).find(|pair| pair[1] < pair[0] + length) {
        return Err(format!("the sessions that end at {pair:?} overlap"));
    }
    for &end in &calendar.ends {
        let starters = uses.iter().zip(&case.sources).filter(|(used, _)| could_start(used.acquire, end));
        // A request asks again once it has started a session. By then another may have taken its room, or a block have
        // been heard of.
        let is_overtaken = |record: &Record| {
            let is_rival = |other: &Record| !std::ptr::eq(other, record) && other.acquire.overlaps(record.acquire);
            let has_asked_table = record.acquire.began < record.acquire.ended;
            has_asked_table && (record.answer == Answer::Disabled || model.history.records.iter().any(is_rival))
        };
        let is_excused = |used: &Use| used.is_disturbed || model.scenario.is_ill_advised;
        let mut starters =
            starters.filter(|(used, (record, _))| !record.is_refused() || is_excused(used) || is_overtaken(record));
        if starters.next().is_none() && !case.account.gifts.iter().any(|gift| could_start(gift.during, end)) {
            return Err(format!("no admission started the session that ends at {end:?}"));
        }
    }
    let is_covered = |used: &Use| {
        let mut ends = calendar.ends.iter();
        ends.any(|end| (used.acquire.began - skew..=latest_end(used.acquire)).contains(end))
    };
    match uses.iter().find(|used| matches!(used.fate, Fate::Kept) && used.units > 0 && !is_covered(used)) {
        Some(used) => Err(format!("a request was admitted in no session, during {}", used.acquire)),
        None => Ok(()),
    }
}
