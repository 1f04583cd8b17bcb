//! `c ? a : b`, in which nothing fails that is not chosen.

use ir::{Builtin, Constant, Kind, OperationKind, ValueId, ValueType};

use super::{Translated, Translator};
use crate::ast::{Expr, ExprKind, Operator};
use crate::{Diagnostic, Span};

/// Which cells of the expression being translated are chosen.
#[derive(Default)]
pub struct Guard {
    /// The matrix condition of each `?:` around it, and whether this is its first arm.
    conditions: Vec<(ValueId, bool)>,
    /// How many operands it has guarded.
    uses: usize,
}

impl Translator<'_> {
    pub fn conditional(&mut self, condition: &Expr, arms: [&Expr; 2], span: Span) -> Translated {
        match self.value(condition) {
            Some(condition) if self.kind(condition) == Kind::Scalar => self.choose_whole(condition, arms, span),
            Some(condition) if self.kind(condition) == Kind::Matrix => self.choose_cells(condition, arms, span),
            condition => {
                let arms = self.values(arms)?;
                self.apply("?:", &[condition?, arms[0], arms[1]], span)
            }
        }
    }

    /// Computes only the value that it chooses.
    fn choose_whole(&mut self, condition: ValueId, arms: [&Expr; 2], span: Span) -> Translated {
        let [then, otherwise] = arms.map(|arm| self.region(Vec::new(), |this| this.value(arm).into_iter().collect()));
        then.yields.iter().chain(&otherwise.yields).for_each(|value| _ = self.literals.remove(value));
        let [first, second] = [&then, &otherwise].map(|arm| arm.yields.first().map(|&value| self.kind(value)));
        let (first, second) = (first.or(second)?, second.or(first)?);
        if first != second {
            let message = format!("both values of `?:` must be of one kind, but they are a {first} and a {second}");
            return self.report(Diagnostic::new(span, message));
        }
        let yields = [&then.yields[..], &otherwise.yields].concat();
        let chosen = self.emit(OperationKind::If { then, otherwise }, vec![condition], &[first], span).pop()?;
        self.inherit_contents(chosen, yields);
        Some(chosen)
    }

    /// Computes both, so that they fuse, with harmless operands in the cells that are not chosen.
    fn choose_cells(&mut self, mut condition: ValueId, arms: [&Expr; 2], span: Span) -> Translated {
        let uses = self.guard.uses;
        let [then, otherwise] = [0, 1].map(|arm| {
            self.guard.conditions.push((condition, arm == 0));
            let value = self.value(arms[arm]);
            self.guard.conditions.pop();
            value
        });
        // A guard may have repeated an arm to the shape of an outer condition.
        if self.guard.uses > uses && !self.guard.conditions.is_empty() {
            let chosen = self.chosen_cells(span)?;
            condition = self.apply("&&", &[chosen, condition], span)?;
        }
        self.apply("?:", &[condition, then?, otherwise?], span)
    }

    /// Whether each of its cells is computed from the same cell of its operands, so that a guard holds for those too.
    pub fn keeps_cells(&self, expression: &Expr) -> bool {
        match &expression.kind {
            _ if self.guard.conditions.is_empty() => true,
            ExprKind::Binary(operator, ..) => *operator != Operator::MatMul,
            ExprKind::Negate(_) | ExprKind::Not(_) | ExprKind::Conditional(..) => true,
            ExprKind::Cast { data_type, .. } => matches!(data_type, None | Some(Kind::Matrix)),
            ExprKind::Call(name, _) => {
                self.definitions(name).is_empty()
                    && self.kernels(name).is_empty()
                    && self.function_in(&name.text).is_none()
                    && self.overloads(&name.text).next().is_some_and(|it| it.is_cellwise() || it.name == "replace")
            }
            _ => false,
        }
    }

    /// With 1 in the cells that are not chosen, of the operand that could make `builtin` fail.
    pub fn guarded(&mut self, builtin: &Builtin, mut operands: Vec<ValueId>, span: Span) -> Option<Vec<ValueId>> {
        let (position, guard) = match builtin.name.as_str() {
            _ if self.guard.conditions.is_empty() || !builtin.is_cellwise() => return Some(operands),
            "/" | "%" | "mod" | "^" | "pow" => (1, "[divisor]"),
            name if mdh::UnaryOp::function(name).is_some_and(|op| op.definition().domain.is_some()) => {
                (0, "[argument]")
            }
            name if name.starts_with("as.") && name != "as.str" => (0, "[digits]"),
            _ => return Some(operands),
        };
        let operand = operands[position];
        let is_harmless = match (guard, &self.program.values[operand].constant) {
            ("[divisor]", Some(Constant::Scalar(_, number))) => number.to_f64() > 0.0 || number.ty().is_float(),
            ("[digits]", _) => self.element(operand).is_some_and(|ty| ty != ValueType::Text),
            _ => false,
        };
        if !is_harmless {
            let mut chosen = self.chosen_cells(span)?;
            if operands.iter().all(|&operand| self.kind(operand) == Kind::Scalar) {
                let share = self.apply("sparsity", &[chosen], span)?;
                let zero = self.integer(0);
                chosen = self.apply(">", &[share, zero], span)?;
            }
            let one =
                if guard == "[digits]" { self.program.constant(Constant::Text("1".into())) } else { self.integer(1) };
            operands[position] = self.apply(guard, &[operand, chosen, one], span)?;
            self.guard.uses += 1;
        }
        Some(operands)
    }

    fn chosen_cells(&mut self, span: Span) -> Translated {
        let mut all = None;
        for (condition, holds) in self.guard.conditions.clone() {
            let own = if holds { condition } else { self.apply("unary !", &[condition], span)? };
            all = Some(all.map_or(Some(own), |outer| self.apply("&&", &[outer, own], span))?);
        }
        all
    }
}
