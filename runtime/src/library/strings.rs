//! Operations on the characters of strings, for scalars and for each cell of a matrix.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry::{Occupied, Vacant};
use ir::infer::Fact;
use ir::{Accepts, Constant, MatrixType, Returns, TextOp, Type, ValueType};
use values::word::{self, Word};
use values::{Array, Matrix, Strings, Value};

use super::{Entry, Outcome};

/// Past this, joining strings is refused. Doubling one in a loop would otherwise end in a signal.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// How many results of one operation on cells are kept. Columns of strings tend to repeat a few values.
const REMEMBERED: usize = 1 << 16;

pub(super) fn all() -> Vec<Entry> {
    vec![
        recasing("lower", str::to_lowercase).gives("The string, or each string, in lower case"),
        recasing("upper", str::to_uppercase).gives("The string, or each string, in upper case"),
    ]
}

fn recasing(name: &'static str, change: fn(&str) -> String) -> Entry {
    let check = move |ty: Type| match ty.as_matrix().element {
        ValueType::Text => Outcome::Ok(ty),
        _ => Err(format!("`{name}` needs strings, and was given numbers").into()),
    };
    Entry::pure(name, &[("arg", Accepts::ScalarOrMatrix)], Returns::Broadest, move |operands| {
        cellwise(operands, check(operands[0].ty())?, |cells| Ok(Value::Text(change(cells[0].text()).into())))
    })
    .foreseeing(move |x| match x[0].text() {
        Some(text) => Some(Ok(Fact::Constant(Constant::Text(change(text).into())))),
        None => Some(check(x[0].ty()?).map(Fact::typed)),
    })
}

pub fn apply_text(op: TextOp, mut operands: Vec<Value>, result: Type) -> Outcome<Value> {
    let has_numbers = operands.iter().any(|operand| operand.ty().as_matrix().element != ValueType::Text);
    if has_numbers && operands.iter().any(|operand| !operand.remarks().is_empty()) {
        return Err("these strings would be joined or compared with a number as text".into());
    }
    if let (TextOp::Join, Type::Scalar(_), [Value::Text(start), more]) = (op, result, &mut operands[..]) {
        let more = more.to_text();
        check_length(start.len() + more.len())?;
        start.append(&more)?;
        return Ok(operands.swap_remove(0));
    }
    cellwise(&operands, result, |cells| on_scalars(op, cells))
}

fn check_length(bytes: usize) -> Outcome<()> {
    if bytes > MAX_TEXT_BYTES { Err("this string would be longer than the limit of 1 GiB".into()) } else { Ok(()) }
}

/// Applies `body` to one or two scalars, or to the corresponding cells of matrices, with broadcasting.
fn cellwise(operands: &[Value], result: Type, body: impl Fn(&[Value]) -> Outcome<Value>) -> Outcome<Value> {
    let Type::Matrix(MatrixType { element, shape: shape @ [rows, columns], .. }) = result else {
        return body(operands);
    };
    operands.iter().try_for_each(Value::fetch)?;
    let mut array = Array::zeroed(element.storage(), shape.to_vec())?;
    let (mut known, mut cells, mut strings) =
        (HashMap::<[Word; 2], Word>::new(), operands.to_vec(), Strings::default());
    for at in 0..rows * columns {
        let cell_of =
            |matrix: &Matrix| matrix.get(at / columns % matrix.ty.shape[0], at % columns % matrix.ty.shape[1]);
        let key = [0, 1].map(|position| match operands.get(position) {
            Some(Value::Matrix(matrix)) => word::from_scalar(cell_of(matrix)),
            _ => 0,
        });
        if known.len() == REMEMBERED {
            known.clear();
        }
        let word = match known.entry(key) {
            Occupied(entry) => *entry.get(),
            Vacant(entry) => {
                for ((cell, operand), word) in cells.iter_mut().zip(operands).zip(key) {
                    if let Value::Matrix(matrix) = operand {
                        *cell = match matrix.ty.element {
                            ValueType::Text => Value::Text(matrix.storage.strings().get(word as u32).into()),
                            element => Value::Scalar(element, word),
                        };
                    }
                }
                let word = match body(&cells)? {
                    Value::Text(text) => strings.intern(&text)?.into(),
                    number => number.word(),
                };
                if strings.bytes() > MAX_TEXT_BYTES {
                    return Err("these strings would together be longer than the limit of 1 GiB".into());
                }
                *entry.insert(word)
            }
        };
        word::scatter(element.storage(), array.bytes_mut(), [(at, word)]);
    }
    array.dictionary = (element == ValueType::Text).then(|| strings.into());
    Ok(Matrix::dense(element, shape, array).into())
}

pub(super) fn on_scalars(op: TextOp, operands: &[Value]) -> Outcome<Value> {
    let parts: Vec<_> = operands.iter().map(Value::to_text).collect();
    match op {
        TextOp::Join => {
            check_length(parts.iter().map(|part| part.len()).sum())?;
            Ok(Value::Text(parts.concat().into()))
        }
        TextOp::Compare(op) => Ok(Value::integer(op.holds(&parts[0], &parts[1]).into())),
        TextOp::Parse(ty) => Ok(Value::parse(&parts[0], ty)?),
    }
}
