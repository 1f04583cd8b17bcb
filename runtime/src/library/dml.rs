//! What converted DML calls where its operations differ from ours, and neither md_homs nor the module `dml` can define them.

mod cells;
mod files;
mod frames;
mod lists;
mod statistics;
mod strings;
mod text;
mod transform;
mod transform_spec;

use super::Entry;

pub(super) fn all() -> Vec<Entry> {
    [files::all, frames::all, lists::all, statistics::all, strings::all, text::all, transform::all]
        .iter()
        .flat_map(|all| all())
        .collect()
}
