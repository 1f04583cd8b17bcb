//! `daphne bench`. No verdict here hangs on a real time: the other side claims absurd ones.

use serde_json::Value;

use crate::support::{Finished, Sandbox, soon};

const NAME: &str = "a|<b>&*c*";

fn with_suite() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.daph",
        "X = rand($n, 70, 0.0, 1.0, 1, 1); print($word + aggMax(X @ (t(X) + $shift))); writeMatrix(X, \"x.csv\");",
    );
    let suite = format!(
        "\u{feff}[[benchmark]]\r\nname = '{NAME}'\r\nfile = 'hilbert.mdh'\r\nparams = {{ T = 'f32', I = 9, J = 9 }}\r\n\
         [[benchmark]]\nfile = 's.daph'\nparams = {{ n = 70, word = 'a \"b\\', shift = 1e-7 }}"
    );
    sandbox.write("suite.toml", &suite);
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mocks/bench-worker"), sandbox.path("other"))
        .unwrap();
    sandbox
}

fn verdicts(report: &Value) -> Vec<&str> {
    report["benchmarks"].as_array().unwrap().iter().map(|it| it["verdict"].as_str().unwrap()).collect()
}

#[test]
fn a_regression_fails_and_is_named_in_every_format() {
    let sandbox = with_suite();
    sandbox.write("seconds", "1e-30");
    let Finished { code, stdout, stderr } =
        sandbox.run("bench suite.toml --against other --markdown r.md --junit r.xml");
    assert_eq!((code, stdout.matches(" regression").count()), (Some(4), 3), "{stdout}{stderr}");
    assert!(stderr.contains(&format!("error: {NAME} is ")) && stderr.contains("error: s.daph is "), "{stderr}");
    assert!(sandbox.read("r.md").contains(r"| **a\|\<b\>\&\*c\*** |"));
    let junit = sandbox.read("r.xml");
    assert!(
        junit.contains(r#"name="a|&lt;b&gt;&amp;*c*""#) && junit.contains(r#"tests="2" failures="2" errors="0""#),
        "{junit}"
    );
    assert!(!sandbox.path("x.csv").exists());

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = sandbox.command("bench suite.toml --against other --only s.daph").stdout(writer).output().unwrap();
    assert_eq!(unread.status.code(), Some(4));

    sandbox.write("seconds", "1e30");
    let report = sandbox.json("bench suite.toml --against other --label second");
    assert_eq!(verdicts(&report), ["faster", "faster"]);
    assert!(report["benchmarks"][0]["ratio"]["high"].as_f64().unwrap() < 1.0);
    let history =
        tuning_db::Database::open(&sandbox.path("tuning.db"), Default::default()).unwrap().unwrap().history().unwrap();
    let rows = Vec::from_iter(history.iter().map(|it| (&*it.label, &*it.timing.verdict, it.timing.kernels.len())));
    assert_eq!(rows, [vec![("", "regression", 1); 3], vec![("second", "faster", 1); 2]].concat());

    sandbox.write("seconds", "0");
    assert!(sandbox.run("bench suite.toml --against other").stderr.contains("impossible"));
}

#[test]
fn check_wants_a_record_of_each_kernel_and_tune_takes_the_suite() {
    let sandbox = with_suite();
    let Finished { code, stderr, .. } = sandbox.run("bench suite.toml --check --rounds 2 --save main");
    assert!(
        code == Some(4) && stderr.matches("has no tuned record for").count() == 2 && stderr.contains("s.daph:1"),
        "{stderr}"
    );
    sandbox.refuse("bench suite.toml --baseline main", "no baseline `main`");
    assert_eq!(sandbox.json("tune suite.toml --trials 1")["kernels"].as_array().unwrap().len(), 2);
    assert_eq!(verdicts(&sandbox.json("bench suite.toml --check --rounds 2")), ["timed", "timed"]);
    assert_eq!(sandbox.run("bench suite.toml --check --rounds 2 --threads 7").code, Some(4));
}

#[test]
fn a_baseline_runs_its_own_sources_and_code() {
    let sandbox = with_suite();
    sandbox.write("lib.daph", "X = readMatrix(\"in.npy\");");
    sandbox.write("s.daph", "import \"lib.daph\"; print(aggMax(lib.X @ lib.X));");
    sandbox.succeed("run hilbert.mdh T=f32 I=70 J=70 --out H=in.npy");
    sandbox.succeed("bench suite.toml --save main --only s.daph --rounds 2");
    assert_eq!(sandbox.json("db list")["baselines"][0]["benchmarks"], 1);
    let compare = "bench suite.toml --baseline main --threshold 1e30% --rounds 3";
    assert!(matches!(verdicts(&sandbox.json(compare))[..], ["new", "ok"]));

    // Only the old text reads the file.
    ["s.daph", "lib.daph"].into_iter().for_each(|file| sandbox.write(file, "print(1);"));
    std::fs::remove_file(sandbox.path("in.npy")).unwrap();
    let Finished { code, stderr, .. } = sandbox.run(compare);
    assert!(code == Some(1) && stderr.contains("on the reference's side") && stderr.contains("in.npy"), "{stderr}");

    sandbox.sql("UPDATE baselines SET snapshot = replace(snapshot, 'aggMax', 'aggMin')");
    sandbox.refuse(compare, "damaged");
    assert_eq!(sandbox.json("db prune --baseline main")["snapshots"], 1);
}

#[test]
fn mistakes_are_named_before_anything_is_timed() {
    let sandbox = with_suite();
    for (options, expected) in [
        ("--only x", "no benchmark `x`"),
        ("--against absent", "no file"),
        ("--against /bin/true", "no daphne"),
        ("--threshold 0.08", "percentage"),
        ("--junit suite.toml", "overwrite the suite"),
        ("--against other --against-db old.db --junit old.db", "overwrite one of its inputs"),
        ("--markdown a/b.md", "folder does not exist"),
        ("--save x --db suite.toml", "cannot store"),
    ] {
        sandbox.refuse(&format!("bench suite.toml {options}"), expected);
    }
    for (rest, expected) in [
        ("file = 'absent.mdh'", "bad.toml:3: there is no file"),
        ("file = 's.daph'", "bad.toml:3: the name `s.daph` is taken"),
        ("file = 'peak.mdh'\nparms = {}", "line 5"),
        ("file = 'peak.mdh'\nparams = { T = [] }", "`T` must be"),
        ("file = 'peak.mdh'\nconfig = 'fast'", "`config` must be"),
        ("file = 'peak.mdh'\nmeasure = 'process'", "is for scripts"),
    ] {
        sandbox.write("bad.toml", &format!("[[benchmark]]\nfile = 's.daph'\n[[benchmark]]\n{rest}"));
        sandbox.refuse("bench bad.toml", expected);
    }
    assert!(!sandbox.path("tuning.db").exists());
}

#[test]
fn a_benchmark_that_fails_or_hangs_costs_no_other() {
    let sandbox = with_suite();
    sandbox.write("endless.daph", "while (true) now();");
    sandbox.write(
        "suite.toml",
        &(sandbox.read("suite.toml") + "\n[[benchmark]]\nfile = 'peak.mdh'\n[[benchmark]]\nfile = 'endless.daph'"),
    );
    let finished = sandbox.run("bench suite.toml --rounds 2 --json --only peak.mdh --only s.daph");
    assert_eq!(
        (finished.code, verdicts(&serde_json::from_str(&finished.stdout).unwrap())),
        (Some(1), vec!["timed", "failed"])
    );
    assert!(sandbox.run("bench suite.toml --only endless.daph --timeout 1s").stderr.contains("no answer within 1s"));
}

#[test]
fn a_whole_process_is_checked_for_records_and_ends_with_its_worker() {
    let sandbox = with_suite();
    sandbox.write("suite.toml", &(sandbox.read("suite.toml") + "\nmeasure = 'process'"));
    assert_eq!(sandbox.run("bench suite.toml --only s.daph --check --rounds 2").code, Some(4));
    assert!(sandbox.path("x.csv").exists());

    // Only a real run opens the pipe, and waits there for ever.
    sandbox.shell(&[], "rm x.csv; mkfifo x.csv");
    assert!(sandbox.run("bench suite.toml --only s.daph --timeout 5s").stderr.contains("no answer"));
    assert!(soon(|| sandbox.is_deserted()));
}

#[test]
fn our_own_suite_still_runs() {
    let suite = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/perf.toml");
    let output = Sandbox::new().command("bench --rounds 2 --json").arg(suite).output().unwrap();
    let Finished { code, stdout, stderr } = output.into();
    assert_eq!((code, &*stderr), (Some(0), ""));
    assert!(verdicts(&serde_json::from_str(&stdout).unwrap()).len() > 10);
}
