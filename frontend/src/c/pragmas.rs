//! `#pragma mdh`. The grammar has no place for a directive between two `for`s, so all pragmas are taken out of the text.

use std::ops::Range;

use super::syntax::Pragma;
use crate::{Diagnostic, Parsed, Span};

const OPERATORS: [&str; 5] = ["++", "+", "*", "min", "max"];

/// `text` with spaces in their place, and where the `#pragma mdh` were.
pub fn taken_out(text: &str) -> (String, Vec<Range<usize>>) {
    let (mut rest, mut found) = (String::new(), Vec::new());
    for line in text.split_inclusive('\n') {
        let directive = line.trim_start().strip_prefix('#').and_then(|it| it.trim_start().strip_prefix("pragma"));
        let Some(directive) = directive else {
            rest += line;
            continue;
        };
        let own = line.split("/*").next().unwrap_or(line).trim_end();
        let is_ours =
            directive.trim_start().split(|next: char| !next.is_alphanumeric() && next != '_').next() == Some("mdh");
        found.extend(is_ours.then(|| rest.len() + line.len() - line.trim_start().len()..rest.len() + own.len()));
        rest.extend([&" ".repeat(own.len()), &line[own.len()..]]);
    }
    (rest, found)
}

/// An operator may be followed by a colon and the cell that it combines into.
pub fn read(text: &str, span: Span) -> Parsed<Pragma> {
    let listed = text.split_once('(').and_then(|(_, rest)| rest.split_once(')')).map_or("", |(listed, _)| listed);
    let operators = Vec::from_iter(listed.split(',').map(|it| it.split(':').next().unwrap_or(it).trim().to_owned()));
    if operators.iter().all(|operator| OPERATORS.contains(&operator.as_str())) {
        return Ok(Pragma { operators, span });
    }
    Err(Diagnostic::new(span, "this must name one of `++`, `+`, `*`, `min` and `max` for each loop")
        .with_help("a matrix product has `#pragma mdh (++, ++, +)`"))
}
