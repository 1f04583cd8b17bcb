//! Kernel files (`.mdh`): stages of the form `out_view ∘ md_hom ∘ inp_view`, generic in their types and sizes.
//!
//! ```
//! use frontend::{Source, kernel};
//! use mdh::ScalarType::F32;
//!
//! let text = "MatVec<T | I, K> :=
//!     out_view( w: (i,k) -> (i) ) o
//!     md_hom<I, K>( *, (++, +) ) o
//!     inp_view( M: (i,k) -> (i,k), v: (i,k) -> (k) )";
//! let file = kernel::parse(&Source::new("matvec.mdh", text))?;
//! let mut arguments = file.arguments([("I", "3")])?;
//! file.infer(&mut arguments, &[kernel::Input { name: "v", ty: F32, shape: &[5] }])?;
//! assert_eq!(file.instantiate(&arguments)?.kernel.points(&[]), 15);
//! # Ok::<(), frontend::Diagnostics>(())
//! ```

mod accesses;
mod calls;
mod embedding;
mod file;
mod functions;
mod indices;
mod inference;
mod instance;
mod parameters;
mod parser;
mod resolution;
mod scatter;
mod stage;
mod syntax;
mod terms;
mod triangles;
mod value_types;

pub use embedding::imported;
pub(crate) use embedding::interned;
pub use inference::Input;
pub use instance::{Instance, Origins, Written};
pub use parameters::{Argument, Arguments, Open};
pub use value_types::value_types;

use std::sync::Arc;

use crate::c::{self, CFunction, Translation};
use crate::{Diagnostic, Diagnostics, Source, Sources};
use syntax::Definition;

/// A parsed kernel whose parameters have no values yet.
#[derive(Clone, Debug)]
pub struct KernelFile {
    sources: Sources,
    definition: Arc<Definition>,
    /// If it was written in C. The text that was made of that is the last of the `sources`.
    translation: Option<Arc<Translation>>,
}

/// The files that it imports are looked for beside the one that `source` is named after. One whose name ends in `.c` is C.
pub fn parse(source: &Source) -> Result<KernelFile, Diagnostics> {
    let none = || Diagnostic::new(source.span(0..0), "this file has value types, but no kernel").in_source(source);
    parse_any(source)?.ok_or_else(none)
}

/// The same for a file that may have only value types.
pub fn parse_any(source: &Source) -> Result<Option<KernelFile>, Diagnostics> {
    let (mut files, mut text, mut translation) = (file::Files::new(source), source.clone(), None);
    if c::is_c(source.name().as_ref()) {
        let translated = c::translate(source).map_err(|mistake| mistake.in_source(source))?;
        let lines = String::from_iter(translated.lines.iter().flat_map(|(line, _)| [line.as_str(), "\n"]));
        let too_long =
            |error: crate::SourceError| Diagnostic::new(translated.lines[0].1, error.to_string()).in_source(source);
        text = files.sources.add(Source::new(source.name(), &lines)).map_err(too_long)?;
        translation = Some(Arc::new(translated));
    }
    match files.contents_of(&text) {
        Ok(contents) => {
            Ok(contents.kernel.map(|definition| KernelFile { sources: files.sources, definition, translation }))
        }
        Err(mistake) => {
            Err(Diagnostics::across(&files.sources, vec![as_written(mistake, &files.sources, translation.as_deref())]))
        }
    }
}

/// A mistake in the text that was made of C belongs to the statement behind its line.
fn as_written(mistake: Diagnostic, sources: &Sources, translation: Option<&Translation>) -> Diagnostic {
    let source = sources.holding(mistake.span);
    match translation.filter(|_| source.base() > sources.all()[0].base()) {
        Some(Translation { lines, .. }) => {
            Diagnostic { span: lines[source.line(mistake.span).min(lines.len()) - 1].1, ..mistake }
        }
        None => mistake,
    }
}

impl KernelFile {
    pub fn name(&self) -> &str {
        &self.definition.name.text
    }

    /// The buffers that a caller supplies, in the order of the kernel's inputs.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.definition.supplied().map(|buffer| buffer.name.text.as_str())
    }

    /// In the order of the kernel's outputs.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        let written = |at: usize| self.translation.as_ref().map(|it| it.function.outputs[at].as_str());
        self.definition.outputs.iter().enumerate().map(move |(at, (name, _))| written(at).unwrap_or(&name.text))
    }

    pub fn c_function(&self) -> Option<&CFunction> {
        self.translation.as_ref().map(|it| &it.function)
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// With the text of the file that it is in.
    pub fn located(&self, mistake: Diagnostic) -> Diagnostics {
        Diagnostics::across(&self.sources, vec![self.as_written(mistake)])
    }

    fn as_written(&self, mistake: Diagnostic) -> Diagnostic {
        as_written(mistake, &self.sources, self.translation.as_deref())
    }
}

fn collect<T, U>(
    items: impl IntoIterator<Item = T>,
    convert: impl FnMut(T) -> crate::Parsed<U>,
) -> crate::Parsed<Vec<U>> {
    items.into_iter().map(convert).collect()
}

/// `1 value`, `2 values`.
fn counted(count: usize, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "axis") => format!("{count} axes"),
        (_, "index") => format!("{count} indices"),
        _ => format!("{count} {noun}s"),
    }
}
