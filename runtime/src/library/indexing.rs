//! Ranges, single positions and filters of matrices, read and assigned. They are plain copies, so no position is
//! ever part of a plan or a kernel.

use std::ops::Range;
use std::sync::Arc;

use ir::Accepts::{self, Scalar, ScalarOrMatrix, ScalarOrText};
use ir::infer::{Fact, Sparsity};
use ir::{Layout, MatrixType, Returns, Type, ValueType};

use super::{Entry, Outcome, foresight};
use crate::value::{Matrix, Value};
use crate::{Array, OutOfMemory, word};

const LINES: [&str; 2] = ["rows", "columns"];
const ARG: (&str, Accepts) = ("arg", Accepts::Matrix);

pub(super) fn all() -> Vec<Entry> {
    let entry = |name: &str,
                 parameters: &[_],
                 summary: &str,
                 routine: Box<dyn Fn(Vec<Value>) -> Outcome<Matrix> + Send + Sync>| {
        Entry::new(name, parameters, &[Returns::Matrix], move |operands, _| Ok(vec![routine(operands)?.into()]))
            .with(|builtin| builtin.gives(summary))
    };
    let mut table = Vec::new();
    for (axis, lines) in LINES.into_iter().enumerate() {
        let (name, filter_name) = (format!("[{lines}]"), format!("[[{lines}]]"));
        table.extend([
            entry(
                &name,
                &[ARG, ("from", Scalar), ("to", Scalar)],
                &format!("The {lines} from `from` up to, but without, `to`"),
                Box::new(move |x| {
                    let matrix = x[0].matrix();
                    Ok(take(matrix, axis, &[range(&x[1], &x[2], matrix.ty.shape[axis], lines)?])?)
                }),
            )
            .foreseeing(move |x| foresee_lines(x, axis)),
            entry(
                &name,
                &[ARG, ("position", ScalarOrText)],
                &format!("One of the {lines}. A negative position counts from the end"),
                Box::new(move |x| {
                    let matrix = x[0].matrix();
                    let at = position(&x[1], matrix.ty.shape[axis], lines)?;
                    Ok(take(matrix, axis, std::slice::from_ref(&(at..at + 1)))?)
                }),
            )
            .foreseeing(move |x| foresee_lines(x, axis)),
            entry(
                &filter_name,
                &[ARG, ("bits", Accepts::Matrix)],
                &format!("The {lines} whose cell in the column `bits` is not 0"),
                Box::new(move |x| {
                    let matrix = x[0].matrix();
                    Ok(take(matrix, axis, &chosen(&x[1].matrix().to_dense()?, matrix.ty.shape[axis], lines)?)?)
                }),
            ),
        ]);
    }
    let assigned = [
        ARG,
        ("value", ScalarOrMatrix),
        ("rowFrom", ScalarOrText),
        ("rowTo", ScalarOrText),
        ("columnFrom", ScalarOrText),
        ("columnTo", ScalarOrText),
    ];
    let place = [ARG, ("row", ScalarOrText), ("column", ScalarOrText)];
    table.push(entry("[cell]", &place, "One cell, as a 1x1 matrix", Box::new(cell)).foreseeing(foresee_cell));
    let assign =
        entry("[]=", &assigned, "`arg` with `value` in these rows and columns. A scalar fills them", Box::new(assign));
    let assign = assign.foreseeing(|x| foresee_assigned(x).map(Ok));
    table.into_iter().chain([assign]).map(Entry::taking_sparse).collect()
}

/// How many of `extent` rows or columns a range or a single position selects.
pub(super) fn foresee_count(given: &[&Fact], extent: usize, lines: &str) -> Option<Outcome<usize>> {
    match given {
        [from, to] => Some(range(&foresight::value(from)?, &foresight::value(to)?, extent, lines).map(|run| run.len())),
        [at] if matches!(at.ty()?, Type::Scalar(_)) => {
            Some(foresight::value(at).map_or(Ok(1), |at| position(&at, extent, lines).map(|_| 1)))
        }
        _ => None,
    }
}

fn foresee_lines(x: &[&Fact], axis: usize) -> Option<Outcome<Fact>> {
    let MatrixType { element, mut shape, .. } = x[0].as_matrix()?;
    Some(foresee_count(&x[1..], shape[axis], LINES[axis])?.map(|count| {
        shape[axis] = count;
        Fact::matrix(element, shape).with(x[0].properties().sparsity)
    }))
}

fn foresee_cell(x: &[&Fact]) -> Option<Outcome<Fact>> {
    let MatrixType { element, shape, .. } = x[0].as_matrix()?;
    let mut checks = (0..2).filter_map(|axis| foresee_count(&x[1 + axis..][..1], shape[axis], LINES[axis]));
    Some(checks.try_for_each(|count| count.map(drop)).map(|()| Fact::matrix(element, [1, 1])))
}

/// A value of another type may widen the matrix.
fn foresee_assigned(x: &[&Fact]) -> Option<Fact> {
    let MatrixType { element, shape, .. } = x[0].as_matrix()?;
    let share = |axis: usize| {
        Some(foresee_count(&x[2 + 2 * axis..][..2], shape[axis], LINES[axis])?.ok()? as f64 / shape[axis] as f64)
    };
    let given = x[1].number().map_or(x[1].properties().sparsity, Sparsity::of_value);
    let sparsity =
        share(0).zip(share(1)).map(|(rows, columns)| given.mixed(x[0].properties().sparsity, rows * columns));
    (element.is_float() || x[1].ty()?.as_matrix().element == element)
        .then(|| Fact::matrix(element, shape).with(sparsity.unwrap_or_default()))
}

/// Rounded down.
fn whole(value: &Value, lines: &str) -> Outcome<i128> {
    match *value {
        Value::Scalar(ty, word) if !ty.is_float() => Ok(word::integer(ty.storage(), word)),
        Value::Scalar(_, word) if word::float(word).is_nan() => Err(format!("a position among {lines} is NaN").into()),
        Value::Scalar(_, word) => Ok(word::float(word).floor() as i128),
        _ => Err(format!("the {lines} of a matrix have no labels: give their positions as numbers").into()),
    }
}

/// One of `extent` rows or columns. A negative position counts from the end.
pub(super) fn position(value: &Value, extent: usize, lines: &str) -> Outcome<usize> {
    let given = whole(value, lines)?;
    let at = usize::try_from(if given < 0 { given + extent as i128 } else { given }).ok().filter(|&at| at < extent);
    at.ok_or_else(|| format!("the position {} is out of bounds for {extent} {lines}", value.scalar()).into())
}

/// Negative bounds count from the end, and so does a `to` of 0 after a negative `from`. As upstream, even an empty
/// range must start inside, unless it starts at 0.
pub(super) fn range(from: &Value, to: &Value, extent: usize, lines: &str) -> Outcome<Range<usize>> {
    let (first, last, length) = (whole(from, lines)?, whole(to, lines)?, extent as i128);
    let start = if first < 0 { first + length } else { first };
    let end = if last < 0 || (last == 0 && first < 0) { last + length } else { last };
    let problem = if !(0..length.max(1)).contains(&start) || !(0..=length).contains(&end) {
        format!("is out of bounds for {extent} {lines}")
    } else if end < start {
        format!("of {lines} ends before it starts")
    } else {
        return Ok(start as usize..end as usize);
    };
    Err(format!("the range {}:{} {problem}", from.scalar(), to.scalar()).into())
}

/// The runs of cells that are not 0.
pub(super) fn chosen(bits: &Matrix, extent: usize, lines: &str) -> Outcome<Vec<Range<usize>>> {
    let MatrixType { element, shape: [rows, columns], .. } = bits.ty;
    if element == ValueType::Text {
        return Err("a filter must hold numbers, not strings".into());
    }
    if [rows, columns] != [extent, 1] {
        return Err(
            format!("a filter for {extent} {lines} must be {extent}x1, but this one is {rows}x{columns}").into()
        );
    }
    let (cells, mut runs) = (bits.storage.cells(), Vec::<Range<usize>>::new());
    for at in (0..extent).filter(|&at| cells.get(at).is_true()) {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => runs.push(at..at + 1),
        }
    }
    Ok(runs)
}

/// These ascending runs of its rows (axis 0) or columns, in its own layout. All of them are the matrix itself.
fn take(matrix: &Matrix, axis: usize, runs: &[Range<usize>]) -> Result<Matrix, OutOfMemory> {
    let MatrixType { element, mut shape, layout, .. } = matrix.ty;
    if layout == Layout::ColumnMajor {
        return take(&transposed(matrix), 1 - axis, runs).map(|taken| transposed(&taken));
    }
    let extent = std::mem::replace(&mut shape[axis], runs.iter().map(Range::len).sum());
    if shape[axis] == extent {
        return Ok(matrix.clone());
    }
    if let Some(pattern) = &matrix.pattern {
        let (pattern, entries) = pattern.part_of(axis, runs)?;
        let values = entries.iter().map(|&entry| matrix.storage.cells().get(entry));
        return Ok(Matrix::sparse(
            element,
            pattern.into(),
            Matrix::collect(element, [entries.len(), 1], values)?.storage,
        ));
    }
    let mut array = Array::zeroed(element.storage(), shape.to_vec())?;
    if array.bytes() > 0 {
        let unit = element.storage().bytes() * if axis == 0 { shape[1] } else { 1 };
        let sources = matrix.storage.cells().bytes.chunks_exact(extent * unit);
        for (target, source) in array.bytes_mut().chunks_exact_mut(shape[axis] * unit).zip(sources) {
            let mut filled = 0;
            for run in runs {
                let part = &source[run.start * unit..run.end * unit];
                target[filled..][..part.len()].copy_from_slice(part);
                filled += part.len();
            }
        }
    }
    Ok(Matrix::dense(element, shape, array))
}

fn transposed(matrix: &Matrix) -> Matrix {
    Matrix { ty: matrix.ty.transposed(), ..matrix.clone() }
}

fn cell(x: Vec<Value>) -> Outcome<Matrix> {
    let (matrix, [rows, columns]) = (x[0].matrix(), x[0].matrix().ty.shape);
    let value = matrix.get(position(&x[1], rows, LINES[0])?, position(&x[2], columns, LINES[1])?);
    Ok(Matrix::collect(matrix.ty.element, [1, 1], std::iter::once(value))?)
}

fn assign(mut x: Vec<Value>) -> Outcome<Matrix> {
    let Value::Matrix(mut target) = std::mem::take(&mut x[0]) else { unreachable!("it fits the signature") };
    // Upstream rounds the bounds of an assignment towards 0, though those of a read down.
    for bound in &mut x[2..] {
        if let Value::Scalar(ty, word) = bound
            && ty.is_float()
        {
            *word = word::float(*word).trunc().to_bits();
        }
    }
    let [rows, columns] =
        [0, 1].map(|axis| range(&x[2 + 2 * axis], &x[3 + 2 * axis], target.ty.shape[axis], LINES[axis]));
    let (rows, columns, given) = (rows?, columns?, x[1].ty().as_matrix());
    let (height, width) = (rows.len(), columns.len());
    if matches!(x[1], Value::Matrix(_)) && given.shape != [height, width] {
        let [given_rows, given_columns] = given.shape;
        return Err(format!("cannot assign a {given_rows}x{given_columns} matrix to {height}x{width} cells").into());
    }
    if (given.element == ValueType::Text) != (target.ty.element == ValueType::Text) {
        return Err(format!("cannot assign {} cells to a matrix of {}", given.element, target.ty.element).into());
    }
    // A matrix of floats keeps its precision. Any other is widened, so that no value is cut.
    let element =
        if target.ty.element.is_float() { target.ty.element } else { target.ty.element.promote(given.element) };
    if target.pattern.is_some() {
        let cells = if matches!(x[1], Value::Scalar(..)) && x[1].scalar().is_true() { height * width } else { 0 };
        return Ok(match &x[1] {
            Value::Matrix(value) => target.with_block(element, [rows, columns], value.stored_cells()),
            value => target.with_block(
                element,
                [rows, columns],
                (0..cells).map(|at| ([at / width, at % width], value.scalar())),
            ),
        }?);
    }
    if let Value::Matrix(value) = &mut x[1] {
        *value = value.to_dense()?;
    }
    let given = x[1].ty().as_matrix();
    let (ty, storage) = (MatrixType { element, ..target.ty }, element.storage());
    if storage != target.storage.ty() || Arc::get_mut(&mut target.storage).is_none() {
        target.storage = copy_as(&target.storage, storage)?.into();
    }
    let bytes = Arc::get_mut(&mut target.storage).expect("a shared matrix was just copied").bytes_mut();
    match &x[1] {
        Value::Matrix(value) if value.storage.ty() == storage && [ty.layout, given.layout] == [Layout::RowMajor; 2] => {
            let (unit, source) = (storage.bytes(), value.storage.cells().bytes);
            for (row, cells) in rows.zip(source.chunks_exact((width * unit).max(1))) {
                bytes[ty.offset(row, columns.start) * unit..][..cells.len()].copy_from_slice(cells);
            }
        }
        value => {
            let cells = (0..height * width).map(|cell| {
                let (row, column) = (cell / width, cell % width);
                let cell = if let Value::Matrix(value) = value { value.get(row, column) } else { value.scalar() };
                (ty.offset(rows.start + row, columns.start + column), word::from_scalar(cell.cast(storage)))
            });
            word::scatter(storage, bytes, cells);
        }
    }
    Ok(Matrix { ty, ..target })
}

fn copy_as(array: &Array, ty: mdh::ScalarType) -> Result<Array, OutOfMemory> {
    let (mut copy, cells) = (Array::zeroed(ty, array.shape().to_vec())?, array.cells());
    if ty == cells.ty {
        copy.bytes_mut().copy_from_slice(cells.bytes);
    } else {
        let count = cells.bytes.len() / cells.ty.bytes();
        word::scatter(ty, copy.bytes_mut(), (0..count).map(|at| (at, word::from_scalar(cells.get(at).cast(ty)))));
    }
    Ok(copy)
}
