//! Finding the cells that are not 0. NaN is one of them.

use ir::{Accepts, Returns, ValueType};
use mdh::Scalar;
use values::table::cells;
use values::{Matrix, Value, memory};

use super::{Entry, Outcome, indexing, numeric};

const ARG: (&str, Accepts) = ("arg", Accepts::Matrix);

pub(super) fn all() -> Vec<Entry> {
    let entries = [
        Entry::new("nonZeros", &[ARG], &[Returns::Matrix; 3], |x, _| listed(&x))
            .gives("The rows, the columns and the values of the cells that are not 0, row by row, as three columns"),
        Entry::pure("removeEmpty", &[ARG], Returns::Matrix, |x| without_empty(x, 0))
            .gives("The rows that have a cell other than 0"),
        Entry::pure("removeEmpty", &[ARG, ("axis", Accepts::Scalar)], Returns::Matrix, |x| {
            match x[1].scalar().to_f64() {
                axis @ (0.0 | 1.0) => without_empty(x, axis as usize),
                axis => Err(format!("the axis is {axis}, but must be 0 (for rows) or 1 (for columns)").into()),
            }
        })
        .gives("The rows (axis 0) or the columns (axis 1) that have a cell other than 0"),
    ];
    entries.map(Entry::taking_sparse).into()
}

fn non_zeros(matrix: &Matrix) -> impl Iterator<Item = ([usize; 2], Scalar)> {
    matrix.stored_cells().filter(|(_, value)| value.to_f64() != 0.0)
}

fn listed(x: &[Value]) -> Outcome<Vec<Value>> {
    let (element, count) = (numeric("nonZeros", x)?, non_zeros(x[0].matrix()).count());
    memory::admit(count, size_of::<([usize; 2], Scalar, usize)>())?;
    let mut found = Vec::with_capacity(count);
    found.extend(non_zeros(x[0].matrix()));
    found.sort_unstable_by_key(|&(at, _)| at);
    let [rows, columns] = [0, 1]
        .map(|axis| cells::from_positions(ValueType::SI64, &Vec::from_iter(found.iter().map(|(at, _)| at[axis]))));
    let values = Matrix::collect(element, [count, 1], found.iter().map(|&(_, value)| value))?;
    Ok(vec![rows?.into(), columns?.into(), values.into()])
}

fn without_empty(x: &[Value], axis: usize) -> Outcome<Value> {
    numeric("removeEmpty", &x[..1])?;
    let (matrix, lines) = (x[0].matrix(), x[0].matrix().ty.shape[axis]);
    memory::admit(lines, size_of::<[usize; 2]>())?;
    let mut is_kept = vec![false; lines];
    non_zeros(matrix).for_each(|(at, _)| is_kept[at[axis]] = true);
    let runs = indexing::runs_of((0..lines).filter(|&line| is_kept[line]))?;
    Ok(indexing::take(matrix, axis, &runs)?.into())
}
