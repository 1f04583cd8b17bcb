//! Reading and writing files, or pretending to write them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ir::Accepts::{MatrixOrFrame, Text};
use ir::Returns;
use ir::infer::{Fact, Foreseen};

use super::foresight::MAX_COLUMNS;
use super::{Entry, Outcome, World};
use crate::formats::{self, Contents, Unwritten};
use crate::value::Value;

#[derive(Default)]
pub struct DryFiles(HashMap<PathBuf, Unwritten>);

pub(super) fn all() -> Vec<Entry> {
    let read_matrix = Entry::new("readMatrix", &[("filename", Text)], &[Returns::Matrix], |operands, world| {
        let path = Path::new(operands[0].text());
        Ok(vec![unwritten(world, path).map_or_else(|| formats::read_matrix(path), Unwritten::read_matrix)?.into()])
    })
    .previewing(|call| Some(Ok(vec![formats::stated_matrix(call.path()?)?])));
    let read_frame = Entry::new("readFrame", &[("filename", Text)], &[Returns::Frame], |operands, world| {
        let path = Path::new(operands[0].text());
        Ok(vec![unwritten(world, path).map_or_else(|| formats::read_frame(path), Unwritten::read_frame)?.into()])
    })
    .previewing(|call| {
        let frame = formats::stated_frame(call.path()?).filter(|frame| frame.labels.len() <= MAX_COLUMNS)?;
        Some(Ok(vec![Fact::Frame(frame)]))
    });
    let writer = |name, summary: &str| {
        let entry = Entry::new(name, &[("arg", MatrixOrFrame), ("filename", Text)], &[], |operands, world| {
            write(world, Path::new(operands[1].text()), &operands[0]).map(|()| Vec::new())
        });
        entry.taking_sparse().with_effect(|| Foreseen::WritesFile).with(|builtin| builtin.gives(summary))
    };
    vec![
        read_matrix.with(|builtin| builtin.gives("The matrix in a file, whose extension names its format.")),
        read_frame.with(|builtin| builtin.gives("The frame in a file, whose extension names its format.")),
        writer("write", "Writes `arg` in the format that the extension names, and a `.meta` file beside it."),
        writer("writeMatrix", "The same as `write`."),
        writer("writeFrame", "The same as `write`."),
    ]
}

fn unwritten<'a>(world: &'a World, path: &Path) -> Option<&'a Unwritten> {
    let World::Dry(files) = world else { return None };
    files.0.get(&std::path::absolute(path).ok()?)
}

fn write(world: &mut World, path: &Path, value: &Value) -> Outcome<()> {
    let contents = match value {
        Value::Frame(_) => Contents::Frame(value.frame().clone()),
        _ => Contents::Matrix(value.matrix().clone()),
    };
    match world {
        World::Real { .. } => formats::write(path, &contents)?,
        World::Dry(files) => {
            let file = Unwritten::new(path, contents)?;
            files.0.insert(std::path::absolute(path)?, file);
        }
    }
    Ok(())
}
