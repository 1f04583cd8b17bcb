//! Generic operations to a program: names to values, and symbols to functions. The verifier judges the rest.

use std::collections::HashMap;

use ir::{
    Builtin, Culprit, FunctionId, Jump, Kind, Operation, OperationKind, Overloads, Program, Region, UserFunction,
    ValueId, ValueType,
};

use super::attributes::Attributes;
use super::calls;
use super::syntax::{self, Attribute, Body, Use};
use crate::ast::Name;
use crate::script::value_type_named;
use crate::{Diagnostic, Parsed, Span};

const FUNCTION: &str = "daphne.function";
const YIELD: &str = "daphne.yield";

pub fn translate(module: &Body, builtins: &[&'static Builtin], externals: &[&'static Builtin]) -> Parsed<Program> {
    let (program, symbols, visible, names, places) = Default::default();
    let mut translator =
        Translator { builtins, externals, program, symbols, visible, names, outside_function: 0, places };
    if !module.parameters.is_empty() {
        return Err(Diagnostic::new(module.start, "a module has no parameters"));
    }
    // A call may come before its function.
    let functions = module.operations.iter().filter(|operation| operation.name.text == FUNCTION);
    let functions: Vec<_> = functions.map(|function| translator.declare(function)).collect::<Parsed<_>>()?;
    let (mut functions, mut operations) = (functions.into_iter(), Vec::new());
    for operation in &module.operations {
        match (operation.name.text == FUNCTION).then(|| functions.next()).flatten() {
            Some(function) => translator.function(function, &operation.regions[0])?,
            None => operations.extend(translator.operation(operation)?),
        }
    }
    let Translator { mut program, places, .. } = translator;
    program.body = Region { diverges: program.diverge(&operations), operations, ..Region::default() };
    program.verify().map(|()| program).map_err(|ir::Malformed { culprit, message }| match culprit {
        Culprit::Operation(span) => Diagnostic::new(span, message),
        _ => Diagnostic::new(places.get(&culprit).copied().unwrap_or(module.start), message),
    })
}

struct Translator<'a> {
    builtins: &'a [&'static Builtin],
    externals: &'a [&'static Builtin],
    program: Program,
    symbols: HashMap<&'a str, FunctionId>,
    /// The values of each name, and its place in `names`.
    visible: HashMap<&'a str, (Vec<ValueId>, usize)>,
    /// The visible ones, in the order of their definitions.
    names: Vec<&'a str>,
    /// How many of them belong to the script around the current function.
    outside_function: usize,
    /// Where to point for what the verifier may blame.
    places: HashMap<Culprit, Span>,
}

impl<'a> Translator<'a> {
    fn declare(&mut self, operation: &'a syntax::Operation) -> Parsed<FunctionId> {
        let [body] = regions(operation)?;
        has_signature(operation, &[], &[])?;
        let mut attributes = Attributes::new(&operation.attributes, "a function", operation.span);
        let symbol = attributes.require("sym_name")?;
        let results = attributes.take("results").map_or(&[][..], Attribute::items);
        let declared = match attributes.take("declared") {
            Some(types) => types.items().iter().map(declared_type).collect::<Parsed<_>>()?,
            None => vec![None; body.parameters.len()],
        };
        attributes.finish()?;
        let (name, results) = (symbol.text()?, results.iter().map(Attribute::kind).collect::<Parsed<_>>()?);
        let function = UserFunction { name: unnumbered(name).into(), declared, results, body: Region::default() };
        let function = self.program.functions.push(function);
        self.places.insert(Culprit::Function(function), operation.span);
        match self.symbols.insert(name, function) {
            Some(_) => Err(Diagnostic::new(symbol.span, format!("the function `@{name}` is defined twice"))),
            None => Ok(function),
        }
    }

    fn function(&mut self, function: FunctionId, body: &'a Body) -> Parsed<()> {
        if let Some(last) = body.operations.last().filter(|last| last.name.text == YIELD) {
            return Err(Diagnostic::new(last.span, "a function ends by `daphne.return`, and does not yield"));
        }
        self.outside_function = self.names.len();
        let parameters = self.parameters(body);
        self.program.functions[function].body = self.region(body, parameters)?;
        self.outside_function = 0;
        Ok(())
    }

    fn parameters(&mut self, body: &Body) -> Vec<ValueId> {
        body.parameters.iter().map(|&(_, kind)| self.program.new_value(kind)).collect()
    }

    /// The region at `position` among those of the operation at `owner`.
    fn inner(
        &mut self,
        body: &'a Body,
        parameters: Option<&[ValueId]>,
        owner: Span,
        position: usize,
    ) -> Parsed<Region> {
        let end = body.operations.last().filter(|last| last.name.text == YIELD).map_or(body.end, |last| last.span);
        self.places
            .extend([(Culprit::Parameters(owner, position), body.start), (Culprit::Yield(owner, position), end)]);
        let parameters = parameters.map_or_else(|| self.parameters(body), <[_]>::to_vec);
        self.region(body, parameters)
    }

    /// Without a yield, it yields nothing or is left by jumps.
    fn region(&mut self, body: &'a Body, parameters: Vec<ValueId>) -> Parsed<Region> {
        let outer = self.names.len();
        body.parameters.iter().zip(&parameters).try_for_each(|((name, _), &value)| self.define(name, &[value]))?;
        let mut region = Region { parameters, ..Region::default() };
        let last = body.operations.last().filter(|last| last.name.text == YIELD);
        for operation in &body.operations[..body.operations.len() - usize::from(last.is_some())] {
            region.operations.extend(self.operation(operation)?);
        }
        match last {
            Some(last) => region.yields = self.yields(last)?,
            None => region.diverges = self.program.diverge(&region.operations),
        }
        self.names.drain(outer..).for_each(|name| _ = self.visible.remove(name));
        Ok(region)
    }

    fn yields(&self, operation: &syntax::Operation) -> Parsed<Vec<ValueId>> {
        regions::<0>(operation)?;
        has_signature(operation, &operation.operand_kinds, &[])?;
        Attributes::new(&operation.attributes, "a yield", operation.span).finish()?;
        self.operands(operation)
    }

    /// A constant is only a value.
    fn operation(&mut self, operation: &'a syntax::Operation) -> Parsed<Option<Operation>> {
        let (mut operands, span) = (self.operands(operation)?, operation.span);
        let mut attributes = Attributes::new(&operation.attributes, "this operation", span);
        let kind = match operation.name.text.as_str() {
            "daphne.constant" => return self.constant(operation, attributes).map(|()| None),
            "daphne.if" | "daphne.for" | "daphne.parfor" | "daphne.map" | "daphne.paramserv" | "daphne.while"
            | "daphne.do" => self.control(operation)?,
            _ => self.without_regions(operation, &mut attributes, &mut operands)?,
        };
        attributes.finish()?;
        let results: Vec<_> = operation.result_kinds.iter().map(|&kind| self.program.new_value(kind)).collect();
        self.name_results(operation, &results)?;
        Ok(Some(Operation { kind, operands, results, span }))
    }

    fn constant(&mut self, operation: &'a syntax::Operation, mut attributes: Attributes) -> Parsed<()> {
        regions::<0>(operation)?;
        has_signature(operation, &[], &[Kind::Scalar])?;
        let mut constant = attributes.require("value")?.constant()?.clone();
        if let ir::Constant::Scalar(ty @ ir::ValueType::F64, _) = &mut constant
            && attributes.flag("literal")?
        {
            *ty = ir::ValueType::Literal;
        }
        let value = self.program.constant(constant);
        attributes.finish()?;
        self.name_results(operation, &[value])
    }

    fn control(&mut self, operation: &'a syntax::Operation) -> Parsed<OperationKind> {
        let (name, span) = (operation.name.text.as_str(), operation.span);
        if let "daphne.for" | "daphne.parfor" | "daphne.map" = name {
            let body = self.inner(&regions::<1>(operation)?[0], None, span, 0)?;
            let is_parallel = name == "daphne.parfor";
            return Ok(if name == "daphne.map" {
                OperationKind::Map { body }
            } else {
                OperationKind::For { body, is_parallel }
            });
        }
        if name == "daphne.paramserv" {
            let [update, aggregate, add] = regions(operation)?;
            let (update, aggregate) = (self.inner(update, None, span, 0)?, self.inner(aggregate, None, span, 1)?);
            return Ok(OperationKind::Paramserv { update, aggregate, add: self.inner(add, None, span, 2)? });
        }
        let [first, second] = regions(operation)?;
        if name == "daphne.if" {
            let then = self.inner(first, None, span, 0)?;
            return Ok(OperationKind::If { then, otherwise: self.inner(second, None, span, 1)? });
        }
        let tests_first = name == "daphne.while";
        let (test, body) = if tests_first { (first, second) } else { (second, first) };
        if !test.parameters.iter().map(|(_, kind)| kind).eq(body.parameters.iter().map(|(_, kind)| kind)) {
            return Err(Diagnostic::new(second.start, "the test and the body of a loop must take the same state"));
        }
        let state = self.parameters(body);
        let test = Region { parameters: Vec::new(), ..self.inner(test, Some(&state), span, 0)? };
        Ok(OperationKind::While { test, body: self.inner(body, Some(&state), span, 1)?, tests_first })
    }

    /// Adds the defaults of a built-in to `operands`.
    fn without_regions(
        &mut self,
        operation: &syntax::Operation,
        attributes: &mut Attributes,
        operands: &mut Vec<ValueId>,
    ) -> Parsed<OperationKind> {
        let refuse = |message: &str| Err(Diagnostic::new(operation.name.span, message));
        let kind = match operation.name.text.strip_prefix("daphne.") {
            None => return refuse(&format!("`{}` is no operation of the dialect `daphne`", operation.name.text)),
            Some("function") => return refuse("a function can be defined only at the top level of the module"),
            Some("yield") => return refuse("a yield must be the last operation of a branch, a loop or a `map`"),
            Some("break") => OperationKind::Jump(Jump::Break),
            Some("continue") => OperationKind::Jump(Jump::Continue),
            Some("return") => OperationKind::Jump(Jump::Return),
            Some("call") => {
                let callees = attributes.require("callee")?.items().iter();
                let candidates = callees.map(|callee| self.callee(callee)).collect::<Parsed<_>>()?;
                OperationKind::Invoke(Overloads { candidates, converts: !attributes.flag("exact")? })
            }
            Some(name) => {
                let builtin = calls::builtin(name, operation, attributes, self.builtins, self.externals)?;
                let defaults = builtin.parameters.iter().skip(operands.len()).filter_map(|it| it.default.clone());
                operands.extend(defaults.map(|default| self.program.constant(default)));
                OperationKind::Call(builtin)
            }
        };
        regions::<0>(operation).map(|_| kind)
    }

    fn callee(&self, callee: &Attribute) -> Parsed<FunctionId> {
        let name = callee.symbol()?;
        self.symbols.get(name).copied().ok_or_else(|| {
            Diagnostic::new(callee.span, format!("unknown function `@{name}`"))
                .suggesting(name, self.symbols.keys().copied())
        })
    }

    fn operands(&self, operation: &syntax::Operation) -> Parsed<Vec<ValueId>> {
        operation.operands.iter().zip(&operation.operand_kinds).map(|(used, &kind)| self.value(used, kind)).collect()
    }

    fn value(&self, Use { name: Name { text, span }, index }: &Use, written: Kind) -> Parsed<ValueId> {
        let refuse = |why: &str| Diagnostic::new(*span, format!("`{text}` {why}"));
        let (values, position) = self.visible.get(text.as_str()).ok_or_else(|| {
            refuse("is not defined here").with_help("a value is visible after its definition, to the end of its region")
        })?;
        let &value = values.get(*index).ok_or_else(|| refuse(&format!("has no result #{index}")))?;
        let ir::ValueData { kind, constant } = &self.program.values[value];
        if *position < self.outside_function && constant.is_none() {
            let help = "a function sees only its parameters, its own values and constants";
            return Err(refuse("belongs to the script").with_help(help));
        }
        if *kind == written {
            Ok(value)
        } else {
            Err(refuse(&format!("is a {kind}, but the signature says {written}")))
        }
    }

    fn name_results(&mut self, operation: &'a syntax::Operation, mut values: &[ValueId]) -> Parsed<()> {
        operation.results.iter().try_for_each(|(name, count)| {
            self.define(name, values.split_off(..*count).expect("the parser has counted them"))
        })
    }

    fn define(&mut self, name: &'a Name, values: &[ValueId]) -> Parsed<()> {
        if self.visible.insert(&name.text, (values.to_vec(), self.names.len())).is_some() {
            return Err(Diagnostic::new(name.span, format!("`{}` is defined twice", name.text)));
        }
        self.names.push(&name.text);
        Ok(())
    }
}

fn regions<const COUNT: usize>(operation: &syntax::Operation) -> Parsed<&[Body; COUNT]> {
    operation.regions[..].try_into().map_err(|_| {
        let (name, wanted) =
            (&operation.name.text, ["no regions", "one region", "two regions", "three regions"][COUNT]);
        Diagnostic::new(operation.span, format!("`{name}` takes {wanted}, but has {}", operation.regions.len()))
    })
}

fn has_signature(operation: &syntax::Operation, operands: &[Kind], results: &[Kind]) -> Parsed<()> {
    if operation.operand_kinds == operands && operation.result_kinds == results {
        return Ok(());
    }
    let (name, operands, results) = (&operation.name.text, Kind::list(operands), Kind::list(results));
    Err(Diagnostic::new(operation.span, format!("the signature of `{name}` must be {operands} -> {results}")))
}

fn declared_type(attribute: &Attribute) -> Parsed<Option<ValueType>> {
    let name = attribute.text()?;
    match value_type_named(name) {
        None if name != "any" => {
            Err(Diagnostic::new(attribute.span, format!("`{name}` is not a value type, nor `any`")))
        }
        found => Ok(found),
    }
}

/// The name that `f` and `f.2` share.
fn unnumbered(mut symbol: &str) -> &str {
    while let Some((name, _)) = symbol.rsplit_once('.').filter(|(_, number)| number.parse::<usize>().is_ok()) {
        symbol = name;
    }
    symbol
}
