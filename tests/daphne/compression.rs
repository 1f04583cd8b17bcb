//! `compress`, and the representations that the compiler chooses.

use engine::Engine;
use engine::script::{Options, Script, Tiers};
use frontend::Source;

use crate::support::Sandbox;

/// Each with the bytes of a row. They are made of `W`, which has 5 columns of whole numbers from 0 to 200.
const MATRICES: [(&str, f64); 12] = [
    ("W", 5.0),
    ("W - 100.0", 5.0),
    ("W * 100.0 - 3000.0", 10.0),
    ("W + t([1e9, -1e9, 0.0, 7.0, 1e12])", 5.0),
    ("as.si64(W) * 300 + 4000000000000", 10.0),
    ("as.f32(W) + 1000.0", 5.0),
    ("W / 10.0", 7.5),
    ("W == 3.0 ? nan : (W == 4.0 ? -0.0 : (W == 5.0 ? -inf : W))", 7.5),
    ("(W + 201.0 * (seq(1, nrow(W)) % 2)) / 10.0", 14.0),
    ("cbind(cbind(W[, 0:2], rand(nrow(W), 1, 0.0, 1.0, 1, 2)), W[, 3:])", 13.0),
    ("as.f64(as.f32(rand(nrow(W), 5, 0.0, 1.0, 1, 2)))", 22.0),
    ("rand(nrow(W), 5, 0.0, 1.0, 1, 2)", 40.0),
];
const USES: [&str; 16] = [
    "decompress(#)",
    "atan2(#, -1.0)",
    "t(#) @ (# @ v)",
    "t(#) @ #",
    "sum(# * #, 1) + aggMax(#, 1)",
    "t(#) + 1",
    "#[7:90, 1:4]",
    "#[late, ]",
    "#[late, 3]",
    "#[, late % 5]",
    "#[[#[, 0] > 50, ]]",
    "#[seq(0, 99) * 7, ]",
    "reshape(#, 5, nrow(W)) * 2",
    "order(#, 1, true, false)",
    "sparse(t(W[, 0] < 9.0)) @ #",
    "createList(#)[0]",
];
const DIFFERS: &str = "def differs(a: matrix, b: matrix) { return sum(!(a == b || isNan(a) && isNan(b) || abs(a - b) <= 1e-5 * abs(b))); }";

fn printed(text: &str, tiers: Tiers) -> String {
    let (script, mut out) =
        (Script::new(Source::new("a.daph", text), &[]).unwrap_or_else(|why| panic!("{why}")), Vec::new());
    let outcome = script.run(
        &mut Engine::new(2, None, |_| {}),
        Options { tiers, ..Options::default() },
        &mut out,
        &mut Vec::new(),
    );
    outcome.unwrap_or_else(|why| panic!("{why}"));
    String::from_utf8(out).unwrap()
}

fn compare(rows: usize, uses: &[&str], tiers: Tiers) {
    for (matrix, row_bytes) in MATRICES {
        let mut text = format!(
            "{DIFFERS} W = as.f64(rand({rows}, 5, 0, 200, 1, 1)); v = seq(1.0, 5.0); late = now() > 0 ? {rows} - 1 : 0;
             X = dense({matrix}); C = compress(X); print(storedBytes(C));"
        );
        for form in uses {
            let [own, plain] = ["C", "X"].map(|name| format!("as.matrix<f64>({})", form.replace('#', name)));
            text += &format!("if (differs({own}, {plain}) > 0) print(\"{form}\");\n");
        }
        let output = printed(&text, tiers);
        let bytes: f64 = output.trim().parse().unwrap_or_else(|_| panic!("{matrix}: {output}"));
        assert!((0.85..1.1).contains(&(bytes / rows as f64 / row_bytes)), "{matrix}: {bytes}");
    }
}

#[test]
fn every_encoding_gives_the_same_results_in_the_evaluator() {
    compare(4096, &USES, Tiers::EvaluateAll);
    compare(4099, &USES, Tiers::EvaluateAll);
}

#[test]
fn every_encoding_gives_the_same_results_when_compiled() {
    compare(4099, &USES[2..3], Tiers::CompileAll);
}

/// The kernels that are planned, and what is printed.
fn kernels(text: &str) -> (String, String) {
    let sandbox = Sandbox::new();
    sandbox.write("a.daph", text);
    let finished = sandbox.succeed("run a.daph --explain fusion");
    (finished.stderr, finished.stdout)
}

#[test]
fn a_dictionary_is_looked_up_once_for_both_products() {
    let text = "X = as.f64(rand(20001, 9, 0, 200, 1, 1)) / 7.0; C = compress(X); v = seq(1.0, 9.0);
        r = t(C) @ (C @ v); now(); print(aggMax(abs(r / (t(X) @ (X @ v)) - 1.0)) < 1e-12);";
    assert_eq!(printed(text, Tiers::CompileAll), "1\n");
    let planned = kernels(text).0;
    assert_eq!(planned.matches("nearest").count(), 1, "{planned}");
}

#[test]
fn writing_a_compressed_matrix_leaves_its_other_names_alone() {
    let text = "C = compress(fill(3.0, 600, 2)); D = C; D[1, 1] = 0.5; E = C;
        for (i in 1:3) E = rbind(E, D[1, ]);
        for (i in 0:599) D[i, 0] = C[i, 1] + 1.0;
        print(sum(C) + \" \" + sum(D) + \" \" + sum(E) + \" \" + storedBytes(decompress(C)));";
    assert_eq!(printed(text, Tiers::ByWork), "3600 4197.5 3610.5 9600\n");
}

#[test]
fn a_long_loop_gives_small_numbers_codes_unless_they_are_to_stay_dense() {
    let script = |form: &str, rounds: usize| {
        format!(
            "X = {form}(as.f64(rand(140000, 32, 0, 9, 1, 1))); v = fill(1.0, 32, 1);
             for (i in 1:{rounds}) v = (t(X) @ (X @ v)) % 5.0 + 1.0;
             print(sum(v * seq(1.0, 32.0))); print(storedBytes(X) / ncell(X));
             X[0, 0] = 0.5; print(storedBytes(X) / ncell(X));"
        )
    };
    let [chosen, dense, short] =
        [("", 30), ("dense", 30), ("", 8)].map(|(form, rounds)| printed(&script(form, rounds), Tiers::ByWork));
    assert_eq!(chosen, dense.replace("\n8\n8\n", "\n9\n8\n"));
    assert!(dense.ends_with("\n8\n8\n") && short.ends_with("\n8\n8\n"), "{dense}{short}");
}

#[test]
fn a_large_comparison_is_kept_as_bytes() {
    let text = "X = rand(2100, 2000, 0.0, 1.0, 1, 1); M = X > 0.5; n = sum(M); print(storedBytes(M) / ncell(M));
        print(sum(t(M) * 2.0) == 2.0 * n); M[0, 0] = 0.25; print(M[0, 0] * 4.0 + sum(M[1:, ] != (X[1:, ] > 0.5)));";
    assert_eq!(printed(text, Tiers::ByWork), "1\n1\nDenseMatrix(1x1, double)\n1\n");
}

#[test]
fn a_wide_product_runs_over_the_entries_of_a_factor_that_is_mostly_zeros() {
    let text = "A = as.f64(rand(600, 600, 0, 300, 1, 1) == 7); B = as.f64(rand(600, 256, 0, 9, 1, 2)); now();
        for (i in 1:2) { A = A * 2.0; now(); P = A @ B; now(); print(sum(P != dense(A) @ B)); }";
    let (planned, output) = kernels(text);
    assert_eq!(output, "0\n0\n");
    assert_ne!(planned, kernels(&text.replace("256", "255")).0.replace("255", "256"));
}
