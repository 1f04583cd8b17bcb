//! Finding a dataset, and reading its values.

use std::collections::VecDeque;
use std::path::Path;

use ir::ValueType;
use mdh::ScalarType;
use values::{Array, Matrix, Memory, Strings, Vector};

use super::library::{Hdf5, Object};
use super::types::{element_of, is_compound, native};
use crate::container::{self, MOST_LISTED};
use crate::contents::{Contents, frame_of};
use crate::{Halves, Problem};

/// Links may lead in circles.
const MOST_VISITS: usize = 10_000;
/// Of `H5T_str_t`.
const SPACE_PADDED: i32 = 2;

/// The first axis gives the rows of a matrix, and all others its columns.
pub fn read(path: &Path) -> Result<Contents, Problem> {
    with_dataset(path, |dataset, stored, shape| {
        if is_compound(stored) {
            let [rows] = shape[..] else {
                return Err(Problem::new(format!("its records have the shape {shape:?}, and a frame needs one axis")));
            };
            return Ok(Contents::Frame(frame_of(rows, fields(dataset, stored, rows)?)?));
        }
        let shape = [*shape.first().unwrap_or(&1), shape.iter().skip(1).copied().fold(1, usize::saturating_mul)];
        let cells = match element_of(stored, Halves::Widened)? {
            ValueType::Text => (ValueType::Text, strings(dataset, None, stored, shape.to_vec())?),
            element => (element, numbers(dataset, element, shape.to_vec())?),
        };
        Ok(Contents::Matrix(Matrix::dense(cells.0, shape, cells.1)))
    })
}

pub fn read_array(path: &Path, halves: Halves) -> Result<Array, Problem> {
    with_dataset(path, |dataset, stored, shape| match element_of(stored, halves) {
        _ if is_compound(stored) => Err(Problem::new("it holds records; use readFrame")),
        Ok(ValueType::Text) => Err(Problem::new("it holds strings; use readMatrix")),
        element => numbers(dataset, element?, shape),
    })
}

/// `read` is given the dataset that `path` names, or else the only one, with its type and its shape.
fn with_dataset<T>(
    path: &Path,
    read: impl FnOnce(&Object, &Object, Vec<usize>) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let (library, (file, wanted)) = (Hdf5::lock()?, container::split(path));
    let file = library.open(file, false).map_err(|why| format!("it cannot be read as HDF5. {why}"))?;
    let dataset = match wanted.and_then(|name| file.child(name).ok()).filter(Object::is_dataset) {
        Some(dataset) => dataset,
        None => match (&datasets(&file)[..], wanted) {
            ([only], None) => file.child(only)?,
            (names, _) => return Err(container::lack("dataset", wanted, names)),
        },
    };
    read(&dataset, &library.object((library.H5Dget_type)(dataset.id))?, dataset.shape()?)
}

/// The first few, those near the root first.
fn datasets(file: &Object) -> Vec<String> {
    let (mut found, mut groups, mut visits) = (Vec::new(), VecDeque::from([String::from("/")]), 0..MOST_VISITS);
    while let Some(prefix) = groups.pop_front() {
        let Ok(group) = file.child(&prefix) else { continue };
        for name in group.child_names() {
            match group.child(&name) {
                _ if found.len() > MOST_LISTED || visits.next().is_none() => return found,
                Ok(child) if child.is_dataset() => found.push(format!("{prefix}{name}")),
                Ok(child) if child.is_group() => groups.push_back(format!("{prefix}{name}/")),
                _ => {}
            }
        }
    }
    found
}

fn numbers(dataset: &Object, element: ValueType, shape: Vec<usize>) -> Result<Array, Problem> {
    let mut array = Array::zeroed(element.storage(), shape)?;
    dataset.read(&native(dataset.library, element)?, array.bytes_mut())?;
    Ok(array)
}

fn strings(dataset: &Object, field: Option<&str>, stored: &Object, shape: Vec<usize>) -> Result<Array, Problem> {
    let (library, mut array, mut strings) =
        (dataset.library, Array::zeroed(ScalarType::Ui32, shape)?, Strings::default());
    let (count, mut codes, mut outcome) = (array.bytes() / size_of::<u32>(), array.codes_mut().iter_mut(), Ok(()));
    let mut take = |bytes: &[u8]| {
        let text = std::str::from_utf8(bytes).map_err(|_| Problem::new("a string is not UTF-8"));
        match text.and_then(|text| Ok(strings.intern(text)?)) {
            Ok(code) => *codes.next().expect("there is a cell for each") = code,
            Err(problem) => outcome = Err(problem),
        }
    };
    let ty = library.object((library.H5Tcopy)(stored.id))?;
    if (library.H5Tis_variable_str)(ty.id) > 0 {
        dataset.read_strings(field, &ty, take)?;
    } else {
        let within = field.map(|name| library.compound(&[(name, &ty)])).transpose()?;
        let (mut padded, has_spaces) =
            (Memory::zeroed(count.saturating_mul(ty.size()))?, (library.H5Tget_strpad)(ty.id) == SPACE_PADDED);
        dataset.read(within.as_ref().unwrap_or(&ty), &mut padded)?;
        for cell in padded.chunks_exact(ty.size().max(1)) {
            let text = &cell[..memchr::memchr(0, cell).unwrap_or(cell.len())];
            take(if has_spaces { text.trim_ascii_end() } else { text });
        }
    }
    outcome.map(|()| array.coded_by(strings))
}

/// All numbers are read in one pass, since each pass inflates every chunk.
fn fields(dataset: &Object, stored: &Object, rows: usize) -> Result<Vec<(std::sync::Arc<str>, Vector)>, Problem> {
    let (library, mut fields) = (dataset.library, Vec::new());
    for (number, name) in (0..).zip(stored.member_names()?) {
        let own = library.object((library.H5Tget_member_type)(stored.id, number))?;
        let element = element_of(&own, Halves::Widened).map_err(|why| format!("in the field `{name:.60}`, {why}"))?;
        fields.push((name, element, if element == ValueType::Text { own } else { native(library, element)? }));
    }
    let numeric = fields.iter().filter(|(_, element, _)| *element != ValueType::Text);
    let numeric = Vec::from_iter(numeric.map(|(name, _, ty)| (name.as_str(), ty)));
    let (pitch, mut offset) = (numeric.iter().map(|(_, ty)| ty.size()).sum::<usize>(), 0);
    let mut records = Memory::zeroed(rows.saturating_mul(pitch))?;
    if pitch > 0 {
        dataset.read(&library.compound(&numeric)?, &mut records)?;
    }
    let column = |(name, element, ty): &(String, ValueType, Object)| {
        let cells = if *element == ValueType::Text {
            strings(dataset, Some(name), ty, vec![rows, 1])?
        } else {
            let cells = Memory::of_rows(records.get(offset..).unwrap_or_default(), [rows, ty.size()], pitch)?;
            offset += ty.size();
            Array::holding(element.storage(), vec![rows, 1], cells)
        };
        Ok((name.as_str().into(), Vector::of(&Matrix::dense(*element, [rows, 1], cells))))
    };
    fields.iter().map(column).collect()
}
