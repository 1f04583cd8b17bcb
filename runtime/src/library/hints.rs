//! What a script says about how its matrices are stored, where its kernels run, and on how many threads.

use std::sync::Arc;

use ir::infer::Fact;
use ir::{Accepts, Builtin, Returns, ValueType};
use machine::{MOST_THREADS, Place};
use values::{Array, Matrix, Pattern, Value};

use super::{Entry, Outcome};
use crate::Resources;

pub(super) fn all() -> Vec<Entry> {
    let arg = ("arg", Accepts::Matrix);
    let unchanged = |x: &[&Fact]| Some(Ok(x[0].clone()));
    vec![
        Entry::pure("sparse", &[arg], Returns::Matrix, |x| Ok(sparse(x[0].matrix())?.into()))
            .taking_sparse()
            .foreseeing(|x| Some(check_sparse(x[0].as_matrix()?).map(|()| x[0].clone())))
            .gives("The same matrix, with only its cells other than 0 stored"),
        Entry::new("dense", &[arg], &[Returns::Matrix], |mut x, _| {
            hinted(&mut x[0], |array| array.hints.stays_dense = true)
        })
        .with(Builtin::pure)
        .foreseeing(unchanged)
        .gives("The same matrix, with all its cells stored. No loop compresses it"),
        Entry::steering("device", &[arg, ("target", Accepts::Text)], &[Returns::Matrix], |mut x, resources| {
            let place = x[1].text().parse()?;
            resources.open(place)?;
            hinted(&mut x[0], |array| array.hints.place = Some(place))
        })
        .taking_sparse()
        .foreseeing(|x| {
            let misspelt = x[1].text().and_then(|name| name.parse::<Place>().err());
            Some(misspelt.map_or_else(|| Ok(x[0].clone()), |why| Err(why.into())))
        })
        .gives(
            "The same matrix. Kernels on it and on their results run on `\"cpu\"`, `\"opencl[:N]\"` or `\"cuda[:N]\"`",
        ),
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
        values.hints.place = matrix.storage.hints.place;
    }
    Ok(compressed)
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
