//! CSV: as upstream writes it, and as people and spreadsheets save it.
//!
//! The first lines give the [`Layout`]. The file is then read twice, a window of pieces at a time, so that its text is never
//! in memory beside its cells: once to count the rows and see what each column holds, and once to parse them into place.

mod fields;
mod fill;
mod kinds;
mod layout;
mod records;
mod rows;
mod source;
mod writer;

use std::fs::File;
use std::sync::Arc;

use ir::{ColumnType, ValueType};
use values::{Column, Frame, Matrix};

use super::meta::Meta;
use super::{Problem, ReadOptions, Request};
use crate::packing::Packing;
use crate::schema::{check_frame_width, common_type};
use fields::{Marks, Spelling};
use fill::Targets;
use layout::Layout;
use rows::Rows;
use source::Source;

pub use writer::{Dialect, UPSTREAM, write};

/// A table whose rows have been counted.
struct Table {
    source: Source,
    layout: Layout,
    rows: Rows,
    /// Those that are read: the position and the label of each, and its type if something states that.
    columns: Vec<(usize, Arc<str>, Option<ColumnType>)>,
}

pub fn read_matrix(file: File, request: &mut Request) -> Result<Matrix, Problem> {
    let Table { source, layout, rows, columns } = Table::open(file, request, true)?;
    let stated = columns.iter().map(|(_, _, ty)| ty.unwrap_or(ColumnType::F64));
    let element = match request.meta.filter(|_| columns.is_empty()) {
        Some(meta) => meta.matrix_type()?,
        None => common_type(stated)?,
    };
    let has_missing_strings = request.meta.is_some_and(|meta| meta.has_missing_strings);
    let spelling = Spelling { has_missing_strings, ..spelling(request.options, request.meta, &layout) };
    let is_frame = request.meta.is_some_and(|meta| !meta.labels.is_empty()) && request.options.types.is_empty();
    let mut read = |element: ValueType| {
        let targets = Targets {
            types: vec![element.into()],
            places: Vec::from_iter(columns.iter().map(|(position, ..)| *position)),
            is_matrix: true,
            may_round: !element.is_float() || columns.iter().all(|(_, _, ty)| ty.is_some_and(ColumnType::is_float)),
        };
        let (vectors, marks) = fill::fill(&source, &layout, &rows, &spelling, &targets, Vec::new())?;
        check_marks(marks, &layout, request)?;
        Ok(Matrix::dense(element, [rows.count, columns.len()], vectors[0].cells.canonical()?))
    };
    // A frame's integers may be missing, which only floats can show.
    let may_lack_values = is_frame && ColumnType::from(element).is_integer();
    read(element).or_else(|problem: Problem| match may_lack_values {
        true => read(ValueType::F64).ok().filter(has_nan).ok_or(problem),
        false => Err(problem),
    })
}

/// What an unexpected mark means depends on all numbers of the file.
fn check_marks(marks: Marks, layout: &Layout, request: &mut Request) -> Result<(), Problem> {
    if request.options.decimal.is_some() || marks.are_expected(layout.separator) {
        return Ok(());
    }
    request.needs_all().and_then(|()| marks.check(layout.separator))
}

pub fn has_nan(matrix: &Matrix) -> bool {
    matrix.stored_cells().any(|(_, cell)| cell.to_f64().is_nan())
}

pub fn read_frame(file: File, request: &mut Request) -> Result<Frame, Problem> {
    let Table { source, layout, rows, columns } = Table::open(file, request, false)?;
    let spelling = spelling(request.options, request.meta, &layout);
    let seen = |position: usize| rows.kinds.get(position).cloned().unwrap_or_default();
    let foreign_mark = kinds::foreign_mark(&Vec::from_iter(columns.iter().map(|(at, ..)| seen(*at))), layout.separator);
    let types = Vec::from_iter(columns.iter().map(|(at, _, ty)| ty.unwrap_or_else(|| seen(*at).ty(foreign_mark))));
    let mut remarks = Vec::new();
    for ((position, label, stated), &ty) in columns.iter().zip(&types) {
        let seen = Some(seen(*position)).filter(|_| stated.is_none() && ty == ColumnType::Text).unwrap_or_default();
        remarks.push(seen.remark(label, foreign_mark).map(|remark| remark.in_file(request.path).to_string().into()));
        request.warnings.extend(seen.doubt(label));
    }
    if request.meta.is_none() && request.options.header.is_none() {
        let typed = Vec::from_iter(columns.iter().zip(&types).map(|((position, ..), ty)| (*position, *ty)));
        request.warnings.extend(layout.doubt_about_labels(&typed, &spelling).filter(|_| rows.count > 0));
    }
    let places = Vec::from_iter(columns.iter().map(|(position, ..)| *position));
    let targets = Targets { types, places, is_matrix: false, may_round: true };
    let (vectors, marks) = fill::fill(&source, &layout, &rows, &spelling, &targets, remarks)?;
    check_marks(marks, &layout, request)?;
    let columns = columns.into_iter().zip(vectors).map(|((_, label, _), values)| Column { label, values });
    Frame::new(rows.count, columns.collect()).map_err(Problem::new)
}

fn spelling<'a>(options: &'a ReadOptions, meta: Option<&Meta>, layout: &Layout) -> Spelling<'a> {
    Spelling {
        has_missing_strings: options.missing.is_some() || meta.is_none_or(|meta| meta.has_missing_strings),
        trims_strings: meta.is_none(),
        quotes_everything: meta.is_none() && layout.quotes_everything,
        ..Spelling::of(options)
    }
}

impl Table {
    fn open(file: File, request: &mut Request, is_matrix: bool) -> Result<Self, Problem> {
        let (source, Request { options, meta, .. }) = (Source::new(file, Packing::of(request.path))?, &*request);
        let (options, meta) = (*options, *meta);
        let mut layout = Layout::find(&source, options, meta, is_matrix)?;
        if !is_matrix || layout.width > source.bytes() + 1 {
            check_frame_width(layout.width)?;
        }
        let infers = !is_matrix && meta.is_none();
        let mut rows = Rows::count(&source, &mut layout, &spelling(options, meta, &Layout::default()), meta, infers)?;
        rows.narrow(request.rows_among(rows.count));
        request.warnings.append(&mut layout.doubts);
        let own = layout.labels()?;
        if let Some(meta) = meta {
            meta.check_order(&Vec::from_iter(own.iter().map(|label| &**label)))?;
        }
        let label = |at: usize| {
            meta.and_then(|meta| meta.label(at)).map(Arc::from).or(own.get(at).cloned()).unwrap_or_default()
        };
        let (positions, labels): (Vec<_>, Vec<_>) =
            options.chosen(&Vec::from_iter((0..layout.width).map(label)))?.into_iter().unzip();
        let types = options.types_of(&labels)?;
        let column = |((at, label), ty): ((usize, Arc<str>), Option<ColumnType>)| {
            (at, label, ty.or(meta.map(|meta| meta.type_of(at))))
        };
        let columns = positions.into_iter().zip(labels).zip(types).map(column).collect();
        Ok(Self { source, layout, rows, columns })
    }
}
