//! From a block and the types of its inputs to the steps that compute its outputs.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use cranelift_entity::EntityRef;
use ir::{
    Block, Builtin, Fault, Graph, KernelCall, KernelInput, MatrixType, Observed, Plan, ScalarCall, Span, Step, Term,
    Text, TextCall, Type, ValueId, ValueType,
};
use mdh::graph::{Node, NodeId};
use mdh::{BufferId, FunctionBuilder, Outside, Producer, Role, Scalar};

use crate::expression::{Expr, Expressions, Results};
use crate::fusion::{Group, Joining};
use crate::kernel::{Pipeline, pipeline, with_own_checks};
use crate::placement::Placed;
use crate::sparse::Sparse;
use crate::{Optimization, Options, ShapeHistory, algebra, fusion, sparse};

/// Fewer would mostly stay in a cache.
const CELLS_TO_NARROW: usize = 1 << 22;

/// Is told of each algebraic rule that is applied: where, its name, and the expression before and after.
pub type Observer<'a> = &'a mut dyn FnMut(Span, &str, [&dyn std::fmt::Display; 2]);

/// `observed` describes the block's inputs, and `history` belongs to this block. Shapes that do not fit are a fault.
/// What no output needs is not computed.
pub fn normalize(
    block: &Block,
    observed: &[Observed],
    history: &mut ShapeHistory,
    options: Options,
    observer: Observer,
) -> Result<Plan, Fault> {
    let has = |optimization| options.optimizations.has(optimization);
    let mut expressions = Expressions::default();
    expressions.shares = has(Optimization::Subexpressions);
    expressions.may_speculate = block.may_speculate;
    let values = expand(&expressions, block, observed, options, observer)?;
    let speculates = expressions.speculates.get();
    let (terms, (mut graph, mut results, mostly_zero)) =
        (values.iter().copied().collect::<HashMap<_, _>>(), expressions.finish());
    let outputs: Vec<_> = block.outputs.iter().map(|value| terms[value]).collect();
    let invariants: Vec<_> =
        block.inputs.iter().filter(|input| input.is_invariant).map(|input| terms[&input.value].buffer).collect();
    let invariants = (has(Optimization::Invariants) && !invariants.is_empty()).then_some(&invariants[..]);
    if has(Optimization::Compression) {
        narrow_comparisons(&mut graph, &mut results, &outputs);
    }
    let exported = outputs.iter().map(|term| graph.codes_of(term.buffer).map_or(term.buffer, |(codes, _)| codes));
    let placed = Placed::new(&graph, &results, exported, invariants, options.optimizations);

    let mut sparse = Sparse::among(block, observed);
    let mut twins: Vec<_> = mostly_zero.iter().filter_map(|it| Some((it.dense, it.twin?, it.is_invariant))).collect();
    twins.sort_by_key(|&(.., is_invariant)| !is_invariant);
    let mut varying = history.varying(terms.values().flat_map(|term| term.shape()).chain(extents(&graph)).collect());
    varying.retain(|_| sparse.is_empty() && twins.is_empty());
    let mut planner = Planner {
        placed: &placed,
        results: &results,
        homes: HashMap::new(),
        next_slot: block.first_spare.index(),
        varying,
        may_bind: twins.is_empty(),
        has_sweeps: options.purpose != crate::Purpose::OneKernel,
    };
    for &(value, term) in &values {
        let is_opaque = graph.producer(term.buffer).is_some_and(|node| graph.stage(node).is_none());
        if graph.buffers[term.buffer].role == Role::Input || is_opaque || results[term.buffer] == Some(term.ty) {
            planner.homes.entry(term.buffer).or_insert((value, term.ty));
        }
    }
    let (once, rest): (Vec<_>, Vec<_>) =
        fusion::groups(&placed, if has(Optimization::Fusion) { Joining::Large } else { Joining::None })
            .into_iter()
            .partition(|group| placed.is_once[group.stages[0]]);
    let mut steps = Vec::new();
    for &(dense, twin, _) in &twins {
        let result = planner.spare_slot();
        planner.homes.insert(twin.buffer, (result, twin.ty));
        sparse.insert(result, Sparse { ty: twin.ty.as_matrix(), pattern: (result, false), holds_ones: false });
        steps.push(Step::Compress { source: planner.homes[&dense.buffer].0, result });
    }
    let lasting = twins.iter().filter(|&&(.., is_invariant)| is_invariant).count();
    steps.splice(lasting..lasting, Vec::from_iter(once.iter().map(|group| planner.step(group))));
    steps.extend(rest.iter().map(|group| planner.step(group)));
    sparse::rewrite(&mut steps, sparse, options);
    for (&result, &term) in block.outputs.iter().zip(&outputs) {
        if let Some((codes, encoding)) = graph.codes_of(term.buffer) {
            steps.push(Step::Encoded { source: planner.homes[&codes].0, result, ty: term.ty, encoding });
            continue;
        }
        let source = match graph.known(term) {
            Some(value) => {
                steps.push(constant(value, result, term));
                (result, term.as_scalar().ty)
            }
            None => planner.homes[&term.buffer],
        };
        if source != (result, term.ty) {
            steps.push(Step::View { source: source.0, result, ty: term.ty });
        }
    }
    let is_matrix = |value: ValueId| terms.get(&value).is_none_or(|term| !matches!(term.ty, Type::Scalar(_)));
    let rest = steps.split_off(lasting + once.len());
    Ok(with_releases(steps, rest, block, planner.next_slot, speculates, is_matrix))
}

/// A large comparison that outlives its block is kept as bytes. A column is spared, as it is mostly a filter for the library.
fn narrow_comparisons(graph: &mut Graph, results: &mut Results, outputs: &[Term]) {
    for Term { buffer, .. } in outputs {
        let ([rows, columns], mut readers) = (graph.term(*buffer).shape(), graph.nodes.keys());
        let is_plain = |read: &mdh::Access| read.outside == Outside::Never && read.affine_positions().is_some();
        let converts = |node| {
            !graph.inputs(node).contains(buffer)
                || graph.stage(node).is_some_and(|stage| stage.grouping.is_none() && stage.reads().all(is_plain))
        };
        let gains =
            rows.min(columns) > 1 && rows * columns >= CELLS_TO_NARROW && graph.buffers[*buffer].ty.bytes() >= 4;
        if gains && !graph.has_sparse_inputs() && readers.all(converts) {
            let narrowed = graph.producer(*buffer).and_then(|node| graph.compare_into_bytes(node));
            results[*buffer] = narrowed.or(results[*buffer]);
        }
    }
}

/// Of all stages, and of the axes of all buffers.
fn extents(graph: &Graph) -> impl Iterator<Item = usize> {
    let dimensions = graph.nodes.keys().filter_map(|node| graph.stage(node)).flat_map(|stage| &stage.extents);
    dimensions.chain(graph.buffers.values().flat_map(|buffer| &buffer.shape)).map(|size| size.evaluate(&[]) as usize)
}

/// What each value of the block is once it has been rewritten, in the order of their definitions.
fn expand<'a>(
    expressions: &'a Expressions,
    block: &Block,
    observed: &[Observed],
    options: Options<'a>,
    observer: Observer,
) -> Result<Vec<(ValueId, Term)>, Fault> {
    let mut uses = HashMap::<ValueId, usize>::new();
    block
        .operations
        .iter()
        .flat_map(|operation| &operation.operands)
        .chain(&block.outputs)
        .for_each(|&value| *uses.entry(value).or_default() += 1);
    let (mut named, mut terms, expander) = (HashMap::new(), Vec::new(), Expander::new(expressions, options));
    let mut name = |named: &mut HashMap<_, _>, value: ValueId, expression| {
        Expr::name(expression, value, uses.get(&value).copied().unwrap_or(0));
        terms.push((value, expression.term()));
        named.insert(value, expression);
    };
    block
        .inputs
        .iter()
        .zip(observed)
        .for_each(|(input, &seen)| name(&mut named, input.value, expressions.input(seen, input.is_invariant)));
    for operation in block.operations {
        if operation.results.iter().any(|result| named.contains_key(result)) {
            continue;
        }
        let given: Vec<Expr> = operation.operands.iter().map(|operand| named[operand]).collect();
        let builtin = operation.builtin().expect("a block is made of calls");
        for (&value, result) in
            operation.results.iter().zip(expander.call(builtin, &given, operation.span, observer)?)
        {
            name(&mut named, value, result);
        }
    }
    Ok(terms)
}

/// Expands calls into expressions, and rewrites those.
pub(crate) struct Expander<'a> {
    expressions: &'a Expressions,
    options: Options<'a>,
    rules: OnceCell<elevate::Strategy<'a, Expr<'a>>>,
}

impl<'a> Expander<'a> {
    pub fn new(expressions: &'a Expressions, options: Options<'a>) -> Self {
        Self { expressions, options, rules: OnceCell::new() }
    }

    pub fn constant(&self, ty: ValueType, value: Scalar) -> Expr<'a> {
        self.expressions.input(Observed::new(Type::Scalar(ty), Some(value)), true)
    }

    pub fn call(
        &self,
        builtin: &'static Builtin,
        given: &[Expr<'a>],
        span: Span,
        observer: Observer,
    ) -> Result<Vec<Expr<'a>>, Fault> {
        let settled = |&operand: &Expr<'a>| match operand.known().filter(|_| operand.element() == ValueType::Literal) {
            Some(literal) => {
                let value = builtin.settle_literal(literal, given.iter().map(|other| other.term().ty));
                operand.constant(ValueType::Number(value.ty()), value)
            }
            None => operand,
        };
        let operands: Vec<_> = given.iter().map(settled).collect();
        self.expressions.applications.set(0);
        let mut results = self.expressions.call(builtin, &operands, span)?;
        for result in results.iter_mut().filter(|_| !operands.iter().all(|operand| operand.is_scalar())) {
            match self.rules.get_or_init(|| algebra::strategy(self.options)).apply(&result.stored_matrix()) {
                Ok((rewritten, trace)) => {
                    trace.iter().for_each(|step| observer(span, &step.rule, [&step.before, &step.after]));
                    *result = result.replaced_by(rewritten);
                }
                Err(failure) if self.options.algebra.is_some() && !matches!(failure, elevate::Failure::Refused(_)) => {
                    return Err(Fault::new(span, format!("the strategy's `algebra` fails here: {failure}")));
                }
                Err(_) => {}
            }
        }
        self.expressions.refutation.get().cloned().map_or(Ok(results), Err)
    }
}

struct Planner<'a> {
    placed: &'a Placed<'a>,
    results: &'a Results,
    /// The slot that holds a buffer's cells, and the type that they have there.
    homes: HashMap<BufferId, (ValueId, Type)>,
    next_slot: usize,
    varying: BTreeSet<usize>,
    /// Not if its kernels are yet to be rewritten for sparse inputs.
    may_bind: bool,
    /// Whether the stages of each kernel will run a tile of rows at a time.
    has_sweeps: bool,
}

impl Planner<'_> {
    fn step(&mut self, group: &Group) -> Step {
        let node = group.stages[0];
        if let Node::Opaque { operation: ir::Opaque::Text(Text { op, operands }), outputs, .. } =
            &self.placed.graph.nodes[node]
        {
            let operands = operands.iter().map(|term| (self.input(term.buffer), term.ty)).collect();
            return Step::Text(TextCall {
                op: *op,
                operands,
                result: self.homes[&outputs[0]],
                consumes: false,
                span: self.placed.graph.origins[node].span,
            });
        }
        match group.stages[..] {
            [_] if self.placed.stage(node).is_some_and(|stage| stage.dimensions() == 0) => {
                Step::Scalar(self.scalar_call(node))
            }
            _ => Step::Kernel(self.kernel_call(group)),
        }
    }

    fn input(&self, buffer: BufferId) -> KernelInput {
        match (self.placed.graph.scalar_in(buffer), self.placed.graph.part_of(buffer)) {
            (Some(value), _) => KernelInput::Scalar(value),
            (_, Some((input, number))) => KernelInput::Part(self.homes[&input].0, number),
            _ => KernelInput::Value(self.homes[&buffer].0),
        }
    }

    fn spare_slot(&mut self) -> ValueId {
        self.next_slot += 1;
        ValueId::new(self.next_slot - 1)
    }

    /// A result that is no value of the script gets a spare slot.
    fn home(&mut self, buffer: BufferId) -> (ValueId, Type) {
        if let Some(&home) = self.homes.get(&buffer) {
            return home;
        }
        let (graph, term) = (self.placed.graph, self.placed.graph.term(buffer));
        let element = ValueType::Number(graph.buffers[buffer].ty);
        let own = match graph.producer(buffer).and_then(|node| graph.stage(node)) {
            Some(stage) if stage.dimensions() == 0 => Type::Scalar(element),
            _ => Type::Matrix(MatrixType::dense(element, term.shape())),
        };
        let home = (self.spare_slot(), self.results[buffer].unwrap_or(own));
        *self.homes.entry(buffer).or_insert(home)
    }

    fn scalar_call(&mut self, node: NodeId) -> ScalarCall {
        let (graph, stage) = (self.placed.graph, self.placed.stage(node).expect("it is no opaque node"));
        let known = |read: &mdh::Access| graph.scalar_in(read.buffer).map_or(Producer::Memory, Producer::Constant);
        let mut stages = vec![stage.composed(&graph.buffers, &known)];
        let (checks, (value, ty)) = (with_own_checks(self.placed, &mut stages), self.home(graph.outputs(node)[0]));
        let stage = stages.remove(0);
        let arguments = stage.reads().map(|read| self.homes[&graph.base(read.buffer)].0).collect();
        ScalarCall { arguments, function: stage.function, result: (value, ty.as_matrix().element), checks }
    }

    fn kernel_call(&mut self, group: &Group) -> KernelCall {
        let spans = group.stages.iter().map(|&stage| self.placed.graph.origins[stage].span).collect();
        let pipeline = pipeline(self.placed, group, &self.varying, self.has_sweeps);
        let (sizes, Pipeline { mut kernel, inputs, outputs, checks, .. }) = (pipeline.sizes_at(&[]), pipeline);
        let packed =
            kernel.inputs().zip(&inputs).filter(|(_, buffer)| self.may_bind && self.placed.graph.is_packed(**buffer));
        kernel.bound =
            packed.filter(|((_, input), _)| input.span().constant().is_some()).map(|((id, _), _)| id).collect();
        let inputs = inputs.into_iter().map(|buffer| self.input(buffer)).collect();
        let outputs = outputs.into_iter().map(|buffer| self.home(buffer)).collect();
        KernelCall {
            kernel,
            sizes,
            inputs,
            outputs,
            walks: Vec::new(),
            counts: Vec::new(),
            pattern: None,
            checks,
            spans,
        }
    }
}

fn constant(value: Scalar, result: ValueId, term: Term) -> Step {
    let mut builder = FunctionBuilder::default();
    let node = builder.constant(value);
    let function = builder.finish(&[node]);
    Step::Scalar(ScalarCall { function, arguments: Vec::new(), result: (result, term.element()), checks: Vec::new() })
}

/// Releases each matrix that does not outlive the block, right after the last step that reads it.
/// A plan that speculates holds on to its inputs until its end.
fn with_releases(
    once: Vec<Step>,
    steps: Vec<Step>,
    block: &Block,
    slots: usize,
    speculates: bool,
    is_matrix: impl Fn(ValueId) -> bool,
) -> Plan {
    let survivors = block.inputs.iter().filter(|input| speculates || !input.last_use).map(|input| input.value);
    let mut needed: HashSet<_> = survivors.chain(block.outputs.iter().copied()).collect();
    let release = |steps: Vec<Step>, unread: &[ir::BlockInput], needed: &mut HashSet<ValueId>| {
        let release = |value: ValueId, needed: &mut HashSet<_>| {
            (needed.insert(value) && is_matrix(value)).then_some(Step::Release(value))
        };
        let mut reversed = Vec::new();
        for mut step in steps.into_iter().rev() {
            if let Step::Text(TextCall { operands, consumes, .. }) = &mut step {
                *consumes = matches!(operands[0].0, KernelInput::Value(first) if !needed.contains(&first));
            }
            reversed.extend(step.reads().into_iter().filter_map(|value| release(value, needed)));
            reversed.push(step);
        }
        reversed.extend(unread.iter().filter_map(|input| release(input.value, needed)));
        reversed.reverse();
        reversed
    };
    let mut steps = release(steps, &block.inputs, &mut needed);
    let held = block.inputs.iter().filter(|input| speculates && input.last_use && is_matrix(input.value));
    steps.extend(held.map(|input| Step::Release(input.value)));
    let kept = once.iter().flat_map(Step::results).filter(|result| needed.contains(result)).collect();
    Plan { once: release(once, &[], &mut needed), kept, steps, slots, speculates }
}
