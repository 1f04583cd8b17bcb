//! The part of a rank other than 0 in a search. Like rank 0, it runs candidates only in worker processes.

use std::path::Path;
use std::time::Duration;

use cluster::{Error, Json, Letter, Member, Part};
use mdh::Cells;

use super::inputs::{Inputs, Store};
use super::jobs::{Answer, Assignment, Job};
use super::meter::Meter;
use super::protocol::Setup;
use super::ranking::{Candidate, Ranking};
use super::{Batch, Compiler, Compilers, Deadline, Fault};

pub struct Assistant<'a> {
    worker: &'a Path,
    /// It never passes, since each job has its own.
    forever: &'a Deadline,
    compilers: Compilers,
    /// For the latest kernel, with its inputs.
    ranking: Option<(Ranking<'a>, Store)>,
}

impl<'a> Assistant<'a> {
    /// See [`super::Options::worker`].
    pub fn new(worker: &'a Path, forever: &'a Deadline, cores: usize) -> Self {
        Self { worker, forever, compilers: Compilers::on_cores(worker.into(), cores), ranking: None }
    }

    pub fn answer(&mut self, member: &Member, letter: &Letter) -> Result<(), Error> {
        let Assignment(Json(job), inputs) = letter.open().expect("all other tasks are a script's");
        member.answer(&Json(match job {
            Job::Describe(target) => Answer::Described(target.describe().ok().map(|it| it.identity)),
            Job::Compile { kernel, sizes, configs, target, patience, within } => {
                let deadline = &Deadline::after(Some(within));
                let batch = Batch { kernel: &kernel, sizes: &sizes, configs: &configs, target, patience, deadline };
                Answer::Compiled(self.compilers.compile(batch))
            }
            Job::Compare { setup, leader, candidates, within } => {
                let deadline = Deadline::after(Some(within));
                if let Some(setup) = setup {
                    self.ranking = None;
                    self.ranking = self.prepare(*setup, &inputs, &leader).ok();
                }
                let in_time = candidates.into_iter().take_while(|_| deadline.check().is_ok());
                Answer::Compared(in_time.map_while(|it| Some(self.ranking.as_mut()?.0.compare(&it, &leader))).collect())
            }
        }))
    }

    fn prepare(
        &self,
        (mut setup, loading): (Setup, Duration),
        inputs: &[Part],
        leader: &std::rc::Rc<Candidate>,
    ) -> Result<(Ranking<'a>, Store), Fault> {
        let refused = |why: std::io::Error| Fault::System(why.to_string());
        let mut store = Store::new().map_err(refused)?;
        let cells = inputs
            .iter()
            .filter_map(|it| if let Part::Enclosed(ty, bytes) = it { Some(Cells { ty: *ty, bytes }) } else { None });
        if matches!(setup.inputs, Inputs::Stored { .. }) {
            setup.inputs = Inputs::stored(&Vec::from_iter(cells), &mut store).map_err(refused)?;
        }
        let meter = Meter::new(self.worker, self.forever, setup, &leader.code, loading)?;
        Ok((Ranking::new(meter, leader.clone())?, store))
    }
}
