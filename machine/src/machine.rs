//! What the lowering knows of a device.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::embedded::Embedded;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// How many tasks run at once: threads on a CPU, multiprocessors on a GPU.
    pub threads: usize,
    /// On a GPU, the widest load.
    pub vector_bytes: usize,
    pub vector_registers: usize,
    pub has_fma: bool,
    /// Those that it has for its widest vectors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dots: Vec<Dot>,
    /// Whether one instruction picks any bytes of two vectors of 64: VBMI's `vpermt2b`.
    #[serde(default)]
    pub permutes_bytes: bool,
    /// Of one core's data cache.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// Of the cache that the cores share.
    pub l3_bytes: usize,
    #[serde(default)]
    pub rates: Rates,
    /// If it has one, each task is a block of threads.
    pub gpu: Option<Gpu>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedded: Option<Embedded>,
}

/// How fast a CPU moves data, beside how fast it computes. A cycle is the time of two multiply-adds on its widest vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    /// What one core gets in a hundred cycles: into L1, into L2, and from memory while all others read too.
    pub link_bytes: [u32; 3],
    /// What it costs to hand a task to another thread and to wait for it.
    pub hand_off_cycles: u32,
}

/// Those of a Zen 3.
impl Default for Rates {
    fn default() -> Self {
        Self { link_bytes: [3200, 1600, 600], hand_off_cycles: 2500 }
    }
}

impl Rates {
    pub fn bytes_a_cycle(&self, link: usize) -> f64 {
        f64::from(self.link_bytes[link]) / 100.0
    }

    pub fn hand_off(&self) -> f64 {
        self.hand_off_cycles.into()
    }
}

/// An instruction that multiplies the narrow numbers in two words of 32 bits, and adds the products to a third.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dot {
    /// Four `ui8` by four `si8`: VNNI's `vpdpbusd`.
    MixedBytes,
    /// Four `si8` by four `si8`: Arm's `sdot`.
    SignedBytes,
    /// Two `si16` by two `si16`: `pmaddwd`, or VNNI's `vpdpwssd`.
    Shorts,
    /// Two `bf16` by two `bf16`: `vdpbf16ps`, which takes subnormal numbers for 0.
    Bfloats,
}

impl Dot {
    pub const ALL: [Self; 4] = [Self::MixedBytes, Self::SignedBytes, Self::Shorts, Self::Bfloats];

    /// `has` is asked for features by LLVM's names.
    pub fn among(has: impl Fn(&str) -> bool) -> Vec<Self> {
        let needs = |dot| match dot {
            Self::MixedBytes if has("avx512f") => has("avx512vnni") && has("avx512vl"),
            Self::MixedBytes => has("avxvnni"),
            Self::SignedBytes => has("dotprod"),
            Self::Shorts if has("avx512f") => has("avx512bw"),
            Self::Shorts => has(if has("avx") { "avx2" } else { "sse2" }),
            Self::Bfloats => has("avx512bf16") && has("avx512vl"),
        };
        Self::ALL.into_iter().filter(|&dot| needs(dot)).collect()
    }
}

/// The limits of a device that runs blocks of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// The threads that run in step.
    pub warp: usize,
    /// Whether the threads of a warp can swap values without memory.
    pub has_shuffles: bool,
    pub threads_per_block: usize,
    /// That a block may declare statically.
    pub shared_bytes: usize,
    /// What a block may have beyond those, if its launch asks for it.
    pub extra_shared_bytes: usize,
    /// Whether it has `mma.sync`, `ldmatrix` and `cp.async` as `sm_80` does.
    pub has_tensor_cores: bool,
    /// Of 32 bits, for all threads of a block.
    pub registers_per_block: usize,
    /// Whether a CPU plays the device, running the threads of a block in a loop. It changes only preferences.
    pub is_emulated: bool,
}

impl Gpu {
    /// What all of NVIDIA's have in common, from `sm_50` on.
    pub const NVIDIA: Self = Self {
        warp: 32,
        has_shuffles: true,
        threads_per_block: 1024,
        shared_bytes: 48 << 10,
        extra_shared_bytes: 0,
        has_tensor_cores: false,
        registers_per_block: 64 << 10,
        is_emulated: false,
    };

    /// NVIDIA's with this compute capability, such as 90 for `sm_90`.
    pub fn of_capability(capability: i32) -> Self {
        let kibibytes: usize = match capability {
            70 | 72 => 96,
            75 => 64,
            80 | 87 => 163,
            90 | 100 | 103 => 227,
            86.. => 99,
            _ => 48,
        };
        let extra_shared_bytes = (kibibytes << 10) - Self::NVIDIA.shared_bytes;
        Self { extra_shared_bytes, has_tensor_cores: capability >= 80, ..Self::NVIDIA }
    }

    pub fn all_shared_bytes(&self) -> usize {
        self.shared_bytes + self.extra_shared_bytes
    }
}

impl Machine {
    pub fn host(threads: usize) -> Self {
        let caches = [(1, 32 << 10), (2, 512 << 10), (3, 8 << 20)];
        Self::of_cpu(threads, host_has, caches.map(|(level, usual)| data_cache_bytes(level).unwrap_or(usual)))
    }

    /// `has` is asked for features by LLVM's names. A CPU without SSE2 is an AArch64, whose vectors are Neon's.
    pub fn of_cpu(threads: usize, has: impl Fn(&str) -> bool, [l1_bytes, l2_bytes, l3_bytes]: [usize; 3]) -> Self {
        let (vector_bytes, vector_registers, has_fma) = match has("sse2") {
            false => (16, 32, true),
            true if has("avx512f") => (64, 32, has("fma")),
            true => (if has("avx") { 32 } else { 16 }, 16, has("fma")),
        };
        Self {
            threads: threads.max(1),
            vector_bytes,
            vector_registers,
            has_fma,
            permutes_bytes: has("avx512vbmi"),
            dots: Dot::among(has),
            l1_bytes,
            l2_bytes,
            l3_bytes,
            rates: Rates::default(),
            gpu: None,
            embedded: None,
        }
    }

    pub fn of_gpu(multiprocessors: usize, gpu: Gpu) -> Self {
        Self {
            threads: multiprocessors.max(1),
            vector_bytes: 16,
            vector_registers: 32,
            has_fma: true,
            permutes_bytes: false,
            dots: Vec::new(),
            l1_bytes: 64 << 10,
            l2_bytes: 4 << 20,
            l3_bytes: 4 << 20,
            rates: Rates::default(),
            gpu: Some(Gpu { threads_per_block: gpu.threads_per_block.clamp(1, Gpu::NVIDIA.threads_per_block), ..gpu }),
            embedded: None,
        }
    }

    /// It has neither threads nor vectors.
    pub fn of_embedded(embedded: Embedded) -> Self {
        Self { vector_bytes: 8, gpu: None, embedded: Some(embedded), ..Self::of_gpu(1, Gpu::NVIDIA) }
    }

    pub fn is_cpu(&self) -> bool {
        self.gpu.is_none() && self.embedded.is_none()
    }

    /// Whether it keeps busy on a scatter of so many members into so many groups. Each thread needs a table of its own.
    pub fn suits_scatter(&self, members: i64, groups: i64) -> bool {
        const FEW_MEMBERS: i64 = 1 << 12;
        const FEWEST_TABLES: i64 = 256;
        self.gpu.is_none() || members.max(groups) <= FEW_MEMBERS || members / groups.max(1) >= FEWEST_TABLES
    }

    pub fn description(&self) -> String {
        if let Some(embedded) = self.embedded {
            return embedded.description();
        }
        if let Some(gpu @ Gpu { threads_per_block, .. }) = self.gpu {
            let (units, shared) = (self.threads, gpu.all_shared_bytes() >> 10);
            return format!("{units} compute units, blocks of up to {threads_per_block} threads and {shared} KiB");
        }
        format!(
            "{} thread{}, {} vector registers of {} bits, L1 {} KiB, L2 {} KiB",
            self.threads,
            if self.threads == 1 { "" } else { "s" },
            self.vector_registers,
            8 * self.vector_bytes,
            self.l1_bytes >> 10,
            self.l2_bytes >> 10
        )
    }
}

#[cfg(target_arch = "x86_64")]
fn host_has(feature: &str) -> bool {
    macro_rules! among {
        ($($name:tt),*) => { ($(feature == $name && is_x86_feature_detected!($name))||*) };
    }
    among!("sse2", "fma", "avx", "avx2", "avxvnni")
        || among!("avx512f", "avx512bw", "avx512vl", "avx512vnni", "avx512bf16", "avx512vbmi")
}

#[cfg(target_arch = "aarch64")]
fn host_has(feature: &str) -> bool {
    feature == "dotprod" && std::arch::is_aarch64_feature_detected!("dotprod")
}

fn data_cache_bytes(level: u32) -> Option<usize> {
    let read = |cache: &Path, name: &str| std::fs::read_to_string(cache.join(name)).ok();
    std::fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten().find_map(|entry| {
        let cache = entry.path();
        let wanted =
            read(&cache, "level")?.trim().parse() == Ok(level) && read(&cache, "type")?.trim() != "Instruction";
        let kibibytes: usize = read(&cache, "size")?.trim().strip_suffix('K')?.parse().ok()?;
        (wanted && kibibytes > 0).then_some(kibibytes << 10)
    })
}
