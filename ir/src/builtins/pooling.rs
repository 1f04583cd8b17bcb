//! The maximum or the mean of each window of an image, and their gradients.

use mdh::{BinaryOp, Comparison, Operator, Outside};

use super::aggregates::{addition, first_extreme};
use super::images::{Backward, IMAGES, Images, Names, SLIDING, Windows, counts, parameters};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::{Position, Source};
use crate::{Builtin, Graph, Term, ValueType};

/// What follows the matrices.
const GEOMETRY: Names = &[IMAGES, &["poolHeight", "poolWidth"], SLIDING];
/// The dimensions of a forward pass, as [`Windows::read`] takes them.
const DIMENSIONS: [[usize; 2]; 3] = [[0, 1], [2, 3], [4, 5]];

pub(super) fn all() -> Vec<Builtin> {
    vec![
        forward("max_pool2d", maximum)
            .gives("The maximum of each window, without the padding, then the height and the width of the results"),
        forward("avg_pool2d", mean)
            .gives("The mean of each window, with the padding as 0, then the height and the width of the results"),
        backward("max_pool2d_backward", maximum_gradient)
            .gives("The gradient of `max_pool2d` for its input: `dOut` goes to each window's first maximum"),
        backward("avg_pool2d_backward", mean_gradient)
            .gives("The gradient of `avg_pool2d` for its input, from the gradient `dOut` for its result"),
    ]
}

fn forward(name: &str, rule: fn(&mut Graph, Images, Windows) -> Term) -> Builtin {
    let parameters = parameters(&["inputData"], GEOMETRY);
    Builtin::several_homs(name, &parameters, &[Returns::Matrix, Returns::Scalar, Returns::Scalar], move |graph, x| {
        let (input, windows) = geometry(graph, x[0], &x[1..])?;
        let pooled = rule(graph, input, windows);
        Ok(windows.results(graph, pooled))
    })
}

fn backward(name: &str, rule: fn(&mut Graph, [Images; 2], Backward) -> Term) -> Builtin {
    Builtin::homs(name, &parameters(&["inputData", "dOut"], GEOMETRY), Returns::Matrix, move |graph, x| {
        let (input, windows) = geometry(graph, x[0], &x[2..])?;
        let gradients = Images::new("dOut", x[1], with_size(input, windows.count))?;
        Ok(rule(graph, [input, gradients], Backward::new(windows)))
    })
}

fn geometry(graph: &Graph, input: Term, operands: &[Term]) -> Result<(Images, Windows), String> {
    let [count, channels, height, width, rows, columns, down, across, top, left] = counts(graph, GEOMETRY, operands)?;
    let windows = Windows::new([height, width], [rows, columns], [down, across], [top, left])?;
    if top >= rows || left >= columns {
        return Err(format!("a padding of {top}x{left} would leave a {rows}x{columns} window with nothing to pool"));
    }
    Ok((Images::new("inputData", input, [count, channels, height, width])?, windows))
}

fn with_size(images: Images, [height, width]: [usize; 2]) -> [usize; 4] {
    [images.extents[0], images.extents[1], height, width]
}

fn maximum(graph: &mut Graph, input: Images, windows: Windows) -> Term {
    let ty = input.term.element().storage();
    let (cell, greatest) =
        (windows.read(graph, input, ty.lowest(), DIMENSIONS), Operator::componentwise(BinaryOp::Max, &[ty]));
    graph.tensor(&with_size(input, windows.count), Some((&windows.size, greatest)), &[cell], |_, x| vec![x[0]])
}

fn mean(graph: &mut Graph, input: Images, windows: Windows) -> Term {
    let (ty, extents) = (input.term.element().floating(), with_size(input, windows.count));
    let cell = windows.read(graph, input, input.zero(), DIMENSIONS);
    let term = graph.tensor(&extents, Some((&windows.size, addition(ty))), &[cell], |f, x| vec![f.cast(x[0], ty)]);
    Images { term, extents }.map(graph, &[], |f, x| share(f, x[0], windows))
}

/// `total` divided among the cells of a window.
fn share(f: &mut CellBuilder, total: Cell, windows: Windows) -> Cell {
    let cells = f.constant(total.ty.floating(), (windows.size[0] * windows.size[1]) as i64);
    f.divide(total, cells)
}

/// `major * extent + minor`
fn flat_index(f: &mut CellBuilder, major: Cell, extent: usize, minor: Cell) -> Cell {
    let extent = f.constant(ValueType::SI64, extent as i64);
    let start = f.multiply(major, extent);
    f.add(start, minor)
}

/// Adds up, as `ty`, what each covering window gives to a cell. `given` takes the cell's row and column in the
/// window, then the window's gradient and `others`.
fn gathered(
    graph: &mut Graph,
    gradients: Images,
    backward: Backward,
    ty: ValueType,
    others: &[Source],
    given: impl FnOnce(&mut CellBuilder, [Cell; 2], &[Cell]) -> Cell,
) -> Term {
    let (Windows { size, stride, .. }, [count, channels, ..]) = (backward.windows, gradients.extents);
    let indices = [Backward::BACK, Backward::PHASE].concat().into_iter().map(Source::Index);
    let operands: Vec<_> =
        indices.chain([backward.gradient(graph, gradients, 1)]).chain(others.iter().cloned()).collect();
    backward.sum(graph, [count, channels, 1], addition(ty), &operands, |f, x| {
        let within = [0, 1].map(|axis| flat_index(f, x[axis], stride[axis], x[2 + axis]));
        let mut value = given(f, within, &x[4..]);
        for axis in (0..2).filter(|&axis| !size[axis].is_multiple_of(stride[axis])) {
            let is_covered = f.test(Comparison::Lt, within[axis], size[axis] as i64);
            value = f.keep_if(is_covered, value);
        }
        f.cast(value, ty)
    })
}

fn mean_gradient(graph: &mut Graph, [_, gradients]: [Images; 2], backward: Backward) -> Term {
    gathered(graph, gradients, backward, gradients.term.element().floating(), &[], |f, _, x| {
        share(f, x[0], backward.windows)
    })
}

fn maximum_gradient(graph: &mut Graph, [input, gradients]: [Images; 2], backward: Backward) -> Term {
    let (Windows { size, stride, padding, .. }, element) = (backward.windows, input.term.element());
    let [row, column] = [0, 1].map(|axis| {
        let (stride, padding) = (stride[axis] as i64, padding[axis] as i64);
        Position::affine(-backward.margin()[axis] * stride - padding, &[(2 + axis, stride), (4 + axis, 1)])
    });
    let cell =
        input.view([Position::of(0), Position::of(1), row, column]).or_else(Outside::Fill(element.storage().lowest()));
    let (operands, extents) = ([Source::Index(4), Source::Index(5), cell.read()], with_size(input, backward.reach()));
    let term = graph.tensor(&extents, Some((&size, first_extreme(BinaryOp::Max, element))), &operands, |f, x| {
        let place = flat_index(f, x[0], size[1], x[1]);
        vec![place, x[2]]
    });
    let winner = backward.covering(Images { term, extents }, 1);
    gathered(graph, gradients, backward, gradients.term.element().arithmetic(), &[winner], |f, [row, column], x| {
        let place = flat_index(f, row, size[1], column);
        let has_won = f.compare(Comparison::Eq, place, x[1]);
        f.keep_if(has_won, x[0])
    })
}
