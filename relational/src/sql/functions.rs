//! Aggregates and scalar functions, and the names of the expressions that are not supported.

use ir::ColumnType::{self, Text};
use mdh::{BinaryOp, Comparison, UnaryOp};
use sqlparser::ast::{
    self, CeilFloorKind, DateTimeField, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments,
};

use super::Bound;
use super::binder::{Binder, Context};
use super::scope::suggestion;
use super::times;
use crate::{Aggregate, Column, Expr, Field, Function, HostOp};

type Typed = Result<Expr, String>;
/// Takes the arguments, and the name for messages.
type Build = fn(&[Expr], &str) -> Typed;

const AGGREGATES: [(&str, Function); 5] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("min", Function::Min),
    ("max", Function::Max),
    ("avg", Function::Avg),
];

/// Each with the fewest and the most arguments that it takes.
const SCALARS: [(&str, usize, usize, Build); 28] = [
    ("abs", 1, 1, |x, name| Expr::unary(UnaryOp::Abs, &x[0], name)),
    ("ceil", 1, 1, |x, name| Expr::unary(UnaryOp::Ceil, &x[0], name)),
    ("floor", 1, 1, |x, name| Expr::unary(UnaryOp::Floor, &x[0], name)),
    ("round", 1, 2, round),
    ("sqrt", 1, 1, |x, name| Expr::unary(UnaryOp::Sqrt, &x[0], name)),
    ("exp", 1, 1, |x, name| Expr::unary(UnaryOp::Exp, &x[0], name)),
    ("ln", 1, 1, |x, name| Expr::unary(UnaryOp::Ln, &x[0], name)),
    ("pow", 2, 2, power),
    ("power", 2, 2, power),
    ("coalesce", 1, 100, |x, _| Expr::first_present(x)),
    ("ifnull", 2, 2, |x, _| Expr::first_present(x)),
    ("nullif", 2, 2, |x, _| Ok(x[0].only_if(&Expr::compare(Comparison::Eq, &x[0], &x[1])?.is_true().negated()))),
    ("upper", 1, 1, |x, name| Ok(Expr::on_host(HostOp::Upper, vec![x[0].textual(name)?], Text))),
    ("lower", 1, 1, |x, name| Ok(Expr::on_host(HostOp::Lower, vec![x[0].textual(name)?], Text))),
    ("trim", 1, 1, |x, name| Ok(Expr::on_host(HostOp::Trim, vec![x[0].textual(name)?], Text))),
    ("length", 1, 1, |x, name| Ok(Expr::on_host(HostOp::Length, vec![x[0].textual(name)?], ColumnType::SI64))),
    ("substr", 2, 3, substring),
    ("substring", 2, 3, substring),
    ("date_part", 2, 2, times::part),
    ("date_trunc", 2, 2, times::truncate),
    ("year", 1, 1, |x, name| times::extract(Field::Year, &x[0], name)),
    ("quarter", 1, 1, |x, name| times::extract(Field::Quarter, &x[0], name)),
    ("month", 1, 1, |x, name| times::extract(Field::Month, &x[0], name)),
    ("day", 1, 1, |x, name| times::extract(Field::Day, &x[0], name)),
    ("hour", 1, 1, |x, name| times::extract(Field::Hour, &x[0], name)),
    ("minute", 1, 1, |x, name| times::extract(Field::Minute, &x[0], name)),
    ("second", 1, 1, |x, name| times::extract(Field::Second, &x[0], name)),
    ("ceiling", 1, 1, |x, name| Expr::unary(UnaryOp::Ceil, &x[0], name)),
];

impl<'a> Binder<'a> {
    /// Of any expression that is no name, literal or operator.
    pub fn call(&mut self, written: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Typed> {
        use ast::Expr as Sql;
        const PLAIN: &CeilFloorKind = &CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (_, Vec<&ast::Expr>) = match written {
            Sql::Function(call) => {
                let (name, arguments) = (call.name.to_string().to_lowercase(), self.arguments(call)?);
                if let Some(&(_, function)) = AGGREGATES.iter().find(|(own, _)| *own == name) {
                    return self.aggregate(function, call, &arguments, context);
                }
                let is_plain = call.filter.is_none() && !is_distinct(call);
                match arguments.into_iter().collect::<Option<_>>().filter(|_| is_plain) {
                    Some(arguments) => (name, arguments),
                    None => return Ok(Err(format!("the aggregate `{name}` is not supported"))),
                }
            }
            Sql::Extract { field, expr, .. } => {
                let (time, name) = (self.expression(expr, context)?, field.to_string());
                return Ok(
                    Field::named(name.trim_matches('\'')).and_then(|field| times::extract(field, &time, "EXTRACT"))
                );
            }
            Sql::Interval(interval) => {
                return Ok(self.interval(interval, context)?.and_then(times::Interval::duration));
            }
            Sql::Ceil { expr, field } if field == PLAIN => ("ceil".into(), vec![expr]),
            Sql::Floor { expr, field } if field == PLAIN => ("floor".into(), vec![expr]),
            Sql::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => ("trim".into(), vec![expr]),
            Sql::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                ("substring".into(), [expr, start].into_iter().chain(substring_for).map(Box::as_ref).collect())
            }
            other => return Err(self.text.refusal(&name_of(other), other)),
        };
        let Some(&(_, fewest, most, build)) = SCALARS.iter().find(|(own, ..)| *own == name) else {
            let known = SCALARS.iter().map(|(name, ..)| *name).chain(AGGREGATES.map(|(name, _)| name));
            return Ok(Err(format!("the function `{name}` is not supported{}", suggestion(&name, known))));
        };
        if !(fewest..=most).contains(&arguments.len()) {
            let wanted = if fewest == most { fewest.to_string() } else { format!("{fewest} to {most}") };
            return Ok(Err(format!("`{name}` was given {} arguments, but takes {wanted}", arguments.len())));
        }
        let arguments = arguments.into_iter().map(|argument| self.expression(argument, context));
        Ok(build(&arguments.collect::<Bound<Vec<_>>>()?, &format!("`{name}`")))
    }

    /// `None` stands for `*`.
    fn arguments(&self, call: &'a ast::Function) -> Bound<Vec<Option<&'a ast::Expr>>> {
        let FunctionArguments::List(list) = &call.args else {
            return Err(self.text.about(call, format!("the function `{}` is not supported", call.name)));
        };
        let clauses = [
            ("OVER (a window function)", call.over.is_some()),
            ("WITHIN GROUP", !call.within_group.is_empty()),
            ("NULLS after a function", call.null_treatment.is_some()),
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

    fn aggregate(
        &mut self,
        function: Function,
        call: &'a ast::Function,
        arguments: &[Option<&'a ast::Expr>],
        context: &mut Context<'a, '_>,
    ) -> Bound<Typed> {
        if context.is_in_aggregate || context.aggregates.is_none() {
            let place = if context.is_in_aggregate { "another aggregate" } else { context.clause };
            return Ok(Err(format!("an aggregate cannot stand in {place}")));
        }
        context.is_in_aggregate = true;
        let mut argument = match arguments {
            [Some(value)] => self.expression(value, context)?,
            [None] if function == Function::Count && !is_distinct(call) => Expr::integer(1),
            _ => return Ok(Err(format!("`{}` takes one value", call.name))),
        };
        if let Some(filter) = &call.filter {
            argument = argument.only_if(&self.condition(filter, context)?);
        }
        context.is_in_aggregate = false;
        // The digits of `quantity * 0.1` are added up exactly, and then scaled.
        let scale = argument.as_scaled().filter(|_| function == Function::Sum).map_or(0, |(digits, scale)| {
            argument = digits;
            scale
        });
        Ok(Aggregate::new(function, &argument).map(|aggregate| {
            let (aggregate, all) =
                (Aggregate { is_distinct: is_distinct(call), ..aggregate }, context.aggregates.get_or_insert_default());
            all.iter()
                .find(|(_, own)| *own == aggregate)
                .map(|(column, _)| column.expr())
                .unwrap_or_else(|| {
                    let column = Column::new(call.to_string(), aggregate.ty());
                    all.push((column.clone(), aggregate));
                    column.expr()
                })
                .scaled(scale)
        }))
    }
}

fn is_distinct(call: &ast::Function) -> bool {
    matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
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

fn substring(operands: &[Expr], name: &str) -> Typed {
    let positions = operands[1..].iter().map(|position| position.numeric(name)?.converted(ColumnType::SI64));
    Ok(Expr::on_host(
        HostOp::Substring,
        [operands[0].textual(name)].into_iter().chain(positions).collect::<Result<_, _>>()?,
        Text,
    ))
}

fn name_of(unsupported: &ast::Expr) -> String {
    use ast::Expr as Sql;
    match unsupported {
        Sql::SimilarTo { .. } => "SIMILAR TO".into(),
        Sql::RLike { regexp, .. } => if *regexp { "REGEXP" } else { "RLIKE" }.into(),
        Sql::AnyOp { is_some, .. } => if *is_some { "SOME" } else { "ANY" }.into(),
        Sql::AllOp { .. } => "ALL".into(),
        Sql::Collate { .. } => "COLLATE".into(),
        Sql::Tuple(_) => "a row of several values".into(),
        Sql::Wildcard(_) | Sql::QualifiedWildcard(..) => "`*` as a value".into(),
        other => format!("`{:.40}`", other.to_string()),
    }
}
