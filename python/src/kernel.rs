//! A kernel file as a Python function. A call with dense arrays never leaves this module.

mod on_device;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use daphne::{Specialised, Tuned};
use frontend::Source;
use frontend::kernel::KernelFile;
use mdh::ScalarType;
use numpy::PyUntypedArrayMethods;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::Lent;
use crate::state::with_state;
use crate::{raised, signals, tuning};

/// Beyond these, the shapes that were met longest ago lose their code.
const MOST_VARIANTS: usize = 64;
/// A call on no more is not worth the system calls that listening for Ctrl-C takes.
const BRIEF_POINTS: u64 = 1 << 22;

type Form = (ScalarType, Vec<usize>);

#[pyclass(frozen, subclass, module = "daphne._native")]
pub struct Kernel {
    file: KernelFile,
    parameters: Vec<(String, String)>,
    #[pyo3(get)]
    name: String,
    #[pyo3(get)]
    inputs: Vec<String>,
    #[pyo3(get)]
    outputs: Vec<String>,
    /// For each input of the file, its own copy if it is bound. `inputs` names only the others.
    constants: Vec<Option<Lent>>,
    /// The latest is last.
    variants: Mutex<Vec<Arc<Variant>>>,
}

/// The kernel for inputs of certain types and shapes.
struct Variant {
    inputs: Vec<Form>,
    outputs: Vec<Form>,
    writes_all_cells: bool,
    may_take_long: bool,
    kernel: Arc<Specialised>,
}

fn has_form(py: Python<'_>, array: &Lent, (ty, shape): &Form) -> bool {
    array.ty == *ty && array.array.bind(py).shape() == shape
}

fn form_of<'a>(py: Python<'a>, array: &'a Lent) -> (ScalarType, &'a [usize]) {
    (array.ty, array.array.bind(py).shape())
}

fn one_or_tuple<'py>(
    py: Python<'py>,
    mut results: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    if results.len() == 1 {
        Ok(results.next().expect("there is one"))
    } else {
        Ok(PyTuple::new(py, results)?.into_any())
    }
}

/// Anything else is left to Python to convert.
fn dense(name: &str, given: &Bound<'_, PyAny>) -> PyResult<Lent> {
    Lent::of(given).map(Ok).unwrap_or_else(|| {
        let converted = given.py().import("daphne._arrays")?.call_method1("dense", (given,))?;
        let dtype = converted.getattr("dtype")?;
        let types = "float16, bfloat16, float32, float64, or signed or unsigned integers of 8, 16, 32 or 64 bits";
        Lent::of(&converted)
            .ok_or_else(|| PyTypeError::new_err(format!("`{name}` holds {dtype}, but a kernel takes {types}")))
    })
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(file: &str, text: &str, parameters: Vec<(String, String)>, bound: &Bound<'_, PyDict>) -> PyResult<Self> {
        let parsed = frontend::kernel::parse(&Source::new(file, text)).map_err(raised)?;
        parsed.arguments(parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()))).map_err(raised)?;
        let constant = |name| bound.get_item(name)?.map(|array| dense(name, &array)).transpose();
        let constants = parsed.input_names().map(constant).collect::<PyResult<Vec<_>>>()?;
        let inputs = parsed.input_names().zip(&constants).filter(|(_, constant)| constant.is_none());
        let (inputs, outputs) =
            (inputs.map(|(name, _)| name.into()).collect(), parsed.output_names().map(String::from).collect());
        Ok(Self {
            name: parsed.name().into(),
            file: parsed,
            parameters,
            inputs,
            outputs,
            constants,
            variants: Mutex::default(),
        })
    }

    #[pyo3(signature = (*arrays, out = None, **named))]
    fn __call__<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        out: Option<&Bound<'py, PyAny>>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if self.is_for_device(arrays, out, named)? {
            return self.call_on_device(arrays, out, named);
        }
        let (py, inputs) = (arrays.py(), self.arranged(arrays, named)?);
        let variant = self.variant(inputs.iter().map(|lent| form_of(py, lent)))?;
        let mut outputs = match out {
            Some(out) => destinations(out, &variant.outputs)?,
            None => variant
                .outputs
                .iter()
                .map(|(ty, shape)| Lent::new(py, *ty, shape, !variant.writes_all_cells))
                .collect::<PyResult<_>>()?,
        };
        let (mut written, cells) =
            (Lent::written(&mut outputs, &inputs)?, Vec::from_iter(inputs.iter().map(Lent::cells)));
        let mut call = || with_state(|state| state.compiled(&variant.kernel)?.call(&cells, &mut written));
        py.detach(|| if variant.may_take_long { signals::listening(call) } else { call().map_err(raised) })?;
        one_or_tuple(py, outputs.into_iter().map(|lent| lent.array.into_bound(py).into_any()))
    }

    fn _is_tuned(&self, arrays: &Bound<'_, PyTuple>, named: &Bound<'_, PyDict>) -> PyResult<bool> {
        let kernel = self.chosen(arrays, named)?.0;
        arrays.py().detach(|| with_state(|state| Ok(state.session.is_tuned(&kernel)))).map_err(raised)
    }

    fn _tune(
        &self,
        arrays: &Bound<'_, PyTuple>,
        named: &Bound<'_, PyDict>,
        request: tuning::Request,
    ) -> PyResult<String> {
        let (kernel, inputs) = self.chosen(arrays, named)?;
        let cells = Vec::from_iter(inputs.iter().map(Lent::cells));
        let inputs = Some(&cells[..]).filter(|cells| !cells.is_empty());
        request.serve(arrays.py(), |session, search| {
            Ok(Tuned { reports: session.tune_variants(&kernel, inputs, search)?, complete: true })
        })
    }
}

impl Kernel {
    fn variants(&self) -> MutexGuard<'_, Vec<Arc<Variant>>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For these arrays. Without any, for the latest call, or else for the parameters alone.
    fn chosen(
        &self,
        arrays: &Bound<'_, PyTuple>,
        named: &Bound<'_, PyDict>,
    ) -> PyResult<(Arc<Specialised>, Vec<Lent>)> {
        if arrays.is_empty() && named.is_empty() && !self.inputs.is_empty() {
            let latest = self.variants().last().map(|variant| Ok(variant.kernel.clone()));
            let kernel = latest.unwrap_or_else(|| self.specialised(&[]).map(Arc::new));
            return Ok((kernel.map_err(raised)?, Vec::new()));
        }
        let inputs = self.arranged(arrays, Some(named))?;
        let kernel = self.variant(inputs.iter().map(|lent| form_of(arrays.py(), lent)))?.kernel.clone();
        Ok((kernel, inputs))
    }

    /// In the order of the kernel's inputs.
    fn arranged(&self, arrays: &Bound<'_, PyTuple>, named: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<Lent>> {
        self.file.input_names().zip(self.given(arrays, named)?).map(|(name, given)| dense(name, &given)).collect()
    }

    /// The same, as they are.
    fn given<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let misfit =
            || PyTypeError::new_err(format!("{} takes the arrays ({}), each once", self.name, self.inputs.join(", ")));
        if arrays.len() + named.map_or(0, PyDictMethods::len) != self.inputs.len() {
            return Err(misfit());
        }
        let given = |(position, name): (usize, &String)| match named.filter(|_| position >= arrays.len()) {
            Some(named) => named.get_item(name)?.ok_or_else(misfit),
            None => arrays.get_item(position),
        };
        let mut given = self.inputs.iter().enumerate().map(given);
        let own = |constant: &Lent| Ok(constant.array.bind(arrays.py()).clone().into_any());
        self.constants
            .iter()
            .map(|it| it.as_ref().map_or_else(|| given.next().expect("it is not bound"), own))
            .collect()
    }

    fn specialised(&self, inputs: &[(ScalarType, &[usize])]) -> anyhow::Result<Specialised> {
        let bound = self.file.input_names().zip(&self.constants).filter(|(_, constant)| constant.is_some());
        Specialised::of(&self.file, &self.parameters, inputs)?.binding(&Vec::from_iter(bound.map(|(name, _)| name)))
    }

    fn variant<'a>(&self, inputs: impl Iterator<Item = (ScalarType, &'a [usize])> + Clone) -> PyResult<Arc<Variant>> {
        let mut variants = self.variants();
        let fits =
            |variant: &Arc<Variant>| inputs.clone().zip(&variant.inputs).all(|(own, (ty, shape))| own == (*ty, shape));
        match variants.iter().rposition(fits) {
            Some(known) => variants[known..].rotate_left(1),
            None => {
                let forms = Vec::from_iter(inputs);
                let kernel = self.specialised(&forms).map_err(raised)?;
                let inputs = forms.into_iter().map(|(ty, shape)| (ty, shape.to_vec())).collect();
                if variants.len() == MOST_VARIANTS {
                    variants.remove(0);
                }
                let (outputs, writes_all_cells) = (kernel.outputs(), kernel.writes_all_cells());
                let may_take_long = kernel.kernel().points(kernel.sizes()) > BRIEF_POINTS;
                variants
                    .push(Variant { inputs, outputs, writes_all_cells, may_take_long, kernel: kernel.into() }.into());
            }
        }
        Ok(variants.last().expect("it was found or added").clone())
    }
}

/// The arrays of `out`, which is one or a tuple of them.
fn destinations(out: &Bound<'_, PyAny>, forms: &[Form]) -> PyResult<Vec<Lent>> {
    let given: Option<Vec<_>> = match out.cast::<PyTuple>() {
        Ok(several) => several.iter().map(|array| Lent::of(&array)).collect(),
        Err(_) => Lent::of(out).map(|array| vec![array]),
    };
    let fits = |given: &Vec<Lent>| {
        given.len() == forms.len() && given.iter().zip(forms).all(|(array, form)| has_form(out.py(), array, form))
    };
    given.filter(fits).ok_or_else(|| {
        let wanted = Vec::from_iter(forms.iter().map(|(ty, shape)| format!("{ty}{shape:?}"))).join(", ");
        PyValueError::new_err(format!("`out` must be C-contiguous NumPy arrays of {wanted}"))
    })
}
