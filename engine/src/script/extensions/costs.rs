//! Measures the implementations that state a cost, and their built-ins, on the operands that a script gives them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ir::{Builtin, Constant, Cost, Kind, Operation, OperationKind, Program, Span, ValueId};
use runtime::{Exchange, World};
use sha2::{Digest, Sha256};
use tuning_db::{Database, Platform};
use values::Value;

use super::selection::BUILTIN_COST;
use super::signature::Signature;
use super::{Extension, implementation};
use crate::Engine;
use crate::script::{Kernels, Log, Options, Plans, Run, Script, Settings, Tiers};
use crate::tune::Deadline;

/// The first call compiles, and is not counted.
const MOST_CALLS: usize = 20;
const TIME_FOR_CALLS: Duration = Duration::from_millis(200);
/// Two sizes tell the cost of a call from that of a point if they are this far apart.
const SPREAD: u64 = 4;

/// Replaces the stated costs with those that were measured on `platform`.
pub fn use_measured_costs(extensions: &mut [Extension], database: &Database, platform: &Platform) {
    for extension in extensions.iter_mut().filter(|extension| extension.cost.is_some()) {
        let stored = database.costs(platform, &key(extension)).ok().flatten();
        if let Some([own, builtin]) = stored.and_then(|json| serde_json::from_str::<[Cost; 2]>(&json).ok()) {
            (extension.cost, extension.builtin_cost) = (Some(own), Some(builtin));
        }
    }
}

/// It changes when the library is built anew.
fn key(Extension { implementation, .. }: &Extension) -> String {
    let code = if let ir::ExternalCode::Library(path) = &implementation.code { std::fs::read(path).ok() } else { None };
    crate::text::digest(&format!("{implementation:?} {:?}", code.map(|code| Sha256::digest(code).to_vec())))
}

/// Stores what it finds, and gives a line on each entry.
pub fn measure_costs(
    (file, arguments): (&Path, &[(String, String)]),
    settings: &Settings,
    engine: &mut Engine,
    database: &mut Database,
    deadline: &Deadline,
) -> Result<Vec<String>> {
    let costed = Vec::from_iter(settings.extensions.iter().filter(|extension| extension.cost.is_some()));
    let unchosen = settings.extensions.iter().map(|extension| Extension { priority: -1, ..extension.clone() });
    let mut script = Script::load(file, arguments, &Settings { extensions: unchosen.collect(), ..settings.clone() })?;
    let calls =
        send_operands(&mut script.program, &Vec::from_iter(costed.iter().map(|it| it.implementation.builtin.as_str())));
    script.inference = ir::infer::infer(&script.program, runtime::foresee);
    let (mut exchange, dry_run) = (Exchange::default(), deadline.part(0.5));
    script.survey_with(engine, &mut exchange, Log::within(dry_run.remaining()), &mut || dry_run.check().is_ok())?;
    let sent = |(call, (builtin, count)): (usize, &(&'static Builtin, usize))| {
        Some((
            *builtin,
            (0..*count).map(|at| exchange.sent.get(&format!("{call} {at}")).cloned()).collect::<Option<Vec<_>>>()?,
        ))
    };
    let (calls, mut lines) = (Vec::from_iter(calls.iter().enumerate().filter_map(sent)), Vec::new());
    for extension in costed {
        let (signature, own) = Signature::new(&extension.implementation)
            .and_then(|it| Ok((it, extension.builtin()?)))
            .map_err(anyhow::Error::msg)?;
        let mut by_points = BTreeMap::new();
        for (_, operands) in calls
            .iter()
            .filter(|(builtin, operands)| builtin.name == signature.base.name && own.accepts(&kinds(operands)))
        {
            let known = implementation::described(operands);
            if signature.result_types(&known).is_ok() {
                by_points.insert(implementation::points(signature.base, &known), operands);
            }
        }
        let (largest, smallest) = (by_points.pop_last(), by_points.pop_first());
        let mut measure = |builtin, guess| {
            let mut time = |(points, operands): (u64, &Vec<Value>)| {
                deadline.check().ok().and_then(|()| Some((points, picoseconds(&script, builtin, operands, engine)?)))
            };
            Some(fitted(time(largest?)?, smallest.and_then(time), guess))
        };
        let measured = measure(own, extension.cost.unwrap_or(BUILTIN_COST))
            .and_then(|it| Some([it, measure(signature.base, BUILTIN_COST)?]));
        lines.push(match measured.zip(largest) {
            Some((costs, (points, _))) => {
                database.store_costs(
                    &engine.device().description().platform(),
                    &key(extension),
                    &serde_json::to_string(&costs)?,
                )?;
                let [time, other] = costs.map(|cost| crate::text::seconds(Some(cost.of(points) as f64 * 1e-12)));
                format!("{} takes {time} for {points} points, and the built-in {other}", own.name)
            }
            None => format!("{} was not measured: no call that it fits was reached in time", own.name),
        });
    }
    Ok(lines)
}

fn kinds(operands: &[Value]) -> Vec<Kind> {
    operands.iter().map(Value::kind).collect()
}

/// Through a large and perhaps a small call, each with its points. Otherwise `guess` is scaled.
fn fitted((points, time): (u64, u64), small: Option<(u64, u64)>, guess: Cost) -> Cost {
    let call = match small.filter(|&(few, _)| few * SPREAD <= points) {
        Some((few, short)) => {
            short.saturating_sub((time.saturating_sub(short) as f64 / (points - few) as f64 * few as f64) as u64)
        }
        None => (time as f64 * guess.call as f64 / guess.of(points).max(1) as f64) as u64,
    };
    Cost { call: call.min(time), point: time.saturating_sub(call).div_ceil(points.max(1)) }
}

fn library_call(
    program: &mut Program,
    name: &str,
    label: String,
    operand: Option<ValueId>,
    results: Vec<ValueId>,
    span: Span,
) -> Operation {
    let builtin = runtime::builtins(runtime::Mode::Plain).into_iter().find(|builtin| builtin.name == name);
    let operands = [program.constant(Constant::Text(label.into()))].into_iter().chain(operand).collect();
    Operation { kind: OperationKind::Call(builtin.expect("the library has it")), operands, results, span }
}

/// Has the operands of each call on matrices of a built-in with one of `names` sent. Gives those built-ins, with their counts of operands.
fn send_operands(program: &mut Program, names: &[&str]) -> Vec<(&'static Builtin, usize)> {
    let mut calls = Vec::new();
    optimizer::replace_operations(program, |program, operation, _| {
        let is_wanted = operation.calls(names) && program.kinds(&operation.operands).contains(&Kind::Matrix);
        let Some(builtin) = operation.builtin().filter(|_| is_wanted) else { return vec![operation] };
        let send = |(at, &operand)| {
            library_call(program, "send", format!("{} {at}", calls.len()), Some(operand), Vec::new(), operation.span)
        };
        let mut operations = Vec::from_iter(operation.operands.iter().enumerate().map(send));
        calls.push((builtin, operation.operands.len()));
        operations.push(operation);
        operations
    });
    calls
}

/// The shortest of several calls, unless they fail.
fn picoseconds(of: &Script, builtin: &'static Builtin, operands: &[Value], engine: &mut Engine) -> Option<u64> {
    let (mut program, mut exchange, span, mut given) =
        (Program::default(), Exchange::default(), Span::default(), Vec::new());
    for (number, operand) in operands.iter().enumerate() {
        given.push(match operand {
            Value::Scalar(ty, _) => program.constant(Constant::Scalar(*ty, operand.scalar())),
            _ => {
                let value = program.new_value(Kind::Matrix);
                let receiving =
                    library_call(&mut program, "receiveMatrix", number.to_string(), None, vec![value], span);
                program.body.operations.push(receiving);
                exchange.given.insert(number.to_string(), operand.clone());
                value
            }
        });
    }
    let results =
        Vec::from_iter(builtin.result_kinds(&kinds(operands)).into_iter().map(|kind| program.new_value(kind)));
    program.body.operations.push(Operation {
        kind: OperationKind::Call(builtin),
        operands: given,
        results: results.clone(),
        span,
    });
    for result in results {
        let sending = library_call(&mut program, "send", String::new(), Some(result), Vec::new(), span);
        program.body.operations.push(sending);
    }
    let script = of.with_program(program);
    let (mut plans, mut kernels, options) =
        (Plans::new(&script), Kernels::default(), Options { tiers: Tiers::CompileAll, ..Options::default() });
    let mut call = || {
        let (start, kernels, exchange) = (Instant::now(), &mut kernels, &mut exchange);
        let run = Run { engine, kernels, exchange, world: World::dry(), options, keep_going: &mut || true };
        script.execute(&mut plans, run, None).ok().map(|_| start.elapsed())
    };
    let (first, start) = (call()?, Instant::now());
    let later = (0..MOST_CALLS).map_while(|done| (done == 0 || start.elapsed() < TIME_FOR_CALLS).then(&mut call)?);
    Some(later.fold(first, Duration::min).as_nanos() as u64 * 1000)
}
