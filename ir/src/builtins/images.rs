//! What convolutions, pooling and normalisation share: matrices seen as batches of images, and windows that slide on them.

use mdh::{Operator, Outside, Scalar};

use crate::cell::{Cell, CellBuilder};
use crate::view::{Position, Source, View};
use crate::{Accepts, Graph, Term, ValueType};

/// Keeps every sum and product of two arguments far from overflow.
const MAX_EXTENT: usize = 1 << 30;

/// The names of parameters that are counts, in groups.
pub(super) type Names = &'static [&'static [&'static str]];
pub(super) const IMAGES: &[&str] = &["numImages", "numChannels", "imgHeight", "imgWidth"];
pub(super) const SLIDING: &[&str] = &["strideHeight", "strideWidth", "paddingHeight", "paddingWidth"];

/// A matrix with an image in each row: channel after channel, each row by row.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub term: Term,
    /// How many there are, then their channels, height and width.
    pub extents: [usize; 4],
}

/// Each pair is for the height, then the width.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    pub image: [usize; 2],
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    /// How many fit.
    pub count: [usize; 2],
}

pub(super) fn parameters(matrices: &[&'static str], counts: Names) -> Vec<(&'static str, Accepts)> {
    let counts = counts.concat().into_iter().map(|name| (name, Accepts::Shaping));
    matrices.iter().map(|&name| (name, Accepts::Matrix)).chain(counts).collect()
}

/// The values of shaping operands, each of which is a count.
pub(super) fn counts<const N: usize>(graph: &Graph, names: Names, operands: &[Term]) -> Result<[usize; N], String> {
    let mut counts = [0; N];
    for ((count, name), &operand) in counts.iter_mut().zip(names.concat()).zip(operands) {
        let value = graph.shaping(operand);
        if !(0.0..=MAX_EXTENT as f64).contains(&value.to_f64()) {
            return Err(format!("`{name}` is {value}, but must be from 0 to 2^30"));
        }
        *count = value.to_i128() as usize;
    }
    Ok(counts)
}

impl Images {
    /// `name` is the parameter that `term` was given for.
    pub fn new(name: &str, term: Term, extents: [usize; 4]) -> Result<Self, String> {
        let [count, channels, height, width] = extents;
        if term.shape() != [count, channels.saturating_mul(height).saturating_mul(width)] {
            let found = term.dimensions();
            return Err(format!(
                "`{name}` is {found}, but must have {count} rows of {channels}*{height}*{width} cells"
            ));
        }
        Ok(Self { term, extents })
    }

    /// For work that needs only the channels, of which `vector` has a cell for each.
    pub fn with_channels_of(name: &str, term: Term, vector: Term) -> Result<Self, String> {
        let ([count, cells], channels) = (term.shape(), vector.shape().iter().product::<usize>());
        if channels == 0 || !cells.is_multiple_of(channels) {
            return Err(format!("the {cells} columns of `{name}` cannot be split into {channels} channels"));
        }
        Ok(Self { term, extents: [count, channels, 1, cells / channels] })
    }

    pub fn view(self, [image, channel, row, column]: [Position; 4]) -> View {
        View::split(self.term, image, self.extents[1..].iter().copied().zip([channel, row, column]))
    }

    /// Reads it at the dimensions 0 to 3.
    pub fn whole(self) -> Source {
        self.view([0, 1, 2, 3].map(Position::of)).read()
    }

    /// A copy of the given `size`, with `margin` cells of `fill` before each image. A negative margin crops.
    ///
    /// Padding in a pass of its own keeps the tests for edges out of the loops over windows.
    pub fn framed(self, graph: &mut Graph, margin: [i64; 2], size: [usize; 2], fill: Scalar) -> Self {
        let extents = [self.extents[0], self.extents[1], size[0], size[1]];
        if margin == [0, 0] && extents == self.extents {
            return self;
        }
        let is_inside =
            |axis: usize| margin[axis] <= 0 && size[axis] as i64 - margin[axis] <= self.extents[2 + axis] as i64;
        let outside = if is_inside(0) && is_inside(1) { Outside::Never } else { Outside::Fill(fill) };
        let [row, column] = [0, 1].map(|axis| Position::shifted(2 + axis, -margin[axis]));
        let operand = self.view([Position::of(0), Position::of(1), row, column]).or_else(outside).read();
        Self { term: graph.tensor(&extents, None, &[operand], |_, x| vec![x[0]]), extents }
    }

    pub fn zero(self) -> Scalar {
        self.term.element().storage().of(0)
    }

    /// Reads a named row or column, with a cell for each channel, at `dimension`.
    pub fn per_channel(self, name: &str, vector: Term, dimension: usize) -> Result<Source, String> {
        let channels = self.extents[1];
        if ![[channels, 1], [1, channels]].contains(&vector.shape()) {
            let found = vector.dimensions();
            return Err(format!(
                "`{name}` is {found}, but must be a row or column with a cell for each of {channels} channels"
            ));
        }
        Ok(vector.at([dimension; 2]))
    }

    /// `body` takes each cell, then `others`.
    pub fn map(
        self,
        graph: &mut Graph,
        others: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Term {
        let operands = [&[self.whole()], others].concat();
        graph.tensor(&self.extents, None, &operands, |f, x| vec![body(f, x)])
    }
}

impl Windows {
    pub fn new(image: [usize; 2], size: [usize; 2], stride: [usize; 2], padding: [usize; 2]) -> Result<Self, String> {
        if size.contains(&0) || stride.contains(&0) {
            return Err("a window's height, width and strides must be at least 1".into());
        }
        let padded = [0, 1].map(|axis| image[axis] + 2 * padding[axis]);
        if size[0] > padded[0] || size[1] > padded[1] {
            let ([height, width], [rows, columns]) = (size, padded);
            return Err(format!(
                "a {height}x{width} window does not fit into a {rows}x{columns} image, padding included"
            ));
        }
        let count = [0, 1].map(|axis| (padded[axis] - size[axis]) / stride[axis] + 1);
        Ok(Self { image, size, stride, padding, count })
    }

    /// The result of a forward pass, with its height and its width.
    pub fn results(self, graph: &mut Graph, images: Term) -> Vec<Term> {
        let [height, width] = self.count.map(|count| graph.constant(ValueType::Size, Scalar::Si64(count as i64)));
        vec![images, height, width]
    }

    /// Reads `images`, padded with `fill`. The arrays give dimensions: those of the image and the channel, those
    /// that choose a window, and those within it.
    pub fn read(
        self,
        graph: &mut Graph,
        images: Images,
        fill: Scalar,
        [outer, window, within]: [[usize; 2]; 3],
    ) -> Source {
        let size = [0, 1].map(|axis| self.image[axis] + 2 * self.padding[axis]);
        let padded = images.framed(graph, self.padding.map(|padding| padding as i64), size, fill);
        let [row, column] =
            [0, 1].map(|axis| Position::affine(0, &[(window[axis], self.stride[axis] as i64), (within[axis], 1)]));
        padded.view([Position::of(outer[0]), Position::of(outer[1]), row, column]).read()
    }
}

/// A backward pass, in which each cell of an image gathers from the windows that cover it.
///
/// Along each axis, the cell `block * stride + phase` of the padded image lies in the window `block - back`, at
/// `back * stride + phase`. The md_hom runs over the image, the channel, a block and a phase for each axis, then
/// `back` for each axis, and last any other dimension to sum over.
#[derive(Clone, Copy)]
pub(super) struct Backward {
    pub windows: Windows,
    blocks: [usize; 2],
    /// How many windows can cover a cell.
    pub overlap: [usize; 2],
}

impl Backward {
    const BLOCK: [usize; 2] = [2, 4];
    pub const PHASE: [usize; 2] = [3, 5];
    pub const BACK: [usize; 2] = [6, 7];
    pub const OTHER: usize = 8;

    pub fn new(windows: Windows) -> Self {
        let Windows { image, size, stride, padding, .. } = windows;
        let blocks = [0, 1].map(|axis| (image[axis] + padding[axis]).div_ceil(stride[axis]));
        Self { windows, blocks, overlap: [0, 1].map(|axis| size[axis].div_ceil(stride[axis])) }
    }

    /// How many windows come before the first real one, among those that are read.
    pub fn margin(self) -> [i64; 2] {
        self.overlap.map(|overlap| overlap as i64 - 1)
    }

    /// How many windows are read.
    pub fn reach(self) -> [usize; 2] {
        [0, 1].map(|axis| self.blocks[axis] + self.overlap[axis] - 1)
    }

    /// Reads the covering window's cell of `framed`, which has one for each window within [`Self::reach`].
    pub fn covering(self, framed: Images, channel: usize) -> Source {
        let [row, column] =
            [0, 1].map(|axis| Position::affine(self.margin()[axis], &[(Self::BLOCK[axis], 1), (Self::BACK[axis], -1)]));
        framed.view([Position::of(0), Position::of(channel), row, column]).read()
    }

    /// Reads the gradient of the covering window, or 0 if there is no such window.
    pub fn gradient(self, graph: &mut Graph, gradients: Images, channel: usize) -> Source {
        let framed = gradients.framed(graph, self.margin(), self.reach(), gradients.zero());
        self.covering(framed, channel)
    }

    /// Adds up `body` for each cell of the images, over its windows and over `other`.
    pub fn sum(
        self,
        graph: &mut Graph,
        [count, channels, other]: [usize; 3],
        addition: Operator,
        operands: &[Source],
        body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Cell,
    ) -> Term {
        let (Windows { image, stride, padding, .. }, blocks) = (self.windows, self.blocks);
        let kept = [count, channels, blocks[0], stride[0], blocks[1], stride[1]];
        let reduced = [self.overlap[0], self.overlap[1], other];
        let term = graph.tensor(&kept, Some((&reduced, addition)), operands, |f, x| vec![body(f, x)]);
        let padded = Images { term, extents: [count, channels, blocks[0] * stride[0], blocks[1] * stride[1]] };
        padded.framed(graph, padding.map(|padding| -(padding as i64)), image, padded.zero()).term
    }
}
