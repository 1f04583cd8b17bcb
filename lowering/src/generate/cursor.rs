//! Where in the index space the code being generated stands.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use mdh::{BufferId, Comparison, ScalarType, Size};

use crate::kir::{Arithmetic, Builder, MemoryId, Value};
use crate::schedule::narrowed;

#[derive(Clone)]
pub(super) struct Cursor {
    /// The current tile, by dimension.
    pub spans: Vec<Span>,
    /// The current register tile, for the dimensions whose register loop is open.
    pub pieces: Vec<Piece>,
    /// The counter of each open loop, by its place among the steps.
    pub counters: HashMap<usize, Value>,
    /// Buffers of which only the current tile exists.
    pub views: HashMap<BufferId, View>,
    /// By operand.
    pub packs: HashMap<usize, Rc<Packed>>,
    /// By operand.
    pub staged: HashMap<usize, Rc<Staged>>,
    /// Those that are in registers, by their first entry.
    pub dictionaries: HashMap<(MemoryId, Value), Vec<Vec<Value>>>,
}

/// A range of one dimension. It is never empty.
#[derive(Clone)]
pub(super) struct Span {
    pub start: Value,
    pub length: Value,
    /// Every value that `length` can take, if they are known. Edges are specialised for them.
    pub lengths: Option<BTreeSet<i64>>,
    /// `length` is never more.
    pub bound: Size,
}

/// A register tile along one dimension: `units` scalars or vectors, `pitch` points apart.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub units: usize,
    pub width: usize,
    pub pitch: usize,
    /// Where a thread's first unit lies, from the start of the span that its block shares.
    pub shift: Value,
    /// Unless all its units are inside that span.
    pub overhang: Option<Overhang>,
    /// How many lanes of the last vector are inside the span, unless all are. At least one is.
    pub last_lanes: Option<Value>,
    /// At an edge that is walked a unit at a time, how far into the register tile the walk has come.
    pub within: Value,
}

/// The threads of a block stay together at an edge, and mask the points that lie beyond it.
#[derive(Clone, Copy)]
pub(super) struct Overhang {
    /// The points from the thread's first to the end of the span. It may be negative.
    pub remaining: Value,
    /// Points before this offset are inside the span in every thread.
    pub safe: i64,
    /// Whether the span may end in the middle of a vector.
    pub cuts_vectors: bool,
}

/// A buffer's cell at some positions is at `offset + Σ position * stride` in `memory`.
#[derive(Clone)]
pub(super) struct View {
    pub memory: MemoryId,
    pub offset: Value,
    pub strides: Vec<Size>,
}

/// One scalar or vector of a register tile.
#[derive(Clone)]
pub(super) struct Point {
    /// From the start of each span.
    pub offsets: Vec<i64>,
    pub lanes: Option<Lanes>,
}

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub dim: usize,
    pub width: usize,
    /// As [`Piece::last_lanes`].
    pub valid: Option<Value>,
}

impl Span {
    pub fn whole(b: &Builder, extent: &Size) -> Self {
        let lengths = extent.constant().map(|extent| [extent].into());
        Self { start: b.index(0), length: b.size(extent), lengths, bound: extent.clone() }
    }

    pub fn single(b: &Builder, index: Value) -> Self {
        Self { start: index, ..Self::whole(b, &1.into()) }
    }

    /// The tile with this `number` among those of `size`.
    pub fn tile(&self, b: &Builder, number: Value, size: &Size) -> Self {
        let skipped = b.mul(number, b.size(size));
        let lengths: Option<BTreeSet<_>> = self.lengths.as_ref().zip(size.constant()).map(|(lengths, size)| {
            lengths.iter().flat_map(|&length| [length.min(size), length % size]).filter(|&length| length > 0).collect()
        });
        let length = match (only(lengths.as_ref()), size.constant()) {
            (Some(length), _) | (None, Some(length @ 1)) => b.index(length),
            _ => b.binary(Arithmetic::Min, b.sub(self.length, skipped), b.size(size)),
        };
        let bound = size.constant().map_or_else(|| size.clone(), |size| narrowed(&self.bound, size));
        Self { start: b.add(self.start, skipped), length, lengths, bound }
    }
}

/// The one element of a set that has just one.
pub(super) fn only(set: Option<&BTreeSet<i64>>) -> Option<i64> {
    set.filter(|set| set.len() == 1)?.first().copied()
}

impl Piece {
    /// Whole vectors side by side.
    pub fn new(b: &Builder, units: usize, width: usize) -> Self {
        let zero = b.index(0);
        Self { units, width, pitch: width, shift: zero, overhang: None, last_lanes: None, within: zero }
    }
}

impl Cursor {
    pub fn new(b: &Builder, spans: Vec<Span>, views: HashMap<BufferId, View>) -> Self {
        let (counters, packs, staged, dictionaries) = Default::default();
        Self { pieces: vec![Piece::new(b, 1, 1); spans.len()], spans, counters, views, packs, staged, dictionaries }
    }

    pub fn corner(&self) -> Point {
        Point { offsets: vec![0; self.spans.len()], lanes: None }
    }

    /// The points of the register tile that differ from `base` along `dims`, the last of them fastest.
    pub fn points(&self, base: &Point, dims: &[usize]) -> Vec<Point> {
        dims.iter().fold(vec![base.clone()], |points, &dim| {
            let Piece { units, width, pitch, last_lanes, .. } = self.pieces[dim];
            let moved = |point: &Point, unit: usize| {
                let mut point = point.clone();
                point.offsets[dim] = (unit * pitch) as i64;
                if width > 1 {
                    point.lanes = Some(Lanes { dim, width, valid: last_lanes.filter(|_| unit + 1 == units) });
                }
                point
            };
            points.iter().flat_map(|point| (0..units).map(move |unit| moved(point, unit))).collect()
        })
    }

    /// Whether `point` is inside the block's spans along the dimensions that `matter`.
    pub fn guard(&self, b: &Builder, point: &Point, matter: impl Fn(usize) -> bool) -> Value {
        let along = |dim: usize| {
            let Overhang { remaining, safe, cuts_vectors } = self.pieces[dim].overhang.filter(|_| matter(dim))?;
            let (offset, width) = (point.offsets[dim], self.pieces[dim].width);
            (offset + width as i64 > safe).then(|| match cuts_vectors {
                true => b.first_lanes(b.sub(remaining, b.index(offset)), width),
                false => b.compare(Comparison::Lt, b.index(offset), remaining),
            })
        };
        (0..self.spans.len()).filter_map(along).fold(b.boolean(true), |all, inside| b.and(all, inside))
    }

    /// The lanes of `point` that are inside the index space.
    pub fn live(&self, b: &Builder, point: &Point) -> Value {
        b.and(self.guard(b, point, |_| true), point.mask(b))
    }
}

impl Point {
    /// The same point, but at `offset` along `dim`.
    pub fn at(&self, dim: usize, offset: i64) -> Self {
        let mut moved = self.clone();
        moved.offsets[dim] = offset;
        moved
    }

    pub fn width(&self) -> usize {
        self.lanes.map_or(1, |lanes| lanes.width)
    }

    /// The lanes that an edge's own code uses; the constant true if all are.
    pub fn mask(&self, b: &Builder) -> Value {
        match self.lanes {
            Some(Lanes { width, valid: Some(valid), .. }) => b.first_lanes(valid, width),
            _ => b.boolean(true),
        }
    }
}

/// A point's cell is `Σ counter * stride` over the loops inside the copy, plus its place in the register tile.
pub(super) struct Packed {
    pub memory: MemoryId,
    pub ty: ScalarType,
    /// Where the task's own copy starts.
    pub start: Value,
    /// By the loop's place among the steps.
    pub loop_strides: Vec<(usize, Size)>,
    /// By dimension, and 0 for those that the operand ignores.
    pub point_strides: Vec<Size>,
    /// The dimensions whose register loop lies inside the copy.
    pub walked: Vec<usize>,
    /// Whether an edge's vectors have room for all their lanes, and so need no mask.
    pub is_padded: bool,
}

/// The cell of a point is `offset + Σ (index - origin) * stride`.
pub(super) struct Staged {
    pub memory: MemoryId,
    pub ty: ScalarType,
    pub offset: Value,
    pub origin: Vec<Value>,
    pub strides: Vec<i64>,
    pub swizzle: Option<Swizzle>,
}

/// The pieces of 16 bytes in each row of a copy change places, so that those of eight rows lie in different banks.
#[derive(Clone, Copy)]
pub(super) struct Swizzle {
    pub rows: usize,
    pub columns: usize,
    pub row_bytes: i64,
}
