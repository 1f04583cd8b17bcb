//! What was measured of each CPU for the cost model, and of users' implementations of built-ins. Each table is made on first
//! use, and a version that lacks it ignores it.

use rusqlite::{OptionalExtension, params};

use crate::{Database, Error, Platform};

impl Database {
    pub fn store_rates(&mut self, on: &Platform, rates: &str) -> Result<(), Error> {
        let transaction = self.write()?;
        transaction.execute_batch(
            "CREATE TABLE IF NOT EXISTS rates (
                 device TEXT NOT NULL, threads INTEGER NOT NULL, rates TEXT NOT NULL, PRIMARY KEY (device, threads))",
        )?;
        transaction.execute("INSERT OR REPLACE INTO rates VALUES (?, ?, ?)", params![on.device, on.threads, rates])?;
        Ok(transaction.commit()?)
    }

    pub fn store_costs(&mut self, on: &Platform, implementation: &str, costs: &str) -> Result<(), Error> {
        let transaction = self.write()?;
        transaction.execute_batch(
            "CREATE TABLE IF NOT EXISTS costs (
                 device TEXT NOT NULL, threads INTEGER NOT NULL, implementation TEXT NOT NULL, costs TEXT NOT NULL,
                 PRIMARY KEY (device, threads, implementation))",
        )?;
        transaction.execute(
            "INSERT OR REPLACE INTO costs VALUES (?, ?, ?, ?)",
            params![on.device, on.threads, implementation, costs],
        )?;
        Ok(transaction.commit()?)
    }

    pub fn costs(&self, on: &Platform, implementation: &str) -> Result<Option<String>, Error> {
        if !self.connection.table_exists(None, "costs")? {
            return Ok(None);
        }
        let query = "SELECT costs FROM costs WHERE device = ? AND threads = ? AND implementation = ?";
        Ok(self
            .connection
            .query_row(query, params![on.device, on.threads, implementation], |row| row.get(0))
            .optional()?)
    }

    pub fn rates(&self, on: &Platform) -> Result<Option<String>, Error> {
        if !self.connection.table_exists(None, "rates")? {
            return Ok(None);
        }
        let query = "SELECT rates FROM rates WHERE device = ? AND threads = ?";
        Ok(self.connection.query_row(query, params![on.device, on.threads], |row| row.get(0)).optional()?)
    }
}
