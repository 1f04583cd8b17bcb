//! The reference interpreter: what a kernel must compute, found without any code of the lowering.
//!
//! Floating-point results depend on how a reduction is grouped, and on whose `exp` is used. So every
//! value is a range that holds what any legal implementation may give. It is a single number wherever
//! only one is legal: for integers, for IEEE operations on exact operands, and for sums of small whole
//! numbers.
//!
//! Both entry points expect a kernel that passes [`Kernel::verify`] and [`Kernel::verify_sizes`], and
//! inputs of the right types and lengths. A stage with no points writes nothing.

mod associativity;
mod expected;
mod floats;
mod interpreter;
mod sampling;
#[cfg(test)]
mod tests;
mod value;

pub use associativity::{CounterExample, counter_example};
pub use expected::{Cell, Coverage, Expected, Mismatch};
pub use sampling::sample;

use crate::{Cells, Kernel};
use interpreter::{Interpreter, Stopped};

/// Computes every cell. All stages run to their end, whichever checks fail.
pub fn run(kernel: &Kernel, sizes: &[i64], inputs: &[Cells]) -> Expected {
    let plans = interpreter::plan(kernel, sizes);
    let mut keep_going = || true;
    let mut interpreter = Interpreter::new(kernel, &plans, inputs, &mut keep_going);
    for stage in 0..plans.len() {
        interpreter.run_stage(stage, sizes).unwrap_or_else(|Stopped| unreachable!("nothing stops a whole run"));
    }
    let mut expected = Expected::new(kernel);
    for (output, (id, buffer)) in kernel.outputs().enumerate() {
        interpreter.written(id).for_each(|(index, value)| expected.insert(output, index, value, buffer.ty));
    }
    expected.set_failures(interpreter.failures());
    expected
}
