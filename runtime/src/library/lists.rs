//! Lists. One that nothing else holds changes in place, so a loop that appends takes linear time.

use std::sync::Arc;

use ir::infer::{Fact, ListFact};
use ir::{Accepts, Builtin, Constant, Kind, Returns, Type, ValueType};
use mdh::Scalar;
use values::{Element, List, Matrix, Value};

use super::{Entry, Mode, Outcome, column_of, foresight, frames, indexing};

pub(super) const LIST: (&str, Accepts) = ("lst", Accepts::List);
pub(super) const KEY: (&str, Accepts) = ("idx", Accepts::ScalarOrText);
pub(super) const ELEMENT: (&str, Accepts) = ("elm", Accepts::Anything);

pub(super) fn all() -> Vec<Entry> {
    let mut entries = vec![
        Entry::pure("createList", &[], Returns::List, |_| Ok(List::default().into()))
            .foreseeing(|_| Some(Ok(Fact::list(&Fact::Unknown, Some(0)))))
            .gives("An empty list"),
        Entry::pure("createList", &[ELEMENT], Returns::List, |x| {
            Ok(List::of(x.iter().map(compacted).collect::<Outcome<Vec<_>>>()?)?.into())
        })
        .with(Builtin::variadic)
        .foreseeing(|x| Some(Ok(x[1..].iter().fold(Fact::list(x[0], Some(1)), |list, elm| with_more(&list, elm)))))
        .gives("A list of any values. An argument's name, as in `createList(X, lr=0.1)`, becomes that of its element"),
        Entry::pure("length", &[LIST], Returns::Scalar, |x| {
            Ok(Value::Scalar(ValueType::Size, x[0].list().elements().len() as u64))
        })
        .foreseeing(|x| Some(Ok(foresight::size(x[0].as_list().and_then(|list| list.length)))))
        .gives("The number of elements"),
        changing("append", &[LIST, ELEMENT], |list, x| {
            let name = Some(x[1].text()).filter(|name| !name.is_empty()).map(Arc::from);
            Ok(list.push(Element { name, value: compacted(&x[0])? })?)
        })
        .optional("name", Accepts::Text, Constant::Text("".into()))
        .foreseeing(|x| Some(Ok(with_more(x[0], x[1]))))
        .gives("The list with `elm` at its end"),
        changing("without", &[LIST, KEY], |list, x| position(list, &x[0]).map(|at| list.remove(at)))
            .foreseeing(|x| {
                let ListFact { each, length } = x[0].as_list()?;
                Some(check_key(x).map(|()| Fact::list(each, length.and_then(|length| length.checked_sub(1)))))
            })
            .gives(
                "The list without the element at a position, or of a name. `remove(lst, idx)` also gives that element",
            ),
        Entry::pure("hasName", &[LIST, ("name", Accepts::Text)], Returns::Scalar, |x| {
            Ok(Value::Scalar(ValueType::Bool, x[0].list().position(x[1].text()).is_some().into()))
        })
        .giving_scalar(ValueType::Bool)
        .gives("Whether an element has this name"),
        changing("[element]=", &[LIST, KEY, ELEMENT], |list, x| match &x[0] {
            Value::Text(name) if list.position(name).is_none() => {
                Ok(list.push(Element { name: Some((**name).into()), value: compacted(&x[1])? })?)
            }
            key => Ok(list.replace(position(list, key)?, compacted(&x[1])?)?),
        })
        .gives("The list with `elm` at a position, or under a name, which may be new"),
        Entry::pure("[elements]", &[LIST, KEY], Returns::List, |x| {
            let at = position(x[0].list(), &x[1])?;
            part(x[0].list(), at..at + 1)
        })
        .foreseeing(|x| Some(check_key(x).and(Ok(Fact::list(&x[0].as_list()?.each, Some(1))))))
        .gives("A list of one of its elements"),
        Entry::pure("[elements]", &[LIST, ("from", Accepts::Scalar), ("to", Accepts::Scalar)], Returns::List, |x| {
            part(x[0].list(), indexing::range(&x[1], &x[2], x[0].list().elements().len(), "elements")?)
        })
        .gives("The elements from `from` up to, but without, `to`"),
    ];
    entries.extend(Kind::ALL.map(reader));
    let casts = [(Kind::Scalar, "Its only element, as a scalar"), (Kind::Frame, "Its only element, as a frame")];
    let casts =
        casts.into_iter().chain([(Kind::Matrix, "Its only element as a matrix, or else a column of its scalars")]);
    entries.extend(casts.map(|(kind, summary)| {
        Entry::pure(&format!("as.{kind}"), &[LIST], kind.into(), move |x| cast(&x[0], kind))
            .foreseeing(move |x| foresee_element(x[0].as_list().filter(|list| list.length == Some(1))?, kind).map(Ok))
            .gives(summary)
    }));
    entries.into_iter().map(Entry::taking_sparse).collect()
}

/// The translator chooses the kind that it expects, and the run checks that.
fn reader(kind: Kind) -> Entry {
    let entry = Entry::pure(&format!("[{kind}]"), &[LIST, KEY], kind.into(), move |x| {
        let value = &x[0].list().elements()[position(x[0].list(), &x[1])?].value;
        let own = value.kind();
        if own != kind {
            let key = x[1].to_text();
            let advice = format!("where the script's text does not show its kind, write `as.{own}(…[…])`");
            return Err(format!("the element `{key}` is a {own}, but is read as a {kind}; {advice}").into());
        }
        Ok(value.clone())
    });
    let entry = entry.foreseeing(move |x| check_key(x).map(|()| foresee_element(x[0].as_list()?, kind)).transpose());
    entry.gives("The element at a position, or of a name")
}

/// `change` is given the operands that follow the list.
pub(super) fn changing(
    name: &str,
    parameters: &[(&'static str, Accepts)],
    change: fn(&mut List, &[Value]) -> Outcome<()>,
) -> Entry {
    Entry::new(name, parameters, &[Returns::List], move |mut x, _| {
        let Value::List(list) = std::mem::take(&mut x[0]) else { unreachable!("the signature asks for a list") };
        let mut list = Arc::unwrap_or_clone(list);
        change(&mut list, &x[1..])?;
        Ok(vec![list.into()])
    })
}

pub(super) fn position(list: &List, key: &Value) -> Outcome<usize> {
    let Value::Text(name) = key else { return checked(key.scalar(), list.elements().len()) };
    list.position(name).ok_or_else(|| {
        let names = list.elements().iter().filter_map(|element| element.name.as_deref());
        let hint = ir::closest(name, names).map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default();
        format!("the list has no element `{}`{hint}", &**name).into()
    })
}

fn checked(position: Scalar, length: usize) -> Outcome<usize> {
    let at = ir::extent("idx", position).ok().filter(|&at| at < length);
    at.ok_or_else(|| format!("the position {position} is out of bounds for a list of length {length}").into())
}

pub(super) fn part(list: &List, range: std::ops::Range<usize>) -> Outcome<Value> {
    Ok(List::of(list.elements().range(range).cloned())?.into())
}

/// Many slices would keep as many whole matrices alive.
pub(super) fn compacted(value: &Value) -> Outcome<Value> {
    Ok(match value {
        Value::Matrix(matrix) if matrix.storage.spare_bytes() > 0 => {
            Matrix { storage: matrix.storage.copy()?.into(), ..matrix.clone() }.into()
        }
        other => other.clone(),
    })
}

fn cast(value: &Value, kind: Kind) -> Outcome<Value> {
    Ok(match (value, kind) {
        _ if value.kind() == kind => value.clone(),
        (Value::List(list), _) if list.elements().len() == 1 => cast(&list.elements()[0].value, kind)?,
        (Value::List(list), Kind::Matrix) if list.values().all(|value| value.kind() == Kind::Scalar) => {
            column_of(&Vec::from_iter(list.values().cloned()), Mode::Plain)?.into()
        }
        (Value::List(list), _) => {
            return Err(format!("a list of {} elements cannot be cast to a {kind}", list.elements().len()).into());
        }
        (Value::Tensor(cells, _), _) => cast(&Matrix::clone(cells).into(), kind)?,
        (Value::Frame(frame), _) => cast(&frames::to_matrix(frame, None)?.into(), kind)?,
        (_, Kind::Frame) => frames::to_frame(value)?.into(),
        (Value::Matrix(matrix), _) => match matrix.ty.shape {
            [1, 1] => matrix.cell(0, 0),
            [rows, columns] => {
                return Err(
                    format!("only a 1x1 matrix can be cast to a scalar, but this one is {rows}x{columns}").into()
                );
            }
        },
        (scalar, _) => column_of(std::slice::from_ref(scalar), Mode::Plain)?.into(),
    })
}

fn check_key(operands: &[&Fact]) -> Outcome<()> {
    let known = operands[1].number().zip(operands[0].as_list().and_then(|list| list.length));
    known.map_or(Ok(()), |(position, length)| checked(position, length).map(drop))
}

fn foresee_element(ListFact { each, .. }: &ListFact, kind: Kind) -> Option<Fact> {
    let fits = match kind {
        Kind::Scalar => matches!(each.ty(), Some(Type::Scalar(_))),
        Kind::Matrix => each.as_matrix().is_some(),
        Kind::Frame => each.as_frame().is_some(),
        Kind::List => each.as_list().is_some(),
        Kind::Tensor => each.ty().is_some_and(Type::is_tensor),
    };
    fits.then(|| each.clone())
}

fn with_more(list: &Fact, elm: &Fact) -> Fact {
    match list.as_list() {
        Some(ListFact { length: Some(0), .. }) => Fact::list(elm, Some(1)),
        Some(ListFact { each, length }) => Fact::list(&each.or(elm), length.map(|length| length + 1)),
        None => Fact::Unknown,
    }
}
