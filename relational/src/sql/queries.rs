//! Whole queries: `WITH`, set operations, `VALUES` and `LIMIT`.

use std::collections::HashSet;

use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier, Spanned};

use super::Bound;
use super::binder::{Binder, Context, Subquery};
use super::scope::Scope;
use super::syntax::Parsed;
use crate::{Expr, Operator, Output, Query, SetOperation, Table};

/// Each use of a `WITH` counts again, so a chain of them cannot grow without bound.
const MAX_TABLES: usize = 256;

impl<'a> Binder<'a> {
    pub fn new(text: &'a Parsed<'a>, views: &'a [Table]) -> Self {
        Self { text, views, named_queries: Vec::new(), enclosing: Vec::new(), checked: HashSet::new(), tables: 0 }
    }

    pub fn count_table(&mut self, part: &impl Spanned) -> Bound<()> {
        self.tables += 1;
        match self.tables > MAX_TABLES {
            true => Err(self
                .text
                .about(part, format!("a query may use at most {MAX_TABLES} tables, subqueries and rows of VALUES"))),
            false => Ok(()),
        }
    }

    pub fn query(&mut self, query: &'a ast::Query) -> Bound<Query> {
        Ok(self.correlated(query, None, false)?.query)
    }

    /// Its `WHERE` may read `outer`. With `needs_one_row`, all that counts is whether it has any.
    pub fn correlated(&mut self, query: &'a ast::Query, outer: Option<&Scope>, needs_one_row: bool) -> Bound<Subquery> {
        let clauses = [
            ("RECURSIVE", query.with.as_ref().is_some_and(|with| with.recursive)),
            ("FOR", !query.locks.is_empty() || query.for_clause.is_some()),
            ("SETTINGS", query.settings.is_some()),
            ("FORMAT", query.format_clause.is_some()),
            ("the pipe operator", !query.pipe_operators.is_empty()),
            ("TIES", query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties)),
            ("PERCENT", query.fetch.as_ref().is_some_and(|fetch| fetch.percent)),
        ];
        self.text.refuse_any(&clauses, query)?;
        let (known, limit) = (self.named_queries.len(), self.limit(query)?);
        let limit =
            limit.filter(|limit| !(needs_one_row && matches!(limit, Operator::Limit { skipped: 0, count: 1.. })));
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = &named.alias.name;
            if self.named_queries[known..].iter().any(|other| other.alias.name.value == name.value) {
                return Err(self.text.at(name.span, format!("WITH defines `{}` twice", name.value)));
            }
            self.named_queries.push(named);
        }
        let mut result = match &*query.body {
            SetExpr::Select(select) => {
                self.select(select, query.order_by.as_ref(), outer.filter(|_| limit.is_none()))?
            }
            body => {
                let Query { relation, outputs } = self.rows(body)?;
                let scope = Scope::of(None, &outputs);
                let keys =
                    self.sort_keys(query.order_by.as_ref(), &outputs, &mut Context::new(&scope, "this ORDER BY"))?;
                Subquery {
                    query: Query { relation: relation.sorted(keys), outputs },
                    correlation: Vec::new(),
                    having: None,
                }
            }
        };
        for position in (known..self.named_queries.len()).rev() {
            if !self.checked.contains(&self.named_queries[position].alias.name.span) {
                self.named_query(position)?;
            }
        }
        self.named_queries.truncate(known);
        if let Some(limit) = limit {
            result.query.relation = limit.over([result.query.relation]);
        }
        Ok(result)
    }

    fn rows(&mut self, body: &'a SetExpr) -> Bound<Query> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, None, None)?.query),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let operation = match op {
                    SetOperator::Union => SetOperation::Union,
                    SetOperator::Intersect => SetOperation::Intersect,
                    SetOperator::Except | SetOperator::Minus => SetOperation::Except,
                };
                let keeps_repeats = match (set_quantifier, operation) {
                    (SetQuantifier::All, SetOperation::Union) => true,
                    (SetQuantifier::None | SetQuantifier::Distinct, _) => false,
                    _ => return Err(self.text.refusal(&format!("{op} {set_quantifier}"), body)),
                };
                let (first, second) = (self.rows(left)?, self.rows(right)?);
                let (own, other) = (first.outputs.len(), second.outputs.len());
                if own != other {
                    let message = format!("both sides of {op} need equally many columns, but have {own} and {other}");
                    return Err(self.text.about(&**right, message));
                }
                let all = first.combined(operation, second).map_err(|why| self.text.about(&**right, why))?;
                Ok(if keeps_repeats { all } else { all.distinct() })
            }
            other => Err(self.text.refusal(other.to_string().split(' ').next().unwrap_or_default(), other)),
        }
    }

    fn values(&mut self, values: &'a ast::Values) -> Bound<Query> {
        let (nothing, mut columns) = (Scope::default(), vec![Vec::new(); values.rows[0].content.len()]);
        for row in &values.rows {
            self.count_table(values)?;
            if row.content.len() != columns.len() {
                return Err(self.text.at(row.opening_token.0.span, "all rows of VALUES need equally many values"));
            }
            for (column, value) in columns.iter_mut().zip(&row.content) {
                column.push(self.expression(value, &mut Context::new(&nothing, "VALUES"))?);
            }
        }
        let (mut outputs, mut stacked) = (Vec::new(), Vec::new());
        for (position, column) in columns.iter().enumerate() {
            let cells = Expr::unified(column).map_err(|why| self.text.about(values, why))?;
            let mut output = Output::new(&format!("col_{position}"), cells[0].clone());
            stacked.push((output.redefine().0, cells));
            outputs.push(output);
        }
        Ok(Query { relation: Operator::Stack(stacked).over(vec![Operator::Unit.over([]); values.rows.len()]), outputs })
    }

    fn limit(&mut self, query: &'a ast::Query) -> Bound<Option<Operator>> {
        let (skipped, count) = match &query.limit_clause {
            None if query.fetch.is_none() => return Ok(None),
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                self.text.refuse_any(&[("LIMIT BY", !limit_by.is_empty())], query)?;
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        let skipped = skipped.map_or(Ok(0), |skipped| self.row_count(skipped))?;
        let mut count = count.map_or(Ok(usize::MAX), |count| self.row_count(count))?;
        if let Some(fetch) = &query.fetch {
            count = count.min(fetch.quantity.as_ref().map_or(Ok(1), |count| self.row_count(count))?);
        }
        Ok(Some(Operator::Limit { skipped, count }))
    }

    fn row_count(&mut self, count: &'a ast::Expr) -> Bound<usize> {
        let value = self.expression(count, &mut Context::new(&Scope::default(), "LIMIT"))?;
        let whole =
            value.as_number().filter(|_| value.ty().is_integer()).and_then(|number| number.to_i128().try_into().ok());
        whole.ok_or_else(|| self.text.about(count, "a number of rows must be a constant integer, and not negative"))
    }
}
