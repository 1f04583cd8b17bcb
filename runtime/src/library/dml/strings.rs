//! The methods of Java's strings, on matrices of them.

use ir::{Accepts, Returns, ValueType, extent};
use values::{Frame, Matrix, Value};

use super::cells::{self, spelt, string};
use crate::library::frames::{giving_frame, to_frame};
use crate::library::{Entry, Outcome};

const ARG: (&str, Accepts) = ("arg", Accepts::Matrix);

pub(super) fn all() -> Vec<Entry> {
    let entry = |name, more: &[(&'static str, Accepts)], each: fn(&str, &[Value]) -> Outcome<String>| {
        Entry::pure(name, &[&[ARG], more].concat(), Returns::Matrix, move |x| {
            let texts = x[0].matrix().cells().map(|cell| each(&spelt(&cell), &x[1..]));
            Ok(Matrix::of_strings(x[0].matrix().ty.shape, texts.collect::<Outcome<Vec<_>>>()?)?.into())
        })
    };
    vec![
        Entry::pure("dml.strings", &[("arg", Accepts::Frame)], Returns::Matrix, |x| {
            let spelt_all = |column: Vec<cells::Cell>| {
                column.iter().map(|cell| Some(string(&cell.as_ref().map(spelt).unwrap_or_default()))).collect()
            };
            let frame = cells::mapped(x[0].frame(), |_, column: Vec<cells::Cell>| Ok(spelt_all(column)))?;
            Ok(Matrix::of_columns(ValueType::Text, frame.rows, &frame.columns)?.into())
        })
        .gives("Its cells as strings, with an empty one for a missing value"),
        giving_frame("dml.labelledAs", &[ARG, ("model", Accepts::Frame)], |x| {
            let Frame { rows, columns } = to_frame(&x[0])?;
            let labels = cells::labelled(x[1].frame()).map(|(label, _)| label).chain(std::iter::repeat(None));
            cells::frame(rows, labels.zip(columns.into_iter().map(|column| column.values)))
        })
        .gives("A frame with the labels of `model`"),
        entry("dml.lengths", &[], |text, _| Ok(text.encode_utf16().count().to_string()))
            .gives("The length of each string in units of UTF-16, as a string"),
        entry("dml.substituted", &[("old", Accepts::Text), ("new", Accepts::Text)], |text, x| {
            Ok(text.replace(x[0].text(), x[1].text()))
        })
        .gives("Each string with `new` wherever it has `old`"),
        entry("dml.characterCodes", &[("index", Accepts::Scalar)], |text, x| {
            let unit = extent("index", x[0].scalar())?.checked_sub(1).and_then(|at| text.encode_utf16().nth(at));
            Ok(unit.unwrap_or(0).to_string())
        })
        .gives("The code at an index from 1 in each string, as a string; 0 past its end"),
        entry("dml.recodePart", &[("part", Accepts::Scalar)], |text, x| {
            let (value, code) = text.rsplit_once('·').unwrap_or_default();
            Ok(if x[0].is_true() { code } else { value }.into())
        })
        .gives("The value (part 0) or the code (part 1) in each entry that `transformencode` has made"),
    ]
}
