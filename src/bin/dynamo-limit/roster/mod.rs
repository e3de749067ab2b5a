//! The CSV file of `entity import` and `entity export`.
//!
//! ```text
//! id,parent,name,tier,metadata.crm
//! ci,acme,CI key,,
//! acme,,"Acme, Inc.",pro,4711
//! ```

mod cell;
mod column;
mod header;
mod keys;
mod read;
mod write;

pub(crate) use read::File;
pub(crate) use write::rows;
