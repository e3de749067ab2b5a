//! The pieces of header syntax that several parsers share.

use http::{HeaderMap, HeaderName};

/// The trimmed text of a header that may appear only once. With two, the app might trust one while we charge the other.
#[inline]
pub(super) fn only_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let text = values.next()?.as_bytes().trim_ascii();
    if text.is_empty() || values.next().is_some() { None } else { str::from_utf8(text).ok() }
}

/// The trimmed, non-empty pieces between separators that are outside quotes, last first.
///
/// Proxies append, so reading from the right keeps a client's open quote from swallowing what they wrote.
pub(crate) fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    let pieces = std::iter::from_fn(move || {
        let text = rest?;
        let at = last_separator(text, separator);
        rest = at.map(|at| &text[..at]);
        Some(text[at.map_or(0, |at| at + 1)..].trim_ascii())
    });
    pieces.filter(|piece| !piece.is_empty())
}

fn last_separator(text: &[u8], separator: u8) -> Option<usize> {
    let mut quoted = false;
    (0..text.len()).rev().find(|&at| {
        // Inside quotes, a quote that follows a backslash is escaped: an opening one never does.
        if text[at] == b'"' && !(quoted && text[..at].ends_with(b"\\")) {
            quoted = !quoted;
        }
        !quoted && text[at] == separator
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(text: &str) -> Vec<&str> {
        split_from_right(text.as_bytes(), b',').map(|piece| str::from_utf8(piece).unwrap()).collect()
    }

    #[test]
    fn separators_inside_quotes_do_not_split() {
        assert_eq!(pieces(r#"a, ,b="x,\",y" ,c="\\","#), [r#"c="\\""#, r#"b="x,\",y""#, "a"]);
    }

    #[test]
    fn an_open_quote_spoils_only_what_is_left_of_it() {
        assert_eq!(pieces(r#"a, b=", c="d""#), [r#"c="d""#, r#"a, b=""#]);
    }
}
