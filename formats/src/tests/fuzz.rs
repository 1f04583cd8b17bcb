//! Seeded mutation fuzzing. `DAPHNE_SEEDS=17` replays one round, and `DAPHNE_SEEDS=5000..90000` runs others.

use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const TOKENS: &[&str] = &[
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\"\"",
    "\n",
    "\r",
    "\r\n",
    " ",
    ".",
    "-",
    "+",
    "e",
    "%",
    "0",
    "1",
    "nan",
    "inf",
    "NA",
    "ü",
    "\u{feff}",
    "\u{2212}",
    "sep=",
    "a",
    "\0",
    "1e999",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "99999999999999999999999999999999999999999",
    "str",
    "ui8",
    "symmetric",
    "skew-symmetric",
];
const WORDS: [u64; 8] = [0, 1, 0xff, 0x7fff_ffff, 0xffff_ffff, 1 << 40, i64::MAX as u64, u64::MAX];

/// A generator for each round, so that one round can be run again alone.
fn rounds(usual: u64) -> impl Iterator<Item = (u64, StdRng)> {
    let number = |text: &str| text.parse::<u64>().expect("DAPHNE_SEEDS is a number or a range");
    let seeds = std::env::var("DAPHNE_SEEDS").map_or(0..usual, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    });
    seeds.map(|seed| (seed, StdRng::seed_from_u64(seed)))
}

fn mutate(bytes: &mut Vec<u8>, random: &mut StdRng) {
    let at = random.random_range(0..=bytes.len());
    let span = |length: usize| at..bytes.len().min(at + length);
    let token = TOKENS.choose(random).unwrap().as_bytes().to_vec();
    let (replaced, new) = match random.random_range(0..12) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (span(random.random_range(1..12)), Vec::new()),
        2 => (span(0), bytes[span(random.random_range(1..40))].repeat(random.random_range(1..4))),
        3 | 4 => (span(0), token),
        5 | 6 => (span(1), token),
        7 => (span(8), WORDS.choose(random).unwrap().to_le_bytes().to_vec()),
        8 => (span(4), WORDS.choose(random).unwrap().to_le_bytes()[..4].to_vec()),
        9 => (span(1), vec![random.random_range(0..4)]),
        _ => (span(1), vec![random.random()]),
    };
    bytes.splice(replaced, new);
}

/// A name, the bytes of a sound file, and its `.meta` file.
type Seed = (&'static str, Vec<u8>, String);

fn seeds(names: &[&'static str]) -> Vec<Seed> {
    let column = |ty| numbers(ty, [3, 1], &[1.5, 20.0, 100.0]);
    let contents = [
        Contents::Matrix(numbers(ScalarType::F32, [2, 3], &[1.5, -2.0, 0.0, 1e9, 5.0, 6.0])),
        Contents::Matrix(sparse_matrix([3, 4], &[(0, 1, 0.5), (2, 0, -2.0), (2, 3, 7.0)])),
        Contents::Matrix(texts([3, 1], &["a", "", "b,\"c\"\n"])),
        frame(vec![("a", column(ScalarType::Ui8)), ("b", column(ScalarType::F64))]),
        frame(vec![("n", column(ScalarType::Si64)), ("s", texts([3, 1], &["oak", "", "x\ny"]))]),
    ];
    let mut seeds = Vec::new();
    for (&name, contents) in names.iter().flat_map(|name| contents.iter().map(move |contents| (name, contents))) {
        if crate::Format::holding(Path::new(name), contents).is_ok() {
            let (bytes, meta) = written(name, contents);
            seeds.push((name, bytes, meta));
        }
    }
    seeds
}

/// A reader must not panic, and what it accepts must be sound enough to be written and read again.
fn fuzz(seeds: &[Seed], usual_rounds: u64) {
    let (mut accepted, mut refused) = (0, 0);
    let folder = tempfile::tempdir().unwrap();
    for (seed, mut random) in rounds(usual_rounds) {
        let (name, mut bytes, meta) = seeds.choose(&mut random).unwrap().clone();
        let mut meta = if random.random() { meta.into_bytes() } else { Vec::new() };
        for _ in 0..random.random_range(1..4) {
            mutate(if !meta.is_empty() && random.random_ratio(1, 4) { &mut meta } else { &mut bytes }, &mut random);
        }
        let path = folder.path().join(if meta.is_empty() { format!("bare-{name}") } else { name.into() });
        fs::write(&path, &bytes).unwrap();
        if !meta.is_empty() {
            fs::write(crate::pair::meta_path(&path), &meta).unwrap();
        }
        for reader in [AS_MATRIX, AS_FRAME] {
            match catch_unwind(|| reader(&path, &ReadOptions::default()).map(|(contents, _)| check_sound(&contents))) {
                Ok(Ok(())) => accepted += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => {
                    panic!("seed {seed}: {name} is `{}`, its .meta `{}`", bytes.escape_ascii(), meta.escape_ascii())
                }
            }
        }
    }
    assert!(accepted + refused < 200 || accepted > 0 && refused > 0, "{accepted} accepted and {refused} refused");
}

fn check_sound(contents: &Contents) {
    let fits_csv = crate::Format::holding(Path::new("m.csv"), contents).is_ok();
    if fits_csv && contents.shape().iter().all(|&extent| extent < 1000) {
        let is_sparse = matches!(contents, Contents::Matrix(matrix) if matrix.pattern.is_some());
        let name = if is_sparse { "m.mtx" } else { "m.csv" };
        let (bytes, meta) = written(name, contents);
        assert_eq!(read(reader_of(contents), name, bytes, &meta), show(contents));
    }
}

#[test]
fn mutated_text_files() {
    let banner = |text: &str| format!("%%MatrixMarket matrix {text}");
    let by_people = [
        (
            "m.csv",
            "Title;;\r\n;;\r\nid;name;size\r\n1;\"a;\r\nb\";1,5\r\n20;elm;NA\r\n".into(),
            schema(2, "id=si8 name=str size=f32"),
        ),
        ("m.csv", format!("x\ty\n{}", "1.25\t-3\n".repeat(20)), meta(20, 2, "f64")),
        ("m.csv", "y\n1\n2\n".into(), meta(2, 1, "si32")),
        ("m.mtx", banner("coordinate pattern symmetric\n% note\n3 3 2\n2 1\n3 3\n"), meta(3, 3, "si8")),
        ("m.mtx", banner("coordinate integer skew-symmetric\n3 3 2\n2 1 5\n2 1 100\n"), meta(3, 3, "si8")),
        ("m.mtx", banner("array real skew-symmetric\n3 3\n1\n2\n3\n"), meta(3, 3, "f32")),
    ];
    let by_people = by_people.map(|(name, text, meta): (_, String, _)| (name, text.into_bytes(), meta));
    fuzz(&[seeds(&["m.csv", "m.mtx"]), by_people.into()].concat(), 3000);
}

#[test]
fn mutated_binary_files() {
    fuzz(&seeds(&["m.npy", "m.dbdf"]), 2000);
}

#[test]
fn mutated_columnar_files() {
    let foreign = binary::files_of_many_types().map(|(name, bytes)| (name, bytes, String::new()));
    fuzz(&[seeds(&["m.parquet", "m.arrow"]), foreign.into()].concat(), 1000);
}

#[test]
fn strings_made_of_separators_and_quotes_read_back_from_csv() {
    for (_, mut random) in rounds(1000) {
        let shape = [random.random_range(1..6), random.random_range(1..4)];
        let mut string =
            || (0..random.random_range(0..4)).map(|_| *TOKENS[..26].choose(&mut random).unwrap()).collect();
        let strings: Vec<String> = (0..shape[0] * shape[1]).map(|_| string()).collect();
        check_sound(&Contents::Matrix(texts(shape, &strings.iter().map(String::as_str).collect::<Vec<_>>())));
    }
}
