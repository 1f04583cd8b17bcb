//! The CPU that this process runs on.

/// More threads than this are a slip of the finger, and starting them would take the machine down.
pub const MOST_THREADS: usize = 1024;

/// The smaller of this process's affinity mask and its cgroup's quota.
pub fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The model, and a digest of every feature that generated code may use. Results and code carry over
/// only between CPUs that agree in it.
#[cfg(target_arch = "x86_64")]
pub fn identity() -> String {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    let brand =
        (0x8000_0002..=0x8000_0004).map(__cpuid).flat_map(|r| [r.eax, r.ebx, r.ecx, r.edx]).flat_map(u32::to_le_bytes);
    let brand = String::from_utf8_lossy(&brand.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned();
    let (basic, structured, extended) = (__cpuid(1), __cpuid_count(7, 0), __cpuid(0x8000_0001));
    // Only instruction sets: other bits come and go with microcode and hypervisors.
    let enabled = u32::from(is_x86_feature_detected!("avx")) | u32::from(is_x86_feature_detected!("avx512f")) << 1;
    let features = [
        basic.eax & 0x0fff_0ff0,
        basic.ecx & 0x32d8_3203,
        structured.ebx & 0xf02b_0128,
        structured.ecx & 0x0000_5f42,
        structured.edx & 0x0080_0100,
        __cpuid_count(7, 1).eax & 0x0080_0030,
        extended.ecx & 0x0021_0860,
        enabled,
    ];
    let digest = features.iter().fold(0u64, |digest, &word| (digest ^ u64::from(word)).wrapping_mul(0x0100_0000_01b3));
    format!("{} ({:08x})", brand.split_whitespace().collect::<Vec<_>>().join(" "), (digest ^ digest >> 32) as u32)
}

/// The model's register, and the features that Linux reports.
#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
pub fn identity() -> String {
    let model = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    // SAFETY: it only reads what the process was started with.
    let [first, second] = [libc::AT_HWCAP, libc::AT_HWCAP2].map(|entry| unsafe { libc::getauxval(entry) });
    format!("AArch64 {} ({first:x}-{second:x})", model.unwrap_or_default().trim())
}
