//! Taking in records from elsewhere, and dropping what is no longer wanted.

use std::time::{Duration, SystemTime};

use rusqlite::{Params, params};

use crate::results::{self, milliseconds};
use crate::{Database, Error, Key, Search, Subject, Winner};

/// A winner that was found elsewhere.
#[derive(Clone, Debug)]
pub struct Offer {
    pub key: Key,
    pub subject: Subject,
    pub winner: Winner,
}

/// What became of an [`Offer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merged {
    Added,
    Replaced,
    /// The stored winner is the same, or no slower.
    Kept,
}

/// What to drop, besides machine code that is stale or belongs to no winner.
#[derive(Clone, Debug, Default)]
pub struct Pruning {
    /// Records, by their IDs.
    pub records: Vec<i64>,
    /// Runs of benchmarks.
    pub runs_older_than: Option<Duration>,
    pub trials: bool,
    pub baselines: Vec<String>,
    pub is_dry_run: bool,
}

/// How many of each were dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub records: usize,
    pub trials: usize,
    pub objects: usize,
    pub runs: usize,
    /// Of benchmarks in baselines.
    pub snapshots: usize,
}

impl Database {
    /// All or none. A stored configuration that `is_usable` refuses loses to any offer.
    pub fn merge(&mut self, offers: &[Offer], is_usable: impl Fn(&Offer, &str) -> bool) -> Result<Vec<Merged>, Error> {
        let transaction = self.write()?;
        let (search, mut outcomes) =
            (Search { technique: "import".into(), seed: 0, generator: String::new() }, Vec::new());
        for offer @ Offer { key, subject, winner } in offers {
            let is_beaten = |held: &Winner| match (winner.best_s, held.best_s) {
                (Some(_), None) => true,
                _ if held.config == winner.config => false,
                (Some(offered), Some(held)) if offered < held => true,
                _ => !is_usable(offer, &held.config),
            };
            let outcome = match results::winner_of(&transaction, key)? {
                None => Merged::Added,
                Some(held) if is_beaten(&held) => Merged::Replaced,
                Some(_) => Merged::Kept,
            };
            if outcome != Merged::Kept {
                let id = results::insert_search(&transaction, key, subject, &search)?;
                transaction
                    .prepare_cached("INSERT OR REPLACE INTO winners SELECT problem, id, ?, ?, ?, ?, started_at FROM searches WHERE id = ?")?
                    .execute(params![winner.config, winner.pins, winner.best_s, winner.default_s, id.0])?;
            }
            outcomes.push(outcome);
        }
        transaction.commit()?;
        Ok(outcomes)
    }

    /// Code is stale unless its compiler's version starts with `compiler`.
    pub fn prune(&mut self, what: &Pruning, compiler: &str) -> Result<Pruned, Error> {
        fn run(connection: &rusqlite::Connection, statement: &str, values: impl Params) -> Result<usize, Error> {
            Ok(connection.prepare_cached(statement)?.execute(values)?)
        }
        self.check_pages()?;
        let (all, mut pruned) = (self.write()?, Pruned::default());
        // A problem and its searches stay, since a search for it may be running.
        for id in &what.records {
            pruned.records += run(&all, "DELETE FROM winners WHERE problem = ?", [id])?;
            pruned.trials +=
                run(&all, "DELETE FROM trials WHERE search IN (SELECT id FROM searches WHERE problem = ?)", [id])?;
        }
        pruned.trials += run(&all, "DELETE FROM trials WHERE ?", [what.trials])?;
        pruned.objects = run(
            &all,
            "DELETE FROM code WHERE instr(compiler, ?) != 1 OR NOT EXISTS (
                 SELECT 1 FROM problems JOIN winners ON winners.problem = problems.id
                 WHERE (kernel, device, threads, config) = (code.kernel, code.device, code.threads, code.config))",
            [compiler],
        )?;
        if let Some(limit) = what.runs_older_than.and_then(|age| SystemTime::now().checked_sub(age)) {
            run(
                &all,
                "DELETE FROM timings WHERE run IN (SELECT id FROM runs WHERE started_at <= ?)",
                [milliseconds(limit)],
            )?;
            pruned.runs = run(&all, "DELETE FROM runs WHERE started_at <= ?", [milliseconds(limit)])?;
        }
        for name in &what.baselines {
            pruned.snapshots += run(&all, "DELETE FROM baselines WHERE name = ?", [name])?;
        }
        if !what.is_dry_run {
            all.commit()?;
            // It only gives the space back, and needs as much again while it runs.
            _ = self.connection.execute_batch("VACUUM");
        }
        Ok(pruned)
    }
}
