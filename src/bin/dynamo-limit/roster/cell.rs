//! Text in a cell, such that a spreadsheet leaves it alone and an import reads back the same.
//!
//! A `'` goes before what a spreadsheet would run or turn into a number or a date. What a cell cannot show, such as a
//! line break or space at an end, is written as `'` and a JSON string.

use serde_json::Value;

use crate::output::json;
use crate::output::text::printable;

/// Spreadsheets show a longer number as `1.23457E+11`, and save it so.
const MOST_DIGITS: usize = 11;
/// Spaces that do not break, and joiners. A table escapes them, but names in many languages have them.
const ORDINARY: [char; 4] = ['\u{a0}', '\u{202f}', '\u{200c}', '\u{200d}'];
const MONTHS: [&str; 13] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "sept", "oct", "nov", "dec"];

pub(super) fn encode(text: &str) -> String {
    let visible = text.replace(ORDINARY, "");
    if text.is_empty() || text.trim() != text || text.starts_with('\'') || printable(&visible) != visible {
        return format!("'{}", json::printed(&Value::from(text)).trim_end());
    }
    if needs_guard(text) { format!("'{text}") } else { text.into() }
}

/// `None` for an empty cell.
pub(super) fn decode(cell: &str) -> Option<String> {
    let text = match cell.strip_prefix('\'') {
        Some(rest) if needs_guard(rest) => rest.into(),
        Some(rest) if rest.starts_with('"') => serde_json::from_str(rest).unwrap_or_else(|_| cell.into()),
        _ => cell.into(),
    };
    (!cell.is_empty()).then_some(text)
}

fn needs_guard(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    let is_plain_number =
        text.len() <= MOST_DIGITS && text.parse::<u64>().is_ok_and(|number| number.to_string() == text);
    let letters = lower.trim_matches(|c: char| c.is_ascii_digit() || " .,:/+-%$()".contains(c));
    let is_number_or_date =
        text.contains(|c: char| c.is_ascii_digit()) && (["", "e"].contains(&letters) || MONTHS.contains(&letters));
    text.starts_with(['=', '+', '-', '@'])
        || (is_number_or_date && !is_plain_number)
        || ["true", "false"].contains(&lower.as_str())
        || suspicion(text, true).is_some()
}

/// Why a cell with no `'` is more likely a spreadsheet's doing than its author's.
pub(super) fn suspicion(cell: &str, is_id: bool) -> Option<&'static str> {
    let is_one_of = |words: &[&str]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
    let is_figure =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.,".contains(&byte));
    match () {
        () if is_one_of(&["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]) => {
            Some("is a spreadsheet's error")
        }
        () if !is_id => None,
        () if cell.split_once("E+").is_some_and(|(digits, exponent)| is_figure(digits) && is_figure(exponent)) => {
            Some("is a number that a spreadsheet has rounded, so format the column as text")
        }
        () if is_one_of(&["total", "totals", "grand total", "sum", "id", "api_key"]) => {
            Some("looks like a total or a heading")
        }
        () => None,
    }
}
