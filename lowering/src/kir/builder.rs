//! Builds the body of a launch. It folds index arithmetic, shares equal values, and broadcasts a
//! scalar when it meets a vector, so that what is the same in every lane is computed once.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use cranelift_entity::PrimaryMap;
use mdh::{CheckId, Comparison, Scalar, ScalarType, Size, UnaryOp};

use super::prune::prune;
use super::{Address, Arithmetic, Block, Element, Launch, MemoryId, Op, Statement, Target, Type, Value, carrier};
use crate::counting::pairwise;

/// Methods take `&self`, so that calls nest as the expressions that they build do.
pub struct Builder(RefCell<State>);

struct State {
    types: PrimaryMap<Value, Type>,
    definitions: HashMap<Value, Op>,
    /// For indices, how many of their low bits are known to be 0.
    zero_bits: HashMap<Value, u32>,
    /// The open blocks, outermost first.
    scopes: Vec<Scope>,
    /// Loads that are still valid: no block has opened or closed since, nor has their memory been written.
    loads: HashMap<(Op, Type), Value>,
    targets: Vec<Target>,
    unrolls: bool,
}

#[derive(Default)]
struct Scope {
    statements: Vec<Statement>,
    known: HashMap<(Op, Type), Value>,
}

const INDEX: Type = Type { element: Element::Index, lanes: 1 };
const BOOL: Type = Type { element: Element::Bool, lanes: 1 };

impl State {
    fn zero_bits(&self, index: Value) -> u32 {
        self.zero_bits.get(&index).copied().unwrap_or(0)
    }

    fn zero_bits_of(&self, op: &Op) -> u32 {
        use Arithmetic::{Add, Min, Mul, Rem, Sub};
        match *op {
            Op::Constant(ref bits) => bits[0].trailing_zeros(),
            Op::Binary(Mul, a, b) => self.zero_bits(a) + self.zero_bits(b),
            Op::Binary(Add | Sub | Min | Rem, a, b) => self.zero_bits(a).min(self.zero_bits(b)),
            _ => 0,
        }
    }
}

impl Default for Builder {
    fn default() -> Self {
        let (types, definitions, zero_bits, loads, targets, unrolls) = Default::default();
        let scopes = vec![Scope::default()];
        Self(RefCell::new(State { types, definitions, zero_bits, scopes, loads, targets, unrolls }))
    }
}

impl Builder {
    /// One that writes out the loops of [`Self::repeat_fixed`].
    pub fn unrolling() -> Self {
        let builder = Self::default();
        builder.0.borrow_mut().unrolls = true;
        builder
    }

    /// How many it has defined.
    pub fn values(&self) -> usize {
        self.0.borrow().types.len()
    }

    pub fn finish(self, tasks: Size, threads: usize) -> Launch {
        self.finish_yielding(tasks, threads, Vec::new())
    }

    pub fn finish_yielding(self, tasks: Size, threads: usize, yields: Vec<Value>) -> Launch {
        let mut state = self.0.into_inner();
        let mut body = Block { statements: state.scopes.remove(0).statements, yields };
        let mut used = HashSet::new();
        state.targets.iter_mut().rev().for_each(|target| prune(&mut target.body, &mut used));
        prune(&mut body, &mut used);
        Launch { tasks, threads, prepares: false, types: state.types, body, targets: state.targets }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.0.borrow().types[value]
    }

    pub fn lanes(&self, value: Value) -> usize {
        self.ty(value).lanes
    }

    pub fn definition(&self, value: Value) -> Option<Op> {
        self.0.borrow().definitions.get(&value).cloned()
    }

    /// The value of a scalar index or condition, if it is a constant.
    pub fn known(&self, value: Value) -> Option<i64> {
        match self.0.borrow().definitions.get(&value) {
            Some(Op::Constant(bits)) if [INDEX, BOOL].contains(&self.ty(value)) => Some(bits[0] as i64),
            _ => None,
        }
    }

    /// The largest power of two that is known to divide an index.
    pub fn alignment(&self, index: Value) -> u64 {
        1 << self.0.borrow().zero_bits(index)
    }

    /// Consecutive cells.
    pub fn address(&self, memory: MemoryId, index: Value) -> Address {
        Address { memory, index, offsets: None, alignment: self.alignment(index) }
    }

    fn fresh(&self, ty: Type) -> Value {
        self.0.borrow_mut().types.push(ty)
    }

    fn push(&self, statement: Statement) {
        self.0.borrow_mut().scopes.last_mut().expect("the outermost block stays open").statements.push(statement);
    }

    pub(super) fn define(&self, op: Op, ty: Type) -> Value {
        let key = (op, ty);
        let is_load = matches!(key.0, Op::Load { .. } | Op::LoadMatrices { .. });
        let mut state = self.0.borrow_mut();
        if let Some(&value) =
            state.scopes.iter().map(|scope| &scope.known).chain([&state.loads]).find_map(|known| known.get(&key))
        {
            return value;
        }
        let value = state.types.push(ty);
        state.definitions.insert(value, key.0.clone());
        if ty == INDEX {
            let zero_bits = state.zero_bits_of(&key.0);
            state.zero_bits.insert(value, zero_bits.min(32));
        }
        let State { scopes, loads, .. } = &mut *state;
        let scope = scopes.last_mut().expect("the outermost block stays open");
        scope.statements.push(Statement::Let(value, key.0.clone()));
        (if is_load { loads } else { &mut scope.known }).insert(key, value);
        value
    }

    pub fn index(&self, value: i64) -> Value {
        self.define(Op::Constant(vec![value as u64]), INDEX)
    }

    pub fn boolean(&self, value: bool) -> Value {
        self.define(Op::Constant(vec![value.into()]), BOOL)
    }

    pub fn number(&self, value: Scalar) -> Value {
        self.define(Op::Constant(vec![value.bits()]), Type { element: Element::Number(carrier(value.ty())), lanes: 1 })
    }

    pub fn per_lane(&self, element: Element, lanes: usize, bits: impl Fn(usize) -> u64) -> Value {
        self.define(Op::Constant((0..lanes).map(bits).collect()), Type { element, lanes })
    }

    pub fn task(&self) -> Value {
        self.define(Op::Task, INDEX)
    }

    pub fn thread(&self) -> Value {
        self.define(Op::Thread, INDEX)
    }

    pub fn in_thread(&self, value: Value, thread: Value) -> Value {
        self.define(Op::FromThread(value, thread), self.ty(value))
    }

    pub fn sum(&self, indices: impl Iterator<Item = Value>) -> Value {
        indices.reduce(|sum, index| self.add(sum, index)).unwrap_or_else(|| self.index(0))
    }

    pub fn div_ceil(&self, a: Value, b: Value) -> Value {
        self.div(self.add(a, self.sub(b, self.index(1))), b)
    }

    /// A vector stays as it is.
    pub fn broadcast(&self, value: Value, lanes: usize) -> Value {
        let ty = self.ty(value);
        match self.definition(value) {
            _ if ty.lanes >= lanes => value,
            Some(Op::Constant(bits)) => self.per_lane(ty.element, lanes, |_| bits[0]),
            _ => self.define(Op::Broadcast(value), Type { lanes, ..ty }),
        }
    }

    fn matched<const N: usize>(&self, values: [Value; N]) -> [Value; N] {
        let lanes = values.iter().map(|&value| self.lanes(value)).max().unwrap_or(1);
        values.map(|value| self.broadcast(value, lanes))
    }

    pub fn unary(&self, op: UnaryOp, a: Value) -> Value {
        self.define(Op::Unary(op, a), self.ty(a))
    }

    pub fn binary(&self, op: Arithmetic, a: Value, b: Value) -> Value {
        use Arithmetic::{Add, And, Div, Min, Mul, Or, Rem, Sub, Xor};
        match (op, self.known(a), self.known(b)) {
            (Add, Some(x), Some(y)) => self.index(x.wrapping_add(y)),
            (Sub, Some(x), Some(y)) => self.index(x.wrapping_sub(y)),
            (Mul, Some(x), Some(y)) => self.index(x.wrapping_mul(y)),
            (Div, Some(x), Some(y)) => self.index(x / y),
            (Rem, Some(x), Some(y)) => self.index(x % y),
            (Min, Some(x), Some(y)) => self.index(x.min(y)),
            (Xor, Some(x), Some(y)) => self.boolean(x != y),
            (Add | Sub | Or, _, Some(0))
            | (Mul | Div | And, _, Some(1))
            | (Mul | And, Some(0), _)
            | (Or, Some(1), _) => a,
            (Add | Or, Some(0), _) | (Mul | And, Some(1), _) | (Mul | And, _, Some(0)) | (Or, _, Some(1)) => b,
            (Rem, _, Some(1)) => self.index(0),
            (Sub, ..) if a == b && self.ty(a) == INDEX => self.index(0),
            _ => {
                let [a, b] = self.matched([a, b]);
                self.define(Op::Binary(op, a, b), self.ty(a))
            }
        }
    }

    pub fn add(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Add, a, b)
    }

    pub fn sub(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Sub, a, b)
    }

    pub fn mul(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Mul, a, b)
    }

    pub fn div(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Div, a, b)
    }

    pub fn rem(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Rem, a, b)
    }

    /// Of integers.
    pub fn clamp(&self, value: Value, low: Value, high: Value) -> Value {
        self.binary(Arithmetic::Min, self.binary(Arithmetic::Max, value, low), high)
    }

    pub fn and(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::And, a, b)
    }

    pub fn or(&self, a: Value, b: Value) -> Value {
        self.binary(Arithmetic::Or, a, b)
    }

    pub fn xor_indices(&self, a: Value, b: Value) -> Value {
        match self.known(a).zip(self.known(b)) {
            Some((x, y)) => self.index(x ^ y),
            None => self.define(Op::Binary(Arithmetic::Xor, a, b), INDEX),
        }
    }

    pub fn not(&self, condition: Value) -> Value {
        self.binary(Arithmetic::Xor, condition, self.boolean(true))
    }

    pub fn multiply_add(&self, a: Value, b: Value, c: Value) -> Value {
        let [a, b, c] = self.matched([a, b, c]);
        self.define(Op::MultiplyAdd(a, b, c), self.ty(a))
    }

    pub fn dot(&self, dot: machine::Dot, total: Value, a: Value, b: Value) -> Value {
        let [total, a, b] = self.matched([total, a, b]);
        self.define(Op::Dot(dot, total, a, b), self.ty(total))
    }

    pub fn load_matrices(&self, row: Address, is_transposed: bool) -> Value {
        self.define(
            Op::LoadMatrices { row, is_transposed },
            Type { element: Element::Number(ScalarType::Ui32), lanes: 4 },
        )
    }

    pub fn multiply_matrices(&self, factors: [ScalarType; 2], totals: Value, a: Value, b: Value) -> Value {
        self.define(Op::MultiplyMatrices(factors, totals, a, b), self.ty(totals))
    }

    pub fn compare(&self, op: Comparison, a: Value, b: Value) -> Value {
        match self.known(a).zip(self.known(b)) {
            Some((x, y)) => self.boolean(op.holds(x, y)),
            None if a == b && self.ty(a) == INDEX => self.boolean(op.holds(0, 0)),
            None => {
                let [a, b] = self.matched([a, b]);
                self.define(Op::Compare(op, a, b), Type { element: Element::Bool, ..self.ty(a) })
            }
        }
    }

    pub fn select(&self, condition: Value, a: Value, b: Value) -> Value {
        let lanes = [condition, a, b].into_iter().map(|value| self.lanes(value)).fold(1, usize::max);
        match self.known(condition) {
            Some(holds) => self.broadcast(if holds == 1 { a } else { b }, lanes),
            None => {
                let [a, b] = [a, b].map(|value| self.broadcast(value, lanes));
                self.define(Op::Select(condition, a, b), self.ty(a))
            }
        }
    }

    pub fn convert(&self, value: Value, element: Element) -> Value {
        let ty = self.ty(value);
        if ty.element == element { value } else { self.define(Op::Convert(value), Type { element, ..ty }) }
    }

    pub fn bitcast(&self, value: Value, to: ScalarType) -> Value {
        let ty = Type { element: Element::Number(carrier(to)), ..self.ty(value) };
        if ty == self.ty(value) { value } else { self.define(Op::Bitcast(value), ty) }
    }

    /// The bytes of a vector as lanes of another width.
    pub fn regrouped(&self, vector: Value, to: ScalarType) -> Value {
        let from @ Type { element: Element::Number(own), lanes } = self.ty(vector) else {
            unreachable!("it has bytes")
        };
        let ty = Type { element: Element::Number(carrier(to)), lanes: lanes * own.bytes() / to.bytes() };
        if ty == from { vector } else { self.define(Op::Bitcast(vector), ty) }
    }

    pub fn permute(&self, low: Value, high: Value, picks: Value) -> Value {
        self.define(Op::Permute(low, high, picks), self.ty(picks))
    }

    pub fn any(&self, condition: Value) -> Value {
        if self.lanes(condition) == 1 { condition } else { self.define(Op::Any(condition), BOOL) }
    }

    pub fn first_lanes(&self, count: Value, lanes: usize) -> Value {
        match self.known(count) {
            Some(count) => self.per_lane(Element::Bool, lanes, |lane| ((lane as i64) < count).into()),
            None => self.define(Op::FirstLanes(count), Type { element: Element::Bool, lanes }),
        }
    }

    pub fn shuffle(&self, a: Value, b: Value, picks: impl Iterator<Item = usize>) -> Value {
        let ([a, b], picks) = (self.matched([a, b]), picks.collect::<Vec<_>>());
        let ty = self.ty(a);
        match picks[..] {
            [pick] if pick < ty.lanes => self.lane(a, pick),
            [pick] => self.lane(b, pick - ty.lanes),
            _ => {
                let lanes = picks.len();
                self.define(Op::Shuffle(a, b, picks), Type { lanes, ..ty })
            }
        }
    }

    /// Of vectors that are equally long, and whose number is a power of two.
    pub(crate) fn concatenated(&self, vectors: Vec<Value>) -> Value {
        pairwise(vectors, |&low, &high| self.shuffle(low, high, 0..2 * self.lanes(low)))
    }

    /// A scalar is the same in every lane.
    pub fn lane(&self, value: Value, lane: usize) -> Value {
        let ty = self.ty(value);
        if ty.lanes == 1 { value } else { self.define(Op::Lane(value, lane), Type { lanes: 1, ..ty }) }
    }

    pub fn vector(&self, lanes: Vec<Value>) -> Value {
        let ty = Type { lanes: lanes.len(), ..self.ty(lanes[0]) };
        self.define(Op::FromLanes(lanes), ty)
    }

    pub fn load(&self, from: Address, ty: ScalarType, lanes: usize, mask: Option<Value>) -> Value {
        self.define(Op::Load { from, mask }, Type { element: Element::Number(carrier(ty)), lanes })
    }

    pub fn store(&self, to: Address, value: Value, mask: Option<Value>) {
        self.forget_loads(to.memory);
        self.push(Statement::Store { to, value, mask });
    }

    pub fn stream(&self, to: Address, value: Value, alignment: u64) {
        self.forget_loads(to.memory);
        self.push(Statement::Stream { to, value, alignment });
    }

    pub fn copy(&self, to: Address, from: Address, bytes: usize, mask: Option<Value>) {
        self.push(Statement::Copy { to, from, bytes, mask });
    }

    pub fn commit_copies(&self) {
        self.push(Statement::CommitCopies);
    }

    pub fn await_copies(&self, but: usize) {
        self.push(Statement::AwaitCopies(but));
    }

    fn forget_loads(&self, memory: MemoryId) {
        self.0.borrow_mut().loads.retain(|(op, _), _| !matches!(op, Op::Load { from, .. } if from.memory == memory));
    }

    pub fn prefetch(&self, address: Address) {
        self.push(Statement::Prefetch(address));
    }

    pub fn start_of(&self, memory: MemoryId) -> Value {
        self.define(Op::Start(memory), INDEX)
    }

    pub fn fail(&self, when: Value, check: CheckId) {
        let is_same =
            |it: &Statement| matches!(*it, Statement::Fail { when: own, check: id } if (own, id) == (when, check));
        let is_tested = self.0.borrow().scopes.last().is_some_and(|scope| scope.statements.iter().any(is_same));
        if self.known(when) != Some(0) && !is_tested {
            self.push(Statement::Fail { when, check });
        }
    }

    pub fn barrier(&self) {
        self.0.borrow_mut().loads.clear();
        self.push(Statement::Barrier);
    }

    fn block(&self, build: impl FnOnce() -> Vec<Value>) -> Block {
        self.0.borrow_mut().loads.clear();
        self.0.borrow_mut().scopes.push(Scope::default());
        let yields = build();
        let mut state = self.0.borrow_mut();
        state.loads.clear();
        Block { statements: state.scopes.pop().expect("it was opened above").statements, yields }
    }

    /// A block to jump to, with its parameters. [`Self::fill_target`] gives it its statements.
    pub fn target(&self, parameters: impl IntoIterator<Item = Element>) -> (usize, Vec<Value>) {
        let parameters = Vec::from_iter(parameters.into_iter().map(|element| self.fresh(Type { element, lanes: 1 })));
        let targets = &mut self.0.borrow_mut().targets;
        targets.push(Target { parameters: parameters.clone(), body: Block::default() });
        (targets.len() - 1, parameters)
    }

    pub fn fill_target(&self, target: usize, build: impl FnOnce()) {
        let body = self.block(|| {
            build();
            Vec::new()
        });
        self.0.borrow_mut().targets[target].body = body;
    }

    /// One without a condition must be the last statement of its block.
    pub fn jump(&self, when: Option<Value>, to: usize, arguments: Vec<Value>) {
        if when.is_none_or(|when| self.known(when) != Some(0)) {
            self.push(Statement::Jump { when, to, arguments });
        }
    }

    fn fresh_like(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.fresh(self.ty(value))).collect()
    }

    /// As [`Self::repeat`], for a body that can be written out.
    pub fn repeat_fixed(&self, count: u32, initial: Vec<Value>, body: impl Fn(Vec<Value>) -> Vec<Value>) -> Vec<Value> {
        let unrolls = self.0.borrow().unrolls;
        match unrolls {
            true => (0..count).fold(initial, |carried, _| body(carried)),
            false => self.repeat(self.index(count.into()), initial, |_, carried| body(carried)),
        }
    }

    /// A loop whose body maps its counter and the carried values to the next carried values.
    pub fn repeat(
        &self,
        count: Value,
        initial: Vec<Value>,
        body: impl FnOnce(Value, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        match self.known(count) {
            Some(0) => return initial,
            Some(1) => return body(self.index(0), initial),
            _ => {}
        }
        let (counter, carried, results) = (self.fresh(INDEX), self.fresh_like(&initial), self.fresh_like(&initial));
        let body = self.block(|| body(counter, carried.clone()));
        self.push(Statement::For { counter, count, carried, initial, body, results: results.clone() });
        results
    }

    pub fn branch(
        &self,
        condition: Value,
        then: impl FnOnce() -> Vec<Value>,
        otherwise: impl FnOnce() -> Vec<Value>,
    ) -> Vec<Value> {
        match self.known(condition) {
            Some(0) => return otherwise(),
            Some(_) => return then(),
            None => {}
        }
        let (then, otherwise) = (self.block(then), self.block(otherwise));
        let results = self.fresh_like(&then.yields);
        self.push(Statement::If { condition, then, otherwise, results: results.clone() });
        results
    }
}
