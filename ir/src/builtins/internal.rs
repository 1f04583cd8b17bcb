//! What rewrites are made of, and no script can call. Their checks fail where an assumption is wrong: see
//! [`crate::Block::may_speculate`].

use std::sync::LazyLock;

use mdh::{BinaryOp, Combine, Comparison, Operator, ScalarType, UnaryOp};

use super::aggregates::{addition, reduce};
use super::cellwise::unary;
use crate::Accepts::{Matrix, ScalarOrMatrix};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::{Builtin, Graph, HomOperand, Position, Term, ValueType, View};

const KEY: ValueType = ValueType::Number(ScalarType::Ui32);
/// Labels below this are exact in every type that can hold them.
const LARGEST_LABEL: i64 = 1 << 24;
/// Two of the widest vectors.
const PANEL_BYTES: usize = 128;

/// Its operand, which must be finite.
pub static FINITE: LazyLock<Builtin> = LazyLock::new(|| {
    unary("finite", |f, x| {
        assume_finite(f, x);
        x
    })
});

/// For each cell of a column, its place in a row of labels, or else their number. The labels must be consecutive whole numbers.
pub static GROUP_OF: LazyLock<Builtin> = LazyLock::new(|| {
    Builtin::homs("groupOf", &[("column", Matrix), ("labels", Matrix)], Returns::Matrix, |graph, x| {
        Ok(group_of(graph, x[0], x[1]))
    })
});

/// For each label, the sum of the rows that [`GROUP_OF`] gives to it. All cells must be finite.
pub static SUM_BY_GROUP: LazyLock<Builtin> = LazyLock::new(|| {
    let parameters = [("groups", Matrix), ("labels", Matrix), ("rows", ScalarOrMatrix)];
    Builtin::homs("sumByGroup", &parameters, Returns::Matrix, |graph, x| {
        Ok(sum_by_group(graph, x[0], x[1].shape()[1], x[2]))
    })
});

/// `lhs @ rhs`, from a copy of `rhs` in which a few neighbouring columns lie together.
pub static PACKED_PRODUCT: LazyLock<Builtin> = LazyLock::new(|| {
    let parameters = [("lhs", Matrix), ("rhs", Matrix)];
    Builtin::homs("packedProduct", &parameters, Returns::Matrix, |graph, x| Ok(packed_product(graph, x[0], x[1])))
        .labelled("matmul")
});

fn packed_product(graph: &mut Graph, a: Term, b: Term) -> Term {
    let ([rows, inner], columns) = (a.shape(), b.shape()[1]);
    let width = PANEL_BYTES / b.element().storage().bytes().max(4);
    let count = columns.div_ceil(width);
    let source = View::new(b, [Position::of(1), Position::affine(0, &[(0, width as i64), (2, 1)])]);
    let panels = graph.packed(&[count, inner, width], if columns % width == 0 { source } else { source.or_zero() });
    let panel = View::split(panels, Position::of(1), [(inner, Position::of(3)), (width, Position::of(2))]);
    let (operands, sum) = ([a.at([0, 3]), graph.view(panel)], addition(a.element().promote(b.element()).arithmetic()));
    let wide =
        graph.tensor(&[rows, count, width], Some((&[inner], sum)), &operands, |f, x| vec![f.multiply(x[0], x[1])]);
    if columns % width == 0 {
        return wide;
    }
    let own = graph.view(View::new(wide, [Position::of(0), Position::of(1)]));
    graph.generate([rows, columns], &[own], |_, x| x[0])
}

fn assume_finite(f: &mut CellBuilder, x: Cell) {
    let zero_or_nan = f.subtract(x, x);
    f.refuse(zero_or_nan, Comparison::Ne, 0, "a regrouped result is not finite");
}

fn group_of(graph: &mut Graph, column: Term, labels: Term) -> Term {
    let operands = [labels.at([0, 1]), HomOperand::Read(labels, [None, None]), HomOperand::Index(1)];
    // They are compared in a common type, in which a negative number may wrap.
    let compared = |f: &mut CellBuilder, cell| {
        let common = f.cast(cell, column.element().promote(labels.element()));
        f.cast(common, ValueType::F64)
    };
    let least = Operator::componentwise(BinaryOp::Min, &[ScalarType::F64]);
    let first = reduce(graph, labels.shape(), [true, true], &least, &operands, |f, x| {
        let [label, first, place] = [compared(f, x[0]), compared(f, x[1]), f.cast(x[2], ValueType::F64)];
        let whole = f.unary(UnaryOp::Floor, first);
        let expected = f.add(whole, place);
        let (gap, size) = (f.subtract(label, expected), f.unary(UnaryOp::Abs, label));
        f.refuse(gap, Comparison::Ne, 0, "the labels are not consecutive");
        f.refuse(size, Comparison::Ge, LARGEST_LABEL, "the labels are too large");
        vec![first]
    });
    let operands = [column.at([0, 1]), first.at([0, 1]), graph.count(labels.shape()[1])];
    graph.generate(column.shape(), &operands, |f, x| {
        let [value, count] = [compared(f, x[0]), f.cast(x[2], ValueType::F64)];
        let (place, whole) = (f.subtract(value, x[1]), f.unary(UnaryOp::Floor, value));
        let (zero, mut key) = (f.constant(ValueType::F64, 0), place);
        for (op, a, b) in
            [(Comparison::Eq, whole, value), (Comparison::Ge, place, zero), (Comparison::Lt, place, count)]
        {
            let holds = f.compare(op, a, b);
            key = f.select(holds, key, count);
        }
        // Processors convert to signed numbers faster.
        let key = f.cast(key, ValueType::Number(ScalarType::Si32));
        f.cast(key, KEY)
    })
}

/// The rows without a label are summed too, so that every cell is known to be finite.
fn sum_by_group(graph: &mut Graph, keys: Term, groups: usize, rows: Term) -> Term {
    // Additions into memory cannot be taken in two levels, as an f32 sum must be.
    let (ty, columns) = (rows.element().arithmetic(), rows.shape()[1]);
    let wide = if ty.is_float() { ValueType::F64 } else { ty };
    let extents = [groups + 1, columns, keys.shape()[0]];
    let combine = [Combine::Concat, Combine::Concat, Combine::Reduce(addition(wide))];
    let totals = graph.keyed(extents.into_iter().zip(combine).collect(), keys, rows.at([2, 1]), |f, x| f.cast(x, wide));
    let all = super::aggregates::sum(graph, totals, [true, false], wide);
    let own = graph.view(View::new(totals, [Position::of(0), Position::of(1)]));
    graph.generate([groups, columns], &[own, all.at([0, 1])], |f, x| {
        assume_finite(f, x[1]);
        f.cast(x[0], ty)
    })
}
