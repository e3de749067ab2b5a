//! Keeping a file's raw API keys out of the table and out of messages, also when one stands in the wrong column.

use std::collections::HashSet;

use csv::StringRecord;

use super::column::Column;
use super::header::{Header, Place, unquoted};

pub(super) struct Keys {
    place: usize,
    all: HashSet<Box<str>>,
}

impl Keys {
    /// Those in the column at `place`.
    pub(super) fn of(place: usize, records: impl Iterator<Item = StringRecord>) -> Self {
        let all = records.filter_map(|record| record.get(place).map(|key| unquoted(key).into())).collect();
        Self { place, all }
    }

    /// Why the row would store a key as another field, if it would.
    pub(super) fn stray(&self, header: &Header, record: &StringRecord) -> Option<String> {
        // In `Acme, Inc,sk-1` the key has moved a column on. A file with a space after each separator has one before it
        // too.
        let is_spaced = |cell: &str| cell.starts_with(' ');
        let has_split_text = record.iter().take(self.place + 1).skip(1).any(is_spaced);
        if has_split_text && record.get(self.place + 1).is_some_and(|next| !next.is_empty() && !is_spaced(next)) {
            return Some(format!(
                "its cells seem to have shifted. Text with {:?} in it needs quotes",
                char::from(header.separator)
            ));
        }
        header.places.iter().zip(record.iter().map(unquoted)).find_map(|(place, cell)| match place {
            Place::Column(column) if *column != Column::ApiKey && !cell.is_empty() && self.all.contains(cell) => {
                Some(format!("{}: it is one of the file's API keys, and would be stored as it is", column.heading()))
            }
            _ => None,
        })
    }
}

/// A cell that a fault quotes may be a key that nothing has recognised. The fault's line is enough to find it.
pub(super) fn hide_quotes(fault: &mut String) {
    if let (Some(first), Some(last)) = (fault.find('"'), fault.rfind('"')) {
        fault.replace_range(first..=last, "(not shown)");
    }
}
