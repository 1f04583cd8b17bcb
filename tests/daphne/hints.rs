//! What a script says about representation, devices and threads, and `map` over rows and columns.

use crate::support::{self, Finished, Sandbox};

fn run(options: &str, statements: &str) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("a.daph", statements);
    sandbox.succeed(&format!("{options} a.daph"))
}

fn refuse(statements: &str, cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.daph", statements);
    sandbox.refuse("a.daph", cause);
    sandbox.refuse("a.daph", "a.daph:1:");
}

/// The lines of `-v` for the kernels of this line of the script.
fn reports(finished: &Finished, line: usize) -> String {
    let lines: Vec<_> = finished.stderr.lines().filter(|report| report.contains(&format!("a.daph:{line}:"))).collect();
    assert!(!lines.is_empty(), "{}", finished.stderr);
    lines.join("\n")
}

#[test]
fn sparse_and_dense_change_only_the_storage() {
    let statements = "X = [1, 0, 2, 3, 0, 4](2, 3); S = sparse(t(X)); D = dense(S);
        print(typeOf(S)); print(typeOf(D)); print(sum(S != t(X)) + sum(D != t(X))); print(sum(S @ X) == sum(t(X) @ X));
        print(ncell(sparse(fill(0, 0, 3))) + sum(dense(X)) + sum(sparse(X[0, ])));";
    let expected = "CSRMatrix(3x2, int64_t)\nDenseMatrix(3x2, int64_t)\n0\n1\n13\n";
    assert_eq!(run("--select-matrix-repr", statements).stdout, expected);
    refuse("print(sparse([\"a\"]));", "strings cannot be sparse");
}

#[test]
fn no_loop_compresses_what_is_said_to_be_dense() {
    let rewrites = |hint: &str| {
        let statements = format!(
            "A = {hint}(rand(600, 600, 1.0, 2.0, 0.01, 1)); v = fill(1.0, 600, 1); for (i in 1:8) v = A @ v; print(sum(v));"
        );
        run("--explain rewrites", &statements).stderr
    };
    assert!(rewrites("").contains("compressed") && !rewrites("dense").contains("compressed"));
}

#[test]
fn kernels_follow_their_operands_to_a_device() {
    let Some(_device) = support::opencl() else { return };
    let statements = "X = rand(300, 300, 0, 9, 1, 1); G = device(X, \"opencl\");
        Y = G @ X; print(nrow(Y[[Y[, 0] >= 0, ]]));
        print(sum(Y));
        print(aggMax(device(Y, \"cpu\")) == aggMax(X @ X));
        print(sum(sum(device(sparse(X), \"opencl:0\"), 0)) == sum(X));";
    let finished = run("-v", statements);
    assert!([2, 3].iter().all(|&line| reports(&finished, line).contains("on opencl:0, as the script asks")));
    assert!(!reports(&finished, 4).contains("opencl"));
    assert_eq!(finished.stdout, run("", &statements.replace("opencl:0", "cpu").replace("opencl", "cpu")).stdout);
    let from_gpu = run("-v --target opencl", statements);
    assert!(from_gpu.stdout == finished.stdout && !reports(&from_gpu, 2).contains("as the script asks"));
}

#[test]
fn a_missing_device_is_a_located_error() {
    refuse("print(device([1], \"cuda:99\"));", "cannot use cuda:99");
    refuse("print(1); print(device([1], \"gpu\"));", "\"gpu\" is no device");
}

#[test]
fn later_kernels_get_the_threads_that_were_set() {
    let sandbox = Sandbox::new();
    let work = "A = rand(300, 300, 0, 9, 1, 1); print(aggMax(A @ A));";
    sandbox.write("alone.daph", work);
    sandbox.succeed("tune alone.daph --threads 1 --trials 2");
    sandbox
        .write("a.daph", &format!("print(getNumThreads()); {work}\nsetNumThreads(1); print(getNumThreads()); {work}"));
    let finished = sandbox.succeed("a.daph --threads 2 -v");
    let hits: Vec<_> = finished.stderr.lines().filter(|line| line.starts_with("hit")).collect();
    assert!(!hits.is_empty() && hits.iter().all(|hit| hit.contains("with 1 thread,")), "{}", finished.stderr);
    let lines: Vec<_> = finished.stdout.lines().collect();
    assert_eq!(lines, ["2", lines[1], "1", lines[1]]);
    let many = "X = [1, 2]; s = 0; for (n in 1:24) { setNumThreads(n % 12 + 1); s += sum(X * n); } print(s);";
    assert_eq!(run("", many).stdout, "900\n");
    for count in ["0", "1.5", "100000"] {
        refuse(&format!("print(1); setNumThreads({count});"), "a whole number from 1 to 1024");
    }
}

#[test]
fn map_takes_rows_or_columns() {
    let statements = "def same(a, b) { print(nrow(a) == nrow(b) && ncol(a) == ncol(b) && sum(a != b) == 0); }
        def shifted(v) { return v - aggMin(v); } def range(v) { return [aggMin(v), aggMax(v)]; }
        def half(v) { if (sum(v) > 1) return 0.5; return 1; } def name(v) { return \"n\" + sum(v); }
        X = rand(5, 4, 1, 9, 1, 1);
        same(map(X, shifted, 0), X - aggMin(X, 0)); same(map(X, shifted, axis=1), X - aggMin(X, 1));
        same(map(X, range, 0), cbind(aggMin(X, 0), aggMax(X, 0))); same(map(t(X), range, 1), t(map(X, range, 0)));
        same(map(X, sum, 0), sum(X, 0)); same(map(sparse(X), sum, 1), sum(X, 1)); same(map([1, 2, 1], half, 0), [1, 0.5, 1]);
        same(map([1, 2], name, 0), [\"n1\", \"n2\"]); same(map(fill(1, 0, 3), shifted, 0), fill(1, 0, 3));";
    assert_eq!(run("", statements).stdout, "1\n".repeat(9));
    refuse("def f(v) { return seq(1, sum(v), 1); } print(map([1, 2], f, 0));", "2 cells at position 1, but 1");
    refuse("def f(v) { return t(v) @ v; } print(map(t([1, 2]), f, 0));", "not a 2x2 matrix");
    refuse("print(map([1], sum, 2));", "the axis of `map`");
    refuse("def f(v) { print(v); } print(map([1], f, 0));", "to return one scalar or one matrix");
}
