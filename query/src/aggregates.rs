//! Aggregates, of groups and of frames alike. Most are made of sums, minima and maxima, and one kernel takes them all.

use ir::ColumnType;
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};
use relational::{Aggregate, Column, Datum, Expr, Function, HostOp, LIMB_BITS, Op};
use values::table::keys;

use super::flow::{Binding, Flow};
use super::kernels::{Sets, Total};
use super::vector::{POSITION, Vector};
use super::{Outcome, Runner};

/// The distinct totals, each with the column that holds it for every group.
#[derive(Default)]
pub struct Totals(Vec<(Column, Total)>);

impl Totals {
    /// Of `term` where `counts`, which is never missing, holds.
    pub fn of(&mut self, op: BinaryOp, term: &Expr, counts: &Expr) -> Column {
        let identity = Total { op, term: term.clone() }.identity();
        let total = Total { op, term: Expr::choice(counts, term, &Expr::literal(Datum::Number(identity), term.ty())) };
        self.0.iter().find(|(_, own)| *own == total).map(|(column, _)| column.clone()).unwrap_or_else(|| {
            let column = Column::new("total", term.ty());
            self.0.push((column.clone(), total));
            column
        })
    }

    pub fn count(&mut self, counts: &Expr) -> Expr {
        self.of(BinaryOp::Add, &Expr::integer(1), counts).expr()
    }
}

fn is_positive(count: &Expr) -> Expr {
    count.compared(Comparison::Gt, &Expr::integer(0))
}

/// Whether no sum of an exact value can leave the range of `si64`.
fn sum_fits(flow: &Flow, value: &Expr) -> bool {
    let fits = |range: &std::ops::RangeInclusive<i128>| {
        range.start().abs().max(*range.end()) * flow.rows as i128 <= i64::MAX.into()
    };
    fits(value.range()) || fits(&flow.range(value))
}

impl Runner<'_> {
    /// Defines them in `results`, which has a row for each set, along with the `totals` that were asked for already.
    pub(crate) fn aggregated(
        &mut self,
        [flow, results]: [&mut Flow; 2],
        sets: &Sets,
        aggregates: &[(Column, Aggregate)],
        mut totals: Totals,
    ) -> Outcome<()> {
        let value =
            |(_, aggregate): &(Column, Aggregate)| self.aggregate(aggregate, [flow, results], sets, &mut totals);
        let values = aggregates.iter().map(value).collect::<Outcome<Vec<_>>>()?;
        self.total(flow, sets, totals, results, None)?;
        aggregates.iter().zip(values).try_for_each(|((column, _), value)| self.define(results, column, &value))
    }

    /// Binds the columns of the `totals` in `results`, whose rows are the sets or lead to them.
    fn total(
        &mut self,
        flow: &Flow,
        sets: &Sets,
        totals: Totals,
        results: &mut Flow,
        via: Option<&Column>,
    ) -> Outcome<()> {
        let (columns, totals): (Vec<_>, Vec<_>) = totals.0.into_iter().unzip();
        for (column, vector) in columns.iter().zip(self.reduce("aggregate", flow, sets, &totals)?) {
            let binding = match vector.ty == column.ty {
                true => Binding::Stored { vector, via: via.cloned() },
                false => Binding::Computed(results.store(vector, via).expr().cast(column.ty)),
            };
            results.bind(column, binding);
        }
        Ok(())
    }

    /// Its value among `groups`, once the totals are there.
    fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        [flow, groups]: [&mut Flow; 2],
        sets: &Sets,
        totals: &mut Totals,
    ) -> Outcome<Expr> {
        let (argument, ty) = (self.narrowed(flow, &aggregate.argument)?, aggregate.ty());
        let skips = flow.may_be_null(&argument) || flow.may_fail(&argument) && aggregate.function == Function::Count;
        let is_skipped = if aggregate.propagates_nan { argument.is_marked() } else { argument.is_null() };
        let mut counts = if skips { is_skipped.negated() } else { Expr::truth(true) };
        if aggregate.is_distinct {
            let is_first = self
                .numbered(flow, &Vec::from_iter(sets.number().into_iter().chain([&argument]).cloned()))?
                .firsts()?;
            counts = Expr::all(vec![counts, flow.store(is_first, None).expr()]);
        }
        let op = if aggregate.function == Function::Min { BinaryOp::Min } else { BinaryOp::Max };
        let widened = |whole: Expr| {
            if whole.ty() == ty { whole } else { Expr::new(Op::Host(HostOp::FromLimbs), vec![whole], ty) }
        };
        let value = match &aggregate.function {
            Function::Count => return Ok(totals.count(&counts)),
            _ if flow.rows == 0 => return Ok(Expr::null(ty)),
            Function::Sum if argument.ty().is_float() => totals.of(BinaryOp::Add, &argument, &counts).expr(),
            Function::Sum => self.exact_sum(&argument, ty, [flow, groups], &counts, totals)?,
            Function::Avg => {
                let is_exact = !argument.ty().is_float() && sum_fits(flow, &argument);
                let sum = totals.of(
                    BinaryOp::Add,
                    &if is_exact { argument.clone() } else { argument.cast(ColumnType::F64) },
                    &counts,
                );
                let unit = Expr::number(Scalar::F64(10_f64.powi(argument.ty().scale().into())));
                let count = totals.count(&counts).cast(ColumnType::F64);
                let count = if argument.ty().is_decimal() { count.binary(BinaryOp::Mul, &unit) } else { count };
                sum.expr().cast(ColumnType::F64).binary(BinaryOp::Div, &count).cast(ty)
            }
            Function::Comoment(second) => {
                let second = if *second == aggregate.argument { argument.clone() } else { self.lowered(flow, second)? };
                self.comoment([argument, second], [flow, groups], sets, &counts, totals)?
            }
            &Function::Quantile { share, interpolates } => {
                widened(self.quantile(&argument.only_if(&counts), share, interpolates, [flow, groups], sets)?)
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
            _ => widened(totals.of(op, &argument, &counts).expr()),
        };
        // A group has a row, or is none.
        let has_value = !skips && matches!(sets, Sets::Numbered { .. } | Sets::Runs(_));
        Ok(if has_value { value } else { value.only_if(&is_positive(&totals.count(&counts))) })
    }

    /// Groups take two passes, of which the first finds the means. So no digits are lost to a large mean.
    fn comoment(
        &mut self,
        both: [Expr; 2],
        [flow, groups]: [&mut Flow; 2],
        sets: &Sets,
        counts: &Expr,
        totals: &mut Totals,
    ) -> Outcome<Expr> {
        if let Sets::Frames(frames) = sets {
            return Ok(groups.store(super::frames::comoments(&self.evaluate(flow, &both)?, frames)?, None).expr());
        }
        let (mut first, float) = (Totals::default(), |count: Expr| count.cast(ColumnType::F64));
        let count = float(first.count(counts));
        let mean = |value: &Expr| first.of(BinaryOp::Add, value, counts).expr().binary(BinaryOp::Div, &count);
        let means = both.each_ref().map(mean);
        let number = flow.unfailing(&sets.number().cloned().unwrap_or_else(|| Expr::integer(0)));
        let number = flow.named(number);
        self.total(&flow.clone(), sets, first, flow, Some(&number))?;
        let [x, y] = [0, 1].map(|side| both[side].binary(BinaryOp::Sub, &means[side]));
        let [products, x, y] =
            [x.binary(BinaryOp::Mul, &y), x, y].map(|term| totals.of(BinaryOp::Add, &term, counts).expr());
        // This makes up for the rounding of the means.
        let bias = x.binary(BinaryOp::Div, &float(totals.count(counts))).binary(BinaryOp::Mul, &y);
        let value = products.binary(BinaryOp::Sub, &bias);
        Ok(if both[0] == both[1] { value.binary(BinaryOp::Max, &float(Expr::integer(0))) } else { value })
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
        let wrapped = sum(argument);
        if sum_fits(flow, argument) {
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
