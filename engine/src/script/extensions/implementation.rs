//! An entry of a catalogue as a built-in. Its results have the types and shapes of the built-in that it stands for.

use std::collections::BTreeMap;

use frontend::kernel::{Arguments, KernelFile};
use frontend::{Diagnostics, Source};
use ir::infer::{Fact, Foreseen};
use ir::{
    Builtin, Definition, External, ExternalCode, Graph, Implementation, KernelText, Returns, Term, Type, ValueType,
};
use mdh::Scalar;
use runtime::ForeignFunction;
use values::Value;

use super::signature::Signature;

pub(super) fn builtin(entry: &Implementation) -> Result<&'static Builtin, String> {
    let (signature, description) = (Signature::new(entry)?, External::Implementation(entry.clone()));
    let (name, parameters, returns) = (signature.name.clone(), signature.parameters(), signature.returns());
    match &entry.code {
        ExternalCode::Kernel(text, given) => {
            let kernel = StandIn::new(signature, text, given)?;
            let builtin = Builtin::several_homs(&name, &parameters, &returns, move |graph, x| kernel.apply(graph, x));
            Ok(Builtin::external(description, builtin.labelled(&entry.name)))
        }
        ExternalCode::Library(path) => {
            let (function, previewed) = (ForeignFunction::load(path, &entry.name)?, Signature::new(entry)?);
            let definition = runtime::define_operation(
                move |operands| {
                    let known =
                        |value: &Value| (value.ty(), matches!(value, Value::Scalar(..)).then(|| value.scalar()));
                    let results = signature.result_types(&operands.iter().map(known).collect::<Vec<_>>())?;
                    function.call(&signature.passed(operands), &results)
                },
                move |operands| foresee(&previewed, operands),
            );
            Ok(Builtin::external(description, Builtin::new(&name, &parameters, &returns, definition)))
        }
    }
}

/// Gives whether the implementation can take the operands. A plan knows the answer, so it costs no work.
pub(super) fn test(entry: &Implementation) -> Result<&'static Builtin, String> {
    let (signature, builtin) =
        (Signature::new(entry)?, super::external_builtin(&External::Implementation(entry.clone()))?);
    let (name, parameters) = (format!("{} fits", signature.name), signature.parameters());
    let test = Builtin::several_homs(&name, &parameters, &[Returns::Scalar], move |graph, operands| {
        let known = known(graph, operands);
        let fits = signature.result_types(&known).is_ok()
            && (!matches!(builtin.definition, Definition::Homs(_)) || takes(builtin, &known));
        Ok(vec![graph.constant(ValueType::Bool, Scalar::Ui8(fits.into()))])
    });
    Ok(Builtin::external(External::Fits(entry.clone()), test.taking_text()))
}

fn takes(builtin: &'static Builtin, operands: &[(Type, Option<Scalar>)]) -> bool {
    let mut trial = Graph::default();
    let term = |&(ty, value): &(Type, Option<Scalar>)| match (ty, value) {
        (Type::Scalar(ty), Some(value)) => trial.constant(ty, value),
        _ => trial.input(ty),
    };
    let terms: Vec<_> = operands.iter().map(term).collect();
    builtin.apply(&mut trial, &terms, ir::Span::default()).is_ok()
}

fn known(graph: &Graph, operands: &[Term]) -> Vec<(Type, Option<Scalar>)> {
    operands.iter().map(|&operand| (operand.ty, graph.known(operand))).collect()
}

fn foresee(signature: &Signature, operands: &[&Fact]) -> Foreseen {
    let known = |(fact, (_, accepts)): (&&Fact, (_, ir::Accepts))| {
        Some((fact.ty()?, fact.number())).filter(|(_, value)| value.is_some() || accepts != ir::Accepts::Shaping)
    };
    let known: Option<Vec<_>> = operands.iter().zip(signature.parameters()).map(known).collect();
    match known.map(|known| signature.result_types(&known)).transpose() {
        Ok(results) => Foreseen::Gives(results.into_iter().flatten().map(Fact::typed).collect()),
        Err(why) => Foreseen::Fails(why),
    }
}

/// A kernel file in the place of a built-in.
struct StandIn {
    signature: Signature,
    file: KernelFile,
    arguments: Arguments,
}

impl StandIn {
    fn new(signature: Signature, text: &KernelText, given: &BTreeMap<String, String>) -> Result<Self, String> {
        let shown = |mistakes: Diagnostics| mistakes.to_string().trim_start_matches("error: ").to_owned();
        let file = frontend::kernel::parse(&Source::new(&text.file, &text.text)).map_err(shown)?;
        let arguments =
            file.arguments(given.iter().map(|(name, value)| (name.as_str(), value.as_str()))).map_err(shown)?;
        let own = [file.input_names().count(), file.output_names().count()];
        let listed = [signature.passed(0..).len(), signature.returns().len()];
        match (0..2).find(|&side| own[side] != listed[side]) {
            Some(side) => {
                let [buffers, key] = [["inputs", "argTypes"], ["outputs", "resTypes"]][side];
                Err(format!(
                    "the {buffers} of `{}` number {}, but the types in `{key}` {}",
                    file.name(),
                    own[side],
                    listed[side]
                ))
            }
            None => Ok(Self { signature, file, arguments }),
        }
    }

    fn apply(&self, graph: &mut Graph, operands: &[Term]) -> Result<Vec<Term>, String> {
        let Self { signature, file, arguments } = self;
        let wanted = signature.result_types(&known(graph, operands))?;
        let results = file.apply(graph, &signature.passed(operands.iter().copied()), arguments.clone())?;
        let conformed = |(result, ty): (Term, Type)| {
            let (own, wanted) = (result.ty.as_matrix(), ty.as_matrix());
            // A buffer with one axis may stand for a row.
            let has_shape = own.shape == wanted.shape || own.shape[1] == 1 && wanted.shape == [1, own.shape[0]];
            if has_shape && own.element.storage() == wanted.element.storage() {
                return Ok(Term { ty, ..result });
            }
            let [own, wanted] =
                [own, wanted].map(|it| format!("{}x{} cells of {}", it.shape[0], it.shape[1], it.element));
            Err(format!("`{}` gives {own}, where `{}` gives {wanted}", signature.name, signature.base.name))
        };
        results.into_iter().zip(wanted).map(conformed).collect()
    }
}
