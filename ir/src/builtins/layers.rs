//! The layers of neural networks that have no windows.

use mdh::{BinaryOp, Operator, UnaryOp};

use super::aggregates::{addition, reduce, sum};
use super::cellwise::promoted;
use super::images::Images;
use super::products::product;
use crate::Accepts::{Matrix, Scalar, ScalarOrMatrix};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::Position;
use crate::{Builtin, Graph, Term};

pub(super) fn all() -> Vec<Builtin> {
    let matrices = |names: &[&'static str]| names.iter().map(|&name| (name, Matrix)).collect::<Vec<_>>();
    let with_epsilon = |names| [matrices(names), vec![("eps", Scalar)]].concat();
    vec![
        Builtin::homs("affine", &matrices(&["inputData", "weightData", "biasData"]), Returns::Matrix, affine)
            .gives("`inputData @ weightData`, plus the row `biasData`"),
        Builtin::homs("relu", &[("inputData", ScalarOrMatrix)], Returns::Broadest, |graph, x| {
            graph.cellwise(x, |f, x| {
                let zero = f.constant(x[0].ty, 0);
                f.binary(BinaryOp::Max, x[0], zero)
            })
        })
        .gives("`max(inputData, 0)`"),
        Builtin::homs("softmax", &matrices(&["inputData"]), Returns::Matrix, softmax)
            .gives("The exponentials of each row, scaled to add up to 1"),
        Builtin::homs("biasAdd", &matrices(&["input", "bias"]), Returns::Matrix, |graph, x| {
            let input = Images::with_channels_of("input", x[0], x[1])?;
            Ok(input.map(graph, &[input.per_channel("bias", x[1], 1)?], |f, x| f.add(x[0], x[1])))
        })
        .gives("`input` plus a cell of `bias` for each channel"),
        Builtin::homs("batch_norm2d", &with_epsilon(&["inputData", "gamma", "beta", "emaMean", "emaVar"]), Returns::Matrix, normalize)
            .gives("`gamma * (inputData - emaMean) / sqrt(emaVar + eps) + beta`, with a cell of each vector for each channel"),
        Builtin::several_homs("batch_norm2d_backward", &with_epsilon(&["mean", "invVar", "inputData", "dOut", "gamma"]), &[Returns::Matrix; 3], normalization_gradients)
            .gives("The gradients for the input, `gamma` and `beta`, given the batch's own `mean` and `invVar = 1 / sqrt(var + eps)`"),
    ]
}

fn affine(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (linear, outputs) = (product(graph, x[0], x[1])?, x[1].shape()[1]);
    if x[2].shape() != [1, outputs] {
        return Err(format!("`biasData` is {}, but must be 1x{outputs}, as wide as `weightData`", x[2].dimensions()));
    }
    graph.cellwise(&[linear, x[2]], |f, x| f.add(x[0], x[1]))
}

/// Each row's maximum is subtracted first, so that nothing overflows.
fn softmax(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (x, ty, each_row) = (x[0], x[0].element().floating(), &[false, true]);
    let greatest = Operator::componentwise(BinaryOp::Max, &[ty.storage()]);
    let peak = reduce(graph, x, each_row, &greatest, &[x.at([0, 1])], |f, x| vec![f.cast(x[0], ty)]);
    let mass = graph.cellwise(&[x, peak], |f, x| {
        let exponent = f.subtract(x[0], x[1]);
        f.unary(UnaryOp::Exp, exponent)
    })?;
    let total = sum(graph, mass, each_row, ty);
    graph.cellwise(&[mass, total], |f, x| f.divide(x[0], x[1]))
}

fn normalize(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (input, ty) = (Images::with_channels_of("inputData", x[0], x[1])?, promoted(&x[..5]).floating());
    let operands = [input.per_channel("gamma", x[1], 0)?, input.per_channel("emaVar", x[4], 0)?, x[5].at([0, 1])];
    let scale = graph.generate([input.extents[1], 1], &operands, |f, x| {
        let [gamma, variance, epsilon] = [x[0], x[1], x[2]].map(|cell| f.cast(cell, ty));
        let variance = f.add(variance, epsilon);
        f.refuse(variance, mdh::Comparison::Lt, 0, "domain error: `emaVar + eps` of `batch_norm2d` is negative");
        let deviation = f.unary(UnaryOp::Sqrt, variance);
        f.divide(gamma, deviation)
    });
    let others = [input.per_channel("emaMean", x[3], 1)?, scale.at([1, 1]), input.per_channel("beta", x[2], 1)?];
    Ok(input.map(graph, &others, |f, x| {
        let scaled = standardized(f, x[0], x[1], x[2]);
        f.add(scaled, x[3])
    }))
}

/// `(x - mean) * scale`
fn standardized(f: &mut CellBuilder, x: Cell, mean: Cell, scale: Cell) -> Cell {
    let x = f.cast(x, x.ty.promote(mean.ty).promote(scale.ty).floating());
    let centred = f.subtract(x, mean);
    f.multiply(centred, scale)
}

/// `eps` is already part of `invVar`.
fn normalization_gradients(graph: &mut Graph, x: &[Term]) -> Result<Vec<Term>, String> {
    let (input, ty) = (Images::with_channels_of("inputData", x[2], x[4])?, promoted(&x[..5]).floating());
    let (gradients, [count, channels, height, width]) = (Images::new("dOut", x[3], input.extents)?, input.extents);
    let statistics = |dimension| -> Result<_, String> {
        Ok([input.per_channel("mean", x[0], dimension)?, input.per_channel("invVar", x[1], dimension)?])
    };

    let ([mean, scale], reduced) = (statistics(0)?, [count, height, width]);
    let [cell, gradient] = [input, gradients].map(|images| images.view([1, 0, 2, 3].map(Position::of)).read());
    let for_beta =
        graph.tensor(&[channels], Some((&reduced, addition(ty))), std::slice::from_ref(&gradient), |f, x| {
            vec![f.cast(x[0], ty)]
        });
    let for_gamma =
        graph.tensor(&[channels], Some((&reduced, addition(ty))), &[cell, mean, scale, gradient], |f, x| {
            let [cell, gradient] = [x[0], x[3]].map(|cell| f.cast(cell, ty));
            let normal = standardized(f, cell, x[1], x[2]);
            vec![f.multiply(normal, gradient)]
        });

    let ([mean, scale], gamma) = (statistics(1)?, input.per_channel("gamma", x[4], 1)?);
    let cells = graph.count(count * height * width);
    let others = [mean, scale, gamma, gradients.whole(), for_gamma.at([1, 1]), for_beta.at([1, 1]), cells];
    let for_input = input.map(graph, &others, |f, x| {
        let [cell, mean, scale, gamma, gradient, for_gamma, for_beta, cells] =
            std::array::from_fn(|at| f.cast(x[at], ty));
        let normal = standardized(f, cell, mean, scale);
        let through_variance = f.multiply(normal, for_gamma);
        let through_statistics = f.add(through_variance, for_beta);
        let through_statistics = f.divide(through_statistics, cells);
        let (own, factor) = (f.subtract(gradient, through_statistics), f.multiply(gamma, scale));
        f.multiply(own, factor)
    });
    Ok(vec![for_input, for_gamma, for_beta])
}
