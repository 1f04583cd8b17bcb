//! Sorts. They list positions, and move no cell.

use relational::SortKey;
use values::table::keys::{self, Keys};

use super::flow::Flow;
use super::vector::{POSITION, Position, Vector, tabulate, true_positions};
use super::{Outcome, Runner};

/// Where at most one row in this many is needed, the first key alone rules out the others.
const TOP_SHARE: usize = 16;

impl Runner<'_> {
    /// It may drop all but the `needed` first rows.
    pub(crate) fn sort(&mut self, flow: Flow, criteria: &[SortKey], needed: Option<usize>) -> Outcome<Flow> {
        let mut flow = self.compacted(flow)?;
        if let Some(needed) = needed.filter(|needed| (1..flow.rows / TOP_SHARE).contains(needed) && criteria.len() > 1)
        {
            let first = self.sort_keys(&flow, &criteria[..1])?;
            let last = keys::first_in_order(flow.rows, &first, needed)?[needed - 1];
            let may_be_needed =
                tabulate(ir::ColumnType::Bool, flow.rows, |row| u8::from(keys::compared(&first, row, last).is_le()))?;
            flow = flow.only(&true_positions(&may_be_needed)?)?;
        }
        let columns = self.sort_keys(&flow, criteria)?;
        flow.taken(order(flow.rows, &columns, needed.unwrap_or(flow.rows))?)
    }

    /// Rows compare by these as they do by the `criteria`.
    pub(crate) fn sort_keys(&mut self, flow: &Flow, criteria: &[SortKey]) -> Outcome<Vec<Keys>> {
        let (mut flow, mut columns) = (flow.clone(), Vec::new());
        let values = criteria.iter().map(|key| self.narrowed(&mut flow, &key.value)).collect::<Outcome<Vec<_>>>()?;
        for (SortKey { descends, nulls_first, .. }, vector) in criteria.iter().zip(self.evaluate(&flow, &values)?) {
            columns.extend(keys::sorting(&vector, *descends, *nulls_first)?);
        }
        Ok(keys::packed(columns))
    }
}

/// The positions of the first `count` rows.
pub fn order(rows: usize, columns: &[Keys], count: usize) -> Outcome<Vector> {
    let order = keys::first_in_order(rows, columns, count)?;
    Ok(tabulate(POSITION, order.len(), |at| order[at] as Position)?)
}
