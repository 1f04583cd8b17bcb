//! Subqueries in expressions. Each becomes a join that adds one column to the rows around it.

use ir::ColumnType;
use mdh::Comparison;
use sqlparser::ast;

use super::Bound;
use super::binder::{Attachment, Binder, Context, Subquery};
use crate::{Aggregate, Column, Expr, Function, Join, JoinKind, Operator, Relation};

impl Attachment {
    pub fn attach(self, rows: Relation) -> Relation {
        Operator::Join(self.join).over([rows, self.relation])
    }

    /// Those that may read the rows around it.
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        let member =
            if let JoinKind::Mark { member: Some([value, _]), .. } = &mut self.join.kind { Some(value) } else { None };
        self.join.conditions.iter_mut().chain(member)
    }
}

impl Context<'_, '_> {
    fn attach(&mut self, join: Join, relation: Relation) {
        let attachment = Attachment { join, relation, is_in_aggregate: self.is_in_aggregate };
        self.attachments.get_or_insert_default().push(attachment);
    }
}

impl<'a> Binder<'a> {
    /// `EXISTS`, or `IN` if there is a `member`.
    pub fn has_row(
        &mut self,
        member: Option<Expr>,
        written: &'a ast::Query,
        context: &mut Context<'a, '_>,
    ) -> Bound<Expr> {
        let Subquery { query, correlation, having } = self.subquery(written, member.is_some(), context)?;
        self.text
            .refuse_any(&[("a correlated subquery that aggregates, in EXISTS or IN,", having.is_some())], written)?;
        let member = member.map(|member| [member, query.outputs[0].value.clone()]);
        if let Some([value, candidate]) = &member {
            Expr::compare(Comparison::Eq, value, candidate).map_err(|why| self.text.about(written, why))?;
        }
        let mark = Column::new("is found", ColumnType::Bool);
        context.attach(Join::mark(&mark, member, correlation), query.relation);
        Ok(mark.expr())
    }

    pub fn single_value(&mut self, written: &'a ast::Query, context: &mut Context<'a, '_>) -> Bound<Expr> {
        let Subquery { mut query, correlation, having } = self.subquery(written, true, context)?;
        let is_lookup = having.is_none() && !correlation.is_empty();
        self.text
            .refuse_any(&[("a correlated subquery that gives a value without aggregating", is_lookup)], written)?;
        let mut join = Join { kind: JoinKind::Left, conditions: correlation, padded: Default::default() };
        let mut value = query.outputs.remove(0).value;
        let (Some(having), Operator::Group { aggregates, .. }) = (having, &query.relation.operator) else {
            join.pad(1, &mut value);
            context.attach(join, Operator::AtMostOne.over([query.relation]));
            return Ok(value);
        };
        // The value is computed after the join, as a row without a group still has a count.
        let joined = |(column, aggregate): &(Column, Aggregate)| {
            let mut own = column.expr();
            join.pad(1, &mut own);
            (column.clone(), if aggregate.function == Function::Count { own.or_else(&Expr::integer(0)) } else { own })
        };
        let value = value.only_if(&having).expanded(&Vec::from_iter(aggregates.iter().map(joined)));
        context.attach(join, query.relation);
        Ok(value)
    }

    fn subquery(&mut self, written: &'a ast::Query, is_column: bool, context: &Context<'a, '_>) -> Bound<Subquery> {
        if context.attachments.is_none() {
            return Err(self.text.about(written, format!("a subquery in {} is not supported", context.clause)));
        }
        self.count_table(written)?;
        self.enclosing.push(context.scope.clone());
        let subquery = self.correlated(written, Some(context.scope), !is_column)?;
        self.enclosing.pop();
        match subquery.query.outputs.len() {
            count if is_column && count != 1 => {
                Err(self.text.about(written, format!("this subquery must have one column, but has {count}")))
            }
            _ => Ok(subquery),
        }
    }
}
