//! Aggregates along any axes, the built-ins that take them of a matrix, and running ones.

use mdh::{BinaryOp, Combine, Comparison, FunctionBuilder, Operator, Scalar, ScalarType, UnaryOp};

use crate::Accepts::{Matrix, Shaping};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::Source;
use crate::{Accepts, Builtin, Graph, Shape, Term, Type, ValueType};

/// Reduces the axes that are marked. A matrix keeps them with the length 1, and a tensor loses them.
pub(super) type Aggregate = fn(&mut Graph, Term, &[bool]) -> Result<Term, String>;

/// Each with its name, its name after `row` or `col`, and what it gives.
pub(super) const AGGREGATES: [(&str, &str, &str, Aggregate); 6] = [
    ("sum", "Sums", "sum", |graph, x, over| Ok(sum(graph, x, over, x.element().widened()))),
    ("mean", "Means", "mean", mean),
    ("var", "Vars", "population variance", variance),
    ("stddev", "Sds", "population standard deviation", |graph, x, over| {
        let variance = variance(graph, x, over)?;
        graph.cellwise(&[variance], |f, x| f.unary(UnaryOp::Sqrt, x[0]))
    }),
    ("aggMin", "Mins", "minimum", |graph, x, over| extreme(graph, x, over, BinaryOp::Min)),
    ("aggMax", "Maxs", "maximum", |graph, x, over| extreme(graph, x, over, BinaryOp::Max)),
];

/// These take a single axis.
pub(super) const POSITIONS: [(&str, &str, Aggregate); 2] = [
    ("idxMin", "position of the first minimum", |graph, x, over| position_of_extreme(graph, x, over, BinaryOp::Min)),
    ("idxMax", "position of the first maximum", |graph, x, over| position_of_extreme(graph, x, over, BinaryOp::Max)),
];

pub(super) fn all() -> Vec<Builtin> {
    let overloads = |(name, _, what, rule)| [over_all(name, what, Matrix, rule), along_axis(name, what, rule)];
    let mut table: Vec<_> = AGGREGATES.into_iter().flat_map(overloads).collect();
    for (_, plural, what, rule) in AGGREGATES {
        table.extend([("row", "row", [false, true]), ("col", "column", [true, false])].map(|(prefix, line, over)| {
            let name = format!("{prefix}{plural}");
            Builtin::homs(&name, &[("arg", Matrix)], Returns::Matrix, move |graph, x| rule(graph, x[0], &over))
                .gives(format!("The {what} of each {line}"))
        }));
    }
    table.extend(POSITIONS.map(|(name, what, rule)| along_axis(name, what, rule)));
    table.extend([
        Builtin::homs("sparsity", &[("arg", Matrix)], Returns::Scalar, |graph, x| {
            let is_stored = graph.cellwise(x, |f, x| f.test(Comparison::Ne, x[0], 0))?;
            mean(graph, is_stored, &[true, true]).map(Term::as_scalar)
        })
        .gives("The share of its cells that are not 0"),
        cumulative("cumSum", "sum", BinaryOp::Add),
        cumulative("cumProd", "product", BinaryOp::Mul),
        cumulative("cumMin", "minimum", BinaryOp::Min),
        cumulative("cumMax", "maximum", BinaryOp::Max),
    ]);
    table
}

fn cumulative(name: &str, what: &str, op: BinaryOp) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix)], Returns::Matrix, move |graph, x| {
        let (element, [rows, columns]) = (x[0].element(), x[0].shape());
        let ty = if matches!(op, BinaryOp::Min | BinaryOp::Max) { element } else { element.widened() };
        let scan = Combine::Scan(Operator::componentwise(op, &[ty.storage()]));
        let dimensions = vec![(rows, scan), (columns, Combine::Concat)];
        Ok(graph.hom(dimensions, &[x[0].at([0, 1])], |f, x| vec![f.cast(x[0], ty)]))
    })
    .gives(format!("The running {what} down each column"))
}

pub(super) fn over_all(name: &str, what: &str, kind: Accepts, rule: Aggregate) -> Builtin {
    Builtin::homs(name, &[("arg", kind)], Returns::Scalar, move |graph, terms| {
        rule(graph, terms[0], &vec![true; terms[0].ty.extents().len()]).map(Term::as_scalar)
    })
    .gives(format!("The {what} of all cells"))
}

fn along_axis(name: &str, what: &str, rule: Aggregate) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix), ("axis", Shaping)], Returns::Matrix, move |graph, terms| {
        match graph.shaping(terms[1]).to_f64() {
            0.0 => rule(graph, terms[0], &[false, true]),
            1.0 => rule(graph, terms[0], &[true, false]),
            axis => Err(format!("the axis is {axis}, but must be 0 (a result for each row) or 1 (for each column)")),
        }
    })
    .gives(format!("The {what} of each row (axis 0) or of each column (axis 1)"))
}

fn whole(x: Term) -> Source {
    x.along(&Vec::from_iter(0..x.ty.extents().len()))
}

/// With a dimension for each axis of `x`.
pub(super) fn reduce(
    graph: &mut Graph,
    x: Term,
    over: &[bool],
    operator: &Operator,
    operands: &[Source],
    body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
) -> Term {
    let axes = || x.ty.extents().into_iter().zip(over.iter().copied());
    let combine = |is_reduced| if is_reduced { Combine::Reduce(operator.clone()) } else { Combine::Concat };
    let mut dimensions = Vec::from_iter(axes().map(|(extent, is_reduced)| (extent, combine(is_reduced))));
    // A stage with no dimension reads only scalars.
    dimensions.extend(over.is_empty().then_some((1, Combine::Concat)));
    let result = graph.hom(dimensions, operands, body);
    if x.ty.is_tensor() {
        let kept = Vec::from_iter(axes().filter(|&(_, is_reduced)| !is_reduced).map(|(extent, _)| extent));
        return Term { ty: Type::Tensor(result.element(), Shape::new(&kept).expect("it is no larger")), ..result };
    }
    graph.typed(result.buffer, result.reshaped([0, 1].map(|axis| if over[axis] { 1 } else { x.shape()[axis] })).ty)
}

pub(super) fn addition(ty: ValueType) -> Operator {
    Operator::componentwise(BinaryOp::Add, &[ty.storage()])
}

/// How many cells go into each result.
fn count(x: Term, over: &[bool]) -> usize {
    x.ty.extents().iter().zip(over).filter(|(_, reduced)| **reduced).map(|(extent, _)| extent).product()
}

pub(super) fn sum(graph: &mut Graph, x: Term, over: &[bool], ty: ValueType) -> Term {
    reduce(graph, x, over, &addition(ty), &[whole(x)], |f, x| vec![f.cast(x[0], ty)])
}

pub(super) fn divide(graph: &mut Graph, total: Term, count: usize) -> Result<Term, String> {
    let count = graph.constant(total.element(), Scalar::Ui64(count as u64));
    graph.cellwise(&[total, count], |f, x| f.binary(BinaryOp::Div, x[0], x[1]))
}

pub(super) fn mean(graph: &mut Graph, x: Term, over: &[bool]) -> Result<Term, String> {
    let total = sum(graph, x, over, x.element().floating());
    divide(graph, total, count(x, over))
}

/// Two passes, because `mean(x^2) - mean(x)^2` cancels when the data lie far from zero.
fn variance(graph: &mut Graph, x: Term, over: &[bool]) -> Result<Term, String> {
    let mean = mean(graph, x, over)?;
    // The means of a matrix still have both axes.
    let kept = Vec::from_iter((0..over.len()).filter(|&axis| !over[axis] || !x.ty.is_tensor()));
    let squares = reduce(graph, x, over, &addition(mean.element()), &[whole(x), mean.along(&kept)], |f, x| {
        let deviation = f.binary(BinaryOp::Sub, x[0], x[1]);
        vec![f.binary(BinaryOp::Mul, deviation, deviation)]
    });
    divide(graph, squares, count(x, over))
}

pub(super) fn require_cells(x: Term, over: &[bool], op: BinaryOp) -> Result<(), String> {
    let results: usize = count(x, &Vec::from_iter(over.iter().map(|reduced| !reduced)));
    if count(x, over) == 0 && results > 0 {
        let extreme = if op == BinaryOp::Min { "minimum" } else { "maximum" };
        let kind = if x.ty.is_tensor() { "tensor" } else { "matrix" };
        return Err(format!("an empty {kind} ({}) has no {extreme}", x.dimensions()));
    }
    Ok(())
}

fn extreme(graph: &mut Graph, x: Term, over: &[bool], op: BinaryOp) -> Result<Term, String> {
    require_cells(x, over, op)?;
    let operator = Operator::componentwise(op, &[x.element().storage()]);
    Ok(reduce(graph, x, over, &operator, &[whole(x)], |_, x| vec![x[0]]))
}

fn position_of_extreme(graph: &mut Graph, x: Term, over: &[bool], op: BinaryOp) -> Result<Term, String> {
    require_cells(x, over, op)?;
    let axis = over.iter().position(|&reduced| reduced).expect("it takes an axis");
    let (operands, operator) = ([Source::Index(axis), whole(x)], first_extreme(op, x.element()));
    Ok(reduce(graph, x, over, &operator, &operands, |_, x| x.to_vec()))
}

/// Reduces pairs of an `si64` position and a value. The earlier pair stays unless it is beaten, and always if it is NaN.
pub(super) fn first_extreme(op: BinaryOp, value: ValueType) -> Operator {
    let (mut b, position, value) = (FunctionBuilder::default(), ScalarType::Si64, value.storage());
    let [first, earlier, second, later] = [position, value, position, value].map(|ty| b.argument(ty));
    let stays_if = if op == BinaryOp::Min { Comparison::Ge } else { Comparison::Le };
    let mut stays = b.compare(stays_if, later, earlier, ScalarType::Si32);
    if value.is_float() {
        let is_nan = b.compare(Comparison::Ne, earlier, earlier, ScalarType::Si32);
        stays = b.binary(BinaryOp::Or, stays, is_nan);
    }
    let results = [b.select(stays, first, second), b.binary(op, earlier, later)];
    Operator(b.finish(&results))
}

/// Whether it is the operator of `idxMin` or `idxMax`.
pub fn finds_first_extreme(operator: &Operator) -> bool {
    let [_, value] = operator.0.result_types()[..] else { return false };
    [BinaryOp::Min, BinaryOp::Max].into_iter().any(|op| *operator == first_extreme(op, ValueType::Number(value)))
}
