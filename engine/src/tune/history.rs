//! Resuming from the trials of earlier searches.

use lowering::Config;
use tuner::{Pins, Search, Space};
use tuning_db::{Outcome, Trial};

use super::Deadline;

/// Earlier trials are replayed to be learned from, which takes time: so many of the best, and as many of the rest.
const RECALLED: usize = 128;
/// The best trials of so many of the latest searches run again. They may have lost to noise, or on other inputs.
const REMATCHES: usize = 3;

struct Lesson {
    seconds: f64,
    config: Config,
    pins: Pins,
}

/// `winner` is the stored one. Each search's times are scaled so that its default took `default_s`.
pub(super) fn resume(
    search: &mut Search<impl Space<Point = Config>>,
    searches: &[Vec<Trial>],
    winner: &Config,
    default_s: f64,
    deadline: &Deadline,
) {
    let (rematches, mut settled) = divide(searches.iter().map(|trials| lessons(trials, default_s)).collect(), winner);
    rematches.into_iter().for_each(|lesson| search.start_from(lesson.pins));
    settled.iter().for_each(|lesson| search.exclude(lesson.config.clone()));
    settled.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let rest = settled.split_off(RECALLED.min(settled.len()));
    let stride = rest.len().div_ceil(RECALLED).max(1);
    let recalled = settled.into_iter().chain(rest.into_iter().step_by(stride));
    for Lesson { seconds, config, pins } in recalled.take_while(|_| deadline.check().is_ok()) {
        search.recall(config, pins, seconds);
    }
}

fn lessons(trials: &[Trial], default_s: f64) -> Vec<Lesson> {
    let Some((Trial { outcome: Outcome::Timed(default_then), .. }, others)) = trials.split_first() else {
        return Vec::new();
    };
    let lesson = |trial: &Trial| {
        let seconds = if let Outcome::Timed(seconds) = trial.outcome { seconds } else { f64::INFINITY };
        Some(Lesson {
            seconds: seconds * default_s / default_then,
            config: serde_json::from_str(&trial.config).ok()?,
            pins: serde_json::from_str(&trial.pins).unwrap_or_default(),
        })
    };
    others.iter().filter_map(lesson).collect()
}

/// Those to run again, and those never to. One that bets on the values otherwise than the winner is in neither.
fn divide(mut searches: Vec<Vec<Lesson>>, winner: &Config) -> (Vec<Lesson>, Vec<Lesson>) {
    let take_best = |lessons: &mut Vec<Lesson>| {
        let timed = (0..lessons.len()).filter(|&at| lessons[at].seconds.is_finite());
        timed.min_by(|&a, &b| lessons[a].seconds.total_cmp(&lessons[b].seconds)).map(|best| lessons.remove(best))
    };
    let rematches: Vec<_> = searches.iter_mut().rev().take(REMATCHES).filter_map(take_best).collect();
    let bets = |config: &Config| Vec::from_iter(config.stages.iter().map(|stage| stage.skips));
    let is_settled = |lesson: &Lesson| {
        bets(&lesson.config) == bets(winner) && rematches.iter().all(|again| again.config != lesson.config)
    };
    let settled = searches.into_iter().flatten().filter(is_settled).collect();
    (rematches, settled)
}

#[cfg(test)]
mod tests {
    use lowering::StageConfig;

    use super::*;

    #[test]
    fn the_best_of_a_search_and_other_bets_on_the_values_stay_open() {
        let config = |accumulators, skips| Config {
            stages: vec![StageConfig { accumulators, skips, ..StageConfig::default() }],
            ..Config::default()
        };
        let lesson = |seconds, number, skips| Lesson { seconds, config: config(number, skips), pins: Pins::new() };
        let first = vec![lesson(2.0, 1, true), lesson(1.0, 2, true), lesson(9.0, 3, false)];
        let second = vec![lesson(f64::INFINITY, 2, true), lesson(f64::INFINITY, 4, true)];
        let (rematches, settled) = divide(vec![first, second], &config(0, true));
        let numbers = |lessons: &[Lesson]| Vec::from_iter(lessons.iter().map(|it| it.config.stages[0].accumulators));
        assert_eq!((numbers(&rematches), numbers(&settled)), (vec![2], vec![1, 4]));
    }
}
