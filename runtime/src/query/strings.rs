//! Turns what needs a string's characters into a column, so that kernels see only codes. Each distinct operand is looked at once.

use ir::ValueType;
use relational::{Column, Datum, Expr, TextOp};

use super::flow::{Binding, Flow};
use super::vector::{POSITION, Position, RUN, Vector};
use super::{Outcome, Runner};
use crate::library::table::groups::Groups;
use crate::parallel;
use crate::value::strings;

/// Testing a string costs as much as finding the distinct ones among this many cells.
const CELLS_A_TEST: usize = 4;

impl Runner<'_> {
    /// The operands have been lowered.
    pub(super) fn on_text(&mut self, flow: &mut Flow, op: TextOp, operands: &[Expr], ty: ValueType) -> Outcome<Expr> {
        let varying: Vec<_> = operands.iter().filter(|operand| operand.as_literal().is_none()).cloned().collect();
        match &varying[..] {
            _ if flow.rows == 0 => Ok(Expr::null(ty)),
            [text] if ty == ValueType::Bool && strings::count() * CELLS_A_TEST <= flow.rows => {
                by_code(flow, op, operands, text)
            }
            _ => {
                let vectors = self.evaluate(flow, &varying)?;
                let keys: Vec<_> = vectors.iter().flat_map(|vector| vector.keys(vector.nulls.is_some())).collect();
                let groups = Groups::new(flow.rows, keys);
                let data = |group: usize| {
                    vectors.iter().map(|vector| vector.datum(groups.first_rows[group] as usize)).collect()
                };
                let results = tabulated(op, operands, ty, groups.count(), data)?;
                let group =
                    flow.store(Vector::copy_of::<Position>(POSITION, bytemuck::cast_slice(&groups.of_row))?, None);
                Ok(flow.store(results, Some(&group)).expr())
            }
        }
    }
}

/// A test of every string that there is, which the kernel then looks up.
fn by_code(flow: &mut Flow, op: TextOp, operands: &[Expr], text: &Expr) -> Outcome<Expr> {
    let results = tabulated(op, operands, ValueType::Bool, strings::count(), |code| {
        vec![Datum::Text(strings::text(code as u32))]
    })?;
    let code = match text.as_column() {
        Some(column) if !flow.may_be_null(text) => column.clone(),
        _ => {
            let code = Column::new("code", ValueType::Text);
            flow.bind(&code, Binding::Computed(text.or_else(&Expr::string(""))));
            code
        }
    };
    let holds = flow.store(results, Some(&code)).expr();
    Ok(if flow.may_be_null(text) { holds.only_if(&text.is_null().negated()) } else { holds })
}

/// `count` results. For each, `varying` gives the operands that are no literals.
fn tabulated(
    op: TextOp,
    operands: &[Expr],
    ty: ValueType,
    count: usize,
    varying: impl Fn(usize) -> Vec<Datum> + Sync,
) -> Outcome<Vector> {
    let result = |number: usize| {
        let mut varying = varying(number).into_iter();
        let data: Vec<_> =
            operands.iter().filter_map(|operand| operand.as_literal().cloned().or_else(|| varying.next())).collect();
        op.apply(&data, ty)
    };
    let runs =
        parallel::try_map(parallel::runs(count, RUN), |run| Vector::of_data(ty, &Vec::from_iter(run.map(result))))?;
    Ok(Vector::stacked(ty, &runs)?)
}
