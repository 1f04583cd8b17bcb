//! A stage with a [`Grouping`] in three passes: the terms of all members, their totals by group, and a copy of those.

use std::borrow::Cow;

use cranelift_entity::EntityRef;
use mdh::{Access, Buffer, BufferId, Combine, Function, Grouping, Kernel, Operand, Role, Scalar, Stage};
use values::word::{self, Word};

use super::Buffers;
use super::loops::Plain;

const NEAR_BYTES: usize = 1 << 20;

/// The second of the passes, for one of the results.
pub struct Groups {
    grouping: Grouping,
    operator: Plain,
    identity: Scalar,
    pub given: BufferId,
    pub terms: BufferId,
    pub totals: BufferId,
    /// The groups, the members, and the cells that each has.
    extents: [usize; 3],
}

impl Groups {
    /// Adds two temporaries for each result to `kernel`.
    pub fn split(kernel: &mut Kernel, stage: usize, sizes: &[i64]) -> (Stage, Vec<Self>, Stage) {
        let stage = kernel.stages[stage].clone();
        let (n, types, extents) = (stage.dimensions(), stage.function.result_types(), stage.extents_at(sizes));
        let mut along = |dim: usize, ty| {
            let dims: Vec<_> = [dim].into_iter().chain(1..n - 1).collect();
            let shape = dims.iter().map(|&dim| stage.extents[dim].clone()).collect();
            Access::of_dims(kernel.buffers.push(Buffer::dense("groups", ty, shape, Role::Temporary)), n, &dims)
        };
        let (terms, totals): (Vec<_>, Vec<_>) = types.iter().map(|&ty| (along(n - 1, ty), along(0, ty))).unzip();
        let operator = stage.combine[n - 1].operator().expect("members are reduced");
        let of_result = |result: usize| Self {
            grouping: stage.grouping.expect("only such a stage is split"),
            operator: Plain::components(operator).expect("its operator is plain")[result],
            identity: operator.component_identity(result).expect("a plain operator has one"),
            given: stage.group_buffer().expect("the kernel is verified"),
            terms: terms[result].buffer,
            totals: totals[result].buffer,
            extents: [extents[0], extents[n - 1], extents[1..n - 1].iter().product()].map(|extent| extent as usize),
        };
        let without = |dim: usize| {
            let mut flat = Stage { combine: vec![Combine::Concat; n], grouping: None, ..stage.clone() };
            flat.extents[dim] = 1.into();
            flat
        };
        let groups = (0..types.len()).map(of_result).collect();
        let operands = totals.into_iter().map(Operand::Read).collect();
        let copy = Stage { operands, function: Function::identity(&types), ..without(n - 1) };
        (Stage { outputs: terms.into_iter().map(Some).collect(), ..without(0) }, groups, copy)
    }

    /// See [`super::Evaluator::work`]. One thread does it all, and waits for each total that no near cache holds.
    pub fn work(&self) -> u64 {
        let [groups, members, width] = self.extents;
        let is_far = matches!(self.grouping, Grouping::Keys(_)) && groups * width * size_of::<Word>() > NEAR_BYTES;
        (members as u64).saturating_mul(4 * width as u64 + if is_far { 48 } else { 0 })
    }

    pub fn run(&self, Buffers { read, mut written }: Buffers) {
        let ([groups, members, width], ty) = (self.extents, self.identity.ty());
        let (bytes, given) = (&read[self.terms.index()][..members * width * ty.bytes()], read[self.given.index()]);
        let terms = bytemuck::try_cast_slice(bytes).ok().filter(|_| ty.bytes() == size_of::<Word>()).map_or_else(
            || {
                let mut words = Vec::from_iter(0..(members * width) as Word);
                word::gather(ty, bytes, &mut words);
                Cow::Owned(words)
            },
            Cow::Borrowed,
        );
        let mut totals = vec![word::from_scalar(self.identity); groups * width];
        match self.grouping {
            Grouping::Runs(_) => {
                let start =
                    |group: usize| i64::from_le_bytes(given.as_chunks().0[group]).clamp(0, members as i64) as usize;
                self.operator.fold_runs(&terms, width, &mut totals, start);
            }
            Grouping::Keys(_) => self.operator.scatter(&terms, width, &mut totals, &given.as_chunks().0[..members]),
        }
        word::scatter(ty, written[self.totals.index()], totals.into_iter().enumerate());
    }
}
