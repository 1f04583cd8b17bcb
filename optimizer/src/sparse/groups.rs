//! Reductions along the lines of a plane as stages with a [`Grouping`], and products at its points alone.

use ir::{Count, Mapping, Points, Walk, WalkPart};
use mdh::ScalarType::{self, Si64, Ui32};
use mdh::{Access, Affine, BinaryOp, Combine, Grouping, Operand, Operator, Outside, Role, Stage};

use super::Rewriter;
use super::gather::Space;
use super::plane::Plane;
use super::reading::Read;
use super::rewrite::Totals;
use crate::Purpose;

impl Rewriter<'_> {
    /// One result for each index of `kept`. Across the stored lines, a sum is scattered, which spares flipping the pattern.
    pub(super) fn each_group(
        &mut self,
        plane: &Plane,
        [kept, reduced]: [usize; 2],
        operator: &Operator,
        op: BinaryOp,
        output: &Access,
    ) {
        let (stage, ty) = (&plane.stage, plane.stage.function.result_types()[0]);
        let needs_no_closing = op == BinaryOp::Add && plane.absent[0].is_some_and(|value| !value.is_true());
        // Additions into memory cannot be taken in two levels, as an f32 sum must be.
        let suits = ty != ScalarType::F32 && self.options.purpose != Purpose::ManyThreads;
        let scatters = needs_no_closing && kept != plane.dims[0] && suits;
        let (space, mut operands) = self.enter(plane, if scatters { [reduced, kept] } else { [kept, reduced] }, false);
        let (n, groups, mut function) = (space.dimensions(), stage.extents[kept].clone(), plane.function_of_points());
        let grouping = match scatters {
            true => {
                operands.push(Operand::Read(self.part(&space, WalkPart::Places, Ui32, space.points.clone())));
                function = function.with_unused_argument(Ui32);
                Grouping::Keys(operands.len() - 1)
            }
            false => Grouping::Runs(self.part(&space, WalkPart::Starts, Si64, groups.clone() + 1).buffer),
        };
        let space = Space { dims: [kept, reduced], ..space };
        let total = match needs_no_closing {
            true => self.import_access(&output.substitute(n, &space.indices())),
            false => Access::of_dims(self.temporary(ty, space.extents(groups.clone())), n, &Vec::from_iter(0..n)),
        };
        let indices =
            |first: usize| [first].into_iter().chain(1..n).map(|dim| Affine::index(n + 1, dim)).collect::<Vec<_>>();
        self.new.kernel.stages.push(Stage {
            extents: [space.extents(groups.clone()), vec![space.points.clone()]].concat(),
            operands: operands.iter().map(|operand| operand.substitute(n + 1, &indices(n))).collect(),
            function,
            combine: [space.combine(Combine::Concat), vec![Combine::Reduce(operator.clone())]].concat(),
            outputs: vec![Some(total.substitute(n + 1, &indices(0)))],
            grouping: Some(grouping),
        });
        if !needs_no_closing {
            let totals = Totals::of_lines(self, &space, total);
            self.close(plane, &space, op, totals, output);
        }
    }

    /// Whether a stage computes a dense plane whose cells could each be computed from a point's line and place.
    pub(super) fn can_sample(&self, stage: &Stage) -> bool {
        let [Some(output)] = &stage.outputs[..] else { return false };
        let is_gathered = |operand: &Operand| {
            operand
                .access()
                .is_some_and(|access| self.given.contains_key(&access.buffer) && self.sparse_behind(operand).is_none())
                && self.can_gather(stage, operand, [0, 1])
        };
        let is_plane = stage.dimensions() > 2 && *output == Access::of_dims(output.buffer, stage.dimensions(), &[0, 1]);
        is_plane
            && stage.grouping.is_none()
            && self.old.buffers[output.buffer].role == Role::Temporary
            && stage.combine[..2].iter().all(|it| *it == Combine::Concat)
            && (stage.operands.iter().all(is_gathered) || self.sparse_factors(stage).is_some())
    }

    /// If a stage is the product of two whole sparse matrices: how it reads that of its rows, and that of its columns.
    pub(super) fn sparse_factors(&self, stage: &Stage) -> Option<[Read; 2]> {
        let ([_, _, Combine::Reduce(sum)], [left, right]) = (&stage.combine[..], &stage.operands[..]) else {
            return None;
        };
        let is_whole = |read: &Read| {
            read.sparse.is_some() && read.coordinates.iter().all(|(_, mapping)| *mapping == Mapping::SAME)
        };
        let factor = |operand, dim| self.read(stage, operand).filter(|read| is_whole(read) && read.crosses([dim, 2]));
        (sum.simple_operation(0) == Some(BinaryOp::Add)).then_some([factor(left, 0)?, factor(right, 1)?])
    }

    /// The same as [`Self::sample`] for such a product: a group of terms for each point.
    fn sample_pairs(&mut self, reader: &Space, stage: &Stage, dims: [usize; 2], factors: [Read; 2]) -> Operand {
        let readings = dims.map(|dim| factors[dim].in_plane(Some(dim))).to_vec();
        let shape = self.new.walks[reader.walk].shape;
        let walk = self.walk(Walk { shape, readings, points: Points::MaskedPairs { mask: reader.walk } });
        let terms = self.count(Count::Points(walk), factors[0].stored_cells());
        let space = Space { stage, dims: [0, 2], others: Vec::new(), walk, points: terms.clone() };
        let operands: Vec<_> = (0..2)
            .map(|at| self.stored_cell(&space, &stage.operands[at], &factors[at], usize::from(dims[0] != at)))
            .collect();
        let (ty, function) = (stage.function.result_types()[0], self.annihilating(stage.clone()).function);
        let results = Access::of_dims(self.temporary(ty, vec![reader.points.clone()]), 1, &[0]);
        let starts = self.part(&space, WalkPart::Starts, Si64, reader.points.clone() + 1).buffer;
        self.new.kernel.stages.push(Stage {
            extents: vec![reader.points.clone(), terms],
            operands: operands.iter().map(|operand| operand.substitute(2, &[Affine::index(2, 1)])).collect(),
            function,
            combine: stage.combine[1..].to_vec(),
            outputs: vec![Some(Access::of_dims(results.buffer, 2, &[0]))],
            grouping: Some(Grouping::Runs(starts)),
        });
        Operand::Read(Access::of_dims(results.buffer, reader.dimensions(), &[0]))
    }

    /// If `access` reads all of a stage that is held back: that stage's dimensions for these of the reader.
    pub(super) fn sampled_dims(
        &self,
        access: &Access,
        dimensions: usize,
        [first, second]: [usize; 2],
    ) -> Option<[usize; 2]> {
        self.held.get(&access.buffer).filter(|_| access.outside == Outside::Never)?;
        let orders = [([first, second], [0, 1]), ([second, first], [1, 0])];
        orders
            .into_iter()
            .find(|(dims, _)| *access == Access::of_dims(access.buffer, dimensions, dims))
            .map(|(_, own)| own)
    }

    /// Adds the stage that is held back, over the points of the walk, and gives the read of its results.
    pub(super) fn sample(&mut self, reader: &Space, access: &Access, dims: [usize; 2]) -> Operand {
        let stage = self.held[&access.buffer];
        if let Some(factors) = self.sparse_factors(stage) {
            return self.sample_pairs(reader, stage, dims, factors);
        }
        let space = Space {
            stage,
            dims,
            others: (2..stage.dimensions()).collect(),
            walk: reader.walk,
            points: reader.points.clone(),
        };
        let operands = stage.operands.iter().map(|operand| self.gather(&space, operand)).collect();
        let results = self.temporary(stage.function.result_types()[0], vec![space.points.clone()]);
        self.new.kernel.stages.push(Stage {
            extents: space.extents(space.points.clone()),
            operands,
            combine: stage.combine[1..].to_vec(),
            outputs: vec![Some(Access::of_dims(results, space.dimensions(), &[0]))],
            ..stage.clone()
        });
        Operand::Read(Access::of_dims(results, reader.dimensions(), &[0]))
    }
}
