//! The rules for numbers, on the values and lengths that random kernels rarely meet.

use devices::cpu::Flush;
use lowering::{Config, StageConfig};
use machine::{Gpu, Machine};
use mdh::ScalarType::{self, F32, F64};
use mdh::operation::Code;
use mdh::{
    Access, BinaryOp, Buffer, Cells, Combine, Function, FunctionBuilder, Kernel, Operand, Operator, Role, Scalar,
    Stage, UnaryOp,
};

use super::harness::{Compiled, Space, Target};
use crate::generator::{COMPARISONS, Call, special_values};

/// One dimension, with an input for each argument, and an output of the given name for each result.
fn along_vectors(function: Function, names: &[String], length: usize, combine: Combine) -> Kernel {
    let mut kernel = Kernel::new("numerics");
    let mut access = |name: &str, ty, role, dims: &[usize]| {
        let shape = dims.iter().map(|_| (length as i64).into()).collect();
        Access::of_dims(kernel.buffers.push(Buffer::dense(name, ty, shape, role)), 1, dims)
    };
    let operands =
        function.argument_types().iter().map(|&ty| Operand::Read(access("x", ty, Role::Input, &[0]))).collect();
    let kept: &[usize] = if combine.collapses() { &[] } else { &[0] };
    let outputs = names
        .iter()
        .zip(function.result_types())
        .map(|(name, ty)| Some(access(name, ty, Role::Output, kept)))
        .collect();
    kernel.stages.push(Stage {
        grouping: None,
        extents: vec![(length as i64).into()],
        operands,
        function,
        combine: vec![combine],
        outputs,
    });
    kernel
}

fn call_with(inputs: &[&[Scalar]]) -> Call {
    Call { sizes: Vec::new(), inputs: inputs.iter().map(|values| Cells::encode(values.iter().copied())).collect() }
}

fn first_output(compiled: &mut Compiled, inputs: &[&[Scalar]]) -> Vec<Scalar> {
    let outputs = compiled.call(&call_with(inputs), Flush::End).unwrap();
    let cells = Cells { ty: inputs[0][0].ty(), bytes: &outputs[0] };
    (0..cells.len()).map(|index| cells.get(index)).collect()
}

/// The plain loop, and the default of each target.
fn on_every_target(kernel: &Kernel) -> Vec<Compiled<'_>> {
    let plain = Config { stages: vec![StageConfig::default()], ..Config::default() };
    let gpu = |has_shuffles| Machine::of_gpu(4, Gpu { has_shuffles, shared_bytes: 32 << 10, ..Gpu::NVIDIA });
    let targets = [(Target::Cpu, Machine::host(1)), (Target::OpenCl, gpu(false)), (Target::CudaShim, gpu(true))];
    let defaults = targets.into_iter().filter(|(target, _)| target.is_present()).map(|(target, machine)| {
        Compiled::new(kernel, &lowering::default_config(kernel, &[], &machine), &machine, target)
    });
    defaults.chain([Compiled::new(kernel, &plain, &Machine::host(1), Target::Cpu)]).collect()
}

#[test]
fn every_operation_is_right_on_every_pair_of_special_values() {
    for ty in ScalarType::ALL {
        let mut builder = FunctionBuilder::default();
        let (a, b) = (builder.argument(ty), builder.argument(ty));
        let mut results = vec![("Select".to_owned(), builder.select(a, b, a))];
        let unary = UnaryOp::ALL.iter().copied().filter(|op| op.definition().operands.admit(ty));
        results.extend(unary.map(|op| (format!("{op:?}"), builder.unary(op, a))));
        let binary = BinaryOp::ALL.iter().copied().filter(|op| op.definition().operands.admit(ty));
        results.extend(binary.map(|op| (format!("{op:?}"), builder.binary(op, a, b))));
        results.extend(COMPARISONS.map(|op| (format!("{op:?}"), builder.compare(op, a, b, ty))));
        results.extend(ScalarType::ALL.map(|to| (format!("as.{to}"), builder.cast(a, to))));
        let (names, results): (Vec<_>, Vec<_>) =
            results.into_iter().map(|(name, node)| (format!("{name} of {ty}"), node)).unzip();

        let values = special_values(ty);
        let (left, right): (Vec<_>, Vec<_>) = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
        let kernel = along_vectors(builder.finish(&results), &names, left.len(), Combine::Concat);
        let call = call_with(&[&left, &right]);
        let expected = mdh::reference::run(&kernel, &[], &super::input_cells(&kernel, &call.inputs));
        eprintln!("cell n has the operands n / {0} and n % {0} of {values:?}", values.len());
        on_every_target(&kernel).iter_mut().for_each(|compiled| compiled.assert_agrees(&call, &expected));
    }
}

/// How many values of their type lie between two numbers.
fn ulps_between(a: Scalar, b: Scalar) -> u128 {
    let rank = |x: Scalar| i128::from(UnaryOp::Abs.apply(x).bits()) * if x.to_f64() < 0.0 { -1 } else { 1 };
    rank(a).abs_diff(rank(b))
}

/// Zeros, infinities and NaN must be just those, and so must a 1 or a 0 at a special operand.
fn is_close(actual: Scalar, wanted: Scalar, is_special: bool) -> bool {
    match wanted.to_f64() {
        y if y.is_nan() => actual.to_f64().is_nan(),
        y if y.is_infinite() || is_special && (y == 0.0 || y.abs() == 1.0) => actual.bits() == wanted.bits(),
        _ => ulps_between(actual, wanted) <= 4,
    }
}

fn is_special(x: Scalar) -> bool {
    [0.0, 1.0, f64::INFINITY].contains(&x.to_f64().abs())
}

fn across(ty: ScalarType, low: f64, high: f64, steps: u64) -> impl Iterator<Item = Scalar> {
    (0..=steps).map(move |step| Scalar::F64(low + (high - low) * step as f64 / steps as f64).cast(ty))
}

fn any_bits(ty: ScalarType, count: u64) -> impl Iterator<Item = Scalar> {
    (0..count).map(move |step| Scalar::from_bits(ty, step.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

fn neighbours(ty: ScalarType, of: f64, reach: u64) -> impl Iterator<Item = Scalar> {
    (0..=2 * reach).map(move |step| Scalar::from_bits(ty, Scalar::F64(of).cast(ty).bits() - reach + step))
}

/// The default of this CPU, with and without fused multiply-add.
fn in_vectors(kernel: &Kernel) -> Vec<Compiled<'_>> {
    let machines = [Machine::host(1), Machine { has_fma: false, ..Machine::host(1) }];
    let compile =
        |machine| Compiled::new(kernel, &lowering::default_config(kernel, &[], machine), machine, Target::Cpu);
    machines.iter().map(compile).collect()
}

#[test]
fn elementary_functions_are_within_four_ulps_everywhere() {
    const STEPS: u64 = 1 << 16;
    let approximate = UnaryOp::ALL.iter().copied().filter(|op| op.is_approximate());
    for (op, ty) in approximate.flat_map(|op| [(op, F32), (op, F64)]) {
        let limit = if ty == F32 { 106.0 } else { 750.0 };
        let mut inputs = special_values(ty);
        inputs.extend([limit, 2.0, 2e5, 2e12].into_iter().flat_map(|end| across(ty, -end, end, STEPS)));
        inputs.extend(any_bits(ty, STEPS).chain([0.5, 1.0].into_iter().flat_map(|x| neighbours(ty, x, 1000))));
        inputs.extend((0..if ty == F32 { 24 } else { 53 }).map(|bit| Scalar::from_bits(ty, 3 << bit >> 1)));
        // Near a multiple of π/2, nearly all bits of an angle cancel.
        let right_angles = (1..STEPS).chain((1..8000).map(|n| n * n * n));
        inputs.extend(right_angles.flat_map(|n| neighbours(ty, n as f64 * std::f64::consts::FRAC_PI_2, 1)));

        let mut builder = FunctionBuilder::default();
        let argument = builder.argument(ty);
        let result = builder.unary(op, argument);
        let kernel = along_vectors(builder.finish(&[result]), &["y".into()], inputs.len(), Combine::Concat);
        // For the others, a GPU calls its own library.
        let is_our_own = matches!(op, UnaryOp::Exp | UnaryOp::Ln) || matches!(op.definition().code, Code::Expansion(_));
        let on_gpus = is_our_own.then(|| on_every_target(&kernel));
        for mut compiled in in_vectors(&kernel).into_iter().chain(on_gpus.into_iter().flatten()) {
            let mut worst = 0;
            for (&x, actual) in inputs.iter().zip(first_output(&mut compiled, &[&inputs])) {
                let wanted = op.apply(x);
                assert!(is_close(actual, wanted, is_special(x)), "{op:?} of {x:?} is {actual:?}, not {wanted:?}");
                worst = worst.max(if wanted.to_f64().is_nan() { 0 } else { ulps_between(actual, wanted) });
            }
            eprintln!("{op:?} of {ty} is within {worst} ULP");
        }
    }
}

#[test]
fn powers_are_within_four_ulps_and_exact_where_they_can_be() {
    for ty in [F32, F64] {
        let (number, range) = (|x: f64| Scalar::F64(x).cast(ty), if ty == F32 { 106.0 } else { 750.0 });
        let whole = (-60..=60i64).flat_map(|x| (0..50).map(move |y| (x, y)));
        let exact: Vec<_> = whole
            .filter_map(|(x, y)| {
                Some((x, y, x.checked_pow(y).filter(|&power| ty.of(power).to_i128() == power.into())?))
            })
            .flat_map(|(x, y, power)| {
                [[x, y.into(), power].map(|n| ty.of(n)), [ty.of(x * x), number(0.5), ty.of(x.abs())]]
            })
            .collect();
        let mut pairs: Vec<_> = exact.iter().map(|&[x, y, _]| (x, y)).collect();
        // Exponents that take each base to all results from 0 to infinity.
        for x in across(ty, 0.3, 3.0, 4000).chain(any_bits(ty, 4000)).chain(neighbours(ty, 1.0, 100)) {
            let reach = range / x.to_f64().abs().ln();
            pairs.extend(across(ty, -reach, reach, 40).flat_map(|y| [(x, y), (x, number(y.to_f64().round()))]));
        }
        let (bases, exponents): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();

        let mut builder = FunctionBuilder::default();
        let (x, y) = (builder.argument(ty), builder.argument(ty));
        let result = builder.binary(BinaryOp::Pow, x, y);
        let kernel = along_vectors(builder.finish(&[result]), &["power".into()], pairs.len(), Combine::Concat);
        for mut compiled in in_vectors(&kernel) {
            let powers = first_output(&mut compiled, &[&bases, &exponents]);
            exact.iter().zip(&powers).for_each(|([x, y, wanted], actual)| assert_eq!(actual, wanted, "{x:?} ^ {y:?}"));
            for (&(x, y), actual) in pairs.iter().zip(powers) {
                let (wanted, is_special) = (BinaryOp::Pow.apply(x, y), is_special(x) || is_special(y));
                assert!(is_close(actual, wanted, is_special), "{x:?} ^ {y:?} is {actual:?}, not {wanted:?}");
            }
        }
    }
}

#[test]
fn constant_exponents_give_what_any_other_would() {
    for ty in [F32, F64] {
        // The C library tells signalling NaNs from others.
        let numbers = any_bits(ty, 5000).filter(|x| !x.to_f64().is_nan());
        let bases: Vec<_> = special_values(ty).into_iter().chain(numbers).collect();
        for y in [-1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0, -2.5].map(|y| Scalar::F64(y).cast(ty)) {
            let mut builder = FunctionBuilder::default();
            let (x, exponent) = (builder.argument(ty), builder.constant(y));
            let result = builder.binary(BinaryOp::Pow, x, exponent);
            let kernel = along_vectors(builder.finish(&[result]), &["power".into()], bases.len(), Combine::Concat);
            let machine = Machine::host(1);
            let config = lowering::default_config(&kernel, &[], &machine);
            let powers = first_output(&mut Compiled::new(&kernel, &config, &machine, Target::Cpu), &[&bases]);
            for (&x, actual) in bases.iter().zip(powers) {
                assert!(is_close(actual, BinaryOp::Pow.apply(x, y), is_special(x)), "{x:?} ^ {y:?} is {actual:?}");
            }
        }
    }
}

/// One f32 accumulator would be off by several per cent after this many tenths.
#[test]
fn long_f32_sums_and_scans_do_not_stagnate() {
    let terms = vec![Scalar::F32(0.1); (1 << 22) + 77];
    let add = Operator::componentwise(BinaryOp::Add, &[F32]);
    for combine in [Combine::Reduce(add.clone()), Combine::Scan(add)] {
        let kernel = along_vectors(Function::identity(&[F32]), &["sum".into()], terms.len(), combine);
        let arbitrary = (0..6).map(|seed| Compiled::random(&kernel, &[], Space::Arbitrary, seed, Target::Cpu));
        for mut compiled in on_every_target(&kernel).into_iter().chain(arbitrary) {
            for (count, sum) in (1..=terms.len()).rev().zip(first_output(&mut compiled, &[&terms]).into_iter().rev()) {
                let exact = count as f64 * terms[0].to_f64();
                assert!((sum.to_f64() - exact).abs() <= 2e-4 * exact, "{count} tenths add up to {sum}");
            }
        }
    }
}

#[test]
fn angles_of_points_are_within_four_ulps_in_every_quadrant() {
    for ty in [F32, F64] {
        let sides =
            Vec::from_iter(special_values(ty).into_iter().chain(across(ty, -3.0, 3.0, 301)).chain(any_bits(ty, 100)));
        let (ys, xs): (Vec<_>, Vec<_>) = sides.iter().flat_map(|&y| sides.iter().map(move |&x| (y, x))).unzip();
        let mut builder = FunctionBuilder::default();
        let (y, x) = (builder.argument(ty), builder.argument(ty));
        let result = builder.binary(BinaryOp::Atan2, y, x);
        let kernel = along_vectors(builder.finish(&[result]), &["angle".into()], ys.len(), Combine::Concat);
        for mut compiled in in_vectors(&kernel) {
            for ((&y, &x), actual) in ys.iter().zip(&xs).zip(first_output(&mut compiled, &[&ys, &xs])) {
                assert!(is_close(actual, BinaryOp::Atan2.apply(y, x), is_special(y)), "{y:?}, {x:?} gives {actual:?}");
            }
        }
    }
}

#[test]
fn the_roots_of_whole_cubes_are_exact() {
    for (ty, largest) in [(F32, 255), (F64, 200_000)] {
        let (roots, cubes): (Vec<_>, Vec<_>) = (-largest..=largest).map(|n| (ty.of(n), ty.of(n * n * n))).unzip();
        let mut builder = FunctionBuilder::default();
        let argument = builder.argument(ty);
        let result = builder.unary(UnaryOp::Cbrt, argument);
        let kernel = along_vectors(builder.finish(&[result]), &["root".into()], cubes.len(), Combine::Concat);
        in_vectors(&kernel).iter_mut().for_each(|compiled| assert!(first_output(compiled, &[&cubes]) == roots));
    }
}
