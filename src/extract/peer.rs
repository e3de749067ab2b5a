//! The address at the other end of a request's connection, wherever its server puts it.

use std::net::{IpAddr, SocketAddr};

use http::Extensions;

pub(super) const HOW_TO_PROVIDE: &str = "with axum, turn on the `axum` feature and serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic or API Gateway, turn on the `tonic` or `lambda` \
    feature; behind an ALB, use `ClientIp::x_forwarded_for(Proxies::hops(1))`; with any other server, insert the \
    `SocketAddr` in the request's extensions";

pub(super) fn address(extensions: &Extensions) -> Option<IpAddr> {
    let found = extensions.get::<SocketAddr>().map(SocketAddr::ip);
    #[cfg(feature = "axum")]
    let found = found.or_else(|| from_axum(extensions));
    #[cfg(feature = "tonic")]
    let found = found.or_else(|| from_tonic(extensions));
    #[cfg(feature = "lambda")]
    let found = found.or_else(|| from_api_gateway(extensions));
    found
}

#[cfg(feature = "axum")]
fn from_axum(extensions: &Extensions) -> Option<IpAddr> {
    use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};

    let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.ip());
    real.or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0.ip()))
}

#[cfg(feature = "tonic")]
fn from_tonic(extensions: &Extensions) -> Option<IpAddr> {
    Some(extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr()?.ip())
}

#[cfg(feature = "lambda")]
fn from_api_gateway(extensions: &Extensions) -> Option<IpAddr> {
    use lambda_http::request::RequestContext;

    let source = match extensions.get()? {
        RequestContext::ApiGatewayV1(context) => &context.identity.source_ip,
        RequestContext::ApiGatewayV2(context) => &context.http.source_ip,
        _ => return None,
    };
    source.as_ref()?.parse().ok()
}

/// Whether the request came to a Lambda function URL. Its events are API Gateway's, but for the domain that AWS puts in
/// their context.
#[cfg(feature = "lambda")]
pub(super) fn is_function_url(extensions: &Extensions) -> bool {
    let Some(lambda_http::request::RequestContext::ApiGatewayV2(context)) = extensions.get() else { return false };
    let service = context.domain_name.as_ref().and_then(|domain| domain.split('.').nth(1));
    service.is_some_and(|service| service.eq_ignore_ascii_case("lambda-url"))
}

#[cfg(not(feature = "lambda"))]
pub(super) fn is_function_url(_: &Extensions) -> bool {
    false
}
