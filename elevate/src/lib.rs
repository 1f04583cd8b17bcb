//! Rewriting strategies, after ELEVATE (Hagedorn et al.), over any kind of [`Term`].
//!
//! A [`Strategy`] maps a term to a new one or to a [`Failure`]. Small named rules are composed into larger strategies by
//! combinators, and are taken to the right places by traversals. A [`Trace`] lists the rules that led to the result.
//! A [`Program`] is a strategy as data, with definitions and holes, whose rules a [`Domain`] supplies.
//!
//! ```
//! use elevate::{Strategy, Term};
//!
//! #[derive(Clone, Debug, PartialEq)]
//! struct Tree(&'static str, Vec<Tree>);
//!
//! impl Term for Tree {
//!     fn children(&self) -> Vec<Self> {
//!         self.1.clone()
//!     }
//!
//!     fn with_children(&self, children: Vec<Self>) -> Self {
//!         Self(self.0, children)
//!     }
//! }
//!
//! let twice = Strategy::rule("double negation", |tree: &Tree| match (tree.0, tree.1.first()) {
//!     ("not", Some(Tree("not", inner))) => Some(inner[0].clone()),
//!     _ => None,
//! });
//! let not = |tree| Tree("not", vec![tree]);
//! let (result, trace) = twice.normalize().apply(&not(not(not(Tree("x", vec![])))))?;
//! assert_eq!((result, trace.len()), (not(Tree("x", vec![])), 1));
//! # Ok::<(), elevate::Failure>(())
//! ```

mod interpreter;
mod program;
mod strategy;
#[cfg(test)]
mod tests;
mod traversal;

pub use interpreter::{Arguments, Choose, Domain, GENERIC, Word};
pub use program::{Expression, ExpressionId, Operator, Program, Signature};
pub use strategy::MAX_REWRITES;
pub use strategy::{Failure, Fit, MAX_DEPTH, MAX_STEPS, Refusal, Step, Strategy, Trace};
pub use traversal::Term;
