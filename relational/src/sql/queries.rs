//! Whole queries: set operations, `VALUES` and `LIMIT`.

use sqlparser::ast::{self, LimitClause, SetExpr, SetOperator, SetQuantifier, Spanned};

use super::Bound;
use super::binder::{Binder, Context};
use super::scope::Scope;
use super::syntax::Parsed;
use crate::{Expr, Operator, Output, Query, SetOperation, SortKey, Table};

const MAX_TABLES: usize = 256;

impl<'a> Binder<'a> {
    pub fn new(text: &'a Parsed<'a>, views: &'a [Table], functions: &'a [ir::ScalarFunction]) -> Self {
        let (named_queries, enclosing, checked, repeated, shared) = Default::default();
        Self { text, views, functions, named_queries, enclosing, checked, repeated, shared, tables: 0 }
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
        let clauses = [
            ("FOR", !query.locks.is_empty() || query.for_clause.is_some()),
            ("SETTINGS", query.settings.is_some()),
            ("FORMAT", query.format_clause.is_some()),
            ("the pipe operator", !query.pipe_operators.is_empty()),
            ("TIES", query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties)),
            ("PERCENT", query.fetch.as_ref().is_some_and(|fetch| fetch.percent)),
        ];
        self.text.refuse_any(&clauses, query)?;
        let (known, limit) = (self.named_queries.len(), self.limit(query)?);
        query.with.iter().try_for_each(|with| self.declare(with))?;
        let mut result = match &*query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_ref())?,
            body => {
                let Query { relation, outputs } = self.rows(body)?;
                let scope = Scope::of(None, &outputs);
                let keys =
                    self.sort_keys(query.order_by.as_ref(), &outputs, &mut Context::new(&scope, "this ORDER BY"))?;
                Query { relation: relation.sorted(keys), outputs }
            }
        };
        self.forget(known)?;
        if let Some(limit) = limit {
            result.relation = limit.over([result.relation]);
        }
        Ok(result)
    }

    pub fn rows(&mut self, body: &'a SetExpr) -> Bound<Query> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let both = [self.rows(left)?, self.rows(right)?];
                self.set_operation(*op, *set_quantifier, both, right)
            }
            other => Err(self.text.refusal(other.to_string().split(' ').next().unwrap_or_default(), other)),
        }
    }

    /// Whether it keeps repeated rows. It checks that both sides fit.
    pub fn is_all(
        &self,
        op: SetOperator,
        quantifier: SetQuantifier,
        both: &[Query; 2],
        place: &SetExpr,
    ) -> Bound<bool> {
        let [own, other] = both.each_ref().map(|side| side.outputs.len());
        match quantifier {
            _ if own != other => Err(self
                .text
                .about(place, format!("both sides of {op} need equally many columns, but have {own} and {other}"))),
            SetQuantifier::All => Ok(true),
            SetQuantifier::None | SetQuantifier::Distinct => Ok(false),
            _ => Err(self.text.refusal(&format!("{op} {quantifier}"), place)),
        }
    }

    pub fn set_operation(
        &self,
        op: SetOperator,
        quantifier: SetQuantifier,
        both: [Query; 2],
        place: &SetExpr,
    ) -> Bound<Query> {
        let operation = match op {
            SetOperator::Union => SetOperation::Union,
            SetOperator::Intersect => SetOperation::Intersect,
            SetOperator::Except | SetOperator::Minus => SetOperation::Except,
        };
        let keeps_repeats = self.is_all(op, quantifier, &both, place)?;
        let pairs_copies = keeps_repeats && operation != SetOperation::Union;
        let [first, second] = if pairs_copies { both.map(Query::with_copies_numbered) } else { both };
        let mut all = first.combined(operation, second).map_err(|why| self.text.about(place, why))?;
        if pairs_copies {
            all.outputs.pop();
            let keys = all.values().into_iter().map(SortKey::ascending).collect();
            all.relation = all.relation.sorted(keys);
        }
        Ok(if keeps_repeats { all } else { all.distinct() })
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

    pub fn row_count(&mut self, count: &'a ast::Expr) -> Bound<usize> {
        let value = self.expression(count, &mut Context::new(&Scope::default(), "LIMIT"))?;
        let whole =
            value.as_number().filter(|_| value.ty().is_integer()).and_then(|number| number.to_i128().try_into().ok());
        whole.ok_or_else(|| self.text.about(count, "a number of rows must be a constant integer, and not negative"))
    }
}
