//! The most that a device can compute and read in a second, measured with generated kernels.

use anyhow::{Context, Result, ensure};
use devices::Target;
use engine::probe::{Probe, SUM};
use engine::work::Work;
use serde::{Deserialize, Serialize};

const PRODUCT: &str = "Product<T, A, B | N> := out_view(C: (i,j,k) -> (i,j)) o md_hom<N, N, N>(*, (++, ++, +))
    o inp_view(A<A>: (i,j,k) -> (i,k), B<B>: (i,j,k) -> (k,j))";
/// Of the sum and of the two factors.
const PRODUCT_TYPES: [[&str; 3]; 6] = [
    ["f32"; 3],
    ["f64"; 3],
    ["si32", "ui8", "si8"],
    ["si32", "si8", "si8"],
    ["si32", "si16", "si16"],
    ["f32", "bf16", "bf16"],
];
/// The working sets whose bandwidth is measured, as powers of two.
const WORKING_SETS: [u32; 8] = [16, 18, 19, 21, 23, 25, 27, 29];
const PASSES: usize = 10;
const MANY_UNITS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roofline {
    pub f32_operations: f64,
    /// The same as for f32 on a device that has no f64.
    pub f64_operations: f64,
    /// On cells of one byte and of two, as far as they are faster than `f32`.
    #[serde(default)]
    pub narrow_operations: [f64; 2],
    /// By the size of the working set in bytes, ascending.
    pub bandwidths: Vec<(u64, f64)>,
}

impl Roofline {
    /// It takes a few seconds, and wants a quiet machine.
    pub fn measure(target: Target) -> Result<Self> {
        let device = engine::target::Device::open(target)?;
        let devices::Description { has_f64, own_memory_bytes, .. } = **device.description();
        // A GPU needs a large product to be busy, and a CPU a small one to stay in its caches.
        let is_large = device.description().machine.threads > MANY_UNITS;
        let sides = if is_large { [768, 1536, 4096] } else { [192, 384, 768] };
        let mut products = Vec::new();
        for types in PRODUCT_TYPES.into_iter().filter(|types| has_f64 || types[0] != "f64") {
            // Narrow types repay their packing only in the larger products.
            for side in sides.into_iter().skip(if types[0] == types[1] { 0 } else { 2 }) {
                let parameters = [("T", types[0]), ("A", types[1]), ("B", types[2]), ("N", &side.to_string())];
                products.push(Probe::new(&device, PRODUCT, &parameters, None)?);
            }
        }
        let sizes = WORKING_SETS
            .into_iter()
            .map(|power| 1 << power)
            .filter(|&bytes| own_memory_bytes.is_none_or(|memory| bytes <= memory / 4));
        let sum = |bytes: usize| Probe::new(&device, SUM, &[("T", "f32"), ("N", &(bytes / 4).to_string())], None);
        let mut sums = sizes.map(sum).collect::<Result<Vec<_>>>()?;
        // In turns, so that no spell of noise lowers one of them alone.
        for _ in 0..PASSES {
            // Twice, since the others have taken its place in the caches.
            products.iter_mut().chain(&mut sums).try_for_each(|probe| probe.sample().and_then(|()| probe.sample()))?;
        }
        let peak = |bytes| {
            let probes = products.iter().filter(|it| it.work.cell_bytes >= bytes);
            probes.map(|it| (it.work.operations / it.seconds).round()).reduce(f64::max)
        };
        let (f32_operations, narrow_operations) =
            (peak(4).unwrap_or(1.0), [1, 2].map(|bytes| peak(bytes).unwrap_or(1.0)));
        let bandwidths =
            sums.iter().map(|it| (it.work.bytes as u64 - 4, (it.work.bytes / it.seconds).round())).collect();
        Ok(Self { f32_operations, f64_operations: peak(8).unwrap_or(f32_operations), narrow_operations, bandwidths })
    }

    /// Raises the roofs that a call of so many seconds has passed. Returns whether there was one.
    pub fn admit(&mut self, work: Work, seconds: f64) -> bool {
        let (peak, bandwidth, before) = (work.operations / seconds, work.bytes / seconds, self.clone());
        let own = match work.cell_bytes {
            8 => &mut self.f64_operations,
            4 => &mut self.f32_operations,
            narrow => &mut self.narrow_operations[narrow - 1],
        };
        *own = before.peak(work).max(peak);
        let level = self.level(work);
        self.bandwidths[level].1 = self.bandwidths[level].1.max(bandwidth);
        peak > before.peak(work) || bandwidth > before.bandwidth(work)
    }

    fn level(&self, work: Work) -> usize {
        self.bandwidths.iter().rposition(|&(bytes, _)| bytes as f64 <= work.bytes).unwrap_or(0)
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
        match work.cell_bytes {
            8 => self.f64_operations,
            4 => self.f32_operations,
            // Until it is measured, as many as a vector has lanes for.
            narrow if self.narrow_operations[narrow - 1] == 0.0 => self.f32_operations * (4 / narrow) as f64,
            narrow => self.narrow_operations[narrow - 1].max(self.f32_operations),
        }
    }

    /// The best from the largest working set that it covers on. Smaller ones may have measured only the cost of a call.
    pub fn bandwidth(&self, work: Work) -> f64 {
        self.bandwidths[self.level(work)..].iter().map(|&(_, rate)| rate).fold(0.0, f64::max)
    }

    /// The share of the roofline that a call of so many seconds reaches.
    pub fn efficiency(&self, work: Work, seconds: f64) -> f64 {
        ((work.operations / self.peak(work)).max(work.bytes / self.bandwidth(work)) / seconds).min(1.0)
    }
}

/// Pennycook, Sewall and Lee's performance portability: the harmonic mean of the efficiencies on a set of devices.
pub fn portability(efficiencies: &[f64]) -> f64 {
    efficiencies.len() as f64 / efficiencies.iter().map(|efficiency| efficiency.recip()).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use engine::kernel_call::KernelCall;
    use frontend::Source;

    use super::*;

    #[test]
    fn a_product_is_bound_by_arithmetic_and_a_sum_by_the_memory_that_holds_it() {
        let mut roofline = Roofline {
            f32_operations: 2e9,
            f64_operations: 1e9,
            narrow_operations: [0.0, 3e9],
            bandwidths: vec![(1, 1e9), (1000, 8e9), (8000, 4e9)],
        };
        let work = |text, pairs: &[(&str, &str)]| {
            let pairs: Vec<_> = pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
            Work::of(KernelCall::without_inputs(Source::new("k.mdh", text), &pairs).unwrap().kernel(), &[])
        };
        let product = work(PRODUCT, &[("T", "f64"), ("A", "f64"), ("B", "f64"), ("N", "100")]);
        let narrow = |a, b| work(PRODUCT, &[("T", "si32"), ("A", a), ("B", b), ("N", "100")]);
        assert_eq!(
            [narrow("ui8", "si8"), narrow("si16", "si8")].map(|it| roofline.efficiency(it, 1.0)),
            [2.5e-4, 2e6 / 3e9]
        );
        assert_eq!(product, Work { operations: 2e6, bytes: 24e4, cell_bytes: 8 });
        assert_eq!(roofline.efficiency(product, 4e-3), 0.5);
        let [small, large] = ["9", "9999"].map(|cells| work(SUM, &[("T", "f32"), ("N", cells)]));
        assert_eq!([small, large].map(|work| roofline.bandwidth(work)), [8e9, 4e9]);
        assert_eq!(roofline.efficiency(large, 4e-5), 0.25);
        assert!(!roofline.admit(product, 4e-3) && roofline.admit(product, 1e-3));
        assert_eq!(roofline.efficiency(product, 4e-3), 0.25);
    }

    #[test]
    fn portability_follows_the_worst_device() {
        assert_eq!([portability(&[1.0, 0.25]), portability(&[0.5, 0.0])], [0.4, 0.0]);
    }
}
