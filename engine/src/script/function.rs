//! One function of a script as a kernel.

use anyhow::{Result, anyhow};
use frontend::kernel::{Instance, Origins};
use frontend::script::Entry;
use frontend::{Diagnostics, Source};
use ir::{Fault, Kind, MatrixType, Type, ValueType};
use mdh::{Kernel, ScalarType};
use optimizer::whole::{Port, kernel_of};

use super::{Settings, start};
use crate::Specialised;

/// Each of `inputs` has the name of a parameter. The other parameters are among the `arguments`.
pub fn function_as_kernel(
    source: &Source,
    function: &str,
    arguments: &[(String, String)],
    inputs: &[(&str, ScalarType, &[usize])],
    settings: &Settings,
) -> Result<Specialised> {
    let kinds =
        Vec::from_iter(inputs.iter().map(|it| (it.0, if it.2.is_empty() { Kind::Scalar } else { Kind::Matrix })));
    let (by_name, builtins) = (start::by_name(arguments)?, start::with_extensions(settings)?);
    let entry = Entry { function, inputs: &kinds };
    let (program, names, sources) =
        frontend::script::compile_from(source, Some(&entry), &by_name, &settings.imports, &builtins)?;
    let located = |fault: Fault| Diagnostics::across(&sources, vec![fault.into()]);
    let port = |name: &String| {
        let &(_, ty, shape) = inputs.iter().find(|input| input.0 == name).expect("it is one of them");
        let ty = match shape {
            [] => Type::Scalar(ValueType::Number(ty)),
            [rows, others @ ..] => {
                Type::Matrix(MatrixType::dense(ValueType::Number(ty), [*rows, others.iter().product()]))
            }
        };
        (Port { name: name.clone(), shape: shape.to_vec() }, ty)
    };
    if let Some((name, ..)) = inputs.iter().find(|input| input.2.contains(&0)) {
        return Err(anyhow!("the array for `{name}` is empty"));
    }
    let options = settings.planning(optimizer::Purpose::OneKernel);
    let ports = Vec::from_iter(names.inputs.iter().map(port));
    let (kernel, checks) = kernel_of(&program, &ports, &names.results, options).map_err(located)?;
    let kernel = Kernel { name: function.replace('.', "_"), ..kernel };
    kernel.verify().and_then(|()| kernel.verify_sizes(&[])).map_err(|why| located(Fault::new(names.span, why)))?;
    let checks = checks.values().map(|&check| Fault::from(check).into()).collect();
    let origins = Origins { kernel: names.span, stages: Vec::new() };
    Ok(Specialised::fixed(Instance { kernel, checks, open: Vec::new(), written: None, origins }, sources))
}
