//! Turns a subquery that reads the rows around it into a join, as Neumann and Kemper's "Unnesting Arbitrary Queries" does.
//!
//! The *domain* is a table of the distinct outer values. It is joined in below whatever reads them, and each operator above
//! then works on all of them at once, apart from each other.

use mdh::Comparison;

use crate::{Column, Expr, Function, Join, JoinKind, Op, Operator, Relation, Table, Window};

/// The outer columns, and the table of their values.
struct Domain {
    outer: Vec<Column>,
    table: Table,
}

/// A relation with the values that stand for the outer columns in its rows.
type Widened = (Relation, Vec<Expr>);

impl Join {
    /// Of two inputs, of which the second may read the columns of the first, and of the queries around both.
    pub(crate) fn dependent(mut self, left: Relation, mut right: Relation) -> Result<Relation, String> {
        // Conditions with nothing above them can be the join's own.
        if let Operator::Filter(conditions) = &mut right.operator
            && right.inputs[0].outer_columns().is_empty()
        {
            let own = right.inputs[0].columns();
            self.conditions.extend(conditions.extract_if(.., |condition| !condition.reads_only(&own)));
        }
        let outer = right.outer_columns();
        if !outer.is_empty() {
            let values = outer.iter().map(|column| column.expr().comparable("a correlated subquery"));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            let table = Table::new("outer", outer.iter().map(|column| (column.name.clone(), column.ty)));
            let (id, inner);
            (id, (right, inner)) = (table.id, Domain { outer, table }.pushed(right)?);
            self.conditions.extend(same(&values, &inner));
            self.domain = Some((id, values));
        }
        Ok(Operator::Join(self).over([left, right]))
    }
}

fn same(first: &[Expr], second: &[Expr]) -> Vec<Expr> {
    let pair = |(a, b): (&Expr, &Expr)| Expr::new(Op::Same, vec![a.clone(), b.clone()], ir::ColumnType::Bool);
    first.iter().zip(second).map(pair).collect()
}

/// Each as a new column, with its former value.
fn redefined(values: &mut [Expr]) -> Vec<(Column, Expr)> {
    let redefine = |value: &mut Expr| {
        let column = Column::new(format!("{:.80}", value.to_string()), value.ty());
        (column.clone(), std::mem::replace(value, column.expr()))
    };
    values.iter_mut().map(redefine).collect()
}

impl Domain {
    fn scan(&self) -> Widened {
        let query = self.table.scan("outer");
        (query.relation.clone(), query.values())
    }

    fn is_read_in(&self, relation: &Relation) -> bool {
        relation.outer_columns().iter().any(|column| self.outer.contains(column))
    }

    fn substitute<'a>(&self, all: impl IntoIterator<Item = &'a mut Expr>, values: &[Expr]) {
        let definitions = Vec::from_iter(self.outer.iter().cloned().zip(values.iter().cloned()));
        all.into_iter().for_each(|value| *value = value.expanded(&definitions));
    }

    fn pushed(&self, relation: Relation) -> Result<Widened, String> {
        if !self.is_read_in(&relation) {
            let (domain, values) = self.scan();
            return Ok((Relation::product([relation, domain], Vec::new()), values));
        }
        let Relation { operator, mut inputs } = relation;
        match operator {
            Operator::Product { conditions, .. } => self.product(inputs, conditions),
            Operator::Join(join) => self.join(join, inputs.remove(0), inputs.remove(0)),
            Operator::Stack(columns) => self.stack(inputs, columns),
            Operator::With { ref values, .. }
                if !self.is_read_in(&inputs[0]) && values.iter().all(|it| it.reads_only(&inputs[0].columns())) =>
            {
                let (body, values) = self.pushed(inputs.remove(1))?;
                Ok((operator.over([inputs.remove(0), body]), values))
            }
            Operator::With { .. } => {
                Err("grouping sets over rows that depend on the query around them are not supported".into())
            }
            Operator::Recursion { .. } => {
                Err("a recursive WITH that reads the query around it is not supported".into())
            }
            mut operator => {
                let (input, values) = self.pushed(inputs.remove(0))?;
                self.substitute(operator.expressions_mut(), &values);
                Ok(self.apart(operator, input, values))
            }
        }
    }

    /// An operator with one input, for each outer row on its own.
    fn apart(&self, mut operator: Operator, input: Relation, mut values: Vec<Expr>) -> Widened {
        match &mut operator {
            Operator::AtMostOne(keys) | Operator::Window(Window { partition: keys, .. }) => keys.extend(values.clone()),
            Operator::Limit { skipped, count } => {
                let (window, number) = Window::numbering(values.clone());
                let bound = |op, rows: usize| number.compared(op, &Expr::integer(rows.try_into().unwrap_or(i64::MAX)));
                let bounds =
                    vec![bound(Comparison::Gt, *skipped), bound(Comparison::Le, skipped.saturating_add(*count))];
                return (Operator::Window(window).over([input]).filtered(bounds), values);
            }
            Operator::Group { keys, .. } if !keys.is_empty() => keys.extend(redefined(&mut values)),
            // It has a row even for the outer values that have none.
            Operator::Group { keys, aggregates, .. } => {
                keys.extend(redefined(&mut values));
                let (domain, all) = self.scan();
                let (mut join, mut results) = (Join::new(JoinKind::Left, same(&all, &values)), Vec::new());
                for (column, aggregate) in aggregates {
                    let (result, mut value) = (std::mem::replace(column, column.twin()), column.expr());
                    join.pad(1, &mut value);
                    let is_count = aggregate.function == Function::Count;
                    results.push((result, if is_count { value.or_else(&Expr::integer(0)) } else { value }));
                }
                let joined = Operator::Join(join).over([domain, operator.over([input])]);
                return (Operator::Extend(results).over([joined]), all);
            }
            _ => {}
        }
        (operator.over([input]), values)
    }

    fn product(&self, inputs: Vec<Relation>, mut conditions: Vec<Expr>) -> Result<Widened, String> {
        let (mut factors, mut found) = (Vec::new(), None::<Vec<Expr>>);
        for input in inputs {
            let (factor, values) = if self.is_read_in(&input) { self.pushed(input)? } else { (input, Vec::new()) };
            conditions.extend(found.iter().flat_map(|first| same(first, &values)));
            found = found.or((!values.is_empty()).then_some(values));
            factors.push(factor);
        }
        let values = found.unwrap_or_else(|| {
            let (domain, values) = self.scan();
            factors.push(domain);
            values
        });
        self.substitute(&mut conditions, &values);
        Ok((Relation::product(factors, conditions), values))
    }

    fn join(&self, mut join: Join, left: Relation, right: Relation) -> Result<Widened, String> {
        let ((left, mut values), is_full) = (self.pushed(left)?, matches!(join.kind, JoinKind::Full));
        let (right, mut others) =
            if is_full || self.is_read_in(&right) { self.pushed(right)? } else { (right, Vec::new()) };
        join.conditions.extend(same(&values, &others));
        self.substitute(join.padded[1].iter_mut().map(|(_, value)| value), &others);
        self.substitute(join.expressions_mut(), &values);
        for (value, other) in values.iter_mut().zip(&mut others).filter(|_| is_full) {
            join.pad(0, value);
            join.pad(1, other);
            *value = value.or_else(other);
        }
        Ok((Operator::Join(join).over([left, right]), values))
    }

    fn stack(&self, inputs: Vec<Relation>, mut columns: Vec<(Column, Vec<Expr>)>) -> Result<Widened, String> {
        let (mut added, mut parts) = (Vec::from_iter(self.outer.iter().map(|it| (it.twin(), Vec::new()))), Vec::new());
        for (position, input) in inputs.into_iter().enumerate() {
            let (part, values) = self.pushed(input)?;
            self.substitute(columns.iter_mut().map(|(_, all)| &mut all[position]), &values);
            added.iter_mut().zip(values).for_each(|((_, all), value)| all.push(value));
            parts.push(part);
        }
        let values = added.iter().map(|(column, _)| column.expr()).collect();
        Ok((Operator::Stack([columns, added].concat()).over(parts), values))
    }
}
