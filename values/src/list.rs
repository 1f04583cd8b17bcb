//! Lists of any values.

use std::collections::VecDeque;
use std::sync::Arc;

use ir::ValueType;

/// It bounds the stack of whatever walks a list, and of dropping one.
const MAX_DEPTH: usize = 100;

/// What a list must know of a value.
pub trait Held {
    /// How many lists lie within each other in it, at most.
    fn depth(&self) -> usize;
    /// If it is a matrix.
    fn cell_type(&self) -> Option<ValueType>;
}

#[derive(Clone, Debug)]
pub struct List<V> {
    /// They are brought to the host as they enter. Removing the first is as cheap as removing the last.
    elements: VecDeque<Element<V>>,
    /// Of the first matrix that it was given. An emptied list still prints with it.
    first_cell_type: Option<ValueType>,
    /// At least that of the lists within it, plus one.
    depth: usize,
}

#[derive(Clone, Debug)]
pub struct Element<V> {
    pub name: Option<Arc<str>>,
    pub value: V,
}

impl<V> From<V> for Element<V> {
    fn from(value: V) -> Self {
        Self { name: None, value }
    }
}

impl<V> Default for List<V> {
    fn default() -> Self {
        Self { elements: VecDeque::new(), first_cell_type: None, depth: 1 }
    }
}

impl<V: Held> List<V> {
    pub fn of(elements: impl IntoIterator<Item = impl Into<Element<V>>>) -> Result<Self, String> {
        let mut list = Self::default();
        elements.into_iter().try_for_each(|element| list.push(element.into()))?;
        Ok(list)
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn elements(&self) -> &VecDeque<Element<V>> {
        &self.elements
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> + Clone {
        self.elements.iter().map(|element| &element.value)
    }

    /// Of the first element with that name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.elements.iter().position(|element| element.name.as_deref() == Some(name))
    }

    /// If all its elements are matrices of one value type, and have no names.
    pub fn cell_type(&self) -> Option<ValueType> {
        let is_plain = |Element { name, value }: &Element<V>, ty| {
            name.is_none() && value.cell_type().is_some_and(|own| ir::ColumnType::from(own).is_like(ty))
        };
        self.first_cell_type.filter(|&ty| self.elements.iter().all(|element| is_plain(element, ty.into())))
    }

    pub fn push(&mut self, element: Element<V>) -> Result<(), String> {
        self.admit(&element.value)?;
        self.elements.push_back(element);
        Ok(())
    }

    /// The element keeps its name.
    pub fn replace(&mut self, position: usize, value: V) -> Result<(), String> {
        self.admit(&value)?;
        self.elements[position].value = value;
        Ok(())
    }

    pub fn remove(&mut self, position: usize) {
        self.elements.remove(position);
    }

    fn admit(&mut self, value: &V) -> Result<(), String> {
        if value.depth() >= MAX_DEPTH {
            return Err(format!("lists may be nested at most {MAX_DEPTH} deep"));
        }
        self.depth = self.depth.max(value.depth() + 1);
        self.first_cell_type = self.first_cell_type.or(value.cell_type());
        Ok(())
    }
}
