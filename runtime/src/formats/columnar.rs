//! Between frames and Arrow's arrays, which Parquet and Arrow IPC files are read into and written from.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowPrimitiveType, ArrowTemporalType, Date32Type, Date64Type, Decimal128Type, Float16Type, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{Array as _, ArrayRef, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use ir::ValueType;
use mdh::{Scalar, ScalarType};

use super::Problem;
use super::contents::{Contents, check_frame_width, frame_of, store};
use super::meta::Meta;
use crate::Array;
use crate::parallel;
use crate::value::{Frame, Matrix, strings};

const BATCH_CELLS: usize = 1 << 20;

/// Runs a library's decoder, which may panic on a damaged file, and words its failure.
pub fn decoding<T, E: ToString>(format: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T, Problem> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic);
            }
        }));
    });
    let outer = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(outer);
    let cause = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    Err(Problem::new(format!("it cannot be read as {format}: {:.200}", cause.replace(char::is_control, " "))))
}

/// Refuses, before anything is decoded, a column that no frame can hold. Gives the bytes of a row.
pub fn check_schema(schema: &Schema) -> Result<usize, Problem> {
    check_frame_width(schema.fields().len())?;
    if !schema.fields().is_empty() && schema.fields().iter().all(|field| field.data_type().is_null()) {
        return Err(Problem::new("none of its columns has a type"));
    }
    schema.fields().iter().map(|field| element_of(field).map(|element| element.storage().bytes())).sum()
}

fn element_of(field: &Field) -> Result<ValueType, Problem> {
    use ScalarType::{F32, F64, Si8, Si32, Si64, Ui8, Ui32, Ui64};
    let values = if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
    Ok(ValueType::Number(match values {
        DataType::Int8 => Si8,
        DataType::Int16 | DataType::Int32 => Si32,
        DataType::Int64 => Si64,
        DataType::Boolean | DataType::UInt8 => Ui8,
        DataType::UInt16 | DataType::UInt32 => Ui32,
        DataType::UInt64 => Ui64,
        DataType::Float16 | DataType::Float32 => F32,
        DataType::Float64 | DataType::Decimal128(..) => F64,
        DataType::Null if field.data_type().is_null() => F64,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => return Ok(ValueType::Text),
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => return Ok(ValueType::Text),
        other => {
            let (label, ty) = (field.name(), other.to_string());
            let cause = format!("the column `{label:.60}` has the type {ty:.60}; convert it to numbers or strings");
            return Err(Problem::new(cause));
        }
    }))
}

/// `columns` has the arrays of each field of `schema`, from the top down.
pub fn to_frame(schema: &Schema, columns: Vec<Vec<ArrayRef>>, meta: Option<&Meta>) -> Result<Frame, Problem> {
    let length = |arrays: &Vec<ArrayRef>| arrays.iter().map(|array| array.len()).fold(0, usize::saturating_add);
    let rows = columns.first().map_or_else(|| meta.map_or(0, |meta| meta.rows), length);
    if columns.iter().any(|arrays| length(arrays) != rows) {
        return Err(Problem::new("it is damaged: its columns differ in length"));
    }
    // pandas stores a nameless index as a column, which is no part of the data unless a `.meta` file counts it.
    let keeps_index = meta.is_some_and(|meta| meta.columns == columns.len());
    let fields = schema.fields().iter().zip(columns);
    let fields = fields.filter(|(field, _)| keeps_index || !field.name().starts_with("__index_level_"));
    let column = |(field, arrays): (&Arc<Field>, Vec<ArrayRef>)| {
        to_column(field, &arrays, rows).map(|cells| (Arc::from(field.name().as_str()), cells))
    };
    frame_of(rows, parallel::try_map(fields, column)?)
}

/// A null is `""` among strings and NaN among numbers, so it makes a column of integers `f64`.
fn to_column(field: &Field, arrays: &[ArrayRef], rows: usize) -> Result<Matrix, Problem> {
    let own = element_of(field)?;
    let has_nulls = arrays.iter().any(|array| array.logical_null_count() > 0);
    let element = if has_nulls && own != ValueType::Text && !own.is_float() { ValueType::F64 } else { own };
    let ty = element.storage();
    let missing = if ty.is_float() { Scalar::F64(f64::NAN).cast(ty).bits() } else { 0 };
    let in_column = |cause: &str| Problem::new(format!("the column `{:.60}` {cause}", field.name()));
    if let [array] = arrays
        && !has_nulls
        && rows > 0
        && *array.data_type() == data_type(ty)
        && let Some(shared) = Array::sharing(ty, vec![rows, 1], Values(values_of(array, ty)))
    {
        return Ok(Matrix::dense(element, [rows, 1], shared));
    }
    let (mut column, mut row) = (Array::zeroed(ty, vec![rows, 1])?, 0);
    let cells = column.bytes_mut();
    for array in arrays {
        if !has_nulls && *array.data_type() == data_type(ty) {
            cells[row * ty.bytes()..][..array.len() * ty.bytes()].copy_from_slice(&values_of(array, ty));
            row += array.len();
            continue;
        }
        let nulls = array.logical_nulls();
        let values = bits_of(array).ok_or_else(|| in_column("has a value that is out of range"))?;
        for (index, mut bits) in values.into_iter().enumerate() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                bits = missing;
            } else if element != own {
                let value = Scalar::from_bits(own.storage(), bits);
                if value.cast(ty).to_i128() != value.to_i128() {
                    return Err(in_column(&format!("has nulls, so it is read as f64, which cannot hold {value}")));
                }
                bits = value.cast(ty).bits();
            }
            store(cells, ty, row, bits);
            row += 1;
        }
    }
    Ok(Matrix::dense(element, [rows, 1], column))
}

/// The type whose layout is that of `ty`.
fn data_type(ty: ScalarType) -> DataType {
    match ty {
        ScalarType::Si8 => DataType::Int8,
        ScalarType::Si32 => DataType::Int32,
        ScalarType::Si64 => DataType::Int64,
        ScalarType::Ui8 => DataType::UInt8,
        ScalarType::Ui32 => DataType::UInt32,
        ScalarType::Ui64 => DataType::UInt64,
        ScalarType::F32 => DataType::Float32,
        ScalarType::F64 => DataType::Float64,
    }
}

/// Of an array of the [`data_type`] of `ty`.
fn values_of(array: &ArrayRef, ty: ScalarType) -> Buffer {
    let data = array.to_data();
    data.buffers()[0].slice_with_length(data.offset() * ty.bytes(), data.len() * ty.bytes())
}

/// Lends Arrow's bytes to an array.
struct Values(Buffer);

impl AsRef<[u8]> for Values {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Lends an array's bytes to Arrow. Nothing writes to an array that is shared.
struct Lent(Arc<Array>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.cells().bytes
    }
}

impl Frame {
    /// It shares each column of numbers that has no nulls and is of a type that frames have.
    pub fn from_arrow(batch: &RecordBatch) -> Result<Self, String> {
        let columns = batch.columns().iter().map(|column| vec![column.clone()]).collect();
        check_schema(batch.schema_ref())
            .and_then(|_| to_frame(batch.schema_ref(), columns, None))
            .map_err(|problem| problem.cause)
    }

    /// The batch shares its columns of numbers.
    pub fn to_arrow(&self) -> io::Result<RecordBatch> {
        self.columns.iter().try_for_each(|column| column.cells.storage.fetch().map(drop)).map_err(io::Error::other)?;
        let contents = Contents::Frame(self.clone());
        batch_of(&contents, &schema_of(&contents)?, 0..self.rows)
    }
}

/// The values in the type that [`element_of`] gives, with anything in the place of a null.
fn bits_of(array: &ArrayRef) -> Option<Vec<u64>> {
    fn numbers<T: ArrowPrimitiveType>(array: &ArrayRef, bits: impl Fn(T::Native) -> u64) -> Vec<u64> {
        array.as_primitive::<T>().values().iter().map(|&value| bits(value)).collect()
    }
    fn codes<'a>(texts: impl Iterator<Item = Option<&'a str>>) -> Vec<u64> {
        let mut known = hashbrown::HashMap::new();
        texts.map(Option::unwrap_or_default).map(|text| *known.entry(text).or_insert_with(|| code(text))).collect()
    }
    fn code(text: &str) -> u64 {
        strings::code(text).into()
    }
    fn times<T: ArrowTemporalType>(array: &ArrayRef, suffix: Option<&str>) -> Option<Vec<u64>>
    where
        i64: From<T::Native>,
    {
        let times = array.as_primitive::<T>();
        let text = |row| match suffix {
            _ if times.is_null(row) => Some(String::new()),
            Some(suffix) => times.value_as_datetime(row).map(|time| format!("{time}{suffix}")),
            None => times.value_as_date(row).map(|date| date.to_string()),
        };
        (0..times.len()).map(|row| text(row).map(|text| code(&text))).collect()
    }
    Some(match array.data_type() {
        DataType::Boolean => array.as_boolean().values().iter().map(u64::from).collect(),
        DataType::Int8 => numbers::<Int8Type>(array, |value| value as u64),
        DataType::Int16 => numbers::<Int16Type>(array, |value| value as u64),
        DataType::Int32 => numbers::<Int32Type>(array, |value| value as u64),
        DataType::Int64 => numbers::<Int64Type>(array, |value| value as u64),
        DataType::UInt8 => numbers::<UInt8Type>(array, u64::from),
        DataType::UInt16 => numbers::<UInt16Type>(array, u64::from),
        DataType::UInt32 => numbers::<UInt32Type>(array, u64::from),
        DataType::UInt64 => numbers::<UInt64Type>(array, |value| value),
        DataType::Float16 => numbers::<Float16Type>(array, |value| value.to_f32().to_bits().into()),
        DataType::Float32 => numbers::<Float32Type>(array, |value| value.to_bits().into()),
        DataType::Float64 => numbers::<Float64Type>(array, f64::to_bits),
        // Through text, which rounds once.
        DataType::Decimal128(_, scale) => numbers::<Decimal128Type>(array, |digits| {
            format!("{digits}e{}", -i32::from(*scale)).parse().unwrap_or(f64::NAN).to_bits()
        }),
        DataType::Utf8 => codes(array.as_string::<i32>().iter()),
        DataType::LargeUtf8 => codes(array.as_string::<i64>().iter()),
        DataType::Utf8View => codes(array.as_string_view().iter()),
        DataType::Date32 => times::<Date32Type>(array, None)?,
        DataType::Date64 => times::<Date64Type>(array, None)?,
        DataType::Timestamp(unit, zone) => {
            let suffix = Some(if zone.is_some() { "Z" } else { "" });
            match unit {
                TimeUnit::Second => times::<TimestampSecondType>(array, suffix)?,
                TimeUnit::Millisecond => times::<TimestampMillisecondType>(array, suffix)?,
                TimeUnit::Microsecond => times::<TimestampMicrosecondType>(array, suffix)?,
                TimeUnit::Nanosecond => times::<TimestampNanosecondType>(array, suffix)?,
            }
        }
        DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let values = bits_of(dictionary.values())?;
            dictionary.normalized_keys().into_iter().map(|key| values[key]).collect()
        }
        DataType::Dictionary(..) | DataType::Null => vec![0; array.len()],
        _ => return None,
    })
}

pub fn schema_of(contents: &Contents) -> io::Result<SchemaRef> {
    let columns = contents.shape()[1];
    check_frame_width(columns).map_err(|problem| io::Error::other(problem.cause))?;
    let field =
        |column| Field::new(&*contents.label(column), array_of(contents, 0..0, column).data_type().clone(), false);
    Ok(Schema::new((0..columns).map(field).collect::<Vec<_>>()).into())
}

/// The rows in batches, each of which is made when it is asked for.
pub fn batches<'a>(contents: &'a Contents, schema: &'a SchemaRef) -> impl Iterator<Item = io::Result<RecordBatch>> {
    let [rows, columns] = contents.shape();
    parallel::runs(if columns == 0 { 0 } else { rows }, (BATCH_CELLS / columns.max(1)).max(64))
        .map(|rows| batch_of(contents, schema, rows))
}

fn batch_of(contents: &Contents, schema: &SchemaRef, rows: std::ops::Range<usize>) -> io::Result<RecordBatch> {
    let arrays = parallel::map(0..contents.shape()[1], |column| array_of(contents, rows.clone(), column));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema.clone(), arrays, &options).map_err(io::Error::other)
}

fn array_of(contents: &Contents, rows: std::ops::Range<usize>, column: usize) -> ArrayRef {
    fn numbers<T: ArrowPrimitiveType>(values: Buffer) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), None))
    }
    let (ty, cells) = (contents.type_of(column), rows.clone().map(|row| contents.get(row, column)));
    let values = match (contents, ty.storage().bytes()) {
        _ if ty == ValueType::Text => {
            return Arc::new(StringArray::from_iter_values(cells.map(|code| strings::text(code.bits() as u32))));
        }
        (Contents::Frame(frame), width) if !rows.is_empty() => {
            let all = Buffer::from(bytes::Bytes::from_owner(Lent(frame.columns[column].cells.storage.clone())));
            all.slice_with_length(rows.start * width, rows.len() * width)
        }
        (_, 1) => cells.map(|cell| cell.bits() as u8).collect(),
        (_, 4) => cells.map(|cell| cell.bits() as u32).collect(),
        _ => cells.map(Scalar::bits).collect(),
    };
    match ty.storage() {
        ScalarType::Si8 => numbers::<Int8Type>(values),
        ScalarType::Si32 => numbers::<Int32Type>(values),
        ScalarType::Si64 => numbers::<Int64Type>(values),
        ScalarType::Ui8 => numbers::<UInt8Type>(values),
        ScalarType::Ui32 => numbers::<UInt32Type>(values),
        ScalarType::Ui64 => numbers::<UInt64Type>(values),
        ScalarType::F32 => numbers::<Float32Type>(values),
        ScalarType::F64 => numbers::<Float64Type>(values),
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float32Array, Int64Array};

    use super::*;

    #[test]
    fn numbers_cross_to_and_from_arrow_without_a_copy_and_are_never_written() {
        let whole = Int64Array::from(vec![5, 6, 7, 8]).slice(1, 3);
        let columns: [(_, ArrayRef); 3] = [
            ("whole", Arc::new(whole.clone())),
            ("gaps", Arc::new(Float32Array::from(vec![Some(0.5), None, Some(2.0)]))),
            ("text", Arc::new(StringArray::from(vec!["a", "b", "a"]))),
        ];
        let mut frame = Frame::from_arrow(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        let address = whole.values().as_ptr().cast();
        assert_eq!(frame.columns[0].cells.storage.cells().bytes.as_ptr(), address);
        assert!(frame.columns[1].cells.get(1, 0).to_f64().is_nan());

        let batch = frame.to_arrow().unwrap();
        assert_eq!(batch.column(0).to_data().buffers()[0].as_ptr(), address);
        assert_eq!(batch.column(2).as_string::<i32>().value(2), "a");
        drop(batch);
        Arc::get_mut(&mut frame.columns[0].cells.storage).unwrap().bytes_mut()[0] = 1;
        assert_eq!((frame.columns[0].cells.get(0, 0), whole.value(0)), (Scalar::Si64(1), 6));
    }
}
