//! Stages that scan one dimension and reduce none. A tile's last row is carried into the next tile.

use mdh::{CheckId, Comparison, Node, Operator};
use values::word::Word;

use super::function::{Combiner, Tuples, every_other_row};
use super::loops::Plain;
use super::tiling::Tiling;
use crate::body::Points;

pub fn run(mut points: Points, tiling: &Tiling, plain: Option<&[Plain]>, written: &mut [&mut [u8]]) -> Option<CheckId> {
    let (body, level) = (points.body, &points.body.levels[0]);
    let mut combiner = Combiner::new(&level.operator);
    let mut prefixes = vec![Vec::new(); level.operator.components()];
    let restarting = within_runs(&level.operator);
    let mut carried = prefixes.clone();
    loop {
        let ([_, width], continues) = (points.shape(), points.tile.indices[level.dimension] > 0);
        points.compute_into(&mut prefixes);
        if let Some(plain) = plain {
            for ((operator, prefixes), carried) in plain.iter().zip(&mut prefixes).zip(&carried) {
                operator.accumulate(prefixes, if continues { carried } else { &[] });
                operator.scan(prefixes, width);
            }
        } else {
            if continues {
                combiner.prepend(&carried, &mut prefixes);
            }
            match (restarting, &mut prefixes[..]) {
                (Some(operator), [values, keys]) if width == 1 => operator.scan_runs(values, keys),
                _ => scan_by_pairs(&mut combiner, &mut prefixes, width),
            }
        }
        for (carried, prefixes) in carried.iter_mut().zip(&prefixes) {
            prefixes[prefixes.len() - width..].clone_into(carried);
        }
        body.store(written, &points.tile, |component| &prefixes[component]);
        if !points.advance(&tiling.inner) && !points.advance(&tiling.outer) {
            return points.failure.into_iter().chain(combiner.failure).min();
        }
    }
}

/// The `op` of an operator `(a, p), (b, q) -> (p == q ? a op b : b, q)` with integer keys.
fn within_runs(Operator(function): &Operator) -> Option<Plain> {
    let &[value, key] = function.results() else { return None };
    let Node::Select(continues, joined, own) = function.node(value) else { return None };
    let Node::Compare(Comparison::Eq, p, q) = function.node(continues) else { return None };
    let Node::Binary(op, a, b) = function.node(joined) else { return None };
    let fits = [a, p, b, q, own, key].map(|node| function.node(node)) == [0, 1, 2, 3, 2, 3].map(Node::Argument);
    Plain::new(op, function.ty(value)).filter(|_| fits && !function.ty(key).is_float() && function.checks().is_empty())
}

/// Brent and Kung's scan, which applies the operator twice as often as a loop would, but to many rows at once.
/// The prefixes of the pairs are those of the odd rows, and each even row then follows from the one before it.
fn scan_by_pairs(combiner: &mut Combiner, tuples: &mut Tuples, width: usize) {
    let rows = tuples[0].len() / width;
    if rows < 2 {
        return;
    }
    let pairs = combiner.pairs(tuples, width);
    let mut odd: Tuples = (0..tuples.len()).map(|component| pairs.result(component).to_vec()).collect();
    scan_by_pairs(combiner, &mut odd, width);
    if rows > 2 {
        let even = combiner.run((rows - 1) / 2 * width, |side, component, out| match side {
            0 => out.copy_from_slice(&odd[component][..out.len()]),
            _ => every_other_row(&tuples[component][2 * width..], width, out),
        });
        for (component, words) in tuples.iter_mut().enumerate() {
            spread(even.result(component), width, &mut words[2 * width..]);
        }
    }
    tuples.iter_mut().zip(&odd).for_each(|(words, odd)| spread(odd, width, &mut words[width..]));
}

/// Copies the rows to the first, third and so on of `out`.
fn spread(rows: &[Word], width: usize, out: &mut [Word]) {
    if width > 1 {
        out.chunks_mut(2 * width)
            .zip(rows.chunks_exact(width))
            .for_each(|(out, row)| out[..width].copy_from_slice(row));
    } else if let Some((&last, rows)) = rows.split_last() {
        out[2 * rows.len()] = last;
        out.as_chunks_mut::<2>().0.iter_mut().zip(rows).for_each(|(pair, &word)| pair[0] = word);
    }
}
