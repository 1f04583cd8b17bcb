//! In whose tiles a producer can be computed, and which part of it a tile needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mdh::{Affine, Combine, Size, Stage};

use super::{Demand, Pipeline};

/// The indices `position ..= position + spread` of a producer's dimension, which one point of its host needs.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub position: Affine,
    pub spread: i64,
    /// Whether it may reach outside the producer. Its ends then move to the nearest index inside.
    pub is_clipped: bool,
}

/// The stage through which all that reads a producer passes.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub stage: usize,
    /// For each of the producer's dimensions. `None` stands for all of it.
    pub windows: Vec<Option<Window>>,
    /// If there are several readers, the stages on the way. They must run in tiles too.
    pub between: Vec<usize>,
}

impl Host {
    /// Its dimensions that move the producer's tile.
    pub fn moving(&self) -> BTreeSet<usize> {
        self.windows.iter().flatten().flat_map(Window::steps).map(|(dim, _)| dim).collect()
    }

    /// The most that a tile of it with these extents needs of a producer with those.
    pub fn needed(&self, tile: &[Size], producer: &[Size]) -> Vec<Size> {
        let length =
            |(window, whole): (&Option<Window>, &Size)| window.as_ref().map_or(whole.clone(), |it| it.length(tile));
        self.windows.iter().zip(producer).map(length).collect()
    }
}

impl Pipeline {
    pub fn host(&self, producer: usize) -> Option<Host> {
        self.host_knowing(producer, &mut HashMap::new())
    }

    fn host_knowing(&self, producer: usize, known: &mut HashMap<usize, Option<Host>>) -> Option<Host> {
        if !known.contains_key(&producer) {
            let host = self.find_host(producer, known);
            known.insert(producer, host);
        }
        known[&producer].clone()
    }

    fn find_host(&self, producer: usize, known: &mut HashMap<usize, Option<Host>>) -> Option<Host> {
        let stage = self.stage(producer);
        let scans = stage.combine.iter().any(|combine| matches!(combine, Combine::Scan(_)));
        (self.has_tiles(producer) && !scans && stage.grouping.is_none()).then_some(())?;
        let (mut needs, mut between) = (BTreeMap::new(), Vec::new());
        for reader in self.readers(producer) {
            let demands = self.demands(producer, reader, true).filter(|_| self.stage(reader).grouping.is_none())?;
            needs.insert(reader, demands.iter().map(|demand| windows_of(stage, demand)).reduce(hulls)?);
        }
        // The earliest reader gives way to its own host, until one stage is left.
        loop {
            let (reader, windows) = needs.pop_first()?;
            if needs.is_empty() {
                return Some(Host { stage: reader, windows, between });
            }
            let outer = self.host_knowing(reader, known).filter(|_| !stage.can_fail())?;
            let [own, host] = [reader, outer.stage].map(|stage| self.stage(stage));
            let windows = Vec::from_iter(windows.iter().map(|it| it.as_ref()?.within(&outer.windows, own, host)));
            let merged = needs.remove(&outer.stage).into_iter().fold(windows, hulls);
            needs.insert(outer.stage, merged);
            between.push(reader);
        }
    }
}

fn windows_of(producer: &Stage, demand: &Demand) -> Vec<Option<Window>> {
    let window = |(dim, position): (usize, &Affine)| {
        let is_known =
            position.steps.iter().all(|step| step.constant().is_some()) && !producer.combine[dim].collapses();
        is_known.then(|| Window { position: position.clone(), spread: 0, is_clipped: demand.has_border })
    };
    demand.point.iter().enumerate().map(window).collect()
}

fn hulls(first: Vec<Option<Window>>, second: Vec<Option<Window>>) -> Vec<Option<Window>> {
    let hull = |(a, b): (Option<Window>, Option<Window>)| {
        let (a, b) = a.zip(b).filter(|(a, b)| a.position.steps == b.position.steps)?;
        let shift = (b.position.offset - &a.position.offset).constant()?;
        let (low, high) = (shift.min(0), a.spread.max(shift + b.spread));
        let position = Affine { offset: a.position.offset + low, steps: a.position.steps };
        Some(Window { position, spread: high - low, is_clipped: a.is_clipped || b.is_clipped })
    };
    first.into_iter().zip(second).map(hull).collect()
}

impl Window {
    /// The most indices that a tile of the host with these extents needs.
    pub fn length(&self, tile: &[Size]) -> Size {
        self.steps().fold((1 + self.spread).into(), |length, (dim, step)| length + (tile[dim].clone() - 1) * step.abs())
    }

    /// Whether neighbouring tiles of the host may need some of the same indices.
    pub fn has_halo(&self) -> bool {
        self.spread > 0 || self.steps().count() > 1
    }

    /// The host's dimensions that move it.
    pub fn steps(&self) -> impl Iterator<Item = (usize, i64)> {
        let steps = self.position.steps.iter().enumerate();
        steps.filter_map(|(dim, step)| Some((dim, step.constant().filter(|&step| step != 0)?)))
    }

    /// For one point of `host`, which needs the `outer` windows of the `reader` that this one belongs to.
    fn within(&self, outer: &[Option<Self>], reader: &Stage, host: &Stage) -> Option<Self> {
        let n = host.dimensions();
        let mut window = Self { position: Affine::constant(n, &self.position.offset), ..self.clone() };
        for (dim, step) in self.steps() {
            let extent = &reader.extents[dim];
            let whole =
                || Some(Self { position: Affine::constant(n, 0), spread: extent.constant()? - 1, is_clipped: false });
            let Self { mut position, spread, is_clipped } = outer[dim].clone().or_else(whole)?;
            // One that misses the reader altogether is clipped to an index outside itself.
            let last = Affine { offset: position.offset.clone() + spread, ..position.clone() };
            (!is_clipped || last.is_surely_below(&host.extents, &(extent.clone() + spread))).then_some(())?;
            position = if step > 0 { position } else { last };
            window.position = window.position.plus(&step.into(), &position);
            window.spread += step.abs() * spread;
            window.is_clipped |= is_clipped;
        }
        Some(window)
    }
}
