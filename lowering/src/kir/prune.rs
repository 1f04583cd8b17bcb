//! Removes values that nothing uses, such as a product that was then fused into a sum.

use std::collections::HashSet;

use super::{Block, Statement, Value};

/// Uses follow definitions, so one pass from the end finds them all.
pub(super) fn prune(block: &mut Block, used: &mut HashSet<Value>) {
    used.extend(&block.yields);
    let mut kept = Vec::new();
    for mut statement in std::mem::take(&mut block.statements).into_iter().rev() {
        match &mut statement {
            Statement::Let(value, _) if !used.contains(value) => continue,
            Statement::Let(_, op) => used.extend(op.operands_mut().into_iter().map(|operand| *operand)),
            Statement::Store { to, value, mask } => {
                used.extend(to.values_mut().chain(mask).chain([value]).map(|it| *it))
            }
            Statement::Stream { to, value, .. } => used.extend([to.index, *value]),
            Statement::Prefetch(address) => used.extend([address.index]),
            Statement::For { count, initial, body, .. } => {
                prune(body, used);
                used.extend(initial.iter().chain([&*count]));
            }
            Statement::If { condition, then, otherwise, .. } => {
                prune(then, used);
                prune(otherwise, used);
                used.insert(*condition);
            }
            Statement::Fail { when, .. } => used.extend([*when]),
            Statement::Jump { when, arguments, .. } => used.extend(when.iter().chain(&*arguments)),
            Statement::Copy { to, from, mask, .. } => used.extend([to.index, from.index].into_iter().chain(*mask)),
            Statement::Barrier | Statement::CommitCopies | Statement::AwaitCopies(_) => {}
        }
        kept.push(statement);
    }
    block.statements.extend(kept.into_iter().rev());
}
