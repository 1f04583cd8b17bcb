//! Built-ins that move cells: joining, reversing, diagonals and triangles.

use mdh::{BinaryOp, Comparison, Operator};

use super::aggregates::reduce;
use super::cellwise::common_element;
use crate::Accepts::{Matrix, Shaping};
use crate::builtin::Returns;
use crate::view::{Position, Source, View};
use crate::{Builtin, Graph, Term, ValueType};

pub(super) fn all() -> Vec<Builtin> {
    let of_matrix = |name, returns, rule: fn(&mut Graph, Term) -> Result<Term, String>| {
        Builtin::homs(name, &[("arg", Matrix)], returns, move |graph, x| rule(graph, x[0])).taking_text()
    };
    vec![
        bind("cbind", 1).gives("The columns of `lhs`, then those of `rhs`"),
        bind("rbind", 0).gives("The rows of `lhs`, then those of `rhs`"),
        of_matrix("reverse", Returns::Matrix, reverse).gives("The rows from last to first"),
        of_matrix("diagMatrix", Returns::Matrix, diagonal_matrix)
            .gives("A square matrix with this column on its diagonal, and 0 elsewhere"),
        of_matrix("diagVector", Returns::Matrix, diagonal).gives("The diagonal of a square matrix, as a column"),
        of_matrix("isSymmetric", Returns::Scalar, is_symmetric).gives("Whether a square matrix equals its transpose"),
        triangle("lowerTri", "below", [Comparison::Gt, Comparison::Ge]),
        triangle("upperTri", "above", [Comparison::Lt, Comparison::Le]),
    ]
}

/// The second matrix follows the first along `axis`.
fn bind(name: &'static str, axis: usize) -> Builtin {
    Builtin::homs(name, &[("lhs", Matrix), ("rhs", Matrix)], Returns::Matrix, move |graph, x| {
        let (ty, mut shape, first) = (common_element(name, x)?, x[0].shape(), x[0].shape()[axis]);
        if shape[1 - axis] != x[1].shape()[1 - axis] {
            let (lines, lhs, rhs) = (["columns", "rows"][axis], x[0].dimensions(), x[1].dimensions());
            return Err(format!("`{name}` needs equal numbers of {lines}, but was given a {lhs} and a {rhs} matrix"));
        }
        if let Some(empty) = x.iter().position(|part| part.shape()[axis] == 0) {
            return graph.cellwise(&[x[1 - empty]], |f, x| f.cast(x[0], ty));
        }
        shape[axis] += x[1].shape()[axis];
        let [lhs, rhs] = [(x[0], 0), (x[1], first as i64)].map(|(part, start)| {
            let positions = [0, 1].map(|own| Position::shifted(own, if own == axis { -start } else { 0 }));
            View::new(part, positions).or_zero().read()
        });
        let operands = [lhs, rhs, Source::Index(axis), graph.count(first)];
        Ok(graph.generate(shape, &operands, |f, x| {
            let is_first = f.compare(Comparison::Lt, x[2], x[3]);
            f.select(is_first, x[0], x[1])
        }))
    })
    .taking_text()
}

fn reverse(graph: &mut Graph, x: Term) -> Result<Term, String> {
    let row = Position::affine(x.shape()[0] as i64 - 1, &[(0, -1)]);
    let operand = View::new(x, [row, Position::of(1)]).read();
    Ok(graph.generate(x.shape(), &[operand], |_, x| x[0]))
}

pub(super) fn diagonal_matrix(graph: &mut Graph, x: Term) -> Result<Term, String> {
    let [n, 1] = x.shape() else {
        return Err(format!("`diagMatrix` needs a column, but was given a {} matrix", x.dimensions()));
    };
    Ok(graph.generate([n, n], &[x.at([0, 1]), Source::Index(0), Source::Index(1)], |f, x| {
        let is_diagonal = f.compare(Comparison::Eq, x[1], x[2]);
        f.keep_if(is_diagonal, x[0])
    }))
}

fn side(name: &str, x: Term) -> Result<usize, String> {
    match x.shape() {
        [rows, columns] if rows == columns => Ok(rows),
        _ => Err(format!("`{name}` needs a square matrix, but was given a {} one", x.dimensions())),
    }
}

pub(super) fn diagonal(graph: &mut Graph, x: Term) -> Result<Term, String> {
    let (n, operand) = (side("diagVector", x)?, View::new(x, [0, 0].map(Position::of)).read());
    Ok(graph.generate([n, 1], &[operand], |_, x| x[0]))
}

/// As upstream, a NaN on the diagonal does not count against it.
fn is_symmetric(graph: &mut Graph, x: Term) -> Result<Term, String> {
    let (n, all) = (side("isSymmetric", x)?, Operator::componentwise(BinaryOp::Min, &[ValueType::Bool.storage()]));
    if n <= 1 {
        return Ok(graph.constant(ValueType::Bool, mdh::Scalar::Ui8(1)));
    }
    let operands = [x.at([0, 1]), x.at([1, 0]), Source::Index(0), Source::Index(1)];
    let holds = reduce(graph, x, &[true, true], &all, &operands, |f, x| {
        let [agrees, is_diagonal] = [[x[0], x[1]], [x[2], x[3]]].map(|[a, b]| {
            let is_equal = f.compare(Comparison::Eq, a, b);
            f.cast(is_equal, ValueType::Bool)
        });
        vec![f.binary(BinaryOp::Or, agrees, is_diagonal)]
    });
    Ok(holds.as_scalar())
}

/// `inside` compares a row with a column, without the diagonal and with it.
fn triangle(name: &'static str, side_of_diagonal: &str, inside: [Comparison; 2]) -> Builtin {
    let parameters = [("arg", Matrix), ("diag", Shaping), ("values", Shaping)];
    Builtin::homs(name, &parameters, Returns::Matrix, move |graph, x| {
        let (n, [with_diagonal, keeps_values]) = (side(name, x[0])?, [x[1], x[2]].map(|flag| graph.shaping(flag).is_true()));
        Ok(graph.generate([n, n], &[x[0].at([0, 1]), Source::Index(0), Source::Index(1)], |f, x| {
            let (is_inside, zero) = (f.compare(inside[usize::from(with_diagonal)], x[1], x[2]), f.constant(x[0].ty, 0));
            let value = if keeps_values { x[0] } else { f.compare(Comparison::Ne, x[0], zero) };
            f.keep_if(is_inside, value)
        }))
    })
    .gives(format!(
        "The cells {side_of_diagonal} the diagonal, and on it if `diag`; 0 elsewhere. Without `values`, those that are not 0 become 1"
    ))
}
