//! Loading a file, and reporting its faults by line.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use toml::de::{DeTable, DeValue};
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{Admin, Manifest, Scope};

use super::field::{Fault, Field};
use super::read::{Declared, read};
use crate::exit::Exit;

const LONGEST_QUOTE: usize = 80;

pub(crate) struct File {
    name: String,
    bytes: Vec<u8>,
}

impl File {
    /// `-` is standard input.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let (name, read) = match path.to_str() {
            Some("-") => ("standard input".into(), io::stdin().read_to_end(&mut bytes)),
            _ => (path.display().to_string(), fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))),
        };
        read.map_err(|error| Exit::BadInput.because(format!("{name}: {error}")))?;
        Ok(Self { name, bytes })
    }

    /// The table is read only once the file itself is sound, and only for tiers that it uses and does not declare.
    pub(crate) async fn manifest(&self, admin: &Admin) -> Result<Manifest> {
        let Declared { manifest, other_tiers } = self.parse().map_err(|faults| self.stop(Exit::BadInput, faults))?;
        let mut faults = Vec::new();
        for (tier, if_missing) in other_tiers {
            match admin.policy(Scope::tier(tier)).await {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => faults.extend(if_missing),
                Err(error) => return Err(error.into()),
            }
        }
        if faults.is_empty() { Ok(manifest) } else { Err(self.stop(Exit::NotFound, faults)) }
    }

    fn parse(&self) -> Result<Declared, Vec<Fault>> {
        let text = str::from_utf8(&self.bytes);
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

    fn stop(&self, exit: Exit, mut faults: Vec<Fault>) -> anyhow::Error {
        faults.sort();
        let line = |at: usize| 1 + self.bytes.iter().take(at).filter(|byte| **byte == b'\n').count();
        exit.because_of_all(faults.iter().map(|(at, fault)| format!("{}:{}: {fault}", self.name, line(*at))).collect())
    }
}
