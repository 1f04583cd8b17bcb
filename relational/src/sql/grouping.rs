//! `GROUP BY`, with `ROLLUP`, `CUBE` and `GROUPING SETS`.

use std::collections::HashSet;

use ir::ColumnType;
use sqlparser::ast::{self, GroupByExpr};
use sqlparser::tokenizer::Span;

use super::Bound;
use super::binder::{Binder, Context};
use crate::{Aggregate, Column, Expr, Operator, Output, Relation, SortKey, Table};

const MAX_SETS: usize = 256;

pub struct Grouping {
    pub keys: Vec<(Column, Expr)>,
    /// Each by the positions of its keys.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn of_all_rows() -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()] }
    }

    /// Its position. A new key is added.
    fn key(&mut self, value: Expr) -> usize {
        self.keys.iter().position(|(_, own)| *own == value).unwrap_or_else(|| {
            self.keys.push((Column::new(format!("{:.80}", value.to_string()), value.ty()), value));
            self.keys.len() - 1
        })
    }
}

impl<'a> Binder<'a> {
    pub fn group_by(
        &mut self,
        select: &'a ast::Select,
        outputs: &[Output],
        mut context: Context<'a, '_>,
    ) -> Bound<Option<Grouping>> {
        let written = match &select.group_by {
            GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers) if !modifiers.is_empty() => {
                return Err(self.text.refusal(&modifiers[0].to_string(), select));
            }
            GroupByExpr::All(_) => {
                let (visible, mut grouping) = (self.visible(&context), Grouping::of_all_rows());
                let values = outputs.iter().map(|output| &output.value);
                let keys = values.filter(|value| !value.columns().is_empty() && value.reads_only(&visible));
                grouping.sets = vec![keys.map(|value| grouping.key(value.clone())).collect()];
                return Ok((!grouping.keys.is_empty()).then_some(grouping));
            }
            GroupByExpr::Expressions(keys, _) => keys,
        };
        let mut grouping = Grouping::of_all_rows();
        for item in written {
            let lists = match item {
                ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
                    lists.iter().map(Vec::as_slice).collect()
                }
                ast::Expr::Tuple(keys) => vec![&keys[..]],
                key => vec![std::slice::from_ref(key)],
            };
            let mut units = vec![Vec::new(); lists.len()];
            for (unit, list) in units.iter_mut().zip(lists) {
                for key in list {
                    unit.extend(
                        self.key_values(key, outputs, &mut context)?.into_iter().map(|value| grouping.key(value)),
                    );
                }
            }
            let sets = match item {
                ast::Expr::Rollup(_) => (0..=units.len()).rev().map(|count| units[..count].concat()).collect(),
                ast::Expr::Cube(_) => units
                    .iter()
                    .take(MAX_SETS.ilog2() as usize + 1)
                    .fold(vec![Vec::new()], |sets, unit| combinations(&sets, &[unit.clone(), Vec::new()])),
                _ => units,
            };
            if grouping.sets.len() * sets.len() > MAX_SETS {
                return Err(self.text.about(item, format!("GROUP BY may have at most {MAX_SETS} grouping sets")));
            }
            grouping.sets = combinations(&grouping.sets, &sets);
        }
        Ok((!written.is_empty()).then_some(grouping))
    }

    /// The columns that exist before grouping.
    fn visible(&self, context: &Context) -> HashSet<crate::ColumnId> {
        let entries = self.enclosing.iter().chain([context.scope]).flat_map(|scope| &scope.0);
        entries.flat_map(|entry| entry.value.columns()).map(|column| column.id).collect()
    }

    fn key_values(
        &mut self,
        key: &'a ast::Expr,
        outputs: &[Output],
        context: &mut Context<'a, '_>,
    ) -> Bound<Vec<Expr>> {
        let values = |outputs: Vec<Output>| outputs.into_iter().map(|output| output.value).collect();
        Ok(match (key, self.by_position(key, outputs)?) {
            (_, Some(value)) if value.reads_only(&self.visible(context)) => vec![value],
            (_, Some(_)) => return Err(self.text.about(key, "GROUP BY cannot name an aggregate or a subquery")),
            (ast::Expr::Wildcard(_), _) => values(self.wildcard(None, context.scope)?),
            (ast::Expr::QualifiedWildcard(table, _), _) => values(self.wildcard(Some(table), context.scope)?),
            _ => vec![self.expression(key, context)?],
        })
    }

    /// With several sets, the rows are shared by a group for each, and those are stacked.
    pub fn grouped(
        &self,
        rows: Relation,
        Grouping { keys, sets }: Grouping,
        aggregates: Vec<(Column, Aggregate)>,
        groupings: Vec<(Column, Vec<Expr>, Span)>,
    ) -> Bound<Relation> {
        let mut marks = Vec::new();
        for (column, asked, span) in groupings {
            let positions =
                asked.iter().map(|value| keys.iter().position(|(_, key)| key == value)).collect::<Option<Vec<_>>>();
            let positions = positions.ok_or_else(|| self.text.at(span, "GROUPING takes keys of GROUP BY"))?;
            let bits =
                |set: &Vec<usize>| positions.iter().fold(0, |bits, key| 2 * bits + i64::from(!set.contains(key)));
            marks.push((column, Vec::from_iter(sets.iter().map(bits).map(Expr::integer))));
        }
        if sets.len() == 1 {
            let groups = Operator::Group { keys, aggregates, is_sorted: true }.over([rows]);
            let marks = Vec::from_iter(marks.into_iter().map(|(column, values)| (column, values[0].clone())));
            return Ok(if marks.is_empty() { groups } else { Operator::Extend(marks).over([groups]) });
        }
        let (whole, own) =
            (Operator::Group { keys: keys.clone(), aggregates: aggregates.clone(), is_sorted: false }, rows.columns());
        let (values, mut seen) = (whole.expressions(), HashSet::new());
        let read = values.iter().flat_map(Expr::columns).filter(|it| own.contains(&it.id) && seen.insert(it.id));
        let read = Vec::from_iter(read.cloned());
        let table = Table::new("rows", read.iter().map(|column| (column.name.clone(), column.ty)));
        let mut columns = Vec::from_iter(whole.defined().into_iter().map(|column| (column.clone(), Vec::new())));
        let mut group = |set: &Vec<usize>| {
            let twins = Vec::from_iter(columns.iter().map(|(column, _)| column.twin()));
            for (at, ((column, values), twin)) in columns.iter_mut().zip(&twins).enumerate() {
                values.push(if at >= keys.len() || set.contains(&at) { twin.expr() } else { Expr::null(column.ty) });
            }
            let mut own = Operator::Group {
                keys: (0..keys.len())
                    .filter(|at| set.contains(at))
                    .map(|at| (twins[at].clone(), keys[at].1.clone()))
                    .collect(),
                aggregates: twins[keys.len()..]
                    .iter()
                    .cloned()
                    .zip(aggregates.iter().map(|(_, own)| own.clone()))
                    .collect(),
                is_sorted: false,
            };
            let scan = table.scan("rows");
            let renamed = Vec::from_iter(read.iter().cloned().zip(scan.values()));
            own.expressions_mut().into_iter().for_each(|value| *value = value.expanded(&renamed));
            own.over([scan.relation])
        };
        let (groups, number) = (Vec::from_iter(sets.iter().map(&mut group)), Column::new("set", ColumnType::SI64));
        let order =
            keys.iter().map(|(key, _)| key).chain([&number]).map(|key| SortKey::ascending(key.expr())).collect();
        columns.extend(marks.into_iter().chain([(number, (0..sets.len() as i64).map(Expr::integer).collect())]));
        let with = Operator::With { table: table.id, values: read.iter().map(Column::expr).collect() };
        Ok(with.over([rows, Operator::Stack(columns).over(groups)]).sorted(order))
    }
}

fn combinations(first: &[Vec<usize>], second: &[Vec<usize>]) -> Vec<Vec<usize>> {
    first.iter().flat_map(|own| second.iter().map(move |other| [&own[..], other].concat())).collect()
}
