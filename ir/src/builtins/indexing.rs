//! Rows or columns at the positions that a matrix lists, and views of ranges.

use std::sync::LazyLock;

use mdh::{Comparison, Outside, UnaryOp};

use crate::Accepts::{Matrix, Shaping};
use crate::builtin::Returns;
use crate::ranges::LINES;
use crate::view::{Position, View};
use crate::{Builtin, Graph, Kind, Term, ValueType, ranges};

pub(super) fn all() -> Vec<Builtin> {
    vec![
        gather("rows", 0, "a row position is out of bounds: with n rows, it must be from -n to n - 1"),
        gather("columns", 1, "a column position is out of bounds: with n columns, it must be from -n to n - 1"),
    ]
}

/// No script names them: the optimizer puts them in place of the library's copies.
static VIEWS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let parameters = [("arg", Matrix), ("from", Shaping), ("to", Shaping)];
    (0..2).flat_map(|axis| [2, 3].map(|count| view(axis, &parameters[..count]))).collect()
});

/// The view that gives the same as a call of `copy`, if that takes a range or a single position of a matrix.
pub fn view_for(copy: &Builtin, operands: &[Kind]) -> Option<&'static Builtin> {
    VIEWS
        .iter()
        .find(|view| view.name == copy.name && view.parameters.len() == operands.len() && view.accepts(operands))
}

fn view(axis: usize, parameters: &[(&'static str, crate::Accepts)]) -> Builtin {
    Builtin::homs(&format!("[{}]", LINES[axis]), parameters, Returns::Matrix, move |graph, x| {
        let (mut shape, first) = (x[0].shape(), graph.shaping(x[1]));
        let range = match x.get(2) {
            Some(&to) => ranges::range(first, graph.shaping(to), shape[axis], LINES[axis])?,
            None => ranges::position(first, shape[axis], LINES[axis]).map(|at| at..at + 1)?,
        };
        if std::mem::replace(&mut shape[axis], range.len()) == range.len() {
            return Ok(x[0]);
        }
        let positions = [0, 1].map(|own| Position::shifted(own, if own == axis { range.start as i64 } else { 0 }));
        let operand = View::new(x[0], positions).read();
        Ok(graph.generate(shape, &[operand], |_, x| x[0]))
    })
    .taking_text()
    .labelled("slice")
}

fn gather(lines: &'static str, axis: usize, out_of_bounds: &'static str) -> Builtin {
    let parameters = [("arg", Matrix), ("positions", Matrix)];
    Builtin::homs(&format!("[{lines}]"), &parameters, Returns::Matrix, move |graph, x| {
        let ([count, width], mut shape) = (x[1].shape(), x[0].shape());
        if x[1].element() == ValueType::Text {
            return Err(format!("the {lines} of a matrix have no labels: give their positions as numbers"));
        }
        if x[1].element() == ValueType::Bool {
            return Err(ranges::MASK_AS_POSITIONS.into());
        }
        if width != 1 {
            return Err(format!("the positions of {lines} must be a column, not a {} matrix", x[1].dimensions()));
        }
        if shape[axis] == 0 && count > 0 {
            return Err(format!("a {} matrix has no {lines} to choose from", x[0].dimensions()));
        }
        let mut positions = [0, 1].map(Position::of);
        positions[axis] = Position::Listed(from_start(graph, x[1], shape[axis]), axis);
        let operand = View::new(x[0], positions).or_else(Outside::Fail(graph.check(out_of_bounds))).read();
        shape[axis] = count;
        Ok(graph.generate(shape, &[operand], |_, x| x[0]))
    })
    .taking_text()
    .labelled("gather")
    .gives(format!("The {lines} at the positions in a column. Negative ones count from the end"))
}

/// The positions as integers that count from the start of an axis. One that is out of bounds stays so.
fn from_start(graph: &mut Graph, positions: Term, extent: usize) -> Term {
    if positions.element().storage().is_unsigned() {
        return positions;
    }
    let operands = [positions.at([0, 1]), graph.count(extent)];
    graph.generate(positions.shape(), &operands, |f, x| {
        let (mut position, extent) = (x[0], x[1]);
        if position.ty.is_float() {
            let (is_nan, whole) = (f.compare(Comparison::Ne, position, position), f.unary(UnaryOp::Floor, position));
            let whole = f.cast(whole, ValueType::SI64);
            position = f.select(is_nan, extent, whole);
        }
        let (is_negative, from_end) = (f.test(Comparison::Lt, position, 0), f.add(position, extent));
        f.select(is_negative, from_end, position)
    })
}
