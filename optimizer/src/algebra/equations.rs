//! The rules that a strategy defines. Before one is applied, both its sides are computed on random operands like the real ones.

use ir::{Constant, Equation, Fault, MatrixType, Observed, Template, Type, ValueType};
use mdh::reference::{self, Cell};
use mdh::{Cells, Kernel, Scalar, ScalarType};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::expression::{Expr, Expressions};
use crate::whole::{self, Port};

/// In rewriting one call.
const MOST_APPLICATIONS: usize = 64;
/// Longer extents are shortened, to different ones if they differ.
const LONGEST_KEPT: usize = 8;
/// The least of the shortened extents, in each of two tests.
const SHORTENED: [usize; 2] = [9, 13];
/// If an equation fits only the real shapes.
const MOST_CELLS: usize = 1 << 12;
/// Each is the range of the cells of a trial, and whether they are whole.
const TRIALS: [(f64, f64, bool); 6] = [
    (-1.0, 1.0, false),
    (0.1, 2.0, false),
    (-2.0, 3.0, true),
    (-30.0, 30.0, false),
    (0.0, 2.0, true),
    (-1e6, 1e6, false),
];
/// In units in the last place of the largest result.
const TOLERANCE: f64 = 64.0;

pub fn apply<'a>(equation: &Equation, it: Expr<'a>) -> Option<Expr<'a>> {
    let mut bound = vec![None; equation.variables.len()];
    matches(&equation.from, it, &mut bound).then_some(())?;
    let bound =
        bound.into_iter().map(|own| own.filter(|own| own.element() != ValueType::Text)).collect::<Option<Vec<_>>>()?;
    let new = built(&equation.to, &bound, it).filter(|&new| super::can_replace(it, new))?;
    let (all, Equation { name, .. }) = (it.all(), equation);
    let verdict = match all.applications.replace(all.applications.get() + 1) {
        MOST_APPLICATIONS.. => Err(format!("the strategy's rules do not come to an end here; the last was `{name}`")),
        _ => match SHORTENED.map(|least| test(equation, &bound, Some(least))) {
            [Some(first), Some(second)] => first.and(second),
            _ => test(equation, &bound, None)?,
        },
    };
    verdict.map_err(|why| _ = all.refutation.set(Fault::new(it.span(), why))).ok()?;
    // The trials have only finite operands.
    new.speculated()
}

fn matches<'a>(template: &Template, it: Expr<'a>, bound: &mut [Option<Expr<'a>>]) -> bool {
    let is = |it: Expr, value: Scalar| it.known().is_some_and(|own| own.to_f64() == value.to_f64());
    match template {
        Template::Variable(number) => {
            let first = *bound[*number].get_or_insert(it);
            first.term() == it.term() || first.known().is_some_and(|value| it.known() == Some(value))
        }
        Template::Number(_, value) => is(it, *value),
        Template::Call(name, parts) => it.as_call().is_some_and(|(builtin, operands)| {
            let is_default = |(at, &operand): (usize, &Expr)| {
                matches!(builtin.parameter(at).and_then(|it| it.default.as_ref()), Some(Constant::Scalar(_, value)) if is(operand, *value))
            };
            builtin.name == *name
                && operands.len() >= parts.len()
                && operands.iter().enumerate().skip(parts.len()).all(is_default)
                && parts.iter().zip(operands).all(|(part, operand)| matches(part, operand, bound))
        }),
    }
}

/// At the place of `at`.
fn built<'a>(template: &Template, bound: &[Expr<'a>], at: Expr<'a>) -> Option<Expr<'a>> {
    let (name, parts) = match template {
        Template::Variable(number) => return Some(bound[*number]),
        Template::Number(ty, value) => return Some(at.constant(*ty, *value)),
        Template::Call(name, parts) => (name, parts),
    };
    let given = parts.iter().map(|part| built(part, bound, at)).collect::<Option<Vec<_>>>()?;
    ir::builtins::named(name).find_map(|builtin| {
        let mut operands = given.clone();
        for (operand, part) in operands.iter_mut().zip(parts).filter(|_| builtin.is_cellwise()) {
            if let Template::Number(_, value @ Scalar::F64(_)) = part {
                let value = builtin.settle_literal(*value, given.iter().map(|other| other.term().ty));
                *operand = at.constant(ValueType::Number(value.ty()), value);
            }
        }
        for parameter in builtin.parameters.iter().skip(given.len()) {
            let Some(Constant::Scalar(ty, value)) = parameter.default else { return None };
            operands.push(at.constant(ty, value));
        }
        let kinds =
            Vec::from_iter(operands.iter().map(|it| if it.is_scalar() { ir::Kind::Scalar } else { ir::Kind::Matrix }));
        let has_shapes = operands.iter().enumerate().all(|(at, it)| !builtin.is_shaping(at) || it.known().is_some());
        (builtin.accepts(&kinds) && has_shapes && !builtin.needs_switch).then(|| at.call(builtin, &operands))?
    })
}

/// `None` if it cannot be tested so.
fn test(equation: &Equation, bound: &[Expr], least: Option<usize>) -> Option<Result<(), String>> {
    let mut long = Vec::from_iter(
        bound.iter().flat_map(|it| it.shape()).filter(|&extent| least.is_some() && extent > LONGEST_KEPT),
    );
    long.sort_unstable();
    long.dedup();
    let shortened = |extent| long.binary_search(&extent).map_or(extent, |rank| least.unwrap_or_default() + rank);
    let observe = |it: &Expr| match it.is_scalar() {
        true => Observed::new(it.term().ty, it.known()),
        false => Observed::new(Type::Matrix(MatrixType::dense(it.element(), it.shape().map(shortened))), None),
    };
    let operands = Vec::from_iter(bound.iter().map(observe));
    operands.iter().all(|it| it.ty.as_matrix().shape.iter().product::<usize>() <= MOST_CELLS).then_some(())?;
    let ((left, left_shape), (right, right_shape)) =
        (kernel_of(&equation.from, &operands)?, kernel_of(&equation.to, &operands)?);
    let refutation = |difference: String| {
        let shown = |(name, it): (&String, &Observed)| match (it.value, it.ty.as_matrix()) {
            (Some(value), _) => format!("{name} = {value}"),
            (_, MatrixType { element, shape: [rows, columns], .. }) => format!("{name}: {rows}x{columns} of {element}"),
        };
        let operands = Vec::from_iter(equation.variables.iter().zip(&operands).map(shown)).join(", ");
        Some(Err(format!(
            "the strategy's rule `{}` does not hold on random operands ({operands}): {difference}",
            equation.name
        )))
    };
    (left_shape == right_shape).then_some(())?;
    let (mut random, mut has_compared) = (StdRng::seed_from_u64(0), false);
    let known = operands.iter().filter_map(|it| Some(it.value?.to_f64()));
    let thresholds = known.chain([&equation.from, &equation.to].into_iter().flat_map(numbers)).map(|it| 4.0 * it.abs());
    let around = thresholds.filter(|reach| (reach * 2.0).is_normal()).map(|reach| (-reach, reach, false));
    for (low, high, is_whole) in TRIALS.into_iter().chain(around) {
        let mut cell = |ty: ScalarType, is_bool: bool| {
            let value = if is_bool { random.random_range(0.0..2.0) } else { random.random_range(low..high) };
            Scalar::F64(if is_whole || !ty.is_float() { value.floor() } else { value }).cast(ty)
        };
        let unknown = operands.iter().filter(|it| it.value.is_none()).map(|it| it.ty.as_matrix());
        let bytes = Vec::from_iter(unknown.map(|MatrixType { element, shape: [rows, columns], .. }| {
            (
                element.storage(),
                Cells::encode((0..rows * columns).map(|_| cell(element.storage(), element == ValueType::Bool))),
            )
        }));
        let inputs = Vec::from_iter(bytes.iter().map(|(ty, bytes)| Cells { ty: *ty, bytes }));
        let [old, new] = [&left, &right].map(|kernel| reference::run(kernel, &[], &inputs).loosened(TOLERANCE));
        let overflows = |cell: &Cell| high > 100.0 && !(cell.low.to_f64() - cell.high.to_f64()).is_finite();
        if old.failure.is_some() || old.cells(0).iter().any(overflows) {
            continue;
        } else if new.failure.is_some() {
            return refutation("only its right side fails".into());
        }
        let agree =
            |a: &Cell, b: &Cell| a.may_be_nan == b.may_be_nan && (a.may_be_nan || a.allows(b.low) || b.allows(a.low));
        if let Some((old, new)) = old.cells(0).iter().zip(new.cells(0)).find(|(a, b)| !agree(a, b)) {
            let [old, new] = [old, new].map(|cell| (cell.low.to_f64() / 2.0 + cell.high.to_f64() / 2.0) as f32);
            return refutation(format!("a cell is {old} on the left, and {new} on the right"));
        }
        has_compared |= !old.coverage().is_vacuous() && !new.coverage().is_vacuous();
    }
    has_compared.then_some(Ok(()))
}

fn numbers(template: &Template) -> Vec<f64> {
    match template {
        Template::Variable(_) => Vec::new(),
        Template::Number(_, value) => vec![value.to_f64()],
        Template::Call(_, parts) => parts.iter().flat_map(numbers).collect(),
    }
}

/// With the shape of its result. Its inputs are the operands that are not known.
fn kernel_of(template: &Template, operands: &[Observed]) -> Option<(Kernel, [usize; 2])> {
    let expressions = Expressions::default();
    let bound = Vec::from_iter(operands.iter().map(|&operand| expressions.input(operand, false)));
    let result = built(template, &bound, *bound.first()?)?.term();
    let unknown = bound.iter().filter(|it| it.known().is_none());
    let ports = Vec::from_iter(unknown.map(|it| (Port { name: String::new(), shape: it.shape().into() }, it.term())));
    let inputs = Vec::from_iter(ports.iter().map(|(port, term)| (port, *term)));
    let kernel = whole::link(&mut expressions.finish().0, &inputs, &[("result", result)], ir::Span::default()).ok()?;
    Some((kernel, result.shape()))
}
