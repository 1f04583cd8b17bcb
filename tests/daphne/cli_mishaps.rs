//! Kills, locks, too little memory and files in the way lose nothing.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rand::{RngExt, SeedableRng};

use crate::support::{Sandbox, soon};

const FRAME_FORMATS: [&str; 4] = ["csv", "parquet", "arrow", "dbdf"];

/// `DAPHNE_KILLS=500` makes as many for each format.
#[test]
fn a_write_that_is_killed_leaves_the_old_contents_or_the_new() {
    let kills = std::env::var("DAPHNE_KILLS").map_or(6, |count| count.parse().unwrap());
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for format in FRAME_FORMATS.into_iter().chain(["npy", "mtx"]) {
        let (sandbox, file) = (Sandbox::new(), format!("o.{format}"));
        let (first, second, check) = match FRAME_FORMATS.contains(&format) {
            true => (
                r#"{"one": fill(1, 500, 1), "two": fill(2, 500, 1)}"#,
                r#"{"two": fill(2, 500, 1), "one": fill(1, 500, 1)}"#,
                r#"sum(as.matrix(readFrame($f)[, "one"]))"#,
            ),
            false => ("fill(1, 500, 1)", "fill(0.5f, 500, 2)", "sum(readMatrix($f))"),
        };
        sandbox.write("w.daph", &format!("while (true) {{ write({first}, $f); write({second}, $f); }}"));
        sandbox.write("r.daph", &format!("print({check});"));
        for _ in 0..kills {
            let changed = || fs::metadata(sandbox.path(&file)).and_then(|it| it.modified()).ok();
            let (before, mut writer) = (changed(), sandbox.command(&format!("run w.daph f={file}")).spawn().unwrap());
            let has_started = soon(|| changed() != before);
            sleep(Duration::from_micros(random.random_range(0..5000)));
            writer.kill().and_then(|()| writer.wait()).unwrap();
            let read = sandbox.succeed(&format!("run r.daph f={file}"));
            assert_eq!((has_started, &*read.stdout, &*read.stderr), (true, "500\n", ""), "{format}");
        }
    }
}

#[test]
fn the_output_of_a_kernel_takes_the_old_description_away() {
    let sandbox = Sandbox::new();
    sandbox.write("w.daph", r#"write([0.5f], "h.npy");"#);
    sandbox.write("r.daph", r#"print(typeOf(readMatrix("h.npy")));"#);
    sandbox.write("k.mdh", "K<T | I> := out_view(y: (i) -> (i)) o md_hom<I>(id, (++)) o inp_view((i) -> index(i))");
    sandbox.succeed("run w.daph");
    sandbox.succeed("run k.mdh T=f64 I=3 --out y=h.npy");
    assert_eq!(sandbox.succeed("run r.daph").stdout, "DenseMatrix(3x1, double)\n");
}

#[test]
fn a_write_through_a_link_describes_the_file_behind_it() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("g.csv", sandbox.path("h.csv")).unwrap();
    let writes = r#"write({"a": [1], "b": [2]}, "g.csv"); write({"b": [4], "a": [3]}, "h.csv");"#;
    sandbox.write("s.daph", &format!(r#"{writes} print(as.scalar(readFrame("g.csv")[, "a"]));"#));
    assert_eq!(sandbox.succeed("run s.daph").stdout, "3\n");
}

#[test]
fn emit_replaces_only_what_it_is_told_to_or_has_written() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "X = rand(300, 300, 0.0, 1.0, 1, 1); print(sum(X @ X));");
    fs::create_dir(sandbox.path("out")).unwrap();
    for (line, unnamed) in [
        ("emit matmul.mdh T=f32 I=2 J=2 K=2 --format obj -o m.o", "m.h"),
        ("emit matmul.mdh T=f32 I=2 J=2 K=2 --format cuda -o m.cu", "m.json"),
        ("emit s.daph --format asm -o out", "out/kernel1.s"),
    ] {
        sandbox.write(unnamed, "mine");
        sandbox.refuse(line, &format!("{unnamed} is in the way"));
        assert_eq!(sandbox.read(unnamed), "mine");
        fs::remove_file(sandbox.path(unnamed)).unwrap();
        (0..2).for_each(|_| _ = sandbox.succeed(line));
    }
}

#[test]
fn running_out_of_memory_names_the_line_and_the_limit() {
    let sandbox = Sandbox::new();
    for work in [
        "print(nrow(order(X, 0, true, false)));",
        r#"print(nrow(groupSum({"a": X, "b": X}, "a", "b")));"#,
        "codes, values = recode(X, true); print(nrow(values));",
        r#"print(nrow(cartesian({"a": X[:9000, ]}, {"b": X[:9000, ]})));"#,
        r#"s = "abc"; for (i in 1:28) s = s + s; print(nrow([s + 1, s + 2]));"#,
    ] {
        sandbox.write("s.daph", &format!("X = seq(0.5, 25e6);\n{work}"));
        let finished = sandbox.shell(&[], "ulimit -d 700000; exec daphne run s.daph --threads 2");
        let said = finished.stderr;
        assert!(
            finished.code == Some(3) && said.contains("the data limit") && said.contains("s.daph:2:"),
            "{work}: {said}"
        );
    }
}

#[test]
fn a_process_that_gave_up_on_a_lock_finds_its_winners_later() {
    let sandbox = Sandbox::new();
    sandbox.succeed("tune matmul.mdh T=f32 I=4 J=4 K=4 --trials 1 --threads 1");
    let source = frontend::Source::new("matmul.mdh", &sandbox.read("matmul.mdh"));
    let parameters =
        [("T", "f32"), ("I", "4"), ("J", "4"), ("K", "4")].map(|(name, value)| (name.into(), value.into()));
    let kernel = daphne::Specialised::new(&source, &parameters, &[]).unwrap();
    let setup = daphne::Setup { target: daphne::Target::Cpu { threads: 1 }, database: Some(sandbox.path("tuning.db")) };
    let (mut session, lock) = (daphne::Session::new(setup, drop).unwrap(), sandbox.sql("BEGIN EXCLUSIVE"));
    assert!(!session.is_tuned(&kernel));
    drop(lock);
    assert!(session.is_tuned(&kernel));
}
