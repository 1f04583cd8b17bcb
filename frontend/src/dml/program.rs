//! A whole script: its statements, and every function that they can reach.

use std::collections::{BTreeMap, BTreeSet};

use super::ast::{Statement, StatementKind};
use super::calls::{ADAPTER_PREFIX, DISPATCHER};
use super::code::{INDENT, Term};
use super::files::FunctionId;
use super::functions::{self, Converted};
use super::liveness::{Effects, Names};
use super::writer::{Needs, Shared, Writer};
use crate::Diagnostic;

struct Assembly<'a, 's> {
    shared: &'s mut Shared<'a>,
    converted: BTreeMap<FunctionId, Converted>,
}

/// The code still has its marks. Unless it `keeps_unused` functions of the script, it has those only if the script does nothing else.
pub fn convert(shared: &mut Shared, keeps_unused: bool) -> Result<String, Vec<Diagnostic>> {
    let own = Vec::from_iter(shared.files.functions(0).map(|(id, _)| id));
    own.iter().for_each(|&id| _ = shared.name_of(id));
    let script = shared.files.all[0].tree;
    let mut writer = Writer::new(shared, 0, Effects::of_block(script).assigned);
    let mut pieces = writer.statements(script, &Names::new());
    let Writer { needs: mut top, mut mistakes, .. } = writer;
    top.strings.extend(shared.arguments.values().map(|value| crate::script::unquoted(value).to_owned()));
    top.strings.extend(own.iter().map(|&id| shared.files.function(id).name.text.clone()));

    let mut assembly = Assembly { shared, converted: BTreeMap::new() };
    let acts = |it: &Statement| {
        !matches!(it.kind, StatementKind::Define(_) | StatementKind::Source { .. } | StatementKind::SetFolder(_))
    };
    let kept = if keeps_unused || !script.statements.iter().any(acts) { &own[..] } else { &[] };
    let mut used = assembly.reached(top.calls.iter().chain(kept).copied());
    mistakes.extend(used.iter().flat_map(|id| assembly.converted[id].mistakes.clone()));
    if !mistakes.is_empty() {
        return Err(mistakes);
    }
    let dispatches = top.dispatches || used.iter().any(|id| assembly.converted[id].needs.dispatches);
    let targets = dispatches.then(|| assembly.targets(&top, &mut used));
    let Assembly { shared, converted } = assembly;
    let mut evaluated =
        BTreeSet::from_iter(used.iter().flat_map(|id| &converted[id].needs.evaluated).chain(&top.evaluated));
    evaluated.extend(targets.iter().flatten().filter_map(|(_, target)| target.as_ref().ok()));

    let mut file = 0;
    for &id in &used {
        let adapter = if evaluated.contains(&id) { format!("\n{}", converted[&id].adapter) } else { String::new() };
        if id.0 == 0 {
            pieces[id.1] += &(converted[&id].code.clone() + &adapter);
            continue;
        }
        let comments =
            |position| Vec::from_iter(shared.files.statement((id.0, position)).above.iter().cloned()).join("\n");
        let mut above = comments(id.1);
        if std::mem::replace(&mut file, id.0) != id.0 {
            // A file's first comments hold its licence.
            let first = if id.1 > 0 { comments(0) + "\n" } else { String::new() };
            let name = shared.files.all[file].path.file_name().unwrap_or_default().to_string_lossy();
            above = format!("# From {}\n{first}{above}", name.escape_debug());
        }
        pieces.push(format!("\n{}\n{}{adapter}", above.trim_matches('\n'), converted[&id].code));
    }
    pieces.extend(targets.as_ref().map(|targets| dispatcher(shared, targets)));
    let code = pieces.concat();
    let import = if code.contains("dml.") { "import \"dml\";\n\n" } else { "" };
    Ok(format!("{import}{}", code.trim_start_matches('\n')))
}

/// For each name, the function, or why it cannot be converted.
type Targets = BTreeMap<String, Result<FunctionId, String>>;

impl Assembly<'_, '_> {
    fn reached(&mut self, roots: impl IntoIterator<Item = FunctionId>) -> BTreeSet<FunctionId> {
        let (mut open, mut all) = (Vec::from_iter(roots), BTreeSet::new());
        while let Some(id) = open.pop() {
            if all.insert(id) {
                open.extend(
                    &self.converted.entry(id).or_insert_with(|| functions::convert(self.shared, id)).needs.calls,
                );
            }
        }
        all
    }

    /// The functions that a string of the program names, which are added to those that are `used`. The string may mean
    /// something else, so a mistake in such a function stops only the run that calls it.
    fn targets(&mut self, top: &Needs, used: &mut BTreeSet<FunctionId>) -> Targets {
        let strings = |converted: &BTreeMap<_, Converted>, id: &FunctionId| {
            Vec::from_iter(converted[id].needs.strings.iter().map(|name| (id.0, name.clone())))
        };
        let mut open = Vec::from_iter(used.iter().flat_map(|id| strings(&self.converted, id)));
        open.extend(top.strings.iter().map(|name| (0, name.clone())));
        let mut targets = Targets::new();
        while let Some((file, name)) = open.pop() {
            let Some(id) = self.shared.evaluable(file, &name).filter(|_| !targets.contains_key(&name)) else {
                continue;
            };
            let reached = self.reached([id]);
            let mistake = reached.iter().find_map(|id| self.converted[id].mistakes.first());
            targets.insert(name, mistake.map_or(Ok(id), |mistake| Err(mistake.message.clone())));
            for id in reached.iter().filter(|&&id| mistake.is_none() && used.insert(id)) {
                open.extend(strings(&self.converted, id));
            }
        }
        targets
    }
}

fn dispatcher(shared: &mut Shared, targets: &Targets) -> String {
    let mut code = format!("\n# What `eval` can call.\ndef {DISPATCHER}(name: str, arguments: list) -> list {{\n");
    for (name, target) in targets {
        let action = match target {
            Ok(id) => format!("return {ADAPTER_PREFIX}{}(arguments)", shared.name_of(*id)),
            Err(why) => format!("stop({})", Term::of_text(&format!("`eval` cannot call `{name}`: {why}")).code),
        };
        code += &format!("{INDENT}if (name == {}) {action};\n", Term::of_text(name).code);
    }
    code + &format!("{INDENT}return dml.unknownFunction(name);\n}}\n")
}
