//! Which candidate is fastest, on a machine that is noisy and drifts.
//!
//! Times taken at different moments are never compared. A candidate is raced against the leader, and
//! its time is the leader's times their ratio, so all times are on the scale of the default's first.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use lowering::Config;
use serde::{Deserialize, Serialize};
use tuner::{Pins, Stop};

use super::meter::Meter;
use super::protocol::{Checked, Code};
use super::{Deadline, Fault};
use crate::timing::{self, Samples};

/// A winner is replaced only by one that takes at most this part of its time, or the second if it wins round after round.
const CLEAR_MARGIN: f64 = 0.97;
const NARROW_MARGIN: f64 = 0.995;
/// A stored winner gets time limits this many times longer, so that a hiccup of the machine cannot lose it.
pub(super) const INCUMBENT_PATIENCE: u32 = 10;
const FINALISTS: usize = 4;
/// Finalists that take more than this many times the leader's time are not timed again.
const WITHIN_REACH: f64 = 1.15;
const FINALS: Rounds = Rounds { seconds: 0.6, fewest: 6, most: 60 };

/// The length of a race: as many rounds as give each runner about this time.
#[derive(Clone, Copy)]
struct Rounds {
    seconds: f64,
    fewest: usize,
    most: usize,
}

const SHORT_RACE: Rounds = Rounds { seconds: 0.01, fewest: 1, most: 2 };
const MEDIUM_RACE: Rounds = Rounds { seconds: 0.02, fewest: 1, most: 4 };
const LONG_RACE: Rounds = Rounds { seconds: 0.06, fewest: 2, most: 10 };
/// The races against the leader, each with the ratio of times that gets a candidate past it.
const RACES: [(Rounds, f64); 3] = [(SHORT_RACE, 1.2), (MEDIUM_RACE, 1.01), (LONG_RACE, 0.99)];

/// Another rank gets its configuration and its code, and checks that for itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Candidate {
    pub config: Config,
    #[serde(skip)]
    pub pins: Pins,
    pub code: Code,
    /// Whether it has passed the complete check.
    #[serde(skip)]
    pub is_fully_checked: Cell<bool>,
}

#[derive(Clone)]
pub(super) struct Timed {
    pub candidate: Rc<Candidate>,
    pub seconds: f64,
}

/// What deserves to be stored.
pub(super) struct Verdict {
    pub winner: Timed,
    pub default_s: f64,
}

pub(super) struct Ranking<'a> {
    pub meter: Meter<'a>,
    default: Timed,
    /// The winner before this search, else the default.
    incumbent: Timed,
    /// Fastest first, and never empty.
    finalists: Vec<Timed>,
    /// The leader's time when it last ran.
    pace: f64,
}

impl Timed {
    fn is(&self, candidate: &Rc<Candidate>) -> bool {
        Rc::ptr_eq(&self.candidate, candidate)
    }
}

impl<'a> Ranking<'a> {
    pub fn new(mut meter: Meter<'a>, default: Rc<Candidate>) -> Result<Self, Fault> {
        default.is_fully_checked.set(true);
        let mut samples = [Samples::default()];
        meter.race(&[&default.code], 1, &mut samples)?;
        let rounds = MEDIUM_RACE.at(samples[0].typical());
        meter.race(&[&default.code], rounds, &mut samples)?;
        let default = Timed { candidate: default, seconds: samples[0].typical() };
        Ok(Self { meter, pace: default.seconds, incumbent: default.clone(), finalists: vec![default.clone()], default })
    }

    pub fn leader(&self) -> &Timed {
        &self.finalists[0]
    }

    pub fn default_s(&self) -> f64 {
        self.default.seconds
    }

    /// About how long one round of the finals takes.
    pub fn round_s(&self) -> f64 {
        let drift = self.pace / self.leader().seconds;
        self.contenders(self.close_finalists()).iter().map(|timed| timing::sampling_s(drift * timed.seconds)).sum()
    }

    /// The time to keep after the finals, in case that their winner has yet to pass the complete check.
    pub fn checking_time(&self) -> Duration {
        let is_done = self.close_finalists().all(|timed| timed.candidate.is_fully_checked.get());
        if is_done { Duration::ZERO } else { self.meter.checking() }
    }

    /// No candidate may lead or be stored before this.
    pub fn check_fully(&mut self, candidate: &Candidate, patience: u32) -> Result<(), Fault> {
        if !candidate.is_fully_checked.get() {
            self.meter.check_fully(&candidate.code, patience)?;
            candidate.is_fully_checked.set(true);
        }
        Ok(())
    }

    /// Measures the winner of an earlier search, which from then on has the benefit of the doubt.
    pub fn measure_incumbent(&mut self, candidate: &Rc<Candidate>) -> Result<f64, Fault> {
        self.check_fully(candidate, INCUMBENT_PATIENCE)?;
        self.incumbent = self.race_leader(candidate)?;
        Ok(self.rank(self.incumbent.clone()))
    }

    /// Checks a candidate. Gives its time on the leader's scale if it is too slow to be raced.
    fn screen(&mut self, candidate: &Candidate) -> Result<Option<f64>, Fault> {
        // A check runs cold: it wakes threads and touches new pages.
        let limit = 2.5 * self.pace + 0.002;
        let Checked { seconds, is_complete, .. } = self.meter.screen(&candidate.code, 2.0 * limit + 0.002)?;
        candidate.is_fully_checked.set(is_complete);
        Ok((seconds > limit).then(|| self.leader().seconds * seconds / self.pace))
    }

    /// For a search that another machine leads: checks a candidate, and gives its time as a multiple of `leader`'s.
    pub fn compare(&mut self, candidate: &Rc<Candidate>, leader: &Rc<Candidate>) -> Result<f64, Fault> {
        self.finalists = vec![Timed { candidate: Rc::clone(leader), seconds: 1.0 }];
        self.screen(candidate)?.map_or_else(|| self.race_leader(candidate).map(|timed| timed.seconds), Ok)
    }

    /// Checks a candidate, and times it as closely as it deserves. A new leader may bring a verdict.
    pub fn measure(&mut self, candidate: &Rc<Candidate>, deadline: &Deadline) -> Result<(f64, Option<Verdict>), Fault> {
        if let Some(seconds) = self.screen(candidate)? {
            return Ok((seconds, None));
        }
        let (to_beat, mut timed) = (self.leader().seconds, self.race_leader(candidate)?);
        let mut verdict = None;
        if timed.seconds < to_beat.min(CLEAR_MARGIN * self.incumbent.seconds) {
            // It may have come this far by luck, which would stay in the chain of ratios. So only fresh samples count,
            // against the leader and against the start of the chain.
            let contenders = self.contenders([self.leader(), &timed]);
            let leader = contenders.iter().position(|other| other.is(&self.leader().candidate)).unwrap_or(0);
            let rounds = LONG_RACE.at(self.pace * self.default.seconds / to_beat);
            let samples = self.time_in_turns(&contenders, rounds, deadline)?;
            let ratio_to = |other: usize| samples[contenders.len() - 1].typical() / samples[other].typical();
            timed.seconds = to_beat * ratio_to(leader);
            if timed.seconds < to_beat {
                timed.seconds = (self.default.seconds * ratio_to(0)).clamp(timed.seconds, to_beat.next_down());
                verdict = Some(self.verdict(&contenders, &samples)).filter(|verdict| verdict.winner.is(candidate));
            }
        }
        if timed.seconds < to_beat {
            self.check_fully(candidate, 1)?;
        }
        Ok((self.rank(timed), verdict))
    }

    /// Their winner may have yet to pass the complete check.
    pub fn finals(&mut self, deadline: &Deadline) -> Result<Verdict, Fault> {
        let contenders = self.contenders(self.close_finalists());
        let rounds = if contenders.len() > 1 { FINALS } else { MEDIUM_RACE };
        let samples =
            self.time_in_turns(&contenders, rounds.at(self.pace), &deadline.sooner_by(self.checking_time()))?;
        Ok(self.verdict(&contenders, &samples))
    }

    fn race_leader(&mut self, candidate: &Rc<Candidate>) -> Result<Timed, Fault> {
        let leader = self.leader().clone();
        let mut samples = [Samples::default(), Samples::default()];
        let mut ratio = 1.0;
        for (rounds, bar) in RACES {
            self.meter.race(&[&candidate.code, &leader.candidate.code], rounds.at(self.pace), &mut samples)?;
            self.pace = samples[1].typical();
            ratio = samples[0].typical() / self.pace;
            if ratio > bar {
                ratio = ratio.max(1.0);
                break;
            }
        }
        Ok(Timed { candidate: Rc::clone(candidate), seconds: leader.seconds * ratio })
    }

    fn rank(&mut self, timed: Timed) -> f64 {
        let seconds = timed.seconds;
        self.pace *= (seconds / self.leader().seconds).min(1.0);
        let rank = self.finalists.partition_point(|finalist| finalist.seconds <= seconds);
        self.finalists.insert(rank, timed);
        self.finalists.truncate(FINALISTS);
        seconds
    }

    fn close_finalists(&self) -> impl Iterator<Item = &Timed> {
        self.finalists.iter().filter(|timed| timed.seconds <= WITHIN_REACH * self.leader().seconds)
    }

    /// The default, then the incumbent and `others`, each once.
    fn contenders<'t>(&'t self, others: impl IntoIterator<Item = &'t Timed>) -> Vec<Timed> {
        let mut contenders: Vec<Timed> = Vec::new();
        for timed in [&self.default, &self.incumbent].into_iter().chain(others) {
            if !contenders.iter().any(|other| other.is(&timed.candidate)) {
                contenders.push(timed.clone());
            }
        }
        contenders
    }

    /// As many of `rounds` as fit, but two at least. Every other round runs backwards, so that no place is favoured.
    fn time_in_turns(
        &mut self,
        contenders: &[Timed],
        rounds: usize,
        deadline: &Deadline,
    ) -> Result<Vec<Samples>, Fault> {
        let mut codes: Vec<_> = contenders.iter().map(|timed| &timed.candidate.code).collect();
        let (mut samples, mut is_backwards) = (vec![Samples::default(); codes.len()], false);
        for round in 0..rounds {
            let start = Instant::now();
            match self.meter.race(&codes, 1, &mut samples) {
                Err(Fault::Stopped(Stop::Budget)) if round >= 2 => break,
                other => other?,
            }
            if round >= 1 && deadline.remaining() < 2 * start.elapsed() {
                break;
            }
            codes.reverse();
            samples.reverse();
            is_backwards = !is_backwards;
        }
        if is_backwards {
            samples.reverse();
        }
        Ok(samples)
    }

    fn verdict(&self, contenders: &[Timed], samples: &[Samples]) -> Verdict {
        let winner = pick(samples, usize::from(!self.incumbent.is(&self.default.candidate)));
        let (seconds, default_s) = (samples[winner].typical(), samples[0].typical());
        Verdict { winner: Timed { seconds, ..contenders[winner].clone() }, default_s }
    }
}

impl Rounds {
    fn at(self, seconds: f64) -> usize {
        ((self.seconds / timing::sampling_s(seconds)) as usize).clamp(self.fewest, self.most)
    }
}

/// The winner among contenders of which the first is the default.
fn pick(samples: &[Samples], incumbent: usize) -> usize {
    let seconds: Vec<_> = samples.iter().map(Samples::typical).collect();
    let holder = if seconds[incumbent] <= seconds[0] { incumbent } else { 0 };
    let challengers = (0..seconds.len()).filter(|&other| {
        let margin = if samples[other].keeps_beating(&samples[holder]) { NARROW_MARGIN } else { CLEAR_MARGIN };
        seconds[other] <= margin * seconds[holder]
    });
    challengers.min_by(|&a, &b| seconds[a].total_cmp(&seconds[b])).unwrap_or(holder)
}

#[cfg(test)]
mod tests {
    use super::{Samples, pick};

    fn samples(seconds: impl IntoIterator<Item = f64>) -> Samples {
        let mut samples = Samples::default();
        samples.extend(seconds);
        samples
    }

    #[test]
    fn a_winner_yields_only_to_a_clear_margin_or_to_the_default() {
        let pick = |seconds: &[f64], incumbent| pick(&Vec::from_iter(seconds.iter().map(|&s| samples([s]))), incumbent);
        assert_eq!(pick(&[2.0, 1.0, 0.99], 1), 1);
        assert_eq!(pick(&[2.0, 1.0, 0.95, 0.9], 1), 3);
        assert_eq!(pick(&[1.0, 1.01, 0.99], 1), 0);
        assert_eq!(pick(&[1.0, 1.2, 0.99], 0), 0);
    }

    #[test]
    fn a_narrow_gain_counts_if_it_shows_round_after_round() {
        let drifting =
            |factor: &dyn Fn(u32) -> f64| samples((0..20).map(|round| factor(round) * f64::from(50 + round)));
        let against_default = |factor: &dyn Fn(u32) -> f64| pick(&[drifting(&|_| 1.0), drifting(factor)], 0);
        assert_eq!(against_default(&|round| if round % 10 == 0 { 1.01 } else { 0.98 }), 1);
        assert_eq!(against_default(&|round| if round % 2 == 0 { 1.01 } else { 0.95 }), 0);
        assert_eq!(against_default(&|_| 0.999), 0);
    }
}
