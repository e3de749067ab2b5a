//! What a command has to say, for people and for programs.

pub(crate) mod audit;
pub(crate) mod chart;
pub(crate) mod entity;
pub(crate) mod grid;
pub(crate) mod json;
pub(crate) mod policy;
pub(crate) mod settings;
pub(crate) mod standing;
pub(crate) mod text;
pub(crate) mod usage;

use serde_json::Value;

use crate::exit::Exit;

/// A command's result. Its text is escaped when it is printed, so a line may hold anything.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) lines: Vec<String>,
    pub(crate) json: Value,
    /// For standard error, so that they stay out of a file or a pipe.
    pub(crate) notes: Vec<String>,
    pub(crate) exit: Exit,
}

impl Report {
    pub(crate) fn new(json: impl Into<Value>, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { json: json.into(), lines: lines.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}
