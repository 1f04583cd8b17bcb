//! Grouping. Each aggregate is made of sums, minima and maxima, and one kernel takes them all.

use ir::ValueType;
use mdh::{BinaryOp, Comparison};
use relational::{Aggregate, Column, Datum, Expr, Function};

use super::flow::{Binding, Flow};
use super::kernels::Total;
use super::vector::{POSITION, Vector};
use super::{Outcome, Runner};
use crate::library::table::keys;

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
    pub(super) fn group(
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
        for (column, aggregate) in aggregates {
            let result = self.aggregate(aggregate, [&mut flow, &mut groups], number.as_ref(), &mut totals)?;
            groups.bind(column, Binding::Computed(result));
        }
        let (columns, totals): (Vec<_>, Vec<_>) = totals.0.into_iter().unzip();
        let vectors = self.reduce("aggregate", &flow, number.as_ref().map(|number| (number, groups.rows)), &totals)?;
        for (column, vector) in columns.iter().zip(vectors) {
            groups.bind(column, Binding::Stored { vector, via: None });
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
        let skips = flow.may_be_null(&argument) && !(aggregate.propagates_nan && argument.ty().is_float());
        let mut counts = if skips { argument.is_null().negated() } else { Expr::truth(true) };
        if aggregate.is_distinct {
            let values: Vec<_> = number.into_iter().chain([&argument]).cloned().collect();
            let first_rows = self.hashed(flow, &values)?.0.first_rows;
            let is_first = Vector::build(ValueType::Bool, flow.rows, |flags| {
                first_rows.iter().for_each(|&row| flags[row as usize] = 1u8)
            })?;
            counts = Expr::all(vec![counts, flow.store(is_first, None).expr()]);
        }
        let (count, op) =
            (totals.count(&counts), if aggregate.function == Function::Min { BinaryOp::Min } else { BinaryOp::Max });
        let value = match aggregate.function {
            Function::Count => return Ok(count),
            Function::Sum => totals.of(BinaryOp::Add, &argument, &counts).expr(),
            Function::Avg => {
                totals.of(BinaryOp::Add, &argument, &counts).expr().binary(BinaryOp::Div, &count.cast(ValueType::F64))
            }
            _ if flow.rows == 0 => return Ok(Expr::null(argument.ty())),
            _ if argument.ty() == ValueType::Text => {
                let (rank, strings) = self.ranked(flow, &argument)?;
                groups.store(strings, Some(&totals.of(op, &rank, &counts))).expr()
            }
            _ if argument.ty() == ValueType::Bool => {
                totals.of(op, &argument.cast(POSITION), &counts).expr().cast(ValueType::Bool)
            }
            _ => totals.of(op, &argument, &counts).expr(),
        };
        // A group has a row, or is none.
        Ok(if number.is_some() && !skips { value } else { value.only_if(&is_positive(&count)) })
    }

    /// The place of each string in their order, and the strings in that order.
    fn ranked(&mut self, flow: &mut Flow, text: &Expr) -> Outcome<(Expr, Vector)> {
        let strings = self.evaluate(flow, std::slice::from_ref(text))?.remove(0);
        let ranks = keys::ordering(&strings.matrix(), 0);
        let mut ordered = vec![0; ranks.iter().max().map_or(0, |&last| last as usize + 1)];
        ranks.iter().zip(strings.slice::<u32>()).for_each(|(&rank, &code)| ordered[rank as usize] = code);
        let ranks = Vector::copy_of::<i64>(ValueType::SI64, bytemuck::cast_slice(&ranks))?;
        Ok((flow.store(ranks, None).expr(), Vector::copy_of(ValueType::Text, &ordered)?))
    }
}
