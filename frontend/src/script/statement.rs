//! The statement parser. After a mistake it skips to the next statement, so that one run shows them all.

use std::fmt;

use ir::{Builtin, Jump, Kind, ValueType};
use mdh::ScalarType;

use crate::ast::{Expr, Literal, Name, Operator, Selection};
use crate::cursor::END;
use crate::expression::{binary_operator, distinct};
use crate::kernel::KernelFile;
use crate::{Cursor, Diagnostic, Parsed, Source, Span, Token};

const RESERVED: &str = "if else while do for in true false as def return import nan nanf inf inff \
    matrix frame scalar f64 f32 si64 si32 si8 ui64 ui32 ui8 str bool";

pub enum Statement {
    Expression(Expr),
    Assign(Vec<Target>, Expr),
    /// `x += y` and its kin.
    Update(Target, Operator, Expr),
    Block(Vec<Statement>),
    If {
        condition: Expr,
        then: Box<Statement>,
        otherwise: Box<Statement>,
    },
    While {
        condition: Expr,
        body: Box<Statement>,
        tests_first: bool,
    },
    For {
        counter: Name,
        range: Box<Range>,
        body: Box<Statement>,
        is_parallel: bool,
    },
    /// Only `return` has values.
    Jump(Jump, Vec<Expr>, Span),
    Define(Box<Definition>),
    Import(Box<Import>),
}

/// A variable, or a part of one.
pub struct Target {
    pub name: Name,
    pub part: Option<Vec<Selection>>,
    pub span: Span,
}

pub struct Definition {
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub results: Option<Vec<Declared>>,
    pub body: Statement,
    /// Up to the `}` of the body.
    pub span: Span,
}

pub struct Parameter {
    pub name: Name,
    pub declared: Option<Declared>,
    pub default: Option<Expr>,
}

/// Such as `matrix<f64>`, `matrix` or `f64`.
#[derive(Clone, Copy)]
pub struct Declared {
    pub kind: Kind,
    pub element: Option<ValueType>,
}

pub struct Import {
    pub path: String,
    pub alias: Option<String>,
    pub span: Span,
    /// The statements of each file, with the prefix of its names. Empty until the import is followed.
    pub files: Vec<(String, Vec<Statement>)>,
    /// In place of those, once the import of a `.mdh` file is followed.
    pub kernel: Option<ImportedKernel>,
    /// The casts to the value types of that file.
    pub casts: Vec<&'static Builtin>,
}

/// `from:to` or `from:to:step`
pub struct Range {
    pub from: Expr,
    pub to: Expr,
    pub step: Option<Expr>,
}

pub fn parse(source: &Source) -> Result<Vec<Statement>, Vec<Diagnostic>> {
    let (mut cursor, mut mistakes) = (Cursor::new(source), Vec::new());
    let statements = statements(&mut cursor, END, &mut mistakes);
    if mistakes.is_empty() { Ok(statements) } else { Err(mistakes) }
}

impl Statement {
    /// Visits it and the statements within it, but not those of a function or an import.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Block(statements) => statements.iter().for_each(|statement| statement.walk(visit)),
            Self::If { then, otherwise, .. } => {
                then.walk(visit);
                otherwise.walk(visit);
            }
            Self::While { body, .. } | Self::For { body, .. } => body.walk(visit),
            _ => {}
        }
    }

    /// Of the assignments within it.
    pub fn targets(&self) -> Vec<&Target> {
        let mut all = Vec::new();
        self.walk(&mut |statement| match statement {
            Self::Assign(targets, _) => all.extend(targets),
            Self::Update(target, ..) => all.push(target),
            _ => {}
        });
        all
    }
}

impl Definition {
    /// As declared, or else as its first `return` has it.
    pub fn result_count(&self) -> usize {
        let mut count = self.results.as_ref().map(Vec::len);
        self.body.walk(&mut |statement| {
            if let Statement::Jump(Jump::Return, values, _) = statement {
                count.get_or_insert(values.len());
            }
        });
        count.unwrap_or(0)
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.element) {
            (kind, None) => write!(f, "{kind}"),
            (Kind::Scalar, Some(element)) => write!(f, "{element}"),
            (kind, Some(element)) => write!(f, "{kind}<{element}>"),
        }
    }
}

/// Its signature, without the results.
impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |Parameter { name, declared, default }: &Parameter| {
            let typed = declared.map_or_else(|| name.text.clone(), |declared| format!("{}: {declared}", name.text));
            if default.is_some() { format!("[{typed}]") } else { typed }
        };
        write!(f, "{}({})", self.name.text, self.parameters.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}

fn statements(cursor: &mut Cursor, close: &str, mistakes: &mut Vec<Diagnostic>) -> Vec<Statement> {
    let mut statements = Vec::new();
    while !cursor.at(close) && !cursor.at(END) {
        match statement(cursor, mistakes) {
            Ok(statement) => statements.push(statement),
            Err(mistake) => {
                mistakes.push(mistake);
                skip_statement(cursor, close);
            }
        }
    }
    statements
}

/// Skips past the next `;` or `{…}` that no `else` follows, or up to `close`.
fn skip_statement(cursor: &mut Cursor, close: &str) {
    let mut depth = 0_usize;
    while !(cursor.at(END) || depth == 0 && cursor.at(close)) {
        let token = cursor.text();
        cursor.advance();
        match token {
            "{" => depth += 1,
            "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        let goes_on = cursor.at("else") || matches!(cursor.text(), ";" | ")");
        if depth == 0 && matches!(token, ";" | "}") && !goes_on {
            return;
        }
    }
}

fn statement(cursor: &mut Cursor, mistakes: &mut Vec<Diagnostic>) -> Parsed<Statement> {
    let start = cursor.span();
    let mut inner = |cursor: &mut Cursor| cursor.nested(|cursor| statement(cursor, mistakes)).map(Box::new);
    if is_assignment(cursor) {
        assignment(cursor)
    } else if cursor.eat("if") {
        let (condition, then) = (cursor.parenthesized()?, inner(cursor)?);
        let otherwise = if cursor.eat("else") { inner(cursor)? } else { Statement::Block(Vec::new()).into() };
        Ok(Statement::If { condition, then, otherwise })
    } else if cursor.eat("while") {
        Ok(Statement::While { condition: cursor.parenthesized()?, body: inner(cursor)?, tests_first: true })
    } else if cursor.eat("do") {
        let body = inner(cursor)?;
        cursor.expect("while")?;
        let condition = cursor.parenthesized()?;
        cursor.eat(";");
        Ok(Statement::While { condition, body, tests_first: false })
    } else if cursor.at("for") || is_parfor(cursor) {
        let is_parallel = cursor.at("parfor");
        cursor.advance();
        let (counter, range) = loop_header(cursor)?;
        Ok(Statement::For { counter, range, body: inner(cursor)?, is_parallel })
    } else if cursor.at("{") {
        cursor.nested(|cursor| block(cursor, mistakes))
    } else if cursor.at("def") {
        cursor.nested(|cursor| definition(cursor, mistakes))
    } else if cursor.eat("return") {
        let values = if cursor.at(";") { Vec::new() } else { cursor.separated(Cursor::expression)? };
        let span = cursor.since(start);
        semicolon(cursor).map(|()| Statement::Jump(Jump::Return, values, span))
    } else if (cursor.at("break") || cursor.at("continue")) && cursor.text_at(1) == ";" {
        let jump = if cursor.at("break") { Jump::Break } else { Jump::Continue };
        cursor.advance();
        semicolon(cursor).map(|()| Statement::Jump(jump, Vec::new(), start))
    } else if cursor.at("import") {
        import(cursor)
    } else if cursor.at("else") {
        Err(cursor.unexpected("a statement"))
    } else {
        terminated(cursor).map(Statement::Expression)
    }
}

fn block(cursor: &mut Cursor, mistakes: &mut Vec<Diagnostic>) -> Parsed<Statement> {
    let open = cursor.advance();
    let statements = statements(cursor, "}", mistakes);
    if !cursor.eat("}") {
        return Err(Diagnostic::new(open, "this `{` is never closed"));
    }
    cursor.eat(";");
    Ok(Statement::Block(statements))
}

/// Upstream does not reserve the word, so a function may have this name.
fn is_parfor(cursor: &Cursor) -> bool {
    cursor.at("parfor") && cursor.text_at(1) == "(" && [2, 3].map(|at| cursor.peek_at(at)) == [Token::Name; 2]
}

fn is_assignment(cursor: &Cursor) -> bool {
    if cursor.text_at(1) == "=" {
        return true;
    }
    let mut ahead = 1;
    while cursor.text_at(ahead) == "." && cursor.peek_at(ahead + 1) == Token::Name {
        ahead += 2;
    }
    if cursor.text_at(ahead) == "[" {
        ahead = cursor.past_brackets(ahead).unwrap_or(ahead);
    }
    let follows = matches!(cursor.text_at(ahead), "=" | ",") || cursor.peek_at(ahead) == Token::Update;
    follows && cursor.peek() == Token::Name && !cursor.at("return")
}

fn assignment(cursor: &mut Cursor) -> Parsed<Statement> {
    let mut targets = cursor.separated(|cursor| {
        let name = unreserved(cursor.qualified_name()?, "variable")?;
        let part = cursor.at("[").then(|| cursor.selections()).transpose()?;
        Ok(Target { span: cursor.since(name.span), name, part })
    })?;
    if targets.len() > 1 || cursor.peek() != Token::Update {
        cursor.expect("=")?;
        return Ok(Statement::Assign(targets, terminated(cursor)?));
    }
    let (operator, _) = binary_operator(&cursor.text()[..1]).expect("an update starts with its operator");
    cursor.advance();
    Ok(Statement::Update(targets.remove(0), operator, terminated(cursor)?))
}

fn definition(cursor: &mut Cursor, mistakes: &mut Vec<Diagnostic>) -> Parsed<Statement> {
    let start = cursor.advance();
    let name = unreserved(cursor.name()?, "function")?;
    cursor.expect("(")?;
    let parameters = cursor.list(")", |cursor| {
        let (name, declared) = (variable(cursor)?, cursor.eat(":").then(|| declared(cursor)).transpose()?);
        Ok(Parameter { name, declared, default: cursor.eat("=").then(|| cursor.argument()).transpose()? })
    })?;
    distinct(parameters.iter().map(|parameter| &parameter.name))?;
    let results = cursor.eat("->").then(|| cursor.separated(declared)).transpose()?;
    if !cursor.at("{") {
        return Err(cursor.unexpected("`{`"));
    }
    let body = block(cursor, mistakes)?;
    Ok(Statement::Define(Definition { name, parameters, results, body, span: cursor.since(start) }.into()))
}

fn declared(cursor: &mut Cursor) -> Parsed<Declared> {
    let Some(kind) = Kind::ALL.into_iter().find(|kind| cursor.eat(&kind.to_string())) else {
        return Ok(Declared { kind: Kind::Scalar, element: Some(value_type(cursor)?) });
    };
    if !matches!(kind, Kind::Scalar | Kind::Matrix | Kind::Tensor) || !cursor.eat("<") {
        return Ok(Declared { kind, element: None });
    }
    let element = Some(value_type(cursor)?);
    cursor.expect(">")?;
    Ok(Declared { kind, element })
}

fn value_type(cursor: &mut Cursor) -> Parsed<ValueType> {
    let Name { text, span } = cursor.name()?;
    value_type_named(&text).ok_or_else(|| {
        let known = ScalarType::ALL.map(ScalarType::name).into_iter().chain(["bool", "str", "matrix", "frame"]);
        Diagnostic::new(span, format!("`{text}` is not a type")).suggesting(&text, known)
    })
}

pub fn value_type_named(name: &str) -> Option<ValueType> {
    match name {
        "bool" => Some(ValueType::Bool),
        "str" => Some(ValueType::Text),
        _ => ScalarType::from_name(name).map(ValueType::Number),
    }
}

fn import(cursor: &mut Cursor) -> Parsed<Statement> {
    let text = |cursor: &mut Cursor| match (cursor.peek() == Token::Text).then(|| cursor.literal()).transpose()? {
        Some(Some(Literal::Text(text))) => Ok(text),
        _ => Err(cursor.unexpected("a string")),
    };
    let start = cursor.advance();
    let (path, alias) = (text(cursor)?, cursor.eat("as").then(|| text(cursor)).transpose()?);
    let import = Import { path, alias, span: cursor.since(start), files: Vec::new(), kernel: None, casts: Vec::new() };
    semicolon(cursor).map(|()| Statement::Import(import.into()))
}

fn loop_header(cursor: &mut Cursor) -> Parsed<(Name, Box<Range>)> {
    cursor.expect("(")?;
    let counter = variable(cursor)?;
    cursor.expect("in")?;
    let from = cursor.expression()?;
    cursor.expect(":")?;
    let to = cursor.expression()?;
    let step = cursor.eat(":").then(|| cursor.expression()).transpose()?;
    cursor.expect(")")?;
    Ok((counter, Range { from, to, step }.into()))
}

fn variable(cursor: &mut Cursor) -> Parsed<Name> {
    unreserved(cursor.name()?, "variable")
}

pub fn is_reserved(name: &str) -> bool {
    RESERVED.split(' ').any(|word| word == name)
}

fn unreserved(name: Name, role: &str) -> Parsed<Name> {
    if is_reserved(&name.text) {
        return Err(Diagnostic::new(name.span, format!("`{}` is a reserved word and cannot name a {role}", name.text)));
    }
    Ok(name)
}

fn terminated(cursor: &mut Cursor) -> Parsed<Expr> {
    let expression = cursor.expression()?;
    semicolon(cursor).map(|()| expression)
}

/// A forgotten `;` is shown where it belongs, not at the next statement.
fn semicolon(cursor: &mut Cursor) -> Parsed<()> {
    let end = cursor.previous().end;
    match cursor.expect(";") {
        Ok(_) => Ok(()),
        Err(mistake) if cursor.peek() == Token::Name => Err(Diagnostic { span: Span::new(end, end), ..mistake }),
        Err(mistake) => Err(mistake),
    }
}

pub struct ImportedKernel {
    pub file: KernelFile,
    pub builtin: &'static Builtin,
    /// The file's name without its extension.
    pub stem: String,
    /// That which the import gives, or else the stem.
    pub prefix: String,
    pub path: String,
}

impl ImportedKernel {
    /// All that it can be called by.
    pub fn names(&self) -> Vec<String> {
        let (Self { stem, prefix, .. }, name) = (self, self.file.name());
        let mut names =
            vec![name.into(), stem.clone(), prefix.clone(), format!("{prefix}.{name}"), format!("{prefix}.{stem}")];
        names.sort();
        names.dedup();
        names
    }

    /// A file that happens to be named like a built-in does not hide it.
    pub fn hides_builtin(&self, name: &str) -> bool {
        name != self.stem || name == self.file.name()
    }

    /// Such as `MatVec(M, v, [T], [I], [K])`.
    pub fn form(&self) -> String {
        let show = |it: &ir::Parameter| if it.default.is_some() { format!("[{}]", it.name) } else { it.name.into() };
        format!("{}({})", self.file.name(), self.builtin.parameters.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}
