//! The value types that a kernel file defines, as the casts that scripts call.

use ir::{Builtin, CellFormat, External, KernelText};

use super::file::{Contents, Files};
use super::functions::{Checks, Functions};
use super::syntax::{Definition, TypeDefinition};
use super::{Arguments, collect};
use crate::ast::Name;
use crate::expression::kind_named;
use crate::script::value_type_named;
use crate::{Diagnostic, Diagnostics, Parsed, Source};

/// Each is called `as.NAME`.
pub fn value_types(source: &Source) -> Result<Vec<&'static Builtin>, Diagnostics> {
    let mut files = Files::new(source);
    let casts =
        files.contents_of(source).and_then(|contents| collect(&contents.types, |ty| cast(source, &contents, ty)));
    casts.map_err(|mistake| Diagnostics::across(&files.sources, vec![mistake]))
}

fn cast(source: &Source, contents: &Contents, ty: &TypeDefinition) -> Parsed<&'static Builtin> {
    let TypeDefinition { name, values, codes, encode, decode } = ty;
    if value_type_named(&name.text).is_some() || kind_named(&name.text).is_some() {
        return Err(Diagnostic::new(name.span, format!("`{}` is a type already", name.text)));
    }
    let (arguments, (type_parameters, size_parameters, inputs, outputs, steps)) =
        (Arguments::default(), Default::default());
    let (functions, own) = (contents.functions.clone(), name.clone());
    let scope = Definition { functions, name: own, type_parameters, size_parameters, inputs, outputs, steps, depth: 0 };
    let conversion = |function: &Name, from: &Name, to: &Name| {
        let (mut checks, from, to) = (Checks::new(), arguments.ty(from)?, arguments.ty(to)?);
        let function = Functions::new(&scope, &arguments, &mut checks).scalar(function, (&[from], &[]), &[Some(to)])?;
        let failure = checks.values().next().map(|check| {
            Diagnostic::new(check.span, "a conversion must not be able to fail, and this may divide by zero")
        });
        failure.map_or(Ok(function), Err)
    };
    let format = CellFormat { encode: conversion(encode, values, codes)?, decode: conversion(decode, codes, values)? };
    let description =
        External::ValueType(KernelText { file: source.name().into(), text: source.text().into() }, name.text.clone());
    Ok(Builtin::known(&description).unwrap_or_else(|| {
        Builtin::external(description, ir::builtins::cast_to(&name.text, Box::leak(Box::new(format))))
    }))
}
