//! A string that is a value of its own.

use std::sync::Arc;

use crate::OutOfMemory;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(Arc<String>);

impl Text {
    /// In place, unless something else holds it. So appending in a loop takes linear time.
    pub fn append(&mut self, more: &str) -> Result<(), OutOfMemory> {
        let length = self.len() + more.len();
        match Arc::get_mut(&mut self.0) {
            Some(own) => {
                crate::memory::admit(if length > own.capacity() { length } else { 0 }, 2)?;
                own.push_str(more);
            }
            None => {
                crate::memory::admit(length, 1)?;
                *self = [&**self, more].concat().into();
            }
        }
        Ok(())
    }
}

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Text {
    fn from(text: T) -> Self {
        Self(Arc::new(text.into()))
    }
}
