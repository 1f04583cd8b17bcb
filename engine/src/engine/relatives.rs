//! What a kernel can take from the winners of others: the same at other sizes, and those with the same loops.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use lowering::{Config, Space, StageConfig};
use mdh::{Access, Affine, Combine, Function, Kernel, Node, Operand, Stage};
use tuner::Pins;
use tuning_db::{Likeness, Relative};

/// How far a neighbour's extents may be off, in octaves: each, and all together.
const FURTHEST_EXTENT: f64 = 1.0;
const FURTHEST_SHAPE: f64 = 3.0;
/// In octaves, what it is to be another kernel.
const OTHER_FAMILY: f64 = 8.0;
/// The lowering's name for the rank of a register tile, and how many ranks are searched for a winner's tile.
const RANKED_TILE: &str = "shape";
const RANKS: i64 = 24;
/// By how many octaves of unrolling a register tile may differ, and still be the winner's.
const SAME_TILE: f64 = 1.0;

/// A relative's winner, made over for another kernel or other sizes. It is a point of the space, and so legal.
pub(crate) struct Adapted {
    pub config: Config,
    pub pins: Pins,
    /// Whether the register tile that the winner's other decisions were tuned for is on offer here.
    pub keeps_tile: bool,
}

pub fn likeness(kernel: &Kernel, sizes: &[i64]) -> Likeness {
    let mut stages: Vec<_> = kernel.stages.iter().collect();
    let mut family = Digest::default();
    kernel.buffers.values().for_each(|buffer| (buffer.ty, discriminant(&buffer.role)).hash(&mut family));
    stages.iter().for_each(|stage| hash_stage(stage, &mut family));

    stages.sort_by_key(|stage| std::cmp::Reverse(stage.dimensions()));
    let mut kin = Digest::default();
    if let Some(deepest) = stages.first() {
        deepest.combine.iter().for_each(|combine| discriminant(combine).hash(&mut kin));
        let mut reads: Vec<_> = deepest.reads().map(moves).filter(|axes| !axes.is_empty()).collect();
        reads.sort();
        reads.dedup();
        reads.hash(&mut kin);
    }
    let extents = stages.iter().flat_map(|stage| stage.extents_at(sizes)).collect();
    Likeness { family: format!("{:016x}", family.finish()), kin: format!("{:016x}", kin.finish()), extents }
}

/// The nearest first. Of two that are as near, the older.
pub(crate) fn by_distance(own: &Likeness, threads: u32, mut relatives: Vec<Relative>) -> Vec<Relative> {
    let distance = |other: &Relative| {
        let strangeness = if other.likeness.family == own.family { 0.0 } else { OTHER_FAMILY };
        strangeness + octaves(threads.into(), other.threads.into()) + gaps(own, &other.likeness).sum::<f64>()
    };
    relatives.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    relatives
}

/// Whether its winner is likely enough to beat the default to be used unmeasured.
pub(crate) fn is_neighbour(own: &Likeness, threads: u32, other: &Relative) -> bool {
    (other.threads, &other.likeness.family) == (threads, &own.family)
        && gaps(own, &other.likeness).all(|gap| gap <= FURTHEST_EXTENT)
        && gaps(own, &other.likeness).sum::<f64>() <= FURTHEST_SHAPE
}

/// Replays the winner's pins, each as the nearest option. Register tiles are ranked anew for these sizes, so a pinned
/// rank is looked up again by its tile. `None` if the record cannot be read.
pub(crate) fn adapt(space: &Space, relative: &Relative) -> Option<Adapted> {
    let winner: Config = serde_json::from_str(&relative.winner.config).ok()?;
    let mut wishes: Pins = serde_json::from_str(&relative.winner.pins).ok()?;
    let replay = |wishes: &Pins| {
        let mut replay = Replay { wishes, pins: Pins::new() };
        let config = space.configure(&mut replay);
        (tile_distance(&winner, &config), config, replay.pins)
    };
    let mut best = replay(&wishes);
    let rankings: Vec<_> = wishes.keys().filter(|name| unstaged(name) == RANKED_TILE).cloned().collect();
    for name in &rankings {
        let mut trial = wishes.clone();
        for rank in 0..RANKS {
            if best.0 == 0.0 {
                break;
            }
            trial.insert(name.clone(), rank);
            let candidate = replay(&trial);
            if candidate.0 < best.0 {
                (best, wishes) = (candidate, trial.clone());
            }
        }
    }
    let (distance, config, pins) = best;
    Some(Adapted { config, pins, keeps_tile: wishes.is_empty() || distance <= SAME_TILE })
}

struct Replay<'a> {
    wishes: &'a Pins,
    pins: Pins,
}

impl lowering::Decide for Replay<'_> {
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64 {
        // Between a kernel of one stage and one of several, the stage's number is ignored.
        let across = || self.wishes.iter().find(|(other, _)| unstaged(name) == *other || name == unstaged(other));
        let wish = self.wishes.get(name).or_else(|| Some(across()?.1)).unwrap_or(&preferred);
        let chosen = options.iter().copied().min_by_key(|option| option.abs_diff(*wish)).unwrap_or(preferred);
        self.pins.extend((chosen != preferred).then(|| (name.to_owned(), chosen)));
        chosen
    }
}

/// Without a leading `stage 2 `.
fn unstaged(name: &str) -> &str {
    name.strip_prefix("stage ").and_then(|rest| rest.split_once(' ')).map_or(name, |(_, rest)| rest)
}

/// In octaves. Each stage of the winner is compared with the one that is most like it.
fn tile_distance(winner: &Config, config: &Config) -> f64 {
    let between = |a: &StageConfig, b: &StageConfig| {
        let unroll = |dim| b.registers.iter().find(|factor| factor.dim == dim).map_or(1, |factor| factor.size);
        let unrolling: f64 = a.registers.iter().map(|factor| octaves(factor.size, unroll(factor.dim))).sum();
        unrolling + if a.lanes == b.lanes && a.registers.len() == b.registers.len() { 0.0 } else { 4.0 * SAME_TILE }
    };
    winner.stages.iter().map(|a| config.stages.iter().map(|b| between(a, b)).fold(f64::INFINITY, f64::min)).sum()
}

fn gaps(a: &Likeness, b: &Likeness) -> impl Iterator<Item = f64> {
    a.extents.iter().zip(&b.extents).map(|(&a, &b)| octaves(a, b))
}

fn octaves(a: i64, b: i64) -> f64 {
    (a.max(1) as f64 / b.max(1) as f64).log2().abs()
}

/// All but extents, strides, offsets and the values of constants, which often are sizes.
fn hash_stage(stage: &Stage, digest: &mut Digest) {
    let hash_function = |function: &Function, digest: &mut Digest| {
        for (_, node, ty) in function.nodes() {
            (Some(node).filter(|node| !matches!(node, Node::Constant(_))), ty).hash(digest);
        }
    };
    hash_function(&stage.function, digest);
    stage.combine.iter().for_each(|combine| discriminant(combine).hash(digest));
    stage.combine.iter().filter_map(Combine::operator).for_each(|operator| hash_function(&operator.0, digest));
    for operand in &stage.operands {
        if let Operand::Index(index) = operand { Some(dimensions(index)) } else { None }.hash(digest);
    }
    for access in stage.reads().chain(stage.writes()) {
        (access.buffer, discriminant(&access.outside), moves(access)).hash(digest);
    }
}

/// For each axis, the dimensions that it moves with, unless it is indirect.
fn moves(access: &Access) -> Vec<Option<Vec<usize>>> {
    access.positions.iter().map(|position| position.affine().map(dimensions)).collect()
}

fn dimensions(affine: &Affine) -> Vec<usize> {
    (0..affine.steps.len()).filter(|&dim| !affine.steps[dim].is_zero()).collect()
}

/// FNV-1a: unlike the standard library's hasher, it will not change. A digest that changes or collides costs only speed.
struct Digest(u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use machine::Machine;
    use tuning_db::Winner;

    use super::*;

    fn product(function: &str, b: &str, [i, j, k]: [&str; 3]) -> Kernel {
        let text = format!(
            "fn f(a, b) = {function};
             P<T | I, J, K> := out_view(C: (i,j,k) -> (i,j)) o md_hom<I, J, K>(f, (++, ++, +))
                 o inp_view(A: (i,j,k) -> (i,k), B: (i,j,k) -> ({b}))"
        );
        let file = frontend::kernel::parse(&frontend::Source::new("p.mdh", &text)).unwrap();
        file.instantiate(&file.arguments([("T", "f32"), ("I", i), ("J", j), ("K", k)]).unwrap()).unwrap().kernel
    }

    #[test]
    fn a_family_ignores_sizes_and_kin_ignores_the_function_too() {
        let own = likeness(&product("a * b", "k,j", ["8", "9", "10"]), &[]);
        let shares = |function, b| {
            let other = likeness(&product(function, b, ["80", "9", "7"]), &[]);
            (other.family == own.family, other.kin == own.kin)
        };
        assert_eq!(own.extents, [8, 9, 10]);
        assert_eq!(shares("a * b", "2 * k + 1,j"), (true, true));
        assert_eq!(shares("a - b", "k,j"), (false, true));
        assert_eq!(shares("a * b", "j,k"), (false, false));
    }

    #[test]
    fn a_register_tile_is_found_again_under_another_rank() {
        let machine = Machine::host(1);
        let [tuned, other] = [["96", "128", "64"], ["100", "176", "64"]].map(|sizes| product("a * b", "k,j", sizes));
        let mut moved = 0;
        for rank in 1..8 {
            let wishes = Pins::from([(RANKED_TILE.to_owned(), rank)]);
            let config = lowering::configure(&tuned, &[], &machine, &mut Replay { wishes: &wishes, pins: Pins::new() });
            let (text, pins) = (serde_json::to_string(&config).unwrap(), serde_json::to_string(&wishes).unwrap());
            let winner = Winner { config: text, pins, best_s: Some(1.0), default_s: Some(2.0) };
            let relative = Relative { likeness: likeness(&tuned, &[]), threads: 1, description: String::new(), winner };
            assert_eq!(adapt(&Space::new(&tuned, &[], &machine), &relative).unwrap().config, config);

            let adapted = adapt(&Space::new(&other, &[], &machine), &relative).unwrap();
            lowering::check(&other, &adapted.config, &machine).unwrap();
            moved += usize::from(adapted.pins != wishes && tile_distance(&config, &adapted.config) == 0.0);
        }
        assert!(moved > 0);
    }
}
