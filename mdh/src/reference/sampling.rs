//! Computing only some cells of a large kernel: those most likely to be wrong, and then any.

use std::collections::HashSet;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::interpreter::{Interpreter, Plan, Stopped};
use super::{Expected, interpreter};
use crate::{Cells, Combine, Kernel, Role};

/// For each stage that writes an output.
const MOST_CELLS: usize = 384;
/// Shared by those stages. The first cell of each is computed whatever it costs.
const MOST_POINTS: u64 = 6 << 20;

/// Computes some cells of each output, corners and edges first. `keep_going` is asked before each cell,
/// and every few thousand points within one. Once it says no, the cells finished so far are returned,
/// or `None` if there are none.
///
/// [`Expected::failure`] covers only the points that these cells needed.
pub fn sample(
    kernel: &Kernel,
    sizes: &[i64],
    inputs: &[Cells],
    seed: u64,
    keep_going: &mut dyn FnMut() -> bool,
) -> Option<Expected> {
    let plans = interpreter::plan(kernel, sizes);
    let interpreter = Interpreter::new(kernel, &plans, inputs, keep_going);
    let mut sampler = Sampler { kernel, plans: &plans, interpreter, expected: Expected::new(kernel), cells: 0 };
    let was_stopped = sampler.run(sizes, &mut SmallRng::seed_from_u64(seed)).is_err();
    sampler.expected.set_failures(sampler.interpreter.failures());
    (sampler.cells > 0 || !was_stopped).then_some(sampler.expected)
}

struct Sampler<'a> {
    kernel: &'a Kernel,
    plans: &'a [Plan<'a>],
    interpreter: Interpreter<'a>,
    expected: Expected,
    cells: usize,
}

impl Sampler<'_> {
    fn run(&mut self, sizes: &[i64], random: &mut SmallRng) -> Result<(), Stopped> {
        let Self { kernel, plans, .. } = *self;
        let mut finals = Vec::new();
        for (number, stage) in kernel.stages.iter().enumerate().filter(|(_, stage)| stage.points(sizes) > 0) {
            let is_read = |buffer| kernel.stages.iter().any(|reader| reader.reads().any(|read| read.buffer == buffer));
            // Cell by cell, the readers of a scan would take quadratic time.
            if stage.combine.iter().any(|c| matches!(c, Combine::Scan(_))) && stage.writes().any(|w| is_read(w.buffer))
            {
                self.interpreter.run_stage(number, sizes)?;
            }
            if stage.writes().any(|write| kernel.buffers[write.buffer].role == Role::Output) {
                finals.push(number);
            }
        }
        let allowance = MOST_POINTS / finals.len().max(1) as u64;
        let (mut spent, mut seen) = (vec![0; plans.len()], HashSet::new());
        for turn in 0..MOST_CELLS {
            for &stage in &finals {
                let plan = &plans[stage];
                let point = choose(turn, &plan.result_extents(), random);
                if (turn == 0 || spent[stage] + plan.cost(&point) <= allowance) && seen.insert((stage, point.clone())) {
                    let before = self.interpreter.points();
                    self.compute(stage, &point)?;
                    // The first cell is not held against the cheap ones that follow it in a scan.
                    let points = self.interpreter.points() - before;
                    spent[stage] += if turn == 0 { points.min(allowance / 2) } else { points };
                }
            }
        }
        Ok(())
    }

    fn compute(&mut self, stage: usize, point: &[i64]) -> Result<(), Stopped> {
        self.interpreter.keep_going()?;
        for (value, output) in self.interpreter.results_at(stage, point)?.zip(&self.plans[stage].outputs) {
            let Some((buffer, address)) = output else { continue };
            if let Some(output) = self.kernel.outputs().position(|(id, _)| id == *buffer) {
                self.expected.insert(output, address.at(point) as usize, value, self.kernel.buffers[*buffer].ty);
            }
        }
        self.cells += 1;
        Ok(())
    }
}

/// The last point, the first, other corners, points near edges and at likely borders of tiles, then any.
fn choose(turn: usize, extents: &[i64], random: &mut SmallRng) -> Vec<i64> {
    let index = |&extent: &i64| {
        let last = extent - 1;
        let kind = match turn {
            0 | 1 => turn,
            2..16 => random.random_range(0..2),
            _ if turn < MOST_CELLS / 2 => random.random_range(0..5),
            _ => 4,
        };
        match kind {
            0 => last,
            1 => 0,
            2 => last - random.random_range(0..extent.min(64)),
            3 => ((1 << random.random_range(0..=extent.ilog2())) - random.random_range(0..2)).min(last),
            _ => random.random_range(0..extent),
        }
    };
    extents.iter().map(index).collect()
}
