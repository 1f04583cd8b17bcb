//! Statements to SSA: scopes, variables and assignments.

mod calls;
mod closures;
mod conditional;
mod control;
mod entry;
mod functions;
mod kernels;
mod lists;
mod map;
mod map_lines;
mod overloads;
mod paramserv;
mod queries;
mod subscripts;
mod tensors;

use std::collections::{HashMap, HashSet};

use ir::{Builtin, Constant, Kind, Operation, OperationKind, Program, Region, Span, ValueId, ValueType};
use mdh::Scalar;

use super::Arguments;
use super::statement::{Import, Statement, Target};
use crate::Diagnostic;
use crate::ast::{Expr, Name, Operator};
use crate::diagnostic::MAX_SHOWN;
pub use calls::FORMS;
use closures::Closures;
use conditional::Guard;
use control::Loop;
pub use entry::{Entry, Names};
use functions::{Current, Functions};
use lists::Contents;

/// `None` stands for a value whose mistake is already reported, or which comes from a recursive call whose results
/// are not known yet. Whatever uses it stays silent.
pub type Translated = Option<ValueId>;

pub struct Translator<'a> {
    pub program: Program,
    pub arguments: &'a Arguments<'a>,
    pub builtins: &'a [&'static Builtin],
    pub functions: Functions<'a>,
    pub closures: Closures<'a>,
    pub context: Context<'a>,
    /// The value types that the script spells out, by a cast or a declaration.
    pub elements: HashMap<ValueId, ValueType>,
    /// What the script's text shows of the elements of its lists.
    pub contents: HashMap<ValueId, Contents>,
    /// The float literals that have been translated, and neither used nor assigned yet.
    pub literals: HashSet<ValueId>,
    pub guard: Guard,
    /// Whether all of it is to become one kernel, which has ranges but no lookups of single cells.
    pub is_for_kernel: bool,
    /// The calls whose functions are being specialised, the outermost first.
    pub calls: Vec<Span>,
    /// How many statements and expressions are open, in all those functions.
    pub depth: usize,
    /// Whether a jump has been made, so that the next statement cannot be reached.
    pub has_left: bool,
    pub mistakes: Vec<Diagnostic>,
    /// Of the region being built.
    operations: Vec<Operation>,
}

/// What the statements of one file or function can see.
#[derive(Default)]
pub struct Context<'a> {
    /// The file, as [`Functions`] numbers them.
    pub file: usize,
    /// The innermost is last.
    pub scopes: Vec<HashMap<String, Variable>>,
    pub loops: Vec<Loop<'a>>,
    pub function: Option<Current<'a>>,
    /// Whether it is that of a parameter's default value.
    pub is_default: bool,
}

#[derive(Clone, Copy)]
pub struct Variable {
    pub value: Translated,
    pub is_counter: bool,
    pub assigned_at: Span,
}

/// With an `entry`, the script's own statements are left out.
pub fn translate(
    statements: &[Statement],
    entry: Option<&Entry>,
    arguments: &Arguments,
    builtins: &[&'static Builtin],
) -> Result<(Program, Names), Vec<Diagnostic>> {
    let lambdas = typed_arena::Arena::new();
    let mut translator = Translator {
        program: Program::default(),
        arguments,
        builtins,
        functions: Functions::of_script(statements),
        closures: Closures::new(&lambdas),
        context: Context::default(),
        elements: HashMap::new(),
        contents: HashMap::new(),
        literals: HashSet::new(),
        guard: Guard::default(),
        is_for_kernel: entry.is_some(),
        calls: Vec::new(),
        depth: 0,
        has_left: false,
        operations: Vec::new(),
        mistakes: Vec::new(),
    };
    let names = entry.and_then(|entry| translator.entry(entry)).unwrap_or_default();
    if entry.is_none() {
        translator.program.body = translator.region(Vec::new(), |this| {
            this.file(statements);
            Vec::new()
        });
        translator.check_uncalled();
    }
    translator.check_hidden_kernels();
    if translator.mistakes.is_empty() {
        translator.mistakes = super::masks::used_as_positions(&translator.program);
    }
    if translator.mistakes.is_empty() { Ok((translator.program, names)) } else { Err(translator.mistakes) }
}

impl<'a> Translator<'a> {
    pub fn report<T>(&mut self, mistake: Diagnostic) -> Option<T> {
        self.mistakes.push(Diagnostic { calls: self.calls.iter().rev().copied().collect(), ..mistake });
        None
    }

    /// Searching all names for each of thousands of mistakes would take minutes.
    pub fn suggests(&self) -> bool {
        self.mistakes.len() < MAX_SHOWN
    }

    pub fn kind(&self, value: ValueId) -> Kind {
        self.program.values[value].kind
    }

    /// Its value type, if the script's text alone shows it.
    pub fn element(&self, value: ValueId) -> Option<ValueType> {
        match self.program.values[value].constant {
            Some(Constant::Scalar(ty, _)) => Some(ty),
            Some(Constant::Text(_)) => Some(ValueType::Text),
            None => self.elements.get(&value).copied(),
        }
    }

    /// What cannot be reached is checked like the rest, and then left out.
    pub fn emit(&mut self, kind: OperationKind, operands: Vec<ValueId>, results: &[Kind], span: Span) -> Vec<ValueId> {
        let results: Vec<_> = results.iter().map(|&kind| self.program.new_value(kind)).collect();
        if !self.has_left {
            self.operations.push(Operation { kind, operands, results: results.clone(), span });
        }
        results
    }

    /// A region of what `build` emits, which yields what `build` returns.
    pub fn region(&mut self, parameters: Vec<ValueId>, build: impl FnOnce(&mut Self) -> Vec<ValueId>) -> Region {
        let (outer, had_left) = (std::mem::take(&mut self.operations), std::mem::take(&mut self.has_left));
        let yields = build(self);
        let diverges = std::mem::replace(&mut self.has_left, had_left);
        let operations = std::mem::replace(&mut self.operations, outer);
        Region { parameters, operations, yields: if diverges { Vec::new() } else { yields }, diverges }
    }

    pub fn read(&mut self, name: &str, span: Span) -> Translated {
        if self.function_in(name).is_some() {
            let message = format!("`{name}` is a function here, so it can only be called or passed on");
            return self.report(Diagnostic::new(span, message));
        } else if let Some(variable) = self.variable(name) {
            return variable.value;
        }
        let scopes = if self.suggests() { &self.context.scopes[..] } else { &[] };
        let visible = scopes.iter().flat_map(|scope| scope.keys().map(String::as_str));
        let mut mistake = Diagnostic::new(span, format!("the variable `{name}` is not defined here"));
        if self.context.function.is_some() {
            mistake = mistake.with_help("a function sees only its parameters and its own variables");
        }
        self.report(mistake.suggesting(name, visible))
    }

    pub fn integer(&mut self, value: i64) -> ValueId {
        self.program.constant(Constant::number(Scalar::Si64(value)))
    }

    /// A single cell will do. `role` says what the scalar is for.
    pub fn scalar(&mut self, expression: &Expr, role: &str) -> Translated {
        let value = self.value(expression)?;
        match self.kind(value) {
            Kind::Scalar => Some(value),
            Kind::Matrix | Kind::Frame | Kind::Tensor => self.apply("as.scalar", &[value], expression.span),
            Kind::List => self.report(Diagnostic::new(expression.span, format!("{role} must be a scalar, not a list"))),
        }
    }

    pub fn variable(&mut self, name: &str) -> Option<&mut Variable> {
        self.context.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(name))
    }

    /// Gives the variables that it leaves.
    fn file(&mut self, statements: &'a [Statement]) -> HashMap<String, Variable> {
        let context = Context { file: self.functions.next_file(), scopes: vec![HashMap::new()], ..Context::default() };
        let outer = std::mem::replace(&mut self.context, context);
        for statement in statements {
            match statement {
                Statement::Define(_) => {}
                Statement::Import(import) => self.import(import),
                other => self.statement(other),
            }
        }
        std::mem::replace(&mut self.context, outer).scopes.remove(0)
    }

    /// What the files have imported themselves is not handed on.
    fn import(&mut self, import: &'a Import) {
        for (prefix, statements) in &import.files {
            let own = self.file(statements).into_iter().filter(|(name, _)| !name.contains('.'));
            self.context.scopes[0].extend(own.map(|(name, variable)| (format!("{prefix}.{name}"), variable)));
        }
    }

    pub fn scoped(&mut self, statements: &'a [Statement]) {
        self.context.scopes.push(HashMap::new());
        statements.iter().for_each(|statement| self.statement(statement));
        self.context.scopes.pop();
    }

    fn statement(&mut self, statement: &'a Statement) {
        self.depth += 1;
        match statement {
            Statement::Expression(expression) => _ = self.results(expression, None),
            Statement::Assign(targets, expression) => self.assign(targets, expression),
            Statement::Update(target, operator, expression) => {
                let value = self.updated(target, *operator, expression);
                self.set(&target.name, value);
            }
            Statement::Block(statements) => self.scoped(statements),
            Statement::If { condition, then, otherwise } => self.branch(statement, condition, [then, otherwise]),
            Statement::While { condition, body, tests_first } => self.while_loop(condition, body, *tests_first),
            Statement::For { counter, range, body, is_parallel } => self.for_loop(counter, range, body, *is_parallel),
            Statement::Jump(jump, values, span) => self.jump(*jump, values, *span),
            Statement::Define(definition) => self.misplaced("a function can be defined", definition.name.span),
            Statement::Import(import) => self.misplaced("a file can be imported", import.span),
        }
        self.depth -= 1;
    }

    fn misplaced(&mut self, what: &str, span: Span) {
        self.report::<()>(Diagnostic::new(span, format!("{what} only at the top level of a script")));
    }

    fn assign(&mut self, targets: &[Target], expression: &Expr) {
        let values = self.results(expression, Some(targets.len()));
        for (position, Target { name, part, span }) in targets.iter().enumerate() {
            let mut value = values.as_ref().map(|values| values[position]);
            if let Some(part) = part {
                let (whole, axes) = (self.read(&name.text, name.span), self.axes(part));
                value = whole.and_then(|whole| self.insert(whole, &axes?, value?, *span));
            }
            self.set(name, value);
        }
    }

    /// The variable's new value. Its indices are computed once.
    fn updated(&mut self, Target { name, part, span }: &Target, operator: Operator, expression: &Expr) -> Translated {
        let (operand, whole) = (self.value(expression), self.read(&name.text, name.span));
        let all = span.to(expression.span);
        let Some(part) = part else { return self.apply(operator.symbol(), &[whole?, operand?], all) };
        let axes = self.axes(part)?;
        let old = self.extract(whole?, &axes, *span)?;
        let new = self.apply(operator.symbol(), &[old, operand?], all)?;
        self.insert(whole?, &axes, new, *span)
    }

    fn set(&mut self, name: &Name, value: Translated) {
        value.inspect(|value| _ = self.literals.remove(value));
        if self.function_in(&name.text).is_some() {
            let message = format!("`{}` is a function here, and read-only", name.text);
            self.report::<()>(Diagnostic::new(name.span, message));
            return;
        }
        let new = Variable { value, is_counter: false, assigned_at: name.span };
        match self.variable(&name.text) {
            Some(Variable { is_counter: true, .. }) => {
                let message = format!("`{}` is the counter of a `for` loop, and read-only", name.text);
                self.report::<()>(Diagnostic::new(name.span, message));
            }
            Some(variable) => *variable = new,
            None => _ = self.context.scopes.last_mut().expect("a file is a scope").insert(name.text.clone(), new),
        }
    }
}
