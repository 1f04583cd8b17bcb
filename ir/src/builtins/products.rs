//! Matrix products.

use mdh::{BinaryOp, Combine, Comparison};

use super::aggregates::{addition, divide, mean};
use crate::Accepts::Matrix;
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::view::{Position, Source, View};
use crate::{Builtin, Graph, Term};

/// With this many bands, a symmetric product computes 9/16 of its cells.
const MAX_BANDS: usize = 8;
/// Bands end at multiples of this, which the usual register tiles divide. Each adds to the mirroring what as many steps of
/// the product cost.
const BAND_EXTENT: usize = 24;
/// Each band is a stage to compile and to tune, so there are n of them only from n² times this many multiplications.
const BAND_WORK: usize = 1 << 26;

pub(super) fn all() -> Vec<Builtin> {
    vec![
        Builtin::homs("@", &[("lhs", Matrix), ("rhs", Matrix)], Returns::Matrix, |graph, x| product(graph, x[0], x[1]))
            .labelled("matmul")
            .gives("The matrix product"),
        Builtin::homs("syrk", &[("A", Matrix)], Returns::Matrix, |graph, x| product(graph, x[0].transposed(), x[0]))
            .gives("`t(A) @ A`, which is exactly symmetric"),
        Builtin::homs("gemv", &[("A", Matrix), ("x", Matrix)], Returns::Matrix, |graph, x| {
            if x[1].shape() != [x[0].shape()[0], 1] {
                return Err(format!(
                    "`x` of `gemv` is {}, but must be a column with the {} rows of `A`",
                    x[1].dimensions(),
                    x[0].shape()[0]
                ));
            }
            product(graph, x[0].transposed(), x[1])
        })
        .gives("`t(A) @ x`, for a column `x`"),
        Builtin::homs("cov", &[("arg", Matrix)], Returns::Matrix, |graph, x| {
            let deviations = centred(graph, x[0])?;
            covariance(graph, deviations, deviations)
        })
        .gives("The sample covariance of each column with each other, which divides by `nrow(arg) - 1`"),
        Builtin::homs("cov", &[("x", Matrix), ("y", Matrix)], Returns::Scalar, |graph, x| {
            if x[0].shape() != x[1].shape() || x[0].shape()[1] != 1 {
                let (x, y) = (x[0].dimensions(), x[1].dimensions());
                return Err(format!("`cov` needs two columns of one length, and was given a {x} and a {y} matrix"));
            }
            let (x, y) = (centred(graph, x[0])?, centred(graph, x[1])?);
            covariance(graph, x, y).map(Term::as_scalar)
        })
        .gives("The sample covariance of two columns"),
    ]
}

fn centred(graph: &mut Graph, x: Term) -> Result<Term, String> {
    let means = mean(graph, x, &[true, false])?;
    graph.cellwise(&[x, means], |f, x| f.binary(BinaryOp::Sub, x[0], x[1]))
}

/// Of centred columns.
fn covariance(graph: &mut Graph, x: Term, y: Term) -> Result<Term, String> {
    let products = product(graph, x.transposed(), y)?;
    divide(graph, products, x.shape()[0].saturating_sub(1))
}

pub(super) fn product(graph: &mut Graph, a: Term, b: Term) -> Result<Term, String> {
    let ([rows, inner], [b_rows, columns]) = (a.shape(), b.shape());
    if inner != b_rows {
        let (a, b) = (a.dimensions(), b.dimensions());
        return Err(format!(
            "cannot multiply a {a} by a {b} matrix: the first needs as many columns as the second has rows"
        ));
    }
    Ok(contraction(graph, [a, b], [rows, columns], [a.at([0, 2]), b.at([2, 1])]))
}

/// `operands` read `a` and `b`, with dimension 2 as the inner one.
fn contraction(graph: &mut Graph, [a, b]: [Term; 2], [rows, columns]: [usize; 2], operands: [Source; 2]) -> Term {
    let sum = Combine::Reduce(addition(a.element().promote(b.element()).arithmetic()));
    let dimensions = vec![(rows, Combine::Concat), (columns, Combine::Concat), (a.shape()[1], sum)];
    graph.hom(dimensions, &operands, |f, x| vec![f.multiply(x[0], x[1])])
}

/// `a @ t(a)`. Its rows are computed in bands, each only as far as the diagonal. Every cell is then taken from the
/// lower triangle, so the result is symmetric however the sums were grouped.
pub fn symmetric_product(graph: &mut Graph, a: Term) -> Term {
    let [n, inner] = a.shape();
    let worthwhile = (n.saturating_mul(n).saturating_mul(inner) / BAND_WORK).isqrt();
    let bands = worthwhile.min(n.min(inner) / BAND_EXTENT).clamp(1, MAX_BANDS);
    let edge = |band: usize| if band == bands { n } else { n / BAND_EXTENT * band / bands * BAND_EXTENT };
    let mut operands = Vec::new();
    for (first, end) in (0..bands).map(|band| (edge(band), edge(band + 1))) {
        let skipped = first as i64;
        let factors = if bands == 1 {
            [a.at([0, 2]), a.at([1, 2])]
        } else {
            [Position::shifted(0, skipped), Position::of(1)].map(|row| View::new(a, [row, Position::of(2)]).read())
        };
        let band = contraction(graph, [a, a], [end - first, end], factors);
        operands.push(graph.count(first));
        for [row, column] in [[0, 1], [1, 0]] {
            let view = View::new(band, [Position::shifted(row, -skipped), Position::of(column)]);
            operands.push((if bands == 1 { view } else { view.or_zero() }).read());
        }
    }
    operands.extend([Source::Index(0), Source::Index(1)]);
    graph.generate([n, n], &operands, |f, x| {
        let (bands, &[row, column]) = x.as_chunks::<3>() else { unreachable!("two indices follow the bands") };
        let (as_is, mirrored) = (in_band_of(f, row, bands, 1), in_band_of(f, column, bands, 2));
        let is_lower = f.compare(Comparison::Ge, row, column);
        f.select(is_lower, as_is, mirrored)
    })
}

/// The cell at `side` of the band that holds `row`. Each band starts with its first row.
fn in_band_of(f: &mut CellBuilder, row: Cell, bands: &[[Cell; 3]], side: usize) -> Cell {
    bands[1..].iter().fold(bands[0][side], |earlier, band| {
        let is_reached = f.compare(Comparison::Ge, row, band[0]);
        f.select(is_reached, band[side], earlier)
    })
}
