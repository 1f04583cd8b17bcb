//! Keeps a command from writing over the files that it works from.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::options::{Common, Location, Program};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The files that are spoken for, each with what it is.
pub(super) struct Destinations(Vec<(PathBuf, &'static str)>);

impl Destinations {
    pub fn new(program: &Program, common: &Common) -> Self {
        let other = if program.is_model() { "the model" } else { "the script" };
        let source = if program.is_kernel() { "the kernel's source" } else { other };
        let strategy = common.strategy.as_deref().map(|file| (file, "the strategy"));
        Self::beside([(program.file.as_path(), source)].into_iter().chain(strategy), &common.location)
    }

    pub fn beside<'a>(sources: impl IntoIterator<Item = (&'a Path, &'static str)>, location: &Location) -> Self {
        let mut taken: Vec<_> = sources.into_iter().map(|(file, what)| (resolve(file), what)).collect();
        if let Some(database) = location.find().as_deref().map(resolve) {
            let mut journal = database.clone().into_os_string();
            journal.push("-journal");
            taken.extend([(database, "the tuning database"), (journal.into(), "the tuning database's journal")]);
        }
        Self(taken)
    }

    pub fn protect(&mut self, file: &Path, what: &'static str) {
        self.0.push((resolve(file), what));
    }

    /// [`Self::claim`], for a file that must be known to have a place before the work is done.
    pub fn claim_file(&mut self, option: &str, path: &Path) -> Result<()> {
        let full = path::absolute(formats::file_of(path)).with_context(|| format!("{option} names no file"))?;
        ensure!(!full.is_dir(), "{option}: that is a folder");
        ensure!(full.parent().is_some_and(Path::is_dir), "{option}: its folder does not exist");
        self.claim(option, path)
    }

    /// Takes `path` for an output, which the user asked for with `option`.
    pub fn claim(&mut self, option: &str, path: &Path) -> Result<()> {
        let file = resolve(path);
        if let Some((_, what)) = self.0.iter().find(|(taken, _)| *taken == file) {
            bail!("{option} would overwrite {what}, {}", path.display());
        }
        self.0.push((file, "another output"));
        Ok(())
    }
}

/// Where writing to `path` would land. Unlike [`fs::canonicalize`], it needs no file there yet.
fn resolve(path: &Path) -> PathBuf {
    let mut path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for _ in 0..MOST_LINKS {
        let (Some(Ok(folder)), Some(name)) = (path.parent().map(fs::canonicalize), path.file_name()) else { break };
        let file = folder.join(name);
        let Ok(target) = fs::read_link(&file) else { return file };
        path = folder.join(target);
    }
    path
}
