//! Stores of one lane, as scalar stores.
//!
//! LLVM 22's x86 back end does the same, but forgets a truncation that it has folded into the store, and so
//! overwrites the next cells. Some masks become constant only in LLVM's passes, so this comes after them.
#![allow(unsafe_code)]

use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::{BasicValueEnum, CallSiteValue, InstructionValue};

pub fn store_as_scalars(context: &Context, module: &Module) -> Result<(), BuilderError> {
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    let stores: Vec<_> = blocks.flat_map(|block| block.get_instructions()).filter(is_masked_store).collect();
    let builder = context.create_builder();
    stores.into_iter().try_for_each(|store| replace(context, &builder, store))
}

fn is_masked_store(instruction: &InstructionValue) -> bool {
    let callee = CallSiteValue::try_from(*instruction).ok().and_then(CallSiteValue::get_called_fn_value);
    callee.is_some_and(|callee| callee.get_name().to_bytes().starts_with(b"llvm.masked.store."))
}

fn replace<'c>(context: &'c Context, builder: &Builder<'c>, store: InstructionValue<'c>) -> Result<(), BuilderError> {
    use BasicValueEnum::{PointerValue, VectorValue};
    let [Some(VectorValue(vector)), Some(PointerValue(start)), Some(VectorValue(mask))] =
        [0, 1, 2].map(|number| store.get_operand(number)?.value())
    else {
        unreachable!("a masked store takes a vector, a pointer and a mask")
    };
    if !mask.is_const() {
        return Ok(());
    }
    let lanes = (0..mask.get_type().get_size()).map(|lane| context.i32_type().const_int(lane.into(), false));
    let stored = lanes.filter(|&lane| !mask.const_extract_element(lane).into_int_value().is_null());
    let [lane] = Vec::from_iter(stored)[..] else { return Ok(()) };
    builder.position_before(&store);
    let value = builder.build_extract_element(vector, lane, "")?;
    // SAFETY: the index is that of a cell which the masked store writes.
    let cell = unsafe { builder.build_gep(value.get_type(), start, &[lane], "") }?;
    builder.build_store(cell, value)?;
    store.erase_from_basic_block();
    Ok(())
}
