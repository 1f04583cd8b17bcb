//! Tests a combine operator on values that its kernel's scalar function gives.

use cranelift_entity::EntityRef;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::value::{Failures, Use, Value, evaluate};
use crate::{Function, Operand, Operator, Scalar, ScalarType};

/// The inputs of a trial lie within one of these. Small ones give ties, and a readable example.
const BOUNDS: [i64; 5] = [1, 3, 10, 100, 1000];
const TRIALS_FOR_EACH_BOUND: usize = 40;
/// Floats that differ by less than this share of their size may differ by the rounding of a constant.
const TOLERANCE: f64 = 1e-6;

/// Three tuples, and what they give grouped to the left and to the right.
pub struct CounterExample {
    pub operands: [Vec<Scalar>; 3],
    pub results: [Vec<Scalar>; 2],
}

/// Differences that rounding explains do not count, and neither do trials that fail a check or leave the finite numbers.
/// `function` takes `operands`. The trials are the same on every call.
pub fn counter_example(operator: &Operator, function: &Function, operands: &[Operand]) -> Option<CounterExample> {
    let (mut random, types) = (SmallRng::seed_from_u64(0), function.result_types());
    let bounds = BOUNDS.into_iter().flat_map(|bound| [bound; TRIALS_FOR_EACH_BOUND]);
    bounds.enumerate().find_map(|(trial, bound)| {
        let mut tuple = |point: i64| {
            let input = |(operand, &ty): (&Operand, &ScalarType)| match operand {
                Operand::Index(_) => ty.of(point * bound + random.random_range(0..bound)),
                Operand::Read(_) => {
                    let whole =
                        random.random_range(if ty.is_unsigned() || trial % 2 == 0 { 0 } else { -bound }..=bound);
                    Scalar::F64(whole as f64 / if ty.is_float() && trial % 4 >= 2 { 4.0 } else { 1.0 }).cast(ty)
                }
            };
            let inputs: Vec<_> = operands.iter().zip(function.argument_types()).map(input).map(Value::from).collect();
            Some(lowest(&apply(function, Use::Pointwise, &inputs)?, &types))
        };
        let operands = [tuple(0)?, tuple(1)?, tuple(2)?];
        let [a, b, c] = operands.each_ref().map(|tuple| Vec::from_iter(tuple.iter().copied().map(Value::from)));
        let groupings = |usage: Use| {
            let combine = |left: &[Value], right: &[Value]| apply(&operator.0, usage, &[left, right].concat());
            Some([combine(&combine(&a, &b)?, &c)?, combine(&a, &combine(&b, &c)?)?])
        };
        let floats = operands.iter().flatten().filter(|value| value.ty().is_float());
        let (size, [left, right]) =
            (floats.map(|value| value.to_f64().abs()).fold(0.0, f64::max), groupings(Use::Operator)?);
        left.iter().zip(&right).find(|&(&left, &right)| are_apart(left, right, size))?;
        Some(CounterExample { operands, results: groupings(Use::Pointwise)?.map(|tuple| lowest(&tuple, &types)) })
    })
}

fn apply(function: &Function, usage: Use, arguments: &[Value]) -> Option<Vec<Value>> {
    let (mut nodes, mut failures) = (Vec::new(), Failures::default());
    evaluate(function, usage, |index| arguments[index], &mut nodes, &mut failures);
    let is_finite = |value: &Value| match value {
        Value::Floats(range) => !range.may_be_nan && range.low.is_finite() && range.high.is_finite(),
        Value::Integers(_) => true,
    };
    let mut results: Vec<_> = function.results().iter().map(|result| nodes[result.index()]).collect();
    if usage == Use::Operator {
        results.iter_mut().for_each(Value::settle);
    }
    (failures.certain.is_none() && failures.doubtful.is_empty() && results.iter().all(is_finite)).then_some(results)
}

fn lowest(values: &[Value], types: &[ScalarType]) -> Vec<Scalar> {
    values.iter().zip(types).map(|(value, &ty)| value.ends(ty).0).collect()
}

/// `size` is that of the operands.
fn are_apart(a: Value, b: Value, size: f64) -> bool {
    match (a, b) {
        (Value::Integers(a), Value::Integers(b)) => a.high < b.low || b.high < a.low,
        (Value::Floats(a), Value::Floats(b)) => {
            (b.low - a.high).max(a.low - b.high) > TOLERANCE * a.low.abs().max(b.low.abs()).max(size)
        }
        _ => unreachable!("both are results of one operator"),
    }
}
