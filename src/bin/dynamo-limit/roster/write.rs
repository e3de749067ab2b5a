//! From entities to a file that reads back as the same.

use std::collections::BTreeSet;

use tower_dynamo_limit::admin::Entity;

use super::column::{Column, FIXED};

/// The header, and then a row for each entity.
pub(crate) fn rows(entities: &[Entity], has_bom: bool) -> impl Iterator<Item = Vec<String>> {
    let keys: BTreeSet<_> = entities.iter().flat_map(|entity| entity.metadata().keys()).collect();
    let fixed = FIXED.into_iter().map(|(column, _)| column).filter(|column| *column != Column::ApiKey);
    let columns: Vec<_> = fixed.chain(keys.into_iter().cloned().map(Column::Metadata)).collect();
    let mut header: Vec<_> = columns.iter().map(Column::heading).collect();
    header[0].insert_str(0, if has_bom { "\u{feff}" } else { "" });
    let row = move |entity| columns.iter().map(|column| column.cell_of(entity)).collect();
    [header].into_iter().chain(entities.iter().map(row))
}
