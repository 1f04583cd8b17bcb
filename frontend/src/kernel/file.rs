//! Parsing a whole kernel file: its imports, and each kernel with its steps.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::parser::{self, MAX_ITEMS, at_most, distinct};
use super::resolution::{self, Header};
use super::syntax::{Call, Definition, FunctionDefinition, Step, TypeDefinition};
use crate::ast::{Expr, ExprKind, Literal, Name};
use crate::cursor::END;
use crate::source::identity;
use crate::{Cursor, Diagnostic, Parsed, Source, Sources, Span, Token};

/// Of imports within imports, and of calls within calls.
const MAX_DEPTH: usize = 32;

pub struct Files {
    pub sources: Sources,
    /// The kernel of each imported file. It has none while it is being read.
    known: HashMap<PathBuf, Option<Arc<Definition>>>,
}

pub struct Contents {
    /// The last of its kernels. It has one, or else a type.
    pub kernel: Option<Arc<Definition>>,
    pub types: Vec<TypeDefinition>,
    pub functions: Arc<[FunctionDefinition]>,
}

impl Files {
    pub fn new(first: &Source) -> Self {
        Self { sources: Sources::new(first), known: HashMap::new() }
    }

    pub fn contents_of(&mut self, source: &Source) -> Parsed<Contents> {
        // Any kernel may use any function, so these are read first.
        let (cursor, mut functions) = (&mut Cursor::new(source), Vec::new());
        while !cursor.at(END) {
            if cursor.at("fn") && cursor.peek_at(1) == Token::Name {
                cursor.advance();
                functions.push(parser::function(cursor)?);
                at_most(MAX_ITEMS, functions.len(), "functions", functions[functions.len() - 1].name.span)?;
            } else {
                cursor.advance();
            }
        }
        distinct(functions.iter().map(|function| &function.name), "function")?;
        let (cursor, functions) = (&mut Cursor::new(source), Arc::from(functions));
        let (mut kernels, mut last, mut types) = (Vec::<Arc<Definition>>::new(), None, Vec::new());
        loop {
            let kernel = match cursor.peek() {
                Token::Name if cursor.eat("fn") => {
                    parser::function(cursor)?;
                    continue;
                }
                Token::Name if at_type(cursor) => {
                    let span = types.push_mut(value_type(cursor)?).name.span;
                    at_most(MAX_ITEMS, types.len(), "types", span)?;
                    distinct(types.iter().map(|ty| &ty.name), "type")?;
                    continue;
                }
                Token::Name if cursor.peek_at(1) == Token::Text && cursor.eat("import") => {
                    self.import(cursor, source)?
                }
                Token::Name => {
                    let header = header(cursor)?;
                    let steps = steps(cursor, &kernels)?;
                    last.insert(Arc::new(resolution::definition(header, steps, Arc::clone(&functions))?)).clone()
                }
                Token::End if last.is_some() || !types.is_empty() => {
                    return Ok(Contents { kernel: last, types, functions });
                }
                _ => return Err(cursor.unexpected("a kernel, such as `Name<T | N> := …`")),
            };
            at_most(MAX_DEPTH, kernel.depth, "calls within one another", kernel.name.span)?;
            if !kernels.iter().any(|known| Arc::ptr_eq(known, &kernel)) {
                at_most(MAX_ITEMS, kernels.len() + 1, "kernels", kernel.name.span)?;
                kernels.push(kernel);
                distinct(kernels.iter().map(|kernel| &kernel.name), "kernel")?;
            }
        }
    }

    fn import(&mut self, cursor: &mut Cursor, importer: &Source) -> Parsed<Arc<Definition>> {
        let span = cursor.span();
        let Some(Literal::Text(written)) = cursor.literal()? else { return Err(cursor.unexpected("a file's name")) };
        cursor.expect(";")?;
        let path = Path::new(importer.name()).with_file_name("").join(written);
        if let Some(known) = self.known.get(&identity(&path)) {
            return known.clone().ok_or_else(|| Diagnostic::new(span, format!("{} imports itself", path.display())));
        }
        at_most(MAX_DEPTH, self.known.values().filter(|it| it.is_none()).count(), "imports within one another", span)?;
        let source = Source::read(&path).and_then(|source| self.sources.add(source));
        let source = source.map_err(|error| Diagnostic::new(span, error.to_string()))?;
        self.known.insert(identity(&path), None);
        let kernel =
            self.contents_of(&source)?.kernel.ok_or_else(|| Diagnostic::new(span, "this file has no kernel"))?;
        self.known.insert(identity(&path), Some(kernel.clone()));
        Ok(kernel)
    }
}

fn at_type(cursor: &Cursor) -> bool {
    cursor.at("type") && cursor.peek_at(1) == Token::Name
}

/// `type NAME stores VALUES in CODES with ENCODE, DECODE;`
fn value_type(cursor: &mut Cursor) -> Parsed<TypeDefinition> {
    let mut after = |word| cursor.expect(word).and_then(|_| cursor.name());
    let (name, values, codes, encode) = (after("type")?, after("stores")?, after("in")?, after("with")?);
    let decode = cursor.expect(",").and_then(|_| cursor.name())?;
    cursor.expect(";").map(|_| TypeDefinition { name, values, codes, encode, decode })
}

/// `Name<types | sizes>(inputs) -> (outputs) :=`, in which only the name is needed.
fn header(cursor: &mut Cursor) -> Parsed<Header> {
    let name = cursor.name()?;
    let (type_parameters, size_parameters) = parser::parameters(cursor)?;
    let inputs = cursor.eat("(").then(|| cursor.list(")", parser::declaration)).transpose()?;
    let outputs = cursor.eat("->").then(|| parser::names(cursor)).transpose()?;
    cursor.expect(":=")?;
    Ok(Header { name, type_parameters, size_parameters, inputs, outputs })
}

fn steps(cursor: &mut Cursor, kernels: &[Arc<Definition>]) -> Parsed<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        let start = cursor.span();
        match cursor.attempt(|cursor| parser::assigned(cursor).ok()) {
            Some(results) => steps.push(Step::Call(call(cursor, results, kernels)?)),
            None if steps.is_empty() || cursor.at("out_view") => steps.push(Step::Stage(parser::stage(cursor)?)),
            None => return Ok(steps),
        }
        at_most(MAX_ITEMS, steps.len(), "stages and calls", start)?;
        if !cursor.eat(";") && !cursor.at(END) && !cursor.at("fn") {
            return Err(cursor.unexpected("`;` or the end of the file"));
        }
    }
}

fn call(cursor: &mut Cursor, results: Vec<Name>, kernels: &[Arc<Definition>]) -> Parsed<Call> {
    let name = cursor.name()?;
    let Some(callee) = kernels.iter().find(|kernel| kernel.name.text == name.text).cloned() else {
        let mistake = Diagnostic::new(name.span, format!("no kernel `{}` is defined or imported above", name.text));
        return Err(mistake.suggesting(&name.text, kernels.iter().map(|kernel| kernel.name.text.as_str())));
    };
    let rounds = cursor.eat("^").then(|| rounds(cursor)).transpose()?;
    cursor.expect("(")?;
    let (mut arguments, mut parameters) = (Vec::new(), Vec::new());
    cursor.list(")", |cursor| {
        let name = cursor.name()?;
        match cursor.eat("=") {
            true => parameters.push((name, cursor.expression()?)),
            false => arguments.push(name),
        }
        Ok(())
    })?;
    distinct(parameters.iter().map(|(name, _)| name), "parameter")?;
    Ok(Call { results, name, callee, rounds, arguments, parameters })
}

/// A name, a number or an expression in parentheses. The parentheses that follow are those of the call.
fn rounds(cursor: &mut Cursor) -> Parsed<Expr> {
    let leaf = |kind, span: Span| Ok(Expr { kind, span, height: 1 });
    let span = cursor.span();
    match cursor.literal()? {
        Some(literal) => leaf(ExprKind::Literal(literal), span),
        None if cursor.peek() == Token::Name => leaf(ExprKind::Variable(cursor.name()?.text), span),
        None => cursor.parenthesized(),
    }
}
