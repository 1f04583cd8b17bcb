//! A sum of products of narrow numbers becomes one over words, each of which holds several neighbours along the summed
//! dimension. Its term is plain arithmetic that any target can run, and that a CPU with a [`Dot`] does in one instruction.

use machine::{Dot, Machine};
use mdh::BinaryOp::{Add, BitAnd, BitOr, Mul, ShiftLeft, ShiftRight};
use mdh::ScalarType::{Bf16, F32, Si8, Si16, Si32, Ui8, Ui16, Ui32};
use mdh::{
    Access, Affine, Buffer, Combine, Function, FunctionBuilder, Kernel, Node, NodeId, Operand, Outside, Position,
    ScalarType, Stage, StageBuilder,
};

use super::{Rewrite, is_sum};

/// Products that each cell must enter to repay packing it in every call.
const REPAYING_USES: u64 = 8;

/// The types of the two factors.
fn factors(dot: Dot) -> [ScalarType; 2] {
    match dot {
        Dot::MixedBytes => [Ui8, Si8],
        Dot::SignedBytes => [Si8, Si8],
        Dot::Shorts => [Si16, Si16],
        Dot::Bfloats => [Bf16, Bf16],
    }
}

/// The sum of the products in two words.
fn term(b: &mut FunctionBuilder, dot: Dot, words: [NodeId; 2]) -> NodeId {
    let (types, mut total) = (factors(dot), None);
    for shift in (0..32).step_by(8 * types[0].bytes()) {
        let [x, y] = [0, 1].map(|side| {
            let (op, operand) = match (dot, shift) {
                (Dot::Bfloats, 0) => (ShiftLeft, 16),
                (Dot::Bfloats, _) => (BitAnd, 0xffff_0000),
                _ => (ShiftRight, shift),
            };
            let operand = b.constant(Ui32.of(operand));
            let moved = b.binary(op, words[side], operand);
            if dot == Dot::Bfloats {
                return b.bitcast(moved, F32);
            }
            let own = b.cast(moved, types[side]);
            b.cast(own, Si32)
        });
        let product = b.binary(Mul, x, y);
        total = Some(total.map_or(product, |total| b.binary(Add, total, product)));
    }
    total.expect("a word has cells")
}

/// The instruction of `machine` that computes the first result, from the first two arguments.
pub(crate) fn instruction(function: &Function, machine: &Machine) -> Option<Dot> {
    let types = Some(function.argument_types()).filter(|types| types.starts_with(&[Ui32, Ui32]))?;
    machine.dots.iter().copied().find(|&dot| {
        let mut b = FunctionBuilder::default();
        let arguments = Vec::from_iter(types.iter().map(|&ty| b.argument(ty)));
        let term = term(&mut b, dot, [arguments[0], arguments[1]]);
        b.finish(&[term]) == *function
    })
}

struct Product<'a> {
    dot: Dot,
    dim: usize,
    /// In the order of the instruction, each with the axis along which `dim` runs.
    sides: [(&'a Access, usize); 2],
}

fn product<'a>(kernel: &Kernel, stage: &'a Stage, cells: i64) -> Option<Product<'a>> {
    let (function, &[result]) = (&stage.function, stage.function.results()) else { return None };
    let Node::Binary(Mul, x, y) = function.node(result) else { return None };
    let read = |factor| {
        let Node::Cast(argument) = function.node(factor) else { return None };
        let Node::Argument(operand) = function.node(argument) else { return None };
        stage.operands[operand].access()
    };
    (!stage.can_fail() && stage.combine.iter().all(|it| *it == Combine::Concat || is_sum(it))).then_some(())?;
    let (x, y) = (read(x)?, read(y)?);
    // One that has a border of its own may fill the last word with it, if the other has zeros there.
    let borders = [x, y].iter().filter(|it| matches!(it.outside, Outside::Fill(value) if value.bits() != 0)).count();
    (borders <= usize::from(!function.ty(result).is_float())).then_some(())?;
    let (dot, accesses) = match (cells, function.ty(result), [x, y].map(|it| kernel.buffers[it.buffer].ty)) {
        (4, Si32, [Ui8, Si8]) => (Dot::MixedBytes, [x, y]),
        (4, Si32, [Si8, Ui8]) => (Dot::MixedBytes, [y, x]),
        (4, Si32, [Si8, Si8]) => (Dot::SignedBytes, [x, y]),
        (2, Si32, [Si8 | Ui8 | Si16, Si8 | Ui8 | Si16]) => (Dot::Shorts, [x, y]),
        (2, F32, [Bf16, Bf16]) => (Dot::Bfloats, [x, y]),
        _ => return None,
    };
    let along = |dim: usize| {
        let side = |access: &'a Access| {
            let [axis] =
                Vec::from_iter((0..access.positions.len()).filter(|&it| access.positions[it].depends_on(dim)))[..]
            else {
                return None;
            };
            let is_whole = kernel.buffers[access.buffer].shape[axis] == stage.extents[dim];
            (is_whole && access.positions[axis].affine()?.dimension() == Some(dim)).then_some((access, axis))
        };
        Some(Product { dot, dim, sides: [side(accesses[0])?, side(accesses[1])?] })
    };
    let products = (0..stage.dimensions()).filter(|&dim| is_sum(&stage.combine[dim])).filter_map(along);
    products.max_by_key(|product| stage.extents[product.dim].constant().unwrap_or(i64::MAX))
}

/// The rewrite for the best instruction of `machine`, and whether it pays.
pub(super) fn offer(kernel: &Kernel, number: usize, sizes: &[i64], machine: &Machine) -> Option<(Rewrite, bool)> {
    let stage = &kernel.stages[number];
    [(4, Rewrite::Quads(number)), (2, Rewrite::Pairs(number))].into_iter().find_map(|(cells, rewrite)| {
        let Product { dim, sides, .. } = product(kernel, stage, cells).filter(|it| machine.dots.contains(&it.dot))?;
        let is_repaid = |(access, _): (&Access, _)| {
            let own = kernel.buffers[access.buffer].cells(sizes) as u64;
            kernel.bound.contains(&access.buffer) || stage.points(sizes) >= own.saturating_mul(REPAYING_USES)
        };
        Some((rewrite, stage.extents[dim].evaluate(sizes) >= cells && sides.into_iter().all(is_repaid)))
    })
}

pub(super) fn split(kernel: &mut Kernel, stage: &Stage, cells: i64) -> Result<[Stage; 3], &'static str> {
    let Product { dot, dim, sides } =
        product(kernel, stage, cells).ok_or("it is no sum of products of such narrow numbers along a whole axis")?;
    let mut b = StageBuilder::default();
    let [(first, x), (second, y)] = [0, 1].map(|side| {
        let (access, axis) = sides[side];
        let (packing, words) = packing(kernel, access, axis, factors(dot)[side]);
        let outside = packed(access.outside, factors(dot)[side]);
        (packing, b.read(Operand::Read(Access { buffer: words, outside, ..access.clone() }), Ui32))
    });
    let (term, mut rest) = (term(&mut b, dot, [x, y]), stage.clone());
    rest.extents[dim] = rest.extents[dim].div_ceil(&cells.into());
    Ok([first, second, b.finish_like(rest, &[term])])
}

fn packed(outside: Outside, factor: ScalarType) -> Outside {
    let Outside::Fill(value) = outside else { return outside };
    let cell = value.cast(factor).bits() as i64 & ((1 << (8 * factor.bytes())) - 1);
    Outside::Fill(Ui32.of((0..32).step_by(8 * factor.bytes()).map(|shift| cell << shift).sum()))
}

/// The last word along `axis` is filled up with zeros.
fn packing(kernel: &mut Kernel, access: &Access, axis: usize, factor: ScalarType) -> (Stage, mdh::BufferId) {
    let (Buffer { name, ty, mut shape, .. }, cells) =
        (kernel.buffers[access.buffer].clone(), 4 / factor.bytes() as i64);
    let (n, is_even, mut b) =
        (shape.len(), shape[axis].constant().is_some_and(|it| it % cells == 0), StageBuilder::default());
    let (all, mut word) = (Vec::from_iter(0..n), None);
    for cell in 0..cells {
        let mut source = Access::of_dims(access.buffer, n, &all);
        source.positions[axis] =
            Position::Affine(Affine::constant(n, cell).plus(&cells.into(), &Affine::index(n, axis)));
        source.outside = if is_even { Outside::Never } else { Outside::Fill(ty.of(0)) };
        let value = b.read(Operand::Read(source), ty);
        let value = b.cast(value, factor);
        let bits = b.bitcast(value, if cells == 4 { Ui8 } else { Ui16 });
        let (bits, shift) = (b.cast(bits, Ui32), b.constant(Ui32.of(32 / cells * cell)));
        let placed = b.binary(ShiftLeft, bits, shift);
        word = Some(word.map_or(placed, |word| b.binary(BitOr, word, placed)));
    }
    shape[axis] = shape[axis].div_ceil(&cells.into());
    let mut stage = b.finish(shape.into_iter().map(|size| (size, Combine::Concat)), word.as_slice());
    let words = stage.keep(0, &mut kernel.buffers, &format!("{name}.words"));
    (stage, words)
}
