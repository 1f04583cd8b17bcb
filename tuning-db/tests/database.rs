//! The database as its users meet it: shared, damaged, locked or someone else's.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rusqlite::Connection;
use tempfile::TempDir;
use tuning_db::{
    Code, CodeKey, Database, Error, Key, Likeness, Offer, Outcome, Search, SearchId, Subject, Trial, Winner,
};

const PATIENT: Duration = Duration::from_secs(120);

fn new_path() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.db");
    (folder, path)
}

fn key(size: i64) -> Key {
    Key { kernel: "k".into(), sizes: vec![size, 3], device: "cpu".into(), threads: 2 }
}

fn winner(config: &str, seconds: f64) -> Winner {
    Winner { config: config.into(), pins: "{}".into(), best_s: Some(seconds), default_s: Some(9.0) }
}

fn begin(database: &mut Database, key: &Key) -> SearchId {
    let likeness = Likeness { family: "f".into(), kin: "kin".into(), extents: key.sizes.clone() };
    let name = "x'); DROP TABLE winners; --".into();
    let subject = Subject { name, description: "d".into(), definition: "j".into(), likeness };
    let search = Search { technique: "random".into(), seed: u64::MAX, generator: "1".into() };
    database.begin_search(key, &subject, &search).unwrap()
}

fn sql(path: &Path, statements: &str) -> Connection {
    let connection = Connection::open(path).unwrap();
    connection.execute_batch(statements).unwrap();
    connection
}

#[test]
fn what_is_stored_reads_back_under_its_own_key_only() {
    let (_folder, path) = new_path();
    let mut database = Database::create(&path, PATIENT).unwrap();
    let search = begin(&mut database, &key(1));
    let trials = [Outcome::Timed(0.5), Outcome::Timeout, Outcome::Rejected("wrong".into())].map(|outcome| Trial {
        elapsed_s: 1.0,
        config: "c".into(),
        pins: "p".into(),
        outcome,
    });
    database.add_trials(search, &trials).unwrap();
    database.store_winner(search, &winner("c", 0.5)).unwrap();

    let database = Database::open(&path, PATIENT).unwrap().unwrap();
    let [record] = &database.records().unwrap()[..] else { panic!("one record") };
    assert_eq!((&record.key, record.trials, record.search.seed), (&key(1), 3, u64::MAX));
    assert_eq!(record.name, "x'); DROP TABLE winners; --");
    assert_eq!(database.trials(record).unwrap(), trials);
    assert_eq!(["1", "2"].map(|version| database.searches(&key(1), version).unwrap()), [vec![trials.to_vec()], vec![]]);
    let [relative] = &database.relatives("kin", "cpu").unwrap()[..] else { panic!("one relative") };
    assert_eq!((&relative.likeness.extents, &relative.winner), (&key(1).sizes, &record.winner));
    assert_eq!(database.relatives("kin", "gpu").unwrap(), []);
    assert_eq!(database.definition(record).unwrap(), "j");
    assert_eq!(database.winner(&key(1)).unwrap(), Some(winner("c", 0.5)));
    for other in [key(2), Key { threads: 1, ..key(1) }, Key { device: "gpu".into(), ..key(1) }] {
        assert_eq!(database.winner(&other).unwrap(), None);
    }
}

#[test]
fn a_search_replaces_what_it_started_from_but_not_a_faster_rival() {
    let (_folder, path) = new_path();
    let mut database = Database::create(&path, PATIENT).unwrap();
    let (first, second) = (begin(&mut database, &key(1)), begin(&mut database, &key(1)));
    database.store_winner(first, &winner("fast", 1.0)).unwrap();
    database.store_winner(second, &winner("slow", 2.0)).unwrap();
    assert_eq!(database.winner(&key(1)).unwrap().unwrap().config, "fast");

    sql(&path, "UPDATE winners SET stored_at = stored_at - 1000");
    let later = begin(&mut database, &key(1));
    database.store_winner(later, &winner("better on a busier day", 3.0)).unwrap();
    assert_eq!(database.winner(&key(1)).unwrap().unwrap().best_s, Some(3.0));
}

#[test]
fn only_the_nearest_of_a_large_family_are_read() {
    let (_folder, path) = new_path();
    let mut database = Database::create(&path, PATIENT).unwrap();
    let likeness = |size| Likeness { family: "f".into(), kin: "kin".into(), extents: vec![size, 3] };
    let offer = |size| {
        let subject =
            Subject { name: "n".into(), description: "d".into(), definition: "j".into(), likeness: likeness(size) };
        Offer { key: key(size), subject, winner: winner("c", 1.0) }
    };
    database.merge(&Vec::from_iter((1..2000).map(offer)), |_, _| true).unwrap();
    let near = database.neighbours(&likeness(1000), &key(0).platform()).unwrap();
    assert_eq!(Vec::from_iter(near.iter().map(|it| it.likeness.extents[0])), Vec::from_iter(872..1128));
    assert_eq!(database.similar_key(&Key { threads: 5, ..key(1500) }).unwrap(), Some(key(1500)));
}

#[test]
fn stale_and_damaged_code_is_not_handed_out() {
    let (_folder, path) = new_path();
    let mut database = Database::create(&path, PATIENT).unwrap();
    let code = CodeKey { key: &key(1), config: "c", compiler: "1" };
    assert_eq!(database.code(code).unwrap(), Code::Absent);
    database.store_code([(code, &b"object"[..])]).unwrap();
    assert_eq!(database.code(code).unwrap(), Code::Valid(b"object".to_vec()));
    assert_eq!(database.code(CodeKey { compiler: "2", ..code }).unwrap(), Code::Stale);
    sql(&path, "UPDATE code SET object = x'00'");
    assert_eq!(database.code(code).unwrap(), Code::Damaged);
}

#[test]
fn old_code_is_dropped_unless_it_is_a_winners() {
    let (_folder, path) = new_path();
    let mut database = Database::create(&path, PATIENT).unwrap();
    let key = key(1);
    let search = begin(&mut database, &key);
    database.store_winner(search, &winner("0", 1.0)).unwrap();
    let configs: Vec<_> = (0..2100).map(|number| number.to_string()).collect();
    let code = |number: usize| CodeKey { key: &key, config: &configs[number], compiler: "1" };
    database.store_code((0..configs.len()).map(|number| (code(number), &b"o"[..]))).unwrap();
    assert_eq!([0, 1, 2099].map(|number| database.code(code(number)).unwrap() == Code::Absent), [false, true, false]);
}

#[test]
fn other_files_are_refused_and_left_as_they_are() {
    let check = |prepare: fn(&Path), message: &str| {
        let (_folder, path) = new_path();
        prepare(&path);
        let before = fs::read(&path).unwrap();
        for error in [Database::open(&path, PATIENT).err(), Database::create(&path, PATIENT).err()] {
            let error = error.expect("a refusal").to_string();
            assert!(error.contains(message), "{error}");
        }
        assert_eq!(fs::read(&path).unwrap(), before);
    };
    check(|path| fs::write(path, "my thesis, only copy\n".repeat(50)).unwrap(), "not a daphne");
    check(|path| drop(sql(path, "CREATE TABLE contacts (name)")), "not a daphne");
    check(
        |path| {
            Database::create(path, PATIENT).unwrap();
            sql(path, "PRAGMA user_version = 99");
        },
        "newer daphne",
    );
    check(
        |path| {
            Database::create(path, PATIENT).unwrap();
            fs::File::options().write(true).open(path).unwrap().set_len(5000).unwrap();
        },
        "damaged",
    );
}

#[test]
fn opening_creates_nothing_and_a_lock_is_reported() {
    let (_folder, path) = new_path();
    assert!(Database::open(&path, PATIENT).unwrap().is_none() && !path.exists());
    Database::create(&path, PATIENT).unwrap();
    let _lock = sql(&path, "BEGIN EXCLUSIVE");
    assert!(matches!(Database::open(&path, Duration::ZERO), Err(Error::Locked)));
}

#[test]
fn thirty_two_writers_create_one_file_and_lose_nothing() {
    let (_folder, path) = new_path();
    thread::scope(|scope| {
        for writer in 0..32 {
            let path = &path;
            scope.spawn(move || {
                let mut database = Database::create(path, PATIENT).unwrap();
                for size in 3 * writer..3 * writer + 3 {
                    let search = begin(&mut database, &key(size));
                    database.store_winner(search, &winner("c", 1.0)).unwrap();
                }
            });
        }
    });
    assert_eq!(Database::open(&path, PATIENT).unwrap().unwrap().records().unwrap().len(), 96);
}
