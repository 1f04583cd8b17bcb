//! Whether the statements of a nest may each run for all iterations before the next does.

use mdh::Size;

use super::indices::{Range, counters, step};
use super::syntax::{Function, VariableId};
use crate::{Diagnostic, Parsed, Span};

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
    /// With this operator.
    Combine(&'static str),
}

pub struct Access {
    pub variable: VariableId,
    pub subscripts: Vec<Size>,
    pub loops: Vec<Range>,
    pub kind: Use,
    /// Whether a test of a counter may keep it from cells that its loops would reach.
    pub is_guarded: bool,
    pub span: Span,
}

/// Two accesses that do not commute must meet at a cell only within one iteration of the loops around both.
pub fn check(function: &Function, earlier: &[Access], new: &Access) -> Parsed<()> {
    let conflicts = |old: &&Access| old.variable == new.variable && (old.kind != new.kind || new.kind == Use::Write);
    for old in earlier.iter().filter(conflicts) {
        let common =
            old.loops.iter().zip(&new.loops).take_while(|(a, b)| a.number == b.number).map(|(range, _)| range.counter);
        for counter in common {
            let tells_iteration = |(a, b): (&Size, &Size)| {
                a == b
                    && counters(a, &old.loops) == [counter]
                    && counters(b, &new.loops) == [counter]
                    && step(a, counter).constant().is_some()
            };
            if !old.subscripts.iter().zip(&new.subscripts).any(tells_iteration) {
                return Err(carried(
                    function,
                    new.variable,
                    counter,
                    if old.kind == Use::Read { old.span } else { new.span },
                ));
            }
        }
    }
    Ok(())
}

pub fn carried(function: &Function, variable: VariableId, counter: VariableId, span: Span) -> Diagnostic {
    let [name, counter] = [variable, counter].map(|id| &function.variables[id].name.text);
    let mistake = Diagnostic::new(
        span,
        format!("`{name}` may carry a value from one iteration of the loop over `{counter}` to another"),
    );
    mistake.with_help(
        "iterations may only meet in a sum, a product, a minimum or a maximum; declare a temporary inside its loop",
    )
}
