//! The C of a library that launches a kernel through the CUDA driver: tables for `cuda_host.c`, and two functions.

use anyhow::Result;
use devices::gpu::Nvrtc;
use lowering::HostPlan;
use mdh::Kernel;

/// `code` is the kernel's CUDA C. The kernel's name has been checked to be an identifier.
pub fn source(kernel: &Kernel, sizes: &[i64], plan: &HostPlan, code: &str, arch: &str) -> Result<String> {
    // With a suffix, no later GPU could load the code.
    let arch = arch.trim_end_matches(['a', 'f']);
    let nvrtc = Nvrtc::find_for(arch)?;
    let [cubin, ptx] = [nvrtc.cubin(code, arch)?, nvrtc.ptx(code, arch)?.into_bytes()]
        .map(|bytes| String::from_iter(bytes.chunks(32).map(|line| list(line.iter()) + "\n")));
    let (name, buffers) = (&kernel.name, kernel.arguments().count());
    let launches = list(plan.grids.iter().map(|grid| {
        let (blocks, shared) = (grid.blocks.evaluate(sizes), grid.dynamic_shared_bytes());
        format!("{{\"{}\", {blocks}, {}, {shared}}}", grid.entry, grid.threads)
    }));
    let parameters = list((0..buffers).map(|number| format!("void *buffer{number}")));
    Ok(format!(
        "enum {{ DAPHNE_INPUTS = {inputs}, DAPHNE_BUFFERS = {buffers}, DAPHNE_SIZES = {size_count}, DAPHNE_CAPABILITY = {capability},
       DAPHNE_CAN_FAIL = {can_fail}, DAPHNE_WRITES_ALL_CELLS = {writes_all} }};
static const unsigned long long daphne_bytes[] = {{{bytes}}}, daphne_sizes[] = {{{values} 0}}, daphne_scratch_bytes = {scratch};
static const struct {{ const char *entry; unsigned blocks, threads, shared_bytes; }} daphne_launches[] = {{{launches}}};
static _Alignas(16) const unsigned char daphne_cubin[] = {{{cubin} 0}};
static const unsigned char daphne_ptx[] = {{{ptx} 0}};
{host}
/* They have their names only in the object, so that those clash with nothing above. */
int daphne_with_copies({plain}) __asm__(\"{name}\");
int daphne_without_copies({parameters} void *stream) __asm__(\"{name}_on_device\");
int daphne_with_copies({plain}) {{ return daphne_call((void *[]){{{arguments}}}, 0, 1); }}
int daphne_without_copies({parameters} void *stream) {{ return daphne_call((void *[]){{{arguments}}}, stream, 0); }}
",
        inputs = kernel.inputs().count(),
        size_count = sizes.len(),
        capability = Nvrtc::capability_of(arch).unwrap_or_default(),
        can_fail = u8::from(plan.can_fail),
        writes_all = u8::from(kernel.writes_all_cells(sizes)),
        bytes = list(kernel.arguments().map(|buffer| buffer.bytes(sizes))),
        values = list(sizes.iter()),
        scratch = plan.scratch_bytes.evaluate(sizes),
        host = include_str!("cuda_host.c"),
        plain = parameters.trim_end_matches(','),
        arguments = list((0..buffers).map(|number| format!("buffer{number}"))),
    ))
}

/// With a comma after each.
fn list(items: impl Iterator<Item = impl std::fmt::Display>) -> String {
    items.map(|item| format!("{item},")).collect()
}
