//! `run`, `emit`, `devices` and the database, through the real binary.

use std::fs;

use crate::support::{Finished, Sandbox};

const HILBERT: &str = "hilbert.mdh T=f64 I=1 J=2";
const HILBERT_PRINTED: &str = "H: f64[1, 2]\n1 0.5\n";

/// What `run -v` says, given that the result is right.
#[track_caller]
fn explanation(sandbox: &Sandbox, options: &str) -> String {
    let finished = sandbox.succeed(&format!("run {HILBERT} -v {options}"));
    assert_eq!(finished.stdout, HILBERT_PRINTED);
    finished.stderr
}

#[test]
fn the_examples_run_on_each_others_files() {
    let sandbox = Sandbox::new();
    sandbox.succeed("run hilbert.mdh T=f64 I=1 J=2 --out H=a.npy");
    sandbox.succeed("run hilbert.mdh T=f64 I=2 J=1 --out H=b.npy");
    let product = sandbox.succeed("run matmul.mdh --in A=b.npy --in B=a.npy");
    assert_eq!((&*product.stdout, &*product.stderr), ("C: f64[2, 2]\n1 0.5\n0.5 0.25\n", ""));
    let peak = sandbox.succeed("peak.mdh --in X=a.npy").stdout;
    assert_eq!(peak, "Value: f64[]\n1\nRow: si64[]\n0\nColumn: si64[]\n0\n");

    sandbox.succeed("--threads 1 hilbert.mdh --args T=f64,I=3 J=3 --out H=image.npy");
    let blurred = sandbox.succeed("run blur.mdh --in Image=image.npy").stdout;
    let value: f64 = blurred.strip_prefix("Blurred: f64[1, 1]\n").unwrap().trim().parse().unwrap();
    assert!((value - (1.0 + 2.0 + 2.0 + 1.0 + 0.2) / 16.0).abs() < 1e-12, "{blurred}");

    sandbox.succeed("run hilbert.mdh T=f64 I=3 J=6 --out H=image.npy");
    sandbox.succeed("run hilbert.mdh T=f64 I=1 J=18 --out H=filter.npy");
    let layer =
        sandbox.succeed("run convolution.mdh H=1 W=1 C=2 K=1 --in Image=image.npy --in Filters=filter.npy").stdout;
    let value: f64 = layer.strip_prefix("Features: f64[1, 1]\n").unwrap().trim().parse().unwrap();
    let expected: f64 = (0..18).map(|at| 1.0 / f64::from((at / 6 + at % 6 + 1) * (at + 1))).sum();
    assert!((value - expected).abs() < 1e-12, "{layer}");
}

#[test]
fn mistakes_are_named() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("run {HILBERT} --out H=a.npy"));
    sandbox.write("bad.mdh", "K<T | N> :=\n  out_view( O: (i) -> (i) ) oops");
    sandbox.write("script.daph", "print(1);");
    for (line, expected) in [
        ("run absent.mdh", "absent.mdh"),
        ("tune bad.mdh", "bad.mdh:2"),
        ("tunes matmul.mdh", "similar subcommand"),
        ("run matmul.mdh f32", "NAME=VALUE"),
        ("run matmul.mdh --in A=a.npy", "--in B="),
        ("run matmul.mdh --in A=a.npy --in Q=a.npy", "`Q`"),
        ("run matmul.mdh --in A=a.npy --in A=a.npy", "twice"),
        ("run matmul.mdh --in A=a.npy --in B=a.npy", "`B`"),
        ("run matmul.mdh --in A=a.npy --in B=absent.npy", "absent.npy"),
        ("run peak.mdh --in X=a.npy --out Row=x.npy --out Column=x.npy", "another output"),
        ("run peak.mdh --in X=a.npy --out Row=nowhere/x.npy", "folder does not exist"),
        ("run peak.mdh --in X=a.npy --replay {}", "--replay"),
        ("run hilbert.mdh T=f64 I=1000000 J=100000000", "memory"),
        ("run script.daph --in X=a.npy", "is a script"),
        ("run script.daph --threads 0", "from 1 to"),
        ("run script.daph --target cuda:first", "opencl:N"),
        ("run script.daph --time", "is a script"),
        ("tune script.daph --budget soon", "such as"),
        ("tune script.daph --technique luck", "annealing"),
        ("db show 17", "no record"),
    ] {
        sandbox.refuse(line, expected);
    }
}

#[test]
fn only_commands_for_users_are_suggested() {
    let said = Sandbox::new().run("tun").stderr;
    assert!(said.contains("'tune'") && !said.contains("worker"), "{said}");
}

#[test]
fn no_output_replaces_the_source_or_the_database() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("run {HILBERT} --out H=a.npy"));
    sandbox.write("kernel1.s", "X = rand(64, 64, 0.0, 1.0, 1, 7);\nprint(aggMax(X @ X));");
    for (link, target) in [("source.npy", "hilbert.mdh"), ("here", "."), ("dangling.npy", "new.db")] {
        std::os::unix::fs::symlink(target, sandbox.path(link)).unwrap();
    }
    let contents = || ["hilbert.mdh", "kernel1.s"].map(|name| fs::read(sandbox.path(name)).unwrap());
    let before = contents();
    for (line, what) in [
        (format!("run {HILBERT} --out H=hilbert.mdh"), "the kernel's source"),
        (format!("run {HILBERT} --out H=here/source.npy"), "the kernel's source"),
        (format!("run {HILBERT} --out H=tuning.db"), "the tuning database"),
        (format!("run {HILBERT} --out H=tuning.db-journal"), "the tuning database's journal"),
        (format!("run {HILBERT} --out H=dangling.npy --db here/new.db"), "the tuning database"),
        (format!("emit {HILBERT} --format asm -o hilbert.mdh"), "the kernel's source"),
        (format!("emit {HILBERT} --format asm -o tuning.db"), "the tuning database"),
        (format!("emit {HILBERT} --format obj -o k.o --db k.h"), "the tuning database"),
        ("emit kernel1.s --format asm -o .".into(), "the script"),
        ("emit kernel1.s --format asm -o tuning.db".into(), "the tuning database"),
        ("run peak.mdh --in X=a.npy --out Row=x.npy --out Column=here/x.npy".into(), "another output"),
    ] {
        sandbox.refuse(&line, &format!("would overwrite {what},"));
    }
    assert_eq!(contents(), before);
    assert!(explanation(&sandbox, "").contains("stored code"));
}

#[test]
fn an_output_is_not_silently_given_the_name_of_another_format() {
    let sandbox = Sandbox::new();
    for name in ["h.csv", "h.DBDF"] {
        sandbox.refuse(&format!("run {HILBERT} --out H={name}"), "written as .npy");
        assert!(!sandbox.path(name).exists());
    }
    for (name, warns) in [("h.txt", true), ("h.NPY", false), ("h", false)] {
        let said = sandbox.succeed(&format!("run {HILBERT} --out H={name}")).stderr;
        assert_eq!(said.starts_with("warning"), warns, "{name}: {said}");
        assert!(fs::read(sandbox.path(name)).unwrap().starts_with(b"\x93NUMPY"));
    }
}

#[test]
fn a_failing_kernel_names_its_line_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "divide.mdh",
        "fn f(i) = 6 / i;\nD<T | N> := out_view(O: (i) -> (i)) o md_hom<N>(f, (++)) o inp_view((i) -> index(i))",
    );
    sandbox.refuse("run divide.mdh T=si64 N=3 --out O=o.npy", "divide.mdh:1");
    assert!(!sandbox.path("o.npy").exists());
}

#[test]
fn verbose_says_why_a_record_is_used_or_not() {
    let sandbox = Sandbox::new();
    let says = |options: &str, origin: &str, why: &str| {
        let said = explanation(&sandbox, options);
        assert!(said.starts_with(origin) && said.contains(why) && said.lines().count() == 1, "{said}");
    };
    says("--threads 2", "default", "no database; compiled");
    says("--threads 2", "default", "not tuned; stored code");
    sandbox.json(&format!("tune {HILBERT} --threads 2 --trials 2"));
    says("--threads 2", "hit", "stored code");
    says("--threads 1", "default", "tuned for --threads 2");
    for (damage, origin, why) in [
        ("UPDATE code SET object = x'7f454c46'", "hit", "damaged"),
        ("UPDATE code SET compiler = 'older'", "hit", "another version"),
        ("", "hit", "(stored code)"),
        ("UPDATE winners SET config = '[]'", "default", "unusable"),
        ("UPDATE problems SET device = 'Z80'", "default", "another CPU"),
    ] {
        sandbox.sql(damage);
        says("--threads 2", origin, why);
    }
}

#[test]
fn a_bad_database_costs_run_one_warning_and_stops_tune() {
    let check = |sandbox: &Sandbox, cause: &str| {
        let Finished { stdout, stderr, .. } = sandbox.succeed(&format!("run {HILBERT}"));
        assert_eq!(stdout, HILBERT_PRINTED);
        assert!(stderr.starts_with("warning") && stderr.contains(cause) && stderr.lines().count() == 1, "{stderr}");
        sandbox.refuse(&format!("tune {HILBERT} --budget 10s"), cause);
    };
    let sandbox = Sandbox::new();
    sandbox.json(&format!("tune {HILBERT} --trials 1"));
    let lock = sandbox.sql("BEGIN EXCLUSIVE");
    check(&sandbox, "locked");
    drop(lock);

    let sound = fs::read(sandbox.path("tuning.db")).unwrap();
    sandbox.sql("PRAGMA user_version = 1000");
    let newer = fs::read(sandbox.path("tuning.db")).unwrap();
    for (bytes, cause) in [
        (&newer[..], "newer"),
        (&sound[..6000], "damaged"),
        (&sound[..8192], "damaged"),
        (&sound[..sound.len() - 9], "damaged"),
        (&sound[..1], "damaged"),
        (&[b'x'; 999], "not a daphne"),
    ] {
        fs::write(sandbox.path("tuning.db"), bytes).unwrap();
        check(&sandbox, cause);
        assert_eq!(fs::read(sandbox.path("tuning.db")).unwrap(), bytes);
    }
}

#[test]
fn run_needs_no_place_to_write() {
    let sandbox = Sandbox::new();
    let finished = sandbox.succeed(&format!("run {HILBERT} --db hilbert.mdh/below/a/file.db"));
    assert_eq!((&*finished.stdout, &*finished.stderr), (HILBERT_PRINTED, ""));
    sandbox.refuse(&format!("tune {HILBERT} --db hilbert.mdh/below/a/file.db"), "cannot store");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let sandbox = Sandbox::new();
    for line in ["devices", "db list --json", "run hilbert.mdh T=f32 I=300 J=300"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let finished = Finished::from(sandbox.command(line).stdout(writer).output().unwrap());
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""), "{line}");
    }
}

#[test]
fn emit_writes_a_kernel_to_a_file_and_a_script_to_a_folder() {
    let sandbox = Sandbox::new();
    let said = sandbox.succeed("emit matmul.mdh T=f32 I=8 J=32 K=8 --format mlir -o k.mlir -v").stderr;
    assert!(said.starts_with("default"), "{said}");
    assert!(fs::read_to_string(sandbox.path("k.mlir")).unwrap().contains("func"));

    sandbox.write("s.daph", "X = rand(64, 64, 0.0, 1.0, 1, 7);\nprint(aggMax(X @ X));");
    let listing = sandbox.succeed("emit s.daph --format llvm -o kernels").stdout;
    assert!(listing.starts_with("kernels/kernel1.ll: ") && listing.contains("s.daph:2"), "{listing}");
    assert!(fs::read_to_string(sandbox.path("kernels/kernel1.ll")).unwrap().contains("define"));
}

#[test]
fn inputs_of_sixteen_bits_are_widened_unless_the_kernel_asks_for_them() {
    let sandbox = Sandbox::new();
    let views = |input: &str| format!("out_view(y: (i) -> (i)) o md_hom<N>(f, (++)) o inp_view({input})");
    sandbox.write("make.mdh", &format!("fn f(i) = as.si16(30000 + i); Make<T | N> := {}", views("(i) -> index(i)")));
    sandbox.succeed("run make.mdh T=si16 N=2 --out y=x.npy");
    sandbox.write("twice.mdh", &format!("fn f(x) = x + x; Twice<T | N> := {}", views("x: (i) -> (i)")));
    assert_eq!(sandbox.succeed("run twice.mdh --in x=x.npy").stdout, "y: si32[2]\n60000 60002\n");
    assert_eq!(sandbox.succeed("run twice.mdh T=si16 --in x=x.npy").stdout, "y: si16[2]\n-5536 -5534\n");
}
