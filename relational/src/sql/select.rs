//! One `SELECT`, with its grouping and its order.

use std::collections::HashSet;

use mdh::Comparison;
use sqlparser::ast::{
    self, Distinct, GroupByExpr, OrderByKind, OrderBySort, SelectItem, SelectItemQualifiedWildcardKind,
};

use super::Bound;
use super::binder::{Attachment, Binder, Context, Subquery};
use super::scope::{Scope, named, unprefixed};
use super::tables::Source;
use crate::{Column, ColumnId, Expr, Op, Operator, Output, Query, Relation, SortKey};

/// A column of the result.
struct Item {
    output: Output,
    /// Then grouping drops it, unless it is a key.
    is_from_wildcard: bool,
}

impl<'a> Binder<'a> {
    pub fn select(
        &mut self,
        select: &'a ast::Select,
        order: Option<&'a ast::OrderBy>,
        outer: Option<&Scope>,
    ) -> Bound<Subquery> {
        self.refuse_clauses(select)?;
        let Source { relation, scope } = self.from(&select.from)?;
        let alias = |item: &'a SelectItem| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((alias, expr)),
            _ => None,
        };
        let aliases: Vec<_> = select.projection.iter().filter_map(alias).collect();
        let (relation, correlation) =
            self.restricted(relation, select, Context { aliases: &aliases, outer, ..Context::new(&scope, "WHERE") })?;

        let mut context =
            Context { aggregates: Some(Vec::new()), attachments: Some(Vec::new()), ..Context::new(&scope, "SELECT") };
        let mut items = self.items(select, &mut context)?;
        let outputs: Vec<_> = items.iter().map(|item| item.output.clone()).collect();
        let keys = self.keys(select, &outputs, Context { aliases: &aliases, ..Context::new(&scope, "GROUP BY") })?;
        let is_grouped =
            !keys.is_empty() || select.having.is_some() || context.aggregates.iter().any(|all| !all.is_empty());
        (context.aliases, context.keys) = (&aliases, is_grouped.then_some(&keys[..]));
        let mut having =
            select.having.as_ref().map_or(Ok(Expr::truth(true)), |having| self.condition(having, &mut context))?;
        let mut sort_keys = self.sort_keys(order, &outputs, &mut context)?;
        let Context { aggregates, attachments, mentions, .. } = context;
        let (aggregates, mut attachments) = (aggregates.unwrap_or_default(), attachments.unwrap_or_default());

        let mut relation = relation;
        if is_grouped || !aggregates.is_empty() {
            let is_plain = keys.is_empty() && attachments.iter().all(|attachment| attachment.is_in_aggregate);
            let what = "a correlated subquery with GROUP BY, or with a subquery beside its aggregates,";
            self.text.refuse_any(&[(what, !correlation.is_empty() && !is_plain)], select)?;
            let inside = attachments.extract_if(.., |attachment| attachment.is_in_aggregate);
            relation = inside.fold(relation, |relation, attachment| attachment.attach(relation));
            let ungrouped = relation.columns();
            let stray =
                |value: &Expr| value.columns().into_iter().find(|column| ungrouped.contains(&column.id)).cloned();
            items.retain(|item| !item.is_from_wildcard || stray(&item.output.value.contracted(&keys)).is_none());
            let values = items
                .iter_mut()
                .map(|item| &mut item.output.value)
                .chain(sort_keys.iter_mut().map(|key| &mut key.value));
            for value in values.chain([&mut having]).chain(attachments.iter_mut().flat_map(Attachment::expressions)) {
                *value = value.contracted(&keys);
                if let Some(column) = stray(value) {
                    let mention = mentions.iter().find(|(value, ..)| value.columns().contains(&&column));
                    let message = |name| format!("`{name}` must be in GROUP BY, or inside an aggregate");
                    let mentioned = mention.map(|(_, span, name)| self.text.at(*span, message(name.as_str())));
                    return Err(mentioned.unwrap_or_else(|| self.text.about(select, message(&column.name))));
                }
            }
            if !correlation.is_empty() {
                let unequal =
                    || self.text.refusal("a subquery that aggregates, and is correlated by more than `=`,", select);
                let (keys, correlation) =
                    correlation.iter().map(|it| as_key(it, &ungrouped)).collect::<Option<_>>().ok_or_else(unequal)?;
                let relation = Operator::Group { keys, aggregates, is_sorted: false }.over([relation]);
                let outputs = items.into_iter().map(|item| item.output).collect();
                return Ok(Subquery { query: Query { relation, outputs }, correlation, having: Some(having) });
            }
            relation = Operator::Group { keys, aggregates, is_sorted: true }.over([relation]);
        }
        if items.is_empty() {
            return Err(self.text.about(select, "this query has no columns"));
        }
        let relation = attachments.into_iter().fold(relation, |relation, attachment| attachment.attach(relation));
        let mut query = Query {
            relation: relation.filtered(having.conjuncts()),
            outputs: items.into_iter().map(|item| item.output).collect(),
        };
        // Repeats change nothing for `EXISTS` and `IN`.
        if matches!(select.distinct, Some(Distinct::Distinct)) && correlation.is_empty() {
            query = self.distinct(query, &mut sort_keys, order)?;
        }
        Ok(Subquery { query: Query { relation: query.relation.sorted(sort_keys), ..query }, correlation, having: None })
    }

    fn refuse_clauses(&self, select: &ast::Select) -> Bound<()> {
        let clauses = [
            ("DISTINCT ON", matches!(select.distinct, Some(Distinct::On(_)))),
            ("TOP", select.top.is_some()),
            ("EXCLUDE", select.exclude.is_some()),
            ("INTO", select.into.is_some()),
            ("LATERAL VIEW", !select.lateral_views.is_empty()),
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("CLUSTER BY", !select.cluster_by.is_empty()),
            ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
            ("SORT BY", !select.sort_by.is_empty()),
            ("WINDOW", !select.named_window.is_empty()),
            ("QUALIFY", select.qualify.is_some()),
        ];
        self.text.refuse_any(&clauses, select)
    }

    /// With the conditions that it leaves to the query around.
    fn restricted(
        &mut self,
        relation: Relation,
        select: &'a ast::Select,
        context: Context<'a, '_>,
    ) -> Bound<(Relation, Vec<Expr>)> {
        let Some(selection) = &select.selection else { return Ok((relation, Vec::new())) };
        let mut context = Context { attachments: Some(Vec::new()), ..context };
        let conditions = self.condition(selection, &mut context)?.conjuncts();
        let attachments = context.attachments.unwrap_or_default();
        let relation = attachments.into_iter().fold(relation, |relation, attachment| attachment.attach(relation));
        let own = relation.columns();
        let is_closed =
            relation.walk().iter().flat_map(|part| part.operator.expressions()).all(|value| value.reads_only(&own));
        self.text.refuse_any(&[("a column of the query around this one before a nested IN", !is_closed)], selection)?;
        let (local, correlation) = conditions.into_iter().partition(|condition| condition.reads_only(&own));
        Ok((relation.filtered(local), correlation))
    }

    fn items(&mut self, select: &'a ast::Select, context: &mut Context<'a, '_>) -> Bound<Vec<Item>> {
        let (spellings, mut items) = (self.text.spellings(select), Vec::new());
        let from_wildcard = |output| Item { output, is_from_wildcard: true };
        for (position, item) in select.projection.iter().enumerate() {
            let (label, value) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (alias.value.clone(), expr),
                SelectItem::UnnamedExpr(expr) => {
                    let label = match expr {
                        ast::Expr::Identifier(name) => name.value.clone(),
                        ast::Expr::CompoundIdentifier(parts) => {
                            Vec::from_iter(parts.iter().map(|part| &*part.value)).join(".")
                        }
                        _ => spellings.get(position).cloned().unwrap_or_else(|| expr.to_string()),
                    };
                    (label, expr)
                }
                SelectItem::Wildcard(_) => {
                    items.extend(self.wildcard(None, context.scope)?.into_iter().map(from_wildcard));
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
                    items.extend(self.wildcard(Some(table), context.scope)?.into_iter().map(from_wildcard));
                    continue;
                }
                other => return Err(self.text.about(other, format!("`{:.40}` is not supported", other.to_string()))),
            };
            items.push(Item { output: Output::new(&label, self.expression(value, context)?), is_from_wildcard: false });
        }
        Ok(items)
    }

    fn wildcard(&self, table: Option<&ast::ObjectName>, scope: &Scope) -> Bound<Vec<Output>> {
        let name = table.and_then(|table| table.0.last()?.as_ident()).map(|name| name.value.as_str());
        let columns = scope.columns_of(name);
        if let Some(table) = table.filter(|_| columns.is_empty()) {
            return Err(self.text.about(table, scope.lack(name, "*")));
        }
        Ok(columns.into_iter().map(|at| Output::new(&scope.0[at].qualified(), scope.0[at].value.clone())).collect())
    }

    fn keys(
        &mut self,
        select: &'a ast::Select,
        outputs: &[Output],
        mut context: Context<'a, '_>,
    ) -> Bound<Vec<(Column, Expr)>> {
        let written = match &select.group_by {
            GroupByExpr::All(_) => return Err(self.text.refusal("GROUP BY ALL", select)),
            GroupByExpr::Expressions(_, modifiers) if !modifiers.is_empty() => {
                return Err(self.text.refusal(&modifiers[0].to_string(), select));
            }
            GroupByExpr::Expressions(keys, _) => keys,
        };
        let visible: HashSet<_> =
            context.scope.0.iter().flat_map(|entry| entry.value.columns()).map(|column| column.id).collect();
        let (mut keys, mut seen) = (Vec::new(), HashSet::new());
        for key in written {
            let values = |outputs: Vec<Output>| outputs.into_iter().map(|output| output.value).collect();
            let values = match (key, self.by_position(key, outputs)?) {
                (_, Some(value)) if value.reads_only(&visible) => vec![value],
                (_, Some(_)) => return Err(self.text.about(key, "GROUP BY cannot name an aggregate or a subquery")),
                (ast::Expr::Wildcard(_), _) => values(self.wildcard(None, context.scope)?),
                (ast::Expr::QualifiedWildcard(table, _), _) => values(self.wildcard(Some(table), context.scope)?),
                _ => vec![self.expression(key, &mut context)?],
            };
            let new = values.into_iter().filter(|value| seen.insert(value.clone()));
            keys.extend(new.map(|value| (Column::new(format!("{:.80}", value.to_string()), value.ty()), value)));
        }
        Ok(keys)
    }

    /// The output that a bare integer counts to.
    fn by_position(&self, written: &ast::Expr, outputs: &[Output]) -> Bound<Option<Expr>> {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) = written else {
            return Ok(None);
        };
        let output = digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
        let mistake = || {
            self.text.at(*span, format!("there is no column {digits}: they are counted from 1 to {}", outputs.len()))
        };
        Ok(Some(output.ok_or_else(mistake)?.value.clone()))
    }

    pub fn sort_keys(
        &mut self,
        order: Option<&'a ast::OrderBy>,
        outputs: &[Output],
        context: &mut Context<'a, '_>,
    ) -> Bound<Vec<SortKey>> {
        let Some(order) = order else { return Ok(Vec::new()) };
        let OrderByKind::Expressions(keys) = &order.kind else { return Err(self.text.refusal("ORDER BY ALL", order)) };
        let key = |ast::OrderByExpr { expr, options, with_fill }: &'a ast::OrderByExpr| {
            let clauses =
                [("USING", matches!(options.sort, Some(OrderBySort::Using(_)))), ("WITH FILL", with_fill.is_some())];
            self.text.refuse_any(&clauses, expr)?;
            let labelled = |name: &str| {
                let exact = named(outputs.iter(), name, |output| &output.label);
                let all = if exact.is_empty() {
                    named(outputs.iter(), name, |output| unprefixed(&output.label))
                } else {
                    exact
                };
                all.first()
                    .filter(|first| all.iter().all(|other| other.value == first.value))
                    .map(|first| first.value.clone())
            };
            let output = if let ast::Expr::Identifier(name) = expr {
                labelled(&name.value)
            } else {
                self.by_position(expr, outputs)?
            };
            let value = output.map_or_else(|| self.expression(expr, context), Ok)?;
            let descends = matches!(options.sort, Some(OrderBySort::Desc));
            Ok(SortKey { value, descends, nulls_first: options.nulls_first.unwrap_or(descends) })
        };
        keys.iter().map(key).collect()
    }

    fn distinct(&self, query: Query, sort_keys: &mut [SortKey], order: Option<&ast::OrderBy>) -> Bound<Query> {
        let (hidden, query) = (query.relation.columns(), query.distinct());
        let Operator::Group { keys, .. } = &query.relation.operator else { unreachable!("it was just grouped") };
        for key in sort_keys {
            key.value = key.value.contracted(keys);
            if let Some(order) = order.filter(|_| key.value.columns().iter().any(|column| hidden.contains(&column.id)))
            {
                return Err(self.text.about(order, "with DISTINCT, ORDER BY may use only what is selected"));
            }
        }
        Ok(query)
    }
}

/// Of `inner = outer`, where only one side reads the `own` columns: that side as a key, and the condition on this key.
fn as_key(condition: &Expr, own: &HashSet<ColumnId>) -> Option<((Column, Expr), Expr)> {
    let (Op::Compare(Comparison::Eq), [a, b]) = (condition.op(), condition.operands()) else { return None };
    let is_outer = |side: &Expr| side.columns().iter().all(|column| !own.contains(&column.id));
    let (inner, outer) =
        [(a, b), (b, a)].into_iter().find(|(inner, outer)| inner.reads_only(own) && is_outer(outer))?;
    let key = Column::new(format!("{:.80}", inner.to_string()), inner.ty());
    Some(((key.clone(), inner.clone()), outer.compared(Comparison::Eq, &key.expr())))
}
