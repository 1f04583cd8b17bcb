//! Scalar functions, and the names of the expressions that are not supported.

use mdh::{BinaryOp, Comparison, UnaryOp};
use sqlparser::ast::{
    self, CeilFloorKind, DateTimeField, FunctionArg, FunctionArgExpr, FunctionArguments, Spanned, TrimWhereField,
};

use super::binder::{Binder, Context};
use super::scope::{named, suggestion};
use super::{Bound, Typed, aggregates, strings, times, windows};
use crate::{Column, Expr, Field, Op, TextOp};

/// Takes the arguments, and the name for messages.
type Build = fn(&[Expr], &str) -> Typed;

/// Each with the fewest and the most arguments that it takes.
const SCALARS: &[(&str, usize, usize, Build)] = &[
    ("abs", 1, 1, |x, name| Expr::unary(UnaryOp::Abs, &x[0], name)),
    ("ceil", 1, 1, |x, name| Expr::unary(UnaryOp::Ceil, &x[0], name)),
    ("ceiling", 1, 1, |x, name| Expr::unary(UnaryOp::Ceil, &x[0], name)),
    ("floor", 1, 1, |x, name| Expr::unary(UnaryOp::Floor, &x[0], name)),
    ("round", 1, 2, round),
    ("sqrt", 1, 1, |x, name| Expr::unary(UnaryOp::Sqrt, &x[0], name)),
    ("exp", 1, 1, |x, name| Expr::unary(UnaryOp::Exp, &x[0], name)),
    ("ln", 1, 1, |x, name| Expr::unary(UnaryOp::Ln, &x[0], name)),
    ("log", 1, 2, |x, name| {
        logarithm(if x.len() == 2 { x[0].clone() } else { Expr::integer(10) }, &x[x.len() - 1], name)
    }),
    ("log10", 1, 1, |x, name| logarithm(Expr::integer(10), &x[0], name)),
    ("log2", 1, 1, |x, name| logarithm(Expr::integer(2), &x[0], name)),
    ("sign", 1, 1, sign),
    ("trunc", 1, 1, truncated),
    ("if", 3, 3, |x, _| {
        Expr::unified(&x[1..]).and_then(|both| Ok(Expr::choice(&x[0].condition()?, &both[0], &both[1])))
    }),
    ("pow", 2, 2, power),
    ("power", 2, 2, power),
    ("coalesce", 1, 100, |x, _| Expr::first_present(x)),
    ("ifnull", 2, 2, |x, _| Expr::first_present(x)),
    ("nullif", 2, 2, |x, _| Ok(x[0].only_if(&Expr::compare(Comparison::Eq, &x[0], &x[1])?.is_true().negated()))),
    ("mod", 2, 2, |x, name| Expr::arithmetic(BinaryOp::Rem, &x[0], &x[1], name)),
    ("greatest", 1, 100, |x, _| extreme(Comparison::Gt, x)),
    ("least", 1, 100, |x, _| extreme(Comparison::Lt, x)),
    ("upper", 1, 1, |x, name| strings::apply(TextOp::Upper, x, 1, name)),
    ("lower", 1, 1, |x, name| strings::apply(TextOp::Lower, x, 1, name)),
    ("trim", 1, 2, |x, name| strings::trim(x, [true, true], name)),
    ("ltrim", 1, 2, |x, name| strings::trim(x, [true, false], name)),
    ("rtrim", 1, 2, |x, name| strings::trim(x, [false, true], name)),
    ("length", 1, 1, |x, name| strings::apply(TextOp::Length, x, 1, name)),
    ("char_length", 1, 1, |x, name| strings::apply(TextOp::Length, x, 1, name)),
    ("lpad", 2, 3, |x, name| strings::pad(x, true, name)),
    ("rpad", 2, 3, |x, name| strings::pad(x, false, name)),
    ("concat_ws", 2, 100, strings::separated),
    ("reverse", 1, 1, |x, name| strings::apply(TextOp::Reverse, x, 1, name)),
    ("substr", 2, 3, |x, name| strings::apply(TextOp::Substring, x, 1, name)),
    ("substring", 2, 3, |x, name| strings::apply(TextOp::Substring, x, 1, name)),
    ("left", 2, 2, |x, name| strings::end(x, true, name)),
    ("right", 2, 2, |x, name| strings::end(x, false, name)),
    ("concat", 1, 100, strings::concat),
    ("replace", 3, 3, |x, name| strings::apply(TextOp::Replace, x, 3, name)),
    ("split_part", 3, 3, |x, name| strings::apply(TextOp::SplitPart, x, 2, name)),
    ("strpos", 2, 2, |x, name| strings::apply(TextOp::Position, x, 2, name)),
    ("contains", 2, 2, |x, name| strings::position_is(Comparison::Ge, x, name)),
    ("starts_with", 2, 2, |x, name| strings::position_is(Comparison::Eq, x, name)),
    ("ends_with", 2, 2, |x, name| strings::apply(TextOp::EndsWith, x, 2, name)),
    ("regexp_matches", 2, 3, strings::search),
    ("regexp_like", 2, 3, strings::search),
    ("regexp_full_match", 2, 3, strings::is_similar),
    ("regexp_extract", 2, 4, strings::capture),
    ("regexp_replace", 3, 4, strings::substitute),
    ("date_part", 2, 2, times::part),
    ("date_trunc", 2, 2, times::truncate),
    ("date_diff", 3, 3, times::difference),
    ("datediff", 3, 3, times::difference),
    ("date", 1, 1, |x, _| x[0].converted(ir::ColumnType::Date)),
    ("make_date", 3, 3, times::make_date),
    ("last_day", 1, 1, times::last_day),
    ("strftime", 2, 2, times::format),
    ("epoch", 1, 1, |x, name| times::seconds(&x[0], name)),
    ("week", 1, 1, |x, name| times::extract(Field::Week, &x[0], name)),
    ("dayofweek", 1, 1, |x, name| times::extract(Field::DayOfWeek, &x[0], name)),
    ("dayofyear", 1, 1, |x, name| times::extract(Field::DayOfYear, &x[0], name)),
    ("year", 1, 1, |x, name| times::extract(Field::Year, &x[0], name)),
    ("quarter", 1, 1, |x, name| times::extract(Field::Quarter, &x[0], name)),
    ("month", 1, 1, |x, name| times::extract(Field::Month, &x[0], name)),
    ("day", 1, 1, |x, name| times::extract(Field::Day, &x[0], name)),
    ("hour", 1, 1, |x, name| times::extract(Field::Hour, &x[0], name)),
    ("minute", 1, 1, |x, name| times::extract(Field::Minute, &x[0], name)),
    ("second", 1, 1, |x, name| times::extract(Field::Second, &x[0], name)),
];

impl<'a> Binder<'a> {
    /// Of any expression that is no name, literal or operator.
    pub fn call(&mut self, written: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Typed> {
        use ast::Expr as Sql;
        const PLAIN: &CeilFloorKind = &CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let spelt = if let Sql::Function(call) = written { call.name.to_string() } else { String::new() };
        let (name, arguments): (_, Vec<&ast::Expr>) = match written {
            Sql::Function(call) => {
                let (name, arguments) = (spelt.to_lowercase(), self.arguments(call)?);
                if aggregates::names().any(|own| own == name) {
                    return self.aggregate(&name, call, &arguments, context);
                }
                let is_plain = call.filter.is_none() && call.within_group.is_empty() && !aggregates::is_distinct(call);
                let Some(arguments) = arguments.into_iter().collect::<Option<Vec<_>>>().filter(|_| is_plain) else {
                    return Ok(Err(format!("the aggregate `{name}` is not supported")));
                };
                if call.over.is_some() || windows::names().any(|own| own == name) {
                    return self.window_function(&name, call, &arguments, context);
                } else if name == "grouping" {
                    return self.grouping(call, &arguments, context);
                }
                (name, arguments)
            }
            Sql::Extract { field, expr, .. } => {
                let (time, name) = (self.expression(expr, context)?, field.to_string());
                return Ok(times::part(&[Expr::string(name.trim_matches('\'')), time], "EXTRACT"));
            }
            Sql::Interval(interval) => {
                return Ok(self.interval(interval, context)?.and_then(times::Interval::duration));
            }
            Sql::Ceil { expr, field } if field == PLAIN => ("ceil".into(), vec![expr]),
            Sql::Floor { expr, field } if field == PLAIN => ("floor".into(), vec![expr]),
            Sql::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                (
                    name.into(),
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()).collect(),
                )
            }
            Sql::Position { expr, r#in } => ("strpos".into(), vec![r#in, expr]),
            Sql::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                ("substring".into(), [expr, start].into_iter().chain(substring_for).map(Box::as_ref).collect())
            }
            other => return Err(self.text.refusal(&name_of(other), other)),
        };
        let Some(&(_, fewest, most, build)) = SCALARS.iter().find(|(own, ..)| *own == name) else {
            if let Some(&function) = named(self.functions.iter(), &spelt, |function| &function.name).first() {
                return Ok(applied(function, &self.expressions(arguments, context)?));
            }
            let known = SCALARS.iter().map(|(name, ..)| *name).chain(aggregates::names()).chain(windows::names());
            return Ok(Err(format!("the function `{name}` is not supported{}", suggestion(&name, known))));
        };
        if let Err(why) = aggregates::check_count(&name, arguments.len(), fewest..=most) {
            return Ok(Err(why));
        }
        Ok(build(&self.expressions(arguments, context)?, &format!("`{name}`")))
    }

    /// `None` stands for `*`.
    fn arguments(&self, call: &'a ast::Function) -> Bound<Vec<Option<&'a ast::Expr>>> {
        let FunctionArguments::List(list) = &call.args else {
            return Err(self.text.about(call, format!("the function `{}` is not supported", call.name)));
        };
        let clauses = [
            ("NULLS after a function", call.over.is_none() && call.null_treatment.is_some()),
            ("ORDER BY or another clause among a function's arguments", !list.clauses.is_empty()),
            ("a second list of arguments", call.parameters != FunctionArguments::None),
        ];
        self.text.refuse_any(&clauses, call)?;
        let argument = |argument: &'a FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(Some(value)),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(None),
            other => Err(self.text.about(call, format!("the argument `{:.40}` is not supported", other.to_string()))),
        };
        list.args.iter().map(argument).collect()
    }

    /// A bit for each key, which is 1 in the rows of the grouping sets that lack it.
    fn grouping(
        &mut self,
        call: &ast::Function,
        keys: &[&'a ast::Expr],
        context: &mut Context<'a, '_>,
    ) -> Bound<Typed> {
        if context.is_in_aggregate || context.aggregates.is_none() {
            return Ok(Err("GROUPING can only stand where an aggregate can".into()));
        }
        let keys = self.expressions(keys.iter().copied(), context)?;
        if let Some((column, ..)) = context.groupings.iter().find(|(_, own, _)| *own == keys) {
            return Ok(Ok(column.expr()));
        }
        let (column, count) = (Column::new(call.to_string(), ir::ColumnType::SI64), keys.len());
        context.groupings.push((column.clone(), keys, call.span()));
        Ok(aggregates::check_count("grouping", count, 1..=63).map(|()| column.expr()))
    }
}

/// A decimal is passed as an `f64`.
fn applied(function: &ir::ScalarFunction, arguments: &[Expr]) -> Typed {
    let role = format!("`{}`", function.name);
    let refusal = |why: &String| format!("a query cannot call {role}: {why}");
    function.steps.as_ref().map_err(refusal)?;
    aggregates::check_count(&function.name, arguments.len(), function.parameters..=function.parameters)?;
    let passed =
        |it: &Expr| if it.ty().is_numeric() && !it.ty().is_decimal() { Ok(it.clone()) } else { it.float(&role) };
    let arguments = arguments.iter().map(passed).collect::<Result<Vec<_>, _>>()?;
    let typed =
        function.typed(&Vec::from_iter(arguments.iter().map(|it| it.ty().in_matrix()))).map_err(|why| refusal(&why))?;
    let ty = typed.result.into();
    Ok(Expr::new(Op::Apply(typed.into()), arguments, ty))
}

/// The one that compares so with all others. It skips missing values.
fn extreme(op: Comparison, all: &[Expr]) -> Typed {
    let mut all = Expr::unified(all)?;
    // In pairs, since each step repeats its operands.
    while all.len() > 1 {
        let better = |pair: &[Expr]| match pair {
            [a, b] => Ok(Expr::choice(&Expr::any(vec![b.is_null(), Expr::compare(op, a, b)?]), a, b)),
            _ => Ok(pair[0].clone()),
        };
        all = all.chunks(2).map(better).collect::<Result<_, String>>()?;
    }
    Ok(all.remove(0))
}

/// A whole result, such as that of `log10(1000)`, is exact.
fn logarithm(base: Expr, value: &Expr, name: &str) -> Typed {
    let ln = |value| Expr::unary(UnaryOp::Ln, value, name);
    let quotient = Expr::arithmetic(BinaryOp::Div, &ln(value)?, &ln(&base)?, name)?;
    let nearest = Expr::unary(UnaryOp::Round, &quotient, name)?;
    let is_whole = Expr::compare(Comparison::Eq, &power(&[base, nearest.clone()], name)?, value)?;
    Ok(Expr::choice(&is_whole, &nearest, &quotient))
}

fn sign(operands: &[Expr], name: &str) -> Typed {
    let is = |op| Expr::compare(op, &operands[0].numeric(name)?, &Expr::integer(0));
    Expr::arithmetic(BinaryOp::Sub, &is(Comparison::Gt)?, &is(Comparison::Lt)?, name)
}

fn truncated(operands: &[Expr], name: &str) -> Typed {
    let [up, down] = [UnaryOp::Ceil, UnaryOp::Floor].map(|op| Expr::unary(op, &operands[0], name));
    let (up, down) = (up?, down?);
    Ok(Expr::choice(&Expr::compare(Comparison::Lt, &operands[0], &Expr::integer(0))?, &up, &down))
}

fn power(operands: &[Expr], name: &str) -> Typed {
    Expr::arithmetic(BinaryOp::Pow, &operands[0], &operands[1], name)
}

fn round(operands: &[Expr], name: &str) -> Typed {
    let [value, digits] = operands else { return Expr::unary(UnaryOp::Round, &operands[0], name) };
    let digits = digits.as_number().filter(|number| digits.ty().is_integer() && number.to_i128().abs() <= 15);
    let digits = digits.ok_or("`round` takes a constant number of digits, from -15 to 15")?.to_i128() as i8;
    let (value, scale) = (value.numeric(name)?, Expr::integer(10i64.pow(digits.unsigned_abs().into())));
    if let Some(exact) = value.rounded(UnaryOp::Round, digits) {
        return Ok(exact);
    }
    let [there, back] = if digits < 0 { [BinaryOp::Div, BinaryOp::Mul] } else { [BinaryOp::Mul, BinaryOp::Div] };
    let scaled = Expr::arithmetic(there, &value, &scale, name)?;
    let rounded = Expr::arithmetic(back, &Expr::unary(UnaryOp::Round, &scaled, name)?, &scale, name)?;
    // A number this large has no such digits, and scaling it may overflow.
    let is_exact = Expr::compare(Comparison::Gt, &Expr::unary(UnaryOp::Abs, &scaled, name)?, &Expr::integer(1 << 53))?;
    Ok(Expr::choice(&is_exact, &value, &rounded))
}

fn name_of(unsupported: &ast::Expr) -> String {
    use ast::Expr as Sql;
    match unsupported {
        Sql::SimilarTo { .. } => "ESCAPE after SIMILAR TO".into(),
        Sql::AnyOp { is_some, .. } => format!("{} without a subquery", if *is_some { "SOME" } else { "ANY" }),
        Sql::AllOp { .. } => "ALL without a subquery".into(),
        Sql::Collate { .. } => "COLLATE".into(),
        Sql::Tuple(_) => "a row of several values".into(),
        Sql::Wildcard(_) | Sql::QualifiedWildcard(..) => "`*` as a value".into(),
        other => format!("`{:.40}`", other.to_string()),
    }
}
