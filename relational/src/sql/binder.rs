//! What is known while a query's names are bound to columns.

use std::collections::HashSet;

use sqlparser::ast::{self, Ident};
use sqlparser::tokenizer::Span;

use super::scope::Scope;
use super::syntax::Parsed;
use crate::{Aggregate, Column, Expr, Join, Query, Relation, Table};

pub struct Binder<'a> {
    pub text: &'a Parsed<'a>,
    pub views: &'a [Table],
    /// Those of the `WITH` clauses around, the innermost last.
    pub named_queries: Vec<&'a ast::Cte>,
    /// Of the queries around, so that a name in them can be refused for the right reason.
    pub enclosing: Vec<Scope>,
    /// The places of the names of those that have been translated.
    pub checked: HashSet<Span>,
    pub tables: usize,
}

pub struct Subquery {
    pub query: Query,
    /// The conditions of its `WHERE` that read the query around it. They are still to be applied.
    pub correlation: Vec<Expr>,
    /// If it is correlated and aggregates. Its relation then has a group for each value that the correlation may ask for.
    /// It stands for one row, even where no group matches, if this `HAVING` holds.
    pub having: Option<Expr>,
}

/// Where an expression stands, and what was met in it.
pub struct Context<'a, 's> {
    pub scope: &'s Scope,
    pub outer: Option<&'s Scope>,
    /// Those of the select list. A column of the same name comes first, unless grouping hides it.
    pub aliases: &'s [(&'a Ident, &'a ast::Expr)],
    /// After grouping.
    pub keys: Option<&'s [(Column, Expr)]>,
    pub clause: &'static str,
    /// `None` where there may be none.
    pub aggregates: Option<Vec<(Column, Aggregate)>>,
    pub attachments: Option<Vec<Attachment>>,
    pub is_in_aggregate: bool,
    /// The names outside of aggregates, each with its value and place.
    pub mentions: Vec<(Expr, Span, String)>,
}

pub struct Attachment {
    pub join: Join,
    pub relation: Relation,
    /// Then it is needed for each row, and not for each group.
    pub is_in_aggregate: bool,
}
