//! The syntax of a strategy file. From the loosest binding on: `|`, `<+`, `;`, `..`, `+` and `-`, `*` and `/`.

use elevate::{Expression, Operator};

use crate::ast::Name;
use crate::cursor::END;
use crate::{Cursor, Diagnostic, Parsed, Span, Token};

const KEYWORDS: [&str; 3] = ["def", "import", "by"];

#[derive(Default)]
pub struct File {
    pub imports: Vec<Name>,
    /// Each with its parameters and its body.
    pub definitions: Vec<(Name, Vec<Name>, Node)>,
    pub equations: Vec<(Name, ir::Equation)>,
    pub main: Option<Node>,
}

pub struct Node {
    pub syntax: Syntax,
    pub span: Span,
}

pub enum Syntax {
    Leaf(Expression),
    Call(Name, Vec<Node>),
    Sequence(Vec<Node>),
    LeftChoice(Vec<Node>),
    Alternatives(Vec<Node>),
    Arithmetic(Operator, Box<[Node; 2]>),
    Range(Box<[Node; 3]>),
}

pub fn file(cursor: &mut Cursor) -> Parsed<File> {
    let mut file = File::default();
    while !cursor.at(END) {
        if cursor.eat("import") {
            let Name { text, span } = cursor.take(Token::Text, "a string")?;
            file.imports.push(Name { text: text[1..text.len() - 1].into(), span });
            cursor.eat(";");
        } else if cursor.eat("def") {
            let name = cursor.name()?;
            let parameters = if cursor.eat("(") { cursor.list(")", Cursor::name)? } else { Vec::new() };
            cursor.expect("=")?;
            file.definitions.push((name, parameters, expression(cursor)?));
        } else if at_rule(cursor) {
            cursor.advance();
            file.equations.push(super::equations::equation(cursor)?);
        } else if file.main.is_some() {
            return Err(cursor
                .unexpected("`;`, `<+` or the end of the file")
                .with_help("a file has one strategy, after its definitions"));
        } else {
            file.main = Some(expression(cursor)?);
        }
    }
    Ok(file)
}

fn expression(cursor: &mut Cursor) -> Parsed<Node> {
    cursor.nested(|cursor| chain(cursor, Syntax::Alternatives, |cursor| cursor.eat("|"), left_choice))
}

fn left_choice(cursor: &mut Cursor) -> Parsed<Node> {
    let separator = |cursor: &mut Cursor| cursor.text_at(1) == "+" && cursor.eat("<") && cursor.eat("+");
    chain(cursor, Syntax::LeftChoice, separator, sequence)
}

/// A `;` before a definition or the end joins nothing, and is forgiven.
fn sequence(cursor: &mut Cursor) -> Parsed<Node> {
    let separator = |cursor: &mut Cursor| cursor.eat(";") && !cursor.at(END) && !at_keyword(cursor);
    chain(cursor, Syntax::Sequence, separator, range)
}

fn chain(
    cursor: &mut Cursor,
    join: fn(Vec<Node>) -> Syntax,
    separator: fn(&mut Cursor) -> bool,
    part: fn(&mut Cursor) -> Parsed<Node>,
) -> Parsed<Node> {
    let mut parts = vec![part(cursor)?];
    while separator(cursor) {
        parts.push(part(cursor)?);
    }
    let span = parts[0].span.to(parts[parts.len() - 1].span);
    Ok(if parts.len() == 1 { parts.remove(0) } else { Node { syntax: join(parts), span } })
}

fn range(cursor: &mut Cursor) -> Parsed<Node> {
    let low = sum(cursor)?;
    // A number takes the first dot for its own.
    if !cursor.eat(".") {
        return Ok(low);
    }
    cursor.eat(".");
    let high = sum(cursor)?;
    let step = if cursor.eat("by") {
        sum(cursor)?
    } else {
        Node { syntax: Syntax::Leaf(Expression::Number(1)), span: high.span }
    };
    Ok(Node { span: cursor.since(low.span), syntax: Syntax::Range([low, high, step].into()) })
}

fn sum(cursor: &mut Cursor) -> Parsed<Node> {
    let first = product(cursor)?;
    arithmetic(cursor, first, [("+", Operator::Add), ("-", Operator::Subtract)], product)
}

fn product(cursor: &mut Cursor) -> Parsed<Node> {
    let first = primary(cursor)?;
    arithmetic(cursor, first, [("*", Operator::Multiply), ("/", Operator::Divide)], primary)
}

fn arithmetic(
    cursor: &mut Cursor,
    left: Node,
    operators: [(&str, Operator); 2],
    part: fn(&mut Cursor) -> Parsed<Node>,
) -> Parsed<Node> {
    let Some((_, operator)) = operators.into_iter().find(|&(symbol, _)| cursor.eat(symbol)) else { return Ok(left) };
    let right = part(cursor)?;
    let both = Node { span: left.span.to(right.span), syntax: Syntax::Arithmetic(operator, [left, right].into()) };
    cursor.nested(|cursor| arithmetic(cursor, both, operators, part))
}

fn primary(cursor: &mut Cursor) -> Parsed<Node> {
    let (start, text) = (cursor.span(), cursor.text());
    let syntax = match cursor.peek() {
        Token::Name if !at_keyword(cursor) => {
            let name = cursor.name()?;
            // Otherwise the parenthesis starts the file's strategy, after a definition that ends in a name.
            let has_arguments = !cursor.starts_line() && cursor.eat("(");
            Syntax::Call(name, if has_arguments { cursor.list(")", expression)? } else { Vec::new() })
        }
        _ if cursor.eat("(") => {
            let inner = expression(cursor)?;
            return cursor.expect(")").map(|_| inner);
        }
        Token::Number => {
            let digits = text.strip_suffix('.').filter(|_| cursor.text_at(1) == ".").unwrap_or(text);
            let number = digits
                .replace('_', "")
                .parse()
                .map_err(|_| Diagnostic::new(start, "expected a whole number below 2^63"))?;
            leaf(cursor, Expression::Number(number))
        }
        Token::Text => leaf(cursor, Expression::Text(text[1..text.len() - 1].into())),
        _ if cursor.at("?") => leaf(cursor, Expression::Hole),
        _ => return Err(cursor.unexpected("a strategy or a number")),
    };
    Ok(Node { syntax, span: cursor.since(start) })
}

fn leaf(cursor: &mut Cursor, expression: Expression) -> Syntax {
    cursor.advance();
    Syntax::Leaf(expression)
}

fn at_keyword(cursor: &Cursor) -> bool {
    KEYWORDS.iter().any(|word| cursor.at(word)) || at_rule(cursor)
}

fn at_rule(cursor: &Cursor) -> bool {
    cursor.at("rule") && cursor.peek_at(1) == Token::Name && cursor.text_at(2) == ":"
}
