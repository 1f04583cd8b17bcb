//! What benchmarks leave behind: their history, named baselines, and the measured limits of devices.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rusqlite::{Row, params};
use sha2::{Digest, Sha256};

use crate::records::Platform;
use crate::results::{now, time_in};
use crate::{Database, Error};

/// One benchmark in one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    pub benchmark: String,
    /// The keys of the kernels that it ran.
    pub kernels: Vec<String>,
    pub seconds: f64,
    /// Its confidence interval.
    pub low_s: f64,
    pub high_s: f64,
    pub verdict: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PastTiming {
    pub started_at: SystemTime,
    pub label: String,
    pub platform: Platform,
    pub timing: Timing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaselineSummary {
    pub name: String,
    pub platform: Platform,
    pub benchmarks: u32,
}

impl Database {
    pub fn add_run(&mut self, label: &str, on: &Platform, timings: &[Timing]) -> Result<(), Error> {
        let transaction = self.write()?;
        let run = params![now(), label, on.device, on.threads];
        transaction.execute("INSERT INTO runs (started_at, label, device, threads) VALUES (?, ?, ?, ?)", run)?;
        let run = transaction.last_insert_rowid();
        for Timing { benchmark, kernels, seconds, low_s, high_s, verdict } in timings {
            let row = params![run, benchmark, kernels.join(","), seconds, low_s, high_s, verdict];
            transaction.execute("INSERT INTO timings VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
        }
        Ok(transaction.commit()?)
    }

    /// The oldest first.
    pub fn history(&self) -> Result<Vec<PastTiming>, Error> {
        self.all("SELECT * FROM runs JOIN timings ON run = id ORDER BY id, timings.rowid", [], |row| {
            let kernels = row.get::<_, String>("kernels")?.split_terminator(',').map(String::from).collect();
            let timing = Timing {
                benchmark: row.get("benchmark")?,
                kernels,
                seconds: row.get("seconds")?,
                low_s: row.get("low_s")?,
                high_s: row.get("high_s")?,
                verdict: row.get("verdict")?,
            };
            Ok(PastTiming {
                started_at: time_in(row, "started_at")?,
                label: row.get("label")?,
                platform: platform(row)?,
                timing,
            })
        })
    }

    /// `snapshots` go by benchmark. The baseline's other benchmarks stay.
    pub fn store_baseline(
        &mut self,
        name: &str,
        on: &Platform,
        snapshots: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let transaction = self.write()?;
        for (benchmark, snapshot) in snapshots {
            let row = params![name, on.device, on.threads, benchmark, &Sha256::digest(snapshot)[..], snapshot];
            transaction.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?, ?, ?, ?)", row)?;
        }
        Ok(transaction.commit()?)
    }

    /// Empty if there is none. A snapshot holds machine code, so one that is damaged is an error.
    pub fn baseline(&self, name: &str, on: &Platform) -> Result<BTreeMap<String, String>, Error> {
        let query = "SELECT benchmark, checksum, snapshot FROM baselines WHERE name = ? AND device = ? AND threads = ?";
        let rows: Vec<(String, Vec<u8>, String)> =
            self.all(query, params![name, on.device, on.threads], |row| row.try_into())?;
        let checked = |(benchmark, checksum, snapshot): (_, Vec<u8>, String)| {
            if Sha256::digest(&snapshot)[..] == checksum { Ok((benchmark, snapshot)) } else { Err(Error::Damaged) }
        };
        rows.into_iter().map(checked).collect()
    }

    pub fn baselines(&self) -> Result<Vec<BaselineSummary>, Error> {
        self.all("SELECT name, device, threads, count(*) FROM baselines GROUP BY 1, 2, 3", [], |row| {
            Ok(BaselineSummary { name: row.get(0)?, platform: platform(row)?, benchmarks: row.get(3)? })
        })
    }

    pub fn store_roofline(&mut self, on: &Platform, rates: &str) -> Result<(), Error> {
        let transaction = self.write()?;
        transaction
            .execute("INSERT OR REPLACE INTO rooflines VALUES (?, ?, ?)", params![on.device, on.threads, rates])?;
        Ok(transaction.commit()?)
    }

    pub fn rooflines(&self) -> Result<BTreeMap<Platform, String>, Error> {
        let rows = self.all("SELECT * FROM rooflines", [], |row| Ok((platform(row)?, row.get("rates")?)))?;
        Ok(rows.into_iter().collect())
    }
}

fn platform(row: &Row<'_>) -> rusqlite::Result<Platform> {
    Ok(Platform { device: row.get("device")?, threads: row.get("threads")? })
}
