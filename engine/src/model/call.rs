//! An ONNX model with its inputs, as a command line or a suite gives them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use formats::Halves;
use ir::ValueType;
use mdh::{Scalar, ScalarType};
use onnx::{Dimension, Model, Port, Tensor};

use super::ranges::{self, Named};

pub struct ModelCall {
    pub model: Arc<Model>,
    pub inputs: Vec<Tensor>,
    /// Of the dimensions that were stated.
    pub ranges: Vec<Named>,
}

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

impl ModelCall {
    /// Unless it `needs_inputs`, those that `files` lacks are made up.
    pub fn new(
        path: &Path,
        sizes: &[(String, String)],
        files: &[(String, String)],
        needs_inputs: bool,
    ) -> Result<Self> {
        let (model, mut given) = (Arc::new(Model::read(path)?), HashMap::new());
        let ranges = sizes.iter().map(|(name, text)| ranges::parse(&model, name, text)).collect::<Result<Vec<_>>>()?;
        if let Some(((name, _), _)) =
            ranges.iter().zip(0..).find(|((name, _), at)| ranges[..*at].iter().any(|(own, _)| own == name))
        {
            bail!("the dimension `{name}` is given twice");
        }
        let mut sizes = HashMap::from_iter(ranges.iter().map(|(name, range)| (name.clone(), *range.start())));
        for (name, path) in files {
            let (port, array) = (
                model.inputs.iter().find(|port| port.name == *name),
                formats::read_array(path.as_ref(), Halves::Kept)?,
            );
            let is_boolean = array.ty() == ScalarType::Ui8 && port.is_some_and(|port| port.ty == Some(ValueType::Bool));
            let tensor = Tensor::new(if is_boolean { ValueType::Bool } else { ValueType::Number(array.ty()) }, array);
            ensure!(!is_boolean || tensor.scalars().all(|cell| cell.bits() <= 1), "{path} must hold booleans");
            for (axis, name) in port.into_iter().flat_map(named_axes).filter(|&(axis, _)| axis < tensor.shape.len()) {
                if let Some((_, range)) = ranges.iter().find(|(own, it)| {
                    own == name && !it.contains(&tensor.shape[axis]) && (needs_inputs || it.start() == it.end())
                }) {
                    let end = if range.start() < range.end() { format!("..{}", range.end()) } else { String::new() };
                    bail!("{name} is {}{end}, but {path} is {}", range.start(), tensor.describe());
                }
                sizes.insert(name.into(), tensor.shape[axis]);
            }
            ensure!(given.insert(name.clone(), tensor).is_none(), "--in {name} is given twice");
        }
        for port in model.inputs.iter().filter(|port| !needs_inputs && files.iter().all(|(name, _)| *name != port.name))
        {
            given.insert(port.name.clone(), made_up(port, &sizes)?);
        }
        Ok(Self { inputs: model.arrange(given)?, model, ranges })
    }

    pub fn has_open_sizes(&self) -> bool {
        self.ranges.iter().any(|(_, range)| range.start() < range.end())
    }
}

fn named_axes(port: &Port) -> impl Iterator<Item = (usize, &str)> {
    let axes = port.shape.iter().flatten().enumerate();
    axes.filter_map(|(axis, it)| if let Dimension::Named(name) = it { Some((axis, name.as_str())) } else { None })
}

/// Floats lie from -1 to 1. Integers may be positions, so they are 0.
fn made_up(port: &Port, sizes: &HashMap<String, i64>) -> Result<Tensor> {
    let hint = || format!("the input `{}` is {port}: give it with --in {}=FILE.npy", port.name, port.name);
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Ok(*size),
        Dimension::Named(name) => sizes.get(name).copied().with_context(|| format!("{}, or give {name}=N", hint())),
        Dimension::Any => bail!(hint()),
    };
    let shape = port.shape.as_ref().with_context(hint)?.iter().map(size).collect::<Result<Vec<_>>>()?;
    let ty = port.ty.with_context(hint)?;
    let cell = |at: u64| {
        Scalar::F64(if ty.is_float() { (at * 61 % 127) as f64 / 64.0 - 1.0 } else { (ty == ValueType::Bool).into() })
    };
    Ok(Tensor::collect(ty, &shape, (0..).map(cell))?)
}
