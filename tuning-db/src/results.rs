//! Searches, their trials and their winners.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{OptionalExtension, Params, Row, params};

use crate::{Database, Error, Key, Likeness, Outcome, Record, Relative, Search, SearchId, Subject, Trial, Winner};

impl Database {
    pub fn begin_search(&mut self, key: &Key, subject: &Subject, search: &Search) -> Result<SearchId, Error> {
        let transaction = self.write()?;
        transaction.execute("INSERT OR REPLACE INTO kernels VALUES (?, ?)", [&key.kernel, &subject.definition])?;
        let Subject { name, description, likeness: Likeness { family, kin, extents }, .. } = subject;
        let (sizes, extents) = (join(&key.sizes), join(extents));
        let problem: i64 = transaction.query_row(
            "INSERT INTO problems (kernel, sizes, device, threads, name, description, family, kin, extents)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT DO UPDATE SET (name, description, family, kin, extents) = (?5, ?6, ?7, ?8, ?9) RETURNING id",
            params![key.kernel, sizes, key.device, key.threads, name, description, family, kin, extents],
            |row| row.get(0),
        )?;
        transaction.execute(
            "INSERT INTO searches (problem, technique, seed, generator, started_at) VALUES (?, ?, ?, ?, ?)",
            params![problem, search.technique, search.seed.cast_signed(), search.generator, now()],
        )?;
        let id = SearchId(transaction.last_insert_rowid());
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

    pub fn winner(&self, key: &Key) -> Result<Option<Winner>, Error> {
        let mut query = self.connection.prepare_cached(
            "SELECT winners.* FROM problems JOIN winners ON winners.problem = problems.id
             WHERE kernel = ? AND sizes = ? AND device = ? AND threads = ?",
        )?;
        Ok(query.query_row(params![key.kernel, join(&key.sizes), key.device, key.threads], winner).optional()?)
    }

    /// Every winner, oldest problem first.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        self.records_where("TRUE", [])
    }

    /// The winners of one kernel, whatever their sizes, devices and threads.
    pub fn records_of(&self, kernel: &str) -> Result<Vec<Record>, Error> {
        self.records_where("kernel = ?", [kernel])
    }

    /// The timed winners of one kin on one device, oldest problem first.
    pub fn relatives(&self, kin: &str, device: &str) -> Result<Vec<Relative>, Error> {
        let mut query = self.connection.prepare_cached(
            "SELECT * FROM problems JOIN winners ON winners.problem = problems.id
             WHERE kin = ? AND device = ? AND best_s IS NOT NULL ORDER BY problems.id",
        )?;
        Ok(query.query_map([kin, device], relative)?.collect::<Result<_, _>>()?)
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
        let mut query = self.connection.prepare(
            "SELECT trials.* FROM searches JOIN trials ON trials.search = searches.id
             WHERE problem = ? ORDER BY trials.id",
        )?;
        Ok(query.query_map([record.id], trial)?.collect::<Result<_, _>>()?)
    }

    fn records_where(&self, condition: &'static str, values: impl Params) -> Result<Vec<Record>, Error> {
        let mut query = self.connection.prepare_cached(&format!(
            "SELECT problems.*, winners.*, technique, seed, generator,
                    (SELECT count(*) FROM searches JOIN trials ON trials.search = searches.id
                     WHERE searches.problem = problems.id) AS trials
             FROM problems JOIN winners ON winners.problem = problems.id JOIN searches ON searches.id = winners.search
             WHERE {condition} ORDER BY problems.id"
        ))?;
        Ok(query.query_map(values, record)?.collect::<Result<_, _>>()?)
    }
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
    let sizes = numbers(row, "sizes")?;
    Ok(Record {
        id: row.get("id")?,
        key: Key { kernel: row.get("kernel")?, sizes, device: row.get("device")?, threads: row.get("threads")? },
        name: row.get("name")?,
        description: row.get("description")?,
        winner: winner(row)?,
        search: Search {
            technique: row.get("technique")?,
            seed: row.get::<_, i64>("seed")?.cast_unsigned(),
            generator: row.get("generator")?,
        },
        stored_at: UNIX_EPOCH + Duration::from_millis(row.get::<_, i64>("stored_at")?.unsigned_abs()),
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

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}
