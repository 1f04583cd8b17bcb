//! Opening, recognising and creating the file.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

const APPLICATION_ID: i64 = 0x4441_5048;
/// More than a search of several minutes stores.
const ROOM_BYTES: usize = 2 << 20;
const SCHEMA_VERSION: i64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a daphne tuning database")]
    Foreign,
    #[error("it was written by a newer daphne (schema {0}; this one knows {SCHEMA_VERSION})")]
    Newer(i64),
    #[error("it is locked by another process")]
    Locked,
    #[error("it is damaged")]
    Damaged,
    #[error("it or its folder is read-only")]
    ReadOnly,
    #[error("its disk is full")]
    Full,
    #[error("it is not a regular file")]
    NotAFile,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Sqlite(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::ReadOnly) => Self::ReadOnly,
            _ => match error {
                rusqlite::Error::SqlInputError { msg, .. } => Self::Sqlite(msg),
                other => Self::Sqlite(other.to_string()),
            },
        }
    }
}

/// An open database. Each operation waits for other processes no longer than the `patience` it was opened with.
pub struct Database {
    pub(crate) connection: Connection,
}

impl Database {
    /// Opens a database that may be read-only. A missing or empty file gives `None`.
    pub fn open(path: &Path, patience: Duration) -> Result<Option<Self>, Error> {
        if !path.exists() {
            return Ok(None);
        }
        let database = Self::connect(path, OpenFlags::empty(), patience)?;
        Ok((database.schema_version()? > 0).then_some(database))
    }

    /// Opens a database, creating it and its folder if need be. It proves that the file is sound and that there is room to
    /// write to it.
    pub fn create(path: &Path, patience: Duration) -> Result<Self, Error> {
        let path = std::path::absolute(path)?;
        if let Some(existing) = Self::open(&path, patience)? {
            existing.check_pages()?;
        }
        check_room(&path).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Error::ReadOnly,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => Error::Full,
            _ => error.into(),
        })?;
        let mut database = Self::connect(&path, OpenFlags::SQLITE_OPEN_CREATE, patience)?;
        if database.schema_version()? == 0 {
            database.create_tables()?;
        }
        // Only a write makes SQLite create its journal. Dropping the transaction undoes it.
        database.write()?.pragma_update(None, "application_id", APPLICATION_ID)?;
        Ok(database)
    }

    /// Reads the whole file.
    pub(crate) fn check_pages(&self) -> Result<(), Error> {
        let finding: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if finding == "ok" { Ok(()) } else { Err(Error::Damaged) }
    }

    /// Takes the write lock first: SQLite does not wait for a lock that a reader asks to upgrade.
    pub(crate) fn write(&mut self) -> Result<Transaction<'_>, Error> {
        Ok(self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?)
    }

    /// What `read` makes of each row.
    pub(crate) fn all<T>(
        &self,
        query: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        Ok(self.connection.prepare_cached(query)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    fn connect(path: &Path, flags: OpenFlags, patience: Duration) -> Result<Self, Error> {
        if path.exists() && !path.is_file() {
            return Err(Error::NotAFile);
        }
        // Absolute, because SQLite gives `:memory:` and `file:...` meanings of their own. It falls back
        // to reading by itself, and needs to write only to undo the work of a writer that was killed.
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
        connection.busy_timeout(patience)?;
        // The lock keeps writers out. SQLite misses a cut within the last page, and takes one byte for an empty file.
        let reading = connection.unchecked_transaction()?;
        let page: u32 = reading.query_row(
            "SELECT page_size FROM pragma_page_size, (SELECT count(*) FROM sqlite_schema)",
            [],
            |row| row.get(0),
        )?;
        if fs::metadata(path)?.len() % u64::from(page) != 0 {
            return Err(Error::Damaged);
        }
        drop(reading);
        Ok(Self { connection })
    }

    /// 0 for an empty file. Refuses what this version must not touch.
    pub(crate) fn schema_version(&self) -> Result<i64, Error> {
        let header: (i64, i64, i64) = self.connection.query_row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        match header {
            (0, 0, 0) => Ok(0),
            (APPLICATION_ID, SCHEMA_VERSION, _) => Ok(SCHEMA_VERSION),
            (APPLICATION_ID, version, _) if version > SCHEMA_VERSION => Err(Error::Newer(version)),
            _ => Err(Error::Foreign),
        }
    }

    fn create_tables(&mut self) -> Result<(), Error> {
        let transaction = self.write()?;
        // Another process may have been quicker.
        if transaction.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        }
        transaction.commit()?;
        self.schema_version().map(drop)
    }
}

/// By writing a nameless file beside the database, since quotas show in no other way.
fn check_room(path: &Path) -> io::Result<()> {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = real.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;
    tempfile::tempfile_in(folder)?.write_all(&vec![0; ROOM_BYTES])
}
