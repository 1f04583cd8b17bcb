//! Products of matrices and tensors.

use mdh::einsum::{Step, Subscripts};

use super::indexing::OUT_OF_RANGE;
use super::integers::matmul;
use crate::builder::{Builder, Space, row_major};
use crate::call::{Call, Family, one};
use crate::dim::Dim;
use crate::error::Outcome;
use crate::stages::same_types;
use crate::view::{At, View, common_shape};

pub const ALL: Family = &[
    ("MatMul", |c| {
        let [a, b] = [c.operand(0)?, c.operand(1)?];
        one(c.cast(&matmul(c, a, b, false)?, same_types(&[a, b])?))
    }),
    ("Gemm", general),
    ("GroupedMatMul", grouped),
    ("Einsum", einsum),
];

fn general(c: &Call) -> Outcome<Vec<View>> {
    let [turns_a, turns_b] = ["transA", "transB"].map(|name| c.attributes.flag(name, false));
    let side = |at, is_turned: bool| c.operand(at)?.with_rank(2 * usize::from(is_turned)..);
    let (a, b) = (side(0, turns_a).map(|a| if turns_a { a.transposed() } else { a })?, side(1, turns_b)?);
    let (product, [alpha, beta]) =
        (matmul(c, &a, &b, turns_b)?, ["alpha", "beta"].map(|name| c.attributes.float(name, 1.0)));
    let summand = c.optional(2).filter(|_| beta != 0.0).map(|summand| summand.broadcast(&product.shape)).transpose()?;
    let operands = Vec::from_iter([&product].into_iter().chain(&summand));
    one(c.map_to(same_types(&[&a, &b])?, &operands, |x| {
        let is_exact = x[0].ty().is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0;
        let ty = if is_exact { x[0].ty() } else { mdh::ScalarType::F64 };
        let terms =
            x.iter().zip([alpha, beta]).map(|(x, factor)| if factor == 1.0 { x.cast(ty) } else { x.cast(ty) * factor });
        terms.reduce(|a, b| a + b).expect("there is the product")
    }))
}

fn grouped(c: &Call) -> Outcome<Vec<View>> {
    let (x, weights, groups) = (c.floats(0)?, c.operand(1)?.with_rank(3..=3)?, c.whole(2)?);
    let weights = if c.attributes.flag("transB", false) { weights.transposed() } else { weights };
    let ([_, depth, columns], [rows, choices], ty) = (weights.sizes()?, groups.sizes()?, x.ty.storage().computed());
    let chosen = weights.read([groups.listed(0..), At::index(3), At::index(2)], c.checked(OUT_OF_RANGE));
    let reads = [x.with_shape(&[rows, depth])?.along([0, 3]), chosen];
    let product = c.contract(Space::map(&[rows, choices, columns], row_major(3)), &[depth], &reads, ty)?;
    let bias =
        c.optional(3).map(|bias| c.take(&bias.with_rank(2..=2)?, 0, groups, c.checked(OUT_OF_RANGE))).transpose()?;
    one(with_bias(c, &product, bias.as_ref(), x.ty))
}

/// In the type `ty`.
pub fn with_bias(b: &Builder, sum: &View, bias: Option<&View>, ty: ir::ValueType) -> Outcome<View> {
    bias.map_or_else(|| b.cast(sum, ty), |bias| b.map_to(ty, &[sum, bias], |x| x[0] + x[1].cast(x[0].ty())))
}

fn einsum(c: &Call) -> Outcome<Vec<View>> {
    let (given, equation) = (c.all()?, c.attributes.text("equation").unwrap_or_default());
    // A plan holds only while the same axes have the length 1.
    let length = |&size: &Dim| if size == 1 { 1 } else { size.typical() as usize };
    let shapes = Vec::from_iter(given.iter().map(|x| x.shape.iter().map(length).collect()));
    let steps = Subscripts::parse(&equation, given.len())?.of_shapes(&shapes)?.steps(usize::MAX);
    let (mut terms, ty) = (Vec::from_iter(given.iter().copied().cloned()), given[0].ty.storage().computed());
    for Step { operands, dimensions, extents, kept } in steps {
        let operands = || operands.iter().map(|&at| &terms[at]).zip(&dimensions);
        let extent = |dimension| {
            let axes = operands().flat_map(|(x, own)| own.iter().zip(x.shape.chunks(1)));
            Ok(common_shape(axes.filter(|(own, _)| **own == dimension).map(|(_, size)| size))?[0])
        };
        let extents = (0..extents.len()).map(extent).collect::<Outcome<Vec<_>>>()?;
        let reads = Vec::from_iter(operands().map(|(x, own)| x.along(own.iter().copied())));
        terms.push(c.contract(Space::map(&extents[..kept], row_major(kept)), &extents[kept..], &reads, ty)?);
    }
    one(c.cast(&terms[terms.len() - 1], same_types(&given)?))
}
