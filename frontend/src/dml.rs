//! DML, the language of Apache SystemDS.
//!
//! A script is converted to DaphneDSL, which spells out wherever DML computes differently. To run it, that text is
//! compiled as any other, and its places are replaced by those of the DML. So a conversion and a run cannot disagree.

mod ast;
mod calls;
mod code;
mod control;
mod expressions;
mod files;
mod functions;
mod java;
mod lexer;
mod liveness;
mod parser;
mod program;
mod rules;
mod statements;
mod subscripts;
mod types;
mod writer;

use std::path::Path;

use ir::{Builtin, Region};

use crate::script::{self, Arguments, ImportPaths};
use crate::{Diagnostic, Diagnostics, Source, Sources, Span};
use code::Mapped;

pub struct Settings<'a> {
    pub arguments: &'a Arguments<'a>,
    /// A folder that is laid out as SystemDS's `scripts`.
    pub library: Option<&'a Path>,
    pub builtins: &'a [&'static Builtin],
    /// The `data_type` in the `.mtd` file beside a file.
    pub stated_kind: fn(&Path) -> Option<String>,
}

pub fn is_dml(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dml"))
}

/// One DaphneDSL script that holds all the functions it needs, with the files that it was made from.
pub fn convert(source: &Source, settings: &Settings) -> Result<(String, Sources), Diagnostics> {
    converted(source, settings, true).map(|(mapped, sources)| (mapped.text, sources))
}

/// As [`script::compile`].
pub fn compile(source: &Source, settings: &Settings) -> Result<(ir::Program, Sources), Diagnostics> {
    let (mapped, mut sources) = converted(source, settings, false)?;
    let text = Source::new(&format!("{}/converted.daph", crate::source::LIBRARY), &mapped.text);
    let too_long = |error: crate::SourceError| Diagnostic::new(Span::default(), error.to_string()).in_source(source);
    let text = sources.add(text).map_err(too_long)?;
    let place = |span: &mut Span| {
        if (text.base()..=text.base() + mapped.text.len() as u32).contains(&span.start) {
            *span = mapped.origin(text.range(*span)).unwrap_or(*span);
        }
    };
    match script::translated(&text, None, settings.arguments, &ImportPaths::new(), settings.builtins, &mut sources) {
        Ok((mut program, _)) => {
            program.functions.values_mut().for_each(|function| replace_spans(&mut function.body, &place));
            replace_spans(&mut program.body, &place);
            Ok((program, sources))
        }
        Err(mut mistakes) => {
            mistakes.iter_mut().flat_map(|it| it.calls.iter_mut().chain([&mut it.span])).for_each(place);
            Err(Diagnostics::across(&sources, mistakes))
        }
    }
}

fn converted(source: &Source, settings: &Settings, keeps_unused: bool) -> Result<(Mapped, Sources), Diagnostics> {
    let (trees, &Settings { arguments, library, builtins, stated_kind }) = (typed_arena::Arena::new(), settings);
    let files = files::Files::new(source, library, &trees).map_err(|mistake| mistake.in_source(source))?;
    let taken =
        builtins.iter().map(|builtin| builtin.name.as_str()).chain(script::FORMS).chain([calls::DISPATCHER, "remove"]);
    let taken = taken.map(String::from).collect();
    let mut shared = writer::Shared { files, arguments, stated_kind, taken, names: Default::default() };
    match program::convert(&mut shared, keeps_unused) {
        Ok(code) => Ok((Mapped::of(&code), shared.files.sources)),
        Err(mistakes) => Err(Diagnostics::across(&shared.files.sources, mistakes)),
    }
}

fn replace_spans(region: &mut Region, replace: &impl Fn(&mut Span)) {
    for operation in &mut region.operations {
        replace(&mut operation.span);
        operation.regions_mut().into_iter().for_each(|inner| replace_spans(inner, replace));
    }
}
