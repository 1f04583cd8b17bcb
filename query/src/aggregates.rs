//! Grouping. Each aggregate is made of sums, minima and maxima, and one kernel takes them all.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};
use relational::{Aggregate, Column, Datum, Expr, Function, HostOp, LIMB_BITS, Op};
use values::table::keys;

use super::flow::{Binding, Flow};
use super::kernels::Total;
use super::vector::{POSITION, Vector};
use super::{Outcome, Runner};

const MANY_GROUPS: usize = 1 << 12;

/// The distinct totals, each with the column that holds it for every group.
#[derive(Default)]
struct Totals(Vec<(Column, Total)>);

impl Totals {
    /// Of `term` where `counts`, which is never missing, holds.
    fn of(&mut self, op: BinaryOp, term: &Expr, counts: &Expr) -> Column {
        let identity = Total { op, term: term.clone() }.identity();
        let total = Total { op, term: Expr::choice(counts, term, &Expr::literal(Datum::Number(identity), term.ty())) };
        self.0.iter().find(|(_, own)| *own == total).map(|(column, _)| column.clone()).unwrap_or_else(|| {
            let column = Column::new("total", term.ty());
            self.0.push((column.clone(), total));
            column
        })
    }

    fn count(&mut self, counts: &Expr) -> Expr {
        self.of(BinaryOp::Add, &Expr::integer(1), counts).expr()
    }
}

fn is_positive(count: &Expr) -> Expr {
    count.compared(Comparison::Gt, &Expr::integer(0))
}

impl Runner<'_> {
    pub(crate) fn group(
        &mut self,
        mut flow: Flow,
        keys: &[(Column, Expr)],
        aggregates: &[(Column, Aggregate)],
    ) -> Outcome<Flow> {
        if aggregates.iter().any(|(_, aggregate)| aggregate.is_distinct) {
            flow = self.compacted(flow)?;
        }
        let coding = self.coding(&mut flow, keys)?;
        // Rounded, so that a kernel that was tuned under other filters still fits. No row has the numbers that this adds.
        let count = if (1..MANY_GROUPS).contains(&coding.count()) {
            coding.count().next_power_of_two()
        } else {
            coding.count()
        };
        let (number, mut groups, mut totals) = (coding.number(), Flow::of_rows(count), Totals::default());
        if number.is_some() {
            groups.conditions.push(is_positive(&totals.count(&Expr::truth(true))));
        }
        let result = |(_, aggregate): &(Column, Aggregate)| {
            self.aggregate(aggregate, [&mut flow, &mut groups], number.as_ref(), &mut totals)
        };
        let results = aggregates.iter().map(result).collect::<Outcome<Vec<_>>>()?;
        let (columns, totals): (Vec<_>, Vec<_>) = totals.0.into_iter().unzip();
        let vectors = self.reduce("aggregate", &flow, number.as_ref().map(|number| (number, groups.rows)), &totals)?;
        for (column, vector) in columns.iter().zip(vectors) {
            groups.bind(column, Binding::Stored { vector, via: None });
        }
        for ((column, _), result) in aggregates.iter().zip(results) {
            self.define(&mut groups, column, &result)?;
        }
        coding.decode(&mut groups);
        Ok(groups)
    }

    /// Its value among `groups`, once the totals are there.
    fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        [flow, groups]: [&mut Flow; 2],
        number: Option<&Expr>,
        totals: &mut Totals,
    ) -> Outcome<Expr> {
        let argument = self.lowered(flow, &aggregate.argument)?;
        let skips = flow.may_be_null(&argument) || flow.may_fail(&argument) && aggregate.function == Function::Count;
        let is_skipped = if aggregate.propagates_nan { argument.is_marked() } else { argument.is_null() };
        let mut counts = if skips { is_skipped.negated() } else { Expr::truth(true) };
        if aggregate.is_distinct {
            let values: Vec<_> = number.into_iter().chain([&argument]).cloned().collect();
            let first_rows = self.hashed(flow, &values)?.0.first_rows;
            let is_first = Vector::build(ColumnType::Bool, flow.rows, |flags| {
                first_rows.iter().for_each(|&row| flags[row as usize] = 1u8)
            })?;
            counts = Expr::all(vec![counts, flow.store(is_first, None).expr()]);
        }
        let (count, op) =
            (totals.count(&counts), if aggregate.function == Function::Min { BinaryOp::Min } else { BinaryOp::Max });
        let value = match aggregate.function {
            Function::Count => return Ok(count),
            _ if flow.rows == 0 => return Ok(Expr::null(aggregate.ty())),
            Function::Sum if argument.ty().is_float() => totals.of(BinaryOp::Add, &argument, &counts).expr(),
            Function::Sum => self.exact_sum(&argument, aggregate.ty(), [flow, groups], &counts, totals)?,
            Function::Avg => {
                let sum = totals.of(BinaryOp::Add, &argument.cast(ColumnType::F64), &counts).expr();
                let unit = Expr::number(Scalar::F64(10_f64.powi(argument.ty().scale().into())));
                let count = count.cast(ColumnType::F64);
                let mean = sum.binary(
                    BinaryOp::Div,
                    &if argument.ty().is_decimal() { count.binary(BinaryOp::Mul, &unit) } else { count },
                );
                mean.cast(aggregate.ty())
            }
            _ if argument.ty().is_coded() => {
                // No row that does not count may make it fail.
                let needed = if flow.may_fail(&argument) { argument.only_if(&flow.counts()) } else { argument.clone() };
                let (rank, strings) = self.ranked(flow, &needed)?;
                groups.store(strings, Some(&totals.of(op, &rank, &counts))).expr()
            }
            _ if argument.ty() == ColumnType::Bool => {
                totals.of(op, &argument.cast(POSITION), &counts).expr().cast(ColumnType::Bool)
            }
            _ => totals.of(op, &argument, &counts).expr(),
        };
        // A group has a row, or is none.
        Ok(if number.is_some() && !skips { value } else { value.only_if(&is_positive(&count)) })
    }

    /// Integers, decimals and durations are added in limbs, so that no total overflows unseen.
    fn exact_sum(
        &mut self,
        argument: &Expr,
        ty: ColumnType,
        [flow, groups]: [&mut Flow; 2],
        counts: &Expr,
        totals: &mut Totals,
    ) -> Outcome<Expr> {
        let mut sum = |term: &Expr| totals.of(BinaryOp::Add, term, counts).expr();
        let from_limbs = |limbs| Expr::new(Op::Host(HostOp::FromLimbs), limbs, ty);
        if argument.ty().is_wide_decimal() {
            let mut limb = |at| self.on_host(flow, HostOp::Limb(at), std::slice::from_ref(argument), ColumnType::SI64);
            return Ok(from_limbs((0..4).map(|at| limb(at).map(|limb| sum(&limb))).collect::<Outcome<_>>()?));
        }
        let (wrapped, largest) = (sum(argument), argument.range().start().abs().max(*argument.range().end()));
        if largest * flow.rows as i128 <= i64::MAX.into() {
            return Ok(if ty.is_wide_decimal() { from_limbs(vec![wrapped]) } else { wrapped });
        }
        let (high, base) =
            (sum(&Expr::new(Op::HighLimb, vec![argument.clone()], ColumnType::SI64)), Expr::integer(1 << LIMB_BITS));
        let low = wrapped.cast(ColumnType::SI64).binary(BinaryOp::Sub, &high.binary(BinaryOp::Mul, &base));
        if ty.is_wide_decimal() {
            return Ok(from_limbs(vec![low, high]));
        }
        // Wrapping changes a sum by at least 2^64, which is far more than rounding does.
        let float = |value: &Expr| value.cast(ColumnType::F64);
        let estimate = float(&high).binary(BinaryOp::Mul, &float(&base)).binary(BinaryOp::Add, &float(&low));
        let error = Expr::unary(UnaryOp::Abs, &estimate.binary(BinaryOp::Sub, &float(&wrapped)), "a sum")?;
        let fails = error.compared(Comparison::Gt, &float(&Expr::integer(1 << 62)));
        let checked = Expr::new(Op::Tabulated(HostOp::FromLimbs), vec![wrapped, fails, low, high], ty);
        Ok(groups.bind(&Column::new("sum", ty), Binding::Computed(checked)))
    }

    /// The place of each string in their order, and the strings in that order.
    fn ranked(&mut self, flow: &mut Flow, text: &Expr) -> Outcome<(Expr, Vector)> {
        let strings = Vector { nulls: None, ..self.evaluate(flow, std::slice::from_ref(text))?.remove(0) };
        let ranks = keys::ordering(&strings.raw(), 0)?;
        values::memory::admit(ranks.len(), size_of::<i32>())?;
        let mut ordered = vec![0; ranks.iter().max().map_or(0, |&last| last as usize + 1)];
        ranks.iter().zip(0..).for_each(|(&rank, row)| ordered[rank as usize] = row);
        let ranks = Vector::copy_of::<i64>(ColumnType::SI64, bytemuck::cast_slice(&ranks))?;
        Ok((flow.store(ranks, None).expr(), crate::vector::gathered(&strings, &ordered)?))
    }
}
