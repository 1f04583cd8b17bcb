//! DaphneIR on the command line.

use crate::support::{Finished, Sandbox};

#[test]
fn what_explain_prints_runs_with_the_same_representation() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "print([0, 0, 0, 0, $n]);");
    let Finished { stdout, stderr, .. } = sandbox.succeed("run s.daph n=7 --select-matrix-repr --explain views");
    sandbox.write("s.mlir", &stderr);
    assert!(stdout.starts_with("CSRMatrix"), "{stdout}");
    assert_eq!(sandbox.succeed("s.mlir").stdout, stdout);
    sandbox.succeed("emit s.mlir --format ir -o same.mlir");
    assert_eq!(sandbox.read("same.mlir"), stderr);

    let several = sandbox.succeed("run s.mlir --explain parsing,views,dead-code").stderr;
    assert!(several.starts_with("// No DaphneIR after parsing") && several.contains("\n// -----\n"), "{several}");
    sandbox.write("several.mlir", &several);
    sandbox.refuse("run several.mlir", "a file holds one module");
    sandbox.write("late.mlir", &stderr.replace("\"views\"", "\"fusion\""));
    sandbox.refuse("run late.mlir", "`fusion` is no stage of DaphneIR");
    sandbox.refuse("run s.mlir n=8", "takes no script arguments");
    sandbox.refuse("emit s.mlir --format ir --stage folding -o t.mlir", "cannot be taken back to folding");
    sandbox.refuse("emit s.mlir --format ir -o s.mlir", "would overwrite");
    sandbox.refuse("emit s.mlir --format asm --stage views -o out", "--stage is for --format ir");
    sandbox.refuse("emit matmul.mdh --format ir -o t.mlir", "is a kernel");
}

#[test]
fn an_error_at_run_time_points_into_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "def inverse(n) { return 6 / n; } for (i in 5:0) print(inverse(i));");
    assert_eq!(sandbox.succeed("emit s.daph --format ir -o s.mlir").stdout, "");
    let listing = sandbox.read("s.mlir");
    let line = |text| 1 + listing.lines().position(|line| line.contains(text)).unwrap();
    let Finished { code, stdout, stderr } = sandbox.run("run s.mlir");
    assert_eq!((code, stdout.as_str()), (Some(3), "1\n1\n2\n3\n6\n"), "{stderr}");
    assert!(stderr.contains(&format!("s.mlir:{}:10\n", line("daphne./"))), "{stderr}");
    assert!(stderr.contains(&format!("called from s.mlir:{}", line("daphne.call"))), "{stderr}");
}

#[test]
fn its_kernels_are_tuned_and_emitted_as_those_of_its_script() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "X = rand(200, 200, 0.0, 1.0, 1, 1); print(X @ X);");
    sandbox.succeed("emit s.daph --format ir --stage dead-code -o s.mlir");
    let tuned = sandbox.json("tune s.mlir --trials 2");
    assert!(tuned["kernels"][0]["name"].as_str().unwrap().starts_with("matmul at s.mlir:"), "{tuned}");
    assert!(sandbox.succeed("run s.daph -v").stderr.lines().any(|line| line.starts_with("hit")));
    assert!(sandbox.succeed("emit s.mlir --format mlir -o kernels").stdout.contains("matmul at s.mlir:"));
}
