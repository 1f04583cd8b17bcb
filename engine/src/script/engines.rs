//! The engines of a run: its own, and those for the devices and the numbers of threads that its script asks for.

use std::cell::RefCell;
use std::rc::Rc;

use devices::Target;
use machine::Place;
use mdh::Kernel;

use crate::engine::{Engine, Event, Origin};
use crate::target::Device;

/// Each number of threads has a pool of its own, so a script that tries many must not keep them all.
const MOST_POOLS: usize = 8;

pub struct Engines<'a> {
    pub main: &'a mut Engine,
    /// How many threads a kernel may use on the CPU.
    pub threads: usize,
    others: &'a mut Vec<(Target, Engine)>,
    untold: &'a Untold,
}

/// How the other engines came by their code, until the main engine's observer has been told.
type Untold = Rc<RefCell<Vec<(Origin, String)>>>;

/// Those beside the main one, which last as long as the code that they have loaded.
#[derive(Default)]
pub struct OtherEngines {
    /// The oldest first.
    engines: Vec<(Target, Engine)>,
    untold: Untold,
}

impl<'a> Engines<'a> {
    pub fn new(main: &'a mut Engine, OtherEngines { engines, untold }: &'a mut OtherEngines) -> Self {
        let threads = main.device().description().target.threads().unwrap_or_else(values::parallel::threads);
        Self { main, threads, others: engines, untold }
    }

    /// Where a kernel with this hint runs, unless that is on the main engine.
    pub fn detour(&self, place: Option<Place>) -> Option<Target> {
        let own = self.main.device().description().target;
        let target = Target::at(place.unwrap_or(own.place()), self.threads);
        (target != own).then_some(target)
    }

    /// Opens it on first use.
    pub fn get(&mut self, detour: Option<Target>) -> Result<&mut Engine, String> {
        let Some(target) = detour else { return Ok(self.main) };
        if let Some(known) = self.others.iter().position(|(own, _)| *own == target) {
            return Ok(&mut self.others[known].1);
        }
        let device = Device::open(target).map_err(|why| format!("cannot use {target}: {why}"))?;
        let with_threads = |threads| format!("on the cpu with {}", crate::text::count(threads, "thread"));
        let place = target.threads().map_or_else(|| format!("on {target}"), with_threads);
        let untold = self.untold.clone();
        let engine = self.main.beside(device, move |event| {
            if let Event::Chose { origin, why, .. } = event {
                untold.borrow_mut().push((origin, format!("{place}, as the script asks; {why}")));
            }
        });
        self.others.push((target, engine));
        Ok(&mut self.others.last_mut().expect("it was just pushed").1)
    }

    /// Tells the main engine's observer how another engine has loaded `kernel`, if one has.
    pub fn report(&mut self, kernel: &Kernel, sizes: &[i64]) {
        for (origin, why) in self.untold.take() {
            self.main.report(kernel, sizes, origin, &why);
        }
    }

    /// Waits for the kernels that are still running on any device.
    pub fn finish(&self) -> Result<(), machine::DeviceError> {
        let others = self.others.iter().map(|(_, engine)| engine).chain(self.main.accelerator.as_deref());
        others.chain([&*self.main]).try_for_each(|engine| engine.device().finish())
    }

    /// Closes the oldest engine for the CPU if there are too many, and gives its target.
    pub fn retire(&mut self) -> Option<Target> {
        let is_cpu = |(target, _): &(Target, Engine)| target.threads().is_some();
        let oldest = self.others.iter().position(is_cpu)?;
        (self.others.iter().filter(|other| is_cpu(other)).count() > MOST_POOLS).then(|| self.others.remove(oldest).0)
    }
}

/// No kernel outlasts its run. Nothing has read the results of one that fails now.
impl Drop for Engines<'_> {
    fn drop(&mut self) {
        _ = self.finish();
    }
}
