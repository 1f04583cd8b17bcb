//! Aggregates over the rows that share a key.

use ir::{Accepts, Builtin, ValueType};

use super::foresight::any_rows;
use super::frames::giving_frame;
use super::table::keys::{self, Groups};
use super::table::{self, cells};
use super::{Entry, Outcome};
use crate::value::{Column, Frame, Matrix, Value};
use crate::word::{self, Word};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

pub(super) fn all() -> Vec<Entry> {
    let parameters = [("arg", Accepts::Frame), ("grpColName", Accepts::Text), ("colNames", Accepts::Text)];
    let entry = |(aggregate, what): (Aggregate, &str)| {
        giving_frame(&format!("group{}", aggregate.name()), &parameters, move |x| {
            group(x[0].frame(), &x[1..], aggregate)
        })
        .with(Builtin::variadic)
        .rehearsed(any_rows)
        .gives(&format!("The distinct rows of all named columns but the last, sorted, each with the last one's {what}"))
    };
    use Aggregate::{Avg, Count, Max, Min, Sum};
    [(Sum, "sum"), (Count, "count"), (Min, "minimum"), (Max, "maximum"), (Avg, "mean")].map(entry).into()
}

fn group(frame: &Frame, labels: &[Value], aggregate: Aggregate) -> Outcome<Frame> {
    let mut columns = labels.iter().map(|label| frame.column(label.text()).cloned()).collect::<Result<Vec<_>, _>>()?;
    let aggregated = columns.pop().expect("the signature asks for labels");
    let keys: Vec<_> = columns.iter().map(|column| keys::identifying(&column.cells, 0)).collect();
    let groups = Groups::new(frame.rows, &keys);
    let mut result = table::take_rows(&Frame { rows: frame.rows, columns }, &groups.first_rows)?;
    let order: Vec<_> = result.columns.iter().map(|column| keys::ordering(&column.cells, 0)).collect();
    result.columns.push(aggregate.of(&aggregated, &groups)?);
    table::take_rows(&Frame::new(result.rows, result.columns)?, &keys::sort_permutation(result.rows, &order))
}

impl Aggregate {
    fn name(self) -> &'static str {
        match self {
            Self::Count => "Count",
            Self::Sum => "Sum",
            Self::Min => "Min",
            Self::Max => "Max",
            Self::Avg => "Avg",
        }
    }

    /// A cell for each group, under a label such as `SUM(price)`.
    pub(super) fn of(self, Column { label, cells: column }: &Column, groups: &Groups) -> Outcome<Column> {
        let element = column.ty.element;
        let cells = match self {
            Self::Count => cells::from_positions(ValueType::UI64, &groups.sizes())?,
            Self::Min | Self::Max => cells::take_rows(column, &extreme_rows(column, groups, self == Self::Min))?,
            _ if element == ValueType::Text => {
                return Err(format!("the column `{label}` holds strings, which cannot be added up").into());
            }
            Self::Sum => cells::from_words(element.arithmetic(), sums(column, groups).into_iter())?,
            Self::Avg => {
                let sums = sums(&cells::cast(column, ValueType::F64)?, groups).into_iter().zip(groups.sizes());
                cells::from_words(
                    element.floating(),
                    sums.map(|(sum, size)| (word::float(sum) / size as f64).to_bits()),
                )?
            }
        };
        Ok(Column { label: format!("{}({label})", self.name().to_uppercase()).into(), cells })
    }
}

/// Taken in 64 bits, so that a long sum of `f32` does not stagnate.
fn sums(column: &Matrix, groups: &Groups) -> Vec<Word> {
    let mut sums = vec![0; groups.count()];
    let terms = groups.of_row.iter().zip(cells::words(column, 0));
    if column.ty.element.is_float() {
        terms.for_each(|(&group, term)| sums[group] = (word::float(sums[group]) + word::float(term)).to_bits());
    } else {
        terms.for_each(|(&group, term)| sums[group] = term.wrapping_add(sums[group]));
    }
    sums
}

/// For each group, the row of its least or greatest cell, or of a NaN.
fn extreme_rows(column: &Matrix, groups: &Groups, least: bool) -> Vec<usize> {
    let mut keys = keys::ordering(column, 0);
    if least {
        let has_nan = column.ty.element.is_float();
        keys.iter_mut().filter(|key| !has_nan || **key != keys::NAN).for_each(|key| *key = !*key);
    }
    let mut best = groups.first_rows.clone();
    for (row, &group) in groups.of_row.iter().enumerate() {
        if keys[row] > keys[best[group]] {
            best[group] = row;
        }
    }
    best
}
