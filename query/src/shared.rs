//! The tables that a query names itself, to scan them more than once or round after round.

use std::collections::{HashMap, HashSet};

use relational::{Column, ColumnId, Datum, Expr, Relation, TableId};

use super::flow::{Binding, Digits, Flow};
use super::stacking::{stacked, widened};
use super::vector::{Position, Vector, gathered};
use super::{Outcome, Runner};

/// A recursion that goes on for longer is taken to have no end.
const MAX_ROUNDS: usize = 50_000;

/// Copies columns from one flow to another under new names, with all that they follow from.
struct Renaming<'a> {
    from: &'a Flow,
    to: Flow,
    twins: HashMap<ColumnId, Column>,
}

impl Renaming<'_> {
    fn column(&mut self, column: &Column) -> Column {
        if !self.twins.contains_key(&column.id) {
            let binding = match self.from.bindings[&column.id].clone() {
                Binding::Stored { vector, via } => Binding::Stored { vector, via: via.map(|via| self.column(&via)) },
                Binding::Computed(value) => Binding::Computed(self.value(&value)),
                Binding::Coded { code, dictionary } => Binding::Coded { code: self.value(&code), dictionary },
                Binding::Digits(Digits { whole, scale }) => {
                    Binding::Digits(Digits { whole: self.value(&whole), scale })
                }
                Binding::Row => Binding::Row,
            };
            self.to.bind(self.twins.entry(column.id).or_insert(column.twin()), binding);
        }
        self.twins[&column.id].clone()
    }

    fn value(&mut self, value: &Expr) -> Expr {
        value.columns().into_iter().for_each(|column| _ = self.column(column));
        value.replaced(&|part| Some(self.twins[&part.as_column()?.id].expr()))
    }
}

impl Runner<'_> {
    /// Its joins and groups run now. Its values are computed by whatever needs them.
    #[inline(never)]
    pub(crate) fn share(&mut self, table: TableId, rows: &Relation, values: &[Expr]) -> Outcome<()> {
        let flow = self.flow(rows)?;
        let mut flow = self.thinned(flow, values)?;
        let columns = Vec::from_iter(values.iter().map(|value| Column::new("shared", value.ty())));
        columns.iter().zip(values).try_for_each(|(column, value)| self.define(&mut flow, column, value))?;
        self.tables.insert(table, (flow, columns));
        Ok(())
    }

    pub(crate) fn scan_shared(&mut self, table: TableId, columns: &[(Column, usize)]) -> Outcome<Flow> {
        let (from, own) = &self.tables[&table];
        let mut renaming = Renaming { from, to: Flow::of_rows(from.rows), twins: HashMap::new() };
        let conditions = from.conditions.iter().map(|condition| renaming.value(condition)).collect();
        let twins = Vec::from_iter(columns.iter().map(|(_, position)| renaming.column(&own[*position])));
        let mut flow = Flow { conditions, ..renaming.to };
        columns.iter().zip(twins).try_for_each(|((column, _), twin)| self.define(&mut flow, column, &twin.expr()))?;
        Ok(flow)
    }

    #[inline(never)]
    pub(crate) fn recursion(
        &mut self,
        table: TableId,
        inputs: &[Relation],
        columns: &[(Column, Vec<Expr>)],
        is_distinct: bool,
    ) -> Outcome<Flow> {
        let (mut parts, mut seen, known) = (Vec::new(), HashSet::new(), (self.key_sets.len(), self.tabulations.len()));
        for round in 0..=MAX_ROUNDS {
            values::interrupt::check()?;
            let flow = self.flow(&inputs[round.min(1)])?;
            let (mut rows, vectors) =
                self.part_of_stack(flow, &Vec::from_iter(columns.iter().map(|(_, all)| all[round.min(1)].clone())))?;
            let vectors = vectors.into_iter().zip(columns).map(|(vector, (column, _))| widened(vector, column.ty));
            let mut vectors = vectors.collect::<Outcome<Vec<_>>>()?;
            if is_distinct {
                let cell = |vector: &Vector, row: Position| match vector.datum(row as usize) {
                    Datum::Number(number) if number.to_f64().is_nan() => Datum::Null,
                    Datum::Number(number) if !number.is_true() => Datum::Number(number.ty().of(0)),
                    datum => datum,
                };
                values::memory::admit(rows + seen.len() / 8, 2 * size_of::<Datum>() * (columns.len() + 1))?;
                let is_new =
                    |row: &Position| seen.insert(Vec::from_iter(vectors.iter().map(|vector| cell(vector, *row))));
                let new = Vec::from_iter((0..rows as Position).filter(is_new));
                (rows, vectors) =
                    (new.len(), vectors.iter().map(|vector| gathered(vector, &new)).collect::<Result<_, _>>()?);
            }
            if rows == 0 {
                return stacked(columns.iter().map(|(column, _)| column), parts);
            }
            let mut latest = Flow::of_rows(rows);
            let own = vectors.iter().map(|vector| latest.store(vector.clone(), None)).collect();
            self.tables.insert(table, (latest, own));
            self.key_sets.truncate(known.0);
            self.tabulations.truncate(known.1);
            parts.push((rows, vectors));
        }
        Err(format!("a recursive WITH still adds rows after {MAX_ROUNDS} rounds, which is the limit").into())
    }
}
