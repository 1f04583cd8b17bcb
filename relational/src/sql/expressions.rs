//! Names, literals and operators.

use ir::{ColumnType, TimeUnit};
use mdh::{BinaryOp, Comparison, Scalar, UnaryOp};
use sqlparser::ast::{self, BinaryOperator, CastKind, DataType, Ident, InTarget, UnaryOperator, Value};

use super::binder::{Binder, Context};
use super::scope::{Scope, named};
use super::{Bound, strings};
use crate::{Datum, Decimal, Expr};

/// With the subqueries and aliases in it written out.
const MAX_OPERATIONS: usize = 200_000;
const MAX_DEPTH: usize = 300;

impl<'s> Context<'_, 's> {
    pub fn new(scope: &'s Scope, clause: &'static str) -> Self {
        Self {
            scope,
            named_windows: &[],
            aliases: &[],
            keys: None,
            clause,
            aggregates: None,
            attachments: None,
            windows: None,
            groupings: Vec::new(),
            is_in_aggregate: false,
            mentions: Vec::new(),
        }
    }
}

impl<'a> Binder<'a> {
    pub fn expression(&mut self, written: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Expr> {
        match self.unchecked(written, context)?.map_err(|why| self.text.about(written, why))? {
            value if value.size() > MAX_OPERATIONS || value.depth() > MAX_DEPTH => {
                let message =
                    format!("written out, an expression may have {MAX_OPERATIONS} operations, {MAX_DEPTH} deep");
                Err(self.text.about(written, message))
            }
            value => Ok(value),
        }
    }

    pub fn expressions(
        &mut self,
        all: impl IntoIterator<Item = &'a ast::Expr>,
        context: &mut Context<'a, '_>,
    ) -> Bound<Vec<Expr>> {
        all.into_iter().map(|written| self.expression(written, context)).collect()
    }

    pub fn condition(&mut self, written: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Expr> {
        self.expression(written, context)?.condition().map_err(|why| self.text.about(written, why))
    }

    /// The inner error is about `written` as a whole.
    fn unchecked(&mut self, written: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Result<Expr, String>> {
        use ast::Expr as Sql;
        let unless = |negated: bool, test: Expr| if negated { test.negated() } else { test };
        Ok(match written {
            Sql::Identifier(name) => Ok(self.name(None, name, context)?),
            Sql::CompoundIdentifier(parts) => match &parts[..] {
                [table, name] => Ok(self.name(Some(table), name, context)?),
                _ => Err("a name has at most two parts; put a label with dots in backticks".into()),
            },
            Sql::Value(value) => literal(&value.value),
            Sql::Nested(inner) => Ok(self.expression(inner, context)?),
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => Ok(self.condition(expr, context)?.negated()),
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => {
                Expr::unary(UnaryOp::Neg, &self.expression(expr, context)?, "`-`")
            }
            Sql::UnaryOp { op: UnaryOperator::Plus, expr } => self.expression(expr, context)?.numeric("`+`"),
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right, context)?,
            Sql::IsNull(value) | Sql::IsUnknown(value) => Ok(self.expression(value, context)?.is_null()),
            Sql::IsNotNull(value) | Sql::IsNotUnknown(value) => {
                Ok(self.expression(value, context)?.is_null().negated())
            }
            Sql::IsTrue(test) | Sql::IsNotTrue(test) | Sql::IsFalse(test) | Sql::IsNotFalse(test) => {
                let test =
                    unless(matches!(written, Sql::IsFalse(_) | Sql::IsNotFalse(_)), self.condition(test, context)?);
                Ok(unless(matches!(written, Sql::IsNotTrue(_) | Sql::IsNotFalse(_)), test.is_true()))
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let same = Expr::same(&self.expression(left, context)?, &self.expression(right, context)?);
                same.map(|same| unless(matches!(written, Sql::IsDistinctFrom(..)), same))
            }
            Sql::In { expr, target: InTarget::List(list), negated, .. } if let Sql::Tuple(row) = &**expr => {
                let rows = list.iter().map(|other| self.equals_row(row, other, context)).collect::<Bound<_>>()?;
                Ok(unless(*negated, Expr::any(rows)))
            }
            Sql::In { expr, target, negated, .. } => {
                let value = self.expression(expr, context)?;
                match target {
                    InTarget::Subquery(query) => Ok(self.has_row(Some((Comparison::Eq, value)), query, context)?),
                    InTarget::List(list) => {
                        let is_equal = |item: &Expr| Expr::compare(Comparison::Eq, &value, item);
                        self.expressions(list, context)?.iter().map(is_equal).collect::<Result<_, _>>().map(Expr::any)
                    }
                    _ => Err("IN takes a list or a subquery".into()),
                }
                .map(|test| unless(*negated, test))
            }
            Sql::Between { expr, negated, low, high } => {
                let value = self.expression(expr, context)?;
                let bounds = [self.expression(low, context)?, self.expression(high, context)?];
                between(&value, &bounds).map(|test| unless(*negated, test))
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().map(|escape| self.expression(escape, context)).transpose()?;
                let operands = [self.expression(expr, context)?, self.expression(pattern, context)?];
                strings::like(operands, escape, matches!(written, Sql::ILike { .. })).map(|test| unless(*negated, test))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), context)?
            }
            Sql::Cast { kind, expr, data_type, format: None, .. } => {
                let value = self.expression(expr, context)?;
                let cast = cast_type(data_type).and_then(|ty| value.converted(ty));
                cast.map(
                    |cast| if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { cast.tried() } else { cast },
                )
            }
            Sql::TypedString(typed) if let Value::SingleQuotedString(text) = &typed.value.value => {
                cast_type(&typed.data_type).and_then(|ty| Ok(Expr::literal(Datum::parsed(text, ty)?, ty)))
            }
            Sql::Exists { subquery, negated } => Ok(unless(*negated, self.has_row(None, subquery, context)?)),
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right }
                if let (Some(op), Sql::Subquery(query)) = (comparison(compare_op), &**right) =>
            {
                let (value, is_all) = (self.expression(left, context)?, matches!(written, Sql::AllOp { .. }));
                Ok(unless(is_all, self.has_row(Some((if is_all { opposite(op) } else { op }, value)), query, context)?))
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char: None }
            | Sql::RLike { negated, expr, pattern, .. } => {
                let operands = [self.expression(expr, context)?, self.expression(pattern, context)?];
                let test = if let Sql::RLike { .. } = written { strings::search } else { strings::is_similar };
                test(&operands, "a regular expression").map(|test| unless(*negated, test))
            }
            Sql::Subquery(query) => Ok(self.single_value(query, context)?),
            other => self.call(other, context)?,
        })
    }

    fn equals_row(&mut self, row: &'a [ast::Expr], other: &'a ast::Expr, context: &mut Context<'a, '_>) -> Bound<Expr> {
        let values = match other {
            ast::Expr::Tuple(values) if values.len() == row.len() => values,
            _ => return Err(self.text.about(other, format!("this must be a row of {} values", row.len()))),
        };
        let mut tests = Vec::new();
        for (own, value) in row.iter().zip(values) {
            let test =
                Expr::compare(Comparison::Eq, &self.expression(own, context)?, &self.expression(value, context)?);
            tests.push(test.map_err(|why| self.text.about(value, why))?);
        }
        Ok(Expr::all(tests))
    }

    fn name(&mut self, table: Option<&Ident>, name: &Ident, context: &mut Context<'a, '_>) -> Bound<Expr> {
        let (span, text) = (table.map_or(name.span, |table| table.span.union(&name.span)), self.text);
        let table = table.map(|table| &*table.value);
        let spelt = table.map_or_else(|| name.value.clone(), |table| format!("{table}.{}", name.value));
        let find_as = |scope: &Scope, table: Option<&str>, name: &str| {
            let found = scope.find(table, name).map_err(|why| text.at(span, why))?;
            Ok(found.map(|position| scope.0[position].value.clone()))
        };
        let find = |scope: &Scope| find_as(scope, table, &name.value);
        // `f.a` may be a whole label, but only where no table is called `f`.
        let lacks_table = |scope: &Scope| scope.columns_of(table).is_empty();
        let is_label = table.is_some() && lacks_table(context.scope) && self.enclosing.iter().all(lacks_table);
        let column = if is_label { find_as(context.scope, None, &spelt)? } else { find(context.scope)? };
        let is_ungrouped = |value: &Expr| {
            !context.is_in_aggregate && context.keys.is_some_and(|keys| keys.iter().all(|(_, key)| key != value))
        };
        let aliases = context.aliases;
        if let (None, [(_, definition), ..]) =
            (table, &named(aliases.iter(), &name.value, |(alias, _)| &alias.value)[..])
            && column.as_ref().is_none_or(is_ungrouped)
        {
            let position = aliases.iter().position(|(_, own)| std::ptr::eq(*own, *definition));
            context.aliases = &aliases[..position.unwrap_or(0)];
            let value = self.expression(definition, context);
            context.aliases = aliases;
            return value;
        }
        if let Some(value) = column {
            context.mentions.extend((!context.is_in_aggregate).then(|| (value.clone(), span, spelt)));
            return Ok(value);
        }
        // A table hides one of the same name further out.
        for scope in self.enclosing.iter().rev().filter(|_| table.is_none() || lacks_table(context.scope)) {
            if let Some(value) = find(scope)? {
                return Ok(value);
            } else if table.is_some() && !lacks_table(scope) {
                return Err(text.at(span, scope.lack(table, &name.value)));
            }
        }
        let is_quoted = table.is_none() && name.quote_style == Some('"');
        let advice = if is_quoted { " (a string is written in single quotes)" } else { "" };
        Err(text.at(span, context.scope.lack(table, &name.value) + advice))
    }

    fn binary(
        &mut self,
        left: &'a ast::Expr,
        op: &BinaryOperator,
        right: &'a ast::Expr,
        context: &mut Context<'a, '_>,
    ) -> Bound<Result<Expr, String>> {
        use BinaryOperator as Sql;
        let sign = [(Sql::Plus, BinaryOp::Add), (Sql::Minus, BinaryOp::Sub)].into_iter().find(|(own, _)| own == op);
        if let Sql::And | Sql::Or = op {
            let both = vec![self.condition(left, context)?, self.condition(right, context)?];
            return Ok(Ok(if *op == Sql::And { Expr::all(both) } else { Expr::any(both) }));
        } else if let Some(moved) = sign.map_or(Ok(None), |(_, own)| self.with_interval([left, right], own, context))? {
            return Ok(moved);
        }
        let (a, b) = (self.expression(left, context)?, self.expression(right, context)?);
        let arithmetic = |own| Expr::arithmetic(own, &a, &b, &format!("`{op}`"));
        Ok(match op {
            Sql::Plus => arithmetic(BinaryOp::Add),
            Sql::Minus => arithmetic(BinaryOp::Sub),
            Sql::Multiply => arithmetic(BinaryOp::Mul),
            Sql::Divide => arithmetic(BinaryOp::Div),
            Sql::Modulo => arithmetic(BinaryOp::Rem),
            Sql::PGRegexMatch => strings::is_similar(&[a, b], "`~`"),
            Sql::PGRegexNotMatch => strings::is_similar(&[a, b], "`!~`").map(|test| test.negated()),
            Sql::StringConcat => strings::joined(&a, &b),
            _ if let Some(comparison) = comparison(op) => Expr::compare(comparison, &a, &b),
            _ => Err(format!("the operator `{op}` is not supported")),
        })
    }

    fn case(
        &mut self,
        subject: Option<&'a ast::Expr>,
        arms: &'a [ast::CaseWhen],
        otherwise: Option<&'a ast::Expr>,
        context: &mut Context<'a, '_>,
    ) -> Bound<Result<Expr, String>> {
        let (mut tests, mut results) = (Vec::new(), Vec::new());
        let subject = subject.map(|subject| self.expression(subject, context)).transpose()?;
        for ast::CaseWhen { condition, result } in arms {
            tests.push(match &subject {
                Some(value) => Expr::compare(Comparison::Eq, value, &self.expression(condition, context)?)
                    .map_err(|why| self.text.about(condition, why))?,
                None => self.condition(condition, context)?,
            });
            results.push(self.expression(result, context)?);
        }
        results.push(otherwise.map_or(Ok(Expr::null(results[0].ty())), |last| self.expression(last, context))?);
        Ok(Expr::unified(&results).map(|results| {
            let last = results[tests.len()].clone();
            tests.iter().zip(&results).rfold(last, |rest, (test, result)| Expr::choice(test, result, &rest))
        }))
    }
}

fn literal(value: &Value) -> Result<Expr, String> {
    match value {
        Value::Number(digits, _) => {
            let digits = digits.replace('_', "");
            let whole = digits.parse().map(Scalar::Si64).or_else(|_| digits.parse().map(Scalar::Ui64));
            // With an exponent it is approximate, as the standard says.
            if let Some(exact) = Decimal::parse(&digits).filter(|_| whole.is_err() && !digits.contains(['e', 'E'])) {
                return Ok(Expr::literal(Datum::Decimal(exact), ColumnType::F64));
            }
            whole
                .or_else(|_| digits.parse().map(Scalar::F64))
                .map(Expr::number)
                .map_err(|_| format!("`{digits}` is not a number"))
        }
        Value::SingleQuotedString(text) => Ok(Expr::string(text)),
        Value::Boolean(holds) => Ok(Expr::truth(*holds)),
        Value::Null => Ok(Expr::null(ColumnType::SI64)),
        Value::Placeholder(_) => Err("a placeholder is not supported; build the query's text with `+`".into()),
        other => Err(format!("the literal `{:.40}` is not supported", other.to_string())),
    }
}

fn between(value: &Expr, [low, high]: &[Expr; 2]) -> Result<Expr, String> {
    Ok(Expr::all(vec![Expr::compare(Comparison::Ge, value, low)?, Expr::compare(Comparison::Le, value, high)?]))
}

fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Eq,
        BinaryOperator::NotEq => Comparison::Ne,
        BinaryOperator::Lt => Comparison::Lt,
        BinaryOperator::LtEq => Comparison::Le,
        BinaryOperator::Gt => Comparison::Gt,
        BinaryOperator::GtEq => Comparison::Ge,
        _ => return None,
    })
}

fn opposite(op: Comparison) -> Comparison {
    use Comparison::{Eq, Ge, Gt, Le, Lt, Ne};
    let is_opposite = |other: &Comparison| (0..3).all(|value| other.holds(value, 1) != op.holds(value, 1));
    [Eq, Ne, Lt, Le, Gt, Ge].into_iter().find(is_opposite).expect("each has one")
}

fn cast_type(written: &DataType) -> Result<ColumnType, String> {
    let spelt = written.to_string().to_uppercase();
    let (name, arguments) = spelt.split_at(spelt.find('(').unwrap_or(spelt.len()));
    let unit = TimeUnit::Microsecond;
    Ok(match (name, arguments) {
        ("INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT", "") => ColumnType::SI64,
        ("DOUBLE" | "DOUBLE PRECISION" | "FLOAT" | "REAL", "") => ColumnType::F64,
        ("TEXT" | "STRING", "") | ("VARCHAR" | "CHAR", _) => ColumnType::Text,
        ("BOOLEAN", "") => ColumnType::Bool,
        ("DECIMAL" | "NUMERIC", "") => ColumnType::Decimal { precision: ColumnType::NARROW_PRECISION, scale: 3 },
        ("DECIMAL" | "NUMERIC", _) => format!("decimal{arguments}").parse()?,
        ("DATETIME" | "TIMESTAMP WITHOUT TIME ZONE", "") => ColumnType::Timestamp(unit, None),
        ("TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", "") => ColumnType::Timestamp(unit, Some(crate::utc())),
        ("INTERVAL", "") => ColumnType::Duration(unit),
        _ => spelt.to_lowercase().parse().map_err(|_| format!("the type {spelt} is not supported"))?,
    })
}
