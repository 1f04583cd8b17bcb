//! Whether a call runs on the CPU or on a GPU, when a run has both.
//!
//! Moving the data and compiling cost once, and may be repaid over many calls. So a kernel moves when what it has lost by
//! staying would have paid for the move. The rates are round figures, and have not been measured on a GPU.

use machine::Machine;

/// In seconds: one unit of [`evaluator::Evaluator::work`] on one core in compiled code, and what a GPU adds to a call.
const WORK: f64 = 2e-11;
const LAUNCH: f64 = 2e-5;
const COMPILING: f64 = 0.3;
/// In bytes a second.
const LINK: f64 = 1e10;
/// How many cores one multiprocessor is worth.
const CORES_A_UNIT: f64 = 2.0;

/// One call, and where its data is.
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub work: u64,
    pub bytes_to_upload: usize,
    pub bytes_to_download: usize,
    pub has_gpu_code: bool,
}

/// Of one kernel: the seconds that its calls on the CPU would have saved on the GPU.
#[derive(Default)]
pub struct OffloadGain(f64);

impl OffloadGain {
    pub fn prefers_gpu(&mut self, call: Call, cpu: &Machine, gpu: &Machine) -> bool {
        let computing = |cores: f64| call.work as f64 * WORK / cores;
        let on_cpu = computing(cpu.threads as f64) + call.bytes_to_download as f64 / LINK;
        let on_gpu = computing(gpu.threads as f64 * CORES_A_UNIT) + LAUNCH;
        let moving = call.bytes_to_upload as f64 / LINK + if call.has_gpu_code { 0.0 } else { COMPILING };
        self.0 = (self.0 + on_cpu - on_gpu).max(0.0);
        let moves = self.0 > moving;
        self.0 = if moves { 0.0 } else { self.0 };
        moves
    }
}

#[cfg(test)]
mod tests {
    use machine::Gpu;

    use super::*;

    /// How many calls stay on the CPU.
    fn waits(call: Call) -> usize {
        let (mut offload_gain, cpu, gpu) =
            (OffloadGain::default(), Machine::host(4), Machine::of_gpu(100, Gpu::NVIDIA));
        (0..1000).take_while(|_| !offload_gain.prefers_gpu(call, &cpu, &gpu)).count()
    }

    #[test]
    fn a_kernel_moves_once_that_is_repaid_and_follows_its_data() {
        let gigabyte = Call { work: 1 << 31, bytes_to_upload: 1 << 30, ..Call::default() };
        assert!((20..60).contains(&waits(gigabyte)));
        assert_eq!(waits(Call { work: 1 << 40, ..gigabyte }), 0);
        assert_eq!(waits(Call { work: 1 << 16, has_gpu_code: true, ..Call::default() }), 1000);
        assert_eq!(waits(Call { work: 1 << 16, bytes_to_download: 1 << 20, has_gpu_code: true, ..Call::default() }), 0);
    }
}
