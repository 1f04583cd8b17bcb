//! A sum of products on the tensor cores: fragments from the shared copies, into the totals of the register tile.

use mdh::operation::Formula;
use mdh::{ScalarType, UnaryOp};

use super::cursor::{Cursor, Point};
use super::{Generator, PIECE_BYTES};
use crate::fold::Fold;
use crate::kir::Value;
use crate::product::STEP_BYTES;
use crate::schedule::Tensor;

const WARP: i64 = 32;

impl Generator<'_> {
    /// `None` unless the nest runs on tensor cores, and `dim` is that of their rows or columns.
    pub(super) fn rank_in_fragment(&self, dim: usize) -> Option<Value> {
        let (b, tensor) = (self.b, self.nest.tensor()?);
        let side = tensor.sides.iter().position(|side| side.dim == dim)?;
        let (lane, four) = (b.rem(b.thread(), b.index(WARP)), b.index(4));
        let (within, in_warp) = if side == 0 { (b.div(lane, four), 8) } else { (b.rem(lane, four), 4) };
        Some(b.add(b.mul(self.warp_along(tensor, side), b.index(in_warp)), within))
    }

    fn warp_along(&self, tensor: &Tensor, side: usize) -> Value {
        let (b, across) = (self.b, self.b.index(tensor.sides[1].warps));
        let warp = b.div(b.thread(), b.index(WARP));
        if side == 0 { b.div(warp, across) } else { b.rem(warp, across) }
    }

    /// One for each cell.
    pub(super) fn totals_on_tensor_cores(
        &self,
        tensor: &Tensor,
        fold: &Fold,
        cursor: &Cursor,
        cells: &[Point],
    ) -> Vec<Value> {
        let (b, [rows, columns]) = (self.b, tensor.sides.map(|side| cursor.pieces[side.dim]));
        let cell = |row: usize, column: usize| {
            let offsets = [row * rows.pitch, column * columns.pitch].map(|offset| offset as i64);
            let is_it = |cell: &Point| tensor.sides.map(|side| cell.offsets[side.dim]) == offsets;
            cells.iter().position(is_it).expect("it is in the register tile")
        };
        let zeros = cells.iter().flat_map(|cell| self.empty(fold, cell.width())).collect();
        self.open_staged(&[], cursor, zeros, &|tile, mut totals| {
            let step = STEP_BYTES / tensor.sides[0].ty.bytes() as i64;
            for depth in (0..tensor.depth.size).step_by(step as usize) {
                let [left, right] = [0, 1].map(|side| self.fragments(tensor, side, tile, depth));
                for (pair, &left) in left.iter().enumerate() {
                    for column in 0..columns.units {
                        let words = right[column / 2];
                        let right = b.shuffle(words, words, [column % 2, column % 2 + 2].into_iter());
                        let [upper, lower] = [0, 1].map(|row| cell(2 * pair + row, column));
                        let before = b.shuffle(totals[upper], totals[lower], 0..4);
                        let after = b.multiply_matrices(tensor.sides.map(|side| side.ty), before, left, right);
                        (totals[upper], totals[lower]) = (b.shuffle(after, after, 0..2), b.shuffle(after, after, 2..4));
                    }
                }
            }
            totals
        })
    }

    /// Four words for each two units of a side: both units at `depth`, then both 16 bytes further.
    fn fragments(&self, tensor: &Tensor, side: usize, tile: &Cursor, depth: i64) -> Vec<Value> {
        let (b, own) = (self.b, tensor.sides[side]);
        let (staged, piece) = (&tile.staged[&own.operand], tile.pieces[own.dim]);
        let digit = |unit: i64, count: i64| b.rem(b.div(b.thread(), b.index(unit)), b.index(count));
        let line =
            b.add(b.mul(self.warp_along(tensor, side), b.index(8)), b.mul(digit(8, 2), b.index(piece.pitch as i64)));
        let along = b.mul(digit(16, 2), b.index((PIECE_BYTES / own.ty.bytes()) as i64));
        let place = |dim: usize| match (dim == own.dim, dim == tensor.depth.dim) {
            (true, _) if own.is_transposed => line,
            (true, _) => b.add(line, digit(1, 8)),
            (_, true) if own.is_transposed => b.add(along, digit(1, 8)),
            (_, true) => along,
            _ => b.index(0),
        };
        let load = |pair: usize| {
            let mut offsets = tile.corner().offsets;
            (offsets[own.dim], offsets[tensor.depth.dim]) = ((2 * pair * piece.pitch) as i64, depth);
            let words = b
                .load_matrices(b.address(staged.memory, self.staged_cell(staged, &place, &offsets)), own.is_transposed);
            if own.ty != ScalarType::F32 {
                return words;
            }
            let round = Formula::function(|x| x[0].apply(UnaryOp::Tf32), 1, own.ty);
            b.bitcast(self.scalars().apply(&round, &[b.bitcast(words, own.ty)], b.boolean(true))[0], ScalarType::Ui32)
        };
        (0..piece.units / 2).map(load).collect()
    }
}
