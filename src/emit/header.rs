//! The C header of an exported kernel.

use anyhow::{Result, ensure};
use frontend::kernel::Open;
use mdh::{Buffer, Kernel, Role};

use super::{Destination, SIGNATURE};

/// Of C and C++, the types that the header itself names, and common macros.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline \
    int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch template \
    this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t \
    while xor xor_eq int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t NULL EOF NAN INFINITY errno stdin stdout stderr";

pub fn header(kernel: &Kernel, sizes: &[i64], open: &[Open], to: &Destination) -> Result<String> {
    let name = &kernel.name;
    ensure!(is_identifier(name) && name != "main", "a C function cannot be called `{name}`: rename the kernel");
    let mut names: Vec<String> = Vec::new();
    let mut distinct = |wanted: &str, kind: &str| {
        let fallbacks = (names.len()..).map(|number| format!("{kind}{number}"));
        let free = [wanted.into()].into_iter().chain(fallbacks).find(|it| is_identifier(it) && !names.contains(it));
        names.push_mut(free.unwrap_or_default()).clone()
    };
    let buffers =
        kernel.inputs().chain(kernel.outputs()).map(|(id, buffer)| (id, buffer, distinct(&buffer.name, "buffer")));
    let (buffers, open_names) =
        (Vec::from_iter(buffers), Vec::from_iter(open.iter().map(|open| distinct(&open.name, "size"))));
    let (mut parameters, mut bound, mut shapes) = (Vec::new(), Vec::new(), String::new());
    for (id, buffer, parameter) in buffers {
        let qualifier = if buffer.role == Role::Input { "const " } else { "" };
        let list = if kernel.bound.contains(&id) { &mut bound } else { &mut parameters };
        list.push(format!("{qualifier}{} *{parameter}", buffer.ty.c_name()));
        let bits = if buffer.ty.is_half() { format!(", the bits of {}", buffer.ty) } else { String::new() };
        shapes += &format!(" *   {parameter}: {}{bits}\n", shape(buffer, sizes, &open_names));
    }
    for (parameter, Open { range, .. }) in open_names.iter().zip(open) {
        parameters.push(format!("int64_t {parameter}"));
        shapes += &format!(" *   {parameter}: from {} to {}\n", range.start(), range.end());
    }
    let mut binding = String::new();
    if !bound.is_empty() {
        let (constants, bound) = (distinct("constants", "constants"), bound.join(", "));
        parameters.insert(0, format!("void *{constants}"));
        binding = format!(
            "/* Copies the constant inputs, or gives NULL if there is too little memory. The first call with the result lays them
 * out, and so does one whose sizes differ from the last. */
void *{name}_prepare({bound});
void {name}_release(void *{constants});

"
        );
    }
    let refusal = if open.is_empty() && binding.is_empty() {
        "."
    } else {
        ";\n *         -3 if a size is out of its range, or the constants are NULL."
    };
    let parameters = parameters.join(", ");
    let (hardware, failures, further) = match &to.arch {
        Some(arch) => (
            format!("CUDA, on {arch} or later"),
            "there is no driver, no such GPU with enough shared memory, or this is the child of a process that has used CUDA;
 *         -3 if a buffer on the device does not start at a multiple of 16 bytes;
 *         -4 if the device fails.
 * It runs in the thread's current context, or else in the first GPU's primary context."
                .to_owned(),
            format!(
                "
/* The same for buffers on the device. It enqueues its work on `stream`, a CUstream, and waits only if a check could fail. */
int {name}_on_device({parameters}, void *{});
",
                distinct("stream", "stream")
            ),
        ),
        None => {
            let cpu = to.cpu.as_ref().map_or_else(machine::identity, |cpu| cpu.name.clone()).replace('*', "");
            let failures = format!("this CPU lacks an instruction set of the one above{refusal}");
            (format!("{} thread(s) on: {cpu}", to.machine.threads), failures, String::new())
        }
    };
    Ok(format!(
        "/* {SIGNATURE}{version} for {hardware} */
#ifndef DAPHNE_{name}_H
#define DAPHNE_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

{binding}/* Buffers are row-major and aligned for their elements. An output must overlap no other buffer.
{shapes} *
 * Returns  0 on success;
 *          1 or more if a check failed, such as for an integer division by zero;
 *         -1 if there is too little memory;
 *         -2 if {failures}
 * Several threads may call it at once. */
int {name}({parameters});
{further}
#ifdef __cplusplus
}}
#endif

#endif
",
        version = env!("CARGO_PKG_VERSION"),
    ))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && KEYWORDS.split(' ').all(|keyword| keyword != name)
}

fn shape(buffer: &Buffer, sizes: &[i64], open: &[String]) -> String {
    let spelt = |size: &mdh::Size| {
        if open.is_empty() { size.evaluate(sizes).to_string() } else { size.spelt(&|at| open[at].clone()) }
    };
    let extents: Vec<_> = buffer.shape.iter().map(spelt).collect();
    if extents.is_empty() { "one value".into() } else { extents.join(" x ") }
}
