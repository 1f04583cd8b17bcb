//! Aggregates over a matrix, its rows or its columns, and running ones.

use mdh::{BinaryOp, Combine, Comparison, FunctionBuilder, Operator, Scalar, ScalarType, UnaryOp};

use crate::Accepts::{Matrix, Shaping};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::Source;
use crate::{Builtin, Graph, Term, ValueType};

/// Whether the row index, and whether the column index, is reduced.
type Reduced = [bool; 2];
type Aggregate = fn(&mut Graph, Term, Reduced) -> Result<Term, String>;

pub(super) fn all() -> Vec<Builtin> {
    let aggregates: [(&str, &str, Aggregate); 6] = [
        ("sum", "sum", |graph, x, over| Ok(sum(graph, x, over, x.element().widened()))),
        ("mean", "mean", mean),
        ("var", "population variance", variance),
        ("stddev", "population standard deviation", |graph, x, over| {
            let variance = variance(graph, x, over)?;
            graph.cellwise(&[variance], |f, x| f.unary(UnaryOp::Sqrt, x[0]))
        }),
        ("aggMin", "minimum", |graph, x, over| extreme(graph, x, over, BinaryOp::Min)),
        ("aggMax", "maximum", |graph, x, over| extreme(graph, x, over, BinaryOp::Max)),
    ];
    let overloads = |(name, what, rule)| [over_all(name, what, rule), along_axis(name, what, rule)];
    let mut table: Vec<_> = aggregates.into_iter().flat_map(overloads).collect();
    for (plural, (_, what, rule)) in ["Sums", "Means", "Vars", "Sds", "Mins", "Maxs"].into_iter().zip(aggregates) {
        table.extend([("row", "row", [false, true]), ("col", "column", [true, false])].map(|(prefix, line, over)| {
            let name = format!("{prefix}{plural}");
            Builtin::homs(&name, &[("arg", Matrix)], Returns::Matrix, move |graph, x| rule(graph, x[0], over))
                .gives(format!("The {what} of each {line}"))
        }));
    }
    table.extend([
        along_axis("idxMin", "position of the first minimum", |graph, x, over| {
            position_of_extreme(graph, x, over, BinaryOp::Min)
        }),
        along_axis("idxMax", "position of the first maximum", |graph, x, over| {
            position_of_extreme(graph, x, over, BinaryOp::Max)
        }),
        Builtin::homs("sparsity", &[("arg", Matrix)], Returns::Scalar, |graph, x| {
            let is_stored = graph.cellwise(x, |f, x| f.test(Comparison::Ne, x[0], 0))?;
            mean(graph, is_stored, [true, true]).map(Term::as_scalar)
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

fn over_all(name: &str, what: &str, rule: Aggregate) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix)], Returns::Scalar, move |graph, terms| {
        rule(graph, terms[0], [true, true]).map(Term::as_scalar)
    })
    .gives(format!("The {what} of all cells"))
}

fn along_axis(name: &str, what: &str, rule: Aggregate) -> Builtin {
    Builtin::homs(name, &[("arg", Matrix), ("axis", Shaping)], Returns::Matrix, move |graph, terms| {
        match graph.shaping(terms[1]).to_f64() {
            0.0 => rule(graph, terms[0], [false, true]),
            1.0 => rule(graph, terms[0], [true, false]),
            axis => Err(format!("the axis is {axis}, but must be 0 (a result for each row) or 1 (for each column)")),
        }
    })
    .gives(format!("The {what} of each row (axis 0) or of each column (axis 1)"))
}

pub(super) fn reduce(
    graph: &mut Graph,
    shape: [usize; 2],
    over: Reduced,
    operator: &Operator,
    operands: &[Source],
    body: impl FnOnce(&mut CellBuilder, &[Cell]) -> Vec<Cell>,
) -> Term {
    let combine = |axis: usize| if over[axis] { Combine::Reduce(operator.clone()) } else { Combine::Concat };
    let dimensions = (0..2).map(|axis| (shape[axis], combine(axis))).collect();
    let result = graph.hom(dimensions, operands, body);
    graph.typed(result.buffer, result.reshaped([0, 1].map(|axis| if over[axis] { 1 } else { shape[axis] })).ty)
}

pub(super) fn addition(ty: ValueType) -> Operator {
    Operator::componentwise(BinaryOp::Add, &[ty.storage()])
}

/// How many cells go into each result.
fn count(x: Term, over: Reduced) -> usize {
    (0..2).filter(|&axis| over[axis]).map(|axis| x.shape()[axis]).product()
}

pub(super) fn sum(graph: &mut Graph, x: Term, over: Reduced, ty: ValueType) -> Term {
    reduce(graph, x.shape(), over, &addition(ty), &[x.at([0, 1])], |f, x| vec![f.cast(x[0], ty)])
}

pub(super) fn divide(graph: &mut Graph, total: Term, count: usize) -> Result<Term, String> {
    let count = graph.constant(total.element(), Scalar::Ui64(count as u64));
    graph.cellwise(&[total, count], |f, x| f.binary(BinaryOp::Div, x[0], x[1]))
}

pub(super) fn mean(graph: &mut Graph, x: Term, over: Reduced) -> Result<Term, String> {
    let total = sum(graph, x, over, x.element().floating());
    divide(graph, total, count(x, over))
}

/// Two passes, because `mean(x^2) - mean(x)^2` cancels when the data lie far from zero.
fn variance(graph: &mut Graph, x: Term, over: Reduced) -> Result<Term, String> {
    let mean = mean(graph, x, over)?;
    let squares =
        reduce(graph, x.shape(), over, &addition(mean.element()), &[x.at([0, 1]), mean.at([0, 1])], |f, x| {
            let deviation = f.binary(BinaryOp::Sub, x[0], x[1]);
            vec![f.binary(BinaryOp::Mul, deviation, deviation)]
        });
    divide(graph, squares, count(x, over))
}

pub(super) fn require_cells(x: Term, over: Reduced, op: BinaryOp) -> Result<(), String> {
    let results: usize = count(x, over.map(|reduced| !reduced));
    if count(x, over) == 0 && results > 0 {
        let extreme = if op == BinaryOp::Min { "minimum" } else { "maximum" };
        return Err(format!("an empty matrix ({}) has no {extreme}", x.dimensions()));
    }
    Ok(())
}

fn extreme(graph: &mut Graph, x: Term, over: Reduced, op: BinaryOp) -> Result<Term, String> {
    require_cells(x, over, op)?;
    let operator = Operator::componentwise(op, &[x.element().storage()]);
    Ok(reduce(graph, x.shape(), over, &operator, &[x.at([0, 1])], |_, x| vec![x[0]]))
}

fn position_of_extreme(graph: &mut Graph, x: Term, over: Reduced, op: BinaryOp) -> Result<Term, String> {
    require_cells(x, over, op)?;
    let (operands, operator) = ([Source::Index(usize::from(over[1])), x.at([0, 1])], first_extreme(op, x.element()));
    Ok(reduce(graph, x.shape(), over, &operator, &operands, |_, x| x.to_vec()))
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
