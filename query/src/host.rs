//! Turns what kernels cannot compute into a column that they look up. Each distinct operand is looked at once.

use std::sync::Arc;

use ir::ColumnType;
use mdh::BinaryOp;
use relational::{Column, Datum, Expr, HostOp, Like, Op, TextOp};
use values::table::groups::Groups;
use values::{Strings, parallel};

use super::flow::{Binding, Flow};
use super::vector::{CODE, POSITION, Position, RUN, Vector, keys_of, tabulate};
use super::{Outcome, Runner};

/// An operation on the host takes about as long as hashing this many rows.
const ROWS_AN_OPERATION: usize = 16;

/// What an operation with these literals gives for each string of a dictionary, and whether it fails.
pub struct Tabulation {
    call: (HostOp, Vec<Option<Datum>>, ColumnType),
    strings: Arc<Strings>,
    tables: [Vector; 2],
}

impl Flow {
    /// Whether the host would have much to do for `value`, and less after a compaction.
    pub fn is_costly(&self, value: &Expr) -> bool {
        value.columns().into_iter().any(|column| self.domain(&column.expr())[0] * ROWS_AN_OPERATION > self.rows)
    }
}

impl Runner<'_> {
    /// The operands that are no literals have been lowered.
    pub(crate) fn on_host(&mut self, flow: &mut Flow, op: HostOp, operands: &[Expr], ty: ColumnType) -> Outcome<Expr> {
        let varying: Vec<_> = operands.iter().filter(|operand| operand.as_literal().is_none()).collect();
        // What an operand fails with stays with the result, until a row needs that.
        let safe: Vec<_> = varying.iter().map(|&operand| flow.unfailing(operand)).collect();
        let ([results, failures], via, is_there) = match &safe[..] {
            _ if flow.rows == 0 => return Ok(Expr::null(ty)),
            [coded] if coded.ty().is_coded() && flow.dictionary(coded).strings().count() <= 2 * flow.rows => {
                let tables = self.of_dictionary(op, operands, ty, flow.dictionary(coded).strings(), coded.ty())?;
                let is_there = flow.may_be_null(coded).then(|| coded.is_null().negated());
                (tables, flow.code_column(coded), is_there)
            }
            [text] if let Some(like) = prepared(op, operands) => {
                let texts = self.evaluate(flow, &safe)?.remove(0);
                let (strings, codes) = (texts.cells.strings(), texts.slice::<u32>());
                let matches = tabulate(ty, flow.rows, |row| u8::from(like.matches(strings.get(codes[row]))))?;
                // The test for a missing value also fails where the string does.
                let is_there = if flow.may_be_null(text) { varying[0].is_null().negated() } else { Expr::truth(true) };
                return Ok(flow.store(matches, None).expr().only_if(&is_there));
            }
            [whole] if let Some((least, count)) = narrow_range(flow, whole) => {
                let datum = |at: usize, data: &mut Vec<_>| {
                    data.push(Datum::of_whole(least + at as i128, whole.ty()).unwrap_or(Datum::Null))
                };
                let distance =
                    whole.cast(ColumnType::SI64).binary(BinaryOp::Sub, &Expr::integer(least as i64)).cast(CODE);
                let is_there = flow.may_be_null(whole).then(|| whole.is_null().negated());
                (tabulated(op, operands, ty, count, datum)?, flow.named(distance), is_there)
            }
            _ => {
                let vectors = self.evaluate(flow, &safe)?;
                // Equal strings with different codes just count twice.
                let as_stored =
                    |vector: &Vector| Vector { ty: ColumnType::Number(vector.ty.storage()), ..vector.clone() };
                let stored = Vec::from_iter(vectors.iter().map(as_stored));
                let have_nulls = vectors.iter().map(|vector| vector.key_flags().is_some());
                let groups = Groups::new(flow.rows, &keys_of(stored.iter().zip(have_nulls))?)?;
                let datum = |vector: &Vector, row| match vector.datum(row) {
                    Datum::Number(number) if number.to_f64().is_nan() => Datum::Null,
                    datum => datum,
                };
                let data = |group: usize, data: &mut Vec<_>| {
                    data.extend(vectors.iter().map(|vector| datum(vector, groups.first_rows[group] as usize)));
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

    /// A query often asks the same of one dictionary several times.
    fn of_dictionary(
        &mut self,
        op: HostOp,
        operands: &[Expr],
        ty: ColumnType,
        strings: &Arc<Strings>,
        own: ColumnType,
    ) -> Outcome<[Vector; 2]> {
        let call = (op, Vec::from_iter(operands.iter().map(|operand| operand.as_literal().cloned())), ty);
        let is_known =
            |it: &&Tabulation| own == ColumnType::Text && it.call == call && Arc::ptr_eq(&it.strings, strings);
        if let Some(known) = self.tabulations.iter().find(is_known) {
            return Ok(known.tables.clone());
        }
        // The empty string is in every dictionary, but is no decimal.
        let datum = |code: usize, data: &mut Vec<_>| match strings.get(code as u32) {
            "" if own != ColumnType::Text => data.push(Datum::Null),
            text => data.push(Datum::Text(text.into())),
        };
        let tables = match prepared(op, operands) {
            Some(like) => [matching(strings, &like)?, Vector::of_data(ColumnType::Bool, &[])?],
            None => tabulated(op, operands, ty, strings.count(), datum)?,
        };
        self.tabulations.extend((own == ColumnType::Text).then(|| Tabulation {
            call,
            strings: strings.clone(),
            tables: tables.clone(),
        }));
        Ok(tables)
    }
}

/// The least value and the number of values, if trying each is cheaper than finding those that occur.
fn narrow_range(flow: &Flow, value: &Expr) -> Option<(i128, usize)> {
    let range = (!value.ty().is_float() && !value.ty().is_coded()).then(|| flow.range(value))?;
    let count = usize::try_from(range.end() - range.start()).ok()?.checked_add(1)?;
    (count <= flow.rows / ROWS_AN_OPERATION).then_some((*range.start(), count))
}

/// The pattern, if it is a `LIKE` with a literal one.
fn prepared(op: HostOp, operands: &[Expr]) -> Option<Like<'_>> {
    match (op, operands.get(1)?.as_literal()?) {
        (HostOp::Text(TextOp::Like { escape }), Datum::Text(pattern)) => Some(Like::new(pattern, escape)),
        _ => None,
    }
}

/// Only the strings that contain the pattern's longest piece are tried.
fn matching(strings: &Strings, like: &Like) -> Outcome<Vector> {
    Ok(Vector::build(ColumnType::Bool, strings.count(), |flags: &mut [u8]| {
        parallel::map(flags.chunks_mut(RUN / 4).enumerate(), |(number, flags)| {
            let first = number * (RUN / 4);
            for code in strings.containing(first..first + flags.len(), like.required()) {
                flags[code as usize - first] = like.matches(strings.get(code)).into();
            }
        });
    })?)
}

/// `count` results, and whether each has failed. For each, `varying` adds the operands that are no literals.
fn tabulated(
    op: HostOp,
    operands: &[Expr],
    ty: ColumnType,
    count: usize,
    varying: impl Fn(usize, &mut Vec<Datum>) + Sync,
) -> Outcome<[Vector; 2]> {
    let types: Vec<_> = operands.iter().map(Expr::ty).collect();
    let runs = parallel::try_map(parallel::runs(count, RUN / 4), |run| {
        let mut data =
            Vec::from_iter(operands.iter().map(|operand| operand.as_literal().cloned().unwrap_or(Datum::Null)));
        let (open, mut own) =
            (Vec::from_iter((0..operands.len()).filter(|&at| operands[at].as_literal().is_none())), Vec::new());
        let result = |number: usize| {
            varying(number, &mut own);
            open.iter().zip(own.drain(..)).for_each(|(&at, datum)| data[at] = datum);
            op.apply(&data, &types, ty).map_or((Datum::Null, 1u8), |result| (result, 0))
        };
        let (results, failures): (Vec<_>, Vec<_>) = run.map(result).unzip();
        Ok::<_, values::OutOfMemory>((Vector::of_data(ty, &results)?, Vector::copy_of(ColumnType::Bool, &failures)?))
    })?;
    let (results, failures): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    Ok([Vector::stacked(ty, &results)?, Vector::stacked(ColumnType::Bool, &failures)?])
}
