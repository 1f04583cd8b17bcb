//! A kernel file applied to a script's scalars, matrices and tensors.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use ir::{Accepts, Builtin, Constant, External, Graph, KernelText, Returns, Term, Type, ValueType};

use super::syntax::BufferView;
use super::{Argument, Arguments, Input, KernelFile, counted};
use crate::{Diagnostic, Diagnostics, Parsed, Source};

/// The function that importing the file gives. Its operands are the kernel's inputs, then its parameters: a size, or any
/// number of the type that is meant, or `false` for one that is to be inferred.
pub fn imported(text: &KernelText) -> Result<&'static Builtin, Diagnostics> {
    let file = super::parse(&Source::new(&text.file, &text.text))?;
    Ok(Builtin::external(External::Imported(text.clone()), file.into_builtin()))
}

impl KernelFile {
    /// Adds its md_homs to `graph`, for one of `operands` for each input. Parameters that `arguments` lacks are inferred.
    pub fn apply(&self, graph: &mut Graph, operands: &[Term], mut arguments: Arguments) -> Result<Vec<Term>, String> {
        let describe = |mistake: &Diagnostic| {
            let mistake = &self.as_written(mistake.clone());
            let help = mistake.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
            let source = self.sources.holding(mistake.span);
            let line = source.line(mistake.span);
            format!("{}{help} (in `{}`, {}:{line})", mistake.message, self.name(), source.name())
        };
        self.infer_from_terms(operands, &mut arguments).map_err(|mistake| describe(&mistake))?;
        let instance = self.instantiate(&arguments).map_err(|mistakes| describe(&mistakes.list()[0]))?;
        let checks: Vec<_> = instance.checks.values().map(|check| interned(&describe(check))).collect();
        graph.embed(&instance.kernel, operands, &checks)
    }

    pub fn type_parameters(&self) -> impl Iterator<Item = &str> {
        self.definition.type_parameters.iter().map(|parameter| parameter.text.as_str())
    }

    fn into_builtin(self) -> Builtin {
        let accepts = |input: &BufferView| if input.rank() == 0 { Accepts::Array } else { Accepts::MatrixOrTensor };
        let inputs: Vec<_> =
            self.definition.supplied().map(|input| (interned(&input.name.text), accepts(input))).collect();
        let outputs = self.definition.outputs.iter();
        let returns: Vec<_> =
            outputs.map(|&(_, rank)| if rank == 0 { Returns::Scalar } else { Returns::MatrixOrTensor }).collect();
        let parameters: Vec<_> = self.definition.parameters().map(|parameter| interned(&parameter.text)).collect();
        let (label, count) = (self.name().to_owned(), inputs.len());
        let builtin = Builtin::several_homs(&format!("mdh.{label}"), &inputs, &returns, move |graph, operands| {
            let arguments = self.given(graph, &operands[count..])?;
            self.apply(graph, &operands[..count], arguments)
        });
        let optional = |builtin: Builtin, name| builtin.optional(name, Accepts::Shaping, Constant::bool(false));
        parameters.into_iter().fold(builtin.labelled(&label), optional)
    }

    fn given(&self, graph: &Graph, operands: &[Term]) -> Result<Arguments, String> {
        let mut arguments = Arguments::default();
        for (parameter, &operand) in self.definition.parameters().zip(operands) {
            let value = graph.known(operand).expect("a block is planned for the values of its shaping operands");
            let size = i64::try_from(value.to_i128()).ok().filter(|_| value.to_f64().fract() == 0.0);
            let argument = match size {
                _ if operand.element() == ValueType::Bool && !value.is_true() => continue,
                _ if self.definition.type_parameters.contains(parameter) => Argument::Type(value.ty()),
                Some(size) => Argument::Size(size.into()),
                None => Argument::Real(value.cast(mdh::ScalarType::F64)),
            };
            arguments.values.insert(parameter.text.clone(), argument);
        }
        Ok(arguments)
    }

    fn infer_from_terms(&self, operands: &[Term], arguments: &mut Arguments) -> Parsed<()> {
        let definition = &self.definition;
        let types =
            self.definition.supplied().map(|buffer| definition.type_name(buffer)).collect::<Parsed<Vec<_>>>()?;
        for parameter in &definition.type_parameters {
            let own = operands.iter().zip(&types).filter(|(_, ty)| ty.text == parameter.text);
            if let Some(ty) = own.map(|(operand, _)| operand.element()).reduce(ValueType::promote) {
                arguments
                    .values
                    .entry(parameter.text.clone())
                    .or_insert(Argument::Type(if ty == ValueType::Bool { ty.arithmetic() } else { ty }.storage()));
            }
        }
        let shapes = self.definition.supplied().zip(operands).map(|(buffer, &operand)| shape_for(buffer, operand));
        let shapes = shapes.collect::<Parsed<Vec<_>>>()?;
        let mut inputs = Vec::new();
        for (((buffer, operand), ty), shape) in self.definition.supplied().zip(operands).zip(types).zip(&shapes) {
            let (name, given, ty) = (&buffer.name.text, operand.element(), arguments.ty(ty)?);
            let is_number = matches!(operand.ty, Type::Scalar(_)) && (ty.is_float() || !given.is_float());
            if !is_number && given.promote(ValueType::Number(ty)) != ValueType::Number(ty) {
                let mistake = Diagnostic::new(buffer.name.span, format!("`{name}` must be {ty}, but is {given}"));
                return Err(mistake.with_help(format!("convert it with `as.{ty}`")));
            }
            inputs.push(Input { name, ty, shape });
        }
        self.infer_from_matrices(arguments, &inputs)
    }
}

/// That of a matrix has at most two axes.
fn shape_for(buffer: &BufferView, operand: Term) -> Parsed<Vec<usize>> {
    let (rank, [rows, columns]) = (buffer.rank(), operand.shape());
    if let Type::Tensor(_, shape) = operand.ty {
        let (name, extents) = (&buffer.name.text, shape.extents());
        let message = format!("`{name}` has {}, so it takes no tensor of the shape {extents:?}", counted(rank, "axis"));
        return if extents.len() == rank {
            Ok(extents.into())
        } else {
            Err(Diagnostic::new(buffer.name.span, message))
        };
    }
    let wanted = match (rank, [rows, columns]) {
        (0, [1, 1]) => return Ok(Vec::new()),
        (1, [1, cells] | [cells, 1]) => return Ok(vec![cells]),
        (0, _) => "a scalar",
        (1, _) => "a column or a row",
        _ => return Ok(vec![rows, columns]),
    };
    let (name, axes) = (&buffer.name.text, counted(rank, "axis"));
    let message = format!("`{name}` has {axes}, so it takes {wanted}, not a {rows}x{columns} matrix");
    Err(Diagnostic::new(buffer.name.span, message))
}

/// Built-ins and their messages live as long as the process.
pub(crate) fn interned(text: &str) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(text).copied().unwrap_or_else(|| {
        let text = text.to_owned().leak();
        known.insert(text);
        text
    })
}
