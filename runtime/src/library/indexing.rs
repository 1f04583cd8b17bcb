//! Ranges, single positions and filters of matrices, read and assigned. No position is part of a plan or a kernel.
//! The optimizer makes views of the ranges that do not move.

use std::ops::Range;
use std::sync::Arc;

use ir::Accepts::{self, Scalar, ScalarOrMatrix, ScalarOrText};
use ir::infer::{Fact, Sparsity};
use ir::ranges::{self, LINES};
use ir::{Layout, MatrixType, Returns, Type, ValueType};
use values::{Array, FetchError, Matrix, Memory, OutOfMemory, Value, word};

use super::{Entry, Outcome, foresight};

const ARG: (&str, Accepts) = ("arg", Accepts::Matrix);

pub(super) fn all() -> Vec<Entry> {
    let mut table = Vec::new();
    for (axis, lines) in LINES.into_iter().enumerate() {
        let (name, filter_name) = (format!("[{lines}]"), format!("[[{lines}]]"));
        table.extend([
            Entry::pure(&name, &[ARG, ("from", Scalar), ("to", Scalar)], Returns::Matrix, move |x| {
                let matrix = x[0].matrix();
                Ok(lines_of(matrix, axis, range(&x[1], &x[2], matrix.ty.shape[axis], lines)?)?.into())
            })
            .taking_spread()
            .taking_encoded()
            .foreseeing(move |x| foresee_lines(x, axis))
            .gives(&format!("The {lines} from `from` up to, but without, `to`")),
            Entry::pure(&name, &[ARG, ("position", ScalarOrText)], Returns::Matrix, move |x| {
                let matrix = x[0].matrix();
                let at = position(&x[1], matrix.ty.shape[axis], lines)?;
                Ok(lines_of(matrix, axis, at..at + 1)?.into())
            })
            .taking_spread()
            .taking_encoded()
            .foreseeing(move |x| foresee_lines(x, axis))
            .gives(&format!("One of the {lines}. A negative position counts from the end")),
            Entry::pure(&filter_name, &[ARG, ("bits", Accepts::Matrix)], Returns::Matrix, move |x| {
                let matrix = x[0].matrix();
                Ok(take(matrix, axis, &chosen(&x[1].matrix().to_dense()?, matrix.ty.shape[axis], lines)?)?.into())
            })
            .foreseeing(move |x| check_filter(x[1].as_matrix()?, x[0].as_matrix()?.shape[axis], lines).err().map(Err))
            .gives(&format!("The {lines} whose cell in the column `bits` is not 0")),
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
    table.extend([
        Entry::pure("[cell]", &place, Returns::Matrix, cell)
            .taking_spread()
            .taking_encoded()
            .foreseeing(foresee_cell)
            .gives("One cell, as a 1x1 matrix"),
        Entry::new("[]=", &assigned, &[Returns::Matrix], |x, _| Ok(vec![assign(x)?.into()]))
            .foreseeing(foresee_assigned)
            .gives("`arg` with `value` in these rows and columns. A scalar fills them"),
    ]);
    table.into_iter().map(Entry::taking_sparse).collect()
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
fn foresee_assigned(x: &[&Fact]) -> Option<Outcome<Fact>> {
    let MatrixType { element, shape, .. } = x[0].as_matrix()?;
    let count = |axis: usize| {
        let [from, to] = [x[2 + 2 * axis], x[3 + 2 * axis]].map(foresight::value);
        Some(assigned_range(&from?, &to?, shape[axis], LINES[axis]).map(|run| run.len()))
    };
    let block = match [count(0).transpose(), count(1).transpose()] {
        [Err(why), _] | [_, Err(why)] => return Some(Err(why)),
        [Ok(rows), Ok(columns)] => rows.zip(columns).map(<[usize; 2]>::from),
    };
    if let Some(Err(why)) = block.zip(x[1].as_matrix()).map(|(block, given)| check_block(given.shape, block)) {
        return Some(Err(why));
    }
    let given = x[1].number().map_or(x[1].properties().sparsity, Sparsity::of_value);
    let share = |[rows, columns]: [usize; 2]| (rows * columns) as f64 / (shape[0] * shape[1]) as f64;
    let sparsity = block.map(|block| given.mixed(x[0].properties().sparsity, share(block)));
    (element.is_float() || x[1].ty()?.as_matrix().element == element)
        .then(|| Ok(Fact::matrix(element, shape).with(sparsity.unwrap_or_default())))
}

/// Upstream rounds the bounds of an assignment towards 0, though those of a read down. A single position comes as a
/// range of one, and is named as what it was.
fn assigned_range(from: &Value, to: &Value, extent: usize, lines: &str) -> Outcome<Range<usize>> {
    let [from, to] = [from, to].map(|bound| match *bound {
        Value::Scalar(ty, word) if ty.is_float() => Value::Scalar(ty, word::float(word).trunc().to_bits()),
        _ => bound.clone(),
    });
    if ranges::whole(number(&to, lines)?, lines)? == ranges::whole(number(&from, lines)?, lines)?.saturating_add(1) {
        position(&from, extent, lines)?;
    }
    range(&from, &to, extent, lines)
}

fn check_block([rows, columns]: [usize; 2], block @ [height, width]: [usize; 2]) -> Outcome<()> {
    match [rows, columns] == block {
        true => Ok(()),
        false => Err(format!("cannot assign a {rows}x{columns} matrix to {height}x{width} cells").into()),
    }
}

fn check_filter(
    MatrixType { element, shape: [rows, columns], .. }: MatrixType,
    extent: usize,
    lines: &str,
) -> Outcome<()> {
    if element == ValueType::Text {
        return Err("a filter must hold numbers, not strings".into());
    }
    if [rows, columns] != [extent, 1] {
        return Err(
            format!("a filter for {extent} {lines} must be {extent}x1, but this one is {rows}x{columns}").into()
        );
    }
    Ok(())
}

fn number(value: &Value, lines: &str) -> Outcome<mdh::Scalar> {
    match value {
        Value::Scalar(..) => Ok(value.scalar()),
        _ => Err(format!("the {lines} of a matrix have no labels: give their positions as numbers").into()),
    }
}

pub(super) fn position(value: &Value, extent: usize, lines: &str) -> Outcome<usize> {
    Ok(ranges::position(number(value, lines)?, extent, lines)?)
}

pub(super) fn range(from: &Value, to: &Value, extent: usize, lines: &str) -> Outcome<Range<usize>> {
    Ok(ranges::range(number(from, lines)?, number(to, lines)?, extent, lines)?)
}

/// The runs of cells that are not 0.
pub(super) fn chosen(bits: &Matrix, extent: usize, lines: &str) -> Outcome<Vec<Range<usize>>> {
    check_filter(bits.ty, extent, lines)?;
    let cells = bits.storage.cells();
    Ok(runs_of((0..extent).filter(|&at| cells.get(at).is_true()))?)
}

/// The runs of neighbours among positions that ascend.
pub(super) fn runs_of(positions: impl Iterator<Item = usize>) -> Result<Vec<Range<usize>>, OutOfMemory> {
    let mut runs = Vec::<Range<usize>>::new();
    for at in positions {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => values::memory::reserve(&mut runs, 1).map(|()| runs.push(at..at + 1))?,
        }
    }
    Ok(runs)
}

/// Whether rows of it are best gathered or decoded on their own. If not, it is brought to the host.
fn stays_spread(matrix: &Matrix) -> Result<bool, FetchError> {
    let Matrix { storage, .. } = matrix;
    match storage.is_spread() && matrix.has_plain_rows() {
        true => Ok(!storage.has_had_many_visits() || storage.fetch().is_err()),
        false if storage.is_decoded_anew() && matrix.has_plain_rows() => Ok(true),
        false => storage.fetch().map(|_| false),
    }
}

/// A range of its rows (axis 0) or columns. It may be anywhere.
pub(crate) fn lines_of(matrix: &Matrix, axis: usize, lines: Range<usize>) -> Result<Matrix, FetchError> {
    if axis == 0 && stays_spread(matrix)? {
        return matrix.cut(lines);
    }
    let matrix = &matrix.decoded()?;
    matrix.storage.fetch()?;
    Ok(take(matrix, axis, &[lines])?)
}

/// `target` with `part` as these of its rows (axis 0) or columns. Both are on the host.
pub(crate) fn with_lines(target: Value, part: Value, axis: usize, lines: Range<usize>) -> Outcome<Matrix> {
    let mut block = target.matrix().ty.shape.map(|extent| 0..extent);
    block[axis] = lines;
    let bounds = block.into_iter().flat_map(|lines| [lines.start, lines.end]).map(|bound| Value::integer(bound as i64));
    assign([target, part].into_iter().chain(bounds).collect())
}

/// These ascending runs of its rows (axis 0) or columns, in its own layout. All of them are the matrix itself.
pub(super) fn take(matrix: &Matrix, axis: usize, runs: &[Range<usize>]) -> Result<Matrix, OutOfMemory> {
    let MatrixType { element, mut shape, layout, .. } = matrix.ty;
    if layout == Layout::ColumnMajor {
        return take(&matrix.clone().transposed(), 1 - axis, runs).map(Matrix::transposed);
    }
    let extent = std::mem::replace(&mut shape[axis], runs.iter().map(Range::len).sum());
    if shape[axis] == extent {
        return Ok(matrix.clone());
    }
    if let Some(pattern) = &matrix.pattern {
        let (pattern, entries) = pattern.part_of(axis, runs)?;
        let values = entries.iter().map(|&entry| word::from_scalar(matrix.storage.cells().get(entry)));
        let values = Array::of_words(element.storage(), vec![entries.len(), 1], values)?;
        return Ok(Matrix::sparse(element, pattern.into(), values));
    }
    if let ([run], None) = (runs, &matrix.storage.dictionary) {
        let pitch = matrix.ty.shape[1];
        return Ok(Matrix::dense(element, shape, matrix.storage.part(run.start * [pitch, 1][axis], shape, pitch)?));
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
    Ok(Matrix::dense(element, shape, array.copied_from(&matrix.storage)))
}

fn cell(x: &[Value]) -> Outcome<Value> {
    let (matrix, [rows, columns]) = (x[0].matrix(), x[0].matrix().ty.shape);
    let (row, column) = (position(&x[1], rows, LINES[0])?, position(&x[2], columns, LINES[1])?);
    let value = if stays_spread(matrix)? { matrix.cut(row..row + 1)?.get(0, column) } else { matrix.get(row, column) };
    let array = Array::of_words(value.ty(), vec![1, 1], [word::from_scalar(value)])?;
    Ok(Matrix::dense(matrix.ty.element, [1, 1], array.copied_from(&matrix.storage)).into())
}

fn assign(mut x: Vec<Value>) -> Outcome<Matrix> {
    let Value::Matrix(mut target) = std::mem::take(&mut x[0]) else { unreachable!("it fits the signature") };
    let [rows, columns] =
        [0, 1].map(|axis| assigned_range(&x[2 + 2 * axis], &x[3 + 2 * axis], target.ty.shape[axis], LINES[axis]));
    let (rows, columns, given) = (rows?, columns?, x[1].ty().as_matrix());
    let (height, width) = (rows.len(), columns.len());
    if matches!(x[1], Value::Matrix(_)) {
        check_block(given.shape, [height, width])?;
    }
    if (given.element == ValueType::Text) != (target.ty.element == ValueType::Text) {
        return Err(format!("cannot assign {} cells to a matrix of {}", given.element, target.ty.element).into());
    }
    let element = assigned_type(target.ty.element, given.element);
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
    let array = writable(&mut target.storage, storage)?;
    if element == ValueType::Text {
        for (row, column) in (0..height * width).map(|cell| (cell / width, cell % width)) {
            let code = match &x[1] {
                Value::Matrix(value) => array.admit(value.storage.strings().get(value.get(row, column).bits() as u32)),
                value => array.admit(value.text()),
            }?;
            array.codes_mut()[ty.offset(rows.start + row, columns.start + column)] = code;
        }
        array.tidy();
        return Ok(target);
    }
    let bytes = array.bytes_mut();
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

/// Floats keep their precision. Any other cells are widened, so that no value is cut.
pub(super) fn assigned_type(own: ValueType, given: ValueType) -> ValueType {
    if own.is_float() { own } else { own.promote(given) }
}

/// Its cells as `ty`, for an assignment. They are copied unless they have that type and nothing else holds them.
pub(super) fn writable(array: &mut Arc<Array>, ty: mdh::ScalarType) -> Result<&mut Array, OutOfMemory> {
    if ty != array.ty() || array.is_borrowed() || Arc::get_mut(array).is_none() {
        let (shape, cells) = (array.shape().to_vec(), array.cells());
        let copy = match ty == cells.ty {
            true => Array::holding(ty, shape, Memory::copy_of(cells.bytes)?),
            false => Array::of_words(ty, shape, (0..cells.len()).map(|at| word::from_scalar(cells.get(at).cast(ty))))?,
        };
        *array = copy.copied_from(array).into();
    }
    Ok(Arc::get_mut(array).expect("shared cells were just copied"))
}
