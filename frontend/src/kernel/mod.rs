//! Kernel files (`.mdh`): one `out_view ∘ md_hom ∘ inp_view`, generic in its types and sizes.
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

mod embedding;
mod functions;
mod indices;
mod inference;
mod instance;
mod parameters;
mod parser;
mod syntax;
mod terms;

pub use embedding::imported;
pub use inference::Input;
pub use instance::Instance;
pub use parameters::{Argument, Arguments};

use crate::{Cursor, Diagnostics, Source};
use syntax::{BufferView, Definition};

/// A parsed kernel whose parameters have no values yet.
#[derive(Clone, Debug)]
pub struct KernelFile {
    source: Source,
    definition: Definition,
}

pub fn parse(source: &Source) -> Result<KernelFile, Diagnostics> {
    let definition = parser::file(&mut Cursor::new(source)).map_err(|mistake| mistake.in_source(source))?;
    Ok(KernelFile { source: source.clone(), definition })
}

impl KernelFile {
    pub fn name(&self) -> &str {
        &self.definition.name.text
    }

    /// The buffers that a caller supplies, in the order of the kernel's inputs.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.supplied().map(|buffer| buffer.name.text.as_str())
    }

    fn supplied(&self) -> impl Iterator<Item = &BufferView> {
        self.definition.inputs.iter().filter(|buffer| buffer.values.is_none())
    }

    /// In the order of the kernel's outputs.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        let kept = self.definition.outputs.iter().filter(|buffer| !buffer.is_dropped());
        kept.map(|buffer| buffer.name.text.as_str())
    }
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
