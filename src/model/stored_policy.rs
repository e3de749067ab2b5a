//! What is stored at one scope, and which manifest manages each part of it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::moment::{end_of, with_expiry};
use super::{Access, Limit, Policy, Scope, Subscription, subscription_getters};

/// The limits and the access that are stored at one [`Scope`]. For an entity it also has the tier and the calendar.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredPolicy {
    pub(crate) scope: Scope,
    pub(crate) policy: Policy,
    /// The manifest that manages each limit, by its [key](Limit::key), and anything else by its [`field_key`].
    pub(crate) managers: BTreeMap<String, String>,
    /// That of the lasting access.
    pub(crate) access_manager: Option<String>,
    /// Whether this is a tier that exists, which it may with no limit.
    pub(crate) is_tier: bool,
}

/// No limit's name has a bracket.
pub(crate) fn field_key(field: &str, expiry: Option<SystemTime>) -> String {
    with_expiry(&format!("({field})"), expiry)
}

impl StoredPolicy {
    pub(crate) fn empty(scope: Scope) -> Self {
        Self { scope, policy: Policy::default(), managers: BTreeMap::new(), access_manager: None, is_tier: false }
    }

    /// Where it is stored.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The limits, by name. Of several with one name, which have different [expiries](Limit::until), the last is in
    /// force.
    pub fn limits(&self) -> &[Limit] {
        &self.policy.limits
    }

    /// Whether the scope is disabled or exempt, once any [temporary access](Self::temporary_access) has ended.
    pub fn access(&self) -> Access {
        self.policy.access
    }

    /// Each access that has an expiry, with that time. The last ends first, and is in force.
    pub fn temporary_access(&self) -> &[(Access, SystemTime)] {
        &self.policy.temporary_access
    }

    subscription_getters!(policy.subscription);

    /// The name of the manifest that manages the lasting limit called `limit`, if one does.
    pub fn managed_by(&self, limit: &str) -> Option<&str> {
        self.managers.get(limit).map(String::as_str)
    }

    /// The same for any of the [`limits`](Self::limits), with an expiry or not.
    pub fn limit_managed_by(&self, limit: &Limit) -> Option<&str> {
        self.managed_by(&limit.key())
    }

    /// The name of the manifest that manages the access, if one does.
    pub fn access_managed_by(&self) -> Option<&str> {
        self.access_manager.as_deref()
    }

    /// The same for the temporary access that ends at `expiry`.
    pub fn temporary_access_managed_by(&self, expiry: SystemTime) -> Option<&str> {
        self.managed_by(&field_key("access", Some(expiry)))
    }

    /// The same for `tier`, `time_zone`, `billing_day` or `billing_month`, and for whether a tier `exists`.
    pub fn field_managed_by(&self, field: &str) -> Option<&str> {
        self.managed_by(&field_key(field, None))
    }

    /// Whether nothing is stored.
    pub fn is_empty(&self) -> bool {
        *self == Self::empty(self.scope.clone())
    }

    /// The part that version 0.1.0 can express, which is kept where that version looks.
    pub(crate) fn plain(&self) -> Self {
        let mut plain = Self::empty(self.scope.clone());
        if self.scope.tier.is_none() {
            plain.policy.limits = self.limits().iter().filter(|limit| limit.is_plain()).cloned().collect();
            plain.managers = self.managers.clone();
            plain.managers.retain(|key, _| plain.policy.limits.iter().any(|limit| limit.name() == key));
            (plain.policy.access, plain.access_manager) = (self.access(), self.access_manager.clone());
        }
        plain
    }

    /// All that is not [plain](Self::plain).
    pub(crate) fn terms(&self) -> Self {
        let mut terms = self.clone();
        if self.scope.tier.is_none() {
            terms.remove_limits(Limit::is_plain);
            (terms.policy.access, terms.access_manager) = (Access::Limited, None);
        }
        terms
    }

    /// Puts the [terms](Self::terms) back with the plain part.
    pub(crate) fn add_terms(&mut self, terms: Self) {
        self.policy.add_terms(terms.policy);
        self.managers.extend(terms.managers);
        self.access_manager = self.access_manager.take().or(terms.access_manager);
        self.is_tier = terms.is_tier;
    }

    /// Stores `limit`, and makes it the one in force: those of its name that end sooner are dropped.
    pub(crate) fn put(&mut self, limit: Limit) {
        self.remove_limits(|known| known.name() == limit.name() && known.end() < limit.end());
        self.policy.insert(limit);
    }

    /// The same for an access.
    pub(crate) fn put_access(&mut self, access: Access, expiry: Option<SystemTime>) {
        self.remove_temporary_access(|known| end_of(Some(known)) < end_of(expiry));
        self.policy.insert_access(access, expiry);
    }

    /// Takes from its manifest whatever differs from `before`. What an operator has set by hand must not go with a line
    /// of a file.
    pub(crate) fn release_changed(&mut self, before: &Self) {
        for limit in self.policy.limits.iter().filter(|limit| !before.limits().contains(limit)) {
            self.managers.remove(&limit.key());
        }
        for (_, expiry) in self.policy.temporary_access.iter().filter(|one| !before.temporary_access().contains(one)) {
            self.managers.remove(&field_key("access", Some(*expiry)));
        }
        let values = self.policy.subscription.values().into_iter().zip(before.policy.subscription.values());
        for (field, _) in Subscription::FIELDS.into_iter().zip(values).filter(|(_, (new, old))| new != old) {
            self.managers.remove(&field_key(field, None));
        }
        if self.access() != before.access() {
            self.access_manager = None;
        }
    }

    pub(crate) fn remove_limits(&mut self, is_unwanted: impl Fn(&Limit) -> bool) {
        for limit in self.policy.limits.extract_if(.., |limit| is_unwanted(limit)) {
            self.managers.remove(&limit.key());
        }
    }

    pub(crate) fn remove_temporary_access(&mut self, is_unwanted: impl Fn(SystemTime) -> bool) {
        for (_, expiry) in self.policy.temporary_access.extract_if(.., |(_, expiry)| is_unwanted(*expiry)) {
            self.managers.remove(&field_key("access", Some(expiry)));
        }
    }

    /// `now` is in nanoseconds since the Unix epoch.
    pub(crate) fn remove_expired(&mut self, now: i64) {
        self.remove_limits(|limit| limit.end() <= now);
        self.remove_temporary_access(|expiry| end_of(Some(expiry)) <= now);
    }
}
