//! Copies the launches of one program into the code of another, which runs their tasks one after the other.

use cranelift_entity::{EntityRef, SecondaryMap};
use mdh::{Factor, Size};

use super::{Address, Arithmetic, Block, Builder, Launch, MemoryId, Op, Program, Statement, Value};

struct Copier<'a> {
    b: &'a Builder,
    program: &'a Program,
    launch: &'a Launch,
    memories: &'a [(MemoryId, Value)],
    sizes: &'a [Value],
    fail: &'a dyn Fn(),
    task: Value,
    values: SecondaryMap<Value, Option<Value>>,
}

impl Builder {
    /// `program` is for one thread of a CPU, and has no repeated launches. Each of its memories is given as a memory of
    /// this code and an index there. `fail` generates what happens when a check fails, after which the code carries on.
    pub fn inline(&self, program: &Program, memories: &[(MemoryId, Value)], sizes: &[Value], fail: &dyn Fn()) {
        let (preparing, others): (Vec<_>, Vec<_>) = program.launches.iter().partition(|launch| launch.prepares);
        for launch in preparing.into_iter().chain(others) {
            self.repeat(self.size_from(&launch.tasks, sizes), Vec::new(), |task, _| {
                let values = SecondaryMap::new();
                Copier { b: self, program, launch, memories, sizes, fail, task, values }.block(&launch.body)
            });
        }
    }

    /// With these values for its arguments.
    pub fn size_from(&self, size: &Size, arguments: &[Value]) -> Value {
        self.size_with(size, &|argument| arguments[argument])
    }

    pub fn size(&self, size: &Size) -> Value {
        self.size_with(size, &|argument| self.define(Op::SizeArgument(argument), self.ty(self.index(0))))
    }

    fn size_with(&self, size: &Size, argument: &dyn Fn(usize) -> Value) -> Value {
        let term = |(factors, coefficient): (&[Factor], i64)| {
            factors.iter().fold(self.index(coefficient), |product, factor| {
                let factor = match factor {
                    Factor::Argument(index) => argument(*index),
                    Factor::Tiles(size, tile) => {
                        self.div_ceil(self.size_with(size, argument), self.size_with(tile, argument))
                    }
                    Factor::Least(a, b) => {
                        self.binary(Arithmetic::Min, self.size_with(a, argument), self.size_with(b, argument))
                    }
                };
                self.mul(product, factor)
            })
        };
        self.sum(size.terms().map(term))
    }
}

impl Copier<'_> {
    fn get(&self, value: Value) -> Value {
        self.values[value].expect("a value is defined before it is used")
    }

    fn all(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn set(&mut self, old: &[Value], new: Vec<Value>) {
        old.iter().zip(new).for_each(|(&old, new)| self.values[old] = Some(new));
    }

    fn address(&self, old: &Address) -> Address {
        let (memory, start) = self.memories[old.memory.index()];
        let index = self.b.add(start, self.get(old.index));
        Address { offsets: old.offsets.map(|offsets| self.get(offsets)), ..self.b.address(memory, index) }
    }

    fn block(&mut self, block: &Block) -> Vec<Value> {
        block.statements.iter().for_each(|statement| self.statement(statement));
        self.all(&block.yields)
    }

    fn statement(&mut self, statement: &Statement) {
        let b = self.b;
        match statement {
            Statement::Let(result, op) => self.values[*result] = Some(self.op(op, *result)),
            Statement::Store { to, value, mask } => {
                b.store(self.address(to), self.get(*value), mask.map(|mask| self.get(mask)));
            }
            // What reads the result comes straight after it.
            Statement::Stream { to, value, .. } => b.store(self.address(to), self.get(*value), None),
            Statement::Barrier => {}
            Statement::Prefetch(address) => b.prefetch(self.address(address)),
            Statement::For { counter, count, carried, initial, body, results } => {
                let new = b.repeat(self.get(*count), self.all(initial), |index, state| {
                    self.values[*counter] = Some(index);
                    self.set(carried, state);
                    self.block(body)
                });
                self.set(results, new);
            }
            Statement::If { condition, then, otherwise, results } => {
                let (condition, this) = (self.get(*condition), std::cell::RefCell::new(&mut *self));
                let new = b.branch(condition, || this.borrow_mut().block(then), || this.borrow_mut().block(otherwise));
                self.set(results, new);
            }
            Statement::Fail { when, .. } => {
                let fail = || {
                    (self.fail)();
                    Vec::new()
                };
                b.branch(b.any(self.get(*when)), fail, Vec::new);
            }
            Statement::Jump { .. } => unreachable!("a kernel has no jumps"),
            Statement::Copy { .. } | Statement::CommitCopies | Statement::AwaitCopies(_) => {
                unreachable!("they are for a GPU")
            }
        }
    }

    fn op(&self, op: &Op, result: Value) -> Value {
        let (b, mut op) = (self.b, op.clone());
        match &mut op {
            Op::SizeArgument(index) => return self.sizes[*index],
            Op::Task => return self.task,
            Op::Start(old) => {
                let ((memory, start), bytes) = (self.memories[old.index()], self.program.memories[*old].ty.bytes());
                return b.add(b.start_of(memory), b.mul(start, b.index(bytes as i64)));
            }
            Op::Load { from, mask } => (*from, *mask) = (self.address(from), mask.map(|mask| self.get(mask))),
            other => other.operands_mut().into_iter().for_each(|operand| *operand = self.get(*operand)),
        }
        b.define(op, self.launch.types[result])
    }
}
