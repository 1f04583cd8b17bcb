//! Draws tables, and queries on them that mean the same to SQLite.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::Table;

const WORDS: [&str; 7] = ["a", "ab", "Ab", "b", "ba", "c%", "größe"];
const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    Float,
    Text,
}
use Kind::{Float, Integer, Text};

/// The visible columns. One that is listed twice is drawn more often.
type Scope = Vec<(String, Kind)>;

pub struct Dice {
    random: ChaCha8Rng,
    aliases: usize,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { random: ChaCha8Rng::seed_from_u64(seed), aliases: 0 }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random.random_range(0..bound)
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.random).unwrap().clone()
    }

    /// Its keys are unique and dense, far apart, repeated or skewed. Its floats are quarters, so their sums are exact.
    pub fn table(&mut self, name: &'static str) -> Table {
        let (rows, shape) = (self.pick(&[0, 1, 5, 9, 14, 23, 23, 37]), self.below(6));
        let mut keys: Vec<_> = (0..rows as i64).collect();
        keys.shuffle(&mut self.random);
        let key_type = if shape < 3 { self.pick(&["si64", "si64", "si32", "ui8", "ui64"]) } else { "si64" };
        let row = |key: i64| {
            let key = match shape {
                0 => key + 1,
                1 => key,
                2 => self.below(6) as i64,
                3 => (key - 3) * if key % 2 == 0 { 1 } else { 1 << 24 },
                4 => key - 7,
                _ => (self.below(30) as i64 - 20).max(2),
            };
            let float =
                if self.below(5) == 0 { "nan".into() } else { format!("{:.2}", (self.below(17) as f64 - 6.0) / 4.0) };
            vec![key.to_string(), (self.below(9) as i64 - 2).to_string(), float, self.pick(&WORDS).into()]
        };
        let rows = keys.into_iter().map(row).collect();
        Table {
            name,
            columns: vec![
                ("k", key_type),
                ("v", self.pick(&["si64", "si8"])),
                ("x", self.pick(&["f64", "f32"])),
                ("s", "str"),
            ],
            rows,
        }
    }

    /// With whether it orders its rows.
    pub fn query(&mut self) -> (String, bool) {
        let kinds = self.kinds();
        let body = match self.below(8) {
            0 => {
                let operation = self.pick(&["UNION", "UNION ALL", "INTERSECT", "EXCEPT"]);
                format!("{} {operation} {}", self.select(&kinds, 1), self.select(&kinds, 1))
            }
            1 => {
                let outputs =
                    Vec::from_iter((0..kinds.len()).map(|at| format!("{}.c{at} AS c{at}", self.pick(&["p", "q"]))));
                format!(
                    "WITH w AS ({}) SELECT {} FROM w p JOIN w q USING (c0)",
                    self.select(&kinds, 1),
                    outputs.join(", ")
                )
            }
            _ => self.select(&kinds, 2),
        };
        if self.below(3) == 0 { (self.ordered(body, kinds.len()), true) } else { (body, false) }
    }

    fn kinds(&mut self) -> Vec<Kind> {
        (0..=self.below(3)).map(|_| self.pick(&[Integer, Integer, Float, Text])).collect()
    }

    fn ordered(&mut self, body: String, columns: usize) -> String {
        let key = |at: usize| {
            let name = self.pick(&[format!("c{at}"), (at + 1).to_string()]);
            format!("{name} {} NULLS {}", self.pick(&["ASC", "DESC"]), self.pick(&["FIRST", "LAST"]))
        };
        let keys: Vec<_> = (0..columns).rev().map(key).collect();
        let limit = format!(" LIMIT {} OFFSET {}", self.below(12), self.below(3));
        format!("{body} ORDER BY {}{}", keys.join(", "), self.pick(&["", &limit]))
    }

    fn select(&mut self, kinds: &[Kind], depth: usize) -> String {
        let (from, scope, mut conditions) = self.from(depth);
        conditions.extend((0..self.below(3) / 2 + self.below(2)).map(|_| self.condition(&scope, 2, depth)));
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        let (values, grouping): (Vec<_>, _) = if self.below(5) < 2 {
            let mut keys: Scope = self.kinds().into_iter().map(|kind| (self.pick_value(&scope, kind), kind)).collect();
            keys.truncate(self.below(4));
            let mut grouped = keys.clone();
            grouped.extend([Integer, Integer, Float, Text].map(|kind| (self.aggregate(&scope, kind), kind)));
            let mut clause = Vec::from_iter(keys.iter().map(|(key, _)| key.as_str())).join(", ");
            if !keys.is_empty() {
                let having = format!(" HAVING {}", self.condition(&grouped, 1, 0));
                clause = format!(" GROUP BY {clause}{}", self.pick(&["", "", &having]));
            }
            (kinds.iter().map(|&kind| self.pick_value(&grouped, kind)).collect(), clause)
        } else {
            (kinds.iter().map(|&kind| self.value(&scope, kind, 2, depth)).collect(), String::new())
        };
        let items = Vec::from_iter(values.iter().enumerate().map(|(at, value)| format!("{value} AS c{at}"))).join(", ");
        format!("SELECT {}{items} FROM {from}{filter}{grouping}", self.pick(&["", "", "", "DISTINCT "]))
    }

    /// One that reads a column, since a constant would count to one.
    fn pick_value(&mut self, scope: &Scope, kind: Kind) -> String {
        let column = self.column(scope, kind);
        match (self.below(5), kind) {
            (0, Integer) => format!("({column} % 3)"),
            (0, Text) => format!("lower({column})"),
            _ => column,
        }
    }

    /// With the conditions of the joins that are written in `WHERE`.
    fn from(&mut self, depth: usize) -> (String, Scope, Vec<String>) {
        let ((mut text, mut scope), mut conditions, uses_commas) = (self.source(depth), Vec::new(), self.below(4) == 0);
        for _ in 0..self.below(depth + 2) {
            let (table, own) = self.source(depth.saturating_sub(1));
            let mut tests = vec![self.link(&scope, &own)];
            let both = [scope.clone(), own.clone()].concat();
            match self.below(6) {
                0 => tests.push(self.link(&scope, &own)),
                1 => tests.push(self.condition(&both, 1, 0)),
                _ => {}
            }
            if uses_commas {
                text += &format!(", {table}");
                conditions.extend(tests);
            } else {
                let join =
                    self.pick(&["JOIN", "INNER JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
                text += &format!(" {join} {table} ON {}", tests.join(" AND "));
            }
            scope = both;
        }
        (text, scope, conditions)
    }

    fn link(&mut self, left: &Scope, right: &Scope) -> String {
        let kind = self.pick(&[Integer, Integer, Integer, Integer, Integer, Float, Text]);
        let symbol = self.pick(&["=", "=", "=", "=", "=", "=", "=", "<", "IS NOT DISTINCT FROM"]);
        let other = if kind == Text || self.below(12) > 0 { kind } else { Float };
        format!("({} {symbol} {})", self.pick_value(left, kind), self.column(right, other))
    }

    fn source(&mut self, depth: usize) -> (String, Scope) {
        self.aliases += 1;
        let alias = format!("t{}", self.aliases);
        if depth > 0 && self.below(5) == 0 {
            let kinds = [Integer, Text, Float, Integer];
            let mut query = self.select(&kinds, depth - 1);
            if self.below(4) == 0 {
                query = self.ordered(query, kinds.len());
            }
            return (
                format!("({query}) AS {alias}"),
                (0..).zip(kinds).map(|(at, kind)| (format!("{alias}.c{at}"), kind)).collect(),
            );
        }
        let columns = [("k", Integer), ("k", Integer), ("v", Integer), ("x", Float), ("s", Text)];
        (
            format!("{} {alias}", self.pick(&["a", "b", "c"])),
            columns.map(|(name, kind)| (format!("{alias}.{name}"), kind)).into(),
        )
    }

    fn column(&mut self, scope: &Scope, kind: Kind) -> String {
        self.pick(&Vec::from_iter(scope.iter().filter(|(_, own)| *own == kind))).0.clone()
    }

    fn literal(&mut self, kind: Kind) -> String {
        match kind {
            Integer => format!("({})", self.below(12) as i64 - 2),
            Float => format!("{:.2}", self.below(9) as f64 / 4.0),
            Text => format!("'{}'", self.pick(&WORDS)),
        }
    }

    fn aggregate(&mut self, scope: &Scope, kind: Kind) -> String {
        let (function, argument) = match kind {
            Integer if self.below(4) == 0 => return "count(*)".into(),
            Integer if self.below(3) == 0 => ("count", self.pick(&[Integer, Float, Text])),
            Integer => (self.pick(&["sum", "sum", "min", "max"]), Integer),
            Float => (self.pick(&["sum", "min", "max"]), Float),
            Text => (self.pick(&["min", "max"]), Text),
        };
        let filter = format!(" FILTER (WHERE {})", self.condition(scope, 0, 0));
        let (distinct, value) = (self.pick(&["", "", "", "DISTINCT "]), self.value(scope, argument, 1, 0));
        format!("{function}({distinct}{value}){}", self.pick(&["", "", "", "", "", &filter]))
    }

    fn value(&mut self, scope: &Scope, kind: Kind, size: usize, depth: usize) -> String {
        if size == 0 || self.below(2) == 0 {
            return if self.below(8) == 0 { self.literal(kind) } else { self.column(scope, kind) };
        }
        let [a, b] = [(); 2].map(|()| self.value(scope, kind, size - 1, depth));
        match (self.below(8), kind) {
            (0, _) => format!(
                "CASE WHEN {} THEN {a}{} END",
                self.condition(scope, size - 1, depth),
                self.pick(&["", &format!(" ELSE {b}")])
            ),
            (1, _) => format!("{}({a}, {b})", self.pick(&["coalesce", "nullif"])),
            (2, _) if depth > 0 => {
                let (table, own) = self.source(0);
                format!("(SELECT {} FROM {table})", self.aggregate(&own, kind))
            }
            (3, Integer) => format!("length({})", self.value(scope, Text, size - 1, depth)),
            (4, Integer) => format!("CAST({} AS INTEGER)", self.value(scope, Float, size - 1, depth)),
            (5, Integer) => format!("({a} * {})", self.literal(Integer)),
            (_, Integer) => format!("({a} {} {b})", self.pick(&["+", "-", "/", "%"])),
            (3, Float) => format!("abs({a} / {})", self.pick(&["2", "4.0", "0"])),
            (4, Float) => format!("({a} + {})", self.column(scope, Integer)),
            (_, Float) => format!("({a} {} {b})", self.pick(&["+", "-"])),
            (3 | 4, Text) => format!("substr({a}, {}, {})", self.below(6) as i64 - 2, self.below(5) as i64 - 1),
            (_, Text) => format!("({a} || {b})"),
        }
    }

    fn condition(&mut self, scope: &Scope, size: usize, depth: usize) -> String {
        let (kind, not) = (self.pick(&[Integer, Integer, Float, Text]), self.pick(&["", "NOT "]));
        let value = self.value(scope, kind, size.min(1), 0);
        let test = match self.below(12) {
            0..3 if size > 0 => {
                let [a, b] = [(); 2].map(|()| self.condition(scope, size - 1, depth));
                format!("{not}({a} {} {b})", self.pick(&["AND", "OR", "OR"]))
            }
            3 => format!("{value} IS {not}NULL"),
            4 => {
                let items = Vec::from_iter((0..self.pick(&[1, 2, 13])).map(|_| self.literal(kind))).join(", ");
                format!("{value} {not}IN ({items}{})", self.pick(&["", "", ", NULL"]))
            }
            5 if kind == Text => {
                format!("{value} {not}LIKE {}", self.pick(&["'a%'", "'_b'", "'%a'", "'%!%' ESCAPE '!'", "'gr__e'"]))
            }
            5 => format!("{value} {not}BETWEEN {} AND {}", self.below(3), 2 + self.below(9)),
            6 | 7 if depth > 0 => {
                let (table, own) = self.source(depth - 1);
                let (link, local) = (self.link(scope, &own), self.condition(&own, 0, 0));
                let filter = self.pick(&[link.clone(), format!("{link} AND {local}"), local, "1".into()]);
                match self.below(2) {
                    0 => format!("{not}EXISTS (SELECT * FROM {table} WHERE {filter})"),
                    _ => {
                        format!("{value} {not}IN (SELECT {} FROM {table} WHERE {filter})", self.pick_value(&own, kind))
                    }
                }
            }
            8 => format!("{value} {} {}", self.pick(&COMPARISONS), self.value(scope, kind, size.min(1), depth)),
            _ => format!("{value} {} {}", self.pick(&COMPARISONS), self.literal(kind)),
        };
        format!("({test})")
    }
}
