//! The relational built-ins and `sql`. Each only builds a query, which [`query`] runs.

use std::collections::HashSet;
use std::sync::Arc;

use ir::infer::{Fact, Foreseen, FrameFact};
use ir::{Accepts, Builtin, ColumnType, Constant, Operation, Quote, Returns, ScalarFunction, ValueType};
use mdh::Scalar;
use query::{Queries, table_of};
use relational::sql::{self, Mistake};
use relational::{Query, Table};
use values::{BaseTable, Frame, Frames, Pending, Value, remarked};

use super::foresight::Preview;
use super::views::Views;
use super::{Action, Entry, Outcome, joins};

/// A longer chain of built-ins is run in parts, so that no plan is deep.
const MOST_OPERATORS: usize = 64;

/// Builds the query of a call from those of its frames, and its strings.
pub(super) type Rule = dyn Fn(Vec<Query>, &[&str]) -> Result<Query, String> + Send + Sync;

pub(super) enum Relational {
    /// If the built-in has a second result, that is the query's last column.
    Algebra(Box<Rule>),
    Register,
    Sql,
}

/// A mistake in a query.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct QueryError(pub String, pub Quote);

impl QueryError {
    fn new(Mistake { message, place }: Mistake, text: &str) -> Self {
        Self(message, Quote { text: text.into(), place })
    }
}

pub(super) fn all() -> Vec<Entry> {
    let parameters = [("viewName", Accepts::Text), ("arg", Accepts::Frame)];
    let register = Entry::doing("registerView", &parameters, &[], Action::Relate(Relational::Register));
    let named =
        |call: &Preview| Foreseen::NamesView(call.operands[0].text().cloned(), call.operands[1].as_frame().cloned());
    let sql = Entry::doing("sql", &[("query", Accepts::Text)], &[Returns::Frame], Action::Relate(Relational::Sql));
    let parameters = [("query", Accepts::Text), ("functions", Accepts::Text)];
    let calling = Entry::doing("[sql]", &parameters, &[Returns::Frame], Action::Relate(Relational::Sql));
    let own = [
        calling.ruled_by(foresee_sql).gives("A query with the functions of the script that it may call"),
        register.keeping_order().ruled_by(named).gives("Gives the frame, as it is now, a name for later queries"),
        sql.ruled_by(foresee_sql).gives("The result of an [SQL query](../scripts/tables.md#sql) on the views"),
    ];
    own.into_iter().chain(joins::all()).collect()
}

impl Entry {
    /// `rows` tells how many rows its results have, if that follows from the operands'.
    pub(super) fn relational(
        name: &str,
        parameters: &[(&'static str, Accepts)],
        returns: &[Returns],
        rule: impl Fn(Vec<Query>, &[&str]) -> Result<Query, String> + Send + Sync + Copy + 'static,
        rows: fn(&[&Fact]) -> Option<usize>,
    ) -> Self {
        let results = returns.len();
        let entry = Self::doing(name, parameters, returns, Action::Relate(Relational::Algebra(Box::new(rule))));
        entry.with(Builtin::pure).previewing(move |call| {
            let frames: Vec<_> = call.operands.iter().map_while(|operand| operand.as_frame()).collect();
            let given = &call.operands[frames.len()..];
            let labels: Vec<_> = given.iter().map_while(|operand| operand.text().map(|text| &**text)).collect();
            if given[labels.len()..]
                .iter()
                .any(|operand| operand.ty().is_none_or(|ty| ty.as_matrix().element == ValueType::Text))
            {
                return None;
            }
            let are_typed = frames.iter().all(|frame| frame.types.is_some());
            let inputs = frames.iter().map(|frame| described("frame", frame, are_typed).scan("frame")).collect();
            let fact = |mut query: Query| {
                query.outputs.truncate(query.outputs.len() + 1 - results);
                check_labels(&query)?;
                let is_complete = frames.iter().all(|frame| frame.is_complete) && !query.relation.has_outer_join();
                Ok(vec![result_of(&query, are_typed, rows(call.operands), is_complete)])
            };
            Some(rule(inputs, &labels).map_err(Into::into).and_then(fact))
        })
    }

    /// Upstream needs a bound on the result's rows. Here they are counted first.
    pub(super) fn with_row_hint(self) -> Self {
        self.optional("numRowRes", Accepts::Scalar, Constant::number(Scalar::Si64(-1)))
    }
}

/// Unless it `is_typed`, all columns count as `f64`, which no built-in refuses.
fn described(name: &str, frame: &FrameFact, is_typed: bool) -> Table {
    let ty =
        |position: usize| frame.types.as_ref().filter(|_| is_typed).map_or(ColumnType::F64, |types| types[position]);
    Table::new(name, frame.labels.iter().enumerate().map(|(position, label)| (label.clone(), ty(position))))
}

fn result_of(query: &Query, is_typed: bool, rows: Option<usize>, is_complete: bool) -> Fact {
    let types = is_typed.then(|| query.outputs.iter().map(|output| output.value.ty()).collect());
    Fact::Frame(FrameFact { labels: query.labels().map(Arc::from).collect(), types, rows, is_complete })
}

fn foresee_sql(call: &Preview) -> Foreseen {
    let (Some(text), views) = (call.operands[0].text(), &call.surroundings.views) else {
        return Foreseen::Gives(Vec::new());
    };
    let Some(Ok(functions)) =
        call.operands.get(1).map_or(Some(Ok(Vec::new())), |it| Some(ScalarFunction::from_text(it.text()?)))
    else {
        return Foreseen::Gives(Vec::new());
    };
    let typed = |(name, frame): (&Arc<str>, &Option<FrameFact>)| {
        Some(described(name, frame.as_ref().filter(|frame| frame.types.is_some())?, true))
    };
    let outcome = sql::words(text).and_then(|words| {
        let is_unknown = |view: (&Arc<str>, _)| {
            let mut parts = view.0.split('.').chain([&**view.0]);
            typed(view).is_none()
                && parts.any(|part| words.iter().any(|word| word.to_lowercase() == part.to_lowercase()))
        };
        let is_open = call.surroundings.has_unnamed_views || views.iter().any(is_unknown);
        (!is_open)
            .then(|| sql::translate(text, &Vec::from_iter(views.iter().filter_map(typed)), &functions))
            .transpose()
    });
    match outcome.map_err(|mistake| QueryError::new(mistake, text)) {
        Err(QueryError(message, quote)) => Foreseen::FailsIn(message, quote),
        Ok(query) => {
            let fact = |query: Query| result_of(&query, true, None, false);
            Foreseen::Gives(Vec::from_iter(query.filter(|query| check_labels(query).is_ok()).map(fact)))
        }
    }
}

fn check_labels(query: &Query) -> Outcome<()> {
    let mut seen = HashSet::new();
    query.labels().find(|label| !seen.insert(*label)).map_or(Ok(()), |label| Err(Frame::repeated(label).into()))
}

impl Relational {
    /// If its result `is_awaited` by another of its kind alone, that is left to run it.
    pub(super) fn call(
        &self,
        &Operation { ref results, span, .. }: &Operation,
        operands: Vec<Value>,
        is_awaited: bool,
        views: &mut Views,
        planner: &mut dyn Queries,
    ) -> Outcome<Vec<Value>> {
        let (mut frames, results) = (Frames::new(), results.len());
        let mut query = match (self, &operands[..]) {
            (Self::Register, [name, Value::Frame(frame)]) => {
                return views.register(name.text(), BaseTable::Frame(frame.clone())).map(|()| Vec::new());
            }
            (Self::Register, [name, Value::Query(scan)]) => {
                let file = scan.frames.values().next().expect("only the scan of a file waits for this");
                return views.register(name.text(), file.clone()).map(|()| Vec::new());
            }
            (Self::Register, _) => unreachable!("the signature asks for a name and a frame"),
            (Self::Sql, _) => {
                let tables: Vec<_> =
                    views.tables.iter().map(|(name, base)| table_of(name, base.clone(), &mut frames)).collect();
                let text = operands[0].text();
                let functions = operands.get(1).map_or(Ok(Vec::new()), |it| ScalarFunction::from_text(it.text()))?;
                sql::translate(text, &tables, &functions).map_err(|Mistake { message, place }| {
                    QueryError::new(Mistake { message: remarked(message, views.remarks(text, &place)), place }, text)
                })?
            }
            (Self::Algebra(rule), _) => {
                let (mut inputs, mut labels) = (Vec::new(), Vec::new());
                for (operand, name) in operands.iter().zip(["lhs"].into_iter().chain(std::iter::repeat("rhs"))) {
                    match operand {
                        Value::Frame(frame) => {
                            inputs.push(table_of(name, BaseTable::Frame(frame.clone()), &mut frames).scan(name))
                        }
                        Value::Query(pending) => {
                            frames.extend(pending.frames.clone());
                            inputs.push(pending.query.clone());
                        }
                        Value::Text(label) => labels.push(&**label),
                        _ => {}
                    }
                }
                rule(inputs, &labels)?
            }
        };
        let positions = (results > 1).then(|| query.outputs.pop()).flatten();
        check_labels(&query)?;
        query.outputs.extend(positions);
        let may_wait = is_awaited && planner.optimizes_queries() && query.relation.walk().len() < MOST_OPERATORS;
        if may_wait {
            return Ok(vec![Value::Query(Pending { query, frames }.into())]);
        }
        let mut frame =
            query::run(Pending { query, frames }, views.has_one_query, planner, span).map_err(|why| match self {
                Self::Sql => remarked(why.to_string(), views.remarks(operands[0].text(), &(0..usize::MAX))).into(),
                _ => why,
            })?;
        if let Self::Sql = self {
            for column in &mut frame.columns {
                column.values = column.values.clone().with_nan_missing()?;
            }
        }
        let positions = (results > 1).then(|| frame.columns.pop()).flatten();
        Ok([frame.into()].into_iter().chain(positions.map(|column| column.values.raw().into())).collect())
    }
}
