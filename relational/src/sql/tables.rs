//! `FROM`: views, subqueries and joins.

use mdh::Comparison;
use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins};

use super::Bound;
use super::binder::{Binder, Context};
use super::scope::{Entry, Scope, named, suggestion};
use crate::{Column, Expr, Join, JoinKind, Operator, Output, Query, Relation};

pub struct Source {
    pub relation: Relation,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    Inner,
    /// The side whose rows all stay, or both.
    Outer(Option<usize>),
    /// The side that stays, and whether its rows must have a partner or must not.
    Filtering(usize, bool),
}

impl<'a> Binder<'a> {
    pub fn from(&mut self, tables: &'a [TableWithJoins]) -> Bound<Source> {
        let Some((first, others)) = tables.split_first() else {
            return Ok(Source { relation: Operator::Unit.over([]), scope: Scope::default() });
        };
        others.iter().try_fold(self.joined(first)?, |left, table| {
            let is_lateral = matches!(table.relation, TableFactor::Derived { lateral: true, .. });
            let right = self.beside(&left, is_lateral, |this| this.joined(table))?;
            let mut scope = self.side_by_side(&left.scope, &right.scope, &table.relation)?;
            let inputs = [left.relation, right.relation];
            let relation = match is_lateral {
                true => self.lateral(inputs, Vec::new(), &mut scope.0[left.scope.0.len()..], true, &table.relation)?,
                false => Relation::product(inputs, Vec::new()),
            };
            Ok(Source { relation, scope })
        })
    }

    /// If it `is_lateral`, it sees the columns of `left`.
    fn beside(
        &mut self,
        left: &Source,
        is_lateral: bool,
        bind: impl FnOnce(&mut Self) -> Bound<Source>,
    ) -> Bound<Source> {
        let depth = self.enclosing.len();
        self.enclosing.extend(is_lateral.then(|| left.scope.clone()));
        let right = bind(self)?;
        self.enclosing.truncate(depth);
        Ok(right)
    }

    /// A left join whose second input reads the first, and has the `entries`.
    fn lateral(
        &self,
        [left, right]: [Relation; 2],
        conditions: Vec<Expr>,
        entries: &mut [Entry],
        needs_partner: bool,
        place: &TableFactor,
    ) -> Bound<Relation> {
        let (mut join, has_partner) =
            (Join::new(JoinKind::Left, conditions), Column::new("has partner", ir::ColumnType::Bool));
        entries.iter_mut().for_each(|entry| join.pad(1, &mut entry.value));
        join.padded[1].push((has_partner.clone(), Expr::truth(true)));
        let joined = join.dependent(left, right).map_err(|why| self.text.about(place, why))?;
        Ok(joined.filtered(Vec::from_iter(needs_partner.then(|| has_partner.expr()))))
    }

    fn side_by_side(&self, left: &Scope, right: &Scope, place: &TableFactor) -> Bound<Scope> {
        let tables: std::collections::HashSet<_> = left.0.iter().filter_map(|entry| entry.table.as_ref()).collect();
        match right.0.iter().filter_map(|entry| entry.table.as_ref()).find(|table| tables.contains(table)) {
            Some(table) => {
                Err(self.text.about(place, format!("two tables in FROM are called `{table}`; rename one with AS")))
            }
            None => Ok(Scope([&left.0[..], &right.0[..]].concat())),
        }
    }

    fn joined(&mut self, table: &'a TableWithJoins) -> Bound<Source> {
        table.joins.iter().try_fold(self.factor(&table.relation)?, |left, join| self.join(left, join))
    }

    fn factor(&mut self, factor: &'a TableFactor) -> Bound<Source> {
        self.count_table(factor)?;
        match factor {
            TableFactor::Table { name, alias, args, with_hints, version, with_ordinality, sample, .. } => {
                let has_options = !with_hints.is_empty() || version.is_some() || *with_ordinality;
                let function = format!("the table function `{name}`");
                let clauses = [
                    (&*function, args.is_some()),
                    ("TABLESAMPLE", sample.is_some()),
                    ("WITH after a table", has_options),
                ];
                self.text.refuse_any(&clauses, factor)?;
                let parts: Vec<_> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
                let written = parts.join(".");
                let table = alias.as_ref().map_or(&written, |alias| &alias.name.value);
                let query = self.named_table(&written, table, name)?;
                self.aliased(query, Some(table), alias.as_ref())
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                self.text.refuse_any(&[("TABLESAMPLE", sample.is_some())], factor)?;
                let query = self.query(subquery)?;
                self.aliased(query, alias.as_ref().map(|alias| &*alias.name.value), alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => self.joined(table_with_joins),
            TableFactor::NestedJoin { .. } => Err(self.text.refusal("an alias for a join", factor)),
            TableFactor::Pivot { .. } => Err(self.text.refusal("PIVOT", factor)),
            TableFactor::Unpivot { .. } => Err(self.text.refusal("UNPIVOT", factor)),
            other => Err(self.text.about(other, format!("`{:.40}` is not supported as a table", other.to_string()))),
        }
    }

    fn named_table(&mut self, name: &str, alias: &str, place: &ast::ObjectName) -> Bound<Query> {
        let defined = named(self.named_queries.iter().enumerate(), name, |(_, query)| &query.written.alias.name.value);
        if let Some(&(position, _)) = defined.last() {
            return self.named_query(position, alias);
        }
        match named(self.views.iter(), name, |view| &view.name)[..] {
            [view] => Ok(view.scan(alias)),
            [] => {
                let views = self.views.iter().map(|view| &*view.name);
                let hint = suggestion(
                    name,
                    views.chain(self.named_queries.iter().map(|query| &*query.written.alias.name.value)),
                );
                let hint = if hint.is_empty() { "; give a frame that name with `registerView`".into() } else { hint };
                Err(self.text.about(place, format!("there is no view `{name}`{hint}")))
            }
            _ => Err(self.text.about(place, format!("several views differ from `{name}` only in case"))),
        }
    }

    fn aliased(&self, mut query: Query, table: Option<&str>, alias: Option<&TableAlias>) -> Bound<Source> {
        alias.map_or(Ok(()), |alias| self.rename(&mut query.outputs, alias))?;
        Ok(Source { scope: Scope::of(table, &query.outputs), relation: query.relation })
    }

    pub fn rename(&self, outputs: &mut [Output], alias: &TableAlias) -> Bound<()> {
        if let Some(typed) = alias.columns.iter().find(|column| column.data_type.is_some()) {
            return Err(self.text.at(typed.name.span, "a type after a column's name is not supported; use CAST"));
        }
        if let Some(excess) = alias.columns.get(outputs.len()) {
            return Err(self.text.at(excess.name.span, format!("`{}` has no column for this name", alias.name.value)));
        }
        outputs
            .iter_mut()
            .zip(&alias.columns)
            .for_each(|(output, column)| output.label = column.name.value.as_str().into());
        Ok(())
    }

    fn pairing(&self, join: &'a ast::Join) -> Bound<(Pairing, &'a JoinConstraint)> {
        use JoinOperator as Op;
        Ok(match &join.join_operator {
            Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) => (Pairing::Inner, on),
            Op::Left(on) | Op::LeftOuter(on) => (Pairing::Outer(Some(0)), on),
            Op::Right(on) | Op::RightOuter(on) => (Pairing::Outer(Some(1)), on),
            Op::FullOuter(on) => (Pairing::Outer(None), on),
            Op::Semi(on) | Op::LeftSemi(on) => (Pairing::Filtering(0, true), on),
            Op::Anti(on) | Op::LeftAnti(on) => (Pairing::Filtering(0, false), on),
            Op::RightSemi(on) => (Pairing::Filtering(1, true), on),
            Op::RightAnti(on) => (Pairing::Filtering(1, false), on),
            Op::CrossApply | Op::OuterApply => return Err(self.text.refusal("APPLY", join)),
            Op::AsOf { .. } => return Err(self.text.refusal("ASOF JOIN", join)),
            Op::StraightJoin(_) => return Err(self.text.refusal("STRAIGHT_JOIN", join)),
            Op::ArrayJoin | Op::LeftArrayJoin | Op::InnerArrayJoin => {
                return Err(self.text.refusal("ARRAY JOIN", join));
            }
        })
    }

    fn join(&mut self, left: Source, join: &'a ast::Join) -> Bound<Source> {
        let ((pairing, constraint), is_lateral) =
            (self.pairing(join)?, matches!(join.relation, TableFactor::Derived { lateral: true, .. }));
        let is_left = matches!(pairing, Pairing::Inner | Pairing::Outer(Some(0)));
        self.text.refuse_any(&[("LATERAL in a join that is neither inner nor left", is_lateral && !is_left)], join)?;
        let right = self.beside(&left, is_lateral, |this| this.factor(&join.relation))?;
        let mut scope = self.side_by_side(&left.scope, &right.scope, &join.relation)?;
        let (shared, width) = (self.shared_columns([&left.scope, &right.scope], constraint, join)?, left.scope.0.len());
        let equal = |&[a, b]: &[usize; 2]| Expr::compare(Comparison::Eq, &scope.0[a].value, &scope.0[b].value);
        let mut conditions =
            shared.iter().map(equal).collect::<Result<Vec<_>, _>>().map_err(|why| self.text.about(join, why))?;
        let mut context = Context { attachments: Some(Vec::new()), ..Context::new(&scope, "ON") };
        if let JoinConstraint::On(condition) = constraint {
            conditions.push(self.condition(condition, &mut context)?);
        }
        let (conditions, mut inputs) = (Expr::all(conditions).conjuncts(), [left.relation, right.relation]);
        // A subquery goes with the side that it reads, if it reads only one.
        let mut of_pairs = Vec::new();
        for mut attachment in context.attachments.unwrap_or_default() {
            let read =
                Vec::from_iter(attachment.expressions().flat_map(|it| Expr::columns(it)).map(|column| column.id));
            match inputs.each_ref().map(Relation::columns).map(|own| read.iter().any(|id| own.contains(id))) {
                [first, second] if !(first && second) && of_pairs.is_empty() => {
                    let side = &mut inputs[usize::from(second)];
                    *side = self.attached(std::mem::replace(side, Operator::Unit.over([])), [attachment])?;
                }
                _ if pairing == Pairing::Inner && !is_lateral => of_pairs.push(attachment),
                _ => {
                    return Err(self
                        .text
                        .at(attachment.span, "in this ON, a subquery that reads both sides is not supported"));
                }
            }
        }
        if let Pairing::Outer(Some(1)) | Pairing::Filtering(1, _) = pairing {
            inputs.reverse();
        }
        let relation = match pairing {
            _ if is_lateral => {
                self.lateral(inputs, conditions, &mut scope.0[width..], pairing == Pairing::Inner, &join.relation)?
            }
            Pairing::Inner if of_pairs.is_empty() => Relation::product(inputs, conditions),
            Pairing::Inner => self.attached(Relation::product(inputs, Vec::new()), of_pairs)?.filtered(conditions),
            Pairing::Filtering(side, has_partner) => {
                let ([kept, other], scope) = (inputs, if side == 0 { left.scope } else { right.scope });
                return Ok(Source { relation: kept.matched(other, conditions, has_partner), scope });
            }
            Pairing::Outer(kept) => {
                let kind = if kept.is_some() { JoinKind::Left } else { JoinKind::Full };
                let mut outer = Join::new(kind, conditions);
                for (position, entry) in scope.0.iter_mut().enumerate() {
                    match (kept, usize::from(position >= width)) {
                        (None, side) => outer.pad(side, &mut entry.value),
                        (Some(kept), side) if kept != side => outer.pad(1, &mut entry.value),
                        _ => {}
                    }
                }
                Operator::Join(outer).over(inputs)
            }
        };
        let mut merged = Vec::new();
        for pair in shared {
            let [a, b] = pair.map(|position| scope.0[position].value.clone());
            let value = match pairing {
                Pairing::Outer(Some(1)) => b,
                Pairing::Outer(None) => Expr::first_present(&[a, b]).map_err(|why| self.text.about(join, why))?,
                _ => a,
            };
            merged.push(Entry::unqualified(&scope.0[pair[0]].name, value));
            pair.into_iter().for_each(|position| scope.0[position].is_merged = true);
        }
        Ok(Source { relation, scope: Scope([merged, scope.0].concat()) })
    }

    /// Those of `USING` or `NATURAL`, by their positions in both scopes side by side.
    fn shared_columns(
        &self,
        [left, right]: [&Scope; 2],
        constraint: &JoinConstraint,
        join: &ast::Join,
    ) -> Bound<Vec<[usize; 2]>> {
        let names: Vec<String> = match constraint {
            JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
            JoinConstraint::UsingAlias(..) => return Err(self.text.refusal("USING with an alias", join)),
            JoinConstraint::Using(names) => {
                let plain = |name: &ast::ObjectName| Some(name.0.last()?.as_ident()?.value.clone());
                names.iter().filter_map(plain).collect()
            }
            JoinConstraint::Natural => {
                let own = left.columns_of(None).into_iter().map(|position| left.0[position].name.to_string());
                own.filter(|name| right.find(None, name) != Ok(None)).collect()
            }
        };
        let position = |scope: &Scope, name: &str| {
            let found = scope
                .find(None, name)
                .and_then(|found| found.ok_or_else(|| format!("on one side, {}", scope.lack(None, name))));
            found.map_err(|why| self.text.about(join, why))
        };
        names.iter().map(|name| Ok([position(left, name)?, left.0.len() + position(right, name)?])).collect()
    }
}
