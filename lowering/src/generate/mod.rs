//! From a [`Schedule`] to the kernel IR.

mod access;
mod accumulate;
mod block;
mod borders;
mod cursor;
mod dictionaries;
mod exchange;
mod groups;
mod halves;
mod interior;
mod limits;
mod loops;
mod math;
mod pack;
mod prefetch;
mod produce;
mod results;
mod scalar;
mod sliding;
mod staging;
mod storage;
mod sweep;
mod tensor;
mod together;
mod transpose;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use machine::{Embedded, Machine};
use mdh::{Grouping, Kernel, Size};

use self::cursor::{Cursor, Span};
use self::storage::Storage;
use crate::algorithm::Rolled;
use crate::circuit::Circuit;
use crate::config::Config;
use crate::fold::Fold;
use crate::kir::{Builder, Program};
use crate::schedule::{Launch, Nest, Refusal, Schedule, Split, Step};
use crate::{kir, schedule};

pub(crate) use self::dictionaries::{PERMUTED, permuted_entries};
pub(crate) use self::exchange::exchange_bytes;
pub(crate) use self::interior::Interior;
pub(crate) use self::prefetch::LINE_BYTES;
pub use self::scalar::apply_to_scalars;
pub(crate) use self::scalar::apply_with_checks;
pub(crate) use self::transpose::PIECE_BYTES;

pub fn lower(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<Program, Refusal> {
    lower_variants(kernel, &[(Vec::new(), config.clone())], machine)
}

/// One program for several configurations, each with the greatest size arguments that it is to serve.
pub fn lower_variants(kernel: &Kernel, variants: &[(Vec<i64>, Config)], machine: &Machine) -> Result<Program, Refusal> {
    let storage = RefCell::new(Storage::new(kernel, machine.threads));
    let (mut launches, mut loops, mut served, mut has_short_indices) = (Vec::new(), Vec::new(), Vec::new(), true);
    for (sizes, config) in variants {
        let schedule = schedule::schedule(kernel, config)?;
        limits::check_threads(&schedule, machine)?;
        limits::check_blocks_agree(&schedule)?;
        storage.borrow_mut().start_over();
        let mut starts = vec![launches.len()];
        for number in 0..schedule.launches.len() {
            launches.extend(generate_launch(number, &schedule, &storage, machine));
            starts.push(launches.len());
        }
        let memory = |buffer| storage.borrow_mut().whole(buffer, &schedule.buffers[buffer]);
        loops.extend(schedule.loops.iter().map(|Rolled { stages, passes, carried, only_if, .. }| kir::Loop {
            launches: starts[stages.start]..starts[stages.end],
            passes: *passes,
            carried: carried.iter().map(|buffers| buffers.map(memory)).collect(),
            only_if: only_if.map(memory),
        }));
        served.push(kir::Variant { launches: starts[0]..launches.len(), sizes: sizes.clone() });
        has_short_indices &= limits::has_short_indices(&schedule);
    }
    let used = |prepares: bool| {
        let statements = launches.iter().filter(|it| it.prepares == prepares).flat_map(|it| it.body.walk());
        HashSet::<_>::from_iter(statements.filter_map(kir::Statement::memory))
    };
    let (prepared, mut needed) = (used(true), used(false));
    needed.extend(loops.iter().flat_map(|it| it.carried.iter().flatten().chain(&it.only_if)));
    let is_kept = |memory| machine.is_cpu() && prepared.contains(&memory) && needed.contains(&memory);
    let (memories, [scratch_bytes, kept_bytes]) = storage.into_inner().finish(is_kept);
    let program = Program {
        memories,
        size_arguments: kernel.size_arguments,
        scratch_bytes,
        kept_bytes,
        workers: machine.threads,
        vector_bytes: machine.vector_bytes,
        has_short_indices,
        launches,
        loops,
        variants: served,
    };
    limits::check_shared_memory(&program, machine)?;
    Ok(program)
}

/// As [`check`], but for what only generating the code shows.
pub(crate) fn check_schedule(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<(), Refusal> {
    limits::check_threads(&schedule::schedule(kernel, config)?, machine)
}

/// Whether [`lower`] would succeed.
pub fn check(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<(), Refusal> {
    match (machine.gpu, machine.embedded) {
        (Some(_), _) => lower(kernel, config, machine).map(drop),
        (_, Some(Embedded::Fpga(_))) => lower_circuit(kernel, config).map(drop),
        _ => check_schedule(kernel, config, machine),
    }
}

/// As [`lower`], for an FPGA.
pub fn lower_circuit(kernel: &Kernel, config: &Config) -> Result<Circuit, Refusal> {
    let own = config.circuit.ok_or_else(|| Refusal("it is not for an FPGA".into()))?;
    let any_fpga = Machine::of_embedded(Embedded::Fpga(machine::Part::default()));
    crate::admit(kernel, &any_fpga).and_then(|()| Circuit::new(kernel, own)).map_err(|why| Refusal(why.problem))
}

/// Its loops or its streams, for people.
pub fn explain(kernel: &Kernel, config: &Config) -> Result<String, Refusal> {
    match config.circuit {
        Some(_) => lower_circuit(kernel, config).map(|circuit| circuit.to_string()),
        None => schedule::schedule(kernel, config).map(|schedule| schedule.to_string()),
    }
}

/// Generates the code of one nest.
#[derive(Clone)]
struct Generator<'a> {
    b: &'a Builder,
    schedule: &'a Schedule,
    storage: &'a RefCell<Storage>,
    machine: &'a Machine,
    launch: usize,
    nest: &'a Nest,
    fold: Option<Fold>,
    /// Where each dimension starts when the nest is entered.
    origin: Vec<kir::Value>,
    /// The number of the part that the nest runs, if a combined dimension is shared among tasks.
    part: Option<kir::Value>,
    /// The splits of its launch, each with the number of the part that the task runs.
    shares: Vec<(&'a Split, kir::Value)>,
}

/// Those that prepare its copies, and then the launch itself.
fn generate_launch(
    launch: usize,
    schedule: &Schedule,
    storage: &RefCell<Storage>,
    machine: &Machine,
) -> Vec<kir::Launch> {
    let site = (launch, schedule, storage, machine);
    let nests = schedule.launches[launch].nests();
    let splits = if let Launch::Single { splits, .. } = &schedule.launches[launch] { &splits[..] } else { &[] };
    let tasks = |splits: &[Split]| splits.iter().map(|split| &split.parts).product::<Size>();
    let mut launches = Vec::new();
    for (nest, (place, step)) in nests.iter().flat_map(|&nest| nest.steps.iter().enumerate().map(move |it| (nest, it)))
    {
        if let Step::Pack { operand, layout } = step
            && nest.prepared.contains(operand)
        {
            let own =
                Vec::from_iter(splits.iter().filter(|it| nest.stage.operands[*operand].depends_on(it.dim)).cloned());
            let b = Builder::default();
            let mut generator = Generator::new(&b, site, nest);
            let cursor = generator.enter(&own);
            generator.fill(place, *operand, layout, &cursor);
            launches.push(kir::Launch { prepares: true, ..b.finish(tasks(&own), 1) });
        }
    }
    let b = Builder::default();
    let tasks = match &schedule.launches[launch] {
        Launch::Single { nest, .. } => {
            Generator::new(&b, site, nest).task(splits);
            tasks(splits)
        }
        Launch::Swept(swept) => {
            sweep::task(swept, nests.iter().map(|nest| Generator::new(&b, site, nest)).collect());
            swept.parts.clone()
        }
    };
    let threads = nests[0].block_size() as usize;
    launches.push(kir::Launch { prepares: schedule.prepared.contains(&launch), ..b.finish(tasks, threads) });
    launches
}

impl<'a> Generator<'a> {
    fn new(
        b: &'a Builder,
        (launch, schedule, storage, machine): (usize, &'a Schedule, &'a RefCell<Storage>, &'a Machine),
        nest: &'a Nest,
    ) -> Self {
        let (fold, origin) = (Fold::of(&nest.stage), vec![b.index(0); nest.stage.dimensions()]);
        Self { b, schedule, storage, machine, launch, nest, fold, origin, part: None, shares: Vec::new() }
    }

    /// At the start of the whole index space.
    fn cursor(&self) -> Cursor {
        let spans = self.nest.stage.extents.iter().map(|extent| Span::whole(self.b, extent));
        Cursor::new(self.b, spans.collect(), HashMap::new())
    }

    fn task(mut self, splits: &'a [Split]) {
        let cursor = self.enter(splits);
        self.run(0, &cursor);
        if self.nest.streams {
            self.b.barrier();
        }
    }

    /// At the start of the task's part of the index space.
    fn enter(&mut self, splits: &'a [Split]) -> Cursor {
        let (b, mut cursor, mut task) = (self.b, self.cursor(), self.b.task());
        for split in splits.iter().rev() {
            let parts = b.size(&split.parts);
            let number = b.rem(task, parts);
            task = b.div(task, parts);
            self.shares.push((split, number));
            cursor.spans[split.dim] = match self.nest.stage.grouping {
                Some(Grouping::Runs(starts)) if split.dim == 0 => self.fair_share(starts, number, parts),
                _ => cursor.spans[split.dim].tile(b, number, &split.chunk),
            };
            if let Some(dim) = split.numbered_by {
                cursor.spans[dim] = Span::single(b, number);
                self.part = Some(number);
            }
        }
        self.origin = cursor.spans.iter().map(|span| span.start).collect();
        cursor
    }

    fn run(&self, first_step: usize, cursor: &Cursor) {
        match self.nest.stage.grouping {
            Some(Grouping::Keys(keys)) => self.scatter(keys, cursor),
            Some(Grouping::Runs(_)) if self.nest.threads_along(0) > 1 => self.runs_in_block(cursor),
            _ => self.steps(first_step, cursor),
        }
    }
}
