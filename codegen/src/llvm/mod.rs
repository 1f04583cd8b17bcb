//! Finishes a module with LLVM: its entry points, a short run of passes, and machine code.

mod architecture;
pub mod bpf;
mod cpu_model;
mod entry;
mod export;
mod fitness;
mod single_lanes;
mod subtarget;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::FileType;
use inkwell::values::FunctionValue;
use lowering::kir::Program;

use crate::{Error, Export, Form, internal, mlir};

pub use architecture::Architecture;
pub use cpu_model::CpuModel;

/// Vectors and unrolling are explicit already, so only cleaning up and hoisting are left.
fn passes(program: &Program) -> String {
    // Of a script's checks on positions, many stay the same throughout an inner loop.
    let is_script = program.launches.iter().any(|launch| !launch.targets.is_empty());
    let unswitching = if is_script { ",simple-loop-unswitch<nontrivial>" } else { "" };
    let tidying = "early-cse<memssa>,instcombine<no-verify-fixpoint>";
    let loops = format!("loop-mssa(loop-rotate,licm{unswitching}),loop(indvars)");
    format!("always-inline,globaldce,function({tidying},simplifycfg,{loops},{tidying},adce,simplifycfg)")
}

/// What an object is for.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    InProcess,
    Exported(Export<'a>),
    /// One of several in a library for this CPU, with this before the name of each entry point.
    Part(&'a str, &'a CpuModel),
}

pub fn generate(program: &Program, purpose: Use, form: Form) -> Result<Vec<u8>, Error> {
    let (cpu, export) = match purpose {
        Use::InProcess => (CpuModel::whole_host(), None),
        Use::Exported(export) => (export.cpu.clone(), Some(export)),
        Use::Part(_, cpu) => (cpu.clone(), None),
    };
    let (context, machine) = (Context::create(), cpu.target_machine()?);
    let module = mlir::to_llvm(program, export.is_none(), &context)?;
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let entries =
        entry::define(&context, &module, program, export.is_none()).map_err(internal("building the entry points"))?;
    if let Use::Part(prefix, _) = purpose {
        for entry in [entries.prepare, entries.run, entries.scratch_bytes, entries.kept_bytes]
            .map(FunctionValue::as_global_value)
        {
            entry.set_name(&format!("{prefix}{}", entry.get_name().to_string_lossy()));
        }
    } else if export.is_none() && program.size_arguments > 0 && program.prepares_for_all_sizes() {
        let marker = module.add_function("daphne_prepares_once", context.void_type().fn_type(&[], false), None);
        let b = context.create_builder();
        b.position_at_end(context.append_basic_block(marker, ""));
        b.build_return(None).map_err(internal("building the entry points"))?;
    }
    let exported = export.map(|export| export::define(&context, &module, program, entries, export)).transpose()?;
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        add_attribute(&context, function, AttributeLoc::Function, "nounwind");
        // What is exported must run on any CPU, to refuse it.
        let is_exported = exported.iter().flatten().any(|&own| own == function);
        let (cpu, features) = if is_exported { cpu.architecture().baseline() } else { cpu.settings() };
        let width = (8 * program.vector_bytes).to_string();
        let settings = [("target-cpu", cpu), ("target-features", features), ("prefer-vector-width", &width)];
        for (key, value) in settings {
            function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
        }
    }
    module.verify().map_err(internal("LLVM's verifier"))?;
    module.run_passes(&passes(program), &machine, PassBuilderOptions::create()).map_err(internal("LLVM's passes"))?;
    single_lanes::store_as_scalars(&context, &module).map_err(internal("storing single lanes"))?;
    let file_type = match form {
        Form::LlvmIr => return Ok(module.print_to_string().to_bytes().to_vec()),
        Form::Assembly => FileType::Assembly,
        Form::Object => FileType::Object,
    };
    Ok(machine.write_to_memory_buffer(&module, file_type).map_err(internal("LLVM's back end"))?.as_slice().to_vec())
}

fn add_attribute(context: &Context, function: FunctionValue, to: AttributeLoc, name: &str) {
    function.add_attribute(to, context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0));
}
