//! The ways in which the points of a walk make a result: one cell for each, one for all, or one for each line.

use ir::{Count, Points, ResultPattern, Walk, WalkPart};
use mdh::ScalarType::{self, Si32, Si64, Ui32};
use mdh::{
    Access, Affine, BinaryOp, Buffer, Combine, Comparison, Function, FunctionBuilder, Operand, Operator, Outside,
    Position, Role, Size, Stage,
};

use super::gather::Space;
use super::plane::Plane;
use super::{Rewriter, extent, zeros};

/// A term of a product of two sparse matrices takes about as much memory as this many cells of a dense one.
const CELLS_PER_PAIR: f64 = 4.0;
/// With more of its cells stored, a matrix is multiplied faster as a dense one.
const DENSE_SHARE: f64 = 0.5;

impl Rewriter<'_> {
    /// Adds the stages that stand for the plane's, or does nothing and says so.
    pub(super) fn over_plane(&mut self, plane: &Plane) -> bool {
        let (stage, [first, second]) = (&plane.stage, plane.dims);
        let others: Vec<_> = (0..stage.dimensions()).filter(|dim| !plane.dims.contains(dim)).collect();
        let Some((Some(output), dropped)) = stage.outputs.split_first() else { return false };
        if others.iter().any(|&dim| stage.combine[dim] != Combine::Concat) || dropped.iter().any(Option::is_some) {
            return false;
        }
        let (dims, operator) = match plane.dims.map(|dim| &stage.combine[dim]) {
            [Combine::Concat, Combine::Concat] => return others.is_empty() && self.each_point(plane, output),
            [Combine::Reduce(outer), Combine::Reduce(inner)] if outer == inner => ([first, second], inner),
            [Combine::Concat, Combine::Reduce(operator)] => ([first, second], operator),
            [Combine::Reduce(operator), Combine::Concat] => ([second, first], operator),
            _ => return false,
        };
        let (keeps_lines, lines) = (!stage.combine[dims[0]].collapses(), stage.extents[dims[0]].clone());
        if let Some(op) = self.folding_operation(plane, operator).filter(|_| keeps_lines) {
            let is_dense_enough = !others.is_empty() && plane.points() as f64 > DENSE_SHARE * plane.cells();
            if !is_dense_enough {
                self.each_group(plane, dims, operator, op, output);
            }
            return !is_dense_enough;
        }
        // Running totals are kept for every point, and should not outgrow the dense copy that they avoid.
        let repeats: f64 = others.iter().map(|&dim| extent(stage, dim) as f64).product();
        if repeats > 1.0 && repeats * plane.points() as f64 > plane.cells() {
            return false;
        }
        if keeps_lines && ir::builtins::finds_first_extreme(operator) && plane.absent[1].is_some() {
            // The cells that are not stored all tie, so only the first of each line can win.
            let (space, operands) = self.enter(plane, dims, true);
            let total = self.each_line(&space, operands, plane.function_of_points(), operator, lines.clone());
            let output = self.import_access(&output.substitute(space.dimensions(), &space.indices()));
            self.copy(&space, lines, total, output);
            return true;
        }
        let Some(op) = self.folding_operation(plane, operator) else { return false };
        let (space, operands) = self.enter(plane, dims, false);
        let totals = if keeps_lines {
            let total = self.each_line(&space, operands, plane.function_of_points(), operator, lines);
            Totals::of_lines(self, &space, total)
        } else {
            let total = self.all_points(&space, operands, plane.function_of_points(), operator);
            let bounds = [0.into(), space.points.clone()];
            let bounds = bounds.map(|count: Size| Operand::Index(Affine::constant(space.dimensions(), count)));
            Totals { lines: 1.into(), total, bounds, cells: extent(stage, first) * extent(stage, second) }
        };
        self.close(plane, &space, op, totals, output);
        true
    }

    /// The same for a product of two sparse matrices, if its terms are few.
    pub(super) fn over_pairs(&mut self, stage: &Stage) -> Option<()> {
        let ([Combine::Concat, Combine::Concat, Combine::Reduce(operator)], [Some(output)], [left, right]) =
            (&stage.combine[..], &stage.outputs[..], &stage.operands[..])
        else {
            return None;
        };
        let factor =
            |operand, dims| self.read(stage, operand).filter(|read| read.sparse.is_some() && read.crosses(dims));
        let reads = [factor(left, [0, 2])?, factor(right, [2, 1])?];
        let vanishes = |are_absent: [bool; 2]| {
            zeros::results(&stage.function, &self.known(stage, &are_absent))
                .is_some_and(|absent| absent[0].is_some_and(|value| !value.is_true()))
        };
        let [rows, columns, inner] = [0, 1, 2].map(|dim| extent(stage, dim));
        let terms = reads[0].stored_cells() as f64 * reads[1].stored_cells() as f64 / inner as f64;
        let dense_cells = rows as f64 * columns as f64 + inner as f64 * rows.min(columns) as f64;
        let is_sum = operator.simple_operation(0) == Some(BinaryOp::Add);
        let suits = terms * CELLS_PER_PAIR <= dense_cells && terms < f64::from(u32::MAX);
        (is_sum && suits && vanishes([true, false]) && vanishes([false, true])).then_some(())?;
        self.is_result_by_rows(stage, output, [0, 1]).then_some(())?;

        let readings = vec![reads[0].in_plane(Some(0)), reads[1].in_plane(Some(2))];
        let walk = self.walk(Walk { shape: [rows, columns], readings, points: Points::Pairs { inner } });
        let estimate = terms.ceil() as usize;
        let [points, lines] = [Count::Points(walk), Count::Lines(walk)].map(|count| self.count(count, estimate));
        let space = Space { stage, dims: [0, 2], others: Vec::new(), walk, points };
        let operands = (0..2).map(|at| self.stored_cell(&space, &stage.operands[at], &reads[at], at)).collect();
        let total = self.each_line(&space, operands, stage.function.clone(), operator, lines.clone());
        let output = self.sparse_result(output, walk, lines.clone(), estimate);
        self.copy(&space, lines, total, output);
        Some(())
    }

    /// The operation of a reduction that can make up afterwards for the points that it left out.
    fn folding_operation(&self, plane: &Plane, operator: &Operator) -> Option<BinaryOp> {
        let stage = &plane.stage;
        let is_steady = |(operand, &drives): (&Operand, &bool)| {
            drives || !plane.dims.iter().any(|&dim| stage.combine[dim].collapses() && operand.depends_on(dim))
        };
        let are_alike = plane.absent[0].is_some()
            || stage.function.checks().is_empty() && stage.operands.iter().zip(&plane.drives).all(is_steady);
        let op = operator.simple_operation(0).filter(|_| are_alike && operator.components() == 1)?;
        matches!(op, BinaryOp::Add | BinaryOp::Min | BinaryOp::Max).then_some(op)
    }

    fn is_result_by_rows(&self, stage: &Stage, output: &Access, dims: [usize; 2]) -> bool {
        let shape = dims.map(|dim| extent(stage, dim));
        let steps = self.old.address(output, stage.dimensions()).map(|address| address.steps);
        self.old.buffers[output.buffer].role == Role::Output
            && self.result.is_some_and(fits_a_pattern)
            && steps.is_some_and(|steps| dims.map(|dim| steps[dim].evaluate(&[])) == [shape[1] as i64, 1])
    }

    /// A stage that visits every cell, of a single row for one, still passes on that its zeros annihilate.
    pub(super) fn compress(&mut self, stage: &Stage) {
        let is_sparse: Vec<_> = stage.operands.iter().map(|operand| self.sparse_behind(operand).is_some()).collect();
        let stays_zero = zeros::passes_on(&stage.function, &self.known(stage, &is_sparse));
        let is_result = stage.writes().all(|output| self.old.buffers[output.buffer].role == Role::Output);
        let is_cellwise = stage.combine.iter().all(|combine| *combine == Combine::Concat);
        if let Some(shape) =
            self.result.filter(|&shape| stays_zero && is_result && is_cellwise && fits_a_pattern(shape))
        {
            let entries =
                stage.operands.iter().filter_map(|operand| self.sparse_behind(operand)?.ty.entries).sum::<usize>();
            self.new.result = Some((ResultPattern::Compressed, entries.min(shape[0] * shape[1])));
        }
    }

    fn sparse_result(&mut self, output: &Access, walk: usize, entries: Size, estimate: usize) -> Access {
        let (buffer, ty) = (self.import(output.buffer), self.old.buffers[output.buffer].ty);
        self.new.kernel.buffers[buffer] = Buffer::dense("out", ty, vec![entries], Role::Output);
        self.new.result = Some((ResultPattern::Walked(walk), estimate));
        Access::of_dims(buffer, 1, &[0])
    }

    /// The result is sparse too, and compressed by its rows.
    fn each_point(&mut self, plane: &Plane, output: &Access) -> bool {
        let ([first, second], stays_zero) = (plane.dims, plane.absent[0].is_some_and(|value| !value.is_true()));
        let is_by_rows = |&dims: &[usize; 2]| stays_zero && self.is_result_by_rows(&plane.stage, output, dims);
        let Some(dims) = [[first, second], [second, first]].into_iter().find(is_by_rows) else { return false };
        let (space, operands) = self.enter(plane, dims, false);
        let output = self.sparse_result(output, space.walk, space.points.clone(), plane.points());
        self.push(&space, (space.points.clone(), Combine::Concat), operands, plane.function_of_points(), output);
        true
    }

    fn all_points(&mut self, space: &Space, operands: Vec<Operand>, function: Function, operator: &Operator) -> Access {
        let (n, shape) = (space.dimensions(), space.extents(1.into()).split_off(1));
        let total = Access::of_dims(self.temporary(function.result_types()[0], shape), n, &Vec::from_iter(1..n));
        let combine = Combine::Reduce(operator.clone());
        self.push(space, (space.points.clone(), combine), operands, function, total.clone());
        total
    }

    /// A scan over all points that starts afresh with each line. Gives the gather of where the lines end.
    pub(super) fn each_line(
        &mut self,
        space: &Space,
        mut operands: Vec<Operand>,
        function: Function,
        operator: &Operator,
        lines: Size,
    ) -> Access {
        let (n, types) = (space.dimensions(), function.result_types());
        let mut b = FunctionBuilder::default();
        let arguments: Vec<_> = function.argument_types().iter().map(|&ty| b.argument(ty)).collect();
        let results = [b.call(&function, &arguments), vec![b.argument(Ui32)]].concat();
        let function = b.finish(&results);

        let extents = space.extents(space.points.clone());
        let running = Access::of_dims(self.temporary(types[0], extents.clone()), n, &Vec::from_iter(0..n));
        operands.push(Operand::Read(self.part(space, WalkPart::Lines, Ui32, space.points.clone())));
        let mut outputs = vec![None; results.len()];
        outputs[0] = Some(running.clone());
        let combine = space.combine(Combine::Scan(restarting(operator, &types)));
        self.new.kernel.stages.push(Stage { extents, operands, function, combine, outputs, grouping: None });

        let empty = operator.component_identity(0).unwrap_or(types[0].of(0));
        let mut total = Access { outside: Outside::Fill(empty), ..running };
        total.positions[0] = Position::Indirect(self.part(space, WalkPart::Lasts, Si64, lines).into());
        total
    }

    pub(super) fn copy(&mut self, space: &Space, lines: Size, total: Access, output: Access) {
        let function = Function::identity(&[self.new.kernel.buffers[total.buffer].ty]);
        self.push(space, (lines, Combine::Concat), vec![Operand::Read(total)], function, output);
    }

    /// Folds the points that were left out into each total, and writes the result.
    pub(super) fn close(&mut self, plane: &Plane, space: &Space, op: BinaryOp, totals: Totals, output: &Access) {
        let Totals { lines, total, bounds, cells } = totals;
        let (mut b, ty) = (FunctionBuilder::default(), plane.stage.function.result_types()[0]);
        let at_line = |operand: &Operand| operand.substitute(space.dimensions(), &space.indices());
        let mut operands: Vec<_> = [Operand::Read(total)].into_iter().chain(bounds).collect();
        let [stored, first, end] = [ty, Si64, Si64].map(|ty| b.argument(ty));
        let absent = plane.absent[0].map(|value| b.constant(value)).unwrap_or_else(|| {
            let argument = |(operand, &drives): (&Operand, &bool)| {
                let ty = self.old.operand_type(operand);
                operands.extend((!drives).then(|| self.import_operand(&at_line(operand))));
                if drives { b.constant(ty.of(0)) } else { b.argument(ty) }
            };
            let arguments: Vec<_> = plane.stage.operands.iter().zip(&plane.drives).map(argument).collect();
            b.call(&plane.stage.function, &arguments)[0]
        });
        let (count, cells) = (b.binary(BinaryOp::Sub, end, first), b.constant(mdh::Scalar::Si64(cells as i64)));
        let gaps = b.binary(BinaryOp::Sub, cells, count);
        let times = b.cast(gaps, ty);
        let absent = if op == BinaryOp::Add { b.binary(BinaryOp::Mul, absent, times) } else { absent };
        let (has_gaps, with_gaps) = (b.compare_with(Comparison::Gt, gaps, 0), b.binary(op, stored, absent));
        let result = b.select(has_gaps, with_gaps, stored);
        let output = self.import_access(&output.substitute(space.dimensions(), &space.indices()));
        self.push(space, (lines, Combine::Concat), operands, b.finish(&[result]), output);
    }

    /// Adds a stage over a `first` dimension and the others of `space`.
    fn push(
        &mut self,
        space: &Space,
        first: (Size, Combine),
        operands: Vec<Operand>,
        function: Function,
        output: Access,
    ) {
        let (extents, combine, outputs) = (space.extents(first.0), space.combine(first.1), vec![Some(output)]);
        self.new.kernel.stages.push(Stage { extents, operands, function, combine, outputs, grouping: None });
    }

    pub(super) fn temporary(&mut self, ty: ScalarType, shape: Vec<Size>) -> mdh::BufferId {
        self.new.kernel.buffers.push(Buffer::dense("totals", ty, shape, Role::Temporary))
    }
}

/// A single cell stays dense, since it may stand for a scalar.
fn fits_a_pattern(shape: [usize; 2]) -> bool {
    shape[0] * shape[1] > 1 && shape.iter().all(|&extent| u32::try_from(extent).is_ok())
}

/// `operator` on tuples that end with their line's number, and that starts afresh with each line.
fn restarting(operator: &Operator, types: &[ScalarType]) -> Operator {
    let mut b = FunctionBuilder::default();
    let [(left, left_line), (right, right_line)] =
        [(); 2].map(|()| (types.iter().map(|&ty| b.argument(ty)).collect::<Vec<_>>(), b.argument(Ui32)));
    // Lines ascend, so a run that ends in the line where the last one ended lies within it.
    let continues = b.compare(Comparison::Eq, left_line, right_line, Si32);
    let joined = b.call(&operator.0, &[left, right.clone()].concat());
    let mut results: Vec<_> = joined.into_iter().zip(right).map(|(both, own)| b.select(continues, both, own)).collect();
    results.push(right_line);
    Operator(b.finish(&results))
}

/// Over the points that were visited, one for each of `lines`.
pub(super) struct Totals {
    lines: Size,
    total: Access,
    /// The number of its first point, and of the one after its last.
    bounds: [Operand; 2],
    /// That each stands for.
    cells: usize,
}

impl Totals {
    pub fn of_lines(rewriter: &mut Rewriter, space: &Space, total: Access) -> Self {
        let lines = space.stage.extents[space.dims[0]].clone();
        let starts = rewriter.part(space, WalkPart::Starts, Si64, lines.clone() + 1).buffer;
        let at = |ahead: i64| Affine { offset: ahead.into(), ..Affine::index(space.dimensions(), 0) };
        let bounds = [0, 1].map(|ahead| Operand::Read(Access::affine(starts, [at(ahead)])));
        Self { lines, total, bounds, cells: extent(space.stage, space.dims[1]) }
    }
}
