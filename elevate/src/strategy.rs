//! Strategies, and the combinators that do not look inside a term.

use std::borrow::Cow;
use std::rc::Rc;

/// Strategies that one application may try, and how deeply they may nest. Past either, it is taken not to end.
pub const MAX_STEPS: usize = 1 << 22;
pub const MAX_DEPTH: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The only kind that a choice recovers from.
    #[error("`{rule}` {reason}")]
    Refused { rule: &'static str, reason: Cow<'static, str> },
    #[error("the strategy does not end within {MAX_STEPS} steps, nested at most {MAX_DEPTH} deep")]
    Endless,
}

/// One application of a rule, to a whole term or to a part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<T> {
    pub rule: &'static str,
    pub before: T,
    pub after: T,
}

/// Without the steps of attempts that failed later.
pub type Trace<T> = Vec<Step<T>>;

pub(crate) struct Run<T> {
    trace: Trace<T>,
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
        Self::checked_rule(name, move |term| rewrite(term).ok_or(Cow::Borrowed("does not apply")))
    }

    /// A rule that says why it refuses.
    pub fn checked_rule(name: &'static str, rewrite: impl Fn(&T) -> Result<T, Cow<'static, str>> + 'a) -> Self {
        Self::new(move |term, run| {
            let after = rewrite(term).map_err(|reason| Failure::Refused { rule: name, reason })?;
            run.trace.push(Step { rule: name, before: term.clone(), after: after.clone() });
            Ok(after)
        })
    }

    /// Leaves a term as it is if it passes, and otherwise fails.
    pub fn predicate(name: &'static str, holds: impl Fn(&T) -> bool + 'a) -> Self {
        Self::new(move |term, _| if holds(term) { Ok(term.clone()) } else { Err(refusal(name, "does not hold")) })
    }

    pub fn id() -> Self {
        Self::new(|term, _| Ok(term.clone()))
    }

    pub fn fail() -> Self {
        Self::new(|_, _| Err(refusal("fail", "was reached")))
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

    /// The left choice among many. It fails as the last does.
    pub fn first_of(strategies: impl IntoIterator<Item = Self>) -> Self {
        let strategies: Vec<_> = strategies.into_iter().collect();
        Self::new(move |term, run| {
            let Some((last, earlier)) = strategies.split_last() else { return Self::fail().run(term, run) };
            for strategy in earlier {
                if let Some(result) = strategy.recover(term, run)? {
                    return Ok(result);
                }
            }
            last.run(term, run)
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
            while let Some(next) = self.recover(&term, run)? {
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

    /// `None` if it is refused, which leaves no trace.
    pub(crate) fn recover(&self, term: &T, run: &mut Run<T>) -> Result<Option<T>, Failure> {
        let before = run.trace.len();
        match self.run(term, run) {
            Err(Failure::Refused { .. }) => {
                run.trace.truncate(before);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

pub(crate) fn refusal(rule: &'static str, reason: &'static str) -> Failure {
    Failure::Refused { rule, reason: reason.into() }
}
