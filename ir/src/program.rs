//! Programs: SSA values, and operations nested in regions.

use std::collections::BTreeSet;

use cranelift_entity::{PrimaryMap, entity_impl};
use mdh::Scalar;

use crate::constant::Constant;
use crate::{Builtin, Definition, Kind, Span, ValueType};

/// The built-ins that read the clock.
pub const CLOCK_READERS: [&str; 3] = ["now", "startProfiling", "stopProfiling"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);
entity_impl!(ValueId, "%");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);
entity_impl!(FunctionId, "@");

#[derive(Debug, Default)]
pub struct Program {
    pub values: PrimaryMap<ValueId, ValueData>,
    pub functions: PrimaryMap<FunctionId, UserFunction>,
    pub body: Region,
    /// The calls that were replaced by copies of their functions.
    inlined: Vec<Span>,
}

/// A script's own function, specialised for the kinds of its arguments.
#[derive(Debug)]
pub struct UserFunction {
    pub name: String,
    /// The value type that each parameter declares. The body itself converts its arguments to them.
    pub declared: Vec<Option<ValueType>>,
    pub results: Vec<Kind>,
    /// It sees only its parameters and constants, and ends by [`Jump::Return`].
    pub body: Region,
}

/// A value is a constant, which is visible everywhere, or is defined once, by an operation or a region.
#[derive(Debug)]
pub struct ValueData {
    pub kind: Kind,
    pub constant: Option<Constant>,
}

/// Its operations see the values defined before it in the regions around it.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub parameters: Vec<ValueId>,
    pub operations: Vec<Operation>,
    pub yields: Vec<ValueId>,
    /// Whether every path leaves it by a jump, so that it never yields.
    pub diverges: bool,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub kind: OperationKind,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum OperationKind {
    Call(&'static Builtin),
    /// The operand is the condition. The results are what the region that is taken yields.
    If {
        then: Region,
        otherwise: Region,
    },
    /// The operands are the first value, the inclusive bound, the step if one is given, and the initial state.
    /// `body` takes the counter and the state, and yields the next state. The results are the last state.
    For {
        body: Region,
        /// Whether its iterations may run side by side, where that changes nothing.
        is_parallel: bool,
    },
    /// The operands are the initial state, and the results the last. `body` takes the state and yields the next.
    /// `test` sees the parameters of `body`, and yields the condition.
    While {
        test: Region,
        body: Region,
        tests_first: bool,
    },
    /// `body` takes each cell of the operand, and yields the result's.
    Map {
        body: Region,
    },
    /// Trains a list of matrices. The operands are the [`PARAMSERV`] parameters, and the result is the last model.
    Paramserv {
        /// From a model, some features and their labels to gradients.
        update: Region,
        /// From a model and gradients to the next model.
        aggregate: Region,
        /// From two matrices to their sum.
        add: Region,
    },
    /// Calls one of the overloads. An operation without results drops those of the function.
    Invoke(Overloads),
    /// The last operation of its region.
    Jump(Jump),
}

/// The functions that only the value types of a call's arguments can choose between.
#[derive(Clone, Debug)]
pub struct Overloads {
    pub candidates: Vec<FunctionId>,
    /// Whether numbers of other types than the declared ones will do.
    pub converts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jump {
    /// The operands are the innermost loop's last state.
    Break,
    /// The operands are the innermost loop's next state.
    Continue,
    /// The operands are the function's results.
    Return,
}

pub const PARAMSERV: [(&str, Kind); 9] = [
    ("model", Kind::List),
    ("features", Kind::Matrix),
    ("labels", Kind::Matrix),
    ("utype", Kind::Scalar),
    ("freq", Kind::Scalar),
    ("epochs", Kind::Scalar),
    ("batchsize", Kind::Scalar),
    ("k", Kind::Scalar),
    ("staleness", Kind::Scalar),
];

pub const STRING_AS_CONDITION: &str = "a condition must be a number, not a string";
pub const STRING_AS_BOUND: &str = "the bounds and the step of a `for` loop must be numbers, not strings";

/// The first value of a `for` loop with these bounds, its step, and how often it runs. Without a step, it counts towards its end.
pub fn iterations(bounds: &[Scalar]) -> Result<(i64, i64, u64), String> {
    if bounds.iter().any(|bound| bound.to_f64().is_nan()) {
        return Err("a bound or the step of this `for` loop is NaN".into());
    }
    if let Some(step) = bounds.get(2).filter(|step| step.to_f64().fract() != 0.0) {
        return Err(format!(
            "a `for` loop counts in whole numbers, so its step cannot be {step}; scale the counter inside the loop"
        ));
    }
    let whole = |bound: &Scalar| bound.cast(mdh::ScalarType::Si64).to_i128() as i64;
    let (from, to, step) = (whole(&bounds[0]), whole(&bounds[1]), bounds.get(2).map(whole));
    let step = step.unwrap_or(if from <= to { 1 } else { -1 });
    let steps = from.abs_diff(to).checked_div(step.unsigned_abs());
    let steps = steps.ok_or("the step of this `for` loop is 0, so it would never end")?;
    Ok((from, step, if from == to || (from < to) == (step > 0) { steps.saturating_add(1) } else { 0 }))
}

impl Overloads {
    /// `given` is the value type of the argument at a position that declares one.
    pub fn choose(&self, program: &Program, given: impl Fn(usize) -> ValueType) -> Result<FunctionId, String> {
        let fits = |declared: ValueType, given: ValueType| match self.converts {
            true => (declared == ValueType::Text) == (given == ValueType::Text),
            false => declared.stands_for(given),
        };
        let misfit = |function: FunctionId| {
            let declared = program.functions[function].declared.iter().enumerate();
            declared.filter_map(|(position, ty)| Some((position, (*ty)?))).find(|&(at, ty)| !fits(ty, given(at)))
        };
        self.candidates.iter().copied().find(|&function| misfit(function).is_none()).ok_or_else(|| {
            let (position, declared) = misfit(self.candidates[0]).expect("no candidate fits");
            let name = &program.functions[self.candidates[0]].name;
            let others = if self.converts { "" } else { ", and no other overload fits" };
            format!("argument {} of `{name}` must be {declared}, but is {}{others}", position + 1, given(position))
        })
    }
}

impl ValueType {
    /// Whether an overload that declares this type is meant for `given`. No declaration can spell `size`.
    pub fn stands_for(self, given: Self) -> bool {
        self == given || given == Self::Size && [Self::SI64, Self::UI64].contains(&self)
    }
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Scalar, Self::Matrix, Self::Frame, Self::List, Self::Tensor];

    /// Such as `(matrix, scalar)`.
    pub fn list(kinds: &[Self]) -> String {
        format!("({})", kinds.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl Program {
    /// The functions that these regions may call, directly or not.
    pub fn called_from<'a>(&'a self, mut open: Vec<&'a Region>) -> BTreeSet<FunctionId> {
        let mut called = BTreeSet::new();
        while let Some(region) = open.pop() {
            for operation in region.walk() {
                if let OperationKind::Invoke(overloads) = &operation.kind {
                    let new = overloads.candidates.iter().filter(|&&function| called.insert(function));
                    open.extend(new.map(|&function| &self.functions[function].body));
                }
            }
        }
        called
    }

    pub fn new_value(&mut self, kind: Kind) -> ValueId {
        self.values.push(ValueData { kind, constant: None })
    }

    pub fn constant(&mut self, constant: Constant) -> ValueId {
        self.values.push(ValueData { kind: Kind::Scalar, constant: Some(constant) })
    }

    /// With its type, if the value is a constant and no string.
    pub fn number(&self, value: ValueId) -> Option<(ValueType, Scalar)> {
        if let Some(Constant::Scalar(ty, number)) = self.values[value].constant { Some((ty, number)) } else { None }
    }

    /// Notes that a call is being inlined, and gives the [`Span::inlined`] of its copy.
    pub fn inlined_at(&mut self, call: Span) -> u32 {
        self.inlined.push(call);
        self.inlined.len() as u32
    }

    /// The call that the copy at `span` stands for, if it is in one.
    pub fn caller_of(&self, span: Span) -> Option<Span> {
        Some(self.inlined[span.inlined.checked_sub(1)? as usize])
    }

    /// `span`, then the inlined calls that lead there, the innermost first.
    pub fn with_callers(&self, span: Span) -> impl Iterator<Item = Span> {
        std::iter::successors(Some(span), |&span| self.caller_of(span))
    }

    /// Those of its functions and of its own body, at any depth.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.functions.values().map(|function| &function.body).chain([&self.body]).flat_map(Region::walk)
    }

    pub fn kinds(&self, values: &[ValueId]) -> Vec<Kind> {
        values.iter().map(|&value| self.values[value].kind).collect()
    }
}

impl Region {
    /// Its operations and all those inside them.
    pub fn walk(&self) -> Vec<&Operation> {
        let (mut all, mut open) = (Vec::new(), vec![self]);
        while let Some(region) = open.pop() {
            all.extend(&region.operations);
            open.extend(region.operations.iter().flat_map(Operation::regions));
        }
        all
    }
}

impl Operation {
    /// Whether md_homs define it. It then has no effect.
    pub fn is_planned(&self) -> bool {
        self.builtin().is_some_and(|builtin| matches!(builtin.definition, Definition::Homs(_)))
    }

    pub fn calls(&self, names: &[&str]) -> bool {
        self.builtin().is_some_and(|builtin| names.contains(&builtin.name.as_str()))
    }

    /// Whether it only asks for a matrix's shape.
    pub fn is_measure(&self) -> bool {
        self.is_planned() && self.calls(&["nrow", "ncol", "ncell"])
    }

    /// Whether other threads may do parts of it.
    pub fn is_parallel(&self) -> bool {
        matches!(self.kind, OperationKind::For { is_parallel: true, .. } | OperationKind::Paramserv { .. })
    }

    /// Any function may.
    pub fn may_read_clock(&self) -> bool {
        let mut all = self.regions().into_iter().flat_map(Region::walk).chain([self]);
        all.any(|operation| operation.calls(&CLOCK_READERS) || matches!(operation.kind, OperationKind::Invoke(_)))
    }

    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match &mut self.kind {
            OperationKind::Call(_) | OperationKind::Invoke(_) | OperationKind::Jump(_) => Vec::new(),
            OperationKind::For { body, .. } | OperationKind::Map { body } => vec![body],
            OperationKind::Paramserv { update, aggregate, add } => vec![update, aggregate, add],
            OperationKind::If { then: first, otherwise: second }
            | OperationKind::While { test: first, body: second, .. } => vec![first, second],
        }
    }

    pub fn regions(&self) -> Vec<&Region> {
        match &self.kind {
            OperationKind::Call(_) | OperationKind::Invoke(_) | OperationKind::Jump(_) => Vec::new(),
            OperationKind::For { body, .. } | OperationKind::Map { body } => vec![body],
            OperationKind::Paramserv { update, aggregate, add } => vec![update, aggregate, add],
            OperationKind::If { then: first, otherwise: second }
            | OperationKind::While { test: first, body: second, .. } => vec![first, second],
        }
    }

    pub fn builtin(&self) -> Option<&'static Builtin> {
        match self.kind {
            OperationKind::Call(builtin) => Some(builtin),
            _ => None,
        }
    }

    /// The operands of a loop: its bounds, and its initial state.
    pub fn bounds_and_state(&self) -> (&[ValueId], &[ValueId]) {
        self.operands.split_at(self.operands.len() - self.results.len())
    }

    /// The values from outside that its regions use, at any depth.
    pub fn captured(&self) -> BTreeSet<ValueId> {
        fn collect(operation: &Operation, used: &mut BTreeSet<ValueId>, defined: &mut BTreeSet<ValueId>) {
            for region in operation.regions() {
                defined.extend(&region.parameters);
                used.extend(&region.yields);
                for inner in &region.operations {
                    defined.extend(&inner.results);
                    used.extend(&inner.operands);
                    collect(inner, used, defined);
                }
            }
        }
        let (mut used, mut defined) = (BTreeSet::new(), BTreeSet::new());
        collect(self, &mut used, &mut defined);
        &used - &defined
    }
}
