//! The options of `readMatrix` and `readFrame`, from a script's values.

use formats::{Columns, ReadOptions};
use ir::ValueType;
use values::Value;

use super::text;

/// Each is NaN unless it is given.
pub const NAMES: [&str; 7] = ["header", "sep", "decimal", "missing", "columns", "types", "skip"];

/// `operands` has one for each of [`NAMES`], or none.
pub fn of(operands: &[Value]) -> Result<ReadOptions, String> {
    let is_given = |value: &&Value| !matches!(value, Value::Scalar(..) if value.scalar().to_f64().is_nan());
    let [header, separator, decimal, missing, columns, types, skip] =
        std::array::from_fn(|at| operands.get(at).filter(is_given));
    let header = header.map(|header| match header {
        Value::Scalar(ValueType::Bool, _) => Ok(header.is_true()),
        _ => Err("`header` must be true or false"),
    });
    let is_separator = |byte: u8| !byte.is_ascii_alphanumeric() && !b"\"\r\n.+-".contains(&byte);
    let separator = separator.map(|own| {
        symbol(own)
            .filter(|&byte| is_separator(byte))
            .ok_or("`sep` must be one ASCII character that no number has, such as \";\"")
    });
    let decimal =
        decimal.map(|own| symbol(own).filter(|byte| b".,".contains(byte)).ok_or("`decimal` must be \".\" or \",\""));
    let lines = |count: &Value| match count {
        Value::Scalar(..) => ir::extent("skip", count.scalar()),
        _ => Err("`skip` must be a number of lines".into()),
    };
    let words = |value| {
        Ok::<_, String>(items("missing", value)?.iter().map(|item| text::printable(item).trim().into()).collect())
    };
    Ok(ReadOptions {
        header: header.transpose()?,
        skip: skip.map(lines).transpose()?,
        separator: separator.transpose()?,
        decimal: decimal.transpose()?,
        missing: missing.map(words).transpose()?,
        columns: columns.map_or(Ok(Columns::All), chosen)?,
        types: types.map_or(Ok(Vec::new()), |types| items("types", types)?.iter().map(typed).collect())?,
    })
}

fn symbol(value: &Value) -> Option<u8> {
    if let Value::Text(text) = value { <[u8; 1]>::try_from(text.as_bytes()).ok().map(|[byte]| byte) } else { None }
}

fn items(name: &str, value: &Value) -> Result<Vec<Value>, String> {
    match value {
        Value::Scalar(..) | Value::Text(_) => Ok(vec![value.clone()]),
        Value::Matrix(matrix) => Ok(matrix.cells().collect()),
        _ => Err(format!("`{name}` must be a string, or a column such as [\"a\", \"b\"]")),
    }
}

fn chosen(value: &Value) -> Result<Columns, String> {
    let given = items("columns", value)?;
    Ok(match (value, given.first()) {
        (Value::Scalar(..), _) => Columns::Count(ir::extent("columns", value.scalar())?),
        (_, Some(Value::Text(_))) => Columns::Labels(given.iter().map(|label| label.text().into()).collect()),
        _ => Columns::Positions(given.iter().map(|at| ir::extent("columns", at.scalar())).collect::<Result<_, _>>()?),
    })
}

/// Of `TYPE` or `LABEL: TYPE`.
fn typed(item: &Value) -> Result<(Option<String>, ir::ColumnType), String> {
    let Value::Text(text) = item else {
        return Err("`types` must hold strings, such as \"si64\" or \"zip: str\"".into());
    };
    // A zone may have a colon too.
    let end = if text.ends_with(')') { text.rfind('(').unwrap_or(text.len()) } else { text.len() };
    let (label, ty) =
        text[..end].rfind([':', '=']).map_or((None, &**text), |at| (Some(text[..at].trim().into()), &text[at + 1..]));
    Ok((label, ty.trim().parse().map_err(|why| format!("the type {why}"))?))
}
