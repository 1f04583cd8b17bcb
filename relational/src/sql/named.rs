//! `WITH`. A query that is used once is written out where it is used, and one that is used more often runs once.

use std::collections::HashSet;

use sqlparser::ast::{self, SetExpr, SetOperator};

use super::Bound;
use super::binder::{Binder, NamedQuery};
use crate::{Expr, Operator, Output, Query, Table};

impl<'a> Binder<'a> {
    /// The outermost query.
    pub fn whole(mut self, written: &'a ast::Query) -> Bound<Query> {
        let mut query = self.query(written)?;
        // The first use of each was written out before the second was met.
        if !self.repeated.is_empty() {
            (self.checked, self.shared, self.tables) = (HashSet::new(), Vec::new(), 0);
            query = self.query(written)?;
        }
        for (_, table, shared) in self.shared.into_iter().rev() {
            query.relation =
                Operator::With { table: table.id, values: shared.values() }.over([shared.relation, query.relation]);
        }
        Ok(query)
    }

    pub fn declare(&mut self, with: &'a ast::With) -> Bound<()> {
        for (position, written) in with.cte_tables.iter().enumerate() {
            let name = &written.alias.name;
            if with.cte_tables[..position].iter().any(|other| other.alias.name.value == name.value) {
                return Err(self.text.at(name.span, format!("WITH defines `{}` twice", name.value)));
            }
            let depth = self.enclosing.len();
            self.named_queries.push(NamedQuery { written, depth, may_recur: with.recursive, latest_rows: None });
        }
        Ok(())
    }

    /// All but the first `known`. Those that were not used may still have mistakes.
    pub fn forget(&mut self, known: usize) -> Bound<()> {
        for position in (known..self.named_queries.len()).rev() {
            if !self.checked.contains(&self.named_queries[position].written.alias.name.span) {
                self.definition(position)?;
            }
        }
        self.named_queries.truncate(known);
        Ok(())
    }

    /// One use of it.
    pub fn named_query(&mut self, position: usize, alias: &str) -> Bound<Query> {
        let NamedQuery { written, latest_rows, .. } = &self.named_queries[position];
        let name = &written.alias.name;
        if let Some(table) = latest_rows {
            return Ok(table.scan(alias));
        }
        if self.shared.iter().all(|(span, ..)| *span != name.span) {
            let is_repeated = self.checked.contains(&name.span) || self.repeated.contains(&name.span);
            let query = self.definition(position)?;
            if !is_repeated || !self.is_constant(&query) {
                return Ok(query);
            }
            self.repeated.insert(name.span);
            self.shared.push((name.span, Table::of(&name.value, &query.outputs), query));
        }
        let (_, table, shared) = self.shared.iter().find(|(span, ..)| *span == name.span).expect("it is shared");
        let mut query = table.scan(alias);
        // A literal has more to it than its type.
        let literals =
            query.outputs.iter_mut().zip(&shared.outputs).filter(|(_, own)| own.value.as_literal().is_some());
        literals.for_each(|(output, own)| output.clone_from(own));
        Ok(query)
    }

    /// Whether it has the same rows wherever and whenever it is used.
    fn is_constant(&self, query: &Query) -> bool {
        let (own, mut growing) =
            (query.relation.columns(), self.named_queries.iter().filter_map(|it| it.latest_rows.as_ref()));
        query.relation.outer_columns().is_empty()
            && query.outputs.iter().all(|output| output.value.reads_only(&own))
            && !growing.any(|table| query.relation.scans(table.id))
    }

    /// It sees only the names that were there where it is written.
    fn definition(&mut self, position: usize) -> Bound<Query> {
        let later = self.named_queries.split_off(position);
        let (own, inner) = (&later[0], self.enclosing.split_off(later[0].depth));
        let ast::Cte { query: written, alias, .. } = own.written;
        let is_plain = written.with.is_none()
            && written.order_by.is_none()
            && written.limit_clause.is_none()
            && written.fetch.is_none();
        let mut query = match &*written.body {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                if own.may_recur && is_plain =>
            {
                self.recursive(own, [left, right], *set_quantifier)?
            }
            _ => self.query(written)?,
        };
        self.rename(&mut query.outputs, alias)?;
        self.checked.insert(alias.name.span);
        self.named_queries.extend(later);
        self.enclosing.extend(inner);
        Ok(query)
    }

    fn recursive(
        &mut self,
        own: &NamedQuery<'a>,
        [start, step]: [&'a SetExpr; 2],
        quantifier: ast::SetQuantifier,
    ) -> Bound<Query> {
        let mut first = self.rows(start)?;
        self.rename(&mut first.outputs, &own.written.alias)?;
        let table = Table::of(&own.written.alias.name.value, &first.outputs);
        self.named_queries.push(NamedQuery { latest_rows: Some(table.clone()), ..own.clone() });
        let both = [first, self.rows(step)?];
        self.named_queries.pop();
        if !both[1].relation.scans(table.id) {
            return self.set_operation(SetOperator::Union, quantifier, both, step);
        }
        let is_distinct = !self.is_all(SetOperator::Union, quantifier, &both, step)?;
        let [Query { relation, mut outputs }, second] = both;
        let column = |(output, later): (&mut Output, Expr)| {
            let (column, value) = output.redefine();
            let ty = Expr::unified(&[column.expr(), later.clone()])?[0].ty();
            let is_exact = |ty: ir::ColumnType| ty.is_integer() || ty.is_decimal();
            if ty != column.ty && !(is_exact(ty) && is_exact(column.ty) && ty.scale() == column.ty.scale()) {
                return Err(format!(
                    "`{}` starts as {}, but goes on as {ty}; CAST its first value",
                    column.name, column.ty
                ));
            }
            Ok((column.clone(), vec![value, later.converted(column.ty)?]))
        };
        let columns = outputs.iter_mut().zip(second.values()).map(column).collect::<Result<_, String>>();
        let columns = columns.map_err(|why| self.text.about(step, why))?;
        let relation = Operator::Recursion { table: table.id, columns, is_distinct }.over([relation, second.relation]);
        Ok(Query { relation, outputs })
    }
}
