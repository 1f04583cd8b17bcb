//! The loop nest of one task: its loops in order, and where copies and producers go among them.

use std::ops::Range;

use mdh::{Combine, Grouping, Size, Stage};

use super::{Loop, Nest, Refusal, Step, block, ensure, narrowed};
use crate::config::{Factor, Layout, Prefetch, StageConfig};
use crate::counting::div_ceil;
use crate::fold::Fold;
use crate::pipeline::{Host, epilogue};

/// Copies of the scalar function in one register tile. It bounds the time to compile.
pub(crate) const MAX_UNROLLED: i64 = 512;
pub(crate) const MAX_LANES: i64 = 128;
/// Of a register tile. It bounds the time to compile.
pub(crate) const MAX_POINTS: i64 = 16_384;
const MAX_EXACT_EDGES: i64 = 32;
const MAX_DISTANCE: i64 = 1 << 20;
pub(super) const MAX_FACTOR: i64 = 1 << 40;

/// An f32 sum is kept accurate in two levels: this many additions into a register, then the register
/// into memory, which in turn gets at most `F32_ADDITIONS_IN_MEMORY`.
pub(crate) const F32_ADDITIONS_IN_REGISTERS: i64 = 1 << 12;
const F32_ADDITIONS_IN_MEMORY: i64 = 1 << 14;
/// What an extent that is known only at run time counts as, against those limits.
const ASSUMED_EXTENT: i64 = 1 << 24;

/// A producer that runs inside the tiles of its reader.
#[derive(Clone)]
pub(super) struct Producer<'a> {
    pub stage: Stage,
    pub indices: Vec<String>,
    pub config: &'a StageConfig,
    pub layer: usize,
    pub host: Host,
    pub producers: Vec<Producer<'a>>,
}

/// `bounds` has the greatest extents that the nest is entered with.
pub(super) fn build(
    stage: &Stage,
    config: &StageConfig,
    producers: &[Producer],
    bounds: Vec<Size>,
) -> Result<Nest, Refusal> {
    let mut loops = Loops { stage, config, fold: Fold::of(stage), list: Vec::new(), bounds: vec![bounds], visits: 1 };
    let (layer_ends, staged) = loops.lay_out()?;

    // Out of the loops that do not change it, but not past what it reads.
    let hoisted = |layer: usize, changes_with: &dyn Fn(usize) -> bool| {
        let end = layer_ends[layer.min(layer_ends.len() - 1)];
        loops.list[..end].iter().rposition(|over| changes_with(over.dim)).map_or(0, |last| last + 1)
    };
    let mut attached: Vec<(usize, Step)> = Vec::new();
    for producer in producers.iter().rev() {
        let (host, moving) = (&producer.host, producer.host.moving());
        let depth = hoisted(producer.layer, &|dim| moving.contains(&dim));
        // Later producers of the same host read it too.
        let is_shared = !host.between.is_empty();
        let depth = attached.iter().filter(|_| is_shared).fold(depth, |depth, (later, _)| depth.min(*later));
        check_numbers(&producer.stage, producer.config)?;
        let bounds = host.needed(&loops.bounds[depth], &producer.stage.extents);
        let nest = build(&producer.stage, producer.config, &producer.producers, bounds)?;
        let nest = Box::new(Nest { indices: producer.indices.clone(), ..nest });
        attached.insert(0, (depth, Step::Produce { nest, windows: host.windows.clone() }));
    }
    for pack in config.packs.iter().filter(|_| config.block.is_none()) {
        let operand = &stage.operands[pack.operand];
        let produces_it = |producer: &Producer| {
            producer.stage.writes().any(|w| operand.access().is_some_and(|a| a.buffer == w.buffer))
        };
        let earliest =
            producers.iter().zip(&attached).filter(|(producer, _)| produces_it(producer)).map(|(_, (depth, _))| *depth);
        let depth = earliest.fold(hoisted(pack.layer, &|dim| operand.depends_on(dim)), usize::max);
        attached.push((depth, Step::Pack { operand: pack.operand, layout: pack.layout.clone() }));
    }

    let takes_effect = |factor: &Factor| factor.size > 1 && loops.list.iter().any(|over| over.dim == factor.dim);
    let lanes = config.lanes.filter(takes_effect);
    let threads: Option<Vec<_>> =
        config.block.as_ref().map(|block| block.threads.iter().copied().filter(takes_effect).collect());
    if let Some(threads) = &threads {
        let (tiles, bounds) = (&loops.list[staged.clone()], &loops.bounds[staged.end]);
        let staging = block::staging(stage, config, threads, tiles, bounds)?;
        attached.extend(staging.map(|staging| (staged.start, Step::Stage(staging))));
    }

    let mut steps = Vec::new();
    for depth in 0..=loops.list.len() {
        steps.extend(attached.iter().filter(|(at, _)| *at == depth).map(|(_, step)| step.clone()));
        steps.extend(loops.list.get(depth).filter(|_| !staged.contains(&depth)).copied().map(Step::Loop));
    }
    // A copy is addressed by the counters of whole tiles, and a sum's bits must not depend on an address.
    let can_peel = |lanes: Factor| {
        !loops.combines(lanes.dim)
            && !config.packs.iter().any(|pack| stage.operands[pack.operand].depends_on(lanes.dim))
    };
    let has_exact_edges = |&dim: &usize| {
        let is_open = stage.extents[dim].constant().is_none() && !loops.combines(dim) && config.width(dim) == 1;
        config.exact_edges && threads.is_none() && is_open && (3..=MAX_EXACT_EDGES).contains(&config.unroll(dim))
    };
    let (reduction, epilogue) = epilogue::parts(stage);
    Ok(Nest {
        stage: reduction,
        epilogue,
        indices: Vec::new(),
        prepared: Vec::new(),
        steps,
        lanes,
        accumulators: loops.accumulators(),
        prefetches: config.prefetches.iter().copied().filter(|_| threads.is_none()).collect(),
        skips: config.skips && threads.is_none(),
        streams: config.streams && threads.is_none(),
        peels: config.peels && threads.is_none() && lanes.is_some_and(can_peel),
        slides: config.slides && threads.is_none() && !producers.is_empty(),
        exact_edges: config.registers.iter().map(|factor| factor.dim).find(has_exact_edges),
        threads,
        seeds: Vec::new(),
    })
}

/// Everything that can be wrong with a configuration whatever the order of its loops.
pub(super) fn check_numbers(stage: &Stage, config: &StageConfig) -> Result<(), Refusal> {
    let of_block = config.block.iter().flat_map(|block| [&block.threads, &block.depth]);
    let lists = config.layers.iter().chain([&config.tasks, &config.registers]).chain(of_block);
    for factors in lists.map(Vec::as_slice).chain([config.lanes.as_slice()]) {
        let dims: Vec<_> = factors.iter().map(|factor| factor.dim).collect();
        ensure(are_distinct_below(&dims, stage.dimensions()), "a dimension is unknown, or named twice in one layer")?;
        ensure(factors.iter().all(|factor| (1..=MAX_FACTOR).contains(&factor.size)), "a size is out of range")?;
    }
    let most_tasks = if config.block.is_some() { i32::MAX.into() } else { u16::MAX.into() };
    ensure(Factor::product(&config.tasks) <= most_tasks, "it has too many tasks")?;
    ensure(Factor::product(config.all_threads()) <= u16::MAX.into(), "it has too many threads")?;
    ensure(Factor::product(&config.registers) <= MAX_UNROLLED, "it unrolls too far")?;
    let width = Factor::product(config.lanes.as_slice());
    ensure(width <= MAX_LANES && width.count_ones() == 1, "the number of lanes is not a small power of two")?;
    ensure(Factor::product(&config.registers) * width <= MAX_POINTS, "its register tile is too large")?;
    let packed: Vec<_> = config.packs.iter().map(|pack| pack.operand).collect();
    ensure(are_distinct_below(&packed, stage.operands.len()), "an operand is unknown, or packed twice")?;
    for pack in &config.packs {
        if let Layout::Array { axes, padding } = &pack.layout {
            let complete =
                (0..stage.dimensions()).all(|dim| axes.contains(&dim) || !stage.operands[pack.operand].depends_on(dim));
            ensure(complete && are_distinct_below(axes, stage.dimensions()), "a copy's axes are not its operand's")?;
            ensure((0..=MAX_FACTOR).contains(padding), "a padding is out of range")?;
        }
    }
    for Prefetch { operand, dim, distance } in &config.prefetches {
        let is_known = operand.is_none_or(|operand| operand < stage.operands.len()) && *dim < stage.dimensions();
        ensure(is_known, "a prefetch names an unknown operand or dimension")?;
        ensure((0..=MAX_DISTANCE).contains(distance), "a prefetch's distance is out of range")?;
    }
    ensure(config.prefetches.len() <= 2 * (stage.operands.len() + 1), "it has too many prefetches")?;
    if epilogue::has_epilogue(stage) {
        let is_kept = |tasks: &Factor| tasks.size == 1 || stage.combine[tasks.dim] == Combine::Concat;
        ensure(config.tasks.iter().all(is_kept), "tasks cannot share a reduction that has an epilogue")?;
    }
    if let Some(grouping) = stage.grouping {
        let members = stage.dimensions() - 1;
        let is_cut = |dim| config.tasks.iter().any(|tasks| tasks.dim == dim);
        let is_plain = config.layers.iter().all(Vec::is_empty) && config.packs.is_empty();
        ensure(is_plain, "groups run without tiles or copies")?;
        ensure(config.unroll(0) * config.width(0) == 1, "groups are taken one at a time")?;
        let interleaves = Fold::of(stage).is_some_and(|fold| fold.interleaves());
        ensure(interleaves || config.threads(members) == 1, "with this operator, threads cannot share members")?;
        match grouping {
            Grouping::Runs(_) => ensure(!is_cut(members), "tasks cannot share a run")?,
            Grouping::Keys(_) => ensure(
                !is_cut(0) && config.threads(0) == 1 && config.width(members) == 1,
                "members with keys are taken one at a time, for all groups",
            )?,
        }
    }
    block::check(stage, config)
}

fn are_distinct_below(numbers: &[usize], limit: usize) -> bool {
    numbers.iter().enumerate().all(|(i, number)| *number < limit && !numbers[..i].contains(number))
}

struct Loops<'a> {
    stage: &'a Stage,
    config: &'a StageConfig,
    fold: Option<Fold>,
    list: Vec<Loop>,
    /// The greatest extents outside each loop, and then inside the last.
    bounds: Vec<Vec<Size>>,
    /// How often the loops so far come back to each result.
    visits: i64,
}

impl Loops<'_> {
    /// Returns how many loops there are by the end of the task layer, each cache layer and the register layer,
    /// and which loops are those of a block's depth.
    fn lay_out(&mut self) -> Result<(Vec<usize>, Range<usize>), Refusal> {
        let mut ends = vec![0];
        for layer in &self.config.layers {
            layer.iter().try_for_each(|&tile| self.push_cache_loop(tile))?;
            ends.push(self.list.len());
        }
        let is_grouped = self.stage.grouping.is_some();
        let listed = self.config.registers.iter().map(|factor| factor.dim);
        let order = listed.clone().chain((0..self.stage.dimensions()).filter(|&dim| listed.clone().all(|d| d != dim)));
        // Threads that a tile has no use for still need a loop, which masks them.
        let has_threads = |dim: usize| self.config.threads(dim) > 1 && self.stage.extents[dim].constant() != Some(1);
        let (kept, combined): (Vec<_>, Vec<_>) = order
            .filter(|&dim| is_grouped || self.bounds[0][dim].constant() != Some(1) || has_threads(dim))
            .partition(|&dim| !self.combines(dim));
        kept.iter().try_for_each(|&dim| self.push_register_loop(dim))?;
        ends.push(self.list.len());
        if self.fold.as_ref().is_some_and(Fold::adds_f32) && !is_grouped {
            self.shorten_register_sums(&combined)?;
        }
        let first_staged = self.list.len();
        for tile in self.config.block.iter().filter(|_| !self.config.packs.is_empty()).flat_map(|block| &block.depth) {
            // A scan carries on from its last thread, so only the last tile may leave threads idle.
            let unit = if self.config.threads(tile.dim) > 1 { self.config.register_size(tile.dim) } else { 1 };
            self.push_tile_loop(tile.dim, div_ceil(tile.size, unit) * unit)?;
        }
        let staged = first_staged..self.list.len();
        combined.iter().try_for_each(|&dim| self.push_register_loop(dim))?;
        Ok((ends, staged))
    }

    fn combines(&self, dim: usize) -> bool {
        self.stage.combine[dim] != Combine::Concat
    }

    fn bound(&self, dim: usize) -> &Size {
        &self.bounds[self.list.len()][dim]
    }

    fn assumed_bound(&self, dim: usize) -> i64 {
        self.bound(dim).constant().unwrap_or(ASSUMED_EXTENT)
    }

    fn accumulators(&self) -> usize {
        let Some(fold) = self.fold.as_ref().filter(|fold| fold.interleaves()) else { return 1 };
        let unrolled: i64 = fold.dims.iter().map(|&dim| self.config.unroll(dim)).product();
        self.config.accumulators.clamp(1, unrolled as usize)
    }

    fn push_cache_loop(&mut self, Factor { dim, mut size }: Factor) -> Result<(), Refusal> {
        if self.combines(dim) && self.fold.as_ref().is_some_and(Fold::adds_f32) {
            let allowed = (F32_ADDITIONS_IN_MEMORY / self.visits).max(1);
            let trips = div_ceil(self.assumed_bound(dim), size);
            size *= div_ceil(trips, allowed);
            self.visits *= div_ceil(self.assumed_bound(dim), size);
            if !self.may_split(dim) {
                // An earlier tile was enlarged in this way, and this one would now break the order.
                return Ok(());
            }
        }
        self.push_tile_loop(dim, size)
    }

    /// Cuts the outermost of the register loops `dims` until their run is short enough for f32.
    fn shorten_register_sums(&mut self, dims: &[usize]) -> Result<(), Refusal> {
        let mut room = F32_ADDITIONS_IN_REGISTERS * self.accumulators() as i64;
        let mut tiles = Vec::new();
        for &dim in dims.iter().rev() {
            let additions = div_ceil(self.assumed_bound(dim), self.config.width(dim) * self.config.threads(dim));
            if additions > room {
                tiles.push((dim, (room / self.config.unroll(dim)).max(1) * self.config.register_size(dim)));
            }
            room = (room / additions).max(1);
        }
        tiles.into_iter().rev().try_for_each(|(dim, size)| self.push_tile_loop(dim, size))
    }

    fn push_tile_loop(&mut self, dim: usize, size: i64) -> Result<(), Refusal> {
        if self.bound(dim).constant().is_some_and(|bound| bound <= size) {
            return Ok(());
        }
        self.push(Loop { dim, size, is_register: false })
    }

    fn push_register_loop(&mut self, dim: usize) -> Result<(), Refusal> {
        self.push(Loop { dim, size: self.config.register_size(dim), is_register: true })
    }

    /// An operator that keeps order may walk a dimension only while its earlier ones stand still.
    fn may_split(&self, dim: usize) -> bool {
        let Some(fold) = self.fold.as_ref().filter(|fold| !fold.commutes && fold.dims.contains(&dim)) else {
            return true;
        };
        fold.dims.iter().take_while(|&&earlier| earlier < dim).all(|&earlier| self.bound(earlier).constant() == Some(1))
    }

    fn push(&mut self, over: Loop) -> Result<(), Refusal> {
        let dim = over.dim;
        ensure(
            self.may_split(dim),
            format_args!("the operator keeps order, so d{dim} must go inside its earlier dimensions"),
        )?;
        let mut bounds = self.bounds[self.list.len()].clone();
        bounds[dim] = narrowed(&bounds[dim], over.size);
        self.bounds.push(bounds);
        self.list.push(over);
        Ok(())
    }
}
