//! A kernel that was written in C, under its own signature. The function as it was written serves the calls that the kernel cannot.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use codegen::Architecture;
use frontend::c::CFunction;
use frontend::kernel::{Open, Written};
use mdh::{Buffer, Kernel, Size};

use super::{Format, SIGNATURE, compile};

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
    let folder = tempfile::tempdir().context("cannot make a temporary folder to link in")?;
    fs::write(folder.path().join("kernel.o"), object)?;
    fs::write(folder.path().join("wrapper.c"), source(kernel, written, open))?;
    let includes = std::path::absolute(Path::new(&written.function.path))?.with_file_name("");
    let mut arguments = Vec::from(["-O2", "-fPIC", "-w", "wrapper.c", "kernel.o"].map(String::from));
    arguments.push(format!("-I{}", includes.display()));
    Ok(fs::read(match format {
        Format::So => super::link(folder.path(), &arguments, architecture)?,
        _ => compile(folder.path(), &[arguments, vec!["-r".into(), "-nostdlib".into()]].concat(), architecture)?,
    })?)
}

fn source(kernel: &Kernel, Written { function, sizes }: &Written, open: &[Open]) -> String {
    let CFunction { prelude, return_type, parameters, parameter_list, body, scalars, .. } = function;
    let (name, inner, returns) = (&kernel.name, inner_name(kernel), return_type != "void");
    let spelt = |size: &Size| size.spelt(&|at| format!("(int64_t){}", open[at].name));
    let bytes = |buffer: &Buffer| spelt(&(buffer.shape.iter().product::<Size>() * buffer.ty.bytes() as i64));
    let (inputs, mut outputs) =
        (Vec::from_iter(kernel.inputs().map(|it| it.1)), Vec::from_iter(kernel.outputs().map(|it| it.1)));
    outputs.truncate(outputs.len() - usize::from(returns));
    let arrays = Vec::from_iter(inputs.iter().filter(|input| !scalars.contains(&input.name)).chain(&outputs));

    let mut conditions = Vec::from_iter(sizes.iter().map(|(name, size)| format!("(int64_t){name} == {}", spelt(size))));
    for (output, other) in outputs.iter().flat_map(|output| arrays.iter().map(move |other| (output, other))) {
        let apart = format!("daphne_apart({}, {}, {}, {})", output.name, bytes(output), other.name, bytes(other));
        conditions.extend((output.name != other.name).then_some(apart));
    }
    // An output must not overlap an input, so an array that is both is read from a copy.
    let (mut arguments, mut parameter_types, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    for input @ Buffer { name, .. } in inputs {
        let is_written = outputs.iter().any(|output| output.name == *name);
        copies.extend(
            is_written.then(|| (format!("daphne_old_{name}"), format!("daphne_copy({name}, {})", bytes(input)))),
        );
        arguments.push(format!(
            "{}{name}",
            if is_written {
                "daphne_old_"
            } else if scalars.contains(name) {
                "&"
            } else {
                ""
            }
        ));
    }
    arguments.extend(outputs.iter().map(|output| output.name.clone()).chain(returns.then(|| "&daphne_result".into())));
    parameter_types.resize(arguments.len(), "const void *");
    arguments.extend(open.iter().map(|open| open.name.clone()));
    parameter_types.resize(arguments.len(), "int64_t");
    let each = |line: fn(&(String, String)) -> String| String::from_iter(copies.iter().map(line));
    format!(
        "#include <stddef.h>
#include <stdint.h>

__attribute__((visibility(\"hidden\"))) int {inner}({parameter_types});

static int daphne_apart(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {{
    return (uintptr_t)a + a_bytes <= (uintptr_t)b || (uintptr_t)b + b_bytes <= (uintptr_t)a;
}}

static void *daphne_copy(const void *cells, size_t bytes) {{
    void *copy = __builtin_malloc(bytes);
    return copy ? __builtin_memcpy(copy, cells, bytes) : copy;
}}

{prelude}
static {return_type} daphne_written{parameter_list} {body}

{return_type} {name}{parameter_list} {{
    if ({conditions}1) {{
        {declared}{copied}
        int daphne_has_run = {has_copies}{inner}({arguments}) >= 0;
        {freed}
        if (daphne_has_run) return {result};
    }}
    {returning}daphne_written({names});
}}
",
        parameter_types = parameter_types.join(", "),
        conditions = String::from_iter(conditions.into_iter().map(|condition| condition + " && ")),
        declared = if returns { format!("{return_type} daphne_result; ") } else { String::new() },
        copied = each(|(copy, made)| format!("void *{copy} = {made}; ")),
        has_copies = each(|(copy, _)| format!("{copy} && ")),
        freed = each(|(copy, _)| format!("__builtin_free({copy}); ")),
        arguments = arguments.join(", "),
        result = if returns { "daphne_result" } else { "" },
        returning = if returns { "return " } else { "" },
        names = Vec::from_iter(parameters.iter().map(|(_, name)| name.as_str())).join(", "),
    )
}
