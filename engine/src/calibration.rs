//! Measures the rates of this CPU that the cost model and the tuner go by, with a few generated kernels.

use anyhow::Result;
use machine::{Machine, Rates};
use mdh::Kernel;
use serde::{Deserialize, Serialize};

use crate::probe::{Probe, SUM};
use crate::target::Device;
use crate::work::Work;

/// Of whole register tiles, and small enough for any L2.
const PRODUCT: &str = "Product<T |> := out_view(C: (i,j,k) -> (i,j)) o md_hom<48, 192, 128>(*, (++, ++, +))
    o inp_view(A: (i,j,k) -> (i,k), B: (i,j,k) -> (k,j))";
const BRIEF_CELLS: usize = 2048;
const UNCACHED_BYTES: std::ops::RangeInclusive<usize> = 128 << 20..=512 << 20;
const PASSES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub rates: Rates,
    pub cycles_a_second: f64,
    /// Of all threads together.
    pub memory_bytes_a_second: f64,
}

/// To the nearest half power of two, so that noise seldom changes a default.
fn coarse(rate: f64) -> u32 {
    ((2.0 * rate.log2()).round() / 2.0).exp2().clamp(10.0, 1e6) as u32
}

impl Calibration {
    /// It takes about a second, and wants a quiet machine.
    pub fn measure(threads: usize) -> Result<Self> {
        let (one, all) = (Device::cpu(1), Device::cpu(threads));
        let Machine { vector_bytes, l2_bytes, l3_bytes, .. } = one.description().machine;
        let bytes = [
            l2_bytes / 2,
            (4 * l2_bytes).min(l3_bytes / 2).max(2 * l2_bytes),
            (8 * l3_bytes).clamp(*UNCACHED_BYTES.start(), *UNCACHED_BYTES.end()),
        ];
        let sum = |device: &Device, bytes: usize| {
            let each_thread = device.description().machine.threads as i64;
            Probe::new(device, SUM, &[("T", "f32"), ("N", &(bytes / 4).to_string())], Some(each_thread))
        };
        let mut probes = [
            Probe::new(&one, PRODUCT, &[("T", "f32")], Some(1))?,
            sum(&one, bytes[0])?,
            sum(&one, bytes[1])?,
            sum(&all, bytes[2])?,
            sum(&all, 4 * BRIEF_CELLS * threads)?,
            sum(&one, 4 * BRIEF_CELLS)?,
        ];
        // In turns, so that no spell of noise lowers one of them alone.
        for _ in 0..PASSES {
            probes.iter_mut().try_for_each(Probe::sample)?;
        }
        // A cycle has two multiply-adds of whole vectors.
        let cycles = probes[0].work.operations / (vector_bytes / 4) as f64 / 4.0;
        let [product, near, middle, far, shared, alone] = probes.map(|probe| probe.seconds);
        let cycles_a_second = cycles / product;
        let link = |link: usize, seconds: f64| coarse(100.0 * bytes[link] as f64 / seconds / cycles_a_second);
        // A second launch merges the parts, and the threads are seldom as ready as they are here.
        let hand_off_cycles = coarse((2.0 * (shared - alone) * cycles_a_second).max(500.0));
        let rates =
            Rates { link_bytes: [link(0, near), link(1, middle), link(2, far * threads as f64)], hand_off_cycles };
        Ok(Self { rates, cycles_a_second, memory_bytes_a_second: bytes[2] as f64 / far })
    }

    /// `None` unless every rate is one that could have been measured.
    pub fn parse(json: &str) -> Option<Self> {
        let own: Self = serde_json::from_str(json).ok()?;
        let mut all = own.rates.link_bytes.into_iter().chain([own.rates.hand_off_cycles]).map(f64::from);
        (all.all(|rate| rate >= 10.0) && own.cycles_a_second > 1.0 && own.memory_bytes_a_second > 1.0).then_some(own)
    }

    /// The roofline: no configuration that does all its operations, and reads its arguments, takes less.
    pub fn least_seconds(&self, kernel: &Kernel, sizes: &[i64], machine: &Machine) -> f64 {
        let Work { operations, bytes, cell_bytes } = Work::of(kernel, sizes);
        let lanes = (machine.vector_bytes / cell_bytes * machine.threads) as f64;
        let uncached = if bytes > 8.0 * machine.l3_bytes as f64 { bytes } else { 0.0 };
        (operations / (4.0 * lanes * self.cycles_a_second)).max(uncached / self.memory_bytes_a_second)
    }
}
