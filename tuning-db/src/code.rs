//! Compiled code: a cache, since any of it can be made again from its configuration.

use std::path::Path;
use std::time::Duration;

use rusqlite::{OptionalExtension, params};
use sha2::{Digest, Sha256};

use crate::{Database, Error, Key};

/// Objects that belong to no winner are dropped once this many have been stored after them.
const SPARE_OBJECTS: i64 = 2000;

/// The sizes in `key` play no part: code takes them at run time.
#[derive(Clone, Copy, Debug)]
pub struct CodeKey<'a> {
    pub key: &'a Key,
    pub config: &'a str,
    /// The version of the code generator.
    pub compiler: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Code {
    Valid(Vec<u8>),
    Absent,
    /// From another version of the code generator.
    Stale,
    /// It does not match its checksum.
    Damaged,
}

impl CodeKey<'_> {
    /// Covers the key too, so that a damaged index cannot hand out another kernel's code.
    fn checksum(&self, object: &[u8]) -> Vec<u8> {
        let Key { kernel, device, threads, .. } = self.key;
        let key = format!("{kernel}\0{device}\0{threads}\0{}\0{}\0", self.config, self.compiler);
        Sha256::new().chain_update(key).chain_update(object).finalize().to_vec()
    }
}

impl Database {
    pub fn code(&self, wanted: CodeKey<'_>) -> Result<Code, Error> {
        let Key { kernel, device, threads, .. } = wanted.key;
        let row: Option<(String, Vec<u8>, Vec<u8>)> = self
            .connection
            .prepare_cached(
                "SELECT compiler, checksum, object FROM code
                 WHERE kernel = ? AND device = ? AND threads = ? AND config = ?",
            )?
            .query_row(params![kernel, device, threads, wanted.config], |row| row.try_into())
            .optional()?;
        Ok(match row {
            None => Code::Absent,
            Some((compiler, ..)) if compiler != wanted.compiler => Code::Stale,
            Some((_, checksum, object)) if checksum == wanted.checksum(&object) => Code::Valid(object),
            Some(_) => Code::Damaged,
        })
    }

    /// Stores `objects` if that needs no waiting. It makes a database where there is no file.
    pub fn cache_code<'a>(
        path: &Path,
        objects: impl IntoIterator<Item = (CodeKey<'a>, &'a [u8])>,
    ) -> Result<(), Error> {
        let existing = Self::open(path, Duration::ZERO)?;
        let database = if path.exists() { existing } else { Some(Self::create(path, Duration::ZERO)?) };
        database.map_or(Ok(()), |mut database| database.store_code(objects))
    }

    /// Stores all of `objects` or none, in place of stale and damaged ones.
    pub fn store_code<'a>(&mut self, objects: impl IntoIterator<Item = (CodeKey<'a>, &'a [u8])>) -> Result<(), Error> {
        let transaction = self.write()?;
        for (code, object) in objects {
            let Key { kernel, device, threads, .. } = code.key;
            transaction.execute(
                "INSERT OR REPLACE INTO code (kernel, device, threads, config, compiler, checksum, object)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![kernel, device, threads, code.config, code.compiler, code.checksum(object), object],
            )?;
            transaction.execute(
                "DELETE FROM code WHERE id = last_insert_rowid() - ? AND NOT EXISTS (
                     SELECT 1 FROM problems JOIN winners ON winners.problem = problems.id
                     WHERE problems.kernel = code.kernel AND winners.config = code.config)",
                [SPARE_OBJECTS],
            )?;
        }
        Ok(transaction.commit()?)
    }
}
