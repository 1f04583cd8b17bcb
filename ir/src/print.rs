//! Programs as generic MLIR, which `frontend::mlir` reads back.

mod constants;

use std::collections::HashMap;
use std::fmt::{self, Write};

use self::constants::quoted;
use crate::{Builtin, External, FunctionId, Jump, Kind, Operation, OperationKind, Program, Region, ValueId, builtins};

/// A program, with what is needed to carry on from it.
pub struct Listing<'a> {
    pub program: &'a Program,
    /// The last that it has been through.
    pub stage: &'a str,
    /// Whether it calls the built-ins of `--select-matrix-repr`.
    pub selects_matrix_repr: bool,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { program, stage, selects_matrix_repr } = *self;
        writeln!(f, "// DaphneIR after {stage}")?;
        for kind in Kind::ALL {
            writeln!(f, "!{kind} = !daphne.{kind}")?;
        }
        writeln!(f, "\"builtin.module\"() ({{")?;
        // Editing one whose calls have all been inlined would change nothing, so it is left out.
        let functions = Vec::from_iter(program.called_from(vec![&program.body]));
        let (symbols, numbers, constants) = (symbols(program, &functions), HashMap::new(), HashMap::new());
        let mut printer = Printer { program, out: f, symbols, numbers, constants, externals: Vec::new() };
        functions.into_iter().try_for_each(|function| printer.function(function))?;
        printer.body(&program.body, 1)?;
        let mode = if selects_matrix_repr { ", daphne.select_matrix_repr" } else { "" };
        let described = printer.externals.iter().map(|it| quoted(&serde_json::to_string(it).unwrap_or_default()));
        let externals =
            (!printer.externals.is_empty()).then(|| format!(", daphne.externals = [{}]", joined(described)));
        writeln!(f, "}}) {{daphne.stage = {}{mode}{}}} : () -> ()", quoted(stage), externals.unwrap_or_default())
    }
}

/// As if no pass had run.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Listing { program: self, stage: "parsing", selects_matrix_repr: false }.fmt(f)
    }
}

/// The name and the attributes by which `frontend::mlir` finds a built-in again, given the kinds in its signature.
fn spelling(
    builtin: &'static Builtin,
    operands: &[Kind],
    externals: &mut Vec<&'static External>,
) -> (&'static str, Vec<String>) {
    if let Some(external) = &builtin.external {
        let number = externals.iter().position(|known| *known == external).unwrap_or(externals.len());
        externals.extend((number == externals.len()).then_some(external));
        return (&builtin.name, vec![format!("external = {number}")]);
    }
    let is_view = builtins::view_for(builtin, operands).is_some_and(|view| std::ptr::eq(view, builtin));
    (&builtin.name, Vec::from_iter(is_view.then(|| "view".into())))
}

/// Overloads and specialisations share a name, and become `f`, `f.2`, `f.3`.
fn symbols(program: &Program, functions: &[FunctionId]) -> HashMap<FunctionId, String> {
    let mut names = Names::default();
    functions.iter().map(|&function| (function, names.unique(&program.functions[function].name, '.'))).collect()
}

/// How often each name has been asked for.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    /// No `name` may itself end in `separator` and a number.
    fn unique(&mut self, name: &str, separator: char) -> String {
        match self.0.entry(name.into()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name.into(),
            count => format!("{name}{separator}{count}"),
        }
    }
}

struct Printer<'a> {
    program: &'a Program,
    out: &'a mut dyn Write,
    symbols: HashMap<FunctionId, String>,
    /// In the current function. They follow the order of the text, so that reading and printing changes none.
    numbers: HashMap<ValueId, usize>,
    constants: HashMap<ValueId, String>,
    externals: Vec<&'static External>,
}

impl Printer<'_> {
    fn function(&mut self, id: FunctionId) -> fmt::Result {
        let function = &self.program.functions[id];
        let (name, results) = (quoted(&self.symbols[&id]), types(&function.results));
        write!(self.out, "  \"daphne.function\"() <{{sym_name = {name}, results = [{results}]")?;
        if function.declared.iter().any(Option::is_some) {
            let declared = function.declared.iter().map(|ty| quoted(&ty.map_or("any".into(), |ty| ty.to_string())));
            write!(self.out, ", declared = [{}]", joined(declared))?;
        }
        writeln!(self.out, "}}> ({{")?;
        self.parameters(&function.body.parameters, 1)?;
        self.body(&function.body, 2)?;
        writeln!(self.out, "  }}) : () -> ()\n")
    }

    /// Of a function or of the script. Its constants come first, each once.
    fn body(&mut self, body: &Region, depth: usize) -> fmt::Result {
        let (mut names, mut by_attribute) = (Names::default(), HashMap::new());
        for value in used_in(body) {
            let Some(constant) = &self.program.values[value].constant else { continue };
            let attribute = constants::attribute(constant);
            if !by_attribute.contains_key(&attribute) {
                let (indent, name) = (indent(depth), names.unique(&constants::name(constant), '$'));
                writeln!(self.out, "{indent}%{name} = \"daphne.constant\"() {{value = {attribute}}} : () -> !scalar")?;
                by_attribute.insert(attribute.clone(), name);
            }
            self.constants.insert(value, by_attribute[&attribute].clone());
        }
        body.operations.iter().try_for_each(|operation| self.operation(operation, depth))?;
        self.numbers.clear();
        Ok(())
    }

    fn operation(&mut self, operation: &Operation, depth: usize) -> fmt::Result {
        let Operation { kind, operands, results, .. } = operation;
        let (name, attributes) = match kind {
            OperationKind::Call(builtin) => spelling(builtin, &self.program.kinds(operands), &mut self.externals),
            OperationKind::If { .. } => ("if", Vec::new()),
            OperationKind::For { is_parallel: true, .. } => ("parfor", Vec::new()),
            OperationKind::For { .. } => ("for", Vec::new()),
            OperationKind::Paramserv { .. } => ("paramserv", Vec::new()),
            OperationKind::While { tests_first: true, .. } => ("while", Vec::new()),
            OperationKind::While { .. } => ("do", Vec::new()),
            OperationKind::Map { .. } => ("map", Vec::new()),
            OperationKind::Invoke(overloads) => {
                let callees = joined(overloads.candidates.iter().map(|function| reference(&self.symbols[function])));
                let callee = if overloads.candidates.len() == 1 { callees } else { format!("[{callees}]") };
                let exact = (!overloads.converts).then(|| "exact".into());
                ("call", [format!("callee = {callee}")].into_iter().chain(exact).collect())
            }
            OperationKind::Jump(Jump::Break) => ("break", Vec::new()),
            OperationKind::Jump(Jump::Continue) => ("continue", Vec::new()),
            OperationKind::Jump(Jump::Return) => ("return", Vec::new()),
        };
        let assigned = if results.is_empty() { String::new() } else { self.list(results) + " = " };
        let (name, listed) = (quoted(&format!("daphne.{name}")), self.list(operands));
        write!(self.out, "{}{assigned}{name}({listed})", indent(depth))?;
        self.regions(operation, depth)?;
        if !attributes.is_empty() {
            write!(self.out, " {{{}}}", attributes.join(", "))?;
        }
        self.signature(operands, results)
    }

    /// In the order in which they first run. An MLIR region sees no other's parameters, so a test repeats them.
    fn regions(&mut self, operation: &Operation, depth: usize) -> fmt::Result {
        let (mut regions, mut shared) = (operation.regions(), None);
        if let OperationKind::While { body, tests_first, .. } = &operation.kind {
            shared = Some(&body.parameters);
            regions.rotate_left(usize::from(!tests_first));
        }
        for (position, region) in regions.iter().enumerate() {
            writeln!(self.out, "{}", if position == 0 { " ({" } else { ", {" })?;
            self.parameters(shared.unwrap_or(&region.parameters), depth)?;
            region.operations.iter().try_for_each(|inner| self.operation(inner, depth + 1))?;
            if !region.diverges {
                let yields = self.list(&region.yields);
                write!(self.out, "{}\"daphne.yield\"({yields})", indent(depth + 1))?;
                self.signature(&region.yields, &[])?;
            }
            write!(self.out, "{}}}", indent(depth))?;
        }
        if regions.is_empty() { Ok(()) } else { write!(self.out, ")") }
    }

    fn parameters(&mut self, parameters: &[ValueId], depth: usize) -> fmt::Result {
        if parameters.is_empty() {
            return Ok(());
        }
        let program = self.program;
        let typed = joined(parameters.iter().map(|&it| format!("{}: !{}", self.name(it), program.values[it].kind)));
        writeln!(self.out, "{}^bb0({typed}):", indent(depth))
    }

    fn signature(&mut self, operands: &[ValueId], results: &[ValueId]) -> fmt::Result {
        let [from, to] = [operands, results].map(|values| types(&self.program.kinds(values)));
        match results {
            [_] => writeln!(self.out, " : ({from}) -> {to}"),
            _ => writeln!(self.out, " : ({from}) -> ({to})"),
        }
    }

    fn list(&mut self, values: &[ValueId]) -> String {
        joined(values.iter().map(|&value| self.name(value)))
    }

    fn name(&mut self, value: ValueId) -> String {
        let next = self.numbers.len();
        match self.constants.get(&value) {
            Some(name) => format!("%{name}"),
            None => format!("%{}", self.numbers.entry(value).or_insert(next)),
        }
    }
}

/// The operands and yields at any depth.
fn used_in(region: &Region) -> Vec<ValueId> {
    fn collect(region: &Region, used: &mut Vec<ValueId>) {
        for operation in &region.operations {
            used.extend(&operation.operands);
            operation.regions().into_iter().for_each(|inner| collect(inner, used));
        }
        used.extend(&region.yields);
    }
    let mut used = Vec::new();
    collect(region, &mut used);
    used
}

fn reference(symbol: &str) -> String {
    let is_bare = symbol.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && symbol.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
    if is_bare { format!("@{symbol}") } else { format!("@{}", quoted(symbol)) }
}

fn types(kinds: &[Kind]) -> String {
    joined(kinds.iter().map(|kind| format!("!{kind}")))
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

fn indent(depth: usize) -> String {
    "  ".repeat(depth)
}
