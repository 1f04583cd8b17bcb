//! `daphne db calibrate`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;
use engine::calibration::Calibration;
use tuning_db::Platform;

use crate::cli::options::Location;

#[derive(Args)]
pub(in crate::cli) struct Calibrate {
    /// The number of threads that kernels will have [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=machine::MOST_THREADS as i64))]
    threads: Option<u32>,
    #[command(flatten)]
    location: Location,
}

impl Calibrate {
    pub fn execute(self) -> Result<()> {
        let threads = self.threads.unwrap_or(machine::available_cores() as u32);
        let mut database = self.location.create()?;
        let calibration = Calibration::measure(threads as usize)?;
        let platform = Platform { device: machine::identity(), threads };
        database
            .store_rates(&platform, &serde_json::to_string(&calibration)?)
            .with_context(|| self.location.unwritable())?;
        let Calibration { rates, cycles_a_second, memory_bytes_a_second } = calibration;
        let [near, middle, far] = [0, 1, 2].map(|link| rates.bytes_a_cycle(link));
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "{:.2} billion cycles a second, and {:.1} GB/s from memory",
            cycles_a_second / 1e9,
            memory_bytes_a_second / 1e9
        )?;
        writeln!(out, "Bytes a cycle for each core: {near} into L1, {middle} into L2, {far} from memory")?;
        Ok(writeln!(out, "Cycles to hand a task to another thread: {}", rates.hand_off_cycles)?)
    }
}
