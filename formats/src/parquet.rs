//! Parquet files.

pub mod folder;
mod table;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, TimestampNanosecondType};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ir::ColumnType;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetStatisticsPolicy};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use values::{Frame, Vector, parallel};

use super::columnar::decoding;
use super::contents::Contents;
use super::{Problem, Request, columnar};

pub use table::open_table;

const FORMAT: &str = "Parquet";
const BATCH_ROWS: usize = 1 << 16;
/// Starting to decode takes time for every column of the file, so those of a wide one are decoded in this many shares.
const MOST_SHARES: usize = 64;

/// A place in a file that many threads read at once.
#[derive(Clone)]
struct Cursor {
    file: Arc<File>,
    position: u64,
    length: u64,
}

#[derive(Clone)]
struct Reader {
    start: Cursor,
    /// With strings as dictionaries where the file has them so, and INT96 in microseconds.
    footer: ArrowReaderMetadata,
    /// With INT96 in nanoseconds.
    plain_footer: ArrowReaderMetadata,
    /// Those that are read.
    rows: std::ops::Range<usize>,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl Length for Cursor {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Cursor {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a column lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

pub fn read(file: File, request: &mut Request) -> Result<Frame, Problem> {
    let mut reader = Reader::new(file)?;
    let schema = reader.plain_footer.schema().clone();
    if request.is_for_share() && (schema.fields().is_empty() || columnar::has_named_range(&schema, reader.rows.len())?)
    {
        request.needs_all()?;
    }
    reader.rows = request.rows_among(reader.rows.len());
    columnar::to_frame(&schema, reader.rows.len(), request, |positions| reader.columns(positions))
}

/// Without what some writers get wrong and nothing here needs: statistics, and the file's own count of rows.
fn footer_of(file: &Cursor) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = ArrowReaderMetadata::load(file, options.clone())?;
    let (stated, groups) = (footer.metadata().file_metadata(), footer.metadata().row_groups());
    let rows = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    if rows == stated.num_rows() {
        return Ok(footer);
    }
    let (pairs, schema) = (stated.key_value_metadata().cloned(), stated.schema_descr_ptr());
    let counted = FileMetaData::new(stated.version(), rows, None, pairs, schema, None);
    ArrowReaderMetadata::try_new(ParquetMetaData::new(counted, groups.to_vec()).into(), options)
}

/// Seconds are stored as milliseconds, and the crate then ignores the zone that the writer has noted.
fn with_zones(footer: ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let noted = || {
        let pairs = footer.metadata().file_metadata().key_value_metadata()?;
        let text = pairs.iter().find(|pair| pair.key == parquet::arrow::ARROW_SCHEMA_META_KEY)?.value.as_ref()?;
        arrow_ipc::convert::try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?).ok()
    };
    let (Some(noted), mut fields) = (noted(), footer.schema().fields().to_vec()) else { return Ok(footer) };
    for (field, noted) in fields.iter_mut().zip(noted.fields()) {
        if let (&DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, zone @ Some(_))) =
            (field.data_type(), noted.data_type())
        {
            *field = (**field).clone().with_data_type(DataType::Timestamp(unit, zone.clone())).into();
        }
    }
    with_fields(&footer, fields)
}

fn with_hints(footer: &ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let (schema, groups) = (footer.parquet_schema(), footer.metadata().row_groups());
    let mut fields = footer.schema().fields().to_vec();
    for leaf in 0..schema.num_columns() {
        let field = &mut fields[schema.get_column_root_idx(leaf)];
        // Plain strings would take four bytes each for their lengths alone.
        let is_dictionary = groups.iter().all(|group| group.column(leaf).uncompressed_size() / 4 < group.num_rows());
        let hint = match field.data_type() {
            DataType::Timestamp(_, zone) if schema.column(leaf).physical_type() == Type::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View if is_dictionary => {
                DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
            }
            // They are stored in 64 bits, and would be widened only to be narrowed again.
            &DataType::Decimal128(precision @ ..=18, scale) if schema.column(leaf).physical_type() == Type::INT64 => {
                DataType::Decimal64(precision, scale)
            }
            // The crate cannot keep the dictionaries of all types.
            DataType::Dictionary(_, values) if !values.is_string() => (**values).clone(),
            _ => continue,
        };
        *field = (**field).clone().with_data_type(hint).into();
    }
    with_fields(footer, fields)
}

fn with_fields(footer: &ArrowReaderMetadata, fields: Vec<FieldRef>) -> Result<ArrowReaderMetadata, ParquetError> {
    if fields[..] == footer.schema().fields()[..] {
        return Ok(footer.clone());
    }
    ArrowReaderMetadata::try_new(
        footer.metadata().clone(),
        ArrowReaderOptions::new()
            .with_schema(Schema::new_with_metadata(fields, footer.schema().metadata().clone()).into()),
    )
}

impl Reader {
    fn new(file: File) -> Result<Self, Problem> {
        let start = Cursor { length: file.metadata()?.len(), file: file.into(), position: 0 };
        let plain_footer = decoding(FORMAT, || with_zones(footer_of(&start)?))?;
        let mut reader =
            Self { start, footer: decoding(FORMAT, || with_hints(&plain_footer))?, plain_footer, rows: 0..0 };
        reader.rows.end = reader.row_groups().last().map_or(0, |rows| rows.end);
        Ok(reader)
    }

    fn row_groups(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.footer.metadata().row_groups().iter().scan(0_usize, |next, group| {
            Some(std::mem::replace(next, next.saturating_add(group.num_rows() as usize))..*next)
        })
    }

    /// At ascending positions. The row groups of a column are decoded in parallel, and so are the columns.
    fn columns(&self, positions: &[usize]) -> Result<Vec<Vector>, Problem> {
        // A few bytes can encode any number of equal rows.
        let row_bytes: usize =
            positions.iter().map(|&at| columnar::column_type(self.field(at)).storage().bytes()).sum();
        values::memory::admit(self.rows.len(), row_bytes)?;
        let (whole, parted): (Vec<_>, Vec<_>) = positions.iter().partition(|&&at| self.is_whole(at));
        let shares = parted.chunks(parted.len().div_ceil(MOST_SHARES).max(1));
        let parted = parallel::try_map(shares, |share| self.parted(share))?.into_iter().flatten().zip(parted);
        let mut all =
            Vec::from_iter(parallel::try_map(&whole, |&at| self.whole(at))?.into_iter().zip(whole).chain(parted));
        all.sort_by_key(|(_, position)| *position);
        Ok(all.into_iter().map(|(values, _)| values).collect())
    }

    /// Whether its type depends on all its values.
    fn is_whole(&self, position: usize) -> bool {
        self.is_int96(position) || columnar::is_whole(self.field(position))
    }

    fn field(&self, position: usize) -> &FieldRef {
        &self.footer.schema().fields()[position]
    }

    fn is_int96(&self, position: usize) -> bool {
        let column = &self.footer.parquet_schema().root_schema().get_fields()[position];
        column.is_primitive()
            && column.get_physical_type() == Type::INT96
            && !self.field(position).data_type().is_nested()
    }

    /// What `convert` makes of each batch of each of the columns, whose positions ascend.
    fn decode<T: Send>(
        &self,
        footer: &ArrowReaderMetadata,
        positions: &[usize],
        convert: impl Fn(usize, &ArrayRef) -> Result<T, String> + Sync,
    ) -> Result<Vec<Vec<T>>, Problem> {
        let of_group = |group: usize, first: usize| -> Result<Vec<Vec<T>>, Box<dyn Error>> {
            let count = footer.metadata().row_group(group).num_rows() as usize;
            let [from, to] = [self.rows.start, self.rows.end].map(|row| row.saturating_sub(first).min(count));
            if from == to && count > 0 {
                return Ok(Vec::new());
            }
            let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.start.clone(), footer.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::roots(footer.parquet_schema(), positions.iter().copied()))
                .with_batch_size(BATCH_ROWS);
            if to - from < count {
                reader = reader.with_offset(from).with_limit(to - from);
            }
            let (mut batches, mut missing) = (Vec::new(), (to - from) as i64);
            for batch in reader.build()? {
                let batch = batch?;
                missing -= batch.num_rows() as i64;
                batches.push(
                    positions
                        .iter()
                        .zip(batch.columns())
                        .map(|(&at, array)| convert(at, array))
                        .collect::<Result<_, _>>()?,
                );
                if missing < 0 {
                    break;
                }
            }
            if missing == 0 { Ok(batches) } else { Err("a row group has not as many rows as the footer says".into()) }
        };
        let wanted =
            self.row_groups().enumerate().filter(|(_, own)| own.end >= self.rows.start && own.start <= self.rows.end);
        let groups = parallel::try_map(wanted, |(group, rows)| decoding(FORMAT, || of_group(group, rows.start)))?;
        let mut columns = Vec::from_iter(positions.iter().map(|_| Vec::new()));
        for batch in groups.into_iter().flatten() {
            columns.iter_mut().zip(batch).for_each(|(column, part)| column.push(part));
        }
        Ok(columns)
    }

    /// Each batch is converted at once, so that Arrow's form of a column is never whole in memory.
    fn parted(&self, positions: &[usize]) -> Result<Vec<Vector>, Problem> {
        let convert = |at, array: &ArrayRef| {
            columnar::column(self.field(at), std::slice::from_ref(array)).map_err(|why| why.cause)
        };
        let stacked =
            |(parts, &at): (Vec<Vector>, &usize)| Ok(Vector::stacked(columnar::column_type(self.field(at)), &parts)?);
        self.decode(&self.footer, positions, convert)?.into_iter().zip(positions).map(stacked).collect()
    }

    fn whole(&self, position: usize) -> Result<Vector, Problem> {
        let arrays =
            |footer| Ok::<_, Problem>(self.decode(footer, &[position], |_, array| Ok(array.clone()))?.remove(0));
        let field = self.field(position);
        match (arrays(&self.footer), columnar::column_type(field)) {
            (Err(problem), ColumnType::Opaque(kind)) => columnar::unreadable(field, kind, self.rows.len(), problem),
            (Ok(coarse), _) if self.is_int96(position) => {
                let (fine, fine_field) = (arrays(&self.plain_footer)?, &self.plain_footer.schema().fields()[position]);
                if needs_nanoseconds(&coarse, &fine, field)? {
                    columnar::column(fine_field, &fine)
                } else {
                    columnar::column(field, &coarse)
                }
            }
            (parts, _) => columnar::column(field, &parts?),
        }
    }
}

/// INT96 has nanoseconds and a range of millions of years, and 64 bits hold only one of the two.
fn needs_nanoseconds(coarse: &[ArrayRef], fine: &[ArrayRef], field: &FieldRef) -> Result<bool, Problem> {
    let (mut is_fine, mut is_far) = (false, false);
    for (coarse, fine) in coarse.iter().zip(fine) {
        let Some(fine) = fine.as_primitive_opt::<TimestampNanosecondType>() else { return Ok(false) };
        for (coarse, fine) in
            coarse.as_primitive::<TimestampMicrosecondType>().iter().zip(fine).filter_map(|(a, b)| a.zip(b))
        {
            is_fine |= coarse.wrapping_mul(1000) != fine;
            is_far |= coarse.abs_diff(fine / 1000) > 1;
        }
    }
    if is_fine && is_far {
        let cause = "has both nanoseconds and times outside the years 1678 to 2261, which no timestamp holds; `columns` can leave it out";
        return Err(Problem::new(format!("the column `{:.60}` {cause}", field.name())));
    }
    Ok(is_fine)
}

/// Parquet has no times in seconds.
fn without_seconds(mut contents: Contents) -> io::Result<Contents> {
    for column in if let Contents::Frame(frame) = &mut contents { &mut frame.columns[..] } else { &mut [] } {
        let ty = match column.values.ty {
            ColumnType::Timestamp(ir::TimeUnit::Second, zone) => ColumnType::Timestamp(ir::TimeUnit::Millisecond, zone),
            ColumnType::Time(ir::TimeUnit::Second) => ColumnType::Time(ir::TimeUnit::Millisecond),
            _ => continue,
        };
        column.values = column.values.exactly(ty).map_err(|why| io::Error::other(column.about(why)))?;
    }
    Ok(contents)
}

pub fn write(out: &mut (dyn Write + Send), contents: &Contents) -> io::Result<()> {
    let blocks = contents.blocks().map(|block| without_seconds(block?));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let open = |schema: &SchemaRef| Ok(ArrowWriter::try_new(out, schema.clone(), Some(properties))?);
    let writer = columnar::write(blocks, open, |writer, batch| Ok(writer.write(batch)?))?;
    Ok(writer.close().map(drop)?)
}
