//! `table template`: the table and its IAM policies as infrastructure code.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use crate::exit::Exit;
use crate::output::Report;

/// Every call that a limiter makes to serve requests. It puts an item only to end a reshard.
const APP: [&str; 3] = ["BatchGetItem", "PutItem", "UpdateItem"];
/// What every command but `table create` needs besides. IAM judges a transaction by its parts.
const OPERATOR: [&str; 5] = ["DeleteItem", "DescribeTable", "DescribeTimeToLive", "Query", "Scan"];

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Cloudformation,
    Terraform,
}

pub(super) fn report(table: &str, format: Format) -> Result<Report> {
    // So the name needs no escaping in either language.
    if !(3..=255).contains(&table.len())
        || !table.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    {
        let fault = format!("a template needs a --table of 3 to 255 characters from A-Z a-z 0-9 _ . -, not {table:?}");
        return Err(Exit::BadInput.because(fault));
    }
    let action = |call: &&str| format!("dynamodb:{call}");
    let app: Vec<_> = APP.iter().map(action).collect();
    let operator: Vec<_> = APP.iter().chain(&OPERATOR).map(action).collect();
    let (template, item): (_, fn(&String) -> String) = match format {
        Format::Cloudformation => (include_str!("template.yaml"), |action| format!("              - {action}")),
        Format::Terraform => (include_str!("template.tf"), |action| format!("        \"{action}\",")),
    };
    let list = |actions: &[String]| actions.iter().map(item).collect::<Vec<_>>().join("\n");
    let text = template.replace("@APP@", &list(&app)).replace("@OPERATOR@", &list(&operator)).replace("@TABLE@", table);
    Ok(Report::new(json!({"template": text, "app_actions": app, "operator_actions": operator}), text.lines()))
}
