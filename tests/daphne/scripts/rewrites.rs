//! What each optimisation does to a script, as `--explain` shows it. Results are compared with the unoptimised ones.

use std::cell::RefCell;
use std::rc::Rc;

use engine::script::{Optimizations, Options, Stage};
use engine::{Engine, Event};

use super::load_with;
use crate::support::Sandbox;

const PRELUDE: &str = "A = as.f64(rand(40, 30, -3, 3, 1, 1)); B = as.f64(rand(30, 40, -3, 3, 1, 2)); v = as.f64(rand(40, 1, 1, 3, 1, 3));
X = as.f64(rand(3000, 20, -3, 3, 1, 4)); w = as.f64(rand(20, 1, -3, 3, 1, 5)); S = as.f64(rand(40, 40, 1, 3, 0.1, 6)); now();\n";

/// What it prints and what it shows.
fn run(statements: &str, optimizations: Optimizations, explain: Vec<Stage>) -> (String, String) {
    let (shown, mut printed) = (Rc::new(RefCell::new(String::new())), Vec::new());
    let log = shown.clone();
    let mut engine = Engine::new(2, None, move |event| {
        if let Event::Shows(text) = event {
            *log.borrow_mut() += &format!("{text}\n");
        }
    });
    let script = load_with(&format!("{PRELUDE}{statements}"), "unused".as_ref(), optimizations, explain);
    script.run(&mut engine, Options::default(), &mut printed, &mut Vec::new()).unwrap();
    (String::from_utf8(printed).unwrap(), shown.take())
}

fn shown(stage: Stage, statements: &str) -> String {
    let (printed, shown) = run(statements, Optimizations::default(), vec![stage]);
    assert_eq!(printed, run(statements, Optimizations::NONE, Vec::new()).0, "{statements}");
    shown
}

fn rules(statements: &str) -> Vec<String> {
    shown(Stage::Rewrites, statements).lines().map(|line| line.split(": ").nth(1).unwrap().to_owned()).collect()
}

/// The stages of each distinct kernel after the prelude.
fn stages(statements: &str) -> Vec<usize> {
    let listing = shown(Stage::Fusion, statements);
    let own = listing
        .split("kernel ")
        .filter(|kernel| kernel.lines().next().is_some_and(|name| name.contains("test.daph:3")));
    own.map(|kernel| kernel.matches("md_hom<").count()).collect()
}

fn calls(statements: &str, label: &str) -> u64 {
    let script = load_with(&format!("{PRELUDE}{statements}"), "unused".as_ref(), Optimizations::default(), Vec::new());
    shown(Stage::Parsing, statements);
    let kernels = script.survey(&mut Engine::new(1, None, |_| {}), &mut || true).unwrap().kernels;
    kernels.iter().filter(|used| used.name.contains(label)).map(|used| used.calls).sum()
}

#[test]
fn each_rule_applies_where_it_should() {
    let cases: [(&str, &[&str]); 20] = [
        ("1.0 * (A / 1) ^ 1 - 0", &["divide by one", "first power", "multiply by one", "subtract zero"]),
        ("-(-t(t(A)))", &["transpose twice", "negate twice"]),
        ("as.si64(A) + 0", &["add integer zero"]),
        ("reverse(reverse(diagVector(diagMatrix(v))))", &["diagonal of a diagonal matrix", "reverse twice"]),
        ("sum(t(A))", &["aggregate of a rearrangement"]),
        ("sum(v, 0)", &["aggregate of single cells"]),
        ("aggMax(aggMax(A, 1))", &["aggregate of aggregates"]),
        ("sum(4.0 * A)", &["factor out of a sum"]),
        ("sum(S + t(S))", &["sum of a sum", "aggregate of a rearrangement"]),
        ("sum(diagVector(A @ B))", &["diagonal of a product", "aggregate of aggregates"]),
        ("(A @ B)[2:5, 7]", &["slice of a product", "slice of a product"]),
        ("sum(A @ B)", &["sum of a product"]),
        ("sum(A @ B, 1)", &["sums of a product"]),
        ("diagMatrix(-v) @ A", &["product with a diagonal matrix"]),
        ("B @ diagMatrix(v)", &["product with a diagonal matrix"]),
        ("A @ B @ v", &["order of a chain"]),
        ("t(S) @ S @ v", &["order of a chain"]),
        // Each would change a sign, a type or a NaN.
        ("A * 0.0 + 0.0 + sum(inf * A) + sum(0.0 * A)", &[]),
        ("as.si64(A) * 1.0", &[]),
        ("S @ A @ B", &[]),
    ];
    for (expression, expected) in cases {
        assert_eq!(rules(&format!("print({expression});")), expected, "{expression}");
    }
    assert_eq!(rules("P = A @ B; q = P @ v; print(q); print(P);"), [""; 0], "the product is needed anyway");
}

#[test]
fn rules_serve_tensors_and_einstein_sums() {
    let product = r#"einsum("ik,kj", A, B)"#;
    for (expression, expected) in [
        (format!("sum({product})"), &["sum of a product"][..]),
        (format!("sum({product}, 0)"), &[]),
        (format!("sum({product}, 1)"), &["sums of a product"]),
        (format!(r#"einsum("ij,jk", {product}, v)"#), &["order of a chain"]),
        (format!("as.matrix({product}) @ v"), &["order of a chain"]),
        (r#"einsum("ii->i", A @ B)"#.into(), &["diagonal of a product"]),
        ("-(-reshape(v, 40)) * 1.0".into(), &["negate twice", "multiply by one"]),
    ] {
        assert_eq!(rules(&format!("print({expression});")), expected, "{expression}");
    }
    assert_eq!(rules(&format!("P = {product}; s = sum(P); print(s); print(P);")), [""; 0], "it is needed anyway");
    let (gram, _) = run(r#"print(einsum("kia,kj->iaj", reshape(A, 40, 30, 1), A));"#, Optimizations::default(), vec![]);
    assert!(gram.starts_with("Tensor([30, 1, 30], double)"), "{gram}");
}

#[test]
fn what_is_not_finite_comes_out_as_it_does_unoptimised() {
    let operands = "Z = sparse([0.0, 1, 0, 0](2, 2)); D = [inf, 1, 1, 1](2, 2); H = sparse([1e308, 1e308, 0]);";
    for (expression, expected) in [
        ("sum(as.tensor(Z) * 2 * inf)", "nan"),
        (r#"sum(einsum("ij,jk", reshape(as.tensor(Z), 2, 2) * 1, D))"#, "nan"),
        ("sum(Z * as.tensor(Z) * inf)", "nan"),
        ("sum(H + -H)", "0"),
        (r#"einsum("ij,jk,kl->", D, D, fill(0.0, 2, 0))"#, "0"),
    ] {
        for optimizations in [Optimizations::default(), Optimizations::NONE] {
            let (printed, _) = run(&format!("{operands} print({expression});"), optimizations, Vec::new());
            assert_eq!(printed.trim(), expected, "{expression}");
        }
    }
}

#[test]
fn passes_inline_fold_share_and_drop() {
    let script = "def twice(M) { return M * 2.0; }
        total = 0.0; unused = A;
        for (i in 1:3) { unused = unused * A; if (2 * 3 > 5) total = total + sum(twice(A)); else print(\"never\"); }
        G = t(A) @ A; print(total + sum(A * A) + sum(A[1:3, ])); print(sum(A * A)); print(t(G));";
    let listing = shown(Stage::DeadCode, script);
    let main = listing.split_once("daphne.now").unwrap().1;
    let count = |text| main.matches(text).count();
    assert_eq!(
        [count("daphne.call"), count("never"), count("daphne.*"), count("daphne.sum"), count("daphne.t\"")],
        [0, 0, 2, 3, 1],
        "{main}"
    );
}

#[test]
fn no_work_is_shared_or_moved_across_the_clock() {
    assert_eq!(calls("print(sum(X)); print(sum(X));", "sum"), 1);
    assert_eq!(calls("print(sum(X)); now(); print(sum(X));", "sum"), 2);
    assert_eq!(calls("for (i in 1:5) print(i * sum(exp(X) > 2));", "sum"), 1);
    assert_eq!(calls("for (i in 1:5) { now(); print(i * sum(exp(X) > 2)); }", "sum"), 5);
    assert_eq!(calls("for (j in 1:2) { Y = X + j; for (i in 1:5) print(i * sum(exp(Y) > 2)); }", "sum"), 2);
    let listing = shown(Stage::DeadCode, "Y = X + 1.0; end = now(); print(sum(Y));");
    assert!(listing.rfind("daphne.now") > listing.find("daphne.+"), "{listing}");
}

#[test]
fn pipelines_become_one_kernel() {
    assert_eq!(stages("print(t(X) @ (X @ w));"), [2]);
    assert_eq!(stages("print(sum(X) + aggMax(X) + sum(X * X));"), [3]);
    assert_eq!(stages("E = abs(X - aggMax(X, 0)); print(aggMax(E / sum(E, 0)));"), [3]);
    assert_eq!(stages("print(aggMax(X[0:-2, ] + X[1:-1, ] * 2.0 + X[2:, ]));"), [1]);
    assert_eq!(
        stages("def f(x) { return x * x + 1.0; } Y = map(X, f); k = order(w, 0, true, false); print(sum(Y * t(k)));"),
        [1]
    );
    // The second needs all rows of the first.
    assert_eq!(stages("print(aggMax(X - sum(X, 1)));"), [1, 1]);
}

#[test]
fn an_error_in_an_inlined_function_names_its_calls() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "def root(x) { return sqrt(x); }\ndef both(x) { return root(x) + 1; }\nprint(both(rand(2, 2, -2.0, -1.0, 1, 1)));");
    let (inlined, called) = (sandbox.run("run s.daph"), sandbox.run("run s.daph --without inlining"));
    assert!(
        inlined.stderr == called.stderr && ["s.daph:1", ":2", ":3"].iter().all(|line| called.stderr.contains(line)),
        "{}",
        inlined.stderr
    );
}

#[test]
fn a_factor_of_mostly_zeros_is_compressed_and_still_does_not_annihilate() {
    for (product, special) in [("D @ x", "1.0"), ("t(D) @ x", "inf"), ("t(t(x) @ D)", "nan")] {
        let script = format!(
            "D = as.f64(rand(600, 600, 0, 99, 1, 7) == 0); x = as.f64(rand(600, 2, -3, 3, 1, 8)); x[5, 1] = {special};
             for (i in 1:6) {{ y = {product}; x = x + 1.0; print(sum(isNan(y)) + \" \" + sum(y == inf) + \" \" + sum(y[, 0])); }}"
        );
        assert_eq!(rules(&script).iter().filter(|rule| *rule == "compress a factor").count(), 1, "{product}");
    }
}

#[test]
fn an_indicator_matrix_becomes_sums_by_group_where_that_is_right() {
    let marks = "y = X[, 0] + X[, 1] * 0.5; M = outerEq(y, t(seq(-3.0, 6.0)));";
    let both = format!("{marks} print(t(M) @ X / max(t(sum(M, 1)), 1.0));");
    assert_eq!(rules(&both), ["product with an indicator", "sums of an indicator"]);
    let listing = shown(Stage::Fusion, &both);
    assert!(listing.matches("by the keys").count() == 2 && !listing.contains("md_hom<3000, 10>"), "{listing}");
    for statements in [
        "print(t(X) @ M);",
        "print((seq(0.0, 7.0) == t(y)) @ X);",
        "print(t(outerEq(as.si64(y), t(seq(0, 9)))) @ as.si64(X));",
        "print(t(outerEq(as.f32(y), as.f32(t(seq(0, 9))))) @ as.f32(X));",
        "print(t(M) @ fill(2.0, 3000, 5));",
        // Comparisons in which negative numbers wrap, and labels that a float cannot tell apart.
        "print(sum(outerEq(as.ui8(as.si64(y)), as.si8(t(seq(-4, 3)))), 1));",
        "print(sum(outerEq(as.si8(y), as.ui8(t(seq(247, 255)))), 1));",
        "print(sum(outerEq(as.f32(y + 16777216.0), t(seq(16777212, 16777221))), 1));",
        // Labels that repeat, labels with fractions, and a cell that is not finite in a row without a label.
        "print(t(outerEq(y, t(abs(seq(-4.0, 4.0))))) @ X);",
        "print(sum(outerEq(y, t(seq(-3.5, 5.5))), 1));",
        "X[7, 3] = inf; y[7, 0] = 99.0; print(t(outerEq(y, t(seq(0.0, 9.0)))) @ X);",
    ] {
        assert!(rules(&format!("{marks} {statements}")).iter().any(|rule| rule.contains("indicator")), "{statements}");
    }
}

#[test]
fn an_invariant_factor_is_packed_once_for_its_loop() {
    for (factor, columns) in [("W", 256), ("t(W)", 300), ("(W[, 3:] * 2.0)", 253), ("as.f32(W)", 256)] {
        let script = format!(
            "W = as.f64(rand(300, 256, -3, 3, 1, 7)); Y = as.f64(rand(9, nrow({factor}), -3, 3, 1, 8));
             for (i in 1:4) {{ P = Y @ {factor}; Y = Y + 1.0; print(P[, {columns} - 3:]); print(sum(P)); }}"
        );
        assert_eq!(rules(&script), ["pack an invariant factor"], "{factor}");
        assert_eq!(calls(&script, "matmul"), 4, "{factor}");
    }
    let chain = "W = as.f64(rand(256, 256, -3, 3, 1, 7)); Y = W[0:9, ]; u = W[, 0]; for (i in 1:3) { print(Y @ W @ u); Y = -Y; }";
    assert_eq!(rules(chain).last().unwrap(), "order of a chain");
}

#[test]
fn products_are_computed_only_at_the_entries_of_a_huge_mask() {
    let sandbox = Sandbox::new();
    let edges = "2 1\n3 1\n3 2\n2000000 1\n2000000 3\n9 8\n";
    sandbox.write("g.mtx", &format!("%%MatrixMarket matrix coordinate pattern symmetric\n2000000 2000000 6\n{edges}"));
    let script = r#"G = readMatrix("g.mtx"); U = fill(0.5, nrow(G), 2); now();
        print(sum(G * ln(U @ t(U) + 0.5)) + " " + sum(G * (G @ G)) / 6 + " " + aggMax(sum(G * (U @ t(U * 3.0)), 1)));"#;
    sandbox.write("s.daph", script);
    assert_eq!(sandbox.succeed("run s.daph").stdout, "0 2 4.5\n");
    assert!(sandbox.succeed("run s.daph --explain fusion").stderr.contains("over the runs"));
}

#[test]
fn a_huge_diagonal_factor_is_never_made() {
    let sandbox = Sandbox::new();
    let script = "X = fill(2.0, 1000000, 2); w = seq(1.0, 1000000.0) % 2.0; now();
        print(aggMax(t(X) @ diagMatrix(w) @ X) + aggMax(t(X) @ (diagMatrix(w) @ X)) + sum(diagMatrix(w) @ X));";
    sandbox.write("s.daph", script);
    assert_eq!(sandbox.succeed("run s.daph").stdout, "6e+06\n");
}

#[test]
fn timing_names_the_lines_of_each_pipeline_and_options_are_checked() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "X = rand(3000, 20, 0.0, 1.0, 1, 1);\nq = X @ t(X[0, ]);\nprint(t(X) @ q);");
    let table = sandbox.succeed("run s.daph --timing --target auto").stderr;
    assert!(table.lines().any(|line| line.ends_with("matmul at s.daph:2,3") && line.contains(" 0.5 ")), "{table}");
    assert!(!sandbox.succeed("run s.daph --timing --without fusion,views").stderr.contains("2,3"));
    assert!(sandbox.run("run s.daph --without fusoin").stderr.contains("fusion"));
    assert!(sandbox.succeed("run s.daph --explain property_inference").stderr.contains("no counterpart"));
}

#[test]
fn an_accelerator_gets_only_the_kernels_that_repay_the_move() {
    let Some(device) = crate::support::opencl() else { return };
    let mut engine = Engine::new(1, None, |_| {});
    engine.accelerator = Some(Engine::on(engine::target::Device::of(Box::new(device.clone())), None, |_| {}).into());
    let text =
        "X = fill(1.0f, 1024, 1024); print(sum(X[0:9, ])); for (i in 1:30) X = X @ X / 1024.0f; print(aggMax(X));";
    let (script, mut printed) = (load_with(text, "unused".as_ref(), Optimizations::default(), Vec::new()), Vec::new());
    script.run(&mut engine, Options::default(), &mut printed, &mut Vec::new()).unwrap();
    assert_eq!(String::from_utf8(printed).unwrap(), "9216\n1\n");
    assert!((1..30).contains(&device.traffic().calls), "{:?}", device.traffic());
}

#[test]
fn regrouping_hides_no_nan_and_makes_none() {
    let wild = "P = fill(1.0, 20, 20); P[0, 0] = [inf]; Q = fill(1.0, 20, 20); Q[0, 0] = [0.0]; u = fill(1.0, 20, 1);";
    for (statements, expected) in [
        ("print(sum(P @ Q));", "nan"),
        ("print(as.scalar(sum(P @ Q, 0)[0, 0]));", "nan"),
        ("print(as.scalar((P @ Q @ u)[0, 0]));", "nan"),
        ("for (i in 1:3) { R = i == 2 ? P : Q; print(sum(R @ Q @ u) > 0 ? 1 : 0, false); }", "101"),
        ("print(as.scalar((diagMatrix(u) @ P)[1, 0]));", "nan"),
        ("print(as.scalar((P @ diagMatrix(u))[0, 1]));", "nan"),
        ("print(1.0 / as.scalar((diagMatrix(-u) @ Q)[0, 0]));", "inf"),
        ("print(sum([1e308, 1e308, -inf] * 0.25));", "-inf"),
        ("print(1.0 / sum(-2.0 * fill(0.0, 2, 3)));", "inf"),
        ("print(sum(as.f32(fill(1e35, 100, 100)) * as.f32(1e-10)) < 1e30 ? 1 : 0);", "1"),
        ("print(as.scalar(([\"a\", \"b\"] + 0)[0, 0]));", "a0"),
    ] {
        let (printed, _) = run(&format!("{wild} {statements}"), Optimizations::default(), Vec::new());
        assert_eq!(printed.trim(), expected, "{statements}");
    }
}
