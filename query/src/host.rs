//! Turns what kernels cannot compute into a column that they look up. Each distinct operand is looked at once.

use ir::ColumnType;
use relational::{Column, Datum, Expr, HostOp, Op};
use values::parallel;
use values::table::groups::Groups;

use super::flow::{Binding, Flow};
use super::vector::{POSITION, Position, RUN, Vector, keys_of};
use super::{Outcome, Runner};

impl Runner<'_> {
    /// The operands that are no literals have been lowered.
    pub(crate) fn on_host(&mut self, flow: &mut Flow, op: HostOp, operands: &[Expr], ty: ColumnType) -> Outcome<Expr> {
        let varying: Vec<_> = operands.iter().filter(|operand| operand.as_literal().is_none()).collect();
        // What an operand fails with stays with the result, until a row needs that.
        let safe: Vec<_> = varying.iter().map(|&operand| flow.unfailing(operand)).collect();
        let ([results, failures], via, is_there) = match &safe[..] {
            _ if flow.rows == 0 => return Ok(Expr::null(ty)),
            [coded] if coded.ty().is_coded() && flow.dictionary(coded).strings().count() <= flow.rows => {
                let strings = flow.dictionary(coded).strings().clone();
                // The empty string is in every dictionary, but is no decimal.
                let datum = |code: usize| match strings.get(code as u32) {
                    "" if coded.ty() != ColumnType::Text => vec![Datum::Null],
                    text => vec![Datum::Text(text.into())],
                };
                let is_there = flow.may_be_null(coded).then(|| coded.is_null().negated());
                (tabulated(op, operands, ty, strings.count(), datum)?, flow.code_column(coded), is_there)
            }
            _ => {
                let vectors = self.evaluate(flow, &safe)?;
                // Equal strings with different codes just count twice.
                let as_stored =
                    |vector: &Vector| Vector { ty: ColumnType::Number(vector.ty.storage()), ..vector.clone() };
                let stored = Vec::from_iter(vectors.iter().map(as_stored));
                let have_nulls = vectors.iter().map(|vector| vector.key_flags().is_some());
                let groups = Groups::new(flow.rows, keys_of(stored.iter().zip(have_nulls))?)?;
                let datum = |vector: &Vector, row| match vector.datum(row) {
                    Datum::Number(number) if number.to_f64().is_nan() => Datum::Null,
                    datum => datum,
                };
                let data = |group: usize| {
                    vectors.iter().map(|vector| datum(vector, groups.first_rows[group] as usize)).collect()
                };
                let via =
                    flow.store(Vector::copy_of::<Position>(POSITION, bytemuck::cast_slice(&groups.of_row))?, None);
                (tabulated(op, operands, ty, groups.count(), data)?, via, None)
            }
        };
        let has_failures = failures.slice::<u8>().contains(&1);
        let mut look_up = |table| {
            let found = flow.store(table, Some(&via)).expr();
            is_there.as_ref().map_or(found.clone(), |is_there| found.only_if(is_there))
        };
        let result = look_up(results);
        let fails = if has_failures { look_up(failures) } else { Expr::truth(false) };
        if !has_failures && !varying.iter().any(|operand| flow.may_fail(operand)) {
            return Ok(result);
        }
        let column = Column::new("tabulated", ty);
        let parts = [result, fails].into_iter().chain(operands.iter().cloned()).collect();
        Ok(flow.bind(&column, Binding::Computed(Expr::new(Op::Tabulated(op), parts, ty))))
    }
}

/// `count` results, and whether each has failed. For each, `varying` gives the operands that are no literals.
fn tabulated(
    op: HostOp,
    operands: &[Expr],
    ty: ColumnType,
    count: usize,
    varying: impl Fn(usize) -> Vec<Datum> + Sync,
) -> Outcome<[Vector; 2]> {
    let types: Vec<_> = operands.iter().map(Expr::ty).collect();
    let result = |number: usize| {
        let mut varying = varying(number).into_iter();
        let data: Vec<_> =
            operands.iter().filter_map(|operand| operand.as_literal().cloned().or_else(|| varying.next())).collect();
        op.apply(&data, &types, ty).map_or((Datum::Null, 1u8), |result| (result, 0))
    };
    let runs = parallel::try_map(parallel::runs(count, RUN), |run| {
        let (results, failures): (Vec<_>, Vec<_>) = run.map(result).unzip();
        Ok::<_, values::OutOfMemory>((Vector::of_data(ty, &results)?, Vector::copy_of(ColumnType::Bool, &failures)?))
    })?;
    let (results, failures): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    Ok([Vector::stacked(ty, &results)?, Vector::stacked(ColumnType::Bool, &failures)?])
}
