//! Kernel files as functions of a script, against the same computations written with built-ins.

use engine::Engine;
use engine::script::{Options, Script, Settings, Tiers, external_builtin};

use crate::support::{Finished, Sandbox};

const PRELUDE: &str = "def same(a, b) { print(nrow(a) == nrow(b) && ncol(a) == ncol(b) && sum(a != b) == 0); }
    X = rand(5, 6, -9, 9, 1, 1); Y = rand(6, 4, -9, 9, 1, 2); v = rand(6, 1, -9, 9, 1, 3);";

/// Each kernel is given from its name on, and imported from a file of its own.
fn script(kernels: &[&str], statements: &str) -> Sandbox {
    let (sandbox, mut imports) = (Sandbox::new(), String::new());
    for (number, kernel) in kernels.iter().enumerate() {
        sandbox.write(&format!("k{number}.mdh"), kernel);
        imports += &format!("import \"k{number}.mdh\"; ");
    }
    sandbox.write("a.daph", &format!("{imports}{PRELUDE}\n{statements}"));
    sandbox
}

/// Every `same` must hold, both in the evaluator and in compiled code.
#[track_caller]
fn agree(kernels: &[&str], statements: &str) {
    let sandbox = script(kernels, statements);
    let script = Script::load(&sandbox.path("a.daph"), &[], &Settings::default()).unwrap_or_else(|why| panic!("{why}"));
    for tiers in [Tiers::EvaluateAll, Tiers::CompileAll] {
        let (mut out, options) = (Vec::new(), Options { tiers, ..Options::default() });
        let ran = script.run(&mut Engine::new(2, None, |_| {}), options, &mut out, &mut Vec::new());
        ran.unwrap_or_else(|why| panic!("{why}"));
        assert_eq!(String::from_utf8(out).unwrap(), "1\n".repeat(statements.matches("same(").count()), "{tiers:?}");
    }
}

const MATVEC: &str = "MatVec<T | I, K> := out_view( w: (i,k) -> (i) ) o md_hom<I, K>( *, (++, +) ) o
    inp_view( M: (i,k) -> (i,k), v: (i,k) -> (k) )";
const STRIDED: &str =
    "Strided<T | N, S> := out_view( y: (i) -> (i) ) o md_hom<N>( id, (++) ) o inp_view( x: (i) -> (S*i) )";

#[test]
fn a_kernel_goes_by_its_name_its_stem_and_its_prefix() {
    agree(
        &[],
        "import \"minplus.mdh\" as \"tropical\"; import \"matmul.mdh\";
        R = X[, 0] + Y[0, ]; for (k in 1:5) R = min(R, X[, k] + Y[k, ]);
        same(MinPlus(X, Y), R); same(minplus(B=Y, A=X), R); same(tropical(X, Y), R); same(tropical.MinPlus(X, Y), R);
        same(t(MinPlus(t(Y), t(X))), R); same(MinPlus(X + 1, Y * 1.0) - 1, R); same(matmul.matmul(X, Y), X @ Y);
        same(MinPlus(X[0, ], Y), R[0, ]); same(MinPlus(sparse(X), sparse(Y)), R); same(matmul(sparse(X), Y), X @ Y);",
    );
}

#[test]
fn scalars_vectors_and_tensors_are_matrices() {
    let scaled =
        "Scaled<T | N> := out_view( s: (i) -> () ) o md_hom<N>( *, (+) ) o inp_view( a: (i) -> (), x: (i) -> (i) )";
    let swapped = "Swapped<T | A, B, C> := out_view( Y: (a,b,c) -> (a,c,b) ) o md_hom<A, B, C>( id, (++, ++, ++) ) o
        inp_view( X: (a,b,c) -> (a,b,c) )";
    let trace = "Trace<T | N> := out_view( s: (i) -> () ) o md_hom<N>( id, (+) ) o inp_view( X: (i) -> (i,i) )";
    agree(
        &[MATVEC, scaled, swapped, trace, STRIDED],
        "same(MatVec(X, v), X @ v); same(MatVec(X, t(v)), X @ v); same(MatVec(sparse(X), v), X @ v);
        same([Scaled(2, v)], [2 * sum(v)]); same([Scaled([0.5], v)], [sum(v) / 2.0]);
        same(Swapped(X, B=2), X[, [0, 3, 1, 4, 2, 5]]); same(Swapped(t(Y), C=2), t(Y)[, [0, 2, 4, 1, 3, 5]]);
        same([Trace(t(X) @ X)], [sum(X * X)]); same([Trace(sparse(t(X) @ X))], [sum(X * X)]);
        for (s in 2:2) same(Strided(v[0:5, ], S=s), v[[0, 2, 4], ]);",
    );
}

#[test]
fn constants_indices_scans_and_tuples_work() {
    let prefix = "Prefix<T | I, J> := out_view( P: (i,j) -> (i,j) ) o md_hom<I, J>( id, (scan(+), ++) ) o
        inp_view( X: (i,j) -> (i,j) )";
    let moments = "fn both(x) = (x, x * x); Moments<T | I, J> := out_view( _: (i,j) -> (i), Q: (i,j) -> (i) ) o
        md_hom<I, J>( both, (++, +) ) o inp_view( X: (i,j) -> (i,j) )";
    agree(
        &[prefix, moments],
        "import \"blur.mdh\"; import \"hilbert.mdh\"; import \"peak.mdh\"; import \"convolution.mdh\";
        F = X * 16.0; V = F[0:3, ] + 2 * F[1:4, ] + F[2:5, ]; same(Blur(F), (V[, 0:4] + 2 * V[, 1:5] + V[, 2:6]) / 16);
        H = 1 / (seq(1.0, 3.0, 1.0) + t(seq(0.0, 3.0, 1.0))); same(Hilbert(T=f64, I=3, J=4), H);
        same(Hilbert(T=\"f32\", I=3, J=4), as.f32(H));
        top, row, column = Peak(X); same([top], [aggMax(X)]); same([row * 6 + column], idxMax(reshape(X, 1, 30), 0));
        same(Prefix(X), cumSum(X)); same(Moments(X), sum(X * X, 0));
        same(Convolution(F, t([1.0, 2, 1, 2, 4, 2, 1, 2, 1]) / 16), Blur(F));",
    );
}

#[test]
fn an_output_view_may_transpose_reverse_and_leave_gaps() {
    let copy = |name: &str, view: &str| {
        format!("{name}<T | I, J> := out_view( {view} ) o md_hom<I, J>( id, (++, ++) ) o inp_view( X: (i,j) -> (i,j) )")
    };
    let kernels = [
        copy("Turned", "Y: (i,j) -> (j,i)"),
        copy("Flipped", "Y: (i,j) -> (I - 1 - i, j)"),
        copy("Flat", "Y: (i,j) -> (J*i + j)"),
        copy("Woven", "Y: (i,j) -> (2*i + 3*j)"),
        copy("Spread", "Y[2*I + 1, J + 2]: (i,j) -> (2*i + 1, J - j)"),
    ];
    agree(
        &kernels.each_ref().map(String::as_str),
        "same(Turned(X), t(X)); same(Flipped(X), reverse(X)); same(Flat(t(X)), reshape(t(X), 30, 1));
        same(Turned(sparse(X)), t(X)); same(Flat(sparse(X)), reshape(X, 30, 1)); same(Turned(v), t(v));
        Z = fill(0, 11, 8); for (i in 0:4) Z[2 * i + 1, 1:7] = t(reverse(t(X[i, ])));
        same(Woven([1, 2, 3, 4, 5, 6](3, 2)), [1, 0, 3, 2, 5, 4, 0, 6]);
        same(Spread(X), Z); same(Spread(sparse(X)) + 1, Z + 1);",
    );
}

#[test]
fn no_rewrite_takes_a_kernel_for_the_built_in_of_its_name() {
    let doubled =
        "fn twice(x) = 2 * x; t<T | I, J> := out_view( Y: (i,j) -> (i,j) ) o md_hom<I, J>( twice, (++, ++) ) o
        inp_view( X: (i,j) -> (i,j) )";
    agree(&[doubled], "same(t(t(X)), 4 * X); same([sum(t(X))], [2 * sum(X)]);");
}

#[test]
fn a_failed_check_names_the_call_and_the_kernels_line() {
    let body = |f: &str, op: &str| {
        format!("K<T | N> := out_view( s: (i) -> () ) o md_hom<N>( {f}, ({op}) ) o inp_view( x: (i) -> (i) )")
    };
    for kernel in [
        format!("\nfn f(x) = 8 / x;{}", body("f", "+")),
        format!("\nfn f(a, b) = a + b + 0 * (1 / (a * b));{}", body("id", "f")),
    ] {
        let finished = script(&[&kernel], "print(K([0, 0, 0] / abs(v[0:3, ] + 20)));").run("a.daph");
        assert_eq!(finished.code, Some(3), "{}", finished.stderr);
        assert!(finished.stderr.contains("division by zero (in `K`, k0.mdh:2)"), "{}", finished.stderr);
        assert!(finished.stderr.contains("a.daph:3:7"), "{}", finished.stderr);
    }
}

#[test]
fn mistakes_are_found_before_the_run() {
    for (call, cause) in [
        ("MatVec(X, X)", "takes a column or a row, not a 5x6 matrix"),
        ("MatVec(Y, v)", "K=4 follows from `M`"),
        ("MatVec(X, v) + Y", "5x1 and 6x4"),
        ("MatVec(X)", "needs its input `v`"),
        ("MatVec(X, v, 3)", "more inputs than its 2"),
        ("MatVec(X, 1)", "must be a matrix or tensor, not a scalar"),
        ("MatVec(X, v, Q=1)", "no input or parameter `Q`"),
        ("MatVec(X, v, I=5, I=5)", "given twice"),
        ("MatVec(X, v, I=0)", "but it must be 0; I=0 was given"),
        ("MatVec(X, v, T=3)", "the name of a type"),
        ("MatVec(X * 0.5, v, T=si32)", "must be si32, but is f64"),
        ("MatVec(as.str(X), v)", "needs numbers"),
        ("MatVec(fill(1, 0, 6), v)", "is empty"),
        ("MatVec::fast(X, v)", "takes no kernel hint"),
        ("Strided(v)", "no value is known for `N`, `S`"),
    ] {
        script(&[MATVEC, STRIDED], &format!("print(1); print({call});")).refuse("a.daph", cause);
    }
    script(&[MATVEC, MATVEC], "print(MatVec(X, v));").refuse("a.daph", "the kernel of k0.mdh or that of k1.mdh");
    script(&["\nBroken<T :="], "").refuse("a.daph", "k0.mdh:2");
}

#[test]
fn it_is_fused_with_its_producers_and_tuned() {
    let sandbox = script(
        &[MATVEC],
        "A = rand(400, 300, 0.0, 1.0, 1, 1); print(nrow(A)); print(aggMax(MatVec(A + 1, t(A[0, ]))));",
    );
    let listing = sandbox.succeed("run a.daph --explain fusion").stderr;
    assert!(listing.contains("kernel MatVec") && !listing.contains("kernel add"), "{listing}");
    let tuned = sandbox.json("tune a.daph --trials 2");
    assert!(tuned["kernels"][0]["name"].as_str().unwrap().starts_with("MatVec at a.daph"), "{tuned}");
    assert!(
        sandbox.succeed("run a.daph -v").stderr.lines().any(|line| line.starts_with("hit") && line.contains("MatVec"))
    );
}

#[test]
fn a_built_in_is_rebuilt_from_its_description() {
    let description = ir::External::Imported(ir::KernelText { file: "m.mdh".into(), text: MATVEC.into() });
    let builtin = external_builtin(&description).unwrap();
    let copy = serde_json::from_str(&serde_json::to_string(&builtin.external).unwrap()).unwrap();
    assert!(std::ptr::eq(builtin, external_builtin(&copy).unwrap()) && builtin.label == "MatVec");
}

#[test]
fn the_example_finds_the_far_side_of_its_ring() {
    let finished = Sandbox::new().succeed(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/shortest_paths.daph"));
    assert_eq!(finished.stdout, "longest distance: 100\n");
}

/// The keys of the kernels that it runs, in their order.
fn keys(kernels: &[&str], statements: &str) -> Vec<String> {
    let data = "A = rand(300, 200, 0.0, 1.0, 1, 1); B = rand(200, 400, 0.0, 1.0, 1, 2); b = rand(1, 400, 0.0, 1.0, 1, 3); now();";
    let sandbox = script(kernels, &format!("{data} print({statements});"));
    let script = Script::load(&sandbox.path("a.daph"), &[], &Settings::default()).unwrap_or_else(|why| panic!("{why}"));
    let used = script.survey(&mut Engine::new(1, None, |_| {}), &mut || true).unwrap().kernels;
    used.iter().map(|used| used.kernel.key()).collect()
}

const MATMUL: &str = "MatMul<T | I, J, K> := out_view( C: (i,j,k) -> (i,j) ) o md_hom<I, J, K>( *, (++, ++, +) ) o
    inp_view( A: (i,j,k) -> (i,k), B: (i,j,k) -> (k,j) )";

fn with_vector(name: &str, term: &str, index: &str) -> String {
    format!(
        "fn f(x, y) = {term}; {name}<T | I, J> := out_view( Y: (i,j) -> (i,j) ) o md_hom<I, J>( f, (++, ++) ) o
        inp_view( X: (i,j) -> (i,j), v: (i,j) -> ({index}) )"
    )
}

fn of_rows(name: &str, operator: &str) -> String {
    format!(
        "{name}<T | I, J> := out_view( y: (i,j) -> (i) ) o md_hom<I, J>( id, (++, {operator}) ) o inp_view( X: (i,j) -> (i,j) )"
    )
}

#[test]
fn a_computation_gives_the_same_kernels_from_built_ins_and_from_kernel_files() {
    let bias = with_vector("BiasRelu", "max(x + y, 0)", "j");
    let imported = keys(&[MATMUL, &bias], "BiasRelu(MatMul(A, B), b)");
    assert_eq!((imported.len(), &imported), (1, &keys(&[], "relu(A @ B + b)")));
    assert_eq!([&imported; 2], ["max(A @ B + b, 0.0)", "max(A @ B + b, 0)"].map(|it| keys(&[], it)).each_ref());

    let parts = [
        of_rows("Peak", "max"),
        of_rows("Total", "+"),
        with_vector("Mass", "exp(x - y)", "i"),
        with_vector("Share", "x / y", "i"),
    ];
    let imported = keys(&parts.each_ref().map(String::as_str), "Share(Mass(A, Peak(A)), Total(Mass(A, Peak(A))))");
    assert_eq!((imported.len(), &imported), (1, &keys(&[], "softmax(A)")));
    assert_eq!(imported, keys(&[], "exp(A - aggMax(A, 0)) / sum(exp(A - aggMax(A, 0)), 0)"));
}

#[test]
fn rewrites_see_the_structure_of_a_kernel() {
    let gram = "Gram<T | N, K> := out_view( G: (k,j,i) -> (i,j) ) o md_hom<K, N, N>( *, (+, ++, ++) ) o
        inp_view( X: (k,j,i) -> (k,j), (k,j,i) -> (k,i) )";
    let kernels = [MATMUL, MATVEC, gram, &of_rows("Total", "+")];
    for (imported, written) in [
        ("MatVec(MatMul(A, B), t(b))", "A @ B @ t(b)"),
        ("Total(MatMul(A, B))", "sum(A @ B, 0)"),
        ("diagVector(MatMul(A, t(A)))", "diagVector(A @ t(A))"),
        ("Gram(A)", "t(A) @ A"),
        (r#"as.matrix(einsum("ki,kj", A, A))"#, "t(A) @ A"),
        (r#"as.matrix(einsum("ik,kj", A, B))"#, "A @ B"),
    ] {
        assert_eq!(keys(&kernels, imported), keys(&[], written), "{imported}");
    }
}

#[test]
fn an_invariant_operand_of_any_reduction_is_packed_once() {
    let statements = "import \"minplus.mdh\"; W = rand(300, 250, -9, 9, 1, 4); R = rand(5, 300, -9, 9, 1, 5);
        for (i in 1:2) { P = MinPlus(R, W); R = R + 1; same(P[0, ], aggMin(t(R[0, ]) - 1 + W, 1)); }";
    let Finished { stdout, stderr, .. } = script(&[], statements).succeed("run a.daph --explain rewrites");
    assert!(stdout == "1\n1\n" && stderr.contains("pack an invariant factor"), "{stdout}{stderr}");
}

#[test]
fn a_kernel_of_five_axes_and_two_outputs_is_one_stage() {
    let kernel =
        "fn f(x) = (x, -x); Turn<T |> := out_view( P: (a,b,c,d,e) -> (e,d,c,b,a), N: (a,b,c,d,e) -> (a,b,c,d,e) ) o
        md_hom<2, 3, 2, 5, 2>( f, (++, ++, ++, ++, ++) ) o inp_view( X: (a,b,c,d,e) -> (a,b,c,d,e) )";
    let statements =
        "Z = reshape(seq(0, 119), 2, 60); P, N = Turn(Z); same(N, -Z); same(P[0, 0:4], t([0, 60, 20, 80]));";
    agree(&[kernel], statements);
    let listing = script(&[kernel], "P, N = Turn(rand(2, 60, 0, 9, 1, 1)); Q = rbind(P, N); now(); print(Q);");
    let listing = listing.succeed("run a.daph --explain fusion").stderr;
    let own = listing.split("kernel ").find(|kernel| kernel.starts_with("Turn")).unwrap();
    assert!(own.matches("md_hom<").count() == 1 && own.contains("md_hom<2, 3, 2, 5, 2>"), "{listing}");
}

#[test]
fn a_compaction_counts_in_a_script() {
    let kernel = "fn f(x) = (x, x > 0); Positive<T | N> :=
        out_view( Kept: (i) -> (i), Count<si64>: (i) -> () ) o md_hom<N>( f, (compact) ) o inp_view( X: (i) -> (i) )";
    agree(&[kernel], "u = [3, -1, 0, 8, 2]; Kept, n = Positive(u); same(Kept[0:n, ], u[[u > 0, ]]);");
}
