//! Rewrites of what a kernel computes in which stages, which no schedule can express.

mod carrying;
pub(crate) mod dot;
mod fission;
mod narrowing;
mod padding;
mod rolling;
mod separation;
mod winograd;

use std::collections::HashSet;
use std::fmt;

use machine::Machine;
use mdh::{Access, BinaryOp, Buffer, BufferId, Combine, Fallback, Kernel, Role, ScalarType, Size, Stage};
use serde::{Deserialize, Serialize};

pub(crate) use self::rolling::Rolled;
use crate::collapse::collapse;
use crate::refusal::{Refusal, ensure};

pub(crate) const MAX_REWRITES: usize = 256;
const MAX_TEMPORARY_CELLS: i64 = 1 << 30;
/// Comparing each member with each label takes seconds beyond this.
const MAX_COMPARED: u64 = 1 << 31;

/// Most make several stages of the kernel's stage with that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rewrite {
    Fission(usize),
    Separate(usize),
    /// See [`mdh::Scatter`].
    Scatter(usize),
    /// What has a border is copied together with it, and then read without a guard.
    Pad(usize),
    /// The factors of a sum of products are packed into words, two or four in each: see [`machine::Dot`].
    Pairs(usize),
    Quads(usize),
    /// A correlation takes fewer multiplications, and rounds more.
    Winograd(usize),
    /// A maximum is carried along with the sums that it weights, a block at a time.
    Carry(usize),
    /// Each [`mdh::Repeat`] becomes a loop, one pass of which has this many rounds.
    Roll(usize),
    /// Integers get the narrowest types that their ranges allow.
    Narrow,
}

/// A kernel whose stages run once each, but for those of its loops.
#[derive(Clone)]
pub(crate) struct Rewritten {
    pub kernel: Kernel,
    pub loops: Vec<Rolled>,
}

/// A kind of rewrite that the tuner takes or leaves, for all the stages that it suits.
pub(crate) struct Offer {
    pub name: &'static str,
    pub rewrites: Vec<Rewrite>,
    pub pays: bool,
    /// Whether the kernel would take too long without.
    pub is_needed: bool,
}

type MakeOffer = fn(&Rewritten, &[i64], &Machine) -> Offer;

/// In the order in which they are made.
pub(crate) const OFFERS: [MakeOffer; 6] = [
    |from, _, machine| {
        let is_possible = machine.gpu.is_none() && from.loops.is_empty();
        from.offer("carry", |number, _| {
            (is_possible && carrying::suits(&from.kernel, number)).then_some((Rewrite::Carry(number), false))
        })
    },
    |from, _, machine| {
        let is_possible = |number| machine.gpu.is_none() && !from.is_in_loop(number);
        from.offer("winograd", |number, stage| {
            (is_possible(number) && winograd::suits(stage)).then_some((Rewrite::Winograd(number), false))
        })
    },
    |from, sizes, machine| {
        let offer = from.offer("scatter", |number, stage| {
            let scatters = collapsed(&from.kernel, stage).as_scatter().is_some();
            scatters.then(|| (Rewrite::Scatter(number), scattering_pays(&from.kernel, stage, sizes, machine)))
        });
        let is_long =
            |it: &Rewrite| matches!(*it, Rewrite::Scatter(it) if from.kernel.stages[it].points(sizes) > MAX_COMPARED);
        Offer { is_needed: offer.pays && offer.rewrites.iter().any(is_long), ..offer }
    },
    |from, sizes, machine| from.offer("dot products", |number, _| dot::offer(&from.kernel, number, sizes, machine)),
    |from, _, machine| {
        from.offer("pad", |number, stage| {
            Some((Rewrite::Pad(number), padding::pays(&from.kernel, stage).filter(|_| machine.gpu.is_none())?))
        })
    },
    |from, _, machine| {
        let narrowed = narrowing::narrowed(from).filter(|_| machine.gpu.is_none());
        let pays = narrowed.as_ref().is_some_and(|narrowed| narrowing::pays(&from.kernel, narrowed));
        Offer { name: "narrow", rewrites: Vec::from_iter(narrowed.map(|_| Rewrite::Narrow)), pays, is_needed: false }
    },
];

impl Rewritten {
    pub fn new(kernel: &Kernel, rewrites: &[Rewrite]) -> Result<Self, Refusal> {
        ensure(rewrites.len() <= MAX_REWRITES, format_args!("a kernel may be rewritten at most {MAX_REWRITES} times"))?;
        let mut this = Self { kernel: kernel.clone(), loops: Vec::new() };
        rewrites.iter().try_for_each(|&rewrite| this.apply(rewrite))?;
        Ok(this)
    }

    fn apply(&mut self, rewrite: Rewrite) -> Result<(), Refusal> {
        use Rewrite::{Carry, Fission, Narrow, Pad, Pairs, Quads, Roll, Scatter, Separate, Winograd};
        let number = match rewrite {
            Roll(rounds) => return rolling::roll(self, rounds).map_err(|why| Refusal(why.into())),
            Carry(number) => {
                ensure(self.loops.is_empty(), "it must come before `roll` and `winograd`")?;
                self.kernel.repeats.clear();
                return carrying::carry(&mut self.kernel, number).map_err(|why| Refusal(why.into()));
            }
            Narrow => {
                self.kernel = narrowing::narrowed(self).ok_or(Refusal("no integers have a narrower range".into()))?;
                self.kernel.repeats.clear();
                return Ok(());
            }
            Fission(number) | Separate(number) | Scatter(number) | Pad(number) | Pairs(number) | Quads(number)
            | Winograd(number) => number,
        };
        let (is_in_loop, mut fault, kernel) = (self.is_in_loop(number), None, &mut self.kernel);
        let stage = kernel.stages.get(number).cloned().ok_or_else(|| Refusal(format!("it has no stage {number}")))?;
        let parts = match rewrite {
            _ if stage.grouping.is_some() => Err("it runs over groups"),
            Fission(_) => fission::split(kernel, &stage).map(Vec::from),
            Separate(_) => separation::split(kernel, &stage).map(Vec::from),
            Winograd(_) if is_in_loop => Err("it is in a loop"),
            Winograd(_) => winograd::split(kernel, &stage).map(|(stages, flag)| {
                fault = Some(flag);
                stages
            }),
            Pad(_) => padding::split(kernel, &stage),
            Pairs(_) => dot::split(kernel, &stage, 2).map(Vec::from),
            Quads(_) => dot::split(kernel, &stage, 4).map(Vec::from),
            _ => (collapsed(kernel, &stage).as_scatter())
                .map(|scatter| scatter.stages(&mut kernel.buffers, Fallback::Compare))
                .ok_or("it is no sum, minimum or maximum of the terms whose value equals a label"),
        };
        let parts = parts.map_err(|why| Refusal(why.into()))?;
        self.loops.iter_mut().for_each(|rolled| rolled.make_room(number, parts.len() - 1));
        if fault.is_some() {
            let plain = number + parts.len() - 2;
            self.loops.push(Rolled {
                stages: plain..plain + 1,
                rounds_a_pass: 1,
                passes: 1,
                carried: Vec::new(),
                only_if: fault,
            });
            self.loops.sort_by_key(|rolled| rolled.stages.start);
        }
        kernel.stages.splice(number..=number, parts);
        kernel.repeats.clear();
        Ok(())
    }

    fn is_in_loop(&self, stage: usize) -> bool {
        self.loops.iter().any(|rolled| rolled.stages.contains(&stage))
    }

    /// From the last stage, so that the others keep their numbers.
    fn offer(&self, name: &'static str, of: impl Fn(usize, &Stage) -> Option<(Rewrite, bool)>) -> Offer {
        let stages = self
            .kernel
            .stages
            .iter()
            .enumerate()
            .rev()
            .filter(|&(number, stage)| stage.grouping.is_none() && !Rolled::is_fallback(&self.loops, number));
        let all = Vec::from_iter(stages.filter_map(|(number, stage)| of(number, stage)).take(MAX_REWRITES / 8));
        let pays = all.iter().any(|&(_, pays)| pays);
        Offer { name, rewrites: all.into_iter().map(|(rewrite, _)| rewrite).collect(), pays, is_needed: false }
    }

    /// What passes into a loop, or from one pass to the next, stays whole and as it is.
    pub fn pinned(&self) -> HashSet<BufferId> {
        let mut pinned = HashSet::new();
        for Rolled { stages, carried, only_if, .. } in &self.loops {
            let body = &self.kernel.stages[stages.clone()];
            let is_own = |buffer| body.iter().flat_map(Stage::writes).any(|write| write.buffer == buffer);
            pinned.extend(body.iter().flat_map(Stage::reads).map(|read| read.buffer).filter(|&buffer| !is_own(buffer)));
            pinned.extend(carried.iter().flatten().chain(only_if));
            pinned.extend(body.iter().flat_map(Stage::writes).map(|write| write.buffer).filter(|_| only_if.is_some()));
        }
        pinned
    }
}

fn is_sum(combine: &Combine) -> bool {
    matches!(combine, Combine::Reduce(operator) if operator.simple_operation(0) == Some(BinaryOp::Add))
}

/// A cell for each index of `dims`.
fn temporary(kernel: &mut Kernel, ty: ScalarType, extents: &[Size], dims: &[usize]) -> Result<Access, &'static str> {
    let shape: Vec<_> = dims.iter().map(|&dim| extents[dim].clone()).collect();
    if shape.iter().filter_map(Size::constant).fold(1, i64::saturating_mul) > MAX_TEMPORARY_CELLS {
        return Err("what would pass between its parts has more than 2^30 cells");
    }
    let buffer =
        kernel.buffers.push(Buffer::dense(format!("pass{}", kernel.buffers.len()), ty, shape, Role::Temporary));
    Ok(Access::of_dims(buffer, extents.len(), dims))
}

/// The stage with its contiguous dimensions joined, so that the pixels of an image count as one run of members.
pub(crate) fn collapsed(kernel: &Kernel, stage: &Stage) -> Stage {
    let mut stage = stage.clone();
    if stage.grouping.is_none()
        && HashSet::<_>::from_iter(stage.combine.iter().filter_map(Combine::operator)).len() == 1
    {
        collapse(&mut stage, &kernel.buffers, None);
    }
    stage
}

/// A member takes about as long to scatter as to compare with two vectors of labels.
fn scattering_pays(kernel: &Kernel, stage: &Stage, sizes: &[i64], machine: &Machine) -> bool {
    let lanes = (machine.vector_bytes / 4) as i64;
    collapsed(kernel, stage)
        .as_scatter()
        .is_some_and(|scatter| scatter.labels() * scatter.width().min(lanes) > 2 * lanes && scatter.is_long(sizes))
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fission(stage) => write!(f, "fission({stage})"),
            Self::Separate(stage) => write!(f, "separate({stage})"),
            Self::Scatter(stage) => write!(f, "scatter({stage})"),
            Self::Pad(stage) => write!(f, "pad({stage})"),
            Self::Pairs(stage) => write!(f, "pairs({stage})"),
            Self::Quads(stage) => write!(f, "quads({stage})"),
            Self::Winograd(stage) => write!(f, "winograd({stage})"),
            Self::Carry(stage) => write!(f, "carry({stage})"),
            Self::Roll(rounds) => write!(f, "roll({rounds})"),
            Self::Narrow => f.write_str("narrow"),
        }
    }
}
