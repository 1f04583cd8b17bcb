//! Which crates and which files may depend on which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// Each crate with all that it may depend on, which stand above it.
const CRATES: [(&str, &str); 24] = [
    ("mdh", ""),
    ("elevate", ""),
    ("machine", ""),
    ("linalg", ""),
    ("tuner", ""),
    ("tuning-db", ""),
    ("ir", "mdh"),
    ("relational", "mdh ir"),
    ("values", "mdh machine ir relational"),
    ("cluster", "mdh machine ir values"),
    ("formats", "mdh ir relational values"),
    ("frontend", "mdh elevate ir"),
    ("optimizer", "mdh elevate ir"),
    ("lowering", "mdh elevate machine"),
    ("codegen", "mdh machine lowering"),
    ("evaluator", "mdh values"),
    ("onnx", "mdh ir values evaluator"),
    ("devices", "mdh machine values lowering codegen"),
    ("query", "mdh ir relational values"),
    ("runtime", "mdh machine linalg ir relational values formats lowering evaluator query"),
    (
        "engine",
        "mdh elevate machine tuner tuning-db ir values cluster formats frontend optimizer lowering evaluator onnx devices query runtime",
    ),
    ("bench", "mdh machine tuner tuning-db values frontend lowering codegen devices engine"),
    (
        ".",
        "mdh machine tuner tuning-db ir values cluster formats frontend lowering codegen onnx devices runtime engine bench",
    ),
    ("python", "mdh machine ir values formats frontend onnx devices"),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn manifest(folder: &str) -> toml::Table {
    fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap().parse().unwrap()
}

#[test]
fn each_crate_depends_on_just_those_listed_for_it() {
    let workspace = manifest(".");
    let members = workspace["workspace"]["members"].as_array().unwrap().iter().map(|member| member.as_str().unwrap());
    let members = BTreeSet::from_iter(members.chain(["."]));
    assert_eq!(members, CRATES.iter().map(|(folder, _)| *folder).collect());
    for (position, (folder, listed)) in CRATES.into_iter().enumerate() {
        let (manifest, listed) = (manifest(folder), BTreeSet::from_iter(listed.split_whitespace()));
        let all = manifest.get("dependencies").and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys);
        assert_eq!(listed, all.map(String::as_str).filter(|name| members.contains(name)).collect(), "{folder}");
        assert!(listed.iter().all(|name| CRATES[..position].iter().any(|(above, _)| above == name)), "{folder}");
    }
}

/// The segments of a path, or a module's from the root of its crate.
type Segments = Vec<String>;

/// What a file names, outside its tests and its inline modules.
#[derive(Default)]
struct Names {
    imported: Vec<Segments>,
    spelt_out: Vec<Segments>,
    /// The files that it declares as modules.
    children: Vec<String>,
}

impl Names {
    fn import(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.import(&extended(&path.ident), &path.tree),
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.imported.push(extended(ident));
            }
            syn::UseTree::Glob(_) => self.imported.push(prefix.into()),
            syn::UseTree::Group(group) => group.items.iter().for_each(|item| self.import(prefix, item)),
        }
    }
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_none() && item.ident != "tests" {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.spelt_out.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Modules(BTreeMap<Segments, Names>);

impl Modules {
    fn read(&mut self, sources: &Path, module: Segments) {
        let stem = module.iter().fold(sources.to_path_buf(), |path, name| path.join(name));
        let file =
            [stem.with_extension("rs"), stem.join("mod.rs"), stem.join("lib.rs")].into_iter().find(|it| it.exists());
        let mut names = Names::default();
        names.visit_file(&syn::parse_file(&fs::read_to_string(file.unwrap()).unwrap()).unwrap());
        names.children.iter().for_each(|child| self.read(sources, [&module[..], std::slice::from_ref(child)].concat()));
        self.0.insert(module, names);
    }

    /// The file that defines what `path` names in `module`, through any re-exports. `None` for another crate's.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let (mut at, mut rest) = (module.to_vec(), path);
        while let [first, others @ ..] = rest {
            match first.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0[&at].children.contains(first) => at.push(first.clone()),
                _ if rest.len() == path.len() => return None,
                _ => {
                    let import = self.0[&at].imported.iter().find(|import| import.last() == Some(first));
                    return import.map_or(Some(at.clone()), |import| self.resolve(&at, import));
                }
            }
            rest = others;
        }
        Some(at)
    }

    /// The files that depend on themselves by way of others. A module and its own parts may use each other.
    fn in_cycles(&self) -> Vec<String> {
        let uses = |module: &Segments| {
            let paths = self.0[module].imported.iter().chain(&self.0[module].spelt_out);
            let used = paths.filter_map(|path| self.resolve(module, path));
            BTreeSet::from_iter(used.filter(|used| !used.starts_with(module) && !module.starts_with(used)))
        };
        let edges = BTreeMap::from_iter(self.0.keys().map(|module| (module, uses(module))));
        let is_in_cycle = |module: &&Segments| {
            let (mut reached, mut open) = (BTreeSet::new(), vec![*module]);
            while let Some(next) = open.pop() {
                open.extend(edges[next].iter().filter(|used| reached.insert(*used)));
            }
            reached.contains(module)
        };
        self.0.keys().filter(is_in_cycle).map(|module| module.join("/")).collect()
    }
}

fn in_cycles(sources: &Path) -> Vec<String> {
    let mut modules = Modules::default();
    modules.read(sources, Vec::new());
    modules.in_cycles()
}

#[test]
fn no_files_import_each_other() {
    let of_crate =
        |(folder, _)| in_cycles(&root().join(folder).join("src")).into_iter().map(move |file| (folder, file));
    assert_eq!(Vec::from_iter(CRATES.into_iter().flat_map(of_crate)), []);
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let sources = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "use super::b::B; pub struct A(B);"),
        ("b.rs", "pub struct B(Box<crate::A>);"),
        ("c.rs", "use crate::A;"),
    ];
    files.into_iter().for_each(|(name, text)| fs::write(sources.path().join(name), text).unwrap());
    assert_eq!(in_cycles(sources.path()), ["a", "b"]);
}
