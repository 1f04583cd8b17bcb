//! A whole program as one kernel. Its calls are inlined, its loops unrolled and its branches decided, so none of those may
//! depend on the cells of an input.

mod linking;

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;
use ir::{
    Check, Constant, Definition, Fault, Jump, Observed, Operation, OperationKind, Program, Region, Type, ValueId,
    ValueType,
};
use mdh::{CheckId, Kernel, Scalar, ScalarType};

pub(crate) use self::linking::link;
use crate::expression::{Expr, Expressions};
use crate::normalize::Expander;
use crate::{Optimization, Options};

/// They bound the time and the stack that tracing takes.
const MOST_OPERATIONS: usize = 50_000;
const DEEPEST_CALLS: usize = 64;

/// An input of the kernel.
pub struct Port {
    pub name: String,
    /// Its cells are those of its type, row by row.
    pub shape: Vec<usize>,
}

struct Tracer<'a> {
    program: &'a Program,
    expander: Expander<'a>,
    uses: HashMap<ValueId, usize>,
    values: HashMap<ValueId, Expr<'a>>,
    operations: usize,
    depth: usize,
}

/// How a region was left, if not at its end, and with which values.
type Exit<'a> = (Option<Jump>, Vec<Expr<'a>>);

/// The body of `program` takes the `inputs`, and yields the `outputs`.
pub fn kernel_of(
    program: &Program,
    inputs: &[(Port, Type)],
    outputs: &[String],
    options: Options,
) -> Result<(Kernel, PrimaryMap<CheckId, Check>), Fault> {
    let mut expressions = Expressions::default();
    expressions.shares = options.optimizations.has(Optimization::Subexpressions);
    let given = Vec::from_iter(inputs.iter().map(|&(_, ty)| expressions.input(Observed::new(ty, None), false)));
    let arguments = Vec::from_iter(given.iter().map(|&input| widened(input)));
    let (_, results) = Tracer::new(program, Expander::new(&expressions, options)).region(&program.body, &arguments)?;
    let ports = Vec::from_iter(inputs.iter().map(|(port, _)| port).zip(given.iter().map(|it| it.term())));
    let results = Vec::from_iter(outputs.iter().map(String::as_str).zip(results.iter().map(|it| it.term())));
    let (mut graph, ..) = expressions.finish();
    let span = program.body.operations.last().map(|call| call.span).unwrap_or_default();
    Ok((link(&mut graph, &ports, &results, span)?, graph.checks))
}

/// As a script reads it from a file.
fn widened(input: Expr) -> Expr {
    let cast = match input.element().storage() {
        ScalarType::Si16 => input.apply("as.si32", &[input]),
        ScalarType::Ui16 => input.apply("as.ui32", &[input]),
        _ => None,
    };
    cast.unwrap_or(input)
}

impl<'a> Tracer<'a> {
    fn new(program: &'a Program, expander: Expander<'a>) -> Self {
        let mut uses = HashMap::new();
        for operation in program.functions.values().flat_map(|function| function.body.walk()) {
            let yields = operation.regions().into_iter().flat_map(|region| &region.yields);
            operation.operands.iter().chain(yields).for_each(|&value| *uses.entry(value).or_default() += 1);
        }
        Self { program, expander, uses, values: HashMap::new(), operations: 0, depth: 0 }
    }

    fn define(&mut self, values: &[ValueId], expressions: &[Expr<'a>]) {
        for (&value, &expression) in values.iter().zip(expressions) {
            expression.name(value, self.uses.get(&value).copied().unwrap_or(0));
            self.values.insert(value, expression);
        }
    }

    fn all(&self, values: &[ValueId], span: ir::Span) -> Result<Vec<Expr<'a>>, Fault> {
        let one = |value: &ValueId| match self.program.values[*value].constant {
            Some(Constant::Scalar(ty, number)) => Ok(self.expander.constant(ty, number)),
            Some(Constant::Text(_)) => Err(Fault::new(span, "a kernel cannot hold a string")),
            None => Ok(self.values[value]),
        };
        values.iter().map(one).collect()
    }

    fn region(&mut self, region: &Region, arguments: &[Expr<'a>]) -> Result<Exit<'a>, Fault> {
        self.define(&region.parameters, arguments);
        for operation in &region.operations {
            match self.operation(operation)? {
                (None, results) => self.define(&operation.results, &results),
                exit => return Ok(exit),
            }
        }
        Ok((None, self.all(&region.yields, region.operations.last().map(|it| it.span).unwrap_or_default())?))
    }

    fn count(&mut self, span: ir::Span) -> Result<(), Fault> {
        self.operations += 1;
        if self.operations > MOST_OPERATIONS || self.depth > DEEPEST_CALLS {
            let limits = format!("{MOST_OPERATIONS} operations and iterations, in calls {DEEPEST_CALLS} deep");
            return Err(Fault::new(span, format!("a function that becomes a kernel may run at most {limits}")));
        }
        Ok(())
    }

    fn operation(&mut self, operation: &Operation) -> Result<Exit<'a>, Fault> {
        let span = operation.span;
        self.count(span)?;
        let as_view =
            |builtin| ir::builtins::view_for(builtin, &self.program.kinds(&operation.operands)).unwrap_or(builtin);
        let builtin = operation.builtin().map(as_view);
        if let Some(builtin) = builtin.filter(|builtin| !matches!(builtin.definition, Definition::Homs(_))) {
            return Err(Fault::new(span, format!("`{}` cannot be part of a kernel", builtin.name)));
        }
        let given = self.all(&operation.operands, span)?;
        let known = |value: Expr, role: &str| {
            value
                .known()
                .ok_or_else(|| Fault::new(span, format!("in a kernel, {role} cannot depend on the inputs' values")))
        };
        match &operation.kind {
            OperationKind::Call(_) => {
                let builtin = builtin.expect("it is a call");
                for (_, &operand) in given.iter().enumerate().filter(|&(position, _)| builtin.is_shaping(position)) {
                    known(operand, "a shape or a range of positions")?;
                }
                Ok((None, self.expander.call(builtin, &given, span, &mut |_, _, _| {})?))
            }
            OperationKind::Jump(jump) => Ok((Some(*jump), given)),
            OperationKind::If { then, otherwise } => {
                self.region(if known(given[0], "the condition of an `if`")?.is_true() { then } else { otherwise }, &[])
            }
            OperationKind::For { body, .. } => {
                let (bounds, state) = given.split_at(operation.bounds_and_state().0.len());
                let bounds =
                    bounds.iter().map(|&it| known(it, "the range of a loop")).collect::<Result<Vec<_>, _>>()?;
                let (first, step, count) = ir::iterations(&bounds).map_err(|why| Fault::new(span, why))?;
                self.repeat(operation, body, state.to_vec(), |this, done, state| {
                    let counter = Scalar::Si64(first.wrapping_add(step.wrapping_mul(done as i64)));
                    Ok((done < count).then(|| [&[this.expander.constant(ValueType::SI64, counter)], state].concat()))
                })
            }
            OperationKind::While { test, body, tests_first } => {
                self.repeat(operation, body, given, |this, done, state| {
                    this.define(&body.parameters, state);
                    let goes_on = done == 0 && !tests_first
                        || known(this.region(test, &[])?.1[0], "the condition of a loop")?.is_true();
                    Ok(goes_on.then(|| state.to_vec()))
                })
            }
            OperationKind::Invoke(overloads) => {
                let function = overloads.choose(self.program, |position| given[position].element());
                let function = &self.program.functions[function.map_err(|why| Fault::new(span, why))?];
                let outer = std::mem::take(&mut self.values);
                self.depth += 1;
                let (_, results) = self.region(&function.body, &given)?;
                (self.values, self.depth) = (outer, self.depth - 1);
                Ok((None, results))
            }
            OperationKind::Paramserv { .. } => Err(Fault::new(span, "`paramserv` cannot be part of a kernel")),
            OperationKind::Map { .. } => {
                Err(Fault::new(span, "`map` cannot be part of a kernel; use cell-wise operators"))
            }
        }
    }

    /// `next` is given the number of iterations so far and the state, and gives the arguments of one more.
    fn repeat(
        &mut self,
        operation: &Operation,
        body: &Region,
        mut state: Vec<Expr<'a>>,
        next: impl Fn(&mut Self, u64, &[Expr<'a>]) -> Result<Option<Vec<Expr<'a>>>, Fault>,
    ) -> Result<Exit<'a>, Fault> {
        let mut done = 0;
        while let Some(arguments) = next(self, done, &state)? {
            self.count(operation.span)?;
            match self.region(body, &arguments)? {
                (Some(Jump::Break), last) => return Ok((None, last)),
                exit @ (Some(Jump::Return), _) => return Ok(exit),
                (_, later) => (state, done) = (later, done + 1),
            }
        }
        Ok((None, state))
    }
}
