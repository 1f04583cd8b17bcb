//! Search over spaces of interdependent parameters, after the Auto-Tuning Framework (ATF).
//!
//! A space is declared as [`Parameters`], each constrained by those before it. It is sampled, never listed.
//! [`Search::minimize`] measures points until an [`Abort`] condition holds.
//!
//! ```
//! use tuner::{Abort, Parameter, Parameters, Search, Technique, divides, multiple_of};
//!
//! let space = Parameters::from([
//!     Parameter::interval("outer", 1..=960).such_that(divides(960)),
//!     Parameter::generated("lanes", 0..=4, |power| 1 << power),
//!     Parameter::interval("inner", 1..=960).such_that(divides("outer")).such_that(multiple_of("lanes")),
//! ]);
//! let abort = Abort::Evaluations(2000) | Abort::Cost(1.0);
//! let summary = Search::new(space, Technique::Bandit, 1).minimize(&abort, |point| {
//!     Some(((point["outer"] - 96).abs() + (point["inner"] - 24).abs() + 1) as f64)
//! });
//! let best = summary.best.expect("some point had a cost");
//! assert_eq!((best["outer"], best["inner"]), (96, 24));
//! ```
//!
//! A space may also be a function that builds a point by asking named decisions, where options and preferences depend
//! on earlier answers. A caller that measures in parallel asks for points and tells their costs itself.
//!
//! ```
//! use tuner::{Decide, Outcome, Search, Stop, Technique};
//!
//! let space = |decide: &mut dyn Decide| {
//!     let outer = decide.choose("outer", &[8, 16, 32], 16);
//!     let divisors: Vec<i64> = (1..=outer).filter(|inner| outer % inner == 0).collect();
//!     (outer, decide.choose("inner", &divisors, outer / 2))
//! };
//! let mut search = Search::new(space, Technique::default(), 1);
//! let mut points = Vec::new();
//! let stop = loop {
//!     match search.ask() {
//!         Ok(proposal) => {
//!             let (outer, inner) = proposal.point;
//!             search.tell(&proposal, Outcome::Cost((outer + inner) as f64));
//!             points.push(proposal.point);
//!         }
//!         Err(stop) => break stop,
//!     }
//! };
//! assert_eq!((points[0], points.len(), stop), ((16, 8), 15, Stop::Exhausted));
//! ```

mod abort;
mod model;
mod parameters;
mod proposal;
mod ranker;
mod search;
mod space;
mod technique;

pub use abort::{Abort, Improvement, Progress};
pub use parameters::{Operand, Parameter, Parameters, Values, divides, multiple_of};
pub use proposal::Proposal;
pub use search::{Outcome, Search, Stop, Summary};
pub use space::{Decide, Pins, Space};
pub use technique::Technique;

/// Its stream is the same on every platform and in every version, so seeds replay.
type Random = rand_chacha::ChaCha8Rng;
