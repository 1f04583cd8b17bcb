//! Rank 0's side of a search on several ranks.
//!
//! All ranks with rank 0's kind of device compile. Then one on each host checks and times some of the batch, while its neighbours rest.
//! It races each against the leader, so only ratios travel. A candidate that wins there is measured again on rank 0, which alone stores.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use cluster::{Json, Part, Patience, Team};
use devices::Target;

use super::inputs::Inputs;
use super::jobs::{Answer, Assignment, Job};
use super::protocol::Setup;
use super::ranking::{Candidate, Ranking};
use super::{Batch, Compiler, Deadline, Fault};

/// A larger batch would be proposed with too little knowledge of the one before. There is still a compiler for each host.
const MOST_COMPILERS: usize = 16;

pub struct Sharing {
    team: Arc<Team>,
    /// Those that take part, without rank 0, and those of them that time.
    peers: Vec<usize>,
    timers: Vec<usize>,
    /// The timers that have the kernel.
    prepared: HashSet<usize>,
    /// Those that owe an answer.
    asked: HashSet<usize>,
    pub unequal_ranks: Vec<usize>,
    pub lost_ranks: Vec<usize>,
}

/// A batch that other hosts are timing a part of.
#[derive(Default)]
pub(super) struct Dealt {
    /// By rank, the places in the batch of its candidates.
    hands: HashMap<usize, Vec<usize>>,
    ratios: HashMap<usize, Result<f64, Fault>>,
}

impl Dealt {
    pub fn is_elsewhere(&self, place: usize) -> bool {
        self.hands.values().any(|places| places.contains(&place))
    }
}

impl Sharing {
    pub fn new(team: Arc<Team>, target: Target) -> anyhow::Result<Self> {
        let (own, others) = (target.describe()?.identity, Vec::from_iter(1..team.ranks()));
        let (timers, prepared, asked, unequal_ranks, lost_ranks) = Default::default();
        let mut sharing = Self { team, peers: others.clone(), timers, prepared, asked, unequal_ranks, lost_ranks };
        let forever = Deadline::after(None);
        others.iter().for_each(|&rank| _ = sharing.ask(rank, Job::Describe(target), Vec::new(), &forever));
        for rank in others {
            if matches!(sharing.answer(rank, &forever), Some(Answer::Described(it)) if it.as_ref() != Some(&own)) {
                sharing.peers.retain(|&peer| peer != rank);
                sharing.unequal_ranks.push(rank);
            }
        }
        let (seats, peers) = (&sharing.team.seats, sharing.peers.iter().copied());
        let mut hosts = HashSet::from([&seats[0].host]);
        sharing.timers =
            peers.filter(|&rank| seats[rank].cores == seats[0].cores && hosts.insert(&seats[rank].host)).collect();
        Ok(sharing)
    }

    /// The rank of each compiler, where rank 0 has `own`.
    pub(super) fn compilers(&self, own: usize) -> Vec<usize> {
        let others = self.peers.iter().filter(|rank| !self.timers.contains(rank));
        let ranks = Vec::from_iter([&0].into_iter().chain(&self.timers).chain(others).copied());
        let has_one = |round: usize, rank: usize| round < if rank == 0 { own } else { self.team.seats[rank].threads };
        let all = (0..MOST_COMPILERS).flat_map(|round| ranks.iter().copied().filter(move |&rank| has_one(round, rank)));
        all.take(MOST_COMPILERS.max(1 + self.timers.len())).collect()
    }

    /// As [`Compiler::compile`]. A rank that is lost costs its first candidate, and `own` compiles its others.
    pub(super) fn compile(&mut self, batch: Batch<'_>, own: &mut dyn Compiler) -> Vec<Result<Vec<u8>, Fault>> {
        let Batch { kernel, sizes, configs, target, patience, deadline } = batch;
        let mut places = std::collections::BTreeMap::<_, Vec<_>>::new();
        (0..configs.len())
            .zip(self.compilers(own.width()).into_iter().cycle())
            .for_each(|(place, rank)| places.entry(rank).or_default().push(place));
        let configs_at = |places: &[usize]| Vec::from_iter(places.iter().map(|&place| configs[place].clone()));
        for (&rank, places) in places.range(1..) {
            let (kernel, sizes, configs) = (kernel.clone().into(), sizes.to_vec(), configs_at(places));
            let job = Job::Compile { kernel, sizes, configs, target, patience, within: deadline.remaining() };
            self.ask(rank, job, Vec::new(), deadline);
        }
        let mut objects = vec![Err(Fault::TooLarge("its rank has ended".into())); configs.len()];
        for (&rank, places) in &places {
            let (places, compiled) = match (rank > 0).then(|| self.answer(rank, deadline)) {
                Some(Some(Answer::Compiled(compiled))) => (&places[..], compiled),
                other => {
                    let places = &places[usize::from(other.is_some())..];
                    (places, own.compile(Batch { configs: &configs_at(places), ..batch }))
                }
            };
            places.iter().zip(compiled).for_each(|(&place, object)| objects[place] = object);
        }
        objects
    }

    pub(super) fn begin_kernel(&mut self) {
        self.prepared.clear();
    }

    /// Gives the other hosts their shares of `candidates`, each of which has its place in the batch.
    pub(super) fn deal(
        &mut self,
        candidates: &[(usize, &Rc<Candidate>)],
        ranking: &Ranking,
        deadline: &Deadline,
    ) -> Dealt {
        let (mut dealt, hosts) = (Dealt::default(), 1 + self.timers.len());
        for (rank, turn) in self.timers.clone().into_iter().zip(1..candidates.len()) {
            let (places, candidates) =
                candidates[turn..].iter().step_by(hosts).map(|&(place, it)| (place, Rc::clone(it))).unzip();
            let setup = self.prepared.insert(rank).then(|| ranking.meter.setup());
            let Ok(inputs) = setup.map_or(Ok(Vec::new()), |(setup, _)| stored_inputs(setup)) else {
                self.prepared.remove(&rank);
                continue;
            };
            let setup = setup.map(|(setup, loading)| Box::new((setup.clone(), loading)));
            let (leader, within) = (Rc::clone(&ranking.leader().candidate), deadline.remaining());
            if self.ask(rank, Job::Compare { setup, leader, candidates, within }, inputs, deadline) {
                dealt.hands.insert(rank, places);
            }
        }
        dealt
    }

    /// The time of the candidate at `place` as a multiple of the leader's, or its fault. `None` if rank 0 must measure it.
    pub(super) fn outcome(
        &mut self,
        dealt: &mut Dealt,
        place: usize,
        deadline: &Deadline,
    ) -> Option<Result<f64, Fault>> {
        for (rank, places) in dealt.hands.extract_if(|_, places| places.contains(&place)) {
            if let Some(Answer::Compared(ratios)) = self.answer(rank, deadline) {
                dealt.ratios.extend(places.into_iter().zip(ratios));
            }
        }
        dealt.ratios.remove(&place).filter(|it| matches!(it, Ok(1.0..) | Err(Fault::Timeout | Fault::Rejected(_))))
    }

    /// Says whether the rank has got the job.
    fn ask(&mut self, rank: usize, job: Job, inputs: Vec<Part>, deadline: &Deadline) -> bool {
        self.answer(rank, deadline);
        if self.asked.contains(&rank) || !self.peers.contains(&rank) {
            return false;
        }
        match self.team.ask(rank, &Assignment(Json(job), inputs)) {
            Ok(()) => _ = self.asked.insert(rank),
            Err(_) => self.lose(rank),
        }
        self.asked.contains(&rank)
    }

    /// `None` if it owes none, has ended, or is late.
    fn answer(&mut self, rank: usize, deadline: &Deadline) -> Option<Answer> {
        let patience = Patience::start();
        while self.asked.contains(&rank) && deadline.check().is_ok() {
            match self.team.poll(rank) {
                Ok(None) => patience.pause(),
                Ok(Some(Json(answer))) => return self.asked.remove(&rank).then_some(answer),
                Err(_) => self.lose(rank),
            }
        }
        None
    }

    fn lose(&mut self, rank: usize) {
        self.peers.retain(|&peer| peer != rank);
        self.timers.retain(|&timer| timer != rank);
        self.asked.remove(&rank);
        self.lost_ranks.push(rank);
    }
}

fn stored_inputs(Setup { kernel, sizes, inputs, .. }: &Setup) -> anyhow::Result<Vec<Part>> {
    let stored = kernel.inputs().enumerate().filter(|_| matches!(inputs, Inputs::Stored { .. }));
    let part = |(number, (_, buffer)): (usize, (_, &mdh::Buffer))| {
        values::memory::admit(buffer.bytes(sizes), 3)?;
        let mut bytes = vec![0; buffer.bytes(sizes)];
        inputs.fill(number, buffer.ty, &mut bytes)?;
        Ok(Part::Enclosed(buffer.ty, bytes))
    };
    stored.map(part).collect()
}
