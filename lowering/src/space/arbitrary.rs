//! Any legal configuration, however slow. It puts the lowering to the test where a search never goes.

use machine::{Gpu, Machine};
use mdh::Kernel;

use super::profile::Profile;
use super::{Decide, Decisions, Variants, gpu, grouped};
use crate::config::{Block, Config, Factor, Layout, Pack, Placement, Prefetch, SWITCHES, StageConfig, Sweep};

const MAX_LAYERS: usize = 3;
/// Keeps the code small enough to compile by the hundred.
const MAX_COPIES: i64 = 8;
const MAX_UNROLLED_DIMS: usize = 2;
/// Keeps simulated devices quick.
const MAX_THREADS: i64 = 96;

pub fn arbitrary_config(kernel: &Kernel, sizes: &[i64], machine: &Machine, decide: &mut dyn Decide) -> Config {
    let (rewrites, mut pipeline) = Variants::new(kernel, Vec::new(), sizes, machine).choose(decide);
    let count = pipeline.stages.len();
    let mut stages = vec![StageConfig::default(); count];
    for (stage, config) in stages.iter_mut().enumerate() {
        let can_fuse = pipeline.can_inline(stage) || pipeline.can_absorb(stage);
        if can_fuse && Decisions::new(decide, stage, count).number("inline", 0..3, 0) == 2 {
            pipeline.fuse(stage);
            config.placement = Placement::Inline;
        }
    }
    let (mut sweeps, mut is_swept) = (Vec::new(), vec![false; count]);
    for members in pipeline.sweeps().filter(|_| machine.gpu.is_none()) {
        let [_, .., last] = members[..] else { continue };
        let ask = &mut Decisions::new(decide, last.stage, count);
        if ask.number("sweep", 0..3, 0) > 0 {
            let (tasks, rows) =
                (ask.number("sweep tasks", [2, 3, 7], 1), ask.number("sweep rows", [2, 3, 8, 17, 64], 1));
            sweeps.push(Sweep { last_stage: last.stage, tasks, rows, shares: false });
            members.iter().for_each(|member| is_swept[member.stage] = true);
        }
    }
    let mut is_hosted = vec![false; count];
    for (stage, config) in
        stages.iter_mut().enumerate().rev().filter(|(_, config)| config.placement != Placement::Inline)
    {
        let (ask, profile) =
            (&mut Decisions::new(decide, stage, count), Profile::new(&pipeline, stage, sizes, machine));
        if let Some(grouping) = pipeline.stage(stage).grouping {
            *config = match &machine.gpu {
                Some(gpu) => gpu::groups::choose(&profile, gpu, None, ask),
                None => grouped::choose(&profile, grouping, ask),
            };
            config.tasks.retain(|_| !is_swept[stage]);
            continue;
        }
        let has_host = machine.gpu.is_none()
            && !is_swept[stage]
            && pipeline
                .host(stage)
                .is_some_and(|host| !is_swept[host.stage] && host.between.iter().all(|&it| is_hosted[it]));
        if has_host && ask.flag("in tiles of its reader", false) {
            is_hosted[stage] = true;
            config.placement = Placement::Tile { layer: ask.index("reader's layer", 0..=MAX_LAYERS + 1, 0) };
        } else if !is_swept[stage] {
            config.tasks = tasks(&profile, ask);
        }
        registers(&profile, ask, config);
        config.block = machine.gpu.map(|gpu| block(&profile, &gpu, config, ask));
        config.layers = layers(&profile, config, ask);
        config.packs = packs(&profile, ask, config.layers.len());
        if machine.gpu.is_none() {
            SWITCHES.iter().for_each(|switch| *(switch.field)(config) = ask.flag(switch.word, false));
            config.prefetches = prefetches(&profile, ask);
        }
        if let Some(gpu) = &machine.gpu {
            let wanted = std::mem::take(&mut config.packs);
            for pack in wanted {
                config.packs.push(pack);
                if !gpu::fits(&profile, gpu, config) {
                    config.packs.pop();
                }
            }
        }
    }
    Config { stages, sweeps, rewrites, circuit: None }
}

fn tasks(profile: &Profile, ask: &mut Decisions) -> Vec<Factor> {
    let mut tasks: Vec<Factor> = Vec::new();
    for dim in shuffled("tasks", profile.dims().filter(|&dim| profile.can_share(dim)).collect(), ask) {
        let is_second_combined = profile.combines(dim) && tasks.iter().any(|task| profile.combines(task.dim));
        if tasks.len() < 3 && !is_second_combined && ask.flag(&format!("share d{dim}"), false) {
            tasks.push(Factor { dim, size: ask.number(&format!("tasks d{dim}"), [3, 4, 7], 2) });
        }
    }
    tasks
}

fn block(profile: &Profile, gpu: &Gpu, config: &StageConfig, ask: &mut Decisions) -> Block {
    let mut threads: Vec<Factor> = Vec::new();
    let interleaves = profile.interleaves();
    for dim in shuffled("threads", profile.dims().filter(|&dim| profile.fits_registers(dim)).collect(), ask) {
        let is_second_combined = profile.combines(dim) && threads.iter().any(|other| profile.combines(other.dim));
        let room = gpu::most_threads(gpu).min(MAX_THREADS) / Factor::product(&threads);
        // Masked points cost as much as others, so they are kept to a few times the real ones.
        let room = room.min(2 * profile.extents[dim] / config.register_size(dim) + 1);
        let counts =
            [2, 3, 4, 7, 8, 32, 64].into_iter().filter(|&count| count <= room && (interleaves || !is_second_combined));
        threads.push(Factor { dim, size: ask.number(&format!("threads d{dim}"), counts, 1) });
    }
    let depth = |&dim: &usize| {
        let sizes = [2, 3, 4, 8, 13, 16, 64].into_iter().filter(|_| profile.fits_registers(dim));
        Factor { dim, size: ask.number(&format!("depth d{dim}"), sizes, 1) }
    };
    let depth = profile.combined().iter().map(depth).collect();
    let pipeline =
        Some(ask.number("pipeline", [2, 3].into_iter().filter(|_| gpu.has_tensor_cores), 0)).filter(|&it| it > 0);
    let double_buffered = pipeline.is_none() && ask.flag("double-buffered", false);
    Block { threads, depth, double_buffered, pipeline, tensor_cores: false }
}

fn registers(profile: &Profile, ask: &mut Decisions, config: &mut StageConfig) {
    let fitting: Vec<_> = profile.dims().filter(|&dim| profile.fits_registers(dim)).collect();
    if !fitting.is_empty() && ask.number("vectors", 0..4, 0) > 0 {
        // On a GPU each lane is a copy of the code.
        let widest = if profile.machine.gpu.is_some() { 4 } else { 16 };
        let dim = ask.index("lane dimension", fitting.iter().copied(), fitting[0]);
        config.lanes =
            Some(Factor { dim, size: ask.number("lanes", [4, 8, 16].into_iter().filter(|&width| width <= widest), 2) });
    }
    let mut order = shuffled("registers", profile.dims().collect(), ask);
    if profile.keeps_order() {
        order.sort_by_key(|&dim| profile.combines(dim).then_some(dim));
    }
    let mut counts = vec![1; profile.extents.len()];
    for dim in shuffled("unroll", fitting, ask).into_iter().take(MAX_UNROLLED_DIMS) {
        let room = MAX_COPIES / counts.iter().product::<i64>();
        counts[dim] = ask.number(&format!("unroll d{dim}"), 1..=room.min(5), 1);
    }
    config.registers = order.into_iter().map(|dim| Factor { dim, size: counts[dim] }).collect();
    config.accumulators = ask.index("accumulators", 1..=4, 1);
}

fn layers(profile: &Profile, config: &StageConfig, ask: &mut Decisions) -> Vec<Vec<Factor>> {
    let mut bounds = profile.extents.clone();
    // With an operator that keeps order, only the first of its dimensions that is not yet down to single points.
    let mut ordered = profile.combined().iter().copied().filter(|_| profile.keeps_order()).peekable();
    let layer = |layer: usize| {
        let mut loops = Vec::new();
        for dim in shuffled(&format!("layer {layer}"), profile.dims().collect(), ask) {
            let is_free = !(profile.keeps_order() && profile.combines(dim));
            if (is_free || ordered.peek() == Some(&dim)) && ask.flag(&format!("layer {layer} cuts d{dim}"), false) {
                let least = config.block.as_ref().map_or(1, |_| config.register_size(dim) / 2 + 1).min(bounds[dim]);
                let sizes = (1..=9).chain([12, 16, 17, 31, 32, 50, 64, 100, 256]);
                let sizes = sizes.filter(|size| (least..=bounds[dim]).contains(size));
                bounds[dim] = ask.number(&format!("layer {layer} tile d{dim}"), sizes, least);
                loops.push(Factor { dim, size: bounds[dim] });
                ordered.next_if(|&next| next == dim && bounds[dim] == 1);
            }
        }
        loops
    };
    let mut layers: Vec<_> = (0..MAX_LAYERS).map(layer).collect();
    layers.truncate(ask.index("layers", 0..=MAX_LAYERS, 0));
    layers
}

fn packs(profile: &Profile, ask: &mut Decisions, layers: usize) -> Vec<Pack> {
    let pack = |operand: usize| {
        // What an epilogue reads of its own stage is in registers.
        if profile.operands[operand].buffer.is_none() && profile.operands[operand].nearest_first.is_empty() {
            return None;
        }
        let name = format!("pack #{operand}");
        let layout = match ask.number(&name, 0..5, 0) {
            0..=2 => return None,
            3 if profile.machine.gpu.is_none() => Layout::Panels,
            _ => {
                let axes =
                    (0..profile.extents.len()).filter(|&dim| profile.operands[operand].moves_with(dim)).collect();
                Layout::Array {
                    axes: shuffled(&name, axes, ask),
                    padding: ask.number(&format!("{name} padding"), [1, 8], 0),
                }
            }
        };
        Some(Pack { operand, layer: ask.index(&format!("{name} layer"), 0..=layers + 1, 0), layout })
    };
    (0..profile.operands.len()).filter_map(pack).collect()
}

fn prefetches(profile: &Profile, ask: &mut Decisions) -> Vec<Prefetch> {
    let operand = (0..profile.operands.len()).map(Some).chain([None]).nth(ask.index("prefetch", 0..6, 0));
    let prefetch = |operand| Prefetch {
        operand,
        dim: ask.index("prefetch along", 0..profile.extents.len(), 0),
        distance: ask.number("prefetch distance", [1, 16, 1000], 0),
    };
    operand.filter(|_| !profile.extents.is_empty()).map(prefetch).into_iter().collect()
}

fn shuffled(name: &str, mut dims: Vec<usize>, ask: &mut Decisions) -> Vec<usize> {
    for place in 0..dims.len() {
        let chosen = ask.index(&format!("{name} order {place}"), place..dims.len(), place);
        dims.swap(place, chosen);
    }
    dims
}
