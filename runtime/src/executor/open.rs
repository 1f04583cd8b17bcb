//! One plan for a block whose shapes keep changing, as those of slices with moving bounds do.
//!
//! The extents that change are replaced by *probes*: numbers that occur nowhere else. The block is planned for two sets of
//! them. If the plans differ in nothing but the probes, either serves any extents once those are put in their place.

use std::collections::{HashMap, HashSet};

use ir::ranges::LINES;
use ir::{Block, MatrixType, Observed, Plan, Type, ValueId};

use super::Planner;

/// Smaller numbers are common as offsets.
const LEAST_PROBE: usize = 11;
/// How far an extent may be from its probe. Sizes decide what is fused, and the order of products.
const REACH: usize = 8;

/// The extents that a plan leaves open. Those of its inputs that have always been equal share a probe.
pub struct Open {
    pub probes: Vec<usize>,
    /// For each extent of the plan, the number of its probe.
    uses: Vec<Option<usize>>,
}

fn dense(observed: &Observed) -> Option<MatrixType> {
    let Type::Matrix(matrix) = observed.ty else { return None };
    (matrix.entries.is_none() && observed.non_zeros.is_none() && observed.encoding.is_none()).then_some(matrix)
}

fn reshaped(observed: Observed, change: impl FnMut(usize) -> usize) -> Observed {
    let ty = dense(&observed).map(|matrix| Type::Matrix(MatrixType { shape: matrix.shape.map(change), ..matrix }));
    Observed { ty: ty.unwrap_or(observed.ty), ..observed }
}

/// Whether they differ at most in extents above 1.
pub fn are_alike(a: &[Observed], b: &[Observed]) -> bool {
    a.iter().zip(b).all(|(&a, &b)| reshaped(a, |extent| extent.min(2)) == reshaped(b, |extent| extent.min(2)))
}

impl Open {
    /// `samples` are alike, and describe all inputs of the block. The plan is for shapes near the first, and comes with the
    /// inputs at its probes.
    pub fn plan<P: Planner>(
        block: &Block,
        samples: &[Vec<Observed>],
        planner: &mut P,
    ) -> Option<(Self, Vec<Observed>, Plan<P::Kernel>)> {
        let extents = |sample: &Vec<Observed>| Vec::from_iter(sample.iter().filter_map(dense).flat_map(|it| it.shape));
        let all = Vec::from_iter(samples.iter().map(extents));
        let histories = Vec::from_iter((0..all[0].len()).map(|at| Vec::from_iter(all.iter().map(|it| it[at]))));
        let is_fixed = |history: &Vec<usize>| history.iter().all(|&extent| extent == history[0]);
        let mut taken = HashSet::<_>::from_iter(histories.iter().filter(|it| is_fixed(it)).map(|history| history[0]));
        let mut changing = Vec::from_iter(histories.iter().filter(|it| !is_fixed(it)));
        changing.sort();
        changing.dedup();
        let mut probe = |history: &&Vec<usize>| (history[0].max(LEAST_PROBE)..).find(|&it| taken.insert(it));
        let mut probed = || {
            let probes = changing.iter().map(&mut probe).collect::<Option<Vec<_>>>()?;
            let mut each = histories.iter().map(|it| changing.binary_search(&it).map_or(it[0], |class| probes[class]));
            let inputs = samples[0].iter().map(|&input| reshaped(input, |own| each.next().unwrap_or(own)));
            Some((Vec::from_iter(inputs), probes))
        };
        let ((inputs, probes), (other_inputs, other_probes)) = (probed()?, probed()?);
        suits_any_extents(block, &inputs, &probes).then_some(())?;

        let (mut plan, mut uses) = (planner.plan_open(block, &inputs, &probes)?, Vec::new());
        plan.change_extents(|extent| {
            uses.push(probes.iter().position(|&probe| probe == extent));
            extent
        });
        let open = Self { probes, uses };
        open.put_in(&other_probes, &mut plan);
        let agrees = planner.plan_open(block, &other_inputs, &other_probes)? == plan;
        agrees.then_some((open, inputs, plan))
    }

    /// What stands in the place of each probe, if `observed` fits what the plan has `assumed`.
    pub fn extents(&self, assumed: &[Observed], observed: impl Iterator<Item = Observed>) -> Option<Vec<usize>> {
        let mut extents = vec![0; self.probes.len()];
        for (&then, now) in assumed.iter().zip(observed) {
            let mut actual = now.ty.as_matrix().shape.into_iter();
            let expected = reshaped(then, |own| match (actual.next(), self.probes.iter().position(|&it| it == own)) {
                (Some(actual), Some(class)) if extents[class] == 0 => {
                    extents[class] = actual;
                    actual
                }
                (_, class) => class.map_or(own, |class| extents[class]),
            });
            (expected == now).then_some(())?;
        }
        let is_near =
            |(&extent, &probe): (&usize, &usize)| extent > 1 && extent.max(probe) <= REACH * extent.min(probe);
        extents.iter().zip(&self.probes).all(is_near).then_some(extents)
    }

    pub fn put_in<K>(&self, extents: &[usize], plan: &mut Plan<K>) {
        let mut uses = self.uses.iter();
        plan.change_extents(|own| uses.next().copied().flatten().map_or(own, |class| extents[class]));
    }
}

/// A call that takes an extent as a number, or checks a position against it, could plan alike for two extents and differ for a third.
fn suits_any_extents(block: &Block, inputs: &[Observed], probes: &[usize]) -> bool {
    let open_axes = |input: &Observed| dense(input).map_or([false; 2], |it| it.shape.map(|it| probes.contains(&it)));
    let mut open: HashMap<ValueId, _> =
        block.inputs.iter().map(|it| it.value).zip(inputs.iter().map(open_axes)).collect();
    for operation in block.operations {
        let axes = |value: &ValueId| open.get(value).copied().unwrap_or_default();
        let Some(builtin) = operation.builtin().filter(|_| operation.operands.iter().any(|it| axes(it) != [false; 2]))
        else {
            continue;
        };
        let (first, is_shaped) =
            (axes(&operation.operands[0]), (0..operation.operands.len()).any(|at| builtin.is_shaping(at)));
        let measures = ["nrow", "ncol"].into_iter().position(|name| builtin.name == name);
        let slices = LINES.into_iter().position(|lines| is_shaped && builtin.name == format!("[{lines}]"));
        let result = match (measures, slices) {
            (Some(axis), _) if !first[axis] => [false; 2],
            (_, Some(axis)) if !first[axis] => first,
            _ if is_shaped || operation.is_measure() || builtin.external.is_some() => return false,
            _ => [true; 2],
        };
        open.extend(operation.results.iter().map(|&value| (value, result)));
    }
    true
}
