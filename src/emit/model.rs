//! A whole model as one shared library: its kernels, its weights, and C code that calls the kernels in their order.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use codegen::{CpuModel, Export, Form};
use engine::kernel_call::KernelCall;
use engine::model::{Plan, Step};
use frontend::Source;
use ir::ValueType;
use lowering::Config;
use mdh::Kernel;
use onnx::{Model, Port};

use super::{Destination, SIGNATURE, folder_with, link, write};

const ALIGNMENT: usize = 64;
/// Like any exported kernel, it refuses a CPU that lacks an instruction set.
const PROBE: &str = "daphne_probe<T | N> := out_view(y: (i) -> (i)) o md_hom<N>(id, (++)) o inp_view(x: (i) -> (i))";

/// A model at fixed shapes.
pub struct Library<'a> {
    pub model: &'a Model,
    pub plan: &'a Plan,
    /// Of each input, and then of each output.
    pub shapes: Vec<(ValueType, Vec<i64>)>,
    /// Its function is named after this.
    pub stem: &'a str,
}

/// Letters, digits and underscores.
fn identifier(text: &str) -> String {
    text.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect()
}

/// Text from the model, in which nothing can end a comment or a line.
fn in_comment(text: &str) -> String {
    text.replace(|it: char| it.is_control() || "*\\?".contains(it), "_")
}

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// The offset of each slot that a step writes, and the bytes of all. A slot takes the first gap that the living ones leave.
fn arena(steps: &[Step]) -> (BTreeMap<usize, usize>, usize) {
    let (mut offsets, mut living, mut size) = (BTreeMap::new(), BTreeMap::new(), 0);
    for step in steps {
        for &(slot, ty, ref cells) in &step.outputs {
            let bytes = (cells.evaluate(&[]) as usize * ty.bytes()).max(1).next_multiple_of(ALIGNMENT);
            offsets.entry(slot).or_insert_with(|| {
                let start =
                    living.iter().fold(0, |start, (&next, &end)| if start + bytes <= next { start } else { end });
                living.insert(start, start + bytes);
                size = size.max(start + bytes);
                start
            });
        }
        step.spent.iter().filter_map(|slot| offsets.get(slot)).for_each(|start| _ = living.remove(start));
    }
    (offsets, size)
}

impl Library<'_> {
    pub fn emit(
        &self,
        mut config_of: impl FnMut(&Kernel, &[i64]) -> Result<Config>,
        to: &Destination,
        path: &Path,
    ) -> Result<()> {
        let beside = path.with_extension("h");
        ensure!(beside != path, "-o {} is where the C header goes", path.display());
        let folder = folder_with("exports", format!("{{ global: {}; local: *; }};", self.name()).as_bytes())?;
        let (folder, cpu) = (folder.path(), &to.cpu_model());
        let (mut numbers, mut steps, mut checks) = (HashMap::new(), String::new(), Vec::new());
        for step in &self.plan.steps {
            let name = self.model.name_at(step.span);
            let (kernel, sizes, own) = step
                .kernel()
                .with_context(|| format!("the node {name} is no kernel, and cannot be part of a library"))?;
            ensure!(kernel.arguments().all(|buffer| buffer.cells(sizes) > 0), "the node {name} reads an empty tensor");
            if !numbers.contains_key(kernel) {
                let program = lowering::lower(kernel, &config_of(kernel, sizes)?, &to.machine)?;
                let object = codegen::compile_part(&program, &format!("k{}_", numbers.len()), cpu)?;
                fs::write(folder.join(format!("k{}.o", numbers.len())), object)?;
                numbers.insert(kernel, numbers.len());
            }
            let (k, buffers) = (
                format!("k{}_daphne", numbers[kernel]),
                step.inputs.iter().copied().chain(step.outputs.iter().map(|it| it.0)),
            );
            let (sizes, buffers) = (listed(sizes.iter().chain(&[0])), listed(buffers));
            writeln!(
                steps,
                "{{{k}_prepare, {k}_run, {k}_scratch_bytes, {k}_kept_bytes, (const int64_t[]){{{sizes}}}, (const int32_t[]){{{buffers}, -1}}, {}}},",
                checks.len()
            )?;
            checks.extend(
                own.iter().map(|check| format!("the node {}: {}", self.model.name_at(check.span), check.message)),
            );
        }
        let declared = |k| {
            format!(
                "entry k{k}_daphne_prepare, k{k}_daphne_run;\nint64_t k{k}_daphne_scratch_bytes(const int64_t *), k{k}_daphne_kept_bytes(const int64_t *);\n"
            )
        };
        let tables = format!(
            "{}static struct step steps[] = {{{steps}{{0}}}};\n",
            String::from_iter((0..numbers.len()).map(declared))
        );
        let function = self.function(&self.write_weights(&folder.join("weights"))?, to.machine.threads);
        fs::write(
            folder.join("model.c"),
            [codegen::POOL_SOURCE, include_str!("model.c"), &tables, &function].concat(),
        )?;
        fs::write(folder.join("probe.o"), probe(to, cpu)?)?;
        let objects = Vec::from_iter((0..numbers.len()).map(|k| format!("k{k}.o")));
        let mut arguments = vec!["-O2", "-fPIC", "-w", "model.c", "probe.o", "-Wl,--version-script=exports"];
        arguments.extend(objects.iter().map(String::as_str));
        let library = File::open(link(folder, &arguments, cpu.architecture())?)?;
        write(path, library, Some((beside, self.header(&checks, to.machine.threads).into())))
    }

    fn name(&self) -> String {
        let name = format!("{}_infer", identifier(self.stem));
        if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name } else { format!("model_{name}") }
    }

    /// Each with its parameter's name, and its type and shape.
    fn ports(&self) -> impl Iterator<Item = (&Port, String, &(ValueType, Vec<i64>))> {
        let named = |prefix: &'static str| move |(at, port)| (port, format!("{prefix}{at}"));
        let ports = self
            .model
            .inputs
            .iter()
            .enumerate()
            .map(named("input"))
            .chain(self.model.outputs.iter().enumerate().map(named("output")));
        ports.zip(&self.shapes).map(|((port, name), shape)| (port, name, shape))
    }

    fn signature(&self) -> String {
        let parameter = |(_, name, (ty, _)): (_, String, &(ValueType, _))| {
            format!("{}{} *{name}", if name.starts_with("input") { "const " } else { "" }, ty.storage().c_name())
        };
        format!("int32_t {}({})", self.name(), listed(self.ports().map(parameter)))
    }

    /// Gives the offset of each constant's slot.
    fn write_weights(&self, path: &Path) -> Result<Vec<(usize, usize)>> {
        let (mut out, mut offsets, mut end) = (BufWriter::new(File::create(path)?), Vec::new(), 0);
        for (slot, bytes) in
            self.plan.slots.iter().enumerate().filter_map(|(slot, it)| Some((slot, it.as_ref()?.cells().bytes)))
        {
            offsets.push((slot, end));
            out.write_all(bytes)?;
            out.write_all(&[0; ALIGNMENT][..bytes.len().next_multiple_of(ALIGNMENT) - bytes.len()])?;
            end += bytes.len().next_multiple_of(ALIGNMENT);
        }
        out.flush()?;
        ensure!(end < 1 << 31, "a library can hold 2 GiB of weights, and the model has {end} bytes");
        Ok(offsets)
    }

    fn function(&self, weights: &[(usize, usize)], threads: usize) -> String {
        let (plan, (temporaries, arena_bytes)) = (self.plan, arena(&self.plan.steps));
        let place = |(slot, address): (usize, String)| format!("        places[{slot}] = (void *)({address});\n");
        let weights = weights.iter().map(|&(slot, offset)| (slot, format!("model_weights + {offset}")));
        let temporaries = temporaries.into_iter().map(|(slot, offset)| (slot, format!("arena + {offset}")));
        let inputs = plan.inputs.iter().enumerate().map(|(at, &slot)| (slot, format!("input{at}")));
        let copy = |(slot, (_, name, (ty, shape))): (_, (_, _, &(ValueType, Vec<i64>)))| {
            let bytes = shape.iter().product::<i64>() as usize * ty.storage().bytes();
            format!("    if (status == 0) memcpy({name}, places[{slot}], {bytes});\n")
        };
        let places = String::from_iter(weights.chain(temporaries).chain(inputs).map(place));
        let copies = String::from_iter(plan.outputs.iter().zip(self.ports().skip(plan.inputs.len())).map(copy));
        let widest = plan.steps.iter().map(|step| step.inputs.len() + step.outputs.len()).max().unwrap_or(1);
        format!(
            r#"__asm__(".pushsection .rodata\n.balign {ALIGNMENT}\nmodel_weights:\n.incbin \"weights\"\n.popsection");
extern const char model_weights[] __attribute__((visibility("hidden")));
int32_t daphne_probe(const float *, float *);
int pthread_mutex_lock(void *), pthread_mutex_unlock(void *);

{signature} {{
    static bit_set lock;
    static char *arena;
    static void *places[{slots}], *buffers[{widest}];
    float given = 0, copied;
    pthread_mutex_lock(&lock);
    int32_t status = daphne_probe(&given, &copied);
    if (arena == NULL) arena = allocate({arena_bytes});
    if (status == 0) {{
{places}        status = arena == NULL ? -1 : run_steps(steps, {steps}, places, buffers, {threads});
    }}
{copies}    pthread_mutex_unlock(&lock);
    return status;
}}
"#,
            signature = self.signature(),
            slots = plan.slots.len(),
            steps = plan.steps.len(),
        )
    }

    fn header(&self, checks: &[String], threads: usize) -> String {
        let port = |(port, name, (ty, shape)): (&Port, _, &(ValueType, _))| {
            format!(" *   {name}: {}{shape:?}, the model's {}\n", ty.storage(), in_comment(&format!("`{}`", port.name)))
        };
        let check = |(at, check): (usize, &String)| format!(" *         {:2} for {};\n", at + 1, in_comment(check));
        format!(
            "/* {SIGNATURE}{}
 *
 * Its arrays are dense and row-major, and the outputs overlap no other.
{} *
 * It runs on up to {threads} threads, and calls from several threads take turns. The first call packs the weights.
 *
 * Returns  0 on success;
{} *         -1 if there is too little memory;
 *         -2 if this CPU lacks an instruction set that the library needs.
 */
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern \"C\"
#endif
{};
",
            env!("CARGO_PKG_VERSION"),
            String::from_iter(self.ports().map(port)),
            String::from_iter(checks.iter().enumerate().map(check)),
            self.signature(),
        )
    }
}

fn probe(to: &Destination, cpu: &CpuModel) -> Result<Vec<u8>> {
    let parameters = [("T", "f32"), ("N", "1")].map(|(name, value)| (name.into(), value.into()));
    let call = KernelCall::without_inputs(Source::new("probe.mdh", PROBE), &parameters)?;
    let (kernel, machine) = (call.kernel(), &machine::Machine { threads: 1, ..to.machine.clone() });
    let program = lowering::lower(kernel, &lowering::default_config(kernel, &[], machine), machine)?;
    let export = Export { name: &kernel.name, sizes: &[], takes_sizes: false, bound: &[], cpu };
    Ok(codegen::export(&program, export, Form::Object)?)
}
