//! Chooses the two dimensions that a stage's tiles span, from an estimate of their cost in cycles.

use super::loops::Plain;
use super::space::{Side, Space};
use super::view::View;
use crate::body::Body;

/// Enough points to hide the cost of decoding a node, and few enough for the rows to stay in cache.
const TILE_POINTS: usize = 1024;
/// Two cache lines, whichever way a matrix is stored.
const LEAST_WIDTH: usize = 16;

const NODE_CYCLES: f64 = 30.0;
const ROW_CYCLES: f64 = 8.0;
const COPIED_CELL_CYCLES: f64 = 0.4;
const STRIDED_CELL_CYCLES: f64 = 2.0;
const FOLDED_ROW_CYCLES: f64 = 12.0;

pub struct Tiling {
    pub rows: Side,
    pub columns: Side,
    /// The loops over the concatenated dimensions, and within them over the others. Each list has its innermost last.
    pub outer: Vec<Side>,
    pub inner: Vec<Side>,
}

impl Tiling {
    /// For points that may be combined in any order. A tile has whole rows or only one, so that a tile at an edge is
    /// the start of a full one.
    pub fn free(body: &Body, operators: &[Plain]) -> Self {
        let space = &body.space;
        // Rows are folded by halves, so a sum that keeps its order cannot lie along them.
        let keeps_order = |dimension: usize| {
            matches!(&body.levels[..], [level] if level.dimension == dimension)
                && operators.iter().any(|operator| operator.keeps_order(space.extents[dimension]))
        };
        let dimensions = || body.concatenated.iter().copied().chain(body.levels.iter().map(|level| level.dimension));
        let candidates = dimensions().flat_map(|across| {
            let columns = space.side(across, TILE_POINTS);
            let downs = dimensions().filter(move |&down| down != across && 2 * columns.length <= TILE_POINTS);
            let rows = downs
                .filter(|&down| !keeps_order(down))
                .map(move |down| space.side(down, TILE_POINTS / columns.length));
            rows.chain([space.unit()]).map(move |rows| Self::new(body, rows, columns))
        });
        Self::cheapest(body, candidates).unwrap_or_else(|| Self::new(body, space.unit(), space.unit()))
    }

    /// With rows along the innermost combined dimension, and columns along a concatenated one.
    pub fn ordered(body: &Body) -> Self {
        let (space, level) = (&body.space, body.levels.last().expect("a dimension is combined"));
        let most = (TILE_POINTS / space.extents[level.dimension].max(1)).max(LEAST_WIDTH);
        let across =
            |columns: Side| Self::new(body, space.side(level.dimension, TILE_POINTS / columns.length), columns);
        let widths = |&dimension: &usize| [most, TILE_POINTS].map(|most| space.side(dimension, most));
        let candidates = body.concatenated.iter().flat_map(widths).map(across);
        Self::cheapest(body, candidates).unwrap_or_else(|| across(space.unit()))
    }

    fn cheapest(body: &Body, candidates: impl Iterator<Item = Self>) -> Option<Self> {
        let costed = candidates.map(|tiling| (tiling.cycles_per_point(body), tiling));
        costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, tiling)| tiling)
    }

    fn new(body: &Body, rows: Side, columns: Side) -> Self {
        let side = |dimension| {
            [rows, columns]
                .into_iter()
                .find(|side| side.dimension == dimension)
                .unwrap_or(Side { dimension, length: 1 })
        };
        let moves = |side: &Side| side.length < body.space.extents[side.dimension];
        let outer = body.concatenated.iter().copied().map(side).filter(moves).collect();
        let inner = body.levels.iter().map(|level| side(level.dimension)).filter(moves).collect();
        Self { rows, columns, outer, inner }
    }

    fn cycles_per_point(&self, body: &Body) -> f64 {
        let (space, points) = (&body.space, (self.rows.length * self.columns.length) as f64);
        let innermost = self.inner.last().or(self.outer.last());
        let load = |view: &View| {
            let step = |dimension| view.step(space, dimension);
            let reuse =
                innermost.filter(|side| step(side.dimension) == Some(0)).map_or(1.0, |&side| trips(space, side));
            (NODE_CYCLES + self.copying(step)) / reuse
        };
        let is_reduced = |side: Side| body.levels.iter().any(|level| level.dimension == side.dimension && !level.scans);
        let finishing = if is_reduced(self.columns) {
            self.rows.length as f64 * FOLDED_ROW_CYCLES + points * COPIED_CELL_CYCLES
        } else {
            let stores =
                body.outputs.iter().map(|(_, output)| self.copying(|at| Some(space.steps(output.address)[at])));
            let rows = if is_reduced(self.rows) { self.rows.length as f64 } else { 1.0 };
            stores.sum::<f64>() / rows + points * COPIED_CELL_CYCLES
        };
        let reduced = self.inner.iter().filter(|&&side| is_reduced(side));
        let tiles_per_result: f64 = reduced.map(|&side| trips(space, side)).product();
        let computing = NODE_CYCLES * (body.function.nodes().len() + 1) as f64;
        (body.operands.iter().map(load).sum::<f64>() + computing + finishing / tiles_per_result) / points
    }

    /// What it costs to move a tile between a buffer and a row of words.
    fn copying(&self, step: impl Fn(usize) -> Option<i64>) -> f64 {
        let (rows, width) = (self.rows.length, self.columns.length);
        let (down, across) = (step(self.rows.dimension), step(self.columns.dimension));
        let per_cell = match across {
            Some(1) if rows == 1 || down == Some(width as i64) => return 0.0,
            Some(0 | 1) => COPIED_CELL_CYCLES,
            // With a single row, the rest of each cache line is fetched for nothing.
            _ if rows == 1 => 2.0 * STRIDED_CELL_CYCLES,
            _ => STRIDED_CELL_CYCLES,
        };
        rows as f64 * (ROW_CYCLES + width as f64 * per_cell)
    }
}

fn trips(space: &Space, side: Side) -> f64 {
    space.extents[side.dimension].div_ceil(side.length) as f64
}
