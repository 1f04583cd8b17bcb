//! Subscripts and bounds, which are polynomials in the sizes and affine in the counters.

use mdh::{Factor, Size};

use super::syntax::VariableId;

/// The values that a counter takes: from `from` to below `to`.
#[derive(Clone)]
pub struct Range {
    pub counter: VariableId,
    pub from: Size,
    pub to: Size,
    /// Tells its loop from others with the same counter.
    pub number: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Least,
    Greatest,
}

pub fn step(index: &Size, counter: VariableId) -> Size {
    index.div_rem(&Size::argument(counter)).0
}

pub fn counters(index: &Size, loops: &[Range]) -> Vec<VariableId> {
    loops.iter().map(|range| range.counter).filter(|&counter| !step(index, counter).is_zero()).collect()
}

/// No counter is multiplied by another, and the sign of each one's step is known.
pub fn is_affine(index: &Size, loops: &[Range]) -> bool {
    let is_counter = |factor: &&Factor| loops.iter().any(|range| **factor == Factor::Argument(range.counter));
    let has_sign = |step: Size| step.is_never_negative() || (step * -1).is_never_negative();
    index.terms().all(|(factors, _)| factors.iter().filter(is_counter).count() <= 1)
        && loops.iter().all(|range| has_sign(step(index, range.counter)))
}

pub fn with(index: &Size, counter: VariableId, value: &Size) -> Size {
    index.substitute(&mut |own| if own == counter { value.clone() } else { Size::argument(own) })
}

/// A bound on `index` over all iterations of `loops`, whose outermost is first.
pub fn extreme(index: &Size, loops: &[Range], end: End) -> Size {
    loops.iter().rev().fold(index.clone(), |index, Range { counter, from, to, .. }| {
        let is_last = step(&index, *counter).is_never_negative() == (end == End::Greatest);
        with(&index, *counter, &if is_last { to.clone() - 1 } else { from.clone() })
    })
}

/// For a point at which `index` is greatest: what must not be negative if that point is an iteration. A counter that does
/// not move the index is at the end that `otherwise` says.
pub fn margins_at_greatest(index: &Size, loops: &[Range], otherwise: End) -> Vec<Size> {
    let (mut index, mut margins) = (index.clone(), Vec::new());
    for Range { counter, from, to, .. } in loops.iter().rev() {
        let step = step(&index, *counter);
        let is_last = if step.is_zero() { otherwise == End::Greatest } else { step.is_never_negative() };
        let value = &if is_last { to.clone() - 1 } else { from.clone() };
        margins.iter_mut().chain([&mut index]).for_each(|own| *own = with(own, *counter, value));
        margins.push(to.clone() - 1 - from);
    }
    margins
}

pub fn is_surely_within(index: &Size, loops: &[Range], extent: &Size) -> bool {
    extreme(index, loops, End::Least).is_never_negative()
        && (extent.clone() - 1 - extreme(index, loops, End::Greatest)).is_never_negative()
}

/// The least value of the counter of `loops[at]`, and how many values it may take.
pub fn bounding(loops: &[Range], at: usize) -> (Size, Size) {
    let start = extreme(&loops[at].from, &loops[..at], End::Least);
    (start.clone(), extreme(&loops[at].to, &loops[..at], End::Greatest) - start)
}
