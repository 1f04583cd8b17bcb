//! SQL's aggregates, each in terms of the algebra's few.

use std::ops::RangeInclusive;

use mdh::{BinaryOp, UnaryOp};
use sqlparser::ast::{self, DuplicateTreatment, FunctionArguments};

use super::binder::{Binder, Context};
use super::{Bound, Typed};
use crate::{Aggregate, Column, Decimal, Expr, Function, WindowFunction};

/// Gives the value of one of the algebra's aggregates, over the rows that the call is about.
type Over<'a> = &'a mut dyn FnMut(Function, &Expr) -> Typed;
type Build = fn(&[Expr], Over) -> Typed;

/// Each with the number of its arguments.
const AGGREGATES: &[(&str, usize, Build)] = &[
    ("count", 1, |x, over| over(Function::Count, &x[0])),
    ("sum", 1, sum),
    ("min", 1, |x, over| over(Function::Min, &x[0])),
    ("max", 1, |x, over| over(Function::Max, &x[0])),
    ("avg", 1, |x, over| over(Function::Avg, &x[0])),
    ("any_value", 1, |x, over| over(Function::Min, &x[0])),
    ("count_if", 1, |x, over| over(Function::Sum, &x[0].condition()?)),
    ("bool_and", 1, |x, over| over(Function::Min, &x[0].condition()?)),
    ("bool_or", 1, |x, over| over(Function::Max, &x[0].condition()?)),
    ("variance", 1, |x, over| covariance(x, 1, over)),
    ("var", 1, |x, over| covariance(x, 1, over)),
    ("var_samp", 1, |x, over| covariance(x, 1, over)),
    ("var_pop", 1, |x, over| covariance(x, 0, over)),
    ("stddev", 1, |x, over| root(&covariance(x, 1, over)?)),
    ("stddev_samp", 1, |x, over| root(&covariance(x, 1, over)?)),
    ("stddev_pop", 1, |x, over| root(&covariance(x, 0, over)?)),
    ("covar_samp", 2, |x, over| covariance(x, 1, over)),
    ("covar_pop", 2, |x, over| covariance(x, 0, over)),
    ("corr", 2, correlation),
    ("median", 1, |x, over| {
        let interpolates = x[0].ty().is_numeric() || x[0].ty().tick().is_some();
        over(Function::Quantile { share: Decimal { digits: 5, scale: 1 }, interpolates }, &x[0])
    }),
    ("quantile", 2, |x, over| quantile(x, false, over)),
    ("quantile_disc", 2, |x, over| quantile(x, false, over)),
    ("quantile_cont", 2, |x, over| quantile(x, true, over)),
    ("percentile_disc", 2, |x, over| quantile(x, false, over)),
    ("percentile_cont", 2, |x, over| quantile(x, true, over)),
];

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    AGGREGATES.iter().map(|(name, ..)| *name)
}

pub fn check_count(name: &str, given: usize, counts: RangeInclusive<usize>) -> Result<(), String> {
    let (fewest, most) = counts.clone().into_inner();
    let wanted = if fewest == most { fewest.to_string() } else { format!("{fewest} to {most}") };
    if counts.contains(&given) {
        Ok(())
    } else {
        Err(format!("`{name}` was given {given} arguments, but takes {wanted}"))
    }
}

pub fn is_distinct(call: &ast::Function) -> bool {
    matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

impl<'a> Binder<'a> {
    /// Over a group, or over a window. `None` stands for `*`.
    pub fn aggregate(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        arguments: &[Option<&'a ast::Expr>],
        context: &mut Context<'a, '_>,
    ) -> Bound<Typed> {
        let &(_, count, build) = AGGREGATES.iter().find(|(own, ..)| *own == name).expect("it is one of them");
        let (is_distinct, is_window) = (is_distinct(call), call.over.is_some());
        let is_ascending = |key: &ast::OrderByExpr| matches!(key.options.sort, None | Some(ast::OrderBySort::Asc));
        let ordered = match &call.within_group[..] {
            [key] if name.starts_with("percentile") && is_ascending(key) => Some(Some(&key.expr)),
            [] => None,
            _ => {
                return Err(self
                    .text
                    .refusal("WITHIN GROUP, other than for a percentile of one ascending value,", call));
            }
        };
        let clauses = [
            ("DISTINCT in a window function", is_distinct && is_window),
            ("DISTINCT with two values", is_distinct && (name.starts_with("covar") || name == "corr")),
        ];
        self.text.refuse_any(&clauses, call)?;
        if !is_window && (context.is_in_aggregate || context.aggregates.is_none()) {
            let place = if context.is_in_aggregate { "another aggregate" } else { context.clause };
            let outer =
                if self.enclosing.is_empty() { "" } else { ", and one of the enclosing query is not supported" };
            return Ok(Err(format!("an aggregate cannot stand in {place}{outer}")));
        }
        let window = call.over.as_ref().map(|_| self.window(call, context)).transpose()?;
        let (windows, was_in_aggregate) = (context.windows.take(), context.is_in_aggregate);
        context.is_in_aggregate |= !is_window;
        let mut values = Vec::new();
        for argument in ordered.iter().chain(arguments) {
            values.push(match argument {
                Some(value) => self.expression(value, context)?,
                None if name == "count" && !is_distinct => Expr::integer(1),
                None => return Ok(Err(format!("`{}` takes one value", call.name))),
            });
        }
        values.extend((values.is_empty() && name == "count").then(|| Expr::integer(1)));
        let filter = call.filter.as_ref().map_or(Ok(Expr::truth(true)), |filter| self.condition(filter, context))?;
        (context.windows, context.is_in_aggregate) = (windows, was_in_aggregate);
        if let Err(why) = check_count(name, values.len(), count..=count) {
            return Ok(Err(if count == 1 { format!("`{}` takes one value", call.name) } else { why }));
        } else if !is_window && self.is_of_outer_rows(&values, context) {
            return Ok(Err("an aggregate of columns of the query around this one alone is not supported".into()));
        }
        values[0] = values[0].only_if(&filter);
        Ok(build(&values, &mut |function, argument| {
            let aggregate = Aggregate { is_distinct, ..Aggregate::new(function, argument)? };
            if let Some(window) = &window {
                return Ok(window.add(call, WindowFunction::Aggregate(aggregate), window.frame.clone(), context));
            }
            let all = context.aggregates.get_or_insert_default();
            let known = all.iter().position(|(_, own)| *own == aggregate).unwrap_or(all.len());
            all.extend((known == all.len()).then(|| (Column::new(call.to_string(), aggregate.ty()), aggregate)));
            Ok(all[known].0.expr())
        }))
    }

    /// The standard would make it an aggregate of that query.
    fn is_of_outer_rows(&self, values: &[Expr], context: &Context) -> bool {
        let is_in =
            |scope: &super::scope::Scope, column| scope.0.iter().any(|entry| entry.value.columns().contains(&column));
        let is_outer =
            |column| !is_in(context.scope, column) && self.enclosing.iter().any(|scope| is_in(scope, column));
        let columns = Vec::from_iter(values.iter().flat_map(Expr::columns));
        !columns.is_empty() && columns.into_iter().all(is_outer)
    }
}

/// The digits of `quantity * 0.1` are added up exactly, and then scaled.
fn sum(values: &[Expr], over: Over) -> Typed {
    let (term, scale) = values[0].as_scaled().unwrap_or_else(|| (values[0].clone(), 0));
    Ok(over(Function::Sum, &term)?.scaled(scale))
}

fn root(value: &Expr) -> Typed {
    Expr::unary(UnaryOp::Sqrt, value, "a deviation")
}

/// The first and the last as floats, each missing where the other is.
fn paired(values: &[Expr]) -> Result<[Expr; 2], String> {
    let [x, y] = [values[0].float("a variance")?, values[values.len() - 1].float("a variance")?];
    Ok(if x == y { [x, y] } else { [x.only_if(&y.is_null().negated()), y.only_if(&x.is_null().negated())] })
}

/// Over the number of pairs less `lost`.
fn covariance(values: &[Expr], lost: i64, over: Over) -> Typed {
    let [x, y] = paired(values)?;
    let count = over(Function::Count, &x)?.binary(BinaryOp::Sub, &Expr::integer(lost));
    Expr::arithmetic(BinaryOp::Div, &over(Function::Comoment(y), &x)?, &count, "a variance")
}

fn correlation(values: &[Expr], over: Over) -> Typed {
    let [x, y] = paired(values)?;
    let [first, second] = [&x, &y].map(|own| root(&over(Function::Comoment(own.clone()), own)?));
    Ok(over(Function::Comoment(y), &x)?.binary(BinaryOp::Div, &first?.binary(BinaryOp::Mul, &second?)))
}

fn quantile(values: &[Expr], interpolates: bool, over: Over) -> Typed {
    const MOST_DIGITS: u8 = 20;
    let is_share = |number: &mdh::Scalar| (0.0..=1.0).contains(&number.to_f64());
    let number = values[1].as_number().filter(|number| values[1].ty().is_numeric() && is_share(number));
    let written = number
        .map(|number| values[1].as_exact().map_or_else(|| format!("{:.15}", number.to_f64()), |it| it.to_string()));
    let share = written.and_then(|text| Decimal::parse(&text)).filter(|share| share.scale <= MOST_DIGITS);
    let share = share.ok_or(format!("a quantile takes a constant from 0 to 1, of at most {MOST_DIGITS} digits"))?;
    over(Function::Quantile { share, interpolates }, &values[0])
}
