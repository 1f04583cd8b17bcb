//! Reading and writing files, or pretending to write them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use formats::{self, Contents, FileError, ReadOptions, Unwritten};
use ir::Accepts::{self, MatrixOrFrame, Text};
use ir::infer::{Fact, Foreseen};
use ir::{Constant, Returns};
use mdh::Scalar;
use values::{Frame, Value};

use super::foresight::MAX_COLUMNS;
use super::{Entry, Outcome, World, read_options};
use crate::{ForeignFormat, Source};

#[derive(Default)]
pub struct DryFiles(pub(super) HashMap<PathBuf, Unwritten>);

const FILE: (&str, Accepts) = ("filename", Text);

pub(super) fn all() -> Vec<Entry> {
    let matrix = || {
        Entry::new("readMatrix", &[FILE], &[Returns::Matrix], |x, world| {
            read(x, world, formats::read_matrix, Unwritten::read_matrix)
        })
        .on_file(0)
        .made_by_ranks(Source::MatrixFile)
    };
    let frame = || {
        Entry::new("readFrame", &[FILE], &[Returns::Frame], |x, world| {
            read(x, world, formats::read_frame, Unwritten::read_frame)
        })
        .on_file(0)
        .made_by_ranks(Source::FrameFile)
    };
    let with_options = |entry: Entry| {
        let optional =
            |entry: Entry, name| entry.optional(name, Accepts::Anything, Constant::number(Scalar::F64(f64::NAN)));
        let entry = read_options::NAMES.into_iter().fold(entry, optional);
        entry.gives("The same with [options](../scripts/files.md#options-for-reading)")
    };
    let writers = |name: &'static str, summary: &str| {
        let parameters = [("arg", MatrixOrFrame), FILE, ("header", Accepts::Scalar)];
        [(2, summary), (3, "The same, with the labels as the first line of a CSV file if `header` is true")].map(
            |(count, summary)| {
                let entry = Entry::new(name, &parameters[..count], &[], |x, world| {
                    write(world, Path::new(x[1].text()), &x[0], x.get(2).is_some_and(Value::is_true))
                        .map(|()| Vec::new())
                });
                entry
                    .taking_sparse()
                    .taking_spread()
                    .on_file(1)
                    .keeping_order()
                    .with_effect(|| Foreseen::WritesFile)
                    .gives(summary)
            },
        )
    };
    let readers = [
        matrix()
            .previewing(|call| Some(Ok(vec![formats::stated_matrix(call.path()?)?])))
            .gives("The matrix in a file, whose extension names its format."),
        with_options(matrix()),
        frame()
            .previewing(|call| {
                let frame = formats::stated_frame(call.path()?).filter(|frame| frame.labels.len() <= MAX_COLUMNS)?;
                Some(Ok(vec![Fact::Frame(frame)]))
            })
            .gives("The frame in a file, whose extension names its format."),
        with_options(frame()),
    ];
    let writers = [
        writers("write", "Writes `arg` in the format that the extension names, and a `.meta` file beside it."),
        writers("writeMatrix", "The same as `write`."),
        writers("writeFrame", "The same as `write`."),
    ];
    readers.into_iter().chain(writers.into_iter().flatten()).collect()
}

/// A value, and the warnings about its file.
type Reading<T> = Result<(T, Vec<FileError>), FileError>;

fn read<T: Into<Value>>(
    operands: Vec<Value>,
    world: &mut World,
    from_disk: fn(&Path, &ReadOptions) -> Reading<T>,
    from_memory: fn(&Unwritten, &ReadOptions) -> Result<T, FileError>,
) -> Outcome<Vec<Value>> {
    let (path, options) = (Path::new(operands[0].text()), read_options::of(&operands[1..])?);
    if let Some(file) = unwritten(world, path) {
        return Ok(vec![from_memory(file, &options)?.into()]);
    }
    let (value, warnings) = from_disk(path, &options)?;
    world.warn(&warnings)?;
    Ok(vec![value.into()])
}

/// A query of all that a file holds, if its format lets queries read just what they need.
pub(super) fn scan(path: &str, world: &mut World) -> Option<Outcome<Vec<Value>>> {
    let ((file, warnings), mut frames) = (formats::open_table(Path::new(path))?, values::Frames::new());
    let query = query::table_of("file", values::BaseTable::File(file.into()), &mut frames).scan("file");
    let printed = world.warn(&warnings);
    Some(printed.map(|()| vec![Value::Query(values::Pending { query, frames }.into())]).map_err(Into::into))
}

pub(super) fn unwritten<'a>(world: &'a World, path: &Path) -> Option<&'a Unwritten> {
    let World::Dry(files) = world else { return None };
    files.0.get(&std::path::absolute(path).ok()?)
}

fn write(world: &mut World, path: &Path, value: &Value, has_header: bool) -> Outcome<()> {
    let contents = contents_of(value);
    match world {
        World::Real { .. } | World::Deferred(_) => formats::write(path, &contents, has_header)?,
        World::Dry(files) => {
            let file = Unwritten::new(path, contents)?;
            files.0.insert(std::path::absolute(path)?, file);
        }
    }
    Ok(())
}

fn contents_of(value: &Value) -> Contents {
    match value {
        Value::Frame(frame) => Contents::Frame(Frame::clone(frame)),
        _ => Contents::Matrix(value.matrix().clone()),
    }
}

/// Reads what `source` says, or else writes. Such a file holds a matrix of numbers, and has no `.meta` file.
pub(super) fn in_foreign_format(
    format: &ForeignFormat,
    source: Option<Source>,
    x: &[Value],
    world: &mut World,
) -> Outcome<Vec<Value>> {
    let path = Path::new(x[usize::from(source.is_none())].text());
    let in_file = |why: Box<dyn std::error::Error>| format!("{}: {why}", path.display());
    let Some(source) = source else {
        x[0].fetch()?;
        let matrix =
            Unwritten::of_any_name(path, contents_of(&x[0])).read_matrix(&ReadOptions::default())?.to_dense()?;
        let bytes = format.write(&matrix).map_err(in_file)?;
        match world {
            World::Dry(files) => {
                _ = files.0.insert(std::path::absolute(path)?, Unwritten::of_any_name(path, Contents::Matrix(matrix)))
            }
            _ => formats::write_atomically(path, |out| out.write_all(&bytes))?,
        }
        return Ok(Vec::new());
    };
    let contents = match unwritten(world, path) {
        Some(file) => file.contents().clone(),
        None => Contents::Matrix(format.read(&formats::read_bytes(path)?).map_err(in_file)?),
    };
    let (file, options) = (Unwritten::of_any_name(path, contents), read_options::of(&x[1..])?);
    Ok(vec![if source == Source::FrameFile {
        file.read_frame(&options)?.into()
    } else {
        file.read_matrix(&options)?.into()
    }])
}
