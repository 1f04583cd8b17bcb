//! A kernel that was written in C, under its own signature. The function as it was written serves the calls that the kernel cannot.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use codegen::Architecture;
use frontend::c::{CFunction, Pointer};
use frontend::kernel::{Open, Written};
use mdh::{Buffer, Kernel, Role, Size};

use super::{Format, SIGNATURE, compile, folder_with};

/// What the kernel's own entry is called.
pub fn inner_name(kernel: &Kernel) -> String {
    format!("daphne_tuned_{}", kernel.name)
}

pub fn header(name: &str, Written { function, sizes }: &Written, open: &[Open]) -> String {
    let size = |(name, size): &(String, Size)| match (size.constant(), open.iter().find(|open| open.name == *name)) {
        (_, Some(Open { range, .. })) => format!("{name} from {} to {}", range.start(), range.end()),
        (value, None) => format!("{name} = {}", value.unwrap_or_default()),
    };
    let served = String::from_iter(sizes.iter().map(|it| size(it) + ", "));
    format!(
        "/* {SIGNATURE}{version} */
#ifndef DAPHNE_{name}_H
#define DAPHNE_{name}_H

#include <stddef.h>
#include <stdint.h>

/* Runs generated code for {served}if no array that it writes overlaps another. Otherwise it runs as it was written. */
{returned} {name}({parameters});

#endif
",
        version = env!("CARGO_PKG_VERSION"),
        returned = function.return_type,
        parameters = Vec::from_iter(function.parameters.iter().map(|(declaration, _)| declaration.as_str())).join(", "),
    )
}

/// Joins `object`, which has the kernel under its [`inner_name`], with the function around it.
pub fn link(
    object: &[u8],
    kernel: &Kernel,
    written: &Written,
    open: &[Open],
    format: Format,
    architecture: Architecture,
) -> Result<Vec<u8>> {
    ensure!(kernel.bound.is_empty(), "--bind would change the signature of a C function");
    let folder = folder_with("kernel.o", object)?;
    fs::write(folder.path().join("wrapper.c"), source(kernel, written, open))?;
    let includes = std::path::absolute(Path::new(&written.function.path))?.with_file_name("");
    let arguments = ["-O2", "-fPIC", "-w", "wrapper.c", "kernel.o", &format!("-I{}", includes.display())];
    Ok(fs::read(match format {
        Format::So => super::link(folder.path(), &arguments, architecture)?,
        _ => compile(folder.path(), &[&arguments[..], &["-r", "-nostdlib"]].concat(), architecture)?,
    })?)
}

/// What the wrapper does about the kernel's arrays, as C.
#[derive(Default)]
struct Steps {
    measuring: String,
    /// Each ends in `&&`.
    conditions: String,
    copying: String,
    has_copies: String,
    finishing: String,
}

impl Steps {
    /// Declares how many bytes of an array may be touched.
    fn measure(&mut self, function: &CFunction, array: &Buffer, whole: &str) {
        let (name, unit) = (&array.name, array.ty.bytes());
        let Some(Pointer { reached, needed, .. }) = function.pointers.iter().find(|pointer| pointer.name == *name)
        else {
            return self.measuring += &format!("int64_t daphne_bytes_{name} = {whole};\n");
        };
        self.measuring += &format!("int64_t daphne_bytes_{name} = 0;\n");
        for (cells, margins) in reached {
            let (bytes, holds) =
                (format!("({cells}) * {unit}"), String::from_iter(margins.iter().map(|it| format!("{it} >= 0 && "))));
            self.measuring += &format!("if ({holds}{bytes} > daphne_bytes_{name}) daphne_bytes_{name} = {bytes};\n");
        }
        self.conditions.extend(needed.iter().map(|cells| format!("({cells}) * {unit} <= daphne_bytes_{name} && ")));
    }

    /// The kernel works on a copy of an array that may end within its last row. So it does for an input that `is_written`, since
    /// an output must not overlap one. Gives what it is passed.
    fn stage(&mut self, array: &Buffer, whole: &str, is_written: bool) -> String {
        let (name, is_input) = (&array.name, array.role == Role::Input);
        let (own, bytes) =
            (format!("daphne_{}_{name}", if is_input { "in" } else { "out" }), format!("daphne_bytes_{name}"));
        let copy = if is_input {
            format!("daphne_copy({name}, {bytes}, {whole})")
        } else {
            format!("__builtin_malloc({whole})")
        };
        let is_needed = if is_input && is_written { "1".into() } else { format!("{bytes} < {whole}") };
        self.copying += &format!("void *{own} = {is_needed} ? {copy} : (void *){name};\n");
        self.has_copies += &format!("{own} && ");
        if !is_input {
            self.finishing +=
                &format!("if (daphne_has_run && {is_needed}) __builtin_memcpy({name}, {own}, {bytes});\n");
        }
        self.finishing += &format!("if ({is_needed}) __builtin_free({own});\n");
        own
    }
}

fn source(kernel: &Kernel, Written { function, sizes }: &Written, open: &[Open]) -> String {
    let CFunction { prelude, return_type, parameters, parameter_list, body, scalars, .. } = function;
    let (name, inner, returns) = (&kernel.name, inner_name(kernel), return_type != "void");
    let spelt = |size: &Size| size.spelt(&|at| format!("(int64_t){}", open[at].name));
    let whole = |buffer: &Buffer| spelt(&(buffer.shape.iter().product::<Size>() * buffer.ty.bytes() as i64));
    let mut buffers = Vec::from_iter(kernel.inputs().chain(kernel.outputs()).map(|(_, buffer)| buffer));
    buffers.truncate(buffers.len() - usize::from(returns));
    let is_written = |name: &String| buffers.iter().any(|it| it.role == Role::Output && it.name == *name);
    let arrays = BTreeMap::from_iter(buffers.iter().filter(|it| !scalars.contains(&it.name)).map(|&it| (&it.name, it)));

    let mut steps = Steps::default();
    steps.conditions.extend(sizes.iter().map(|(name, size)| format!("(int64_t){name} == {} && ", spelt(size))));
    for (&name, array) in &arrays {
        steps.measure(function, array, &whole(array));
        let others = arrays.keys().filter(|&&other| other < name && (is_written(name) || is_written(other)));
        steps.conditions.extend(
            others.map(|other| format!("daphne_apart({name}, daphne_bytes_{name}, {other}, daphne_bytes_{other}) && ")),
        );
    }
    let argument = |buffer: &&Buffer| match scalars.contains(&buffer.name) {
        true => format!("&{}", buffer.name),
        false => steps.stage(buffer, &whole(buffer), is_written(&buffer.name)),
    };
    let mut arguments = Vec::from_iter(buffers.iter().map(argument).chain(returns.then(|| "&daphne_result".into())));
    let mut parameter_types = vec!["const void *"; arguments.len()];
    arguments.extend(open.iter().map(|open| open.name.clone()));
    parameter_types.resize(arguments.len(), "int64_t");
    let Steps { measuring, conditions, copying, has_copies, finishing } = steps;
    format!(
        "#include <stddef.h>
#include <stdint.h>
{prelude}
__attribute__((visibility(\"hidden\"))) int {inner}({parameter_types});

static int daphne_apart(const void *daphne_a, size_t daphne_m, const void *daphne_b, size_t daphne_n) {{
    return (uintptr_t)daphne_a + daphne_m <= (uintptr_t)daphne_b || (uintptr_t)daphne_b + daphne_n <= (uintptr_t)daphne_a;
}}

static void *daphne_copy(const void *daphne_from, size_t daphne_some, size_t daphne_all) {{
    char *daphne_to = __builtin_malloc(daphne_all);
    if (daphne_to) __builtin_memset(daphne_to + daphne_some, 0, daphne_all - daphne_some);
    return daphne_to ? __builtin_memcpy(daphne_to, daphne_from, daphne_some) : daphne_to;
}}

static {return_type} daphne_written{parameter_list} {body}

{return_type} {name}{parameter_list} {{
{measuring}if ({conditions}1) {{
{declared}{copying}int daphne_has_run = {has_copies}{inner}({arguments}) >= 0;
{finishing}if (daphne_has_run) return {result};
}}
{returning}daphne_written({names});
}}
",
        parameter_types = parameter_types.join(", "),
        declared = if returns { format!("{return_type} daphne_result;\n") } else { String::new() },
        arguments = arguments.join(", "),
        result = if returns { "daphne_result" } else { "" },
        returning = if returns { "return " } else { "" },
        names = Vec::from_iter(parameters.iter().map(|(_, name)| name.as_str())).join(", "),
    )
}
