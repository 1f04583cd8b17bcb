//! Stages that share a block on a GPU, and stages with groups there.

use machine::{Gpu, Machine};
use mdh::ScalarType::{F32, F64, Si32, Si64, Ui32};
use mdh::reference;
use mdh::{Access, BinaryOp, Buffer, Cells, Combine, Function, Grouping, Kernel, Operand, Operator, Role, Size, Stage};

use super::forms::instantiated;
use super::harness::{Compiled, Dice, Space, Target, check, input_cells};
use super::seeds;
use super::workloads::assembled_without_spills;
use crate::generator::Call;
use crate::support;

/// Totals of the rows of a matrix by their runs or their keys, for any numbers of groups and of rows.
fn grouped(dice: &mut Dice, has_runs: bool) -> (Kernel, Vec<Call>) {
    let (ty, op) = dice.one_of(&[(F32, BinaryOp::Add), (F64, BinaryOp::Max), (Si32, BinaryOp::Add)]);
    let (columns, [groups, rows]) = (dice.one_of(&[1, 1, 3, 40]), [0, 1].map(Size::argument));
    let mut kernel = Kernel { size_arguments: 2, ..Kernel::new("Groups") };
    let mut buffer = |name, ty, shape, role| kernel.buffers.push(Buffer::dense(name, ty, shape, role));
    let terms =
        Operand::Read(Access::of_dims(buffer("X", ty, vec![rows.clone(), columns.into()], Role::Input), 3, &[2, 1]));
    let (operands, function, grouping) = if has_runs {
        (
            vec![terms],
            Function::identity(&[ty]),
            Grouping::Runs(buffer("starts", Si64, vec![groups.clone() + 1], Role::Input)),
        )
    } else {
        let keys = Operand::Read(Access::of_dims(buffer("keys", Ui32, vec![rows.clone()], Role::Input), 3, &[2]));
        (vec![terms, keys], Function::identity(&[ty]).with_unused_argument(Ui32), Grouping::Keys(1))
    };
    let totals = Access::of_dims(buffer("T", ty, vec![groups.clone(), columns.into()], Role::Output), 3, &[0, 1]);
    kernel.stages.push(Stage {
        extents: vec![groups, columns.into(), rows],
        operands,
        function,
        combine: vec![Combine::Concat, Combine::Concat, Combine::Reduce(Operator::componentwise(op, &[ty]))],
        outputs: vec![Some(totals)],
        grouping: Some(grouping),
    });
    let call = |groups: i64| {
        // One group has most of the rows, and some have none.
        let lengths =
            (0..groups).map(|group| if group == groups / 2 { 1500 / columns } else { dice.one_of(&[0, 1, 2, 9]) });
        let keys =
            Vec::from_iter(lengths.zip(0..).flat_map(|(length, group)| std::iter::repeat_n(group, length as usize)));
        let rows = keys.len() as i64;
        let list = match has_runs {
            true => Cells::encode((0..=groups).map(|group| Si64.of(keys.partition_point(|&key| key < group) as i64))),
            // A key past the groups belongs to none.
            false => Cells::encode(
                (0..keys.len()).map(|at| Ui32.of(if at % 11 == 3 { -1 } else { keys[at * 7 % keys.len()] })),
            ),
        };
        let terms = Cells::encode((0..rows * columns).map(|_| ty.of(dice.one_of(&[-3, 0, 1, 2, 7]))));
        Call { sizes: vec![groups, rows], inputs: vec![terms, list] }
    };
    (kernel, [[5, 70], [150, 1]][usize::from(has_runs)].map(call).into())
}

fn check_groups(seed: u64, target: Target) {
    let (kernel, calls) = grouped(&mut Dice::new(seed), seed.is_multiple_of(2));
    kernel.verify().unwrap();
    check(&kernel, &calls, &[if seed % 4 < 2 { Space::Default } else { Space::Searched }], seed, target);
}

#[test]
fn groups_as_cuda() {
    seeds::for_each(0..8, Target::CudaShim, check_groups);
}

#[test]
fn groups_on_opencl() {
    seeds::for_each(8..12, Target::OpenCl, check_groups);
}

#[test]
fn groups_under_oclgrind() {
    seeds::for_each(12..16, Target::Oclgrind, check_groups);
}

const SOFTMAX: &str = "fn shifted(x, top) = exp(x - top); fn share(x, total) = x / total;
    Softmax<T | R, W> := out_view( M: (r,c) -> (r) ) o md_hom<R, W>( id, (++, max) ) o inp_view( X: (r,c) -> (r,c) );
    out_view( E: (r,c) -> (r,c) ) o md_hom<R, W>( shifted, (++, ++) ) o inp_view( X: (r,c) -> (r,c), M: (r,c) -> (r) );
    out_view( S: (r,c) -> (r) ) o md_hom<R, W>( id, (++, +) ) o inp_view( E: (r,c) -> (r,c) );
    out_view( Y: (r,c) -> (r,c) ) o md_hom<R, W>( share, (++, ++) ) o inp_view( E: (r,c) -> (r,c), S: (r,c) -> (r) )";
const NORMAL_PRODUCT: &str =
    "Normal<T | R, W> := out_view( U: (r,c) -> (r) ) o md_hom<R, W>( *, (++, +) ) o inp_view( X: (r,c) -> (r,c), V: (r,c) -> (c) );
    out_view( Y: (c,r) -> (c) ) o md_hom<W, R>( *, (++, +) ) o inp_view( X: (c,r) -> (r,c), U: (c,r) -> (r) )";
/// Each with large and with small sizes, and its launches: the last has a merge.
const FUSED: [(&str, [&str; 2], usize); 5] = [
    (SOFTMAX, ["T=f32 R=8192 W=1000", "T=f32 R=9 W=37"], 1),
    (include_str!("../../../examples/operators/layer_norm.mdh"), ["T=f32 R=4096 W=768", "T=f32 R=11 W=20"], 1),
    (include_str!("../../../examples/operators/attention.mdh"), ["T=f32 H=16 N=512 D=64", "T=f32 H=2 N=67 D=5"], 1),
    (include_str!("../../../examples/operators/unsharp.mdh"), ["H=1536 W=2560", "H=9 W=14"], 1),
    (NORMAL_PRODUCT, ["T=f64 R=1000000 W=100", "T=f64 R=150 W=7"], 2),
];

#[test]
fn a_pipeline_of_rows_is_one_launch_and_keeps_its_temporaries_on_the_chip() {
    let machine = Machine::of_gpu(108, Gpu::of_capability(80));
    for (text, [sizes, _], launches) in FUSED {
        let kernel = instantiated(text, sizes);
        let config = lowering::default_config(&kernel, &[], &machine);
        let program = lowering::lower(&kernel, &config, &machine).unwrap();
        assert_eq!(program.launches.len(), launches, "{}: {config}", kernel.name);
        assert!(launches > 1 || program.scratch_bytes.is_zero(), "{}: {config}", kernel.name);
        assembled_without_spills(&kernel.name, &program);
    }
}

fn check_fused(seed: u64, target: Target) {
    let (text, [_, sizes], _) = FUSED[seed as usize % FUSED.len()];
    let (kernel, dice) = (instantiated(text, sizes), &mut Dice::new(seed));
    let input =
        |(_, it): (_, &Buffer)| Cells::encode((0..it.cells(&[])).map(|_| it.ty.of(dice.one_of(&[-2, 0, 1, 3]))));
    let call = Call { sizes: Vec::new(), inputs: kernel.inputs().map(input).collect() };
    check(&kernel, &[call], &[if seed < FUSED.len() as u64 { Space::Default } else { Space::Searched }], seed, target);
}

#[test]
fn fused_stages_have_no_races_under_oclgrind() {
    seeds::for_each(0..2 * FUSED.len() as u64, Target::Oclgrind, check_fused);
}

/// Two guarded stores with only a barrier between them, which PoCL 3.1 takes or skips for a whole work-group.
#[test]
fn a_guard_right_after_a_barrier_is_each_threads_own_on_opencl() {
    let Some(device) = support::opencl() else { return };
    let text =
        "K<R> := out_view( A<f32>: (r,c) -> (r) ) o md_hom<R, 3>( id, (++, +) ) o inp_view( X<f32>: (r,c) -> (r,c) );
        out_view( B<f32>: (r,c) -> (r) ) o md_hom<R, 3>( id, (++, max) ) o inp_view( X: (r,c) -> (r,c) );
        out_view( Y<f32>: (r) -> () ) o md_hom<R>( *, (+) ) o inp_view( A: (r) -> (r), B: (r) -> (r) )";
    let call = Call { sizes: Vec::new(), inputs: vec![Cells::encode((1..10).map(|cell| F32.of(cell)))] };
    let (kernel, machine) = (instantiated(text, "R=3"), &device.info().machine);
    let config = lowering::default_config(&kernel, &[], machine);
    assert_eq!(config.sweeps.len(), 1, "{config}");
    let expected = reference::run(&kernel, &[], &input_cells(&kernel, &call.inputs));
    Compiled::new(&kernel, &config, machine, Target::OpenCl).assert_agrees(&call, &expected);
}

#[test]
fn fused_stages_on_opencl() {
    seeds::for_each(0..FUSED.len() as u64, Target::OpenCl, check_fused);
}

#[test]
fn fused_stages_as_cuda() {
    seeds::for_each(0..FUSED.len() as u64, Target::CudaShim, check_fused);
}

#[test]
fn an_absolute_value_is_no_maximum_with_a_negative() {
    let text = "fn f(a, b, c) = max(max(abs(a), b), as.si32(-c > 0));
        K<N> := out_view( O<si32>: (i) -> (i) ) o md_hom<N>( f, (++) ) o inp_view( A<si32>: (i) -> (i), B<si32>: (i) -> (i), C<si16>: (i) -> (i) )";
    let (kernel, machine) = (instantiated(text, "N=1000"), Machine::of_gpu(108, Gpu::NVIDIA));
    let program = lowering::lower(&kernel, &lowering::default_config(&kernel, &[], &machine), &machine).unwrap();
    for ptx in assembled_without_spills("abs", &program).into_iter().flatten() {
        assert!(ptx.contains("abs.s32") && !ptx.contains("neg.s16"), "{ptx}");
    }
}

#[test]
fn a_sweep_that_scatters_leaves_no_multiprocessor_idle() {
    let text = "K<N, G> := out_view( B<si64>: (i,c) -> (i) ) o md_hom<N, 32>( id, (++, max) ) o inp_view( X<si64>: (i,c) -> (i,c) );
        out_view( H<si64>[G]: (i) -> (B(i)) ) o md_hom<N>( id, (+) ) o inp_view( B: (i) -> (i) )";
    let machine = Machine::of_gpu(108, Gpu::of_capability(80));
    let blocks = ["N=1000000 G=100", "N=1000000 G=3000"].map(|sizes| {
        let config = lowering::default_config(&instantiated(text, sizes), &[], &machine);
        config.sweeps.iter().map(|sweep| sweep.tasks).min()
    });
    assert!(blocks[0] >= Some(108) && blocks[1].is_none_or(|blocks| blocks >= 108), "{blocks:?}");
}
