//! The items that hold the [`Notes`] of operators' changes.

use super::expression::Expression;
use super::record::number;
use super::{Key, Keys, Record, Store};
use crate::ledger::time::Nanos;
use crate::model::Failure;
use crate::policy::{LINES, Line, Notes, Subject};

/// Every change is noted on each, and a node reads one. A partition serves the reads of about 9,000 serverless instances.
pub(crate) const NOTES_COPIES: u8 = 4;
const CHANGED_AT: &str = "t";

impl Keys {
    pub(crate) fn notes(&self, copy: u8) -> Key {
        Key { pk: self.partition(&["n", &copy.to_string()]), sk: "notes".into() }
    }
}

impl Store {
    /// May be sent again, which only makes nodes forget more.
    pub(crate) async fn note_change(&self, copy: u8, subject: Subject, now: Nanos) -> Result<(), Failure> {
        let (mut write, (changes, last_hash)) = (Expression::upsert(), attributes(subject.line));
        write.add(&changes, 1);
        write.set(&last_hash, number(subject.hash));
        write.set(CHANGED_AT, number(now));
        let result = self.update(&self.keys.notes(copy), write).await?;
        result.map(drop).or_else(|found| found.check_format())
    }
}

impl Record {
    pub(crate) fn notes(&self) -> Result<Notes, Failure> {
        self.check_format()?;
        let mut lines = [Line::default(); LINES];
        for (index, line) in lines.iter_mut().enumerate() {
            let (changes, last_hash) = attributes(index);
            *line =
                Line { changes: self.number(&changes)?.unwrap_or(0), last_hash: self.number(&last_hash)?.unwrap_or(0) };
        }
        Ok(Notes { lines, changed_at: self.number(CHANGED_AT)? })
    }
}

fn attributes(line: usize) -> (String, String) {
    (format!("c{line}"), format!("s{line}"))
}
