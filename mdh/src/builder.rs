//! The one way to put a stage together: operands are added as its scalar function reads them.

use std::ops::{Deref, DerefMut};

use cranelift_entity::EntityRef;

use crate::{Combine, FunctionBuilder, NodeId, Operand, ScalarType, Size, Stage};

/// It is also the builder of the scalar function.
#[derive(Default)]
pub struct StageBuilder {
    function: FunctionBuilder,
    operands: Vec<Operand>,
    arguments: Vec<NodeId>,
}

impl StageBuilder {
    /// Equal operands share an argument.
    pub fn read(&mut self, operand: Operand, ty: ScalarType) -> NodeId {
        let position = self.position(&operand).unwrap_or_else(|| {
            self.operands.push(operand);
            self.arguments.push(self.function.argument(ty));
            self.operands.len() - 1
        });
        self.arguments[position]
    }

    /// The results of the scalar function of `stage`, on all its operands and with its checks.
    pub fn apply(&mut self, stage: &Stage) -> Vec<NodeId> {
        let operands = stage.operands.iter().zip(stage.function.argument_types());
        let arguments = Vec::from_iter(operands.map(|(operand, &ty)| self.read(operand.clone(), ty)));
        self.call(&stage.function, &arguments)
    }

    pub fn position(&self, operand: &Operand) -> Option<usize> {
        self.operands.iter().position(|known| known == operand)
    }

    /// Computes one node of `stage`, from only the operands that it needs. The first node of `cut` is replaced by the second.
    pub fn copy(&mut self, stage: &Stage, node: NodeId, cut: Option<(NodeId, NodeId)>) -> NodeId {
        let function = &stage.function;
        let mut given = vec![None; function.nodes().len()];
        for (id, operand) in function.arguments_behind(node, cut.map(|(old, _)| old)) {
            given[id.index()] = Some(self.read(stage.operands[operand].clone(), function.ty(id)));
        }
        cut.inspect(|&(old, new)| given[old.index()] = Some(new));
        self.copy_nodes(function, |id| given[id.index()])[node.index()].expect("its operands are given")
    }

    /// A stage that drops all its results, until it is given outputs.
    pub fn finish(self, dimensions: impl IntoIterator<Item = (Size, Combine)>, results: &[NodeId]) -> Stage {
        let ((extents, combine), outputs) = (dimensions.into_iter().unzip(), vec![None; results.len()]);
        let function = self.function.finish(results);
        Stage { extents, operands: self.operands, function, combine, outputs, grouping: None }
    }

    /// A stage with the dimensions, outputs and grouping of `model`.
    pub fn finish_like(self, model: Stage, results: &[NodeId]) -> Stage {
        Stage { operands: self.operands, function: self.function.finish(results), ..model }
    }
}

impl Deref for StageBuilder {
    type Target = FunctionBuilder;

    fn deref(&self) -> &FunctionBuilder {
        &self.function
    }
}

impl DerefMut for StageBuilder {
    fn deref_mut(&mut self) -> &mut FunctionBuilder {
        &mut self.function
    }
}
