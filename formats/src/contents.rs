//! What a file holds, and how that becomes the matrix or the frame that a script asks for.

use std::cmp::Ordering;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use ir::{ColumnType, ValueType};
use mdh::{Scalar, ScalarType};
use relational::Datum;
use serde_json::json;
use values::{Array, Column, Dictionary, Frame, Matrix, OutOfMemory, Vector, parallel};

use super::meta::Meta;
use super::{Columns, Problem, ReadOptions, sparse};
use crate::schema::{check_frame_width, common_type, default_label, unique_labels};

#[derive(Clone, Debug)]
pub enum Contents {
    Matrix(Matrix),
    Frame(Frame),
}

impl Contents {
    pub(crate) fn shape(&self) -> [usize; 2] {
        match self {
            Self::Matrix(matrix) => matrix.ty.shape,
            Self::Frame(frame) => [frame.rows, frame.columns.len()],
        }
    }

    pub(crate) fn is_spread(&self) -> bool {
        match self {
            Self::Matrix(matrix) => matrix.storage.is_spread(),
            Self::Frame(frame) => frame.columns.iter().flat_map(|it| it.values.arrays()).any(|array| array.is_spread()),
        }
    }

    pub(crate) fn fetch(&self) -> Result<(), Problem> {
        let fetched = match self {
            Self::Matrix(matrix) => matrix.storage.fetch().map(drop),
            Self::Frame(frame) => frame.columns.iter().try_for_each(|column| column.values.fetch()),
        };
        fetched.map_err(|why| Problem::new(why.to_string()))
    }

    /// Its rows on the host, in at least one block. Those on other ranks come a few at a time.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = io::Result<Self>> {
        const BLOCK_CELLS: usize = 1 << 21;
        let ([rows, columns], is_spread) = (self.shape(), self.is_spread());
        let cut = |rows: Range<usize>| match self {
            Self::Matrix(matrix) => matrix.cut(rows).map(Self::Matrix),
            Self::Frame(frame) => {
                let columns = frame.columns.iter().map(|it| it.values.cut(rows.clone()).map(|own| it.with_values(own)));
                Ok(Self::Frame(Frame { rows: rows.len(), columns: columns.collect::<Result<_, _>>()? }))
            }
        };
        let runs = parallel::runs(if is_spread { rows } else { 0 }, BLOCK_CELLS / columns.max(1));
        runs.map(move |rows| cut(rows).map_err(io::Error::other)).chain((!is_spread).then(|| Ok(self.clone())))
    }

    /// Files know no sizes.
    pub(crate) fn type_of(&self, column: usize) -> ColumnType {
        match self {
            Self::Matrix(matrix) => stored_type(matrix.ty.element).into(),
            Self::Frame(frame) if frame.columns[column].values.ty == ColumnType::Size => ColumnType::SI64,
            Self::Frame(frame) => frame.columns[column].values.ty,
        }
    }

    pub(crate) fn label(&self, column: usize) -> Arc<str> {
        match self {
            Self::Matrix(_) => default_label(column),
            Self::Frame(frame) => frame.columns[column].label.clone(),
        }
    }

    /// As it is stored.
    pub(crate) fn cell(&self, row: usize, column: usize) -> Scalar {
        match self {
            Self::Matrix(matrix) => matrix.get(row, column),
            Self::Frame(frame) => frame.columns[column].values.cells.cells().get(row),
        }
    }

    pub(crate) fn datum(&self, row: usize, column: usize) -> Datum {
        match (self, self.cell(row, column)) {
            (Self::Frame(frame), _) => frame.columns[column].values.datum(row),
            (Self::Matrix(matrix), code) if matrix.ty.element == ValueType::Text => {
                Datum::Text(matrix.storage.strings().get(code.bits() as u32).into())
            }
            (_, number) => Datum::Number(number),
        }
    }

    pub(crate) fn dictionary(&self, column: usize) -> Dictionary {
        match self {
            Self::Matrix(matrix) => matrix.storage.dictionary.clone().unwrap_or_default(),
            Self::Frame(frame) => frame.columns[column].values.dictionary(),
        }
    }

    /// A copy of some rows of a matrix's column.
    pub(crate) fn part(&self, column: usize, rows: Range<usize>) -> Result<Vector, OutOfMemory> {
        let ty = self.type_of(column);
        let mut cells = Array::zeroed(ty.storage(), vec![rows.len(), 1])?;
        let bytes = cells.bytes_mut();
        rows.enumerate().for_each(|(at, row)| store(bytes, ty.storage(), at, self.cell(row, column).bits()));
        cells.dictionary = ty.is_coded().then(|| self.dictionary(column));
        Ok(Vector { ty, cells: cells.into(), nulls: None })
    }

    pub(crate) fn has_missing_strings(&self) -> bool {
        let has_one = |column: &Column| column.values.ty == ColumnType::Text && column.values.has_missing();
        matches!(self, Self::Frame(frame) if frame.columns.iter().any(has_one))
    }

    /// With the types and the layout that reading gives.
    pub(crate) fn as_stored(&self, stays_sparse: bool) -> Result<Self, Problem> {
        Ok(match self {
            Self::Matrix(matrix) if stays_sparse && matrix.pattern.is_some() => Self::Matrix(sparse::by_rows(matrix)?),
            Self::Matrix(matrix) => {
                Self::Matrix(Matrix::dense(stored_type(matrix.ty.element), matrix.ty.shape, matrix.to_array()?))
            }
            Self::Frame(frame) => {
                let column = |(at, own): (usize, &Column)| {
                    (own.label.clone(), Vector { ty: self.type_of(at), ..own.values.clone() })
                };
                Self::Frame(frame_of(frame.rows, frame.columns.iter().enumerate().map(column).collect())?)
            }
        })
    }

    /// `meta` has this shape, and the `options` choose among these columns.
    pub(crate) fn into_matrix(self, meta: Option<&Meta>, options: &ReadOptions) -> Result<Matrix, Problem> {
        let stated = match (&self, &options.types[..]) {
            (Self::Matrix(matrix), []) => Some(meta.map_or(Ok(matrix.ty.element), Meta::matrix_type)?),
            (Self::Matrix(_), &[(None, ty)]) => Some(common_type([ty].into_iter())?),
            _ => None,
        };
        if let (Self::Matrix(matrix), Some(element), Columns::All) = (&self, stated, &options.columns) {
            let values = Vector::of(matrix);
            let cells = if options.types.is_empty() {
                as_stated(&values, element.into())
            } else {
                values.exactly(element.into())
            };
            return Ok(Matrix {
                ty: ir::MatrixType { element, ..matrix.ty },
                storage: cells.map_err(Problem::new)?.cells,
                ..matrix.clone()
            });
        }
        let frame = self.into_frame(meta, options)?;
        frame.columns.iter().try_for_each(|column| column.cell_type().map(drop)).map_err(Problem::new)?;
        let mut element = common_type(frame.columns.iter().map(|column| column.values.ty))?;
        if let (Some(meta), true) = (meta, frame.columns.is_empty()) {
            element = meta.matrix_type()?;
        } else if element != ValueType::Text
            && meta.is_none()
            && options.types.is_empty()
            && frame.columns.iter().any(|column| column.values.first_missing().is_some())
        {
            element = element.floating();
        }
        let converted = |column: &Column| {
            let values =
                column.values.check_not_rounded(element.storage()).and_then(|()| column.values.exactly(element.into()));
            values
                .map(|values| column.with_values(values))
                .map_err(|why| Problem::new(column.about(why + "; use readFrame, or `types`")))
        };
        Matrix::of_columns(element, frame.rows, &parallel::try_map(&frame.columns, converted)?)
            .map_err(|why| Problem::new(why.to_string()))
    }

    /// `meta` has this shape, and the `options` choose among these columns.
    pub(crate) fn into_frame(self, meta: Option<&Meta>, options: &ReadOptions) -> Result<Frame, Problem> {
        let frame = self.into_columns()?;
        let label = |(position, column): (usize, &Column)| match meta.and_then(|meta| meta.label(position)) {
            stated if column.label == default_label(position) => Ok(stated.unwrap_or_default().into()),
            Some(stated) if stated != &*column.label => Err(Problem::new(format!(
                "its column `{:.60}` is `{stated:.60}` in its .meta file; {STALE}",
                column.label
            ))),
            _ => Ok(column.label.clone()),
        };
        let chosen = options.chosen(&frame.columns.iter().enumerate().map(label).collect::<Result<Vec<_>, _>>()?)?;
        let types = options.types_of(&Vec::from_iter(chosen.iter().map(|(_, label)| label.clone())))?;
        let columns = parallel::try_map(chosen.into_iter().zip(types), |((position, label), ty)| {
            let own = &frame.columns[position];
            let values = match (ty, meta) {
                (Some(ty), _) => own.values.exactly(ty),
                (None, Some(meta)) => as_stated(&own.values, meta.type_of(position)),
                (None, None) => Ok(own.values.clone()),
            };
            values.map(|values| Column { label, values }).map_err(|why| Problem::new(own.about(why)))
        })?;
        Frame::new(frame.rows, columns).map_err(Problem::new)
    }

    fn into_columns(self) -> Result<Frame, Problem> {
        let [rows, columns] = self.shape();
        match self {
            Self::Frame(frame) => Ok(frame),
            Self::Matrix(Matrix { pattern: Some(_), .. }) => {
                Err(Problem::new("it holds a sparse matrix, which has no columns to choose or label; use readMatrix"))
            }
            Self::Matrix(_) => {
                check_frame_width(columns)?;
                frame_of(
                    rows,
                    parallel::try_map(0..columns, |column| {
                        self.part(column, 0..rows).map(|values| (default_label(column), values))
                    })?,
                )
            }
        }
    }
}

/// A file that describes itself may have been written again since its `.meta` file was.
pub const STALE: &str = "delete the .meta file if it is out of date";

/// In the type that a `.meta` file states, unless that would change a value.
pub(crate) fn as_stated(values: &Vector, ty: ColumnType) -> Result<Vector, String> {
    let (own, refusal) = (values.ty, |why| format!("{why}, but the .meta file says {ty}; {STALE}"));
    if own == ty {
        return Ok(values.clone());
    } else if own.is_numeric() != ty.is_numeric() {
        return Err(refusal(format!("there are {}", own.plural())));
    }
    let converted = values.exactly(ty).map_err(refusal)?;
    values.check_not_rounded(ty.storage()).map_err(refusal)?;
    let number = |vector: &Vector, row: usize| vector.cells.cells().get(row).to_f64();
    let differs = |&row: &usize| number(values, row).partial_cmp(&number(&converted, row)).is_some_and(Ordering::is_ne);
    match (0..values.rows()).filter(|_| own.is_float() && ty.is_float()).find(differs) {
        Some(row) => Err(refusal(format!("{} would be rounded", values.datum(row).spelt(own)))),
        None => Ok(converted),
    }
}

fn stored_type(ty: ValueType) -> ValueType {
    if matches!(ty, ValueType::Text | ValueType::Bool) { ty } else { ValueType::Number(ty.storage()) }
}

pub fn frame_of(rows: usize, columns: Vec<(Arc<str>, Vector)>) -> Result<Frame, Problem> {
    let (labels, vectors): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let columns = unique_labels(&labels).into_iter().zip(vectors).map(|(label, values)| Column { label, values });
    Frame::new(rows, columns.collect()).map_err(Problem::new)
}

/// Stores the low bytes of `bits` as the cell `index`.
#[inline(always)]
pub fn store(cells: &mut [u8], ty: ScalarType, index: usize, bits: u64) {
    mdh::with_width!(ty, N => cells.as_chunks_mut::<N>().0[index].copy_from_slice(&bits.to_le_bytes()[..N]));
}

/// All cells, row by row.
pub fn write_cells(out: &mut dyn Write, matrix: &Matrix) -> io::Result<()> {
    let ([rows, columns], width) = (matrix.ty.shape, matrix.ty.element.storage().bytes());
    if matrix.has_plain_rows() {
        return Contents::Matrix(matrix.clone()).blocks().try_for_each(|block| match block? {
            Contents::Matrix(block) => out.write_all(block.storage.cells().bytes),
            Contents::Frame(_) => unreachable!("the blocks of a matrix are matrices"),
        });
    }
    (0..rows * columns)
        .try_for_each(|cell| out.write_all(&matrix.get(cell / columns, cell % columns).bits().to_le_bytes()[..width]))
}

pub fn describe(contents: &Contents) -> serde_json::Value {
    let [rows, columns] = contents.shape();
    let mut json = json!({ "numCols": columns, "numRows": rows });
    match contents {
        Contents::Matrix(matrix) => {
            if let Some(entries) = matrix.ty.entries {
                json["numNonZeros"] = entries.into();
            }
            json["valueType"] = contents.type_of(0).to_string().into();
        }
        Contents::Frame(frame) => {
            let column = |at| json!({ "label": &*contents.label(at), "valueType": contents.type_of(at).to_string() });
            json["schema"] = (0..frame.columns.len()).map(column).collect();
            if contents.has_missing_strings() {
                json["missingStrings"] = true.into();
            }
        }
    }
    json
}
