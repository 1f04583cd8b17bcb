//! A configuration as the strategy that leads to it.

use mdh::Kernel;

use super::nest::Nest;
use super::term::State;
use crate::config::{Config, Factor, Layout, Pack, Prefetch, Sweep};
use crate::schedule::Refusal;

/// From the plain loop nest, it gives the very same code.
pub fn strategy_of(kernel: &Kernel, config: &Config) -> Result<String, Refusal> {
    let state = State::of(kernel, config)?;
    let mut steps: Vec<_> = state.rewrites.iter().map(ToString::to_string).collect();
    steps.extend(
        (0..state.nests.len()).filter(|&stage| state.nests[stage].is_none()).map(|stage| format!("fuse({stage})")),
    );
    steps.extend(state.sweeps.iter().map(|Sweep { last_stage, tasks, rows, shares }| {
        format!("sweep({last_stage}, {tasks}, {rows}{})", if *shares { ", shared" } else { "" })
    }));
    // Readers come first, since their tiles bound the extents of their producers, and since they may have to be in tiles too.
    for stage in state.stages().rev() {
        for host in state.stages() {
            let places = state.nest(host).producers.iter().filter(|&&(producer, _)| producer == stage);
            steps
                .extend(places.map(|&(_, place)| format!("stage({host}, {})", at(place, format!("produce({stage})")))));
        }
        let own = of_nest(state.nest(stage), state.pipeline.stage(stage).dimensions());
        match state.stages().count() {
            1 => steps.extend(own),
            _ if own.is_empty() => {}
            _ => steps.push(format!("stage({stage},\n    {})", own.join(" ;\n    "))),
        }
    }
    Ok(if steps.is_empty() { "id".into() } else { steps.join(" ;\n") })
}

fn at(place: usize, rule: String) -> String {
    if place == 0 { rule } else { format!("at({}, {rule})", place + 1) }
}

fn of_nest(Nest { loops, own, .. }: &Nest, dimensions: usize) -> Vec<String> {
    let cut = if own.block.is_some() { "blocks" } else { "parallel" };
    let mut steps: Vec<_> = own.tasks.iter().map(|Factor { dim, size }| at(*dim, format!("{cut}({size})"))).collect();
    // Each dimension is split in its place while its steps are still 1, and all loops then move at once.
    let mut by_dimension: Vec<_> = (0..loops.len()).collect();
    by_dimension.sort_by_key(|&place| loops[place].dim);
    let last = |dim: usize| loops.iter().rposition(|over| over.dim == dim).expect("each dimension has a loop");
    for (now, &place) in by_dimension.iter().enumerate().filter(|&(_, &place)| place != last(loops[place].dim)) {
        steps.push(at(now, format!("split({})", loops[place].size)));
    }
    if !by_dimension.is_sorted() {
        let order = (0..loops.len()).filter_map(|place| by_dimension.iter().position(|&own| own == place));
        steps.push(format!("reorder({})", list(order.map(|now| now + 1))));
    }
    let mut mark = |rule: &str, Factor { dim, size }: Factor| steps.push(at(last(dim), format!("{rule}({size})")));
    own.lanes.into_iter().for_each(|lanes| mark("vectorize", lanes));
    (0..dimensions)
        .map(|dim| Factor { dim, size: own.unroll(dim) })
        .filter(|it| it.size > 1)
        .for_each(|it| mark("unroll", it));
    own.all_threads().iter().filter(|threads| threads.size > 1).for_each(|&threads| mark("threads", threads));
    own.block.iter().flat_map(|block| &block.depth).for_each(|&depth| mark("sharedDepth", depth));
    steps.extend((own.accumulators > 1).then(|| format!("accumulators({})", own.accumulators)));
    for Pack { operand, layer, layout } in &own.packs {
        let rule = if own.block.is_some() { "share" } else { "pack" };
        steps.push(at(
            *layer,
            match layout {
                Layout::Panels => format!("{rule}({operand})"),
                Layout::Array { axes, padding } => {
                    format!("{rule}({})", list([*operand, *padding as usize].into_iter().chain(axes.iter().copied())))
                }
            },
        ));
    }
    for Prefetch { operand, dim, distance } in &own.prefetches {
        steps.push(at(
            last(*dim),
            format!("prefetch({}, {distance})", operand.map_or("results".into(), |it| it.to_string())),
        ));
    }
    let is_double = own.block.as_ref().is_some_and(|block| block.double_buffered);
    steps.extend(is_double.then(|| "doubleBuffer".into()));
    steps.extend(own.block.as_ref().and_then(|block| block.pipeline).map(|tiles| format!("pipeline({tiles})")));
    steps.extend(own.uses_tensor_cores().then(|| "tensorCores".into()));
    steps.extend(own.switched_on().map(|switch| switch.rule.into()));
    steps
}

fn list(numbers: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(numbers.map(|number| number.to_string())).join(", ")
}
