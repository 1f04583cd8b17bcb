//! DML's grammar. Nothing need end a statement, so an expression goes on for as long as it can.

use super::ast::{Argument, Block, Expr, ExprKind, Function, Parameter, Selection, Statement, StatementKind, Target};
use super::code::MARKS;
use super::lexer::{Token, tokenize};
use super::types::Type;
use crate::ast::Name;
use crate::{Diagnostic, Parsed, Source, Span};

/// Lower than DaphneDSL's, as a conversion adds levels.
const MAX_NESTING: usize = 120;
const MAX_HEIGHT: usize = 240;
/// The loosest come first.
const LEVELS: [&[&str]; 10] = [
    &["|", "||"],
    &["&", "&&"],
    &[],
    &["==", "!=", "<", "<=", ">", ">="],
    &["+", "-"],
    &["*", "/"],
    &["%/%", "%%"],
    &["%*%"],
    &[],
    &["^"],
];
const NOT: usize = 2;
const SIGN: usize = 8;

struct Parser<'a> {
    source: &'a Source,
    tokens: Vec<(Token, Span)>,
    /// Those that no statement has taken yet, the last first.
    comments: Vec<Span>,
    position: usize,
    /// Up to where the gaps and the comments have been taken.
    noted: u32,
    nesting: usize,
}

pub fn parse(source: &Source) -> Parsed<Block> {
    if let Some(at) = source.text().find(MARKS) {
        let start = source.base() + at as u32;
        return Err(Diagnostic::new(Span::new(start, start + 3), "this is a Unicode noncharacter"));
    }
    let (comments, tokens): (Vec<_>, _) = tokenize(source).into_iter().partition(|&(it, _)| it == Token::Comment);
    let comments = comments.into_iter().rev().map(|(_, span)| span).collect();
    let mut parser = Parser { source, tokens, comments, position: 0, noted: source.base(), nesting: 0 };
    let block = parser.statements()?;
    if parser.token(0) == Token::End { Ok(block) } else { Err(parser.unexpected("a statement")) }
}

impl<'a> Parser<'a> {
    fn at(&self, ahead: usize) -> (Token, Span) {
        self.tokens[(self.position + ahead).min(self.tokens.len() - 1)]
    }

    fn token(&self, ahead: usize) -> Token {
        self.at(ahead).0
    }

    fn text(&self, ahead: usize) -> &'a str {
        self.source.excerpt(self.at(ahead).1)
    }

    fn advance(&mut self) -> Span {
        self.position += 1;
        self.tokens[self.position - 1].1
    }

    fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.position - 1].1)
    }

    fn eat(&mut self, text: &str) -> bool {
        (self.text(0) == text).then(|| self.advance()).is_some()
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    fn unexpected(&self, expected: &str) -> Diagnostic {
        let message = match (self.token(0), self.text(0)) {
            (Token::Stray, "\"" | "'") => "this string is never closed".into(),
            (Token::Stray, "/") => "this comment is never closed by `*/`".into(),
            (Token::Stray, character) => format!("unexpected character `{}`", character.escape_debug()),
            (Token::End, _) => format!("expected {expected}, found the end of the file"),
            (_, found) => format!("expected {expected}, found `{found:.60}`"),
        };
        Diagnostic::new(self.at(0).1, message)
    }

    fn take(&mut self, token: Token, description: &str) -> Parsed<Name> {
        if self.token(0) != token {
            return Err(self.unexpected(description));
        }
        Ok(Name { text: self.text(0).into(), span: self.advance() })
    }

    fn name(&mut self) -> Parsed<Name> {
        self.take(Token::Name, "a name")
    }

    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.text(0) != close {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_NESTING {
            return Err(Diagnostic::new(self.at(0).1, format!("this is nested more than {MAX_NESTING} levels deep")));
        }
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        result
    }

    fn between(&self, start: u32, end: u32) -> &'a str {
        self.source.excerpt(Span::new(start.min(end), end))
    }

    /// The comments and the gaps before `end`.
    fn trivia(&mut self, end: u32) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            let comment = self.comments.pop_if(|comment| comment.start < end);
            let gap = self.between(self.noted, comment.map_or(end, |comment| comment.start));
            let whole_lines = gap.split_inclusive('\n').skip(1).filter(|line| line.ends_with('\n'));
            lines.extend(whole_lines.into_iter().any(|line| line.trim().is_empty()).then(String::new));
            let Some(comment) = comment else { return lines };
            lines.push(self.source.excerpt(comment).trim_end().into());
            self.noted = comment.end;
        }
    }

    fn statements(&mut self) -> Parsed<Block> {
        let mut statements = Vec::new();
        while self.token(0) != Token::End && self.text(0) != "}" {
            if !self.eat(";") {
                statements.push(self.nested(Self::statement)?);
            }
        }
        let end = if self.token(0) == Token::End { self.at(0).1.end + 1 } else { self.at(0).1.start };
        let end = end.min(self.source.base() + self.source.text().len() as u32);
        Ok(Block { statements, below: self.trivia(end) })
    }

    fn body(&mut self) -> Parsed<Block> {
        self.noted = self.tokens[self.position - 1].1.end;
        if !self.eat("{") {
            return Ok(Block { statements: vec![self.nested(Self::statement)?], below: Vec::new() });
        }
        let block = self.statements()?;
        self.expect("}").map(|()| block)
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let start = self.at(0).1;
        let (mut above, kind) = (self.trivia(start.start), self.statement_kind()?);
        let span = self.since(start);
        // SystemDS passes over a stray full stop.
        while self.eat(";") || self.eat(".") {}
        // Those within an expression go above it.
        above.extend(self.trivia(span.end).into_iter().filter(|line| !line.is_empty()));
        self.noted = self.noted.max(self.since(start).end);
        let is_beside = |comment: &Span| {
            comment.start < self.at(0).1.start + u32::from(self.token(0) == Token::End)
                && !self.between(span.end, comment.end).contains('\n')
        };
        let beside = self.comments.last().copied().filter(is_beside).inspect(|comment| {
            self.comments.pop();
            self.noted = comment.end;
        });
        Ok(Statement { kind, span, above, beside: beside.map(|it| self.source.excerpt(it).trim_end().into()) })
    }

    fn statement_kind(&mut self) -> Parsed<StatementKind> {
        match (self.text(0), self.text(1)) {
            (word @ ("if" | "while" | "for" | "parfor" | "source" | "setwd"), "(") => {
                self.position += 2;
                self.after_keyword(word)
            }
            ("[", _) => {
                self.advance();
                let targets = self.list("]", Self::target)?;
                self.assignment_sign()?;
                Ok(StatementKind::Assign(targets, self.expression()?))
            }
            _ if self.token(0) != Token::Name => Err(self.unexpected("a statement")),
            (_, "(") => Ok(StatementKind::Call(self.primary()?)),
            _ => {
                let target = self.target()?;
                if self.eat("+=") {
                    return Ok(StatementKind::Accumulate(target, self.expression()?));
                }
                self.assignment_sign()?;
                match self.text(0) {
                    "function" if target.part.is_none() => self.function(target.name).map(StatementKind::Define),
                    "externalFunction" => {
                        Err(Diagnostic::new(self.at(0).1, "`externalFunction` is not supported: it runs Java code"))
                    }
                    _ => Ok(StatementKind::Assign(vec![target], self.expression()?)),
                }
            }
        }
    }

    fn assignment_sign(&mut self) -> Parsed<()> {
        if self.eat("<-") { Ok(()) } else { self.expect("=") }
    }

    /// Its `(` has been taken too.
    fn after_keyword(&mut self, word: &str) -> Parsed<StatementKind> {
        match word {
            "if" | "while" => {
                let condition = self.expression()?;
                self.expect(")")?;
                let body = self.body()?;
                if word == "while" {
                    return Ok(StatementKind::While(condition, body));
                }
                Ok(StatementKind::If(condition, body, if self.eat("else") { self.body()? } else { Block::default() }))
            }
            "for" | "parfor" => {
                let counter = self.name()?;
                self.expect("in")?;
                let bounds = self.bounds()?;
                // The options steer SystemDS's scheduler.
                if self.eat(",") { self.list(")", Self::argument).map(drop) } else { self.expect(")") }?;
                Ok(StatementKind::For { counter, bounds, body: self.body()?, is_parallel: word == "parfor" })
            }
            _ => {
                let path = unescape(&self.take(Token::Text, "a path in quotes")?.text);
                self.expect(")")?;
                if word == "setwd" {
                    return Ok(StatementKind::SetFolder(path));
                }
                self.expect("as")?;
                Ok(StatementKind::Source { path, namespace: self.name()?.text })
            }
        }
    }

    fn bounds(&mut self) -> Parsed<Vec<Expr>> {
        let first = self.expression()?;
        match first.kind {
            _ if self.eat(":") => Ok(vec![first, self.expression()?]),
            ExprKind::Call(name, arguments) if name.text == "seq" && (2..=3).contains(&arguments.len()) => {
                Ok(arguments.into_iter().map(|argument| argument.value).collect())
            }
            _ => Err(Diagnostic::new(first.span, "a loop runs over `from:to` or `seq(from, to, step)`")),
        }
    }

    fn function(&mut self, name: Name) -> Parsed<Function> {
        self.advance();
        self.expect("(")?;
        let parameters = self.list(")", Self::parameter)?;
        crate::expression::distinct(parameters.iter().map(|parameter| &parameter.name))?;
        let results = match self.eat("return") {
            true => self.expect("(").and_then(|()| self.list(")", Self::parameter))?,
            false => Vec::new(),
        };
        Ok(Function { name, parameters, results, body: self.body()? })
    }

    fn parameter(&mut self) -> Parsed<Parameter> {
        let Name { text, span } = self.take(Token::Name, "a type")?;
        let inner = self.eat("[").then(|| self.list("]", Self::name)).transpose()?.and_then(|mut all| all.pop());
        let ty = Type::declared(&text, inner.as_ref().map(|name| name.text.as_str()));
        let ty = ty.ok_or_else(|| Diagnostic::new(span, format!("the type `{text}` is not supported")))?;
        Ok(Parameter { name: self.name()?, ty, default: self.eat("=").then(|| self.expression()).transpose()? })
    }

    fn target(&mut self) -> Parsed<Target> {
        let name = self.name()?;
        let part = self.eat("[").then(|| self.selections()).transpose()?;
        Ok(Target { span: self.since(name.span), name, part })
    }

    fn selections(&mut self) -> Parsed<Vec<Selection>> {
        let mut all = Vec::new();
        while all.is_empty() || all.len() == 1 && self.eat(",") {
            let from = (![",", "]"].contains(&self.text(0))).then(|| self.expression()).transpose()?;
            let to = (from.is_some() && self.eat(":")).then(|| self.expression()).transpose()?;
            all.push(Selection { from, to });
        }
        self.expect("]").map(|()| all)
    }

    fn argument(&mut self) -> Parsed<Argument> {
        let name = (self.token(0) == Token::Name && self.text(1) == "=").then(|| self.name()).transpose()?;
        self.position += usize::from(name.is_some());
        let value = self.expression()?;
        // Its grammar lets a `;` follow any call.
        self.position += usize::from(self.text(0) == ";" && [",", ")"].contains(&self.text(1)));
        Ok(Argument { name, value })
    }

    fn expression(&mut self) -> Parsed<Expr> {
        self.nested(|this| this.operators(0))
    }

    fn operators(&mut self, loosest: usize) -> Parsed<Expr> {
        let start = self.at(0).1;
        let mut left = match ["!", "-", "+"].into_iter().find(|sign| self.eat(sign)) {
            Some(sign) => {
                let operand = self.nested(|this| this.operators(if sign == "!" { NOT } else { SIGN }))?;
                self.node(start, ExprKind::Unary(sign, operand.into()))?
            }
            None => self.primary()?,
        };
        let find =
            |text| (loosest..LEVELS.len()).find_map(|at| Some((*LEVELS[at].iter().find(|it| **it == text)?, at)));
        while let Some((operator, level)) = find(self.text(0)) {
            self.advance();
            let right = self.nested(|this| this.operators(level + usize::from(operator != "^")))?;
            left = self.node(start, ExprKind::Binary(operator, left.into(), right.into()))?;
        }
        Ok(left)
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let ((token, start), text) = (self.at(0), self.text(0));
        if matches!(token, Token::Stray | Token::End) || token == Token::Symbol && !["(", "["].contains(&text) {
            return Err(self.unexpected("an expression"));
        }
        self.advance();
        let name = || Name { text: text.into(), span: start };
        let kind = match (token, text) {
            (Token::Number, _) => number(text).ok_or_else(|| Diagnostic::new(start, "this number is out of range"))?,
            (Token::Text, _) => ExprKind::Text(unescape(text)),
            (Token::Argument, _) => ExprKind::Argument(text[1..].into()),
            (_, "(") => {
                let inner = self.expression()?;
                self.expect(")").map(|()| ExprKind::Parenthesized(inner.into()))?
            }
            (_, "[") => ExprKind::Tuple(self.list("]", Self::expression)?),
            (_, "TRUE" | "FALSE") => ExprKind::Bool(text == "TRUE"),
            _ if self.eat("(") => ExprKind::Call(name(), self.list(")", Self::argument)?),
            _ if !self.starts_targets() && self.eat("[") => ExprKind::Index(name(), self.selections()?),
            _ => ExprKind::Variable(text.into()),
        };
        self.node(start, kind)
    }

    /// Whether `[a, b] =` follows, which is the next statement.
    fn starts_targets(&self) -> bool {
        let is_within = |&ahead: &usize| self.token(ahead) == Token::Name || self.text(ahead) == ",";
        let close = 1 + (1..).take_while(is_within).count();
        self.text(0) == "[" && self.text(close) == "]" && ["=", "<-"].contains(&self.text(close + 1))
    }

    fn node(&self, start: Span, kind: ExprKind) -> Parsed<Expr> {
        let height = 1 + kind.children().iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_HEIGHT {
            return Err(Diagnostic::new(start, format!("this has more than {MAX_HEIGHT} levels; split it into parts")));
        }
        Ok(Expr { kind, span: self.since(start), height })
    }
}

fn number(text: &str) -> Option<ExprKind> {
    let text = text.trim_end_matches(['L', 'l']);
    if !text.contains(['.', 'e', 'E']) {
        return text.parse().ok().map(ExprKind::Int);
    }
    text.parse().ok().filter(|value: &f64| value.is_finite())?;
    let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some(ExprKind::Double(match (fraction, exponent) {
        ("", "") => format!("{whole}.0"),
        ("", _) => format!("{whole}{exponent}"),
        _ => format!("{whole}.{fraction}{exponent}"),
    }))
}

/// A backslash that escapes nothing stays.
fn unescape(quoted: &str) -> String {
    let (mut text, mut characters) = (String::new(), quoted[1..quoted.len() - 1].chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => text.push(character),
            Some(own @ ('"' | '\'' | '\\')) => text.push(own),
            Some(letter) => match "btnfr".find(letter) {
                Some(at) => text.push(['\u{8}', '\t', '\n', '\u{c}', '\r'][at]),
                None => text.extend(['\\', letter]),
            },
        }
    }
    text
}
