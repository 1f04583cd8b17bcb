//! Any stage: its dimensions are combined in their order, by recursion. Reductions pair up neighbours, which keeps a
//! long floating-point sum accurate.

use std::ops::Range;

use mdh::CheckId;
use values::word;

use super::function::{Combiner, Tuples};
use super::space::{Side, Tile};
use super::tiling::Tiling;
use crate::body::{Level, Points};

pub fn run(points: Points, tiling: &Tiling, written: &mut [&mut [u8]]) -> Option<CheckId> {
    let body = points.body;
    let combiners = body.levels.iter().map(|level| Combiner::new(&level.operator)).collect();
    let mut nest = Nest { points, combiners, levels: &body.levels, width: 0 };
    let scans = body.levels.iter().filter(|level| level.scans);
    let scans: Vec<_> = scans.map(|level| Side { dimension: level.dimension, length: 1 }).collect();
    let mut results = Tile { indices: Vec::new(), rows: body.space.unit(), columns: tiling.columns };
    loop {
        results.indices.clone_from(&nest.points.tile.indices);
        nest.width = body.space.length(&results, tiling.columns);
        let tuples = nest.combined(0);
        for row in 0..nest.scanned_points(0) {
            body.store(written, &results, |component| &tuples[component][row * nest.width..]);
            body.space.advance(&mut results.indices, &scans);
        }
        nest.points.tile.indices.clone_from(&results.indices);
        if !nest.points.advance(&tiling.outer) {
            return nest.combiners.iter().filter_map(|combiner| combiner.failure).chain(nest.points.failure).min();
        }
    }
}

/// Its tuples have a row for each point of the scanned dimensions that are combined so far.
struct Nest<'a> {
    points: Points<'a>,
    levels: &'a [Level],
    combiners: Vec<Combiner<'a>>,
    width: usize,
}

impl Nest<'_> {
    fn extent(&self, level: &Level) -> usize {
        self.points.body.space.extents[level.dimension]
    }

    fn scanned_points(&self, depth: usize) -> usize {
        self.levels[depth..].iter().filter(|level| level.scans).map(|level| self.extent(level)).product()
    }

    /// Combines the levels from `depth` inwards.
    fn combined(&mut self, depth: usize) -> Tuples {
        let level = &self.levels[depth];
        if level.scans {
            self.scanned(depth)
        } else if self.extent(level) > 0 {
            self.reduced(depth, 0..self.extent(level))
        } else {
            let identity = |component| level.operator.component_identity(component).map_or(0, word::from_scalar);
            let words = self.scanned_points(depth) * self.width;
            (0..level.operator.components()).map(|component| vec![identity(component); words]).collect()
        }
    }

    /// What the level at `depth` has to combine at `rows` indices from `first`. Only the innermost takes several.
    fn terms(&mut self, depth: usize, first: usize, rows: usize) -> Tuples {
        self.points.tile.indices[self.levels[depth].dimension] = first;
        if depth + 1 < self.levels.len() {
            return self.combined(depth + 1);
        }
        let mut tuples = vec![Vec::new(); self.levels[depth].operator.components()];
        let full = std::mem::replace(&mut self.points.tile.rows.length, rows);
        self.points.compute_into(&mut tuples);
        self.points.tile.rows.length = full;
        tuples
    }

    fn scanned(&mut self, depth: usize) -> Tuples {
        let level = &self.levels[depth];
        let (mut prefixes, mut latest) = (vec![Vec::new(); level.operator.components()], None);
        for index in 0..self.extent(level) {
            let mut prefix = self.terms(depth, index, 1);
            latest.iter().for_each(|earlier| self.combiners[depth].prepend(earlier, &mut prefix));
            prefixes.iter_mut().zip(&prefix).for_each(|(all, words)| all.extend(words));
            latest = Some(prefix);
        }
        prefixes
    }

    fn reduced(&mut self, depth: usize, indices: Range<usize>) -> Tuples {
        let is_innermost = depth + 1 == self.levels.len();
        let at_once = if is_innermost { self.points.tile.rows.length } else { 1 };
        if indices.len() > at_once {
            let middle = indices.start + indices.len().div_ceil(at_once) / 2 * at_once;
            let left = self.reduced(depth, indices.start..middle);
            let mut right = self.reduced(depth, middle..indices.end);
            self.combiners[depth].prepend(&left, &mut right);
            return right;
        }
        let mut tuples = self.terms(depth, indices.start, indices.len());
        while is_innermost && tuples[0].len() > self.width {
            let pairs = self.combiners[depth].pairs(&tuples, self.width);
            for (component, words) in tuples.iter_mut().enumerate() {
                let pairs = pairs.result(component);
                words[..pairs.len()].copy_from_slice(pairs);
                words.drain(pairs.len()..2 * pairs.len());
            }
        }
        tuples
    }
}
