use std::collections::HashSet;

use cranelift_entity::EntityRef;

use crate::ScalarType::{F32, F64};
use crate::{
    Access, Affine, BinaryOp, Buffer, BufferId, Combine, Function, Kernel, Operand, Operator, Outside, Position, Role,
    Size, Stage,
};

/// `out[offset + Σ steps * indices] = x[i]`, where `x` has as many cells as the size argument says.
fn scatter(extents: &[i64], offset: i64, steps: &[i64]) -> Kernel {
    let mut kernel = Kernel { size_arguments: 1, ..Kernel::new("scatter") };
    let x = kernel.buffers.push(Buffer::dense("x", F32, vec![Size::argument(0)], Role::Input));
    let out = kernel.buffers.push(Buffer::dense("out", F32, vec![(1 << 50).into()], Role::Output));
    let position = Affine { offset: offset.into(), steps: steps.iter().map(|&step| step.into()).collect() };
    kernel.stages.push(Stage {
        grouping: None,
        extents: extents.iter().map(|&extent| extent.into()).collect(),
        operands: vec![Operand::Read(Access::of_dims(x, extents.len(), &[0]))],
        function: Function::identity(&[F32]),
        combine: vec![Combine::Concat; extents.len()],
        outputs: vec![Some(Access::affine(out, [position]))],
    });
    kernel
}

#[test]
fn injectivity_agrees_with_enumeration() {
    for code in 0..9 * 9 * 9 {
        let steps = [code % 9 - 2, code / 9 % 9 - 4, code / 81 * 2 + 1];
        for extents in [[3, 2, 2], [2, 5, 1], [2, 2, 4], [1, 3, 3]] {
            let points = extents.iter().product();
            let cell = |p: i64| {
                steps[0] * (p % extents[0])
                    + steps[1] * (p / extents[0] % extents[1])
                    + steps[2] * (p / extents[0] / extents[1])
            };
            let injective = (0..points).map(cell).collect::<HashSet<_>>().len() as i64 == points;
            assert_eq!(scatter(&extents, 100, &steps).verify_sizes(&[3]).is_ok(), injective, "{steps:?} {extents:?}");
        }
    }
}

#[test]
fn sizes_are_refused_with_their_cause() {
    let problem = |kernel: Kernel, size| kernel.verify_sizes(&[size]).unwrap_err().to_string();
    assert_eq!(scatter(&[3, 1 << 40], 0, &[2, 3]).verify_sizes(&[3]), Ok(()));
    assert_eq!(scatter(&[0, 4], -1, &[0, 0]).verify_sizes(&[0]), Ok(()));
    assert_eq!(
        problem(scatter(&[4, 3], 0, &[2, 3]), 4),
        "stage 0, output 0: the points (0, 2) and (3, 0) write the same cell of `out`"
    );
    assert!(problem(scatter(&[4], 0, &[1]), 3).ends_with("axis 1 of `x` is accessed at 3, but its size is 3"));
    assert!(problem(scatter(&[4], 2, &[-1]), 4).ends_with("accessed at -1, below zero"));
    assert!(problem(scatter(&[4], 0, &[1]), i64::MAX).contains("too large"));
    let mut partly_written = scatter(&[4], 0, &[1]);
    partly_written.buffers[BufferId::new(1)].role = Role::Temporary;
    assert!(problem(partly_written, 4).contains("only 4 of the"));
}

#[test]
fn broken_structures_are_refused_with_their_cause() {
    let refused = |cause: &str, damage: &dyn Fn(&mut Kernel)| {
        let mut kernel = scatter(&[4], 0, &[1]);
        assert_eq!(kernel.verify(), Ok(()));
        damage(&mut kernel);
        let problem = kernel.verify().unwrap_err().problem;
        assert!(problem.contains(cause), "{problem}");
    };
    let (x, out) = (BufferId::new(0), BufferId::new(1));
    let sum = |ty| Combine::Reduce(Operator::componentwise(BinaryOp::Add, &[ty]));
    let gather = |outside| {
        let positions = vec![Position::Indirect(Box::new(Access::of_dims(x, 1, &[0])))];
        Operand::Read(Access { buffer: x, positions, outside })
    };
    refused("size arguments", &|k| k.size_arguments = 0);
    refused("the function takes f32", &|k| k.buffers[x].ty = F64);
    refused("receives f32", &|k| k.buffers[out].ty = F64);
    refused("no earlier stage writes", &|k| k.buffers[x].role = Role::Temporary);
    refused("no stage writes", &|k| k.stages.clear());
    refused("more than one writer", &|k| k.stages.push(k.stages[0].clone()));
    refused("values to combine", &|k| k.stages[0].combine[0] = sum(F64));
    refused("reduced dimension", &|k| k.stages[0].combine[0] = sum(F32));
    refused("must be guarded", &|k| k.stages[0].operands[0] = gather(Outside::Never));
    refused("which is f32", &|k| k.stages[0].operands[0] = gather(Outside::Fill(F32.of(0))));
}
