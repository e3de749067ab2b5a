//! Joins a layer's `RateLimit` and `RateLimit-Policy` lists with those that a response already has.

use std::cmp::Reverse;

use http::HeaderValue;

use crate::extract::syntax::split_from_right;

/// One member of a list, such as `"rpm";r=5;t=1`.
#[derive(Clone, Copy)]
struct Member<'a> {
    name: &'a [u8],
    text: &'a [u8],
}

/// Each pair is `RateLimit` and then `RateLimit-Policy`. Of two members with one name the tighter is kept, or the inner
/// one if `prefer_inner`.
pub(super) fn join(
    own: [&HeaderValue; 2],
    inner: [Vec<&HeaderValue>; 2],
    prefer_inner: bool,
) -> Option<[HeaderValue; 2]> {
    let [own_standings, own_policies] = own.map(|line| members([line]));
    let [mut standings, mut policies] = inner.map(members);
    for (standing, policy) in own_standings.into_iter().zip(own_policies) {
        let rival = standings.iter().find(|rival| rival.name == standing.name);
        if rival.is_none_or(|rival| !prefer_inner && standing.tightness() > rival.tightness()) {
            put(&mut standings, standing);
            put(&mut policies, policy);
        }
    }
    Some([line(&standings)?, line(&policies)?])
}

/// A `RateLimit` list with no window over `seconds`, or `None` if it has none.
pub(super) fn shorten_windows(list: &HeaderValue, seconds: u64) -> Option<HeaderValue> {
    let members = members([list]);
    let is_long = |member: &Member<'_>| member.parameter(b"tw").is_some_and(|window| window > seconds);
    if !members.iter().any(is_long) {
        return None;
    }
    let texts: Vec<_> = members
        .iter()
        .map(|member| if is_long(member) { member.with_window(seconds) } else { member.text.to_vec() })
        .collect();
    HeaderValue::from_bytes(&texts.join(&b", "[..])).ok()
}

/// Members that have no quoted name are in the syntax of an older draft, which cannot share a field with this one.
fn members<'a>(lines: impl IntoIterator<Item = &'a HeaderValue>) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for line in lines {
        let start = members.len();
        members.extend(split_from_right(line.as_bytes(), b',').filter_map(|text| {
            let name = split_from_right(text, b';').last()?;
            matches!(name, [b'"', .., b'"']).then_some(Member { name, text })
        }));
        members[start..].reverse();
    }
    members
}

fn put<'a>(list: &mut Vec<Member<'a>>, member: Member<'a>) {
    list.retain(|other| other.name != member.name);
    list.push(member);
}

fn line(list: &[Member<'_>]) -> Option<HeaderValue> {
    let texts: Vec<_> = list.iter().map(|member| member.text).collect();
    HeaderValue::from_bytes(&texts.join(&b", "[..])).ok()
}

impl Member<'_> {
    fn tightness(&self) -> (Reverse<u64>, u64) {
        (Reverse(self.parameter(b"ra").unwrap_or(u64::MAX)), self.parameter(b"tw").unwrap_or(0))
    }

    fn with_window(&self, seconds: u64) -> Vec<u8> {
        let mut pieces = Vec::new();
        for piece in split_from_right(self.text, b';') {
            pieces.push(match piece {
                [key @ (b't' | b'w'), b'=', ..] => format!("{}={seconds}", char::from(*key)).into_bytes(),
                other => other.to_vec(),
            });
        }
        pieces.reverse();
        pieces.join(&b';')
    }

    /// The integer whose one-letter key is among `keys`, since drafts 11 and 12 name it differently.
    fn parameter(&self, keys: &[u8]) -> Option<u64> {
        split_from_right(self.text, b';').find_map(|parameter| match parameter {
            [key, b'=', value @ ..] if keys.contains(key) => str::from_utf8(value).ok()?.parse().ok(),
            _ => None,
        })
    }
}
