//! The rows of several flows, one after the other.

use ir::ColumnType;
use relational::{Column, Datum, Expr};

use super::flow::{Binding, Digits, Flow};
use super::vector::{Vector, check_rows};
use super::{Outcome, Runner};

/// So many rows, and their columns. A wide decimal may be there as its digits.
pub type Part = (usize, Vec<Vector>);

impl Runner<'_> {
    pub(crate) fn part_of_stack(&mut self, input: Flow, values: &[Expr]) -> Outcome<Part> {
        let mut input = self.compacted(input)?;
        let values = values.iter().map(|value| self.narrowed(&mut input, value)).collect::<Outcome<Vec<_>>>()?;
        Ok((input.rows, self.evaluate(&input, &values)?))
    }
}

pub fn stacked<'a>(columns: impl Iterator<Item = &'a Column>, parts: Vec<Part>) -> Outcome<Flow> {
    let mut flow = Flow::of_rows(check_rows(parts.iter().map(|(rows, _)| rows).sum())?);
    for (position, column) in columns.enumerate() {
        let own = Vec::from_iter(parts.iter().map(|(_, all)| all[position].clone()));
        let binding = if column.ty.is_wide_decimal() && own.iter().all(|part| part.ty == ColumnType::SI64) {
            let whole = flow.store(Vector::stacked(ColumnType::SI64, &own)?, None).expr();
            Binding::Digits(Digits { whole, scale: column.ty.scale() })
        } else {
            let own = own.into_iter().map(|part| widened(part, column.ty)).collect::<Outcome<Vec<_>>>()?;
            Binding::Stored { vector: Vector::stacked(column.ty, &own)?, via: None }
        };
        flow.bind(column, binding);
    }
    Ok(flow)
}

/// Of a column of a part.
pub fn widened(vector: Vector, ty: ColumnType) -> Outcome<Vector> {
    if !ty.is_wide_decimal() || vector.ty == ty {
        return Ok(vector);
    }
    Ok(vector.mapped(ty, |digits| {
        Ok(digits.exact(vector.ty).and_then(|it| Datum::of_whole(it.digits, ty)).unwrap_or(Datum::Null))
    })?)
}
