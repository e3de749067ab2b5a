//! Making any text safe to show.

use std::fmt::Write;

use indicatif::HumanCount;

/// Replaces each character that a terminal would obey or hide with an escape, such as `\n` or `\u{1b}`.
pub(crate) fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().to_string())
}

pub(crate) fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = if is_printable(character) { shown.write_char(character) } else { shown.write_str(&escape(character)) };
    }
    shown
}

/// False for controls, for marks that reorder or join text, and for what Unicode has not assigned.
fn is_printable(character: char) -> bool {
    // The standard library's table is reachable only through this. An accent is printable after a letter.
    matches!(character, ' '..='~') || String::from_iter(['a', character]).escape_debug().nth(1) == Some(character)
}

/// Text that a spreadsheet will not run as a formula.
pub(crate) fn csv_cell(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

pub(crate) fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

/// Such as `1 entity` or `1,200 entities`.
pub(crate) fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}
