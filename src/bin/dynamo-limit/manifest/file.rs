//! Loading a file, and reporting its faults and doubts by line.

use std::path::Path;

use anyhow::Result;
use toml::de::{DeTable, DeValue};
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Admin, Manifest, Scope};

use super::field::Field;
use super::read::{Declared, read};
use crate::console::Console;
use crate::exit::Exit;
use crate::input::{Fault, Input};

const LONGEST_QUOTE: usize = 80;
/// About 100,000 scopes. A parsed file can take seventy times its size.
const MOST_MEGABYTES: u64 = 8;

pub(crate) struct File(Input);

impl File {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Input::open(path, MOST_MEGABYTES).map(Self)
    }

    /// The table is read only once the file itself is sound, and only for tiers that it uses and does not declare.
    pub(crate) async fn manifest(&self, admin: &Admin, console: &Console) -> Result<Manifest> {
        let Declared { manifest, other_tiers, doubts } =
            self.parse().map_err(|faults| self.0.stop(Exit::BadInput, faults))?;
        console.warn(self.0.placed(doubts));
        let mut faults = Vec::new();
        for (tier, if_missing) in other_tiers {
            match admin.policy(Scope::tier(tier)).await {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => faults.extend(if_missing),
                Err(error) => return Err(error.into()),
            }
        }
        if faults.is_empty() { Ok(manifest) } else { Err(self.0.stop(Exit::NotFound, faults)) }
    }

    fn parse(&self) -> Result<Declared, Vec<Fault>> {
        let text = str::from_utf8(&self.0.bytes);
        let text = text.map_err(|error| vec![(error.valid_up_to(), "save the file as UTF-8".into())])?;
        let root = DeTable::parse(text).map_err(|error| {
            // There is no field yet, so the line stands for it.
            let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
            let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
            let line = text[start..].lines().next().unwrap_or_default().trim();
            vec![(at, format!("`{}`: {}", &line[..line.floor_char_boundary(LONGEST_QUOTE)], error.message()))]
        })?;
        read(&Field::root(&DeValue::Table(root.into_inner())))
    }
}
