//! DML's grammar. Nothing need end a statement, so an expression goes on for as long as it can.

use super::ast::{Argument, Block, Expr, ExprKind, Function, Parameter, Selection, Statement, StatementKind, Target};
use super::code::MARKS;
use super::lexer;
use super::types::Type;
use crate::ast::Name;
use crate::cursor::{END, Language};
use crate::{Cursor, Diagnostic, Parsed, Source, Span, Token};

/// It nests less deep than DaphneDSL, as a conversion adds levels.
const DML: Language = Language { max_nesting: 120, nesting_help: None, unexpected: lexer::unexpected };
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

/// The comments and the gaps between the tokens.
struct Trivia<'a> {
    source: &'a Source,
    /// Those that no statement has taken yet, the last first.
    comments: Vec<Span>,
    /// Up to where the gaps and the comments have been taken.
    noted: u32,
}

pub fn parse(source: &Source) -> Parsed<Block> {
    if let Some(at) = source.text().find(MARKS) {
        return Err(Diagnostic::new(source.span(at..at + 3), "this is a Unicode noncharacter"));
    }
    let (tokens, mut comments) = lexer::tokenize(source);
    comments.reverse();
    let cursor = &mut Cursor::of_tokens(source, DML, tokens);
    let block = statements(cursor, &mut Trivia { source, comments, noted: source.base() })?;
    if cursor.at(END) { Ok(block) } else { Err(cursor.unexpected("a statement")) }
}

impl Trivia<'_> {
    /// Takes those before `end`.
    fn before(&mut self, end: u32) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            let comment = self.comments.pop_if(|comment| comment.start < end);
            let gap = self.source.between(self.noted, comment.map_or(end, |comment| comment.start));
            let whole_lines = gap.split_inclusive('\n').skip(1).filter(|line| line.ends_with('\n'));
            lines.extend(whole_lines.into_iter().any(|line| line.trim().is_empty()).then(String::new));
            let Some(comment) = comment else { return lines };
            lines.push(self.source.excerpt(comment).trim_end().into());
            self.noted = comment.end;
        }
    }
}

fn statements(cursor: &mut Cursor, trivia: &mut Trivia) -> Parsed<Block> {
    let mut statements = Vec::new();
    while !cursor.at(END) && !cursor.at("}") {
        if !cursor.eat(";") {
            statements.push(cursor.nested(|cursor| statement(cursor, trivia))?);
        }
    }
    let end = if cursor.at(END) { cursor.span().end + 1 } else { cursor.span().start };
    let end = end.min(trivia.source.base() + trivia.source.text().len() as u32);
    Ok(Block { statements, below: trivia.before(end) })
}

fn block(cursor: &mut Cursor, trivia: &mut Trivia) -> Parsed<Block> {
    trivia.noted = cursor.previous().end;
    if !cursor.eat("{") {
        return Ok(Block { statements: vec![cursor.nested(|cursor| statement(cursor, trivia))?], below: Vec::new() });
    }
    let inner = statements(cursor, trivia)?;
    cursor.expect("}").map(|_| inner)
}

fn statement(cursor: &mut Cursor, trivia: &mut Trivia) -> Parsed<Statement> {
    let start = cursor.span();
    let (mut above, kind) = (trivia.before(start.start), statement_kind(cursor, trivia)?);
    let span = cursor.since(start);
    // SystemDS passes over a stray full stop.
    while cursor.eat(";") || cursor.eat(".") {}
    // Those within an expression go above it.
    above.extend(trivia.before(span.end).into_iter().filter(|line| !line.is_empty()));
    trivia.noted = trivia.noted.max(cursor.since(start).end);
    let is_beside = |comment: &Span| {
        comment.start < cursor.span().start + u32::from(cursor.at(END))
            && !trivia.source.between(span.end, comment.end).contains('\n')
    };
    let beside = trivia.comments.last().copied().filter(is_beside).inspect(|comment| {
        trivia.comments.pop();
        trivia.noted = comment.end;
    });
    Ok(Statement { kind, span, above, beside: beside.map(|it| trivia.source.excerpt(it).trim_end().into()) })
}

fn statement_kind(cursor: &mut Cursor, trivia: &mut Trivia) -> Parsed<StatementKind> {
    match (cursor.text(), cursor.text_at(1)) {
        (word @ ("if" | "while" | "for" | "parfor" | "source" | "setwd"), "(") => {
            cursor.advance();
            cursor.advance();
            after_keyword(cursor, trivia, word)
        }
        ("[", _) => {
            cursor.advance();
            let targets = cursor.list("]", target)?;
            assignment_sign(cursor)?;
            Ok(StatementKind::Assign(targets, expression(cursor)?))
        }
        _ if cursor.peek() != Token::Name => Err(cursor.unexpected("a statement")),
        (_, "(") => Ok(StatementKind::Call(primary(cursor)?)),
        _ => {
            let target = target(cursor)?;
            if cursor.eat("+=") {
                return Ok(StatementKind::Accumulate(target, expression(cursor)?));
            }
            assignment_sign(cursor)?;
            match cursor.text() {
                "function" if target.part.is_none() => function(cursor, trivia, target.name).map(StatementKind::Define),
                "externalFunction" => {
                    Err(Diagnostic::new(cursor.span(), "`externalFunction` is not supported: it runs Java code"))
                }
                _ => Ok(StatementKind::Assign(vec![target], expression(cursor)?)),
            }
        }
    }
}

fn assignment_sign(cursor: &mut Cursor) -> Parsed<()> {
    if cursor.eat("<-") { Ok(()) } else { cursor.expect("=").map(drop) }
}

/// Its `(` has been taken too.
fn after_keyword(cursor: &mut Cursor, trivia: &mut Trivia, word: &str) -> Parsed<StatementKind> {
    match word {
        "if" | "while" => {
            let condition = expression(cursor)?;
            cursor.expect(")")?;
            let body = block(cursor, trivia)?;
            if word == "while" {
                return Ok(StatementKind::While(condition, body));
            }
            let otherwise = if cursor.eat("else") { block(cursor, trivia)? } else { Block::default() };
            Ok(StatementKind::If(condition, body, otherwise))
        }
        "for" | "parfor" => {
            let counter = cursor.name()?;
            cursor.expect("in")?;
            let bounds = bounds(cursor)?;
            // The options steer SystemDS's scheduler.
            if cursor.eat(",") { cursor.list(")", argument).map(drop) } else { cursor.expect(")").map(drop) }?;
            Ok(StatementKind::For { counter, bounds, body: block(cursor, trivia)?, is_parallel: word == "parfor" })
        }
        _ => {
            let path = unescape(&cursor.take(Token::Text, "a path in quotes")?.text);
            cursor.expect(")")?;
            if word == "setwd" {
                return Ok(StatementKind::SetFolder(path));
            }
            cursor.expect("as")?;
            Ok(StatementKind::Source { path, namespace: cursor.name()?.text })
        }
    }
}

fn bounds(cursor: &mut Cursor) -> Parsed<Vec<Expr>> {
    let first = expression(cursor)?;
    match first.kind {
        _ if cursor.eat(":") => Ok(vec![first, expression(cursor)?]),
        ExprKind::Call(name, arguments) if name.text == "seq" && (2..=3).contains(&arguments.len()) => {
            Ok(arguments.into_iter().map(|argument| argument.value).collect())
        }
        _ => Err(Diagnostic::new(first.span, "a loop runs over `from:to` or `seq(from, to, step)`")),
    }
}

fn function(cursor: &mut Cursor, trivia: &mut Trivia, name: Name) -> Parsed<Function> {
    cursor.advance();
    cursor.expect("(")?;
    let parameters = cursor.list(")", parameter)?;
    crate::expression::distinct(parameters.iter().map(|parameter| &parameter.name))?;
    let results = match cursor.eat("return") {
        true => cursor.expect("(").and_then(|_| cursor.list(")", parameter))?,
        false => Vec::new(),
    };
    Ok(Function { name, parameters, results, body: block(cursor, trivia)? })
}

fn parameter(cursor: &mut Cursor) -> Parsed<Parameter> {
    let Name { text, span } = cursor.take(Token::Name, "a type")?;
    let inner = cursor.eat("[").then(|| cursor.list("]", Cursor::name)).transpose()?.and_then(|mut all| all.pop());
    let ty = Type::declared(&text, inner.as_ref().map(|name| name.text.as_str()));
    let ty = ty.ok_or_else(|| Diagnostic::new(span, format!("the type `{text}` is not supported")))?;
    Ok(Parameter { name: cursor.name()?, ty, default: cursor.eat("=").then(|| expression(cursor)).transpose()? })
}

fn target(cursor: &mut Cursor) -> Parsed<Target> {
    let name = cursor.name()?;
    let part = cursor.eat("[").then(|| selections(cursor)).transpose()?;
    Ok(Target { span: cursor.since(name.span), name, part })
}

fn selections(cursor: &mut Cursor) -> Parsed<Vec<Selection>> {
    let mut all = Vec::new();
    while all.is_empty() || all.len() == 1 && cursor.eat(",") {
        let from = (![",", "]"].contains(&cursor.text())).then(|| expression(cursor)).transpose()?;
        let to = (from.is_some() && cursor.eat(":")).then(|| expression(cursor)).transpose()?;
        all.push(Selection { from, to });
    }
    cursor.expect("]").map(|_| all)
}

fn argument(cursor: &mut Cursor) -> Parsed<Argument> {
    let name = cursor.label("=");
    let value = expression(cursor)?;
    // Its grammar lets a `;` follow any call.
    if [",", ")"].contains(&cursor.text_at(1)) {
        cursor.eat(";");
    }
    Ok(Argument { name, value })
}

fn expression(cursor: &mut Cursor) -> Parsed<Expr> {
    cursor.nested(|cursor| operators(cursor, 0))
}

fn operators(cursor: &mut Cursor, loosest: usize) -> Parsed<Expr> {
    let start = cursor.span();
    let mut left = match ["!", "-", "+"].into_iter().find(|sign| cursor.eat(sign)) {
        Some(sign) => {
            let operand = cursor.nested(|cursor| operators(cursor, if sign == "!" { NOT } else { SIGN }))?;
            node(cursor, start, ExprKind::Unary(sign, operand.into()))?
        }
        None => primary(cursor)?,
    };
    let find = |text| (loosest..LEVELS.len()).find_map(|at| Some((*LEVELS[at].iter().find(|it| **it == text)?, at)));
    while let Some((operator, level)) = find(cursor.text()) {
        cursor.advance();
        let right = cursor.nested(|cursor| operators(cursor, level + usize::from(operator != "^")))?;
        left = node(cursor, start, ExprKind::Binary(operator, left.into(), right.into()))?;
    }
    Ok(left)
}

fn primary(cursor: &mut Cursor) -> Parsed<Expr> {
    let (token, text, start) = (cursor.peek(), cursor.text(), cursor.span());
    if matches!(token, Token::Stray | Token::End) || token == Token::Symbol && !["(", "["].contains(&text) {
        return Err(cursor.unexpected("an expression"));
    }
    cursor.advance();
    let name = || Name { text: text.into(), span: start };
    let kind = match (token, text) {
        (Token::Number, _) => number(text).ok_or_else(|| Diagnostic::new(start, "this number is out of range"))?,
        (Token::Text, _) => ExprKind::Text(unescape(text)),
        (Token::Argument, _) => ExprKind::Argument(text[1..].into()),
        (_, "(") => {
            let inner = expression(cursor)?;
            cursor.expect(")").map(|_| ExprKind::Parenthesized(inner.into()))?
        }
        (_, "[") => ExprKind::Tuple(cursor.list("]", expression)?),
        (_, "TRUE" | "FALSE") => ExprKind::Bool(text == "TRUE"),
        _ if cursor.eat("(") => ExprKind::Call(name(), cursor.list(")", argument)?),
        _ if !starts_targets(cursor) && cursor.eat("[") => ExprKind::Index(name(), selections(cursor)?),
        _ => ExprKind::Variable(text.into()),
    };
    node(cursor, start, kind)
}

/// Whether `[a, b] =` follows, which is the next statement.
fn starts_targets(cursor: &Cursor) -> bool {
    let is_within = |&ahead: &usize| cursor.peek_at(ahead) == Token::Name || cursor.text_at(ahead) == ",";
    let close = 1 + (1..).take_while(is_within).count();
    cursor.at("[") && cursor.text_at(close) == "]" && ["=", "<-"].contains(&cursor.text_at(close + 1))
}

fn node(cursor: &Cursor, start: Span, kind: ExprKind) -> Parsed<Expr> {
    let height = 1 + kind.children().iter().map(|child| child.height).max().unwrap_or(0);
    if height > MAX_HEIGHT {
        return Err(Diagnostic::new(start, format!("this has more than {MAX_HEIGHT} levels; split it into parts")));
    }
    Ok(Expr { kind, span: cursor.since(start), height })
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
