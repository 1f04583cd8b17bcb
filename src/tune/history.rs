//! Resuming from the trials of earlier searches.

use lowering::Config;
use tuner::{Search, Space};
use tuning_db::{Outcome, Trial};

use super::Deadline;

/// Earlier trials are replayed to be learned from, which takes time: so many of the best, and as many of the rest.
const RECALLED: usize = 128;

/// None of the trials is proposed again. Each search's times are scaled so that its default took `default_s`.
pub(super) fn resume(
    search: &mut Search<impl Space<Point = Config>>,
    searches: &[Vec<Trial>],
    default_s: f64,
    deadline: &Deadline,
) {
    let mut lessons = Vec::new();
    for trials in searches {
        let Some((Trial { outcome: Outcome::Timed(default_then), .. }, others)) = trials.split_first() else {
            continue;
        };
        for trial in others {
            let Ok(config) = serde_json::from_str::<Config>(&trial.config) else { continue };
            let seconds = if let Outcome::Timed(seconds) = trial.outcome { seconds } else { f64::INFINITY };
            search.exclude(config.clone());
            lessons.push((seconds * default_s / default_then, config, &trial.pins));
        }
    }
    lessons.sort_by(|a, b| a.0.total_cmp(&b.0));
    let rest = lessons.split_off(RECALLED.min(lessons.len()));
    let stride = rest.len().div_ceil(RECALLED).max(1);
    let recalled = lessons.into_iter().chain(rest.into_iter().step_by(stride));
    for (seconds, config, pins) in recalled.take_while(|_| deadline.check().is_ok()) {
        search.recall(config, serde_json::from_str(pins).unwrap_or_default(), seconds);
    }
}
