//! Doing errands, and the steps of handing them out that `parfor` and `paramserv` share.

use std::ops::Range;

use ir::{Builtin, Fault, Operation, OperationKind, Program, Region, Span};
use values::{Element, List, Matrix, Value};

use super::counter::Counter;
use super::crew::{Band, Briefing, Crew, Errand, Report, Shard, Work};
use super::{Code, Executable, Executor, Planner, Stop};
use crate::World;
use crate::library::{self, Views};

/// The regions of `paramserv`.
pub const UPDATE: usize = 0;
pub const AGGREGATE: usize = 1;
const ADD: usize = 2;

impl<K> Executable<'_, K> {
    /// A hand's part in one engagement. `exchange` takes each report, and gives the next errand until there is none.
    pub fn run_errands<P: Planner<Kernel = K>>(
        &mut self,
        planner: &mut P,
        (Briefing { parallel, values, views, .. }, shards): (Briefing, Vec<Matrix>),
        keep_going: &mut dyn FnMut() -> bool,
        exchange: &mut dyn FnMut(Option<Report>) -> Option<Errand>,
    ) {
        let Self { program, routine, loops } = self;
        let mut executor = Executor::new(program, planner, World::Deferred(Vec::new()), keep_going);
        let site = &routine.parallels[parallel];
        let state =
            if let OperationKind::For { body, .. } = &site.operation.kind { &body.parameters[1..] } else { &[] };
        site.captured.iter().chain(state).zip(values).for_each(|(&slot, value)| executor.slots[slot] = value);
        executor.views = Views::of(&views);
        let mut code = Code { program, routine, loops, parallel };

        let (mut report, mut has_stopped) = (None, false);
        while let Some(Errand { ticket, work, mut values }) = exchange(report.take()) {
            if has_stopped || !(executor.keep_going)() {
                continue;
            }
            let outcome = match work {
                Work::Iterate(counter, bands) => executor.iterate_within(&mut code, counter, bands),
                Work::Learn { shard, rows, batch } => {
                    let data = [&shards[shard], &shards[shard + 1]];
                    executor.learn(&mut code, values.remove(0), data, rows, batch).map(|gradients| vec![gradients])
                }
            };
            has_stopped = outcome.is_err();
            let (values, fault) = match outcome.map_err(|stop| executor.with_calls(stop)) {
                Ok(values) => (values, None),
                Err(Stop::Fault(fault)) => (Vec::new(), Some(*fault)),
                Err(Stop::CutShort) => continue,
            };
            let World::Deferred(transcript) = &mut executor.world else { unreachable!("it was made so") };
            let (transcript, effort) = (std::mem::take(transcript), std::mem::take(&mut executor.effort));
            report = Some(Report { ticket, transcript, effort, fault, values });
        }
        routine.forget(0..routine.instructions.len());
    }
}

impl<'p, K> Code<'_, 'p, K> {
    pub fn operation(&self) -> &'p Operation {
        self.routine.parallels[self.parallel].operation
    }
}

/// Those that its regions may call, through any functions.
fn builtins_within(program: &Program, operation: &Operation) -> Vec<&'static Builtin> {
    let bodies = program.called_from(operation.regions()).into_iter().map(|function| &program.functions[function].body);
    operation.regions().into_iter().chain(bodies).flat_map(Region::walk).filter_map(Operation::builtin).collect()
}

pub fn at<E: ToString>(span: Span) -> impl Fn(E) -> Stop {
    move |why| Fault::new(span, why).into()
}

impl<P: Planner> Executor<'_, '_, P> {
    fn run_region(&mut self, code: &mut Code<P::Kernel>, region: usize) -> Result<(), Stop> {
        let start = code.routine.places[code.routine.parallels[code.parallel].entries[region]];
        self.run(code.program, code.routine, code.loops, start)
    }

    /// The state stays for the next errand.
    fn iterate_within(
        &mut self,
        code: &mut Code<P::Kernel>,
        counter: Counter,
        bands: Vec<Band>,
    ) -> Result<Vec<Value>, Stop> {
        let operation = code.operation();
        self.control.counters.push(counter);
        self.run_region(code, 0)?;
        let variables = operation.regions()[0].parameters[1..].iter().zip(&operation.results);
        let band = |((&parameter, &result), Band { axis, lines })| {
            self.slots[parameter] = std::mem::take(&mut self.slots[result]);
            let band = Value::from(library::lines_of(self.slots[parameter].matrix(), axis, lines)?);
            band.fetch().map(|()| band)
        };
        variables.zip(bands).map(band).collect::<Result<_, _>>().map_err(at(operation.span))
    }

    pub(super) fn call_region(
        &mut self,
        code: &mut Code<P::Kernel>,
        number: usize,
        arguments: Vec<Value>,
    ) -> Result<Value, Stop> {
        let region = code.operation().regions()[number];
        region.parameters.iter().zip(arguments).for_each(|(&parameter, value)| self.slots[parameter] = value);
        self.run_region(code, number)?;
        Ok(self.slots[region.yields[0]].clone())
    }

    /// The sum of the gradients of each batch among `rows`, where the model follows each of them.
    pub(super) fn learn(
        &mut self,
        code: &mut Code<P::Kernel>,
        mut model: Value,
        data: [&Matrix; 2],
        rows: Range<usize>,
        batch: usize,
    ) -> Result<Value, Stop> {
        let (span, mut sum) = (code.operation().span, None);
        for first in rows.clone().step_by(batch) {
            let end = rows.end.min(first.saturating_add(batch));
            let [features, labels] = data.map(|matrix| library::lines_of(matrix, 0, first..end).map_err(at(span)));
            let gradients = self.call_region(code, UPDATE, vec![model.clone(), features?.into(), labels?.into()])?;
            if end < rows.end {
                model = self.call_region(code, AGGREGATE, vec![model, gradients.clone()])?;
            }
            sum = Some(self.sum(code, sum, gradients)?);
        }
        Ok(sum.expect("it is given some rows"))
    }

    pub(super) fn sum(
        &mut self,
        code: &mut Code<P::Kernel>,
        earlier: Option<Value>,
        later: Value,
    ) -> Result<Value, Stop> {
        let (Some(earlier), span) = (earlier, code.operation().span) else { return Ok(later) };
        let shapes = |gradients: &Value| {
            let shape = |value: &Value| if let Value::Matrix(matrix) = value { Some(matrix.ty.shape) } else { None };
            let shapes = gradients.list().values().map(shape).collect::<Option<Vec<_>>>();
            shapes.ok_or_else(|| at(span)("the gradients that `upd` gives must all be matrices"))
        };
        let (before, now) = (shapes(&earlier)?, shapes(&later)?);
        if before != now {
            return Err(at(span)(format!("`upd` has given gradients of the shapes {before:?}, and then {now:?}")));
        }
        let mut sums = List::default();
        for (earlier, later) in earlier.list().values().zip(later.list().elements()) {
            let value = self.call_region(code, ADD, vec![earlier.clone(), later.value.clone()])?;
            value.fetch().map_err(at(span))?;
            sums.push(Element { name: later.name.clone(), value }).map_err(at(span))?;
        }
        Ok(sums.into())
    }

    pub(super) fn crew(&mut self) -> &mut dyn Crew {
        self.planner.crew().expect("it has offered hands")
    }

    /// The error says why the operation must keep to this thread. `slots` have the values that its regions need.
    pub(super) fn briefing(
        &self,
        program: &Program,
        (parallel, operation): (usize, &Operation),
        slots: impl Iterator<Item = ir::ValueId>,
    ) -> Result<Briefing, String> {
        let builtins = builtins_within(program, operation);
        if let Some(builtin) = builtins.iter().find(|builtin| library::keeps_order(builtin)) {
            return Err(format!("it calls `{}`", builtin.name));
        }
        let views = builtins
            .iter()
            .any(|builtin| ["sql", "[sql]"].contains(&builtin.name.as_str()))
            .then(|| self.views.frames());
        let views = views.transpose().map_err(|why| why.to_string())?.unwrap_or_default();
        let reads_files = builtins.iter().any(|builtin| library::reads_file(builtin));
        Ok(Briefing { parallel, values: slots.map(|slot| self.slots[slot].clone()).collect(), views, reads_files })
    }

    /// Two or more.
    pub(super) fn hands(&mut self, Briefing { values, views, reads_files, .. }: &Briefing) -> Result<usize, String> {
        let is_real = matches!(self.world, World::Real { .. });
        let crew = self.planner.crew().filter(|_| is_real).ok_or("the run is dry, or is for a GPU")?;
        let all = Vec::from_iter(values.iter().chain(views.iter().map(|(_, frame)| frame)).cloned());
        crew.hands(&all, *reads_files)
            .and_then(|hands| if hands > 1 { Ok(hands) } else { Err("there is only one thread".into()) })
    }

    /// Runs `work` while the hands are engaged.
    pub(super) fn with_hands<T>(
        &mut self,
        span: Span,
        (briefing, shards): (Briefing, Vec<Vec<Shard>>),
        work: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let mut values = briefing.values.iter().chain(briefing.views.iter().map(|(_, frame)| frame));
        values.try_for_each(Value::fetch).map_err(at(span))?;
        let outcome = self.crew().engage(briefing, shards).map_err(at(span)).and_then(|()| work(self));
        let dismissal = self.crew().dismiss().map_err(at(span));
        self.planner.attribute_gathers(span, "this parallel operation");
        outcome.and_then(|result| dismissal.map(|()| result))
    }

    pub(super) fn await_report(&mut self, span: Span) -> Result<Report, Stop> {
        loop {
            match self.crew().collect().map_err(at(span))? {
                Some(report) => return Ok(report),
                None => self.poll()?,
            }
        }
    }

    /// Prints what the hand has printed, and fails if that has.
    pub(super) fn accept(
        &mut self,
        span: Span,
        Report { transcript, fault, values, .. }: Report,
    ) -> Result<Vec<Value>, Stop> {
        for (is_error, text) in transcript {
            self.world.print(is_error, |stream| stream.write_all(&text)).map_err(at(span))?;
        }
        match fault {
            Some(fault) if fault.span == Span::default() => Err(Fault { span, ..fault }.into()),
            Some(fault) => Err(fault.into()),
            None => Ok(values),
        }
    }
}
