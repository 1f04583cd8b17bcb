//! Removes values that nothing uses, such as a product that was then fused into a sum.

use std::collections::HashSet;

use super::{Address, Block, Op, Statement, Value};

/// Uses follow definitions, so one pass from the end finds them all.
pub(super) fn prune(block: &mut Block, used: &mut HashSet<Value>) {
    used.extend(&block.yields);
    let mut kept = Vec::new();
    for mut statement in std::mem::take(&mut block.statements).into_iter().rev() {
        match &mut statement {
            Statement::Let(value, _) if !used.contains(value) => continue,
            Statement::Let(_, op) => used.extend(operands(op)),
            Statement::Store { to, value, mask } => used.extend(accessed(to, *mask).chain([*value])),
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
            Statement::Barrier => {}
        }
        kept.push(statement);
    }
    block.statements.extend(kept.into_iter().rev());
}

fn accessed(address: &Address, mask: Option<Value>) -> impl Iterator<Item = Value> {
    [address.index].into_iter().chain(address.offsets).chain(mask)
}

fn operands(op: &Op) -> Vec<Value> {
    match *op {
        Op::Constant(_) | Op::SizeArgument(_) | Op::Task | Op::Start(_) | Op::Thread => Vec::new(),
        Op::Any(a)
        | Op::Unary(_, a)
        | Op::Convert(a)
        | Op::Bitcast(a)
        | Op::Broadcast(a)
        | Op::FirstLanes(a)
        | Op::Lane(a, _) => {
            vec![a]
        }
        Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Shuffle(a, b, _) | Op::FromThread(a, b) => vec![a, b],
        Op::MultiplyAdd(a, b, c) | Op::Dot(_, a, b, c) | Op::Select(a, b, c) => vec![a, b, c],
        Op::FromLanes(ref lanes) => lanes.clone(),
        Op::Load { ref from, mask } => accessed(from, mask).collect(),
    }
}
