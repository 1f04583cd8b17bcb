//! The values of a kernel's parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use mdh::{Scalar, ScalarType, Size};

use super::KernelFile;
use super::syntax::{BufferView, Definition};
use crate::ast::Name;
use crate::{Diagnostic, Diagnostics, Parsed};

/// The corners of all their ranges are verified.
const MAX_OPEN: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    Type(ScalarType),
    Size(Size),
    /// An `f64`. Only scalar functions and constants can use it.
    Real(Scalar),
}

/// A parameter that is given when the kernel is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Open {
    pub name: String,
    pub range: RangeInclusive<i64>,
}

/// Values for some or all of a kernel's parameters. Displays as `I=3 T=f32`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    pub(super) values: BTreeMap<String, Argument>,
    /// In the order of the parameters, which is that of the kernel's size arguments.
    pub(super) open: Vec<Open>,
}

impl Arguments {
    pub fn get(&self, parameter: &str) -> Option<&Argument> {
        self.values.get(parameter)
    }

    pub(super) fn size(&self, parameter: &str) -> Option<&Size> {
        if let Argument::Size(size) = self.get(parameter)? { Some(size) } else { None }
    }

    pub fn open(&self) -> &[Open] {
        &self.open
    }

    /// A value type by its own name, or by that of a parameter.
    pub(super) fn ty(&self, name: &Name) -> Parsed<ScalarType> {
        match self.get(&name.text) {
            Some(Argument::Type(ty)) => Ok(*ty),
            _ => ScalarType::from_name(&name.text).ok_or_else(|| {
                Diagnostic::new(name.span, format!("`{}` is neither a type nor a type parameter", name.text))
                    .with_help(the_types())
            }),
        }
    }
}

impl KernelFile {
    /// Reads `NAME=VALUE` pairs, such as `("T", "f32")`, `("N", "1024")` and, to leave a size open, `("N", "1..512")`.
    pub fn arguments<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Arguments, Diagnostics> {
        self.definition.arguments(pairs).map_err(|mistake| self.located(mistake))
    }
}

impl Definition {
    fn arguments<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Parsed<Arguments> {
        let mut given = BTreeMap::new();
        for (name, text) in pairs {
            let parameter = self.parameter(name)?;
            if let Some(earlier) = given.insert(name, text).filter(|it| it.replace('_', "") != text.replace('_', "")) {
                return Err(Diagnostic::new(
                    parameter.span,
                    format!("`{name}` is given twice: as {earlier} and as {text}"),
                ));
            }
        }
        let mut arguments = Arguments::default();
        for (parameter, text) in self.parameters().filter_map(|it| Some((it, *given.get(it.text.as_str())?))) {
            let value = self.argument(parameter, text, &mut arguments.open)?;
            arguments.values.insert(parameter.text.clone(), value);
        }
        Ok(arguments)
    }

    pub(super) fn parameter(&self, name: &str) -> Parsed<&Name> {
        self.parameters().find(|parameter| parameter.text == name).ok_or_else(|| {
            let names: Vec<_> = self.parameters().map(|parameter| parameter.text.as_str()).collect();
            let help = if names.is_empty() { "it has none".into() } else { format!("it has {}", names.join(", ")) };
            Diagnostic::new(self.name.span, format!("`{}` has no parameter `{name}`", self.name.text)).with_help(help)
        })
    }

    fn argument(
        &self,
        parameter @ Name { text: name, span }: &Name,
        text: &str,
        open: &mut Vec<Open>,
    ) -> Parsed<Argument> {
        let refusal = |wanted: &str| Diagnostic::new(*span, format!("`{name}` must be {wanted}, not `{text}`"));
        let digits = text.replace('_', "");
        if self.type_parameters.contains(parameter) {
            ScalarType::from_name(text).map(Argument::Type).ok_or_else(|| refusal("a type").with_help(the_types()))
        } else if ScalarType::from_name(text).is_some() {
            Err(refusal("a number").with_help("type parameters stand before a bar: `Name<T | N>`"))
        } else if let Some((low, high)) = digits.split_once("..") {
            let ends = low.parse().ok().zip(high.parse().ok()).filter(|&(low, high)| 1 <= low && low <= high);
            let (low, high) = ends.ok_or_else(|| refusal("a range from 1 or more upwards, such as 1..512"))?;
            super::parser::at_most(MAX_OPEN, open.len() + 1, "sizes that are left open", *span)?;
            open.push(Open { name: name.clone(), range: low..=high });
            Ok(Argument::Size(Size::argument(open.len() - 1)))
        } else if digits.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit()) {
            digits.parse::<i64>().map(|size| Argument::Size(size.into())).map_err(|_| refusal("a number below 2^63"))
        } else {
            digits.parse().map(|value| Argument::Real(Scalar::F64(value))).map_err(|_| refusal("a number"))
        }
    }

    pub(super) fn require_all(&self, arguments: &Arguments) -> Parsed<()> {
        let missing: Vec<_> = self.parameters().filter(|parameter| arguments.get(&parameter.text).is_none()).collect();
        let Some(first) = missing.first() else { return Ok(()) };
        let example = |parameter: &&Name| {
            format!("{}={}", parameter.text, if self.type_parameters.contains(parameter) { "TYPE" } else { "NUMBER" })
        };
        let names: Vec<_> = missing.iter().map(|parameter| format!("`{}`", parameter.text)).collect();
        let examples: Vec<_> = missing.iter().map(example).collect();
        let known = if arguments.values.is_empty() { String::new() } else { format!("; known so far: {arguments}") };
        Err(Diagnostic::new(first.span, format!("no value is known for {}", names.join(", ")))
            .with_help(format!("pass {}{known}", examples.join(" "))))
    }

    /// The name of a buffer's type, or of the parameter that gives it.
    pub(super) fn type_name<'a>(&'a self, buffer: &'a BufferView) -> Parsed<&'a Name> {
        buffer.ty.as_ref().or(self.type_parameters.first()).ok_or_else(|| {
            let name = &buffer.name.text;
            Diagnostic::new(buffer.name.span, format!("`{name}` has no type, as the kernel has no type parameter"))
                .with_help(format!("write `{name}<f32>: …`, or `{}<T | …>`", self.name.text))
        })
    }
}

fn the_types() -> String {
    format!("the types are {}", ScalarType::ALL.map(ScalarType::name).join(", "))
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type(ty) => ty.fmt(f),
            Self::Size(size) => size.fmt(f),
            Self::Real(value) => write!(f, "{:?}", value.to_f64()),
        }
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(name, value): (&String, _)| match self.open.iter().find(|open| open.name == *name) {
            Some(Open { range, .. }) => format!("{name}={}..{}", range.start(), range.end()),
            None => format!("{name}={value}"),
        };
        f.write_str(&Vec::from_iter(self.values.iter().map(pair)).join(" "))
    }
}
