//! Map fission: a part of a scalar function becomes a stage of its own.

use mdh::{Combine, Function, Kernel, Node, NodeId, Operand, Stage, StageBuilder};

use super::temporary;

/// A stage that combines becomes a map and a plain fold. A map is cut below its last operation, at the largest operand.
pub(super) fn split(kernel: &mut Kernel, stage: &Stage) -> Result<[Stage; 2], &'static str> {
    let (function, n) = (&stage.function, stage.dimensions());
    let is_computed = |node: &NodeId| !matches!(function.node(*node), Node::Argument(_) | Node::Constant(_));
    let (all, map) = (Vec::from_iter(0..n), Stage { combine: vec![Combine::Concat; n], ..stage.clone() });
    if stage.combine != map.combine {
        if !function.results().iter().any(is_computed) {
            return Err("it only combines its operands");
        }
        let types = function.result_types();
        let terms =
            types.iter().map(|&ty| temporary(kernel, ty, &stage.extents, &all)).collect::<Result<Vec<_>, _>>()?;
        let fold = Stage {
            operands: terms.iter().cloned().map(Operand::Read).collect(),
            function: Function::identity(&types),
            ..stage.clone()
        };
        return Ok([Stage { outputs: terms.into_iter().map(Some).collect(), ..map }, fold]);
    }
    if stage.can_fail() {
        return Err("it can fail, and its checks would have to be divided");
    }
    let below = function.results().iter().flat_map(|&result| function.node(result).operands()).filter(is_computed);
    let cut = below.max_by_key(|&node| function.nodes_behind(node, None).len()).ok_or("it is a single operation")?;
    let between = temporary(kernel, function.ty(cut), &stage.extents, &all)?;
    let (mut first, mut second) = (StageBuilder::default(), StageBuilder::default());
    let (written, read) = (first.copy(stage, cut, None), second.read(Operand::Read(between.clone()), function.ty(cut)));
    let results: Vec<_> =
        function.results().iter().map(|&result| second.copy(stage, result, Some((cut, read)))).collect();
    Ok([
        first.finish_like(Stage { outputs: vec![Some(between)], ..map.clone() }, &[written]),
        second.finish_like(map, &results),
    ])
}
