//! Everyday wordings of a rate, such as `10k tokens a minute` or `60rpm`, and the wordings that can be read in two
//! ways.

use super::Limit;

const SEPARATORS: [&str; 6] = ["/", " per ", " a ", " an ", " every ", " each "];
/// What a limit counts if it is given no unit.
const REQUESTS: [&str; 9] = ["r", "req", "reqs", "request", "requests", "call", "calls", "times", "x"];
const SCALES: [(&[&str], &str); 3] = [
    (&["k", "thousand"], "k"),
    (&["m", "mn", "mil", "mio", "million", "millions"], "m"),
    (&["b", "g", "bn", "billion", "billions"], "b"),
];
/// Each with what it stands for. `tps` is not one, since it may count transactions.
const ABBREVIATIONS: [(&str, &str, &str); 9] = [
    ("rps", "requests", "s"),
    ("qps", "requests", "s"),
    ("rpm", "requests", "min"),
    ("qpm", "requests", "min"),
    ("rph", "requests", "hour"),
    ("rpd", "requests", "24h"),
    ("tpm", "tokens", "min"),
    ("tph", "tokens", "hour"),
    ("tpd", "tokens", "24h"),
];

/// The parts of `AMOUNT [UNIT]/PERIOD`, however that was worded.
pub(super) struct Phrase<'a> {
    /// Digits, and perhaps one letter for their scale.
    pub(super) amount: String,
    pub(super) unit: Option<&'a str>,
    pub(super) period: &'a str,
    /// The abbreviation that it was written with.
    pub(super) name: Option<&'static str>,
}

impl<'a> Phrase<'a> {
    /// `rate` is in lower case, with single spaces. `None` if it names no period.
    pub(super) fn read(rate: &'a str) -> Result<Option<Self>, String> {
        if rate.contains(['$', '€', '£', '¥', '₹']) {
            return Err("a limit counts whole units, so give money in one such as cents: 50k cents/month".into());
        }
        if let Some((count, period)) = SEPARATORS.iter().find_map(|separator| rate.split_once(separator)) {
            let (amount, unit) = amount_and_unit(count.trim())?;
            return Ok(Some(Self { amount, unit, period: period.trim(), name: None }));
        }
        let abbreviated = ABBREVIATIONS.iter().find_map(|entry| Some((rate.strip_suffix(entry.0)?, entry)));
        let Some((count, &(name, unit, period))) = abbreviated else { return Ok(None) };
        Ok(Some(Self { amount: figure(count.trim()), unit: counted(unit), period, name: Some(name) }))
    }
}

/// A word that is no unit is left in the amount, which is then refused.
fn amount_and_unit(count: &str) -> Result<(String, Option<&str>), String> {
    let (before, last) = count.split_at(count.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '_').len());
    if matches!(last, "kb" | "mb" | "gb" | "tb" | "kib" | "mib" | "gib" | "tib") {
        return Err("give a size in bytes, as in 10M bytes/s".into());
    }
    let is_word = before.ends_with(' ') && last.len() > 2 && scale(last).is_none();
    Ok(match is_word || REQUESTS.contains(&last) {
        true => (figure(before.trim()), counted(last)),
        false => (figure(count), None),
    })
}

fn counted(word: &str) -> Option<&str> {
    (!REQUESTS.contains(&word)).then_some(if word == "token" { "tokens" } else { word })
}

fn scale(word: &str) -> Option<&'static str> {
    SCALES.iter().find(|(words, _)| words.contains(&word)).map(|(_, letter)| *letter)
}

/// With commas where spaces or apostrophes part the thousands, and a letter for a word such as `million`.
fn figure(text: &str) -> String {
    let (digits, word) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    match scale(word).or(word.is_empty().then_some("")) {
        Some(letter) => digits.trim_end().replace([' ', '\'', '’'], ",") + letter,
        None => text.into(),
    }
}

impl Limit {
    /// Says what the author of `text` probably meant, if that is not how it parses.
    #[doc(hidden)] // Public only for the CLI.
    pub fn likely_misreading(text: &str) -> Option<String> {
        let limit: Self = text.parse().ok()?;
        let spaced = text.replace('/', " / ").replace('=', " ");
        let words: Vec<_> = spaced.split_whitespace().collect();
        let is_figure_and = |word: &str, letter| {
            word.strip_suffix(letter).is_some_and(|figure| figure.bytes().all(|byte| b"0123456789.,_".contains(&byte)))
        };
        let starts_period =
            |word: &str| ["/", "per", "every", "penalty"].iter().any(|one| word.eq_ignore_ascii_case(one));
        if let Some(pair) = words.windows(2).find(|pair| starts_period(pair[0]) && is_figure_and(pair[1], 'M')) {
            let period = pair[1];
            return Some(format!("{text:?} is read as {limit}: `{period}` is in minutes. For a month, write `month`"));
        }
        let amount = words.windows(2).find(|pair| starts_period(pair[1]) && is_figure_and(pair[0], 'B'))?[0];
        let may_be_bytes = limit.unit_name() == limit.name() || limit.unit_name().contains("byte");
        may_be_bytes
            .then(|| format!("{text:?} is read as {limit}: the B of `{amount}` is a billion. For bytes, write `bytes`"))
    }
}
