//! Rewrites of what a kernel computes in which stages, which no schedule can express.

mod fission;
mod separation;

use std::borrow::Cow;
use std::fmt;

use cranelift_entity::EntityRef;
use mdh::{Access, Buffer, Function, FunctionBuilder, Kernel, Node, NodeId, Operand, Role, ScalarType, Size, Stage};
use serde::{Deserialize, Serialize};

use crate::Refusal;

const MAX_REWRITES: usize = 16;
const MAX_TEMPORARY_CELLS: i64 = 1 << 30;

/// Each makes two stages of the kernel's stage with that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rewrite {
    Fission(usize),
    Separate(usize),
}

pub(crate) fn rewritten<'a>(kernel: &'a Kernel, rewrites: &[Rewrite]) -> Result<Cow<'a, Kernel>, Refusal> {
    if rewrites.len() > MAX_REWRITES {
        return Err(Refusal(format!("a kernel may be rewritten at most {MAX_REWRITES} times")));
    }
    let mut kernel = Cow::Borrowed(kernel);
    for rewrite in rewrites {
        let (Rewrite::Fission(number) | Rewrite::Separate(number)) = *rewrite;
        let stage = kernel.stages.get(number).cloned().ok_or_else(|| Refusal(format!("it has no stage {number}")))?;
        let parts = match rewrite {
            _ if stage.grouping.is_some() => Err("it runs over groups"),
            Rewrite::Fission(_) => fission::split(kernel.to_mut(), &stage),
            Rewrite::Separate(_) => separation::split(kernel.to_mut(), &stage),
        };
        kernel.to_mut().stages.splice(number..=number, parts.map_err(|why| Refusal(why.into()))?);
    }
    Ok(kernel)
}

/// A cell for each index of `dims`.
fn temporary(kernel: &mut Kernel, ty: ScalarType, extents: &[Size], dims: &[usize]) -> Result<Access, &'static str> {
    let shape: Vec<_> = dims.iter().map(|&dim| extents[dim].clone()).collect();
    if shape.iter().filter_map(Size::constant).fold(1, i64::saturating_mul) > MAX_TEMPORARY_CELLS {
        return Err("what would pass between its parts has more than 2^30 cells");
    }
    let buffer =
        kernel.buffers.push(Buffer::dense(format!("pass{}", kernel.buffers.len()), ty, shape, Role::Temporary));
    Ok(Access::of_dims(buffer, extents.len(), dims))
}

/// Builds the scalar function of a part of a stage, with only the operands that it needs.
#[derive(Default)]
struct Part {
    builder: FunctionBuilder,
    operands: Vec<Operand>,
    arguments: Vec<NodeId>,
}

impl Part {
    fn read(&mut self, operand: Operand, ty: ScalarType) -> NodeId {
        let position = self.operands.iter().position(|known| *known == operand).unwrap_or_else(|| {
            self.operands.push(operand);
            self.arguments.push(self.builder.argument(ty));
            self.operands.len() - 1
        });
        self.arguments[position]
    }

    /// Computes a node of `stage`, except that the node `cut` has the value that comes with it.
    fn copy(&mut self, stage: &Stage, node: NodeId, cut: Option<(NodeId, NodeId)>) -> NodeId {
        let function = &stage.function;
        let mut given = vec![None; function.nodes().len()];
        for (id, operand) in operands_behind(function, node, cut.map(|(old, _)| old)) {
            given[id.index()] = Some(self.read(stage.operands[operand].clone(), function.ty(id)));
        }
        cut.inspect(|&(old, new)| given[old.index()] = Some(new));
        self.builder.copy_nodes(function, |id| given[id.index()])[node.index()].expect("its operands are given")
    }

    fn finish(self, results: &[NodeId], rest: Stage) -> Stage {
        Stage { operands: self.operands, function: self.builder.finish(results), ..rest }
    }
}

/// The nodes that `root` is computed from, itself included, short of `cut`.
fn nodes_behind(function: &Function, root: NodeId, cut: Option<NodeId>) -> Vec<NodeId> {
    let mut is_needed = vec![false; function.nodes().len()];
    is_needed[root.index()] = true;
    for id in (0..=root.index()).rev().map(NodeId::new) {
        is_needed[id.index()] &= Some(id) != cut;
        if is_needed[id.index()] {
            function.node(id).operands().iter().for_each(|operand| is_needed[operand.index()] = true);
        }
    }
    (0..=root.index()).filter(|&index| is_needed[index]).map(NodeId::new).collect()
}

/// Those among them that are arguments, each with its position.
fn operands_behind(function: &Function, root: NodeId, cut: Option<NodeId>) -> Vec<(NodeId, usize)> {
    let position = |id| if let Node::Argument(position) = function.node(id) { Some((id, position)) } else { None };
    nodes_behind(function, root, cut).into_iter().filter_map(position).collect()
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fission(stage) => write!(f, "fission({stage})"),
            Self::Separate(stage) => write!(f, "separate({stage})"),
        }
    }
}
