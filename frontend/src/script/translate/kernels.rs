//! Calls of the kernel files that a script imports.

use ir::{Constant, ValueId, ValueType};
use mdh::ScalarType;

use super::{Translated, Translator};
use crate::ast::{Argument, ExprKind, Name};
use crate::script::statement::ImportedKernel;
use crate::{Diagnostic, Span};

impl<'a> Translator<'a> {
    /// The one of `kernels`, which all go by `name`.
    pub fn only_kernel(&mut self, name: &Name, kernels: &[&'a ImportedKernel]) -> Option<&'a ImportedKernel> {
        let [first, second, ..] = kernels else { return kernels.first().copied() };
        let message = format!("`{}` may be the kernel of {} or that of {}", name.text, first.path, second.path);
        let help = "import them under different prefixes, with `as`, and call them by those";
        self.report(Diagnostic::new(name.span, message).with_help(help))
    }

    pub fn kernel_argument(&mut self, kernel: &ImportedKernel, Argument { name, value }: &Argument) -> Translated {
        let is_type = |name: &&Name| {
            kernel.file.type_parameters().any(|own| own == name.text)
                && kernel.file.input_names().all(|own| own != name.text)
        };
        let Some(name) = name.as_ref().filter(is_type) else { return self.value(value) };
        let ty = match &value.kind {
            ExprKind::Variable(word) if let Some(ty) = ScalarType::from_name(word) => Some(ty),
            _ => {
                let value = self.value(value)?;
                let Some(Constant::Text(text)) = &self.program.values[value].constant else {
                    return self.no_type(name);
                };
                ScalarType::from_name(text)
            }
        };
        let Some(ty) = ty else { return self.no_type(name) };
        Some(self.program.constant(Constant::Scalar(ValueType::Number(ty), ty.of(0))))
    }

    pub fn cast_to_imported(&mut self, name: &Name, value: ValueId, span: Span) -> Translated {
        let kind = self.kind(value);
        let refusal = match self.casts_to(&name.text)[..] {
            [cast] if cast.accepts(&[kind]) => {
                return self.emit(ir::OperationKind::Call(cast), vec![value], &[kind], span).pop();
            }
            [_] => format!("a {kind} cannot be cast to `{}`", name.text),
            _ => format!("several imported files define the type `{}`", name.text),
        };
        self.report(Diagnostic::new(span, refusal))
    }

    fn no_type(&mut self, parameter: &Name) -> Translated {
        let mistake = Diagnostic::new(parameter.span, format!("`{}` must be the name of a type", parameter.text));
        self.report(mistake.with_help(format!("the types are {}", ScalarType::ALL.map(ScalarType::name).join(", "))))
    }

    /// If a kernel is called by no other name, a call of its file's stem was probably meant for it.
    pub fn check_hidden_kernels(&mut self) {
        for (kernel, span) in std::mem::take(&mut self.functions.hidden) {
            if !self.functions.called_kernels.iter().any(|called| called.path == kernel.path) {
                let (stem, name) = (&kernel.stem, kernel.file.name());
                let mistake =
                    Diagnostic::new(span, format!("`{stem}` is both a built-in and the file of the kernel `{name}`"));
                self.mistakes
                    .push(mistake.with_help(format!("call `{name}`, or remove the import to call the built-in")));
            }
        }
    }

    /// Only inputs go by position. A name that an input shares with a parameter is the input's until that is given.
    pub fn call_kernel(
        &mut self,
        kernel: &ImportedKernel,
        passed: &[super::calls::Passed],
        span: Span,
    ) -> Option<Vec<ValueId>> {
        let (parameters, inputs, own) =
            (&kernel.builtin.parameters, kernel.file.input_names().count(), kernel.file.name());
        let refusal = |span, message: String| {
            Diagnostic::new(span, message)
                .with_help(format!("its form is {}, with parameters given by name", kernel.form()))
        };
        let mut operands = vec![None; parameters.len()];
        for (position, &(name, value)) in passed.iter().enumerate() {
            let is_named = |at: &usize| name.is_some_and(|name| name.text == parameters[*at].name);
            let mut named = (0..parameters.len()).filter(is_named).peekable();
            let position = match (name, named.peek().is_some()) {
                (None, _) if position < inputs => position,
                (None, _) => {
                    return self.report(refusal(span, format!("`{own}` is given more inputs than its {inputs}")));
                }
                (Some(_), true) if let Some(free) = named.find(|&at| operands[at].is_none()) => free,
                (Some(name), true) => {
                    return self.report(refusal(name.span, format!("`{}` is given twice", name.text)));
                }
                (Some(name), false) => {
                    return self
                        .report(refusal(name.span, format!("`{own}` has no input or parameter `{}`", name.text)));
                }
            };
            let (ir::Parameter { name, accepts, .. }, kind) = (&parameters[position], self.kind(value));
            if !accepts.admits(kind) {
                return self.report(refusal(span, format!("`{name}` of `{own}` must be a {accepts}, not a {kind}")));
            }
            operands[position] = Some(value);
        }
        let mut all = Vec::new();
        for (operand, ir::Parameter { name, default, .. }) in operands.into_iter().zip(parameters) {
            let operand = operand.or_else(|| Some(self.program.constant(default.clone()?)));
            all.push(operand.or_else(|| self.report(refusal(span, format!("`{own}` needs its input `{name}`"))))?);
        }
        let results = kernel.builtin.result_kinds(&self.program.kinds(&all));
        Some(self.emit(ir::OperationKind::Call(kernel.builtin), all, &results, span))
    }
}
