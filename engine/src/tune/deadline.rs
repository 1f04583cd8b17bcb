//! When work must end: at a point in time, or on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tuner::Stop;

/// Stands for no limit, and can still be added to an instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Clones and parts share one interruption.
#[derive(Clone, Debug)]
pub struct Deadline {
    at: Instant,
    interrupted: Arc<AtomicBool>,
}

impl Deadline {
    /// With no budget, only an interruption ends it.
    pub fn after(budget: Option<Duration>) -> Self {
        Self { at: Instant::now() + budget.map_or(FOREVER, |budget| budget.min(FOREVER)), interrupted: Arc::default() }
    }

    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<(), Stop> {
        if self.is_interrupted() {
            Err(Stop::Interrupted)
        } else if self.remaining().is_zero() {
            Err(Stop::Budget)
        } else {
            Ok(())
        }
    }

    pub fn remaining(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    #[must_use]
    pub fn sooner_by(&self, margin: Duration) -> Self {
        Self { at: Instant::now() + self.remaining().saturating_sub(margin), ..self.clone() }
    }

    /// Ends after this fraction of the time that remains.
    #[must_use]
    pub fn part(&self, fraction: f64) -> Self {
        Self { at: Instant::now() + self.remaining().mul_f64(fraction.clamp(0.0, 1.0)), ..self.clone() }
    }
}
