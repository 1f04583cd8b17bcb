//! A block as expressions over its inputs. Each call is expanded into its stages as it is made, which gives its type.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use cranelift_entity::{EntityRef, SecondaryMap};
use ir::builtins::FINITE;
use ir::{Accepts, Builtin, External, Fault, Graph, MatrixType, Observed, Span, Term, Type, ValueId, ValueType};
use mdh::graph::NodeId;
use mdh::{BufferId, Scalar, Stage};

use crate::form::Form;

/// How deep an expression is shown.
const SHOWN_DEPTH: usize = 4;

#[derive(Default)]
pub struct Expressions {
    /// Whether equal calls are one expression.
    pub shares: bool,
    pub may_speculate: bool,
    /// Whether a rule has done so.
    pub speculates: Cell<bool>,
    /// How often a strategy's own rules have been applied to the latest call, and why one of them cannot be used.
    pub applications: Cell<usize>,
    pub refutation: OnceCell<Fault>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    graph: Graph,
    results: Results,
    all: Vec<Data>,
    mostly_zero: Vec<MostlyZero>,
    /// The first result of each call. The others follow it.
    made: HashMap<(usize, Vec<Operand>), (usize, usize)>,
}

/// A dense input with few cells other than 0, and a sparse input that can stand for it.
#[derive(Clone, Copy)]
pub struct MostlyZero {
    pub dense: Term,
    pub non_zeros: usize,
    pub twin: Option<Term>,
    pub is_invariant: bool,
}

/// The type of each buffer that is the result of a call, and not a step towards one.
pub type Results = SecondaryMap<BufferId, Option<Type>>;

#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Constant(ValueType, u64),
    Expression(usize),
}

#[derive(Clone)]
struct Data {
    term: Term,
    /// The stage that its call made for it, unless that has been replaced by others.
    stage: Option<NodeId>,
    /// Of that stage, which stays true of what replaces it.
    form: Option<Rc<Form>>,
    call: Option<Call>,
    /// The tensor that it sees as a matrix, or the reverse. It has the stage and the form of that.
    original: Option<usize>,
    /// The first value of the script that it stands for, and how often all of those are used.
    value: Option<ValueId>,
    uses: usize,
    /// Why a scalar has no value, although its operands are known.
    doom: Option<Fault>,
    /// Whether it stays the same in the loop around the block.
    is_invariant: bool,
}

#[derive(Clone)]
struct Call {
    builtin: &'static Builtin,
    operands: Vec<usize>,
    result: usize,
    span: Span,
}

#[derive(Clone, Copy)]
pub struct Expr<'a> {
    all: &'a Expressions,
    id: usize,
}

impl Expressions {
    pub fn input(&self, Observed { ty, value, non_zeros, encoding }: Observed, is_invariant: bool) -> Expr<'_> {
        let mut state = self.state.borrow_mut();
        let term = match value.filter(|_| ty.as_matrix().entries.is_none()) {
            Some(value) => state.graph.constant(ty.as_matrix().element, value),
            None => state.graph.input(ty),
        };
        state.mostly_zero.extend(non_zeros.map(|non_zeros| MostlyZero {
            dense: term,
            non_zeros,
            twin: None,
            is_invariant,
        }));
        encoding.into_iter().for_each(|encoding| state.graph.encode_input(term, encoding));
        drop(state);
        self.leaf(term, is_invariant)
    }

    fn leaf(&self, term: Term, is_invariant: bool) -> Expr<'_> {
        let mut state = self.state.borrow_mut();
        state.all.push(Data {
            term,
            stage: None,
            form: None,
            call: None,
            original: None,
            value: None,
            uses: 0,
            doom: None,
            is_invariant,
        });
        Expr { all: self, id: state.all.len() - 1 }
    }

    /// A product that must be symmetric to the bit is computed in one triangle and mirrored.
    pub fn call(&self, builtin: &'static Builtin, operands: &[Expr], span: Span) -> Result<Vec<Expr<'_>>, Fault> {
        let results = self.expand(builtin, operands, span)?;
        let matrices = results.iter().filter(|result| !result.term().ty.is_tensor());
        for &result in matrices.filter(|result| result.data().stage.is_some() && result.shape()[0] > 1) {
            let Some(factor) = result.as_gram().map(Expr::term).filter(|factor| factor.shape()[1] > 1) else {
                continue;
            };
            let State { graph, results, all, .. } = &mut *self.state.borrow_mut();
            let data = &mut all[result.id];
            if !graph.may_be_sparse(factor.buffer) && !graph.has_mask_for(data.term.shape()) {
                graph.origin = graph.origins[data.stage.take().expect("it has one")];
                data.term = ir::builtins::symmetric_product(graph, factor);
                results[data.term.buffer] = Some(data.term.ty);
            }
        }
        Ok(results)
    }

    /// Scalars whose operands are known are computed at once, since they may decide a shape.
    fn expand(&self, builtin: &'static Builtin, operands: &[Expr], span: Span) -> Result<Vec<Expr<'_>>, Fault> {
        let key = |operand: &Expr| {
            operand
                .known()
                .map_or(Operand::Expression(operand.id), |it| Operand::Constant(operand.element(), it.bits()))
        };
        let key = (std::ptr::from_ref(builtin).addr(), operands.iter().map(key).collect());
        let State { graph, results: types, all, made, .. } = &mut *self.state.borrow_mut();
        let results =
            |(first, count): (usize, usize)| (first..first + count).map(|id| Expr { all: self, id }).collect();
        if let Some(&known) = made.get(&key) {
            return Ok(results(known));
        }
        let dooms = || {
            operands
                .iter()
                .enumerate()
                .filter_map(|(position, operand)| Some((position, all[operand.id].doom.clone()?)))
        };
        if let Some((_, fault)) = dooms().find(|(position, _)| builtin.is_shaping(*position)) {
            return Err(fault);
        }
        let (inherited, first_node, first) = (dooms().next().map(|(_, fault)| fault), graph.nodes.len(), all.len());
        let is_invariant = operands.iter().all(|it| all[it.id].is_invariant || graph.known(all[it.id].term).is_some());
        let operands: Vec<_> = operands.iter().map(|it| (it.id, all[it.id].term)).collect();
        let terms = builtin.apply(graph, &Vec::from_iter(operands.iter().map(|&(_, term)| term)), span)?;
        // Whoever has chosen an implementation wants it to run.
        let is_chosen = matches!(builtin.external, Some(External::Implementation(_)));
        for (result, mut term) in terms.into_iter().enumerate() {
            let (mut doom, mut form) = (None, None);
            let node = graph.producer(term.buffer).filter(|node| node.index() >= first_node);
            if let Some(stage) = node.and_then(|node| graph.stage(node)) {
                types[term.buffer] = Some(term.ty);
                match (stage.dimensions() == 0).then(|| graph.fold(stage, |operand| graph.scalar_in(operand))) {
                    Some((Some(value), None)) => term = graph.constant(term.element(), value),
                    Some((_, failure)) => doom = inherited.clone().or(failure.map(Fault::from)),
                    None if is_chosen || graph.is_densified(term.buffer) => {}
                    None => form = Form::of(graph, stage, term, &operands).map(Rc::new),
                }
            }
            let call = Some(Call { builtin, operands: operands.iter().map(|&(id, _)| id).collect(), result, span });
            let mut stage = node.filter(|&node| !is_chosen && graph.stage(node).is_some());
            let is_same = |&&(_, own): &&(usize, Term)| {
                use Type::{Matrix, Tensor};
                matches!((own.ty, term.ty), (Tensor(..), Matrix(_) | Tensor(..)) | (Matrix(_), Tensor(..)))
                    && (own.buffer, own.ty.as_matrix()) == (term.buffer, term.ty.as_matrix())
            };
            let original = operands.first().filter(is_same).map(|&(id, _)| id);
            if let Some(original) = original {
                (stage, form) = (all[original].stage, all[original].form.clone());
            }
            all.push(Data { term, stage, form, call, original, value: None, uses: 0, doom, is_invariant });
        }
        let known = (first, all.len() - first);
        made.extend(self.shares.then_some((key, known)));
        Ok(results(known))
    }

    pub fn finish(self) -> (Graph, Results, Vec<MostlyZero>) {
        let State { graph, results, mostly_zero, .. } = self.state.into_inner();
        (graph, results, mostly_zero)
    }
}

impl<'a> Expr<'a> {
    fn data(self) -> Ref<'a, Data> {
        Ref::map(self.all.state.borrow(), |state| &state.all[self.id])
    }

    pub fn all(self) -> &'a Expressions {
        self.all
    }

    /// From now on it stands for a value that has this many uses, and traversals stay out of it.
    pub fn name(self, value: ValueId, uses: usize) {
        let data = &mut self.all.state.borrow_mut().all[self.id];
        data.value.get_or_insert(value);
        data.uses += uses;
    }

    pub fn term(self) -> Term {
        self.data().term
    }

    pub fn element(self) -> ValueType {
        self.term().element()
    }

    pub fn shape(self) -> [usize; 2] {
        self.term().shape()
    }

    pub fn is_scalar(self) -> bool {
        matches!(self.term().ty, Type::Scalar(_))
    }

    pub fn known(self) -> Option<Scalar> {
        self.all.state.borrow().graph.known(self.term()).filter(|_| self.is_scalar())
    }

    /// Whether its zeros may annihilate.
    pub fn is_from_sparse(self) -> bool {
        self.all.state.borrow().graph.is_from_sparse(self.term().buffer)
    }

    pub fn is_invariant(self) -> bool {
        self.data().is_invariant
    }

    /// Whether its block has any.
    pub fn has_sparse_inputs(self) -> bool {
        self.all.state.borrow().graph.has_sparse_inputs()
    }

    pub fn span(self) -> Span {
        self.data().call.as_ref().map_or_else(Span::default, |call| call.span)
    }

    /// The built-in of which it is the first result, and the operands.
    pub fn as_call(self) -> Option<(&'static Builtin, Vec<Self>)> {
        let call = self.data().call.clone().filter(|call| call.result == 0)?;
        let operands = Vec::from_iter(call.operands.into_iter().map(|id| Self { id, ..self }));
        // Rules see tensors only through `stored_matrix`.
        let has_tensor = operands.iter().chain([&self]).any(|it| it.term().ty.is_tensor());
        (!has_tensor).then_some((call.builtin, operands))
    }

    /// The operand whose cells it is, in another shape or order, if its call computes nothing.
    pub fn as_view(self) -> Option<Self> {
        self.as_call()?.1.first().copied().filter(|operand| operand.term().buffer == self.term().buffer)
    }

    pub fn form(self) -> Option<Rc<Form>> {
        self.data().form.clone()
    }

    /// The [`Self::stored_matrix`] of the expression for which a [`Form`] has this number.
    pub fn numbered(self, id: usize) -> Self {
        Self { id, ..self }.stored_matrix()
    }

    /// A tensor as the matrix whose rows are its first axis, since rules are stated for matrices. Anything else as it is.
    pub fn stored_matrix(self) -> Self {
        let is_for_tensors = |builtin: &&Builtin| builtin.parameters[0].accepts == Accepts::Tensor;
        let viewed = || self.call(ir::builtins::named("as.matrix").find(is_for_tensors)?, &[self]);
        self.term().ty.is_tensor().then(viewed).flatten().unwrap_or(self)
    }

    /// What stands for it once its [`Self::stored_matrix`] has been rewritten to `matrix`.
    pub fn replaced_by(self, matrix: Self) -> Self {
        let Type::Tensor(_, shape) = self.term().ty else { return matrix };
        let extents = shape.extents().iter().map(|&extent| self.integer(extent as i64));
        let reshaped = || {
            let reshape = ir::builtins::named("reshape").find(|builtin| builtin.variadic)?;
            self.call(reshape, &Vec::from_iter([matrix].into_iter().chain(extents)))
        };
        (matrix.term().buffer != self.term().buffer).then(reshaped).flatten().unwrap_or(self)
    }

    /// The buffers of those of its operands that stay the same in the loop around the block.
    pub fn invariant_operands(self) -> Vec<BufferId> {
        let operands = self.as_call().into_iter().flat_map(|(_, operands)| operands);
        operands.filter(|operand| operand.is_invariant()).map(|operand| operand.term().buffer).collect()
    }

    /// The same value from other stages, which `build` adds. It is given the one that they replace, and returns their result.
    pub fn computed_by(self, build: impl FnOnce(&mut Graph, Stage) -> Option<BufferId>) -> Option<Self> {
        let data = self.data().clone();
        let State { graph, results, all, .. } = &mut *self.all.state.borrow_mut();
        let stage = graph.stage(data.stage?).filter(|stage| stage.outputs.len() == 1)?.clone();
        graph.origin = graph.origins[data.stage?];
        let term = Term { buffer: build(graph, stage)?, ..data.term };
        results[term.buffer] = Some(term.ty);
        all.push(Data { term, stage: None, original: None, value: None, uses: 0, ..data });
        Some(Self { id: all.len() - 1, ..self })
    }

    /// Unless something else needs it too, so that it would be computed anyway.
    pub fn unshared(self) -> Option<Self> {
        let Data { uses, original, .. } = *self.data();
        (uses <= 1 && original.is_none_or(|id| Self { id, ..self }.unshared().is_some())).then_some(self)
    }

    /// A further call at its place in the script.
    pub fn call(self, builtin: &'static Builtin, operands: &[Self]) -> Option<Self> {
        Some(self.all.call(builtin, operands, self.span()).ok()?[0])
    }

    /// The same for the overload of `name` that takes so many operands.
    pub fn apply(self, name: &str, operands: &[Self]) -> Option<Self> {
        self.call(ir::builtins::named(name).find(|builtin| builtin.parameters.len() == operands.len())?, operands)
    }

    /// For a result that was regrouped. Where that is not finite, a NaN may have been hidden or made, so the plan fails.
    pub fn speculated(self) -> Option<Self> {
        if self.element().is_float() { self.assuming(|| self.call(&FINITE, &[self])) } else { Some(self) }
    }

    /// For what fails a check if an assumption is wrong. The block then runs as it is written.
    pub fn assuming(self, build: impl FnOnce() -> Option<Self>) -> Option<Self> {
        self.all.may_speculate.then(build)?.inspect(|_| self.all.speculates.set(true))
    }

    /// What [`Self::speculated`] was made of.
    pub fn speculation(self) -> Option<Self> {
        self.as_call().filter(|(builtin, _)| std::ptr::eq(*builtin, &*FINITE)).map(|(_, operands)| operands[0])
    }

    pub fn constant(self, ty: ValueType, value: Scalar) -> Self {
        self.all.input(Observed::new(Type::Scalar(ty), Some(value)), true)
    }

    pub fn integer(self, value: i64) -> Self {
        self.constant(ValueType::SI64, Scalar::Si64(value))
    }

    /// The share of its cells that are not 0, if it is a dense input with few, or the transpose of one.
    pub fn density(self) -> Option<f64> {
        let (term, state) = (self.term(), self.all.state.borrow());
        let found = state.mostly_zero.iter().find(|it| [it.dense, it.dense.transposed()].contains(&term))?;
        Some(found.non_zeros as f64 / (term.shape()[0] * term.shape()[1]) as f64)
    }

    /// The sparse form of one that has a [`Self::density`].
    pub fn twin(self) -> Option<Self> {
        let (term, mut state) = (self.term(), self.all.state.borrow_mut());
        let State { graph, mostly_zero, .. } = &mut *state;
        let &mut MostlyZero { dense, non_zeros, ref mut twin, is_invariant } =
            mostly_zero.iter_mut().find(|it| it.dense.buffer == term.buffer)?;
        let twin = *twin.get_or_insert_with(|| {
            graph.input(Type::Matrix(MatrixType { entries: Some(non_zeros), ..dense.ty.as_matrix() }))
        });
        let twin = if term == dense { twin } else { twin.transposed() };
        drop(state);
        Some(self.all.leaf(twin, is_invariant))
    }

    fn write(self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let Data { value, original, .. } = *self.data();
        if let Some(id) = original.filter(|_| value.is_none()) {
            return Self { id, ..self }.write(f, depth);
        }
        match (self.known(), self.as_call().filter(|_| depth < SHOWN_DEPTH || value.is_none()), value) {
            (Some(number), ..) => write!(f, "{number}"),
            (_, Some((builtin, operands)), _) => {
                let is_infix =
                    operands.len() == 2 && !builtin.name.starts_with(|c: char| c.is_alphabetic() || c == '[');
                let separator = if is_infix { format!(" {} ", builtin.name) } else { ", ".into() };
                write!(f, "{}(", if is_infix { "" } else { &builtin.name })?;
                for (position, operand) in operands.into_iter().enumerate() {
                    f.write_str(if position > 0 { &separator } else { "" })?;
                    operand.write(f, depth + 1)?;
                }
                f.write_str(")")
            }
            (.., Some(value)) => write!(f, "{value}"),
            _ => match &self.data().call {
                Some(call) => write!(f, "{}(...)", call.builtin.label),
                None => f.write_str("compressed"),
            },
        }
    }
}

impl fmt::Display for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl elevate::Term for Expr<'_> {
    /// A named expression is in its normal form already. Leaving it alone keeps the work linear where values are shared.
    fn children(&self) -> Vec<Self> {
        self.as_call().filter(|_| self.data().value.is_none()).map_or_else(Vec::new, |(_, operands)| operands)
    }

    fn with_children(&self, children: Vec<Self>) -> Self {
        self.as_call().and_then(|(builtin, _)| self.call(builtin, &children)).unwrap_or(*self)
    }
}
