//! Where the time of a run went.

use std::fmt::Write;
use std::time::Duration;

/// What all calls of one kernel took.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub calls: u64,
    pub running: Duration,
    /// In finding or compiling its code.
    pub preparing: Duration,
    /// Of its inputs and outputs.
    pub bytes: u64,
    /// Between ranks or devices.
    pub moved_bytes: usize,
}

/// `kernels` have their names and their source lines. The longest come first. `moved_bytes` are those of a run with ranks.
pub fn table(mut kernels: Vec<(Spent, String)>, total: Duration, moved_bytes: Option<usize>) -> String {
    kernels.retain(|(spent, _)| spent.calls > 0 || spent.moved_bytes > 0);
    kernels.sort_by_key(|(spent, _)| std::cmp::Reverse(spent.running + spent.preparing));
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let moved = |text: &dyn std::fmt::Display| moved_bytes.map_or(String::new(), |_| format!(" {text:>12}"));
    let mut text = format!(
        "{:>10} {:>10} {:>8} {:>10} {:>7}{}  pipeline\n",
        "run ms",
        "compile ms",
        "calls",
        "MB",
        "GB/s",
        moved(&"bytes moved")
    );
    for (Spent { calls, running, preparing, bytes, moved_bytes }, name) in &kernels {
        let (run, compile, megabytes) = (milliseconds(*running), milliseconds(*preparing), *bytes as f64 / 1e6);
        _ = writeln!(
            text,
            "{run:10.3} {compile:10.3} {calls:8} {megabytes:10.1} {:7.1}{}  {name}",
            megabytes / run.max(1e-6),
            moved(moved_bytes)
        );
    }
    let rest = total.saturating_sub(kernels.iter().map(|(spent, _)| spent.running + spent.preparing).sum());
    let by_kernels = kernels.iter().map(|(spent, _)| spent.moved_bytes).sum();
    _ = write!(
        text,
        "{:10.3} {:38}{}  everything else: files, library operations, scalars and planning",
        milliseconds(rest),
        "",
        moved(&moved_bytes.unwrap_or(0).saturating_sub(by_kernels))
    );
    text
}

/// Of the bytes that a storage device has read, and those that it has passed on.
pub fn pushdown([read, passed]: [usize; 2]) -> String {
    if read == 0 {
        return "pushdown: no column of a Parquet file was read".into();
    }
    let share = 100.0 * passed as f64 / read as f64;
    format!(
        "pushdown: {read} bytes read, {} kept from the host, {passed} passed on ({share:.1}%)",
        read.saturating_sub(passed)
    )
}
