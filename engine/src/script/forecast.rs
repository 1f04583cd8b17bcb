//! The large kernels that a script is going to need, found from the types of its values before it runs.
//!
//! It plans the blocks that every run reaches, each for its first iteration. A wrong forecast only wastes some compiling.

use std::collections::HashMap;

use evaluator::Evaluator;
use ir::infer::Inference;
use ir::{Block, Observed, Operation, OperationKind, Program, Region, Step, Type, ValueId};
use mdh::Kernel;

use super::TUNABLE_POINTS;

const MOST_BLOCKS: usize = 256;
/// Of a loop whose bounds are not known.
const ASSUMED_ITERATIONS: u64 = 10;

pub struct Expected {
    pub kernel: Kernel,
    pub sizes: Vec<i64>,
    /// Of all calls; see [`Evaluator::work`].
    pub work: u64,
    pub calls: u64,
}

struct Forecast<'a> {
    program: &'a Program,
    inference: &'a Inference,
    options: optimizer::Options<'a>,
    /// By their first operations.
    blocks: HashMap<*const Operation, Block<'a>>,
    /// With the layouts and the sparsity that inference leaves out.
    types: HashMap<ValueId, Type>,
    /// The sparse matrices whose entries seem to be 1.
    ones: Vec<ValueId>,
    planned: usize,
    expected: Vec<Expected>,
}

/// In the order of their first calls.
pub fn forecast(program: &Program, inference: &Inference, options: optimizer::Options) -> Vec<Expected> {
    let sparse = |operation: &Operation| {
        let path = inference.fact(*operation.operands.first()?).text().filter(|_| operation.calls(&["readMatrix"]))?;
        Some((operation.results[0], formats::stated_sparse(path.as_ref().as_ref())?))
    };
    let sparse: Vec<_> = program.body.operations.iter().filter_map(sparse).collect();
    let types: HashMap<_, _> = sparse.iter().map(|&(value, (ty, _))| (value, Type::Matrix(ty))).collect();
    let ones = sparse.iter().filter(|(_, (_, holds_ones))| *holds_ones).map(|&(value, _)| value).collect();
    let is_large = |value| {
        inference.fact(value).as_matrix().is_some_and(|it| (it.shape[0] * it.shape[1]) as u64 >= TUNABLE_POINTS)
    };
    if types.is_empty() && !program.values.keys().any(is_large) {
        return Vec::new();
    }
    let blocks = runtime::blocks(program).into_iter().map(|block| (block.operations.as_ptr(), block)).collect();
    let mut forecast = Forecast { program, inference, options, blocks, types, ones, planned: 0, expected: Vec::new() };
    forecast.region(&program.body, 1);
    forecast.expected
}

impl Forecast<'_> {
    fn region(&mut self, region: &Region, runs: u64) {
        for operation in &region.operations {
            if let Some(block) = self.blocks.remove(&std::ptr::from_ref(operation)) {
                self.block(&block, runs);
            }
            let (OperationKind::For { body, .. } | OperationKind::While { body, .. }) = &operation.kind else {
                continue;
            };
            let (bounds, initial) = operation.bounds_and_state();
            let bounds: Option<Vec<_>> = bounds.iter().map(|&bound| self.number(bound)).collect();
            let counted = bounds.filter(|bounds| !bounds.is_empty()).and_then(|it| ir::iterations(&it).ok());
            self.hand_on(&body.parameters[body.parameters.len() - initial.len()..], initial);
            self.region(body, runs.saturating_mul(counted.map_or(ASSUMED_ITERATIONS, |(.., count)| count)));
            self.hand_on(&operation.results, &body.yields);
        }
    }

    fn hand_on(&mut self, targets: &[ValueId], sources: &[ValueId]) {
        let known: Vec<_> =
            targets.iter().zip(sources).filter_map(|(&target, &source)| Some((target, self.ty(source)?))).collect();
        self.types.extend(known);
    }

    fn ty(&self, value: ValueId) -> Option<Type> {
        let constant = self.program.number(value).map(|(ty, _)| Type::Scalar(ty));
        constant.or_else(|| self.types.get(&value).copied()).or_else(|| self.inference.fact(value).ty())
    }

    fn number(&self, value: ValueId) -> Option<mdh::Scalar> {
        self.program.number(value).map(|(_, number)| number).or_else(|| self.inference.fact(value).number())
    }

    fn block(&mut self, block: &Block, runs: u64) -> Option<()> {
        let types: Vec<_> = block.inputs.iter().map(|input| self.ty(input.value)).collect::<Option<_>>()?;
        let has_sparse = types.iter().any(|ty| ty.as_matrix().entries.is_some());
        let observe = |(input, ty): (&ir::BlockInput, Type)| {
            let value = self.number(input.value).filter(|_| input.known || has_sparse);
            let value = value.or(self.ones.contains(&input.value).then(|| ty.as_matrix().element.storage().of(1)));
            (value.is_some() || !input.known).then_some(Observed::new(ty, value))
        };
        let observed: Vec<_> = block.inputs.iter().zip(types).map(observe).collect::<Option<_>>()?;
        self.planned += 1;
        (self.planned <= MOST_BLOCKS).then_some(())?;
        let plan =
            optimizer::normalize(block, &observed, &mut Default::default(), self.options, &mut |_, _, _| {}).ok()?;
        for (step, runs) in
            plan.once.into_iter().map(|step| (step, runs.min(1))).chain(plan.steps.into_iter().map(|step| (step, runs)))
        {
            match step {
                Step::Kernel(call) => {
                    self.types.extend(call.outputs.iter().copied());
                    self.expect(call.kernel, call.sizes, runs);
                }
                Step::Scalar(call) => _ = self.types.insert(call.result.0, Type::Scalar(call.result.1)),
                Step::Text(call) => self.types.extend([call.result]),
                Step::View { result, ty, .. } => _ = self.types.insert(result, ty),
                Step::Encoded { .. } | Step::Compress { .. } | Step::Release(_) => {}
            }
        }
        Some(())
    }

    fn expect(&mut self, kernel: Kernel, sizes: Vec<i64>, runs: u64) {
        if kernel.points(&sizes) < TUNABLE_POINTS || !has_points(&kernel, &sizes) {
            return;
        }
        let work = Evaluator::work(&kernel, &sizes).saturating_mul(runs);
        let is_same =
            |known: &&mut Expected| known.kernel.stages == kernel.stages && known.kernel.buffers == kernel.buffers;
        match self.expected.iter_mut().find(is_same) {
            Some(known) => {
                (known.work, known.calls) = (known.work.saturating_add(work), known.calls.saturating_add(runs))
            }
            None => self.expected.push(Expected { kernel, sizes, work, calls: runs }),
        }
    }
}

/// Otherwise only the evaluator can run it.
pub fn has_points(kernel: &Kernel, sizes: &[i64]) -> bool {
    kernel.stages.iter().all(|stage| stage.points(sizes) > 0)
        && kernel.inputs().all(|(_, buffer)| buffer.cells(sizes) > 0)
}

/// Whether it reads a file as a frame whose queries will be compiled. Their kernels depend on what it holds.
pub fn expects_large_query(program: &Program, inference: &Inference) -> bool {
    const LARGE_BYTES: u64 = 64 << 20;
    let reads = program.body.operations.iter().filter(|operation| operation.calls(&["readFrame"]));
    let mut paths = reads.filter_map(|operation| inference.fact(operation.operands[0]).text());
    paths.any(|path| std::fs::metadata::<&str>(path.as_ref()).is_ok_and(|file| file.len() >= LARGE_BYTES))
}
