//! What melior and inkwell do not wrap: choosing the parts of MLIR, and the step between the two.
#![allow(unsafe_code)]

use inkwell::context::Context;
use inkwell::module::Module;

// In `parts.cpp`.
unsafe extern "C" {
    fn daphne_load_dialects(context: mlir_sys::MlirContext);
    fn daphne_add_lowerings(manager: mlir_sys::MlirPassManager);
}

pub fn load_dialects(context: &melior::Context) {
    // SAFETY: the context is alive, and nothing else is using it.
    unsafe { daphne_load_dialects(context.to_raw()) }
}

/// Those that leave only the LLVM dialect.
pub fn add_lowerings(manager: &melior::pass::PassManager) {
    // SAFETY: the manager is alive, and takes the passes over.
    unsafe { daphne_add_lowerings(manager.to_raw()) }
}

pub fn translate<'a>(module: &melior::ir::Module, context: &'a Context) -> Option<Module<'a>> {
    // SAFETY: both handles are alive, and the two crates bind one and the same LLVM.
    let translated =
        unsafe { mlir_sys::mlirTranslateModuleToLLVMIR(module.as_operation().to_raw(), context.raw().cast()) };
    // SAFETY: the module is new, so nothing else owns it, and it lives in `context`, which outlives it.
    (!translated.is_null()).then(|| unsafe { Module::new(translated.cast()) })
}
