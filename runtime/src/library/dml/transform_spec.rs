//! The `spec` of `transformencode`: JSON in which a string need not have quotes.

use serde_json::Value as Json;
use values::Frame;

use crate::library::Outcome;

/// What is done to one column.
#[derive(Clone, Default)]
pub struct Treatment {
    pub coding: Coding,
    /// Whether each code becomes a column of its own.
    pub is_one_hot: bool,
    /// Whether a row goes if this column lacks a value.
    pub omits: bool,
    pub imputation: Option<Imputation>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Coding {
    #[default]
    Plain,
    Recode,
    Hash(usize),
    Bin {
        count: usize,
        has_equal_heights: bool,
    },
}

#[derive(Clone)]
pub enum Imputation {
    Mean,
    Mode,
    Constant(String),
}

/// For each column of `frame`.
pub fn parse(spec: &str, frame: &Frame) -> Outcome<Vec<Treatment>> {
    let json: serde_json::Map<String, Json> =
        serde_json::from_str(&quoted(spec)).map_err(|error| format!("`spec` is no JSON object: {error}"))?;
    let mut all = vec![Treatment::default(); frame.columns.len()];
    let count = |value: Option<&Json>, name: &str| {
        let count = value
            .and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()))
            .filter(|it| (1..1 << 31).contains(it));
        count.map(|count| count as usize).ok_or_else(|| format!("`{name}` in `spec` must be a number from 1"))
    };
    for (key, items) in json.iter().filter(|(key, _)| !["ids", "K"].contains(&key.as_str())) {
        for item in items.as_array().ok_or_else(|| format!("`{key}` in `spec` must be a list"))? {
            let own = &mut all[position(item.get("id").or(item.get("name")).unwrap_or(item), frame)?];
            let method = item.get("method").and_then(Json::as_str).unwrap_or_default().to_lowercase();
            match (key.as_str(), method.as_str()) {
                ("recode", _) => own.coding = Coding::Recode,
                ("dummycode", _) => own.is_one_hot = true,
                ("omit", _) => own.omits = true,
                ("hash", _) => own.coding = Coding::Hash(count(json.get("K"), "K")?),
                ("bin", "equi-width" | "equi-height" | "equi-height-approx") => {
                    let count = count(item.get("numbins"), "numbins")?;
                    own.coding = Coding::Bin { count, has_equal_heights: method != "equi-width" };
                }
                ("impute", "global_mean") => own.imputation = Some(Imputation::Mean),
                ("impute", "global_mode") => own.imputation = Some(Imputation::Mode),
                ("impute", "constant") => {
                    let value = item.get("value").ok_or("the method `constant` needs a `value`")?;
                    own.imputation = Some(Imputation::Constant(value.as_str().map_or(value.to_string(), Into::into)));
                }
                ("bin" | "impute", _) => {
                    return Err(format!("the method `{method}` of `{key}` is not supported").into());
                }
                _ => return Err(format!("`{key}` in `spec` is not supported").into()),
            }
        }
    }
    all.iter_mut()
        .filter(|own| own.is_one_hot && own.coding == Coding::Plain)
        .for_each(|own| own.coding = Coding::Recode);
    Ok(all)
}

fn position(column: &Json, frame: &Frame) -> Outcome<usize> {
    match (column.as_str(), column.as_f64()) {
        (Some(label), _) => Ok(frame.position(label)?),
        (_, Some(index)) if (1.0..=frame.columns.len() as f64).contains(&index) => Ok(index as usize - 1),
        _ => Err(format!("`spec` names the column {column}, but there are {}", frame.columns.len()).into()),
    }
}

/// A comma before a closing bracket goes too.
fn quoted(spec: &str) -> String {
    let (mut json, mut rest) = (String::new(), spec.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => {
                let closes = |&(at, letter): &(usize, char)| at > 0 && letter == first && !rest[..at].ends_with('\\');
                rest.char_indices().find(closes).map_or(rest.len(), |(at, _)| at + 1)
            }
            _ => rest.find(|letter| "{}[]:,".contains(letter)).unwrap_or(rest.len()).max(1),
        };
        let word = rest[..length].trim_end();
        rest = rest[length..].trim_start();
        if first == '"' || "{}[]:".contains(first) || serde_json::from_str::<Json>(word).is_ok() {
            json += word;
        } else if first != ',' {
            json += &Json::from(word.trim_matches('\'')).to_string();
        } else if !rest.starts_with([']', '}']) {
            json.push(',');
        }
    }
    json
}
