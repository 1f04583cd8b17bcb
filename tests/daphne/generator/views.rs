//! Random buffers, and accesses to them.

use mdh::{Access, Affine, Buffer, BufferId, Operand, Outside, Position, Role, ScalarType, Size};

use super::Generator;
use super::data::Contents;

/// A position along an axis, and the least size that holds it.
type Axis = (Affine, Size);

pub fn forwards(extents: &[Size], dim: usize) -> Affine {
    Affine::index(extents.len(), dim)
}

pub fn backwards(extents: &[Size], dim: usize) -> Affine {
    Affine::constant(extents.len(), extents[dim].clone() - 1).plus(&(-1).into(), &forwards(extents, dim))
}

pub fn shifted(position: &Affine, by: impl Into<Size>) -> Affine {
    Affine { offset: position.offset.clone() + by, steps: position.steps.clone() }
}

impl Generator {
    /// One or more operands that read a new buffer, or an index.
    pub(super) fn operands(&mut self, extents: &[Size]) -> Vec<Operand> {
        let kept =
            |generator: &mut Self| if extents.len() == 1 { generator.percent(90) } else { generator.percent(70) };
        let mut dims: Vec<_> = (0..extents.len()).filter(|_| kept(self)).collect();
        if self.percent(35) {
            dims = self.shuffled(dims);
        }
        let (ty, axes) = (self.ty(), self.axes(extents, &dims));
        let accesses = match self.between(0, 19) {
            _ if axes.is_empty() => vec![self.input(ty, axes)],
            0 | 1 => return vec![Operand::Index(self.one_of(&axes).0)],
            2 | 3 => self.stencil(ty, axes),
            4 | 5 => vec![self.guarded(ty, axes)],
            6 | 7 => vec![self.indirect(extents, ty, axes)],
            8 | 9 => vec![self.constant(ty, axes)],
            _ => vec![self.input(ty, axes)],
        };
        accesses.into_iter().map(Operand::Read).collect()
    }

    fn axes(&mut self, extents: &[Size], dims: &[usize]) -> Vec<Axis> {
        let mut axes: Vec<Axis> = Vec::new();
        for &dim in dims {
            let (position, size) = self.axis(extents, dim);
            match axes.last_mut() {
                Some((outer, reach)) if self.percent(15) => {
                    (*outer, *reach) = (outer.plus(&1.into(), &position), reach.clone() + size - 1);
                }
                _ => axes.push((position, size)),
            }
        }
        if self.percent(10) {
            let size = self.between(1, 3);
            axes.push((Affine::constant(extents.len(), self.between(0, size - 1)), size.into()));
        }
        axes
    }

    fn axis(&mut self, extents: &[Size], dim: usize) -> Axis {
        let position = if self.percent(12) { backwards(extents, dim) } else { forwards(extents, dim) };
        let step = if self.percent(15) { self.small_size(1, 3) } else { 1.into() };
        let offset = if self.percent(15) { self.small_size(0, 3) } else { 0.into() };
        let size = (extents[dim].clone() - 1) * &step + &offset + 1;
        (Affine::constant(extents.len(), offset).plus(&step, &position), size)
    }

    /// Mostly dense; else with its axes stored in another order, or with gaps between rows or cells.
    fn buffer(&mut self, ty: ScalarType, shape: Vec<Size>, role: Role) -> BufferId {
        let mut buffer = Buffer::dense(format!("b{}", self.kernel.buffers.len()), ty, shape, role);
        if matches!(buffer.role, Role::Input | Role::Output) && self.percent(25) {
            let axes = (0..buffer.shape.len()).rev();
            let mut stride = if self.percent(40) { self.small_size(1, 2) } else { 1.into() };
            for axis in if self.percent(40) { self.shuffled(axes) } else { axes.collect() } {
                buffer.strides[axis] = stride.clone();
                stride = stride * &buffer.shape[axis] + self.small_size(0, 3);
            }
        }
        self.kernel.buffers.push(buffer)
    }

    fn access(&mut self, ty: ScalarType, axes: Vec<Axis>, role: Role) -> Access {
        let (positions, shape): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        Access::affine(self.buffer(ty, shape, role), positions)
    }

    fn input(&mut self, ty: ScalarType, axes: Vec<Axis>) -> Access {
        self.access(ty, axes, Role::Input)
    }

    fn constant(&mut self, ty: ScalarType, axes: Vec<Axis>) -> Access {
        let axes: Vec<Axis> = axes.into_iter().map(|(position, size)| (position, self.range(&size).1.into())).collect();
        let cells: i64 = axes.iter().map(|(_, size)| self.range(size).1).product();
        let role = if cells <= 2000 { Role::Constant(self.values(ty, cells as usize)) } else { Role::Input };
        self.access(ty, axes, role)
    }

    fn stencil(&mut self, ty: ScalarType, axes: Vec<Axis>) -> Vec<Access> {
        let buffer = self.buffer(ty, axes.iter().map(|(_, size)| size.clone() + 2).collect(), Role::Input);
        let neighbour =
            |_| Access::affine(buffer, axes.iter().map(|(position, _)| shifted(position, self.between(0, 2))));
        (0..3).map(neighbour).collect()
    }

    fn guard(&mut self, ty: ScalarType) -> (Outside, bool) {
        if self.has_checks && self.percent(70) {
            (Outside::Fail(self.check()), self.may_fail)
        } else {
            let moving = self.one_of(&[Outside::Nearest, Outside::Nearest, Outside::Mirror, Outside::Wrap]);
            (if self.percent(40) { moving } else { Outside::Fill(self.ordinary_value(ty)) }, true)
        }
    }

    fn guarded(&mut self, ty: ScalarType, mut axes: Vec<Axis>) -> Access {
        let (outside, may_stray) = self.guard(ty);
        for (position, size) in axes.iter_mut().filter(|_| may_stray) {
            *position = shifted(position, self.small_size(-2, 2));
            if self.percent(20) {
                *size = size.div_ceil(&2.into());
            }
        }
        Access { outside, ..self.input(ty, axes) }
    }

    /// The positions along one axis are read from a buffer that has some of the others.
    fn indirect(&mut self, extents: &[Size], ty: ScalarType, mut axes: Vec<Axis>) -> Access {
        let (outside, may_stray) = self.guard(ty);
        let own = self.between(1, axes.len() as i64) as usize;
        let mut table: Vec<_> = self.shuffled(axes.drain(..own));
        table.truncate(2);
        let index_type = self.admitted(mdh::operation::Operands::Integers, ScalarType::F64);
        let table = self.input(index_type, table);
        let (size, axis) = (self.small_size(1, 12), self.between(0, axes.len() as i64) as usize);
        self.contents.insert(table.buffer, Contents::Positions { size: size.clone(), may_stray });
        axes.insert(axis, (Affine::constant(extents.len(), 0), size));
        let mut access = Access { outside, ..self.input(ty, axes) };
        access.positions[axis] = Position::Indirect(Box::new(table));
        access
    }

    /// A new input that has no zero, read at every point.
    pub(super) fn divisors(&mut self, extents: &[Size]) -> Operand {
        let (ty, axes) = (self.ty(), (0..extents.len()).map(|dim| (forwards(extents, dim), extents[dim].clone())));
        let access = self.input(ty, axes.collect());
        self.contents.insert(access.buffer, Contents::NotZero);
        Operand::Read(access)
    }

    /// A view that may leave cells unwritten, and may lay two dimensions along one axis.
    pub(super) fn output(&mut self, extents: &[Size], kept: &[usize], ty: ScalarType) -> Access {
        let mut axes: Vec<Axis> = Vec::new();
        for dim in if self.percent(30) { self.shuffled(kept.iter().copied()) } else { kept.to_vec() } {
            let (position, size) = self.axis(extents, dim);
            match axes.last_mut() {
                Some((outer, reach)) if self.percent(10) => {
                    (*outer, *reach) = (position.plus(&size, outer), size * &*reach)
                }
                _ => axes.push((position, size)),
            }
        }
        self.access(ty, axes, Role::Output)
    }

    /// A view that writes its whole buffer, for a later stage to read. Some are outputs as well.
    pub(super) fn intermediate(&mut self, extents: &[Size], dims: &[usize], ty: ScalarType) -> Access {
        let is_reversed = self.percent(10);
        let position = |dim| if is_reversed { backwards(extents, dim) } else { forwards(extents, dim) };
        let role = if self.percent(15) { Role::Output } else { Role::Temporary };
        self.access(ty, dims.iter().map(|&dim| (position(dim), extents[dim].clone())).collect(), role)
    }
}
