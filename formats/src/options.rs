//! What a script says about a file that it reads.

use std::sync::Arc;

use ir::ColumnType;
use values::Frame;

use super::Problem;

/// What is not given is told from the file, or from its `.meta` file.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub header: Option<bool>,
    /// How many lines stand above the table.
    pub skip: Option<usize>,
    pub separator: Option<u8>,
    pub decimal: Option<u8>,
    /// In place of the usual words for a missing value.
    pub missing: Option<Vec<String>>,
    pub columns: Columns,
    /// For the columns that are read: one for all, one for each, or some by their labels.
    pub types: Vec<(Option<String>, ColumnType)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Columns {
    #[default]
    All,
    /// All, and there are so many.
    Count(usize),
    /// Those with these labels. A table without labels is given them.
    Labels(Vec<String>),
    Positions(Vec<usize>),
}

impl ReadOptions {
    pub(crate) fn are_for_text(&self) -> bool {
        self.header.is_some()
            || self.skip.is_some()
            || self.separator.is_some()
            || self.decimal.is_some()
            || self.missing.is_some()
    }

    /// The position and the label of each column to read. An empty label stands for none.
    pub(crate) fn chosen(&self, own: &[Arc<str>]) -> Result<Vec<(usize, Arc<str>)>, Problem> {
        let (labels, count) = (super::schema::unique_labels(own), own.len());
        let positions = match &self.columns {
            Columns::Count(stated) if *stated != count => {
                return Err(Problem::new(format!("it has {count} columns, but `columns` is {stated}")));
            }
            Columns::All | Columns::Count(_) => (0..count).collect(),
            Columns::Labels(given)
                if given.len() == count
                    && own.iter().all(|label| label.is_empty())
                    && !given.iter().any(|label| labels.contains(&label.as_str().into())) =>
            {
                return Ok(given.iter().map(|label| label.as_str().into()).enumerate().collect());
            }
            Columns::Labels(given) => given.iter().map(|label| position(label, &labels)).collect::<Result<_, _>>()?,
            Columns::Positions(given) => given.clone(),
        };
        let mut is_taken = vec![false; count];
        let column = |at: usize| match is_taken.get_mut(at).map(|flag| std::mem::replace(flag, true)) {
            Some(false) => Ok((at, labels[at].clone())),
            Some(true) => Err(Problem::new(format!("`columns` names `{}` twice", labels[at]))),
            None => {
                Err(Problem::new(format!("`columns` names the column {at}, but there are {count}, counted from 0")))
            }
        };
        positions.into_iter().map(column).collect()
    }

    /// For each of the columns that are read, its type if that is given.
    pub(crate) fn types_of(&self, labels: &[Arc<str>]) -> Result<Vec<Option<ColumnType>>, Problem> {
        let mut types = vec![None; labels.len()];
        match &self.types[..] {
            [(None, ty)] => types.fill(Some(*ty)),
            given if given.iter().any(|(label, _)| label.is_none()) && given.len() != labels.len() => {
                let (given, count) = (given.len(), labels.len());
                return Err(Problem::new(format!("`types` lists {given} types, but {count} columns are read")));
            }
            given => {
                for (at, (label, ty)) in given.iter().enumerate() {
                    types[label.as_ref().map_or(Ok(at), |label| position(label, labels))?] = Some(*ty);
                }
            }
        }
        Ok(types)
    }
}

fn position(label: &str, labels: &[Arc<str>]) -> Result<usize, Problem> {
    let lack = || {
        Problem::new(Frame::lack(label, &Vec::from_iter(labels.iter().map(|own| &**own))).replace("the frame", "it"))
    };
    labels.iter().position(|own| &**own == label).ok_or_else(lack)
}
