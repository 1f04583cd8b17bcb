//! Parsing the parts of a kernel: its functions, its parameters and its stages.

use std::collections::HashSet;
use std::sync::Arc;

use super::counted;
use super::syntax::{
    Border, BufferView, CombineOperator, Extent, FunctionDefinition, IndexFunction, OperandView, StageDefinition,
    Values,
};
use crate::ast::Name;
use crate::{Cursor, Diagnostic, Parsed, Span, Token};

/// Of an index space, and of a buffer.
pub const MAX_DIMENSIONS: usize = 16;
/// Of parameters, functions, kernels, steps, a function's arguments or results, and a view's accesses.
pub const MAX_ITEMS: usize = 1024;
const MAX_CONSTANT_CELLS: usize = 1 << 16;

pub fn stage(cursor: &mut Cursor) -> Parsed<StageDefinition> {
    let mut outputs = output_view(cursor)?;
    compose(cursor)?;
    let (extents, scalar, combine) = homomorphism(cursor)?;
    compose(cursor)?;
    let (inputs, operands) = input_view(cursor, &extents)?;
    outputs.iter_mut().flat_map(|buffer| &mut buffer.accesses).for_each(|write| write.extents = extents.clone());
    Ok(StageDefinition { outputs, extents, scalar, combine, inputs, operands })
}

/// What follows `fn`.
pub fn function(cursor: &mut Cursor) -> Parsed<FunctionDefinition> {
    let name = cursor.name()?;
    cursor.expect(Token::OpenParen)?;
    let parameters = cursor.list(Token::CloseParen, Cursor::name)?;
    cursor.expect(Token::Assign)?;
    let mut bindings = Vec::new();
    while let Some(first) = cursor.attempt(|cursor| cursor.eat_word("let").then(|| assigned(cursor).ok())?) {
        bindings.push((first, cursor.expression()?));
        while cursor.eat(Token::Comma) {
            bindings.push((assigned(cursor)?, cursor.expression()?));
        }
        cursor.expect_word("in")?;
    }
    let results = cursor.expression_or_tuple()?;
    cursor.expect(Token::Semicolon)?;
    at_most(MAX_ITEMS, parameters.len().max(results.len()), "arguments or results", name.span)?;
    at_most(MAX_ITEMS, bindings.len(), "names after `let`", name.span)?;
    distinct(parameters.iter().filter(|name| name.text != "_"), "argument")?;
    Ok(FunctionDefinition { name, parameters, bindings, results })
}

/// `a =` or `(a, b) =`.
pub fn assigned(cursor: &mut Cursor) -> Parsed<Vec<Name>> {
    let names = names(cursor)?;
    cursor.expect(Token::Assign).map(|_| names)
}

/// `a` or `(a, b)`.
pub fn names(cursor: &mut Cursor) -> Parsed<Vec<Name>> {
    if cursor.eat(Token::OpenParen) { cursor.list(Token::CloseParen, Cursor::name) } else { Ok(vec![cursor.name()?]) }
}

pub fn parameters(cursor: &mut Cursor) -> Parsed<(Vec<Name>, Vec<Name>)> {
    let (mut types, mut names) = (Vec::new(), Vec::new());
    if cursor.eat(Token::Less) {
        while cursor.at(Token::Name) {
            names.push(cursor.name()?);
            if !cursor.eat(Token::Comma) {
                break;
            }
        }
        if cursor.eat(Token::Bar) {
            types = std::mem::replace(&mut names, cursor.list(Token::Greater, Cursor::name)?);
        } else if !cursor.eat(Token::Greater) {
            return Err(cursor.unexpected("`,`, `|` or `>`"));
        }
    }
    Ok((types, names))
}

fn compose(cursor: &mut Cursor) -> Parsed<()> {
    if cursor.eat(Token::Compose) || cursor.eat_word("o") { Ok(()) } else { Err(cursor.unexpected("`o`")) }
}

fn homomorphism(cursor: &mut Cursor) -> Parsed<(Arc<[Extent]>, Name, Vec<CombineOperator>)> {
    let start = cursor.expect_word("md_hom")?;
    cursor.expect(Token::Less)?;
    let extents = cursor.list(Token::Greater, |cursor| {
        let index = cursor.attempt(|cursor| cursor.name().ok().filter(|_| cursor.eat(Token::Colon)));
        Ok(Extent { index, length: cursor.arithmetic()? })
    })?;
    at_most(MAX_DIMENSIONS, extents.len(), "dimensions", cursor.since(start))?;
    cursor.expect(Token::OpenParen)?;
    let scalar = operation(cursor, &[Token::Star], "a scalar function: `*`, `id` or the name of a `fn`")?;
    cursor.expect(Token::Comma)?;
    let start = cursor.expect(Token::OpenParen)?;
    let combine = cursor.list(Token::CloseParen, combine_operator)?;
    if combine.len() != extents.len() {
        let (operators, dimensions) = (counted(combine.len(), "combine operator"), counted(extents.len(), "dimension"));
        return Err(Diagnostic::new(cursor.since(start), format!("{operators} for {dimensions}; each needs one")));
    }
    cursor.expect(Token::CloseParen)?;
    Ok((extents.into(), scalar, combine))
}

fn combine_operator(cursor: &mut Cursor) -> Parsed<CombineOperator> {
    const SYMBOLS: &[Token] = &[Token::Plus, Token::Star];
    if cursor.eat_doubled(Token::Plus) {
        return Ok(CombineOperator::Concat);
    }
    let name = operation(cursor, SYMBOLS, "a combine operator: `++`, `+`, `*`, `max`, `min`, `scan(…)` or a `fn`")?;
    if name.text != "scan" || !cursor.eat(Token::OpenParen) {
        return Ok(CombineOperator::Reduce(name));
    }
    let name = operation(cursor, SYMBOLS, "`+`, `*`, `max`, `min` or the name of a `fn`")?;
    cursor.expect(Token::CloseParen)?;
    Ok(CombineOperator::Scan(name))
}

fn operation(cursor: &mut Cursor, symbols: &[Token], expected: &str) -> Parsed<Name> {
    if cursor.at(Token::Name) || symbols.contains(&cursor.peek()) {
        Ok(Name { text: cursor.text().to_owned(), span: cursor.advance() })
    } else {
        Err(cursor.unexpected(expected))
    }
}

fn output_view(cursor: &mut Cursor) -> Parsed<Vec<BufferView>> {
    let start = cursor.expect_word("out_view")?;
    cursor.expect(Token::OpenParen)?;
    let outputs = cursor.list(Token::CloseParen, |cursor| {
        if cursor.at(Token::OpenParen) {
            return Err(cursor
                .unexpected("a buffer's name")
                .with_help("each value goes to a buffer of its own, or to `_`"));
        }
        let mut buffer = declaration(cursor)?;
        if let Some(values) = &buffer.values {
            return Err(Diagnostic::new(values.span, "only an input can be a constant"));
        }
        if buffer.border.is_some() {
            return Err(Diagnostic::new(buffer.name.span, "a border belongs in `inp_view`, where the buffer is read"));
        }
        if !buffer.is_dropped() || cursor.at(Token::Colon) {
            cursor.expect(Token::Colon)?;
            let (access, is_index) = index_function(cursor, &Arc::default())?;
            if is_index {
                return Err(Diagnostic::new(access.span, "`index(…)` belongs in `inp_view`"));
            }
            buffer.accesses.push(access);
        }
        Ok(buffer)
    })?;
    at_most(MAX_ITEMS, outputs.len(), "outputs", start)?;
    if outputs.iter().all(BufferView::is_dropped) {
        return Err(Diagnostic::new(cursor.since(start), "this view writes no buffer"));
    }
    Ok(outputs)
}

fn input_view(cursor: &mut Cursor, extents: &Arc<[Extent]>) -> Parsed<(Vec<BufferView>, Vec<OperandView>)> {
    let start = cursor.expect_word("inp_view")?;
    cursor.expect(Token::OpenParen)?;
    let mut inputs: Vec<BufferView> = Vec::new();
    let operands = cursor.list(Token::CloseParen, |cursor| {
        let declared = (!cursor.at(Token::OpenParen)).then(|| declaration(cursor)).transpose()?;
        if declared.is_some() {
            cursor.expect(Token::Colon)?;
        }
        let (function, is_index) = index_function(cursor, extents)?;
        if is_index {
            if declared.is_some_and(|own| own.ty.is_some() || own.shape.is_some() || own.values.is_some()) {
                return Err(Diagnostic::new(function.span, "`index(…)` reads no buffer, and is always an si64"));
            }
            return Ok(OperandView::Index(function));
        }
        inputs.extend(declared);
        let Some(buffer) = inputs.last_mut() else {
            return Err(Diagnostic::new(function.span, "this access names no buffer; put `NAME:` before it"));
        };
        buffer.accesses.push(function);
        let access = buffer.accesses.len() - 1;
        Ok(OperandView::Read { input: inputs.len() - 1, access })
    })?;
    at_most(MAX_ITEMS, operands.len(), "accesses", start)?;
    Ok((inputs, operands))
}

/// `NAME<type>[shape] = [values] border`, in which only the name is needed.
pub fn declaration(cursor: &mut Cursor) -> Parsed<BufferView> {
    let name = cursor.name()?;
    let ty = cursor.eat(Token::Less).then(|| cursor.name()).transpose()?;
    let closed_by_assign = ty.is_some() && cursor.eat(Token::GreaterEqual);
    if ty.is_some() && !closed_by_assign {
        cursor.expect(Token::Greater)?;
    }
    let has_shape = !closed_by_assign && cursor.eat(Token::OpenBracket);
    let shape = has_shape.then(|| cursor.list(Token::CloseBracket, Cursor::expression)).transpose()?;
    let values = (closed_by_assign || cursor.eat(Token::Assign)).then(|| values(cursor)).transpose()?;
    Ok(BufferView { name, ty, shape, values, border: border(cursor)?, accesses: Vec::new() })
}

fn border(cursor: &mut Cursor) -> Parsed<Option<Border>> {
    if cursor.eat_word("fill") {
        return Ok(Some(Border::Fill(cursor.parenthesized()?)));
    }
    let plain = [("clamp", Border::Clamp), ("mirror", Border::Mirror), ("wrap", Border::Wrap)];
    match plain.into_iter().find(|(word, _)| cursor.eat_word(word)) {
        None if cursor.at(Token::Name) => {
            Err(cursor.unexpected("`:`, or a border: `fill(VALUE)`, `clamp`, `mirror` or `wrap`"))
        }
        found => Ok(found.map(|(_, border)| border)),
    }
}

fn values(cursor: &mut Cursor) -> Parsed<Values> {
    let start = cursor.span();
    if !cursor.eat(Token::OpenBracket) {
        return Ok(Values { shape: Vec::new(), cells: vec![cursor.expression()?], span: cursor.since(start) });
    }
    let mut count = 0;
    let rows = cursor.list(Token::CloseBracket, |cursor| {
        let row = cursor.nested(values)?;
        count += row.cells.len();
        at_most(MAX_CONSTANT_CELLS, count, "values in a constant", start)?;
        Ok(row)
    })?;
    let span = cursor.since(start);
    let first = rows.first().ok_or_else(|| Diagnostic::new(span, "this list is empty"))?;
    if let Some(odd) = rows.iter().find(|row| row.shape != first.shape) {
        return Err(Diagnostic::new(odd.span, "this does not have the shape of the first item of its list"));
    }
    let shape = [&[rows.len() as i64], first.shape.as_slice()].concat();
    Ok(Values { shape, cells: rows.into_iter().flat_map(|row| row.cells).collect(), span })
}

/// Also says whether it is `… -> index(…)`.
fn index_function(cursor: &mut Cursor, extents: &Arc<[Extent]>) -> Parsed<(IndexFunction, bool)> {
    let start = cursor.expect(Token::OpenParen)?;
    let indices = cursor.list(Token::CloseParen, Cursor::name)?;
    cursor.expect(Token::Arrow)?;
    let is_index = cursor.eat_word("index");
    let positions = if is_index {
        vec![cursor.parenthesized()?]
    } else {
        cursor.expect(Token::OpenParen)?;
        cursor.list(Token::CloseParen, Cursor::expression)?
    };
    let span = cursor.since(start);
    at_most(MAX_DIMENSIONS, positions.len(), "axes", span)?;
    Ok((IndexFunction { indices, positions, extents: extents.clone(), span }, is_index))
}

pub fn distinct<'a>(names: impl IntoIterator<Item = &'a Name>, kind: &str) -> Parsed<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => Err(Diagnostic::new(name.span, format!("another {kind} is already called `{}`", name.text))),
        None => Ok(()),
    }
}

pub fn at_most(limit: usize, count: usize, what: &str, span: Span) -> Parsed<()> {
    if count > limit { Err(Diagnostic::new(span, format!("there may be at most {limit} {what}"))) } else { Ok(()) }
}
