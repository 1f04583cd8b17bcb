//! The shapes of arrays. Where a declaration states none, as that of a pointer does, the accesses tell it.

use mdh::Size;

use super::Pointer;
use super::dependences::Access;
use super::indices::{End, Range, counters, extreme, is_surely_within, margins_at_greatest, step};
use super::syntax::Function;
use crate::{Diagnostic, Parsed};

#[derive(Clone, Default)]
pub struct Layout {
    pub shape: Vec<Size>,
    /// If one subscript stands for several, as `i * n + j` does: the steps of all axes but the last.
    strides: Vec<Size>,
}

impl Layout {
    /// One for each axis.
    pub fn subscripts(&self, written: &[Size], loops: &[Range]) -> Option<Vec<Size>> {
        let mut subscripts = written.to_vec();
        for stride in &self.strides {
            let (quotient, remainder) = subscripts.pop()?.div_rem(stride);
            let moved = [0, -1, 1].map(|rows| [quotient.clone() + rows, remainder.clone() - stride.clone() * rows]);
            subscripts.extend(moved.into_iter().find(|[_, within]| is_surely_within(within, loops, stride))?);
        }
        Some(subscripts)
    }
}

/// For each parameter. One that nothing accesses gets no axes.
pub fn infer(function: &Function, stated: &[Vec<Option<Size>>], accesses: &[Access]) -> Parsed<Vec<Layout>> {
    let layout = |(variable, stated): (usize, &Vec<Option<Size>>)| {
        let own = Vec::from_iter(accesses.iter().filter(|access| access.variable == variable));
        let mut layout = Layout { shape: stated.iter().flatten().cloned().collect(), strides: Vec::new() };
        if own.is_empty() {
            return Ok(Layout::default());
        }
        if let [only] = &stated[..] {
            let divides = |rows: &Layout| only.as_ref().is_none_or(|cells| cells.div_rem(&rows.strides[0]).1.is_zero());
            if let Some(mut rows) = in_rows(&own).filter(divides) {
                rows.shape.splice(..0, only.iter().map(|cells| cells.div_rem(&rows.strides[0]).0));
                layout = rows;
            }
        }
        if stated[0].is_none() {
            let extent = first_extent(&layout, &own).ok_or_else(|| {
                let name = &function.variables[variable].name;
                Diagnostic::new(name.span, format!("the accesses to `{}` do not tell its extent", name.text))
                    .with_help(format!("state it, as in `{}[n]`", name.text))
            })?;
            layout.shape.insert(0, extent);
        }
        Ok(layout)
    };
    stated.iter().enumerate().map(layout).collect()
}

/// The parameters whose first extent is not stated.
pub fn pointers(function: &Function, stated: &[Vec<Option<Size>>], accesses: &[Access]) -> Vec<Pointer> {
    let spelt = |size: &Size| size.spelt(&|variable| format!("(int64_t){}", function.variables[variable].name.text));
    let pointer = |(variable, stated): (usize, &Vec<Option<Size>>)| {
        let mut pointer = Pointer { name: function.variables[variable].name.text.clone(), ..Pointer::default() };
        for Access { subscripts, loops, is_guarded, .. } in accesses.iter().filter(|access| access.variable == variable)
        {
            let rows = extreme(&subscripts[0], loops, End::Greatest) + 1;
            let cells = spelt(&(rows * stated.iter().flatten().product::<Size>()));
            for end in [End::Least, End::Greatest].into_iter().filter(|_| !is_guarded) {
                let margins = margins_at_greatest(&subscripts[0], loops, end);
                pointer.reached.insert((cells.clone(), margins.iter().map(spelt).collect()));
            }
            pointer.needed.insert(cells);
        }
        pointer
    };
    stated.iter().enumerate().filter(|(_, stated)| stated.first() == Some(&None)).map(pointer).collect()
}

/// Without its first extent.
fn in_rows(accesses: &[&Access]) -> Option<Layout> {
    let steps = |access: &&Access| {
        let index = access.subscripts[0].clone();
        counters(&index, &access.loops).into_iter().map(move |counter| step(&index, counter))
    };
    let mut strides =
        Vec::from_iter(accesses.iter().flat_map(steps).filter(|step| *step != 1.into() && step.is_never_negative()));
    let magnitude = |stride: &Size| stride.substitute(&mut |_| 1000.into()).constant();
    strides.sort_by_key(|stride| (std::cmp::Reverse(magnitude(stride)), stride.clone()));
    strides.dedup();
    let extent =
        |(outer, inner): (&Size, Size)| Some(outer.div_rem(&inner)).filter(|(_, rest)| rest.is_zero()).map(|it| it.0);
    let shape =
        strides.iter().zip(strides.iter().skip(1).cloned().chain([1.into()])).map(extent).collect::<Option<_>>()?;
    let layout = Layout { shape, strides };
    let fits = accesses.iter().all(|access| layout.subscripts(&access.subscripts, &access.loops).is_some());
    // Whole rows would reach past the last cell of an array that is only read in strides.
    let fills_rows = |access: &&Access| {
        let subscripts = layout.subscripts(&access.subscripts, &access.loops).unwrap_or_default();
        subscripts.iter().skip(1).all(|index| !counters(index, &access.loops).is_empty())
    };
    (fits && !layout.strides.is_empty() && accesses.iter().any(fills_rows)).then_some(layout)
}

/// That which one access surely reaches, and no other can pass.
fn first_extent(layout: &Layout, accesses: &[&Access]) -> Option<Size> {
    let reach = |access: &&Access| {
        Some((
            extreme(&layout.subscripts(&access.subscripts, &access.loops)?[0], &access.loops, End::Greatest) + 1,
            access.is_guarded,
        ))
    };
    let all = accesses.iter().map(reach).collect::<Option<Vec<_>>>()?;
    let is_greatest = |own: &Size| all.iter().all(|(other, _)| (own.clone() - other).is_never_negative());
    all.iter().find(|(own, is_guarded)| !is_guarded && is_greatest(own)).map(|(own, _)| own.clone())
}
