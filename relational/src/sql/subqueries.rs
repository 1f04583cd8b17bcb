//! Subqueries in expressions. Each becomes a join that adds one column to the rows around it.

use ir::ColumnType;
use mdh::Comparison;
use sqlparser::ast::{self, Spanned};

use super::Bound;
use super::binder::{Attachment, Binder, Context};
use crate::{Column, Expr, Join, JoinKind, Operator, Query, Relation};

impl Attachment {
    /// Those that may read the rows around it.
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.join.expressions_mut().into_iter().chain(self.relation.expressions_mut())
    }
}

impl Context<'_, '_> {
    fn attach(&mut self, join: Join, relation: Relation, written: &ast::Query) {
        let attachment = Attachment { join, relation, span: written.span(), is_in_aggregate: self.is_in_aggregate };
        self.attachments.get_or_insert_default().push(attachment);
    }
}

impl<'a> Binder<'a> {
    pub fn attached(&self, rows: Relation, all: impl IntoIterator<Item = Attachment>) -> Bound<Relation> {
        all.into_iter().try_fold(rows, |rows, Attachment { join, relation, span, .. }| {
            join.dependent(rows, relation).map_err(|why| self.text.at(span, why))
        })
    }

    /// `EXISTS`, or `ANY` if there is a `member`.
    pub fn has_row(
        &mut self,
        member: Option<(Comparison, Expr)>,
        written: &'a ast::Query,
        context: &mut Context<'a, '_>,
    ) -> Bound<Expr> {
        let Query { mut relation, outputs } = self.subquery(written, member.is_some(), context)?;
        while member.is_none()
            && matches!(relation.operator, Operator::Limit { skipped: 0, count: 1.. } | Operator::Sort { .. })
        {
            relation = relation.inputs.remove(0);
        }
        let member = member.map(|(op, member)| (op, [member, outputs[0].value.clone()]));
        if let Some((op, [value, candidate])) = &member {
            Expr::compare(*op, value, candidate).map_err(|why| self.text.about(written, why))?;
        }
        let mark = Column::new("is found", ColumnType::Bool);
        context.attach(Join::new(JoinKind::Mark { column: mark.clone(), member }, Vec::new()), relation, written);
        Ok(mark.expr())
    }

    pub fn single_value(&mut self, written: &'a ast::Query, context: &mut Context<'a, '_>) -> Bound<Expr> {
        let Query { relation, mut outputs } = self.subquery(written, true, context)?;
        let (mut join, mut value) = (Join::new(JoinKind::Left, Vec::new()), outputs.remove(0).value);
        join.pad(1, &mut value);
        let is_one_row = matches!(&relation.operator, Operator::Group { keys, .. } if keys.is_empty());
        context.attach(
            join,
            if is_one_row { relation } else { Operator::AtMostOne(Vec::new()).over([relation]) },
            written,
        );
        Ok(value)
    }

    fn subquery(&mut self, written: &'a ast::Query, is_column: bool, context: &Context<'a, '_>) -> Bound<Query> {
        if context.attachments.is_none() {
            return Err(self.text.about(written, format!("a subquery in {} is not supported", context.clause)));
        }
        self.count_table(written)?;
        self.enclosing.push(context.scope.clone());
        let mut query = self.query(written)?;
        self.enclosing.pop();
        match &mut query.outputs[..] {
            _ if !is_column => {}
            // A join expects it to be a value of its second input alone.
            [only] if !only.value.reads_only(&query.relation.columns()) => {
                query.relation = Operator::Extend(vec![only.redefine()]).over([query.relation]);
            }
            [_] => {}
            all => {
                return Err(self
                    .text
                    .about(written, format!("this subquery must have one column, but has {}", all.len())));
            }
        }
        Ok(query)
    }
}
