//! The reads of a stage. A position that is not affine is read from a buffer: the user's list, or a table that a stage fills.

use mdh::ScalarType::Si64;
use mdh::{Access, Affine, BinaryOp, BufferId, Combine, Comparison, NodeId, Operand, Outside, Position, StageBuilder};

use super::collect;
use super::functions::{Functions, check_for};
use super::indices::{Miss, Scope, as_list, as_operation};
use super::instance::{Builder, Frame};
use super::syntax::Border;
use crate::ast::{Expr, ExprKind, Name};
use crate::{Diagnostic, Parsed};

impl Builder {
    pub(super) fn read(
        &mut self,
        (frame, scope): (&Frame, &Scope),
        name: &Name,
        positions: &[Expr],
        border: Option<&Border>,
    ) -> Parsed<Access> {
        let buffer = frame.buffers[&name.text];
        let mut outside = match border {
            Some(Border::Fill(value)) => {
                let ty = self.graph.buffers[buffer].ty;
                Outside::Fill(Functions::new(frame.definition, frame.arguments, &mut self.checks).constant(value, ty)?)
            }
            Some(Border::Clamp) => Outside::Nearest,
            Some(Border::Mirror) => Outside::Mirror,
            Some(Border::Wrap) => Outside::Wrap,
            None => Outside::Never,
        };
        let evaluated = collect(positions, |position| self.position((frame, scope), position))?;
        // Beyond a triangle, a position may lie anywhere.
        let is_verified = scope.space.is_box() && evaluated.iter().all(|position| position.affine().is_some());
        if border.is_none() && !is_verified {
            outside = self.guard(scope, buffer, positions)?;
        }
        Ok(Access { buffer, positions: evaluated, outside })
    }

    /// For an access without a border. What can be known to lie outside is refused.
    pub(super) fn guard(&mut self, scope: &Scope, buffer: BufferId, positions: &[Expr]) -> Parsed<Outside> {
        let (mdh::Buffer { name, shape, .. }, mut doubtful) = (&self.graph.buffers[buffer], None);
        for (axis, (position, size)) in (1..).zip(positions.iter().zip(shape)) {
            let refusal =
                |problem| Err(Diagnostic::new(position.span, format!("axis {axis} of `{name}` is accessed {problem}")));
            match scope.range(position)? {
                Some([low, _]) if matches!(low.constant(), Some(..0)) => {
                    return refusal(format!("at {low}, below zero"));
                }
                Some([_, high]) if matches!((size.clone() - &high).constant(), Some(..1)) => {
                    return refusal(format!("at {high}, but its size is {size}"));
                }
                Some([low, high]) if low.is_never_negative() && (size.clone() - &high - 1).is_never_negative() => {}
                _ => doubtful = doubtful.or(Some(position.span)),
            }
        }
        let message = format!("this position lies outside `{name}`, whose shape is {}", self.listed(shape));
        let check = |span| Diagnostic::new(span, message);
        Ok(doubtful.map(check).map_or(Outside::Nearest, |mistake| Outside::Fail(check_for(&mut self.checks, mistake))))
    }

    pub(super) fn position(&mut self, at @ (_, scope): (&Frame, &Scope), expression: &Expr) -> Parsed<Position> {
        match scope.affine(expression) {
            Ok(affine) => return Ok(Position::Affine(affine)),
            Err(Miss::Mistake(mistake)) => return Err(mistake),
            Err(_) => {}
        }
        if let Some((name, positions)) = as_list(expression) {
            return Ok(Position::Indirect(self.list(at, name, &positions)?.into()));
        }
        let (mut b, n) = (StageBuilder::default(), scope.space.digits.len());
        let value = self.integer(at, expression, &mut b)?;
        let mut table = b.finish(scope.space.extents().into_iter().map(|extent| (extent, Combine::Concat)), &[value]);
        let dims = Vec::from_iter((0..n).filter(|&dim| table.operands.iter().any(|operand| operand.depends_on(dim))));
        table
            .operands
            .iter_mut()
            .for_each(|operand| *operand = operand.substitute(dims.len(), &Affine::onto(n, 0, &dims)));
        (table.extents, table.combine) = dims.iter().map(|&dim| (table.extents[dim].clone(), Combine::Concat)).unzip();
        Ok(Position::Indirect(Access::of_dims(self.keep(table, "positions", expression.span)?[0], n, &dims).into()))
    }

    fn list(&mut self, at: (&Frame, &Scope), name: &Name, positions: &[Expr]) -> Parsed<Access> {
        let ty = self.graph.buffers[at.0.buffers[&name.text]].ty;
        if ty.is_float() {
            let mistake = Diagnostic::new(name.span, format!("`{}` holds positions, so it cannot be {ty}", name.text));
            return Err(mistake.with_help(format!("give it an integer type: `{}<si64>`", name.text)));
        }
        self.read(at, name, positions, None)
    }

    /// Any position, as an `si64` of a scalar function. Quotients are rounded down.
    pub(super) fn integer(&mut self, at: (&Frame, &Scope), expression: &Expr, b: &mut StageBuilder) -> Parsed<NodeId> {
        match at.1.affine(expression) {
            Ok(affine)
                if let (Some(value), true) = (affine.offset.constant(), affine.steps.iter().all(|it| it.is_zero())) =>
            {
                return Ok(b.constant(Si64.of(value)));
            }
            Ok(affine) => return Ok(b.read(Operand::Index(affine), Si64)),
            Err(Miss::Mistake(mistake)) => return Err(mistake),
            Err(_) => {}
        }
        if let Some((name, positions)) = as_list(expression) {
            let list = self.list(at, name, &positions)?;
            let ty = self.graph.buffers[list.buffer].ty;
            let cell = b.read(Operand::Read(list), ty);
            return Ok(b.saturating_cast(cell, Si64));
        }
        let (op, x, y) = match (&expression.kind, as_operation(expression)) {
            (_, Some((op, x, y))) => (op, self.integer(at, x, b)?, self.integer(at, y, b)?),
            (ExprKind::Negate(operand), _) => (BinaryOp::Sub, b.constant(Si64.of(0)), self.integer(at, operand, b)?),
            _ => unreachable!("all else is affine or a mistake"),
        };
        let truncated = b.binary(op, x, y);
        if !matches!(op, BinaryOp::Div | BinaryOp::Rem) {
            return Ok(truncated);
        }
        let (rest, step) =
            (b.binary(BinaryOp::Rem, x, y), if op == BinaryOp::Rem { y } else { b.constant(Si64.of(-1)) });
        let (is_negative, mended) = (b.compare_with(Comparison::Lt, rest, 0), b.binary(BinaryOp::Add, truncated, step));
        Ok(b.select(is_negative, mended, truncated))
    }
}
