//! Indexing, on either side of `=`, to calls of built-ins.

use ir::ranges::LINES;
use ir::{Kind, ValueId};

use super::{Translated, Translator};
use crate::ast::Selection;
use crate::{Diagnostic, Span};

const EXTENTS: [&str; 2] = ["nrow", "ncol"];

/// A [`Selection`] whose expressions are computed.
#[derive(Clone, Copy)]
pub enum Axis {
    All,
    At(ValueId),
    Range(Option<ValueId>, Option<ValueId>),
    Bits(ValueId),
}

impl Translator<'_> {
    pub fn axes(&mut self, selections: &[Selection]) -> Option<Vec<Axis>> {
        let axes = Vec::from_iter(selections.iter().map(|selection| match selection {
            Selection::All => Some(Axis::All),
            Selection::At(position) => self.value(position).map(Axis::At),
            Selection::Bits(bits) => self.value(bits).map(Axis::Bits),
            Selection::Range(from, to) => {
                let [from, to] = [from, to].map(|bound| match bound {
                    Some(bound) => self.scalar(bound, "a bound of a range").map(Some),
                    None => Some(None),
                });
                Some(Axis::Range(from?, to?))
            }
        }));
        axes.into_iter().collect()
    }

    pub fn extract(&mut self, mut whole: ValueId, axes: &[Axis], span: Span) -> Translated {
        if self.kind(whole) == Kind::List {
            return self.element_of(whole, axes, None, span);
        } else if self.kind(whole) == Kind::Tensor {
            return self.of_part("[part]", vec![whole], axes, span);
        }
        let axes = self.rows_and_columns(whole, axes, span)?;
        if let [Axis::At(row), Axis::At(column)] = axes
            && self.program.kinds(&[whole, row, column]) == [Kind::Matrix, Kind::Scalar, Kind::Scalar]
            && !self.is_for_kernel
        {
            return self.apply("[cell]", &[whole, row, column], span);
        }
        for (axis, selection) in axes.into_iter().enumerate() {
            let name = format!("[{}]", LINES[axis]);
            whole = match selection {
                Axis::All => whole,
                Axis::At(position) => self.apply(&name, &[whole, position], span)?,
                Axis::Bits(bits) => self.apply(&format!("[{name}]"), &[whole, bits], span)?,
                Axis::Range(from, to) => {
                    let [from, to] = self.range(whole, axis, from, to, span)?;
                    self.apply(&name, &[whole, from, to], span)?
                }
            };
        }
        Some(whole)
    }

    /// `whole` with `part` in the place that `axes` select.
    pub fn insert(&mut self, whole: ValueId, axes: &[Axis], part: ValueId, span: Span) -> Translated {
        if self.kind(whole) == Kind::List {
            return self.with_element(whole, axes, part, span);
        } else if self.kind(whole) == Kind::Tensor {
            return self.of_part("[part]=", vec![whole, part], axes, span);
        }
        let axes = self.rows_and_columns(whole, axes, span)?;
        let mut operands = vec![whole, part];
        for (axis, selection) in axes.into_iter().enumerate() {
            operands.extend(match selection {
                Axis::All => self.range(whole, axis, None, None, span)?,
                Axis::Range(from, to) => self.range(whole, axis, from, to, span)?,
                Axis::At(position) if self.kind(position) == Kind::Scalar => {
                    let one = self.integer(1);
                    [position, self.apply("+", &[position, one], span)?]
                }
                Axis::At(_) | Axis::Bits(_) => {
                    let message = format!("the {} that are assigned to must be one position or a range", LINES[axis]);
                    return self.report(Diagnostic::new(span, message));
                }
            });
        }
        self.apply("[]=", &operands, span)
    }

    fn rows_and_columns(&mut self, whole: ValueId, axes: &[Axis], span: Span) -> Option<[Axis; 2]> {
        match (self.kind(whole), axes) {
            (Kind::Scalar, _) => self.report(Diagnostic::new(span, "a scalar cannot be indexed")),
            (_, &[rows, columns]) => Some([rows, columns]),
            (kind, _) => self.report(
                Diagnostic::new(span, format!("a {kind} is indexed by its rows and its columns, with one comma"))
                    .with_help("rows come first and columns second: `X[i, ]`, `X[, j]`, `X[i, j]`"),
            ),
        }
    }

    fn range(
        &mut self,
        whole: ValueId,
        axis: usize,
        from: Option<ValueId>,
        to: Option<ValueId>,
        span: Span,
    ) -> Option<[ValueId; 2]> {
        Some([from.unwrap_or_else(|| self.integer(0)), to.or_else(|| self.apply(EXTENTS[axis], &[whole], span))?])
    }
}
