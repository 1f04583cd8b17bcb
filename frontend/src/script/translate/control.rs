//! Branches, loops and jumps to regions.

use std::collections::{BTreeSet, HashMap};

use ir::{Constant, Jump, Kind, OperationKind, Region, ValueId, ValueType};

use super::{Translated, Translator, Variable};
use crate::ast::{Expr, Name};
use crate::script::statement::{Range, Statement};
use crate::{Diagnostic, Span};

/// The variables that a branch or loop may change, with their values before it.
type State<'a> = Vec<(&'a str, ValueId)>;

/// A loop whose body is being translated.
pub struct Loop<'a> {
    state: State<'a>,
    /// How many scopes are around it. The counter of an inner loop may hide a variable of the state.
    scopes: usize,
    is_parallel: bool,
    has_break: bool,
}

impl<'a> Translator<'a> {
    /// A variable may change its kind, if it ends with the same one in both arms.
    pub fn branch(&mut self, whole: &'a Statement, condition: &Expr, arms: [&'a Statement; 2]) {
        let (state, operands) = (self.state(whole), self.condition(condition));
        let scopes = self.context.scopes.len();
        let [(then, first), (otherwise, second)] = arms.map(|arm| {
            self.bind(&state, &values(&state));
            let mut ends = Vec::new();
            let region = self.region(Vec::new(), |this| {
                this.scoped(std::slice::from_ref(arm));
                ends = this.variables(&state, scopes);
                ends.iter().filter_map(|variable| variable.value).collect()
            });
            (region, ends)
        });
        let (mut kinds, mut untranslated) = (Vec::new(), Vec::new());
        for ((&(name, before), a), b) in state.iter().zip(first).zip(second) {
            let ends = [(a, &then), (b, &otherwise)].into_iter().filter(|(_, region)| !region.diverges);
            let ends: Vec<_> = ends.filter_map(|(end, _)| Some((self.kind(end.value?), end.assigned_at))).collect();
            untranslated.extend(ends.is_empty().then_some(name));
            kinds.push(ends.first().map_or(self.kind(before), |end| end.0));
            if let [a, b] = ends[..]
                && a.0 != b.0
            {
                let (usual, (odd, place)) = if a.0 == self.kind(before) { (a.0, b) } else { (b.0, a) };
                let message =
                    format!("`{name}` becomes a {odd} here, but is a {usual} if the branch goes the other way");
                self.report::<()>(Diagnostic::new(place, message));
            }
        }
        let diverges = then.diverges && otherwise.diverges;
        let yields = [then.yields.clone(), otherwise.yields.clone()];
        let results = self.emit(OperationKind::If { then, otherwise }, operands, &kinds, condition.span);
        for (at, &result) in results.iter().enumerate() {
            self.inherit_contents(result, yields.iter().filter_map(|arm| arm.get(at).copied()));
        }
        self.bind(&state, &results);
        for name in untranslated.into_iter().filter(|_| !diverges) {
            self.variable(name).expect("the state is made of visible variables").value = None;
        }
        self.has_left |= diverges;
    }

    pub fn while_loop(&mut self, condition: &Expr, body: &'a Statement, tests_first: bool) {
        let state = self.state(body);
        let parameters = self.parameters(&state);
        let test = self.region(Vec::new(), |this| this.condition(condition));
        let (body, has_break) = self.loop_body(&state, parameters, None, body, false);
        let constant = test.yields.first().and_then(|&value| self.program.values[value].constant.as_ref());
        let is_endless = !has_break && matches!(constant, Some(Constant::Scalar(_, value)) if value.is_true());
        self.finish(&state, OperationKind::While { test, body, tests_first }, values(&state), condition.span);
        self.has_left |= is_endless;
    }

    pub fn for_loop(&mut self, name: &'a Name, range: &Range, body: &'a Statement, is_parallel: bool) {
        let mut bounds = vec![self.bound(&range.from), self.bound(&range.to)];
        bounds.extend(range.step.as_ref().map(|step| self.bound(step)));
        let mut state = self.state(body);
        state.retain(|&(variable, _)| variable != name.text);
        if is_parallel {
            self.check_independence(&state, body);
        }
        let counter = self.program.new_value(Kind::Scalar);
        self.elements.insert(counter, ValueType::SI64);
        let parameters = [vec![counter], self.parameters(&state)].concat();
        let (body, _) = self.loop_body(&state, parameters, Some((name, counter)), body, is_parallel);
        let operands = bounds.into_iter().flatten().chain(values(&state)).collect();
        let span = range.from.span.to(range.step.as_ref().unwrap_or(&range.to).span);
        self.finish(&state, OperationKind::For { body, is_parallel }, operands, span);
    }

    pub fn jump(&mut self, jump: Jump, values: &[Expr], span: Span) {
        let operands = match jump {
            Jump::Return => self.returned(values, span),
            Jump::Break | Jump::Continue => self.leave_iteration(jump, span),
        };
        self.emit(OperationKind::Jump(jump), operands.unwrap_or_default(), &[], span);
        self.has_left = true;
    }

    fn leave_iteration(&mut self, jump: Jump, span: Span) -> Option<Vec<ValueId>> {
        let Some(innermost) = self.context.loops.last_mut() else {
            return self.report(Diagnostic::new(span, "this is not inside a loop"));
        };
        innermost.has_break |= jump == Jump::Break;
        if innermost.is_parallel && jump == Jump::Break {
            return self.report(Diagnostic::new(span, "the iterations of a `parfor` have no order to `break` from"));
        }
        let (state, scopes) = (innermost.state.clone(), innermost.scopes);
        Some(self.next_state(&state, scopes))
    }

    /// Which parts of a matrix the iterations touch is checked when the loop starts.
    fn check_independence(&mut self, state: &State, body: &Statement) {
        for target in body.targets().into_iter().filter(|target| target.part.is_none()) {
            if state.iter().any(|&(name, _)| name == target.name.text) {
                let message = format!("the iterations of a `parfor` cannot all assign to `{}`", target.name.text);
                let help = "give each its own part of a matrix, as in `R[i, ] = …`, or use `for`";
                self.report::<()>(Diagnostic::new(target.span, message).with_help(help));
            }
        }
        body.walk(&mut |statement| {
            if let Statement::Jump(Jump::Return, _, span) = statement {
                self.report::<()>(Diagnostic::new(
                    *span,
                    "the iterations of a `parfor` have no order to `return` from",
                ));
            }
        });
    }

    /// With whether it has a `break`.
    fn loop_body(
        &mut self,
        state: &State<'a>,
        parameters: Vec<ValueId>,
        counter: Option<(&Name, ValueId)>,
        body: &'a Statement,
        is_parallel: bool,
    ) -> (Region, bool) {
        let scopes = self.context.scopes.len();
        self.context.loops.push(Loop { state: state.clone(), scopes, is_parallel, has_break: false });
        let read_only = |(name, value): (&Name, ValueId)| {
            (name.text.clone(), Variable { value: Some(value), is_counter: true, assigned_at: name.span })
        };
        self.context.scopes.push(HashMap::from_iter(counter.map(read_only)));
        let region = self.region(parameters, |this| {
            this.scoped(std::slice::from_ref(body));
            if this.has_left { Vec::new() } else { this.next_state(state, scopes) }
        });
        self.context.scopes.pop();
        (region, self.context.loops.pop().is_some_and(|finished| finished.has_break))
    }

    fn bound(&mut self, expression: &Expr) -> Translated {
        self.scalar(expression, "a bound of a `for` loop")
    }

    fn condition(&mut self, condition: &Expr) -> Vec<ValueId> {
        self.scalar(condition, "a condition").into_iter().collect()
    }

    fn state(&mut self, statement: &'a Statement) -> State<'a> {
        let assigned: BTreeSet<_> = statement.targets().into_iter().map(|target| target.name.text.as_str()).collect();
        let state = assigned.into_iter().filter_map(|name| Some((name, self.variable(name)?.value?)));
        Vec::from_iter(state).into_iter().filter(|&(_, value)| !self.is_function(value)).collect()
    }

    /// Fresh values for the state's variables.
    fn parameters(&mut self, state: &State) -> Vec<ValueId> {
        let parameters: Vec<_> = state.iter().map(|&(_, value)| self.program.new_value(self.kind(value))).collect();
        parameters.iter().zip(state).for_each(|(&fresh, &(_, old))| self.inherit_contents(fresh, [old]));
        self.bind(state, &parameters);
        parameters
    }

    fn bind(&mut self, state: &State, values: &[ValueId]) {
        for (&(name, _), &value) in state.iter().zip(values) {
            self.variable(name).expect("the state is made of visible variables").value = Some(value);
        }
    }

    /// Those of the state, as they are now in the outermost `scopes`.
    fn variables(&self, state: &State, scopes: usize) -> Vec<Variable> {
        let find = |name: &str| self.context.scopes[..scopes].iter().rev().find_map(|scope| scope.get(name).copied());
        state.iter().filter_map(|(name, _)| find(name)).collect()
    }

    fn next_state(&mut self, state: &State, scopes: usize) -> Vec<ValueId> {
        let variables = self.variables(state, scopes);
        let current = |(&(name, before), Variable { value, assigned_at, .. }): (&(&str, ValueId), Variable)| {
            let (old, new) = (self.kind(before), self.kind(value?));
            if old != new {
                let message = format!("`{name}` is a {old}, and a loop cannot make it a {new}");
                return self.report(Diagnostic::new(assigned_at, message));
            }
            value
        };
        state.iter().zip(variables).filter_map(current).collect()
    }

    fn finish(&mut self, state: &State, kind: OperationKind, operands: Vec<ValueId>, span: Span) {
        let (OperationKind::For { body, .. } | OperationKind::While { body, .. }) = &kind else { return };
        let yields = body.yields.clone();
        let results = self.emit(kind, operands, &self.program.kinds(&values(state)), span);
        for (at, (&result, &(_, initial))) in results.iter().zip(state).enumerate() {
            self.inherit_contents(result, [initial].into_iter().chain(yields.get(at).copied()));
        }
        self.bind(state, &results);
    }
}

fn values(state: &State) -> Vec<ValueId> {
    state.iter().map(|&(_, value)| value).collect()
}
