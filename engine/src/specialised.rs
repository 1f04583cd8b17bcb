//! A kernel file with a value or a range for each of its parameters.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use devices::CallError;
use frontend::kernel::{Input, Instance, KernelFile, Open, Written};
use frontend::{Diagnostic, Diagnostics, Source, Sources};
use mdh::{Cells, Kernel, ScalarType};

use crate::tune::{Deadline, Report, Tuner};

/// The sizes of a variant, but for the last, are at least this many times those of the one before. There are at most so many.
const LEAST_GROWTH: i64 = 8;
const MOST_VARIANTS: u32 = 5;

#[derive(Clone)]
pub struct Specialised {
    sources: Sources,
    instance: Arc<Instance>,
    /// Of the open parameters: as the inputs have them, or else the greatest.
    sizes: Vec<i64>,
}

impl Specialised {
    /// The parameters that are not given follow from `inputs`, which has the type and shape of each input in order, or of none.
    pub fn new(source: &Source, parameters: &[(String, String)], inputs: &[(ScalarType, &[usize])]) -> Result<Self> {
        Self::of(&frontend::kernel::parse(source)?, parameters, inputs)
    }

    /// As [`Self::new`], from a file that has been parsed.
    pub fn of(file: &KernelFile, parameters: &[(String, String)], inputs: &[(ScalarType, &[usize])]) -> Result<Self> {
        let mut arguments = file.arguments(parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())))?;
        let inputs = file.input_names().zip(inputs).map(|(name, &(ty, shape))| Input { name, ty, shape });
        let mut sizes = file.infer(&mut arguments, &Vec::from_iter(inputs))?;
        sizes.extend(arguments.open()[sizes.len()..].iter().map(|open| open.range.end()));
        Ok(Self { sources: file.sources().clone(), instance: file.instantiate(&arguments)?.into(), sizes })
    }

    /// One that has no open parameters. Its checks lie in `sources`.
    pub(crate) fn fixed(instance: Instance, sources: Sources) -> Self {
        Self { sources, instance: instance.into(), sizes: Vec::new() }
    }

    /// The inputs with these names will hold the same in every call.
    pub fn binding(mut self, names: &[impl AsRef<str>]) -> Result<Self> {
        let kernel = &mut Arc::make_mut(&mut self.instance).kernel;
        for name in names.iter().map(AsRef::as_ref) {
            let input = kernel.inputs().find(|(_, input)| input.name == name);
            let (id, input) = input.with_context(|| format!("{} has no input `{name}` to bind", kernel.name))?;
            ensure!(input.span().constant().is_some(), "`{name}` cannot be bound, as its shape is left open");
            kernel.bound.push(id);
        }
        kernel.bound.sort_unstable();
        kernel.bound.dedup();
        Ok(self)
    }

    pub fn kernel(&self) -> &Kernel {
        &self.instance.kernel
    }

    pub fn open(&self) -> &[Open] {
        &self.instance.open
    }

    /// If it was written in C.
    pub fn written(&self) -> Option<&Written> {
        self.instance.written.as_ref()
    }

    /// The kernel's size arguments.
    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    /// The sizes that are tuned for, ascending. Each variant serves all sizes up to its own that no earlier one does.
    pub fn variants(&self) -> Vec<Vec<i64>> {
        let ladder = |Open { range, .. }: &Open| {
            let spread = (*range.end() as f64 / *range.start() as f64).powf(1.0 / f64::from(MOST_VARIANTS - 1));
            let growth = LEAST_GROWTH.max(spread.ceil() as i64);
            let after = |size: i64| Some(size.saturating_mul(growth)).filter(|&next| next <= range.end() / 2);
            let next = |&size: &i64| (size < *range.end()).then(|| after(size).unwrap_or(*range.end()));
            Vec::from_iter(std::iter::successors(Some(*range.start()), next))
        };
        let ladders = Vec::from_iter(self.open().iter().map(ladder));
        let steps = 0..ladders.iter().map(Vec::len).max().unwrap_or(1);
        steps.map(|step| ladders.iter().map(|sizes| sizes[step.min(sizes.len() - 1)]).collect()).collect()
    }

    /// Those of the variant that serves its own.
    pub fn tuned_sizes(&self) -> Vec<i64> {
        let serves = |variant: &Vec<i64>| variant.iter().zip(&self.sizes).all(|(most, size)| size <= most);
        self.variants().into_iter().find(serves).expect("the last variant has the greatest sizes")
    }

    /// Each variant gets an equal share of the time. `inputs` serve the variant that has their very sizes.
    pub fn tune(&self, tuner: &mut Tuner, deadline: &Deadline, inputs: Option<&[Cells]>) -> Result<Vec<Report>> {
        let (variants, mut reports) = (self.variants(), Vec::new());
        for (done, sizes) in
            variants.iter().enumerate().take_while(|(done, _)| *done == 0 || !deadline.is_interrupted())
        {
            if variants.len() > 1 {
                tuner.set_deadline(deadline.part(1.0 / (variants.len() - done) as f64));
            }
            reports.push(tuner.tune_kernel(self.kernel(), sizes, inputs.filter(|_| *sizes == self.sizes))?);
        }
        Ok(reports)
    }

    /// The type and the shape of each.
    pub fn outputs(&self) -> Vec<(ScalarType, Vec<usize>)> {
        let shape =
            |buffer: &mdh::Buffer| buffer.shape.iter().map(|size| size.evaluate(&self.sizes) as usize).collect();
        self.kernel().outputs().map(|(_, buffer)| (buffer.ty, shape(buffer))).collect()
    }

    /// Otherwise the cells that it skips keep what they held.
    pub fn writes_all_cells(&self) -> bool {
        self.kernel().writes_all_cells(&self.sizes)
    }

    /// Refuses it at the place that the machine cannot take, if there is one.
    pub fn admit(&self, machine: &machine::Machine) -> Result<(), Diagnostics> {
        lowering::admit(self.kernel(), machine).map_err(|mdh::Invalid { place, problem }| {
            Diagnostics::across(&self.sources, vec![Diagnostic::new(self.instance.origins.span(place), problem)])
        })
    }

    /// A failed check is shown with its place in the file.
    pub fn explain(&self, error: CallError) -> anyhow::Error {
        match error {
            CallError::Failed(check) => {
                Diagnostics::across(&self.sources, vec![self.instance.checks[check].clone()]).into()
            }
            other => other.into(),
        }
    }
}
