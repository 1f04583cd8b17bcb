//! A Parquet file that stays open, for queries to read some columns of some row groups.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use ir::ColumnType;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use values::{TableFile, TableReader, Vector};

use super::{FORMAT, Reader};
use crate::columnar::{self, decoding};
use crate::contents::as_stated;
use crate::{FileError, Format, Problem, ReadOptions, Wanted};

struct Table {
    path: PathBuf,
    reader: Reader,
    modified: Option<SystemTime>,
    /// Each with its position in the file, and the type that a `.meta` file states.
    columns: Vec<(usize, Option<ColumnType>)>,
    /// With the statistics, unless they cannot be read.
    footer: OnceLock<Option<ParquetMetaData>>,
}

/// The table that [`crate::read_frame`] would give, with its warnings. `None` if it can only be read whole, or not at all.
pub fn open_table(path: &Path) -> Option<(TableFile, Vec<FileError>)> {
    Format::of(path).ok().filter(|format| *format == Format::Parquet && path.is_file())?;
    let opened = crate::read(path, &ReadOptions::default(), &mut Wanted::Nothing, |format, file, request| {
        let (modified, reader) = (file.metadata()?.modified().ok(), Reader::new(file.try_clone()?)?);
        let mut schema = crate::frame_in(format, file, request)?.schema();
        let stated = |(&at, (_, ty)): (&usize, &(_, ColumnType))| (at, request.meta.map(|_| *ty));
        let columns = request.positions.iter().zip(&schema).map(stated).collect();
        let (table, mut kept) =
            (Table { path: path.into(), reader, modified, columns, footer: OnceLock::new() }, HashMap::new());
        // The type of bytes and of INT96 is known only once they have been read.
        for (at, &(position, _)) in table.columns.iter().enumerate() {
            if table.reader.is_whole(position) && !matches!(schema[at].1, ColumnType::Opaque(_)) {
                let vector = table.vectors(&[at], table.reader.rows.clone())?.remove(0);
                schema[at].1 = vector.ty;
                kept.insert(at, vector);
            }
        }
        Ok(TableFile::new(Box::new(table), schema, kept))
    });
    opened.ok()
}

impl Table {
    fn vectors(&self, columns: &[usize], rows: Range<usize>) -> Result<Vec<Vector>, Problem> {
        let now = self.reader.start.file.metadata()?;
        if !columns.is_empty() && (now.len(), now.modified().ok()) != (self.reader.start.length, self.modified) {
            return Err(Problem::new("it was overwritten after its view was registered"));
        }
        let positions = Vec::from_iter(columns.iter().map(|&at| self.columns[at].0));
        let typed = |(vector, &at): (Vector, &usize)| {
            let (position, stated) = self.columns[at];
            let refusal =
                |why| Problem::new(format!("in the column `{:.60}`, {why}", self.reader.field(position).name()));
            stated.map_or(Ok(vector.clone()), |ty| as_stated(&vector, ty).map_err(refusal))
        };
        Reader { rows, ..self.reader.clone() }.columns(&positions)?.into_iter().zip(columns).map(typed).collect()
    }
}

impl TableReader for Table {
    fn parts(&self) -> Vec<Range<usize>> {
        self.reader.row_groups().collect()
    }

    fn bounds(&self, column: usize) -> Option<[Vector; 2]> {
        let parse = || decoding(FORMAT, || ParquetMetaDataReader::new().parse_and_finish(&self.reader.start)).ok();
        let (position, plain) =
            (Some(self.columns[column].0).filter(|&at| !self.reader.is_whole(at))?, &self.reader.plain_footer);
        let (field, groups) =
            (&plain.schema().fields()[position], self.footer.get_or_init(parse).as_ref()?.row_groups());
        plain
            .schema()
            .fields()
            .iter()
            .all(|other| other.name() != field.name() || std::ptr::eq(other, field))
            .then_some(())?;
        let converter = StatisticsConverter::try_new(field.name(), plain.schema(), plain.parquet_schema()).ok()?;
        let leaf = converter.parquet_column_index()?;
        // The old fields compare all types as signed bytes or numbers.
        let is_old = groups
            .iter()
            .filter_map(|group| group.column(leaf).statistics())
            .any(|it| it.is_min_max_deprecated() && it.min_bytes_opt().is_some());
        let ends = decoding(FORMAT, || {
            converter.row_group_mins(groups).and_then(|least| Ok([least, converter.row_group_maxes(groups)?]))
        });
        let [least, greatest] = ends.ok().filter(|_| !is_old)?.map(|array| columnar::column(field, &[array]).ok());
        Some([least?, greatest?])
    }

    fn read(&self, columns: &[usize], rows: Range<usize>) -> Result<Vec<Vector>, String> {
        self.vectors(columns, rows).map_err(|problem| problem.in_file(&self.path).to_string())
    }
}
