//! Values as DML spells them, and back.

use std::fmt::Write;

use ir::infer::Fact;
use ir::{Accepts, Builtin, Constant, Returns, ValueType, extent};
use mdh::Scalar;
use values::{Matrix, Value, memory};

use super::cells::{self, boolean, spelt, spelt_double, string};
use crate::library::text::trimmed;
use crate::library::{Entry, Outcome, foresight};

/// Of digits after the point, and of the width of a field.
const MOST_PLACES: usize = 1000;

pub(super) fn all() -> Vec<Entry> {
    let (scalar, number) = (("arg", Accepts::ScalarOrText), |value| Constant::number(Scalar::Si64(value)));
    let giving_text = |entry: Entry| entry.giving_scalar(ValueType::Text);
    let shaped = [("text", Accepts::Text), ("rows", Accepts::Scalar), ("cols", Accepts::Scalar)];
    vec![
        giving_text(Entry::pure("dml.text", &[scalar], Returns::Scalar, |x| Ok(string(&spelt(&x[0])))))
            .gives("A scalar as a string, such as `1.0` or `TRUE`"),
        Entry::pure("dml.asBoolean", &[scalar], Returns::Scalar, |x| match &x[0] {
            Value::Text(text) => Ok(boolean(text.eq_ignore_ascii_case("true"))),
            number => Ok(boolean(number.is_true())),
        })
        .giving_scalar(ValueType::Bool)
        .gives("Whether it is a number other than 0, or the string `TRUE`"),
        giving_text(Entry::pure("dml.toString", &[("arg", Accepts::Anything)], Returns::Scalar, |x| {
            let [rows, columns, decimals] = [1, 2, 3].map(|at| extent("rows, cols or decimal", x[at].scalar()));
            let (most, decimals) = ([rows?, columns?], decimals?.min(MOST_PLACES));
            let layout =
                Layout { most, decimals, lists_cells: x[4].is_true(), gap: x[5].text(), line_end: x[6].text() };
            Ok(string(&layout.text(&x[0])?))
        }))
        .optional("rows", Accepts::Scalar, number(100))
        .optional("cols", Accepts::Scalar, number(100))
        .optional("decimal", Accepts::Scalar, number(3))
        .optional("sparse", Accepts::Scalar, Constant::bool(false))
        .optional("sep", Accepts::Text, Constant::Text(" ".into()))
        .optional("linesep", Accepts::Text, Constant::Text("\n".into()))
        .taking_sparse()
        .gives("The first rows and columns of any value as a string"),
        giving_text(Entry::pure("dml.format", &[("format", Accepts::Text), scalar], Returns::Scalar, |x| {
            Ok(string(&formatted(x[0].text(), &x[1..])?))
        }))
        .with(Builtin::variadic)
        .gives("`format` with the scalars in the places of `%d`, `%f`, `%e`, `%s` and `%b`"),
        Entry::pure("dml.parseMatrix", &shaped, Returns::Matrix, parsed)
            .foreseeing(|x| {
                Some(Ok(Fact::matrix(ValueType::F64, [foresight::extent(x[1])?, foresight::extent(x[2])?])))
            })
            .gives("The numbers in a string, row by row. A single one fills the matrix"),
    ]
}

struct Layout<'a> {
    most: [usize; 2],
    decimals: usize,
    /// Whether each cell other than 0 has a line with its indices.
    lists_cells: bool,
    gap: &'a str,
    line_end: &'a str,
}

impl Layout<'_> {
    fn text(&self, value: &Value) -> Outcome<String> {
        Ok(match value {
            Value::Matrix(matrix) if self.lists_cells => {
                let is_shown = |([row, column], cell): &([usize; 2], Scalar)| {
                    *row < self.most[0] && *column < self.most[1] && cell.to_f64() != 0.0
                };
                let line = |([row, column], cell): ([usize; 2], Scalar)| {
                    self.line([(row + 1).to_string(), (column + 1).to_string(), self.fixed(cell.to_f64())])
                };
                matrix.stored_cells().filter(is_shown).map(line).collect()
            }
            Value::Matrix(matrix) => self.table(matrix.ty.shape, |row, column| match matrix.cell(row, column) {
                Value::Text(text) => (*text).into(),
                number => self.fixed(number.scalar().to_f64()),
            })?,
            Value::Frame(frame) => {
                let shown = &frame.columns[..frame.columns.len().min(self.most[1])];
                let first = shown.iter().map(|it| cells::of_column(&it.values.cut(0..frame.rows.min(self.most[0]))?));
                let first = first.collect::<Outcome<Vec<_>>>()?;
                let body = self.table([frame.rows, shown.len()], |row, column| match &first[column][row] {
                    None => "null".into(),
                    Some(number @ Value::Scalar(ty, _)) if ty.is_float() => {
                        trimmed(&self.fixed(number.scalar().to_f64())).into()
                    }
                    Some(other) => spelt(other),
                })?;
                let labels = self.line(shown.iter().map(|it| it.label.to_string()));
                let types = self.line(shown.iter().map(|it| cells::type_name(it.values.ty).into()));
                let (rows, columns, end) = (frame.rows, frame.columns.len(), self.line_end);
                format!("# FRAME: nrow = {rows}, ncol = {columns}{end}# {labels}# {types}{body}")
            }
            Value::List(list) => {
                let element = |value: &Value| match value {
                    Value::Matrix(_) => Ok(format!("\nMatrix:\n{}", self.text(value)?)),
                    Value::Frame(_) => Ok(format!("\nFrame:\n{}", self.text(value)?)),
                    _ => self.text(value),
                };
                format!("List containing:\n[{}]", list.values().map(element).collect::<Outcome<Vec<_>>>()?.join(", "))
            }
            Value::Tensor(..) => return Err("DML has no tensors".into()),
            scalar => spelt(scalar),
        })
    }

    fn table(&self, shape: [usize; 2], cell: impl Fn(usize, usize) -> String) -> Outcome<String> {
        let [rows, columns] = [0, 1].map(|axis| shape[axis].min(self.most[axis]));
        memory::admit(rows * columns, 32 + self.decimals + self.gap.len() + self.line_end.len())?;
        Ok((0..rows).map(|row| self.line((0..columns).map(|column| cell(row, column)))).collect())
    }

    fn line(&self, fields: impl IntoIterator<Item = String>) -> String {
        Vec::from_iter(fields).join(self.gap) + self.line_end
    }

    fn fixed(&self, x: f64) -> String {
        if x.is_finite() { format!("{:.*}", self.decimals, x + 0.0) } else { spelt_double(x) }
    }
}

fn formatted(format: &str, scalars: &[Value]) -> Outcome<String> {
    let (mut text, mut rest, mut scalars) = (String::new(), format, scalars.iter());
    while let Some((plain, marked)) = rest.split_once('%') {
        let end =
            marked.find(|it: char| it.is_ascii_alphabetic() || it == '%').ok_or("the format ends within a `%`")?;
        let (flags, letter) = (&marked[..end], &marked[end..=end]);
        let (width, decimals) =
            flags.trim_start_matches('-').split_once('.').unwrap_or((flags.trim_start_matches('-'), "6"));
        let count = |digits: &str| digits.parse().ok().filter(|&count| count <= MOST_PLACES);
        let unknown = || format!("the format `%{flags}{letter}` is not supported");
        let (places, decimals) =
            count(if width.is_empty() { "0" } else { width }).zip(count(decimals)).ok_or_else(unknown)?;
        let mut next = || scalars.next().ok_or("the format has more places than there are values");
        let field = match letter {
            "%" => "%".into(),
            "n" => "\n".into(),
            "d" | "s" => spelt(next()?),
            "b" => spelt(next()?).to_lowercase(),
            "f" => format!("{:.decimals$}", cells::number(&Some(next()?.clone()))?),
            "e" => {
                let plain = format!("{:.decimals$e}", cells::number(&Some(next()?.clone()))?);
                let signed =
                    |(digits, exponent): (&str, &str)| Some(format!("{digits}e{:+03}", exponent.parse::<i32>().ok()?));
                plain.split_once('e').and_then(signed).unwrap_or(plain)
            }
            _ => return Err(unknown().into()),
        };
        match (flags.starts_with('-'), width.starts_with('0'), field.strip_prefix('-')) {
            (true, ..) => write!(text, "{plain}{field:<places$}"),
            (_, true, Some(digits)) => write!(text, "{plain}-{digits:0>0$}", places.saturating_sub(1)),
            (_, true, None) => write!(text, "{plain}{field:0>places$}"),
            _ => write!(text, "{plain}{field:>places$}"),
        }?;
        rest = &marked[end + 1..];
    }
    Ok(text + rest)
}

fn parsed(x: &[Value]) -> Outcome<Value> {
    let shape @ [rows, columns] = [extent("rows", x[1].scalar())?, extent("cols", x[2].scalar())?];
    let numbers = x[0].text().split_whitespace().map(|word| cells::number(&Some(string(word))).map(Scalar::F64));
    let (numbers, count) = (numbers.collect::<Outcome<Vec<_>>>()?, rows.saturating_mul(columns));
    if numbers.len() != count && numbers.len() != 1 {
        return Err(format!("{} numbers cannot fill a {rows}x{columns} matrix", numbers.len()).into());
    }
    Ok(Matrix::collect(ValueType::F64, shape, numbers.into_iter().cycle().take(count))?.into())
}
