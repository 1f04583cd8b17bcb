//! Timing a call, in the same way for `tune`, `bench` and `run --time`.

use std::time::{Duration, Instant};

/// A sample repeats its call for this long, which is far beyond any clock's resolution.
const SAMPLE: Duration = Duration::from_millis(2);
/// The first call of a sample finds threads asleep and caches cold. It counts only if it lasts this long.
const LONG_CALL: Duration = Duration::from_millis(5);
/// A device's clock that stands still must not make a sample endless.
const LONGEST_SAMPLE: Duration = Duration::from_millis(500);
/// [`measure`] takes this many samples, or stops after the fewest once it has spent its time.
const MOST_SAMPLES: usize = 16;
const FEWEST_SAMPLES: usize = 3;
const MEASURING: Duration = Duration::from_secs(1);
const MOST_POINTS_A_SECOND: f64 = 1e16;
const SHORTEST_CALL_S: f64 = 1e-10;

/// Seconds a call, in the order in which they were taken.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn extend(&mut self, seconds: impl IntoIterator<Item = f64>) {
        self.0.extend(seconds);
    }

    /// The mean of the faster half: noise only ever adds time, and the minimum alone rewards luck.
    pub fn typical(&self) -> f64 {
        let mut faster = self.0.clone();
        faster.sort_by(f64::total_cmp);
        faster.truncate(self.0.len().div_ceil(2));
        faster.iter().sum::<f64>() / faster.len() as f64
    }

    /// Whether it won so many rounds against `other` as chance gives less than once in a hundred times.
    pub fn keeps_beating(&self, other: &Self) -> bool {
        let rounds = self.0.len().min(other.0.len()) as f64;
        let wins = self.0.iter().zip(&other.0).filter(|(own, other)| own < other).count() as f64;
        wins > rounds / 2.0 + 1.3 * rounds.sqrt()
    }
}

/// Seconds a call, where `run` makes so many calls and gives their time. The shorter runs that find the
/// number of calls also warm caches and threads.
pub fn sample<E>(mut run: impl FnMut(u32) -> Result<Duration, E>) -> Result<f64, E> {
    let (mut times, mut enough, start) = (1, LONG_CALL, Instant::now());
    loop {
        let time = run(times)?;
        if time >= enough || start.elapsed() >= LONGEST_SAMPLE {
            return Ok(time.max(Duration::from_nanos(1)).as_secs_f64() / f64::from(times));
        }
        enough = SAMPLE;
        let shortfall = 1.2 * SAMPLE.div_duration_f64(time);
        times = (f64::from(times) * shortfall.min(100.0)).ceil() as u32;
    }
}

/// Refuses a time in which no device could visit so many points, as a clock that stands still gives.
pub fn plausible(seconds: f64, points: u64) -> anyhow::Result<f64> {
    let least = (points as f64 / MOST_POINTS_A_SECOND).max(SHORTEST_CALL_S);
    anyhow::ensure!(seconds.is_finite() && seconds >= least, "its time of {seconds:e} s is impossible");
    Ok(seconds)
}

/// About how long a [`sample`] takes, of a call that takes `seconds`.
pub fn sampling_s(seconds: f64) -> f64 {
    if seconds >= LONG_CALL.as_secs_f64() { seconds } else { seconds + seconds.max(1.5 * SAMPLE.as_secs_f64()) }
}

/// The typical one of several samples.
pub fn measure<E>(mut run: impl FnMut(u32) -> Result<Duration, E>) -> Result<f64, E> {
    let (mut samples, start) = (Samples::default(), Instant::now());
    while samples.0.len() < if start.elapsed() < MEASURING { MOST_SAMPLES } else { FEWEST_SAMPLES } {
        samples.extend([sample(&mut run)?]);
    }
    Ok(samples.typical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_call_is_repeated_far_beyond_a_coarse_clock() {
        let ticks = |times: u32| Ok::<_, ()>(Duration::from_micros(u64::from(times) * 30 / 1000 / 10 * 10));
        assert!((sample(ticks).unwrap() / 30e-9 - 1.0).abs() < 0.01);
    }

    #[test]
    fn a_clock_that_stands_still_gives_no_time() {
        let seconds = sample(|_| Ok::<_, ()>(Duration::ZERO)).unwrap();
        assert!(
            plausible(seconds, 1).is_err() && plausible(1e-6, 1 << 40).is_err() && plausible(1e-6, 1 << 20).is_ok()
        );
    }
}
