//! Values that a script gets from the program that runs it, and hands back.

use ir::{Accepts, Builtin, Kind, Returns};
use values::Value;

use super::{Entry, Outcome};
use crate::Resources;

pub(super) fn all() -> Vec<Entry> {
    let name = ("name", Accepts::Text);
    vec![
        Entry::steering("receiveMatrix", &[name], &[Returns::Matrix], |x, host| received(&x[0], host, Kind::Matrix))
            .with(Builtin::pure)
            .gives("The matrix that [Python](../scripts/python.md#scripts) or a Rust program has given this name"),
        Entry::steering("receiveFrame", &[name], &[Returns::Frame], |x, host| received(&x[0], host, Kind::Frame))
            .with(Builtin::pure)
            .gives("The same for a frame"),
        Entry::steering("send", &[name, ("arg", Accepts::Anything)], &[], |mut x, host| {
            let value = x.remove(1);
            host.exchange().sent.insert(x[0].text().into(), value);
            Ok(Vec::new())
        })
        .taking_sparse()
        .gives("Hands a value to that program under this name. The command line drops it"),
    ]
}

fn received(name: &Value, host: &mut dyn Resources, kind: Kind) -> Outcome<Vec<Value>> {
    let value = host.exchange().given.get(name.text()).filter(|value| value.kind() == kind);
    Ok(vec![value.ok_or_else(|| format!("the script was given no {kind} called {:?}", name.text()))?.clone()])
}
