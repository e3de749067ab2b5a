//! `entity`: the tree of keys, users, teams and organisations.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use tower_dynamo_limit::admin::{Admin, Entity, EntityFields, Scope};

use super::{import, removal};
use crate::console::Console;
use crate::listing::{self, Listing};
use crate::output::Report;
use crate::output::entity::{self, one};
use crate::output::policy::Change;
use crate::roster;
use crate::target::Subject;

const MOST_SORTED: usize = 10_000;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Register an entity. It needs this only to have a parent, children, a tier, a calendar, a name or metadata
    Create {
        #[command(flatten)]
        subject: Subject,
        /// The registered entity to put it under
        #[arg(long, value_name = "ID", allow_negative_numbers = true)]
        parent: Option<String>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Show a registered entity
    Get(Subject),
    /// Change an entity's tier, calendar, name, cascade or metadata
    Update {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        fields: Fields,
        /// Remove a key of the metadata. May be repeated
        #[arg(long, value_name = "KEY")]
        remove_metadata: Vec<String>,
    },
    /// Move an entity, with all that is below it
    Move {
        #[command(flatten)]
        subject: Subject,
        /// The new parent
        #[arg(long, value_name = "ID", required_unless_present = "no_parent", allow_negative_numbers = true)]
        parent: Option<String>,
        /// Move it to the top
        #[arg(long, conflicts_with = "parent")]
        no_parent: bool,
    },
    /// Delete an entity and its stored limits. To shut it out, use `access disable`
    Delete(removal::Arguments),
    /// Register or update the entities in a CSV file
    Import(import::Arguments),
    /// Print every registered entity as CSV, for `import`. It scans the table
    Export {
        /// Start with a byte-order mark, without which Excel misreads accents
        #[arg(long)]
        bom: bool,
    },
    /// List every registered entity. It scans the table
    List,
    /// List the entities directly below one
    Children(Subject),
    /// Print the id behind --api-key. It makes no call
    Id(Subject),
}

#[derive(Debug, Args)]
pub(crate) struct Fields {
    /// A name for people to read. An empty one removes it
    #[arg(long)]
    name: Option<String>,
    /// Whether its requests also charge its parent. For a new entity they do
    #[arg(long, value_name = "BOOL")]
    cascade: Option<bool>,
    /// Set a key of the metadata. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    metadata: Vec<(String, String)>,
    /// Put it on this tier, which must exist
    #[arg(long, value_name = "NAME")]
    tier: Option<String>,
    /// Take it off its tier
    #[arg(long, conflicts_with = "tier")]
    no_tier: bool,
    /// The zone whose midnight starts its quotas, such as Europe/Paris. For a new entity it is UTC
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// The day, 1 to 31, on which its monthly and yearly quotas start. For a new entity it is 1
    #[arg(long, value_name = "DAY")]
    billing_day: Option<u32>,
    /// The month, 1 to 12, in which its yearly quotas start. For a new entity it is 1
    #[arg(long, value_name = "MONTH")]
    billing_month: Option<u32>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE, as in team=search")
}

impl Fields {
    fn set_on(self, fields: EntityFields) -> EntityFields {
        let fields = self.name.into_iter().fold(fields, EntityFields::name);
        let fields = self.cascade.into_iter().fold(fields, EntityFields::cascade);
        let fields =
            if self.no_tier { fields.no_tier() } else { self.tier.into_iter().fold(fields, EntityFields::tier) };
        let fields = self.time_zone.into_iter().fold(fields, EntityFields::time_zone);
        let fields = self.billing_day.into_iter().fold(fields, EntityFields::billing_day);
        let fields = self.billing_month.into_iter().fold(fields, EntityFields::billing_month);
        self.metadata.into_iter().fold(fields, |fields, (key, value)| fields.metadata(key, value))
    }
}

pub(super) async fn run(command: Command, admin: impl AsyncFn() -> Result<Admin>, console: &Console) -> Result<Report> {
    Ok(match command {
        Command::Create { subject, parent, fields } => {
            let fields = fields.set_on(parent.into_iter().fold(EntityFields::new(), EntityFields::parent));
            one(&admin().await?.create_entity(subject.id()?, fields).await?)
        }
        Command::Get(subject) => one(&admin().await?.entity(subject.id()?).await?),
        Command::Update { subject, fields, remove_metadata } => {
            let removals = remove_metadata.into_iter().fold(EntityFields::new(), EntityFields::remove_metadata);
            update(&subject.id()?, fields.set_on(removals), &admin().await?).await?
        }
        Command::Move { subject, parent, .. } => {
            one(&admin().await?.move_entity(subject.id()?, parent.as_deref()).await?)
        }
        Command::Delete(arguments) => removal::run(arguments, &admin().await?, console).await?,
        Command::Import(arguments) => import::run(arguments, &admin().await?, console).await?,
        Command::Export { .. } if console.is_json => many(admin().await?.entities().await?, "", console)?,
        Command::Export { bom } => listing::csv(console, roster::rows(&admin().await?.entities().await?, bom))?,
        Command::List => list(&admin().await?, console).await?,
        Command::Children(subject) => {
            many(admin().await?.children(subject.id()?).await?, "It has no children.", console)?
        }
        Command::Id(subject) => subject.id().map(|id| Report::new(json!({"id": id}), [id]))?,
    })
}

async fn update(id: &str, fields: EntityFields, admin: &Admin) -> Result<Report> {
    let before = admin.policy(Scope::entity(id)).await?;
    let report = one(&admin.update_entity(id, fields).await?);
    let after = admin.policy(Scope::entity(id)).await?;
    Ok(Report { notes: Change::new(Some(&before), &after).notes(), ..report })
}

/// Sorted if there are few. More are printed as the scan finds them.
async fn list(admin: &Admin, console: &Console) -> Result<Report> {
    let (mut pages, mut first) = (admin.entity_pages(), Vec::new());
    while first.len() <= MOST_SORTED
        && let Some(page) = pages.next().await?
    {
        first.extend(page);
    }
    first.sort_unstable_by(|a, b| a.id().cmp(b.id()));
    let (mut listing, mut is_sorted) = (Listing::new(console, entity::grid()), true);
    push_all(&mut listing, first)?;
    while let Some(page) = pages.next().await? {
        is_sorted &= page.is_empty();
        push_all(&mut listing, page)?;
    }
    let mut report = listing.finish("No entity is registered.")?;
    report
        .notes
        .extend((!is_sorted).then(|| "so long a list is in the table's order. `entity export` sorts it".into()));
    Ok(report)
}

fn many(entities: Vec<Entity>, if_empty: &str, console: &Console) -> Result<Report> {
    let mut listing = Listing::new(console, entity::grid());
    push_all(&mut listing, entities)?;
    listing.finish(if_empty)
}

fn push_all(listing: &mut Listing<'_>, entities: Vec<Entity>) -> Result<()> {
    entities.iter().try_for_each(|one| listing.push(|| entity::json(one), |grid| entity::add_row(grid, one)))
}
