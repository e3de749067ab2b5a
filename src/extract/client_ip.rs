//! Callers named by their address.

use std::net::IpAddr;
use std::sync::{Arc, Once};

use http::header::FORWARDED;
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::identity::header_name;
use super::syntax::{only_value, split_from_right};
use super::{DEFAULT_RESOURCE, Proxies, address, peer};
use crate::Charge;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static CLOUDFRONT_VIEWER_ADDRESS: HeaderName = HeaderName::from_static("cloudfront-viewer-address");

/// Charges the client's address, as [`Charge::for_ip`] does.
///
/// ```
/// use tower_dynamo_limit::extract::{self, ClientIp, Proxies};
///
/// let behind_one_load_balancer = extract::ip(ClientIp::x_forwarded_for(Proxies::hops(1)));
/// ```
pub fn ip(client: ClientIp) -> impl Fn(&Parts) -> Option<Charge> + Clone + Send + Sync + use<> {
    move |request| Some(Charge::new(address::entity(client.find(request)?, client.ipv6_prefix), DEFAULT_RESOURCE))
}

/// Where to find a client's address. Only the one source that you name is read.
#[derive(Clone, Debug)]
pub struct ClientIp {
    source: Source,
    ipv6_prefix: u8,
    no_peer_logged: Arc<Once>,
}

#[derive(Clone, Debug)]
enum Source {
    Peer,
    XForwardedFor(Proxies),
    Forwarded(Proxies),
    CloudFront,
    /// `None` if the name is invalid.
    Header(Option<HeaderName>),
}

impl ClientIp {
    /// The other end of the connection, for a server with no proxy in front.
    ///
    /// | Server | Feature | Needs |
    /// |---|---|---|
    /// | axum | `axum` | `into_make_service_with_connect_info::<SocketAddr>()` |
    /// | tonic | `tonic` | |
    /// | API Gateway, or a function URL | `lambda` | |
    /// | any other | | a `SocketAddr` in the request's extensions |
    ///
    /// A request that has none has no identity, and the first one logs an error.
    pub fn peer() -> Self {
        Self::new(Source::Peer)
    }

    /// The `X-Forwarded-For` header, as far as `proxies` wrote it.
    ///
    /// A Lambda function URL keeps only the header's leftmost entry, which the client chose. With the feature `lambda`
    /// the header is ignored there: the source address stands for the one hop that is known, and a count of more hops
    /// finds no identity. Without that feature, do not use this behind a function URL.
    pub fn x_forwarded_for(proxies: Proxies) -> Self {
        Self::new(Source::XForwardedFor(proxies))
    }

    /// The `Forwarded` header of RFC 7239, as far as `proxies` wrote it. A client given as `unknown` or as a hidden
    /// name has no identity.
    pub fn forwarded(proxies: Proxies) -> Self {
        Self::new(Source::Forwarded(proxies))
    }

    /// The `CloudFront-Viewer-Address` header. The origin request policy must include it, and the server must be
    /// reachable only through CloudFront.
    pub fn cloudfront() -> Self {
        Self::new(Source::CloudFront)
    }

    /// The header `name`, which holds one address, such as `cf-connecting-ip`, `true-client-ip` or `x-real-ip`. A list
    /// is no identity.
    ///
    /// The proxy must overwrite the header, and the server must be reachable only through it.
    pub fn header(name: &str) -> Self {
        Self::new(Source::Header(header_name(name)))
    }

    fn new(source: Source) -> Self {
        Self { source, ipv6_prefix: address::DEFAULT_IPV6_PREFIX, no_peer_logged: Arc::new(Once::new()) }
    }

    /// Sets how many leading bits of an IPv6 address name a client. The default is 64, and more than 128 counts as 128.
    #[must_use]
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.ipv6_prefix = bits.min(128);
        self
    }

    /// The client's whole address, with mapped IPv4 given as IPv4.
    pub fn find(&self, request: &Parts) -> Option<IpAddr> {
        let (peer, forwarded) = (|| self.peer_of(request), FORWARDED);
        let lines = |name| request.headers.get_all(name).iter().rev().map(HeaderValue::as_bytes);
        let entries = |name| lines(name).flat_map(|line| split_from_right(line, b','));
        let found = match &self.source {
            Source::Peer => peer(),
            Source::XForwardedFor(proxies) if peer::is_function_url(&request.extensions) => {
                proxies.client(peer, std::iter::once_with(peer))
            }
            Source::XForwardedFor(proxies) => proxies.client(peer, entries(&X_FORWARDED_FOR).map(address::node)),
            Source::Forwarded(proxies) => proxies.client(peer, entries(&forwarded).map(address::forwarded_element)),
            Source::CloudFront => address::cloudfront_viewer(only_value(&request.headers, &CLOUDFRONT_VIEWER_ADDRESS)?),
            Source::Header(Some(name)) if *name == X_FORWARDED_FOR && peer::is_function_url(&request.extensions) => {
                peer()
            }
            Source::Header(name) => address::node(only_value(&request.headers, name.as_ref()?)?.as_bytes()),
        };
        found.map(|address| address.to_canonical())
    }

    fn peer_of(&self, request: &Parts) -> Option<IpAddr> {
        let found = peer::address(&request.extensions);
        if found.is_none() {
            self.no_peer_logged.call_once(|| {
                tracing::error!("a request has no peer address, so it has no identity: {}", peer::HOW_TO_PROVIDE);
            });
        }
        found
    }
}
