//! A script's values on their way to another rank.

use std::ops::Range;
use std::sync::Arc;

use ir::{ColumnType, MatrixType, ValueType};
use serde::{Deserialize, Serialize};
use values::{Array, Column, Dictionary, Element, Frame, List, Matrix, Pattern, Strings, Value, Vector};

use crate::link::Error;
use crate::store::{Part, Store};

/// Says where the other rank finds these cells.
pub type Placing<'a> = &'a mut dyn FnMut(&Arc<Array>, Range<usize>) -> Result<Part, Error>;

#[derive(Serialize, Deserialize)]
pub struct Parcel(Contents);

#[derive(Serialize, Deserialize)]
enum Contents {
    Scalar(ValueType, u64),
    Text(String),
    Matrix(PackedMatrix),
    Tensor(PackedMatrix, Vec<usize>),
    Frame(usize, Vec<PackedColumn>),
    List(Vec<(Option<String>, Parcel)>),
}

#[derive(Serialize, Deserialize)]
struct PackedMatrix {
    ty: MatrixType,
    storage: PackedArray,
    /// The starts and the places.
    pattern: Option<Box<[PackedArray; 2]>>,
}

#[derive(Serialize, Deserialize)]
struct PackedColumn {
    label: String,
    ty: String,
    cells: PackedArray,
    nulls: Option<PackedArray>,
}

#[derive(Serialize, Deserialize)]
struct PackedArray {
    part: Part,
    shape: Vec<usize>,
    strings: Option<Vec<String>>,
}

impl Parcel {
    /// Only Arrow knows the values of an opaque column.
    pub fn can_hold(value: &Value) -> bool {
        !value.arrays().iter().any(|array| matches!(array.dictionary, Some(Dictionary::Opaque(_))))
    }

    pub fn of(value: &Value, place: Placing) -> Result<Self, Error> {
        Ok(Self(match value {
            Value::Scalar(ty, word) => Contents::Scalar(*ty, *word),
            Value::Text(_) => Contents::Text(value.text().into()),
            Value::Matrix(matrix) => Contents::Matrix(PackedMatrix::of(matrix, place)?),
            Value::Tensor(cells, shape) => Contents::Tensor(PackedMatrix::of(cells, place)?, shape.extents().into()),
            Value::Frame(frame) => {
                let columns = frame.columns.iter().map(|column| PackedColumn::of(column, place));
                Contents::Frame(frame.rows, columns.collect::<Result<_, _>>()?)
            }
            Value::List(list) => {
                let packed =
                    |Element { name, value }: &Element| Ok((name.as_deref().map(Into::into), Self::of(value, place)?));
                Contents::List(list.elements().iter().map(packed).collect::<Result<_, Error>>()?)
            }
            Value::Unset | Value::Query(_) => unreachable!("no region is given one, or yields one"),
        }))
    }

    /// With copies of all cells.
    pub fn enclosing(value: &Value) -> Result<Self, Error> {
        Self::of(value, &mut |array, _| Part::enclosing(array))
    }

    /// Of a matrix of numbers with plain rows.
    pub fn of_rows(matrix: &Matrix, rows: &Range<usize>, place: Placing) -> Result<Self, Error> {
        let shape @ [_, columns] = [rows.len(), matrix.ty.shape[1]];
        let part = place(&matrix.storage, rows.start * columns..rows.end * columns)?;
        let (ty, storage) =
            (MatrixType::dense(matrix.ty.element, shape), PackedArray { part, shape: shape.into(), strings: None });
        Ok(Self(Contents::Matrix(PackedMatrix { ty, storage, pattern: None })))
    }

    pub fn open(&self, store: &Store) -> Result<Value, Error> {
        Ok(match &self.0 {
            Contents::Scalar(ty, word) => Value::Scalar(*ty, *word),
            Contents::Text(text) => Value::Text(text.as_str().into()),
            Contents::Matrix(matrix) => matrix.open(store)?.into(),
            Contents::Tensor(cells, extents) => Value::Tensor(
                cells.open(store)?.into(),
                ir::Shape::new(extents).expect("it was a shape on the other rank"),
            ),
            Contents::Frame(rows, columns) => {
                Frame { rows: *rows, columns: columns.iter().map(|it| it.open(store)).collect::<Result<_, _>>()? }
                    .into()
            }
            Contents::List(elements) => {
                let opened = |(name, parcel): &(Option<String>, Self)| {
                    Ok(Element { name: name.as_deref().map(Into::into), value: parcel.open(store)? })
                };
                let elements = elements.iter().map(opened).collect::<Result<Vec<_>, Error>>()?;
                List::of(elements).expect("it was a list on the other rank").into()
            }
        })
    }
}

impl PackedMatrix {
    fn of(Matrix { ty, storage, pattern }: &Matrix, place: Placing) -> Result<Self, Error> {
        let mut packed = |pattern: &Arc<Pattern>| {
            let [starts, places] = [ir::WalkPart::Starts, ir::WalkPart::Places].map(|part| pattern.part(part));
            Ok::<_, Error>([PackedArray::of(&starts?, place)?, PackedArray::of(&places?, place)?].into())
        };
        let pattern = pattern.as_ref().map(&mut packed).transpose()?;
        Ok(Self { ty: *ty, storage: PackedArray::of(storage, place)?, pattern })
    }

    fn open(&self, store: &Store) -> Result<Matrix, Error> {
        let length = self.ty.as_stored(self.ty.shape)[1];
        let pattern = match self.pattern.as_deref() {
            Some([starts, places]) => Some(Pattern::of_arrays(length, starts.open(store)?, places.open(store)?).into()),
            None => None,
        };
        Ok(Matrix { ty: self.ty, storage: self.storage.open(store)?, pattern })
    }
}

impl PackedColumn {
    fn of(Column { label, values: Vector { ty, cells, nulls } }: &Column, place: Placing) -> Result<Self, Error> {
        Ok(Self {
            label: label.to_string(),
            ty: if *ty == ColumnType::Size { ColumnType::SI64 } else { *ty }.to_string(),
            cells: PackedArray::of(cells, place)?,
            nulls: nulls.as_ref().map(|nulls| PackedArray::of(nulls, place)).transpose()?,
        })
    }

    fn open(&self, store: &Store) -> Result<Column, Error> {
        let (ty, nulls) = (self.ty.parse().map_err(Error)?, self.nulls.as_ref().map(|it| it.open(store)).transpose()?);
        Ok(Column { label: self.label.as_str().into(), values: Vector { ty, cells: self.cells.open(store)?, nulls } })
    }
}

impl PackedArray {
    fn of(array: &Arc<Array>, place: Placing) -> Result<Self, Error> {
        let strings = array.dictionary.as_ref().map(|_| array.strings().iter().map(String::from).collect());
        Ok(Self { part: place(array, 0..array.shape().iter().product())?, shape: array.shape().into(), strings })
    }

    fn open(&self, store: &Store) -> Result<Arc<Array>, Error> {
        let array = store.array(&self.part)?.cut(0, self.shape.clone())?;
        let Some(texts) = &self.strings else { return Ok(array.into()) };
        let mut strings = Strings::default();
        let codes = texts.iter().map(|text| strings.intern(text)).collect::<Result<Vec<_>, _>>()?;
        Ok(array.recoded(&codes, strings.into())?.into())
    }
}
