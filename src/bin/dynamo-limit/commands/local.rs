//! `local`: the embedded table behind DynamoDB's protocol.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use clap::Args;
use http::HeaderMap;
use serde_json::json;
use tokio::net::TcpListener;
use tower_dynamo_limit::admin::LocalTable;

use crate::connect::PLACEHOLDER;
use crate::console::Console;
use crate::options::Options;
use crate::output::Report;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, default_value_t = 8000)]
    port: u16,
}

pub(super) async fn serve(Arguments { port }: Arguments, options: &Options, console: &Console) -> Result<Report> {
    let name = &options.table;
    let table = Arc::new(LocalTable::new(name)?);
    // It checks no credentials, so there is no option to listen elsewhere.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port} (--port chooses another)"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let lines = [
        format!("Serving table {name:?} at {url} until Ctrl-C. It is kept in memory only."),
        "To use it from an app or from dynamo-limit:".into(),
        format!("  export RATE_LIMIT_TABLE={name} AWS_ENDPOINT_URL_DYNAMODB={url}"),
        format!(
            "  export AWS_REGION={PLACEHOLDER} AWS_ACCESS_KEY_ID={PLACEHOLDER} AWS_SECRET_ACCESS_KEY={PLACEHOLDER}"
        ),
    ];
    console.print(&Report::new(json!({"table": name, "endpoint_url": url}), lines))?;

    let answer = move |headers: HeaderMap, body: Bytes| async move { table.answer(&headers, &body) };
    tokio::select! {
        served = axum::serve(listener, Router::new().route("/", post(answer))) => served?,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    Ok(Report::default())
}
