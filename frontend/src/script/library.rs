//! The standard library: modules in DaphneDSL that are part of the binary.

use super::statement::{self, Definition, Statement};
use crate::source::LIBRARY;
use crate::{Source, Span};

macro_rules! modules {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../library/", $name, ".daph")))),*] };
}

const MODULES: &[(&str, &str)] = modules!(
    "bayes",
    "cluster",
    "decomposition",
    "dml",
    "graph",
    "linear",
    "metrics",
    "neighbors",
    "nn",
    "optimize",
    "prepare",
    "trees",
    "validation"
);

/// One that a comment describes. The others are a module's helpers.
pub struct Function {
    pub name: String,
    /// Each with its default value, as that is written.
    pub parameters: Vec<(String, Option<String>)>,
    pub results: usize,
    pub summary: String,
}

/// `dml` is for converted scripts, and is not among them.
pub fn names() -> Vec<&'static str> {
    MODULES.iter().map(|&(name, _)| name).filter(|&name| name != "dml").collect()
}

pub(super) fn module(name: &str) -> Option<Source> {
    let (_, text) = MODULES.iter().find(|&&(own, _)| own == name)?;
    Some(Source::new(&format!("{LIBRARY}/{name}.daph"), text))
}

/// What the module says of itself, and its functions.
pub fn contents(name: &str) -> Option<(String, Vec<Function>)> {
    let source = module(name)?;
    let describe = |statement: &Statement| {
        let Statement::Define(definition) = statement else { return None };
        let Definition { name, parameters, span, .. } = &**definition;
        let written = |it: &crate::ast::Expr| source.excerpt(it.span).to_owned();
        let before = source.excerpt(Span::new(0, span.start)).rsplit("\n\n").next()?;
        let summary = Some(description(before)).filter(|text| !text.is_empty())?;
        let parameters = parameters.iter().map(|it| (it.name.text.clone(), it.default.as_ref().map(written))).collect();
        Some(Function { name: name.text.clone(), parameters, results: definition.result_count(), summary })
    };
    Some((description(source.text()), statement::parse(&source).ok()?.iter().filter_map(describe).collect()))
}

/// The `##` lines with which it starts.
fn description(text: &str) -> String {
    Vec::from_iter(text.lines().map_while(|line| line.strip_prefix("## "))).join(" ")
}
