use super::*;
use crate::ScalarType::{F32, Si64};
use crate::{
    Access, Affine, BinaryOp, Buffer, Combine, Comparison, Function, FunctionBuilder, Operand, Operator, Role, Scalar,
    ScalarType, Stage,
};

fn operator(op: BinaryOp, ty: ScalarType) -> Operator {
    Operator::componentwise(op, &[ty])
}

/// Combines the cells of one dense input.
fn fold(ty: ScalarType, extents: &[i64], combine: Vec<Combine>) -> Kernel {
    let mut kernel = Kernel::new("fold");
    let all: Vec<_> = (0..extents.len()).collect();
    let kept: Vec<_> = all.iter().copied().filter(|&dim| !combine[dim].collapses()).collect();
    let shape = |dims: &[usize]| dims.iter().map(|&dim| extents[dim].into()).collect();
    let x = kernel.buffers.push(Buffer::dense("x", ty, shape(&all), Role::Input));
    let y = kernel.buffers.push(Buffer::dense("y", ty, shape(&kept), Role::Output));
    kernel.stages.push(Stage {
        grouping: None,
        extents: shape(&all),
        operands: vec![Operand::Read(Access::of_dims(x, all.len(), &all))],
        function: Function::identity(&[ty]),
        combine,
        outputs: vec![Some(Access::of_dims(y, all.len(), &kept))],
    });
    kernel
}

fn first_output(kernel: &Kernel, values: impl IntoIterator<Item = Scalar>) -> Vec<Cell> {
    kernel.verify().and_then(|()| kernel.verify_sizes(&[])).unwrap();
    let (ty, bytes) = (kernel.inputs().next().unwrap().1.ty, Cells::encode(values));
    run(kernel, &[], &[Cells { ty, bytes: &bytes }]).cells(0).to_vec()
}

fn sum(terms: &[f32]) -> Cell {
    let kernel = fold(F32, &[terms.len() as i64], vec![Combine::Reduce(operator(BinaryOp::Add, F32))]);
    first_output(&kernel, terms.iter().copied().map(Scalar::F32))[0]
}

#[test]
fn the_last_dimension_is_combined_first() {
    let (max, add) = (operator(BinaryOp::Max, Si64), operator(BinaryOp::Add, Si64));
    let results = |combine| -> Vec<_> {
        let cells = first_output(&fold(Si64, &[2, 3], combine), [1, -2, 5, 4, 0, -9].map(Scalar::Si64));
        cells.iter().map(|cell| cell.low.to_i128()).collect()
    };
    assert_eq!(results(vec![Combine::Reduce(max.clone()), Combine::Reduce(add.clone())]), [4]);
    assert_eq!(results(vec![Combine::Scan(add.clone()), Combine::Reduce(max.clone())]), [5, 9]);
    assert_eq!(results(vec![Combine::Reduce(max), Combine::Scan(add)]), [4, 4, 4]);
}

#[test]
fn a_rounded_number_is_surely_no_nan() {
    let (mut kernel, mut f) = (fold(F32, &[2], vec![Combine::Concat]), FunctionBuilder::default());
    let x = f.argument(F32);
    let logarithm = f.unary(crate::UnaryOp::Ln, x);
    let is_nan = f.compare(Comparison::Ne, logarithm, logarithm, F32);
    kernel.stages[0].function = f.finish(&[is_nan]);
    let cells = first_output(&kernel, [3.0, -3.0].map(Scalar::F32));
    assert_eq!(
        Vec::from_iter(cells.iter().map(|cell| [cell.low, cell.high])),
        [0.0, 1.0].map(|it| [Scalar::F32(it); 2])
    );
}

#[test]
fn scans_of_every_length_give_every_prefix() {
    for length in 1..70 {
        let kernel = fold(Si64, &[length], vec![Combine::Scan(operator(BinaryOp::Add, Si64))]);
        let prefixes = first_output(&kernel, (1..=length).map(Scalar::Si64));
        assert!((1..).zip(prefixes).all(|(n, cell)| cell.low == Scalar::Si64(n * (n + 1) / 2)), "{length}");
    }
}

#[test]
fn a_sum_allows_any_order_but_no_lost_term() {
    let terms: Vec<f32> = (0..1000).map(|i| 1.0 + (i as f32).sin() / 2.0).collect();
    let cell = sum(&terms);
    let fused = terms.iter().fold(0.0, |sum, term| term.mul_add(1.0, sum));
    assert!(cell.allows(Scalar::F32(fused)) && cell.allows(Scalar::F32(terms.iter().rev().sum())));
    assert!(!cell.allows(Scalar::F32(terms[1..].iter().sum())));
}

#[test]
fn sums_of_small_whole_numbers_are_exact_and_long_sums_must_not_stagnate() {
    assert_eq!(sum(&vec![3.0; 1 << 20]).to_string(), "3145728");
    let tenths = vec![0.1; 1 << 21];
    assert!(sum(&tenths).allows(Scalar::F32(209_715.2)) && !sum(&tenths).allows(Scalar::F32(tenths.iter().sum())));
}

#[test]
fn overflow_may_depend_on_the_order_but_infinite_terms_do_not() {
    let risky = sum(&[3e38, -3e38, 3e38, -3e38]);
    assert!([0.0, f32::INFINITY, f32::NAN].iter().all(|&x| risky.allows(Scalar::F32(x))));
    assert_eq!(sum(&[1.5, f32::INFINITY, 2.0]).to_string(), "inf");
    assert_eq!(sum(&[f32::NEG_INFINITY, f32::INFINITY, 2.0]).to_string(), "NaN");
}

/// Row sums into a temporary, then the index of the first greatest.
fn best_row(rows: i64, columns: i64) -> Kernel {
    let mut kernel = fold(F32, &[rows, columns], vec![Combine::Concat, Combine::Reduce(operator(BinaryOp::Add, F32))]);
    let sums = kernel.outputs().next().unwrap().0;
    kernel.buffers[sums].role = Role::Temporary;
    let best = kernel.buffers.push(Buffer::dense("best", Si64, Vec::new(), Role::Output));
    let mut builder = FunctionBuilder::default();
    let [a, i, b, j] = [F32, Si64, F32, Si64].map(|ty| builder.argument(ty));
    let later_wins = builder.compare(Comparison::Gt, b, a, Si64);
    let results = [builder.select(later_wins, b, a), builder.select(later_wins, j, i)];
    kernel.stages.push(Stage {
        grouping: None,
        extents: vec![rows.into()],
        operands: vec![Operand::Read(Access::of_dims(sums, 1, &[0])), Operand::Index(Affine::index(1, 0))],
        function: Function::identity(&[F32, Si64]),
        combine: vec![Combine::Reduce(Operator(builder.finish(&results)))],
        outputs: vec![None, Some(Access::of_dims(best, 1, &[]))],
    });
    kernel
}

#[test]
fn only_a_near_tie_leaves_an_arg_max_open() {
    let best = |values: [f32; 6]| first_output(&best_row(2, 3), values.map(Scalar::F32))[0].to_string();
    assert_eq!(best([0.1, 0.2, 0.3, 0.3, 0.2, 0.1]), "between 0 and 1");
    assert_eq!(best([0.1, 0.2, 0.3, 0.3, 0.2, 0.1001]), "1");
    assert_eq!(best([1.0, 2.0, 3.0, 3.0, 2.0, 1.0]), "0");
}

#[test]
fn a_sample_agrees_with_the_whole_and_stops_when_told() {
    let bytes = Cells::encode((0..200 * 300).map(|i| Scalar::F32((i * 7919 % 101) as f32)));
    let inputs = [Cells { ty: F32, bytes: &bytes }];
    let scan = fold(F32, &[200, 300], vec![Combine::Concat, Combine::Scan(operator(BinaryOp::Add, F32))]);
    for kernel in [&scan, &best_row(200, 300)] {
        let (whole, some) = (run(kernel, &[], &inputs), sample(kernel, &[], &inputs, 1, &mut || true).unwrap());
        assert_eq!(some.cells(0).first(), whole.cells(0).last());
        assert!(some.cells(0).iter().all(|cell| *cell == whole.cells(0)[cell.index]));
    }
    let mut polls = 0;
    let mut twice = || {
        polls += 1;
        polls <= 2
    };
    assert_eq!(sample(&best_row(200, 300), &[], &inputs, 1, &mut twice), None);
}
