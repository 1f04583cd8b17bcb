//! Winograd's minimal filtering: a correlation with a small window and summed channels, in fewer multiplications.
//!
//! Along each of one or two window dimensions, a stretch of six inputs and the weights are evaluated as polynomials at six
//! points. Their products are summed over the channels, and interpolated into `7 - window` results. See Lavin and Gray,
//! *Fast Algorithms for Convolutional Neural Networks*.
//!
//! With `C` channels, `d` window dimensions and the unit roundoff `u`, a result is off by at most
//! `(C + 32) u 58^d C max|x| max|w|`, where `x` runs over its stretch. If any is not finite, the plain sum replaces them all.

use mdh::BinaryOp::{Add, Max, Mul, Sub};
use mdh::ScalarType::Si32;
use mdh::{
    Access, Affine, Buffer, BufferId, Combine, Comparison, Kernel, Node, NodeId, Operand, Operator, Outside, Position,
    Role, Scalar, ScalarType, Size, Stage, StageBuilder,
};

use crate::counting::points;

/// The sixth point is infinity.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 2.0, -2.0];
const STRETCH: usize = POINTS.len() + 1;
/// With fewer channels or filters, the transforms cost more than they save.
const LEAST_SHARING: i64 = 8;

/// The kept dimension `along` and the summed one `across` move the image alike.
#[derive(Clone, Copy)]
struct Window {
    along: usize,
    across: usize,
    length: usize,
}

impl Window {
    fn results(self) -> usize {
        STRETCH + 1 - self.length
    }
}

struct Correlation<'a> {
    stage: &'a Stage,
    ty: ScalarType,
    image: &'a Access,
    weights: &'a Access,
    windows: Vec<Window>,
    /// The other summed dimensions, and the kept ones that the image ignores.
    channels: Vec<usize>,
    filters: Vec<usize>,
    /// The remaining kept dimensions, those of the windows included.
    places: Vec<usize>,
}

fn correlation(stage: &Stage) -> Option<Correlation<'_>> {
    let (function, &[result]) = (&stage.function, stage.function.results()) else { return None };
    let (Node::Binary(Mul, a, b), ty) = (function.node(result), function.ty(result)) else { return None };
    let sum = Combine::Reduce(Operator::componentwise(Add, &[ty]));
    let is_plain = stage.combine.iter().all(|it| *it == Combine::Concat || *it == sum) && !stage.can_fail();
    let extents =
        stage.extents.iter().map(Size::constant).collect::<Option<Vec<_>>>().filter(|_| is_plain && ty.is_float())?;
    let read = |factor| match function.node(factor) {
        Node::Argument(operand) => stage.operands[operand].access().filter(|it| it.affine_positions().is_some()),
        _ => None,
    };
    let (summed, kept): (Vec<_>, Vec<_>) =
        (0..extents.len()).filter(|&dim| extents[dim] > 1).partition(|&dim| stage.combine[dim] == sum);
    let with_roles = |[image, weights]: [_; 2]| {
        let (image, weights): (&Access, &Access) = (read(image)?, read(weights)?);
        let slides = |along: usize, across: usize| {
            let steps_alike =
                image.positions.iter().filter_map(Position::affine).all(|it| it.steps[along] == it.steps[across]);
            steps_alike && image.depends_on(along) && !weights.depends_on(along) && (2..=5).contains(&extents[across])
        };
        let mut windows: Vec<Window> = Vec::new();
        for &across in summed.iter().rev() {
            let along = kept.iter().find(|&&along| slides(along, across) && windows.iter().all(|it| it.along != along));
            let window = along.map(|&along| Window { along, across, length: extents[across] as usize });
            windows.splice(..0, window.filter(|_| windows.len() < 2));
        }
        let channels = Vec::from_iter(summed.iter().copied().filter(|&dim| windows.iter().all(|it| it.across != dim)));
        let (places, filters): (Vec<_>, Vec<_>) = kept.iter().partition(|&&dim| image.depends_on(dim));
        let is_shared = |dims: &[usize]| dims.iter().map(|&dim| extents[dim]).product::<i64>() >= LEAST_SHARING;
        (!windows.is_empty() && is_shared(&channels) && is_shared(&filters)).then_some(Correlation {
            stage,
            ty,
            image,
            weights,
            windows,
            channels,
            filters,
            places,
        })
    };
    stage.writes().next().and(with_roles([a, b]).or_else(|| with_roles([b, a])))
}

pub(super) fn suits(stage: &Stage) -> bool {
    correlation(stage).is_some()
}

/// The last stage but one is the plain sum. It is to run only if the `si32` that is returned is not 0.
pub(super) fn split(kernel: &mut Kernel, stage: &Stage) -> Result<(Vec<Stage>, BufferId), &'static str> {
    let it = correlation(stage)
        .ok_or("it is no correlation of floats with fixed sizes, a window of 2 to 5, and 8 channels and filters")?;
    let (mut stages, n) = (Vec::new(), stage.dimensions());
    let across = Vec::from_iter(it.windows.iter().map(|window| window.across));
    let image = it.with_channels_last(kernel, &mut stages);
    let weights = it.transformed_weights(kernel, &across, &mut stages);

    let inputs = it.temporary(kernel, "inputs", &[&it.places[..], &across, &it.channels].concat());
    let mut b = StageBuilder::default();
    let cells = it
        .each_offset(|_| STRETCH, |offsets| b.read(Operand::Read(image.substitute(n, &it.in_stretch(offsets))), it.ty));
    let values = it.transform(&mut b, cells, |_| evaluation());
    let outputs = it.each_offset(|_| STRETCH, |offsets| Some(inputs.substitute(n, &it.at_point(offsets))));
    stages.push(Stage { outputs, ..b.finish(it.space(&[&it.places[..], &it.channels].concat(), &[]), &values) });

    let products = it.temporary(kernel, "products", &[&it.places[..], &across, &it.filters].concat());
    let mut b = StageBuilder::default();
    let [x, w] = [inputs, weights].map(|access| b.read(Operand::Read(access), it.ty));
    let (term, space) = (b.binary(Mul, x, w), it.space(&[&it.places[..], &across, &it.filters].concat(), &it.channels));
    stages.push(Stage { outputs: vec![Some(products.clone())], ..b.finish(space, &[term]) });

    // The last stretch may give more results than are wanted.
    let kept = [&it.places[..], &it.filters].concat();
    let whole = |&dim: &usize| {
        it.extent(dim) * it.windows.iter().find(|it| it.along == dim).map_or(1, |it| it.results() as i64)
    };
    let results =
        kernel.buffers.push(Buffer::dense("results", it.ty, kept.iter().map(whole).collect(), Role::Temporary));
    let (results, mut b) = (Access::of_dims(results, n, &kept), StageBuilder::default());
    let cells = it.each_offset(
        |_| STRETCH,
        |offsets| b.read(Operand::Read(products.substitute(n, &it.at_point(offsets))), it.ty),
    );
    let values = it.transform(&mut b, cells, interpolation);
    let outputs = it.each_offset(Window::results, |offsets| Some(results.substitute(n, &it.in_stretch(offsets))));
    stages.push(Stage { outputs, ..b.finish(it.space(&kept, &[]), &values) });

    let over_kept = |combine: Combine| {
        let own = |dim: usize| {
            if kept.contains(&dim) {
                (stage.extents[dim].clone(), combine.clone())
            } else {
                (1.into(), Combine::Concat)
            }
        };
        Vec::from_iter((0..n).map(own))
    };
    let mut b = StageBuilder::default();
    let result = b.read(Operand::Read(results.clone()), it.ty);
    let zero_or_nan = b.binary(Sub, result, result);
    let is_lost = b.compare_with(Comparison::Ne, zero_or_nan, 0);
    let fault = kernel.buffers.push(Buffer::dense("is not finite", Si32, Vec::new(), Role::Temporary));
    let check = b.finish(over_kept(Combine::Reduce(Operator::componentwise(Max, &[Si32]))), &[is_lost]);
    stages.push(Stage { outputs: vec![Some(Access::affine(fault, []))], ..check });
    stages.push(Stage { outputs: vec![Some(results.clone())], ..stage.clone() });

    let mut b = StageBuilder::default();
    let result = b.read(Operand::Read(results), it.ty);
    stages.push(Stage { outputs: stage.outputs.clone(), ..b.finish(over_kept(Combine::Concat), &[result]) });
    Ok((stages, fault))
}

impl Correlation<'_> {
    /// In the new stages, a window's kept dimension numbers the stretches, and its summed one the points.
    fn extent(&self, dim: usize) -> Size {
        match self.windows.iter().find(|window| [window.along, window.across].contains(&dim)) {
            Some(window) if window.along == dim => self.stage.extents[dim].div_ceil(&(window.results() as i64).into()),
            Some(_) => (STRETCH as i64).into(),
            None => self.stage.extents[dim].clone(),
        }
    }

    /// All dimensions keep their numbers. Those that are neither `kept` nor `summed` have one index.
    fn space(&self, kept: &[usize], summed: &[usize]) -> Vec<(Size, Combine)> {
        let dimension = |dim: usize| match (kept.contains(&dim), summed.contains(&dim)) {
            (false, false) => (1.into(), Combine::Concat),
            (true, _) => (self.extent(dim), Combine::Concat),
            _ => (self.extent(dim), self.stage.combine[dim].clone()),
        };
        (0..self.stage.dimensions()).map(dimension).collect()
    }

    fn temporary(&self, kernel: &mut Kernel, name: &str, dims: &[usize]) -> Access {
        let shape = dims.iter().map(|&dim| self.extent(dim)).collect();
        Access::of_dims(
            kernel.buffers.push(Buffer::dense(name, self.ty, shape, Role::Temporary)),
            self.stage.dimensions(),
            dims,
        )
    }

    /// For each combination of offsets below `count` along the windows, the last fastest.
    fn each_offset<T>(&self, count: impl Fn(Window) -> usize, mut item: impl FnMut(&[i64]) -> T) -> Vec<T> {
        let counts = Vec::from_iter(self.windows.iter().map(|&window| count(window) as i64));
        points(&counts).map(|offsets| item(&offsets)).collect()
    }

    fn indices(&self, offsets: &[i64], change: impl Fn(&mut [Affine], Window, i64)) -> Vec<Affine> {
        let n = self.stage.dimensions();
        let mut indices = Vec::from_iter((0..n).map(|dim| Affine::index(n, dim)));
        self.windows.iter().zip(offsets).for_each(|(&window, &offset)| change(&mut indices, window, offset));
        indices
    }

    /// The stage's own indices at these offsets into a stretch.
    fn in_stretch(&self, offsets: &[i64]) -> Vec<Affine> {
        self.indices(offsets, |indices, window, offset| {
            let n = indices.len();
            indices[window.along] =
                Affine::constant(n, offset).plus(&(window.results() as i64).into(), &indices[window.along]);
            indices[window.across] = Affine::constant(n, 0);
        })
    }

    fn at_point(&self, points: &[i64]) -> Vec<Affine> {
        self.indices(points, |indices, window, point| indices[window.across] = Affine::constant(indices.len(), point))
    }

    /// The image, in a copy if that makes its channels contiguous. The last stretch may reach past it.
    fn with_channels_last(&self, kernel: &mut Kernel, stages: &mut Vec<Stage>) -> Access {
        let outside =
            if self.image.outside == Outside::Never { Outside::Fill(self.ty.of(0)) } else { self.image.outside };
        let (image, Buffer { name, shape, .. }) =
            (Access { outside, ..self.image.clone() }, kernel.buffers[self.image.buffer].clone());
        let (n, channel) = (shape.len(), self.channels[self.channels.len() - 1]);
        let Some(axis) = image.positions.iter().rposition(|it| it.depends_on(channel)).filter(|&axis| axis + 1 < n)
        else {
            return image;
        };
        let (order, mut b) = (Vec::from_iter((0..n).filter(|&it| it != axis).chain([axis])), StageBuilder::default());
        let own = order.iter().map(|&axis| shape[axis].clone()).collect();
        let copy = kernel.buffers.push(Buffer::dense(format!("{name}.turned"), self.ty, own, Role::Temporary));
        let cell = b.read(Operand::Read(Access::of_dims(image.buffer, n, &Vec::from_iter(0..n))), self.ty);
        let outputs = vec![Some(Access::of_dims(copy, n, &order))];
        stages.push(Stage { outputs, ..b.finish(shape.into_iter().map(|size| (size, Combine::Concat)), &[cell]) });
        Access { buffer: copy, positions: order.iter().map(|&axis| image.positions[axis].clone()).collect(), outside }
    }

    fn transformed_weights(&self, kernel: &mut Kernel, across: &[usize], stages: &mut Vec<Stage>) -> Access {
        let groups = Vec::from_iter(self.places.iter().copied().filter(|&dim| self.weights.depends_on(dim)));
        let transformed =
            self.temporary(kernel, "weights", &[&groups[..], across, &self.channels, &self.filters].concat());
        let (n, mut b) = (self.stage.dimensions(), StageBuilder::default());
        let read =
            |offsets: &[i64]| b.read(Operand::Read(self.weights.substitute(n, &self.at_point(offsets))), self.ty);
        let cells = self.each_offset(|window| window.length, read);
        let values = self.transform(&mut b, cells, scaled_evaluation);
        let outputs = self.each_offset(|_| STRETCH, |points| Some(transformed.substitute(n, &self.at_point(points))));
        let space = self.space(&[&groups[..], &self.channels, &self.filters].concat(), &[]);
        stages.push(Stage { outputs, ..b.finish(space, &values) });
        transformed
    }

    /// Multiplies a block of values by a matrix along each window.
    fn transform(
        &self,
        b: &mut StageBuilder,
        mut block: Vec<NodeId>,
        matrix: impl Fn(Window) -> Vec<Vec<f64>>,
    ) -> Vec<NodeId> {
        // Each pass takes the last axis, and leaves its results as the first.
        for rows in self.windows.iter().rev().map(|&window| matrix(window)) {
            let lines = block
                .chunks(rows[0].len())
                .map(|line| Vec::from_iter(rows.iter().map(|row| combination(b, row, line))));
            let lines = Vec::from_iter(lines);
            block = (0..rows.len()).flat_map(|row| lines.iter().map(move |line| line[row])).collect();
        }
        block
    }
}

/// Values whose coefficients differ only in sign are joined first, and the rows of a matrix then share those sums.
fn combination(b: &mut StageBuilder, coefficients: &[f64], values: &[NodeId]) -> NodeId {
    let mut groups: Vec<(f64, NodeId)> = Vec::new();
    for (&coefficient, &value) in coefficients.iter().zip(values).filter(|(it, _)| **it != 0.0) {
        match groups.iter_mut().find(|(own, _)| own.abs() == coefficient.abs()) {
            Some((own, sum)) => *sum = b.binary(if *own == coefficient { Add } else { Sub }, *sum, value),
            None => groups.push((coefficient, value)),
        }
    }
    groups.sort_by_key(|&(coefficient, _)| coefficient < 0.0);
    let mut total = None;
    for (coefficient, sum) in groups {
        let factor = if total.is_some() { coefficient.abs() } else { coefficient };
        let constant = Scalar::F64(factor).cast(b.ty(sum));
        let constant = b.constant(constant);
        let term = if factor == 1.0 { sum } else { b.binary(Mul, sum, constant) };
        total = Some(total.map_or(term, |total| b.binary(if coefficient < 0.0 { Sub } else { Add }, total, term)));
    }
    total.expect("no row is 0")
}

/// For each point, the coefficients of the polynomial whose roots are the other finite points.
fn evaluation() -> Vec<Vec<f64>> {
    let times_root = |product: Vec<f64>, root: f64| {
        (0..STRETCH)
            .map(|power| power.checked_sub(1).map_or(0.0, |lower| product[lower]) - root * product[power])
            .collect()
    };
    let one = || (0..STRETCH).map(|power| f64::from(power == 0)).collect();
    (0..STRETCH).map(|point| others(point).fold(one(), times_root)).collect()
}

fn others(point: usize) -> impl Iterator<Item = f64> {
    (0..POINTS.len()).filter(move |&other| other != point).map(|other| POINTS[other])
}

/// Of a polynomial with so many coefficients. At infinity only the highest counts.
fn powers(point: usize, count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |power| POINTS.get(point).map_or(f64::from(power + 1 == count), |x| x.powi(power as i32)))
}

fn scaled_evaluation(window: Window) -> Vec<Vec<f64>> {
    let scale = |point: usize| POINTS.get(point).map_or(1.0, |x| others(point).map(|other| x - other).product());
    (0..STRETCH).map(|point| powers(point, window.length).map(|power| power / scale(point)).collect()).collect()
}

fn interpolation(window: Window) -> Vec<Vec<f64>> {
    let columns = Vec::from_iter((0..STRETCH).map(|point| Vec::from_iter(powers(point, window.results()))));
    (0..window.results()).map(|result| columns.iter().map(|column| column[result]).collect()).collect()
}
