//! What the codes in an array stand for, and how arrays come to share that.

use std::sync::{Arc, LazyLock};

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;

use super::Strings;
use crate::OutOfMemory;

/// By the old ones.
type NewCodes = Vec<u32>;

#[derive(Clone, Debug)]
pub enum Dictionary {
    Strings(Arc<Strings>),
    Opaque(Arc<Opaque>),
}

/// Arrow's values of a type that nothing here computes with.
#[derive(Debug)]
pub struct Opaque {
    pub field: FieldRef,
    /// Or why they could not be read.
    pub values: Result<ArrayRef, String>,
}

impl From<Strings> for Dictionary {
    fn from(strings: Strings) -> Self {
        Self::Strings(strings.into())
    }
}

/// That of cells that were never given one, and so are all 0.
impl Default for Dictionary {
    fn default() -> Self {
        Self::Strings(no_strings().clone())
    }
}

pub(crate) fn no_strings() -> &'static Arc<Strings> {
    static NONE: LazyLock<Arc<Strings>> = LazyLock::new(Arc::default);
    &NONE
}

impl Dictionary {
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Strings(own), Self::Strings(other)) => Arc::ptr_eq(own, other),
            (Self::Opaque(own), Self::Opaque(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    /// Opaque values have none.
    pub fn strings(&self) -> &Arc<Strings> {
        if let Self::Strings(strings) = self { strings } else { no_strings() }
    }

    /// One for all, with the new code for each code of each that does not keep its own.
    pub fn merged(all: &[Self]) -> Result<(Self, Vec<Option<NewCodes>>), OutOfMemory> {
        // One that is empty stands beside missing values alone.
        let is_used = |own: &&Self| !matches!(own, Self::Strings(strings) if strings.count() == 1);
        let used: Vec<_> = all.iter().filter(is_used).collect();
        let (merged, codes) = match used[..] {
            [] => return Ok((Self::default(), vec![None; all.len()])),
            [first, ..] if used.iter().all(|own| own.is(first)) => return Ok((first.clone(), vec![None; all.len()])),
            [Self::Opaque(first), ..] => concatenated(first, &used),
            _ => {
                let (strings, codes) = Strings::merged(&Vec::from_iter(used.iter().map(|own| &**own.strings())))?;
                (strings.into(), codes)
            }
        };
        let mut codes = codes.into_iter().enumerate().map(|(position, codes)| (position > 0).then_some(codes));
        Ok((merged, all.iter().map(|own| is_used(&own).then(|| codes.next().flatten()).flatten()).collect()))
    }
}

fn concatenated(first: &Opaque, all: &[&Dictionary]) -> (Dictionary, Vec<Vec<u32>>) {
    let parts = all.iter().map(|own| match own {
        Dictionary::Opaque(own) => own.values.as_deref().map_err(Clone::clone),
        Dictionary::Strings(_) => unreachable!("their columns have one type"),
    });
    let mut start = 0;
    let codes = parts.clone().map(|part| {
        let first = start;
        start += part.map_or(0, |part| part.len()) as u32;
        // Even a part without values has the code of its missing ones.
        (first..start.max(first + 1)).collect()
    });
    let codes = codes.collect();
    let concatenate = |parts: Vec<_>| arrow_select::concat::concat(&parts).map_err(|error| error.to_string());
    let values = parts.collect::<Result<_, _>>().and_then(concatenate);
    (Dictionary::Opaque(Opaque { field: first.field.clone(), values }.into()), codes)
}
