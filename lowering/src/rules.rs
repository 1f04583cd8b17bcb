//! The rules and predicates of strategies. They start from the plain loop nest, and end in a [`Config`].
//!
//! After each rule the whole is scheduled, so a strategy can reach only what the lowering takes for legal.

mod loops;
mod nest;
mod print;
mod term;

use std::cell::RefCell;
use std::ops::RangeInclusive;

use elevate::{Arguments, Domain, Failure, Fit, Signature, Word};
use machine::Machine;
use mdh::{Buffers, Combine, Kernel, Stage};

use self::loops::Edit;
use self::term::State;
use crate::algorithm::{Rewrite, Rewritten};
use crate::config::{Config, Placement, SWITCHES, StageConfig, Sweep, Switch};
use crate::refusal::{Refusal, ensure};
use crate::{Space, generate};

pub use self::print::strategy_of;
pub use self::term::Term;

/// For one kernel at some sizes on one machine. It remembers what the cost model has ranked.
pub struct Rules<'a> {
    kernel: &'a Kernel,
    sizes: &'a [i64],
    machine: &'a Machine,
    spaces: RefCell<Vec<(Vec<Rewrite>, Space<'a>)>>,
}

/// Why a rule gives no result.
enum Objection {
    Illegal(String),
    Failed(Failure),
}

type Outcome<T = ()> = Result<T, Objection>;

#[derive(Clone, Copy)]
enum Rule {
    Predicate(fn(&Rules, &Term, &mut Arguments) -> Outcome<bool>),
    OnKernel(fn(&Rules, &State, &mut Arguments) -> Outcome<State>),
    /// At a loop or at the body.
    OnStage(fn(&mut Edit) -> Outcome),
    OnLoop(fn(&mut Edit) -> Outcome),
    Switch(&'static Switch),
}

const MANY: usize = usize::MAX;

const RULES: &[(&str, RangeInclusive<usize>, Rule)] = &[
    ("isLoop", 0..=0, Rule::Predicate(|_, term, _| Ok(term.current().is_some()))),
    ("isMap", 0..=0, Rule::Predicate(|_, term, _| Ok(matches!(combine_at(term), Some(Combine::Concat))))),
    ("isReduce", 0..=0, Rule::Predicate(|_, term, _| Ok(matches!(combine_at(term), Some(Combine::Reduce(_)))))),
    ("isScan", 0..=0, Rule::Predicate(|_, term, _| Ok(matches!(combine_at(term), Some(Combine::Scan(_)))))),
    ("isBody", 0..=0, Rule::Predicate(|_, term, _| Ok(term.focus.is_some() && term.current().is_none()))),
    (
        "isDimension",
        1..=1,
        Rule::Predicate(|_, term, given| {
            let dim = term.current().map(|(_, over)| over.dim);
            Ok(match given.word(0)? {
                Word::Name(name) => {
                    term.focus.zip(dim).and_then(|((it, _), dim)| term.state.pipeline.indices[it].get(dim))
                        == Some(&name)
                }
                _ => Some(given.number(0)?) == dim.map(|dim| dim as i64),
            })
        }),
    ),
    (
        "isStage",
        1..=1,
        Rule::Predicate(|_, term, given| Ok(Some(term.state.stage_given(given)?) == term.focus.map(|(it, _)| it))),
    ),
    ("isKernel", 1..=1, Rule::Predicate(|rules, _, given| Ok(rules.is_called(&given.word(0)?)))),
    ("onGpu", 0..=0, Rule::Predicate(|rules, _, _| Ok(rules.machine.gpu.is_some()))),
    ("split", 1..=1, Rule::OnLoop(|edit| edit.split())),
    ("tile", 1..=MANY, Rule::OnLoop(|edit| edit.tile())),
    ("reorder", 1..=MANY, Rule::OnLoop(|edit| edit.reorder())),
    ("unroll", 0..=1, Rule::OnLoop(|edit| edit.unroll())),
    ("vectorize", 0..=1, Rule::OnLoop(|edit| edit.vectorize())),
    ("parallel", 0..=1, Rule::OnLoop(|edit| edit.parallel())),
    ("accumulateIn", 1..=1, Rule::OnLoop(|edit| edit.accumulate_in())),
    ("prefetch", 2..=2, Rule::OnLoop(|edit| edit.prefetch())),
    ("blocks", 0..=1, Rule::OnLoop(|edit| edit.blocks())),
    ("threads", 0..=1, Rule::OnLoop(|edit| edit.threads())),
    ("sharedDepth", 1..=1, Rule::OnLoop(|edit| edit.shared_depth())),
    ("pack", 1..=MANY, Rule::OnStage(|edit| edit.pack())),
    ("share", 1..=MANY, Rule::OnStage(|edit| edit.share())),
    ("produce", 1..=1, Rule::OnStage(|edit| edit.produce())),
    ("accumulators", 1..=1, Rule::OnStage(|edit| edit.accumulators())),
    ("doubleBuffer", 0..=0, Rule::OnStage(|edit| edit.double_buffer())),
    ("pipeline", 1..=1, Rule::OnStage(|edit| edit.pipeline())),
    ("tensorCores", 0..=0, Rule::OnStage(|edit| edit.tensor_cores())),
    ("separate", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Separate))),
    ("fission", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Fission))),
    ("scatter", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Scatter))),
    ("pad", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Pad))),
    ("winograd", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Winograd))),
    ("carry", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Carry))),
    ("pairs", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Pairs))),
    ("quads", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Quads))),
    (
        "roll",
        1..=1,
        Rule::OnKernel(|rules, state, given| {
            rules.rewritten(state, Rewrite::Roll(index(given.tunable(0, &[1, 2, 4, 8], 4)?)?))
        }),
    ),
    ("narrow", 0..=0, Rule::OnKernel(|rules, state, _| rules.rewritten(state, Rewrite::Narrow))),
    ("fuse", 0..=1, Rule::OnKernel(|rules, state, given| rules.fuse(state, given))),
    ("sweep", 3..=4, Rule::OnKernel(|rules, state, given| rules.sweep(state, given))),
    ("auto", 0..=0, Rule::OnKernel(|rules, state, given| rules.auto(state, given))),
];

fn rules() -> impl Iterator<Item = (&'static str, RangeInclusive<usize>, Rule)> {
    RULES.iter().cloned().chain(SWITCHES.iter().map(|switch| (switch.rule, 0..=0, Rule::Switch(switch))))
}

pub fn signatures() -> impl Iterator<Item = Signature> {
    rules().map(|(name, arguments, _)| (name.into(), arguments))
}

impl<'a> Rules<'a> {
    pub fn new(kernel: &'a Kernel, sizes: &'a [i64], machine: &'a Machine) -> Self {
        Self { kernel, sizes, machine, spaces: RefCell::default() }
    }

    /// The plain loop nest of each stage: one thread, no tiles, no vectors.
    pub fn start(&self) -> Term {
        Term::whole(State::plain(self.kernel, Vec::new(), self.machine.gpu.is_some()).expect("nothing is rewritten"))
    }

    /// It fails where only the whole shows a fault, as with a device's shared memory.
    pub fn finish(&self, term: &Term) -> Result<Config, Refusal> {
        let config = term.state.config(self.sizes);
        generate::check(self.kernel, &config, self.machine).map(|()| config)
    }

    fn vector_width(&self) -> i64 {
        let widest = self
            .kernel
            .buffers
            .values()
            .filter(|buffer| !buffer.shape.is_empty())
            .map(|buffer| buffer.ty.bytes())
            .max();
        (self.machine.vector_bytes / widest.unwrap_or(8)) as i64
    }

    /// By its name without its place in a script, or by six or more digits of its key.
    fn is_called(&self, word: &Word) -> bool {
        let Word::Name(name) = word else { return false };
        self.kernel.name.split(" at ").next() == Some(name) || name.len() >= 6 && self.kernel.key().starts_with(name)
    }

    /// At the stage that is given, else at the first where it applies.
    fn rewrite(&self, state: &State, given: &mut Arguments, of: fn(usize) -> Rewrite) -> Outcome<State> {
        let at = |stage| self.rewritten(state, of(stage));
        if given.count() > 0 {
            let stages = Rewritten::new(self.kernel, &state.rewrites)?.kernel;
            return at(stage_among(stages.stages.iter().map(Some), &stages.buffers, given)?);
        }
        at(0).or_else(|objection| (1..state.nests.len()).find_map(|stage| at(stage).ok()).ok_or(objection))
    }

    fn rewritten(&self, state: &State, rewrite: Rewrite) -> Outcome<State> {
        ensure(state.is_untouched(), "it must come before `fuse` and all rules on loops")?;
        Ok(State::plain(self.kernel, [&state.rewrites[..], &[rewrite]].concat(), self.machine.gpu.is_some())?)
    }

    fn fuse(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        ensure(state.is_unscheduled(), "it must come before all rules on loops")?;
        let wanted = (given.count() > 0).then(|| state.stage_given(given)).transpose()?;
        let stage = state.stages().find(|&stage| match wanted {
            Some(wanted) => wanted == stage && (state.pipeline.can_inline(stage) || state.pipeline.can_absorb(stage)),
            None => state.pipeline.can_inline(stage),
        });
        ensure(
            stage.is_some(),
            "it needs a map whose results only later stages read, or the name of a reduction that only a map reads",
        )?;
        let mut config = state.config(self.sizes);
        // A reader may get other dimensions, so nothing but the placements is kept.
        for (number, own) in config.stages.iter_mut().enumerate() {
            let placement = if Some(number) == stage { Placement::Inline } else { own.placement };
            *own = StageConfig { placement, ..StageConfig::default() };
        }
        let mut fused = State::of(self.kernel, &config)?;
        for (nest, stage) in fused.nests.iter_mut().zip(&fused.pipeline.stages) {
            *nest = stage.as_ref().map(|stage| nest::Nest::plain(stage, self.machine.gpu.is_some()));
        }
        Ok(fused)
    }

    fn sweep(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        let (last_stage, cores, mut state) = (state.stage_given(given)?, self.machine.threads as i64, state.clone());
        let tasks = given.tunable(1, &[1, 4, 16].map(|each| each * cores), cores)?;
        let shares = given.count() > 3;
        ensure(!shares || given.word(3)? == Word::Name("shared".into()), "its fourth argument can only be `shared`")?;
        state.sweeps.push(Sweep {
            shares,
            last_stage,
            tasks,
            rows: given.tunable(2, &[4, 12, 24, 48, 96, 192, 384, 1536], 48)?,
        });
        Ok(state)
    }

    /// The cost model's choice. Each of its decisions is a hole.
    fn auto(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        ensure(state.is_untouched(), "it decides all, so it must come before `fuse` and all rules on loops")?;
        let mut spaces = self.spaces.borrow_mut();
        if spaces.iter().all(|(rewrites, _)| *rewrites != state.rewrites) {
            let space = Space::after(self.kernel, state.rewrites.clone(), self.sizes, self.machine);
            spaces.push((state.rewrites.clone(), space));
        }
        let (_, space) = spaces.iter().find(|(rewrites, _)| *rewrites == state.rewrites).expect("it was added");
        let config = space.configure(&mut |name: &str, options: &[i64], preferred| {
            Some(given.choose(name, options, preferred)).filter(|chosen| options.contains(chosen)).unwrap_or(preferred)
        });
        Ok(State::of(self.kernel, &config)?)
    }

    fn edit(
        &self,
        term: &Term,
        (number, place): (usize, usize),
        arguments: &mut Arguments,
        rule: impl FnOnce(&mut Edit) -> Outcome,
    ) -> Outcome<Term> {
        let (kernel, sizes, machine) = (self.kernel, self.sizes, self.machine);
        let (rules, state) = (Rules::new(kernel, sizes, machine), &*term.state);
        let mut edit = Edit { rules: &rules, state, number, nest: state.nest(number).clone(), place, arguments };
        rule(&mut edit)?;
        let mut changed = state.clone();
        changed.nests[number] = Some(edit.nest);
        Ok(Term { state: changed.into(), focus: term.focus })
    }
}

impl Domain for &Rules<'_> {
    type Term = Term;

    fn apply(&self, name: &str, arguments: &mut Arguments<'_>, term: &Term) -> Result<Option<Term>, Failure> {
        let Some((_, wanted, rule)) = rules().find(|(own, ..)| *own == name) else {
            return Err(arguments.invalid(format!("`{name}` is no rule on loops or kernels")));
        };
        if !wanted.contains(&arguments.count()) {
            return Err(arguments.invalid(format!("`{name}` needs arguments")));
        }
        let outcome = match (rule, term.focus) {
            (Rule::Predicate(holds), _) => match holds(self, term, arguments) {
                Ok(true) => return Ok(None),
                Ok(false) => return Err(arguments.refusal(Fit::Unwanted, format!("does not hold at {term}"))),
                Err(objection) => Err(objection),
            },
            (Rule::OnKernel(rule), _) if term.is_whole() => rule(self, &term.state, arguments).map(Term::whole),
            (Rule::OnStage(rule), Some(focus)) => self.edit(term, focus, arguments, rule),
            (Rule::Switch(switch), Some(focus)) => {
                self.edit(term, focus, arguments, |edit| switch_on((switch.field)(&mut edit.nest.own)))
            }
            (Rule::OnLoop(rule), Some(focus)) if term.current().is_some() => self.edit(term, focus, arguments, rule),
            (Rule::OnKernel(_), _) => {
                return Err(arguments.refusal(Fit::OtherTerm, format!("is for the whole kernel, and is at {term}")));
            }
            _ => return Err(arguments.refusal(Fit::OtherTerm, format!("is for a loop, and is at {term}"))),
        };
        let checked = |term: Term| {
            Ok(generate::check_schedule(self.kernel, &term.state.config(self.sizes), self.machine)
                .map(|()| Some(term))?)
        };
        outcome.and_then(checked).map_err(|objection| match objection {
            Objection::Illegal(why) => arguments.refusal(Fit::Illegal, format!("is refused at {term}: {why}")),
            Objection::Failed(failure) => failure,
        })
    }

    fn constant(&self, name: &str) -> Option<i64> {
        match name {
            "vectorWidth" => Some(self.vector_width()),
            "vectorRegisters" => Some(self.machine.vector_registers as i64),
            "cores" => Some(self.machine.threads as i64),
            _ => None,
        }
    }
}

impl From<Failure> for Objection {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Refusal> for Objection {
    fn from(Refusal(why): Refusal) -> Self {
        Self::Illegal(why)
    }
}

fn index(number: i64) -> Outcome<usize> {
    usize::try_from(number).map_err(|_| Objection::Illegal(format!("{number} is negative")))
}

/// The first argument: the number of a stage, or the name of a buffer that it writes.
fn stage_among<'a>(
    mut stages: impl DoubleEndedIterator<Item = Option<&'a Stage>> + ExactSizeIterator,
    buffers: &Buffers,
    given: &mut Arguments,
) -> Outcome<usize> {
    let Word::Name(name) = given.word(0)? else { return index(given.number(0)?) };
    let found =
        stages.rposition(|stage| stage.iter().flat_map(|it| it.writes()).any(|it| buffers[it.buffer].name == name));
    found.ok_or_else(|| Objection::Illegal(format!("no stage writes `{name}`")))
}

impl State {
    fn stage_given(&self, given: &mut Arguments) -> Outcome<usize> {
        stage_among(self.pipeline.stages.iter().map(Option::as_ref), &self.pipeline.buffers, given)
    }
}

fn switch_on(flag: &mut bool) -> Outcome {
    Ok(ensure(!std::mem::replace(flag, true), "it is on already")?)
}

fn combine_at(term: &Term) -> Option<&Combine> {
    term.current().map(|(stage, over)| &stage.combine[over.dim])
}
