//! The pages that list the built-ins and the standard library are current. `DAPHNE_UPDATE=1 cargo test reference` writes them anew.

use std::collections::BTreeMap;

use frontend::script::library;
use ir::{Builtin, Definition};

const INTRODUCTION: &str = "# Built-in functions

This page is generated from the table of built-ins. Arguments in brackets are optional, and any may be given by name after
the positional ones. Operators and indexing are in [the language manual](../scripts/language.md).
";
const SECTIONS: [&str; 3] = [
    "Kernels\n\nEach is defined as md_homs, so it is fused, tuned and run on the target. Those that take a `scalar or matrix` in every place also take \
     [tensors](../scripts/tensors.md).",
    "Library operations\n\nThese run on the CPU. `sql`, joins, groups and set operations make [kernels of their own](../scripts/tables.md#how-a-query-runs).",
    "For converted DML\n\n[`daphne convert`](../scripts/dml.md) writes calls of these where DML computes differently.",
];

fn section(builtin: &Builtin) -> usize {
    if builtin.name.starts_with("dml.") { 2 } else { usize::from(!matches!(builtin.definition, Definition::Homs(_))) }
}

fn is_function(builtin: &Builtin) -> bool {
    builtin.name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._".contains(letter))
}

#[test]
fn the_reference_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (number, heading) in SECTIONS.iter().enumerate() {
        page += &format!("\n## {heading}\n\n| Call | Gives |\n|---|---|\n");
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for builtin in runtime::builtins(runtime::Mode::Plain).into_iter().filter(|builtin| is_function(builtin)) {
            assert!(!builtin.summary.is_empty(), "`{builtin}` has no summary");
            if section(builtin) == number {
                let row = format!("| `{builtin}` | {} |\n", builtin.summary.replace('|', "\\|"));
                rows.entry(builtin.name.to_lowercase()).or_default().push(row);
            }
        }
        page.extend(rows.into_values().flatten());
    }
    assert_current("builtins.md", &page);
}

#[test]
fn the_reference_of_the_library_is_current() {
    let mut page = "# Functions of the standard library\n\nThis page is generated from the library's sources. \
        [The standard library](../scripts/library.md) has an example and the conventions.\n"
        .to_owned();
    for module in library::names() {
        let (summary, functions) = library::contents(module).unwrap();
        page += &format!("\n## {module}\n\n{summary}\n\n| Call | Does or gives |\n|---|---|\n");
        for library::Function { name, parameters, summary, .. } in functions {
            let show =
                |(name, default): (String, Option<String>)| default.map_or(name.clone(), |it| format!("{name} = {it}"));
            page +=
                &format!("| `{name}({})` | {summary} |\n", Vec::from_iter(parameters.into_iter().map(show)).join(", "));
        }
    }
    assert_current("library.md", &page);
}

fn assert_current(name: &str, page: &str) {
    let path = format!("{}/docs/reference/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("DAPHNE_UPDATE").is_some() {
        std::fs::write(&path, page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `DAPHNE_UPDATE=1 cargo test reference`");
}

#[test]
fn the_page_on_models_lists_every_operator() {
    let page = include_str!("../../docs/models/onnx.md").split_once("## Operators").unwrap().1;
    let words = Vec::from_iter(page.split([' ', ',', '.', '\n']));
    assert_eq!(Vec::from_iter(onnx::operator_names().into_iter().filter(|name| !words.contains(name))), [""; 0]);
}
