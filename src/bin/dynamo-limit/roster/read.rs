//! From a file's rows to a roster, and to the faults of their cells.

use std::path::Path;

use anyhow::Result;
use csv::StringRecord;
use tower_dynamo_limit::admin::{EntityFields, ImportPlan, Roster};

use super::cell::decode;
use super::column::Column;
use super::header::{Header, Place, records, unquoted};
use super::keys::{self, Keys};
use crate::exit::Exit;
use crate::input::{Fault, Input};
use crate::target::id_of_key;

const MOST_MEGABYTES: u64 = 32;
const MOST_ROWS: usize = 250_000;
/// A wide header over short rows would take memory out of all proportion to the file.
const MOST_CELLS: usize = 8_000_000;

/// It holds UTF-8.
pub(crate) struct File(pub(crate) Input);

impl File {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut input = Input::open(path, MOST_MEGABYTES)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&input.bytes);
        let fault = text.find(['\u{fffd}', '\0']).filter(|_| is_malformed);
        input.bytes = text.into_owned().into_bytes();
        match fault {
            Some(at) => Err(input.stop(Exit::BadInput, vec![(at, "save the file as CSV in UTF-8".into())])),
            None => Ok(Self(input)),
        }
    }

    /// The roster has the rows that have an id.
    pub(crate) fn read(&self, ignored: &[String]) -> Result<(Roster, Rows)> {
        let text = str::from_utf8(&self.0.bytes)?;
        let header = Header::find(text, ignored).map_err(|faults| self.0.stop(Exit::BadInput, faults))?;
        let rows = || records(text, header.separator).filter(|(at, _)| *at > header.at);
        let most_rows = MOST_ROWS.min(MOST_CELLS / header.places.len());
        if let Some((at, _)) = rows().nth(most_rows) {
            let fault = format!("an import takes {most_rows} rows of these columns, so split the file here");
            return Err(self.0.stop(Exit::BadInput, vec![(at, fault)]));
        }

        let keys = header.key_place().map(|place| Keys::of(place, rows().map(|(_, record)| record)));
        let (mut roster, mut shapes, mut faults) = (Roster::new(), Vec::new(), Vec::new());
        let mut rows = rows().peekable();
        while let Some((at, record)) = rows.next() {
            let whole = &text[at..rows.peek().map_or(text.len(), |(next, _)| *next)];
            let stray_key = || keys.as_ref()?.stray(&header, &record);
            if let Some(fault) = misshapen(&header, &record, &text[..at], whole).or_else(stray_key) {
                faults.push((at, fault));
                continue;
            }
            if let Some((id, fields)) = row(&header, &record, |fault| faults.push((at, fault))) {
                roster.push(id, fields);
                shapes.push((at, record.len()));
            }
        }
        drop(rows);
        Ok((roster, Rows { header, shapes, faults }))
    }
}

/// What the file shows that its roster does not.
pub(crate) struct Rows {
    header: Header,
    /// Where each row of the roster starts, and how many cells it has.
    shapes: Vec<(usize, usize)>,
    faults: Vec<Fault>,
}

impl Rows {
    /// The faults of the cells, and those that only the roster's `plan` shows.
    pub(crate) fn faults_with(self, plan: &ImportPlan) -> Vec<Fault> {
        let Self { header, shapes, mut faults } = self;
        faults.extend(plan.faults().iter().map(|fault| (shapes[fault.row()].0, fault.error().to_string())));
        for change in plan.changes() {
            let (at, cells) = shapes[change.row()];
            let is_missing = |field: &str| {
                header
                    .places
                    .iter()
                    .skip(cells)
                    .any(|place| matches!(place, Place::Column(column) if column.heading() == field))
            };
            if let Some((field, ..)) = change.fields().find(|(field, ..)| is_missing(field)) {
                faults.push((at, format!("the row ends before its {field}. To clear that, give it an empty cell")));
            }
        }
        if header.key_place().is_some() {
            faults.iter_mut().for_each(|(_, fault)| keys::hide_quotes(fault));
        }
        faults
    }
}

/// Why the cells of a row cannot be matched with the columns. It quotes none, since any of them may be an API key.
fn misshapen(header: &Header, record: &StringRecord, above: &str, whole: &str) -> Option<String> {
    if record.iter().any(|cell| cell.contains(['\r', '\n'])) && whole.matches('"').count() % 2 == 1 {
        return Some("a quote is opened here and never closed".into());
    }
    if record.iter().any(|cell| cell.starts_with(' ') && unquoted(cell).starts_with('"')) {
        return Some("take out the space before the quote".into());
    }
    let is_prose = |cell: &str| cell.trim().contains(' ') || !cell.contains(char::is_alphanumeric);
    if header.places.len() > 1 && record.len() == 1 && record.iter().all(is_prose) {
        return Some("it looks like a note, and not a row. If it is an id, put a separator after it".into());
    }
    let is_blank = |line: &str| line.bytes().all(|byte| byte == header.separator || byte.is_ascii_whitespace());
    let mut filled = record.iter().filter(|cell| !cell.trim().is_empty());
    if filled.next().is_some_and(is_prose) && filled.next().is_none() && above.lines().next_back().is_some_and(is_blank)
    {
        return Some("it looks like a note, and not a row. If it is an id, take out the empty row above it".into());
    }
    let is_unnamed = |index| matches!(header.places.get(index), None | Some(Place::Unnamed));
    let (index, _) = record.iter().enumerate().find(|(index, cell)| is_unnamed(*index) && !cell.trim().is_empty())?;
    Some(format!(
        "cell {} is under no heading. Text with {:?} in it needs quotes",
        index + 1,
        char::from(header.separator)
    ))
}

/// A cell with a fault is left out, so that the row's children are not reported too.
fn row(header: &Header, record: &StringRecord, mut report: impl FnMut(String)) -> Option<(String, EntityFields)> {
    let (mut id, mut of_key, mut fields, mut has_faulty_id) = (None, None, EntityFields::new(), false);
    for (index, place) in header.places.iter().enumerate() {
        let (Place::Column(column), cell) = (place, unquoted(record.get(index).unwrap_or_default())) else { continue };
        match (column, column.fault(cell)) {
            (_, Some(fault)) => {
                has_faulty_id |= matches!(column, Column::Id | Column::ApiKey);
                report(fault);
            }
            (Column::Id, None) => id = decode(cell),
            (Column::ApiKey, None) => of_key = decode(cell).map(|key| id_of_key(&key)),
            (_, None) => fields = column.set(fields, cell),
        }
    }
    match (id, of_key) {
        _ if has_faulty_id => {}
        (None, None) => report("the row has no id".into()),
        (Some(id), Some(of_key)) if id != of_key => {
            report(format!("the row's API key is that of {of_key:?}, so leave its id empty"))
        }
        (Some(id), _) | (_, Some(id)) => return Some((id, fields)),
    }
    None
}
