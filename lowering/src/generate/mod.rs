//! From a [`Schedule`] to the kernel IR.

mod access;
mod accumulate;
mod block;
mod cursor;
mod exchange;
mod groups;
mod limits;
mod loops;
mod math;
mod pack;
mod prefetch;
mod results;
mod scalar;
mod staging;
mod storage;
mod sweep;
mod together;
mod transpose;

use std::cell::RefCell;
use std::collections::HashMap;

use machine::Machine;
use mdh::{Grouping, Kernel, Size};

use self::cursor::{Cursor, Span};
use self::storage::Storage;
use crate::config::Config;
use crate::fold::Fold;
use crate::kir::{Builder, Program};
use crate::schedule::{Launch, Nest, Refusal, Schedule, Split};
use crate::{kir, schedule};

pub(crate) use self::exchange::exchange_bytes;
pub(crate) use self::prefetch::LINE_BYTES;
pub(crate) use self::transpose::PIECE_BYTES;

pub fn lower(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<Program, Refusal> {
    let schedule = schedule::schedule(kernel, config)?;
    limits::check_threads(&schedule, machine)?;
    let storage = RefCell::new(Storage::new(&schedule, machine.threads));
    let launches = (0..schedule.launches.len()).map(|n| generate_launch(n, &schedule, &storage, machine)).collect();
    let (memories, scratch_bytes) = storage.into_inner().finish();
    let program = Program {
        memories,
        size_arguments: kernel.size_arguments,
        scratch_bytes,
        workers: machine.threads,
        vector_bytes: machine.vector_bytes,
        has_short_indices: limits::has_short_indices(&schedule),
        launches,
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
    match machine.gpu {
        Some(_) => lower(kernel, config, machine).map(drop),
        None => check_schedule(kernel, config, machine),
    }
}

/// Generates the code of one nest.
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
}

fn generate_launch<'a>(
    launch: usize,
    schedule: &'a Schedule,
    storage: &RefCell<Storage>,
    machine: &Machine,
) -> kir::Launch {
    let b = Builder::new();
    let of = |nest: &'a Nest| {
        let (fold, origin) = (Fold::of(&nest.stage), vec![b.index(0); nest.stage.dimensions()]);
        Generator { b: &b, schedule, storage, machine, launch, nest, fold, origin, part: None }
    };
    let (tasks, threads) = match &schedule.launches[launch] {
        Launch::Single { splits, nest } => {
            of(nest).task(splits);
            (splits.iter().fold(Size::from(1), |tasks, split| tasks * &split.parts), nest.block_size() as usize)
        }
        Launch::Swept(swept) => {
            sweep::task(swept, swept.members.iter().map(|member| of(&member.nest)).collect());
            (swept.parts.clone(), 1)
        }
    };
    b.finish(tasks, threads)
}

impl Generator<'_> {
    /// At the start of the whole index space.
    fn cursor(&self) -> Cursor {
        let spans = self.nest.stage.extents.iter().map(|extent| Span::whole(self.b, extent));
        Cursor::new(self.b, spans.collect(), HashMap::new())
    }

    fn task(mut self, splits: &[Split]) {
        let (b, mut cursor, mut task) = (self.b, self.cursor(), self.b.task());
        for split in splits.iter().rev() {
            let parts = b.size(&split.parts);
            let number = b.rem(task, parts);
            task = b.div(task, parts);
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
        self.run(0, &cursor);
        if self.nest.streams {
            b.barrier();
        }
    }

    fn run(&self, first_step: usize, cursor: &Cursor) {
        match self.nest.stage.grouping {
            Some(Grouping::Keys(keys)) => self.scatter(keys, cursor),
            _ => self.steps(first_step, cursor),
        }
    }
}
