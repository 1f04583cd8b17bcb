//! Prints the kernel IR: as machine code through MLIR and LLVM, as text for a GPU with [`device_source`], as [`verilog`] or as [`bpf`].
//! It decides nothing: lowering has.
//!
//! An object from [`compile`] needs nothing but the C library, and defines
//!
//! ```c
//! typedef void Task(void *frame, int64_t task, int64_t worker);
//! // Runs tasks 0 to tasks - 1. Those that run at once get different workers, all below `workers`.
//! typedef void ParallelFor(void *pool, int64_t tasks, int64_t workers, Task *task, void *frame);
//!
//! int64_t daphne_scratch_bytes(const int64_t *sizes), daphne_kept_bytes(const int64_t *sizes);
//! // Returns the lowest check that failed, or UINT32_MAX. `pool` starts with a pointer to a byte. Once that is not 0,
//! // the call soon returns, with unspecified results. Its third pointer is to the kept space.
//! uint32_t daphne_run(void *const *buffers, const int64_t *sizes, void *scratch, ParallelFor *, void *pool);
//! // Does the work on bound inputs. Calls with the same sizes and kept space rely on what it leaves.
//! uint32_t daphne_prepare(void *const *buffers, const int64_t *sizes, void *scratch, ParallelFor *, void *pool);
//! // It is there only if that also serves calls with other sizes.
//! void daphne_prepares_once(void);
//! ```
//!
//! ```
//! use mdh::{Access, Buffer, Function, Kernel, Operand, Role, ScalarType::F32, Stage};
//!
//! let mut kernel = Kernel::new("Copy");
//! let [from, to] = [Role::Input, Role::Output].map(|role| kernel.buffers.push(Buffer::dense("", F32, vec![64.into()], role)));
//! kernel.stages.push(Stage {
//!     extents: vec![64.into()],
//!     operands: vec![Operand::Read(Access::of_dims(from, 1, &[0]))],
//!     function: Function::identity(&[F32]),
//!     combine: vec![mdh::Combine::Concat],
//!     outputs: vec![Some(Access::of_dims(to, 1, &[0]))],
//!     grouping: None,
//! });
//! let machine = machine::Machine::host(1);
//! let program = lowering::lower(&kernel, &lowering::default_config(&kernel, &[], &machine), &machine)?;
//! assert!(codegen::mlir_text(&program)?.contains("vector.store"));
//! assert!(codegen::compile(&program)?.starts_with(b"\x7fELF"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod bpf;
mod device;
mod llvm;
mod mlir;
pub mod verilog;

use std::ops::RangeInclusive;

pub use device::{Dialect, device_source};
pub use llvm::{Architecture, CpuModel};
use lowering::kir::{Arithmetic, Program};
pub use mlir::reprint_mlir;

/// Changes whenever the code for a kernel and a configuration may.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("GENERATOR_HASH"));
/// Must change whenever an older object could no longer be loaded and called. Baselines keep objects across versions.
pub const INTERFACE: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a function cannot be exported as `{0}`: generated code needs the C library's function of that name")]
    ReservedName(String),
    #[error("no CPU is called `{name}`; {}", suggestion(similar))]
    UnknownCpu { name: String, similar: Vec<String> },
    #[error("`{0}` is a 32-bit CPU, and only x86-64 and AArch64 are supported")]
    NarrowCpu(String),
    #[error("the kernel is beyond eBPF: {0}")]
    BeyondBpf(String),
    #[error("internal error in {stage}: {message}")]
    Internal { stage: &'static str, message: String },
}

/// A C function that takes one pointer for each input and output, and brings its own threads and scratch space.
/// It returns 0, or 1 more than the lowest check that failed, or a negative number if it could not run.
#[derive(Clone, Copy, Debug)]
pub struct Export<'a> {
    pub name: &'a str,
    /// The values that each size argument may have.
    pub sizes: &'a [RangeInclusive<i64>],
    /// Whether the caller passes them, after the buffers. Otherwise each has its greatest.
    pub takes_sizes: bool,
    /// The number and the bytes of each bound input. Those go to `NAME_prepare`, whose result the function takes first.
    pub bound: &'a [(usize, usize)],
    pub cpu: &'a CpuModel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    LlvmIr,
    Assembly,
    Object,
}

/// A relocatable object for this CPU.
pub fn compile(program: &Program) -> Result<Vec<u8>, Error> {
    llvm::generate(program, llvm::Use::InProcess, Form::Object)
}

/// As [`compile`], with `prefix` before the name of each entry point.
pub fn compile_part(program: &Program, prefix: &str, cpu: &CpuModel) -> Result<Vec<u8>, Error> {
    llvm::generate(program, llvm::Use::Part(prefix, cpu), Form::Object)
}

/// The C source of `daphne_pool_create` and `daphne_parallel_for`.
pub const POOL_SOURCE: &str = include_str!("../support/pool.c");

pub fn export(program: &Program, export: Export, form: Form) -> Result<Vec<u8>, Error> {
    llvm::generate(program, llvm::Use::Exported(export), form)
}

/// One function for each launch, which runs one task.
pub fn mlir_text(program: &Program) -> Result<String, Error> {
    mlir::with_module(program, false, |_, module| Ok(module.as_operation().to_string()))
}

fn suggestion(similar: &[String]) -> String {
    match similar {
        [] => "the names are LLVM's, such as x86-64-v3, skylake-avx512, znver4, aarch64 and neoverse-n1".into(),
        _ => format!("did you mean {}?", similar.join(" or ")),
    }
}

fn internal<E: ToString>(stage: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Internal { stage, message: error.to_string() }
}

/// In C and in MLIR.
fn library_names(op: mdh::UnaryOp) -> [&'static str; 2] {
    let mdh::operation::Code::Library { c, mlir } = op.definition().code else {
        unreachable!("the lowering expands it")
    };
    [c, mlir]
}

/// In C and in Verilog.
fn infix(op: Arithmetic, a: &str, b: &str) -> String {
    let sign = match op {
        Arithmetic::Min => return format!("{a} < {b} ? {a} : {b}"),
        Arithmetic::Max => return format!("{a} > {b} ? {a} : {b}"),
        Arithmetic::Pow => unreachable!("it is a function"),
        Arithmetic::Add => "+",
        Arithmetic::Sub => "-",
        Arithmetic::Mul => "*",
        Arithmetic::Div => "/",
        Arithmetic::Rem => "%",
        Arithmetic::And => "&",
        Arithmetic::Or => "|",
        Arithmetic::Xor => "^",
        Arithmetic::ShiftLeft => "<<",
        Arithmetic::ShiftRight => ">>",
    };
    format!("{a} {sign} {b}")
}
