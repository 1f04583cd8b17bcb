//! A C function whose loop nests stand under `#pragma mdh`, as the text of a kernel file.
//!
//! Each assignment to an array becomes stages that make a new version of the whole array. That distributes the loops over
//! their statements, which `dependences` allows only if no iteration needs another.

mod conversion;
mod dependences;
mod expressions;
mod file;
mod indices;
mod macros;
mod pragmas;
mod reductions;
mod shapes;
mod stages;
mod statements;
mod syntax;
mod values;

use std::collections::BTreeSet;
use std::path::Path;

use self::conversion::Converter;
use self::syntax::Function;
use crate::{Parsed, Source, Span};

/// What is needed to export a kernel under the signature that it was written with.
#[derive(Clone, Debug)]
pub struct CFunction {
    /// Of its file.
    pub path: String,
    /// The directives, types and constants before it.
    pub prelude: String,
    /// With macros and `typedef`s resolved, as are the `parameters`.
    pub return_type: String,
    /// The declaration and the name of each.
    pub parameters: Vec<(String, String)>,
    /// The list of its parameters, as it was written.
    pub parameter_list: String,
    pub body: String,
    /// The names of those parameters that are no arrays.
    pub scalars: Vec<String>,
    /// The array behind each output of the kernel. The returned value, if there is one, is the last.
    pub outputs: Vec<String>,
    pub pointers: Vec<Pointer>,
}

/// An array of which only those cells are sure to exist that the function would reach. All counts are C expressions.
#[derive(Clone, Debug, Default)]
pub struct Pointer {
    pub name: String,
    /// It reaches so many cells, if none of the other numbers is negative.
    pub reached: BTreeSet<(String, Vec<String>)>,
    /// No access goes past the greatest of these.
    pub needed: BTreeSet<String>,
}

#[derive(Debug)]
pub(crate) struct Translation {
    /// Each with the place that it stands for.
    pub lines: Vec<(String, Span)>,
    pub function: CFunction,
}

pub fn is_c(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "c")
}

pub(crate) fn translate(source: &Source) -> Parsed<Translation> {
    let (function, mut exported) = file::read(source)?;
    // Which integers are sizes, and how far the pointers reach, shows only in the body.
    let mut survey = Converter::new(&function, None)?;
    survey.run()?;
    let layouts = shapes::infer(&function, &survey.stated, &survey.accesses)?;
    let mut converter = Converter::new(&function, Some((&layouts, &survey.sizes)))?;
    let outputs = converter.run()?;
    let inputs = Vec::from_iter(converter.stages.inputs_of(0, &Vec::from_iter(outputs.iter().map(|it| it.1))));
    let mut lines = Vec::from(stages::extrema().map(|line| (line, function.name.span)));
    lines.extend(converter.stages.kernel(
        &function.name.text,
        0,
        &inputs,
        &Vec::from_iter(outputs.iter().map(|it| it.1)),
        function.name.span,
    ));
    exported.outputs = outputs.into_iter().map(|(name, _)| name).collect();
    exported.pointers = shapes::pointers(&function, &survey.stated, &survey.accesses);
    exported.parameters = declarations(&function, &converter);
    Ok(Translation { lines, function: exported })
}

fn declarations(function: &Function, converter: &Converter) -> Vec<(String, String)> {
    let declaration = |(variable, stated): (&syntax::Variable, &Vec<Option<mdh::Size>>)| {
        let spelt = |size: &mdh::Size| size.spelt(&|other| function.variables[other].name.text.clone());
        let axes =
            String::from_iter(stated.iter().map(|size| format!("[{}]", size.as_ref().map_or(String::new(), spelt))));
        let qualifier = if variable.is_constant && !stated.is_empty() { "const " } else { "" };
        let name = &variable.name.text;
        (format!("{qualifier}{} {name}{axes}", variable.ty.spelling), name.clone())
    };
    function.variables[..function.parameters].iter().zip(&converter.stated).map(declaration).collect()
}
