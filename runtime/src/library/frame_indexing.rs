//! Reading and replacing parts of frames. Whole columns are shared, not copied.

use std::ops::Range;
use std::sync::Arc;

use ir::infer::{Fact, FrameFact};
use ir::{Accepts, ColumnType, Returns, ValueType};
use values::{Array, Column, Frame, Value, Vector};

use super::foresight::same_rows;
use super::frames::{giving_frame, to_frame};
use super::{Entry, Outcome, foresight, indexing};
use values::table::{self, cells};

const ARG: (&str, Accepts) = ("arg", Accepts::Frame);

#[derive(Clone, Copy, PartialEq)]
enum Axis {
    Rows,
    Columns,
}

pub(super) fn all() -> Vec<Entry> {
    let readers = [Axis::Rows, Axis::Columns].into_iter().flat_map(|axis| {
        let name = axis.name();
        let range = [ARG, ("from", Accepts::Scalar), ("to", Accepts::Scalar)];
        let [range, listed, filtered] = [
            giving_frame(&format!("[{name}]"), &range, move |x| {
                let range = axis.range(x[0].frame(), &x[1], &x[2])?;
                axis.take(x[0].frame(), &range.collect::<Vec<_>>())
            })
            .gives(&format!("The {name} from `from` up to, but without, `to`")),
            giving_frame(&format!("[{name}]"), &[ARG, ("positions", Accepts::ScalarOrMatrix)], move |x| {
                axis.take(x[0].frame(), &axis.positions(x[0].frame(), &x[1])?)
            })
            .gives(&format!("The {name} at the given positions. A column may be named by its label")),
            giving_frame(&format!("[[{name}]]"), &[ARG, ("bits", Accepts::Matrix)], move |x| {
                let runs = indexing::chosen(x[1].matrix(), axis.extent(x[0].frame()), name)?;
                axis.take(x[0].frame(), &runs.into_iter().flatten().collect::<Vec<_>>())
            })
            .gives(&format!("The {name} whose cell in `bits` is not 0")),
        ];
        match axis {
            Axis::Rows => [
                range.foreseeing(foresee_rows),
                listed.foreseeing(foresee_rows),
                filtered.foreseeing(|x| Some(Ok(with_rows(x[0].as_frame()?, None)))),
            ],
            Axis::Columns => [range, listed, filtered].map(|entry| entry.taking_spread().rehearsed(same_rows)),
        }
    });
    let bounds = ["rowFrom", "rowTo", "columnFrom", "columnTo"].map(|name| (name, Accepts::ScalarOrText));
    let parameters = [&[ARG, ("value", Accepts::Anything)][..], &bounds].concat();
    let writer = Entry::new("[]=", &parameters, &[Returns::Frame], |operands, _| Ok(vec![replace(operands)?.into()]));
    let writer = writer.foreseeing(foresee_replaced);
    readers.chain([writer.gives("The frame with a block of its cells replaced. Its labels and types stay")]).collect()
}

impl Axis {
    fn name(self) -> &'static str {
        if self == Self::Rows { "rows" } else { "columns" }
    }

    fn extent(self, frame: &Frame) -> usize {
        if self == Self::Rows { frame.rows } else { frame.columns.len() }
    }

    fn take(self, frame: &Frame, positions: &[usize]) -> Outcome<Frame> {
        match self {
            Self::Rows => table::take_rows(frame, positions),
            Self::Columns => {
                Ok(Frame::new(frame.rows, positions.iter().map(|&at| frame.columns[at].clone()).collect())?)
            }
        }
    }

    fn range(self, frame: &Frame, from: &Value, to: &Value) -> Outcome<Range<usize>> {
        if let Value::Text(label) = from {
            return self.labelled(frame, label).map(|position| position..position + 1);
        }
        if let Value::Text(_) = to {
            return Err("a range cannot end at a label".into());
        }
        indexing::range(from, to, self.extent(frame), self.name())
    }

    fn labelled(self, frame: &Frame, label: &str) -> Outcome<usize> {
        match self {
            Self::Rows => Err(format!("rows have no labels, so {label:?} names none").into()),
            Self::Columns => Ok(frame.position(label)?),
        }
    }

    fn positions(self, frame: &Frame, given: &Value) -> Outcome<Vec<usize>> {
        let one = |given: &Value| match given {
            Value::Text(label) => self.labelled(frame, label),
            number => indexing::position(number, self.extent(frame), self.name()),
        };
        match given {
            Value::Matrix(matrix) if matrix.ty.element == ir::ValueType::Bool => {
                Err(ir::ranges::MASK_AS_POSITIONS.into())
            }
            Value::Matrix(matrix) => match matrix.ty.shape {
                [rows, 1] => {
                    values::memory::admit(rows, 2 * size_of::<usize>())?;
                    (0..rows).map(|row| one(&matrix.cell(row, 0))).collect()
                }
                [rows, columns] => Err(format!("positions must be a single column, but are {rows}x{columns}").into()),
            },
            Value::Text(label) if self == Self::Columns && label.ends_with(".*") => {
                let has_prefix = |&at: &usize| frame.columns[at].label.starts_with(&label[..label.len() - 1]);
                Ok((0..frame.columns.len()).filter(has_prefix).collect())
            }
            scalar => Ok(vec![one(scalar)?]),
        }
    }
}

fn with_rows(frame: &FrameFact, rows: Option<usize>) -> Fact {
    Fact::Frame(FrameFact { rows, ..frame.clone() })
}

fn foresee_rows(operands: &[&Fact]) -> Option<Outcome<Fact>> {
    let (frame, given) = (operands[0].as_frame()?, &operands[1..]);
    let count = match (given, frame.rows) {
        _ if given.iter().any(|fact| fact.text().is_some()) => None,
        ([positions], rows) if rows.is_none() || positions.as_matrix().is_some() => positions.rows().map(Ok),
        (_, rows) => rows.and_then(|rows| indexing::foresee_count(given, rows, Axis::Rows.name())),
    };
    Some(count.transpose().map(|rows| with_rows(frame, rows)))
}

fn foresee_replaced(operands: &[&Fact]) -> Option<Outcome<Fact>> {
    let frame = operands[0].as_frame()?;
    let check = |label| {
        let empty = foresight::empty_frame(frame)?;
        let column = Axis::Columns.labelled(&empty, label).map(|position| &empty.columns[position]);
        let given = operands[1].ty().filter(|_| frame.types.is_some()).map(|ty| ty.as_matrix().element.into());
        column.and_then(|column| given.map_or(Ok(()), |given| check_holds(column, given))).err()
    };
    let is_complete =
        frame.is_complete && operands[1].as_frame().map_or(operands[1].ty().is_some(), |own| own.is_complete);
    let replaced = || Ok(Fact::Frame(FrameFact { is_complete, ..frame.clone() }));
    Some(operands[4].text().and_then(|label| check(label)).map_or_else(replaced, Err))
}

fn check_holds(column: &Column, given: ColumnType) -> Outcome<()> {
    let own = column.values.ty;
    let holds = match own.as_cell().zip(given.as_cell()) {
        Some((own, given)) => own != ValueType::Text && own.promote(given) == own,
        // Each value is checked as it is converted.
        None => own.as_cell().is_none() && !matches!(own, ColumnType::Opaque(_)),
    };
    if !holds && !own.is_like(given) {
        return Err(format!("the column `{}` is {own}, so cast the {given} cells to it first", column.label).into());
    }
    Ok(())
}

/// In place, in each column that nothing else holds.
pub(super) fn replace(mut operands: Vec<Value>) -> Outcome<Frame> {
    let Value::Frame(frame) = std::mem::take(&mut operands[0]) else { unreachable!("the signature asks for a frame") };
    let rows = Axis::Rows.range(&frame, &operands[2], &operands[3])?;
    let columns = Axis::Columns.range(&frame, &operands[4], &operands[5])?;
    let block = match &operands[1] {
        Value::Frame(block) => Frame::clone(block),
        other @ (Value::List(_) | Value::Tensor(..)) => {
            return Err(format!("a {} cannot be assigned to cells of a frame", other.kind()).into());
        }
        matrix @ Value::Matrix(_) => to_frame(matrix)?,
        scalar => {
            let column = table::take_rows(&to_frame(scalar)?, &vec![0; rows.len()])?.columns.remove(0);
            Frame { rows: rows.len(), columns: vec![column; columns.len()] }
        }
    };
    if [block.rows, block.columns.len()] != [rows.len(), columns.len()] {
        let (given, wanted) =
            (format!("{}x{}", block.rows, block.columns.len()), format!("{}x{}", rows.len(), columns.len()));
        return Err(format!("cannot assign {given} cells to a {wanted} block of a frame").into());
    }
    let mut frame = Arc::unwrap_or_clone(frame);
    for (column, source) in frame.columns[columns].iter_mut().zip(&block.columns) {
        let own = column.values.ty;
        check_holds(column, source.values.ty)?;
        let source = match own.as_cell() {
            Some(own) => cells::cast(&source.values, own)?,
            None => source.values.exactly(own).map_err(|why| column.about(why))?,
        };
        if rows.len() == frame.rows {
            column.values = source;
        } else {
            overwrite(&mut column.values, rows.clone(), &source)?;
        }
    }
    Ok(frame)
}

fn overwrite(target: &mut Vector, rows: Range<usize>, source: &Vector) -> Outcome<()> {
    if let ColumnType::Opaque(_) = target.ty {
        let [above, below] =
            [0..rows.start, rows.end..target.rows()].map(|run| target.taken(&Vec::from_iter(run), |row| row));
        *target = Vector::stacked(target.ty, &[above?, source.clone(), below?])?;
        return Ok(());
    }
    if target.nulls.is_some() || source.first_missing().is_some() {
        let blank = || Vector::build::<u8>(ColumnType::Bool, target.rows(), |_| {}).map(|flags| flags.cells);
        let blank = target.nulls.is_none().then(blank).transpose()?;
        target.nulls = target.nulls.take().or(blank);
        let flags = &mut unshared(target.nulls.as_mut().expect("it has marks now"))?.bytes_mut()[rows.clone()];
        flags.iter_mut().enumerate().for_each(|(row, flag)| *flag = source.is_missing(row).into());
    }
    let (width, cells) = (target.ty.storage().bytes(), unshared(&mut target.cells)?);
    if source.ty.is_coded() {
        for (row, &code) in rows.zip(source.slice::<u32>()) {
            let code = cells.admit(source.cells.strings().get(code))?;
            cells.codes_mut()[row] = code;
        }
        cells.tidy();
    } else {
        cells.bytes_mut()[rows.start * width..rows.end * width].copy_from_slice(source.slice());
    }
    Ok(())
}

fn unshared(storage: &mut Arc<Array>) -> Outcome<&mut Array> {
    if Arc::get_mut(storage).is_none() {
        *storage = storage.copy()?.into();
    }
    Ok(Arc::get_mut(storage).expect("it was just made unique"))
}
