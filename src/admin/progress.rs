//! How far long work has come.

use std::sync::Arc;

pub(super) type ProgressHook = Arc<dyn Fn(&Progress) + Send + Sync>;

/// One page of a listing, or some steps of a long change, as given to
/// [`Admin::on_progress`](super::Admin::on_progress).
#[derive(Clone, Debug)]
pub struct Progress {
    pub(super) items_read: u64,
    pub(super) steps: Option<(u64, u64)>,
}

impl Progress {
    /// How many items the table read for this page, whether or not they are in the result.
    pub fn items_read(&self) -> u64 {
        self.items_read
    }

    /// For an apply, an import or a removal: how many of its steps are done so far, and how many there are.
    pub fn steps(&self) -> Option<(u64, u64)> {
        self.steps
    }
}
