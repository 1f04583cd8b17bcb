//! The scripts that a session has run lately, with their plans, so that running one again translates and plans nothing.

use std::collections::BTreeMap;

use frontend::Source;
use values::Value;

use super::{Error, Exchange, Plans, Run, Script};

const MOST_SCRIPTS: usize = 32;

self_cell::self_cell! {
    struct Planned {
        owner: Script,
        #[not_covariant]
        dependent: Plans,
    }
}

struct Kept {
    /// As they were given.
    file: String,
    text: String,
    arguments: Vec<(String, String)>,
    planned: Planned,
    /// Of the matrices that its latest run was given, if its session had winners then.
    shapes: BTreeMap<String, [usize; 2]>,
}

/// The latest is last.
#[derive(Default)]
pub struct KeptScripts(Vec<Kept>);

impl KeptScripts {
    pub fn run(&mut self, file: &str, text: &str, arguments: &[(String, String)], run: Run) -> Result<bool, Error> {
        let known = self.0.iter().rposition(|it| it.text == text && it.file == file && it.arguments == arguments);
        // Winners are for fixed shapes, so other shapes must not lead to a plan that leaves its extents open.
        let shapes = if run.kernels.has_winners() { shapes(run.exchange) } else { BTreeMap::new() };
        let is_current = |kept: &Kept| kept.shapes == shapes && has_same_imports(kept.planned.borrow_owner());
        let mut kept = match known.map(|position| self.0.remove(position)).filter(is_current) {
            Some(kept) => kept,
            None => {
                let planned =
                    Planned::new(Script::new(Source::new(file, text), arguments)?, |script| Plans::new(script));
                Kept { file: file.into(), text: text.into(), arguments: arguments.to_vec(), planned, shapes }
            }
        };
        let (outcome, is_new) = kept.planned.with_dependent_mut(|script, plans| {
            let is_new = !plans.has_run;
            (script.execute(plans, run, None), is_new)
        });
        if !(is_new && reads_files(kept.planned.borrow_owner())) {
            self.0.drain(..self.0.len().saturating_sub(MOST_SCRIPTS - 1));
            self.0.push(kept);
        }
        outcome
    }
}

fn shapes(exchange: &Exchange) -> BTreeMap<String, [usize; 2]> {
    let shape = |(name, value): (&String, &Value)| match value {
        Value::Matrix(matrix) => Some((name.clone(), matrix.ty.shape)),
        _ => None,
    };
    exchange.given.iter().filter_map(shape).collect()
}

fn has_same_imports(script: &Script) -> bool {
    let mut files = script.sources()[1..].iter().filter(|source| !source.is_built_in());
    files.all(|old| Source::read(old.name().as_ref()).is_ok_and(|new| new.text() == old.text()))
}

/// Its translation has then looked at what they hold.
fn reads_files(Script { program, .. }: &Script) -> bool {
    program.operations().any(|operation| operation.calls(&["readMatrix", "readFrame"]))
}
