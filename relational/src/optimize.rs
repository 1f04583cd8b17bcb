//! The rewrites that need no data. The order of joins is left to the executor, which can count rows.

mod pruning;
mod pushdown;

use crate::Query;

impl Query {
    #[must_use]
    pub fn optimized(self) -> Self {
        let mut relation = pushdown::push(self.relation, Vec::new());
        let mut needed =
            self.outputs.iter().flat_map(|output| output.value.columns()).map(|column| column.id).collect();
        pruning::prune(&mut relation, &mut needed, true);
        Self { relation, ..self }
    }
}
