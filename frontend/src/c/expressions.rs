//! C's expressions, with its conversions.

use mdh::{Scalar, ScalarType};
use tree_sitter::Node;

use super::file::{Reader, parts};
use super::syntax::{Expr, Kind, Operation};
use crate::{Diagnostic, Parsed, Span};

const ARITHMETIC: [&str; 5] = ["+", "-", "*", "/", "%"];
const COMPARISONS: [&str; 6] = ["<", "<=", ">", ">=", "==", "!="];
const BITWISE: [(&str, &str); 5] =
    [("&", "bitAnd"), ("|", "bitOr"), ("^", "bitXor"), ("<<", "shiftLeft"), (">>", "shiftRight")];
/// Those of `math.h` that a kernel has under the same name.
const UNARY: [&str; 18] = [
    "sqrt", "cbrt", "exp", "expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh",
    "erf", "floor", "ceil", "round",
];
const OTHERS: [(&str, Operation, usize); 7] = [
    ("log", Operation::Call("ln"), 1),
    ("fabs", Operation::Call("abs"), 1),
    ("pow", Operation::Call("pow"), 2),
    ("atan2", Operation::Call("atan2"), 2),
    ("fmod", Operation::Infix("%"), 2),
    ("fmin", Operation::Extremum("min"), 2),
    ("fmax", Operation::Extremum("max"), 2),
];
const CONSTANTS: [(&str, Scalar); 9] = [
    ("M_PI", Scalar::F64(std::f64::consts::PI)),
    ("INFINITY", Scalar::F32(f32::INFINITY)),
    ("NAN", Scalar::F32(f32::NAN)),
    ("FLT_MAX", Scalar::F32(f32::MAX)),
    ("DBL_MAX", Scalar::F64(f64::MAX)),
    ("INT_MAX", Scalar::Si32(i32::MAX)),
    ("INT_MIN", Scalar::Si32(i32::MIN)),
    ("LONG_MAX", Scalar::Si64(i64::MAX)),
    ("LONG_MIN", Scalar::Si64(i64::MIN)),
];

pub fn number(value: Scalar, span: Span) -> Expr {
    Expr { kind: Kind::Number(value), ty: value.ty(), span }
}

/// The order of the types is that of C's ranks.
fn promoted(operands: &[&Expr]) -> ScalarType {
    operands.iter().map(|operand| operand.ty).fold(ScalarType::Si32, Ord::max)
}

pub fn binary(symbol: &str, left: Expr, right: Expr, span: Span) -> Parsed<Expr> {
    let among = |symbols: &[&'static str]| symbols.iter().copied().find(|own| *own == symbol);
    let common = promoted(&if matches!(symbol, "<<" | ">>") { vec![&left] } else { vec![&left, &right] });
    let (operation, ty) = match BITWISE.iter().find(|(own, _)| *own == symbol) {
        Some((_, name)) => (Operation::Call(name), common),
        None if let Some(own) = among(&ARITHMETIC) => (Operation::Infix(own), common),
        None if let Some(own) = among(&COMPARISONS) => (Operation::Infix(own), ScalarType::Si32),
        None if let Some(own) = among(&["&&", "||"]) => {
            return Ok(Expr::apply(Operation::Infix(own), vec![left, right], ScalarType::Si32, span));
        }
        None => return Err(Diagnostic::new(span, format!("the operator `{symbol}` is not supported"))),
    };
    Ok(Expr::apply(operation, vec![left.cast(common), right.cast(common)], ty, span))
}

impl Reader<'_> {
    pub fn expression(&mut self, node: Node) -> Parsed<Expr> {
        self.nested(node, |reader| reader.any_expression(node))
    }

    fn operand(&mut self, node: Node, field: &str) -> Parsed<Expr> {
        self.expression(self.field(node, field)?)
    }

    fn any_expression(&mut self, node: Node) -> Parsed<Expr> {
        let (span, symbol) = (self.span(node), node.child_by_field_name("operator").map_or("", |it| it.kind()));
        match node.kind() {
            "number_literal" => match literal(self.text(node)) {
                Some(value) => Ok(number(value, span)),
                None => self.refuse(node, "this is no integer, `float` or `double` that can be read"),
            },
            "identifier" if let Some(value) = self.named_constant(node) => value,
            "identifier" | "subscript_expression" => self.read(node),
            "pointer_expression" if symbol == "*" => self.read(node),
            "parenthesized_expression" if let [inner] = parts(node)[..] => self.expression(inner),
            "binary_expression" => binary(symbol, self.operand(node, "left")?, self.operand(node, "right")?, span),
            "unary_expression" => {
                let operand = self.operand(node, "argument")?;
                let ty = promoted(&[&operand]);
                Ok(match symbol {
                    "!" => Expr::apply(Operation::Prefix("!"), vec![operand], ScalarType::Si32, span),
                    "-" => Expr::apply(Operation::Prefix("-"), vec![operand.cast(ty)], ty, span),
                    "~" => Expr::apply(Operation::Call("bitNot"), vec![operand.cast(ty)], ty, span),
                    _ => operand.cast(ty),
                })
            }
            "conditional_expression" => {
                let [condition, then, otherwise] =
                    ["condition", "consequence", "alternative"].map(|it| self.operand(node, it));
                let (condition, then, otherwise) = (condition?, then?, otherwise?);
                let ty = promoted(&[&then, &otherwise]);
                Ok(Expr::apply(Operation::Select, vec![condition, then.cast(ty), otherwise.cast(ty)], ty, span))
            }
            "cast_expression" if self.field(node, "type")?.child_by_field_name("declarator").is_none() => {
                let ty = self.type_of(self.field(node, "type")?)?.scalar;
                Ok(self.operand(node, "value")?.cast(ty))
            }
            "call_expression" => self.call(node),
            _ => self.refuse(node, "a kernel computes only with numbers, cells of arrays, operators and `math.h`"),
        }
    }

    fn macro_value(&mut self, name: Node, arguments: Option<&[Node]>) -> Option<Parsed<Expr>> {
        let value_of = |reader: &mut Self, declaration: Node| {
            let value = reader.field(reader.field(declaration, "declarator")?, "value")?;
            // Its text would be pasted, and bind to its neighbours first.
            if matches!(value.kind(), "binary_expression" | "conditional_expression") {
                return reader.refuse(value, "put the value of this macro in parentheses");
            }
            reader.expression(value)
        };
        self.expanded(name, arguments, ["int x = ", ";"], value_of)
    }

    fn named_constant(&mut self, name: Node) -> Option<Parsed<Expr>> {
        self.macro_value(name, None).or_else(|| {
            let (text, span) = (self.text(name), self.span(name));
            self.visible.iter().all(|&own| self.variables[own].name.text != text).then_some(())?;
            let standard = || CONSTANTS.iter().find(|(own, _)| *own == text).map(|&(_, value)| number(value, span));
            self.constants.get(text).cloned().or_else(standard).map(|value| Ok(Expr { span, ..value }))
        })
    }

    fn read(&mut self, whole: Node) -> Parsed<Expr> {
        let (mut node, mut subscripts, span) = (whole, Vec::new(), self.span(whole));
        while matches!(node.kind(), "subscript_expression" | "pointer_expression") {
            let index = node.child_by_field_name("index");
            subscripts.insert(0, index.map_or(Ok(number(Scalar::Si32(0), span)), |index| self.expression(index))?);
            node = self.field(node, "argument")?;
        }
        if node.kind() != "identifier" {
            return self.refuse(node, "only an array's own name can be indexed, as in `A[i + 1]`");
        }
        let name = self.text(node);
        let Some(&id) = self.visible.iter().rfind(|&&own| self.variables[own].name.text == name) else {
            let mistake =
                Diagnostic::new(self.span(node), format!("`{name}` is no parameter, local variable or constant"));
            return Err(mistake.with_help(
                "a macro or a constant counts only if this file defines it, and a constant must be a single number",
            ));
        };
        let (given, wanted) = (subscripts.len(), self.variables[id].axes.len());
        if given != wanted {
            return self.refuse(whole, format!("`{name}` takes {wanted} subscripts, and has {given} here"));
        }
        Ok(Expr { kind: Kind::Read(id, subscripts), ty: self.variables[id].ty.scalar, span })
    }

    fn call(&mut self, node: Node) -> Parsed<Expr> {
        let (callee, arguments) = (self.field(node, "function")?, parts(self.field(node, "arguments")?));
        // The grammar cannot tell that `(real)(x)` is a cast.
        if let ("parenthesized_expression", [name], [value]) = (callee.kind(), &parts(callee)[..], &arguments[..]) {
            let ty = self.named_type(*name)?.scalar;
            return Ok(self.expression(*value)?.cast(ty));
        }
        if let Some(value) = self.macro_value(callee, Some(&arguments)) {
            return value;
        }
        let name = self.text(callee);
        if self.macros.contains_key(name) || self.helpers.iter().any(|helper| helper == name) {
            return self.refuse(
                callee,
                format!("`{name:.60}` is the file's own; only a macro with parameters can stand for a function"),
            );
        }
        let find = |name: &str| {
            let mut all = UNARY.into_iter().map(|own| (own, Operation::Call(own), 1)).chain(OTHERS);
            all.find(|(own, ..)| *own == name).map(|(_, operation, count)| (operation, count))
        };
        let ((operation, count), ty) = match name {
            "abs" => ((Operation::Call("abs"), 1), ScalarType::Si32),
            "labs" | "llabs" => ((Operation::Call("abs"), 1), ScalarType::Si64),
            _ if let Some(found) = find(name) => (found, ScalarType::F64),
            _ if let Some(found) = name.strip_suffix('f').and_then(find) => (found, ScalarType::F32),
            _ => {
                return self
                    .refuse(callee, format!("`{name:.60}` is not among the functions of `math.h` that a kernel has"));
            }
        };
        if arguments.len() != count {
            return self.refuse(node, format!("`{name}` takes {count} arguments, and is given {}", arguments.len()));
        }
        let operands = arguments.into_iter().map(|it| Ok(self.expression(it)?.cast(ty))).collect::<Parsed<_>>()?;
        Ok(Expr::apply(operation, operands, ty, self.span(node)))
    }
}

fn literal(text: &str) -> Option<Scalar> {
    let text = text.to_lowercase().replace('\'', "");
    // The grammar takes a sign for a part of the number.
    let (sign, text) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x', ..] => (16, &text[2..]),
        [b'0', b'b', ..] => (2, &text[2..]),
        _ if text.contains(['.', 'e']) => {
            let single = |digits: &str| Some(Scalar::F32(digits.parse::<f32>().ok()? * sign as f32));
            return text
                .strip_suffix('f')
                .map_or_else(|| Some(Scalar::F64(text.parse::<f64>().ok()? * sign as f64)), single);
        }
        [b'0', ..] => (8, text),
        _ => (10, text),
    };
    let (value, is_unsigned) =
        (u64::from_str_radix(digits.trim_end_matches(['u', 'l']), radix).ok()?, digits.contains('u'));
    let holds = |ty: &ScalarType| {
        i128::from(value) <= ty.highest().to_i128()
            && (ty.bytes() == 8 || !digits.contains('l'))
            && (ty.is_unsigned() == is_unsigned || radix != 10 && !is_unsigned)
    };
    let ty = [ScalarType::Si32, ScalarType::Ui32, ScalarType::Si64, ScalarType::Ui64].into_iter().find(holds)?;
    Some(Scalar::Si64((value as i64).wrapping_mul(sign)).cast(ty))
}
