//! Strategies, and the combinators that do not look inside a term.

use std::borrow::Cow;
use std::rc::Rc;

use crate::ExpressionId;

/// Strategies that one application may try, and how deeply they may nest. Past either, it is taken not to end.
pub const MAX_STEPS: usize = 1 << 22;
pub const MAX_DEPTH: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The only kind that a choice recovers from.
    #[error(transparent)]
    Refused(Refusal),
    /// A mistake in a [`crate::Program`], at these expressions: as for [`Refusal::origin`].
    #[error("{message}")]
    Invalid { message: String, origin: Vec<ExpressionId> },
    #[error(
        "the strategy does not end within {MAX_STEPS} steps and {} uses of rules, nested at most {MAX_DEPTH} deep",
        crate::MAX_REWRITES
    )]
    Endless,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{rule}` {reason}")]
pub struct Refusal {
    pub rule: Cow<'static, str>,
    pub reason: Cow<'static, str>,
    pub fit: Fit,
    /// In a program: the rule's expression, then the calls that led there.
    pub origin: Vec<ExpressionId>,
}

/// How near a strategy came to applying. Where several fail, the nearest explains why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// A comparison of numbers does not hold, as in the other case of a recursion.
    OtherCase,
    /// There was no part to go to.
    Nowhere,
    /// The term is not of the kind that it is for.
    OtherTerm,
    /// A predicate does not hold.
    Unwanted,
    /// It is for such a term, but would not be legal.
    Illegal,
}

impl Refusal {
    pub fn new(rule: impl Into<Cow<'static, str>>, fit: Fit, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { rule: rule.into(), reason: reason.into(), fit, origin: Vec::new() }
    }

    /// Of two that fit as well, the first.
    pub(crate) fn nearest(self, other: Self) -> Self {
        if other.fit > self.fit { other } else { self }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// One application of a rule, to a whole term or to a part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<T> {
    pub rule: Cow<'static, str>,
    pub before: T,
    pub after: T,
}

/// Without the steps of attempts that failed later.
pub type Trace<T> = Vec<Step<T>>;

pub(crate) struct Run<T> {
    pub trace: Trace<T>,
    steps: usize,
    depth: usize,
}

type Body<'a, T> = dyn Fn(&T, &mut Run<T>) -> Result<T, Failure> + 'a;

pub struct Strategy<'a, T>(Rc<Body<'a, T>>);

impl<T> Clone for Strategy<'_, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<'a, T: Clone + 'a> Strategy<'a, T> {
    pub fn apply(&self, term: &T) -> Result<(T, Trace<T>), Failure> {
        let mut run = Run { trace: Vec::new(), steps: 0, depth: 0 };
        self.run(term, &mut run).map(|result| (result, run.trace))
    }

    /// A rule that applies where it gives a term.
    pub fn rule(name: &'static str, rewrite: impl Fn(&T) -> Option<T> + 'a) -> Self {
        Self::new(move |term, run| {
            let after = rewrite(term).ok_or_else(|| Refusal::new(name, Fit::OtherTerm, "does not apply"))?;
            run.trace.push(Step { rule: name.into(), before: term.clone(), after: after.clone() });
            Ok(after)
        })
    }

    /// Leaves a term as it is if it passes, and otherwise fails.
    pub fn predicate(name: &'static str, holds: impl Fn(&T) -> bool + 'a) -> Self {
        Self::new(move |term, _| {
            if holds(term) { Ok(term.clone()) } else { Err(Refusal::new(name, Fit::Unwanted, "does not hold").into()) }
        })
    }

    pub fn id() -> Self {
        Self::new(|term, _| Ok(term.clone()))
    }

    pub fn fail() -> Self {
        Self::new(|_, _| Err(Refusal::new("fail", Fit::Unwanted, "was reached").into()))
    }

    /// The sequence `self ; next`.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self::new(move |term, run| self.run(term, run).and_then(|term| next.run(&term, run)))
    }

    /// The left choice `self <+ other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self::first_of([self, other])
    }

    /// The left choice among many. It fails as the one that came nearest does.
    pub fn first_of(strategies: impl IntoIterator<Item = Self>) -> Self {
        let strategies: Vec<_> = strategies.into_iter().collect();
        Self::new(move |term, run| {
            let mut nearest: Option<Refusal> = None;
            for strategy in &strategies {
                match strategy.recover(term, run)? {
                    Ok(result) => return Ok(result),
                    Err(refusal) => {
                        nearest = nearest.into_iter().chain([refusal]).reduce(Refusal::nearest);
                    }
                }
            }
            Err(nearest.unwrap_or_else(|| Refusal::new("<+", Fit::Nowhere, "has nothing to choose from")).into())
        })
    }

    /// `try`: it never fails.
    #[must_use]
    pub fn attempt(self) -> Self {
        self.or(Self::id())
    }

    /// Until it fails.
    #[must_use]
    pub fn repeat(self) -> Self {
        Self::new(move |term, run| {
            let mut term = term.clone();
            while let Ok(next) = self.recover(&term, run)? {
                term = next;
            }
            Ok(term)
        })
    }

    /// The strategy that `define` makes of that strategy itself.
    pub fn recursive(define: impl Fn(Self) -> Self + 'a) -> Self {
        // Unfolded as it runs, since a cycle of `Rc`s would never be freed.
        fn unfold<'a, T: Clone + 'a>(define: Rc<dyn Fn(Strategy<'a, T>) -> Strategy<'a, T> + 'a>) -> Strategy<'a, T> {
            let unfolded = std::cell::OnceCell::new();
            Strategy::new(move |term, run| unfolded.get_or_init(|| define(unfold(define.clone()))).run(term, run))
        }
        unfold(Rc::new(define))
    }

    pub(crate) fn new(body: impl Fn(&T, &mut Run<T>) -> Result<T, Failure> + 'a) -> Self {
        Self(Rc::new(body))
    }

    pub(crate) fn run(&self, term: &T, run: &mut Run<T>) -> Result<T, Failure> {
        (run.steps, run.depth) = (run.steps + 1, run.depth + 1);
        if run.steps > MAX_STEPS || run.depth > MAX_DEPTH {
            return Err(Failure::Endless);
        }
        let result = (self.0)(term, run);
        run.depth -= 1;
        result
    }

    /// A refusal leaves no trace.
    pub(crate) fn recover(&self, term: &T, run: &mut Run<T>) -> Result<Result<T, Refusal>, Failure> {
        let before = run.trace.len();
        match self.run(term, run) {
            Err(Failure::Refused(refusal)) => {
                run.trace.truncate(before);
                Ok(Err(refusal))
            }
            other => other.map(Ok),
        }
    }
}

/// How often one application may call its domain, whose rules cost far more than a step.
pub const MAX_REWRITES: usize = 50_000;
