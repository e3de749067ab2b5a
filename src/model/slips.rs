//! Telling when one name was probably meant to be another. Names are exact everywhere, so this only ever leads to a
//! warning.

use super::Limit;

/// A shorter name is one edit from too many others.
const SHORTEST_MISSPELT: usize = 4;

/// Whether two names differ, and only in letter case, in space around them, or by one slip of the hand.
pub(crate) fn is_slip(written: &str, meant: &str) -> bool {
    let (a, b) = (written.trim().as_bytes(), meant.trim().as_bytes());
    if written == meant || a.len().abs_diff(b.len()) > 1 {
        return false;
    }
    let is_same = |(a, b): &(&u8, &u8)| a.eq_ignore_ascii_case(b);
    let start = a.iter().zip(b).take_while(is_same).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(is_same).count();
    match (&a[start..a.len() - end], &b[start..b.len() - end]) {
        ([], []) => true,
        _ if a.len().max(b.len()) < SHORTEST_MISSPELT => false,
        // `key-1` and `key-2` are both meant.
        (a, b) if a.iter().chain(b).all(u8::is_ascii_digit) => false,
        ([] | [_], [] | [_]) => true,
        ([first, second], swapped @ [_, _]) => swapped.eq_ignore_ascii_case(&[*second, *first]),
        _ => false,
    }
}

/// Whether a limit or a unit of this name plainly counts one for each request.
pub(crate) fn means_requests(name: &str) -> bool {
    matches!(initials_before_period(name), Some([b'r' | b'R' | b'q' | b'Q']))
        || name.starts_with("per-")
        || ["req", "call"].iter().any(|word| mentions(name, word))
}

impl Limit {
    /// Whether the limit counts something else, though its unit or its name suggests `unit`, as `tpm` suggests
    /// `tokens`.
    pub(crate) fn seems_meant_for(&self, unit: &str) -> bool {
        let initials = unit.split(['_', '-']).filter_map(|word| word.bytes().next());
        let is_abbreviation = initials_before_period(self.name())
            .is_some_and(|own| own.iter().map(u8::to_ascii_lowercase).eq(initials.map(|c| c.to_ascii_lowercase())));
        let is_named_for_it = is_abbreviation || mentions(self.name(), unit.trim_end_matches('s'));
        self.unit_name() != unit
            && (is_slip(self.unit_name(), unit) || (is_named_for_it && !means_requests(self.unit_name())))
    }
}

/// The `t` of `tpm`.
fn initials_before_period(name: &str) -> Option<&[u8]> {
    let [initials @ .., b'p' | b'P', period] = name.as_bytes() else { return None };
    b"smhd".contains(&period.to_ascii_lowercase()).then_some(initials)
}

fn mentions(name: &str, word: &str) -> bool {
    word.len() > 2 && name.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_one_edit_and_never_a_serial_number() {
        for (written, meant) in [
            ("RPM", "rpm"),
            ("acme ", "acme"),
            ("abusr", "abuser"),
            ("amce", "acme"),
            ("Token", "tokens"),
            ("acne", "acme"),
        ] {
            assert!(is_slip(written, meant) && is_slip(meant, written), "{written}");
        }
        for (written, meant) in
            [("rpm", "rpm"), ("rpm", "tpm"), ("key-1", "key-2"), ("key-1", "key-12"), ("acme", "emca")]
        {
            assert!(!is_slip(written, meant) && !is_slip(meant, written), "{written}");
        }
    }

    #[test]
    fn a_name_can_suggest_a_unit() {
        let seems = |limit: &str, unit| limit.parse::<Limit>().unwrap().seems_meant_for(unit);
        assert!(seems("tpm=1/s", "tokens") && seems("itpm=1/s", "input_tokens") && seems("token-cap=1/s", "tokens"));
        assert!(!seems("rpm=1/s", "rows") && !seems("tpm=1/s unit tokens", "tokens") && !seems("tpm=1/s", "cents"));
        assert!(!seems("tps=1/s unit requests", "tokens"));
    }
}
