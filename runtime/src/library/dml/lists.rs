//! The lists of DML, where one element is a list of one, and where a list of one stands for its element.

use ir::{Accepts, Returns, ValueType};
use values::{Element, List, Value};

use super::cells::boolean;
use crate::library::lists::{ELEMENT, KEY, LIST, changing, compacted, part, position};
use crate::library::{Entry, Outcome};

pub(super) fn all() -> Vec<Entry> {
    let argument = [LIST, ("name", Accepts::Text), ("position", Accepts::Scalar)];
    let range = |x: &[Value]| {
        let [first, last] = [&x[1], &x[x.len() - 1]].map(|key| place(x[0].list(), key));
        let (first, last) = (first?, last?);
        if first > last {
            Err("a range of a list ends before it starts".into())
        } else {
            part(x[0].list(), first..last + 1)
        }
    };
    let entries = [
        Entry::pure("dml.part", &[LIST, KEY], Returns::List, range)
            .gives("A list of the element of an index from 1, or of a name"),
        Entry::pure("dml.part", &[LIST, KEY, ("last", Accepts::ScalarOrText)], Returns::List, range)
            .gives("The elements from `idx` up to and including `last`"),
        changing("dml.withPart", &[LIST, ELEMENT, KEY], |list, x| {
            let first = place(list, &x[1])?;
            let Value::List(given) = &x[0] else { return Ok(list.replace(first, compacted(&x[0])?)?) };
            if first + given.elements().len() > list.elements().len() {
                return Err("the elements that are assigned go past the end of the list".into());
            }
            Ok(given.values().zip(first..).try_for_each(|(value, at)| list.replace(at, value.clone()))?)
        })
        .gives("The list with `elm`, or with the elements of that list, from `idx` on"),
        changing("dml.append", &[LIST, ELEMENT], |list, x| {
            Ok(list.push(only(&x[0]).cloned().map_or_else(|| compacted(&x[0]).map(Element::from), Ok)?)?)
        })
        .gives("As `append`, but a list of one element adds that element"),
        Entry::pure("dml.asList", &[LIST], Returns::List, |x| {
            let inner = only(&x[0]).map(|element| &element.value).filter(|value| matches!(value, Value::List(_)));
            Ok(inner.unwrap_or(&x[0]).clone())
        })
        .gives("Its only element if that is a list, and else the list itself"),
        Entry::pure("dml.isPassed", &argument, Returns::Scalar, |x| Ok(boolean(passed(x).is_some())))
            .giving_scalar(ValueType::Bool)
            .gives("Whether the arguments of an `eval` have this name, or one without a name at this position"),
        Entry::pure("dml.passed", &argument, Returns::List, |x| {
            let at = passed(x).ok_or_else(|| format!("`eval` is not given the argument `{}`", x[1].text()))?;
            part(x[0].list(), at..at + 1)
        })
        .gives("A list of that argument"),
    ];
    entries.map(Entry::taking_sparse).into()
}

fn only(value: &Value) -> Option<&Element> {
    if let Value::List(list) = value { list.elements().front().filter(|_| list.elements().len() == 1) } else { None }
}

fn place(list: &List, key: &Value) -> Outcome<usize> {
    let (Value::Scalar(..), length) = (key, list.elements().len()) else { return position(list, key) };
    let at = ir::extent("", key.scalar()).ok().filter(|index| (1..=length).contains(index));
    Ok(at.ok_or_else(|| format!("a list of {length} elements has no index {}", key.scalar()))? - 1)
}

fn passed(x: &[Value]) -> Option<usize> {
    let (list, at) = (x[0].list(), ir::extent("", x[2].scalar()).ok());
    list.position(x[1].text())
        .or(at.filter(|&at| list.elements().get(at).is_some_and(|element| element.name.is_none())))
}
