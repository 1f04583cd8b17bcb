//! Parts of tensors, read and assigned, and tensors in files.

use std::ops::Range;
use std::path::Path;

use formats::{Contents, Halves, Unwritten};
use ir::Accepts::{Array, Scalar, Tensor, Text};
use ir::infer::Foreseen;
use ir::{Builtin, Returns, Shape, Type, ValueType};
use values::{Matrix, Value, word};

use super::files::unwritten;
use super::{Entry, Outcome, World, indexing};

pub(super) fn all() -> Vec<Entry> {
    vec![
        Entry::pure("[part]", &[("arg", Tensor), ("bounds", Scalar)], Returns::Tensor, |x| part(&x[0], &x[1..]))
            .with(Builtin::variadic)
            .gives(
                "A part. Each axis has its first position, its end, and whether it has only that position, and goes",
            ),
        Entry::new("[part]=", &[("arg", Tensor), ("value", Array), ("bounds", Scalar)], &[Returns::Tensor], |x, _| {
            Ok(vec![assign(x)?])
        })
        .with(Builtin::variadic)
        .gives("`arg` with `value` in such a part. A scalar fills it"),
        Entry::new("readTensor", &[("filename", Text)], &[Returns::Tensor], |x, world| {
            let path = Path::new(x[0].text());
            let array = match unwritten(world, path).map(Unwritten::contents) {
                Some(Contents::Matrix(matrix)) if matrix.storage.dictionary.is_none() => matrix.storage.clone(),
                _ => formats::read_array(path, Halves::Widened)?.into(),
            };
            let ty = Type::Tensor(ValueType::Number(array.ty()), Shape::new(array.shape())?);
            Ok(vec![Value::view(array, ty)])
        })
        .keeping_order()
        .gives("The array in a `.npy`, `.npz` or HDF5 file, with all its axes"),
        Entry::new("write", &[("arg", Tensor), ("filename", Text)], &[], |x, world| {
            write(&x, world).map(|()| Vec::new())
        })
        .keeping_order()
        .with_effect(|| Foreseen::WritesFile)
        .gives("Writes a `.npy`, `.npz` or HDF5 file"),
    ]
}

/// The range of each axis, and the extents of the part.
fn selected(extents: &[usize], bounds: &[Value]) -> Outcome<(Vec<Range<usize>>, Vec<usize>)> {
    let (bounds, _) = bounds.as_chunks::<3>();
    if bounds.len() > extents.len() {
        return Err(format!("a tensor with {} axes is indexed along {}", extents.len(), bounds.len()).into());
    }
    let (mut ranges, mut kept) = (Vec::new(), Vec::new());
    for (axis, &extent) in extents.iter().enumerate() {
        let lines = format!("positions of the axis {axis}");
        let range = match bounds.get(axis) {
            Some([at, _, is_single]) if is_single.is_true() => {
                ranges.push(indexing::position(at, extent, &lines).map(|at| at..at + 1)?);
                continue;
            }
            Some([from, to, _]) if to.scalar().to_f64() == f64::INFINITY => {
                indexing::range(from, &Value::integer(extent as i64), extent, &lines)?
            }
            Some([from, to, _]) => indexing::range(from, to, extent, &lines)?,
            None => 0..extent,
        };
        kept.push(range.len());
        ranges.push(range);
    }
    Ok((ranges, kept))
}

/// The runs of cells that the `ranges` select, in order.
fn runs(extents: &[usize], ranges: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let last = (0..extents.len()).rfind(|&axis| ranges[axis].len() != extents[axis]).unwrap_or(0);
    let (inner, own) = (extents.iter().skip(last + 1).product::<usize>(), ranges.get(last).cloned().unwrap_or(0..1));
    let count = if inner * own.len() == 0 { 0 } else { ranges[..last].iter().map(Range::len).product() };
    (0..count).map(move |mut number| {
        let (mut start, mut step) = (own.start * inner, inner * extents.get(last).unwrap_or(&1));
        for (range, extent) in ranges[..last].iter().zip(extents).rev() {
            start += (range.start + number % range.len()) * step;
            (number, step) = (number / range.len(), step * extent);
        }
        start..start + own.len() * inner
    })
}

fn part(whole: &Value, bounds: &[Value]) -> Outcome<Value> {
    let (extents, cells) = (whole.ty().extents(), whole.matrix().storage.cells());
    let ((ranges, kept), width) = (selected(&extents, bounds)?, cells.ty.bytes());
    let (mut array, mut filled) = (values::Array::zeroed(cells.ty, kept.clone())?, 0);
    let bytes = array.bytes_mut();
    for run in runs(&extents, &ranges) {
        bytes[filled..][..run.len() * width].copy_from_slice(&cells.bytes[run.start * width..run.end * width]);
        filled += run.len() * width;
    }
    Ok(Value::view(array.into(), Type::Tensor(whole.matrix().ty.element, Shape::new(&kept)?)))
}

fn assign(mut x: Vec<Value>) -> Outcome<Value> {
    let Value::Tensor(mut target, shape) = std::mem::take(&mut x[0]) else { unreachable!("it fits the signature") };
    let ((ranges, kept), given) = (selected(shape.extents(), &x[2..])?, x[1].ty());
    if given.as_matrix().element == ValueType::Text {
        return Err("a tensor holds numbers, and no strings".into());
    } else if !given.extents().is_empty() && given.extents() != kept {
        return Err(format!("cannot assign the shape {:?} to a part of the shape {kept:?}", given.extents()).into());
    }
    let element = indexing::assigned_type(target.ty.element, given.as_matrix().element);
    let array = indexing::writable(&mut target.storage, element.storage())?;
    let source = if let Value::Matrix(matrix) = &x[1] { matrix.to_array()? } else { x[1].storage()? };
    let (cells, ty) = (source.cells(), array.ty());
    let words = (0..cells.len()).cycle().map(|at| word::from_scalar(cells.get(at).cast(ty)));
    word::scatter(ty, array.bytes_mut(), runs(shape.extents(), &ranges).flatten().zip(words));
    Ok(Value::view(target.storage, Type::Tensor(element, shape)))
}

fn write(x: &[Value], world: &mut World) -> Outcome<()> {
    let (path, own) = (Path::new(x[1].text()), x[0].matrix());
    if !formats::holds_arrays(path) {
        return Err(format!(
            "{}: a tensor is written as .npy, .npz or .h5; `as.matrix` makes it fit other formats",
            path.display()
        )
        .into());
    }
    let array = own.storage.cut(0, x[0].ty().extents())?;
    match world {
        World::Real { .. } | World::Deferred(_) => formats::write_array(path, &array)?,
        World::Dry(files) => {
            let contents = Contents::Matrix(Matrix::dense(own.ty.element, own.ty.shape, array));
            files.0.insert(std::path::absolute(path)?, Unwritten::of_any_name(path, contents));
        }
    }
    Ok(())
}
