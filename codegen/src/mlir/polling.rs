//! Chooses the loops that may run long enough to need a way out. They are outer ones, so the look at a flag costs nothing.

use std::collections::{HashMap, HashSet};

use lowering::kir::{Arithmetic, Block, Launch, Op, Statement, Value};

/// So many statements take some tens of milliseconds.
const MOST_STATEMENTS: f64 = (1 << 27) as f64;
/// What is assumed of a size argument, and of a count that comes from memory, such as that of a sparse row.
const SIZE: f64 = (1 << 16) as f64;
const LOADED: f64 = (1 << 5) as f64;

/// Their counters.
pub fn long_loops(launch: &Launch) -> HashSet<Value> {
    let mut estimate = Estimate::default();
    estimate.statements(&launch.body);
    estimate.long_loops
}

#[derive(Default)]
struct Estimate {
    /// Roughly the greatest that an index gets. One that is absent is a [`SIZE`].
    indices: HashMap<Value, f64>,
    long_loops: HashSet<Value>,
}

impl Estimate {
    fn index(&self, value: &Value) -> f64 {
        self.indices.get(value).copied().unwrap_or(SIZE)
    }

    fn statements(&mut self, block: &Block) -> f64 {
        block.statements.iter().map(|statement| self.statement(statement)).sum()
    }

    fn statement(&mut self, statement: &Statement) -> f64 {
        match statement {
            Statement::For { counter, count, body, .. } => {
                self.indices.insert(*counter, self.index(count));
                let work = self.index(count).max(1.0) * self.statements(body);
                self.long_loops.extend((work > MOST_STATEMENTS).then_some(*counter));
                work
            }
            Statement::If { then, otherwise, .. } => self.statements(then).max(self.statements(otherwise)),
            Statement::Let(result, op) => {
                self.indices.insert(*result, self.result(op));
                1.0
            }
            _ => 1.0,
        }
    }

    fn result(&self, op: &Op) -> f64 {
        match op {
            Op::Constant(lanes) => lanes[0] as i64 as f64,
            Op::Load { .. } => LOADED,
            Op::Convert(a) | Op::Binary(Arithmetic::Sub, a, _) => self.index(a),
            Op::Binary(Arithmetic::Add, a, b) => self.index(a) + self.index(b),
            Op::Binary(Arithmetic::Mul, a, b) => self.index(a) * self.index(b).max(0.0),
            Op::Binary(Arithmetic::Div, a, b) => self.index(a) / self.index(b).clamp(1.0, 64.0),
            Op::Binary(Arithmetic::Min | Arithmetic::Rem, a, b) => self.index(a).min(self.index(b)),
            Op::Binary(Arithmetic::Max, a, b) | Op::Select(_, a, b) => self.index(a).max(self.index(b)),
            _ => SIZE,
        }
    }
}
