//! How far a listing has come.

use std::sync::Arc;

pub(super) type ProgressHook = Arc<dyn Fn(&Progress) + Send + Sync>;

/// One page of a listing, as given to [`Admin::on_progress`](super::Admin::on_progress).
#[derive(Clone, Debug)]
pub struct Progress {
    pub(super) items_read: u64,
}

impl Progress {
    /// How many items the table read for this page, whether or not they are in the result.
    pub fn items_read(&self) -> u64 {
        self.items_read
    }
}
