//! A sum over a window whose weights have rank one becomes a sum along its rows, and then one down its columns.
//!
//! `Σp Σq u[p] v[q] x[y + p, q]` is `Σp u[p] t[y + p]`, where `t[r] = Σq v[q] x[r, q]`.

use mdh::{
    Access, Affine, BinaryOp, Buffer, BufferId, Combine, Kernel, Node, NodeId, Operand, Outside, Position, Role,
    Scalar, Size, Stage, StageBuilder,
};

use super::{is_sum, temporary};
use crate::counting::{points, value_at};

/// How far the product of two weights may be from the given one, in units of the last place.
const ULPS: f64 = 4.0;
const MAX_FACTORS: usize = 64;
const MAX_WEIGHTS: i64 = 4096;

/// One factor of a term.
#[derive(Clone)]
enum Factor {
    Times(NodeId),
    /// A constant.
    Over(NodeId),
    Weights(Operand),
}

pub(super) fn split(kernel: &mut Kernel, stage: &Stage) -> Result<[Stage; 2], &'static str> {
    let is_long = |dim: &usize| stage.extents[*dim].constant() != Some(1);
    let (summed, kept): (Vec<_>, Vec<_>) =
        (0..stage.dimensions()).filter(is_long).partition(|&dim| is_sum(&stage.combine[dim]));
    let (&[term], 2..) = (stage.function.results(), summed.len()) else {
        return Err("it is no sum over two dimensions");
    };
    if stage.can_fail() || kept.iter().any(|&dim| stage.combine[dim] != Combine::Concat) {
        return Err("it can fail, or has another operator beside its sum");
    }
    let mut factors = Vec::new();
    flatten(stage, term, &mut factors);
    let mut reason = "no window slides over its operands";
    for (&down, &row) in summed.iter().flat_map(|down| kept.iter().map(move |row| (down, row))) {
        let flipped = reversed(stage, down);
        let slides = |stage| Some((stage, stride(stage, down, row)?));
        let Some((stage, stride)) = slides(stage).or_else(|| slides(&flipped)) else { continue };
        let mut trial = kernel.clone();
        match (Window { stage, summed: &summed, down, row, stride }).split(&mut trial, &factors) {
            Ok(stages) => {
                *kernel = trial;
                return Ok(stages);
            }
            Err(why) => reason = why,
        }
    }
    Err(reason)
}

/// The same sum, taken from the other end of `dim`.
fn reversed(stage: &Stage, dim: usize) -> Stage {
    let n = stage.dimensions();
    let mut indices: Vec<_> = (0..n).map(|dim| Affine::index(n, dim)).collect();
    indices[dim] = Affine::constant(n, stage.extents[dim].clone() - 1).plus(&(-1).into(), &indices[dim]);
    Stage { operands: stage.operands.iter().map(|operand| operand.substitute(n, &indices)).collect(), ..stage.clone() }
}

fn flatten(stage: &Stage, node: NodeId, factors: &mut Vec<Factor>) {
    let function = &stage.function;
    let is_scale =
        |divisor| matches!(function.node(divisor), Node::Constant(it) if it.ty().is_float() && it.to_f64().is_normal());
    match function.node(node) {
        Node::Binary(BinaryOp::Mul, a, b) if factors.len() < MAX_FACTORS => {
            [a, b].into_iter().for_each(|it| flatten(stage, it, factors))
        }
        Node::Binary(BinaryOp::Div, a, b) if is_scale(b) => {
            flatten(stage, a, factors);
            factors.push(Factor::Over(b));
        }
        _ => factors.push(Factor::Times(node)),
    }
}

/// How many steps along `down` one along `row` is, for some operand. Windows must leave no gaps.
fn stride(stage: &Stage, down: usize, row: usize) -> Option<i64> {
    let of = |position: &Affine| {
        let (far, near) = (position.steps[row].constant()?, position.steps[down].constant()?);
        far.checked_div(near)
            .filter(|stride| stride * near == far && (1..=stage.extents[down].constant().unwrap_or(1)).contains(stride))
    };
    stage.reads().filter_map(Access::affine_positions).flatten().find_map(of)
}

/// The second pass sums over `down`, which slides along `row`.
struct Window<'a> {
    stage: &'a Stage,
    summed: &'a [usize],
    down: usize,
    row: usize,
    stride: i64,
}

impl Window<'_> {
    fn split(&self, kernel: &mut Kernel, factors: &[Factor]) -> Result<[Stage; 2], &'static str> {
        let Self { stage, down, row, stride, .. } = *self;
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        for factor in factors {
            let &Factor::Times(node) = factor else {
                outer.push(factor.clone());
                continue;
            };
            let operands = || {
                stage.function.arguments_behind(node, None).into_iter().map(|(_, position)| &stage.operands[position])
            };
            if operands().all(|operand| self.summed.iter().all(|&dim| dim == down || !operand.depends_on(dim))) {
                outer.push(factor.clone());
            } else if operands().all(|operand| self.slides(operand)) {
                inner.push(factor.clone());
            } else {
                let uncast = if let Node::Cast(weight) = stage.function.node(node) { weight } else { node };
                let Node::Argument(position) = stage.function.node(uncast) else {
                    return Err("its term is no product of weights and the rest");
                };
                let [column, line] = self.factorise(kernel, &stage.operands[position])?;
                outer.push(Factor::Weights(column));
                inner.push(Factor::Weights(line));
            }
        }
        let (n, ty) = (stage.dimensions(), stage.function.result_types()[0]);
        let (mut along, mut across) = (stage.clone(), stage.clone());
        along.extents[row] = (stage.extents[row].clone() - 1) * stride + &stage.extents[down];
        (along.extents[down], along.combine[down]) = (1.into(), Combine::Concat);
        for &dim in self.summed.iter().filter(|&&dim| dim != down) {
            (across.extents[dim], across.combine[dim]) = (1.into(), Combine::Concat);
        }
        let kept: Vec<_> =
            (0..n).filter(|dim| !self.summed.contains(dim) && along.extents[*dim].constant() != Some(1)).collect();
        let between = temporary(kernel, ty, &along.extents, &kept)?;
        let indices = |changes: [(usize, Affine); 2]| {
            let mut all: Vec<_> = (0..n).map(|dim| Affine::index(n, dim)).collect();
            changes.into_iter().for_each(|(dim, index)| all[dim] = index);
            all
        };
        // The first pass is the window of row 0, made as long as all rows need.
        let stretched = indices([(row, Affine::constant(n, 0)), (down, Affine::index(n, row))]);
        let slid = indices([
            (row, Affine::index(n, down).plus(&stride.into(), &Affine::index(n, row))),
            (down, Affine::index(n, down)),
        ]);
        outer.insert(0, Factor::Weights(Operand::Read(between.substitute(n, &slid))));
        along.outputs = vec![Some(between)];
        let mut first = self.product(&inner, along);
        first.operands.iter_mut().for_each(|operand| *operand = operand.substitute(n, &stretched));
        Ok([first, self.product(&outer, across)])
    }

    /// Whether it depends on `row` and `down` only through their sum.
    fn slides(&self, operand: &Operand) -> bool {
        let is_sum = |at: &Affine| at.steps[self.row] == at.steps[self.down].clone() * self.stride;
        match operand {
            Operand::Index(index) => is_sum(index),
            Operand::Read(access) => {
                access.with_nested().iter().flat_map(|it| &it.positions).filter_map(Position::affine).all(is_sum)
            }
        }
    }

    fn product(&self, factors: &[Factor], rest: Stage) -> Stage {
        let (mut part, ty, mut total) = (StageBuilder::default(), self.stage.function.result_types()[0], None);
        for factor in factors {
            let (op, value) = match factor {
                &Factor::Times(node) => (BinaryOp::Mul, part.copy(self.stage, node, None)),
                &Factor::Over(node) => (BinaryOp::Div, part.copy(self.stage, node, None)),
                Factor::Weights(operand) => (BinaryOp::Mul, part.read(operand.clone(), ty)),
            };
            total = Some(total.map_or(value, |total| part.binary(op, total, value)));
        }
        let total = total.unwrap_or_else(|| part.constant(ty.of(1)));
        part.finish_like(rest, &[total])
    }

    /// Constant weights over `down` and one other summed dimension, as a column times a row.
    fn factorise(&self, kernel: &mut Kernel, operand: &Operand) -> Result<[Operand; 2], &'static str> {
        const UNKNOWN: &str = "its weights are not constants over two summed dimensions, so their rank is unknown";
        let (n, access) =
            (self.stage.dimensions(), operand.access().filter(|it| it.outside == Outside::Never).ok_or(UNKNOWN)?);
        let moving = (0..n).filter(|&dim| {
            dim != self.down && operand.depends_on(dim) && self.stage.extents[dim].constant() != Some(1)
        });
        let (&[other], Some(values)) = (&Vec::from_iter(moving)[..], known_cells(kernel, access.buffer)) else {
            return Err(UNKNOWN);
        };
        let address = kernel.address(access, n).filter(|_| self.summed.contains(&other)).ok_or(UNKNOWN)?;
        let known = [
            &self.stage.extents[self.down],
            &self.stage.extents[other],
            &address.offset,
            &address.steps[self.down],
            &address.steps[other],
        ];
        let [Some(rows), Some(columns), Some(first), Some(far), Some(near)] = known.map(Size::constant) else {
            return Err(UNKNOWN);
        };
        let ty = self.stage.function.result_types()[0];
        let line =
            |row| (0..columns).map(|column| values[(first + row * far + column * near) as usize].cast(ty)).collect();
        let vectors = rank_one(&Vec::from_iter((0..rows).map(line))).ok_or("its weights do not have rank one")?;
        let mut vectors = vectors.into_iter();
        Ok([self.down, other].map(|dim| {
            let cells = vectors.next().expect("there are two");
            let buffer =
                Buffer::dense("weights", cells[0].ty(), vec![(cells.len() as i64).into()], Role::Constant(cells));
            Operand::Read(Access::of_dims(kernel.buffers.push(buffer), n, &[dim]))
        }))
    }
}

/// Of a constant, or of a small table that a stage computes from its indices alone, as a script holds a constant.
fn known_cells(kernel: &Kernel, buffer: BufferId) -> Option<Vec<Scalar>> {
    if let Role::Constant(cells) = &kernel.buffers[buffer].role {
        return Some(cells.clone());
    }
    let stage = kernel.stages.iter().find(|stage| stage.writes().any(|write| write.buffer == buffer))?;
    let ([Some(write)], None) = (&stage.outputs[..], stage.reads().next()) else { return None };
    let extents = stage.extents.iter().map(Size::constant).collect::<Option<Vec<_>>>()?;
    let (address, count) = (kernel.address(write, extents.len())?, kernel.buffers[buffer].span().constant()?);
    let index = |operand: usize, point: &[i64]| match &stage.operands[operand] {
        Operand::Index(index) => value_at(index, point).map(Scalar::Si64),
        Operand::Read(_) => None,
    };
    let only_selects = stage.function.nodes().all(|(_, node, _)| match node {
        Node::Argument(operand) => index(operand, &vec![0; extents.len()]).is_some(),
        other => !matches!(other, Node::Unary(..) | Node::Binary(..) | Node::Bitcast(_)),
    });
    if count > MAX_WEIGHTS || !only_selects || stage.combine.iter().any(|combine| *combine != Combine::Concat) {
        return None;
    }
    let mut cells = vec![kernel.buffers[buffer].ty.of(0); count as usize];
    for point in points(&extents) {
        cells[value_at(&address, &point)? as usize] = stage.function.fold(|operand| index(operand, &point)).0?;
    }
    Some(cells)
}

/// A column and a row whose product is `matrix`: exactly for whole numbers, and else within rounding.
fn rank_one(matrix: &[Vec<Scalar>]) -> Option<[Vec<Scalar>; 2]> {
    let (ty, size) = (matrix[0][0].ty(), |value: &Scalar| value.to_f64().abs());
    let (_, line, pivot) = matrix
        .iter()
        .flat_map(|line| line.iter().enumerate().map(move |(at, it)| (size(it), line, at)))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_whole = line.iter().all(|value| value.to_f64().fract() == 0.0 && size(value) < f64::from(i32::MAX));
    let common = line.iter().fold(0, |common, value| greatest_divisor(common, size(value) as i64));
    let scale = if is_whole { ty.of(common.max(1)) } else { line[pivot] };
    // The row sums to at most 1, so that the first pass cannot overflow. A power of two changes no rounding.
    let excess = (line.iter().map(size).sum::<f64>() / size(&scale)).log2().ceil().max(0.0).exp2();
    let scale = if ty.is_float() { Scalar::F64(scale.to_f64() * excess).cast(ty) } else { scale };
    let row: Vec<_> = line.iter().map(|&value| BinaryOp::Div.apply(value, scale)).collect();
    let column: Vec<_> = matrix
        .iter()
        .map(|line| if row[pivot].is_true() { BinaryOp::Div.apply(line[pivot], row[pivot]) } else { ty.of(0) })
        .collect();
    let unit = if ty.bytes() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    let agrees = |made: Scalar, given: &Scalar| match ty.is_float() {
        true => (made.to_f64() - given.to_f64()).abs() <= ULPS * unit * size(given) && size(given).is_finite(),
        false => made == *given,
    };
    let fits = |(line, &left): (&Vec<Scalar>, _)| {
        line.iter().zip(&row).all(|(given, &right)| agrees(BinaryOp::Mul.apply(left, right), given))
    };
    matrix.iter().zip(&column).all(fits).then_some([column, row])
}

fn greatest_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}
