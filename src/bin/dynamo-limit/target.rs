//! The arguments that say whom a command is about.

use std::io;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use tower_dynamo_limit::Charge;
use tower_dynamo_limit::admin::Scope;

use crate::exit::Exit;

/// The arguments that name a scope below the system.
const NARROWER: [&str; 4] = ["entity", "api_key", "resource", "tier"];

/// An entity, or none.
#[derive(Debug, Args)]
struct Holder {
    /// The entity's id
    #[arg(long, short, value_name = "ID")]
    entity: Option<String>,
    /// The entity that holds this API key or bearer token. `-` reads it from standard input
    #[arg(long, value_name = "KEY", conflicts_with = "entity", allow_hyphen_values = true)]
    api_key: Option<String>,
}

impl Holder {
    fn id(self) -> Result<Option<String>> {
        let Some(mut key) = self.api_key else { return Ok(self.entity) };
        if key == "-" {
            key.clear();
            io::stdin().read_line(&mut key).context("cannot read the API key from standard input")?;
        }
        // A header's value has no space around it either.
        match key.trim_start_matches('\u{feff}').trim_ascii() {
            "" => Err(Exit::BadInput.because("the API key is empty")),
            key => Ok(Charge::for_api_key(key, "").entity().map(String::from)),
        }
    }
}

/// Exactly one entity.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").required(true).args(["id", "entity", "api_key"]))]
pub(crate) struct Subject {
    /// The entity's id, which may also be given as --entity
    #[arg(value_name = "ENTITY")]
    id: Option<String>,
    #[command(flatten)]
    holder: Holder,
}

impl Subject {
    pub(crate) fn id(self) -> Result<String> {
        self.id.or(self.holder.id()?).ok_or_else(|| Exit::BadInput.because("name an entity"))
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

impl Filter {
    pub(crate) fn scope(self) -> Result<Scope> {
        Ok(scope(self.holder.id()?.as_deref(), self.resource.as_deref()))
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

impl ScopeFilter {
    pub(crate) fn scope(self) -> Result<Scope> {
        match self.tier {
            Some(tier) => Ok(tier_scope(&tier, self.filter.resource.as_deref())),
            None => self.filter.scope(),
        }
    }
}

/// One scope. The system must be asked for by name, so that a forgotten flag cannot change every tenant.
#[derive(Debug, Args)]
#[command(group = ArgGroup::new("scope").required(true).multiple(true).args(NARROWER).arg("system"))]
pub(crate) struct OneScope {
    #[command(flatten)]
    filter: ScopeFilter,
    /// The scope that applies to every entity and resource
    #[arg(long, conflicts_with_all = NARROWER)]
    system: bool,
}

impl OneScope {
    pub(crate) fn scope(self) -> Result<Scope> {
        self.filter.scope()
    }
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
