//! Making frames, labelling them, binding them and casting them.

use std::sync::Arc;

use ir::infer::{Fact, FrameFact};
use ir::{Accepts, Builtin, ColumnType, Returns, ValueType};
use mdh::ScalarType;
use values::{Column, Frame, Matrix, Value};

use super::foresight::{Preview, same_rows};
use super::{Entry, Outcome, foresight};
use values::table::{self, cells};

const ARG: (&str, Accepts) = ("arg", Accepts::Frame);
pub(super) const PAIR: [(&str, Accepts); 2] = [("lhs", Accepts::Frame), ("rhs", Accepts::Frame)];

pub(super) fn all() -> Vec<Entry> {
    let mut entries = vec![
        giving_frame("createFrame", &[("columnsThenLabels", Accepts::ScalarOrMatrix)], create)
            .previewing(foresee_created)
            .with(Builtin::variadic)
            .gives(
                "A frame of the given n x 1 matrices. A label for each may follow; the default is `col_0`, `col_1`, …",
            ),
        giving_frame("setColLabels", &[ARG, ("labels", Accepts::Text)], |x| relabelled(x[0].frame(), &x[1..]))
            .taking_spread()
            .previewing(foresee_relabelled)
            .with(Builtin::variadic)
            .gives("The frame with a new label for each column"),
        giving_frame("setColLabelsPrefix", &[ARG, ("prefix", Accepts::Text)], |x| prefixed(x[0].frame(), x[1].text()))
            .taking_spread()
            .rehearsed(same_rows)
            .gives("The frame with `prefix` and a dot before each label, in place of any earlier prefix"),
        giving_frame("cbind", &PAIR, |x| table::side_by_side(x[0].frame(), x[1].frame()))
            .rehearsed(|x| {
                let (left, right) = (x[0].rows().or(x[1].rows())?, x[1].rows().or(x[0].rows())?);
                Some(table::common_rows(left, right))
            })
            .gives("The columns of both frames, whose labels must differ"),
        Entry::new("rbind", &PAIR, &[Returns::Frame], |mut x, _| {
            let Value::Frame(upper) = x.remove(0) else { unreachable!("it fits the signature") };
            Ok(vec![bind_rows(Arc::unwrap_or_clone(upper), x[0].frame())?.into()])
        })
        .with(Builtin::pure)
        .rehearsed(|x| x[0].rows()?.checked_add(x[1].rows()?).map(Ok))
        .gives("The rows of both frames, whose labels and types must agree"),
        measure("nrow", |rows, _| rows).gives("The number of rows"),
        measure("ncol", |_, columns| Some(columns)).gives("The number of columns"),
        measure("ncell", |rows, columns| rows?.checked_mul(columns)).gives("The number of cells"),
        giving_frame("as.frame", &[ARG], |x| Ok(x[0].frame().clone())).rehearsed(same_rows).gives("The frame itself"),
        giving_frame("as.frame", &[("arg", Accepts::ScalarOrMatrix)], |x| to_frame(&x[0]))
            .previewing(|call| {
                let ir::MatrixType { element, shape: [rows, columns], .. } = call.operands[0].ty()?.as_matrix();
                Some(call.rehearse(vec![foresight::empty_matrix(element, columns)?.into()], Some(rows)))
            })
            .gives("A frame with the labels `col_0`, `col_1`, …"),
        Entry::pure("as.matrix", &[ARG], Returns::Matrix, |x| Ok(to_matrix(x[0].frame(), None)?.into()))
            .foreseeing(|x| {
                let frame = x[0].as_frame()?;
                let shaped = |element| {
                    frame.rows.map_or(Fact::Unknown, |rows| Fact::matrix(element, [rows, frame.labels.len()]))
                };
                Some(foresee_cells(frame)?.map(shaped))
            })
            .gives("A matrix of the type that its columns are promoted to. A missing number becomes NaN"),
        Entry::pure("as.scalar", &[ARG], Returns::Scalar, |x| to_scalar(x[0].frame()))
            .foreseeing(|x| {
                let frame = x[0].as_frame()?;
                let cell = || foresee_cells(frame).map_or(Ok(Fact::Unknown), |element| element.map(Fact::scalar));
                Some(check_single_cell(frame.rows?, frame.labels.len()).and_then(|()| cell()))
            })
            .gives("The only cell of a 1x1 frame"),
    ];
    let types = ScalarType::ALL.map(ValueType::Number).into_iter().chain([ValueType::Bool, ValueType::Text]);
    entries.extend(types.flat_map(|to| {
        let as_frame = giving_frame(&format!("as.{to}"), &[ARG], move |x| cast(x[0].frame(), to))
            .rehearsed(same_rows)
            .gives(&format!("The frame with each column cast to `{to}`"));
        let as_matrix = move |x: &[Value]| Ok(to_matrix(x[0].frame(), Some(to))?.into());
        let as_matrix = Entry::pure(&format!("as.matrix<{to}>"), &[ARG], Returns::Matrix, as_matrix)
            .foreseeing(move |x| Some(Ok(Fact::matrix(to, [x[0].rows()?, x[0].as_frame()?.labels.len()]))))
            .gives(&format!("A matrix with each column cast to `{to}`"));
        [as_frame, as_matrix]
    }));
    entries
}

pub(super) fn giving_frame(
    name: &str,
    parameters: &[(&'static str, Accepts)],
    routine: impl Fn(&[Value]) -> Outcome<Frame> + Send + Sync + 'static,
) -> Entry {
    Entry::pure(name, parameters, Returns::Frame, move |operands| routine(operands).map(Value::from))
}

/// `of` takes the number of rows, if it is known, and that of columns.
fn measure(name: &str, of: fn(Option<usize>, usize) -> Option<usize>) -> Entry {
    let entry = Entry::pure(name, &[ARG], Returns::Scalar, move |x| {
        let count = of(Some(x[0].frame().rows), x[0].frame().columns.len()).ok_or("the frame has too many cells")?;
        Ok(Value::Scalar(ValueType::Size, count as u64))
    });
    entry.taking_spread().foreseeing(move |x| {
        Some(Ok(foresight::size(x[0].as_frame().and_then(|frame| of(frame.rows, frame.labels.len())))))
    })
}

/// An operand of which nothing is known is a column only if there is a label for it.
fn foresee_created(call: &Preview) -> Option<Outcome<Vec<Fact>>> {
    let (columns, labels) =
        call.operands.split_at(call.operands.iter().take_while(|fact| fact.text().is_none()).count());
    let is_column = |fact: &&Fact| fact.as_matrix().is_some() || fact.ty().is_none() && labels.len() == columns.len();
    if !columns.iter().all(is_column) || !labels.iter().all(|label| label.text().is_some()) {
        return None;
    }
    let element = |column: &Fact| column.as_matrix().map_or(ValueType::F64, |matrix| matrix.element);
    let empty = columns.iter().map(|column| foresight::empty_matrix(element(column), 1).map(Value::from));
    let stand_ins = empty.chain(labels.iter().map(|label| foresight::value(label))).collect::<Option<_>>()?;
    Some(call.rehearse(stand_ins, columns.iter().find_map(|column| column.rows())))
}

/// The labels are known afterwards even if nothing was before.
fn foresee_relabelled(call: &Preview) -> Option<Outcome<Vec<Fact>>> {
    let (arg, labels) = call.operands.split_first()?;
    let frame = match arg.as_frame() {
        Some(frame) => foresight::empty_frame(frame)?,
        None => to_frame(&foresight::empty_matrix(ValueType::F64, labels.len())?.into()).ok()?,
    };
    let stand_ins = [Some(frame.into())].into_iter().chain(labels.iter().map(|label| foresight::value(label)));
    Some(call.rehearse(stand_ins.collect::<Option<_>>()?, arg.rows()))
}

fn create(operands: &[Value]) -> Outcome<Frame> {
    let count = operands.iter().take_while(|operand| matches!(operand, Value::Matrix(_))).count();
    let (matrices, labels) = operands.split_at(count);
    if matrices.is_empty() || !labels.iter().all(|label| matches!(label, Value::Text(_))) {
        return Err("a frame needs one or more matrices as its columns, and then only strings as their labels".into());
    }
    let (rows, matrices) = (matrices[0].matrix().ty.shape[0], matrices.iter().map(|value| value.matrix().clone()));
    let unlabelled = Frame { rows, columns: numbered(matrices)? };
    if labels.is_empty() { Ok(Frame::new(rows, unlabelled.columns)?) } else { relabelled(&unlabelled, labels) }
}

fn numbered(columns: impl IntoIterator<Item = Matrix>) -> Result<Vec<Column>, String> {
    columns.into_iter().enumerate().map(|(position, cells)| Column::new(format!("col_{position}"), &cells)).collect()
}

fn relabelled(frame: &Frame, labels: &[Value]) -> Outcome<Frame> {
    if labels.len() != frame.columns.len() {
        let (labels, columns) = (labels.len(), frame.columns.len());
        return Err(
            format!("each column needs one label, but the columns are {columns} and the labels {labels}").into()
        );
    }
    with_labels(frame, labels.iter().map(|label| label.text().into()))
}

fn prefixed(frame: &Frame, prefix: &str) -> Outcome<Frame> {
    let label = |Column { label, .. }: &Column| {
        format!("{prefix}.{}", label.split_once('.').map_or(&**label, |(_, name)| name)).into()
    };
    with_labels(frame, frame.columns.iter().map(label))
}

fn with_labels(frame: &Frame, labels: impl Iterator<Item = Arc<str>>) -> Outcome<Frame> {
    let columns = labels.zip(&frame.columns).map(|(label, column)| Column { label, ..column.clone() });
    Ok(Frame::new(frame.rows, columns.collect())?)
}

fn bind_rows(upper: Frame, lower: &Frame) -> Outcome<Frame> {
    if let Some((own, other)) = upper.columns.iter().zip(&lower.columns).find(|(own, other)| own.label != other.label) {
        let (own, other) = (&own.label, &other.label);
        return Err(format!("the frames must have the same labels, but one has `{own}` and the other `{other}`").into());
    }
    table::stacked(upper, lower)
}

pub(super) fn to_frame(value: &Value) -> Outcome<Frame> {
    let matrix = Matrix { ty: value.ty().as_matrix(), storage: value.storage()?, pattern: None };
    let [rows, columns] = matrix.ty.shape;
    // Even a column of no rows takes memory.
    values::memory::admit(columns, 512)?;
    let columns = (0..columns).map(|column| cells::column(&matrix, column)).collect::<Result<Vec<_>, _>>()?;
    Ok(Frame { rows, columns: numbered(columns)? })
}

/// Without a type, it takes the one that all columns are promoted to, or `f64` if that cannot hold a missing number.
pub(super) fn to_matrix(frame: &Frame, given: Option<ValueType>) -> Outcome<Matrix> {
    let types = frame.columns.iter().map(Column::cell_type).collect::<Result<Vec<_>, _>>()?;
    let promoted = types.into_iter().reduce(ValueType::promote).unwrap_or(ValueType::F64);
    let has_missing = || frame.columns.iter().any(|column| column.values.first_missing().is_some());
    let element = given
        .unwrap_or_else(|| if promoted != ValueType::Text && has_missing() { promoted.floating() } else { promoted });
    let converted = |column: &Column| {
        let advice =
            |why| column.about(format!("{why}; to allow that, cast the frame first, as in as.matrix(as.{element}(F))"));
        column.values.check_not_rounded(element.storage()).map_err(advice)?;
        Ok(column.with_values(match given.is_none() && ColumnType::from(element).is_integer() {
            true => column.values.exactly(element.into()).map_err(advice)?,
            false => cells::cast(&column.values, element).map_err(|why| column.about(why))?,
        }))
    };
    Matrix::of_columns(element, frame.rows, &frame.columns.iter().map(converted).collect::<Result<Vec<_>, String>>()?)
}

fn to_scalar(frame: &Frame) -> Outcome<Value> {
    check_single_cell(frame.rows, frame.columns.len())?;
    Ok(to_matrix(frame, None)?.cell(0, 0))
}

/// The type of [`to_matrix`], unless that depends on whether a value is missing.
fn foresee_cells(frame: &FrameFact) -> Option<Outcome<ValueType>> {
    let empty = foresight::empty_frame(frame).filter(|_| frame.types.is_some())?;
    let element = to_matrix(&empty, None).map(|matrix| matrix.ty.element);
    let is_open = element.as_ref().is_ok_and(|&element| ColumnType::from(element).is_integer() && !frame.is_complete);
    (!is_open).then_some(element)
}

fn check_single_cell(rows: usize, columns: usize) -> Outcome<()> {
    if [rows, columns] != [1, 1] {
        return Err(format!("only a 1x1 frame can be cast to a scalar, but this one is {rows}x{columns}").into());
    }
    Ok(())
}

fn cast(frame: &Frame, to: ValueType) -> Outcome<Frame> {
    let column =
        |column: &Column| Ok(column.with_values(cells::cast(&column.values, to).map_err(|why| column.about(why))?));
    Ok(Frame { rows: frame.rows, columns: frame.columns.iter().map(column).collect::<Outcome<_>>()? })
}
