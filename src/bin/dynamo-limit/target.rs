//! The arguments that say whom a command is about.

use anyhow::Result;
use clap::{ArgGroup, Args};
use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::Scope;

use crate::exit::Exit;
use crate::input;

/// The arguments that name a scope below the system.
const NARROWER: [&str; 4] = ["entity", "api_key", "resource", "tier"];

/// An entity, or none.
#[derive(Debug, Args)]
struct Holder {
    /// The entity's id
    #[arg(long, short, value_name = "ID", allow_negative_numbers = true)]
    entity: Option<String>,
    /// The entity that holds this API key or bearer token. `-` reads it from standard input
    #[arg(long, value_name = "KEY", conflicts_with = "entity", allow_hyphen_values = true)]
    api_key: Option<String>,
}

impl Holder {
    fn id(self) -> Result<Option<String>> {
        let Some(mut key) = self.api_key else { return Ok(self.entity) };
        if key == "-" {
            key = input::line()?;
        }
        // A header's value has no space around it either.
        match key.trim_start_matches('\u{feff}').trim_ascii() {
            "" => Err(Exit::BadInput.because("the API key is empty")),
            key => Ok(Some(id_of_key(key))),
        }
    }
}

/// Exactly one entity.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["id", "entity", "api_key"]))]
pub(crate) struct Subject {
    /// The entity's id, which may also be given as --entity
    #[arg(value_name = "ENTITY", allow_negative_numbers = true)]
    id: Option<String>,
    #[command(flatten)]
    holder: Holder,
}

impl Subject {
    pub(crate) fn id(self) -> Result<String> {
        self.id.or(self.holder.id()?).ok_or_else(|| Exit::BadInput.because("name an entity"))
    }
}

/// Options that name a scope.
pub(crate) trait Target: Args {
    /// `bare` is an entity that was given with no option.
    fn scope_with(self, bare: Option<String>) -> Result<Scope>;
}

/// Such options, or an entity's id alone.
#[derive(Debug, Args)]
pub(crate) struct Bare<T: Target> {
    /// The entity's id, which may also be given as --entity
    #[arg(value_name = "ENTITY", allow_negative_numbers = true, conflicts_with_all = ["entity", "api_key"])]
    id: Option<String>,
    #[command(flatten)]
    options: T,
}

impl<T: Target> Bare<T> {
    pub(crate) fn scope(self) -> Result<Scope> {
        self.options.scope_with(self.id)
    }
}

/// Narrows a listing to an entity, a resource or both.
#[derive(Debug, Args)]
pub(crate) struct Filter {
    #[command(flatten)]
    holder: Holder,
    /// The resource
    #[arg(long, short)]
    resource: Option<String>,
}

impl Target for Filter {
    fn scope_with(self, bare: Option<String>) -> Result<Scope> {
        Ok(scope(self.holder.id()?.or(bare).as_deref(), self.resource.as_deref()))
    }
}

/// Narrows a listing of scopes, which may also be a tier's.
#[derive(Debug, Args)]
pub(crate) struct ScopeFilter {
    #[command(flatten)]
    filter: Filter,
    /// The tier
    #[arg(long, value_name = "NAME", conflicts_with_all = ["entity", "api_key"])]
    tier: Option<String>,
}

impl Target for ScopeFilter {
    fn scope_with(self, bare: Option<String>) -> Result<Scope> {
        match (self.tier, bare) {
            (Some(_), Some(_)) => Err(Exit::BadInput.because("an entity cannot be used with --tier")),
            (Some(tier), None) => Ok(tier_scope(&tier, self.filter.resource.as_deref())),
            (None, bare) => self.filter.scope_with(bare),
        }
    }
}

/// One scope. The system must be asked for by name, so that a forgotten flag cannot change every tenant.
#[derive(Debug, Args)]
pub(crate) struct OneScope {
    #[command(flatten)]
    filter: ScopeFilter,
    /// The scope that applies to every entity and resource
    #[arg(long, conflicts_with_all = NARROWER)]
    system: bool,
}

impl OneScope {
    /// Whether the options say whose scope it is, so that no other word can be an entity.
    pub(crate) fn has_owner(&self) -> bool {
        let ScopeFilter { filter: Filter { holder, .. }, tier } = &self.filter;
        self.system || tier.is_some() || holder.entity.is_some() || holder.api_key.is_some()
    }

    pub(crate) fn has_resource(&self) -> bool {
        self.filter.filter.resource.is_some()
    }
}

impl Target for OneScope {
    fn scope_with(self, bare: Option<String>) -> Result<Scope> {
        match (self.system, self.filter.scope_with(bare)?) {
            (is_system, scope) if is_system == (scope == Scope::system()) => Ok(scope),
            (true, _) => Err(Exit::BadInput.because("an entity cannot be used with --system")),
            (false, _) => {
                Err(Exit::BadInput.because("name an entity, or give --api-key, --tier, --resource or --system"))
            }
        }
    }
}

/// The entity that `extract::api_key` and `extract::bearer` make of a key.
pub(crate) fn id_of_key(key: &str) -> String {
    Charge::for_api_key(key, "").entity().unwrap_or_default().into()
}

pub(crate) fn scope(entity: Option<&str>, resource: Option<&str>) -> Scope {
    match (entity, resource) {
        (None, None) => Scope::system(),
        (None, Some(resource)) => Scope::resource(resource),
        (Some(entity), None) => Scope::entity(entity),
        (Some(entity), Some(resource)) => Scope::entity_resource(entity, resource),
    }
}

pub(crate) fn tier_scope(tier: &str, resource: Option<&str>) -> Scope {
    resource.map_or_else(|| Scope::tier(tier), |resource| Scope::tier_resource(tier, resource))
}
