//! `--kernel-ext`: kernel files and C functions in the place of built-ins.

use serde_json::{Value, json};

use crate::support::Sandbox;

fn entry(builtin: &str, name: &str, operands: Value, result: &str, file: &str) -> Value {
    let backend = if file.ends_with(".mdh") { "MDH" } else { "C" };
    json!({"opMnemonic": builtin, "kernelFuncName": name, "argTypes": operands, "resTypes": [result],
        "backend": backend, "libPath": file})
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_mock("extension.c", "libmock.so");
    sandbox.write(
        "tops.mdh",
        "Tops<T | I, J> := out_view( y: (i,j) -> (j) ) o md_hom<I, J>( id, (max, ++) ) o inp_view( X: (i,j) -> (i,j) )",
    );
    let entries = json!([
        entry("sumAll", "loudSum", json!(["DenseMatrix<double>"]), "double", "libmock.so"),
        entry("solve", "negated", json!(["matrix<f64>", "matrix<f64>"]), "matrix<f64>", "libmock.so"),
        entry("*", "weighted", json!(["matrix<si64>", "si64"]), "matrix<si64>", "libmock.so"),
        entry("@", "tropical", json!(["matrix<f64>", "matrix<f64>"]), "matrix<f64>", "minplus.mdh"),
        entry("sum", "tops", json!(["matrix", 1]), "matrix", "tops.mdh"),
    ]);
    sandbox.write("c.json", &entries.to_string());
    sandbox
        .write("d.json", &json!([entry("sum", "firstCell", json!(["matrix<f64>"]), "f64", "libmock.so")]).to_string());
    sandbox
}

/// The words that it prints, without the matrices' headers.
fn output(sandbox: &Sandbox, options: &str, statements: &str) -> String {
    sandbox.write("a.daph", &format!("X = [1.0, 2, 3, 4](2, 2); N = [1, 2, 3, 4](2, 2);\n{statements}"));
    let stdout = sandbox.succeed(&format!("{options} a.daph")).stdout;
    let lines = stdout.lines().filter(|line| !line.starts_with("DenseMatrix"));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_hint_chooses_an_implementation() {
    let sandbox = sandbox();
    for (statements, expected) in [
        ("print(sum(X)); print(sum::loudSum(X)); print(sum::loudSum(sparse(X)));", "10 called 1010 called 1010"),
        ("print(solve::negated(X, X[, 0]));", "-1 -3"),
        ("print(t(N) *::weighted 10);", "10 31 22 43"),
        ("print(X @::tropical X); print(sum(X @::tropical X)); print(sum(X @ X));", "2 3 4 5 14 54"),
        ("R = sum::tops(N, 1); print(R); print(nrow(R));", "3 4 1"),
    ] {
        assert_eq!(output(&sandbox, "--kernel-ext c.json", statements), expected);
    }
}

#[test]
fn a_priority_chooses_one_wherever_the_types_fit() {
    let sandbox = sandbox();
    let known = "print(sum(X)); print(sum(N)); print(X @ X); print(N @ N); print(sum(N, 1)); print(sum(N, 0));";
    let chosen = "called 1010 10 2 3 4 5 7 10 15 22 3 4 3 7";
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1", known), chosen);
    assert_eq!(output(&sandbox, "--kernel-ext c.json:0", known), "10 10 7 10 15 22 7 10 15 22 4 6 3 7");
    // A filter hides the shapes, and with them the types, until the script runs.
    let hidden = format!("X = X[[X[, 0] > 0, ]]; N = N[[N[, 0] > 0, ]]; {known}");
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1", &hidden), chosen);
    let shared = "def total(M) { return sum(M); } print(total(N)); print(total(X)); print(sum::loudSum(X));";
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1 --kernel-ext d.json:2", shared), "10 1 called 1010");
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1", "print(fill(1.0, 1, 0) @ fill(1.0, 0, 1));"), "0");
}

#[test]
fn one_for_matrices_leaves_the_cells_of_map_alone() {
    let sandbox = sandbox();
    let kernel = "fn less(a, b) = a - b;
        Less<T | I, J> := out_view(C: (i,j) -> (i,j)) o md_hom<I, J>(less, (++, ++)) o inp_view(A: (i,j) -> (i,j), B: (i,j) -> (i,j))";
    sandbox.write("less.mdh", kernel);
    sandbox
        .write("e.json", &json!([entry("+", "less", json!(["matrix", "matrix"]), "matrix", "less.mdh")]).to_string());
    let statements = "def twice(a) { return a + a; } print(map(X, twice)); print(X + X);";
    assert_eq!(output(&sandbox, "--kernel-ext e.json:1", statements), "2 4 6 8 0 0 0 0");
}

#[test]
fn a_failing_or_unfit_call_is_a_located_error() {
    let sandbox = sandbox();
    for (call, cause) in [
        ("sum::loudSum([-5000.0])", "`loudSum` failed with status 7: the total is below zero\n --> a.daph:1:7"),
        ("sum::loudSum([1])", "must be DenseMatrix<double>, but is matrix<si64>"),
        ("sum::tops([1], 0)", "must be 1, but is 0"),
        ("solve::negated([1.0, 2.0], [1.0])", "`solve` failed"),
        ("mean::loudSum([1.0])", "names no kernel"),
        ("sum::quietSum([1.0])", "has registered loudSum, tops"),
    ] {
        sandbox.write("a.daph", &format!("print({call});"));
        sandbox.refuse("--kernel-ext c.json a.daph", cause);
    }
    sandbox.write("e.json", &json!([entry("abs", "tops", json!(["matrix"]), "matrix", "tops.mdh")]).to_string());
    sandbox.write("a.daph", "print(abs::tops([1, 2, 3, 4](2, 2)));");
    sandbox.refuse("--kernel-ext e.json a.daph", "gives 2x1 cells of si64, where `abs` gives 2x2");
}

#[test]
fn a_wrong_catalogue_is_refused() {
    let sandbox = sandbox();
    sandbox.write("a.daph", "print(1);");
    for (key, value, cause) in [
        ("backend", json!("CPP"), "built against upstream DAPHNE's runtime"),
        ("backend", json!("MDH"), "libmock.so"),
        ("opMnemonic", json!("summ"), "did you mean `sum`"),
        ("kernelFuncName", json!("absent"), "exports no C function `absent`"),
        ("kernelFuncName", json!("loudSum"), "another implementation of `sum` has this name"),
        ("libPath", json!("absent.so"), "cannot open"),
        ("argTypes", json!(["CSRMatrix<double>"]), "is no type"),
        ("argTypes", json!([]), "has no form"),
        ("resTypes", json!([]), "one or more"),
        ("colour", json!(1), "unknown field"),
    ] {
        let mut entry = entry("sum", "firstCell", json!(["matrix<f64>"]), "f64", "libmock.so");
        entry[key] = value;
        sandbox.write("e.json", &json!([entry]).to_string());
        sandbox.refuse("--kernel-ext c.json --kernel-ext e.json a.daph", cause);
    }
}

#[test]
fn tuning_and_emitting_see_the_extensions() {
    let sandbox = sandbox();
    sandbox.write("a.daph", "A = rand(60, 60, 0.0, 1.0, 1, 1); print(sum(A @ A));");
    let tuned = sandbox.json("tune a.daph --kernel-ext c.json:1 --trials 2");
    assert_eq!(tuned["kernels"][0]["name"], "tropical at a.daph:1");
    assert!(sandbox.succeed("run a.daph --kernel-ext c.json:1 -v").stderr.starts_with("hit"));
    let emitted = sandbox.succeed("emit a.daph --kernel-ext c.json:1 --format mlir -o out");
    let code = sandbox.read("out/kernel1.mlir");
    assert!(emitted.stdout.contains("tropical at a.daph:1") && code.contains("arith.cmpf"), "{}", emitted.stdout);
}
