//! Builds the expressions of one write. Every name and value goes in as a placeholder, so callers' text stays text.

use std::collections::HashMap;
use std::fmt::Display;

use aws_sdk_dynamodb::types::AttributeValue;

use super::record::{Attributes, FORMAT, PK, VERSION, number};

/// DynamoDB rejects a placeholder that no clause uses, so ask for one only to use it.
#[derive(Debug, Default)]
pub(super) struct Expression {
    names: Vec<String>,
    values: Vec<AttributeValue>,
    conditions: Vec<String>,
    sets: Vec<String>,
    adds: Vec<String>,
    removes: Vec<String>,
}

impl Expression {
    /// For a write that may create its item, and must leave one of another format alone.
    pub(super) fn upsert() -> Self {
        let mut expression = Self::default();
        let (pk, version, format) = (expression.name(PK), expression.name(VERSION), expression.number(FORMAT));
        expression.require(format!("(attribute_not_exists({pk}) OR {version} = {format})"));
        expression.assign(&version, &format);
        expression
    }

    /// For a write to an item of this format that exists.
    pub(super) fn existing() -> Self {
        let mut expression = Self::default();
        expression.require_equal(VERSION, number(FORMAT));
        expression
    }

    pub(super) fn name(&mut self, name: &str) -> String {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        });
        format!("#n{index}")
    }

    pub(super) fn value(&mut self, value: AttributeValue) -> String {
        self.values.push(value);
        format!(":v{}", self.values.len() - 1)
    }

    pub(super) fn number(&mut self, value: impl Display) -> String {
        self.value(number(value))
    }

    /// Adds a condition, which must bracket any `OR` of its own.
    pub(super) fn require(&mut self, condition: String) {
        self.conditions.push(condition);
    }

    pub(super) fn require_absent(&mut self, name: &str) {
        let name = self.name(name);
        self.require(format!("attribute_not_exists({name})"));
    }

    pub(super) fn require_equal(&mut self, name: &str, value: AttributeValue) {
        let (name, value) = (self.name(name), self.value(value));
        self.require(format!("{name} = {value}"));
    }

    pub(super) fn require_absent_or(&mut self, name: &str, comparison: &'static str, value: impl Display) {
        let (name, value) = (self.name(name), self.number(value));
        self.require(format!("(attribute_not_exists({name}) OR {name} {comparison} {value})"));
    }

    /// Sets the attribute behind the placeholder `name` to an expression of placeholders.
    pub(super) fn assign(&mut self, name: &str, expression: &str) {
        self.sets.push(format!("{name} = {expression}"));
    }

    pub(super) fn set(&mut self, name: &str, value: AttributeValue) {
        let (name, value) = (self.name(name), self.value(value));
        self.assign(&name, &value);
    }

    pub(super) fn set_if_absent(&mut self, name: &str, value: impl Display) {
        let (name, value) = (self.name(name), self.number(value));
        self.assign(&name, &format!("if_not_exists({name}, {value})"));
    }

    pub(super) fn add(&mut self, name: &str, amount: impl Display) {
        self.add_value(name, number(amount));
    }

    /// Adds to a number, or to a set.
    pub(super) fn add_value(&mut self, name: &str, value: AttributeValue) {
        let (name, value) = (self.name(name), self.value(value));
        self.adds.push(format!("{name} {value}"));
    }

    pub(super) fn remove(&mut self, name: &str) {
        let name = self.name(name);
        self.removes.push(name);
    }

    pub(super) fn update(&self) -> String {
        let clauses = [("SET", &self.sets), ("ADD", &self.adds), ("REMOVE", &self.removes)];
        let used = clauses.iter().filter(|(_, actions)| !actions.is_empty());
        used.map(|(verb, actions)| format!("{verb} {}", actions.join(", "))).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn condition(&self) -> Option<String> {
        (!self.conditions.is_empty()).then(|| self.conditions.join(" AND "))
    }

    /// The names and the values. DynamoDB rejects an empty map of either.
    pub(super) fn into_placeholders(self) -> (Option<HashMap<String, String>>, Option<Attributes>) {
        fn numbered<T>(prefix: &str, all: Vec<T>) -> Option<HashMap<String, T>> {
            let entries = all.into_iter().enumerate().map(|(index, one)| (format!("{prefix}{index}"), one));
            (entries.len() > 0).then(|| entries.collect())
        }
        (numbered("#n", self.names), numbered(":v", self.values))
    }
}
