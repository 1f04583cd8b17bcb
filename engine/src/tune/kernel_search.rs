//! The search for one kernel: propose, compile, measure, store.

use std::rc::Rc;
use std::time::{Duration, Instant};

use lowering::Config;
use mdh::Kernel;
use tuner::{Pins, Proposal, Search, Stop};
use tuning_db::{Key, Outcome, SearchId, Subject, Trial, Winner};

use super::configs::Configs;
use super::deadline::FOREVER;
use super::inputs::Inputs;
use super::meter::Meter;
use super::protocol::{Code, Reference, Setup};
use super::ranking::{Candidate, INCUMBENT_PATIENCE, Ranking, Verdict};
use super::{Batch, Deadline, Event, Fault, Options, Report, Tuner, history};
use crate::engine::relatives;

/// Of a kernel's time, the most that goes to the reference, and the least and most kept for the finals.
const REFERENCE_SHARE: f64 = 0.75;
const FINALS_SHARE: (f64, f64) = (0.015, 0.2);
/// The rounds of the finals that time is kept for.
const FINALS_ROUNDS: f64 = 20.0;
/// Several, so that cores seldom wait for the slowest compilation of a batch.
const BATCH_FOR_EACH_COMPILER: usize = 3;
/// How many winners of related kernels are tried after the default.
const WARM_STARTS: usize = 4;
/// The share of the roofline that ends a search, once it has had the trials to meet a rewrite that saves operations.
const AT_ROOFLINE: std::ops::Range<f64> = 0.97..1.05;
const TRIALS_BEFORE_ROOFLINE: usize = 60;
/// Each commit waits for the disk.
const SAVING_EVERY: Duration = Duration::from_secs(2);
/// What a candidate may take to compile, beyond a few times what the default took. A driver may have had the
/// default in its cache.
const OWN_COMPILING: Duration = Duration::from_secs(2);
const DRIVER_COMPILING: Duration = Duration::from_secs(10);

impl From<tuning_db::Error> for Fault {
    fn from(error: tuning_db::Error) -> Self {
        Self::System(format!("cannot store in the tuning database: {error}"))
    }
}

struct KernelSearch<'a, 't> {
    tuner: &'a mut Tuner<'t>,
    options: &'t Options,
    kernel: &'a Kernel,
    key: Key,
    deadline: &'a Deadline,
    search: SearchId,
    /// The trials of each earlier search that holds for this generator.
    earlier: Vec<Vec<Trial>>,
    started: Instant,
    compile_patience: Duration,
    /// Whether an earlier search left a usable winner.
    had_winner: bool,
    unsaved: Vec<Trial>,
    report: Report,
}

/// Without `inputs`, they are generated. Unless it fails, the kernel is left with a record.
pub(super) fn run(
    tuner: &mut Tuner<'_>,
    kernel: &Kernel,
    sizes: &[i64],
    inputs: Option<Inputs>,
    deadline: &Deadline,
) -> anyhow::Result<Report> {
    tuner.target.target.admit(kernel, sizes)?;
    let (mut machine, steering) = (tuner.target.machine.clone(), tuner.target.steering.clone());
    machine.rates = tuner.calibration.map_or(machine.rates, |calibration| calibration.rates);
    let space = Configs::new(kernel, sizes, &machine, &steering, deadline);
    let outcome = KernelSearch::begin(tuner, kernel, sizes, deadline).and_then(|mut search| {
        let stop = match search.run(&space, inputs) {
            Ok(stop) | Err(Fault::Stopped(stop)) => Ok(stop),
            Err(Fault::Timeout) => Ok(Stop::Budget),
            Err(Fault::Rejected(_)) => Ok(Stop::Failures),
            Err(fault @ (Fault::System(_) | Fault::TooLarge(_))) => Err(fault),
        };
        let has_failed = matches!(stop, Err(_) | Ok(Stop::Failures));
        let closed = if has_failed { search.withdraw() } else { search.save_trials() };
        search.report.stop = stop?;
        closed.map(|()| search.report)
    });
    let has_nothing = outcome.as_ref().is_ok_and(|report| report.config.is_none() && report.stop != Stop::Failures);
    if let Some(rejection) = (has_nothing || space.has_mistake()).then(|| space.rejection.take()).flatten() {
        return Err(rejection.diagnostics.into());
    }
    outcome.map_err(|fault| match fault {
        Fault::System(reason) | Fault::TooLarge(reason) => anyhow::anyhow!("cannot tune {}: {reason}", kernel.name),
        other => unreachable!("{other:?} only ends a search"),
    })
}

/// Enters a search in the database.
pub(super) fn begin(tuner: &mut Tuner<'_>, kernel: &Kernel, sizes: &[i64]) -> Result<SearchId, tuning_db::Error> {
    let (key, Report { name, description, .. }) = (tuner.target.key(kernel, sizes), Report::new(kernel, sizes));
    let subject = Subject { name, description, definition: json(kernel), likeness: relatives::likeness(kernel, sizes) };
    let (technique, generator) =
        (tuner.options.technique.name().into(), tuner.target.code_key(&key, "").compiler.into());
    tuner.database.begin_search(&key, &subject, &tuning_db::Search { technique, seed: tuner.options.seed, generator })
}

impl<'a, 't> KernelSearch<'a, 't> {
    fn begin(
        tuner: &'a mut Tuner<'t>,
        kernel: &'a Kernel,
        sizes: &[i64],
        deadline: &'a Deadline,
    ) -> Result<Self, Fault> {
        let (options, started) = (tuner.options, Instant::now());
        let key = tuner.target.key(kernel, sizes);
        let report = Report::new(kernel, sizes);
        let earlier = tuner.database.searches(&key, tuner.target.code_key(&key, "").compiler)?;
        let search = begin(tuner, kernel, sizes)?;
        tuner.sharing.iter_mut().for_each(|sharing| sharing.begin_kernel());
        let (compile_patience, unsaved) = (FOREVER, Vec::new());
        Ok(Self {
            tuner,
            options,
            kernel,
            key,
            deadline,
            search,
            earlier,
            started,
            compile_patience,
            had_winner: false,
            unsaved,
            report,
        })
    }

    fn run(&mut self, space: &Configs<'_>, inputs: Option<Inputs>) -> Result<Stop, Fault> {
        // With the same seed, a resumed search would draw what it has already measured.
        let seed = self.options.seed.wrapping_add(self.earlier.len() as u64);
        let mut search = Search::new(space, self.options.technique, seed);
        search.breadth(space.breadth());
        let default = search.ask()?;
        let incumbent = self.stored_winner(&default.point)?;
        search.limit(self.options.trials.map_or(usize::MAX, |trials| trials.saturating_sub(incumbent.iter().len())));
        self.warm_starts(space)?.into_iter().chain(space.first_candidate()).for_each(|pins| search.start_from(pins));

        let ranking = self.measure_default(&default.point, inputs, incumbent.is_none());
        if let Err(Fault::TooLarge(reason)) = ranking {
            return Err(Fault::System(reason));
        }
        let timed = ranking.as_ref().map(Ranking::default_s).map_err(Fault::clone);
        search.tell(&default, self.note(&default.point, &Pins::new(), timed)?);
        let mut ranking = ranking?;
        let default = Verdict { winner: ranking.leader().clone(), default_s: ranking.default_s() };

        let winner = incumbent.as_ref().map_or(&default.winner.candidate.config, |(config, _)| config).clone();
        match incumbent {
            None => self.store(&default)?,
            Some((config, pins)) => {
                let candidate =
                    self.compile(vec![(config.clone(), pins.clone())], INCUMBENT_PATIENCE, self.deadline).remove(0);
                let timed = candidate.and_then(|candidate| ranking.measure_incumbent(&candidate));
                if matches!(timed, Err(Fault::Rejected(_))) {
                    self.store(&default)?;
                }
                let seconds = timed.as_ref().copied().unwrap_or(f64::INFINITY);
                self.note(&config, &pins, timed)?;
                search.recall(config, pins, seconds);
            }
        }
        if self.report.coverage.is_vacuous() {
            return Ok(Stop::Unverifiable);
        }
        history::resume(&mut search, &self.earlier, &winner, default.default_s, &self.deadline.part(0.1));

        let stop = self.explore(&mut search, &mut ranking)?;
        match ranking.finals(self.deadline).and_then(|verdict| self.store_winner(&mut ranking, &verdict)) {
            Ok(()) => {}
            Err(fault @ Fault::Rejected(_)) => self.discard_finalists(&ranking, fault, &default)?,
            // What was stored on the way stands.
            Err(Fault::Timeout | Fault::TooLarge(_) | Fault::Stopped(Stop::Budget)) => {}
            Err(fault) => return Err(fault),
        }
        Ok(stop)
    }

    /// The usable winner of an earlier search, unless it is the default. With none, the default is stored.
    fn stored_winner(&mut self, default: &Config) -> Result<Option<(Config, Pins)>, Fault> {
        if let Some(winner) = self.tuner.database.winner(&self.key)?
            && let Ok(config) = self.tuner.target.stored_config(self.kernel, &self.key.sizes, &winner.config)
        {
            self.had_winner = true;
            (self.report.best_s, self.report.default_s) = (winner.best_s, winner.default_s);
            self.report.config = Some(config.clone());
            return Ok((config != *default).then(|| (config, serde_json::from_str(&winner.pins).unwrap_or_default())));
        }
        let untimed = Winner { config: json(default), pins: json(&Pins::new()), best_s: None, default_s: None };
        self.tuner.database.store_winner(self.search, &untimed)?;
        self.report.config = Some(default.clone());
        Ok(None)
    }

    /// The winners of the nearest relatives, as states of this space.
    fn warm_starts(&self, space: &Configs<'_>) -> Result<Vec<Pins>, Fault> {
        let own = relatives::likeness(self.kernel, &self.key.sizes);
        let mut all = self.tuner.database.relatives(&own.kin, &self.key.device)?;
        all.retain(|other| (&other.likeness, other.threads) != (&own, self.key.threads));
        let nearest = relatives::by_distance(&own, self.key.threads, all);
        let adapted = nearest.iter().take(4 * WARM_STARTS).filter_map(|one| space.adapt(one));
        Ok(adapted.filter(|pins| !pins.is_empty()).take(WARM_STARTS).collect())
    }

    /// If the default `is_stored` as the winner, its code is kept even should the time not suffice to measure it.
    fn measure_default(
        &mut self,
        config: &Config,
        inputs: Option<Inputs>,
        is_stored: bool,
    ) -> Result<Ranking<'a>, Fault> {
        let start = Instant::now();
        let default = self.compile(vec![(config.clone(), Pins::new())], 1, self.deadline).remove(0)?;
        let has_driver = self.tuner.target.has_driver;
        self.compile_patience = if has_driver { DRIVER_COMPILING } else { OWN_COMPILING } + 5 * start.elapsed();
        // A driver may finish compiling as it loads or launches the code.
        let loading = if has_driver { self.compile_patience } else { Duration::ZERO };
        if is_stored {
            self.store_code(&default)?;
        }
        let Options { seed, target, ref worker, .. } = *self.options;
        let mut choices = inputs.map_or_else(|| Inputs::generated(self.kernel, seed), |inputs| vec![inputs]);
        loop {
            let reference = Reference::Compute { seed, within: self.deadline.part(REFERENCE_SHARE).remaining() };
            let (kernel, sizes) = (self.kernel.clone(), self.key.sizes.clone());
            let setup =
                Setup { kernel, sizes, target, inputs: choices.remove(0), reference, company: self.tuner.company() };
            let meter = Meter::new(worker, self.deadline, setup, &default.code, loading)?;
            self.report.coverage = meter.coverage();
            if !(meter.inputs_fail() || meter.coverage().is_vacuous()) || choices.is_empty() {
                return Ranking::new(meter, default);
            }
        }
    }

    /// Compiles a batch on all cores, then measures it with the machine to itself, until it is time for the finals.
    fn explore(&mut self, search: &mut Search<&Configs<'_>>, ranking: &mut Ranking<'_>) -> Result<Stop, Fault> {
        let (deadline, time, mut saved) = (self.deadline, self.deadline.remaining().as_secs_f64(), Instant::now());
        loop {
            let finals_s = FINALS_ROUNDS * ranking.round_s() + ranking.checking_time().as_secs_f64();
            let reserve = finals_s.clamp(FINALS_SHARE.0 * time, FINALS_SHARE.1 * time);
            let until_finals = deadline.sooner_by(Duration::from_secs_f64(reserve));
            if self.is_at_roofline() {
                return Ok(Stop::Roofline);
            }
            let proposals = match until_finals.check().and_then(|()| self.propose(search)) {
                Ok(proposals) => proposals,
                Err(stop) => return Ok(stop),
            };
            let points = proposals.iter().map(|next| (next.point.clone(), next.pins())).collect();
            let candidates = self.compile(points, 1, &until_finals);
            let compiled = Vec::from_iter(
                candidates.iter().enumerate().filter_map(|(place, it)| Some((place, it.as_ref().ok()?))),
            );
            let dealt = self.tuner.sharing.as_mut().map(|sharing| sharing.deal(&compiled, ranking, &until_finals));
            let (mut dealt, to_beat) = (dealt.unwrap_or_default(), ranking.leader().seconds);
            let mut batch = Vec::from_iter(proposals.iter().zip(candidates).enumerate());
            batch.sort_by_key(|&(place, _)| dealt.is_elsewhere(place));
            for (place, (proposal, candidate)) in batch {
                let ratio = self.tuner.sharing.as_mut().and_then(|it| it.outcome(&mut dealt, place, &until_finals));
                if let Err(stop) = until_finals.check() {
                    return Ok(stop);
                }
                let measured = match ratio {
                    Some(ratio) => ratio.map(|ratio| (ratio * to_beat, None)),
                    None => candidate.and_then(|candidate| ranking.measure(&candidate, &until_finals)),
                };
                if let Ok((_, Some(verdict))) = &measured {
                    self.store(verdict)?;
                }
                let timed = measured.map(|(seconds, _)| seconds);
                search.tell(proposal, self.note(&proposal.point, &proposal.pins(), timed)?);
            }
            // Where one rank is killed, the launcher may kill the others.
            if saved.elapsed() >= SAVING_EVERY || self.tuner.sharing.is_some() {
                self.save_trials()?;
                saved = Instant::now();
            }
        }
    }

    /// A time well below the roofline shows that the roofline is wrong, or that a rewrite saves operations.
    fn is_at_roofline(&self) -> bool {
        let Some((calibration, best_s)) = self.tuner.calibration.zip(self.report.best_s) else { return false };
        let share = calibration.least_seconds(self.kernel, &self.key.sizes, &self.tuner.target.machine) / best_s;
        self.options.trials.is_none() && self.report.trials >= TRIALS_BEFORE_ROOFLINE && AT_ROOFLINE.contains(&share)
    }

    /// The next batch.
    fn propose(&self, search: &mut Search<&Configs<'_>>) -> Result<Vec<Proposal<Config>>, Stop> {
        let first = search.ask()?;
        let own = self.tuner.compiler.width();
        let compilers = self.tuner.sharing.as_ref().map_or(own, |sharing| sharing.compilers(own).len());
        let more = (1..BATCH_FOR_EACH_COMPILER * compilers).map_while(|_| search.ask().ok());
        Ok([first].into_iter().chain(more).collect())
    }

    /// Stores the winner of the finals. If it fails the complete check, what was stored on the way stands.
    fn store_winner(&mut self, ranking: &mut Ranking<'_>, verdict: &Verdict) -> Result<(), Fault> {
        let winner = &verdict.winner.candidate;
        match ranking.check_fully(winner, 1) {
            Ok(()) => self.store(verdict),
            Err(fault @ Fault::Rejected(_)) => self.note(&winner.config, &winner.pins, Err(fault)).map(drop),
            Err(fault) => Err(fault),
        }
    }

    /// A finalist crashed after passing its check. It is not known which, so none of them is kept.
    fn discard_finalists(&mut self, ranking: &Ranking<'_>, fault: Fault, default: &Verdict) -> Result<(), Fault> {
        let leader = &ranking.leader().candidate;
        self.note(&leader.config, &leader.pins, Err(fault))?;
        self.store(default)
    }

    /// `patience` multiplies the time limit.
    fn compile(
        &mut self,
        points: Vec<(Config, Pins)>,
        patience: u32,
        deadline: &Deadline,
    ) -> Vec<Result<Rc<Candidate>, Fault>> {
        let configs: Vec<_> = points.iter().map(|(config, _)| config.clone()).collect();
        let (kernel, patience) = (self.kernel, patience * self.compile_patience);
        let (sizes, target) = (&self.key.sizes, self.options.target);
        let batch = Batch { kernel, sizes, configs: &configs, target, patience, deadline };
        let objects = match &mut self.tuner.sharing {
            Some(sharing) => sharing.compile(batch, self.tuner.compiler),
            None => self.tuner.compiler.compile(batch),
        };
        let candidate = |(number, ((config, pins), object)): (usize, ((Config, _), Result<_, _>))| {
            Ok(Rc::new(Candidate {
                code: Code { number, object: object?, tolerance: config.tolerance() },
                config,
                pins,
                is_fully_checked: false.into(),
            }))
        };
        (self.report.trials..).zip(points.into_iter().zip(objects)).map(candidate).collect()
    }

    /// Counts and reports a trial, and says what the search should learn. Other faults pass through.
    fn note(&mut self, config: &Config, pins: &Pins, timed: Result<f64, Fault>) -> Result<tuner::Outcome, Fault> {
        let (outcome, lesson) = match timed {
            Ok(seconds) => (Outcome::Timed(seconds), tuner::Outcome::Cost(seconds)),
            Err(Fault::Timeout | Fault::TooLarge(_)) => (Outcome::Timeout, tuner::Outcome::Cost(f64::INFINITY)),
            Err(Fault::Rejected(reason)) => (Outcome::Rejected(reason), tuner::Outcome::Failed),
            Err(fault) => return Err(fault),
        };
        self.report.trials += 1;
        self.report.timeouts += usize::from(outcome == Outcome::Timeout);
        self.report.rejected += usize::from(lesson == tuner::Outcome::Failed);
        let elapsed_s = self.started.elapsed().as_secs_f64();
        let trial = Trial { elapsed_s, config: json(config), pins: json(pins), outcome };
        self.report.model_s = self.report.best_s.and_then(|seconds| self.tuner.whole_seconds(seconds));
        (self.tuner.observer)(Event { trial: &trial, so_far: &self.report });
        self.unsaved.push(trial);
        Ok(lesson)
    }

    /// What has beaten an earlier winner was checked against it, and takes its place all the same.
    fn withdraw(&mut self) -> Result<(), Fault> {
        self.report.config.take_if(|_| !self.had_winner);
        Ok(self.tuner.database.withdraw_search(self.search, self.had_winner)?)
    }

    fn save_trials(&mut self) -> Result<(), Fault> {
        if !self.unsaved.is_empty() {
            self.tuner.database.add_trials(self.search, &std::mem::take(&mut self.unsaved))?;
        }
        Ok(())
    }

    fn store(&mut self, Verdict { winner, default_s }: &Verdict) -> Result<(), Fault> {
        let Candidate { config, pins, .. } = &*winner.candidate;
        (self.report.best_s, self.report.default_s) = (Some(winner.seconds), Some(*default_s));
        self.report.config = Some(config.clone());
        self.store_code(&winner.candidate)?;
        let Report { best_s, default_s, .. } = self.report;
        let winner = Winner { config: json(config), pins: json(pins), best_s, default_s };
        Ok(self.tuner.database.store_winner(self.search, &winner)?)
    }

    fn store_code(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        let config = json(&candidate.config);
        let key = self.tuner.target.code_key(&self.key, &config);
        Ok(self.tuner.database.store_code([(key, &candidate.code.object[..])])?)
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("kernels, configurations and pins are plain data")
}
