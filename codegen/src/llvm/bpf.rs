//! LLVM's BPF back end.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::LLVMDiagnosticSeverity::LLVMDSError;
use inkwell::llvm_sys::core::{
    LLVMContextSetDiagnosticHandler, LLVMDisposeMessage, LLVMGetDiagInfoDescription, LLVMGetDiagInfoSeverity,
};
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetTriple};

use crate::{Error, internal};

/// The first with all comparisons. It is what devices are likeliest to have.
const INSTRUCTION_SET: &str = "v2";

thread_local! {
    static COMPLAINT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Without it, LLVM ends the process when a function outgrows the stack.
extern "C" fn note(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and its description is a C string that the caller frees.
    unsafe {
        if LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError {
            let description = LLVMGetDiagInfoDescription(diagnostic);
            COMPLAINT.set(Some(CStr::from_ptr(description).to_string_lossy().into()));
            LLVMDisposeMessage(description);
        }
    }
}

pub fn compile(text: &str) -> Result<Vec<u8>, Error> {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| Target::initialize_bpf(&InitializationConfig::default()));
    let (context, triple) = (Context::create(), TargetTriple::create("bpfel"));
    // SAFETY: the context is live, and the handler takes no data.
    unsafe { LLVMContextSetDiagnosticHandler(context.raw(), Some(note), std::ptr::null_mut()) };
    let machine = (Target::from_triple(&triple).map_err(internal("finding the BPF target"))?)
        .create_target_machine(
            &triple,
            INSTRUCTION_SET,
            "",
            OptimizationLevel::Default,
            RelocMode::Default,
            CodeModel::Default,
        )
        .ok_or("it has no machine")
        .map_err(internal("finding the BPF target"))?;
    let buffer = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "kernel");
    let module = context.create_module_from_ir(buffer).map_err(internal("LLVM's parser"))?;
    module.set_triple(&triple);
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module.verify().map_err(internal("LLVM's verifier"))?;
    module.run_passes("mem2reg", &machine, PassBuilderOptions::create()).map_err(internal("LLVM's passes"))?;
    let object = machine.write_to_memory_buffer(&module, FileType::Object).map_err(internal("LLVM's back end"))?;
    match COMPLAINT.take() {
        None => Ok(object.as_slice().to_vec()),
        Some(why) if why.contains("stack") => {
            Err(Error::BeyondBpf("a stage needs more than 512 bytes of stack".into()))
        }
        Some(why) => Err(internal("LLVM's back end")(why)),
    }
}
