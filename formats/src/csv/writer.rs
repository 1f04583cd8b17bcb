//! CSV as upstream writes it: without a header unless one is asked for.

use std::io::{self, Write};

use ir::ColumnType;
use relational::Datum;

use crate::contents::Contents;
use crate::{numbers, text};

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: char,
    pub push_number: fn(mdh::Scalar, &mut String),
}

pub const UPSTREAM: Dialect = Dialect { separator: ',', push_number: numbers::push_padded };

pub fn write(out: &mut dyn Write, contents: &Contents, has_header: bool, dialect: Dialect) -> io::Result<()> {
    let columns = contents.shape()[1];
    // An empty field is a missing value, unless the `.meta` file has none and no other reader is expected.
    let quotes_empty = has_header || columns == 1 || contents.has_missing_strings();
    let mut header = String::new();
    for column in (0..columns).filter(|_| has_header) {
        push_string(&contents.label(column), true, dialect, &mut header);
        header.push(end(column, columns, dialect));
    }
    out.write_all(header.as_bytes())?;
    contents.blocks().try_for_each(|block| write_rows(out, &block?, quotes_empty, dialect))
}

fn end(column: usize, columns: usize, dialect: Dialect) -> char {
    if column + 1 == columns { '\n' } else { dialect.separator }
}

fn write_rows(out: &mut dyn Write, contents: &Contents, quotes_empty: bool, dialect: Dialect) -> io::Result<()> {
    let [rows, columns] = contents.shape();
    text::write_runs(out, rows * columns, |cells, text| {
        for (row, column) in cells.map(|cell| (cell / columns, cell % columns)) {
            match (contents.datum(row, column), contents.type_of(column)) {
                // Most readers pass over a blank line.
                (Datum::Null, ty) if columns == 1 && ty != ColumnType::Text => text.push_str("\"\""),
                (Datum::Null, _) => {}
                (Datum::Text(string), ColumnType::Text) => push_string(&string, quotes_empty, dialect, text),
                (Datum::Number(number), ColumnType::Number(_)) => (dialect.push_number)(number, text),
                (other, ty) => text.push_str(&other.spelt(ty)),
            }
            text.push(end(column, columns, dialect));
        }
    })
}

/// Quotes whatever a reader could take for something else.
fn push_string(string: &str, quotes_empty: bool, dialect: Dialect, text: &mut String) {
    let is_plain = !(string.contains([dialect.separator, '"', '\n', '\r'])
        || string.trim_ascii().len() != string.len()
        || ["\u{feff}", "sep=", "PK\u{3}"].iter().any(|start| string.starts_with(start))
        || quotes_empty && string.is_empty());
    if is_plain {
        text.push_str(string);
    } else {
        text.extend(["\"", &string.replace('"', "\"\""), "\""]);
    }
}
