//! Starting the server, and draining it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_dynamo_limit::{ErrorKind, RateLimiter};

use super::arguments::Arguments;
use super::connections::Connections;
use super::routes::Routes;
use super::secret::Secret;
use super::telemetry;
use crate::connect;
use crate::console::Console;
use crate::options::Options;
use crate::output::Report;

const WARM_UP_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn run(arguments: Arguments, options: &Options, console: &Console) -> Result<Report> {
    let secret = Secret::read(&arguments)?;
    let metrics = telemetry::install(arguments.log)?;
    let builder = match arguments.local {
        true => RateLimiter::local(),
        false => RateLimiter::builder(connect::client(options).await?, &options.table),
    };
    let limiter = arguments.configure(builder).namespace(&options.namespace).metrics().build()?;

    let (tasks, draining, (readiness, is_ready)) =
        (TaskTracker::new(), CancellationToken::new(), watch::channel(false));
    let routes = Routes::new(&arguments, secret, &limiter, &tasks, metrics, is_ready)?;
    let (address, stop) = (arguments.listen, stop_signal()?);
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (--listen chooses another)"))?;
    let url = format!("http://{}", listener.local_addr()?);
    tracing::info!(url, "listening");
    console.print(&Report::new(json!({"url": url}), [format!("Listening at {url} until Ctrl-C or SIGTERM.")]))?;

    let connections = Connections::new(&arguments, routes, draining.clone());
    let outcome = tokio::select! {
        never = connections.accept(listener, &tasks) => match never {},
        fault = become_ready(&limiter, &readiness) => Err(fault),
        () = stop => Ok(()),
    };
    tracing::info!("draining");
    readiness.send_replace(false);
    draining.cancel();
    tasks.close();
    if timeout(arguments.drain_time(), tasks.wait()).await.is_err() {
        tracing::warn!(open = tasks.len(), "some connections have not finished in the time to drain");
    }
    let returned = limiter.shutdown().await;
    outcome?;
    returned.context("what the server had claimed ahead may stay charged")?;
    tracing::info!("stopped");
    Ok(Report::default())
}

/// Ends only on a fault that waiting will not cure.
///
/// Once ready the server stays so. An outage hits all servers alike, and to take them all out would defeat the failure
/// mode.
async fn become_ready(limiter: &RateLimiter, readiness: &watch::Sender<bool>) -> tower_dynamo_limit::Error {
    while let Err(error) = limiter.warm_up().await {
        if error.kind() != ErrorKind::Unavailable {
            return error;
        }
        tracing::warn!(%error, "not ready");
        sleep(WARM_UP_PAUSE).await;
    }
    readiness.send_replace(true);
    tracing::info!("ready");
    std::future::pending().await
}

/// It listens from the call on, and not from the first poll.
#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
