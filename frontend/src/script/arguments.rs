//! The values of script arguments.

use mdh::Scalar;

use crate::ast::Literal;
use crate::{Cursor, Source, Span};

/// A value is one literal. Text that cannot be meant as a number or an expression is a string without its quotes.
pub fn value(text: &str) -> Result<Literal, String> {
    let source = Source::new("argument", text.trim());
    let mut cursor = Cursor::new(&source);
    let literal = cursor.literal();
    let is_whole = cursor.since(Span::default()).range().len() == source.text().len();
    match literal {
        Ok(Some(literal)) if is_whole => Ok(literal),
        _ if is_file_name(text) => Ok(Literal::Text(text.into())),
        Err(mistake) if is_whole => Err(mistake.message),
        _ if is_bare_string(text) => Ok(Literal::Text(text.into())),
        _ => Err(format!("`{text}` is not a number, `true`, `false` or a string")),
    }
}

/// To DML, all that is no number or boolean is a string.
pub fn dml_value(text: &str) -> Literal {
    let float =
        text.parse().ok().filter(|_| !text.contains(['i', 'I', 'n', 'N']) || ["NaN", "Infinity"].contains(&text));
    match (text, text.parse(), float) {
        ("TRUE" | "true" | "FALSE" | "false", ..) => Literal::Bool(text.len() == "true".len()),
        (_, Ok(whole), _) => Literal::Number(Scalar::Si64(whole)),
        (.., Some(float)) => Literal::Number(Scalar::F64(float)),
        _ => Literal::Text(unquoted(text).into()),
    }
}

pub fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// No number or expression ends in an extension, so `2024-01.csv` and `data (1).csv` are neither.
fn is_file_name(text: &str) -> bool {
    let is_extension = |end: &str| end.len() >= 3 && end.bytes().all(|byte| byte.is_ascii_alphabetic());
    !text.contains('"') && text.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
}

fn is_bare_string(text: &str) -> bool {
    let starts_well = text.trim_start().trim_start_matches('.').starts_with(|c: char| !c.is_ascii_digit() && c != '-');
    (starts_well || text == "." || text == "..") && !text.contains(|c| "\"()[]{}+*^<>$".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_bare_file_names_are_values() {
        assert_eq!(value("-1.5"), Ok(Literal::Number(Scalar::F64(-1.5))));
        assert_eq!(value("true"), Ok(Literal::Bool(true)));
        assert_eq!(value("\"a b\""), Ok(Literal::Text("a b".into())));
        for name in ["data.csv", "../runs/2024-01.csv", "/tmp/x", "inf.csv", "my data.csv", "ü.csv"] {
            assert_eq!(value(name), Ok(Literal::Text(name.into())));
        }
        for name in ["2024.csv", "2024-01-05.dbdf", "01_raw/x.csv", "data (1).csv", "a+b.CSV"] {
            assert_eq!(value(name), Ok(Literal::Text(name.into())));
        }
    }

    #[test]
    fn malformed_numbers_and_expressions_are_not() {
        for text in ["", "1.", ".5", "1,5", "12abc", "1+2", "--1", "-x", "sqrt(2)", "[1]", "\"open", "1#2", "\"a.csv"] {
            assert!(value(text).is_err(), "{text}");
        }
    }
}
