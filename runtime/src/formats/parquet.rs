//! Parquet files.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Problem;
use super::columnar::{self, decoding};
use super::contents::Contents;
use super::meta::Meta;
use crate::Memory;
use crate::parallel;
use crate::value::Frame;

const BATCH_ROWS: usize = 1 << 16;

/// Each row group is decoded in parallel, and so are its columns.
pub fn read(path: &Path, file: &File, meta: Option<&Meta>) -> Result<Frame, Problem> {
    let footer = decoding("Parquet", || ArrowReaderMetadata::load(file, ArrowReaderOptions::new()))?;
    let row_bytes = columnar::check_schema(footer.schema())?;
    let rows = footer.metadata().row_groups().iter().map(|group| group.num_rows() as usize);
    // A few bytes can encode any number of equal rows. This asks for their room without touching it.
    Memory::zeroed(rows.fold(0, usize::saturating_add).saturating_mul(row_bytes))?;
    let (width, length) = (footer.schema().fields().len(), file.metadata()?.len());
    let shares = |group| parallel::runs(width, width.div_ceil(parallel::threads())).map(move |share| (group, share));
    let decoded = parallel::try_map((0..footer.metadata().num_row_groups()).flat_map(shares), |(group, share)| {
        decoding("Parquet", || decode(path, length, &footer, group, share.clone())).map(|batches| (share, batches))
    })?;
    let mut columns = vec![Vec::new(); width];
    for (share, batches) in decoded {
        for batch in batches {
            columns[share.clone()].iter_mut().zip(batch.columns()).for_each(|(own, array)| own.push(array.clone()));
        }
    }
    columnar::to_frame(footer.schema(), columns, meta)
}

fn decode(
    path: &Path,
    length: u64,
    footer: &ArrowReaderMetadata,
    group: usize,
    columns: Range<usize>,
) -> Result<Vec<RecordBatch>, Box<dyn Error>> {
    let stated = footer.metadata().row_group(group);
    let mut ranges = columns.clone().map(|column| stated.column(column).byte_range());
    if ranges.any(|(start, bytes)| start.saturating_add(bytes) > length) {
        return Err("a column lies beyond the end of the file".into());
    }
    // Opened again, since the clones of a file share their position.
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, footer.clone())
        .with_row_groups(vec![group])
        .with_projection(ProjectionMask::roots(footer.parquet_schema(), columns))
        .with_batch_size(BATCH_ROWS)
        .build()?;
    let (mut batches, mut missing) = (Vec::new(), stated.num_rows());
    for batch in reader {
        let batch = batch?;
        missing -= batch.num_rows() as i64;
        batches.push(batch);
        if missing < 0 {
            break;
        }
    }
    if missing == 0 { Ok(batches) } else { Err("a row group has not as many rows as the footer says".into()) }
}

pub fn write(out: &mut (dyn Write + Send), contents: &Contents) -> io::Result<()> {
    let schema = columnar::schema_of(contents)?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties))?;
    for batch in columnar::batches(contents, &schema) {
        writer.write(&batch?)?;
    }
    Ok(writer.close().map(drop)?)
}
