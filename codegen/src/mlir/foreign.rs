//! Text in dialects that MLIR does not know, such as DaphneIR.

use melior::Context;
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::ir::operation::{OperationLike, OperationPrintingFlags};

/// Has MLIR parse and verify `text`, and print it in its own way, with locations. An error is MLIR's report.
pub fn reprint_mlir(text: &str) -> Result<String, String> {
    let context = Context::new_with_registry(&DialectRegistry::new(), false);
    context.set_allow_unregistered_dialects(true);
    let report = super::diagnostics(&context, |diagnostic| format!("{}: {diagnostic}\n", diagnostic.location()));
    let module = Module::parse(&context, text).filter(|module| module.as_operation().verify());
    let flags = OperationPrintingFlags::new().enable_debug_info(true, false);
    module.ok_or_else(|| report.take())?.as_operation().to_string_with_flags(flags).map_err(|error| error.to_string())
}
