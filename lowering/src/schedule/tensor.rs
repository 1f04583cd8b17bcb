//! How a block's register tiles become the fragments of the tensor cores.

use mdh::{Combine, ScalarType, Stage};

use crate::config::{Factor, Layout, StageConfig};
use crate::product::{Product, STEP_BYTES};
use crate::refusal::Refusal;

/// The threads of a warp lie 8 along the rows and 4 along the columns, of which each has two lanes. That is how
/// `mma.sync` deals out its totals, so results are stored as on any other block.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    /// Of the rows, then of the columns.
    pub sides: [Side; 2],
    /// The dimension that an instruction sums over, and how much of it the copies hold.
    pub depth: Factor,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Side {
    pub dim: usize,
    pub operand: usize,
    pub ty: ScalarType,
    pub warps: i64,
    /// Whether its copy is contiguous along `dim`, and not along the depth.
    pub is_transposed: bool,
}

impl Tensor {
    /// `threads` are those that take effect.
    pub(super) fn of(stage: &Stage, config: &StageConfig, threads: &[Factor]) -> Result<Self, Refusal> {
        let need = |what: &str| Refusal(format!("tensor cores need {what}"));
        let product =
            Product::of(stage).ok_or_else(|| need("a sum of products of f16, bf16, tf32 or 8-bit integers"))?;
        let (kept, combined): (Vec<_>, Vec<_>) = (0..stage.dimensions())
            .filter(|&dim| stage.extents[dim].constant() != Some(1))
            .partition(|&dim| stage.combine[dim] == Combine::Concat);
        let [rows, columns] = <[Factor; 2]>::try_from(threads)
            .ok()
            .filter(|[rows, columns]| rows.size % 8 == 0 && columns.size % 4 == 0)
            .filter(|both| both.iter().all(|side| kept.contains(&side.dim)))
            .ok_or_else(|| {
                need("a multiple of 8 threads along the rows, and then a multiple of 4 along the columns")
            })?;
        let is_side = |dim: usize| dim == rows.dim || dim == columns.dim;
        let suits =
            |dim: usize| if is_side(dim) { config.unroll(dim) % 2 == 0 } else { config.register_size(dim) == 1 };
        if config.width(columns.dim) != 2 || !kept.iter().chain(&combined).all(|&dim| suits(dim)) {
            return Err(need("2 lanes along the columns, even unrolling of rows and columns, and no other unrolling"));
        }
        let deep = Vec::from_iter(combined.iter().filter(|&&dim| config.depth(dim) != Some(1)));
        let depth = if let [&dim] = deep[..] { config.depth(dim).map(|size| Factor { dim, size }) } else { None };
        let depth = depth.filter(|depth| depth.size * product.cell_bytes() % STEP_BYTES == 0).ok_or_else(|| {
            need("a depth of a multiple of 32 bytes in one combined dimension, and of 1 in the others")
        })?;
        let side = |own: Factor, other: Factor, in_warp: i64| {
            let moves = |operand: usize, dim| stage.operands[operand].depends_on(dim);
            let is_own = |&(it, _): &(usize, _)| moves(it, own.dim) && moves(it, depth.dim) && !moves(it, other.dim);
            let (operand, ty) = product.factors.into_iter().find(is_own)?;
            let pack = config.packs.iter().find(|pack| pack.operand == operand)?;
            let Layout::Array { axes, padding } = &pack.layout else { return None };
            let last = *axes.iter().rfind(|&&dim| moves(operand, dim))?;
            let is_transposed = last == own.dim && ty.is_half();
            ((is_transposed || last == depth.dim) && padding * product.cell_bytes() % 16 == 0).then_some(Side {
                dim: own.dim,
                operand,
                ty,
                warps: own.size / in_warp,
                is_transposed,
            })
        };
        let sides = side(rows, columns, 8).zip(side(columns, rows, 4));
        let sides = sides.ok_or_else(|| {
            need("a shared copy of a factor for the rows and of one for the columns, in rows of a multiple of 16 bytes")
        })?;
        Ok(Self { sides: sides.into(), depth })
    }
}
