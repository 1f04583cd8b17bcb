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
    cursor.expect("(")?;
    let parameters = cursor.list(")", Cursor::name)?;
    cursor.expect("=")?;
    let mut bindings = Vec::new();
    while let Some(first) = cursor.attempt(|cursor| cursor.eat("let").then(|| assigned(cursor).ok())?) {
        bindings.push((first, cursor.expression()?));
        while cursor.eat(",") {
            bindings.push((assigned(cursor)?, cursor.expression()?));
        }
        cursor.expect("in")?;
    }
    let results = cursor.expression_or_tuple()?;
    cursor.expect(";")?;
    at_most(MAX_ITEMS, parameters.len().max(results.len()), "arguments or results", name.span)?;
    at_most(MAX_ITEMS, bindings.len(), "names after `let`", name.span)?;
    distinct(parameters.iter().filter(|name| name.text != "_"), "argument")?;
    Ok(FunctionDefinition { name, parameters, bindings, results })
}

/// `a =` or `(a, b) =`.
pub fn assigned(cursor: &mut Cursor) -> Parsed<Vec<Name>> {
    let names = names(cursor)?;
    cursor.expect("=").map(|_| names)
}

/// `a` or `(a, b)`.
pub fn names(cursor: &mut Cursor) -> Parsed<Vec<Name>> {
    if cursor.eat("(") { cursor.list(")", Cursor::name) } else { Ok(vec![cursor.name()?]) }
}

pub fn parameters(cursor: &mut Cursor) -> Parsed<(Vec<Name>, Vec<Name>)> {
    let (mut types, mut names) = (Vec::new(), Vec::new());
    if cursor.eat("<") {
        while cursor.peek() == Token::Name {
            names.push(cursor.name()?);
            if !cursor.eat(",") {
                break;
            }
        }
        if cursor.eat("|") {
            types = std::mem::replace(&mut names, cursor.list(">", Cursor::name)?);
        } else if !cursor.eat(">") {
            return Err(cursor.unexpected("`,`, `|` or `>`"));
        }
    }
    Ok((types, names))
}

fn compose(cursor: &mut Cursor) -> Parsed<()> {
    if cursor.eat("∘") || cursor.eat("o") { Ok(()) } else { Err(cursor.unexpected("`o`")) }
}

fn homomorphism(cursor: &mut Cursor) -> Parsed<(Arc<[Extent]>, Name, Vec<CombineOperator>)> {
    let start = cursor.expect("md_hom")?;
    cursor.expect("<")?;
    let extents = cursor.list(">", |cursor| Ok(Extent { index: cursor.label(":"), length: cursor.arithmetic()? }))?;
    at_most(MAX_DIMENSIONS, extents.len(), "dimensions", cursor.since(start))?;
    cursor.expect("(")?;
    let scalar = operation(cursor, &["*"], "a scalar function: `*`, `id` or the name of a `fn`")?;
    cursor.expect(",")?;
    let start = cursor.expect("(")?;
    let combine = cursor.list(")", combine_operator)?;
    if combine.len() != extents.len() {
        let (operators, dimensions) = (counted(combine.len(), "combine operator"), counted(extents.len(), "dimension"));
        return Err(Diagnostic::new(cursor.since(start), format!("{operators} for {dimensions}; each needs one")));
    }
    cursor.expect(")")?;
    Ok((extents.into(), scalar, combine))
}

fn combine_operator(cursor: &mut Cursor) -> Parsed<CombineOperator> {
    const SYMBOLS: &[&str] = &["+", "*"];
    if cursor.eat_doubled("+") {
        return Ok(CombineOperator::Concat);
    }
    let name = operation(cursor, SYMBOLS, "a combine operator: `++`, `+`, `*`, `max`, `min`, `scan(…)` or a `fn`")?;
    if name.text != "scan" || !cursor.eat("(") {
        return Ok(CombineOperator::Reduce(name));
    }
    let name = operation(cursor, SYMBOLS, "`+`, `*`, `max`, `min` or the name of a `fn`")?;
    cursor.expect(")")?;
    Ok(CombineOperator::Scan(name))
}

fn operation(cursor: &mut Cursor, symbols: &[&str], expected: &str) -> Parsed<Name> {
    if cursor.peek() == Token::Name || symbols.contains(&cursor.text()) {
        Ok(Name { text: cursor.text().to_owned(), span: cursor.advance() })
    } else {
        Err(cursor.unexpected(expected))
    }
}

fn output_view(cursor: &mut Cursor) -> Parsed<Vec<BufferView>> {
    let start = cursor.expect("out_view")?;
    cursor.expect("(")?;
    let outputs = cursor.list(")", |cursor| {
        if cursor.at("(") {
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
        if !buffer.is_dropped() || cursor.at(":") {
            cursor.expect(":")?;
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
    let start = cursor.expect("inp_view")?;
    cursor.expect("(")?;
    let mut inputs: Vec<BufferView> = Vec::new();
    let operands = cursor.list(")", |cursor| {
        let declared = (!cursor.at("(")).then(|| declaration(cursor)).transpose()?;
        if declared.is_some() {
            cursor.expect(":")?;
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
    let ty = cursor.eat("<").then(|| cursor.name()).transpose()?;
    let closed_by_assign = ty.is_some() && cursor.eat(">=");
    if ty.is_some() && !closed_by_assign {
        cursor.expect(">")?;
    }
    let has_shape = !closed_by_assign && cursor.eat("[");
    let shape = has_shape.then(|| cursor.list("]", Cursor::expression)).transpose()?;
    let values = (closed_by_assign || cursor.eat("=")).then(|| values(cursor)).transpose()?;
    Ok(BufferView { name, ty, shape, values, border: border(cursor)?, accesses: Vec::new() })
}

fn border(cursor: &mut Cursor) -> Parsed<Option<Border>> {
    if cursor.eat("fill") {
        return Ok(Some(Border::Fill(cursor.parenthesized()?)));
    }
    let plain = [("clamp", Border::Clamp), ("mirror", Border::Mirror), ("wrap", Border::Wrap)];
    match plain.into_iter().find(|(word, _)| cursor.eat(word)) {
        None if cursor.peek() == Token::Name => {
            Err(cursor.unexpected("`:`, or a border: `fill(VALUE)`, `clamp`, `mirror` or `wrap`"))
        }
        found => Ok(found.map(|(_, border)| border)),
    }
}

fn values(cursor: &mut Cursor) -> Parsed<Values> {
    let start = cursor.span();
    if !cursor.eat("[") {
        return Ok(Values { shape: Vec::new(), cells: vec![cursor.expression()?], span: cursor.since(start) });
    }
    let mut count = 0;
    let rows = cursor.list("]", |cursor| {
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
    let start = cursor.expect("(")?;
    let indices = cursor.list(")", Cursor::name)?;
    cursor.expect("->")?;
    let is_index = cursor.eat("index");
    let positions = if is_index {
        vec![cursor.parenthesized()?]
    } else {
        cursor.expect("(")?;
        cursor.list(")", Cursor::expression)?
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
