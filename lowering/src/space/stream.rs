//! How one operand or result of a stage moves through memory.

use mdh::{Access, Buffer, BufferId, Operand, Outside, Position, Role, Size};

pub(super) const CACHE_LINE: f64 = crate::generate::LINE_BYTES as f64;
/// Lines that lie a multiple of this apart compete for one set of the first cache.
const CACHE_WAY: i64 = 4096;
const PAGE: i64 = 4096;
/// What an indirect position counts as: a jump to another page, and to another set.
const SCATTERED_STRIDE: i64 = 4099;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Stream {
    pub buffer: Option<BufferId>,
    pub bytes: f64,
    /// In cells, by dimension; 0 for one that it ignores.
    pub strides: Vec<i64>,
    /// The dimensions that move it, by their strides.
    pub nearest_first: Vec<usize>,
    /// The dimensions along which it is known to be contiguous when the code is generated.
    pub contiguous: Vec<bool>,
    /// Its first cell, if that is known when the code is generated.
    pub first: Option<i64>,
    pub is_guarded: bool,
    /// If its positions come from a list, a dimension that moves through that.
    pub listed_along: Option<usize>,
    /// By dimension, whether it does.
    pub listed: Vec<bool>,
    /// If it is a dictionary, the codes that are looked up in it.
    pub codes: Option<Box<Self>>,
    /// The dimensions along which the machine could look those up in registers.
    pub permuted_along: Vec<usize>,
    pub buffer_bytes: f64,
    pub is_input: bool,
    pub is_output: bool,
    /// Whether a copy outside all loops is made before the first call, and so costs nothing.
    pub can_prepare: bool,
    /// Whether it is produced in this stage's tiles.
    pub is_attached: bool,
    /// In a sweep: whether this stage is the first to read it, from beyond the caches.
    pub is_cold: bool,
    /// In a sweep, if this stage is the one to ask for the next tile: whether it had better.
    pub fetches_next_tile: Option<bool>,
    /// Of the operands that read one buffer side by side, as a stencil's do, the one that is furthest ahead
    /// stands for the traffic of all.
    pub is_leading: bool,
    /// If it leads, how far the others reach beyond a tile, by dimension.
    pub halo: Vec<i64>,
    /// The dimensions along which another operand is one step ahead of it.
    pub neighbours: Vec<usize>,
}

/// The contiguous stretches of memory that a tile touches.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub bytes: f64,
    pub count: f64,
    /// In bytes, between the nearest.
    spacing: i64,
}

impl Runs {
    pub fn lines(self) -> f64 {
        let straddled = if self.spacing % CACHE_LINE as i64 == 0 { 0.0 } else { 0.5 };
        self.count * ((self.bytes / CACHE_LINE).ceil() + straddled)
    }

    /// Whether several lie in one page. Read side by side, they look like no stream to the CPU.
    pub fn share_pages(self) -> bool {
        self.count > 1.0 && self.spacing < PAGE
    }

    /// The bytes of a cache that they deny to others. Where they crowd into a few sets, that is more than they fill.
    pub fn occupied(self, is_first_cache: bool) -> f64 {
        let period = if self.spacing == 0 { 0 } else { 1 << self.spacing.trailing_zeros().min(CACHE_WAY.ilog2()) };
        let crowded = self.count * f64::from(period) * if is_first_cache { 0.75 } else { 1.0 };
        crowded.max(self.lines() * CACHE_LINE)
    }
}

impl Stream {
    pub fn new(access: &Access, buffer: &Buffer, dimensions: usize, sizes: &[i64]) -> Self {
        let axes = || access.positions.iter().zip(&buffer.strides);
        let step = |dim: usize| {
            axes().try_fold(Size::from(0), |sum, (position, stride)| match position {
                Position::Affine(affine) => Some(sum + affine.steps[dim].clone() * stride),
                Position::Indirect(source) => (!source.depends_on(dim)).then_some(sum),
            })
        };
        let stride = |dim: usize| step(dim).map_or(SCATTERED_STRIDE, |step| step.evaluate(sizes).saturating_abs());
        let strides: Vec<_> = (0..dimensions).map(|dim| stride(dim).max(access.depends_on(dim).into())).collect();
        let offset = |(position, stride): (&Position, &Size)| {
            stride.constant()?.checked_mul(position.affine()?.offset.constant()?)
        };
        Self {
            buffer: Some(access.buffer),
            bytes: buffer.ty.bytes() as f64,
            nearest_first: nearest_first(&strides),
            strides,
            contiguous: (0..dimensions).map(|dim| step(dim).and_then(|step| step.constant()) == Some(1)).collect(),
            first: axes().map(offset).try_fold(0, |sum: i64, cells| sum.checked_add(cells?)),
            is_guarded: matches!(access.outside, Outside::Fill(_) | Outside::Fail(_)),
            listed_along: (0..dimensions).find(|&dim| step(dim).is_none()),
            listed: (0..dimensions).map(|dim| step(dim).is_none()).collect(),
            buffer_bytes: buffer.cells(sizes) as f64 * buffer.ty.bytes() as f64,
            is_input: buffer.role == Role::Input,
            is_output: buffer.role == Role::Output,
            is_leading: true,
            halo: vec![0; dimensions],
            ..Self::default()
        }
    }

    pub fn of_index(index: &Operand, dimensions: usize) -> Self {
        let contiguous: Vec<_> = (0..dimensions).map(|dim| index.depends_on(dim)).collect();
        let strides: Vec<_> = contiguous.iter().map(|&moves| moves.into()).collect();
        Self {
            nearest_first: nearest_first(&strides),
            strides,
            contiguous,
            halo: vec![0; dimensions],
            ..Self::default()
        }
    }

    /// Finds the operands that read one buffer side by side.
    pub fn related(mut operands: Vec<Self>) -> Vec<Self> {
        for own in 0..operands.len() {
            let Some(first) = operands[own].first else { continue };
            let is_alike =
                |other: &&Self| (other.buffer, &other.strides) == (operands[own].buffer, &operands[own].strides);
            let distances: Vec<_> =
                operands.iter().filter(is_alike).filter_map(|other| Some(other.first? - first)).collect();
            let operand = &mut operands[own];
            operand.is_leading = distances.iter().all(|&distance| distance <= 0);
            operand.neighbours = operand
                .nearest_first
                .iter()
                .copied()
                .filter(|&dim| distances.contains(&operand.strides[dim]))
                .collect();
            let mut behind: Vec<_> = distances.iter().map(|distance| -distance).collect();
            for &dim in operand.nearest_first.iter().rev() {
                let stride = operand.strides[dim];
                let steps: Vec<_> = behind.iter().map(|cells| (cells + stride / 2).div_euclid(stride)).collect();
                operand.halo[dim] = steps.iter().max().unwrap_or(&0) - steps.iter().min().unwrap_or(&0);
                behind.iter_mut().zip(steps).for_each(|(cells, steps)| *cells -= steps * stride);
            }
        }
        operands
    }

    pub fn moves_with(&self, dim: usize) -> bool {
        self.strides[dim] != 0
    }

    /// Whether its vectors of `width` along `dim` start anywhere, even in a buffer that is aligned.
    pub fn is_off_lines(&self, dim: usize, width: i64) -> bool {
        let others = self.nearest_first.iter().filter(|&&other| other != dim).map(|&other| self.strides[other]);
        others.chain([self.first.unwrap_or(1)]).any(|cells| cells % width != 0)
    }

    /// Whether it falls into whole, aligned vectors of `width` along `dim`, which has this extent.
    pub fn is_aligned(&self, dim: usize, extent: i64, width: i64) -> bool {
        self.contiguous[dim] && extent % width == 0 && !self.is_off_lines(dim, width)
    }

    /// The bytes that a tile with these extents touches.
    pub fn footprint(&self, tile: &[i64]) -> f64 {
        let runs = self.runs_of(|dim| tile[dim]);
        self.copy_bytes(tile).min(runs.bytes * runs.count)
    }

    /// The bytes of a packed copy of such a tile, in which overlapping windows stand apart.
    pub fn copy_bytes(&self, tile: &[i64]) -> f64 {
        self.bytes * self.nearest_first.iter().map(|&dim| tile[dim] as f64).product::<f64>()
    }

    /// None unless it leads.
    pub fn runs(&self, tile: &[i64]) -> Runs {
        let runs = self.runs_of(|dim| tile[dim] + self.halo[dim]);
        Runs { count: if self.is_leading { runs.count } else { 0.0 }, ..runs }
    }

    fn runs_of(&self, extent: impl Fn(usize) -> i64) -> Runs {
        // Dimensions that overlap, or follow on without a gap, add up. The others multiply.
        let (mut cells, mut count, mut spacing, mut level) = (1.0, 1.0, 0, (0, 1.0));
        for &dim in self.nearest_first.iter().filter(|&&dim| extent(dim) > 1) {
            let (stride, steps) = (self.strides[dim], (extent(dim) - 1) as f64);
            if spacing == 0 && stride as f64 <= f64::max(cells, CACHE_LINE / self.bytes) {
                cells += stride as f64 * steps;
            } else if spacing > 0 && stride % level.0 == 0 && (stride / level.0) as f64 <= level.1 {
                level.1 += (stride / level.0) as f64 * steps;
            } else {
                (count, level) = (count * level.1, (stride, steps + 1.0));
                spacing = if spacing == 0 { stride.saturating_mul(self.bytes.max(1.0) as i64) } else { spacing };
            }
        }
        Runs { bytes: cells * self.bytes, count: count * level.1, spacing }
    }
}

fn nearest_first(strides: &[i64]) -> Vec<usize> {
    let mut dims: Vec<_> = (0..strides.len()).rev().filter(|&dim| strides[dim] != 0).collect();
    dims.sort_by_key(|&dim| strides[dim]);
    dims
}
