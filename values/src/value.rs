//! What a script's variables hold. Values share their cells, and one that is shared is never changed.

use std::collections::VecDeque;
use std::sync::Arc;

use ir::{Constant, Kind, Shape, Type, ValueType};
use mdh::Scalar;

use crate::word::Word;
use crate::{Array, FetchError, Frame, Matrix, OutOfMemory, Text, word};

/// Of lists within lists. It bounds the stack of whatever walks a list, and of dropping one.
const MAX_DEPTH: usize = 100;

/// The accessors panic on the wrong kind of value, which a verified program rules out.
#[derive(Clone, Debug, Default)]
pub enum Value {
    /// Not yet computed, or released.
    #[default]
    Unset,
    /// Never of the type `Text`.
    Scalar(ValueType, Word),
    Text(Text),
    Matrix(Matrix),
    /// Its cells are dense and row-major, in the shape that [`Shape::as_matrix`] gives.
    Tensor(Box<Matrix>, Shape),
    Frame(Arc<Frame>),
    List(Arc<List>),
    /// A frame that is not made, on its way from one relational built-in to the next.
    Query(Arc<Pending>),
}

/// A query with the frames that it reads.
#[derive(Clone, Debug)]
pub struct Pending {
    pub query: relational::Query,
    pub frames: Frames,
}

pub type Frames = std::collections::HashMap<relational::TableId, crate::BaseTable>;

impl From<&Constant> for Value {
    fn from(constant: &Constant) -> Self {
        match constant {
            Constant::Scalar(ty, value) => Self::number(*ty, *value),
            Constant::Text(text) => Self::Text((**text).into()),
        }
    }
}

impl From<Matrix> for Value {
    fn from(matrix: Matrix) -> Self {
        Self::Matrix(matrix)
    }
}

impl From<Frame> for Value {
    fn from(frame: Frame) -> Self {
        Self::Frame(frame.into())
    }
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::List(list.into())
    }
}

impl Value {
    pub fn integer(value: i64) -> Self {
        Self::Scalar(ValueType::SI64, value as Word)
    }

    /// The only string that a number can stand for is the empty one, whose code is 0.
    pub fn number(ty: ValueType, value: Scalar) -> Self {
        Self::from_word(ty, word::from_scalar(value.cast(ty.storage())))
    }

    #[inline]
    pub fn from_word(ty: ValueType, word: Word) -> Self {
        if ty == ValueType::Text { Self::Text("".into()) } else { Self::Scalar(ty, word) }
    }

    /// The cells of `storage`, seen as `ty`, which is dense.
    pub fn view(storage: Arc<Array>, ty: Type) -> Self {
        match ty {
            Type::Scalar(element) => Matrix::dense(element, [1, 1], storage).cell(0, 0),
            Type::Matrix(ty) => Self::Matrix(Matrix { ty, storage, pattern: None }),
            Type::Tensor(element, shape) => {
                Self::Tensor(Matrix::dense(element, shape.as_matrix(), storage).into(), shape)
            }
        }
    }

    /// The same cells under another type. A scalar and a 1x1 matrix can stand for each other.
    pub fn seen_as(&self, ty: Type) -> Result<Self, FetchError> {
        Ok(match (self, ty) {
            (Self::Text(_), Type::Scalar(_)) => self.clone(),
            (Self::Matrix(matrix), Type::Scalar(ValueType::Text)) => matrix.cell(0, 0),
            (_, Type::Scalar(element)) => Self::from_word(element, self.word()),
            (Self::Matrix(matrix), Type::Matrix(ty)) => matrix.seen_as(ty)?.into(),
            (other, Type::Matrix(_) | Type::Tensor(..)) => Self::view(other.storage()?, ty),
        })
    }

    /// Those that hold its cells.
    pub fn arrays(&self) -> Vec<&Arc<Array>> {
        match self {
            Self::Matrix(_) | Self::Tensor(..) => vec![&self.matrix().storage],
            Self::Frame(frame) => frame.columns.iter().flat_map(|column| column.values.arrays()).collect(),
            Self::List(list) => list.values().flat_map(Self::arrays).collect(),
            Self::Unset | Self::Scalar(..) | Self::Text(_) | Self::Query(_) => Vec::new(),
        }
    }

    /// Brings its cells to the host.
    pub fn fetch(&self) -> Result<(), FetchError> {
        match self {
            Self::Matrix(_) | Self::Tensor(..) => self.matrix().storage.fetch().map(drop),
            Self::Frame(frame) => frame.columns.iter().try_for_each(|column| column.values.fetch()),
            Self::Unset | Self::Scalar(..) | Self::Text(_) | Self::List(_) | Self::Query(_) => Ok(()),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Unset | Self::Scalar(..) | Self::Text(_) => Kind::Scalar,
            Self::Matrix(_) => Kind::Matrix,
            Self::Frame(_) | Self::Query(_) => Kind::Frame,
            Self::List(_) => Kind::List,
            Self::Tensor(..) => Kind::Tensor,
        }
    }

    /// Of a scalar, a matrix or a tensor.
    #[inline]
    pub fn ty(&self) -> Type {
        match self {
            Self::Scalar(ty, _) => Type::Scalar(*ty),
            Self::Text(_) => Type::Scalar(ValueType::Text),
            Self::Tensor(cells, shape) => Type::Tensor(cells.ty.element, *shape),
            other => Type::Matrix(other.matrix().ty),
        }
    }

    /// Of a scalar or a 1x1 matrix. It holds no string.
    #[inline]
    pub fn word(&self) -> Word {
        match self {
            Self::Scalar(_, word) => *word,
            other => word::from_scalar(other.matrix().get(0, 0)),
        }
    }

    /// Of a scalar or a 1x1 matrix. It holds no string.
    pub fn scalar(&self) -> Scalar {
        word::to_scalar(self.ty().as_matrix().element.storage(), self.word())
    }

    #[inline]
    pub fn is_true(&self) -> bool {
        word::is_true(self.ty().as_matrix().element.storage(), self.word())
    }

    pub fn text(&self) -> &str {
        let Self::Text(text) = self else { panic!("{self:?} is not a string") };
        text
    }

    pub fn matrix(&self) -> &Matrix {
        match self {
            Self::Matrix(matrix) => matrix,
            Self::Tensor(cells, _) => cells,
            _ => panic!("{self:?} is not a matrix"),
        }
    }

    pub fn frame(&self) -> &Frame {
        let Self::Frame(frame) = self else { panic!("{self:?} is not a frame") };
        frame
    }

    pub fn list(&self) -> &List {
        let Self::List(list) = self else { panic!("{self:?} is not a list") };
        list
    }

    /// Why its strings are no numbers, for each column of a file that has both.
    pub fn remarks(&self) -> Vec<Arc<str>> {
        let arrays = match self {
            Self::Matrix(matrix) => vec![&matrix.storage],
            Self::Frame(frame) => frame.columns.iter().map(|column| &column.values.cells).collect(),
            _ => Vec::new(),
        };
        arrays.into_iter().filter_map(|array| array.dictionary.as_ref()?.strings().remark.clone()).collect()
    }

    /// The cells of a scalar or a matrix.
    pub fn storage(&self) -> Result<Arc<Array>, FetchError> {
        match self {
            Self::Matrix(_) | Self::Tensor(..) => self.matrix().all_cells(),
            Self::Text(text) => Ok(Array::of_strings(Vec::new(), [&**text])?.into()),
            scalar => Ok(single_cell(scalar.scalar())?),
        }
    }
}

pub fn single_cell(value: Scalar) -> Result<Arc<Array>, OutOfMemory> {
    Ok(Array::of_words(value.ty(), Vec::new(), [word::from_scalar(value)])?.into())
}

/// If `message` is about strings in the place of numbers, adds the first of `remarks`.
pub fn remarked(message: String, remarks: impl IntoIterator<Item = Arc<str>>) -> String {
    let is_about_strings =
        ["strings", "a string", "not a number", "which is str"].iter().any(|words| message.contains(words));
    match remarks.into_iter().next().filter(|remark| is_about_strings && !message.contains(&**remark)) {
        Some(remark) => format!("{message}; {remark}"),
        None => message,
    }
}

impl Matrix {
    pub fn cell(&self, row: usize, column: usize) -> Value {
        match (self.ty.element, self.get(row, column)) {
            (ValueType::Text, code) => Value::Text(self.storage.strings().get(code.bits() as u32).into()),
            (element, number) => Value::number(element, number),
        }
    }

    /// Each [cell](Self::cell), row by row.
    pub fn cells(&self) -> impl Iterator<Item = Value> {
        let [rows, columns] = self.ty.shape;
        (0..rows * columns).map(move |at| self.cell(at / columns, at % columns))
    }
}

#[derive(Clone, Debug)]
pub struct List {
    /// They are brought to the host as they enter. Removing the first is as cheap as removing the last.
    elements: VecDeque<Element>,
    /// Of the first matrix that it was given. An emptied list still prints with it.
    first_cell_type: Option<ValueType>,
    /// At least that of the lists within it, plus one.
    depth: usize,
}

#[derive(Clone, Debug)]
pub struct Element {
    pub name: Option<Arc<str>>,
    pub value: Value,
}

impl From<Value> for Element {
    fn from(value: Value) -> Self {
        Self { name: None, value }
    }
}

impl Default for List {
    fn default() -> Self {
        Self { elements: VecDeque::new(), first_cell_type: None, depth: 1 }
    }
}

impl List {
    pub fn of(elements: impl IntoIterator<Item = impl Into<Element>>) -> Result<Self, String> {
        let mut list = Self::default();
        elements.into_iter().try_for_each(|element| list.push(element.into()))?;
        Ok(list)
    }

    pub fn elements(&self) -> &VecDeque<Element> {
        &self.elements
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Value> + Clone {
        self.elements.iter().map(|element| &element.value)
    }

    /// Of the first element with that name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.elements.iter().position(|element| element.name.as_deref() == Some(name))
    }

    /// If all its elements are matrices of one value type, and have no names.
    pub fn cell_type(&self) -> Option<ValueType> {
        let is_plain = |Element { name, value }: &Element, ty| {
            name.is_none() && matches!(value, Value::Matrix(own) if ir::ColumnType::from(own.ty.element).is_like(ty))
        };
        self.first_cell_type.filter(|&ty| self.elements.iter().all(|element| is_plain(element, ty.into())))
    }

    pub fn push(&mut self, element: Element) -> Result<(), String> {
        self.admit(&element.value)?;
        self.elements.push_back(element);
        Ok(())
    }

    /// The element keeps its name.
    pub fn replace(&mut self, position: usize, value: Value) -> Result<(), String> {
        self.admit(&value)?;
        self.elements[position].value = value;
        Ok(())
    }

    pub fn remove(&mut self, position: usize) {
        self.elements.remove(position);
    }

    fn admit(&mut self, value: &Value) -> Result<(), String> {
        match value {
            Value::List(inner) if inner.depth >= MAX_DEPTH => {
                return Err(format!("lists may be nested at most {MAX_DEPTH} deep"));
            }
            Value::List(inner) => self.depth = self.depth.max(inner.depth + 1),
            Value::Matrix(matrix) => self.first_cell_type = self.first_cell_type.or(Some(matrix.ty.element)),
            _ => {}
        }
        Ok(())
    }
}
