//! The items that hold the [`Notes`] of operators' changes.

use std::str::FromStr;

use super::expression::Expression;
use super::record::number;
use super::{Key, Keys, Record, Store};
use crate::ledger::time::Nanos;
use crate::model::Failure;
use crate::policy::{Changes, Line, Notes};

/// Every change is noted on each, and a node reads one. A partition serves the reads of about 9,000 serverless
/// instances.
pub(crate) const NOTES_COPIES: u8 = 4;

impl Keys {
    pub(crate) fn notes(&self, copy: u8) -> Key {
        Key { pk: self.partition(&["n", &copy.to_string()]), sk: "notes".into() }
    }
}

impl Store {
    /// May be sent again, which only makes nodes forget more.
    pub(crate) async fn note_changes(&self, copy: u8, changes: &Changes, now: Nanos) -> Result<(), Failure> {
        let mut write = Expression::upsert();
        for (subject, count) in changes.notes() {
            let [changes, last_hash, changed_at] = attributes(subject.line);
            write.add(&changes, count);
            write.set(&last_hash, number(subject.hash));
            write.set(&changed_at, number(now));
        }
        let result = self.update(&self.keys.notes(copy), write).await?;
        result.map(drop).or_else(|found| found.check_format())
    }
}

impl Record {
    /// An unreadable attribute counts as zero. The others of its line still show a change, and other lines are
    /// unharmed.
    pub(crate) fn notes(&self) -> Result<Notes, Failure> {
        self.check_format()?;
        let line = |index| {
            let [changes, last_hash, changed_at] = attributes(index);
            Line {
                changes: self.or_zero(&changes),
                last_hash: self.or_zero(&last_hash),
                changed_at: self.or_zero(&changed_at),
            }
        };
        Ok(Notes { lines: std::array::from_fn(line) })
    }

    fn or_zero<T: FromStr + Default>(&self, attribute: &str) -> T {
        self.number(attribute).ok().flatten().unwrap_or_default()
    }
}

fn attributes(line: usize) -> [String; 3] {
    ['c', 's', 't'].map(|letter| format!("{letter}{line}"))
}
