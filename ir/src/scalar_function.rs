//! A function of a script that only computes with numbers, as plain data. A query makes it a part of its kernels.

use std::collections::HashMap;

use mdh::graph::Node;
use mdh::{BinaryOp, Comparison, FunctionBuilder, NodeId, Operand, Scalar, ScalarType};
use serde::{Deserialize, Serialize};

use crate::{
    Constant, FunctionId, Graph, Jump, Kind, Operation, OperationKind, Program, Span, Type, ValueId, ValueType,
};

const MAX_STEPS: usize = 10_000;
const MAX_NESTING: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScalarFunction {
    pub name: String,
    pub parameters: usize,
    /// The last is the result. Or why a query cannot call it.
    pub steps: Result<Vec<Step>, String>,
}

/// Operands are the positions of earlier steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Parameter(usize),
    Constant(ValueType, Scalar),
    /// Of a built-in that works on each cell. Of a `?:`, only the value that is chosen may fail.
    Call(String, Vec<usize>),
}

/// A function for certain types of arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TypedFunction {
    pub name: String,
    /// Its second result is 0, or the number of a failure from 1.
    pub function: mdh::Function,
    pub result: ValueType,
    pub failures: Vec<&'static str>,
}

type Values = HashMap<ValueId, usize>;

struct Flattener<'a> {
    program: &'a Program,
    steps: Vec<Step>,
    depth: usize,
}

/// What follows a region: the results that its yields become, and the operations after those.
struct Rest<'a>(&'a [ValueId], &'a [Operation], &'a [ValueId], Option<&'a Rest<'a>>);

impl Flattener<'_> {
    fn push(&mut self, step: Step) -> Result<usize, String> {
        self.steps.push(step);
        if self.steps.len() > MAX_STEPS {
            Err(format!("it has more than {MAX_STEPS} operations"))
        } else {
            Ok(self.steps.len() - 1)
        }
    }

    fn operands(&mut self, all: &[ValueId], values: &Values) -> Result<Vec<usize>, String> {
        let operand = |value: &ValueId| match (&self.program.values[*value].constant, self.program.values[*value].kind)
        {
            (Some(Constant::Scalar(ty, number)), _) => self.push(Step::Constant(*ty, *number)),
            (None, Kind::Scalar) => values.get(value).copied().ok_or_else(|| "it uses a value of its caller".into()),
            _ => Err("it uses values that are no numbers".into()),
        };
        all.iter().map(operand).collect()
    }

    fn function(&mut self, id: FunctionId, arguments: Vec<usize>) -> Result<Vec<usize>, String> {
        let body = &self.program.functions[id].body;
        self.returned(&body.operations, &[], body.parameters.iter().copied().zip(arguments).collect(), None)
    }

    /// What the function returns from here on; or what the region yields, if nothing follows it.
    fn returned(
        &mut self,
        operations: &[Operation],
        yields: &[ValueId],
        mut values: Values,
        rest: Option<&Rest>,
    ) -> Result<Vec<usize>, String> {
        if self.depth == MAX_NESTING {
            return Err(format!("it is recursive, or nests more than {MAX_NESTING} calls and conditions"));
        }
        for (position, operation) in operations.iter().enumerate() {
            let operands = self.operands(&operation.operands, &values)?;
            self.depth += 1;
            let (results, has_returned) = match &operation.kind {
                OperationKind::Jump(Jump::Return) => (operands, true),
                OperationKind::Call(builtin)
                    if builtin.is_cellwise() || builtin.name.starts_with("as.") && operation.is_planned() =>
                {
                    (vec![self.push(Step::Call(builtin.name.clone(), operands))?], false)
                }
                OperationKind::Call(builtin) => {
                    return Err(format!("it calls `{}`, which is no arithmetic on numbers", builtin.name));
                }
                OperationKind::Invoke(overloads) if let [only] = overloads.candidates[..] => {
                    (self.function(only, operands)?, false)
                }
                OperationKind::If { then, otherwise } => {
                    // After a `return` in one arm, all that follows belongs to the other.
                    let returns = [then, otherwise]
                        .iter()
                        .flat_map(|arm| arm.walk())
                        .any(|it| matches!(it.kind, OperationKind::Jump(_)));
                    let after = Rest(&operation.results, &operations[position + 1..], yields, rest);
                    let mut arm = |arm: &crate::Region| {
                        self.returned(&arm.operations, &arm.yields, values.clone(), returns.then_some(&after))
                    };
                    let pairs = Vec::from_iter(arm(then)?.into_iter().zip(arm(otherwise)?));
                    let chosen =
                        pairs.into_iter().map(|(a, b)| self.push(Step::Call("?:".into(), vec![operands[0], a, b])));
                    (chosen.collect::<Result<_, _>>()?, returns)
                }
                OperationKind::Invoke(_) => return Err("it calls a function that has overloads".into()),
                _ => return Err("it has a loop".into()),
            };
            self.depth -= 1;
            if has_returned {
                return Ok(results);
            }
            values.extend(operation.results.iter().copied().zip(results));
        }
        let yielded = self.operands(yields, &values)?;
        let Some(&Rest(results, operations, yields, rest)) = rest else { return Ok(yielded) };
        values.extend(results.iter().copied().zip(yielded));
        self.returned(operations, yields, values, rest)
    }
}

impl ScalarFunction {
    /// They travel as an operand, so that a printed program is complete.
    pub fn to_text(all: &[Self]) -> String {
        serde_json::to_string(all).expect("they are plain data")
    }

    pub fn from_text(text: &str) -> Result<Vec<Self>, String> {
        serde_json::from_str(text).map_err(|_| "`sql` takes only the text of a query".into())
    }

    /// The steps of one that has been specialised for scalars.
    pub fn steps_of(program: &Program, id: FunctionId) -> Result<Vec<Step>, String> {
        let count = program.functions[id].body.parameters.len();
        let mut flattener = Flattener { program, steps: (0..count).map(Step::Parameter).collect(), depth: 0 };
        let [result] = flattener.function(id, (0..count).collect())?[..] else {
            return Err("it does not return one number".into());
        };
        let last = flattener.steps[result].clone();
        flattener.steps.push(last);
        Ok(flattener.steps)
    }

    /// By the built-ins' own definitions, so that it gives what a call in the script does.
    pub fn typed(&self, types: &[ValueType]) -> Result<TypedFunction, String> {
        let (mut builder, mut failures) = (FunctionBuilder::default(), Vec::new());
        let arguments = Vec::from_iter(types.iter().map(|ty| builder.argument(ty.storage())));
        let (never, mut done) = (builder.constant(Scalar::Si32(0)), Vec::<Typed>::new());
        for step in self.steps.as_ref().map_err(Clone::clone)? {
            done.push(match step {
                Step::Parameter(at) => {
                    Typed { value: *arguments.get(*at).ok_or("it lacks an argument")?, ty: types[*at], failure: never }
                }
                Step::Constant(ty, number) => {
                    Typed { value: builder.constant(number.cast(ty.storage())), ty: *ty, failure: never }
                }
                Step::Call(name, operands) => {
                    let operands = operands.iter().map(|&at| done.get(at).copied()).collect::<Option<Vec<_>>>();
                    call(name, &operands.ok_or("it lacks an operand")?, &mut builder, &mut failures)?
                }
            });
        }
        let Typed { value, ty, failure } = *done.last().ok_or("it has no result")?;
        Ok(TypedFunction { name: self.name.clone(), function: builder.finish(&[value, failure]), result: ty, failures })
    }
}

#[derive(Clone, Copy)]
struct Typed {
    value: NodeId,
    ty: ValueType,
    failure: NodeId,
}

fn call(
    name: &str,
    operands: &[Typed],
    builder: &mut FunctionBuilder,
    failures: &mut Vec<&'static str>,
) -> Result<Typed, String> {
    let refusal = || format!("it uses `{name}` on something other than numbers");
    let builtin =
        crate::builtins::named(name).find(|it| it.accepts(&vec![Kind::Scalar; operands.len()])).ok_or_else(refusal)?;
    let (mut graph, mut cells) = (Graph::default(), HashMap::new());
    let terms = Vec::from_iter(operands.iter().map(|operand| graph.input(Type::Scalar(operand.ty))));
    cells.extend(terms.iter().zip(operands).map(|(term, operand)| (term.buffer, operand.value)));
    let [result] = builtin.apply(&mut graph, &terms, Span::default()).map_err(|fault| fault.message)?[..] else {
        return Err(refusal());
    };
    let mut failure = match (name, operands) {
        ("?:", [condition, then, otherwise]) => {
            let holds = builder.compare_with(Comparison::Ne, condition.value, 0);
            vec![condition.failure, builder.select(holds, then.failure, otherwise.failure)]
        }
        _ => operands.iter().map(|operand| operand.failure).collect(),
    };
    let cell = |buffer, cells: &HashMap<_, NodeId>, builder: &mut FunctionBuilder| {
        graph
            .scalar_in(buffer)
            .map(|number| builder.constant(number))
            .or(cells.get(&graph.base(buffer)).copied())
            .ok_or_else(refusal)
    };
    for node in graph.nodes.values() {
        let Node::Stage(stage) = node else { return Err(refusal()) };
        let read = |operand: &Operand| {
            if let Operand::Read(access) = operand { cell(access.buffer, &cells, builder) } else { Err(refusal()) }
        };
        let given = stage.operands.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let argument = |id| if let mdh::Node::Argument(at) = stage.function.node(id) { Some(given[at]) } else { None };
        let copies = builder.copy_nodes(&stage.function, argument);
        let copy = |id: NodeId| copies[cranelift_entity::EntityRef::index(id)].expect("all arguments are given");
        for &(violated, check) in stage.function.checks() {
            failures.push(graph.checks[check].message);
            let [number, never] = [failures.len() as i32, 0].map(|it| builder.constant(ScalarType::Si32.of(it.into())));
            failure.push(builder.select(copy(violated), number, never));
        }
        let results = stage.outputs.iter().zip(stage.function.results());
        cells.extend(results.filter_map(|(output, &id)| Some((output.as_ref()?.buffer, copy(id)))));
    }
    let failure = failure.into_iter().reduce(|a, b| builder.binary(BinaryOp::Max, a, b)).ok_or_else(refusal)?;
    match result.ty {
        Type::Scalar(ty) if ty != ValueType::Text => {
            Ok(Typed { value: cell(result.buffer, &cells, builder)?, ty, failure })
        }
        _ => Err(refusal()),
    }
}
