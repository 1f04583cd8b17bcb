//! Writing a file so that it is either complete or as it was, even after a power failure.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use super::{FileError, Problem};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const DESCRIPTORS: &str = "/proc/self/fd";

/// Replaces the file at `path` once `write` has succeeded. A symbolic link is followed, and an existing
/// file's permissions are kept. A device or pipe, such as `/dev/stdout`, is written to directly.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), FileError> {
    Draft::write(path, |out| write(out))?.publish()
}

/// Complete contents that have not replaced their target yet. Dropping it leaves nothing behind.
pub(crate) struct Draft {
    path: PathBuf,
    /// Nothing if the contents had to be written in place.
    pending: Option<Replacement>,
}

/// A file that has no name until it is complete, so that even a killed process leaves nothing behind.
struct Replacement {
    file: File,
    /// Where the file system has no nameless files.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    pub fn write(
        path: &Path,
        write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<Self, FileError> {
        Self::of_file(path, |file| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            write(&mut out).and_then(|()| out.flush())
        })
    }

    pub fn of_file(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<Self, FileError> {
        let pending = replaceable(path).and_then(|target| match target {
            Some(target) => {
                let new = Replacement::of(target)?;
                fill(&new.file).and_then(|()| new.file.sync_all()).map(|()| Some(new))
            }
            None => {
                let file = File::options().append(true).open(path)?;
                fill(&file).and_then(|()| close(file)).map(|()| None)
            }
        });
        Ok(Self { path: path.to_owned(), pending: pending.map_err(|error| unwritable(path, &error))? })
    }

    /// Unless they went to a device or a pipe.
    pub fn contents(&self) -> Option<&File> {
        self.pending.as_ref().map(|new| &new.file)
    }

    pub fn publish(self) -> Result<(), FileError> {
        self.pending.map_or(Ok(()), Replacement::finish).map_err(|error| unwritable(&self.path, &error))
    }
}

/// The regular file, existing or not, that `path` leads to.
fn replaceable(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?.canonicalize()?;
        match fs::symlink_metadata(&path) {
            // A link to an open descriptor: its holder would not see a new file of the same name.
            Ok(_) if folder.starts_with("/proc") => return Ok(None),
            Ok(metadata) if metadata.is_symlink() => path = folder.join(fs::read_link(&path)?),
            Ok(metadata) => return Ok(metadata.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

impl Replacement {
    fn of(target: PathBuf) -> io::Result<Self> {
        // Renaming needs no right to the file itself, but a read-only one must not be replaced.
        let kept = match File::options().write(true).open(&target) {
            Ok(existing) => Some(existing.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let mode = kept.as_ref().map_or(0o666, Permissions::mode);
        let nameless =
            File::options().read(true).write(true).mode(mode).custom_flags(libc::O_TMPFILE).open(folder_of(&target)?);
        let (file, name) = match nameless {
            Ok(file) if Path::new(DESCRIPTORS).exists() => (file, None),
            _ => {
                let create =
                    |name: &Path| File::options().read(true).write(true).create_new(true).mode(mode).open(name);
                let (file, name) = beside(&target, create)?.into_parts();
                (file, Some(name))
            }
        };
        if let Some(permissions) = kept {
            file.set_permissions(permissions)?;
        }
        Ok(Self { file, name, target })
    }

    /// A link cannot replace a file, so a nameless one gets a temporary name first.
    fn finish(self) -> io::Result<()> {
        let name = match self.name {
            Some(name) => name,
            None => beside(&self.target, |name| link(&self.file, name))?.into_temp_path(),
        };
        close(self.file)?;
        name.persist(&self.target).map_err(|failure| failure.error)?;
        // Some file systems cannot flush a folder, and one may be writable without being readable.
        match File::open(folder_of(&self.target)?).and_then(|folder| folder.sync_all()) {
            Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
            outcome => outcome,
        }
    }
}

/// A network file system may report a failed write only here, and dropping a file ignores that.
#[allow(unsafe_code)]
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and nothing else owns it.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn folder_of(target: &Path) -> io::Result<&Path> {
    Ok(target.parent().ok_or(io::ErrorKind::IsADirectory)?)
}

/// Calls `create` with an unused name in the folder of `target`.
fn beside<T>(target: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".daphne-").make_in(folder_of(target)?, create)
}

/// Unlike [`fs::hard_link`], this follows the descriptor's symbolic link.
#[allow(unsafe_code)]
fn link(file: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(format!("{DESCRIPTORS}/{}", file.as_raw_fd()))?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    // SAFETY: both strings end in a zero and outlive the call.
    match unsafe { libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn unwritable(path: &Path, error: &io::Error) -> FileError {
    Problem::new(format!("cannot be written: {error}")).in_file(path)
}
