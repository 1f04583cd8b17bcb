//! Finds the built-in that an operation calls. `spelling` in `ir/src/print.rs` is the way back.

use ir::{Builtin, Constant, Kind};

use super::attributes::Attributes;
use super::syntax::Operation;
use crate::{Diagnostic, Parsed};

/// The operations that are no calls of built-ins.
const STRUCTURE: [&str; 12] =
    ["constant", "function", "call", "return", "if", "for", "while", "do", "map", "yield", "break", "continue"];

/// The first overload that fits the signature. Parameters beyond the operands have defaults.
pub fn builtin<'a>(
    name: &str,
    operation: &Operation,
    attributes: &mut Attributes,
    mut builtins: &'a [&'static Builtin],
    externals: &'a [&'static Builtin],
) -> Parsed<&'static Builtin> {
    if let Some(number) = attributes.take("external") {
        let place = if let Constant::Scalar(_, place) = number.constant()? {
            usize::try_from(place.to_i128()).ok()
        } else {
            None
        };
        let external = place.and_then(|place| externals.get(place));
        builtins = std::slice::from_ref(
            external.ok_or_else(|| Diagnostic::new(number.span, "`daphne.externals` has no such entry"))?,
        );
    }
    let Operation { operand_kinds: operands, result_kinds: results, span, .. } = operation;
    let overloads: Vec<_> = builtins.iter().copied().filter(|builtin| builtin.name == name).collect();
    if overloads.is_empty() {
        let known = builtins.iter().map(|builtin| builtin.name.as_str()).chain(STRUCTURE);
        let mistake = Diagnostic::new(operation.name.span, format!("unknown operation `daphne.{name}`"));
        return Err(mistake.suggesting(name, known));
    }
    if attributes.flag("view")? {
        let message = "a view is `[rows]` or `[columns]` of a matrix, at one position or between two";
        return ir::builtins::view_for(overloads[0], operands).ok_or_else(|| Diagnostic::new(*span, message));
    }
    // Wrong results are left for the verifier to name.
    let misfit = |builtin: &'static Builtin| {
        let omitted = builtin.parameters.get(operands.len()..).unwrap_or_default();
        let all = [&operands[..], &vec![Kind::Scalar; omitted.len()]].concat();
        (omitted.iter().all(|parameter| parameter.default.is_some()) && builtin.accepts(&all))
            .then(|| ((builtin.result_kinds(&all) != *results, !omitted.is_empty()), builtin))
    };
    let best = overloads.iter().copied().filter_map(misfit).min_by_key(|&(misfit, _)| misfit);
    best.map(|(_, builtin)| builtin).ok_or_else(|| {
        let forms = overloads.iter().map(ToString::to_string).collect::<Vec<_>>().join("\nor ");
        Diagnostic::new(*span, format!("`{name}` cannot take the operands {}", Kind::list(operands)))
            .with_help(format!("its form is {forms}"))
    })
}
