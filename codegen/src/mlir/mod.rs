//! The kernel IR as an MLIR module, and that module's way down to LLVM IR.

mod foreign;
mod function;
mod operations;
mod polling;
mod translate;

use std::cell::RefCell;
use std::rc::Rc;

use lowering::kir::Program;
use melior::Context;
use melior::diagnostic::Diagnostic;
use melior::ir::operation::OperationLike;
use melior::ir::{BlockLike, Location, Module};
use melior::pass::PassManager;

pub use self::foreign::reprint_mlir;
use crate::{Error, internal};

/// The function of a launch takes a `memref` for each memory and one for the status, then the size
/// arguments, then the number of the task. If it is interruptible, the address of the flag for that comes last.
pub fn launch_name(launch: usize) -> String {
    format!("launch.{launch}")
}

/// The text of all that `context` reports from now on.
fn diagnostics(context: &Context, print: fn(&Diagnostic) -> String) -> Rc<RefCell<String>> {
    let text = Rc::new(RefCell::new(String::new()));
    let sink = Rc::clone(&text);
    context.attach_diagnostic_handler(move |diagnostic| {
        sink.borrow_mut().push_str(&print(&diagnostic));
        true
    });
    text
}

pub fn with_module<T>(
    program: &Program,
    is_interruptible: bool,
    then: impl FnOnce(&Context, &mut Module) -> Result<T, Error>,
) -> Result<T, Error> {
    // A context for each module, because a context never frees the constants that it has seen.
    let context = Context::new_with_threading(false);
    translate::load_dialects(&context);
    let diagnostics = diagnostics(&context, |diagnostic| format!("\n{diagnostic}"));

    let mut module = Module::new(Location::unknown(&context));
    for (index, launch) in program.launches.iter().enumerate() {
        let function = function::build(&context, program, launch, &launch_name(index), is_interruptible)
            .map_err(internal("building MLIR"))?;
        module.body().append_operation(function);
    }
    let result = if module.as_operation().verify() {
        then(&context, &mut module)
    } else {
        Err(internal("MLIR")("invalid module"))
    };
    result.map_err(|error| match error {
        Error::Internal { stage, message } => Error::Internal { stage, message: message + &diagnostics.borrow() },
        other => other,
    })
}

pub fn to_llvm<'a>(
    program: &Program,
    is_interruptible: bool,
    llvm: &'a inkwell::context::Context,
) -> Result<inkwell::module::Module<'a>, Error> {
    with_module(program, is_interruptible, |context, module| {
        let passes = PassManager::new(context);
        passes.enable_verifier(false);
        translate::add_lowerings(&passes);
        passes.run(module).map_err(internal("MLIR's passes"))?;
        translate::translate(module, llvm).ok_or_else(|| internal("MLIR")("the module has no form in LLVM IR"))
    })
}
