//! The C function of an exported kernel.

use inkwell::attributes::AttributeLoc;
use inkwell::builder::BuilderError;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::values::{FunctionValue, InstructionValue};
use inkwell::{AddressSpace, AtomicOrdering};
use lowering::kir::{Place, Program};

use super::entry::Entries;
use super::{Architecture, add_attribute, fitness};
use crate::{Error, Export, internal};

/// What LLVM's intrinsics turn into, beside these names with an `f` after them.
const LIBRARY_CALLS: [&str; 22] = [
    "acos", "asin", "atan", "ceil", "cos", "cosh", "exp10", "exp2", "floor", "fma", "fmod", "ldexp", "memcpy",
    "memmove", "memset", "pow", "round", "sin", "sincos", "sinh", "tan", "tanh",
];

const UNFIT_CPU: i32 = -2;

/// Returns the exported function.
pub fn define<'c>(
    context: &'c Context,
    module: &Module<'c>,
    program: &Program,
    entries: Entries<'c>,
    export: Export,
) -> Result<FunctionValue<'c>, Error> {
    let bitcode: &[u8] = match export.cpu.architecture() {
        Architecture::X86_64 => include_bytes!(concat!(env!("OUT_DIR"), "/pool-x86_64.bc")),
        Architecture::AArch64 => include_bytes!(concat!(env!("OUT_DIR"), "/pool-aarch64.bc")),
    };
    let bitcode = MemoryBuffer::create_from_memory_range_copy(bitcode, "pool");
    let pool = Module::parse_bitcode_from_buffer(&bitcode, context).map_err(internal("reading the thread pool"))?;
    pool.set_triple(&module.get_triple());
    pool.set_data_layout(&module.get_data_layout());
    module.link_in_module(pool).map_err(internal("linking the thread pool"))?;

    let call = module.get_function("daphne_call").expect("pool.c defines it");
    for (function, name) in
        [(entries.run, "kernel.run"), (entries.scratch_bytes, "kernel.scratch_bytes"), (call, "pool.call")]
    {
        function.set_linkage(Linkage::Internal);
        function.as_global_value().set_name(name);
    }
    fitness::declare(context, module);
    let is_library_call = |name: &&str| [Some(export.name), export.name.strip_suffix('f')].contains(&Some(*name));
    if module.get_function(export.name).is_some() || LIBRARY_CALLS.iter().any(is_library_call) {
        return Err(Error::ReservedName(export.name.into()));
    }
    define_body(context, module, program, call, export)
        .and_then(|body| define_guard(context, module, body, export))
        .map_err(internal("building the exported function"))
}

/// The exported function: it refuses a CPU that would die of an illegal instruction in `body`.
fn define_guard<'c>(
    context: &'c Context,
    module: &Module<'c>,
    body: FunctionValue<'c>,
    export: Export,
) -> Result<FunctionValue<'c>, BuilderError> {
    let (b, status) = (context.create_builder(), context.i32_type());
    let function = module.add_function(export.name, body.get_type(), None);
    let [entry, ask, accept, run, refuse] = [""; 5].map(|label| context.append_basic_block(function, label));
    // The answer is kept, since `cpuid` takes microseconds in a virtual machine.
    let is_fit = module.add_global(status, None, "cpu.is_fit");
    is_fit.set_linkage(Linkage::Internal);
    is_fit.set_initializer(&status.const_zero());
    let share = |access: Option<InstructionValue>| {
        let access = access.expect("loads and stores are instructions");
        access.set_atomic_ordering(AtomicOrdering::Monotonic).expect("they may be atomic");
    };

    b.position_at_end(entry);
    let known = b.build_load(status, is_fit.as_pointer_value(), "")?.into_int_value();
    share(known.as_instruction());
    b.build_switch(known, run, &[(status.const_zero(), ask)])?;

    b.position_at_end(ask);
    let missing = fitness::missing_features(context, module, &b, export.cpu)?;
    b.build_switch(missing, refuse, &[(missing.get_type().const_zero(), accept)])?;

    b.position_at_end(accept);
    share(Some(b.build_store(is_fit.as_pointer_value(), status.const_int(1, false))?));
    b.build_unconditional_branch(run)?;

    b.position_at_end(run);
    let buffers: Vec<_> = function.get_param_iter().map(Into::into).collect();
    let call = b.build_call(body, &buffers, "")?;
    call.set_tail_call(true);
    b.build_return(Some(&call.try_as_basic_value().unwrap_basic()))?;

    b.position_at_end(refuse);
    b.build_return(Some(&status.const_int(UNFIT_CPU as u64, true))).map(|_| function)
}

fn define_body<'c>(
    context: &'c Context,
    module: &Module<'c>,
    program: &Program,
    call: FunctionValue<'c>,
    export: Export,
) -> Result<FunctionValue<'c>, BuilderError> {
    let (b, pointer, word) = (context.create_builder(), context.ptr_type(AddressSpace::default()), context.i64_type());
    let count = program.memories.values().filter(|memory| matches!(memory.place, Place::Argument(_))).count();
    let signature = context.i32_type().fn_type(&vec![pointer.into(); count], false);
    let function = module.add_function("kernel.call", signature, Some(Linkage::Internal));
    // Not even its prologue may run before the CPU is checked.
    add_attribute(context, function, AttributeLoc::Function, "noinline");
    b.position_at_end(context.append_basic_block(function, ""));

    let list = context.struct_type(&vec![pointer.into(); count], false);
    let buffers = b.build_alloca(list, "buffers")?;
    for (index, buffer) in function.get_param_iter().enumerate() {
        b.build_store(b.build_struct_gep(list, buffers, index as u32, "")?, buffer)?;
    }
    let values =
        word.const_array(&export.sizes.iter().map(|&size| word.const_int(size as u64, true)).collect::<Vec<_>>());
    let sizes = b.build_alloca(values.get_type(), "sizes")?;
    b.build_store(sizes, values)?;
    let status = b
        .build_call(call, &[buffers.into(), sizes.into(), word.const_int(program.workers as u64, false).into()], "")?
        .try_as_basic_value()
        .unwrap_basic();
    b.build_return(Some(&status)).map(|_| function)
}
