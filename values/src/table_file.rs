//! A table that stays in its file until a query needs some of it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ir::ColumnType;

use crate::{Column, Frame, Vector, memory};

pub type Schema = Vec<(Arc<str>, ColumnType)>;

/// What a format has to offer for that.
pub trait TableReader: Send + Sync {
    /// The rows that are best read together, from the first to the last.
    fn parts(&self) -> Vec<Range<usize>>;

    /// A lower and an upper bound on a column's values in each part. One that is not known is missing.
    fn bounds(&self, column: usize) -> Option<[Vector; 2]>;

    /// Of the columns at these positions, which ascend. An error names the file.
    fn read(&self, columns: &[usize], rows: Range<usize>) -> Result<Vec<Vector>, String>;
}

pub struct TableFile {
    pub reader: Box<dyn TableReader>,
    pub schema: Schema,
    pub rows: usize,
    /// The columns that have been read whole, by their positions.
    kept: Mutex<HashMap<usize, Vector>>,
}

/// What a query scans.
#[derive(Clone, Debug)]
pub enum BaseTable {
    Frame(Arc<Frame>),
    File(Arc<TableFile>),
}

impl std::fmt::Debug for TableFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableFile").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl TableFile {
    pub fn new(reader: Box<dyn TableReader>, schema: Schema, kept: HashMap<usize, Vector>) -> Self {
        Self { rows: reader.parts().last().map_or(0, |part| part.end), reader, schema, kept: kept.into() }
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<usize, Vector>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those of `columns` that are not in memory, in ascending order.
    pub fn unread(&self, columns: &[usize]) -> Vec<usize> {
        let kept = self.kept();
        (0..self.schema.len()).filter(|at| columns.contains(at) && !kept.contains_key(at)).collect()
    }

    /// Whether so many rows of these columns leave a query room to work.
    pub fn fits(&self, columns: &[usize], rows: usize) -> bool {
        const STRING_BYTES: usize = 32;
        const ROOM: usize = 3;
        let bytes = |at: &usize| {
            if self.schema[*at].1.is_coded() { STRING_BYTES } else { self.schema[*at].1.storage().bytes() }
        };
        memory::admit(rows, ROOM * self.unread(columns).iter().map(bytes).sum::<usize>()).is_ok()
    }

    /// Some stretches of rows, one after the other. If it `keeps` whole columns, later queries find them in memory.
    pub fn frame(
        &self,
        columns: &[usize],
        stretches: &[Range<usize>],
        keeps: bool,
    ) -> Result<Frame, Box<dyn std::error::Error>> {
        let (unread, mut parts) = (self.unread(columns), vec![Vec::new(); columns.len()]);
        for rows in stretches {
            crate::interrupt::check()?;
            let mut read: HashMap<_, _> =
                unread.iter().copied().zip(self.reader.read(&unread, rows.clone())?).collect();
            let mut kept = self.kept();
            if keeps && rows.len() == self.rows {
                kept.extend(read.clone());
            }
            for (parts, at) in parts.iter_mut().zip(columns) {
                parts.push(match read.remove(at) {
                    Some(vector) => vector,
                    None if rows.len() == self.rows => kept[at].clone(),
                    None => kept[at].cut(rows.clone())?,
                });
            }
        }
        let column = |(&at, parts): (&usize, Vec<Vector>)| {
            Vector::stacked(self.schema[at].1, &parts).map(|values| Column { label: self.schema[at].0.clone(), values })
        };
        let columns = columns.iter().zip(parts).map(column).collect::<Result<_, _>>()?;
        Ok(Frame { rows: stretches.iter().map(Range::len).sum(), columns })
    }

    pub fn whole_columns(&self, columns: &[usize]) -> Result<Frame, Box<dyn std::error::Error>> {
        self.frame(columns, std::slice::from_ref(&(0..self.rows)), true)
    }
}

impl BaseTable {
    pub fn schema(&self) -> Schema {
        match self {
            Self::Frame(frame) => frame.schema(),
            Self::File(file) => file.schema.clone(),
        }
    }

    pub fn to_frame(&self) -> Result<Arc<Frame>, Box<dyn std::error::Error>> {
        match self {
            Self::Frame(frame) => Ok(frame.clone()),
            Self::File(file) => Ok(file.whole_columns(&Vec::from_iter(0..file.schema.len()))?.into()),
        }
    }
}
