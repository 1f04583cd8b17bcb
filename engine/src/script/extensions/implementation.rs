//! An entry of a catalogue as a built-in. Its results have the types and shapes of the built-in that it stands for.

use std::collections::BTreeMap;

use frontend::kernel::{Arguments, KernelFile};
use frontend::{Diagnostics, Source};
use ir::infer::{Fact, Foreseen};
use ir::{
    Builtin, Contest, DataType, Definition, External, ExternalCode, Graph, Implementation, KernelText, Kind, Returns,
    Term, Type, ValueType,
};
use mdh::Scalar;
use runtime::{ForeignFunction, ForeignType};
use values::Value;

use super::signature::Signature;

/// The type of each, and its value if that is known.
type Operands = [(Type, Option<Scalar>)];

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
                    let results = result_types(&signature, operands)?;
                    let instances = signature.data_types().into_iter().map(|name| name.is_some());
                    function.call(&signature.passed(operands.iter().zip(instances)), &results)
                },
                move |operands| foresee(&previewed, operands),
            );
            Ok(Builtin::external(description, Builtin::new(&name, &parameters, &returns, definition)))
        }
    }
}

fn result_types(signature: &Signature, operands: &[Value]) -> Result<Vec<Type>, String> {
    for (position, (wanted, operand)) in (1..).zip(signature.data_types().into_iter().zip(operands)) {
        if let Some(wanted) = wanted.filter(|&wanted| runtime::data_type_of(operand) != Some(wanted)) {
            return Err(format!("argument {position} of `{}` must be what `{wanted}` gives", signature.name));
        }
    }
    signature.result_types(&described(operands))
}

pub(super) fn described(operands: &[Value]) -> Vec<(Type, Option<Scalar>)> {
    operands.iter().map(|value| (value.ty(), matches!(value, Value::Scalar(..)).then(|| value.scalar()))).collect()
}

pub(super) fn constructor(description: &DataType) -> Result<&'static Builtin, String> {
    let ty = ForeignType::load(description)?;
    // It may round, so nothing but the type and the shape is known to stay.
    let rule =
        |x: &[&Fact]| Foreseen::Gives(Vec::from_iter(x[0].as_matrix().map(|it| Fact::matrix(it.element, it.shape))));
    let definition = runtime::define_operation(move |x| Ok(vec![ty.create(x[0].matrix())?.into()]), rule);
    let builtin = Builtin::new(&description.name, &[("arg", ir::Accepts::Matrix)], &[Returns::Matrix], definition);
    Ok(Builtin::external(External::DataType(description.clone()), builtin))
}

/// An implementation, for asking whether it fits.
struct Candidate(Signature, &'static Builtin);

impl Candidate {
    fn new(entry: &Implementation) -> Result<Self, String> {
        Ok(Self(Signature::new(entry)?, super::external_builtin(&External::Implementation(entry.clone()))?))
    }

    fn fits(&self, operands: &Operands) -> bool {
        let Self(signature, builtin) = self;
        let has_kind = |((ty, _), (_, accepts)): (&(Type, _), (_, ir::Accepts))| {
            accepts.admits(if let Type::Scalar(_) = ty { Kind::Scalar } else { Kind::Matrix })
        };
        operands.len() == builtin.parameters.len()
            && operands.iter().zip(signature.parameters()).all(has_kind)
            && signature.result_types(operands).is_ok()
            && (!matches!(builtin.definition, Definition::Homs(_)) || applied(builtin, operands).is_some())
    }

    /// A plan knows the answer, so it costs no work.
    fn test(signature: &Signature, holds: impl Fn(&Operands) -> bool + Send + Sync + 'static) -> Builtin {
        let rule = move |graph: &mut Graph, operands: &[Term]| {
            let verdict = Scalar::Ui8(holds(&known(graph, operands)).into());
            Ok(vec![graph.constant(ValueType::Bool, verdict)])
        };
        Builtin::several_homs(&format!("{} fits", signature.name), &signature.parameters(), &[Returns::Scalar], rule)
            .taking_text()
    }
}

/// Gives whether the implementation can take the operands.
pub(super) fn test(entry: &Implementation) -> Result<&'static Builtin, String> {
    let (signature, candidate) = (Signature::new(entry)?, Candidate::new(entry)?);
    let test = if signature.data_types().iter().any(Option::is_some) {
        // Only the value tells its data type.
        let fits =
            move |x: &[Value]| Ok(vec![Value::Scalar(ValueType::Bool, result_types(&candidate.0, x).is_ok().into())]);
        let definition = runtime::define_operation(fits, |_| Foreseen::Gives(vec![Fact::scalar(ValueType::Bool)]));
        Builtin::new(&format!("{} fits", signature.name), &signature.parameters(), &[Returns::Scalar], definition)
    } else {
        Candidate::test(&signature, move |operands| candidate.fits(operands))
    };
    Ok(Builtin::external(External::Fits(entry.clone()), test))
}

/// The same, if it is also the cheapest that can. Of equals the first wins, and the built-in before all.
pub(super) fn contest_test(contest: &Contest, number: usize) -> Result<&'static Builtin, String> {
    let signature = Signature::new(&contest.entries.get(number).ok_or("the contest has no such entry")?.0)?;
    let entries = contest
        .entries
        .iter()
        .map(|(entry, cost)| Ok((Candidate::new(entry)?, *cost)))
        .collect::<Result<Vec<_>, String>>()?;
    let (base, builtin) = (signature.base, contest.builtin);
    let wins = move |operands: &Operands| {
        let fitting = entries
            .iter()
            .enumerate()
            .filter(|(_, (own, _))| own.fits(operands))
            .map(|(at, (_, cost))| (Some(at), *cost));
        let all = builtin.map(|cost| (None, cost)).into_iter().chain(fitting);
        entries[number].0.fits(operands) && {
            let points = points(base, operands);
            all.min_by_key(|(_, cost)| cost.of(points)).is_some_and(|(winner, _)| winner == Some(number))
        }
    };
    Ok(Builtin::external(External::Wins(contest.clone(), number), Candidate::test(&signature, wins)))
}

/// Those of the largest index space of a built-in, or else the cells of its largest operand.
pub(super) fn points(builtin: &'static Builtin, operands: &Operands) -> u64 {
    let graph = matches!(builtin.definition, Definition::Homs(_)).then(|| applied(builtin, operands)).flatten();
    let stages =
        graph.iter().flat_map(|graph| graph.nodes.keys().filter_map(|node| Some(graph.stage(node)?.points(&[]))));
    let cells = operands.iter().map(|(ty, _)| ty.as_matrix().shape.iter().product::<usize>() as u64);
    stages.chain(cells).max().unwrap_or(1)
}

/// Unless it refuses the operands.
fn applied(builtin: &'static Builtin, operands: &Operands) -> Option<Graph> {
    let mut trial = Graph::default();
    let term = |&(ty, value): &(Type, Option<Scalar>)| match (ty, value) {
        (Type::Scalar(ty), Some(value)) => trial.constant(ty, value),
        _ => trial.input(ty),
    };
    let terms: Vec<_> = operands.iter().map(term).collect();
    builtin.apply(&mut trial, &terms, ir::Span::default()).is_ok().then_some(trial)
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
