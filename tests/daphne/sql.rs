//! Queries give what SQLite gives. `DAPHNE_SEEDS=1000..3000 cargo test random_queries` runs other seeds.
//!
//! Labels, orders and messages are in `tests/scripts/sql*.daph`.

mod plans;
mod random;

use std::fs;
use std::ops::Range;

use engine::Engine;
use engine::script::{Optimization, Optimizations, Options, Tiers};
use engine::target::Device;
use rusqlite::types::ValueRef;

use crate::properties::seeds;
use crate::scripts::load_with;
use random::Dice;

pub struct Table {
    name: &'static str,
    /// Labels and value types.
    columns: Vec<(&'static str, &'static str)>,
    rows: Vec<Vec<String>>,
}

/// The same tables as files, and in SQLite.
struct Database {
    folder: tempfile::TempDir,
    sqlite: rusqlite::Connection,
    preamble: String,
}

impl Database {
    fn new(tables: &[Table]) -> Self {
        let (folder, sqlite) = (tempfile::tempdir().unwrap(), rusqlite::Connection::open_in_memory().unwrap());
        sqlite.execute_batch("PRAGMA case_sensitive_like = ON; BEGIN").unwrap();
        let mut preamble = String::new();
        for Table { name, columns, rows } in tables {
            let schema = Vec::from_iter(
                columns.iter().map(|(label, ty)| serde_json::json!({ "label": label, "valueType": ty })),
            );
            let meta = serde_json::json!({ "numRows": rows.len(), "numCols": columns.len(), "schema": schema });
            fs::write(folder.path().join(format!("{name}.csv.meta")), meta.to_string()).unwrap();
            fs::write(
                folder.path().join(format!("{name}.csv")),
                String::from_iter(rows.iter().map(|row| row.join(",") + "\n")),
            )
            .unwrap();
            preamble += &format!("registerView(\"{name}\", readFrame($folder + \"/{name}.csv\"));\n");

            let declared = columns.iter().map(|(label, ty)| match *ty {
                "str" => format!("{label} TEXT"),
                "f32" | "f64" => format!("{label} REAL"),
                _ => format!("{label} INTEGER"),
            });
            sqlite.execute_batch(&format!("CREATE TABLE {name} ({})", Vec::from_iter(declared).join(", "))).unwrap();
            let mut insert = sqlite
                .prepare(&format!("INSERT INTO {name} VALUES ({})", vec!["?"; columns.len()].join(", ")))
                .unwrap();
            for row in rows {
                insert
                    .execute(rusqlite::params_from_iter(
                        row.iter().map(|cell| Some(cell).filter(|cell| *cell != "nan")),
                    ))
                    .unwrap();
            }
        }
        Self { folder, sqlite, preamble }
    }

    /// Each row as its cells with commas between them. A missing value is empty.
    fn expected(&self, query: &str) -> Vec<String> {
        let mut statement = self.sqlite.prepare(query).unwrap_or_else(|why| panic!("{why}\n{query}"));
        let columns = statement.column_count();
        let cell = |cell: ValueRef| match cell {
            ValueRef::Integer(number) => spelt(number as f64),
            ValueRef::Real(number) => spelt(number),
            ValueRef::Null => String::new(),
            text => text.as_str().unwrap().into(),
        };
        let row =
            |row: &rusqlite::Row| Ok(Vec::from_iter((0..columns).map(|at| cell(row.get_ref_unwrap(at)))).join(","));
        statement.query_map([], row).unwrap().map(Result::unwrap).collect()
    }

    fn actual(&self, query: &str, optimizations: Optimizations, tiers: Tiers) -> Vec<String> {
        let text = format!("{}writeFrame(sql(\"{query}\"), $folder + \"/result.csv\");", self.preamble);
        let (script, mut engine) =
            (load_with(&text, self.folder.path(), optimizations, Vec::new()), Engine::on(Device::cpu(2), None, |_| {}));
        let outcome =
            script.run(&mut engine, Options { tiers, ..Options::default() }, &mut Vec::new(), &mut Vec::new());
        outcome.unwrap_or_else(|error| panic!("{error}"));
        let cell = |cell: &str| cell.parse().map_or_else(|_| cell.trim_matches('"').into(), spelt);
        let result = fs::read_to_string(self.folder.path().join("result.csv")).unwrap();
        result.lines().map(|line| Vec::from_iter(line.split(',').map(cell)).join(",")).collect()
    }

    /// Also that the optimiser keeps the order of the rows. Gives their number.
    fn check(&self, query: &str, is_ordered: bool, tiers: Tiers) -> usize {
        let (mut expected, mut actual) = (self.expected(query), self.actual(query, Optimizations::default(), tiers));
        if tiers == Tiers::EvaluateAll {
            let as_written = self.actual(query, Optimizations::default().without(Optimization::Queries), tiers);
            assert!(actual == as_written, "optimised, {actual:?}\nas written, {as_written:?}");
        }
        if !is_ordered {
            expected.sort();
            actual.sort();
        }
        let shown = |rows: &[String]| format!("{} rows, {:?}", rows.len(), &rows[..rows.len().min(40)]);
        assert!(actual == expected, "{query}\ngave {}\nand not {}", shown(&actual), shown(&expected));
        actual.len()
    }
}

fn spelt(number: f64) -> String {
    if number.is_nan() { String::new() } else { format!("{:.10e}", number + 0.0) }
}

fn check_seeds(usual: Range<u64>, queries: usize, tiers: Tiers) {
    let mut filled = Vec::new();
    for seed in seeds::chosen(usual) {
        let mut dice = Dice::new(seed);
        let database = Database::new(&["a", "b", "c"].map(|name| dice.table(name)));
        for (query, is_ordered) in (0..queries).map(|_| dice.query()) {
            let check = std::panic::AssertUnwindSafe(|| database.check(&query, is_ordered, tiers));
            filled.push(std::panic::catch_unwind(check).unwrap_or_else(|_| panic!("seed {seed}: {query}")) > 0);
        }
    }
    assert!(filled.len() <= queries || filled.iter().filter(|has_rows| **has_rows).count() * 3 > filled.len());
}

#[test]
fn random_queries_agree_with_sqlite_in_the_evaluator() {
    check_seeds(0..150, 10, Tiers::EvaluateAll);
}

#[test]
fn random_queries_agree_with_sqlite_when_compiled() {
    check_seeds(200..215, 3, Tiers::CompileAll);
}

#[test]
fn tables_that_several_threads_share_agree_with_sqlite() {
    let scattered = |row: i64| row * 2_654_435_761 % 1_000_003;
    let fact = |row: i64| {
        let (key, skewed) = (scattered(row) % 70_001, (scattered(row) % 1000 - 900).max(0));
        vec![
            key.to_string(),
            (key << 20).to_string(),
            skewed.to_string(),
            format!("{}.5", row % 50),
            format!("w{}", scattered(row) % 300),
        ]
    };
    let dimension =
        |row: i64| vec![(row + 1).to_string(), ((row + 1) << 20).to_string(), format!("n{}", scattered(row) % 400)];
    let database = Database::new(&[
        Table {
            name: "f",
            columns: vec![("k", "si64"), ("far", "si64"), ("skew", "si32"), ("x", "f64"), ("s", "str")],
            rows: (0..150_000).map(fact).collect(),
        },
        Table {
            name: "d",
            columns: vec![("k", "si64"), ("far", "si64"), ("name", "str")],
            rows: (0..68_000).map(dimension).collect(),
        },
    ]);
    for query in [
        "SELECT name, skew, sum(x), count(*) FROM d, f WHERE f.k = d.k AND name LIKE 'n1%' GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT f.far, avg(x), max(s) FROM f JOIN d ON f.far = d.far WHERE s >= 'w2' GROUP BY f.far ORDER BY 1",
        "SELECT far, x, count(DISTINCT s) FROM f GROUP BY far, x ORDER BY 3 DESC, 1, 2",
        "SELECT f.k, name FROM f LEFT JOIN d ON f.k = d.k AND x > 9 ORDER BY name NULLS FIRST, 1 DESC LIMIT 900",
        "SELECT count(*), min(x) FROM f WHERE far NOT IN (SELECT far FROM d WHERE name < 'n3')",
        "SELECT count(*), sum(f.x) FROM f JOIN f g ON f.k = g.k AND f.x < g.x",
    ] {
        assert!(database.check(query, true, Tiers::ByWork) > 0);
    }
}
