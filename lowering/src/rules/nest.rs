//! A stage as the list of loops that rules work on, and the way from there to a [`StageConfig`] and back.

use mdh::{Combine, Stage};

use crate::config::{Block, Factor, Pack, StageConfig};
use crate::counting::div_ceil;

/// A place among the loops is given by how many lie outside it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Nest {
    /// Outermost first, each with the points that one iteration covers. For the last of a dimension, that is the register tile.
    pub loops: Vec<Factor>,
    /// All else. It has no layers, its registers have no order, the layer of a pack is a place, and 0 tasks stand for one
    /// for each iteration.
    pub own: StageConfig,
    /// The stages that are produced in it, each with its place.
    pub producers: Vec<(usize, usize)>,
    /// The loops outside this place add to memory.
    pub fence: usize,
}

impl Nest {
    pub fn plain(stage: &Stage, is_for_gpu: bool) -> Self {
        let loops = (0..stage.dimensions()).map(|dim| Factor { dim, size: 1 }).collect();
        let own = StageConfig { block: is_for_gpu.then(Block::default), ..StageConfig::default() };
        Self { loops, own, producers: Vec::new(), fence: 0 }
    }

    /// `producers` come with their layers.
    pub fn of(stage: &Stage, config: &StageConfig, producers: &[(usize, usize)]) -> Self {
        let listed = config.registers.iter().map(|factor| factor.dim);
        let order = listed.clone().chain((0..stage.dimensions()).filter(|dim| listed.clone().all(|own| own != *dim)));
        let (kept, combined): (Vec<_>, Vec<_>) = order.partition(|&dim| stage.combine[dim] == Combine::Concat);
        let place = |layer: usize| {
            config.layers.iter().take(layer).map(Vec::len).sum::<usize>()
                + if layer > config.layers.len() { kept.len() } else { 0 }
        };
        let registers = kept.iter().chain(&combined).map(|&dim| Factor { dim, size: config.register_size(dim) });
        let packs = config
            .packs
            .iter()
            .map(|pack| Pack { layer: if config.block.is_some() { 0 } else { place(pack.layer) }, ..pack.clone() });
        Self {
            loops: config.layers.iter().flatten().copied().chain(registers).collect(),
            own: StageConfig { layers: Vec::new(), packs: packs.collect(), ..config.clone() },
            producers: producers.iter().map(|&(producer, layer)| (producer, place(layer))).collect(),
            fence: 0,
        }
    }

    /// With the layer of each producer. The innermost loops become register loops as far as their order allows, and the rest cache loops.
    pub fn config(&self, stage: &Stage, sizes: &[i64]) -> (StageConfig, Vec<(usize, usize)>) {
        let is_kept = |place: usize| stage.combine[self.loops[place].dim] == Combine::Concat;
        let can_start =
            |&place: &usize| self.is_last(place) && (is_kept(place) || !(place..self.loops.len()).any(is_kept));
        let mut start = (self.fence..self.loops.len()).rev().take_while(can_start).last().unwrap_or(self.loops.len());
        let tile_start = |start: usize| start + (start..self.loops.len()).filter(|&place| is_kept(place)).count();
        let mut places: Vec<_> = self.attachments().collect();
        places.sort_unstable();
        while let Some(&inside) = places.iter().find(|&&place| place > start && place != tile_start(start)) {
            start = inside;
        }
        let (mut layers, mut ends) = (Vec::<Vec<Factor>>::new(), vec![0]);
        for (place, over) in self.loops[..start].iter().enumerate() {
            match layers
                .last_mut()
                .filter(|layer| !places.contains(&place) && layer.iter().all(|other| other.dim != over.dim))
            {
                Some(layer) => layer.push(*over),
                None => layers.push(vec![*over]),
            }
        }
        layers.iter().for_each(|layer| ends.push(ends[ends.len() - 1] + layer.len()));
        let layer_at = |place: usize| ends.iter().position(|&end| end == place).unwrap_or(ends.len());
        let inner: Vec<_> = self.loops[start..].iter().map(|over| over.dim).collect();
        let order = (0..stage.dimensions()).filter(|dim| !inner.contains(dim)).chain(inner.iter().copied());
        let tasks = |&Factor { dim, size }: &Factor| {
            let step =
                self.loops.iter().find(|over| over.dim == dim).map_or(self.own.register_size(dim), |over| over.size);
            Factor {
                dim,
                size: if size == 0 { div_ceil(stage.extents[dim].evaluate(sizes).max(1), step) } else { size },
            }
        };
        let config = StageConfig {
            tasks: self.own.tasks.iter().map(tasks).collect(),
            registers: order.map(|dim| Factor { dim, size: self.own.unroll(dim) }).collect(),
            packs: self.own.packs.iter().map(|pack| Pack { layer: layer_at(pack.layer), ..pack.clone() }).collect(),
            layers,
            ..self.own.clone()
        };
        (config, self.producers.iter().map(|&(producer, place)| (producer, layer_at(place))).collect())
    }

    /// The places of its copies and producers.
    pub fn attachments(&self) -> impl Iterator<Item = usize> {
        self.own.packs.iter().map(|pack| pack.layer).chain(self.producers.iter().map(|producer| producer.1))
    }

    /// Whether no loop over the same dimension lies inside it.
    pub fn is_last(&self, place: usize) -> bool {
        self.loops[place + 1..].iter().all(|inner| inner.dim != self.loops[place].dim)
    }

    /// The step of the next loop outwards over the same dimension.
    pub fn outer_step(&self, place: usize) -> Option<i64> {
        self.loops[..place].iter().rfind(|outer| outer.dim == self.loops[place].dim).map(|outer| outer.size)
    }

    pub fn insert(&mut self, place: usize, over: Factor) {
        self.loops.insert(place, over);
        self.places().filter(|own| **own >= place).for_each(|own| *own += 1);
    }

    pub fn remove(&mut self, place: usize) {
        self.loops.remove(place);
        self.places().filter(|own| **own > place).for_each(|own| *own -= 1);
    }

    fn places(&mut self) -> impl Iterator<Item = &mut usize> {
        let packs = self.own.packs.iter_mut().map(|pack| &mut pack.layer);
        packs.chain(self.producers.iter_mut().map(|producer| &mut producer.1)).chain([&mut self.fence])
    }
}
