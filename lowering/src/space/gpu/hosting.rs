//! Decisions on producers that run in the block of their reader, and leave their tile in shared memory.

use std::collections::HashMap;

use machine::Gpu;
use mdh::Size;

use super::tiling::Tiling;
use super::{Room, model, sharing, tile_bytes, tilings};
use crate::config::{Factor, Placement, StageConfig};
use crate::counting::div_ceil;
use crate::generate::exchange_bytes;
use crate::pipeline::{Host, Pipeline, axes};
use crate::schedule::narrowed;
use crate::space::Decisions;
use crate::space::profile::Profile;

/// How many times over a producer may be computed, for its halos, and still cost less than a trip through memory.
const REPETITION: f64 = 2.5;
/// A longer reduction needs a tiling of its own.
const SHORT_REDUCTION: f64 = 64.0;
/// How much slower a stage may get with tiles so small that its producers' fit beside them.
const SLOWDOWN: f64 = 2.0;

/// The stages that have been configured and could take producers.
pub(super) struct Hosts<'a> {
    pipeline: &'a Pipeline,
    gpu: &'a Gpu,
    tiles: HashMap<usize, Tile>,
    /// By the stage that has the launch.
    rooms: HashMap<usize, Room>,
    /// Those whose tiles were chosen to take all their producers, with the bytes of those that are still to come.
    takes_all: HashMap<usize, i64>,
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
        Self { pipeline, gpu, tiles: HashMap::new(), rooms: HashMap::new(), takes_all: HashMap::new() }
    }

    /// A tiling under which the long reductions before a stage run in its block too, as those of attention with many heads do.
    /// Also gives the bytes of their tiles.
    pub fn tiling_for_all(
        &mut self,
        stage: usize,
        profiles: &[Option<Profile>],
        ask: &mut Decisions,
    ) -> Option<(Tiling, i64)> {
        let (profile, mut producers) = (profiles[stage].as_ref()?, Vec::<(usize, Host)>::new());
        for earlier in (0..stage).rev().filter(|&earlier| profiles[earlier].is_some()) {
            let is_inside = |host: &Host| host.stage == stage || producers.iter().any(|(own, _)| *own == host.stage);
            producers.extend(self.pipeline.host(earlier).filter(is_inside).map(|host| (earlier, host)));
        }
        let own = || producers.iter().filter_map(|(own, _)| profiles[*own].as_ref());
        (producers.len() > 1 && own().any(|it| terms(it) > SHORT_REDUCTION)).then_some(())?;
        let (room, points) = (3 * self.gpu.shared_bytes as i64 / 4, own().map(Profile::points).sum::<f64>());
        // The bytes, how many times over the producers run, and the blocks.
        let burden = |tiling: &Tiling| {
            let root = self.tile(stage, profile, &|dim| tiling.size(dim));
            let (mut tiles, mut bytes, mut work) = (HashMap::from([(stage, root.extents)]), 0, 0.0);
            for (producer, host) in &producers {
                let (extents, own) = self.part(*producer, host, &tiles[&host.stage])?;
                let points = extents.iter().map(|extent| Some(extent.constant()? as f64)).product::<Option<f64>>()?;
                (bytes, work) = (bytes + own, work + points);
                tiles.insert(*producer, extents);
            }
            Some((bytes, work * root.count / points, root.count))
        };
        let cycles = |tiling: &Tiling| model::cycles(profile, self.gpu, tiling);
        let cost = |tiling: &Tiling| {
            let (bytes, repetition, _) = burden(tiling).filter(|_| tiling.parts == 1)?;
            Some(
                cycles(tiling)
                    * (repetition.max(1.0) * (bytes as f64 / room as f64).max(1.0)).powi(4)
                    * if bytes > room { 4.0 } else { 1.0 },
            )
        };
        let tiling = tilings::ranked_by(profile, self.gpu, &cost).remove(0);
        let (bytes, repetition, blocks) = burden(&tiling).filter(|&(bytes, ..)| bytes <= room)?;
        let is_fast = cycles(&tiling) <= SLOWDOWN * cycles(&tilings::ranked(profile, self.gpu)[0]);
        let pays = is_fast && repetition < 1.5 && 2.0 * blocks >= profile.machine.threads as f64;
        ask.flag("tiles for all producers", pays).then_some(())?;
        self.takes_all.insert(stage, bytes);
        Some((tiling, bytes))
    }

    fn tile(&self, stage: usize, profile: &Profile, size: &dyn Fn(usize) -> i64) -> Tile {
        let extent = |(dim, whole): (usize, &Size)| {
            if profile.combines(dim) { whole.clone() } else { narrowed(whole, size(dim)) }
        };
        let extents = self.pipeline.stage(stage).extents.iter().enumerate().map(extent).collect();
        Tile {
            root: stage,
            extents,
            count: profile.kept().map(|dim| div_ceil(profile.extents[dim], size(dim)) as f64).product(),
        }
    }

    /// The extents of what a tile of its host needs of a stage, and the bytes of those results.
    fn part(&self, stage: usize, host: &Host, outer: &[Size]) -> Option<(Vec<Size>, i64)> {
        let own = self.pipeline.stage(stage);
        let extents = host.needed(outer, &own.extents);
        let bytes = |write: &mdh::Access| {
            let buffer = &self.pipeline.buffers[write.buffer];
            let axes = axes(own, write.buffer)?.into_iter().zip(&buffer.shape);
            tile_bytes(buffer.ty, 1, axes.map(|(dim, whole)| dim.map_or(whole, |it| &extents[it])))
        };
        let bytes = own.writes().map(bytes).sum::<Option<i64>>()?;
        Some((extents, bytes))
    }

    /// Of a stage with a launch of its own.
    pub fn offer(&mut self, stage: usize, profile: &Profile, config: &StageConfig) {
        let threads = Factor::product(config.all_threads());
        let used = exchange_bytes(self.gpu, threads) + sharing::copy_bytes(profile, config);
        self.rooms.insert(stage, Room { threads, shared_bytes: self.gpu.shared_bytes as i64 - used });
        self.tiles.insert(stage, self.tile(stage, profile, &|dim| config.register_size(dim)));
    }

    /// Its configuration, if it is to run in the tiles of another.
    pub fn place(&mut self, stage: usize, profile: &Profile, ask: &mut Decisions) -> Option<StageConfig> {
        let host = self.pipeline.host(stage)?;
        let &Tile { root, extents: ref outer, count } = self.tiles.get(&host.stage)?;
        // A stage in between that moves with fewer loops would take this one out of them.
        let moves_alike = |&between: &usize| {
            let is_hosted = self.tiles.get(&between).is_some_and(|tile| tile.root != between);
            is_hosted
                && self.pipeline.host(between).is_some_and(|it| it.stage != host.stage || it.moving() == host.moving())
        };
        host.between.iter().all(moves_alike).then_some(())?;
        let (extents, bytes) = self.part(stage, &host, outer)?;
        let (room, spare) =
            (self.rooms.get_mut(&root).filter(|room| bytes <= room.shared_bytes)?, profile.kept().next()?);

        let mut tile = profile.clone();
        tile.extents
            .iter_mut()
            .zip(&extents)
            .for_each(|(extent, length)| *extent = length.constant().unwrap_or(*extent));
        let is_welcome = terms(profile) <= SHORT_REDUCTION || self.takes_all.contains_key(&root);
        let pays = count * tile.points() <= REPETITION * profile.points() && is_welcome;
        ask.flag("in tiles of its reader", pays).then_some(())?;
        let promised = self.takes_all.get_mut(&root).map_or(0, |promised| {
            *promised = (*promised - bytes).max(0);
            *promised
        });
        room.shared_bytes -= bytes + promised;
        let config = room.configure(&tile, self.gpu, spare, ask);
        room.shared_bytes += promised;
        self.tiles.insert(stage, Tile { root, extents, count });
        Some(StageConfig { placement: Placement::Tile { layer: usize::from(host.stage == root) }, ..config })
    }
}

/// Of each result.
fn terms(profile: &Profile) -> f64 {
    profile.combined().iter().map(|&dim| profile.extents[dim] as f64).product()
}
