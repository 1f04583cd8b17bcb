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
    /// The description of each built-in that a user has supplied, and then those built-ins.
    described: Vec<(String, Span)>,
    externals: Vec<&'static Builtin>,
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
            let described = attributes.take("daphne.externals").into_iter().flat_map(syntax::Attribute::items);
            let described = described.map(|item| Ok((item.text()?.into(), item.span))).collect::<Parsed<_>>()?;
            attributes.finish().map(|()| Self {
                source: source.clone(),
                body,
                described,
                externals: Vec::new(),
                stage,
                selects_matrix_repr,
            })
        };
        read().map_err(|mistake: Diagnostic| mistake.in_source(source))
    }

    /// Makes its imported kernels and extensions, each from an [`ir::External`] in JSON.
    pub fn link(&mut self, build: impl Fn(&str) -> Result<&'static Builtin, String>) -> Result<(), Diagnostics> {
        let built = |(json, span): &(String, Span)| {
            build(json).map_err(|why| Diagnostic::new(*span, format!("this cannot be loaded: {why}")))
        };
        self.externals = self
            .described
            .iter()
            .map(built)
            .collect::<Parsed<_>>()
            .map_err(|mistake| mistake.in_source(&self.source))?;
        Ok(())
    }

    /// `builtins` are those that it may call. The program is verified, and its spans lie in the file.
    pub fn program(&self, builtins: &[&'static Builtin]) -> Result<Program, Diagnostics> {
        translate::translate(&self.body, builtins, &self.externals).map_err(|mistake| mistake.in_source(&self.source))
    }
}

fn position(stage: &syntax::Attribute, stages: &[&str]) -> Parsed<usize> {
    let name = stage.text()?;
    stages.iter().position(|own| *own == name).ok_or_else(|| {
        Diagnostic::new(stage.span, format!("`{name}` is no stage of DaphneIR"))
            .with_help(format!("the stages are {}", stages.join(", ")))
    })
}
