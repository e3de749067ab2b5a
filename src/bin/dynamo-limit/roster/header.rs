//! Finding the header of a file, and with it the separator.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use csv::{ReaderBuilder, StringRecord};

use super::column::Column;
use crate::input::Fault;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// A title and a few notes may stand above the header.
const MOST_ROWS_ABOVE: usize = 20;
const LONGEST_QUOTE: usize = 80;

pub(super) struct Header {
    pub(super) separator: u8,
    /// Where it starts in the file.
    pub(super) at: usize,
    /// What each cell of a row is for.
    pub(super) places: Vec<Place>,
}

pub(super) enum Place {
    Column(Column),
    Ignored,
    /// Its cells must be empty.
    Unnamed,
}

/// Each row that has anything in it, after its offset.
pub(super) fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    // Text in memory, with rows of any length, leaves the reader nothing to fail on.
    let records = reader.into_records().map_while(Result::ok);
    records.filter(|record| record.iter().any(|cell| !cell.trim().is_empty())).map(move |record| {
        // A row's position is where the last one ended, which is before any empty lines.
        let end_of_last = record.position().map_or(0, |position| position.byte() as usize);
        let rest = text.get(end_of_last..).unwrap_or_default();
        (text.len() - rest.trim_start_matches(['\r', '\n']).len(), record)
    })
}

impl Header {
    /// Which cell of a row has a raw API key, if any does.
    pub(super) fn key_place(&self) -> Option<usize> {
        self.places.iter().position(|place| matches!(place, Place::Column(Column::ApiKey)))
    }
    /// It is the early row that has an id's heading and the most other known ones, under whichever separator.
    pub(super) fn find(text: &str, ignored: &[String]) -> Result<Self, Vec<Fault>> {
        let mut candidates = Vec::new();
        for separator in SEPARATORS {
            for (at, record) in records(text, separator).take(MOST_ROWS_ABOVE + 1) {
                let known: BTreeSet<_> = record.iter().filter_map(|cell| Column::named(unquoted(cell))).collect();
                if known.contains(&Column::Id) || known.contains(&Column::ApiKey) {
                    candidates.push(((Reverse(known.len()), at, Reverse(record.len())), separator, record));
                }
            }
        }
        let Some(((_, at, _), separator, record)) = candidates.into_iter().min_by_key(|(rank, ..)| *rank) else {
            // It quotes no cell, since the first row of such a file may hold an API key.
            let fault =
                "no header with a column `id` or `api_key` was found. Start with a row such as id,parent,name,tier";
            return Err(vec![(0, fault.into())]);
        };

        let (mut places, mut seen, mut faults) = (Vec::new(), BTreeSet::new(), Vec::new());
        for heading in record.iter().map(unquoted) {
            let quoted = &heading[..heading.floor_char_boundary(LONGEST_QUOTE)];
            match Column::named(heading) {
                _ if ignored.iter().any(|name| name.trim().eq_ignore_ascii_case(heading)) => places.push(Place::Ignored),
                _ if heading.is_empty() => places.push(Place::Unnamed),
                Some(column) if seen.insert(column.clone()) => places.push(Place::Column(column)),
                Some(column) => faults.push((at, format!("column {quoted:?} is the second for `{}`", column.heading()))),
                None => faults.push((
                    at,
                    format!("column {quoted:?} is none of an entity's fields. Keep it as \"metadata.{quoted}\", or give --ignore-column"),
                )),
            }
        }
        if faults.is_empty() { Ok(Self { separator, at, places }) } else { Err(faults) }
    }
}

/// The cell with no space around it. After a space, the reader takes quotes as part of the text.
pub(super) fn unquoted(cell: &str) -> &str {
    let quoted = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|inner| cell.starts_with(' ') && !inner.contains('"')).unwrap_or(cell).trim()
}
