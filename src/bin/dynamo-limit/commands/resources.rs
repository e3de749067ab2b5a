//! Which resources a command is about when it is given none.

use std::collections::BTreeSet;

use anyhow::Result;
use tower_dynamo_limit::admin::{Admin, Scope};
use tower_dynamo_limit::extract::DEFAULT_RESOURCE;

use super::manifest::everything;
use crate::exit::Exit;

/// Those that the entity uses. One with only pooled limits and balances has no bucket, so it gets those that reach
/// them.
async fn all(entity: &str, admin: &Admin) -> Result<Vec<String>> {
    or_pools(admin.resources(entity).await?, entity, admin).await
}

/// The same, with those that its ancestors use.
pub(super) async fn in_cascade(entity: &str, admin: &Admin) -> Result<Vec<String>> {
    or_pools(admin.resources_in_cascade(entity).await?, entity, admin).await
}

async fn or_pools(mut resources: Vec<String>, entity: &str, admin: &Admin) -> Result<Vec<String>> {
    if !resources.is_empty() {
        return Ok(resources);
    }
    if reach(entity, DEFAULT_RESOURCE, None, admin).await? == Reach::Pool {
        return Ok(vec![DEFAULT_RESOURCE.into()]);
    }
    let mut shared = everything(admin).await?;
    shared.retain(|stored| stored.scope().entity_id().is_none() && stored.limits().iter().any(|one| one.is_pooled()));
    for resource in BTreeSet::from_iter(shared.iter().filter_map(|stored| stored.scope().resource_id())) {
        if reach(entity, resource, None, admin).await? == Reach::Pool {
            resources.push(resource.into());
        }
    }
    Ok(resources)
}

/// For a reset or a top-up: the only one that the entity uses, or any that reaches `limit` if that is pooled.
pub(super) async fn one(entity: &str, limit: Option<&str>, admin: &Admin) -> Result<String> {
    let resources = all(entity, admin).await?;
    match (&resources[..], limit) {
        ([], _) if !admin.balances(entity).await?.is_empty() => return Ok(DEFAULT_RESOURCE.into()),
        ([], _) => {
            let fault = format!("entity {entity:?} has no bucket: check the id, or give --resource");
            return Err(Exit::NotFound.because(fault));
        }
        ([only], _) => return Ok(only.clone()),
        (_, Some(_)) => {
            let mut reaches = Vec::new();
            for resource in &resources {
                reaches.push(reach(entity, resource, limit, admin).await?);
            }
            let to_pool = resources.iter().zip(&reaches).find(|(_, reach)| **reach == Reach::Pool);
            if let Some((resource, _)) = to_pool.filter(|_| !reaches.contains(&Reach::Bucket)) {
                return Ok(resource.clone());
            }
        }
        (_, None) => {}
    }
    Err(Exit::BadInput.because(format!("entity {entity:?} uses {resources:?}: choose with --resource")))
}

/// The widest count of an entity's own that a resource leads to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nothing,
    Bucket,
    /// A pooled limit or a balance.
    Pool,
}

async fn reach(entity: &str, resource: &str, limit: Option<&str>, admin: &Admin) -> Result<Reach> {
    // A scope has the id as statuses give it, which for a very long one is a digest.
    let (own, mut widest) = (Scope::entity(entity), Reach::Nothing);
    for status in admin.status(entity, resource).await?.statuses() {
        if Some(status.entity()) == own.entity_id() && limit.is_none_or(|name| name == status.limit().name()) {
            widest = widest.max(if status.limit().is_pooled() { Reach::Pool } else { Reach::Bucket });
        }
    }
    Ok(widest)
}
