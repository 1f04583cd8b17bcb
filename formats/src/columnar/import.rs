//! Arrow's arrays as columns.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, Date64Type, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float16Type,
    Int16Type, UInt16Type,
};
use arrow_array::{Array as _, ArrayRef, downcast_run_array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, FieldRef};
use ir::{ColumnType, TimeUnit};
use mdh::ScalarType::{self, F32, F64, Si8, Si32, Si64, Ui8, Ui32, Ui64};
use relational::Datum;
use values::{Array, Dictionary, Opaque, Strings, Vector, marks, missing_cell, parallel};

use super::UNITS;

type Converted<T = Vector> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Bytes count as strings here, though [`to_vector`] may find that they are none.
pub fn column_type(field: &Field) -> ColumnType {
    // pandas keeps a period as a count whose unit only it knows.
    if field.extension_type_name() == Some("pandas.period") {
        ColumnType::Opaque("other")
    } else {
        type_of(field.data_type())
    }
}

fn type_of(ty: &DataType) -> ColumnType {
    let unit = |unit| TimeUnit::ALL[UNITS.iter().position(|own| own == unit).expect("it has them all")];
    ColumnType::Number(match ty {
        DataType::Int8 => Si8,
        DataType::Int16 | DataType::Int32 => Si32,
        DataType::Int64 => Si64,
        DataType::UInt8 => Ui8,
        DataType::UInt16 | DataType::UInt32 => Ui32,
        DataType::UInt64 => Ui64,
        DataType::Float16 | DataType::Float32 => F32,
        DataType::Float64 | DataType::Null => F64,
        DataType::Boolean => return ColumnType::Bool,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => return ColumnType::Text,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => return ColumnType::Text,
        DataType::Date32 | DataType::Date64 => return ColumnType::Date,
        DataType::Time32(own) | DataType::Time64(own) => return ColumnType::Time(unit(own)),
        DataType::Duration(own) => return ColumnType::Duration(unit(own)),
        DataType::Timestamp(own, zone) => {
            let zone =
                zone.as_deref().filter(|zone| !zone.is_empty()).map(|zone| if zone == "+00:00" { "UTC" } else { zone });
            return zone
                .map(str::parse)
                .transpose()
                .map_or(ColumnType::Opaque("other"), |zone| ColumnType::Timestamp(unit(own), zone));
        }
        DataType::Dictionary(_, values) => return type_of(values),
        DataType::RunEndEncoded(_, values) => return column_type(values),
        DataType::FixedSizeBinary(_) => return ColumnType::Opaque("binary"),
        DataType::Struct(_) => return ColumnType::Opaque("struct"),
        DataType::Map(..) => return ColumnType::Opaque("map"),
        DataType::Interval(_) | DataType::Union(..) => return ColumnType::Opaque("other"),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            // A negative scale stands for zeros before the point.
            let (precision, scale) = (precision.saturating_add(scale.min(&0).unsigned_abs()), *scale.max(&0) as u8);
            let (precision, most) = (precision.max(scale).max(1), ColumnType::MAX_PRECISION);
            return if precision <= most {
                ColumnType::Decimal { precision, scale }
            } else {
                ColumnType::Opaque("other")
            };
        }
        _ => return ColumnType::Opaque("list"),
    })
}

/// Whether its type depends on all its values, so that they cannot be converted a part at a time.
pub fn is_whole(field: &Field) -> bool {
    let values = if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
    matches!(column_type(field), ColumnType::Opaque(_)) || values.is_binary()
}

/// Of a column's parts, from the top down. It shares a single part of numbers, if they are stored as it would store them.
pub fn to_vector(field: &FieldRef, parts: &[ArrayRef]) -> Converted {
    let ty = column_type(field);
    if let ColumnType::Opaque(kind) = ty {
        return opaque(field, kind, parts.iter().map(|part| part.len()).sum(), Ok(parts));
    }
    match parallel::try_map(parts, |part| converted(part, ty))?.into_iter().collect::<Option<Vec<_>>>() {
        Some(vectors) => Ok(Vector::stacked(ty, &vectors)?),
        None => opaque(field, "binary", parts.iter().map(|part| part.len()).sum(), Ok(parts)),
    }
}

/// If its `parts` could not be read, that is an error for whatever needs them.
pub fn opaque(field: &FieldRef, kind: &'static str, rows: usize, parts: Result<&[ArrayRef], String>) -> Converted {
    let values = parts.and_then(|parts| match parts {
        [] => Ok(arrow_array::new_empty_array(field.data_type())),
        _ => arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(|part| &**part)))
            .map_err(|why| why.to_string()),
    });
    let nulls = values.as_ref().map_or(Ok(None), |values| null_marks(values))?;
    let mut cells = Array::zeroed(Ui32, vec![rows, 1])?;
    cells.codes_mut().iter_mut().zip(0..).for_each(|(code, row)| *code = row);
    let cells = cells.coded_by(Dictionary::Opaque(Opaque { field: field.clone(), values }.into()));
    Ok(Vector { ty: ColumnType::Opaque(kind), cells: cells.into(), nulls })
}

fn null_marks(array: &ArrayRef) -> Converted<Option<Arc<Array>>> {
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    Ok(nulls.map_or(Ok(None), |nulls| marks(array.len(), (0..array.len()).map(|row| nulls.is_null(row))))?)
}

/// `None` for bytes that are no text.
fn converted(array: &ArrayRef, ty: ColumnType) -> Converted<Option<Vector>> {
    let nulls = null_marks(array)?;
    let cells = match array.data_type() {
        DataType::Null | DataType::Dictionary(..) if array.logical_null_count() == array.len() => {
            Array::zeroed(ty.storage(), vec![array.len(), 1])?
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let Some(values) = converted(dictionary.values(), ty)? else { return Ok(None) };
            let taken = Vector { nulls: None, ..values }.taken(&dictionary.normalized_keys(), |key| key)?;
            Arc::into_inner(taken.cells).expect("they were just gathered")
        }
        DataType::RunEndEncoded(..) => {
            let (values, places) = downcast_run_array! {
                array => (array.values(), array.get_physical_indices(&Vec::from_iter(0..array.len() as u64))?),
                _ => unreachable!("its runs end at integers"),
            };
            return Ok(converted(values, ty)?.map(|values| values.taken(&places, |place| place)).transpose()?);
        }
        DataType::Utf8 => coded(array.as_string::<i32>().iter())?,
        DataType::LargeUtf8 => coded(array.as_string::<i64>().iter())?,
        DataType::Utf8View => coded(array.as_string_view().iter())?,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            let Some(texts) = as_text(array) else { return Ok(None) };
            coded(texts.into_iter())?
        }
        DataType::Boolean => collected(Ui8, array.as_boolean().values().iter().map(u8::from))?,
        DataType::Int16 => mapped::<Int16Type, _>(array, Si32, i32::from)?,
        DataType::UInt16 => mapped::<UInt16Type, _>(array, Ui32, u32::from)?,
        DataType::Float16 => mapped::<Float16Type, _>(array, F32, f32::from)?,
        DataType::Date64 => mapped::<Date64Type, _>(array, Si32, |time| time.div_euclid(86_400_000) as i32)?,
        DataType::Time32(_) => {
            collected(Si64, values_of(array, Si32).typed_data::<i32>().iter().map(|&time| i64::from(time)))?
        }
        DataType::Decimal32(_, scale) => decimals::<Decimal32Type>(array, ty, *scale, |digits| Some(digits.into()))?,
        DataType::Decimal64(_, 0..)
            if ty.storage() == Si64 && is_within(array.as_primitive::<Decimal64Type>().values(), ty) =>
        {
            Array::sharing(Si64, vec![array.len(), 1], values_of(array, Si64)).ok_or("its values are not aligned")?
        }
        DataType::Decimal64(_, scale) => decimals::<Decimal64Type>(array, ty, *scale, |digits| Some(digits.into()))?,
        DataType::Decimal128(_, scale) => decimals::<Decimal128Type>(array, ty, *scale, Some)?,
        DataType::Decimal256(_, scale) => decimals::<Decimal256Type>(array, ty, *scale, |digits| digits.to_i128())?,
        _ if array.is_empty() => Array::zeroed(ty.storage(), vec![0, 1])?,
        _ => Array::sharing(ty.storage(), vec![array.len(), 1], values_of(array, ty.storage()))
            .ok_or("its values are not aligned")?,
    };
    let cells = nulls.as_ref().into_iter().try_fold(cells, |cells, nulls| blanked(cells, ty, nulls.cells().bytes))?;
    Ok(Some(Vector { ty, cells: cells.into(), nulls }))
}

/// With the cell that a missing value has, wherever Arrow has left another. So pandas' NaN needs no copy.
fn blanked(mut cells: Array, ty: ColumnType, flags: &[u8]) -> Converted<Array> {
    let (missing, rows) = (missing_cell(ty), || memchr::memchr_iter(1, flags));
    let is_blank =
        |row| if ty.is_float() { cells.cells().get(row).to_f64().is_nan() } else { cells.cells().get(row) == missing };
    if !rows().all(is_blank) {
        cells = if cells.is_borrowed() { cells.copy()? } else { cells };
        let bytes = cells.bytes_mut();
        rows().for_each(|row| crate::contents::store(bytes, ty.storage(), row, missing.bits()));
    }
    Ok(cells)
}

fn collected<T: bytemuck::Pod>(ty: ScalarType, values: impl ExactSizeIterator<Item = T>) -> Converted<Array> {
    let mut array = Array::zeroed(ty, vec![values.len(), 1])?;
    bytemuck::cast_slice_mut(array.bytes_mut()).iter_mut().zip(values).for_each(|(cell, value)| *cell = value);
    Ok(array)
}

fn mapped<T: ArrowPrimitiveType, U: bytemuck::Pod>(
    array: &ArrayRef,
    ty: ScalarType,
    cell: impl FnMut(T::Native) -> U,
) -> Converted<Array> {
    collected(ty, array.as_primitive::<T>().values().iter().copied().map(cell))
}

fn coded<'a>(texts: impl ExactSizeIterator<Item = Option<&'a str>>) -> Converted<Array> {
    let mut strings = Strings::default();
    let mut array = Array::zeroed(Ui32, vec![texts.len(), 1])?;
    for (code, text) in array.codes_mut().iter_mut().zip(texts) {
        *code = text.map_or(Ok(0), |text| strings.push(text))?;
    }
    Ok(array.coded_by(strings))
}

/// If all are UTF-8, with no control character but spacing.
fn as_text(array: &ArrayRef) -> Option<Vec<Option<&str>>> {
    let all: Vec<_> = match array.data_type() {
        DataType::Binary => array.as_binary::<i32>().iter().collect(),
        DataType::LargeBinary => array.as_binary::<i64>().iter().collect(),
        _ => array.as_binary_view().iter().collect(),
    };
    let is_text = |text: &&str| !text.bytes().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    all.into_iter()
        .map(|bytes| bytes.map_or(Some(None), |bytes| str::from_utf8(bytes).ok().filter(is_text).map(Some)))
        .collect()
}

/// Whether there are some, and a narrow decimal holds all. Without a comparison of 64 bits, so that every CPU has it in vectors.
fn is_within(digits: &[i64], ty: ColumnType) -> bool {
    let most = *ty.range().end() as i64;
    !digits.is_empty()
        && digits.iter().fold(0, |signs, &own| signs | own.wrapping_add(most) | most.wrapping_sub(own)) >= 0
}

/// Queries rely on the precision, so a value beyond it is refused.
fn decimals<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    ty: ColumnType,
    scale: i8,
    digits: impl Fn(T::Native) -> Option<i128>,
) -> Converted<Array> {
    let (range, zeros, mut are_held) = (ty.range(), 10_i128.pow(scale.min(0).unsigned_abs().into()), true);
    let nulls = array.nulls();
    let wholes = array.as_primitive::<T>().values().iter().enumerate().map(|(row, &value)| {
        let whole = digits(value).and_then(|digits| if zeros == 1 { Some(digits) } else { digits.checked_mul(zeros) });
        whole.filter(|whole| range.contains(whole)).unwrap_or_else(|| {
            are_held &= nulls.is_some_and(|nulls| nulls.is_null(row));
            0
        })
    });
    let cells = match ty.is_wide_decimal() {
        true => {
            let data = Vec::from_iter(wholes.map(|whole| Datum::of_whole(whole, ty).expect("it is within the range")));
            Arc::into_inner(Vector::of_data(ty, &data)?.cells).expect("they were just made")
        }
        false => collected(Si64, wholes.map(|whole| whole as i64))?,
    };
    if are_held { Ok(cells) } else { Err(format!("it has a value with more digits than its type {ty} allows").into()) }
}

/// Of an array whose values are cells of `ty`.
fn values_of(array: &ArrayRef, ty: ScalarType) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * ty.bytes(), data.len() * ty.bytes())
}
