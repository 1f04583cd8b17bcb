//! The most that a device can compute and read in a second, measured with generated kernels.

use anyhow::{Context, Result, ensure};
use frontend::Source;
use mdh::{Combine, Function, Kernel, Node, ScalarType};
use serde::{Deserialize, Serialize};

use crate::bench::Runner;
use crate::kernel_call::KernelCall;
use crate::target::{Device, Target};
use crate::timing;

/// Its operands stay in a cache, and each serves many multiplications.
const PRODUCT: &str =
    "Product<T | P, I, K> := out_view(C: (p,i,j,k) -> (p,i,j)) o md_hom<P, I, I, K>(*, (++, ++, ++, +))
    o inp_view(A: (p,i,j,k) -> (p,k,i), B: (p,i,j,k) -> (p,k,j))";
const SUM: &str = "Sum<T | N> := out_view(s: (i) -> ()) o md_hom<N>(id, (+)) o inp_view(X: (i) -> (i))";
/// The working sets whose bandwidth is measured, as powers of two.
const WORKING_SETS: [u32; 8] = [16, 18, 19, 21, 23, 25, 27, 29];
const SAMPLES: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roofline {
    pub f32_operations: f64,
    /// The same as for f32 on a device that has no f64.
    pub f64_operations: f64,
    /// By the size of the working set in bytes, ascending.
    pub bandwidths: Vec<(u64, f64)>,
}

/// What one call of a kernel must do at least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub operations: f64,
    /// Of its inputs and outputs, each once.
    pub bytes: f64,
    pub is_wide: bool,
}

impl Roofline {
    /// It takes a few seconds, and wants a quiet machine.
    pub fn measure(target: Target) -> Result<Self> {
        let description = target.describe()?;
        let (units, gpu) = (description.machine.threads, description.gpu.as_ref());
        let peak = |ty: &str| {
            let rate = |[side, depth]: [usize; 2]| {
                let (work, seconds) =
                    best_time(target.open()?, PRODUCT, ty, &[("P", units), ("I", side), ("K", depth)])?;
                Ok(work.operations / seconds)
            };
            [[96, 256], [192, 256], [384, 384]]
                .into_iter()
                .map(rate)
                .try_fold(0.0, |best, rate: Result<f64>| Ok::<_, anyhow::Error>(rate?.max(best)))
        };
        let f32_operations = peak("f32")?;
        let f64_operations = if gpu.is_none_or(|gpu| gpu.has_f64) { peak("f64")? } else { f32_operations };
        let sizes = WORKING_SETS.into_iter().map(|power| 1 << power);
        let mut bandwidths = Vec::new();
        for bytes in sizes.filter(|&bytes| gpu.is_none_or(|gpu| bytes <= gpu.memory_bytes / 4)) {
            let (work, seconds) = best_time(target.open()?, SUM, "f32", &[("N", bytes / 4)])?;
            bandwidths.push((bytes as u64, (work.bytes / seconds).round()));
        }
        Ok(Self { f32_operations: f32_operations.round(), f64_operations: f64_operations.round(), bandwidths })
    }

    pub fn parse(json: &str) -> Result<Self> {
        let own: Self = serde_json::from_str(json).context("a roofline cannot be read")?;
        let mut rates = own.bandwidths.iter().map(|&(_, rate)| rate).chain([own.f32_operations, own.f64_operations]);
        ensure!(
            !own.bandwidths.is_empty() && rates.all(|rate| (1.0..1e30).contains(&rate)),
            "a roofline's rate is out of range"
        );
        Ok(own)
    }

    pub fn peak(&self, work: Work) -> f64 {
        if work.is_wide { self.f64_operations } else { self.f32_operations }
    }

    /// The best from the largest working set that it covers on. Smaller ones may have measured only the cost of a call.
    pub fn bandwidth(&self, work: Work) -> f64 {
        let first = self.bandwidths.iter().rposition(|&(bytes, _)| bytes as f64 <= work.bytes).unwrap_or(0);
        self.bandwidths[first..].iter().map(|&(_, rate)| rate).fold(0.0, f64::max)
    }

    /// The share of the roofline that a call of so many seconds reaches. A kernel that beats it shows that more is possible.
    pub fn efficiency(&self, work: Work, seconds: f64) -> f64 {
        ((work.operations / self.peak(work)).max(work.bytes / self.bandwidth(work)) / seconds).min(1.0)
    }
}

impl Work {
    /// Every operation of a scalar function or an operator counts once, and a point that has none as one.
    pub fn of(kernel: &Kernel, sizes: &[i64]) -> Self {
        let count = |function: &Function| {
            function.nodes().filter(|(_, node, _)| !matches!(node, Node::Argument(_) | Node::Constant(_))).count()
        };
        let in_stage = |stage: &mdh::Stage| {
            let combining =
                stage.combine.iter().rev().find_map(Combine::operator).map_or(0, |operator| count(&operator.0));
            stage.points(sizes) as f64 * (count(&stage.function) + combining).max(1) as f64
        };
        let buffers = || kernel.inputs().chain(kernel.outputs()).map(|(_, buffer)| buffer);
        let largest = buffers().max_by_key(|buffer| buffer.cells(sizes));
        Self {
            operations: kernel.stages.iter().map(in_stage).sum::<f64>().max(1.0),
            bytes: buffers().map(|buffer| buffer.cells(sizes) as f64 * buffer.ty.bytes() as f64).sum::<f64>().max(1.0),
            is_wide: largest.is_some_and(|buffer| buffer.ty.bytes() == ScalarType::F64.bytes()),
        }
    }
}

fn best_time(device: Device, text: &str, ty: &str, sizes: &[(&str, usize)]) -> Result<(Work, f64)> {
    let sizes = sizes.iter().map(|&(name, size)| (name.to_owned(), size.to_string()));
    let call = KernelCall::without_inputs(
        Source::new("roofline.mdh", text),
        &Vec::from_iter(sizes.chain([("T".into(), ty.into())])),
    )?;
    let config = lowering::default_config(call.kernel(), &[], &device.description().machine);
    let mut runner = Runner::new(&device, &call, &device.compile(call.kernel(), &config)?)?;
    let mut best = f64::INFINITY;
    for _ in 0..SAMPLES {
        best = best.min(timing::sample(|times| runner.run(times))?);
    }
    Ok((Work::of(call.kernel(), &[]), best))
}

/// Pennycook, Sewall and Lee's performance portability: the harmonic mean of the efficiencies on a set of devices.
pub fn portability(efficiencies: &[f64]) -> f64 {
    efficiencies.len() as f64 / efficiencies.iter().map(|efficiency| efficiency.recip()).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_bound_by_arithmetic_and_a_sum_by_the_memory_that_holds_it() {
        let roofline =
            Roofline { f32_operations: 2e9, f64_operations: 1e9, bandwidths: vec![(1, 1e9), (1000, 8e9), (8000, 4e9)] };
        let work = |text, pairs: &[(&str, &str)]| {
            let pairs: Vec<_> = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
            Work::of(KernelCall::without_inputs(Source::new("k.mdh", text), &pairs).unwrap().kernel(), &[])
        };
        let product = work(PRODUCT, &[("T", "f64"), ("P", "1"), ("I", "100"), ("K", "100")]);
        assert_eq!(product, Work { operations: 2e6, bytes: 24e4, is_wide: true });
        assert_eq!(roofline.efficiency(product, 4e-3), 0.5);
        let [small, large] = ["9", "9999"].map(|cells| work(SUM, &[("T", "f32"), ("N", cells)]));
        assert_eq!([small, large].map(|work| roofline.bandwidth(work)), [8e9, 4e9]);
        assert_eq!(roofline.efficiency(large, 4e-5), 0.25);
    }

    #[test]
    fn portability_follows_the_worst_device() {
        assert_eq!([portability(&[1.0, 0.25]), portability(&[0.5, 0.0])], [0.4, 0.0]);
    }
}
