//! Following calls of a script's own functions. All deeper levels of a recursion are followed as one.

use super::{Arrivals, Fact, Flow, Walk, join, widened};
use crate::{FunctionId, Overloads, Span, ValueType};

pub(super) struct Call {
    function: FunctionId,
    pub span: Span,
    pub returns: Arrivals,
    /// If it stands for all deeper levels of a recursion.
    summary: Option<Summary>,
}

/// What the levels of a recursion have so far been found to take and to give.
#[derive(Clone, PartialEq)]
struct Summary {
    arguments: Vec<Fact>,
    results: Flow,
}

impl Walk<'_> {
    pub(super) fn invoke(&mut self, overloads: &Overloads, arguments: &[Fact], span: Span) -> Flow {
        let declared = |position: usize| {
            overloads.candidates.iter().any(|&candidate| self.program.functions[candidate].declared[position].is_some())
        };
        let is_open = (0..arguments.len()).any(|position| declared(position) && arguments[position].ty().is_none());
        let given = |position: usize| arguments[position].ty().map_or(ValueType::F64, |ty| ty.as_matrix().element);
        match (is_open, &overloads.candidates[..]) {
            (true, &[only]) => self.call(only, arguments, span),
            (true, all) => {
                self.unsure(|this| all.iter().map(|&each| this.call(each, arguments, span)).fold(None, join))
            }
            (false, _) => match overloads.choose(self.program, given) {
                Ok(function) => self.call(function, arguments, span),
                Err(why) => Some(self.refuse(span, why)),
            },
        }
    }

    fn call(&mut self, function: FunctionId, arguments: &[Fact], span: Span) -> Flow {
        let own = self.calls.iter_mut().filter(|call| call.function == function);
        if let Some(summary) = own.filter_map(|call| call.summary.as_mut()).next() {
            summary.arguments = widened(&summary.arguments, arguments);
            return summary.results.clone();
        }
        // One summary breaks a cycle of functions; the others are followed as part of it.
        if self.calls.iter().rev().take_while(|call| call.summary.is_none()).any(|call| call.function == function) {
            return self.unsure(|this| this.recursion(function, arguments, span));
        }
        self.body(function, arguments, span, None).returns.flow
    }

    /// Starts by assuming that no deeper call returns, and widens that until the body bears it out.
    fn recursion(&mut self, function: FunctionId, arguments: &[Fact], span: Span) -> Flow {
        let anonymous = |facts: &[Fact]| facts.iter().map(Fact::anonymous).collect::<Vec<_>>();
        let mut assumed = Summary { arguments: anonymous(arguments), results: None };
        loop {
            let before = self.surroundings.clone();
            let call = self.body(function, &assumed.arguments, span, Some(assumed.clone()));
            let results = match (&assumed.results, call.returns.flow) {
                (Some(earlier), Some(later)) => Some(widened(earlier, &later)),
                (earlier, later) => later.as_deref().map(anonymous).or_else(|| earlier.clone()),
            };
            let found = Summary { results, ..call.summary? };
            if found == assumed && self.surroundings == before {
                return found.results;
            }
            assumed = found;
        }
    }

    fn body(&mut self, function: FunctionId, arguments: &[Fact], span: Span, summary: Option<Summary>) -> Call {
        let (was_sure, callers) = (self.is_sure, std::mem::take(&mut self.facts));
        self.calls.push(Call { function, span, returns: Arrivals::default(), summary });
        self.region(&self.program.functions[function].body, arguments);
        (self.is_sure, self.facts) = (was_sure, callers);
        self.calls.pop().expect("it was just pushed")
    }
}
