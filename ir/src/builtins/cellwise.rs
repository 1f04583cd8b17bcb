//! Operations on a scalar, or on each cell of a matrix.

use std::sync::LazyLock;

use mdh::operation::{self, Domain, Operands};
use mdh::{BinaryOp, Comparison, ScalarType, UnaryOp};

use crate::Accepts::{Matrix, ScalarOrMatrix, ScalarOrText};
use crate::builtin::Returns;
use crate::cell::{Cell, CellBuilder};
use crate::{Builtin, Definition, Term, TextOp, Type, ValueType};

const ONE: [(&str, crate::Accepts); 1] = [("arg", ScalarOrMatrix)];
const PAIR: [(&str, crate::Accepts); 2] = [("lhs", ScalarOrMatrix), ("rhs", ScalarOrMatrix)];
const COMPARISONS: [(&str, &str, &str, Comparison); 6] = [
    ("==", "outerEq", "is equal to", Comparison::Eq),
    ("!=", "outerNeq", "is not equal to", Comparison::Ne),
    ("<", "outerLt", "is less than", Comparison::Lt),
    ("<=", "outerLe", "is at most", Comparison::Le),
    (">", "outerGt", "is greater than", Comparison::Gt),
    (">=", "outerGe", "is at least", Comparison::Ge),
];

/// Its operand, which must be finite. No script can call it: see [`crate::Block::may_speculate`].
pub static FINITE: LazyLock<Builtin> = LazyLock::new(|| {
    unary("finite", |f, x| {
        let zero_or_nan = f.subtract(x, x);
        f.refuse(zero_or_nan, Comparison::Ne, 0, "a regrouped result is not finite");
        x
    })
});

pub(super) fn all() -> Vec<Builtin> {
    let mut table = unary_operations();
    table.extend(binary_operations().into_iter().map(|(builtin, _)| builtin));
    table.extend(binary_operations().into_iter().filter_map(|(builtin, name)| Some(outer(name?, builtin))));
    table.extend([
        outer("outerXor", exclusive_or()),
        conditional().labelled("select").gives("`then` where `condition` is not 0, else `else`"),
        guard("[divisor]", |ty| !ty.is_float() && ty != ValueType::Text),
        guard("[argument]", |ty| ty != ValueType::Text),
        guard("[digits]", |ty| ty == ValueType::Text),
        replace(),
    ]);
    table
        .extend(ScalarType::ALL.map(ValueType::Number).into_iter().chain([ValueType::Bool, ValueType::Text]).map(cast));
    table
}

fn unary_operations() -> Vec<Builtin> {
    let total = |name, op| unary(name, move |f, x| f.unary(op, x));
    let mut table = vec![
        total("unary -", UnaryOp::Neg).labelled("negate").gives("The negation"),
        total("minus", UnaryOp::Neg).gives("The negation"),
        unary("unary !", |f, x| {
            let zero = f.constant(x.ty, 0);
            f.compare(Comparison::Eq, x, zero)
        })
        .labelled("not")
        .gives("1 where it is 0, else 0"),
        unary("isNan", |f, x| f.compare(Comparison::Ne, x, x)).gives("1 for NaN, else 0"),
        unary("sign", |f, x| {
            let (positive, negative) = (f.test(Comparison::Gt, x, 0), f.test(Comparison::Lt, x, 0));
            let (one, minus_one) = (f.constant(x.ty, 1), f.constant(x.ty, -1));
            let magnitude = f.unary(UnaryOp::Abs, x);
            let not_positive = f.select(negative, minus_one, magnitude);
            f.select(positive, one, not_positive)
        })
        .gives("1, 0 or -1; NaN for NaN"),
    ];
    table.extend(UnaryOp::functions().map(|op| function(op.definition(), &ONE, move |f, x| f.unary(op, x[0]))));
    table
}

/// Each with the name of its outer product.
fn binary_operations() -> Vec<(Builtin, Option<&'static str>)> {
    let plain = |name, op| binary(name, move |f, a, b| f.binary(op, a, b));
    let remainder = |name| dividing(name, BinaryOp::Rem).labelled("mod").gives("The remainder, with the sign of `lhs`");
    let concat = Builtin::homs("concat", &PAIR, Returns::Broadest, |graph, terms| graph.text(TextOp::Join, terms));
    let logarithm = binary("log", |f, x, base| {
        let ty = x.ty.promote(base.ty).floating();
        let [x, base] = [x, base].map(|operand| f.cast(operand, ty)).map(|operand| f.unary(UnaryOp::Ln, operand));
        f.divide(x, base)
    });
    let mut table = vec![
        (
            also_on_text("+", TextOp::Join, CellBuilder::add).labelled("add").gives("The sum, or the joined strings"),
            Some("outerAdd"),
        ),
        (plain("-", BinaryOp::Sub).labelled("subtract").gives("The difference"), Some("outerSub")),
        (plain("*", BinaryOp::Mul).labelled("multiply").gives("The product"), Some("outerMul")),
        (
            dividing("/", BinaryOp::Div).labelled("divide").gives("The quotient, truncated for integers"),
            Some("outerDiv"),
        ),
        (remainder("%"), None),
        (remainder("mod"), Some("outerMod")),
        (power("^"), None),
        (power("pow"), Some("outerPow")),
        (logarithm.gives("The logarithm of `lhs` to the base `rhs`"), Some("outerLog")),
        (logical("&&", BinaryOp::And).labelled("and").gives("1 if neither is 0, else 0"), Some("outerAnd")),
        (logical("||", BinaryOp::Or).labelled("or").gives("0 if both are 0, else 1"), Some("outerOr")),
        (concat.taking_text().gives("Both as strings, joined"), Some("outerConcat")),
    ];
    table.extend(BinaryOp::functions().map(|op| {
        let outer = [(BinaryOp::Min, "outerMin"), (BinaryOp::Max, "outerMax")].into_iter().find(|(own, _)| *own == op);
        (function(op.definition(), &PAIR, move |f, x| f.binary(op, x[0], x[1])), outer.map(|(_, name)| name))
    }));
    table.extend(COMPARISONS.map(|(name, outer, holds, op)| {
        let builtin = also_on_text(name, TextOp::Compare(op), move |f, a, b| f.compare(op, a, b));
        (builtin.labelled("compare").gives(format!("1 if `lhs` {holds} `rhs`, else 0")), Some(outer))
    }));
    table
}

/// Broadcasting does the work: this only insists on a column and a row.
fn outer(name: &'static str, cellwise: Builtin) -> Builtin {
    let Definition::Homs(rule) = cellwise.definition else { unreachable!("this table holds only md_homs") };
    let parameters = [("lhs", Matrix), ("rhs", Matrix)];
    let mut builtin = Builtin::several_homs(name, &parameters, &[Returns::Matrix], move |graph, x| {
        if x[0].shape()[1] != 1 || x[1].shape()[0] != 1 {
            let (lhs, rhs) = (x[0].dimensions(), x[1].dimensions());
            return Err(format!("`{name}` needs a column and a row, but was given a {lhs} and a {rhs} matrix"));
        }
        rule(graph, x)
    });
    builtin.takes_text = cellwise.takes_text;
    builtin.gives(format!("{}, for each cell of the column `lhs` with each of the row `rhs`", cellwise.summary))
}

pub(super) fn unary(name: &str, body: impl Fn(&mut CellBuilder, Cell) -> Cell + Send + Sync + 'static) -> Builtin {
    Builtin::homs(name, &ONE, Returns::Broadest, move |graph, terms| graph.cellwise(terms, |f, x| body(f, x[0])))
}

fn binary(name: &str, body: impl Fn(&mut CellBuilder, Cell, Cell) -> Cell + Send + Sync + 'static) -> Builtin {
    Builtin::homs(name, &PAIR, Returns::Broadest, move |graph, terms| graph.cellwise(terms, |f, x| body(f, x[0], x[1])))
}

fn has_text(terms: &[Term]) -> bool {
    terms.iter().any(|term| term.element() == ValueType::Text)
}

fn also_on_text(
    name: &str,
    op: TextOp,
    body: impl Fn(&mut CellBuilder, Cell, Cell) -> Cell + Send + Sync + 'static,
) -> Builtin {
    Builtin::homs(name, &PAIR, Returns::Broadest, move |graph, terms| {
        if has_text(terms) { graph.text(op, terms) } else { graph.cellwise(terms, |f, x| body(f, x[0], x[1])) }
    })
    .taking_text()
}

/// A function of the table of scalar operations.
fn function(
    definition: &'static operation::Definition,
    parameters: &[(&'static str, crate::Accepts)],
    body: impl Fn(&mut CellBuilder, &[Cell]) -> Cell + Send + Sync + 'static,
) -> Builtin {
    Builtin::homs(definition.name, parameters, Returns::Broadest, move |graph, terms| {
        let ty = promoted(terms);
        if ty.is_float() && definition.operands == Operands::Integers {
            return Err(definition.refusal_of(ty.storage()));
        }
        graph.cellwise(terms, |f, x| match definition.domain {
            _ if definition.operands == Operands::Fractions && !ty.is_float() => x[0],
            None => body(f, x),
            Some((Domain::From(least), message)) => {
                let x = if least < 0 { f.cast(x[0], ty.floating()) } else { x[0] };
                f.refuse(x, Comparison::Lt, least, message);
                body(f, &[x])
            }
            Some((Domain::WithinOne, message)) => {
                let x = f.cast(x[0], ty.floating());
                let magnitude = f.unary(UnaryOp::Abs, x);
                f.refuse(magnitude, Comparison::Gt, 1, message);
                body(f, &[x])
            }
        })
    })
    .gives(definition.summary.unwrap_or_default())
}

fn dividing(name: &str, op: BinaryOp) -> Builtin {
    binary(name, move |f, a, b| {
        let result = f.binary(op, a, b);
        if !result.ty.is_float() {
            f.refuse(b, Comparison::Eq, 0, "integer division by zero");
        }
        result
    })
}

/// A known exponent of 2 is the one scalar that is written into a kernel: a square is a single multiplication.
fn power(name: &str) -> Builtin {
    Builtin::homs(name, &PAIR, Returns::Broadest, |graph, terms| {
        let exponent = terms[1];
        if graph.known(exponent).is_some_and(|value| value.to_f64() == 2.0) && exponent == exponent.as_scalar() {
            return graph.cellwise(&terms[..1], |f, x| {
                let two = f.constant(exponent.element(), 2);
                f.binary(BinaryOp::Pow, x[0], two)
            });
        }
        let may_be_negative = graph.known(exponent).is_none_or(|value| value.to_f64() < 0.0);
        graph.cellwise(terms, |f, x| {
            let result = f.binary(BinaryOp::Pow, x[0], x[1]);
            if may_be_negative && !result.ty.is_float() {
                let (magnitude, is_negative) = (f.unary(UnaryOp::Abs, x[0]), f.test(Comparison::Lt, x[1], 0));
                let is_no_unit = f.test(Comparison::Ne, magnitude, 1);
                let is_fraction = f.binary(BinaryOp::And, is_negative, is_no_unit);
                f.refuse(
                    is_fraction,
                    Comparison::Ne,
                    0,
                    "an integer to a negative power is no integer; make the base a float, as in 10.0^-3",
                );
            }
            result
        })
    })
    .labelled("pow")
    .gives("`lhs` to the power `rhs`")
}

fn logical(name: &str, op: BinaryOp) -> Builtin {
    binary(name, move |f, a, b| {
        let [a, b] = [a, b].map(|x| truth(f, x));
        f.binary(op, a, b)
    })
}

fn exclusive_or() -> Builtin {
    binary("xor", |f, a, b| {
        let [a, b] = [a, b].map(|x| truth(f, x));
        let (either, both) = (f.binary(BinaryOp::Or, a, b), f.binary(BinaryOp::And, a, b));
        f.compare(Comparison::Ne, either, both)
    })
    .gives("1 if exactly one is 0, else 0")
}

/// A float holds as a condition does, and gives an `si64`.
fn truth(f: &mut CellBuilder, x: Cell) -> Cell {
    if !x.ty.is_float() {
        return x;
    }
    let holds = f.test(Comparison::Ne, x, 0);
    f.cast(holds, ValueType::SI64)
}

fn replace() -> Builtin {
    let parameters = [("arg", Matrix), ("pattern", ScalarOrText), ("replacement", ScalarOrText)];
    Builtin::homs("replace", &parameters, Returns::Matrix, |graph, terms| {
        let ty = common_element("replace", terms)?;
        // The literal 0.1 must find the 0.1 of an `f32` matrix.
        let ty = if terms[0].element().is_float() { terms[0].element() } else { ty };
        graph.cellwise(terms, |f, x| {
            let [x, pattern, replacement] = [x[0], x[1], x[2]].map(|cell| f.cast(cell, ty));
            let mut matches = f.compare(Comparison::Eq, x, pattern);
            if ty.is_float() {
                let [is_nan, seeks_nan] = [x, pattern].map(|cell| f.compare(Comparison::Ne, cell, cell));
                matches = f.select(seeks_nan, is_nan, matches);
            }
            f.select(matches, replacement, x)
        })
    })
    .taking_text()
    .gives("`arg` with `replacement` for each cell that equals `pattern`, which may be NaN")
}

/// The type that holds the cells of all, which must not mix strings with numbers.
pub(super) fn common_element(name: &str, terms: &[Term]) -> Result<ValueType, String> {
    if has_text(terms) && terms.iter().any(|term| term.element() != ValueType::Text) {
        return Err(format!("`{name}` cannot mix strings and numbers: cast one of them, as with `as.str`"));
    }
    Ok(promoted(terms))
}

pub(super) fn promoted(terms: &[Term]) -> ValueType {
    terms.iter().map(|term| term.element()).fold(ValueType::Bool, ValueType::promote)
}

fn conditional() -> Builtin {
    let parameters = ["condition", "then", "else"].map(|name| (name, ScalarOrMatrix));
    Builtin::homs("?:", &parameters, Returns::Broadest, |graph, terms| {
        if has_text(&terms[..1]) || has_text(&terms[1..2]) != has_text(&terms[2..]) {
            return Err("`?:` needs numbers as its condition, and chooses between numbers or between strings".into());
        }
        let result = graph.cellwise(terms, |f, x| f.select(x[0], x[1], x[2]))?;
        if !result.ty.is_tensor() && result.shape() != terms[0].shape() {
            let (condition, values) = (terms[0].dimensions(), result.dimensions());
            return Err(format!("a {condition} condition cannot choose between {values} values"));
        }
        Ok(result)
    })
    .taking_text()
}

/// Keeps an operation in an arm of `?:` from failing where that is not chosen, if cells of this type `can_fail` it.
fn guard(name: &str, can_fail: fn(ValueType) -> bool) -> Builtin {
    let parameters = ["arg", "condition", "harmless"].map(|name| (name, ScalarOrMatrix));
    Builtin::homs(name, &parameters, Returns::Broadest, move |graph, x| match x[0].element() {
        ty if can_fail(ty) => graph.cellwise(x, |f, x| {
            let harmless = f.cast(x[2], ty);
            f.select(x[1], x[0], harmless)
        }),
        _ if matches!(x[1].ty, Type::Matrix(_)) => Ok(Term { ty: Type::Matrix(x[0].ty.as_matrix()), ..x[0] }),
        _ => Ok(x[0]),
    })
    .taking_text()
    .labelled("guard")
    .gives("`arg`, with `harmless` where `condition` is 0 if it could make its operation fail")
}

/// The cast to a user's value type.
pub fn cast_to(name: &str, format: &'static crate::CellFormat) -> Builtin {
    let parameters = [("arg", crate::Accepts::Array)];
    Builtin::homs(&format!("as.{name}"), &parameters, Returns::Broadest, move |graph, terms| {
        graph.rounded_to(format, terms[0])
    })
}

fn cast(to: ValueType) -> Builtin {
    Builtin::homs(&format!("as.{to}"), &ONE, Returns::Broadest, move |graph, terms| match (terms[0].element(), to) {
        (from, to) if from == to => Ok(terms[0]),
        (_, ValueType::Text) => graph.text(TextOp::Join, terms),
        (ValueType::Text, _) => graph.text(TextOp::Parse(to), terms),
        _ => graph.cellwise(terms, |f, x| f.cast(x[0], to)),
    })
    .taking_text()
    .gives(format!("The same values as `{to}`"))
}
