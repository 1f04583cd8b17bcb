//! From a [`Schedule`] to the kernel IR.

mod access;
mod accumulate;
mod block;
mod bytes;
mod cursor;
mod exchange;
mod limits;
mod loops;
mod math;
mod pack;
mod prefetch;
mod results;
mod scalar;
mod staging;
mod storage;
mod together;
mod transpose;

use std::cell::RefCell;
use std::collections::HashMap;

use mdh::{Kernel, Size};

use self::cursor::{Cursor, Span};
pub(crate) use self::exchange::exchange_bytes;
pub(crate) use self::prefetch::LINE_BYTES;
use self::storage::Storage;
pub(crate) use self::transpose::PIECE_BYTES;
use crate::config::Config;
use crate::fold::Fold;
use crate::kir::{self, Builder, Program};
use crate::machine::Machine;
use crate::schedule::{self, Launch, Nest, Refusal, Schedule};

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

/// Whether [`lower`] would succeed.
pub fn check(kernel: &Kernel, config: &Config, machine: &Machine) -> Result<(), Refusal> {
    match machine.gpu {
        Some(_) => lower(kernel, config, machine).map(drop),
        None => limits::check_threads(&schedule::schedule(kernel, config)?, machine),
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

fn generate_launch(launch: usize, schedule: &Schedule, storage: &RefCell<Storage>, machine: &Machine) -> kir::Launch {
    let b = Builder::new();
    let Launch { splits, nest } = &schedule.launches[launch];
    let mut spans: Vec<_> = nest.stage.extents.iter().map(|extent| Span::whole(&b, extent)).collect();
    let (mut task, mut part) = (b.task(), None);
    for split in splits.iter().rev() {
        let parts = b.size(&split.parts);
        let number = b.rem(task, parts);
        task = b.div(task, parts);
        spans[split.dim] = spans[split.dim].tile(&b, number, &split.chunk);
        if let Some(dim) = split.numbered_by {
            spans[dim] = Span { start: number, ..Span::whole(&b, &1.into()) };
            part = Some(number);
        }
    }
    let origin = spans.iter().map(|span| span.start).collect();
    let fold = Fold::of(&nest.stage);
    let generator = Generator { b: &b, schedule, storage, machine, launch, nest, fold, origin, part };
    generator.steps(0, &Cursor::new(&b, spans, HashMap::new()));
    if nest.streams {
        b.barrier();
    }
    let tasks = splits.iter().fold(Size::from(1), |tasks, split| tasks * &split.parts);
    b.finish(tasks, nest.block_size() as usize)
}
