//! Adding to a flow, and bringing its rows and columns into memory.

use std::collections::HashMap;

use relational::{Column, ColumnId, Datum, Expr, Op};
use values::Array;

use super::flow::{Binding, Flow};
use super::vector::{POSITION, Vector};
use super::{Outcome, Runner};

/// More results than this would not leave a kernel's loop its registers.
const RESULTS_A_KERNEL: usize = 8;
/// Copying fewer takes no time.
const LEAST_ADJACENT_ROWS: usize = 1 << 12;

impl Runner<'_> {
    /// `value` without what no kernel computes, for which `flow` gains columns.
    pub(crate) fn lowered(&mut self, flow: &mut Flow, value: &Expr) -> Outcome<Expr> {
        if let Some(value) = self.on_digits(flow, value)? {
            return Ok(value);
        }
        let mut operands = match value.op() {
            Op::Literal(Datum::Text(text)) => return flow.coded_literal(value, text),
            Op::Column(_) | Op::Literal(_) => return Ok(value.clone()),
            Op::Host(_) if let Some(known) = flow.hosted.get(value) => return Ok(known.clone()),
            Op::Or => self.without_list(flow, value.operands())?,
            _ => value.operands().to_vec(),
        };
        let is_on_host = matches!(value.op(), Op::Host(_));
        for operand in operands.iter_mut().filter(|operand| !is_on_host || operand.as_literal().is_none()) {
            *operand = self.lowered(flow, operand)?;
        }
        match *value.op() {
            Op::Host(op) => {
                let result = self.on_host(flow, op, &operands, value.ty())?;
                flow.hosted.insert(value.clone(), result.clone());
                return Ok(result);
            }
            Op::Among(set) => return self.among(flow, set, &operands[0]),
            Op::Checked(op) if value.with_operands(operands.clone()).range_given(&|it| flow.range(it)).is_some() => {
                return Ok(Expr::new(Op::Binary(op), operands, value.ty()));
            }
            Op::Compare(_) | Op::Same if operands[0].ty().is_coded() => operands = flow.comparable_codes(&operands)?,
            Op::If if value.ty().is_coded() => {
                let arms = flow.in_one_dictionary(&operands[1..])?;
                operands.splice(1.., arms);
            }
            _ => {}
        }
        Ok(value.with_operands(operands))
    }

    pub(crate) fn define(&mut self, flow: &mut Flow, column: &Column, value: &Expr) -> Outcome<()> {
        let binding = match value.ty().is_wide_decimal().then(|| self.digits(flow, value)).transpose()?.flatten() {
            Some(digits) => Binding::Digits(digits),
            None => Binding::Computed(self.lowered(flow, value)?),
        };
        flow.bind(column, binding);
        Ok(())
    }

    pub(crate) fn restrict(&mut self, flow: &mut Flow, conditions: &[Expr]) -> Outcome<()> {
        for condition in conditions.iter().flat_map(Expr::conjuncts) {
            let condition = self.lowered(flow, &condition)?;
            flow.conditions.extend(condition.conjuncts());
        }
        Ok(())
    }

    /// As [`Self::evaluate`]. Neighbours that are floats of one type are written side by side, so that a matrix can share them.
    pub(crate) fn results(&mut self, flow: &Flow, values: &[Expr]) -> Outcome<Vec<Vector>> {
        let is_written = |value: &Expr| {
            let binding = flow.resolved(value).as_column().map(|column| &flow.bindings[&column.id]);
            value.ty().is_float() && !matches!(binding, Some(Binding::Stored { via: None, .. }))
        };
        let is_worthwhile = flow.rows >= LEAST_ADJACENT_ROWS && !flow.is_spread();
        let runs =
            Vec::from_iter(values.chunk_by(|a, b| is_worthwhile && a.ty() == b.ty() && is_written(a) && is_written(b)));
        let mut singles = self
            .evaluate(flow, &runs.iter().filter(|run| run.len() == 1).map(|run| run[0].clone()).collect::<Vec<_>>())?
            .into_iter();
        let mut all = Vec::new();
        for run in runs {
            if run.len() == 1 {
                all.extend(singles.next());
                continue;
            }
            let (mut flow, ty) = (flow.clone(), run[0].ty());
            let run = run.iter().map(|value| self.lowered(&mut flow, value)).collect::<Outcome<Vec<_>>>()?;
            let (columns, marks) =
                Array::adjacent_columns(ty.storage(), [flow.rows, run.len()], |places| -> Outcome<Vec<_>> {
                    let (mut places, mut marks) = (places.into_iter(), Vec::new());
                    for values in run.chunks(RESULTS_A_KERNEL) {
                        marks.extend(
                            self.map_into("project", &flow, values, &mut places)?
                                .into_iter()
                                .map(|vector| vector.nulls),
                        );
                    }
                    Ok(marks)
                })?;
            all.extend(columns.into_iter().zip(marks).map(|(cells, nulls)| Vector { ty, cells: cells.into(), nulls }));
        }
        Ok(all)
    }

    /// In every row, whether it counts or not. A column that is in memory as it is needed is shared.
    pub(crate) fn evaluate(&mut self, flow: &Flow, values: &[Expr]) -> Outcome<Vec<Vector>> {
        if flow.rows == 0 {
            return Ok(values.iter().map(|value| Vector::of_data(value.ty(), &[])).collect::<Result<_, _>>()?);
        }
        let mut flow = flow.clone();
        let values = values.iter().map(|value| self.lowered(&mut flow, value)).collect::<Outcome<Vec<_>>>()?;
        let mut gathered = HashMap::new();
        let moved = |value: &Expr| {
            let keeps_cells = |own: &&Column| {
                own.ty.storage() == value.ty().storage() && (own.ty == value.ty() || !own.ty.is_coded())
            };
            let column = flow.resolved(value).as_column().filter(keeps_cells);
            let vector = column.map_or(Ok(None), |column| moved(&flow, column, &mut gathered))?;
            Ok(vector.map(|vector| Vector { ty: value.ty(), ..vector }))
        };
        let moved = values.iter().map(moved).collect::<Outcome<Vec<_>>>()?;
        let others: Vec<_> =
            values.into_iter().zip(&moved).filter(|(_, vector)| vector.is_none()).map(|(value, _)| value).collect();
        let computed = others.chunks(RESULTS_A_KERNEL).map(|values| self.map("project", &flow, values));
        let mut computed = computed.collect::<Outcome<Vec<_>>>()?.into_iter().flatten();
        Ok(moved.into_iter().filter_map(|vector| vector.or_else(|| computed.next())).collect())
    }
}

/// The column, if its cells only have to be moved.
fn moved(flow: &Flow, column: &Column, known: &mut HashMap<ColumnId, Vector>) -> Outcome<Option<Vector>> {
    if let Some(vector) = known.get(&column.id) {
        return Ok(Some(vector.clone()));
    }
    let gathered = |vector: &Vector, positions: Vector| -> Outcome<Vector> {
        vector.fetch()?;
        Ok(crate::vector::gathered(vector, positions.slice())?)
    };
    let vector = match &flow.bindings[&column.id] {
        Binding::Stored { vector, via: None } => vector.fetch().map(|()| Some(vector.clone()))?,
        Binding::Stored { vector, via: Some(via) } if via.ty == POSITION && !flow.fallible.contains(&via.id) => {
            moved(flow, via, known)?.map(|positions| gathered(vector, positions)).transpose()?
        }
        Binding::Computed(value) if let Some(other) = value.as_column() => moved(flow, other, known)?,
        _ => None,
    };
    known.extend(vector.clone().map(|vector| (column.id, vector)));
    Ok(vector)
}
