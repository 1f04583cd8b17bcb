//! The C header of an exported kernel.

use anyhow::{Result, ensure};
use mdh::{Buffer, Kernel, Role};

use super::{Destination, SIGNATURE};

/// Of C and C++, and the types that the header itself names.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline \
    int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch template \
    this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t \
    while xor xor_eq int8_t int32_t int64_t uint8_t uint32_t uint64_t";

pub fn header(kernel: &Kernel, sizes: &[i64], to: &Destination) -> Result<String> {
    let name = &kernel.name;
    ensure!(is_identifier(name) && name != "main", "a C function cannot be called `{name}`: rename the kernel");
    let mut names: Vec<String> = Vec::new();
    let (mut parameters, mut shapes) = (Vec::new(), String::new());
    for buffer in kernel.arguments() {
        let own = Some(buffer.name.clone()).filter(|own| is_identifier(own) && !names.contains(own));
        let mut fallbacks =
            (names.len()..).map(|number| format!("buffer{number}")).filter(|name| !names.contains(name));
        let parameter = own.or_else(|| fallbacks.next()).unwrap_or_default();
        let qualifier = if buffer.role == Role::Input { "const " } else { "" };
        parameters.push(format!("{qualifier}{} *{parameter}", buffer.ty.c_name()));
        shapes += &format!(" *   {parameter}: {}\n", shape(buffer, sizes));
        names.push(parameter);
    }
    Ok(format!(
        "/* {SIGNATURE}{version} for {threads} thread(s) on: {cpu} */
#ifndef DAPHNE_{name}_H
#define DAPHNE_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

/* Buffers are row-major and aligned for their elements. An output must overlap no other buffer.
{shapes} *
 * Returns  0 on success;
 *          1 or more if a check failed, such as for an integer division by zero;
 *         -1 if there is too little memory;
 *         -2 if this CPU lacks an instruction set of the one above.
 * Several threads may call it at once. */
int {name}({parameters});

#ifdef __cplusplus
}}
#endif

#endif
",
        version = env!("CARGO_PKG_VERSION"),
        threads = to.machine.threads,
        cpu = to.cpu.as_ref().map_or_else(machine::identity, |cpu| cpu.name.clone()).replace('*', ""),
        parameters = parameters.join(", "),
    ))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && KEYWORDS.split(' ').all(|keyword| keyword != name)
}

fn shape(buffer: &Buffer, sizes: &[i64]) -> String {
    let extents: Vec<_> = buffer.shape.iter().map(|size| size.evaluate(sizes).to_string()).collect();
    if extents.is_empty() { "one value".into() } else { extents.join(" x ") }
}
