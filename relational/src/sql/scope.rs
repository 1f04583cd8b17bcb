//! The columns that a query's `FROM` makes visible, and how names find them.

use std::sync::Arc;

use crate::{Expr, Output};

#[derive(Clone, Default)]
pub struct Scope(pub Vec<Entry>);

#[derive(Clone)]
pub struct Entry {
    pub table: Option<Arc<str>>,
    /// Its label without a table's prefix, unless that is needed to tell it from another.
    pub name: Arc<str>,
    label: Arc<str>,
    /// Then `*` shows the prefixes of all its table's labels.
    has_namesakes: bool,
    pub value: Expr,
    /// `USING` has put another in its place, so it is reached only with its table's name.
    pub is_merged: bool,
}

/// Those whose name is `wanted`; or, if there is none, differs from it only in case.
pub fn named<T>(items: impl Iterator<Item = T> + Clone, wanted: &str, name: impl Fn(&T) -> &str) -> Vec<T> {
    let exact: Vec<_> = items.clone().filter(|item| name(item) == wanted).collect();
    if exact.is_empty() {
        items.filter(|item| name(item).to_lowercase() == wanted.to_lowercase()).collect()
    } else {
        exact
    }
}

/// `b` for `t.b`, but not `b)` for `sum(t.b)`.
pub fn unprefixed(label: &str) -> &str {
    let is_word = |text: &str| {
        text.starts_with(|symbol: char| !symbol.is_numeric())
            && text.chars().all(|symbol| symbol.is_alphanumeric() || symbol == '_')
    };
    label
        .split_once('.')
        .filter(|(prefix, rest)| is_word(prefix) && !rest.contains('.'))
        .map_or(label, |(_, rest)| rest)
}

impl Entry {
    pub fn unqualified(name: &Arc<str>, value: Expr) -> Self {
        Self { table: None, name: name.clone(), label: name.clone(), has_namesakes: false, value, is_merged: false }
    }

    /// As `*` labels it.
    pub fn qualified(&self) -> String {
        let name = if self.has_namesakes { &self.label } else { &self.name };
        self.table.as_ref().map_or_else(|| name.to_string(), |table| format!("{table}.{name}"))
    }
}

impl Scope {
    pub fn of(table: Option<&str>, outputs: &[Output]) -> Self {
        let mut uses = std::collections::HashMap::<_, usize>::new();
        outputs.iter().for_each(|output| *uses.entry(unprefixed(&output.label)).or_default() += 1);
        let entry = |Output { label, value }: &Output| Entry {
            table: table.map(Arc::from),
            name: if uses[unprefixed(label)] == 1 { unprefixed(label).into() } else { label.clone() },
            has_namesakes: uses.len() < outputs.len(),
            ..Entry::unqualified(label, value.clone())
        };
        Self(outputs.iter().map(entry).collect())
    }

    /// The positions of a table's columns, or of all.
    pub fn columns_of(&self, table: Option<&str>) -> Vec<usize> {
        let all = self.0.iter().enumerate();
        let found = match table {
            Some(table) => named(all, table, |(_, entry)| entry.table.as_deref().unwrap_or_default()),
            None => all.filter(|(_, entry)| !entry.is_merged).collect(),
        };
        found.into_iter().map(|(position, _)| position).collect()
    }

    /// The position of the column, if there is one. Several are an error.
    pub fn find(&self, table: Option<&str>, name: &str) -> Result<Option<usize>, String> {
        let candidates = self.columns_of(table).into_iter().map(|position| (position, &self.0[position]));
        let found = named(candidates.clone(), name, |(_, entry)| &entry.name);
        let found = if found.is_empty() { named(candidates, name, |(_, entry)| &entry.label) } else { found };
        match found[..] {
            [] => Ok(None),
            [(position, _)] => Ok(Some(position)),
            [(_, first), (_, second), ..] => {
                Err(format!("`{name}` is ambiguous: it may be `{}` or `{}`", first.qualified(), second.qualified()))
            }
        }
    }

    /// Why [`Self::find`] found nothing.
    pub fn lack(&self, table: Option<&str>, name: &str) -> String {
        let columns = self.columns_of(table);
        match table {
            Some(table) if columns.is_empty() => {
                let hint = suggestion(table, self.0.iter().filter_map(|entry| entry.table.as_deref()));
                format!("no table in FROM is called `{table}`{hint}")
            }
            _ => {
                let hint = suggestion(name, columns.into_iter().map(|position| &*self.0[position].name));
                let owner = table.map_or_else(|| "there is".into(), |table| format!("`{table}` has"));
                format!("{owner} no column `{name}`{hint}")
            }
        }
    }
}

pub fn suggestion<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    ir::closest(written, candidates).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}
