//! Which proxies are believed about who called them.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};

use crate::Error;

/// The proxies in front of a server, whose entries in a forwarding header are believed.
///
/// Each proxy appends the address that called it, and a client can write anything to the left of that. So the header is
/// read from the right, and no further than these proxies wrote.
#[derive(Clone, Debug)]
pub struct Proxies(Trust);

#[derive(Clone, Debug)]
enum Trust {
    Hops(usize),
    Ranges(Arc<[IpNet]>),
}

impl Proxies {
    /// Every request passes exactly `count` proxies, so the client is that many entries from the right. A request with
    /// fewer entries has no identity. With zero, the client is the peer.
    ///
    /// The server must be reachable only through them.
    pub fn hops(count: usize) -> Self {
        Self(Trust::Hops(count))
    }

    /// The proxies are in these ranges, such as `10.0.0.0/8`, `2001:db8::/32` or `192.0.2.7`. The client is the first
    /// address outside them, starting from the [peer](super::ClientIp::peer), or else the last one inside.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), naming the text that is no range.
    pub fn ranges(ranges: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let ranges = ranges.into_iter().map(|text| range(text.as_ref()));
        Ok(Self(Trust::Ranges(ranges.collect::<Result<_, _>>()?)))
    }

    /// The client, given a header's entries from the right. An entry that is no address is `None`.
    pub(super) fn client(
        &self,
        peer: impl FnOnce() -> Option<IpAddr>,
        mut entries: impl Iterator<Item = Option<IpAddr>>,
    ) -> Option<IpAddr> {
        match &self.0 {
            Trust::Hops(0) => peer(),
            Trust::Hops(count) => entries.nth(count - 1)?,
            Trust::Ranges(ranges) => {
                let mut client = peer()?;
                while ranges.iter().any(|range| range.contains(&client.to_canonical())) {
                    let Some(entry) = entries.next() else { break };
                    client = entry?;
                }
                Some(client)
            }
        }
    }
}

fn range(text: &str) -> Result<IpNet, Error> {
    let range = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        Error::invalid(format!("proxy range {text:?} is neither an address nor a range such as 10.0.0.0/8"))
    })?;
    // Addresses are compared with mapped IPv4 undone, so a range must be too.
    let unmapped = match range.addr().to_canonical() {
        IpAddr::V4(address) => range.prefix_len().checked_sub(96).and_then(|prefix| Ipv4Net::new(address, prefix).ok()),
        IpAddr::V6(_) => None,
    };
    Ok(unmapped.map_or(range, IpNet::V4))
}
