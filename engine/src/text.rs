//! Figures and tables for people, and digests for keys.

use sha2::{Digest, Sha256};

pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// Three significant digits in a fitting unit, or a dash for a time that was never taken.
pub fn seconds(seconds: Option<f64>) -> String {
    let Some(seconds) = seconds else { return "-".into() };
    let units = [(1.0, "s"), (1e3, "ms"), (1e6, "us")].map(|(scale, unit)| (seconds * scale, unit));
    let (value, unit) = units.into_iter().find(|&(value, _)| value >= 1.0).unwrap_or((seconds * 1e9, "ns"));
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

pub fn gain(default_s: Option<f64>, best_s: Option<f64>) -> String {
    default_s.zip(best_s).map_or("-".into(), |(default, best)| format!("{:.2}x", default / best))
}

/// A stored configuration in its short form, if this version understands it.
pub fn config(stored: &str) -> String {
    serde_json::from_str::<lowering::Config>(stored).map_or_else(|_| stored.to_owned(), |config| config.to_string())
}

pub fn time(time: std::time::SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A GPU's records have no threads.
pub fn platform(tuning_db::Platform { device, threads }: &tuning_db::Platform) -> String {
    if *threads == 0 { device.clone() } else { format!("{device}, {}", count(*threads as usize, "thread")) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Whether it can be shown on one line of a terminal, a page or a report.
pub fn is_label(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains(char::is_control)
}

/// Left-aligned columns. Every line ends with a newline.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_get_three_digits_and_a_unit() {
        let shown = [Some(12.345), Some(0.001_234), Some(0.000_123_4), Some(4.2e-8), None].map(super::seconds);
        assert_eq!(shown, ["12.3 s", "1.23 ms", "123 us", "42.0 ns", "-"]);
    }
}
