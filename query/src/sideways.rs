//! Passes the keys of one side of a join to the other, so that rows without a partner are dropped where they are scanned.

use ir::ColumnType;
use relational::{Expr, Op, Relation};

use super::flow::Flow;
use super::index::{Key, is_selective, keys_among};
use super::{Outcome, Runner};

/// Keys are passed to a table that has at least this many times as many rows.
const LEAST_RATIO: f64 = 4.0;

impl Runner<'_> {
    /// `relation`, perhaps without some rows that the `conditions` join to none of `source`. That may be compacted.
    pub(crate) fn informed(
        &mut self,
        mut relation: Relation,
        source: &mut Flow,
        conditions: &[Expr],
    ) -> Outcome<Relation> {
        let rows =
            |table| self.tables.get(&table).map(|(flow, _)| flow.rows).or(self.frames.get(&table).map(|it| it.rows));
        let largest = relation.scanned().filter_map(rows).fold(self.stored_rows(&relation), usize::max);
        let mut keys = keys_among(conditions, &relation.columns(), &source.columns()).0;
        keys.retain(|key @ Key { indexed: own, probed, .. }| {
            let is_exact = !own.ty().is_float() && !own.ty().is_wide_decimal();
            is_exact && !source.may_fail(own) && !probed.may_fail() && (key.is_strict() || !source.may_be_null(own))
        });
        if keys.is_empty()
            || !self.planner.optimizes_queries()
            || source.is_spread()
            || self.estimate(source)? * LEAST_RATIO > largest as f64
        {
            return Ok(relation);
        }
        *source = self.compacted(std::mem::take(source))?;
        for key in keys {
            let test = Expr::new(Op::Among(self.key_sets.len()), vec![key.probed.clone()], ColumnType::Bool);
            let set = self.index(source.clone(), vec![key], largest, true)?;
            self.key_sets.push(set.into());
            relation = relation.restricted(test);
        }
        Ok(relation)
    }

    /// Lowers [`Op::Among`].
    pub(crate) fn among(&mut self, flow: &mut Flow, set: usize, value: &Expr) -> Outcome<Expr> {
        let set = self.key_sets[set].clone();
        if flow.may_fail(value) || !is_selective(&set.numbering, flow, value) {
            return Ok(Expr::truth(true));
        }
        self.explain(|| format!("keep the rows whose {value} is among {} keys", set.numbering.distinct));
        Ok(self.probe_for(flow, &set, std::slice::from_ref(value))?.is_found)
    }
}
