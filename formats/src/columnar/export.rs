//! Columns as Arrow's arrays.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::GenericStringBuilder;
use arrow_array::types::Decimal128Type;
use arrow_array::{
    ArrayRef, BooleanArray, OffsetSizeTrait, PrimitiveArray, RecordBatch, RecordBatchOptions, UInt32Array, make_array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use ir::{ColumnType, TimeUnit};
use mdh::ScalarType;
use values::{Array, Dictionary, Vector, parallel};

use super::UNITS;
use crate::contents::Contents;
use crate::schema::check_frame_width;

const BATCH_CELLS: usize = 1 << 20;

/// Lends an array's bytes to Arrow. Nothing writes to an array that is shared.
struct Lent(Arc<Array>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.cells().bytes
    }
}

pub fn schema_of(contents: &Contents) -> io::Result<SchemaRef> {
    let [rows, columns] = contents.shape();
    check_frame_width(columns).map_err(|problem| io::Error::other(problem.cause))?;
    if let Some(column) = (0..columns).find(|&it| contents.type_of(it) == ColumnType::Number(ScalarType::Bf16)) {
        let label = contents.label(column);
        return Err(io::Error::other(format!("Arrow and Parquet have no bf16: convert `{label}` with `as.f32`")));
    }
    let field = |column| {
        let (label, dictionary) = (contents.label(column), contents.dictionary(column));
        if let Dictionary::Opaque(opaque) = &dictionary {
            let ty = opaque.values.as_ref().map_or(opaque.field.data_type(), |values| values.data_type());
            return Field::new(&*label, ty.clone(), true).with_metadata(opaque.field.metadata().clone());
        }
        let length = |row| dictionary.strings().get(contents.cell(row, column).bits() as u32).len();
        let is_large =
            contents.type_of(column) == ColumnType::Text && (0..rows).map(length).sum::<usize>() > i32::MAX as usize;
        Field::new(&*label, if is_large { DataType::LargeUtf8 } else { data_type(contents.type_of(column)) }, true)
    };
    Ok(Schema::new((0..columns).map(field).collect::<Vec<_>>()).into())
}

fn data_type(ty: ColumnType) -> DataType {
    match ty {
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Text => DataType::Utf8,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        ColumnType::Date => DataType::Date32,
        ColumnType::Time(unit) if unit <= TimeUnit::Millisecond => DataType::Time32(UNITS[unit as usize]),
        ColumnType::Time(unit) => DataType::Time64(UNITS[unit as usize]),
        ColumnType::Timestamp(unit, zone) => {
            DataType::Timestamp(UNITS[unit as usize], zone.map(|zone| zone.as_str().into()))
        }
        ColumnType::Duration(unit) => DataType::Duration(UNITS[unit as usize]),
        // Only a column that has no value at all lacks Arrow's own type.
        ColumnType::Opaque(_) => DataType::Null,
        ColumnType::Size | ColumnType::Number(_) => match ty.storage() {
            ScalarType::Si8 => DataType::Int8,
            ScalarType::Si16 => DataType::Int16,
            ScalarType::Si32 => DataType::Int32,
            ScalarType::Si64 => DataType::Int64,
            ScalarType::Ui8 => DataType::UInt8,
            ScalarType::Ui16 => DataType::UInt16,
            ScalarType::Ui32 => DataType::UInt32,
            ScalarType::Ui64 => DataType::UInt64,
            ScalarType::F16 => DataType::Float16,
            ScalarType::Bf16 => unreachable!("Arrow has no such type, so it is refused"),
            ScalarType::F32 => DataType::Float32,
            ScalarType::F64 => DataType::Float64,
        },
    }
}

/// Gives the writer that `open` makes for the schema, once all rows have been appended. Only one batch exists at a time.
pub fn write<W>(
    mut blocks: impl Iterator<Item = io::Result<Contents>>,
    open: impl FnOnce(&SchemaRef) -> io::Result<W>,
    append: impl Fn(&mut W, &RecordBatch) -> io::Result<()>,
) -> io::Result<W> {
    let first = blocks.next().expect("there is a block")?;
    let schema = schema_of(&first)?;
    let mut writer = open(&schema)?;
    for block in [Ok(first)].into_iter().chain(blocks) {
        let block = block?;
        let [rows, columns] = block.shape();
        for rows in parallel::runs(if columns == 0 { 0 } else { rows }, (BATCH_CELLS / columns.max(1)).max(64)) {
            append(&mut writer, &batch_of(&block, &schema, rows)?)?;
        }
    }
    Ok(writer)
}

pub fn batch_of(contents: &Contents, schema: &SchemaRef, rows: Range<usize>) -> io::Result<RecordBatch> {
    let arrays = parallel::try_map(schema.fields().iter().enumerate(), |(column, field)| {
        let array = match contents {
            Contents::Frame(frame) => array_of(&frame.columns[column].values, rows.clone(), field.data_type()),
            Contents::Matrix(_) => array_of(
                &contents.part(column, rows.clone()).map_err(io::Error::other)?,
                0..rows.len(),
                field.data_type(),
            ),
        };
        array.map_err(|why| io::Error::other(format!("in the column `{:.60}`, {why}", field.name())))
    })?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema.clone(), arrays, &options).map_err(io::Error::other)
}

/// It shares the cells where Arrow stores them in the same way.
fn array_of(
    values: &Vector,
    rows: Range<usize>,
    ty: &DataType,
) -> Result<ArrayRef, Box<dyn std::error::Error + Send + Sync>> {
    let bits = |bytes: &[u8], set: u8| BooleanBuffer::collect_bool(rows.len(), |row| bytes[rows.start + row] == set);
    let nulls = values.null_flags().map(|flags| NullBuffer::new(bits(flags, 0))).filter(|nulls| nulls.null_count() > 0);
    if let Dictionary::Opaque(opaque) = values.dictionary() {
        let codes = UInt32Array::new(values.slice::<u32>()[rows].to_vec().into(), nulls);
        return Ok(arrow_select::take::take(opaque.values.as_ref().map_err(Clone::clone)?, &codes, None)?);
    }
    let cells = match ty {
        _ if rows.is_empty() || ty.is_null() => return Ok(arrow_array::new_null_array(ty, rows.len())),
        DataType::Utf8 => return Ok(strings::<i32>(values, rows)),
        DataType::LargeUtf8 => return Ok(strings::<i64>(values, rows)),
        DataType::Boolean => return Ok(Arc::new(BooleanArray::new(bits(values.slice(), 1), nulls))),
        DataType::Decimal128(..) => {
            let digits = rows.map(|row| values.datum(row).exact(values.ty).map_or(0, |number| number.digits));
            return Ok(Arc::new(
                PrimitiveArray::<Decimal128Type>::new(digits.collect(), nulls).with_data_type(ty.clone()),
            ));
        }
        DataType::Time32(_) => values.slice::<i64>()[rows.clone()].iter().map(|&time| time as i32).collect(),
        _ => {
            let (all, width) = (bytes::Bytes::from_owner(Lent(values.cells.clone())), values.cells.ty().bytes());
            Buffer::from(all).slice_with_length(rows.start * width, rows.len() * width)
        }
    };
    Ok(make_array(ArrayData::builder(ty.clone()).len(rows.len()).add_buffer(cells).nulls(nulls).build()?))
}

fn strings<Offset: OffsetSizeTrait>(values: &Vector, rows: Range<usize>) -> ArrayRef {
    let (mut builder, codes) = (GenericStringBuilder::<Offset>::with_capacity(rows.len(), 0), values.slice::<u32>());
    builder.extend(rows.map(|row| (!values.is_missing(row)).then(|| values.cells.strings().get(codes[row]))));
    Arc::new(builder.finish())
}
