//! The generic form of MLIR's operations, and the custom form of its module.

use std::collections::HashMap;

use ir::{Constant, Kind};

use super::scanner::Scanner;
use super::syntax::{Attribute, Body, Operation, Use, Value};
use crate::ast::Name;
use crate::expression::kind_named;
use crate::{Diagnostic, MAX_NESTING, Parsed};

/// How deep regions may nest: as in a script, and as much again for inlined functions. It bounds the stack of every pass.
pub const MAX_DEPTH: usize = 2 * MAX_NESTING;
const MODULE: &str = "builtin.module";

type Entries = Vec<(Name, Attribute)>;

/// The operations of the file's module, and its attributes. As in MLIR, the module itself may be left out.
pub fn module(text: &str) -> Parsed<(Body, Entries)> {
    let mut parser = Parser { scanner: Scanner::new(text), aliases: HashMap::new(), depth: 0 };
    let mut operations = Vec::<Operation>::new();
    while !parser.scanner.is_at_end() {
        if parser.scanner.at("#") || parser.scanner.at("!") {
            parser.alias()?;
            continue;
        }
        let operation = parser.operation()?;
        if operations.first().is_some_and(|first| first.name.text == MODULE) {
            let mistake = Diagnostic::new(operation.span, "a file holds one module, and nothing after it");
            return Err(mistake.with_help("give `--explain` a single stage"));
        }
        operations.push(operation);
    }
    match &mut operations[..] {
        [] => Err(parser.scanner.unexpected("a module")),
        [only] if only.name.text == MODULE => match (only.regions.pop(), &only.regions[..]) {
            (Some(body), []) if only.operands.is_empty() && only.results.is_empty() => {
                Ok((body, std::mem::take(&mut only.attributes)))
            }
            _ => Err(Diagnostic::new(only.span, "a module has one region, and no operands or results")),
        },
        _ => Ok((Body { operations, ..Body::default() }, Vec::new())),
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    /// Of attributes and of types, with their sigils.
    aliases: HashMap<String, Value>,
    depth: usize,
}

impl Parser<'_> {
    /// What follows an opening bracket.
    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.scanner.eat(close) {
            if !items.is_empty() && !self.scanner.eat(",") {
                return Err(self.scanner.unexpected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn alias(&mut self) -> Parsed<()> {
        let is_type = self.scanner.at("!");
        let name = self.scanner.named(if is_type { '!' } else { '#' }, "the name of an alias")?;
        self.scanner.expect("=")?;
        let value = if is_type { Value::Kind(self.kind()?) } else { self.attribute()?.value };
        self.aliases.insert(name.text, value);
        Ok(())
    }

    /// Only the regions are parsed in this frame, which the recursion repeats.
    fn operation(&mut self) -> Parsed<Operation> {
        let (mut operation, is_generic) = self.head()?;
        if !is_generic {
            operation.regions.push(self.region()?);
        } else {
            if self.scanner.eat("(") {
                operation.regions = self.list(")", Self::region)?;
            }
            self.tail(&mut operation)?;
        }
        self.scanner.skip_location()?;
        Ok(operation)
    }

    /// What comes before the regions, and whether it is in generic form.
    fn head(&mut self) -> Parsed<(Operation, bool)> {
        let results = if self.scanner.at("%") { self.list("=", Self::result)? } else { Vec::new() };
        let (start, is_generic) = (self.scanner.here(), self.scanner.at("\""));
        let (name, operands) = if is_generic {
            let name = self.scanner.string()?;
            self.scanner.expect("(")?;
            (name, self.list(")", Self::operand)?)
        } else if self.scanner.eat_word("module") || self.scanner.eat_word(MODULE) {
            (Name { text: MODULE.into(), span: start }, Vec::new())
        } else {
            let help = r#"operations are in generic form, such as %1 = "daphne.abs"(%0) : (!scalar) -> !scalar"#;
            return Err(self.scanner.unexpected("an operation").with_help(help));
        };
        let (span, mut attributes) = (self.scanner.since(start), Vec::new());
        if is_generic && self.scanner.eat("<") {
            attributes = self.dictionary()?;
            self.scanner.expect(">")?;
        } else if !is_generic {
            if self.scanner.eat("@") {
                self.scanner.word_or_string("the module's name")?;
            }
            if self.scanner.eat_word("attributes") {
                attributes = self.dictionary()?;
            }
        }
        let (regions, operand_kinds, result_kinds) = Default::default();
        Ok((Operation { results, name, operands, regions, attributes, operand_kinds, result_kinds, span }, is_generic))
    }

    /// The attributes and the signature.
    fn tail(&mut self, operation: &mut Operation) -> Parsed<()> {
        if self.scanner.at("{") {
            operation.attributes.extend(self.dictionary()?);
        }
        if !self.scanner.eat(":") {
            return Err(self.scanner.unexpected("`:` and the types of the operands and results"));
        }
        let start = self.scanner.here();
        self.scanner.expect("(")?;
        operation.operand_kinds = self.list(")", Self::kind)?;
        self.scanner.expect("->")?;
        operation.result_kinds = if self.scanner.eat("(") { self.list(")", Self::kind)? } else { vec![self.kind()?] };
        let (operands, results) = (operation.operand_kinds.len(), operation.result_kinds.len());
        let named = match operation.results.is_empty() {
            true => results,
            false => operation.results.iter().map(|(_, count)| count).sum(),
        };
        for (what, written, typed) in [("operands", operation.operands.len(), operands), ("results", named, results)] {
            if written != typed {
                let message = format!("the number of {what} is {written}, but that of their types is {typed}");
                return Err(Diagnostic::new(self.scanner.since(start), message));
            }
        }
        Ok(())
    }

    fn result(&mut self) -> Parsed<(Name, usize)> {
        let name = self.scanner.named('%', "the name of a result")?;
        Ok((name, if self.scanner.eat(":") { self.scanner.count()? } else { 1 }))
    }

    fn operand(&mut self) -> Parsed<Use> {
        let name = self.scanner.named('%', "a value, such as `%0`")?;
        Ok(Use { name, index: if self.scanner.eat("#") { self.scanner.count()? } else { 0 } })
    }

    fn region(&mut self) -> Parsed<Body> {
        let mut body = self.opening()?;
        self.depth += 1;
        while !self.scanner.at("}") {
            if self.scanner.at("^") || self.scanner.is_at_end() {
                return Err(self.scanner.unexpected("`}`").with_help("a region of DaphneIR is a single block"));
            }
            body.operations.push(self.operation()?);
        }
        self.depth -= 1;
        body.end = self.scanner.here();
        self.scanner.expect("}").map(|()| body)
    }

    /// The brace of a region, and the label of its block.
    fn opening(&mut self) -> Parsed<Body> {
        let mut body = Body { start: self.scanner.here(), ..Body::default() };
        self.scanner.expect("{")?;
        if self.depth == MAX_DEPTH {
            return Err(Diagnostic::new(body.start, format!("this is nested more than {MAX_DEPTH} regions deep")));
        }
        if self.scanner.at("^") {
            let label = self.scanner.named('^', "the label of a block")?;
            if self.scanner.eat("(") {
                body.parameters = self.list(")", Self::parameter)?;
            }
            body.start = self.scanner.since(label.span);
            self.scanner.expect(":")?;
        }
        Ok(body)
    }

    fn parameter(&mut self) -> Parsed<(Name, Kind)> {
        let name = self.scanner.named('%', "the name of a parameter")?;
        self.scanner.expect(":")?;
        let kind = self.kind()?;
        self.scanner.skip_location().map(|_| (name, kind))
    }

    fn kind(&mut self) -> Parsed<Kind> {
        let help = "the types are !daphne.scalar, !daphne.matrix, !daphne.frame and !daphne.list, and aliases of them";
        let Name { text, span } = self.scanner.named('!', "a type").map_err(|mistake| mistake.with_help(help))?;
        match (self.aliases.get(&text), text.strip_prefix("!daphne.")) {
            (Some(&Value::Kind(kind)), _) => Some(kind),
            (_, name) => name.and_then(kind_named),
        }
        .ok_or_else(|| Diagnostic::new(span, format!("unknown type `{text}`")).with_help(help))
    }

    fn dictionary(&mut self) -> Parsed<Entries> {
        self.scanner.expect("{")?;
        self.list("}", |this| {
            let name = this.scanner.word_or_string("the name of an attribute")?;
            let unit = Attribute { value: Value::Unit, span: name.span };
            Ok((name, if this.scanner.eat("=") { this.attribute()? } else { unit }))
        })
    }

    fn attribute(&mut self) -> Parsed<Attribute> {
        let start = self.scanner.here();
        if !self.scanner.eat("[") {
            return self.single_attribute();
        }
        let items = self.list("]", |this| match this.single_attribute()? {
            Attribute { value: Value::List(_), span } => Err(Diagnostic::new(span, "a list cannot hold a list")),
            item => Ok(item),
        })?;
        Ok(Attribute { value: Value::List(items.into()), span: self.scanner.since(start) })
    }

    fn single_attribute(&mut self) -> Parsed<Attribute> {
        let (start, scanner) = (self.scanner.here(), &mut self.scanner);
        let value = if scanner.at("\"") {
            Value::Constant(Constant::Text(scanner.string()?.text.into()))
        } else if scanner.at_number() {
            Value::Constant(scanner.number()?)
        } else if let Some(truth) = [true, false].into_iter().find(|truth| scanner.eat_word(&truth.to_string())) {
            Value::Constant(Constant::bool(truth))
        } else if scanner.eat("@") {
            Value::Symbol(scanner.word_or_string("the name of a function")?.text.into())
        } else if scanner.eat_word("unit") {
            Value::Unit
        } else if scanner.skip_location()? {
            Value::Location
        } else if scanner.at("!") {
            Value::Kind(self.kind()?)
        } else {
            let Name { text, span } = scanner.named('#', "a number, a string, `true`, `false`, a type or a symbol")?;
            self.aliases.get(&text).cloned().ok_or_else(|| Diagnostic::new(span, format!("unknown alias `{text}`")))?
        };
        Ok(Attribute { value, span: self.scanner.since(start) })
    }
}
