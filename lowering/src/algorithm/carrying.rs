//! Sums of `exp(c (x - max x))`, with the maximum carried along, as in Milakov and Gimelshein's *Online normalizer
//! calculation for softmax*.
//!
//! Each block of the `x` is weighted by its own maximum, and the blocks' sums are rescaled as they are combined. So only one
//! block of the `x` need exist at a time.

use mdh::BinaryOp::{Add, Div, Max, Min, Mul, Sub};
use mdh::ScalarType::Si32;
use mdh::{
    Access, Affine, Buffer, BufferId, Combine, Comparison, Function, FunctionBuilder, Kernel, Node, NodeId, Operand,
    Operator, Position, Role, Scalar, ScalarType, Size, Stage, StageBuilder, UnaryOp,
};

use super::temporary;

/// Shorter blocks spend too long on rescaling, and longer ones leave the cache.
const BLOCK_LENGTHS: std::ops::RangeInclusive<i64> = 32..=512;

/// A maximum, and the stages that depend on it.
struct Softmax {
    peak: Member,
    /// The map that gives the weights, unless each sum computes its own.
    weights: Option<Member>,
    sums: Vec<Member>,
    scale: Scalar,
    blocks: i64,
}

#[derive(Clone)]
struct Member {
    number: usize,
    /// Its dimensions that are those of the maximum's results, and the one along which the maximum is taken.
    rows: Vec<usize>,
    along: usize,
}

pub(super) fn suits(kernel: &Kernel, number: usize) -> bool {
    Softmax::find(kernel, number).is_some()
}

fn only_write(stage: &Stage) -> Option<&Access> {
    let is_plain = stage.outputs.len() == 1 && stage.grouping.is_none() && !stage.can_fail();
    stage.writes().next().filter(|write| is_plain && stage.axis_dims(write).is_some())
}

fn reads(stage: &Stage, buffer: BufferId) -> bool {
    stage.reads().any(|read| read.buffer == buffer) || stage.group_buffer() == Some(buffer)
}

/// Whether `result` is `factor`, or its product with something that does not depend on the operand `source`.
fn is_linear(function: &Function, result: NodeId, factor: NodeId, source: usize) -> bool {
    let is_free = |node| function.arguments_behind(node, None).iter().all(|&(_, operand)| operand != source);
    result == factor
        || matches!(function.node(result), Node::Binary(Mul, a, b)
            if [[a, b], [b, a]].iter().any(|&[own, other]| is_free(other) && is_linear(function, own, factor, source)))
}

/// The one operand that reads `buffer`.
fn operand_in(stage: &Stage, buffer: BufferId) -> Option<usize> {
    (stage.reads().filter(|read| read.buffer == buffer).count() == 1).then_some(())?;
    stage.operands.iter().position(|operand| operand.access().is_some_and(|read| read.buffer == buffer))
}

impl Softmax {
    fn find(kernel: &Kernel, number: usize) -> Option<Self> {
        let stage = kernel.stages.get(number)?;
        let (peaks, ty) = (only_write(stage)?.buffer, stage.function.result_types()[0]);
        let combined = Vec::from_iter((0..stage.dimensions()).filter(|&dim| stage.combine[dim] != Combine::Concat));
        let [along] = combined[..] else { return None };
        let is_maximum = stage.combine[along] == Combine::Reduce(Operator::componentwise(Max, &[ty]));
        (is_maximum && ty.is_float() && stage.function == Function::identity(&[ty])).then_some(())?;
        let extent = stage.extents[along].constant()?;
        let lengths = BLOCK_LENGTHS.filter(|length| extent % length == 0 && *length < extent);
        let length = lengths.max_by_key(|length| (length % 16 == 0, *length))?;
        let peak = Member { number, rows: stage.kept().collect(), along };

        let readers = |buffer| (number + 1..kernel.stages.len()).filter(move |&it| reads(&kernel.stages[it], buffer));
        let (first, scale) = peak.weighting(kernel, readers(peaks).next()?)?;
        let own = &kernel.stages[first.number];
        let (weights, sums) = if own.is_elementwise() {
            let written = only_write(own)?.buffer;
            (kernel.buffers[written].role == Role::Temporary && own.dimensions() == stage.dimensions()).then_some(())?;
            let sums = readers(written).map(|reader| first.weighted(kernel, reader)).collect::<Option<_>>()?;
            (Some(first), sums)
        } else {
            let alike = readers(peaks).map_while(|reader| peak.weighting(kernel, reader).filter(|it| it.1 == scale));
            (None, Vec::from_iter(alike.map(|(member, _)| member)))
        };
        let this = Self { peak, weights, sums, scale, blocks: extent / length };
        this.is_closed(kernel, ty).then_some(this)
    }

    /// Whether the sums fit into one index space, and nothing needs their totals or the maximum before the last of them.
    fn is_closed(&self, kernel: &Kernel, ty: ScalarType) -> bool {
        let sum = Combine::Reduce(Operator::componentwise(Add, &[ty]));
        let is_sum = |it: &Member| {
            let Stage { combine, .. } = &kernel.stages[it.number];
            combine.iter().all(|own| *own == Combine::Concat || *own == sum)
                && combine[it.along] == sum
                && it.rows.iter().all(|&dim| combine[dim] == Combine::Concat)
        };
        let Some(last) = self.sums.last().filter(|_| self.sums.iter().all(is_sum)) else { return false };
        let is_early = |total: &Member, reader: usize| {
            let is_weighting = match &self.weights {
                Some(weights) => weights.number == reader,
                None => self.sums.iter().any(|sum| sum.number == reader),
            };
            kernel.stages[total.number].writes().any(|write| reads(&kernel.stages[reader], write.buffer))
                && !(is_weighting && total.number == self.peak.number)
        };
        let columns = self.columns(kernel);
        self.sums.iter().map(|sum| sum.column_extents(kernel)).all(|own| own.is_empty() || own == columns)
            && self.totals().all(|total| (total.number + 1..=last.number).all(|reader| !is_early(total, reader)))
    }

    fn totals(&self) -> impl Iterator<Item = &Member> {
        [&self.peak].into_iter().chain(&self.sums)
    }

    fn columns(&self, kernel: &Kernel) -> Vec<Size> {
        self.sums.iter().map(|sum| sum.column_extents(kernel)).max_by_key(Vec::len).unwrap_or_default()
    }

    /// Combines a maximum and the sums that are weighted by it.
    fn operator(&self) -> Operator {
        let (mut b, ty) = (FunctionBuilder::default(), self.scale.ty());
        let [left, right] = [(); 2].map(|()| Vec::from_iter(self.totals().map(|_| b.argument(ty))));
        let [lower, peak] = [Min, Max].map(|op| b.binary(op, left[0], right[0]));
        let ([low, high], scale) = ([lower, peak].map(|it| finite_below(&mut b, it)), b.constant(self.scale));
        let gap = b.binary(Sub, low, high);
        let exponent = b.binary(Mul, gap, scale);
        let (factor, is_left) = (b.unary(UnaryOp::Exp, exponent), b.compare(Comparison::Ge, left[0], right[0], Si32));
        let mut results = vec![peak];
        for (&left, &right) in left.iter().zip(&right).skip(1) {
            let [whole, shrunk] = [[left, right], [right, left]].map(|[a, other]| b.select(is_left, a, other));
            let shrunk = b.binary(Mul, shrunk, factor);
            results.push(b.binary(Add, whole, shrunk));
        }
        Operator(b.finish(&results))
    }
}

/// A block that is masked with -inf must weigh 0, not NaN.
fn finite_below(b: &mut FunctionBuilder, peak: NodeId) -> NodeId {
    let ty = b.ty(peak);
    let lowest = b.constant(Scalar::from_bits(ty, ty.lowest().bits() - 1));
    b.binary(Max, peak, lowest)
}

impl Member {
    /// The stage `number`, if it takes this one's results at the `point` that runs through all of them once.
    fn behind(&self, kernel: &Kernel, number: usize, point: &[Affine]) -> Option<Self> {
        let (own, reader) = (&kernel.stages[self.number], &kernel.stages[number]);
        let dim = |dim: usize| point[dim].dimension().filter(|&it| reader.extents[it] == own.extents[dim]);
        let (rows, along) = (self.rows.iter().map(|&it| dim(it)).collect::<Option<Vec<_>>>()?, dim(self.along)?);
        let is_distinct = |(at, dim): (usize, &usize)| *dim != along && !rows[..at].contains(dim);
        only_write(reader).filter(|_| rows.iter().enumerate().all(is_distinct))?;
        Some(Self { number, rows, along })
    }

    /// The stage `number`, if it is linear in `exp(c (x - peak))`, and `c`.
    fn weighting(&self, kernel: &Kernel, number: usize) -> Option<(Self, Scalar)> {
        let (own, reader @ Stage { function, operands, .. }) = (&kernel.stages[self.number], &kernel.stages[number]);
        let (terms, peaks) = (own.operands[0].access()?, only_write(own)?);
        let source = operand_in(reader, peaks.buffer)?;
        function.nodes().find_map(|(weight, node, ty)| {
            let Node::Unary(UnaryOp::Exp, exponent) = node else { return None };
            let (gap, scale) = match function.node(exponent) {
                Node::Binary(Mul, gap, scale) if let Node::Constant(scale) = function.node(scale) => (gap, scale),
                Node::Binary(Mul, scale, gap) if let Node::Constant(scale) = function.node(scale) => (gap, scale),
                Node::Binary(Div, gap, by) if let Node::Constant(by) = function.node(by) => {
                    (gap, Div.apply(ty.of(1), by))
                }
                _ => (exponent, ty.of(1)),
            };
            let Node::Binary(Sub, term, peak) = function.node(gap) else { return None };
            let Node::Argument(term) = function.node(term) else { return None };
            let (read, n) = (operands[term].access()?, reader.dimensions());
            let mut point = vec![Affine::constant(n, 0); own.dimensions()];
            for (dim, position) in own.axis_dims(terms)?.into_iter().zip(read.affine_positions()?) {
                dim.inspect(|&dim| point[dim] = position.clone());
            }
            let is_own_peak = function.node(peak) == Node::Argument(source)
                && *read == terms.substitute(n, &point)
                && operands[source] == Operand::Read(peaks.substitute(n, &point));
            let is_weight = scale.to_f64().is_normal() && scale.to_f64() > 0.0;
            (is_own_peak && is_weight && is_linear(function, function.results()[0], weight, source)).then_some(())?;
            Some((self.behind(kernel, number, &point)?, scale))
        })
    }

    /// The stage `number`, if it is linear in this one's results.
    fn weighted(&self, kernel: &Kernel, number: usize) -> Option<Self> {
        let (own, reader @ Stage { function, .. }) = (&kernel.stages[self.number], &kernel.stages[number]);
        let source = operand_in(reader, only_write(own)?.buffer)?;
        let read = reader.operands[source].access().filter(|read| read.outside == mdh::Outside::Never)?;
        let (weight, ..) = function.nodes().find(|(_, node, _)| *node == Node::Argument(source))?;
        is_linear(function, function.results()[0], weight, source).then_some(())?;
        self.behind(kernel, number, &own.point_behind(0, &read.affine_positions()?, reader.dimensions())?)
    }

    fn columns(&self, kernel: &Kernel) -> Vec<usize> {
        kernel.stages[self.number].kept().filter(|dim| !self.rows.contains(dim)).collect()
    }

    fn column_extents(&self, kernel: &Kernel) -> Vec<Size> {
        self.columns(kernel).into_iter().map(|dim| kernel.stages[self.number].extents[dim].clone()).collect()
    }

    /// The stage for one block, with a last dimension that numbers the blocks. It writes a new buffer, which has them as its
    /// first axis, and reads such buffers in place of those that are `renamed`.
    fn blocked(&self, kernel: &mut Kernel, blocks: i64, renamed: &mut Vec<(BufferId, BufferId)>) -> Stage {
        let mut stage = kernel.stages[self.number].clone();
        let (n, length) = (stage.dimensions(), stage.extents[self.along].evaluate(&[]) / blocks);
        let within = Vec::from_iter((0..n).map(|dim| Affine::index(n + 1, dim)));
        let mut whole = within.clone();
        whole[self.along].steps[n] = length.into();
        stage.extents[self.along] = length.into();

        let write = only_write(&stage).expect("it was found").clone();
        let Buffer { name, ty, .. } = kernel.buffers[write.buffer].clone();
        let size = |dim: Option<usize>| dim.map_or(1.into(), |dim| stage.extents[dim].clone());
        let shape = [blocks.into()].into_iter().chain(stage.axis_dims(&write).into_iter().flatten().map(size));
        let buffer = kernel.buffers.push(Buffer::dense(format!("{name}.block"), ty, shape.collect(), Role::Temporary));
        renamed.push((write.buffer, buffer));
        if let Some((_, names)) = kernel.indices.iter().find(|(own, names)| *own == write.buffer && names.len() == n) {
            kernel.indices.push((buffer, [&names[..], &["block".into()]].concat()));
        }

        let in_block = |access: &Access| {
            let &(_, buffer) = renamed.iter().find(|(whole, _)| *whole == access.buffer)?;
            let mut access = Access { buffer, ..access.substitute(n + 1, &within) };
            access.positions.insert(0, Position::Affine(Affine::index(n + 1, n)));
            Some(access)
        };
        let operand =
            |it: &Operand| it.access().and_then(in_block).map_or_else(|| it.substitute(n + 1, &whole), Operand::Read);
        Stage {
            extents: [stage.extents, vec![blocks.into()]].concat(),
            combine: [stage.combine, vec![Combine::Concat]].concat(),
            operands: stage.operands.iter().map(operand).collect(),
            outputs: vec![in_block(&write)],
            ..stage
        }
    }
}

/// `number` is the stage of the maximum.
pub(super) fn carry(kernel: &mut Kernel, number: usize) -> Result<(), &'static str> {
    let it = Softmax::find(kernel, number)
        .ok_or("it is no maximum of several blocks that weights sums by an exponential")?;
    let (ty, mut renamed, mut stages) = (it.scale.ty(), Vec::new(), kernel.stages.clone());
    for member in [&it.peak].into_iter().chain(&it.weights).chain(&it.sums) {
        let (blocked, mut b) = (member.blocked(kernel, it.blocks, &mut renamed), StageBuilder::default());
        let arguments = Vec::from_iter(blocked.operands.iter().map(|operand| {
            let value = b.read(operand.clone(), kernel.operand_type(operand));
            if operand.access().is_some_and(|read| read.buffer == renamed[0].1) {
                finite_below(&mut b, value)
            } else {
                value
            }
        }));
        let results = b.call(&blocked.function, &arguments);
        stages[member.number] = b.finish_like(blocked, &results);
    }

    let rows = it.peak.rows.iter().map(|&dim| kernel.stages[number].extents[dim].clone());
    let kept = Vec::from_iter(rows.chain(it.columns(kernel)));
    let (n, mut b) = (kept.len() + 1, StageBuilder::default());
    let (mut terms, mut totals, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for member in it.totals() {
        let (own, dims) =
            (kernel.stages[member.number].clone(), [member.rows.clone(), member.columns(kernel)].concat());
        let mut point = vec![Affine::constant(n, 0); own.dimensions()];
        dims.iter().enumerate().for_each(|(at, &dim)| point[dim] = Affine::index(n, at));
        let of_block = only_write(&stages[member.number]).expect("it has one");
        terms.push(
            b.read(Operand::Read(of_block.substitute(n, &[&point[..], &[Affine::index(n, n - 1)]].concat())), ty),
        );
        totals.push(temporary(kernel, ty, &[&kept[..], &[1.into()]].concat(), &Vec::from_iter(0..n - 1))?);
        let name = &kernel.buffers[only_write(&own).expect("it was found").buffer].name;
        kernel.buffers[totals[totals.len() - 1].buffer].name = format!("{name}.carried");
        copies.extend(copied(kernel, &own, &dims, &totals));
    }
    let space = kept.into_iter().map(|extent| (extent, Combine::Concat));
    let carried = b.finish(space.chain([(it.blocks.into(), Combine::Reduce(it.operator()))]), &terms);
    let (carried, after) =
        (Stage { outputs: totals.into_iter().map(Some).collect(), ..carried }, it.sums[it.sums.len() - 1].number + 1);
    stages.splice(after..after, [carried].into_iter().chain(copies));
    kernel.stages = stages;
    Ok(())
}

/// Writes what `original` did, from the last of `totals`, if that is needed. `dims` are its dimensions that those have.
fn copied(kernel: &Kernel, original: &Stage, dims: &[usize], totals: &[Access]) -> Option<Stage> {
    let (write, n, mut b) = (only_write(original)?, dims.len(), StageBuilder::default());
    let readers = kernel.stages.iter().filter(|stage| reads(stage, write.buffer)).count();
    (totals.len() > 1 || readers > 1 || kernel.buffers[write.buffer].role == Role::Output).then_some(())?;
    let index = |at: usize| if at < n { Affine::index(n, at) } else { Affine::constant(n, 0) };
    let point = Vec::from_iter((0..=totals[0].positions.len()).map(index));
    let [peak, mut total] = [&totals[0], &totals[totals.len() - 1]]
        .map(|it| b.read(Operand::Read(it.substitute(n, &point)), kernel.buffers[it.buffer].ty));
    if totals.len() > 1 {
        // As in the plain sum, an infinite maximum gives NaN.
        let zero_or_nan = b.binary(Sub, peak, peak);
        total = b.binary(Add, total, zero_or_nan);
    }
    let outputs = vec![Some(write.substitute(n, &Affine::onto(original.dimensions(), 0, dims)))];
    Some(Stage {
        outputs,
        ..b.finish(dims.iter().map(|&dim| (original.extents[dim].clone(), Combine::Concat)), &[total])
    })
}
