//! DaphneIR from the generic MLIR that [`ir::Listing`] prints, as it is or as a person or `mlir-opt` has rewritten it.

mod attributes;
mod calls;
mod parser;
mod scanner;
mod syntax;
mod translate;

use ir::{Builtin, Program};

use self::attributes::Attributes;
use self::syntax::Body;
use crate::{Diagnostic, Diagnostics, Parsed, Source, Span};

pub use parser::MAX_DEPTH;

/// A file whose syntax is right.
pub struct Module {
    source: Source,
    body: Body,
    /// The place of its stage among those that it may have. Without one, the first.
    pub stage: usize,
    /// Whether it asks for the built-ins of `--select-matrix-repr`.
    pub selects_matrix_repr: bool,
}

impl Module {
    pub fn parse(source: &Source, stages: &[&str]) -> Result<Self, Diagnostics> {
        let read = || {
            let (body, attributes) = parser::module(source.text())?;
            let mut attributes = Attributes::new(&attributes, "the module", Span::default());
            let stage = attributes.take("daphne.stage").map_or(Ok(0), |stage| position(stage, stages))?;
            let selects_matrix_repr = attributes.flag("daphne.select_matrix_repr")?;
            attributes.finish().map(|()| Self { source: source.clone(), body, stage, selects_matrix_repr })
        };
        read().map_err(|mistake: Diagnostic| mistake.in_source(source))
    }

    /// `builtins` are those that it may call. The program is verified, and its spans lie in the file.
    pub fn program(&self, builtins: &[&'static Builtin]) -> Result<Program, Diagnostics> {
        translate::translate(&self.body, builtins).map_err(|mistake| mistake.in_source(&self.source))
    }
}

fn position(stage: &syntax::Attribute, stages: &[&str]) -> Parsed<usize> {
    let name = stage.text()?;
    stages.iter().position(|own| *own == name).ok_or_else(|| {
        Diagnostic::new(stage.span, format!("`{name}` is no stage of DaphneIR"))
            .with_help(format!("the stages are {}", stages.join(", ")))
    })
}
