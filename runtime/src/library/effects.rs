//! Printing, stopping and the clock.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use ir::Accepts::{Anything, Scalar, ScalarOrText, Text};
use ir::infer::Foreseen;
use ir::{Constant, Returns, ValueType};
use values::Value;

use super::{Entry, Mode, text};

thread_local! {
    /// When each open region of `startProfiling` began. A script runs on one thread.
    static REGIONS: RefCell<HashMap<String, Instant>> = RefCell::default();
}

pub(super) fn all(mode: Mode) -> Vec<Entry> {
    let print = Entry::new("print", &[("arg", Anything)], &[], move |operands, world| {
        world.print(operands[2].is_true(), |mut stream| {
            text::print(&mut stream, &operands[0], operands[1].is_true(), mode)
        })?;
        Ok(Vec::new())
    });
    let start_profiling = Entry::new("startProfiling", &[("regionName", Text)], &[], |operands, _| {
        REGIONS.with_borrow_mut(|regions| regions.insert(operands[0].text().into(), Instant::now()));
        Ok(Vec::new())
    });
    let stop_profiling = Entry::new("stopProfiling", &[("regionName", Text)], &[], |operands, world| {
        let name = operands[0].text();
        let start = REGIONS.with_borrow_mut(|regions| regions.remove(name));
        let seconds = start.ok_or_else(|| format!("the region {name:?} has not been started"))?.elapsed().as_secs_f64();
        world.print(true, |err| writeln!(err, "{name}: {seconds:.6} s"))?;
        Ok(Vec::new())
    });
    vec![
        print
            .taking_sparse()
            .optional("newline", Scalar, Constant::bool(true))
            .optional("toStderr", Scalar, Constant::bool(false))
            .gives("Prints any value. Floats have six significant digits"),
        Entry::pure("typeOf", &[("arg", Anything)], Returns::Scalar, move |x| {
            Ok(Value::Text(text::type_of(&x[0], mode).into()))
        })
        .taking_sparse()
        .taking_spread()
        .giving_scalar(ValueType::Text)
        .gives("A scalar's type by its name in C++, or the line that `print` puts above any other value"),
        Entry::new("stop", &[], &[], |x, _| Err(format!("system stopped: {}", x[0].to_text()).into()))
            .optional("message", ScalarOrText, Constant::Text("unspecified reason".into()))
            .with_effect(|| Foreseen::EndsScript)
            .gives("Ends the script with an error"),
        Entry::new("now", &[], &[Returns::Scalar], |_, _| {
            Ok(vec![Value::integer(SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos() as i64)])
        })
        .giving_scalar(ValueType::SI64)
        .gives("Nanoseconds since 1970. No work moves across it"),
        start_profiling.keeping_order().gives("Starts the clock of a named region"),
        stop_profiling
            .keeping_order()
            .gives("Prints the seconds since the region's `startProfiling` to standard error"),
    ]
}
