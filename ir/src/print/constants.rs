//! Constants as MLIR attributes that keep their type and bits, and the names that their values get.

use mdh::Scalar;

use crate::{Constant, ValueType};

const CHARACTERS_IN_A_NAME: usize = 16;

pub fn attribute(constant: &Constant) -> String {
    match *constant {
        Constant::Text(ref text) => quoted(text),
        Constant::Scalar(ValueType::Bool, value) => value.is_true().to_string(),
        Constant::Scalar(ValueType::Size, value) => format!("{value} : index"),
        Constant::Scalar(ty, value) => {
            let flag = if ty == ValueType::Literal { ", literal" } else { "" };
            let bits = || format!("0x{:01$X}", value.bits(), 2 * value.ty().bytes());
            format!("{} : {}{flag}", decimal(value).unwrap_or_else(bits), value.ty())
        }
    }
}

/// Tells the value where it is used: `c40`, `c0.5_f32`, `true`, `s_hello`.
pub fn name(constant: &Constant) -> String {
    match *constant {
        Constant::Text(ref text) => {
            let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let characters = words.flat_map(|word| ['_'].into_iter().chain(word.chars()));
            ['s'].into_iter().chain(characters.take(CHARACTERS_IN_A_NAME)).collect()
        }
        Constant::Scalar(ValueType::Bool, value) => value.is_true().to_string(),
        Constant::Scalar(ty, value) => {
            let number = decimal(value).unwrap_or_else(|| value.to_string());
            if [ValueType::SI64, ValueType::F64, ValueType::Literal].contains(&ty) {
                format!("c{number}")
            } else {
                format!("c{number}_{ty}")
            }
        }
    }
}

/// If MLIR reads it back as the same bits. It wants a point in a float, and rounds an `f32` by way of an `f64`.
fn decimal(value: Scalar) -> Option<String> {
    let shortest = match value.cast(value.ty().computed()) {
        Scalar::F32(number) => format!("{number:?}"),
        Scalar::F64(number) => format!("{number:?}"),
        _ => return Some(value.to_string()),
    };
    let read = shortest.parse().ok().filter(|read: &f64| read.is_finite())?;
    let with_point = if shortest.contains('.') { shortest } else { shortest.replace('e', ".0e") };
    (Scalar::F64(read).cast(value.ty()) == value).then_some(with_point)
}

pub fn quoted(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if character.is_control() => character.to_string().bytes().map(|byte| format!("\\{byte:02X}")).collect(),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
