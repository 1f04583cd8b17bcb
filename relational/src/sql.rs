//! SQL to the algebra: parsing with `sqlparser`, then resolving names and types against the views.

mod aggregates;
mod binder;
mod expressions;
mod functions;
mod grouping;
mod named;
mod queries;
mod scope;
mod select;
mod strings;
mod subqueries;
mod syntax;
mod tables;
mod times;
mod windows;

use std::ops::Range;

use crate::{Query, Table};
use binder::Binder;
use syntax::Parsed;

/// The parser's trees are as deep as a chain of operators is long, and walking them takes large frames.
const STACK_BYTES: usize = 512 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub message: String,
    /// The bytes of the query that it is about.
    pub place: Range<usize>,
}

type Bound<T> = Result<T, Mistake>;
/// The error is about the whole of what was being bound.
type Typed = Result<crate::Expr, String>;

pub fn translate(text: &str, views: &[Table], functions: &[ir::ScalarFunction]) -> Result<Query, Mistake> {
    with_deep_stack(|| {
        let (parsed, tree) = Parsed::new(text)?;
        Binder::new(&parsed, views, functions).whole(&tree)
    })
}

/// What can be told without the views: that it parses, and the words among which their names are.
pub fn words(text: &str) -> Result<Vec<String>, Mistake> {
    with_deep_stack(|| Ok(Parsed::new(text)?.0.words()))
}

fn with_deep_stack<T: Send>(work: impl FnOnce() -> Bound<T> + Send) -> Bound<T> {
    std::thread::scope(|scope| match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(why) => Err(Mistake { message: format!("cannot start a thread to read the query: {why}"), place: 0..0 }),
    })
}
