//! The rewrites that need no data. The order of joins is left to the executor, which can count rows.

mod pruning;
mod pushdown;

use crate::Query;

impl Query {
    #[must_use]
    pub fn optimized(self) -> Self {
        let mut relation = pushdown::push(self.relation, Vec::new());
        let mut needed = pruning::Needed::default();
        needed.add(self.outputs.iter().map(|output| &output.value));
        pruning::prune(&mut relation, &mut needed, true);
        Self { relation, ..self }
    }
}
