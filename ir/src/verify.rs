//! The rules that the passes and the executor rely on: one definition before each use, kinds that agree, and jumps
//! that have somewhere to go.

use cranelift_entity::EntitySet;

use crate::{
    Builtin, Constant, FunctionId, Jump, Kind, Operation, OperationKind, Overloads, Program, Region, Span, ValueId,
    ValueType,
};

/// A mistake in DaphneIR that was written or edited; in that of a script, a compiler bug.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Malformed {
    pub culprit: Culprit,
    pub message: String,
}

/// An operation is known by its span, and a region by its place in [`Operation::regions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Culprit {
    Script,
    Function(FunctionId),
    Operation(Span),
    Parameters(Span, usize),
    Yield(Span, usize),
}

type Verdict = Result<(), Malformed>;

impl Culprit {
    fn unless(self, holds: bool, message: impl FnOnce() -> String) -> Verdict {
        if holds { Ok(()) } else { Err(Malformed { culprit: self, message: message() }) }
    }

    fn expects(self, subject: &str, wanted: &[Kind], found: &[Kind]) -> Verdict {
        self.unless(wanted == found, || format!("{subject} must be {}, not {}", Kind::list(wanted), Kind::list(found)))
    }
}

impl Program {
    pub fn verify(&self) -> Verdict {
        let (defined, visible) = (EntitySet::new(), EntitySet::new());
        let mut verifier = Verifier { program: self, defined, visible, returned: None, around: Vec::new() };
        for (value, data) in &self.values {
            let Some(constant) = &data.constant else { continue };
            let is_sound = data.kind == Kind::Scalar && is_of_its_type(constant);
            Culprit::Script.unless(is_sound, || format!("{constant:?} is no value of its type"))?;
            verifier.define(&[value], Culprit::Script)?;
        }
        let is_closed = self.body.parameters.is_empty() && self.body.yields.is_empty();
        Culprit::Script.unless(is_closed, || "the script takes and yields no values".into())?;
        self.functions.keys().try_for_each(|function| verifier.function(function))?;
        verifier.returned = None;
        verifier.region(&self.body, None, Culprit::Script)
    }

    /// Whether nothing after the operations is ever reached, so that their region may do without a yield.
    pub fn diverge(&self, operations: &[Operation]) -> bool {
        operations.last().is_some_and(|last| match &last.kind {
            OperationKind::While { test, body, .. } => self.ends_in_true(&test.yields) && !breaks(body),
            _ => always_jumps(last),
        })
    }

    fn ends_in_true(&self, values: &[ValueId]) -> bool {
        values.last().and_then(|&last| self.number(last)).is_some_and(|(_, value)| value.is_true())
    }
}

fn is_of_its_type(constant: &Constant) -> bool {
    match *constant {
        Constant::Text(_) => true,
        Constant::Scalar(ValueType::Text, _) => false,
        Constant::Scalar(ty, value) => value.ty() == ty.storage() && (ty != ValueType::Bool || value.bits() <= 1),
    }
}

fn always_jumps(operation: &Operation) -> bool {
    match &operation.kind {
        OperationKind::If { then, otherwise } => then.diverges && otherwise.diverges,
        kind => matches!(kind, OperationKind::Jump(_)),
    }
}

/// Whether it can leave the loop whose body it is, or is a branch of.
fn breaks(region: &Region) -> bool {
    region.operations.iter().any(|operation| match &operation.kind {
        OperationKind::If { then, otherwise } => breaks(then) || breaks(otherwise),
        kind => matches!(kind, OperationKind::Jump(Jump::Break)),
    })
}

struct Verifier<'a> {
    program: &'a Program,
    defined: EntitySet<ValueId>,
    visible: EntitySet<ValueId>,
    /// Of the function that it is in.
    returned: Option<&'a [Kind]>,
    /// The innermost is last.
    around: Vec<Enclosure>,
}

/// A region that matters to the jumps inside it.
enum Enclosure {
    /// With the kinds of its state.
    Loop(Vec<Kind>),
    /// It is left only by its yield.
    Sealed(&'static str),
}

impl Verifier<'_> {
    fn function(&mut self, id: FunctionId) -> Verdict {
        let (function, culprit) = (&self.program.functions[id], Culprit::Function(id));
        let (name, parameters) = (&function.name, self.program.kinds(&function.body.parameters));
        culprit.unless(function.declared.len() == parameters.len(), || {
            format!("`{name}` must declare a type for each of its parameters, {}", Kind::list(&parameters))
        })?;
        for (kind, _) in parameters.iter().zip(&function.declared).filter(|(_, declared)| declared.is_some()) {
            let has_value_type = matches!(kind, Kind::Scalar | Kind::Matrix | Kind::Tensor);
            culprit.unless(has_value_type, || format!("`{name}` cannot declare a value type for a {kind}"))?;
        }
        self.returned = Some(&function.results);
        self.region(&function.body, None, culprit)?;
        culprit.unless(function.body.diverges, || format!("the function `{name}` can end without a `return`"))
    }

    /// `test` sees the region's parameters. `end` is to blame for how it ends.
    fn region(&mut self, region: &Region, test: Option<(&Region, Culprit)>, end: Culprit) -> Verdict {
        self.define(&region.parameters, end)?;
        if let Some((test, end)) = test {
            self.sealed(test, "the test of a loop", Kind::Scalar, end)?;
        }
        let mut is_reached = true;
        for operation in &region.operations {
            let culprit = Culprit::Operation(operation.span);
            culprit.unless(is_reached, || "this is never reached, because every path has jumped before it".into())?;
            self.uses(&operation.operands, culprit)?;
            self.operation(operation)?;
            self.define(&operation.results, culprit)?;
            is_reached = !always_jumps(operation);
        }
        if region.diverges {
            let is_so = region.yields.is_empty() && self.program.diverge(&region.operations);
            end.unless(is_so, || "this region is said never to yield, but can".into())?;
        } else {
            end.unless(is_reached, || "this yield is never reached, because every path has jumped before it".into())?;
        }
        self.uses(&region.yields, end)?;
        for &value in region.operations.iter().flat_map(|operation| &operation.results).chain(&region.parameters) {
            self.visible.remove(value);
        }
        Ok(())
    }

    fn sealed(&mut self, region: &Region, what: &'static str, yielded: Kind, end: Culprit) -> Verdict {
        self.around.push(Enclosure::Sealed(what));
        self.region(region, None, end)?;
        self.around.pop();
        end.expects(&format!("what {what} yields"), &[yielded], &self.program.kinds(&region.yields))
    }

    fn loop_body(&mut self, body: &Region, test: Option<(&Region, Culprit)>, state: &[Kind], end: Culprit) -> Verdict {
        self.around.push(Enclosure::Loop(state.to_vec()));
        self.region(body, test, end)?;
        self.around.pop();
        self.yields(body, "the next state of this loop", state, end)
    }

    fn yields(&self, region: &Region, subject: &str, wanted: &[Kind], end: Culprit) -> Verdict {
        if region.diverges { Ok(()) } else { end.expects(subject, wanted, &self.program.kinds(&region.yields)) }
    }

    fn operation(&mut self, operation: &Operation) -> Verdict {
        let (program, span, culprit) = (self.program, operation.span, Culprit::Operation(operation.span));
        let (operands, results) = (program.kinds(&operation.operands), program.kinds(&operation.results));
        let takes = |position: usize, region: &Region, subject: &str, wanted: &[Kind]| {
            Culprit::Parameters(span, position).expects(subject, wanted, &program.kinds(&region.parameters))
        };
        let after_scalars = |count: usize| [&vec![Kind::Scalar; count][..], &results].concat();
        let end = |position| Culprit::Yield(span, position);
        match &operation.kind {
            OperationKind::Call(builtin) => self.call(builtin, operation, &operands, &results),
            OperationKind::If { then, otherwise } => {
                culprit.expects("the operands of `if`", &[Kind::Scalar], &operands)?;
                [then, otherwise].into_iter().enumerate().try_for_each(|(position, arm)| {
                    takes(position, arm, "the parameters of a branch", &[])?;
                    self.region(arm, None, end(position))?;
                    self.yields(arm, "what this branch yields", &results, end(position))
                })
            }
            OperationKind::For { body, .. } => {
                culprit.unless([2, 3].map(after_scalars).contains(&operands), || {
                    let (state, given) = (Kind::list(&results), Kind::list(&operands));
                    format!("`for` takes two or three scalars and then a state like its results, {state}, not {given}")
                })?;
                takes(0, body, "the counter and the state", &after_scalars(1))?;
                self.loop_body(body, None, &results, end(0))
            }
            OperationKind::While { test, body, .. } => {
                culprit.expects("the initial state, like the results,", &results, &operands)?;
                takes(0, test, "the test's own parameters", &[])?;
                takes(1, body, "the state", &results)?;
                self.loop_body(body, Some((test, end(0))), &results, end(1))
            }
            OperationKind::Map { body } => {
                culprit.expects("the operands of `map`", &[Kind::Matrix], &operands)?;
                culprit.expects("the results of `map`", &[Kind::Matrix], &results)?;
                takes(0, body, "the parameters of a `map`", &[Kind::Scalar])?;
                self.sealed(body, "the body of a `map`", Kind::Scalar, end(0))
            }
            OperationKind::Paramserv { .. } => {
                use Kind::{List, Matrix};
                culprit.expects("the operands of `paramserv`", &crate::PARAMSERV.map(|(_, kind)| kind), &operands)?;
                culprit.expects("the results of `paramserv`", &[List], &results)?;
                let signatures: [&[Kind]; 3] = [&[List, Matrix, Matrix], &[List, List], &[Matrix, Matrix]];
                operation.regions().into_iter().zip(signatures).enumerate().try_for_each(
                    |(position, (region, kinds))| {
                        takes(position, region, "the parameters of this region", kinds)?;
                        self.sealed(region, "a region of `paramserv`", kinds[0], end(position))
                    },
                )
            }
            OperationKind::Invoke(overloads) => self.invocation(overloads, &operands, &results, culprit),
            OperationKind::Jump(jump) => {
                culprit.expects("the results of a jump", &[], &results)?;
                self.jump(*jump, &operands, culprit)
            }
        }
    }

    fn call(&self, builtin: &Builtin, operation: &Operation, operands: &[Kind], results: &[Kind]) -> Verdict {
        let (name, culprit) = (&builtin.name, Culprit::Operation(operation.span));
        culprit.unless(builtin.accepts(operands), || {
            format!("`{name}` cannot take the operands {}; its form is {builtin}", Kind::list(operands))
        })?;
        let own = builtin.result_kinds(operands);
        culprit
            .unless(own == results, || format!("`{name}` gives {}, not {}", Kind::list(&own), Kind::list(results)))?;
        culprit.unless(!builtin.needs_switch || self.program.ends_in_true(&operation.operands), || {
            format!("`{name}` gives {} only if its last operand is a constant that is true", Kind::list(results))
        })
    }

    fn invocation(&self, overloads: &Overloads, operands: &[Kind], results: &[Kind], culprit: Culprit) -> Verdict {
        culprit.unless(!overloads.candidates.is_empty(), || "a call needs at least one callee".into())?;
        overloads.candidates.iter().try_for_each(|&candidate| {
            culprit
                .unless(self.program.functions.is_valid(candidate), || format!("there is no function {candidate}"))?;
            let function = &self.program.functions[candidate];
            let (name, parameters) = (&function.name, self.program.kinds(&function.body.parameters));
            culprit.expects(&format!("the arguments of `{name}`"), &parameters, operands)?;
            let wanted = if results.is_empty() { results } else { &function.results };
            culprit.expects(&format!("the results of `{name}`"), wanted, results)
        })
    }

    fn jump(&self, jump: Jump, operands: &[Kind], culprit: Culprit) -> Verdict {
        let refuse = |message| Err(Malformed { culprit, message });
        let mut around = self.around.iter().rev();
        let nearest = around.find(|enclosure| jump != Jump::Return || matches!(enclosure, Enclosure::Sealed(_)));
        match (nearest, jump, self.returned) {
            (Some(Enclosure::Sealed(what)), ..) => refuse(format!("a jump cannot leave {what}")),
            (Some(Enclosure::Loop(state)), ..) => culprit.expects("the state of this loop", state, operands),
            (None, Jump::Return, Some(results)) => culprit.expects("what this function returns", results, operands),
            (None, Jump::Return, None) => refuse("`return` is not inside a function".into()),
            (None, ..) => refuse("this is not inside a loop".into()),
        }
    }

    fn define(&mut self, values: &[ValueId], culprit: Culprit) -> Verdict {
        values.iter().try_for_each(|&value| {
            self.visible.insert(value);
            culprit.unless(self.defined.insert(value), || format!("{value} is defined twice"))
        })
    }

    fn uses(&self, values: &[ValueId], culprit: Culprit) -> Verdict {
        let undefined = |value| format!("{value} is used where it is not defined");
        values.iter().try_for_each(|&value| culprit.unless(self.visible.contains(value), || undefined(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builtins;

    fn call(name: &str, operands: &[ValueId], results: &[ValueId]) -> Operation {
        let kind = OperationKind::Call(builtins::named(name).next().unwrap());
        Operation { kind, operands: operands.to_vec(), results: results.to_vec(), span: Span::default() }
    }

    /// The other rules are tested on text, with the reader.
    #[test]
    fn the_rules_that_no_text_can_break_are_enforced() {
        let mut program = Program::default();
        let (yes, a, b) =
            (program.constant(Constant::bool(true)), program.new_value(Kind::Scalar), program.new_value(Kind::Scalar));
        let mut verdict = |operations| {
            program.body.operations = operations;
            program.verify().map_or_else(|malformed| malformed.message, |()| "sound".into())
        };
        let branch = |then| Operation {
            kind: OperationKind::If { then, otherwise: Region::default() },
            ..call("abs", &[yes], &[])
        };
        assert_eq!(verdict(vec![call("abs", &[yes], &[a]), call("abs", &[a], &[b])]), "sound");
        assert_eq!(verdict(vec![call("abs", &[yes], &[a]), call("abs", &[yes], &[a])]), "%1 is defined twice");
        assert!(verdict(vec![call("nrow", &[yes], &[a])]).starts_with("`nrow` cannot take the operands (scalar)"));
        let then = Region { operations: vec![call("abs", &[yes], &[a])], ..Region::default() };
        assert_eq!(verdict(vec![branch(then), call("abs", &[a], &[b])]), "%1 is used where it is not defined");
        let then = Region { diverges: true, ..Region::default() };
        assert_eq!(verdict(vec![branch(then)]), "this region is said never to yield, but can");

        program.constant(Constant::Scalar(ValueType::Bool, mdh::Scalar::Ui8(2)));
        assert!(program.verify().unwrap_err().message.ends_with("is no value of its type"));
    }
}
