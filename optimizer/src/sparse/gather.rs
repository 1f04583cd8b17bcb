//! A stage's operands at the points of a walk.

use ir::{Count, KernelInput, Points, Walk, WalkPart};
use mdh::ScalarType::{self, Si64, Ui32};
use mdh::{Access, Affine, Buffer, Combine, Operand, Outside, Position, Role, Size, Stage};

use super::plane::Plane;
use super::reading::Read;
use super::{Rewriter, extent};

const POSITIONS: [WalkPart; 2] = [WalkPart::Lines, WalkPart::Places];
/// Searching for a cell costs about as much as writing this many of a dense copy.
const SEARCH_COST: usize = 16;

/// A stage's dimensions once it runs over the points of a walk: those, and then the others.
pub(super) struct Space<'a> {
    pub stage: &'a Stage,
    /// The old dimensions of the walk's lines and places.
    pub dims: [usize; 2],
    pub others: Vec<usize>,
    pub walk: usize,
    pub points: Size,
}

impl Space<'_> {
    pub fn dimensions(&self) -> usize {
        1 + self.others.len()
    }

    pub fn extents(&self, first: Size) -> Vec<Size> {
        [first].into_iter().chain(self.others.iter().map(|&dim| self.stage.extents[dim].clone())).collect()
    }

    pub fn combine(&self, first: Combine) -> Vec<Combine> {
        [first].into_iter().chain(self.others.iter().map(|_| Combine::Concat)).collect()
    }

    /// For each old dimension its new index, where the first new one stands for the lines and there are no places.
    pub fn indices(&self) -> Vec<Affine> {
        let n = self.dimensions();
        let mut indices = vec![Affine::constant(n, 0); self.stage.dimensions()];
        indices[self.dims[0]] = Affine::index(n, 0);
        self.others.iter().enumerate().for_each(|(number, &dim)| indices[dim] = Affine::index(n, 1 + number));
        indices
    }
}

impl Rewriter<'_> {
    /// The plane with `dims` as its lines and places, and its operands at each point.
    pub(super) fn enter<'a>(
        &mut self,
        plane: &'a Plane,
        dims: [usize; 2],
        first_gaps: bool,
    ) -> (Space<'a>, Vec<Operand>) {
        let (stage, mut reads, mut drivers) = (&plane.stage, Vec::<Read>::new(), 0);
        for is_driver in [true, false] {
            drivers = reads.len();
            for read in
                plane.reads.iter().zip(&plane.drives).filter_map(|(read, &drives)| read.filter(|_| drives == is_driver))
            {
                if !reads.iter().any(|known| known.is_like(&read)) {
                    reads.push(read);
                }
            }
        }
        let walk = self.walk(Walk {
            shape: dims.map(|dim| extent(stage, dim)),
            readings: reads.iter().map(|read| read.in_plane(Some(dims[0]))).collect(),
            points: Points::Stored { drivers, first_gaps },
        });
        let gaps = if first_gaps { extent(stage, dims[0]) } else { 0 };
        let points = self.count(Count::Points(walk), plane.points() + gaps);
        let others = (0..stage.dimensions()).filter(|dim| !dims.contains(dim)).collect();
        let space = Space { stage, dims, others, walk, points };
        let operand = |(operand, read): (&Operand, &Option<Read>)| match read {
            Some(read) => {
                let reading = reads.iter().position(|known| known.is_like(read)).expect("each was listed");
                self.stored_cell(&space, operand, read, reading)
            }
            None => self.gather(&space, operand),
        };
        let operands = stage.operands.iter().zip(&plane.reads).map(operand).collect();
        (space, operands)
    }

    /// One of the arrays that describe the walk, read along the first dimension.
    pub(super) fn part(&mut self, space: &Space, part: WalkPart, ty: ScalarType, length: Size) -> Access {
        let buffer = self.input(KernelInput::Walk(space.walk, part), Buffer::dense("", ty, vec![length], Role::Input));
        Access::of_dims(buffer, space.dimensions(), &[0])
    }

    pub(super) fn stored_cell(&mut self, space: &Space, operand: &Operand, read: &Read, reading: usize) -> Operand {
        let (flips, ty) = (self.new.walks[space.walk].flips_one_pattern(), self.old.operand_type(operand));
        if flips.is_some() && read.sparse.is_some_and(|sparse| sparse.holds_ones) {
            let one =
                self.new.kernel.buffers.push(Buffer::dense("one", ty, Vec::new(), Role::Constant(vec![ty.of(1)])));
            return Operand::Read(Access::of_dims(one, space.dimensions(), &[]));
        }
        if flips == Some(false) {
            let buffer = Buffer::dense("", ty, vec![space.points.clone()], Role::Input);
            let buffer = self.input(KernelInput::Stored(read.value), buffer);
            return Operand::Read(Access::of_dims(buffer, space.dimensions(), &[0]));
        }
        let order = self.part(space, WalkPart::Order(reading), Si64, space.points.clone());
        self.in_order(operand, read, order)
    }

    fn in_order(&mut self, operand: &Operand, read: &Read, order: Access) -> Operand {
        let (ty, cells) = (self.old.operand_type(operand), self.count(Count::Stored(read.value), read.stored_cells()));
        let buffer = self.input(KernelInput::Stored(read.value), Buffer::dense("", ty, vec![cells], Role::Input));
        Operand::Read(Access {
            buffer,
            positions: vec![Position::Indirect(order.into())],
            outside: Outside::Fill(ty.of(0)),
        })
    }

    /// The operand of a stage that visits every point. If it reads few cells of a sparse matrix, they are searched for.
    pub(super) fn looked_up(&mut self, stage: &Stage, operand: &Operand) -> Operand {
        let Some(read) = self.read(stage, operand).filter(|read| read.sparse.is_some()) else {
            return self.import_operand(operand);
        };
        let [(line, _), (place, _)] = read.coordinates;
        let dims = [line, place.filter(|_| place != line)];
        let shape = dims.map(|dim| dim.map_or(1, |dim| extent(stage, dim)));
        if (shape[0] * shape[1]).saturating_mul(SEARCH_COST) > read.shape[0] * read.shape[1] {
            return self.import_operand(operand);
        }
        let walk = self.walk(Walk { shape, readings: vec![read.in_plane(line)], points: Points::All });
        let dims: Vec<_> = dims.into_iter().flatten().collect();
        let order = Buffer::dense("", Si64, dims.iter().map(|&dim| stage.extents[dim].clone()).collect(), Role::Input);
        let order = self.input(KernelInput::Walk(walk, WalkPart::Order(0)), order);
        self.in_order(operand, &read, Access::of_dims(order, stage.dimensions(), &dims))
    }

    /// Whether an operand that is read without a pattern can be found from a point's line and place.
    pub(super) fn can_gather(&self, stage: &Stage, operand: &Operand, dims: [usize; 2]) -> bool {
        if !dims.iter().any(|&dim| operand.depends_on(dim)) {
            // It must fail even if no point is visited.
            return operand.access().is_none_or(|access| !matches!(access.outside, Outside::Fail(_)));
        }
        let Some(access) = operand.access() else {
            return dims.iter().any(|&dim| *operand == Operand::Index(Affine::index(stage.dimensions(), dim)));
        };
        if self.sampled_dims(access, stage.dimensions(), dims).is_some() {
            return true;
        }
        // Only an input can be seen again with other axes.
        let buffer = &self.old.buffers[access.buffer];
        match self.moves(stage, operand).as_deref() {
            Some(moves) if buffer.role == Role::Input => moves.iter().all(|&(step, ..)| step > 0),
            Some([(1, ..)]) => buffer.shape.len() == 1,
            _ => false,
        }
    }

    pub(super) fn gather(&mut self, space: &Space, operand: &Operand) -> Operand {
        let (stage, dims) = (space.stage, space.dims);
        let Some(which) = dims.iter().position(|&dim| operand.depends_on(dim)) else {
            return self.import_operand(&operand.substitute(space.dimensions(), &space.indices()));
        };
        let (Some(access), Some(address)) = (operand.access(), self.address(stage, operand)) else {
            return Operand::Read(self.part(space, POSITIONS[which], Ui32, space.points.clone()));
        };
        if let Some(own) = self.sampled_dims(access, stage.dimensions(), dims) {
            return self.sample(space, access, own);
        }
        let axes: Vec<_> = (0..stage.dimensions()).filter(|&dim| address.depends_on(dim)).collect();
        let position = |&dim: &usize| match dims.iter().position(|&walked| walked == dim) {
            Some(which) => Position::Indirect(self.part(space, POSITIONS[which], Ui32, space.points.clone()).into()),
            None => Position::Affine(space.indices().swap_remove(dim)),
        };
        let positions = axes.iter().map(position).collect();
        let (shape, strides) = axes.iter().map(|&dim| (stage.extents[dim].clone(), address.steps[dim].clone())).unzip();
        let buffer = match self.given.get(&access.buffer) {
            Some(&input) => self.input(input, Buffer { shape, strides, ..self.old.buffers[access.buffer].clone() }),
            None => self.import(access.buffer),
        };
        // Positions in a pattern are always inside, but nothing can prove that.
        Operand::Read(Access { buffer, positions, outside: Outside::Nearest })
    }
}
