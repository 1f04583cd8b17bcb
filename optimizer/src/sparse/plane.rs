//! Finds two dimensions along which a stage reads sparse matrices, and those matrices whose entries it must visit.

use ir::KernelInput;
use mdh::{Affine, Combine, Function, FunctionBuilder, Operand, Scalar, ScalarType, Stage};

use super::reading::Read;
use super::zeros::Known;
use super::{Rewriter, extent, zeros};

/// Beyond this share of a plane, a dense matrix makes it dense.
const MAX_DENSE_SHARE: f64 = 0.25;

pub(super) struct Plane {
    /// With a dimension of its own for the lines, and one for the places in them.
    pub stage: Stage,
    /// Those of the first driver's lines and places.
    pub dims: [usize; 2],
    /// For each operand that is read through a pattern.
    pub reads: Vec<Option<Read>>,
    /// For each operand: whether all its entries are visited.
    pub drives: Vec<bool>,
    /// What the scalar function is known to give at the points that are not visited.
    pub absent: Vec<Option<Scalar>>,
}

impl Plane {
    /// The stage's, but that the index of a line or a place comes as a pattern stores it.
    pub fn function_of_points(&self) -> Function {
        let (mut b, function) = (FunctionBuilder::default(), &self.stage.function);
        let argument = |(operand, &ty): (&Operand, &ScalarType)| {
            let is_position = operand.access().is_none() && self.dims.iter().any(|&dim| operand.depends_on(dim));
            let argument = b.argument(if is_position { ScalarType::Ui32 } else { ty });
            b.cast(argument, ty)
        };
        let arguments: Vec<_> = self.stage.operands.iter().zip(function.argument_types()).map(argument).collect();
        let results = b.call(function, &arguments);
        b.finish(&results)
    }

    /// At most.
    pub fn points(&self) -> usize {
        let drivers: Vec<_> =
            self.reads.iter().zip(&self.drives).filter_map(|(read, drives)| read.filter(|_| *drives)).collect();
        let is_first = |&(at, read): &(usize, &Read)| !drivers[..at].iter().any(|earlier| earlier.is_like(read));
        drivers.iter().enumerate().filter(is_first).map(|(_, read)| read.stored_cells()).sum()
    }

    pub fn cells(&self) -> f64 {
        self.dims.iter().map(|&dim| extent(&self.stage, dim) as f64).product()
    }
}

impl Rewriter<'_> {
    /// The ways to leave out points, the cheapest first: where one matrix has no entry, or where none has.
    pub(super) fn planes(&self, stage: &Stage) -> Vec<Plane> {
        let mut planes = Vec::new();
        for (operand, stage) in (0..stage.operands.len()).filter_map(|at| Some((at, self.unmerged(stage, at)?))) {
            let Some(own) = self.read(&stage, &stage.operands[operand]) else { continue };
            let Some(dims) = own.dims() else { continue };
            let crossing = |operand| self.read(&stage, operand).filter(|read| read.crosses(dims));
            let reads: Vec<_> = stage.operands.iter().map(crossing).collect();
            let is_reachable =
                |(operand, read): (_, &Option<Read>)| read.is_some() || self.can_gather(&stage, operand, dims);
            if !stage.operands.iter().zip(&reads).all(is_reachable) {
                continue;
            }
            for is_alone in [true, false] {
                let drives: Vec<_> =
                    reads.iter().map(|read| read.is_some_and(|read| !is_alone || read.is_like(&own))).collect();
                let absent = zeros::results(&stage.function, &self.known(&stage, &drives));
                planes.extend(absent.map(|absent| Plane {
                    stage: stage.clone(),
                    dims,
                    reads: reads.clone(),
                    drives,
                    absent,
                }));
            }
        }
        planes.retain(|plane| {
            let dense = plane.reads.iter().flatten().filter(|read| read.sparse.is_none());
            dense.map(|read| read.stored_cells() as f64).sum::<f64>() <= MAX_DENSE_SHARE * plane.cells()
                && plane.dims.iter().all(|&dim| u32::try_from(extent(&plane.stage, dim)).is_ok())
        });
        planes.sort_by_key(Plane::points);
        planes
    }

    /// With a dimension for the lines and one for the places of the sparse matrix behind `operand`, if there is one.
    fn unmerged(&self, stage: &Stage, operand: usize) -> Option<Stage> {
        let [lines, length] = self.sparse_behind(&stage.operands[operand])?.shape();
        match self.moves(stage, &stage.operands[operand]).as_deref() {
            Some(&[(1, cells, dim)]) if cells == lines * length && lines > 1 && length > 1 => {
                split(stage, dim, [lines, length].map(|extent| extent as i64))
            }
            _ => Some(stage.clone()),
        }
    }

    /// With zeros that annihilate whether or not it comes to run over entries.
    pub(super) fn annihilating(&self, mut stage: Stage) -> Stage {
        let is_sparse: Vec<_> = stage.operands.iter().map(|operand| self.annihilates(operand)).collect();
        if is_sparse.contains(&true) {
            stage.function = zeros::annihilating(&stage.function, &self.known(&stage, &is_sparse));
        }
        stage
    }

    fn annihilates(&self, operand: &Operand) -> bool {
        let held = operand.access().and_then(|access| self.held.get(&access.buffer));
        self.sparse_behind(operand).is_some() || held.is_some_and(|stage| self.sparse_factors(stage).is_some())
    }

    /// The arguments of the scalar function where the marked operands are not stored.
    pub(super) fn known(&self, stage: &Stage, are_absent: &[bool]) -> Vec<Known> {
        let known = |(operand, &is_absent): (&Operand, &bool)| {
            let zero = self.old.operand_type(operand).of(0);
            match operand.access().and_then(|access| self.given.get(&access.buffer)) {
                _ if is_absent && self.annihilates(operand) => Known::Absent(zero),
                _ if is_absent => Known::Value(zero),
                Some(&KernelInput::Scalar(value)) => Known::Value(value),
                _ => Known::Nothing,
            }
        };
        stage.operands.iter().zip(are_absent).map(known).collect()
    }
}

/// Undoes the merging of rows and columns into the one dimension `dim`. The places become the last dimension.
fn split(stage: &Stage, dim: usize, [lines, length]: [i64; 2]) -> Option<Stage> {
    let (n, combine) = (stage.dimensions() + 1, stage.combine[dim].clone());
    (!matches!(combine, Combine::Scan(_))).then_some(())?;
    let mut split = Stage { grouping: None, ..stage.clone() }.with_dimension(length.into(), combine);
    split.extents[dim] = lines.into();
    split.reindex(dim, Affine::index(n, n - 1).plus(&length.into(), &Affine::index(n, dim)));
    Some(split)
}
