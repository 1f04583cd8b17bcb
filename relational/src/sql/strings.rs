//! The functions of strings. Each takes its arguments, and its name for messages.

use ir::ColumnType::{self, Bool, Text};
use mdh::{BinaryOp, Comparison, UnaryOp};

use super::Typed;
use crate::{Datum, Expr, HostOp, TextOp};

/// The first `strings` operands are strings, and the others whole numbers.
pub fn apply(op: TextOp, operands: &[Expr], strings: usize, name: &str) -> Typed {
    let typed = |(at, operand): (usize, &Expr)| {
        if at < strings { operand.textual(name) } else { operand.numeric(name)?.converted(ColumnType::SI64) }
    };
    let operands = operands.iter().enumerate().map(typed).collect::<Result<Vec<_>, _>>()?;
    if let Some(Datum::Text(pattern)) = operands.get(1).filter(|_| op.has_regex()).and_then(Expr::as_literal) {
        crate::text::with_regex(pattern, |_| ())?;
    }
    let ty = match op {
        TextOp::Like { .. } | TextOp::EndsWith | TextOp::Search => Bool,
        TextOp::Length | TextOp::Position => ColumnType::SI64,
        _ => Text,
    };
    Ok(Expr::on_host(HostOp::Text(op), operands, ty))
}

pub fn like(operands: [Expr; 2], escape: Option<Expr>, ignores_case: bool) -> Typed {
    let escape = escape.map(|escape| match escape.as_literal() {
        Some(Datum::Text(text)) => text.parse().ok(),
        _ => None,
    });
    let escape = escape.map(|symbol| symbol.ok_or("ESCAPE takes one character in quotes")).transpose()?;
    let [text, pattern] = operands.map(|it| if ignores_case { apply(TextOp::Fold, &[it], 1, "LIKE") } else { Ok(it) });
    apply(TextOp::Like { escape }, &[text?, pattern?], 2, "LIKE")
}

/// As `||`, of any two values.
pub fn joined(first: &Expr, second: &Expr) -> Typed {
    apply(TextOp::Concat, &[first.converted(Text)?, second.converted(Text)?], 2, "`||`")
}

/// It skips missing values.
pub fn concat(parts: &[Expr], _: &str) -> Typed {
    let mut parts = parts.iter().map(|part| Ok(part.converted(Text)?.or_else(&Expr::string(""))));
    let first: Typed = parts.next().expect("it takes at least one");
    parts.try_fold(first?, |text, part| joined(&text, &part?))
}

/// The first is the separator. It skips missing values.
pub fn separated(parts: &[Expr], name: &str) -> Typed {
    let separator = parts[0].textual(name)?;
    let led = parts[1..].iter().map(|part| joined(&separator, part)).collect::<Result<Vec<_>, _>>()?;
    let start =
        Expr::arithmetic(BinaryOp::Add, &apply(TextOp::Length, &[separator], 1, name)?, &Expr::integer(1), name)?;
    apply(TextOp::Substring, &[concat(&led, name)?, start], 1, name)
}

pub fn pad(operands: &[Expr], at_start: bool, name: &str) -> Typed {
    let filler = operands.get(2).cloned().unwrap_or_else(|| Expr::string(" "));
    apply(TextOp::Pad { at_start }, &[operands[0].clone(), filler, operands[1].clone()], 2, name)
}

pub fn trim(operands: &[Expr], [start, end]: [bool; 2], name: &str) -> Typed {
    let symbols = operands.get(1).cloned().unwrap_or_else(|| Expr::string(" "));
    apply(TextOp::Trim { start, end }, &[operands[0].clone(), symbols], 2, name)
}

/// The first or the last so many characters. A negative count says how many are dropped from the other end.
pub fn end(operands: &[Expr], is_first: bool, name: &str) -> Typed {
    let (text, count, zero) = (&operands[0], &operands[1], Expr::integer(0));
    let rest = Expr::arithmetic(BinaryOp::Add, &apply(TextOp::Length, &operands[..1], 1, name)?, count, name)?;
    let both = Expr::unified(&[rest, count.clone()])?;
    let count = Expr::choice(&Expr::compare(Comparison::Lt, count, &zero)?, &both[0], &both[1]);
    let count = Expr::choice(&Expr::compare(Comparison::Lt, &count, &zero)?, &zero.converted(count.ty())?, &count);
    let start = if is_first { Expr::integer(1) } else { Expr::unary(UnaryOp::Neg, &count, name)? };
    apply(TextOp::Substring, &[text.clone(), start, count], 1, name)
}

pub fn position_is(op: Comparison, operands: &[Expr], name: &str) -> Typed {
    Expr::compare(op, &apply(TextOp::Position, operands, 2, name)?, &Expr::integer(1))
}

/// The pattern with its options, which follow the first `count` operands, and whether `g` is among them.
fn with_options(operands: &[Expr], count: usize, name: &str) -> Result<(Vec<Expr>, bool), String> {
    let mut own = operands[..count].to_vec();
    let options = match operands.get(count).map(Expr::as_literal) {
        None => "",
        Some(Some(Datum::Text(options))) if options.chars().all(|option| "gis".contains(option)) => options,
        _ => return Err(format!("the options of {name} are some of the letters 'gis', in quotes")),
    };
    let flags = String::from_iter("is".chars().filter(|&flag| options.contains(flag)));
    if !flags.is_empty() {
        own[1] = joined(&Expr::string(&format!("(?{flags})")), &own[1].textual(name)?)?;
    }
    Ok((own, options.contains('g')))
}

pub fn search(operands: &[Expr], name: &str) -> Typed {
    apply(TextOp::Search, &with_options(operands, 2, name)?.0, 2, name)
}

/// Whether the regular expression matches all of it.
pub fn is_similar(operands: &[Expr], name: &str) -> Typed {
    // On its own first, so that a stray parenthesis is refused.
    search(operands, name)?;
    let anchored = joined(&joined(&Expr::string("^(?:"), &operands[1])?, &Expr::string(")$"))?;
    search(&[&[operands[0].clone(), anchored], &operands[2..]].concat(), name)
}

pub fn capture(operands: &[Expr], name: &str) -> Typed {
    let operands =
        if let [text, pattern] = operands { &[text.clone(), pattern.clone(), Expr::integer(0)] } else { operands };
    apply(TextOp::Capture, &with_options(operands, 3, name)?.0, 2, name)
}

pub fn substitute(operands: &[Expr], name: &str) -> Typed {
    let (operands, is_global) = with_options(operands, 3, name)?;
    apply(TextOp::Substitute { is_global }, &operands, 3, name)
}
