//! The parameters of the lowering, as plain data that can be stored and replayed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Rewrite;

/// One entry for each stage of the kernel, after stages with several operators have been split.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub stages: Vec<StageConfig>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweeps: Vec<Sweep>,
    /// They change the kernel first, and so its stages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<Rewrite>,
    /// For an FPGA, in place of all the above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub circuit: Option<CircuitConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CircuitConfig {
    /// The points of its stream that each stage takes in a cycle.
    pub lanes: usize,
    /// The cycles in which a tree combines the lanes, unless it has fewer levels.
    pub tree_depth: u32,
    /// How much other logic may lie between two registers. A sum counts 2, and a product 4.
    pub logic_depth: u32,
}

impl CircuitConfig {
    pub const MOST_LANES: usize = 256;
    pub const NARROWEST: Self = Self { lanes: 1, tree_depth: 1, logic_depth: 4 };
}

/// Consecutive stages that walk their common rows together, a tile at a time. What passes between them stays in a cache.
/// The kernel decides which stages can, and which dimension of each counts as the rows. They have no tasks of their own.
/// On a GPU their blocks have equally many threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    pub last_stage: usize,
    pub tasks: i64,
    pub rows: i64,
    /// On a GPU, whether what passes between the stages lies in shared memory. Otherwise it lies in global memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares: bool,
}

/// The default is the plain loop nest: one thread, no tiles, no vectors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StageConfig {
    pub placement: Placement,
    /// Dimensions that are cut into this many parts. Each combination of parts is a task for a thread,
    /// or on a GPU for a block.
    pub tasks: Vec<Factor>,
    /// The cache layers, outermost first. Each lists its tile sizes in the order of its loops.
    pub layers: Vec<Vec<Factor>>,
    /// The register tile: how often each dimension is unrolled, in the order of the innermost loops.
    /// Dimensions left out follow, not unrolled. Loops that combine always go inside those that do not.
    pub registers: Vec<Factor>,
    /// The dimension that runs across the lanes of a vector, and their number.
    pub lanes: Option<Factor>,
    /// Over how many accumulators an unrolled reduction is spread, if its operator allows more than one.
    pub accumulators: usize,
    pub packs: Vec<Pack>,
    /// Whether terms are first compared with the best so far, and combined only if one is not beaten.
    /// It has an effect on a CPU, if the operator keeps the winner's whole tuple.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips: bool,
    /// Stored configurations may have this key. It has no effect.
    #[serde(skip_serializing)]
    pub narrows: Ignored,
    /// These three concern a CPU's caches. A GPU ignores them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prefetches: Vec<Prefetch>,
    /// Whether results that are written once go past the caches, where their address is aligned.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streams: bool,
    /// Whether each run of vectors first takes the few points that bring the first result to the start of a cache line.
    /// It has no effect on lanes that are combined, or that a pack depends on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub peels: bool,
    /// Whether each remainder of a register tile's rows gets code of its own, where their number is known only at run time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exact_edges: bool,
    /// Whether the producers in its tiles keep the rows that the next tile needs again, along the loop directly around them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub slides: bool,
    /// Needed on a GPU, and refused on a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// A parameter of a stage that is on or off, and legal either way. Its entry in [`SWITCHES`] is all that printing,
/// strategies and the random tests need.
pub(crate) struct Switch {
    /// In a printed configuration.
    pub word: &'static str,
    /// The rule of a strategy that turns it on.
    pub rule: &'static str,
    pub field: fn(&mut StageConfig) -> &mut bool,
}

pub(crate) const SWITCHES: &[Switch] = &[
    Switch { word: "skip", rule: "skipLosers", field: |config| &mut config.skips },
    Switch { word: "peel", rule: "peel", field: |config| &mut config.peels },
    Switch { word: "exact-edges", rule: "exactEdges", field: |config| &mut config.exact_edges },
    Switch { word: "slide", rule: "slide", field: |config| &mut config.slides },
    Switch { word: "stream", rule: "stream", field: |config| &mut config.streams },
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "bool")]
pub struct Ignored;

impl From<bool> for Ignored {
    fn from(_: bool) -> Self {
        Self
    }
}

/// A request for the cells that are `distance` points further along a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prefetch {
    /// `None` stands for the results.
    pub operand: Option<usize>,
    pub dim: usize,
    pub distance: i64,
}

/// The threads that share a task. Their register tiles lie side by side, and their packs in shared memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Block {
    /// How many there are along each dimension. Neighbours in a warp differ in the last.
    pub threads: Vec<Factor>,
    /// The tile of the combined dimensions that the packs hold at a time. Accumulators outlast it.
    pub depth: Vec<Factor>,
    /// Whether the next tile is fetched while the current one is in use.
    pub double_buffered: bool,
    /// In place of that: how many tiles shared memory holds, all but one of which are on their way as asynchronous copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<i64>,
    /// Whether each warp multiplies its register tiles on the tensor cores: see [`crate::schedule::Tensor`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tensor_cores: bool,
}

/// A positive number that belongs to a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Factor {
    pub dim: usize,
    pub size: i64,
}

/// Where the results of a stage are kept for the stages that read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Placement {
    #[default]
    Memory,
    /// Nowhere: each reader computes them again.
    Inline,
    /// Computed a tile at a time inside this many of the reader's layers, as for [`Pack::layer`].
    Tile { layer: usize },
}

/// A private copy of the part of an operand that a tile reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pack {
    pub operand: usize,
    /// How many layers lie outside the copy: 0 copies once a task, and one more than there are cache
    /// layers copies once a register tile. A copy always moves out of loops that do not change it.
    /// A block ignores this, and copies once for each tile of [`Block::depth`].
    pub layer: usize,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Layout {
    /// One register tile after another, in the order in which the loops read them.
    Panels,
    /// An array with these dimensions as its axes, and unused cells after each row.
    Array { axes: Vec<usize>, padding: i64 },
}

impl Factor {
    pub(crate) fn product(factors: &[Self]) -> i64 {
        factors.iter().map(|factor| factor.size).fold(1, i64::saturating_mul)
    }
}

impl Config {
    /// How far its results may lie outside what the kernel allows, in units in the last place of the largest one.
    pub fn tolerance(&self) -> f64 {
        let of = |rewrite: &Rewrite| match rewrite {
            Rewrite::Winograd(_) => 512.0,
            Rewrite::Carry(_) => 32.0,
            _ => 0.0,
        };
        self.rewrites.iter().map(of).fold(0.0, f64::max)
    }
}

impl StageConfig {
    pub(crate) fn switched_on(&self) -> impl Iterator<Item = &'static Switch> {
        let mut copy = self.clone();
        SWITCHES.iter().filter(move |switch| *(switch.field)(&mut copy))
    }

    pub(crate) fn unroll(&self, dim: usize) -> i64 {
        self.registers.iter().find(|factor| factor.dim == dim).map_or(1, |factor| factor.size)
    }

    pub(crate) fn width(&self, dim: usize) -> i64 {
        self.lanes.filter(|lanes| lanes.dim == dim).map_or(1, |lanes| lanes.size)
    }

    pub(crate) fn threads(&self, dim: usize) -> i64 {
        self.all_threads().iter().find(|factor| factor.dim == dim).map_or(1, |factor| factor.size)
    }

    /// The tile of a combined dimension that its shared copies hold.
    pub(crate) fn depth(&self, dim: usize) -> Option<i64> {
        self.block.iter().flat_map(|block| &block.depth).find(|tile| tile.dim == dim).map(|tile| tile.size)
    }

    pub(crate) fn uses_tensor_cores(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.tensor_cores)
    }

    pub(crate) fn all_threads(&self) -> &[Factor] {
        self.block.as_ref().map_or(&[], |block| &block.threads)
    }

    /// The points along `dim` of one register tile, or of those of all threads in a block.
    pub(crate) fn register_size(&self, dim: usize) -> i64 {
        self.unroll(dim) * self.width(dim) * self.threads(dim)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(CircuitConfig { lanes, tree_depth, logic_depth }) = self.circuit {
            return write!(f, "lanes({lanes}) tree-depth({tree_depth}) logic-depth({logic_depth})");
        }
        let sweeps = self.sweeps.iter().map(|Sweep { last_stage, tasks, rows, shares }| {
            format!(
                "sweep(up to stage {last_stage}, {tasks} tasks, {rows} rows{})",
                if *shares { ", shared" } else { "" }
            )
        });
        let rewrites = self.rewrites.iter().map(ToString::to_string);
        f.write_str(
            &rewrites.chain(self.stages.iter().map(ToString::to_string)).chain(sweeps).collect::<Vec<_>>().join(" | "),
        )
    }
}

impl fmt::Display for StageConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = |name: &str, factors: &[Factor]| {
            let list: Vec<_> = factors.iter().map(|factor| format!("d{}:{}", factor.dim, factor.size)).collect();
            format!("{name}({})", list.join(" "))
        };
        let mut words = Vec::new();
        match self.placement {
            Placement::Memory => {}
            Placement::Inline => return f.write_str("inline"),
            Placement::Tile { layer } => words.push(format!("within(layer {layer})")),
        }
        let tasks = if self.block.is_some() { "blocks" } else { "tasks" };
        words.extend((!self.tasks.is_empty()).then(|| group(tasks, &self.tasks)));
        words.extend(self.block.as_ref().map(|block| group("threads", &block.threads)));
        words.extend(self.layers.iter().map(|layer| group("tile", layer)));
        words.push(group("unroll", &self.registers));
        words.extend(self.lanes.map(|lanes| group("lanes", &[lanes])));
        words.extend((self.accumulators > 1).then(|| format!("accumulators({})", self.accumulators)));
        words.extend(self.packs.iter().map(|Pack { operand, layer, layout }| match self.block {
            Some(_) => format!("share(#{operand} {layout})"),
            None => format!("pack(#{operand} layer {layer} {layout})"),
        }));
        words.extend(self.prefetches.iter().map(|Prefetch { operand, dim, distance }| {
            format!("prefetch({} d{dim}+{distance})", operand.map_or("results".into(), |operand| format!("#{operand}")))
        }));
        words.extend(self.switched_on().map(|switch| switch.word.into()));
        if let Some(block) = &self.block {
            words.extend((!block.depth.is_empty()).then(|| group("depth", &block.depth)));
            words.extend(block.double_buffered.then(|| "double-buffered".into()));
            words.extend(block.pipeline.map(|tiles| format!("pipeline({tiles})")));
            words.extend(block.tensor_cores.then(|| "tensor-cores".into()));
        }
        f.write_str(&words.join(" "))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panels => f.write_str("panels"),
            Self::Array { axes, padding } => {
                let axes: Vec<_> = axes.iter().map(|dim| format!("d{dim}")).collect();
                write!(f, "array[{}]+{padding}", axes.join(" "))
            }
        }
    }
}
