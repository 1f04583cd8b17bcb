//! Finds and parses the files that a script names with `source`, and those of the functions in SystemDS's `builtin` folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use typed_arena::Arena;

use super::ast::{Block, Function, Statement, StatementKind};
use super::parser::parse;
use crate::ast::Name;
use crate::source::identity;
use crate::{Diagnostic, Parsed, Source, Sources, Span};

/// A file, by its place in [`Files::all`], and one of its statements.
pub type FunctionId = (usize, usize);

pub struct Files<'a> {
    trees: &'a Arena<Block>,
    pub sources: Sources,
    /// The script comes first.
    pub all: Vec<File<'a>>,
    by_identity: HashMap<PathBuf, Parsed<usize>>,
    /// A folder that is laid out as SystemDS's `scripts`.
    library: Option<&'a Path>,
}

pub struct File<'a> {
    pub path: PathBuf,
    pub tree: &'a Block,
    pub is_builtin: bool,
}

impl<'a> Files<'a> {
    pub fn new(script: &Source, library: Option<&'a Path>, trees: &'a Arena<Block>) -> Parsed<Self> {
        let file = File { path: script.name().into(), tree: trees.alloc(parse(script)?), is_builtin: false };
        let by_identity = HashMap::from([(identity(&file.path), Ok(0))]);
        Ok(Self { trees, sources: Sources::new(script), all: vec![file], by_identity, library })
    }

    pub fn statement(&self, (file, position): FunctionId) -> &'a Statement {
        &self.all[file].tree.statements[position]
    }

    pub fn function(&self, id: FunctionId) -> &'a Function {
        let StatementKind::Define(function) = &self.statement(id).kind else { unreachable!("it is a function's") };
        function
    }

    pub fn functions(&self, file: usize) -> impl Iterator<Item = (FunctionId, &'a Function)> + use<'a> {
        let function = move |(position, statement): (usize, &'a Statement)| match &statement.kind {
            StatementKind::Define(function) => Some(((file, position), function)),
            _ => None,
        };
        self.all[file].tree.statements.iter().enumerate().filter_map(function)
    }

    pub fn defined(&self, file: usize, name: &str) -> Option<FunctionId> {
        self.functions(file).find(|(_, function)| function.name.text == name).map(|(id, _)| id)
    }

    /// What a call means that is no call of the file's own function, nor of a built-in of ours.
    pub fn find(&mut self, file: usize, Name { text, span }: &Name) -> Parsed<Option<FunctionId>> {
        if let Some((namespace, name)) = text.split_once("::") {
            let sourced = self.sourced(file, namespace, *span)?;
            let lack =
                || Diagnostic::new(*span, format!("{} has no function `{name}`", self.all[sourced].path.display()));
            return self.defined(sourced, name).map(Some).ok_or_else(lack);
        }
        let is_name = text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let path = self.library.filter(|_| is_name).map(|library| library.join("builtin").join(format!("{text}.dml")));
        if let Some(path) = path.filter(|path| path.is_file()) {
            let own = self.load(&path, true, *span)?;
            return Ok(["m_", "f_", "s_", ""].iter().find_map(|prefix| self.defined(own, &format!("{prefix}{text}"))));
        }
        // SystemDS keeps the helpers of all those files in one namespace.
        let shares = file == 0 || self.all[file].is_builtin;
        Ok((0..self.all.len())
            .filter(|&own| shares && self.all[own].is_builtin)
            .find_map(|own| self.defined(own, text)))
    }

    /// The file that `file` calls `namespace`.
    pub fn sourced(&mut self, file: usize, namespace: &str, place: Span) -> Parsed<usize> {
        let mut folder = PathBuf::new();
        for Statement { kind, span, .. } in &self.all[file].tree.statements {
            match kind {
                StatementKind::SetFolder(path) => folder = path.into(),
                StatementKind::Source { path, namespace: own } if own == namespace => {
                    let found = self.locate(file, &folder.join(path)).ok_or_else(|| {
                        let help = "it is sought in the working folder, beside the script, and under --dml-path";
                        Diagnostic::new(*span, format!("there is no file {path}")).with_help(help)
                    })?;
                    return self.load(&found, false, *span);
                }
                _ => {}
            }
        }
        Err(Diagnostic::new(place, format!("no `source(…) as {namespace}` stands in this file")))
    }

    fn locate(&self, file: usize, written: &Path) -> Option<PathBuf> {
        let beside = [file, 0].map(|own| self.all[own].path.parent().map(|folder| folder.join(written)));
        let relative = written.strip_prefix(".").unwrap_or(written);
        let within =
            [Some(relative), relative.strip_prefix("scripts").ok()].map(|path| Some(self.library?.join(path?)));
        [Some(written.to_owned())].into_iter().chain(beside).chain(within).flatten().find(|path| path.is_file())
    }

    fn load(&mut self, path: &Path, is_builtin: bool, place: Span) -> Parsed<usize> {
        if let Some(known) = self.by_identity.get(&identity(path)) {
            return known.clone();
        }
        let source = Source::read(path).and_then(|source| self.sources.add(source));
        let tree = source.map_err(|error| Diagnostic::new(place, error.to_string())).and_then(|source| parse(&source));
        let number = tree.map(|tree| {
            self.all.push(File { path: path.into(), tree: self.trees.alloc(tree), is_builtin });
            self.all.len() - 1
        });
        self.by_identity.insert(identity(path), number.clone());
        number
    }
}
