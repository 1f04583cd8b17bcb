//! Lists of any values.

use std::collections::VecDeque;
use std::sync::Arc;

use ir::ValueType;

use crate::Value;

/// It bounds the stack of whatever walks a list, and of dropping one.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, Default)]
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
            Value::Matrix(matrix) => _ = self.first_cell_type.get_or_insert(matrix.ty.element),
            _ => {}
        }
        Ok(())
    }
}
