//! `entity`: the tree of keys, users, teams and organisations.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tower_dynamo_limit::admin::{Admin, Entity, EntityFields, Scope};

use crate::console::Console;
use crate::output::Report;
use crate::output::grid::Grid;
use crate::output::policy::{Change, calendar};
use crate::target::Subject;
use crate::times::stamp;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Register an entity. It needs this only to have a parent, children, a tier, a calendar, a name or metadata
    Create {
        #[command(flatten)]
        subject: Subject,
        /// The registered entity to put it under
        #[arg(long, value_name = "ID")]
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
        #[arg(long, value_name = "ID", required_unless_present = "no_parent")]
        parent: Option<String>,
        /// Move it to the top
        #[arg(long, conflicts_with = "parent")]
        no_parent: bool,
    },
    /// Delete an entity and its stored limits. To shut it out, use `access disable`
    Delete(Subject),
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
        Command::Delete(subject) => delete(&subject.id()?, &admin().await?, console).await?,
        Command::List => many(&admin().await?.entities().await?, "No entity is registered."),
        Command::Children(subject) => many(&admin().await?.children(subject.id()?).await?, "It has no children."),
        Command::Id(subject) => subject.id().map(|id| Report::new(json!({"id": id}), [id]))?,
    })
}

async fn update(id: &str, fields: EntityFields, admin: &Admin) -> Result<Report> {
    let before = admin.policy(Scope::entity(id)).await?;
    let report = one(&admin.update_entity(id, fields).await?);
    let after = admin.policy(Scope::entity(id)).await?;
    Ok(Report { notes: Change::new(Some(&before), &after).notes(), ..report })
}

async fn delete(id: &str, admin: &Admin, console: &Console) -> Result<Report> {
    let found = one(&admin.entity(id).await?);
    console.confirm(&found.lines, "Delete this entity, with the limits and the access that are stored for it?")?;
    admin.delete_entity(id).await?;
    Ok(Report::new(found.json, [format!("Deleted entity {id:?}. Its requests are now limited like anyone's.")]))
}

fn one(entity: &Entity) -> Report {
    let mut grid = Grid::default();
    ["id", "name", "parent", "cascade", "created"]
        .into_iter()
        .zip(cells(entity))
        .for_each(|(name, cell)| grid.row([name, &cell]));
    for (name, value) in [
        ("tier", entity.tier().map(String::from)),
        ("time_zone", entity.time_zone().map(String::from)),
        ("billing_day", entity.billing_day().map(|day| day.to_string())),
        ("billing_month", entity.billing_month().map(|month| month.to_string())),
    ] {
        value.iter().for_each(|value| grid.row([name, value]));
    }
    entity.metadata().iter().for_each(|(key, value)| grid.row([&format!("metadata.{key}"), value]));
    Report::new(entity_json(entity), grid.lines())
}

fn many(entities: &[Entity], empty: &str) -> Report {
    let mut grid = Grid::new(["ID", "NAME", "PARENT", "CASCADE", "CREATED", "TIER", "CALENDAR"]);
    for entity in entities {
        let calendar = calendar(entity.time_zone(), entity.billing_day(), entity.billing_month());
        let calendar = if calendar.is_empty() { "-".into() } else { calendar.join(", ") };
        grid.row(cells(entity).into_iter().chain([entity.tier().unwrap_or("-").into(), calendar]));
    }
    Report::new(Value::from_iter(entities.iter().map(entity_json)), grid.lines_or(empty))
}

fn cells(entity: &Entity) -> [String; 5] {
    let [name, parent] = [entity.name(), entity.parent()].map(|text| text.unwrap_or("-").into());
    [entity.id().into(), name, parent, entity.cascades().to_string(), stamp(entity.created_at())]
}

fn entity_json(entity: &Entity) -> Value {
    json!({
        "id": entity.id(),
        "name": entity.name(),
        "parent": entity.parent(),
        "cascade": entity.cascades(),
        "tier": entity.tier(),
        "time_zone": entity.time_zone(),
        "billing_day": entity.billing_day(),
        "billing_month": entity.billing_month(),
        "metadata": entity.metadata(),
        "created_at": stamp(entity.created_at()),
    })
}
