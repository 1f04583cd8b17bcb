//! Rewriting strategies, after ELEVATE (Hagedorn et al.), over any kind of [`Term`].
//!
//! A [`Strategy`] maps a term to a new one or to a [`Failure`]. Small named rules are composed into larger strategies by
//! combinators, and are taken to the right places by traversals. A [`Trace`] lists the rules that led to the result.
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

mod strategy;
#[cfg(test)]
mod tests;
mod traversal;

pub use strategy::{Failure, MAX_DEPTH, MAX_STEPS, Step, Strategy, Trace};
pub use traversal::Term;
