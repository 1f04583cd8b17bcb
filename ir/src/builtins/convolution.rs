//! Two-dimensional convolutions and their gradients. As in other libraries for neural networks, no filter is flipped.

use super::aggregates::addition;
use super::cellwise::promoted;
use super::images::{Backward, IMAGES, Images, Names, SLIDING, Windows, counts, parameters};
use crate::Accepts::Matrix;
use crate::builtin::Returns;
use crate::view::Position;
use crate::{Builtin, Graph, Term};

const FILTER: &[&str] = &["filterHeight", "filterWidth"];
/// What follows the two matrices of each pass.
const FORWARD: Names = &[IMAGES, FILTER, SLIDING];
const BACKWARD: Names = &[SLIDING, IMAGES, &["numFilters", "filterChannels"], FILTER];

pub(super) fn all() -> Vec<Builtin> {
    let results = [Returns::Matrix, Returns::Scalar, Returns::Scalar];
    let with_bias = [parameters(&["input", "filter"], FORWARD), vec![("bias", Matrix)]].concat();
    let backward = |first| parameters(&[first, "dOut"], BACKWARD);
    vec![
        Builtin::several_homs("conv2d", &with_bias[..12], &results, forward).gives(
            "Each row of `input` convolved with each row of `filter`, then the height and the width of the results",
        ),
        Builtin::several_homs("conv2d", &with_bias, &results, forward)
            .gives("The same, plus a cell of `bias` for each filter"),
        Builtin::homs("conv2d_backward_filter", &backward("input"), Returns::Matrix, filter_gradient)
            .gives("The gradient of `conv2d` for its filters, from the gradient `dOut` for its result"),
        Builtin::homs("conv2d_backward_data", &backward("filter"), Returns::Matrix, data_gradient)
            .gives("The gradient of `conv2d` for its input, from the gradient `dOut` for its result"),
    ]
}

fn forward(graph: &mut Graph, x: &[Term]) -> Result<Vec<Term>, String> {
    let [count, channels, height, width, rows, columns, down, across, top, left] = counts(graph, FORWARD, &x[2..])?;
    let windows = Windows::new([height, width], [rows, columns], [down, across], [top, left])?;
    let input = Images::new("input", x[0], [count, channels, height, width])?;
    let filters = Images::new("filter", x[1], [x[1].shape()[0], channels, rows, columns])?;

    let extents = [count, filters.extents[0], windows.count[0], windows.count[1]];
    let cell = windows.read(graph, input, input.zero(), [[0, 4], [2, 3], [5, 6]]);
    let weight = filters.view([1, 4, 5, 6].map(Position::of)).read();
    let sum = Some((&filters.extents[1..], addition(promoted(&x[..2]).arithmetic())));
    let mut term = graph.tensor(&extents, sum, &[cell, weight], |f, x| vec![f.multiply(x[0], x[1])]);
    if let Some(&bias) = x.get(12) {
        let output = Images { term, extents };
        term = output.map(graph, &[output.per_channel("bias", bias, 1)?], |f, x| f.add(x[0], x[1]));
    }
    Ok(windows.results(graph, term))
}

/// The arguments of a backward pass.
struct Pass {
    windows: Windows,
    input: [usize; 4],
    filters: [usize; 4],
    gradients: Images,
}

impl Pass {
    fn new(graph: &Graph, x: &[Term]) -> Result<Self, String> {
        let [down, across, top, left, count, channels, height, width, filters, filter_channels, rows, columns] =
            counts(graph, BACKWARD, &x[2..])?;
        if filter_channels != channels {
            return Err(format!("the filters have {filter_channels} channels, but the images have {channels}"));
        }
        let windows = Windows::new([height, width], [rows, columns], [down, across], [top, left])?;
        let gradients = Images::new("dOut", x[1], [count, filters, windows.count[0], windows.count[1]])?;
        Ok(Self {
            windows,
            input: [count, channels, height, width],
            filters: [filters, channels, rows, columns],
            gradients,
        })
    }
}

fn filter_gradient(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let Pass { windows, input, filters, gradients } = Pass::new(graph, x)?;
    let input = Images::new("input", x[0], input)?;
    let cell = windows.read(graph, input, input.zero(), [[4, 1], [5, 6], [2, 3]]);
    let gradient = gradients.view([4, 0, 5, 6].map(Position::of)).read();
    let reduced = [input.extents[0], windows.count[0], windows.count[1]];
    let sum = Some((&reduced[..], addition(promoted(&x[..2]).arithmetic())));
    Ok(graph.tensor(&filters, sum, &[cell, gradient], |f, x| vec![f.multiply(x[0], x[1])]))
}

fn data_gradient(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let Pass { windows, input, filters, gradients } = Pass::new(graph, x)?;
    let (filters, backward) = (Images::new("filter", x[0], filters)?, Backward::new(windows));
    let whole_strides = [0, 1].map(|axis| backward.overlap[axis] * windows.stride[axis]);
    let framed = filters.framed(graph, [0, 0], whole_strides, filters.zero());
    let [row, column] = [0, 1].map(|axis| {
        Position::affine(0, &[(Backward::BACK[axis], windows.stride[axis] as i64), (Backward::PHASE[axis], 1)])
    });
    let weight = framed.view([Position::of(Backward::OTHER), Position::of(1), row, column]).read();
    let operands = [backward.gradient(graph, gradients, Backward::OTHER), weight];
    let (extents, addition) = ([input[0], input[1], filters.extents[0]], addition(promoted(&x[..2]).arithmetic()));
    Ok(backward.sum(graph, extents, addition, &operands, |f, x| f.multiply(x[0], x[1])))
}
