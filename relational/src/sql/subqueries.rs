//! Subqueries in expressions. Each becomes a join that adds one column to the rows around it.

use ir::ColumnType;
use mdh::Comparison;
use sqlparser::ast;

use super::Bound;
use super::binder::{Attachment, Binder, Context, Subquery};
use crate::{Column, Expr, Join, JoinKind, Operator, Relation};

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
        let Subquery { query, correlation } = self.subquery(written, true, member.is_some(), context)?;
        let member = member.map(|member| [member, query.outputs[0].value.clone()]);
        if let Some([value, candidate]) = &member {
            Expr::compare(Comparison::Eq, value, candidate).map_err(|why| self.text.about(written, why))?;
        }
        let mark = Column::new("is found", ColumnType::Bool);
        context.attach(Join::mark(&mark, member, correlation), query.relation);
        Ok(mark.expr())
    }

    pub fn single_value(&mut self, written: &'a ast::Query, context: &mut Context<'a, '_>) -> Bound<Expr> {
        let mut query = self.subquery(written, false, true, context)?.query;
        let mut join = Join { kind: JoinKind::Left, conditions: Vec::new(), padded: Default::default() };
        let (mut value, relation) = (query.outputs.remove(0).value, Operator::AtMostOne.over([query.relation]));
        join.pad(1, &mut value);
        context.attach(join, relation);
        Ok(value)
    }

    fn subquery(
        &mut self,
        written: &'a ast::Query,
        may_correlate: bool,
        is_column: bool,
        context: &Context<'a, '_>,
    ) -> Bound<Subquery> {
        if context.attachments.is_none() {
            return Err(self.text.about(written, format!("a subquery in {} is not supported", context.clause)));
        }
        self.count_table(written)?;
        self.enclosing.push(context.scope.clone());
        let subquery = self.correlated(written, may_correlate.then_some(context.scope), !is_column)?;
        self.enclosing.pop();
        match subquery.query.outputs.len() {
            count if is_column && count != 1 => {
                Err(self.text.about(written, format!("this subquery must have one column, but has {count}")))
            }
            _ => Ok(subquery),
        }
    }
}
