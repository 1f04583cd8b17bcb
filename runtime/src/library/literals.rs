//! Matrices that are written out cell by cell.

use ir::infer::{Fact, Properties, Sparsity};
use ir::{Accepts, Builtin, Returns, ValueType};
use values::{Matrix, Value};

use super::{Entry, Mode, Outcome, foresight, promoted};

pub(super) fn all(mode: Mode) -> Vec<Entry> {
    let parameters = [("element", Accepts::ScalarOrText)];
    vec![
        Entry::pure("[]", &parameters, Returns::Matrix, move |elements| Ok(column(elements, mode)?.into()))
            .with(Builtin::variadic)
            .foreseeing(|elements| foresee(elements).map(Ok))
            .gives("A column of the elements, in the type that they are promoted to"),
    ]
}

pub(super) fn column(elements: &[Value], mode: Mode) -> Outcome<Matrix> {
    let element = promoted(elements);
    if element == ValueType::Text {
        return Ok(Matrix::of_strings([elements.len(), 1], elements.iter().map(Value::to_text))?);
    }
    let cell = |value: &Value| value.scalar().cast(element.storage());
    let (cells, shape) = (elements.iter().map(cell), [elements.len(), 1]);
    let stored = || cells.clone().enumerate().filter(|(_, value)| value.bits() != 0);
    if mode.selects(stored().count() as f64 / shape[0] as f64) {
        return Ok(Matrix::of_entries(element, shape, &Vec::from_iter(stored()))?);
    }
    Ok(Matrix::collect(element, shape, cells)?)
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
