//! The table of built-in functions and operators, a file for each family.
//!
//! An entry holds a built-in's name, its signature and one rule, which checks types and shapes and gives its
//! md_homs. Scalars and matrices share that rule. Of several entries with one name, the first that fits is called.

mod aggregates;
mod cellwise;
mod convolution;
mod dml;
mod encoding;
mod generators;
mod images;
mod indexing;
mod layers;
mod pooling;
mod products;
mod rearranging;
mod structure;
mod tensors;

use std::sync::LazyLock;

use crate::Builtin;

pub use self::aggregates::finds_first_extreme;
pub use self::cellwise::{FINITE, cast_to};
pub use self::indexing::view_for;
pub use self::products::symmetric_product;

static TABLE: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let families = [
        cellwise::all,
        aggregates::all,
        products::all,
        generators::all,
        structure::all,
        rearranging::all,
        indexing::all,
        encoding::all,
        layers::all,
        convolution::all,
        pooling::all,
        tensors::all,
        dml::all,
    ];
    families.into_iter().flat_map(|family| family()).collect()
});

/// Those that md_homs define. A script may also call the runtime's library operations.
pub fn all() -> &'static [Builtin] {
    &TABLE
}

/// The overloads of `name`.
pub fn named(name: &str) -> impl Iterator<Item = &'static Builtin> {
    all().iter().filter(move |builtin| builtin.name == name)
}
