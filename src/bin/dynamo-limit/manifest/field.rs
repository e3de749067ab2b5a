//! A TOML value that knows where it is, so that a fault can name its line and field.

use std::fmt::Display;

use toml::de::DeValue;

use super::write::key;
use crate::input::Fault;

pub(super) const DOT_HINT: &str = "a name with a dot in it needs quotes";

#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a DeValue<'a>,
    path: String,
    at: usize,
}

impl<'a> Field<'a> {
    pub(super) fn root(value: &'a DeValue<'a>) -> Self {
        Self { key: "", value, path: String::new(), at: 0 }
    }

    pub(super) fn fault(&self, fault: impl Display) -> Fault {
        (self.at, format!("{}: {fault}", self.path))
    }

    pub(super) fn check<T>(&self, result: Result<T, impl Display>) -> Result<T, Fault> {
        result.map_err(|error| self.fault(error))
    }

    pub(super) fn fields(&self) -> Result<Vec<Self>, Fault> {
        let entries = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let prefix = if self.path.is_empty() { String::new() } else { format!("{}.", self.path) };
        let fields = entries.iter().map(|(name, value)| Self {
            key: name.get_ref(),
            value: value.get_ref(),
            path: prefix.clone() + &key(name.get_ref()),
            at: name.span().start,
        });
        Ok(fields.collect())
    }

    /// The items of an array, or else the value itself.
    pub(super) fn items(&self) -> Result<Vec<Self>, Fault> {
        let Some(items) = self.value.as_array() else { return Ok(vec![self.clone()]) };
        if items.is_empty() {
            return Err(self.fault("the array is empty"));
        }
        Ok(items.iter().map(|item| Self { value: item.get_ref(), at: item.span().start, ..self.clone() }).collect())
    }

    pub(super) fn text(&self, example: &str) -> Result<&'a str, Fault> {
        self.value.as_str().ok_or_else(|| {
            let (at, fault) = self.expected(&format!("a string such as {example:?}"));
            (at, if self.value.is_table() { format!("{fault} ({DOT_HINT})") } else { fault })
        })
    }

    pub(super) fn number(&self) -> Result<u32, Fault> {
        let number = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        u32::from_str_radix(number.as_str(), number.radix())
            .map_err(|_| self.fault(format!("{number} is out of range")))
    }

    fn expected(&self, what: &str) -> Fault {
        self.fault(format!("expected {what}, found {}", self.value.type_str()))
    }
}
