//! Parsers for DaphneDSL and DML scripts, .mdh kernels, annotated C and printed DaphneIR.
//!
//! [`script`] gives DaphneIR and [`kernel`] gives md_homs. They share the tokens, a cursor and its
//! expression parser, and report mistakes as [`Diagnostics`]. [`mlir`] reads DaphneIR back from its text.
//!
//! ```
//! let source = frontend::Source::new("greet.daph", "name = $who; copy = nmae;");
//! let arguments = [("who", "world")].into();
//! let mistakes = frontend::script::compile(&source, &arguments, &Default::default(), &[]).unwrap_err().to_string();
//! assert!(mistakes.contains("greet.daph:1:21") && mistakes.contains("did you mean `name`?"));
//! ```

pub mod ast;
pub mod c;
mod cursor;
mod diagnostic;
pub mod dml;
mod expression;
mod indexing;
pub mod kernel;
mod lexer;
mod literal;
pub mod mlir;
pub mod script;
mod source;
pub mod strategy;

use cursor::Cursor;
pub use cursor::{MAX_NESTING, Parsed};
pub use diagnostic::{Diagnostic, Diagnostics};
pub use ir::Span;
use lexer::Token;
pub use source::{Source, SourceError, Sources};
