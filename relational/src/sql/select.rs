//! One `SELECT`, with its windows and its order.

use sqlparser::ast::{self, Distinct, OrderByKind, OrderBySort, SelectItem, SelectItemQualifiedWildcardKind};

use super::Bound;
use super::binder::{Attachment, Binder, Context};
use super::grouping::Grouping;
use super::scope::{Scope, named, unprefixed};
use super::tables::Source;
use crate::{Expr, Operator, Output, Query, Relation, SortKey, Window};

/// A column of the result.
struct Item {
    output: Output,
    /// Then grouping drops it, unless it is a key.
    is_from_wildcard: bool,
}

impl<'a> Binder<'a> {
    pub fn select(&mut self, select: &'a ast::Select, order: Option<&'a ast::OrderBy>) -> Bound<Query> {
        self.refuse_clauses(select)?;
        let Source { relation, scope } = self.from(&select.from)?;
        let alias = |item: &'a SelectItem| match item {
            SelectItem::ExprWithAlias { expr, alias } => Some((alias, expr)),
            _ => None,
        };
        let aliases: Vec<_> = select.projection.iter().filter_map(alias).collect();
        let mut relation =
            self.restricted(relation, select, Context { aliases: &aliases, ..Context::new(&scope, "WHERE") })?;

        let (aggregates, attachments, windows) = (Some(Vec::new()), Some(Vec::new()), Some(Vec::new()));
        let mut context = Context {
            aggregates,
            attachments,
            windows,
            named_windows: &select.named_window,
            ..Context::new(&scope, "SELECT")
        };
        let mut items = self.items(select, &aliases, &mut context)?;
        let outputs: Vec<_> = items.iter().map(|item| item.output.clone()).collect();
        let grouping =
            self.group_by(select, &outputs, Context { aliases: &aliases, ..Context::new(&scope, "GROUP BY") })?;
        let is_grouped =
            grouping.is_some() || select.having.is_some() || context.aggregates.iter().any(|all| !all.is_empty());
        let grouping = grouping.unwrap_or_else(Grouping::of_all_rows);
        (context.aliases, context.keys) = (&aliases, is_grouped.then_some(&grouping.keys[..]));
        let windows = context.windows.take();
        context.clause = "HAVING";
        let mut having = select.having.as_ref().map_or(Ok(Expr::truth(true)), |it| self.condition(it, &mut context))?;
        (context.windows, context.clause) = (windows, "SELECT");
        let mut qualify =
            select.qualify.as_ref().map_or(Ok(Expr::truth(true)), |it| self.condition(it, &mut context))?;
        let mut sort_keys = self.sort_keys(order, &outputs, &mut context)?;
        let Context { aggregates, attachments, windows, groupings, mentions, .. } = context;
        let (aggregates, mut attachments, mut windows) =
            (aggregates.unwrap_or_default(), attachments.unwrap_or_default(), windows.unwrap_or_default());

        if is_grouped || !aggregates.is_empty() || !groupings.is_empty() {
            relation = self.attached(relation, attachments.extract_if(.., |attachment| attachment.is_in_aggregate))?;
            let (ungrouped, keys) = (relation.columns(), &grouping.keys);
            let stray =
                |value: &Expr| value.columns().into_iter().find(|column| ungrouped.contains(&column.id)).cloned();
            items.retain(|item| !item.is_from_wildcard || stray(&item.output.value.contracted(keys)).is_none());
            // A constant may be a key where it is a whole column, and stays a constant within an expression.
            for value in
                items.iter_mut().map(|item| &mut item.output.value).filter(|value| value.as_literal().is_some())
            {
                *value = value.contracted(keys);
            }
            let values = items.iter_mut().map(|item| &mut item.output.value).chain([&mut having, &mut qualify]);
            let values = values
                .chain(sort_keys.iter_mut().map(|key| &mut key.value))
                .chain(windows.iter_mut().flat_map(Window::expressions_mut));
            let keys = Vec::from_iter(keys.iter().filter(|(_, key)| key.as_literal().is_none()).cloned());
            for value in values.chain(attachments.iter_mut().flat_map(Attachment::expressions)) {
                *value = value.contracted(&keys);
                if let Some(column) = stray(value) {
                    let mention = mentions.iter().find(|(value, ..)| value.columns().contains(&&column));
                    let message = |name| format!("`{name}` must be in GROUP BY, or inside an aggregate");
                    let mentioned = mention.map(|(_, span, name)| self.text.at(*span, message(name.as_str())));
                    return Err(mentioned.unwrap_or_else(|| self.text.about(select, message(&column.name))));
                }
            }
            relation = self.grouped(relation, grouping, aggregates, groupings)?;
        }
        if items.is_empty() {
            return Err(self.text.about(select, "this query has no columns"));
        }
        let relation = self.attached(relation, attachments)?.filtered(having.conjuncts());
        let relation = windows.into_iter().fold(relation, |relation, window| Operator::Window(window).over([relation]));
        let outputs = items.into_iter().map(|item| item.output).collect();
        let mut query = Query { relation: relation.filtered(qualify.conjuncts()), outputs };
        if matches!(select.distinct, Some(Distinct::Distinct)) {
            query = self.distinct(query, &mut sort_keys, order)?;
        }
        Ok(Query { relation: query.relation.sorted(sort_keys), ..query })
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
        ];
        self.text.refuse_any(&clauses, select)
    }

    fn restricted(&mut self, relation: Relation, select: &'a ast::Select, context: Context<'a, '_>) -> Bound<Relation> {
        let Some(selection) = &select.selection else { return Ok(relation) };
        let mut context = Context { attachments: Some(Vec::new()), ..context };
        let conditions = self.condition(selection, &mut context)?.conjuncts();
        Ok(self.attached(relation, context.attachments.unwrap_or_default())?.filtered(conditions))
    }

    fn items<'s>(
        &mut self,
        select: &'a ast::Select,
        aliases: &'s [(&'a ast::Ident, &'a ast::Expr)],
        context: &mut Context<'a, 's>,
    ) -> Bound<Vec<Item>> {
        let (spellings, mut items) = (self.text.spellings(select), Vec::new());
        let from_wildcard = |output| Item { output, is_from_wildcard: true };
        for (position, item) in select.projection.iter().enumerate() {
            // In a subquery, an earlier alias would hide a column of the query around it.
            if self.enclosing.is_empty() {
                let has_alias = |item: &&SelectItem| matches!(item, SelectItem::ExprWithAlias { .. });
                context.aliases = &aliases[..select.projection[..position].iter().filter(has_alias).count()];
            }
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
                SelectItem::Wildcard(options) => {
                    items.extend(self.all_but(None, options, context.scope)?.into_iter().map(from_wildcard));
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    items.extend(self.all_but(Some(table), options, context.scope)?.into_iter().map(from_wildcard));
                    continue;
                }
                other => return Err(self.text.about(other, format!("`{:.40}` is not supported", other.to_string()))),
            };
            items.push(Item { output: Output::new(&label, self.expression(value, context)?), is_from_wildcard: false });
        }
        Ok(items)
    }

    /// Without those that `EXCLUDE` names.
    fn all_but(
        &self,
        table: Option<&ast::ObjectName>,
        options: &ast::WildcardAdditionalOptions,
        scope: &Scope,
    ) -> Bound<Vec<Output>> {
        let mut outputs = self.wildcard(table, scope)?;
        let excluded = match &options.opt_exclude {
            Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ast::ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for written in excluded {
            let name = Vec::from_iter(written.0.iter().filter_map(|part| Some(&*part.as_ident()?.value))).join(".");
            let label = |output: &Output| {
                if written.0.len() > 1 { &*output.label } else { unprefixed(&output.label) }.to_owned()
            };
            let labels = Vec::from_iter(outputs.iter().map(label));
            let Some(found) = named(labels.iter(), &name, |label| label).first().map(|&label| label.clone()) else {
                return Err(self.text.about(written, format!("there is no column `{name}` to exclude")));
            };
            outputs.retain(|output| label(output) != found);
        }
        Ok(outputs)
    }

    pub fn wildcard(&self, table: Option<&ast::ObjectName>, scope: &Scope) -> Bound<Vec<Output>> {
        let name = table.and_then(|table| table.0.last()?.as_ident()).map(|name| name.value.as_str());
        let columns = scope.columns_of(name);
        if let Some(table) = table.filter(|_| columns.is_empty()) {
            return Err(self.text.about(table, scope.lack(name, "*")));
        }
        Ok(columns.into_iter().map(|at| Output::new(&scope.0[at].qualified(), scope.0[at].value.clone())).collect())
    }

    /// The output that a bare integer counts to.
    pub fn by_position(&self, written: &ast::Expr, outputs: &[Output]) -> Bound<Option<Expr>> {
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
        let keys = match &order.kind {
            OrderByKind::Expressions(keys) => keys,
            OrderByKind::All(options) => {
                return Ok(outputs.iter().map(|output| directed(output.value.clone(), options)).collect());
            }
        };
        let key = |key @ ast::OrderByExpr { expr, .. }: &'a ast::OrderByExpr| {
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
            self.sort_key(key, value)
        };
        keys.iter().map(key).collect()
    }

    pub fn sort_key(
        &self,
        ast::OrderByExpr { expr, options, with_fill }: &ast::OrderByExpr,
        value: Expr,
    ) -> Bound<SortKey> {
        let clauses =
            [("USING", matches!(options.sort, Some(OrderBySort::Using(_)))), ("WITH FILL", with_fill.is_some())];
        self.text.refuse_any(&clauses, expr)?;
        Ok(directed(value, options))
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

fn directed(value: Expr, options: &ast::OrderByOptions) -> SortKey {
    let descends = matches!(options.sort, Some(OrderBySort::Desc));
    SortKey { value, descends, nulls_first: options.nulls_first.unwrap_or(descends) }
}
