//! CSV: as upstream writes it, and as people and spreadsheets save it.
//!
//! The first records tell the separator and the header. The rest is cut into pieces, whose rows are counted in
//! parallel, and then parsed in parallel straight into their places.

mod body;
mod cells;
mod fields;
mod header;
mod records;
mod sample;
mod types;
mod windows;
mod writer;

use std::fs::File;
use std::sync::Arc;

use ir::ValueType;

use super::Problem;
use super::contents::{check_frame_width, frame_of};
use super::meta::Meta;
use super::text::{Fault, Text};
use crate::Array;
use crate::value::{Frame, Matrix};
use body::Body;
use cells::Rules;
use sample::Sample;
pub use writer::write;

pub fn read_matrix(file: File, meta: Option<&Meta>) -> Result<Matrix, Problem> {
    if let Some(meta) = meta
        && let (Ok(element), shape) = (meta.matrix_type(), [meta.rows, meta.columns])
        && let Some((mut arrays, _)) = windows::read(&file, meta, &Rules::stated(&[element]), shape)
    {
        return Ok(Matrix::dense(element, shape, arrays.remove(0)));
    }
    let text = Text::read(file)?;
    matrix(text.bytes(), meta).map_err(|fault| text.locate(fault))
}

pub fn read_frame(file: File, meta: Option<&Meta>) -> Result<Frame, Problem> {
    if let Some(meta) = meta
        && let Ok(types) = check_frame_width(meta.columns).and_then(|()| meta.frame_types())
        && let Some((arrays, header)) = windows::read(&file, meta, &Rules::stated(&types), [meta.rows, 1])
    {
        let column = |(index, (array, ty)): (usize, (Array, ValueType))| {
            let label = meta.label(index).map(Arc::from).or_else(|| header.get(index).cloned()).unwrap_or_default();
            (label, Matrix::dense(ty, [meta.rows, 1], array))
        };
        return frame_of(meta.rows, arrays.into_iter().zip(types).enumerate().map(column).collect());
    }
    let text = Text::read(file)?;
    frame(text.bytes(), meta).map_err(|fault| text.locate(fault))
}

fn matrix<'a>(text: &'a [u8], meta: Option<&Meta>) -> Result<Matrix, Fault<'a>> {
    let sample = Sample::take(text, meta);
    let (element, body) = match meta {
        Some(meta) => (meta.matrix_type()?, Body::described(&sample, meta)?),
        None => (ValueType::F64, Body::undescribed(&sample, header::above_numbers(&sample)?)?),
    };
    let shape = [body.rows(), body.columns];
    let mut array = Array::zeroed(element.storage(), shape.to_vec())?;
    let rules = Rules { types: &[element], allows_missing: meta.is_some(), trims_text: false };
    cells::parse(&body, &rules, std::slice::from_mut(&mut array))?;
    Ok(Matrix::dense(element, shape, array))
}

fn frame<'a>(text: &'a [u8], meta: Option<&Meta>) -> Result<Frame, Fault<'a>> {
    let sample = Sample::take(text, meta);
    let body = match meta {
        Some(meta) => Body::described(&sample, meta)?,
        None => Body::undescribed(&sample, header::above_columns(&sample)?)?,
    };
    check_frame_width(body.columns)?;
    let types = match meta {
        Some(meta) => meta.frame_types()?,
        None => types::infer(&body)?,
    };
    let rows = body.rows();
    let mut arrays =
        types.iter().map(|ty| Array::zeroed(ty.storage(), vec![rows, 1])).collect::<Result<Vec<_>, _>>()?;
    cells::parse(&body, &Rules { types: &types, allows_missing: true, trims_text: meta.is_none() }, &mut arrays)?;
    let mut columns = Vec::new();
    for (index, (array, &ty)) in arrays.into_iter().zip(&types).enumerate() {
        let label = match (meta.and_then(|meta| meta.label(index)), body.header.and_then(|header| header.get(index))) {
            (Some(stated), _) => Arc::from(stated),
            (None, Some(field)) => Arc::from(field.string()?.trim()),
            (None, None) => Arc::from(""),
        };
        columns.push((label, Matrix::dense(ty, [rows, 1], array)));
    }
    Ok(frame_of(rows, columns)?)
}
