//! What is known while a query's names are bound to columns.

use std::collections::HashSet;

use sqlparser::ast::{self, Ident};
use sqlparser::tokenizer::Span;

use super::scope::Scope;
use super::syntax::Parsed;
use crate::{Aggregate, Column, Expr, Join, Query, Relation, Table, Window};

pub struct Binder<'a> {
    pub text: &'a Parsed<'a>,
    pub views: &'a [Table],
    pub functions: &'a [ir::ScalarFunction],
    /// Those of the `WITH` clauses around, the innermost last.
    pub named_queries: Vec<NamedQuery<'a>>,
    /// Of the queries around, the innermost last.
    pub enclosing: Vec<Scope>,
    /// The places of the names of the `WITH` queries that have been translated, and of those that are used more than once.
    pub checked: HashSet<Span>,
    pub repeated: HashSet<Span>,
    /// The latter, each after those that it uses.
    pub shared: Vec<(Span, Table, Query)>,
    pub tables: usize,
}

#[derive(Clone)]
pub struct NamedQuery<'a> {
    pub written: &'a ast::Cte,
    /// How many queries are around it.
    pub depth: usize,
    pub may_recur: bool,
    /// What its name means within its own recursive part.
    pub latest_rows: Option<Table>,
}

/// Where an expression stands, and what was met in it.
pub struct Context<'a, 's> {
    pub scope: &'s Scope,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// Those of the select list. A column of the same name comes first, unless grouping hides it.
    pub aliases: &'s [(&'a Ident, &'a ast::Expr)],
    /// After grouping.
    pub keys: Option<&'s [(Column, Expr)]>,
    pub clause: &'static str,
    /// `None` where there may be none.
    pub aggregates: Option<Vec<(Column, Aggregate)>>,
    pub attachments: Option<Vec<Attachment>>,
    pub windows: Option<Vec<Window>>,
    /// The calls of `GROUPING`.
    pub groupings: Vec<(Column, Vec<Expr>, Span)>,
    pub is_in_aggregate: bool,
    /// The names outside of aggregates, each with its value and place.
    pub mentions: Vec<(Expr, Span, String)>,
}

pub struct Attachment {
    pub join: Join,
    pub relation: Relation,
    pub span: Span,
    /// Then it is needed for each row, and not for each group.
    pub is_in_aggregate: bool,
}
