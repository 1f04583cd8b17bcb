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
use mdh::{Combine, Kernel};

use self::loops::Edit;
use self::term::State;
use crate::algorithm::Rewrite;
use crate::config::{Config, Placement, SWITCHES, Sweep, Switch};
use crate::{Refusal, Space, algorithm, generate};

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
        Rule::Predicate(|_, term, given| Ok(Some(given.number(0)?) == term.current().map(|(_, it)| it.dim as i64))),
    ),
    (
        "isStage",
        1..=1,
        Rule::Predicate(|_, term, given| Ok(Some(given.number(0)?) == term.focus.map(|(it, _)| it as i64))),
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
    ("separate", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Separate))),
    ("fission", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Fission))),
    ("scatter", 0..=1, Rule::OnKernel(|rules, state, given| rules.rewrite(state, given, Rewrite::Scatter))),
    ("fuse", 0..=1, Rule::OnKernel(|rules, state, given| rules.fuse(state, given))),
    ("sweep", 3..=3, Rule::OnKernel(|rules, state, given| rules.sweep(state, given))),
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
        ensure(state.is_unscheduled() && state.nests.iter().all(Option::is_some), || {
            "it must come before `fuse` and all rules on loops".into()
        })?;
        let at = |stage| {
            Ok(State::plain(self.kernel, [&state.rewrites[..], &[of(stage)]].concat(), self.machine.gpu.is_some())?)
        };
        if given.count() > 0 {
            return at(index(given.number(0)?)?);
        }
        at(0).or_else(|objection| {
            (1..self.kernel.stages.len() + state.rewrites.len()).find_map(|stage| at(stage).ok()).ok_or(objection)
        })
    }

    fn fuse(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        ensure(state.is_unscheduled(), || "it must come before all rules on loops".into())?;
        let wanted = (given.count() > 0).then(|| given.number(0)).transpose()?;
        let stage = state
            .stages()
            .find(|&stage| wanted.is_none_or(|it| it == stage as i64) && state.pipeline.can_inline(stage));
        ensure(stage.is_some(), || "it needs a map whose results only later stages read".into())?;
        let mut config = state.config(self.sizes);
        stage.inspect(|&stage| config.stages[stage].placement = Placement::Inline);
        let mut fused = State::of(self.kernel, &config)?;
        for (nest, old) in fused.nests.iter_mut().zip(&state.nests).filter(|(nest, _)| nest.is_some()) {
            nest.clone_from(old);
        }
        Ok(fused)
    }

    fn sweep(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        let (last_stage, cores, mut state) = (index(given.number(0)?)?, self.machine.threads as i64, state.clone());
        let tasks = given.tunable(1, &[1, 4, 16].map(|each| each * cores), cores)?;
        state.sweeps.push(Sweep {
            last_stage,
            tasks,
            rows: given.tunable(2, &[4, 12, 24, 48, 96, 192, 384, 1536], 48)?,
        });
        Ok(state)
    }

    /// The cost model's choice. Each of its decisions is a hole.
    fn auto(&self, state: &State, given: &mut Arguments) -> Outcome<State> {
        ensure(state.is_unscheduled() && state.nests.iter().all(Option::is_some), || {
            "it decides all, so it must come before `fuse` and all rules on loops".into()
        })?;
        let mut spaces = self.spaces.borrow_mut();
        if spaces.iter().all(|(rewrites, _)| *rewrites != state.rewrites) {
            let space = Space::new(&*algorithm::rewritten(self.kernel, &state.rewrites)?, self.sizes, self.machine);
            spaces.push((state.rewrites.clone(), space));
        }
        let (rewrites, space) = spaces.iter().find(|(rewrites, _)| *rewrites == state.rewrites).expect("it was added");
        let config = space.configure(&mut |name: &str, options: &[i64], preferred| {
            Some(given.choose(name, options, preferred)).filter(|chosen| options.contains(chosen)).unwrap_or(preferred)
        });
        Ok(State::of(self.kernel, &Config { rewrites: [&rewrites[..], &config.rewrites].concat(), ..config })?)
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

fn ensure(holds: bool, why: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Objection::Illegal(why())) }
}

fn index(number: i64) -> Outcome<usize> {
    usize::try_from(number).map_err(|_| Objection::Illegal(format!("{number} is negative")))
}

fn switch_on(flag: &mut bool) -> Outcome {
    ensure(!std::mem::replace(flag, true), || "it is on already".into())
}

fn combine_at(term: &Term) -> Option<&Combine> {
    term.current().map(|(stage, over)| &stage.combine[over.dim])
}
