//! A file and its `.meta` file, replaced and opened as one.
//!
//! The `.meta` file is replaced first, by the old description with the new one under `next`, beside the digest of the new data.
//! Then the data is replaced, and then the `.meta` file again. So at every moment a reader can tell which description holds.
//! Where there was no `.meta` file, that first step makes a `.meta.next`, so that none appears before its data.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::atomic::{Draft, unwritable};
use super::{FileError, Problem, text, write_atomically};

/// Whoever holds the folder's lock for longer is no other write.
const PATIENCE: Duration = Duration::from_secs(2);

/// A symbolic link without one of its own shares that of its target.
pub fn meta_path(data: &Path) -> PathBuf {
    let own = data.with_added_extension("meta");
    let target = (data.is_symlink() && !own.exists()).then(|| data.canonicalize().ok()).flatten();
    target.map(|target| target.with_added_extension("meta")).filter(|shared| shared.exists()).unwrap_or(own)
}

fn next_path(data: &Path) -> PathBuf {
    meta_path(data).with_added_extension("next")
}

/// The text of the `.meta` file, or of what stands in for it.
fn meta_text(path: &Path) -> Result<Option<String>, FileError> {
    // A write may finish between two looks.
    for meta in [meta_path(path), next_path(path), meta_path(path)] {
        match text::read_description(&meta) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) => {}
            outcome => return outcome.map(Some).map_err(|error| Problem::from(error).in_file(&meta)),
        }
    }
    Ok(None)
}

/// The file at `path`, with the description that holds for it.
pub fn open(path: &Path) -> Result<(File, Option<String>), FileError> {
    let unreadable = |error| Problem::from(error).in_file(path);
    loop {
        let (file, description) = (File::open(path).map_err(unreadable)?, description(path)?);
        let (opened, current) = (file.metadata().map_err(unreadable)?, fs::metadata(path).map_err(unreadable)?);
        // Otherwise a write has come between the two.
        if !opened.is_file() || opened.ino() == current.ino() {
            return Ok((file, description));
        }
    }
}

/// Of the file that is at `path` now, as JSON.
pub fn description(path: &Path) -> Result<Option<String>, FileError> {
    let Some(text) = meta_text(path)? else { return Ok(None) };
    let Ok(Value::Object(mut old)) = serde_json::from_str(&text) else { return Ok(Some(text)) };
    let Some(mut next) = old.remove("next").filter(|next| next["digest"].is_string()) else { return Ok(Some(text)) };
    let is_replaced = path.is_file()
        && next["digest"]
            == File::open(path).and_then(|file| digest(&file)).map_err(|error| Problem::from(error).in_file(path))?;
    let chosen = if is_replaced { next["meta"].take() } else { old.into() };
    Ok(chosen.as_object().is_some_and(|keys| !keys.is_empty()).then(|| chosen.to_string()))
}

/// Puts `data` at `path`, with the `new` description or with none.
pub fn replace(path: &Path, data: Draft, new: Option<Value>) -> Result<(), FileError> {
    let (meta, next, _turn) = (meta_path(path), next_path(path), await_turn(path));
    let draft = |json: &Value| Draft::write(&meta, |out| write!(out, "{json}"));
    let old = description(path).ok().flatten().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let (old, last) = (old.filter(Value::is_object), new.as_ref().map(draft).transpose()?);
    let is_settled = !next.exists() && fs::read(&meta).ok() == new.as_ref().map(|json| json.to_string().into_bytes());
    let Some(contents) = data.contents().filter(|_| !is_settled) else {
        return data.publish().and_then(|()| last.filter(|_| !is_settled).map_or(Ok(()), Draft::publish));
    };
    let mut both = old.unwrap_or_else(|| json!({}));
    both["next"] = json!({ "digest": digest(contents).map_err(|error| unwritable(path, &error))?, "meta": new });
    write_atomically(if meta.exists() { &meta } else { &next }, |out| write!(out, "{both}"))?;
    data.publish()?;
    let remove = |file: &Path| {
        if file.exists() { fs::remove_file(file).map_err(|error| unwritable(file, &error)) } else { Ok(()) }
    };
    match last {
        Some(last) => last.publish().and_then(|()| remove(&next)),
        None => remove(&next).and_then(|()| remove(&meta)),
    }
}

/// Keeps the steps of two writes apart, where the folder can be locked.
pub fn await_turn(path: &Path) -> Option<File> {
    let (folder, start) = (File::open(std::path::absolute(path).ok()?.parent()?).ok()?, Instant::now());
    while matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)) && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
    Some(folder)
}

fn digest(file: &File) -> io::Result<String> {
    let (mut hasher, mut buffer, mut length) = (twox_hash::XxHash64::default(), vec![0; 1 << 18], 0);
    while let count @ 1.. = file.read_at(&mut buffer, length)? {
        hasher.write(&buffer[..count]);
        length += count as u64;
    }
    Ok(format!("xxh64:{:016x}", hasher.finish()))
}
