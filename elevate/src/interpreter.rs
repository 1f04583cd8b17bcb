//! Runs a [`Program`] on the terms of a [`Domain`].

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use crate::strategy::MAX_REWRITES;
use crate::{Expression, ExpressionId, Failure, Fit, MAX_STEPS, Program, Refusal, Signature, Step, Strategy, Term};

const MAX_OPTIONS: i64 = 4096;
const MAX_NESTED_ARITHMETIC: usize = 1000;
const CALLS_IN_AN_ORIGIN: usize = 8;
/// For a hole that is computed with, and so belongs to no rule.
const ANY_NUMBER: ([i64; 12], i64) = ([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64], 4);

const fn fixed(name: &'static str, arguments: usize) -> Signature {
    (Cow::Borrowed(name), arguments..=arguments)
}

/// The primitives that every domain has.
pub const GENERIC: &[Signature] = &[
    fixed("id", 0),
    fixed("fail", 0),
    fixed("try", 1),
    fixed("repeat", 1),
    fixed("not", 1),
    fixed("all", 1),
    fixed("one", 1),
    fixed("some", 1),
    fixed("topDown", 1),
    fixed("bottomUp", 1),
    fixed("allTopDown", 1),
    fixed("normalize", 1),
    fixed("equal", 2),
    fixed("less", 2),
];

/// A kind of term, with its rules and predicates.
pub trait Domain {
    type Term: Term;

    /// `None` is a predicate that holds.
    fn apply(
        &self,
        name: &str,
        arguments: &mut Arguments<'_>,
        term: &Self::Term,
    ) -> Result<Option<Self::Term>, Failure>;

    fn constant(&self, _name: &str) -> Option<i64> {
        None
    }
}

/// Fills a hole, given its name, its ascending options and the preferred one. It is asked once for each name.
pub type Choose<'a> = Box<dyn FnMut(&str, &[i64], i64) -> i64 + 'a>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    Name(String),
    Number(i64),
}

/// One call of a primitive. Its arguments are computed as they are asked for.
pub struct Arguments<'c> {
    interpreter: &'c dyn Evaluate,
    call: &'c Closure,
    name: &'c str,
    ids: &'c [ExpressionId],
    values: Vec<Option<Word>>,
    traced_as: Option<&'static str>,
}

/// An expression, with the call whose parameters it sees.
#[derive(Clone)]
struct Closure {
    id: ExpressionId,
    frame: Option<Rc<Frame>>,
}

struct Frame {
    call: Closure,
    /// Tells the holes of one call from those of another.
    path: u64,
}

struct Interpreter<'a, D> {
    program: &'a Program,
    domain: D,
    choose: RefCell<Choose<'a>>,
    chosen: RefCell<HashMap<String, i64>>,
    steps: Cell<usize>,
    rewrites: Cell<usize>,
}

/// The part of an interpreter that its terms play no role in.
trait Evaluate {
    fn word(&self, closure: Closure, hole: Option<(&[i64], i64)>, depth: usize) -> Result<Word, Failure>;
    fn choose(&self, name: &str, options: &[i64], preferred: i64) -> i64;
}

impl Program {
    /// The strategy that the expression `root` stands for. A hole keeps its value for as long as the strategy lives.
    pub fn strategy<'a, D: Domain + 'a>(
        &'a self,
        root: ExpressionId,
        domain: D,
        choose: Choose<'a>,
    ) -> Strategy<'a, D::Term> {
        let (choose, chosen, steps, rewrites) = (choose.into(), RefCell::default(), Cell::default(), Cell::default());
        let interpreter = Rc::new(Interpreter { program: self, domain, choose, chosen, steps, rewrites });
        Strategy::new(move |term, run| {
            interpreter.steps.set(0);
            interpreter.rewrites.set(0);
            interpreter.strategy(Closure { id: root, frame: None }).run(term, run)
        })
    }
}

impl Closure {
    fn at(&self, id: ExpressionId) -> Self {
        Self { id, frame: self.frame.clone() }
    }

    fn path(&self) -> u64 {
        (self.frame.as_ref().map_or(0, |frame| frame.path) ^ (self.id as u64 + 1))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    }

    fn origin(&self) -> Vec<ExpressionId> {
        let calls = std::iter::successors(Some(self), |closure| Some(&closure.frame.as_ref()?.call));
        calls.take(1 + CALLS_IN_AN_ORIGIN).map(|closure| closure.id).collect()
    }

    fn invalid(&self, message: impl Into<String>) -> Failure {
        Failure::Invalid { message: message.into(), origin: self.origin() }
    }
}

impl<'a, D: Domain + 'a> Interpreter<'a, D> {
    /// It is unfolded only as it runs, so that it may call itself.
    fn strategy(self: &Rc<Self>, closure: Closure) -> Strategy<'a, D::Term> {
        let this = self.clone();
        Strategy::new(move |term, run| this.unfold(&this.resolve(closure.clone())?)?.run(term, run))
    }

    /// Follows parameters, calls and alternatives to the expression that says what to do.
    fn resolve(&self, mut closure: Closure) -> Result<Closure, Failure> {
        let mut calls = 0;
        loop {
            self.steps.set(self.steps.get() + 1);
            if self.steps.get() > MAX_STEPS || calls > crate::MAX_DEPTH {
                return Err(Failure::Endless);
            }
            closure = match &self.program.expressions[closure.id] {
                &Expression::Parameter(position) => {
                    let call = &closure.frame.as_ref().expect("a parameter is in a definition").call;
                    let Expression::Defined(_, arguments) = &self.program.expressions[call.id] else {
                        unreachable!("only a call makes a frame")
                    };
                    call.at(arguments[position])
                }
                Expression::Defined(definition, arguments) => {
                    calls += 1;
                    // Without parameters it is a constant, whose holes all its uses share.
                    let path = if arguments.is_empty() { 0 } else { closure.path() };
                    Closure {
                        id: self.program.definitions[*definition],
                        frame: Some(Frame { call: closure, path }.into()),
                    }
                }
                Expression::Alternatives(all) => {
                    closure.at(all[self.fill(&closure, &Vec::from_iter(0..all.len() as i64), 0) as usize])
                }
                _ => return Ok(closure),
            };
        }
    }

    fn fill(&self, hole: &Closure, options: &[i64], preferred: i64) -> i64 {
        self.choose(&format!("hole {:016x}", hole.path()), options, preferred)
    }

    fn unfold(self: &Rc<Self>, closure: &Closure) -> Result<Strategy<'a, D::Term>, Failure> {
        let inner = |&id: &ExpressionId| self.strategy(closure.at(id));
        let (name, arguments) = match &self.program.expressions[closure.id] {
            Expression::Sequence(parts) => {
                let parts: Vec<_> = parts.iter().map(inner).collect();
                return Ok(Strategy::new(move |term: &D::Term, run| {
                    parts.iter().try_fold(term.clone(), |term, part| part.run(&term, run))
                }));
            }
            Expression::LeftChoice(parts) => return Ok(Strategy::first_of(parts.iter().map(inner))),
            Expression::Primitive(name, arguments) => (name.as_str(), &arguments[..]),
            Expression::Text(_) => return Err(closure.invalid("a strategy is needed here, and this is a string")),
            _ => return Err(closure.invalid("a strategy is needed here, and this is a number")),
        };
        let wrap = match (name, arguments) {
            ("id", []) => return Ok(Strategy::id()),
            ("try", [_]) => Strategy::attempt,
            ("repeat", [_]) => Strategy::repeat,
            ("all", [_]) => Strategy::all,
            ("one", [_]) => Strategy::one,
            ("some", [_]) => Strategy::some,
            ("topDown", [_]) => Strategy::top_down,
            ("bottomUp", [_]) => Strategy::bottom_up,
            ("allTopDown", [_]) => Strategy::all_top_down,
            ("normalize", [_]) => Strategy::normalize,
            _ => return Ok(self.primitive(closure.clone(), name, arguments)),
        };
        let (wrapped, closure): (Strategy<_>, _) = (wrap(inner(&arguments[0])), closure.clone());
        Ok(Strategy::new(move |term, run| match wrapped.run(term, run) {
            Err(Failure::Refused(refusal)) if refusal.origin.is_empty() => {
                Err(Refusal { origin: closure.origin(), ..refusal }.into())
            }
            other => other,
        }))
    }

    fn primitive(self: &Rc<Self>, call: Closure, name: &'a str, ids: &'a [ExpressionId]) -> Strategy<'a, D::Term> {
        let this = self.clone();
        Strategy::new(move |term: &D::Term, run| {
            let values = vec![None; ids.len()];
            let mut arguments = Arguments { interpreter: &*this, call: &call, name, ids, values, traced_as: None };
            let holds = match (name, ids) {
                ("fail", []) => return Err(arguments.refusal(Fit::Unwanted, "was reached")),
                ("not", &[inner]) => this.strategy(call.at(inner)).recover(term, run)?.is_err(),
                ("equal", [_, _]) => arguments.word(0)? == arguments.word(1)?,
                ("less", [_, _]) => arguments.number(0)? < arguments.number(1)?,
                _ if this.rewrites.replace(this.rewrites.get() + 1) >= MAX_REWRITES => return Err(Failure::Endless),
                _ => {
                    let Some(after) = this.domain.apply(name, &mut arguments, term)? else { return Ok(term.clone()) };
                    let rule = arguments.traced_as.map_or_else(|| arguments.to_string().into(), Cow::Borrowed);
                    run.trace.push(Step { rule, before: term.clone(), after: after.clone() });
                    return Ok(after);
                }
            };
            let fit = if name == "not" { Fit::Unwanted } else { Fit::OtherCase };
            if holds { Ok(term.clone()) } else { Err(arguments.refusal(fit, "does not hold")) }
        })
    }
}

impl<'a, D: Domain + 'a> Evaluate for Interpreter<'a, D> {
    fn word(&self, closure: Closure, hole: Option<(&[i64], i64)>, depth: usize) -> Result<Word, Failure> {
        let closure = self.resolve(closure)?;
        let number = |id: ExpressionId| match depth < MAX_NESTED_ARITHMETIC {
            true => self.word(closure.at(id), None, depth + 1)?.into_number(&closure.at(id)),
            false => Err(Failure::Endless),
        };
        Ok(Word::Number(match &self.program.expressions[closure.id] {
            Expression::Number(value) => *value,
            Expression::Text(text) => return Ok(Word::Name(text.clone())),
            Expression::Primitive(name, arguments) if arguments.is_empty() => {
                return Ok(self.domain.constant(name).map_or_else(|| Word::Name(name.clone()), Word::Number));
            }
            &Expression::Arithmetic(operator, [a, b]) => operator
                .apply(number(a)?, number(b)?)
                .ok_or_else(|| closure.invalid("this overflows or divides by zero"))?,
            Expression::Hole => {
                let (options, preferred) = hole.unwrap_or((&ANY_NUMBER.0, ANY_NUMBER.1));
                self.fill(&closure, options, preferred)
            }
            &Expression::Range([low, high, step]) => {
                let (low, high, step) = (number(low)?, number(high)?, number(step)?);
                let steps = high.checked_sub(low).filter(|_| low <= high && step > 0).map(|span| span / step);
                let Some(steps @ ..MAX_OPTIONS) = steps else {
                    return Err(closure.invalid(format!(
                        "a range must have 1 to {MAX_OPTIONS} values, and this goes from {low} to {high} by {step}"
                    )));
                };
                self.fill(
                    &closure,
                    &Vec::from_iter((0..=steps).map(|number| low + number * step)),
                    low + steps / 2 * step,
                )
            }
            _ => return Err(closure.invalid("a number or a name is needed here, and this is a strategy")),
        }))
    }

    fn choose(&self, name: &str, options: &[i64], preferred: i64) -> i64 {
        let ask = || if let &[only] = options { only } else { self.choose.borrow_mut()(name, options, preferred) };
        *self.chosen.borrow_mut().entry(name.into()).or_insert_with(ask)
    }
}

impl Word {
    fn into_number(self, of: &Closure) -> Result<i64, Failure> {
        match self {
            Self::Number(value) => Ok(value),
            Self::Name(name) => Err(of.invalid(format!("a number is needed here, and `{name}` is none"))),
        }
    }
}

impl Arguments<'_> {
    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn word(&mut self, position: usize) -> Result<Word, Failure> {
        self.evaluate(position, None)
    }

    pub fn number(&mut self, position: usize) -> Result<i64, Failure> {
        self.word(position)?.into_number(&self.call.at(self.ids[position]))
    }

    /// A `?` becomes one of `options`, which ascend and hold `preferred`.
    pub fn tunable(&mut self, position: usize, options: &[i64], preferred: i64) -> Result<i64, Failure> {
        self.evaluate(position, Some((options, preferred)))?.into_number(&self.call.at(self.ids[position]))
    }

    /// A decision of the rule's own. If it was put before with other options, the answer may be none of these.
    pub fn choose(&self, name: &str, options: &[i64], preferred: i64) -> i64 {
        self.interpreter.choose(name, options, preferred)
    }

    /// For a primitive that stands for several rules.
    pub fn trace_as(&mut self, rule: &'static str) {
        self.traced_as = Some(rule);
    }

    /// `reason` follows the rule's name in a sentence.
    pub fn refusal(&self, fit: Fit, reason: impl Into<Cow<'static, str>>) -> Failure {
        Refusal { origin: self.call.origin(), ..Refusal::new(self.to_string(), fit, reason) }.into()
    }

    pub fn invalid(&self, message: String) -> Failure {
        self.call.invalid(message)
    }

    fn evaluate(&mut self, position: usize, hole: Option<(&[i64], i64)>) -> Result<Word, Failure> {
        let &id =
            self.ids.get(position).ok_or_else(|| self.invalid(format!("`{}` needs more arguments", self.name)))?;
        Ok(self.values[position].insert(self.interpreter.word(self.call.at(id), hole, 0)?).clone())
    }
}

/// The call, with its arguments if they are all known.
impl fmt::Display for Arguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Word>| {
            value.clone().map(|word| match word {
                Word::Name(name) => name,
                Word::Number(number) => number.to_string(),
            })
        };
        match self.values.iter().map(show).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty()) {
            Some(values) => write!(f, "{}({})", self.name, values.join(", ")),
            None => f.write_str(self.name),
        }
    }
}
