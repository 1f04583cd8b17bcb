//! Finds and parses the files that a script imports, and gives each its prefix.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ir::{Builtin, KernelText};

use super::library;
use super::statement::{self, Import, ImportedKernel, Statement};
use crate::source::{LIBRARY, identity};
use crate::{Diagnostic, Diagnostics, Source, Sources, c, kernel};

/// A file counts each time that it is imported, so these also bound the work.
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 32;

/// The folders of each library. Those of `default_dirs` are searched for single files.
pub type ImportPaths = BTreeMap<String, Vec<PathBuf>>;

pub fn parse_with_imports(
    source: &Source,
    paths: &ImportPaths,
    sources: &mut Sources,
) -> Result<Vec<Statement>, Vec<Diagnostic>> {
    let mut loader = Loader { paths, sources, open: Vec::new(), mistakes: Vec::new() };
    let statements = loader.file(source);
    if loader.mistakes.is_empty() { Ok(statements) } else { Err(loader.mistakes) }
}

struct Loader<'a> {
    paths: &'a ImportPaths,
    sources: &'a mut Sources,
    /// The files whose imports are being followed.
    open: Vec<PathBuf>,
    mistakes: Vec<Diagnostic>,
}

/// What one file has imported so far.
#[derive(Default)]
struct Imported {
    files: HashSet<PathBuf>,
    /// Those that variables have. Files that hold only functions may share a prefix.
    prefixes: HashSet<String>,
}

impl Loader<'_> {
    fn file(&mut self, source: &Source) -> Vec<Statement> {
        let mut statements = statement::parse(source).unwrap_or_else(|mistakes| {
            self.mistakes.extend(mistakes);
            Vec::new()
        });
        let (path, mut imported) = (Path::new(source.name()), Imported::default());
        self.open.push(identity(path));
        for statement in &mut statements {
            if let Statement::Import(import) = statement
                && let Err(message) = self.follow(import, path.parent().unwrap_or(path), &mut imported)
            {
                self.mistakes.push(Diagnostic::new(import.span, message));
            }
        }
        self.open.pop();
        statements
    }

    fn follow(&mut self, import: &mut Import, folder: &Path, imported: &mut Imported) -> Result<(), String> {
        let written = Path::new(&import.path);
        let mut prefix = import.alias.clone().unwrap_or_else(|| stem(written));
        // A module's own imports must not meet the user's files.
        let (is_bare, is_in_module) = (written.extension().is_none(), folder == Path::new(LIBRARY));
        if let Some(folders) = self.paths.get(&import.path).filter(|_| is_bare && !is_in_module) {
            for path in scripts_in(folders)? {
                import.files.push((format!("{prefix}.{}", stem(&path)), self.load(&path, imported)?));
            }
            return Ok(());
        }
        let path = self.find(written, folder)?;
        if is_bare && (is_in_module || !path.is_file()) {
            import.files.push((prefix, self.module(&import.path, imported)?));
            return Ok(());
        }
        if path.extension().is_some_and(|extension| extension == "mdh") || c::is_c(&path) {
            let source = self.read(&path, imported)?;
            match kernel_file(&source, stem(&path), prefix) {
                Ok(contents) => (import.kernel, import.casts) = contents,
                Err(mistakes) => self.mistakes.extend_from_slice(mistakes.list()),
            }
            return Ok(());
        }
        let statements = self.load(&path, imported)?;
        if imported.prefixes.contains(&prefix) {
            if import.alias.is_some() {
                return Err(format!("an earlier import already has the prefix `{prefix}`"));
            }
            let parent = identity(path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new(".")));
            prefix = format!("{}.{prefix}", parent.file_name().unwrap_or_default().display());
        }
        if statements.iter().any(|statement| matches!(statement, Statement::Assign(..))) {
            imported.prefixes.insert(prefix.clone());
        }
        import.files.push((prefix, statements));
        Ok(())
    }

    fn find(&self, written: &Path, folder: &Path) -> Result<PathBuf, String> {
        let defaults = self.paths.get("default_dirs").into_iter().flatten().map(|default| default.join(written));
        let mut found = [folder.join(written)].into_iter().chain(defaults).filter(|path| path.exists());
        let first = found.next().unwrap_or_else(|| folder.join(written));
        match found.find(|other| identity(other) != identity(&first)) {
            Some(other) => {
                Err(format!("this import is ambiguous: it may be {} or {}", first.display(), other.display()))
            }
            None => Ok(first),
        }
    }

    fn load(&mut self, path: &Path, imported: &mut Imported) -> Result<Vec<Statement>, String> {
        let source = self.read(path, imported)?;
        Ok(self.file(&source))
    }

    fn module(&mut self, name: &str, imported: &mut Imported) -> Result<Vec<Statement>, String> {
        let source = library::module(name).ok_or_else(|| {
            format!("there is no file or library `{name}`; the standard library has {}", library::names().join(", "))
        })?;
        if !imported.files.insert(source.name().into()) {
            return Err(format!("this file has already imported `{name}`"));
        }
        let source = self.sources.add(source).map_err(|error| error.to_string())?;
        Ok(self.file(&source))
    }

    fn read(&mut self, path: &Path, imported: &mut Imported) -> Result<Source, String> {
        if self.open.contains(&identity(path)) {
            return Err(format!("{} would import itself", path.display()));
        }
        if !imported.files.insert(identity(path)) {
            return Err(format!("this file has already imported {}", path.display()));
        }
        if self.open.len() > MAX_DEPTH || self.sources.all().len() > MAX_FILES {
            return Err(format!("a script may have at most {MAX_FILES} imports in all, nested {MAX_DEPTH} deep"));
        }
        Source::read(path).and_then(|source| self.sources.add(source)).map_err(|error| error.to_string())
    }
}

/// Its kernel, and the casts to its value types.
fn kernel_file(
    source: &Source,
    stem: String,
    prefix: String,
) -> Result<(Option<ImportedKernel>, Vec<&'static Builtin>), Diagnostics> {
    let (file, text) =
        (kernel::parse_any(source)?, KernelText { file: source.name().into(), text: source.text().into() });
    let casts = if c::is_c(source.name().as_ref()) { Vec::new() } else { kernel::value_types(source)? };
    let imported =
        |file| Ok(ImportedKernel { file, builtin: kernel::imported(&text)?, stem, prefix, path: text.file.clone() });
    Ok((file.map(imported).transpose()?, casts))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

fn scripts_in(folders: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    let is_script = |path: &PathBuf| path.extension().is_some_and(|end| end == "daph" || end == "daphne");
    let mut scripts = Vec::new();
    for folder in folders {
        let entries = fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
        scripts.extend(entries.flatten().map(|entry| entry.path()).filter(is_script));
    }
    scripts.sort();
    Ok(scripts)
}
