//! Stored limits that are declared in one place, such as a file under version control.

use std::collections::BTreeMap;

use std::time::SystemTime;

use crate::model::{Access, Error, ErrorKind, Id, Limit, Policy, Scope, StoredPolicy, Subscription, field_key};

const LONGEST_NAME: usize = 64;
/// The field that the manifest which made a tier manages.
const EXISTS: &str = "exists";

/// The limits, tiers and access that should be stored, for [`Admin::plan`](super::Admin::plan) and
/// [`Admin::apply`](super::Admin::apply).
///
/// A manifest *manages* what it declares, under its name. Applying it deletes what it used to manage and no longer
/// declares, and leaves everything else alone. What an operator changes by hand is no longer managed, until a manifest
/// that declares it is applied again.
///
/// ```
/// use tower_dynamo_limit::Limit;
/// use tower_dynamo_limit::admin::{Manifest, Scope};
///
/// let manifest = Manifest::new("plans")
///     .limits(Scope::system(), [Limit::per_minute("rpm", 100)])
///     .limits(Scope::entity("acme"), [Limit::per_minute("rpm", 5000)]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Manifest {
    name: String,
    scopes: BTreeMap<Scope, Declared>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Declared {
    limits: Vec<Limit>,
    /// By expiry.
    access: BTreeMap<Option<SystemTime>, Access>,
    subscription: Subscription,
}

impl Manifest {
    /// A manifest that declares nothing. Its name is 1 to 64 bytes.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), scopes: BTreeMap::new() }
    }

    /// Declares more limits at `scope`. If that is a tier or one of its overrides, it declares the tier.
    pub fn limits(mut self, scope: Scope, limits: impl IntoIterator<Item = Limit>) -> Self {
        self.at(scope).limits.extend(limits);
        self
    }

    /// Declares the access of `scope`. Where none is declared, an entity that an operator has disabled stays so.
    pub fn access(mut self, scope: Scope, access: Access) -> Self {
        self.at(scope).access.insert(None, access);
        self
    }

    /// Declares an access that lies over the lasting one until `expiry`.
    pub fn access_until(mut self, scope: Scope, access: Access, expiry: SystemTime) -> Self {
        self.at(scope).access.insert(Some(expiry), access);
        self
    }

    /// Declares the tier that `entity` is on. It need not be registered.
    pub fn tier(self, entity: impl AsRef<str>, tier: impl AsRef<str>) -> Self {
        self.subscribe(entity.as_ref(), |own| own.tier = Some(Id::listed(tier.as_ref())))
    }

    /// Declares the [time zone](super::EntityFields::time_zone) of `entity`.
    pub fn time_zone(self, entity: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        self.subscribe(entity.as_ref(), |own| own.calendar.zone = Some(name.as_ref().into()))
    }

    /// Declares the [billing day](super::EntityFields::billing_day) of `entity`.
    pub fn billing_day(self, entity: impl AsRef<str>, day: u32) -> Self {
        self.subscribe(entity.as_ref(), |own| own.calendar.day = Some(day))
    }

    /// Declares the [billing month](super::EntityFields::billing_month) of `entity`.
    pub fn billing_month(self, entity: impl AsRef<str>, month: u32) -> Self {
        self.subscribe(entity.as_ref(), |own| own.calendar.month = Some(month))
    }

    /// Checks the name, the limits and the calendars, as [`Admin::plan`](super::Admin::plan) does before it reads the
    /// table.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid), naming the scope, the limit and the reason.
    pub fn validate(&self) -> Result<(), Error> {
        if !(1..=LONGEST_NAME).contains(&self.name.len()) {
            return Err(Error::invalid("a manifest's name must be 1 to 64 bytes"));
        }
        self.scopes.iter().try_for_each(|(scope, Declared { limits, subscription, .. })| {
            at_scope(scope, Limit::validate_all(limits).and_then(|()| subscription.validate()))
        })
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.scopes.keys()
    }

    pub(super) fn declares(&self, scope: &Scope) -> bool {
        self.scopes.contains_key(scope)
    }

    pub(super) fn limits_at(&self, scope: &Scope) -> &[Limit] {
        self.scopes.get(scope).map_or(&[], |declared| &declared.limits)
    }

    pub(super) fn sets_access(&self, scope: &Scope) -> bool {
        self.scopes.get(scope).is_some_and(|declared| !declared.access.is_empty())
    }

    pub(super) fn expiries(&self) -> impl Iterator<Item = (&Scope, impl Iterator<Item = SystemTime>)> {
        self.scopes.iter().map(|(scope, Declared { limits, access, .. })| {
            (scope, limits.iter().filter_map(Limit::expires_at).chain(access.keys().copied().flatten()))
        })
    }

    /// An override needs its tier, so it declares that too.
    fn at(&mut self, scope: Scope) -> &mut Declared {
        if let Some(tier) = &scope.tier {
            self.scopes.entry(Scope::of_tier(tier, None)).or_default();
        }
        self.scopes.entry(scope).or_default()
    }

    fn subscribe(mut self, entity: &str, set: impl FnOnce(&mut Subscription)) -> Self {
        set(&mut self.at(Scope::entity(entity)).subscription);
        self
    }

    /// Replaces what it manages in `stored` with what it declares.
    pub(super) fn impose(&self, stored: &mut StoredPolicy) -> Result<(), Error> {
        let was_its_tier = stored.field_managed_by(EXISTS) == Some(&self.name);
        self.withdraw(stored);
        let Some(Declared { limits, access, subscription }) = self.scopes.get(&stored.scope) else {
            // What others have stored on the tier keeps it.
            stored.is_tier &= !was_its_tier || stored.policy != Policy::default();
            return Ok(());
        };
        let scope = stored.scope.clone();
        let take_over = |what: &str, manager: Option<String>| match manager.filter(|manager| *manager != self.name) {
            Some(other) => {
                Err(Error::new(ErrorKind::Conflict, format!("manifest {other:?} manages {what} of {scope}")))
            }
            None => Ok(()),
        };
        for limit in limits {
            take_over(&format!("limit {:?}", limit.name()), stored.managers.insert(limit.key(), self.name.clone()))?;
            stored.policy.insert(limit.clone());
        }
        for (&expiry, &access) in access {
            let manager = match expiry {
                Some(_) => stored.managers.insert(field_key("access", expiry), self.name.clone()),
                None => stored.access_manager.replace(self.name.clone()),
            };
            take_over("the access", manager)?;
            stored.policy.insert_access(access, expiry);
        }
        for (field, _) in
            Subscription::FIELDS.into_iter().zip(subscription.values()).filter(|(_, value)| value.is_some())
        {
            take_over(&format!("the {field}"), stored.managers.insert(field_key(field, None), self.name.clone()))?;
            stored.policy.subscription.copy_field(field, subscription);
        }
        if scope.is_whole_tier() {
            stored.is_tier = true;
            stored.managers.entry(field_key(EXISTS, None)).or_insert_with(|| self.name.clone());
        }
        at_scope(&scope, Limit::validate_all(stored.limits()))
    }

    /// Takes out all that it manages.
    fn withdraw(&self, stored: &mut StoredPolicy) {
        let own: Vec<_> =
            stored.managers.extract_if(.., |_, manager| *manager == self.name).map(|(key, _)| key).collect();
        stored.remove_limits(|limit| own.contains(&limit.key()));
        stored.remove_temporary_access(|expiry| own.contains(&field_key("access", Some(expiry))));
        for field in Subscription::FIELDS.into_iter().filter(|field| own.contains(&field_key(field, None))) {
            stored.policy.subscription.copy_field(field, &Subscription::default());
        }
        if stored.access_manager.take_if(|manager| *manager == self.name).is_some() {
            stored.policy.access = Access::Limited;
        }
    }
}

fn at_scope(scope: &Scope, result: Result<(), Error>) -> Result<(), Error> {
    result.map_err(|error| Error::invalid(format!("for {scope}, {error}")))
}
