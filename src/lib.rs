//! An auto-tuning array compiler: the library behind the `daphne` command.
//!
//! [`engine`] turns a kernel into loaded code for a [`target`], [`script`] runs DaphneDSL on top of it, [`tune`]
//! finds and stores faster configurations, and [`emit`] exports them. [`bench`] looks for regressions, [`exchange`]
//! moves records between databases, and [`report`] shows them.
//!
//! ```
//! use daphne::engine::Engine;
//!
//! let text = "Total<T | N> := out_view(s: (i) -> ()) o md_hom<N>(id, (+)) o inp_view((i) -> index(i))";
//! let file = frontend::kernel::parse(&frontend::Source::new("total.mdh", text))?;
//! let kernel = file.instantiate(&file.arguments([("T", "si64"), ("N", "101")])?)?.kernel;
//!
//! let mut engine = Engine::new(1, None, |_| {});
//! let mut outputs = [runtime::Array::blank(mdh::ScalarType::Si64, Vec::new())];
//! engine.load(&kernel, &[])?.call(&[], &[], &mut outputs)?;
//! assert_eq!(outputs[0].fetch()?.get(0).to_i128(), 5050);
//! # Ok::<(), anyhow::Error>(())
//! ```

pub mod bench;
pub mod cli;
pub mod emit;
pub mod engine;
pub mod exchange;
mod kernel_call;
mod process;
pub mod report;
pub mod roofline;
pub mod script;
pub mod strategy;
pub mod target;
mod text;
mod timing;
pub mod tune;
