//! Decisions on producers that run in the block of their reader, and leave their tile in shared memory.

use std::collections::{BTreeSet, HashMap};

use machine::Gpu;
use mdh::Size;

use super::{Room, sharing};
use crate::config::{Factor, Placement, StageConfig};
use crate::div_ceil;
use crate::generate::exchange_bytes;
use crate::pipeline::{Host, Pipeline, Window, axes};
use crate::schedule::narrowed;
use crate::space::Decisions;
use crate::space::profile::Profile;

/// How many times over a producer may be computed, for its halos, and still cost less than a trip through memory.
const REPETITION: f64 = 2.5;
/// A longer reduction needs a tiling of its own.
const SHORT_REDUCTION: f64 = 64.0;

/// The stages that have been configured and could take producers.
pub(super) struct Hosts<'a> {
    pipeline: &'a Pipeline,
    gpu: &'a Gpu,
    tiles: HashMap<usize, Tile>,
    /// By the stage that has the launch.
    rooms: HashMap<usize, Room>,
}

/// The part of a stage for which its producers are run.
struct Tile {
    /// The stage that has the launch.
    root: usize,
    extents: Vec<Size>,
    /// How many there are in all.
    count: f64,
}

impl<'a> Hosts<'a> {
    pub fn new(pipeline: &'a Pipeline, gpu: &'a Gpu) -> Self {
        Self { pipeline, gpu, tiles: HashMap::new(), rooms: HashMap::new() }
    }

    /// Of a stage with a launch of its own.
    pub fn offer(&mut self, stage: usize, profile: &Profile, config: &StageConfig) {
        let threads = Factor::product(config.all_threads());
        let used = exchange_bytes(self.gpu, threads) + sharing::copy_bytes(profile, config);
        self.rooms.insert(stage, Room { threads, shared_bytes: self.gpu.shared_bytes as i64 - used });
        let extent = |(dim, whole): (usize, &Size)| {
            if profile.combines(dim) { whole.clone() } else { narrowed(whole, config.register_size(dim)) }
        };
        let extents = self.pipeline.stage(stage).extents.iter().enumerate().map(extent).collect();
        let count =
            profile.kept().map(|dim| div_ceil(profile.extents[dim], config.register_size(dim)) as f64).product();
        self.tiles.insert(stage, Tile { root: stage, extents, count });
    }

    /// Its configuration, if it is to run in the tiles of another.
    pub fn place(&mut self, stage: usize, profile: &Profile, ask: &mut Decisions) -> Option<StageConfig> {
        let (own, host) = (self.pipeline.stage(stage), self.pipeline.host(stage)?);
        let &Tile { root, extents: ref outer, count } = self.tiles.get(&host.stage)?;
        // A stage in between that moves with fewer loops would take this one out of them.
        let moves_alike = |&between: &usize| {
            let is_hosted = self.tiles.get(&between).is_some_and(|tile| tile.root != between);
            is_hosted
                && self.pipeline.host(between).is_some_and(|it| it.stage != host.stage || moved(&it) == moved(&host))
        };
        host.between.iter().all(moves_alike).then_some(())?;
        let length =
            |(window, whole): (&Option<Window>, &Size)| window.as_ref().map_or(whole.clone(), |it| it.length(outer));
        let extents = Vec::from_iter(host.windows.iter().zip(&own.extents).map(length));
        let bytes = |write: &mdh::Access| {
            let buffer = &self.pipeline.buffers[write.buffer];
            let mut sizes = axes(own, write.buffer)?
                .into_iter()
                .zip(&buffer.shape)
                .map(|(dim, whole)| dim.map_or(whole, |it| &extents[it]));
            let bytes = sizes.try_fold(buffer.ty.bytes() as i64, |bytes, size| bytes.checked_mul(size.constant()?))?;
            Some(bytes.min(i32::MAX.into()) + 16)
        };
        let (room, spare) = (self.rooms.get_mut(&root)?, profile.kept().next()?);
        let bytes = own.writes().map(bytes).sum::<Option<i64>>().filter(|&bytes| bytes <= room.shared_bytes)?;

        let mut tile = profile.clone();
        tile.extents
            .iter_mut()
            .zip(&extents)
            .for_each(|(extent, length)| *extent = length.constant().unwrap_or(*extent));
        let terms: f64 = profile.combined().iter().map(|&dim| profile.extents[dim] as f64).product();
        let pays = count * tile.points() <= REPETITION * profile.points() && terms <= SHORT_REDUCTION;
        ask.flag("in tiles of its reader", pays).then_some(())?;
        room.shared_bytes -= bytes;
        let config = room.configure(&tile, self.gpu, spare, ask);
        self.tiles.insert(stage, Tile { root, extents, count });
        Some(StageConfig { placement: Placement::Tile { layer: usize::from(host.stage == root) }, ..config })
    }
}

/// The host's dimensions that move the producer's tile.
fn moved(host: &Host) -> BTreeSet<usize> {
    host.windows.iter().flatten().flat_map(Window::steps).map(|(dim, _)| dim).collect()
}
