//! On a CPU, the reading of a table at narrow codes, which needs no gather.

use mdh::ScalarType::Ui8;
use mdh::{Access, Affine, Buffers, Comparison, Position, Role, ScalarType};

use super::Generator;
use super::cursor::{Cursor, Point};
use super::transpose::PIECE_BYTES;
use crate::counting::pairwise;
use crate::kir::{Arithmetic, Builder, MemoryId, Value};

/// The bytes in a vector of a CPU that permutes them, and so the codes that it looks up at once.
pub(crate) const PERMUTED: usize = 64;
const BYTE_CODES: i64 = 256;

/// If bytes that move along `dim` pick among entries that lie side by side and stay the same: how many they can reach.
pub(crate) fn permuted_entries(access: &Access, buffers: &Buffers, dim: usize) -> Option<usize> {
    let (table, codes) = (&buffers[access.buffer], access.codes(buffers)?);
    let moving = access.positions.iter().filter(|position| position.depends_on(dim)).count();
    let is_plain = buffers[codes.buffer].ty == Ui8 && table.strides.last()?.constant() == Some(1);
    let entries = table.shape.last()?.constant().filter(|&entries| entries > 0)?;
    (is_plain && codes.depends_on(dim) && moving == 1).then_some(entries.min(BYTE_CODES) as usize)
}

impl Generator<'_> {
    pub(super) fn look_up(&self, access: &Access, cursor: &Cursor, point: &Point) -> Option<Value> {
        let (lanes, buffers) = (point.lanes.filter(|_| self.nest.threads.is_none())?, &self.schedule.buffers);
        let codes = access.codes(buffers).filter(|codes| codes.depends_on(lanes.dim))?;
        let can_permute = self.machine.permutes_bytes && lanes.width == PERMUTED;
        if let Some(entries) = permuted_entries(access, buffers, lanes.dim).filter(|_| can_permute) {
            let codes = self.b.broadcast(self.read(codes, cursor, point), PERMUTED);
            return Some(self.permuted(access, entries, codes, cursor, point));
        }
        // Loading each code beats taking it out of a vector.
        let used = self.lanes_in_use(lanes)?;
        let lane = |lane: usize| {
            let mut offsets = point.offsets.clone();
            offsets[lanes.dim] += lane.min(used - 1) as i64;
            self.read(access, cursor, &Point { offsets, lanes: None })
        };
        Some(self.b.vector((0..lanes.width).map(lane).collect()))
    }

    /// For a loop over `dim`, with the dictionaries that it permutes loaded before it.
    pub(super) fn with_dictionaries(&self, dim: usize, cursor: &Cursor) -> Cursor {
        let (mut loaded, buffers) = (cursor.clone(), &self.schedule.buffers);
        let permutes = self.machine.permutes_bytes && self.nest.width(dim) == PERMUTED as i64;
        // Where a loop inside picks the dictionary, there may be none to load.
        let is_settled = |access: &Access| {
            let is_open = |other: usize| cursor.spans[other].lengths == Some([1].into());
            let is_known = |at: &Affine| (0..cursor.spans.len()).all(|other| !at.depends_on(other) || is_open(other));
            buffers[access.buffer].role != Role::Temporary
                && access.positions.iter().rev().skip(1).all(|at| at.affine().is_some_and(is_known))
        };
        for access in self.nest.stage.reads().filter(|access| permutes && is_settled(access)) {
            if let Some(entries) = permuted_entries(access, buffers, dim) {
                let start = self.first_entry(access, cursor, &cursor.corner());
                loaded.dictionaries.insert(start, self.blocks(start, buffers[access.buffer].ty, entries));
            }
        }
        loaded
    }

    fn first_entry(&self, access: &Access, cursor: &Cursor, point: &Point) -> (MemoryId, Value) {
        let mut first = access.clone();
        *first.positions.last_mut().expect("it has codes") = Position::Affine(Affine::constant(cursor.spans.len(), 0));
        let (memory, cell, _) = self.locate(&first, cursor, &Point { lanes: None, ..point.clone() });
        (memory, cell.first)
    }

    /// The [`planes`] of every 64 entries.
    fn blocks(&self, (memory, start): (MemoryId, Value), ty: ScalarType, entries: usize) -> Vec<Vec<Value>> {
        let (b, width) = (self.b, PERMUTED / ty.bytes());
        let vector = |from: usize| {
            let mask = (from + width > entries).then(|| b.first_lanes(b.index(entries as i64 - from as i64), width));
            b.regrouped(b.load(b.address(memory, b.add(start, b.index(from as i64))), ty, width, mask), Ui8)
        };
        let block = |from: usize| planes(b, (from..from + PERMUTED).step_by(width).map(vector).collect());
        (0..entries).step_by(PERMUTED).map(block).collect()
    }

    /// Looks each byte of the entries up on its own, in registers.
    fn permuted(&self, access: &Access, entries: usize, codes: Value, cursor: &Cursor, point: &Point) -> Value {
        let (b, ty, start) = (self.b, self.schedule.buffers[access.buffer].ty, self.first_entry(access, cursor, point));
        let blocks = cursor.dictionaries.get(&start).cloned().unwrap_or_else(|| self.blocks(start, ty, entries));
        let (width, piece) = (PERMUTED / ty.bytes(), PIECE_BYTES / ty.bytes());

        // Interleaving is quick only within pieces of 16 bytes, so the codes first go where that will undo.
        let source = |at: usize| at % PIECE_BYTES / piece * width + at / PIECE_BYTES * piece + at % piece;
        let codes = b.binary(Arithmetic::Min, codes, b.number(Ui8.of(entries as i64 - 1)));
        let codes = b.shuffle(codes, codes, (0..PERMUTED).map(source));
        let is_low = b.compare(Comparison::Lt, codes, b.number(Ui8.of(2 * PERMUTED as i64)));
        let bytes = |plane: usize| {
            let halves = blocks.chunks(2).map(|half| b.permute(half[0][plane], half[half.len() - 1][plane], codes));
            Vec::from_iter(halves.reduce(|low, high| b.select(is_low, low, high)))
        };
        let cells = pairwise((0..ty.bytes()).map(bytes).collect(), |low, high| interleaved(b, low, high));
        b.concatenated(cells.into_iter().map(|cells| b.regrouped(cells, ty)).collect())
    }
}

/// From as many vectors as their cells have bytes: a vector of all first bytes, one of all second bytes, and so on.
fn planes(b: &Builder, vectors: Vec<Value>) -> Vec<Value> {
    if vectors.len() == 1 {
        return vectors;
    }
    let [even, odd] = [0, 1].map(|first| {
        let picked = |pair: &[Value]| b.shuffle(pair[0], pair[1], (first..2 * PERMUTED).step_by(2));
        planes(b, vectors.chunks(2).map(picked).collect())
    });
    even.into_iter().zip(odd).flat_map(<[Value; 2]>::from).collect()
}

/// Joins the halves of cells, each of which has as many bytes as there are vectors of them.
fn interleaved(b: &Builder, low: &[Value], high: &[Value]) -> Vec<Value> {
    let bytes = low.len();
    let source = |at: usize, half: usize| {
        let (cell, side) = (at % PIECE_BYTES / (2 * bytes), at / bytes % 2);
        side * PERMUTED + at / PIECE_BYTES * PIECE_BYTES + half * PIECE_BYTES / 2 + cell * bytes + at % bytes
    };
    let both = |(&low, &high)| [0, 1].map(|half| b.shuffle(low, high, (0..PERMUTED).map(|at| source(at, half))));
    low.iter().zip(high).flat_map(both).collect()
}
