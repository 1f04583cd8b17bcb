//! Collects what `map` gets for each row or column.

use ir::Accepts::{Matrix as AMatrix, Scalar, ScalarOrMatrix};
use ir::infer::Fact;
use ir::ranges::LINES;
use ir::{MatrixType, Returns, ValueType};
use values::{Array, Matrix, Value, word};

use super::{Entry, Outcome, foresight, indexing};

pub(super) fn all() -> Vec<Entry> {
    let parameters = [("earlier", AMatrix), ("line", ScalarOrMatrix), ("position", Scalar), ("count", Scalar)];
    let entry = |axis: usize| {
        Entry::new(&format!("map {}", LINES[axis]), &parameters, &[Returns::Matrix], move |x, _| {
            Ok(vec![collect(x, axis)?.into()])
        })
        .taking_sparse()
        .foreseeing(move |x| foresee(x, axis))
        .gives("`earlier` with `line` at this position. The first starts a new matrix")
    };
    vec![entry(0), entry(1)]
}

/// A matrix of `count` such lines, each of which is contiguous.
fn collected_type(line: MatrixType, count: usize, axis: usize) -> Outcome<MatrixType> {
    let ([1, cells] | [cells, 1]) = line.shape else {
        let [rows, columns] = line.shape;
        return Err(format!(
            "`map` needs a scalar, a row or a column from its function, not a {rows}x{columns} matrix"
        )
        .into());
    };
    let by_rows = MatrixType::dense(line.element, [count, cells]);
    Ok(if axis == 0 { by_rows } else { by_rows.transposed() })
}

fn collect(mut operands: Vec<Value>, axis: usize) -> Outcome<Matrix> {
    let Value::Matrix(earlier) = std::mem::take(&mut operands[0]) else { unreachable!("the signature asks for one") };
    let (position, count) = (ir::extent("position", operands[2].scalar())?, ir::extent("count", operands[3].scalar())?);
    if position >= count {
        return Err(format!("position {position} is not among {count} {}", LINES[axis]).into());
    }
    let mut ty = collected_type(operands[1].ty().as_matrix(), count, axis)?;
    let (length, mut storage) = (ty.shape[1 - axis], earlier.storage);
    if position == 0 {
        storage = Array::zeroed(ty.element.storage(), vec![count, length])?.into();
    } else {
        let (first, lines) = (earlier.ty.element, LINES[axis]);
        if (earlier.ty.shape, earlier.ty.layout, earlier.ty.entries) != (ty.shape, ty.layout, None) {
            let before = earlier.ty.shape[1 - axis];
            return Err(format!(
                "`map` got {length} cells at position {position}, but {before} for the earlier {lines}"
            )
            .into());
        }
        if (first == ValueType::Text) != (ty.element == ValueType::Text) {
            return Err(format!("`map` got strings for some {lines} and numbers for others").into());
        }
        ty.element = ty.element.promote(first);
    }
    let (line, element) = (operands[1].storage()?, ty.element.storage());
    let array = indexing::writable(&mut storage, element)?;
    let cell = |at| match line.cells().get(at) {
        code if ty.element == ValueType::Text => array.admit(line.strings().get(code.bits() as u32)).map(u64::from),
        number => Ok(word::from_scalar(number.cast(element))),
    };
    let cells = (0..length).map(cell).collect::<Result<Vec<_>, _>>()?;
    word::scatter(element, array.bytes_mut(), (position * length..).zip(cells));
    Ok(Matrix { ty, storage, pattern: None })
}

fn foresee(operands: &[&Fact], axis: usize) -> Option<Outcome<Fact>> {
    let fact = match collected_type(operands[1].ty()?.as_matrix(), foresight::extent(operands[3])?, axis) {
        Ok(ty) => Fact::matrix(ty.element, ty.shape),
        Err(why) => return Some(Err(why)),
    };
    (foresight::extent(operands[2]) == Some(0) || operands[0].ty() == fact.ty()).then_some(Ok(fact))
}
