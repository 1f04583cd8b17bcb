//! The rules that change one stage.

use elevate::{Arguments, Word};
use mdh::{Combine, Stage};

use super::nest::Nest;
use super::term::State;
use super::{Outcome, Rules, index};
use crate::config::{Block, Factor, Layout, Pack, Prefetch};
use crate::counting::{div_ceil, rounded_up};
use crate::refusal::{Refusal, ensure};

/// More than any useful nest has. It ends `repeat(split(2))`.
const MAX_LOOPS: usize = 48;
const MAX_STEP: i64 = 1 << 40;
const TILES: [i64; 18] = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024];
const UNROLLINGS: [i64; 10] = [1, 2, 3, 4, 5, 6, 8, 12, 14, 16];

/// A rule at work on a copy of one stage's nest.
pub(super) struct Edit<'a, 'c> {
    pub rules: &'a Rules<'a>,
    pub state: &'a State,
    pub number: usize,
    pub nest: Nest,
    pub place: usize,
    pub arguments: &'a mut Arguments<'c>,
}

impl<'a> Edit<'a, '_> {
    fn stage(&self) -> &'a Stage {
        self.state.pipeline.stage(self.number)
    }

    fn dim(&self) -> usize {
        self.nest.loops[self.place].dim
    }

    fn combines(&self, place: usize) -> bool {
        self.stage().combine[self.nest.loops[place].dim] != Combine::Concat
    }

    /// At most.
    fn iterations(&self, place: usize) -> i64 {
        let Factor { dim, size } = self.nest.loops[place];
        let extent = self.stage().extents[dim].evaluate(self.rules.sizes).max(1);
        div_ceil(self.nest.outer_step(place).map_or(extent, |outer| outer.min(extent)), size)
    }

    fn size(&mut self, position: usize, options: &[i64], preferred: i64) -> Outcome<i64> {
        let size = self.arguments.tunable(position, options, preferred)?;
        ensure((1..=MAX_STEP).contains(&size), format_args!("{size} is not from 1 to 2^40"))?;
        Ok(size)
    }

    fn optional_size(&mut self, options: &[i64], preferred: i64) -> Outcome<Option<i64>> {
        (self.arguments.count() > 0).then(|| self.size(0, options, preferred)).transpose()
    }

    fn tile_size(&mut self, position: usize, place: usize) -> Outcome<i64> {
        let useful =
            TILES.iter().position(|&size| size >= self.iterations(place)).map_or(&TILES[..], |last| &TILES[..=last]);
        self.size(position, useful, useful[useful.len() - 1].min(32))
    }

    pub fn split(&mut self) -> Outcome {
        let size = self.tile_size(0, self.place)?;
        self.cut(self.place, size, self.place + 1)
    }

    pub fn tile(&mut self) -> Outcome {
        let count = self.arguments.count();
        let sizes = (0..count)
            .map(|at| self.tile_size(at, (self.place + at).min(self.nest.loops.len() - 1)))
            .collect::<Outcome<Vec<_>>>()?;
        let dims: Vec<_> = self.next_loops(count)?.iter().map(|over| over.dim).collect();
        ensure((0..count).all(|at| !dims[..at].contains(&dims[at])), "two of these loops run over one dimension")?;
        (0..count).try_for_each(|at| self.cut(self.place + at, sizes[at], self.place + count + at))
    }

    /// The loop at `place` takes `size` of its steps at a time, and a new one at `inner` takes them singly.
    fn cut(&mut self, place: usize, size: i64, inner: usize) -> Outcome {
        ensure(self.nest.loops.len() < MAX_LOOPS, format_args!("a stage may have at most {MAX_LOOPS} loops"))?;
        let over = self.nest.loops[place];
        self.widen(place, size)?;
        self.nest.insert(inner, over);
        Ok(())
    }

    fn widen(&mut self, place: usize, factor: i64) -> Outcome {
        let step = &mut self.nest.loops[place].size;
        *step = step.saturating_mul(factor);
        Ok(ensure(*step <= MAX_STEP, "its step would pass 2^40")?)
    }

    fn next_loops(&self, count: usize) -> Outcome<&[Factor]> {
        let rest = &self.nest.loops[self.place..];
        ensure(count <= rest.len(), format_args!("it needs {count} loops from here on, and there are {}", rest.len()))?;
        Ok(&rest[..count])
    }

    pub fn reorder(&mut self) -> Outcome {
        let order = (0..self.arguments.count()).map(|at| self.arguments.number(at)).collect::<Result<Vec<_>, _>>()?;
        let (count, old) = (order.len(), self.next_loops(order.len())?.to_vec());
        let is_complete = (1..=count as i64).all(|number| order.contains(&number));
        ensure(is_complete, format_args!("it must name each of 1 to {count} once"))?;
        for (at, &number) in order.iter().enumerate() {
            let over = old[number as usize - 1];
            if let Some(inner) =
                order[..at].iter().find(|&&other| other > number && old[other as usize - 1].dim == over.dim)
            {
                let why = format!("loop {inner} walks the tiles of loop {number}, so it must stay inside it");
                return Err(Refusal(why).into());
            }
            self.nest.loops[self.place + at] = over;
        }
        Ok(())
    }

    /// Several iterations become one, in the register tile.
    fn jam(&mut self, place: usize, factor: i64) -> Outcome {
        let name = self.name(self.nest.loops[place].dim);
        ensure(self.nest.is_last(place), format_args!("another loop over {name} lies inside loop {}", place + 1))?;
        self.widen(place, factor)
    }

    pub fn unroll(&mut self) -> Outcome {
        match self.optional_size(&UNROLLINGS, 4)? {
            Some(factor) => self.unroll_by(self.place, factor),
            None => self.unroll_whole(self.place),
        }
    }

    fn unroll_by(&mut self, place: usize, factor: i64) -> Outcome {
        self.jam(place, factor)?;
        let (dim, own) = (self.nest.loops[place].dim, &mut self.nest.own);
        let size = own.unroll(dim) * factor;
        own.registers.retain(|other| other.dim != dim);
        own.registers.push(Factor { dim, size });
        Ok(())
    }

    /// The loop outside takes its place, even if its step was no whole number of these.
    fn unroll_whole(&mut self, place: usize) -> Outcome {
        self.unroll_by(place, self.iterations(place))?;
        let over = self.nest.loops[place];
        self.nest.loops[..place]
            .iter_mut()
            .rfind(|outer| outer.dim == over.dim)
            .into_iter()
            .for_each(|outer| outer.size = over.size);
        self.nest.remove(place);
        Ok(())
    }

    pub fn vectorize(&mut self) -> Outcome {
        let (dim, width) = (self.dim(), self.rules.vector_width());
        let options = Vec::from_iter([width / 2, width, 2 * width].into_iter().filter(|&lanes| lanes > 0));
        let size = self.optional_size(&options, width)?.unwrap_or(width.min(rounded_up(self.iterations(self.place))));
        if let Some(other) = self.nest.own.lanes.replace(Factor { dim, size }) {
            return Err(Refusal(format!("the lanes already run along {}", self.name(other.dim))).into());
        }
        self.jam(self.place, size)
    }

    pub fn parallel(&mut self) -> Outcome {
        ensure(self.nest.own.block.is_none(), "it is for a CPU; a GPU has `blocks` and `threads`")?;
        let cores = self.rules.machine.threads as i64;
        let tasks = self.optional_size(&[1, 2, 4, 16].map(|each| each * cores), cores)?;
        self.share_out(tasks.unwrap_or(cores))
    }

    pub fn blocks(&mut self) -> Outcome {
        self.block()?;
        let units = self.rules.machine.threads as i64;
        let tasks = self.optional_size(&[1, 2, 4, 8, 16].map(|each| each * units), 4 * units)?;
        self.share_out(tasks.unwrap_or(0))
    }

    fn share_out(&mut self, size: i64) -> Outcome {
        let (dim, name) = (self.dim(), self.name(self.dim()));
        let is_outermost = self.nest.outer_step(self.place).is_none();
        ensure(is_outermost, format_args!("only the outermost loop over {name} can be shared out"))?;
        ensure(self.nest.own.tasks.iter().all(|tasks| tasks.dim != dim), format_args!("{name} is already shared out"))?;
        self.nest.own.tasks.push(Factor { dim, size });
        Ok(())
    }

    fn block(&mut self) -> Outcome<&mut Block> {
        self.nest.own.block.as_mut().ok_or_else(|| Refusal("it is for a GPU".into()).into())
    }

    pub fn threads(&mut self) -> Outcome {
        let (dim, size) = (self.dim(), self.optional_size(&[2, 4, 8, 16, 32, 64, 128, 256], 8)?);
        let size = size.unwrap_or(self.iterations(self.place));
        self.block()?.threads.push(Factor { dim, size });
        self.jam(self.place, size)
    }

    pub fn shared_depth(&mut self) -> Outcome {
        let (dim, size) = (self.dim(), self.size(0, &[4, 8, 16, 32, 64], 16)?);
        self.block().map(|block| block.depth.push(Factor { dim, size }))
    }

    pub fn double_buffer(&mut self) -> Outcome {
        self.block().map(|block| block.double_buffered = true)
    }

    pub fn pipeline(&mut self) -> Outcome {
        let tiles = self.size(0, &[2, 3, 4], 3)?;
        self.block().map(|block| block.pipeline = Some(tiles))
    }

    pub fn tensor_cores(&mut self) -> Outcome {
        self.block().map(|block| block.tensor_cores = true)
    }

    pub fn pack(&mut self) -> Outcome {
        ensure(self.nest.own.block.is_none(), "it is for a CPU; a GPU has `share`")?;
        let operand = self.operand()?;
        let layout = if self.arguments.count() == 1 { Layout::Panels } else { self.array(operand)? };
        self.nest.own.packs.push(Pack { operand, layer: self.place, layout });
        Ok(())
    }

    pub fn share(&mut self) -> Outcome {
        let operand = self.operand()?;
        let layout = self.array(operand)?;
        self.nest.own.packs.push(Pack { operand, layer: 0, layout });
        self.block().map(drop)
    }

    /// From the arguments after the first: a padding, then dimensions.
    fn array(&mut self, operand: usize) -> Outcome<Layout> {
        let padding = if self.arguments.count() > 1 { self.arguments.tunable(1, &[0, 1, 4, 8], 0)? } else { 0 };
        let mut axes =
            (2..self.arguments.count()).map(|at| index(self.arguments.number(at)?)).collect::<Outcome<Vec<_>>>()?;
        if axes.is_empty() {
            axes.extend((0..self.stage().dimensions()).filter(|&dim| self.stage().operands[operand].depends_on(dim)));
        }
        Ok(Layout::Array { axes, padding })
    }

    /// The first argument: its number, or the name of the buffer that it alone reads.
    fn operand(&mut self) -> Outcome<usize> {
        let (operands, buffers) = (&self.stage().operands, &self.state.pipeline.buffers);
        let name = |number: usize| operands[number].access().map_or("an index", |access| &buffers[access.buffer].name);
        let word = self.arguments.word(0)?;
        let is_meant = |&number: &usize| word == Word::Number(number as i64) || word == Word::Name(name(number).into());
        let found: Vec<_> = (0..operands.len()).filter(is_meant).collect();
        let all = Vec::from_iter((0..operands.len()).map(|number| format!("{number} is {}", name(number))));
        ensure(found.len() == 1, format_args!("it must name one operand, of which {}", all.join(", ")))?;
        Ok(found[0])
    }

    pub fn prefetch(&mut self) -> Outcome {
        let operand = (self.arguments.word(0)? != Word::Name("results".into())).then(|| self.operand()).transpose()?;
        let (dim, distance) = (self.dim(), self.arguments.tunable(1, &[1, 2, 4, 8, 16, 32, 64, 128, 256], 16)?);
        self.nest.own.prefetches.push(Prefetch { operand, dim, distance });
        Ok(())
    }

    pub fn accumulate_in(&mut self) -> Outcome {
        let memory = self.arguments.word(0)?;
        ensure(self.combines(self.place), "this loop combines nothing")?;
        if memory == Word::Name("memory".into()) {
            self.nest.fence = self.nest.fence.max(self.place + 1);
            return Ok(());
        }
        ensure(memory == Word::Name("registers".into()), "the memories are `registers` and `memory`")?;
        for place in (self.place..self.nest.loops.len()).rev() {
            if !self.combines(place) {
                self.unroll_whole(place)?;
            }
        }
        let is_plain = (self.place..self.nest.loops.len()).all(|place| self.nest.is_last(place));
        ensure(is_plain, "another loop over a combined dimension lies inside it; go to the inner one")?;
        let is_clear = self.nest.attachments().chain([self.nest.fence]).all(|place| place <= self.place);
        Ok(ensure(is_clear, "a copy or a producer lies inside it")?)
    }

    pub fn accumulators(&mut self) -> Outcome {
        self.size(0, &[1, 2, 4, 8], 4).map(|count| self.nest.own.accumulators = count as usize)
    }

    fn name(&self, dim: usize) -> String {
        crate::schedule::index_name(&self.state.pipeline.indices[self.number], dim)
    }

    pub fn produce(&mut self) -> Outcome {
        let producer = self.state.stage_given(self.arguments)?;
        let is_there = self.state.nests.get(producer).is_some_and(Option::is_some);
        let is_for_it = is_there && self.state.pipeline.host(producer).is_some_and(|host| host.stage == self.number);
        ensure(
            is_for_it,
            format_args!("stage {producer} is no producer that only this stage reads, a tile at a time"),
        )?;
        self.nest.producers.retain(|other| other.0 != producer);
        self.nest.producers.push((producer, self.place));
        Ok(())
    }
}
