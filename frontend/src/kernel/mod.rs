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

pub use embedding::imported;
pub use inference::Input;
pub use instance::Instance;
pub use parameters::{Argument, Arguments, Open};

use std::sync::Arc;

use crate::{Diagnostic, Diagnostics, Source, Sources};
use syntax::Definition;

/// A parsed kernel whose parameters have no values yet.
#[derive(Clone, Debug)]
pub struct KernelFile {
    sources: Sources,
    definition: Arc<Definition>,
}

/// The files that it imports are looked for beside the one that `source` is named after.
pub fn parse(source: &Source) -> Result<KernelFile, Diagnostics> {
    let mut files = file::Files::new(source);
    let definition = files.kernel_of(source).map_err(|mistake| Diagnostics::across(&files.sources, vec![mistake]))?;
    Ok(KernelFile { sources: files.sources, definition })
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
        self.definition.outputs.iter().map(|(name, _)| name.text.as_str())
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// With the text of the file that it is in.
    pub fn located(&self, mistake: Diagnostic) -> Diagnostics {
        Diagnostics::across(&self.sources, vec![mistake])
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
