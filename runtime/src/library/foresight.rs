//! The ways in which an [`Entry`] tells of its results before the script runs.
//!
//! A rule gives `None` where it knows too little, and an error only if the operation is sure to fail.

use std::path::Path;

use ir::infer::{Fact, Foreseen, FrameFact, Surroundings};
use ir::{Builtin, ColumnType, Constant, ValueType};
use mdh::Scalar;
use values::{Column, Frame, Matrix, Value, Vector};

use super::{Action, Entry, Operation, Outcome, World, operation_of};

/// Wider frames and longer literals are not followed, as that would take long.
pub(super) const MAX_COLUMNS: usize = 1024;

pub(super) type Rule = dyn Fn(&Preview) -> Foreseen + Send + Sync;

/// A call that has not been made yet.
pub(super) struct Preview<'a> {
    pub operands: &'a [&'a Fact],
    entry: &'a Operation,
    pub surroundings: &'a Surroundings,
}

/// The library's [`ir::infer::Foresight`].
pub fn foresee(builtin: &Builtin, operands: &[&Fact], surroundings: &Surroundings) -> Foreseen {
    let entry = operation_of(builtin).expect("it is a library operation");
    (entry.rule)(&Preview { operands, entry, surroundings })
}

impl Entry {
    pub(super) fn ruled_by(self, rule: impl Fn(&Preview) -> Foreseen + Send + Sync + 'static) -> Self {
        Self { operation: Operation { rule: Box::new(rule), ..self.operation }, ..self }
    }

    /// With a rule for all its results.
    pub(super) fn previewing(
        self,
        rule: impl Fn(&Preview) -> Option<Outcome<Vec<Fact>>> + Send + Sync + 'static,
    ) -> Self {
        let rule = move |call: &Preview| match rule(call).transpose() {
            Ok(facts) => Foreseen::Gives(facts.unwrap_or_default()),
            Err(why) => Foreseen::Fails(why.to_string()),
        };
        self.ruled_by(rule)
    }

    /// With a rule for its first result.
    pub(super) fn foreseeing(self, rule: impl Fn(&[&Fact]) -> Option<Outcome<Fact>> + Send + Sync + 'static) -> Self {
        self.previewing(move |call| Some(rule(call.operands)?.map(|fact| vec![fact])))
    }

    pub(super) fn giving_scalar(self, ty: ValueType) -> Self {
        self.foreseeing(move |_| Some(Ok(Fact::scalar(ty))))
    }

    pub(super) fn with_effect(self, effect: fn() -> Foreseen) -> Self {
        self.ruled_by(move |_| effect())
    }

    /// Its results are found by a [rehearsal](Preview::rehearse). `rows` tells how many rows they have.
    pub(super) fn rehearsed(self, rows: fn(&[&Fact]) -> Option<Outcome<usize>>) -> Self {
        self.previewing(move |call| match rows(call.operands).transpose() {
            Ok(rows) => Some(call.rehearse(call.stand_ins()?, rows)),
            Err(why) => Some(Err(why)),
        })
    }
}

/// For [`Entry::rehearsed`]: as many as the first operand has.
pub(super) fn same_rows(operands: &[&Fact]) -> Option<Outcome<usize>> {
    operands[0].rows().map(Ok)
}

impl Preview<'_> {
    /// The file that the first operand names, while its `.meta` file says what it will say when it is read.
    pub fn path(&self) -> Option<&Path> {
        self.operands[0].text().filter(|_| !self.surroundings.may_have_written).map(|name| Path::new(&**name))
    }

    /// The operands, with frames of no rows.
    fn stand_ins(&self) -> Option<Vec<Value>> {
        let stand_in = |fact: &&Fact| match fact {
            Fact::Frame(frame) if self.are_typed() => empty_frame(frame).map(Value::from),
            Fact::Frame(frame) => empty_frame(&FrameFact { types: None, ..frame.clone() }).map(Value::from),
            other => value(other),
        };
        self.operands.iter().map(stand_in).collect()
    }

    /// Runs the routine on frames of no rows, so that it checks and derives labels and types itself. Only for one that
    /// has no effect, and does not fail for a lack of rows.
    pub fn rehearse(&self, stand_ins: Vec<Value>, rows: Option<usize>) -> Outcome<Vec<Fact>> {
        let fact = |result: &Value| match (result, rows) {
            (Value::Frame(frame), _) if frame.columns.len() <= MAX_COLUMNS => Fact::Frame(FrameFact {
                labels: frame.columns.iter().map(|column| column.label.clone()).collect(),
                types: self.are_typed().then(|| frame.columns.iter().map(|column| column.values.ty).collect()),
                rows,
                is_complete: self
                    .operands
                    .iter()
                    .all(|fact| fact.as_frame().map_or(fact.ty().is_some(), |own| own.is_complete)),
            }),
            (Value::Matrix(matrix), Some(rows)) if self.are_typed() => {
                Fact::matrix(matrix.ty.element, [rows, matrix.ty.shape[1]])
            }
            _ => Fact::Unknown,
        };
        let Action::Compute(routine) = &self.entry.action else { unreachable!("steering has an effect") };
        Ok(routine(stand_ins, &mut World::dry())?.iter().map(fact).collect())
    }

    /// Otherwise all columns are rehearsed as `f64`, which no operation refuses.
    fn are_typed(&self) -> bool {
        self.operands.iter().all(|fact| fact.as_frame().map_or(fact.ty().is_some(), |frame| frame.types.is_some()))
    }
}

pub(super) fn empty_frame(frame: &FrameFact) -> Option<Frame> {
    let column = |(position, label): (usize, &std::sync::Arc<str>)| {
        let ty = frame.types.as_ref().map_or(ColumnType::F64, |types| types[position]);
        Some(Column { label: label.clone(), values: Vector::of_data(ty, &[]).ok()? })
    };
    Some(Frame { rows: 0, columns: frame.labels.iter().enumerate().map(column).collect::<Option<_>>()? })
}

pub(super) fn empty_matrix(element: ValueType, columns: usize) -> Option<Matrix> {
    Matrix::collect(element, [0, columns], std::iter::empty()).ok().filter(|_| columns <= MAX_COLUMNS)
}

/// Of a constant, or of a column of them.
pub(super) fn value(fact: &Fact) -> Option<Value> {
    if let Fact::Constant(constant) = fact {
        return Some(constant.into());
    }
    let cells = fact.properties().literal?.iter().map(value).collect::<Option<Vec<_>>>()?;
    super::column_of(&cells, super::Mode::Plain).ok().map(Value::from)
}

/// Of a constant that is a number of rows or columns.
pub(super) fn extent(fact: &Fact) -> Option<usize> {
    ir::extent("", fact.number()?).ok()
}

/// What is known of a count, such as `nrow` gives.
pub(super) fn size(count: Option<usize>) -> Fact {
    let constant = |count| Fact::Constant(Constant::Scalar(ValueType::Size, Scalar::Si64(count as i64)));
    count.map_or(Fact::scalar(ValueType::Size), constant)
}

pub(super) fn promoted(operands: &[&Fact]) -> Option<ValueType> {
    operands.iter().try_fold(ValueType::Bool, |all, fact| Some(all.promote(fact.ty()?.as_matrix().element)))
}
