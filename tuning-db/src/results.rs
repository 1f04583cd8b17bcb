//! Searches, their trials and their winners.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::{
    Database, Error, Key, Likeness, Outcome, Platform, Record, Relative, Search, SearchId, Subject, Trial, Winner,
};

/// How many rows a look around a missing record reads in each direction, so that its cost is the same in any database.
const NEAREST: u32 = 128;
/// Of the year 9999, the last that can be printed.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;

impl Database {
    pub fn begin_search(&mut self, key: &Key, subject: &Subject, search: &Search) -> Result<SearchId, Error> {
        let transaction = self.write()?;
        let id = insert_search(&transaction, key, subject, search)?;
        transaction.commit()?;
        Ok(id)
    }

    pub fn add_trials(&mut self, search: SearchId, trials: &[Trial]) -> Result<(), Error> {
        let transaction = self.write()?;
        for trial in trials {
            let (outcome, seconds, reason) = match &trial.outcome {
                Outcome::Timed(seconds) => ("timed", Some(seconds), None),
                Outcome::Timeout => ("timeout", None, None),
                Outcome::Rejected(reason) => ("rejected", None, Some(reason)),
            };
            transaction.execute(
                "INSERT INTO trials (search, elapsed_s, config, pins, outcome, seconds, reason)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![search.0, trial.elapsed_s, trial.config, trial.pins, outcome, seconds, reason],
            )?;
        }
        Ok(transaction.commit()?)
    }

    /// A search is trusted to have compared `winner` with the one it started from. A winner that
    /// another search has stored since then stays, unless it is slower.
    pub fn store_winner(&mut self, search: SearchId, winner: &Winner) -> Result<(), Error> {
        let transaction = self.write()?;
        transaction.execute(
            "INSERT INTO winners SELECT problem, id, ?2, ?3, ?4, ?5, ?6 FROM searches WHERE id = ?1
             ON CONFLICT DO UPDATE SET (search, config, pins, best_s, default_s, stored_at) = (?1, ?2, ?3, ?4, ?5, ?6)
             WHERE search = ?1 OR best_s IS NULL OR ?4 < best_s
                OR stored_at < (SELECT started_at FROM searches WHERE id = ?1)",
            params![search.0, winner.config, winner.pins, winner.best_s, winner.default_s, now()],
        )?;
        Ok(transaction.commit()?)
    }

    /// Removes a search that failed, with its trials. With `keeps_winner`, one that it has stored stays.
    pub fn withdraw_search(&mut self, SearchId(search): SearchId, keeps_winner: bool) -> Result<(), Error> {
        let transaction = self.write()?;
        transaction.execute("DELETE FROM trials WHERE search = ?", [search])?;
        transaction.execute(
            "DELETE FROM code WHERE NOT ?2 AND (kernel, device, threads, config) IN (
                 SELECT kernel, device, threads, config FROM problems JOIN winners ON winners.problem = problems.id
                 WHERE search = ?1)",
            params![search, keeps_winner],
        )?;
        transaction.execute("DELETE FROM winners WHERE search = ? AND NOT ?", params![search, keeps_winner])?;
        transaction
            .execute("DELETE FROM searches WHERE id = ? AND id NOT IN (SELECT search FROM winners)", [search])?;
        Ok(transaction.commit()?)
    }

    pub fn winner(&self, key: &Key) -> Result<Option<Winner>, Error> {
        winner_of(&self.connection, key)
    }

    /// Every winner, oldest problem first.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        let query = "SELECT problems.*, winners.*, technique, seed, generator,
                   (SELECT count(*) FROM searches JOIN trials ON trials.search = searches.id
                    WHERE searches.problem = problems.id) AS trials
            FROM problems JOIN winners ON winners.problem = problems.id JOIN searches ON searches.id = winners.search
            ORDER BY problems.id";
        self.all(query, [], record)
    }

    /// Of a few winners of the same kernel, the key that is most like `key`.
    pub fn similar_key(&self, key: &Key) -> Result<Option<Key>, Error> {
        let mut query = self.connection.prepare_cached(
            "WITH won AS NOT MATERIALIZED (SELECT problems.* FROM problems JOIN winners ON problem = id WHERE kernel = ?1)
             SELECT * FROM (SELECT * FROM (SELECT * FROM won WHERE sizes = ?2 LIMIT ?4) UNION ALL SELECT * FROM (SELECT * FROM won LIMIT ?4))
             ORDER BY device != ?3, sizes != ?2, id LIMIT 1",
        )?;
        Ok(query.query_row(params![key.kernel, join(&key.sizes), key.device, NEAREST], key_in).optional()?)
    }

    /// The timed winners of one family whose first extents are nearest to its own, oldest problem first.
    pub fn neighbours(&self, of: &Likeness, on: &Platform) -> Result<Vec<Relative>, Error> {
        let query = "WITH same AS NOT MATERIALIZED (
                SELECT id, CAST(extents AS INTEGER) AS first FROM problems WHERE family = ?1 AND device = ?2 AND threads = ?3)
            SELECT * FROM problems JOIN winners ON problem = id WHERE best_s IS NOT NULL AND id IN (
                SELECT id FROM (SELECT id FROM same WHERE first >= ?4 ORDER BY first LIMIT ?5)
                UNION SELECT id FROM (SELECT id FROM same WHERE first < ?4 ORDER BY first DESC LIMIT ?5))
            ORDER BY id";
        let values = params![of.family, on.device, on.threads, of.extents.first().unwrap_or(&0), NEAREST];
        self.all(query, values, relative)
    }

    /// The timed winners of one kin on one device, oldest problem first.
    pub fn relatives(&self, kin: &str, device: &str) -> Result<Vec<Relative>, Error> {
        let query = "SELECT * FROM problems JOIN winners ON winners.problem = problems.id
            WHERE kin = ? AND device = ? AND best_s IS NOT NULL ORDER BY problems.id";
        self.all(query, [kin, device], relative)
    }

    /// The trials of each search for `key` under one version of the generator, in the order they were made.
    pub fn searches(&self, key: &Key, generator: &str) -> Result<Vec<Vec<Trial>>, Error> {
        let mut query = self.connection.prepare(
            "SELECT trials.* FROM problems JOIN searches ON searches.problem = problems.id
                JOIN trials ON trials.search = searches.id
             WHERE kernel = ? AND sizes = ? AND device = ? AND threads = ? AND generator = ? ORDER BY trials.id",
        )?;
        let mut rows = query.query(params![key.kernel, join(&key.sizes), key.device, key.threads, generator])?;
        let mut searches = BTreeMap::<i64, Vec<_>>::new();
        while let Some(row) = rows.next()? {
            searches.entry(row.get("search")?).or_default().push(trial(row)?);
        }
        Ok(searches.into_values().collect())
    }

    /// The serialised kernel of a record.
    pub fn definition(&self, record: &Record) -> Result<String, Error> {
        let query = "SELECT definition FROM kernels WHERE key = ?";
        Ok(self.connection.query_row(query, [&record.key.kernel], |row| row.get(0))?)
    }

    /// The trials of all searches for a record's key, in the order they were made.
    pub fn trials(&self, record: &Record) -> Result<Vec<Trial>, Error> {
        let query = "SELECT trials.* FROM searches JOIN trials ON trials.search = searches.id
            WHERE problem = ? ORDER BY trials.id";
        self.all(query, [record.id], trial)
    }
}

pub(crate) fn insert_search(
    connection: &Connection,
    key: &Key,
    subject: &Subject,
    search: &Search,
) -> Result<SearchId, Error> {
    connection
        .prepare_cached("INSERT OR REPLACE INTO kernels VALUES (?, ?)")?
        .execute([&key.kernel, &subject.definition])?;
    let Subject { name, description, likeness: Likeness { family, kin, extents }, .. } = subject;
    let (sizes, extents) = (join(&key.sizes), join(extents));
    let mut upsert = connection.prepare_cached(
        "INSERT INTO problems (kernel, sizes, device, threads, name, description, family, kin, extents)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT DO UPDATE SET (name, description, family, kin, extents) = (?5, ?6, ?7, ?8, ?9) RETURNING id",
    )?;
    let values = params![key.kernel, sizes, key.device, key.threads, name, description, family, kin, extents];
    let problem: i64 = upsert.query_row(values, |row| row.get(0))?;
    connection
        .prepare_cached(
            "INSERT INTO searches (problem, technique, seed, generator, started_at) VALUES (?, ?, ?, ?, ?)",
        )?
        .execute(params![problem, search.technique, search.seed.cast_signed(), search.generator, now()])?;
    Ok(SearchId(connection.last_insert_rowid()))
}

pub(crate) fn winner_of(connection: &Connection, key: &Key) -> Result<Option<Winner>, Error> {
    let mut query = connection.prepare_cached(
        "SELECT winners.* FROM problems JOIN winners ON winners.problem = problems.id
         WHERE kernel = ? AND sizes = ? AND device = ? AND threads = ?",
    )?;
    Ok(query.query_row(params![key.kernel, join(&key.sizes), key.device, key.threads], winner).optional()?)
}

fn key_in(row: &Row<'_>) -> rusqlite::Result<Key> {
    Ok(Key {
        kernel: row.get("kernel")?,
        sizes: numbers(row, "sizes")?,
        device: row.get("device")?,
        threads: row.get("threads")?,
    })
}

fn winner(row: &Row<'_>) -> rusqlite::Result<Winner> {
    Ok(Winner {
        config: row.get("config")?,
        pins: row.get("pins")?,
        best_s: row.get("best_s")?,
        default_s: row.get("default_s")?,
    })
}

fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        id: row.get("id")?,
        key: key_in(row)?,
        name: row.get("name")?,
        description: row.get("description")?,
        winner: winner(row)?,
        search: Search {
            technique: row.get("technique")?,
            seed: row.get::<_, i64>("seed")?.cast_unsigned(),
            generator: row.get("generator")?,
        },
        stored_at: time_in(row, "stored_at")?,
        trials: row.get("trials")?,
    })
}

fn relative(row: &Row<'_>) -> rusqlite::Result<Relative> {
    Ok(Relative {
        likeness: Likeness { family: row.get("family")?, kin: row.get("kin")?, extents: numbers(row, "extents")? },
        threads: row.get("threads")?,
        description: row.get("description")?,
        winner: winner(row)?,
    })
}

fn trial(row: &Row<'_>) -> rusqlite::Result<Trial> {
    let outcome = match row.get::<_, String>("outcome")?.as_str() {
        "timed" => Outcome::Timed(row.get("seconds")?),
        "timeout" => Outcome::Timeout,
        _ => Outcome::Rejected(row.get("reason")?),
    };
    Ok(Trial { elapsed_s: row.get("elapsed_s")?, config: row.get("config")?, pins: row.get("pins")?, outcome })
}

fn join(numbers: &[i64]) -> String {
    numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

fn numbers(row: &Row<'_>, column: &str) -> rusqlite::Result<Vec<i64>> {
    Ok(row.get::<_, String>(column)?.split(',').filter_map(|number| number.parse().ok()).collect())
}

pub(crate) fn now() -> i64 {
    milliseconds(SystemTime::now())
}

pub(crate) fn milliseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub(crate) fn time_in(row: &Row<'_>, column: &str) -> rusqlite::Result<SystemTime> {
    Ok(UNIX_EPOCH + Duration::from_millis(row.get::<_, i64>(column)?.clamp(0, LAST_MILLISECOND) as u64))
}
