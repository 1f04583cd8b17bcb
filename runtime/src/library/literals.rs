//! Matrices that are written out cell by cell.

use ir::infer::{Fact, Properties, Sparsity};
use ir::{Accepts, Builtin, Returns};

use super::{Entry, Mode, column_of, foresight};

pub(super) fn all(mode: Mode) -> Vec<Entry> {
    let parameters = [("element", Accepts::ScalarOrText)];
    vec![
        Entry::pure("[]", &parameters, Returns::Matrix, move |elements| Ok(column_of(elements, mode)?.into()))
            .with(Builtin::variadic)
            .foreseeing(|elements| foresee(elements).map(Ok))
            .gives("A column of the elements, in the type that they are promoted to"),
    ]
}

fn foresee(elements: &[&Fact]) -> Option<Fact> {
    let share = |if_unknown: bool| {
        let counted = elements.iter().filter(|fact| fact.number().map_or(if_unknown, mdh::Scalar::is_true));
        counted.count() as f64 / elements.len() as f64
    };
    let is_kept =
        elements.len() <= foresight::MAX_COLUMNS && elements.iter().all(|fact| matches!(fact, Fact::Constant(_)));
    let literal = is_kept.then(|| elements.iter().copied().cloned().collect());
    let properties = Properties::from(Sparsity { least: share(false), most: share(true) }).written_as(literal);
    Some(Fact::matrix(foresight::promoted(elements)?, [elements.len(), 1]).with(properties))
}
