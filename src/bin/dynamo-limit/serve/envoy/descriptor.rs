//! From one of Envoy's descriptors to a charge.

use std::time::Duration;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{Entry, RateLimitOverride};
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use tower_dynamo_limit::{Charge, Limit};

const MOST_ENTRIES: usize = 16;
/// What a descriptor's own limit is called, unless the descriptor names a unit.
const OWN_LIMIT: &str = "requests";

/// One descriptor, understood.
pub(super) struct Hits {
    /// With no costs yet.
    bucket: Charge,
    /// `None` if every limit of the bucket counts the hits.
    unit: Option<String>,
    pub(super) count: u64,
    pub(super) intent: Intent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    /// Take them if they fit.
    Request,
    /// They may have happened already, at the end of a stream. Envoy does not say so, and ignores the answer then.
    Report,
    Refund,
}

/// The entries with a meaning of their own, and the rest as `key=value,key=value`.
#[derive(Default)]
struct Entries<'a> {
    identity: Option<&'a Entry>,
    resource: Option<&'a Entry>,
    tier: Option<&'a Entry>,
    unit: Option<&'a Entry>,
    rest: String,
}

impl Hits {
    /// `of_request` is the request's own `hits_addend`. A descriptor's own limit takes the place of the `defaults`.
    pub(super) fn read(
        descriptor: &RateLimitDescriptor,
        domain: &str,
        of_request: u32,
        defaults: &[Limit],
    ) -> Result<Self, String> {
        let entries = Entries::sort(&descriptor.entries)?;
        let (mut bucket, unit) = (entries.bucket(domain)?, entries.unit.map(|unit| unit.value.clone()));
        if let Some(own) = descriptor.limit {
            let own = own_limit(own, unit.as_deref().unwrap_or(OWN_LIMIT))?;
            let lifted =
                defaults.iter().filter(|limit| limit.name() != own.name()).map(|limit| Limit::unlimited(limit.name()));
            bucket = bucket.limits(lifted.chain([own.clone()]));
        }
        let stated = descriptor.hits_addend.map(|hits| hits.value).or((of_request > 1).then_some(of_request.into()));
        let intent = match stated {
            _ if descriptor.is_negative_hits => Intent::Refund,
            Some(1..) => Intent::Report,
            _ => Intent::Request,
        };
        Ok(Self { bucket: bucket.without_permits(), unit, count: stated.unwrap_or(1), intent })
    }

    pub(super) fn costs_nothing_in(&self, unit: &str) -> bool {
        self.count == 0 || self.unit.as_deref().is_some_and(|own| own != unit)
    }

    pub(super) fn charge(&self, hits: u64) -> Charge {
        match &self.unit {
            Some(unit) => self.bucket.clone().default_cost(0).cost(unit, hits),
            None => self.bucket.clone().default_cost(hits),
        }
    }
}

impl<'a> Entries<'a> {
    fn sort(entries: &'a [Entry]) -> Result<Self, String> {
        if !(1..=MOST_ENTRIES).contains(&entries.len()) {
            return Err("it must have 1 to 16 entries".into());
        }
        let mut sorted = Self::default();
        for entry in entries {
            let place = match entry.key.as_str() {
                "entity" | "api_key" | "remote_address" => &mut sorted.identity,
                "resource" => &mut sorted.resource,
                "tier" => &mut sorted.tier,
                "unit" => &mut sorted.unit,
                _ => {
                    sorted.add_to_rest(entry);
                    continue;
                }
            };
            if entry.value.is_empty() {
                return Err(format!("its entry {:?} is empty", entry.key));
            } else if let Some(earlier) = place.replace(entry) {
                return Err(format!("it has both {:?} and {:?}", earlier.key, entry.key));
            }
        }
        Ok(sorted)
    }

    /// Separators in a key or a value are escaped, so that no two descriptors share a text.
    fn add_to_rest(&mut self, Entry { key, value }: &Entry) {
        for (separator, text) in [(if self.rest.is_empty() { "" } else { "," }, key), ("=", value)] {
            self.rest.push_str(separator);
            for character in text.chars() {
                self.rest.extend(matches!(character, ',' | '=' | '\\').then_some('\\').into_iter().chain([character]));
            }
        }
    }

    fn bucket(&self, domain: &str) -> Result<Charge, String> {
        let mut resource = std::borrow::Cow::from(self.resource.map_or(domain, |resource| &resource.value));
        if self.identity.is_some() && !self.rest.is_empty() {
            resource = format!("{resource},{}", self.rest).into();
        }
        let charge = match self.identity.map(|Entry { key, value }| (key.as_str(), value)) {
            Some(("api_key", key)) => Charge::for_api_key(key, resource),
            Some(("remote_address", address)) => {
                Charge::for_ip(address.parse().map_err(|_| "its remote_address is not an IP address")?, resource)
            }
            Some((_, entity)) => Charge::new(entity, resource),
            None if self.rest.is_empty() => return Err("it has no entry that says who pays".into()),
            None => Charge::new(&self.rest, resource),
        };
        Ok(self.tier.iter().fold(charge, |charge, tier| charge.tier(&tier.value)))
    }
}

fn own_limit(RateLimitOverride { requests_per_unit, unit }: RateLimitOverride, name: &str) -> Result<Limit, String> {
    let (amount, every) = (requests_per_unit.into(), Duration::from_secs);
    let limit = match RateLimitUnit::try_from(unit) {
        Ok(RateLimitUnit::Second) => Limit::new(name, amount, every(1)),
        Ok(RateLimitUnit::Minute) => Limit::new(name, amount, every(60)),
        Ok(RateLimitUnit::Hour) => Limit::new(name, amount, every(3_600)),
        Ok(RateLimitUnit::Day) => Limit::daily_quota(name, amount),
        Ok(RateLimitUnit::Month) => Limit::monthly_quota(name, amount),
        Ok(RateLimitUnit::Year) => Limit::yearly_quota(name, amount),
        _ => return Err("its limit has no known unit of time".into()),
    };
    limit.validate().map(|()| limit).map_err(|error| error.to_string())
}
