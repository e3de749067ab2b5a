//! The item behind a lease token.

use aws_sdk_dynamodb::types::AttributeValue;
use sha2::{Digest, Sha256};

use super::expression::Expression;
use super::record::{Attributes, TTL, as_text, number, parse_number, text};
use super::{Key, Keys, Record, Store};
use crate::ledger::time::{Nanos, seal_expiry};
use crate::ledger::{Level, Lineage, MOST_SHIFT, Rule, Shard, StoredBucket, StoredLease, StoredRule, StoredSlice};
use crate::model::{BucketId, BucketKind, Counts, Failure, Id, LeaseToken, LimitSource, UnitCosts, UsageKey};

const BUCKETS: &str = "buckets";
const TRUE_COSTS: &str = "costs";
const USAGE: &str = "usage";
const EXPIRES: &str = "expires";
/// The random number of the call that has settled it.
const SETTLED: &str = "settled";

const KINDS: [(BucketKind, &str); 4] =
    [(BucketKind::Usual, "b"), (BucketKind::Pool, "p"), (BucketKind::Balances, "w"), (BucketKind::Permits, "c")];
const SOURCES: [(LimitSource, &str); 9] = [
    (LimitSource::EntityResource, "er"),
    (LimitSource::Entity, "e"),
    (LimitSource::TierResource, "tr"),
    (LimitSource::Tier, "t"),
    (LimitSource::ChargeTier, "ct"),
    (LimitSource::Charge, "c"),
    (LimitSource::Resource, "r"),
    (LimitSource::System, "s"),
    (LimitSource::Default, "d"),
];

impl Keys {
    /// A hash, so that whoever can read the table or a log of its keys cannot settle leases.
    pub(crate) fn lease(&self, token: &LeaseToken) -> Key {
        let hash: String = Sha256::digest(token.to_string())[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        Key { pk: self.partition(&["l", &hash]), sk: "lease".into() }
    }
}

impl Store {
    /// It may be sent again, since a copy that arrives late cannot replace the item.
    pub(crate) async fn store_lease(&self, token: &LeaseToken, lease: &StoredLease) -> Result<(), Failure> {
        let (mut record, mut condition) = (Record::new(&self.keys.lease(token)), Expression::default());
        record.set(BUCKETS, AttributeValue::L(lease.buckets.iter().map(bucket_value).collect()));
        record.set(TRUE_COSTS, costs_value(lease.true_costs.iter()));
        record.set(USAGE, AttributeValue::L(lease.usage.iter().map(usage_value).collect()));
        record.set(EXPIRES, number(lease.expires_at));
        record.set(TTL, number(seal_expiry(lease.expires_at)));
        condition.require_absent(EXPIRES);
        self.put(record, condition).await.map(drop)
    }

    /// Says whether `settler` is the first to have done so. It may be sent again.
    pub(crate) async fn mark_settled(&self, token: &LeaseToken, settler: u64) -> Result<bool, Failure> {
        let mut write = Expression::existing();
        write.require_absent_or(SETTLED, "=", settler);
        write.set(SETTLED, number(settler));
        Ok(self.update(&self.keys.lease(token), write).await?.is_ok())
    }

    /// Makes a lease that is open `now` last at least until `expires_at`. Gives the item as it then is.
    pub(crate) async fn prolong_lease(
        &self,
        token: &LeaseToken,
        expires_at: Nanos,
        now: Nanos,
    ) -> Result<Record, Failure> {
        let mut write = Expression::existing();
        write.require_absent(SETTLED);
        write.require_absent_or(EXPIRES, ">", now);
        write.require_absent_or(EXPIRES, "<=", expires_at);
        write.set(EXPIRES, number(expires_at));
        write.set(TTL, number(seal_expiry(expires_at)));
        let (Ok(record) | Err(record)) = self.update(&self.keys.lease(token), write).await?;
        Ok(record)
    }
}

impl Record {
    /// `None` if there is no such item.
    pub(crate) fn lease(&self) -> Result<Option<StoredLease>, Failure> {
        self.check_format()?;
        if !self.exists() {
            return Ok(None);
        }
        let required = |name| self.corrupt(name);
        let buckets = self.get(BUCKETS, |value| list(value, bucket).filter(|all| are_linked(all)))?;
        Ok(Some(StoredLease {
            buckets: buckets.ok_or_else(|| required(BUCKETS))?,
            true_costs: self.get(TRUE_COSTS, costs)?.unwrap_or_default(),
            usage: self.get(USAGE, |value| list(value, usage))?.unwrap_or_default(),
            expires_at: self.get(EXPIRES, time)?.ok_or_else(|| required(EXPIRES))?,
            is_settled: self.0.contains_key(SETTLED),
        }))
    }
}

/// Whether each quota's fallback is one.
fn are_linked(buckets: &[StoredBucket]) -> bool {
    let is_fallback =
        |bucket: &StoredBucket| matches!(&bucket.rules[..], [only] if only.rule.is_fallback && only.fallback.is_none());
    let mut links =
        buckets.iter().flat_map(|bucket| &bucket.rules).filter_map(|stored| Some((stored.cost, stored.fallback?)));
    links.all(|(own, (index, whole))| own <= whole && buckets.get(index).is_some_and(is_fallback))
}

fn bucket_value(StoredBucket { id, admitted_at, rules, permit }: &StoredBucket) -> AttributeValue {
    let mut fields = Attributes::from([
        ("k".into(), text(word(&KINDS, id.kind))),
        ("e".into(), text(id.entity.as_str())),
        ("r".into(), text(id.resource.as_str())),
        ("at".into(), number(admitted_at)),
        ("rules".into(), AttributeValue::L(rules.iter().map(|rule| text(rule_text(rule, *admitted_at))).collect())),
    ]);
    fields.extend(permit.map(|(part, holder)| ("permit".into(), text(format!("{part} {holder}")))));
    AttributeValue::M(fields)
}

fn bucket(value: &AttributeValue) -> Option<StoredBucket> {
    let fields = value.as_m().ok()?;
    let field = |name| as_text(fields.get(name)?);
    let rules = list(fields.get("rules")?, |value| rule(as_text(value)?))?;
    let (kind, limit) = (meaning(&KINDS, field("k")?)?, &rules.first()?.rule.limit);
    let permit = match field("permit").map(|permit| permit.split_once(' ')) {
        Some(permit) => Some((permit?.0.parse().ok()?, permit?.1.parse().ok()?)),
        None => None,
    };
    let is_permit = permit.is_some();
    let id = BucketId {
        entity: Id::stored(field("e")?),
        resource: Id::stored(field("r")?),
        shadow: limit.is_shadow(),
        kind,
    };
    let is_sound = (kind == BucketKind::Permits) == is_permit
        && rules.iter().all(|stored| stored.rule.limit.is_concurrent() == is_permit);
    is_sound.then_some(StoredBucket { id, admitted_at: time(fields.get("at")?)?, rules, permit })
}

/// `<cost> <span> <source> <fallback> <slices> <limit>`
fn rule_text(StoredRule { rule, cost, slices, fallback }: &StoredRule, admitted_at: Nanos) -> String {
    let fallback = match fallback {
        Some((index, whole)) => format!("{index}:{whole}"),
        None => if rule.is_fallback { "is" } else { "-" }.into(),
    };
    let slice_text = |StoredSlice { start, end, shard, lineage }: &StoredSlice| {
        format!(
            "{start}:{}:{}:{}:{}:{}:{},",
            *end - *start,
            { shard.epoch },
            shard.index,
            shard.shift,
            lineage.origin,
            lineage.raises
        )
    };
    let slices: String = slices.iter().map(slice_text).collect();
    format!("{cost} {} {} {fallback} {slices} {}", rule.span_at(admitted_at), word(&SOURCES, rule.source), rule.limit)
}

fn rule(text: &str) -> Option<StoredRule> {
    let [cost, span, source, fallback, slices, limit] = Vec::from_iter(text.splitn(6, ' ')).try_into().ok()?;
    let (limit, source) = (limit.parse().ok()?, meaning(&SOURCES, source)?);
    let rule = if fallback == "is" { Rule::fallback(limit, source) } else { Rule::new(limit, source) };
    let fallback = match fallback.split_once(':') {
        Some((index, whole)) => Some((index.parse().ok()?, whole.parse().ok()?)),
        None => None,
    };
    let slices = slices.split_terminator(',').map(slice).collect::<Option<_>>()?;
    Some(StoredRule { rule: rule?.on_span(span.parse().ok()?), cost: cost.parse().ok()?, slices, fallback })
}

fn slice(text: &str) -> Option<StoredSlice> {
    let [start, length, epoch, index, shift, origin, raises] = Vec::from_iter(text.split(':')).try_into().ok()?;
    let (start, length) = (Level::stored(start.parse().ok()?)?, Level::stored(length.parse().ok()?)? - Level::ZERO);
    let shard = Shard { epoch: epoch.parse().ok()?, index: index.parse().ok()?, shift: shift.parse().ok()? };
    let lineage = Lineage { origin: origin.parse().ok()?, raises: raises.parse().ok()? };
    let is_sound = length.is_positive() && shard.shift <= MOST_SHIFT && shard.index >> shard.shift == 0;
    is_sound.then_some(StoredSlice { start, end: start + length, shard, lineage })
}

fn usage_value((key, estimates): &(UsageKey, Counts)) -> AttributeValue {
    AttributeValue::M(Attributes::from([
        ("e".into(), text(key.entity.as_str())),
        ("r".into(), text(key.resource.as_str())),
        ("hour".into(), number(key.start)),
        ("cascaded".into(), AttributeValue::Bool(key.is_cascaded)),
        ("requests".into(), number(estimates.requests)),
        ("units".into(), costs_value(estimates.units.iter().map(|(unit, cost)| (unit.as_str(), *cost)))),
    ]))
}

fn usage(value: &AttributeValue) -> Option<(UsageKey, Counts)> {
    let fields = value.as_m().ok()?;
    let id = |name| as_text(fields.get(name)?).map(Id::stored);
    let start = parse_number(fields.get("hour")?).filter(|start| *start <= super::LAST_HOUR)?;
    let key =
        UsageKey { start, entity: id("e")?, resource: id("r")?, is_cascaded: *fields.get("cascaded")?.as_bool().ok()? };
    let units = costs(fields.get("units")?)?.iter().map(|(unit, cost)| (unit.into(), cost)).collect();
    Some((key, Counts { requests: parse_number(fields.get("requests")?)?, units, ..Counts::default() }))
}

/// A list of `<cost> <unit>`, since a unit may be any text and a map's key may not.
fn costs_value<'a>(costs: impl Iterator<Item = (&'a str, u64)>) -> AttributeValue {
    AttributeValue::L(costs.map(|(unit, cost)| text(format!("{cost} {unit}"))).collect())
}

fn costs(value: &AttributeValue) -> Option<UnitCosts> {
    let mut costs = UnitCosts::default();
    for entry in value.as_l().ok()? {
        let (cost, unit) = as_text(entry)?.split_once(' ')?;
        costs.set(unit, cost.parse().ok()?);
    }
    Some(costs)
}

fn time(value: &AttributeValue) -> Option<Nanos> {
    parse_number(value).filter(|time| (0..Nanos::MAX / 2).contains(time))
}

fn list<T>(value: &AttributeValue, read: impl Fn(&AttributeValue) -> Option<T>) -> Option<Vec<T>> {
    value.as_l().ok()?.iter().map(read).collect()
}

fn word<T: PartialEq>(words: &[(T, &'static str)], meant: T) -> &'static str {
    words.iter().find(|(known, _)| *known == meant).map_or("", |(_, word)| word)
}

fn meaning<T: Copy>(words: &[(T, &str)], word: &str) -> Option<T> {
    words.iter().find(|(_, known)| *known == word).map(|(meant, _)| *meant)
}
