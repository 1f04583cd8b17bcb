//! From the rounds of a benchmark to an interval and a verdict.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

pub const CONFIDENCE: f64 = 0.99;
/// That it is slower at all. A suite asks this of dozens of benchmarks, and one false alarm among them fails it.
const CONFIDENCE_TO_ALARM: f64 = 0.9999;
pub(crate) const FEWEST_ROUNDS: usize = 4;
/// A few rounds may agree by chance, and a false alarm costs more than time does.
const ROUNDS_TO_ALARM: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Verdict {
    /// There was nothing to compare with.
    #[default]
    Timed,
    /// The baseline lacks it.
    New,
    Ok,
    Faster,
    /// The rounds ran out while the interval still held the threshold.
    Unsure,
    Regression,
    Failed,
}

impl Interval {
    /// Of positive values, two at least: Tukey and McLaughlin's interval about the trimmed mean of their logarithms.
    pub(crate) fn of(values: &[f64]) -> Option<Self> {
        Self::at(CONFIDENCE, values)
    }

    fn at(confidence: f64, values: &[f64]) -> Option<Self> {
        let mut logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        logs.sort_by(f64::total_cmp);
        let (all, trimmed) = (logs.len(), logs.len() / 5);
        let kept = Some(&logs[trimmed..all - trimmed]).filter(|kept| kept.len() > 1)?;
        let (count, mean) = (kept.len() as f64, |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64);
        let winsorised: Vec<_> = logs.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1])).collect();
        let (centre, middle) = (mean(kept), mean(&winsorised));
        let squares: f64 = winsorised.iter().map(|log| (log - middle).powi(2)).sum();
        let quantile = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf((1.0 + confidence) / 2.0);
        let reach = quantile * (squares / (count * (count - 1.0))).sqrt();
        Some(Self { estimate: centre.exp(), low: (centre - reach).exp(), high: (centre + reach).exp() })
    }
}

/// `None` while further rounds are needed.
pub(crate) fn judge(ratios: &[f64], threshold: f64, is_last: bool) -> Option<Verdict> {
    let (Interval { estimate, low, high }, limit) = (Interval::of(ratios)?, 1.0 + threshold);
    if high < limit && (is_last || ratios.len() >= FEWEST_ROUNDS) {
        return Some(if high < 1.0 && estimate < limit.recip() { Verdict::Faster } else { Verdict::Ok });
    }
    let is_slower = Interval::at(CONFIDENCE_TO_ALARM, ratios)?.low > 1.0;
    if is_last {
        return Some(if estimate > limit && is_slower { Verdict::Regression } else { Verdict::Unsure });
    }
    (low > limit && is_slower && ratios.len() >= ROUNDS_TO_ALARM).then_some(Verdict::Regression)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? * values[(values.len() - 1) / 2]).sqrt())
}

impl From<Verdict> for &'static str {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Timed => "timed",
            Verdict::New => "new",
            Verdict::Ok => "ok",
            Verdict::Faster => "faster",
            Verdict::Unsure => "unsure",
            Verdict::Regression => "regression",
            Verdict::Failed => "failed",
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Rounds scatter by 8%, and one in ten is off by up to a factor of 2.
    fn noisy(truth: f64, random: &mut ChaCha8Rng) -> f64 {
        let usual: f64 = (0..4).map(|_| random.random_range(-0.07..0.07)).sum();
        truth * (usual + if random.random_ratio(1, 10) { random.random_range(-0.7..0.7) } else { 0.0 }).exp()
    }

    fn share(truth: f64, wanted: Verdict, loudness: f64) -> f64 {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut compare = || {
            let mut ratios = Vec::new();
            (1..).find_map(|round| {
                ratios.push(truth * noisy(1.0, &mut random).powf(loudness));
                judge(&ratios, 0.08, round == 30)
            })
        };
        (0..2000).filter(|_| compare() == Some(wanted)).count() as f64 / 2000.0
    }

    #[test]
    fn noise_raises_no_alarm_and_hides_no_slowdown() {
        assert!(share(1.0, Verdict::Regression, 1.0) == 0.0 && share(1.0, Verdict::Ok, 1.0) > 0.9);
        assert!(share(1.2, Verdict::Regression, 1.0) > 0.97);
        assert!(share(0.7, Verdict::Faster, 1.0) > 0.5 && share(0.7, Verdict::Regression, 1.0) == 0.0);
        // On an overloaded machine.
        assert!(share(1.0, Verdict::Regression, 5.0) < 0.001 && share(1.0, Verdict::Unsure, 5.0) > 0.5);
    }

    #[test]
    fn an_interval_holds_the_truth_as_often_as_it_says() {
        let mut random = ChaCha8Rng::seed_from_u64(2);
        for rounds in [4, 7, 20] {
            let mut interval = || Interval::of(&Vec::from_iter((0..rounds).map(|_| noisy(3.0, &mut random)))).unwrap();
            let misses = (0..4000).map(|_| interval()).filter(|it| !(it.low..it.high).contains(&3.0)).count();
            assert!((10..80).contains(&misses), "{misses} of 4000 at {rounds} rounds");
        }
    }
}
