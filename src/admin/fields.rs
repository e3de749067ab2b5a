//! What to set on an entity.

use compact_str::CompactString;

use crate::model::{Entity, Error, Id};

const LONGEST_NAME: usize = 256;
/// Nodes read an entity's whole item, so it is kept small.
const MOST_METADATA: usize = 8192;

/// The fields to set when an entity is created or updated. Those that are not set keep their values.
///
/// ```
/// use tower_dynamo_limit::admin::EntityFields;
///
/// let fields = EntityFields::new().name("Acme's CI key").parent("acme").metadata("team", "ci");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct EntityFields {
    name: Option<String>,
    pub(super) parent: Option<Option<Id>>,
    cascade: Option<bool>,
    pub(super) tier: Option<Option<Id>>,
    time_zone: Option<Option<CompactString>>,
    billing_day: Option<Option<u32>>,
    billing_month: Option<Option<u32>>,
    /// By key. An import holds many of these, and a map's first node takes half a kilobyte.
    metadata: Vec<(CompactString, Option<CompactString>)>,
}

impl EntityFields {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the name for people to read, of at most 256 bytes. An empty one removes it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Puts the entity below `parent`, which must be registered.
    pub fn parent(mut self, parent: impl AsRef<str>) -> Self {
        self.parent = Some(Some(Id::listed(parent.as_ref())));
        self
    }

    /// Puts the entity at the top.
    pub fn no_parent(mut self) -> Self {
        self.parent = Some(None);
        self
    }

    /// Sets whether what charges the entity also charges its parent. For a new entity the default is that it does.
    pub fn cascade(mut self, cascade: bool) -> Self {
        self.cascade = Some(cascade);
        self
    }

    /// Puts the entity on a [tier](super::Scope::tier), which must exist.
    pub fn tier(mut self, tier: impl AsRef<str>) -> Self {
        self.tier = Some(Some(Id::listed(tier.as_ref())));
        self
    }

    /// Takes the entity off its tier.
    pub fn no_tier(mut self) -> Self {
        self.tier = Some(None);
        self
    }

    /// Sets the time zone of the entity's calendar quotas, such as `America/New_York`. The default is `UTC`.
    ///
    /// A change to this, the billing day or the billing month gives no fresh quota: the running period ends when it
    /// would have.
    pub fn time_zone(mut self, name: impl AsRef<str>) -> Self {
        self.time_zone = Some(Some(name.as_ref().into()));
        self
    }

    /// Goes back to the default time zone.
    pub fn no_time_zone(mut self) -> Self {
        self.time_zone = Some(None);
        self
    }

    /// Sets the day on which the entity's monthly and yearly quotas start, from 1 to 31. A day that a month lacks is
    /// its last.
    pub fn billing_day(mut self, day: u32) -> Self {
        self.billing_day = Some(Some(day));
        self
    }

    /// Goes back to the first day.
    pub fn no_billing_day(mut self) -> Self {
        self.billing_day = Some(None);
        self
    }

    /// Sets the month in which the entity's yearly quotas start, from 1 to 12.
    pub fn billing_month(mut self, month: u32) -> Self {
        self.billing_month = Some(Some(month));
        self
    }

    /// Goes back to the first month.
    pub fn no_billing_month(mut self) -> Self {
        self.billing_month = Some(None);
        self
    }

    /// Sets one key of the metadata. Keys and values may take 8 KB in all.
    pub fn metadata(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.with_metadata(key.into(), Some(value.into()))
    }

    /// Removes one key of the metadata.
    pub fn remove_metadata(self, key: impl Into<String>) -> Self {
        self.with_metadata(key.into(), None)
    }

    fn with_metadata(mut self, key: String, value: Option<String>) -> Self {
        let entry = (CompactString::from(key.as_str()), value.as_deref().map(CompactString::from));
        match self.metadata.binary_search_by(|(known, _)| known.cmp(&entry.0)) {
            Ok(index) => self.metadata[index] = entry,
            Err(index) => {
                self.metadata.reserve_exact(1);
                self.metadata.insert(index, entry);
            }
        }
        self
    }

    pub(super) fn set_on(&self, entity: &mut Entity) -> Result<(), Error> {
        if let Some(name) = &self.name {
            entity.name = (!name.is_empty()).then(|| name.clone());
        }
        if let Some(parent) = &self.parent {
            entity.parent.clone_from(parent);
        }
        entity.cascade = self.cascade.unwrap_or(entity.cascade);
        if let Some(tier) = &self.tier {
            entity.subscription.tier.clone_from(tier);
        }
        let calendar = &mut entity.subscription.calendar;
        calendar.zone = self.time_zone.clone().unwrap_or(calendar.zone.take());
        calendar.day = self.billing_day.unwrap_or(calendar.day);
        calendar.month = self.billing_month.unwrap_or(calendar.month);
        entity.subscription.validate()?;
        for (key, value) in &self.metadata {
            match value {
                Some(value) => entity.metadata.insert(key.to_string(), value.to_string()),
                None => entity.metadata.remove(key.as_str()),
            };
        }
        let metadata_bytes: usize = entity.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        let fault = match () {
            () if entity.name().is_some_and(|name| name.len() > LONGEST_NAME) => "its name is over 256 bytes",
            () if entity.metadata.contains_key("") => "a key of its metadata is empty",
            () if metadata_bytes > MOST_METADATA => "its metadata is over 8 KB",
            () => return Ok(()),
        };
        Err(Error::invalid(format!("entity {:?} is invalid: {fault}", entity.id)))
    }
}
