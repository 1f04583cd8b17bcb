//! A folder of Parquet files as one table. A subfolder called `key=value` gives its rows a further column.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ir::ColumnType;
use relational::Datum;
use values::{Column, Frame, Vector, parallel};

use crate::{Columns, Problem, ReadOptions, Request, Wanted};

/// Links may lead in circles.
const MAX_DEPTH: usize = 32;
const MISSING_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

struct Part {
    /// Within the folder.
    path: PathBuf,
    keys: Vec<(String, Datum)>,
}

pub fn read(request: &mut Request) -> Result<Frame, Problem> {
    let (folder, mut parts) = (request.path, Vec::new());
    find(folder, &Part { path: PathBuf::new(), keys: Vec::new() }, &mut parts)?;
    let first = parts.first().ok_or_else(|| Problem::new("the folder has no Parquet files"))?;
    let labels_of = |part: &Part| {
        let (frame, warnings) = part.read(folder, Columns::All, Wanted::Nothing)?;
        let mut labels = Vec::from_iter(frame.columns.into_iter().map(|column| column.label));
        let stored = labels.len();
        for key in part.keys.iter().map(|(key, _)| Arc::from(key.as_str())) {
            labels.extend((!labels.contains(&key)).then_some(key));
        }
        Ok::<_, Problem>((labels, stored, warnings))
    };
    let (labels, stored, warnings) = labels_of(first)?;
    request.warnings.extend(warnings);
    let chosen = request.options.chosen(&labels)?;
    let wanted = Vec::from_iter(chosen.iter().filter(|(at, _)| *at < stored).map(|(_, label)| label.to_string()));
    let frames = parallel::try_map(&parts, |part| {
        let own = labels_of(part)?.0;
        if let Some(odd) = own.iter().chain(&labels).find(|label| own.contains(label) != labels.contains(label)) {
            let [first, other] = [first, part].map(|part| part.path.display());
            return Err(Problem::new(format!("only one of {first} and {other} has the column `{odd:.60}`")));
        }
        Ok(part.read(folder, Columns::Labels(wanted.clone()), Wanted::All)?.0)
    })?;
    let column = |(at, label): (usize, Arc<str>)| {
        let values = if at < stored { stacked(&label, &parts, &frames) } else { repeated(&label, &parts, &frames) };
        Ok::<_, Problem>(Column { values: values?, label })
    };
    let columns = chosen.into_iter().map(column).collect::<Result<_, _>>()?;
    Frame::new(frames.iter().map(|frame| frame.rows).sum(), columns).map_err(Problem::new)
}

/// In the order of their names, in which `part-2` comes before `part-10`.
fn find(root: &Path, within: &Part, parts: &mut Vec<Part>) -> Result<(), Problem> {
    if within.path.components().count() > MAX_DEPTH {
        return Err(Problem::new(format!("its folders are nested more than {MAX_DEPTH} deep")));
    }
    let entries = fs::read_dir(root.join(&within.path))?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<Result<Vec<_>, Problem>>()?;
    names.sort_by_cached_key(|name| {
        let runs = name.as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        Vec::from_iter(runs.map(|run| (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run.to_vec())))
    });
    for name in names {
        let (text, mut part) =
            (name.to_string_lossy(), Part { path: within.path.join(&name), keys: within.keys.clone() });
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        if text.starts_with('.') || text.starts_with('_') && !text.contains('=') || text.ends_with(".meta") {
            continue;
        } else if root.join(&part.path).is_dir() {
            let value =
                |text| if text == MISSING_VALUE { Datum::Null } else { Datum::Text(decoded(text).as_str().into()) };
            part.keys.extend(text.split_once('=').map(|(key, text)| (decoded(key), value(text))));
            find(root, &part, parts)?;
        } else {
            parts.push(part);
        }
    }
    Ok(())
}

impl Part {
    fn read(&self, folder: &Path, columns: Columns, rows: Wanted) -> Result<(Frame, Vec<Problem>), Problem> {
        let (path, options) = (&folder.join(&self.path), &ReadOptions { columns, ..ReadOptions::default() });
        let attempt = |rows| {
            let mut request = Request { rows, ..Request::new(path, options) };
            let file = path.is_file().then(|| File::open(path)).ok_or_else(|| Problem::new("it is no regular file"))?;
            Ok::<_, Problem>((super::read(file?, &mut request).map(|frame| (frame, request.warnings)), request.rows))
        };
        let outcome = attempt(rows)
            .and_then(|first| if let Wanted::Declined = first.1 { attempt(Wanted::All) } else { Ok(first) });
        outcome
            .and_then(|(read, _)| read)
            .map_err(|why| Problem::new(format!("in {}, {}", self.path.display(), why.cause)))
    }
}

/// A part that has no value in a column does not decide its type.
fn stacked(label: &str, parts: &[Part], frames: &[Frame]) -> Result<Vector, Problem> {
    let vectors = frames.iter().map(|frame| Ok(&frame.column(label)?.values)).collect::<Result<Vec<_>, String>>()?;
    let has_values = |vector: &Vector| (0..vector.rows()).any(|row| !vector.is_missing(row));
    let model = vectors.iter().position(|vector| has_values(vector)).unwrap_or(0);
    let ty = vectors[model].ty;
    let conformed = |(vector, part): (&&Vector, &Part)| match vector.ty {
        own if own == ty => Ok((*vector).clone()),
        _ if !has_values(vector) => vector.mapped(ty, Ok),
        own => {
            let [model, other] = [&parts[model], part].map(|part| part.path.display());
            Err(format!("the column `{label:.60}` is {ty} in {model}, but {own} in {other}"))
        }
    };
    Ok(Vector::stacked(ty, &vectors.iter().zip(parts).map(conformed).collect::<Result<Vec<_>, _>>()?)?)
}

/// The values of a key are integers or dates if that changes the spelling of none.
fn repeated(label: &str, parts: &[Part], frames: &[Frame]) -> Result<Vector, Problem> {
    let value = |part: &Part| part.keys.iter().find(|(key, _)| key == label).map_or(Datum::Null, |(_, it)| it.clone());
    let texts = Vector::of_data(ColumnType::Text, &Vec::from_iter(parts.iter().map(value)))?;
    let is_spelt_alike = |typed: &Vector| {
        (0..parts.len())
            .all(|at| texts.is_missing(at) || typed.datum(at).spelt(typed.ty) == texts.datum(at).spelt(texts.ty))
    };
    let typed =
        [ColumnType::SI64, ColumnType::Date].into_iter().filter_map(|ty| texts.exactly(ty).ok()).find(is_spelt_alike);
    values::memory::admit(frames.iter().map(|frame| frame.rows).sum(), size_of::<usize>())?;
    let positions =
        Vec::from_iter(frames.iter().enumerate().flat_map(|(at, frame)| std::iter::repeat_n(at, frame.rows)));
    Ok(typed.as_ref().unwrap_or(&texts).taken(&positions, |part| part)?)
}
