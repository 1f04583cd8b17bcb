//! Files that hold several named arrays, of which a path such as `data.h5:/group/x` means one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::atomic::{Draft, unwritable};
use super::{FileError, Problem, pair};

pub const HDF5_EXTENSIONS: [&str; 2] = ["h5", "hdf5"];
/// How many names a message lists.
pub const MOST_LISTED: usize = 50;
const PATIENCE: Duration = Duration::from_secs(10);

/// The file that `path` leads to, and the name that follows its colon.
pub fn split(path: &Path) -> (&Path, Option<&str>) {
    let text = path.to_str().unwrap_or_default();
    let ends_container = |&(colon, _): &(usize, &str)| {
        let extension = super::extension(text[..colon].as_ref());
        extension == "npz" || HDF5_EXTENSIONS.contains(&extension.as_str())
    };
    match text.match_indices(':').find(ends_container) {
        Some((colon, _)) => (text[..colon].as_ref(), Some(&text[colon + 1..]).filter(|name| !name.is_empty())),
        None => (path, None),
    }
}

/// For a `wanted` name that is not among `names`, or for none where there is a choice.
pub fn lack(noun: &str, wanted: Option<&str>, names: &[String]) -> Problem {
    let shown = Vec::from_iter(
        names.iter().take(MOST_LISTED).map(|name| format!("`{:.200}`", name.escape_debug().to_string())),
    );
    let listed = shown.join(", ") + if names.len() > MOST_LISTED { " and more" } else { "" };
    Problem::new(match wanted {
        _ if names.is_empty() => format!("the file has no {noun} at all"),
        Some(wanted) => format!("the file has no {noun} `{wanted}`; it has {listed}"),
        None => format!("name the {noun} after a colon; the file has {listed}"),
    })
}

/// Replaces the file with what `write` makes of the old one, which is locked meanwhile as the HDF5 library would lock it.
pub fn rewrite(path: &Path, write: impl FnOnce(Option<&File>, &File) -> io::Result<()>) -> Result<(), FileError> {
    let (file, failure) = (split(path).0, |error| unwritable(path, &error));
    // A file that is not there yet cannot be locked.
    let _turn = (!file.exists()).then(|| pair::await_turn(file));
    let old = locked(file).map_err(failure)?;
    let has_contents = |old: &&File| old.metadata().is_ok_and(|metadata| metadata.len() > 0);
    Draft::of_file(file, |new| write(old.as_ref().filter(has_contents), new))?.publish()
}

fn locked(path: &Path) -> io::Result<Option<File>> {
    let start = Instant::now();
    while path.is_file() {
        let file = File::open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() > PATIENCE => {
                return Err(io::Error::other("another program has it open"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            // Otherwise another write has replaced it. Some file systems have no locks.
            _ if file.metadata()?.ino() == fs::metadata(path)?.ino() => return Ok(Some(file)),
            _ => {}
        }
    }
    Ok(None)
}
