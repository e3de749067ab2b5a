//! From the global options to a limiter on the table.

use std::env;
use std::net::IpAddr;

use anyhow::Result;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::{Builder, Credentials};
use http::Uri;
use tower_dynamo_limit::RateLimiter;
use tower_dynamo_limit::admin::Admin;

use crate::console::Console;
use crate::exit::Exit;
use crate::options::Options;

/// The region, and both halves of the credentials, for a table that checks neither.
pub(crate) const PLACEHOLDER: &str = "local";

pub(crate) async fn limiter(options: &Options, console: &Console) -> Result<RateLimiter> {
    let builder = RateLimiter::builder(client(options).await?, &options.table);
    Ok(builder.namespace(&options.namespace).on_event(console.progress.call_watcher()).build()?)
}

pub(crate) async fn admin(options: &Options, console: &Console) -> Result<Admin> {
    let admin = limiter(options, console).await?.admin();
    let admin = admin.on_progress(console.progress.counter()).stop_when(console.progress.interruption());
    Ok(match options.actor.clone().or_else(|| first_variable(["USER", "USERNAME", "LOGNAME"])) {
        Some(actor) => admin.actor(actor),
        None => admin,
    })
}

pub(crate) async fn client(options: &Options) -> Result<Client> {
    let endpoint = options.endpoint_url.clone();
    let endpoint = endpoint.or_else(|| first_variable(["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL"]));
    let is_local = endpoint.as_deref().map(is_loopback).transpose()?.unwrap_or(false);

    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(profile) = &options.profile {
        loader = loader.profile_name(profile);
    } else if is_local && first_variable(["AWS_PROFILE"]).is_none() {
        // The standard chains would go on to ask instance metadata, which a laptop waits for in vain.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
        loader = loader.region(region.or_else(PLACEHOLDER));
        if first_variable(["AWS_ACCESS_KEY_ID"]).is_none() {
            loader = loader.credentials_provider(Credentials::new(PLACEHOLDER, PLACEHOLDER, None, None, PLACEHOLDER));
        }
    }
    if let Some(region) = &options.region {
        loader = loader.region(Region::new(region.clone()));
    }
    let shared = loader.load().await;
    if shared.region().is_none() {
        return Err(Exit::BadInput.because("no AWS region is set: give --region, AWS_REGION or a profile that has one"));
    }
    // Only DynamoDB goes there. A profile that assumes a role still needs the real STS.
    let mut config = Builder::from(&shared);
    if let Some(url) = &options.endpoint_url {
        config = config.endpoint_url(url);
    }
    // The standard chain would prefer keys in the environment, which may be for another account than the one named.
    if let Some(profile) = &options.profile {
        let context = ProviderConfig::without_region().with_region(shared.region().cloned());
        let provider = ProfileFileCredentialsProvider::builder().configure(&context).profile_name(profile);
        config = config.credentials_provider(provider.build());
    }
    Ok(Client::from_conf(config.build()))
}

fn is_loopback(endpoint: &str) -> Result<bool> {
    let uri = endpoint.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let Some(host) = uri.as_ref().and_then(Uri::host) else {
        return Err(
            Exit::BadInput.because(format!("endpoint {endpoint:?} is not a URL, such as http://127.0.0.1:8000"))
        );
    };
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    Ok(host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback()))
}

fn first_variable<const N: usize>(names: [&str; N]) -> Option<String> {
    names.into_iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}
