//! The rounds of a [`Repeat`] as a loop, so that their code exists once and two buffers serve them all.

use std::ops::Range;

use mdh::{BufferId, Repeat};

use super::Rewritten;

/// Stages, or later launches, that run several times, or perhaps never.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rolled {
    pub stages: Range<usize>,
    pub rounds_a_pass: usize,
    pub passes: usize,
    /// What the stages read, what they write, and a spare. Each pass reads what the one before it wrote, and the last writes
    /// the second of these.
    pub carried: Vec<[BufferId; 3]>,
    /// An `si32` without axes. Unless it is 0, the stages write over the results of earlier ones.
    pub only_if: Option<BufferId>,
}

impl Rolled {
    /// Whether that stage seldom runs.
    pub fn is_fallback(loops: &[Self], stage: usize) -> bool {
        loops.iter().any(|rolled| rolled.only_if.is_some() && rolled.stages.contains(&stage))
    }

    /// For `more` stages that join the one with this number.
    pub fn make_room(&mut self, number: usize, more: usize) {
        for end in [&mut self.stages.start, &mut self.stages.end].into_iter().filter(|end| **end > number) {
            *end += more;
        }
    }
}

/// The rounds that fill no pass stay as they are, after the loop.
pub(super) fn roll(Rewritten { kernel, loops }: &mut Rewritten, rounds_a_pass: usize) -> Result<(), &'static str> {
    if kernel.repeats.is_empty() || rounds_a_pass == 0 {
        return Err("it needs a repeated call, and must come before all other rewrites");
    }
    let mut removed = 0;
    for repeat @ Repeat { first_stage, stages_a_round, carried } in &std::mem::take(&mut kernel.repeats) {
        let (passes, first) = (repeat.rounds() / rounds_a_pass, first_stage - removed);
        if passes < 2 {
            continue;
        }
        let (length, [spares, last]) =
            (stages_a_round * rounds_a_pass, [1, passes].map(|pass| &carried[pass * rounds_a_pass]));
        kernel.stages.drain(first + length..first + passes * length);
        removed += (passes - 1) * length;
        for stage in &mut kernel.stages[first..first + length] {
            *stage = stage.clone().with_accesses(&mut |access| {
                access.buffer =
                    spares.iter().position(|&spare| spare == access.buffer).map_or(access.buffer, |at| last[at]);
            });
        }
        let carried = (0..last.len()).map(|at| [carried[0][at], last[at], spares[at]]).collect();
        loops.push(Rolled { stages: first..first + length, rounds_a_pass, passes, carried, only_if: None });
    }
    Ok(())
}
