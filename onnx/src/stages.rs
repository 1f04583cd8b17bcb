//! What operators are written with: maps, reductions, products and copies, with NumPy's broadcasting.
//!
//! A result is laid out as its largest operand is, so the layout that a convolution has chosen carries on to the next.

use ir::ValueType;
use mdh::operation::Formula;
use mdh::{BinaryOp, Combine, Comparison, Operator, Outside, Scalar, ScalarType};

use crate::builder::{Builder, Space, row_major};
use crate::dim::{Dim, IntoDim, dims, fixed, product};
use crate::error::{Outcome, require};
use crate::measures;
use crate::tensor::{Tensor, count_cells};
use crate::view::{At, Read, View, common_shape};

/// Each part of a longer concatenation would be a kernel of its own.
const MOST_PARTS_IN_PLACE: usize = 16;

pub trait Body: for<'f> FnOnce(&[Formula<'f>]) -> Formula<'f> {}
impl<F: for<'f> FnOnce(&[Formula<'f>]) -> Formula<'f>> Body for F {}

pub fn plain(op: BinaryOp, ty: ScalarType) -> Operator {
    Operator::componentwise(op, &[ty])
}

pub fn computed<'f>(cells: &[Formula<'f>]) -> Vec<Formula<'f>> {
    cells.iter().map(|cell| cell.cast(cell.ty().computed())).collect()
}

pub fn same_types(operands: &[&View]) -> Result<ValueType, String> {
    match operands.iter().find(|operand| operand.ty != operands[0].ty) {
        Some(other) => Err(format!("{} and {} must have one type", operands[0].describe(), other.describe())),
        None => Ok(operands[0].ty),
    }
}

impl Builder<'_> {
    pub fn table<T: Into<Scalar>>(
        &self,
        ty: ValueType,
        shape: &[impl IntoDim],
        cells: impl IntoIterator<Item = T>,
    ) -> Outcome<View> {
        count_cells(shape)?;
        self.constant(Tensor::collect(ty, &fixed(&dims(shape)), cells.into_iter().map(Into::into))?)
    }

    pub fn scalar(&self, ty: ValueType, value: impl Into<Scalar>) -> Outcome<View> {
        self.table(ty, &[0; 0], [value])
    }

    /// As an `si64` without axes.
    pub fn size(&self, size: Dim) -> Outcome<View> {
        self.measured(ValueType::SI64, &[], vec![size])
    }

    pub fn filled(&self, ty: ValueType, shape: &[impl IntoDim], value: impl Into<Scalar>) -> Outcome<View> {
        Ok(self.scalar(ty, value)?.broadcast(&dims(shape))?)
    }

    /// The positions along one axis of `shape`, to be broadcast along the others.
    pub fn indices(&self, shape: &[impl IntoDim], axis: usize) -> Outcome<View> {
        Ok(self.counting(shape[axis].into())?.extended(shape.len() - axis))
    }

    /// All as views of their common shape, and the number of the one whose layout counts.
    fn aligned(&self, operands: &[&View]) -> Outcome<(Vec<View>, usize)> {
        let shape = common_shape(operands.iter().map(|operand| &operand.shape[..]))?;
        let views = operands.iter().map(|operand| operand.broadcast(&shape)).collect::<Result<Vec<_>, _>>()?;
        let rank = |&at: &usize| (views[at].distinct_cells(), !self.is_known(&views[at]));
        let leader = (0..views.len()).rev().max_by_key(rank).expect("there is an operand");
        Ok((views, leader))
    }

    /// On operands of one type, which the result has too.
    pub fn map(&self, operands: &[&View], body: impl Body) -> Outcome<View> {
        self.map_to(same_types(operands)?, operands, body)
    }

    /// `body` sees halves as `f32`, and its result is converted to `ty`.
    pub fn map_to(&self, ty: ValueType, operands: &[&View], body: impl Body) -> Outcome<View> {
        let (mut views, leader) = self.aligned(operands)?;
        let shape = views[0].shape.clone();
        // With the very loops of the stage that has written the leader, it can be that one's epilogue.
        let written = self.written_shape(&views[leader]).unwrap_or_default();
        for pitch in (1..written.len()).map(|axis| product(&written[axis..])) {
            let View { shape, strides, .. } = &views[leader];
            let crossing = |axis: usize| {
                let (step, span) = (strides[axis], strides[axis] * shape[axis]);
                (0 < step.typical() && step.typical() < pitch.typical() && pitch.typical() < span.typical())
                    .then_some(())?;
                pitch.exact_quotient(step).and(span.exact_quotient(pitch)).map(|groups| (axis, groups))
            };
            if let Some((axis, groups)) = (0..shape.len()).find_map(crossing) {
                views = views.iter().map(|view| view.grouped(axis, groups)).collect::<Result<_, _>>()?;
            }
        }
        let reads = Vec::from_iter(views.iter().map(|view| view.along(0..)));
        let results = self.stage(&Space::map(&views[0].shape, views[leader].order()), &reads, |x| {
            let result = body(&computed(x));
            vec![if ty == ValueType::Bool { result.is(Comparison::Ne, 0.0) } else { result }.cast(ty.storage())]
        })?;
        self.reshape(&View { ty, ..results[0].clone() }, &shape)
    }

    /// A map of one operand, and of a size that is written into the stage if it is a constant.
    pub fn map_with_size(
        &self,
        ty: ValueType,
        x: &View,
        size: Dim,
        body: impl for<'f> FnOnce(Formula<'f>, Formula<'f>) -> Formula<'f>,
    ) -> Outcome<View> {
        match size.constant() {
            Some(size) => self.map_to(ty, &[x], |x| body(x[0], x[0].cast(ScalarType::Si64).constant(size as f64))),
            None => self.map_to(ty, &[x, &self.size(size)?], |x| body(x[0], x[1])),
        }
    }

    pub fn cast(&self, x: &View, ty: ValueType) -> Outcome<View> {
        if x.ty == ty { Ok(x.clone()) } else { self.map_to(ty, &[x], |x| x[0]) }
    }

    /// In the type that it is computed with.
    pub fn widened(&self, x: &View) -> Outcome<View> {
        if x.ty.storage().is_half() { self.cast(x, ValueType::F32) } else { Ok(x.clone()) }
    }

    /// The results keep the `axes`, with the size 1.
    pub fn combine(
        &self,
        operator: &Operator,
        operands: &[&View],
        axes: &[usize],
        body: impl for<'f> FnOnce(&[Formula<'f>]) -> Vec<Formula<'f>>,
    ) -> Outcome<Vec<View>> {
        let (views, leader) = self.aligned(operands)?;
        let (reduced, kept): (Vec<_>, Vec<_>) = views[leader].order().into_iter().partition(|it| axes.contains(it));
        let mut space = Space::map(&views[0].shape, [kept, reduced].concat());
        axes.iter().for_each(|&axis| space.dimensions[axis].1 = Combine::Reduce(operator.clone()));
        let results =
            self.stage(&space, &Vec::from_iter(views.iter().map(|it| it.along(0..))), |x| body(&computed(x)))?;
        let reduced = || (0..views[0].rank()).filter(|axis| axes.contains(axis));
        Ok(results.into_iter().map(|result| reduced().fold(result, |view, axis| view.inserted(axis))).collect())
    }

    /// In the type that the first operand is computed with.
    pub fn reduce(&self, op: BinaryOp, operands: &[&View], axes: &[usize], body: impl Body) -> Outcome<View> {
        let ty = operands[0].ty.storage().computed();
        Ok(self.combine(&plain(op, ty), operands, axes, |x| vec![body(x).cast(ty)])?.remove(0))
    }

    pub fn sum(&self, x: &View, axes: &[usize]) -> Outcome<View> {
        self.reduce(BinaryOp::Add, &[x], axes, |x| x[0])
    }

    pub fn mean(&self, operands: &[&View], axes: &[usize], body: impl Body) -> Outcome<View> {
        let (count, sum) = (operands[0].permuted(axes).cells(), self.reduce(BinaryOp::Add, operands, axes, body)?);
        self.map_with_size(sum.ty, &sum, count, |sum, count| sum / count.cast(sum.ty()))
    }

    /// The product of `reads`, summed in `ty` over further dimensions with the `summed` extents.
    pub fn contract(&self, kept: Space, summed: &[impl IntoDim], reads: &[Read], ty: ScalarType) -> Outcome<View> {
        let mut sums = self.stage(&kept.reducing(summed, plain(BinaryOp::Add, ty)), reads, |x| {
            vec![x[1..].iter().fold(x[0].cast(ty), |product, factor| product * factor.cast(ty))]
        })?;
        Ok(sums.remove(0))
    }

    /// As NumPy's `matmul`, summed in `ty`.
    pub fn matmul_to(&self, ty: ScalarType, a: &View, b: &View) -> Outcome<View> {
        let left = if a.with_rank(1..)?.rank() == 1 { a.inserted(0) } else { a.clone() };
        let right = if b.with_rank(1..)?.rank() == 1 { b.inserted(1) } else { b.clone() };
        let ((batch, &[rows, depth]), (others, &[own_depth, columns])) = (matrices(&left), matrices(&right));
        require!(depth == own_depth, "{} and {} cannot be multiplied", a.describe(), b.describe());
        let shape = [common_shape([batch, others])?, vec![rows, columns]].concat();
        let (n, leading) = (shape.len(), |rank: usize| shape.len() - rank..shape.len() - 2);
        let reads =
            [left.along(leading(left.rank()).chain([n - 2, n])), right.along(leading(right.rank()).chain([n, n - 1]))];
        let product = self.contract(Space::map(&shape, row_major(n)), &[depth], &reads, ty)?;
        let dropped = [(a, n - 2), (b, n - 1)].into_iter().filter(|(it, _)| it.rank() == 1).map(|(_, axis)| axis);
        Ok(product.without(&Vec::from_iter(dropped)))
    }

    /// In the type that `a` is computed with.
    pub fn matmul(&self, a: &View, b: &View) -> Outcome<View> {
        self.matmul_to(a.ty.storage().computed(), a, b)
    }

    /// If it must be copied, only the axes that are merged change their order in memory.
    pub fn reshape(&self, x: &View, shape: &[Dim]) -> Outcome<View> {
        require!(count_cells(shape)? == x.cells(), "{} cannot be reshaped to {shape:?}", x.describe());
        if let Some(view) = x.reshaped(shape) {
            return Ok(view);
        }
        let cells_before = |shape: &[Dim], axis: usize| product(&shape[..axis]);
        let is_cut = |axis| (0..=shape.len()).any(|own| cells_before(shape, own) == cells_before(&x.shape, axis));
        let axes = row_major(x.rank());
        let mut groups = Vec::from_iter(axes.chunk_by(|_, &next| !is_cut(next)));
        let least_step =
            |group: &[usize]| group.iter().filter(|&&it| x.moves(it)).map(|&it| x.strides[it].typical().abs()).min();
        groups.sort_by_key(|group| std::cmp::Reverse(least_step(group).unwrap_or(i64::MAX)));
        Ok(self.laid_out(x, groups.concat())?.reshaped(shape).expect("what is merged lies side by side"))
    }

    /// With the axes from `first` to `last` as one.
    pub fn merged(&self, x: &View, first: usize, last: usize) -> Outcome<View> {
        let mut shape = x.shape.clone();
        shape.splice(first..=last, [product(&x.shape[first..=last])]);
        self.reshape(x, &shape)
    }

    /// The cell of `x` at these positions, for each point of `shape`.
    pub fn gathered(&self, x: &View, shape: &[Dim], order: Vec<usize>, at: Vec<At>, outside: Outside) -> Outcome<View> {
        require!(x.cells() > 0 || product(shape) == 0 || !outside.moves_inside(), "{} has no cells", x.describe());
        let cells = self.stage(&Space::map(shape, order), &[x.read(at, outside)], |x| x.to_vec())?.remove(0);
        Ok(View { ty: x.ty, ..cells })
    }

    /// The part of `x` that has this `shape` and begins at `starts`. It may reach outside.
    pub fn window(&self, x: &View, starts: &[Dim], shape: &[Dim], outside: Outside) -> Outcome<View> {
        count_cells(shape)?;
        if (0..x.rank()).all(|axis| starts[axis] >= 0 && starts[axis] + shape[axis] <= x.shape[axis]) {
            return Ok((0..x.rank()).fold(x.clone(), |view, axis| view.sliced(axis, starts[axis], shape[axis])));
        }
        let at = (0..x.rank()).map(|axis| At::sum(starts[axis], &[(axis, 1)])).collect();
        self.gathered(x, shape, x.order(), at, outside)
    }

    /// The same along one axis, with `value` outside.
    pub fn padded(&self, x: &View, axis: usize, start: i64, size: Dim, value: f64) -> Outcome<View> {
        let (mut starts, mut shape) = (vec![Dim::ZERO; x.rank()], x.shape.clone());
        (starts[axis], shape[axis]) = (start.into(), size);
        self.window(x, &starts, &shape, Outside::Fill(Scalar::F64(value).cast(x.ty.storage())))
    }

    /// As NumPy's `take`, but no position counts from the end.
    pub fn take(&self, x: &View, axis: usize, positions: &View, outside: Outside) -> Outcome<View> {
        let (mut shape, rank) = (x.shape.clone(), positions.rank());
        shape.splice(axis..=axis, positions.shape.iter().copied());
        let dims = |own: usize| {
            if own == axis {
                own..own + rank
            } else if own < axis {
                own..own + 1
            } else {
                own + rank - 1..own + rank
            }
        };
        let at = |own: usize| if own == axis { positions.listed(axis..) } else { At::index(dims(own).start) };
        let order = x.order().into_iter().flat_map(dims).collect();
        self.gathered(x, &shape, order, (0..x.rank()).map(at).collect(), outside)
    }

    /// `x` at one position of `axis`, with the same kernel for each.
    pub fn step(&self, x: &View, axis: usize, position: i64) -> Outcome<View> {
        self.take(x, axis, &self.scalar(ValueType::SI64, position)?, Outside::Nearest)
    }

    /// `parts` along the `axis` of a tensor with this type and shape.
    pub fn stacked(&self, parts: &[View], axis: usize, ty: ValueType, whole: &[Dim]) -> Outcome<View> {
        let shape = [&whole[..axis], &whole[axis + 1..]].concat();
        let parts = parts.iter().map(|part| part.with_shape(&shape)).collect::<Result<Vec<_>, _>>()?;
        match &parts[..] {
            [] => self.filled(ty, whole, 0),
            [only] => Ok(only.inserted(axis)),
            _ => self.copied_together(&Vec::from_iter(&parts), axis, whole),
        }
    }

    pub fn concat(&self, parts: &[&View], axis: usize) -> Outcome<View> {
        same_types(parts)?;
        let mut shape = parts[0].shape.clone();
        for part in parts {
            let fits = part.rank() == shape.len() && part.without(&[axis]).shape == parts[0].without(&[axis]).shape;
            require!(fits, "{} and {} cannot be joined along axis {axis}", parts[0].describe(), part.describe());
        }
        shape[axis] = parts.iter().map(|part| &part.shape[axis]).sum();
        if let [Some(count @ ..=measures::MOST_CELLS)] = Vec::from_iter(shape.iter().map(|size| size.constant()))[..]
            && parts.iter().any(|part| self.is_measured(part))
            && parts.iter().all(|part| self.is_measured(part) || self.is_known(part))
        {
            let cells = parts.iter().map(|part| self.dims(part)).collect::<Outcome<Vec<_>>>()?;
            return self.measured(parts[0].ty, &[count], cells.concat());
        }
        let filled = Vec::from_iter(parts.iter().copied().filter(|part| part.cells() > 0));
        match filled.iter().filter(|part| !self.is_known(part)).max_by_key(|part| part.cells().typical()) {
            _ if filled.len() == 1 => Ok(filled[0].clone()),
            Some(leader) if filled.len() <= MOST_PARTS_IN_PLACE => {
                self.written_together(&filled, axis, &shape, &leader.order())
            }
            _ => self.copied_together(parts, axis, &shape),
        }
    }
}

/// The axes of the batch, and the last two.
fn matrices(view: &View) -> (&[Dim], &[Dim; 2]) {
    view.shape.split_last_chunk().expect("it has two axes")
}
