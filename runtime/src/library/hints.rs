//! What a script says about how its matrices are stored, where its kernels run, and on how many threads.

use std::sync::Arc;

use ir::infer::Fact;
use ir::{Accepts, Builtin, Constant, Returns, ValueType};
use machine::{MOST_THREADS, Place};
use values::{Array, Hints, Matrix, Pattern, Value};

use super::{Entry, Outcome};
use crate::Resources;
use crate::compression::{Aim, Compressed};

const ROUND_ROBIN: &str = "round_robin";
const MOST_DEVICES: usize = 64;

pub(super) fn all() -> Vec<Entry> {
    let arg = ("arg", Accepts::Matrix);
    let unchanged = |x: &[&Fact]| Some(Ok(x[0].clone()));
    vec![
        Entry::pure("sparse", &[arg], Returns::Matrix, |x| Ok(sparse(x[0].matrix())?.into()))
            .taking_sparse()
            .foreseeing(|x| Some(check_sparse(x[0].as_matrix()?).map(|()| x[0].clone())))
            .gives("The same matrix, with only its cells other than 0 stored"),
        Entry::new("dense", &[arg], &[Returns::Matrix], |mut x, _| {
            hinted(&mut x[0], |array| {
                array.drop_encoded();
                array.hints.stays_dense = true;
            })
        })
        .with(Builtin::pure)
        .foreseeing(unchanged)
        .gives("The same matrix, with all its cells stored. No loop compresses it"),
        Entry::pure("compress", &[arg], Returns::Matrix, |x| Ok(compress(x[0].matrix())?.into()))
            .taking_sparse()
            .taking_encoded()
            .foreseeing(unchanged)
            .gives("The same matrix, [stored in fewer bytes](../scripts/compression.md) if its values allow that"),
        Entry::new("decompress", &[arg], &[Returns::Matrix], |mut x, _| match x[0].matrix().storage.stays_encoded() {
            true => hinted(&mut x[0], Array::drop_encoded),
            false => Ok(x),
        })
        .with(Builtin::pure)
        .taking_sparse()
        .foreseeing(unchanged)
        .gives("The same matrix, as it was stored before `compress`"),
        Entry::new("storedBytes", &[arg], &[Returns::Scalar], |x, _| Ok(vec![Value::integer(x[0].matrix().storage.stored_bytes() as i64)]))
            .taking_sparse()
            .taking_encoded()
            .giving_scalar(ValueType::SI64)
            .gives("The bytes that its cells or their codes take in memory, without a sparse matrix's positions or the texts of strings"),
        Entry::steering("device", &[arg, ("target", Accepts::Text)], &[Returns::Matrix], on_devices)
            .taking_sparse()
            .foreseeing(|x| {
                let misspelt = x[1].text().filter(|name| gpu_number(name).is_none()).and_then(|name| named(name).err());
                Some(misspelt.map_or_else(|| Ok(x[0].clone()), |why| Err(why.into())))
            })
            .gives(
                "The same matrix. Kernels on it and on their results run on `\"cpu\"`, `\"opencl[:N]\"` or `\"cuda[:N]\"`",
            ),
        Entry::steering("device", &[arg, ("targets", Accepts::Matrix)], &[Returns::Matrix], on_devices)
            .optional("policy", Accepts::Text, Constant::Text(ROUND_ROBIN.into()))
            .taking_sparse()
            .foreseeing(unchanged)
            .gives("The same, with each kernel [split across several devices](../scripts/parallel.md#several-devices)"),
        Entry::steering("getNumThreads", &[], &[Returns::Scalar], |_, resources| {
            Ok(vec![Value::integer(resources.threads() as i64)])
        })
        .giving_scalar(ValueType::SI64)
        .gives("How many threads a kernel may use on the CPU"),
        Entry::steering("setNumThreads", &[("n", Accepts::Scalar)], &[], set_threads)
            .previewing(|call| Some(thread_count(call.operands[0].number()?).map(|_| Vec::new())))
            .gives("Sets how many threads later kernels may use on the CPU"),
    ]
}

/// Of a name such as `/GPU:0`.
fn gpu_number(name: &str) -> Option<usize> {
    name.to_uppercase().strip_prefix("/GPU:")?.parse().ok()
}

fn named(name: &str) -> Result<Place, String> {
    if name.eq_ignore_ascii_case("/CPU:0") { Ok(Place::Cpu) } else { name.parse() }
}

fn on_devices(mut operands: Vec<Value>, resources: &mut dyn Resources) -> Outcome<Vec<Value>> {
    if let Some(policy) = operands.get(2).map(Value::text).filter(|&policy| policy != ROUND_ROBIN) {
        return Err(format!("{policy:?} is no way to share out work: write {ROUND_ROBIN}").into());
    }
    let names = match &operands[1] {
        Value::Matrix(list @ Matrix { ty: ir::MatrixType { element, shape: [rows, columns], .. }, .. }) => {
            if *element != ValueType::Text || !(1..=MOST_DEVICES).contains(&(rows * columns)) {
                return Err(format!(
                    "`device` takes the names of 1 to {MOST_DEVICES} devices, as in [\"opencl\", \"cpu\"]"
                )
                .into());
            }
            list.cells().collect()
        }
        name => vec![name.clone()],
    };
    let place = |name: &Value| match gpu_number(name.text()) {
        Some(number) => {
            let all = resources.gpus();
            all.get(number)
                .copied()
                .ok_or_else(|| format!("cannot use {}: this machine has {} GPUs", name.text(), all.len()))
        }
        None => named(name.text()),
    };
    let places = names.iter().map(place).collect::<Result<Arc<[_]>, _>>()?;
    resources.open(&places)?;
    hinted(&mut operands[0], |array| {
        (array.hints.place, array.hints.devices) =
            if let [only] = places[..] { (Some(only), None) } else { (None, Some(places)) }
    })
}

fn check_sparse(ty: ir::MatrixType) -> Outcome<()> {
    match ty.element {
        ValueType::Text => Err("a matrix of strings cannot be sparse".into()),
        _ if ty.shape.iter().any(|&extent| extent > Pattern::MAX_EXTENT) => {
            Err(format!("a sparse matrix has at most {} rows and as many columns", Pattern::MAX_EXTENT).into())
        }
        _ => Ok(()),
    }
}

fn sparse(matrix: &Matrix) -> Outcome<Matrix> {
    check_sparse(matrix.ty)?;
    if matrix.pattern.is_some() {
        return Ok(matrix.clone());
    }
    let mut compressed = matrix.compressed()?;
    if let Some(values) = Arc::get_mut(&mut compressed.storage) {
        values.hints = Hints { stays_dense: false, ..matrix.storage.hints.clone() };
    }
    Ok(compressed)
}

fn compress(matrix: &Matrix) -> Outcome<Matrix> {
    let Matrix { ty: ir::MatrixType { element, shape, .. }, storage, pattern } = matrix;
    if pattern.is_some() || storage.dictionary.is_some() || storage.stays_encoded() || storage.is_only_encoded() {
        return Ok(matrix.clone());
    }
    let cells = if matrix.has_plain_rows() { storage.clone() } else { matrix.to_array()? };
    let Some(form) = Compressed::of(&cells, *shape, Aim::Memory)? else { return Ok(matrix.clone()) };
    let mut array = Array::encoded_by(element.storage(), shape.to_vec(), form, true);
    array.hints = Hints { stays_dense: false, ..storage.hints.clone() };
    Ok(Matrix::dense(*element, *shape, array))
}

/// Cells that another value shares are copied, so that the hint holds for the result alone.
fn hinted(value: &mut Value, hint: impl FnOnce(&mut Array)) -> Outcome<Vec<Value>> {
    let Value::Matrix(matrix) = std::mem::take(value) else { unreachable!("the signature asks for a matrix") };
    let mut array = Arc::try_unwrap(matrix.storage).or_else(|shared| shared.copy())?;
    hint(&mut array);
    Ok(vec![Matrix { storage: array.into(), ..matrix }.into()])
}

fn set_threads(operands: Vec<Value>, resources: &mut dyn Resources) -> Outcome<Vec<Value>> {
    resources.set_threads(thread_count(operands[0].scalar())?);
    Ok(Vec::new())
}

fn thread_count(value: mdh::Scalar) -> Outcome<usize> {
    let count = ir::extent("n", value).ok().filter(|_| value.to_f64().fract() == 0.0);
    count.filter(|count| (1..=MOST_THREADS).contains(count)).ok_or_else(|| {
        format!("the number of threads must be a whole number from 1 to {MOST_THREADS}, not {value}").into()
    })
}
