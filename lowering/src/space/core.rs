//! A model of one core: the cycles that a register tile takes with its data in the first cache.

use std::cmp::Reverse;

use super::profile::{CACHE_LINE, Profile, Stream};
use crate::config::StageConfig;
use crate::counting::div_ceil;
use crate::generate::PIECE_BYTES;

/// A common denominator of current cores, a cycle.
const ARITHMETIC_PORTS: f64 = 2.0;
const LOAD_PORTS: f64 = 2.0;
const ISSUE_WIDTH: f64 = 4.0;
const LATENCY: f64 = 4.0;
/// An accumulator that lives in memory holds up its chain.
const SPILL_CYCLES: f64 = 3.0;
/// Entering and leaving the innermost loop.
const TILE_OVERHEAD: f64 = 6.0;
/// What LLVM needs beside a tile that is to fill 32 registers without spills, and again if each tile has a masked vector.
const SPARE_REGISTERS: f64 = 2.0;
/// The accesses that a load counts as if nothing is known of its alignment.
const MAY_CROSS_LINES: f64 = 1.5;
/// A scalar that is fetched for a single operation takes a long instruction, which some CPUs split in two.
const LONE_BROADCAST_CYCLES: f64 = 0.15;
/// Instructions that the CPU still holds decoded.
const DECODED_INSTRUCTIONS: f64 = 1500.0;

/// Scalars or vectors side by side along some dimensions.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    pub lanes: Option<usize>,
    pub width: i64,
    /// By dimension. Of the combined ones, only that of the lanes counts.
    pub units: Vec<i64>,
}

/// Which operands are read from packed copies.
#[derive(Clone, Copy)]
pub(super) enum Copies<'a> {
    /// Those that gain by it, with the copying charged to the tiles.
    Best,
    Given(&'a [bool]),
}

impl Shape {
    pub fn of(profile: &Profile, config: &StageConfig) -> Self {
        let lanes = config.lanes.map(|lanes| lanes.dim);
        let units = |dim: usize| if profile.combines(dim) && Some(dim) != lanes { 1 } else { config.unroll(dim) };
        let (mut units, width): (Vec<_>, _) =
            ((0..profile.extents.len()).map(units).collect(), config.lanes.map_or(1, |lanes| lanes.size));
        // A vector that is wider than the machine's is several.
        lanes.inspect(|&dim| units[dim] *= (width / profile.width).max(1));
        Self { lanes, width: width.min(profile.width), units }
    }

    pub fn unrolled(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.units.len()).filter(|&dim| self.units[dim] > 1)
    }

    pub fn size(&self, dim: usize) -> i64 {
        self.units[dim] * if Some(dim) == self.lanes { self.width } else { 1 }
    }

    /// For all of `tile`, which the register loops cover without storing a result twice. Without `config`, the
    /// combined dimensions are taken to be unrolled well.
    pub fn cycles(&self, profile: &Profile, tile: &[i64], copies: Copies, config: Option<&StageConfig>) -> f64 {
        let reduced = profile.fold.iter().filter(|fold| !fold.is_scan).flat_map(|fold| &fold.dims);
        let steps: f64 = reduced.map(|&dim| div_ceil(tile[dim], self.size(dim)) as f64).product();
        // Whole tiles, and each kind of edge.
        let mut kinds = vec![(1.0, self.clone())];
        for dim in profile.dims() {
            let (whole, rest) = (tile[dim] / self.size(dim), tile[dim] % self.size(dim));
            let edges = kinds.iter().filter(|_| rest > 0).cloned().map(|(count, mut edge)| {
                edge.units[dim] = div_ceil(rest, self.size(dim) / self.units[dim]);
                (count, edge)
            });
            let edges: Vec<_> = edges.collect();
            kinds.iter_mut().for_each(|(count, _)| *count *= whole as f64);
            kinds.retain(|_| whole > 0);
            kinds.extend(edges);
        }
        let cycles = |(count, shape): &(f64, Self)| {
            let model = Model { profile, shape, whole: self, copies, config };
            count * (model.step() + model.closing() / steps)
        };
        kinds.iter().map(cycles).sum()
    }

    /// Its points' share in compiling its code, in cycles. Without `config`, no combined dimension is unrolled further.
    pub fn compiling(&self, profile: &Profile, config: Option<&StageConfig>) -> f64 {
        if profile.compiling == 0.0 {
            return 0.0;
        }
        let size =
            |dim: usize| config.map_or(self.size(dim), |config| config.register_size(dim)).min(profile.extents[dim]);
        let copies = |dim: usize| div_ceil(size(dim), self.size(dim) / self.units[dim]) as f64;
        let values =
            |stream: &Stream| profile.dims().filter(|&dim| stream.moves_with(dim)).map(copies).product::<f64>();
        let access = |stream: &Stream| {
            let (accesses, shuffles) = self.access(stream, self.row_of(profile, stream).is_some());
            let checks = if stream.is_guarded || stream.listed_along.is_some() { 6.0 } else { 0.0 };
            values(stream) * (2.0 * accesses.floor() + shuffles + checks)
        };
        let folds =
            self.lanes.filter(|&dim| profile.combines(dim)).map_or(0.0, |_| 2.0 * f64::from(self.width.ilog2()));
        let tile = profile.dims().map(copies).product::<f64>() * profile.operations
            + profile.streams().map(access).sum::<f64>()
            + profile.kept().map(copies).product::<f64>() * (2.0 + folds + profile.finishing.unwrap_or(0.0));
        // Each kind of edge has the tile's code again, in part.
        let versions = |dim: usize| match size(dim) {
            1 => 1.0,
            _ if profile.open.contains(&dim) || profile.swept == Some(dim) => {
                1.0 + if Some(dim) == self.lanes && copies(dim) > 1.0 { 2.0 } else { 1.0 } / copies(dim)
            }
            size => 1.0 + div_ceil(profile.extents[dim] % size, self.size(dim) / self.units[dim]) as f64 / copies(dim),
        };
        profile.compiling * profile.points() * tile * profile.dims().map(versions).product::<f64>()
    }

    /// A combined dimension along which an operand's windows overlap those of the tile's other rows.
    pub fn window(&self, profile: &Profile, operand: &Stream) -> Option<(usize, usize)> {
        self.lanes.filter(|&lanes| operand.contiguous[lanes] && !profile.combines(lanes) && !profile.keeps_order())?;
        // The other operands' values along a window all stay in registers.
        let longest = profile.machine.vector_registers as i64 / 4 + 3;
        profile.combined().iter().filter(|&&dim| profile.extents[dim] <= longest && operand.moves_with(dim)).find_map(
            |&dim| {
                let mut rows = self.unrolled().filter(|&rows| Some(rows) != self.lanes);
                rows.find(|&rows| operand.strides[rows] == operand.strides[dim]).map(|rows| (dim, rows))
            },
        )
    }

    /// The dimension along which a stream whose lanes lie apart is read in pieces and transposed, given enough units.
    pub fn row_of(&self, profile: &Profile, stream: &Stream) -> Option<usize> {
        self.lanes.filter(|&dim| {
            stream.moves_with(dim) && !stream.contiguous[dim] && !stream.is_guarded && stream.listed_along.is_none()
        })?;
        let piece = stream.piece();
        profile.dims().rev().find(|&dim| stream.contiguous[dim] && profile.extents[dim] >= piece && self.width >= piece)
    }

    /// Memory accesses and shuffles for one vector of a stream, in place.
    pub fn access(&self, stream: &Stream, is_transposed: bool) -> (f64, f64) {
        let Some(dim) = self.lanes.filter(|&dim| stream.moves_with(dim) && stream.buffer.is_some()) else {
            return (1.0, 0.0);
        };
        let (pieces, bytes) = ((self.width / stream.piece()) as f64, self.width as f64 * stream.bytes);
        match stream.strides[dim].min(self.width) as f64 {
            _ if stream.contiguous[dim] => {
                (1.0 + if stream.is_off_lines(dim, self.width) { bytes / CACHE_LINE } else { 0.0 }, 0.0)
            }
            _ if is_transposed => (pieces, 2.0 * (pieces - 1.0) + f64::from(stream.piece().ilog2())),
            apart => (apart, 2.0 * apart),
        }
    }
}

impl Stream {
    /// The cells that are transposed together.
    pub fn piece(&self) -> i64 {
        (PIECE_BYTES as f64 / self.bytes.max(1.0)) as i64
    }
}

struct Model<'a> {
    profile: &'a Profile<'a>,
    shape: &'a Shape,
    /// Of which `shape` may be an edge.
    whole: &'a Shape,
    copies: Copies<'a>,
    config: Option<&'a StageConfig>,
}

impl Model<'_> {
    fn units(&self) -> f64 {
        self.shape.units.iter().product::<i64>() as f64
    }

    /// How many different values of a stream the tile has.
    fn values(&self, stream: &Stream) -> f64 {
        self.shape.unrolled().filter(|&dim| stream.moves_with(dim)).map(|dim| self.shape.units[dim] as f64).product()
    }

    fn is_transposed(&self, stream: &Stream) -> bool {
        self.shape.row_of(self.profile, stream).is_some_and(|dim| match self.config {
            Some(config) if self.profile.combines(dim) => config.unroll(dim) >= stream.piece(),
            _ => self.profile.combines(dim) || self.shape.units[dim] >= stream.piece(),
        })
    }

    /// One pass through the innermost loop, before the combined dimensions are unrolled.
    fn step(&self) -> f64 {
        let Self { profile, shape, .. } = *self;
        let (units, mut arithmetic) = (self.units(), self.units() * profile.operations + self.across_lanes());
        // As the generator walks them: the dimension with the fewest units is the fastest.
        let mut order: Vec<_> = shape.unrolled().collect();
        order.sort_by_key(|&dim| (!profile.combines(dim), Reverse(shape.units[dim]), Some(dim) == shape.lanes));
        let window = profile.operands.iter().find_map(|operand| shape.window(profile, operand));

        let (mut loads, mut held, mut invariants, mut lone) = (0.0, 0.0, 0.0, 0.0);
        for (number, operand) in profile.operands.iter().enumerate() {
            let is_invariant = profile.fold.is_some() && !profile.combined().iter().any(|&dim| operand.moves_with(dim));
            if is_invariant && profile.finishing.is_some() {
                continue;
            }
            let (accesses, shuffles, is_in_place) = self.reading(number, operand);
            let mut values = self.values(operand) * self.unshared(operand);
            let reused =
                order.iter().skip_while(|&&dim| operand.moves_with(dim)).filter(|&&dim| operand.moves_with(dim));
            let mut own: f64 = reused.map(|&dim| shape.units[dim] as f64).product();
            if let Some((dim, rows)) = window {
                let (length, rows) = (profile.extents[dim] as f64, shape.units[rows] as f64);
                match shape.window(profile, operand) {
                    Some(_) => (values, own) = (values * (rows + length - 1.0) / (rows * length), 1.0),
                    None => own *= length,
                }
            }
            if is_in_place && window.is_none() && self.is_met_again(operand) {
                own = self.values(operand);
            }
            if is_in_place && self.is_transposed(operand) {
                own = self.values(operand)
                    * shape.row_of(profile, operand).filter(|&dim| profile.combines(dim)).map_or(1, |_| operand.piece())
                        as f64;
            }
            if is_invariant {
                invariants += values;
            } else {
                (loads, arithmetic, held) = (loads + values * accesses, arithmetic + values * shuffles, held + own);
                let is_broadcast = shape.lanes.is_some_and(|dim| !operand.moves_with(dim));
                lone += if is_broadcast && is_in_place && values == units { values } else { 0.0 };
            }
        }
        let Some(fold) = &profile.fold else {
            let busiest = f64::max(arithmetic / ARITHMETIC_PORTS, loads / LOAD_PORTS);
            return busiest + 0.1 * loads + 0.5 + 0.03 * units * units;
        };
        // Lanes past the end of a combined dimension must be kept out of each total.
        if shape.lanes.is_some_and(|dim| profile.combines(dim) && profile.extents[dim] < shape.width) {
            arithmetic += units;
        }
        let terms = shape.lanes.filter(|&dim| profile.combines(dim)).map_or(1.0, |dim| shape.units[dim] as f64);
        let chains = self.config.map_or(terms, |config| config.accumulators.max(1) as f64);
        let temporaries = if profile.is_fused && profile.operations <= 1.0 { 0.0 } else { 2.0 };
        let held = if fold.has_float_extreme() { 2.0 * held - 1.0 } else { held };
        let is_masked = shape.lanes.is_some_and(|dim| profile.extents[dim] < shape.size(dim));
        let spare =
            if profile.machine.vector_registers > 16 { SPARE_REGISTERS * (1.0 + f64::from(is_masked)) } else { 0.0 };
        let temporaries = spare.max(temporaries);
        let wanted = chains * units / terms * profile.results.len() as f64 + held + temporaries;
        let spilled = (wanted - profile.machine.vector_registers as f64).max(0.0);
        loads += 3.0 * spilled + (wanted + invariants - profile.machine.vector_registers as f64).clamp(0.0, invariants);

        let unrolled = self.config.map_or(4.0, |config| {
            let steps = |&dim: &usize| (config.register_size(dim) / self.whole.size(dim)) as f64;
            fold.dims.iter().map(steps).product()
        });
        let (instructions, looping) = (arithmetic + loads, (1.0 + profile.operands.len() as f64) / unrolled);
        let issue = if instructions * unrolled > DECODED_INSTRUCTIONS { ISSUE_WIDTH / 2.0 } else { ISSUE_WIDTH };
        let latency = if fold.interleaves() { LATENCY } else { LATENCY.max(profile.combine_operations) };
        let ports = [
            arithmetic / ARITHMETIC_PORTS,
            loads / LOAD_PORTS,
            (instructions + looping) / issue,
            1.1 * latency * if fold.interleaves() { terms / chains } else { 1.0 },
        ];
        // Even off the critical path, loads and short passes cost a little, and long ones cost code.
        ports.into_iter().fold(0.0, f64::max)
            + SPILL_CYCLES * spilled.sqrt()
            + 0.05 * loads
            + LONE_BROADCAST_CYCLES * lone
            + 0.1 * looping
            + 1e-4 * arithmetic * arithmetic
    }

    /// The accesses and shuffles for one of its values, and whether it is read in place.
    fn reading(&self, number: usize, operand: &Stream) -> (f64, f64, bool) {
        let (accesses, shuffles) = self.shape.access(operand, self.is_transposed(operand));
        let accesses = accesses.max(if self.slides_over_input(operand) { MAY_CROSS_LINES } else { 1.0 });
        match self.copies {
            Copies::Given(packed) if packed[number] => (1.0, 0.0, false),
            Copies::Given(_) => (accesses, shuffles, true),
            Copies::Best if operand.can_prepare => (1.0, 0.0, false),
            Copies::Best => {
                let ignored = self.profile.dims().filter(|&dim| !operand.moves_with(dim));
                let reuse: f64 =
                    ignored.map(|dim| div_ceil(self.profile.extents[dim], self.whole.size(dim)) as f64).product();
                let copying = self.shape.access(operand, self.shape.row_of(self.profile, operand).is_some());
                let copied = (1.0 + copying.0 / reuse, (2.0 + copying.0 + copying.1) / reuse, false);
                if copied.0 + copied.1 < accesses + shuffles { copied } else { (accesses, shuffles, true) }
            }
        }
    }

    /// Whether whole lines of a caller's array are loaded once for each cell of a window.
    fn slides_over_input(&self, operand: &Stream) -> bool {
        let Self { profile, shape, .. } = *self;
        let overlaps = |&dim: &usize| {
            operand.moves_with(dim) && profile.kept().any(|kept| operand.strides[kept] == operand.strides[dim])
        };
        operand.is_input
            && shape.lanes.is_some_and(|dim| operand.contiguous[dim])
            && shape.width as f64 * operand.bytes >= CACHE_LINE
            && profile.combined().iter().any(overlaps)
    }

    /// Whether unrolled steps of the reduction read the cells of other rows again. LLVM then keeps them all in registers.
    fn is_met_again(&self, operand: &Stream) -> bool {
        let is_unrolled = |dim: usize| self.config.is_none_or(|config| config.unroll(dim) > 1);
        let mut steps = self.profile.combined().iter().filter(|&&dim| is_unrolled(dim) && operand.moves_with(dim));
        let rows = || self.shape.unrolled().filter(|&dim| Some(dim) != self.shape.lanes);
        steps.any(|&dim| rows().any(|rows| operand.strides[rows] == operand.strides[dim]))
    }

    /// The share of a stencil's operand that no other operand has loaded for another row of the tile.
    fn unshared(&self, operand: &Stream) -> f64 {
        let rows =
            operand.neighbours.iter().filter(|&&dim| Some(dim) != self.shape.lanes).map(|&dim| self.shape.units[dim]);
        1.0 / rows.max().unwrap_or(1) as f64
    }

    /// What an operator that keeps order takes to combine the lanes of each vector.
    fn across_lanes(&self) -> f64 {
        let Self { profile, shape, .. } = *self;
        let Some((fold, dim)) = profile.fold.as_ref().zip(shape.lanes) else { return 0.0 };
        let (shuffled, levels) =
            (profile.combine_operations + 2.0 * profile.results.len() as f64, f64::from(shape.width.ilog2()));
        match profile.combines(dim) && !fold.interleaves() && !profile.skips {
            true if fold.is_scan => self.units() * shuffled * levels,
            true => self.units() * (1.0 + levels / shape.units[dim] as f64) * shuffled,
            false => 0.0,
        }
    }

    /// Folding the lanes of each result, and storing it.
    fn closing(&self) -> f64 {
        let Self { profile, shape, .. } = *self;
        let folds = match shape
            .lanes
            .filter(|&dim| profile.combines(dim) && !profile.results.iter().any(|r| r.moves_with(dim)))
        {
            Some(dim) => self.units() * (1.0 + f64::from(shape.width.ilog2()) / shape.units[dim] as f64),
            None => 0.0,
        };
        let store = |result: &Stream| {
            let (accesses, shuffles) = shape.access(result, self.is_transposed(result));
            // A line that one tile leaves half written is fetched for the next again.
            let length = shape
                .lanes
                .filter(|&dim| result.contiguous[dim])
                .map_or(CACHE_LINE, |dim| shape.size(dim) as f64 * result.bytes);
            let is_cut = length < CACHE_LINE && self.values(result) > 1.0;
            self.values(result) * (accesses + shuffles / ARITHMETIC_PORTS + f64::from(is_cut))
        };
        let overhead = if profile.fold.as_ref().is_some_and(|fold| !fold.is_scan) { TILE_OVERHEAD } else { 0.0 };
        let cells =
            self.units() / shape.lanes.filter(|&dim| profile.combines(dim)).map_or(1, |dim| shape.units[dim]) as f64;
        cells * profile.finishing.unwrap_or(0.0) / ARITHMETIC_PORTS
            + folds * profile.combine_operations
            + profile.results.iter().map(store).sum::<f64>()
            + overhead
    }
}
