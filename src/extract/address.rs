//! Addresses as proxies write them, and as entities.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use compact_str::CompactString;

use super::syntax::split_from_right;
use crate::Charge;

/// The smallest network that a provider gives one subscriber.
pub(super) const DEFAULT_IPV6_PREFIX: u8 = 64;

impl Charge {
    /// Charges the client at an address.
    ///
    /// An IPv4 address is the same entity when it is mapped into IPv6. An IPv6 address shares its entity with its /64,
    /// since one client has all of that to choose from.
    /// [`ClientIp::ipv6_prefix`](crate::extract::ClientIp::ipv6_prefix) sets another length.
    ///
    /// ```
    /// use tower_dynamo_limit::Charge;
    ///
    /// assert_eq!(Charge::for_ip("::ffff:192.0.2.1".parse()?, "api").entity(), Some("ip:192.0.2.1"));
    /// assert_eq!(Charge::for_ip("2001:db8::1".parse()?, "api").entity(), Some("ip:2001:db8::/64"));
    /// # Ok::<(), std::net::AddrParseError>(())
    /// ```
    pub fn for_ip(address: IpAddr, resource: impl AsRef<str>) -> Self {
        Self::new(entity(address, DEFAULT_IPV6_PREFIX), resource)
    }
}

/// `ipv6_prefix` is at most 128.
pub(super) fn entity(address: IpAddr, ipv6_prefix: u8) -> CompactString {
    let mut entity = CompactString::const_new("ip");
    match address.to_canonical() {
        IpAddr::V4(address) => {
            for (separator, octet) in [':', '.', '.', '.'].into_iter().zip(address.octets()) {
                entity.push(separator);
                entity.push_str(itoa::Buffer::new().format(octet));
            }
        }
        IpAddr::V6(address) => {
            let mask = !u128::MAX.checked_shr(ipv6_prefix.into()).unwrap_or(0);
            let _ = write!(entity, ":{}/{ipv6_prefix}", Ipv6Addr::from_bits(address.to_bits() & mask));
        }
    }
    entity
}

/// An entry of `X-Forwarded-For`, or a node of `Forwarded`: `ip`, `v4:port`, `[v6]` or `[v6]:port`.
pub(super) fn node(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    if let Ok(address) = text.parse() {
        return Some(address);
    }
    let host = if text.ends_with(']') { text } else { without_port(text)? };
    match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(IpAddr::V6),
        None => host.parse::<Ipv4Addr>().ok().map(IpAddr::V4),
    }
}

/// The `for` address in an element of `Forwarded` (RFC 7239).
pub(super) fn forwarded_element(element: &[u8]) -> Option<IpAddr> {
    let mut values = split_from_right(element, b';').filter_map(|pair| {
        let (key, value) = pair.split_at_checked(4)?;
        key.eq_ignore_ascii_case(b"for=").then_some(value)
    });
    match (values.next()?, values.next()) {
        ([b'"', value @ .., b'"'] | value, None) => node(value),
        _ => None,
    }
}

/// `CloudFront-Viewer-Address`, which always has a port, and no brackets around IPv6.
pub(super) fn cloudfront_viewer(text: &str) -> Option<IpAddr> {
    node(without_port(text)?.as_bytes())
}

/// RFC 7239 lets a proxy hide a port behind a name that starts with `_`.
fn without_port(text: &str) -> Option<&str> {
    let (host, port) = text.rsplit_once(':')?;
    (port.starts_with('_') || port.parse::<u16>().is_ok()).then_some(host)
}
