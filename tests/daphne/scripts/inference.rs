//! What is inferred before a run must agree with the run.

use std::fs;

use engine::Engine;
use engine::script::{Error, Options, Script};
use engine::target::Device;
use frontend::Source;
use ir::infer::{Fact, Sparsity};

const PRELUDE: &str = r#"
    def same(X, n) { if (n > 0) return same(X, n - 1); return X; }
    def ping(X, n) { if (n > 0) return pong(X, n - 1); return X; }
    def pong(X, n) { return t(ping(t(X), n)); }
    def skew(X, n) { if (n > 1) return skew(X, n - 1); if (n > 0) return skew(cumSum(X), 0); return X; }
    A = rand(60, 60, 1.0, 2.0, 0.1, 1); B = rand(60, 60, 1.0, 2.0, 0.2, 2); S = A + t(A);
    W = rand(40, 60, 1.0, 2.0, 0.05, 3); v = rand(60, 1, 1.0, 2.0, 0.5, 4); open = now() > 0;
    F = {"id": [1, 2, 3], "price": [0.5, 1.5, 2.5], "name": ["a", "b", "a"]}; G = {"key": [1, 3], "count": [5u, 6u]};
"#;

fn source(statements: &str) -> Source {
    Source::new("inferred.daph", &format!("{PRELUDE}\n{statements}"))
}

fn run(statements: &str) -> Result<String, Error> {
    let (mut engine, mut out) = (Engine::on(Device::cpu(1), None, |_| {}), Vec::new());
    Script::new(source(statements), &[])?.run(&mut engine, Options::default(), &mut out, &mut Vec::new())?;
    Ok(String::from_utf8(out).unwrap().trim().into())
}

/// `code` is an expression, after any statements. Gives its fact, and what the built-in `probe` makes of its value.
fn inferred_and_found(code: &str, probe: &str) -> (Fact, String) {
    let (before, expression) = code.split_at(code.rfind(';').map_or(0, |at| at + 1));
    let statements = format!("{before} result = {expression}; print({probe}(result));");
    let (arguments, imports) = Default::default();
    let builtins = runtime::builtins(runtime::Mode::Plain);
    let (program, _) = frontend::script::compile(&source(&statements), &arguments, &imports, &builtins).unwrap();
    let [.., probed, _print] = &program.body.operations[..] else { unreachable!("it ends by printing") };
    let fact = ir::infer::infer(&program, runtime::foresee).fact(probed.operands[0]).clone();
    (fact, run(&statements).unwrap_or_else(|error| panic!("{code}: {error}")))
}

#[test]
fn sparsity_is_estimated_closely() {
    let cases = "A | t(W) | reshape(W, 60, 40) | fill(0.0, 3, 4) | fill(2, 3, 4) | [0, 1, 0, 0] | A * B | A * A | A + B \
        | A + 1 | A / 2 | A^2 | sqrt(A) | exp(A) | A == 0 | A != 0 | A * v | W @ A | syrk(A) | cbind(t(W), B) \
        | rbind(W, fill(1.0, 10, 60)) | diagMatrix(v) | lowerTri(B, true, true) | sum(A, 0) | B[:50, ] | as.f32(A) \
        | A[:30, ] = 1.0; A | same(A, 5) | ping(A, 5) | for (i in 1:9) A = t(A) * 2; A";
    for code in cases.split('|') {
        let (fact, found) = inferred_and_found(code, "sparsity");
        let (Sparsity { least, most }, found) = (fact.properties().sparsity, found.parse::<f64>().unwrap());
        assert!(most - least < 1e-9 && (most - found).abs() <= 0.25 * found, "{code}: {least} to {most}, not {found}");
    }
}

#[test]
fn sparsity_that_depends_on_values_is_a_range() {
    let cases = [
        ("A > 1.5", [0.0, 0.1]),
        ("(A + 1 > 2.5) == 0", [0.0, 1.0]),
        ("A * now()", [0.0, 0.1]),
        ("open ? A : B", [0.1, 0.2]),
        ("for (i in 1:9) A = A + t(A) @ B; A", [0.9, 1.0]),
    ];
    for (code, [low, high]) in cases {
        let Sparsity { least, most } = inferred_and_found(code, "sparsity").0.properties().sparsity;
        assert!((least - low).abs() <= 0.1 && (most - high).abs() < 1e-9, "{code}: {least} to {most}");
    }
}

#[test]
fn symmetry_is_proved_only_where_it_holds() {
    let symmetric = "S | t(S) | t(W) @ W | W @ t(W) | syrk(W) | A * t(A) | exp(S) / 2 - S | diagMatrix(v) | fill(1, 4, 4) \
        | v @ t(v) | outerAdd(v, t(v)) | S + diagMatrix(v) | max(A, t(A)) | same(S, 5) | ping(S, 5) | open ? S : S * 2 \
        | for (i in 1:9) S = S * 0.5 + 1; S";
    let others = "A | A - t(A) | A + t(B) | A @ A | t(A) @ B | S + v | S @ (B + t(B)) | cumSum(S) | reverse(S) \
        | lowerTri(S, true, true) | S[0, 1] = 9.0; S | S[1:, :59] | open ? A : S | skew(S, 5) \
        | reshape(reshape(A, 30, 120), 60, 60) + A | T = t(A); for (i in 1:9) if (i > 5) T = B; A + T \
        | C = A; for (i in 1:9) { C = A; A = A * B + i; }; A + t(C)";
    for (cases, expected) in [(symmetric, true), (others, false)] {
        for code in cases.split('|') {
            let (fact, found) = inferred_and_found(code, "isSymmetric");
            assert_eq!((fact.properties().is_symmetric, found == "1"), (expected, expected), "{code}");
        }
    }
}

/// As `typeOf` gives it, with `?` for a number of rows that is not known.
fn heading(fact: &Fact) -> String {
    let name = |ty: ir::ValueType| if ty == ir::ValueType::Text { "std::string".into() } else { ty.storage().c_name() };
    let rows = fact.rows().map_or("?".into(), |rows| rows.to_string());
    match (fact.as_frame(), fact.as_matrix()) {
        (Some(frame), _) => {
            let columns = frame.labels.iter().zip(frame.types.iter().flat_map(|types| types.iter()));
            let columns: Vec<_> =
                columns.map(|(label, &ty)| format!("{label}:{}", name(ty.as_cell().unwrap()))).collect();
            format!("Frame({rows}x{}, [{}])", frame.labels.len(), columns.join(", "))
        }
        (_, Some(matrix)) => format!("DenseMatrix({rows}x{}, {})", matrix.shape[1], name(matrix.element)),
        _ => format!("{fact:?}"),
    }
}

#[test]
fn library_operations_give_the_types_that_were_foreseen() {
    let counted = r#"F | createFrame(v, v) | as.frame(W) | setColLabels(G, "a", "b") | setColLabelsPrefix(G, "g")
        | cbind(F[:2, ], G) | rbind(F, F) | cartesian(F, G) | F[-1, ] | F[ [0, 0], ] | F[, 1:] | F[, ["name", "id"] ]
        | F[[, [1, 0, 1] ]] | setColLabelsPrefix(G, "g")[, "g.*"] | F[0, "id"] = 9; F | as.f32(G) | as.str(F)
        | as.matrix(G) | order(F, "price", false, false) | order(F, 0, true, true) | order(W, 1, true, false)
        | order(W, 1, true, true) | fill(as.scalar(F[0, "id"]), nrow(F), ncell(G)) | same(F, 3) | sample(9, 4, true, 1)
        | solve(S + 9, v) | x, y = eigen(S); x | x, y = qr(W); x | x, y = qr(W); y | x, y, z = svd(W); z
        | x, y, z = svd(t(W)); x | x, y, z = lu(S + 9); y | x, y = recode(v, true); x | ctable([0], [1], 2, 3, 4)
        | upper(["a"]) | x, y = remove(append(createList(A), B), 1); y"#;
    let uncounted = r#"F[[ [1, 0, 1], ]] | innerJoin(F, G, "id", "key") | antiJoin(F, G, "id", "key") | merge(F, F)
        | x, y = semiJoin(F, G, "id", "key"); x | x, y = groupJoin(F, G, "id", "key", "count"); x | intersect(G, G)
        | except(G, G) | groupAvg(F, "name", "id") | groupCount(F, "name", "id") | for (i in 1:5) G = rbind(G, G); G"#;
    for code in counted.split('|') {
        let (fact, found) = inferred_and_found(code, "typeOf");
        assert_eq!(heading(&fact), found, "{code}");
    }
    for code in uncounted.split('|') {
        let (fact, found) = inferred_and_found(code, "typeOf");
        assert_eq!(heading(&fact), format!("Frame(?x{}", found.split_once('x').unwrap().1), "{code}");
    }
}

#[test]
fn mistakes_show_before_the_run() {
    let meant = "no column `prise`; did you mean `price`?";
    let cases = [
        (r#"innerJoin(F, G, "id", "key")[, "prise"]"#, meant),
        (r#"groupSum(order(rbind(F, F), 0, true, false), "name", "prise")"#, meant),
        (r#"F[[as.matrix(F[, "id"]) > 1, ]][, ["id", "prise"] ]"#, meant),
        (r#"setColLabels(readFrame("absent.csv"), "id", "price")[, "prise"]"#, meant),
        (r#"createFrame(readMatrix("absent.csv"), "price")[, "prise"]"#, meant),
        (r#"F[, "prise"] = 1.0"#, meant),
        (r#"same(F, 9)[, "prise"]"#, meant),
        (r#"groupSum(F, "name", "price")[, "sum(price)"]"#, "did you mean `SUM(price)`?"),
        (r#"innerJoin(F, G, "name", "key")"#, "cannot join `name`"),
        ("cbind(F, G)", "have 3 and 2"),
        ("F[3, ]", "out of bounds for 3 rows"),
        ("solve(W, v)", "must be square"),
        ("print(same(W, 9) @ W)", "cannot multiply a 40x60 by a 40x60"),
    ];
    for (statement, expected) in cases {
        let error = run(&format!("{statement};")).expect_err(statement);
        assert!(error.exit_code() == 2 && error.to_string().contains(expected), "{statement} gave\n{error}");
    }
}

#[test]
fn a_meta_file_is_believed_until_a_file_may_have_been_written() {
    let folder = tempfile::tempdir().unwrap();
    let [matrix, frame] = ["m.csv", "f.csv"].map(|name| folder.path().join(name));
    let meta = r#"{"numRows": 2, "numCols": 2, "valueType": "f64", "numNonZeros": 1}"#;
    let reset = || {
        fs::write(&matrix, "0,0\n0,3\n").unwrap();
        fs::write(matrix.with_added_extension("meta"), meta).unwrap();
    };
    reset();
    let (fact, _) = inferred_and_found(&format!("readMatrix({matrix:?})"), "typeOf");
    assert_eq!(fact.properties().sparsity, Sparsity::about(0.25));
    run(&format!("write(F, {frame:?});")).unwrap();
    let (fact, found) = inferred_and_found(&format!("readFrame({frame:?})"), "typeOf");
    assert_eq!(heading(&fact), found);

    let (read, write) = (format!("readMatrix({matrix:?})"), format!("write(fill(1.0, 60, 1), {matrix:?});"));
    let late_writes = [
        format!("X = {read}; for (i in 1:5) {{ X = {read}; if (i == 3) {write} }}"),
        format!("def f(n) {{ if (n == 0) return {read}; if (n == 2) {write} return f(n - 1); }} X = f(5);"),
        format!("def f(x) {{ {write} return x; }} Y = map([1], f); X = {read};"),
    ];
    for statements in late_writes {
        reset();
        assert_eq!(run(&format!("{statements} print(nrow(A @ X));")).unwrap(), "60", "{statements}");
    }
}

#[test]
fn a_chain_of_recursive_functions_is_not_translated_exponentially_often() {
    let link = |n: usize| format!("def f{n}(x) {{ if (x > 0) return f{n}(x - 1); return f{}(x); }}", n + 1);
    let chain: String = (0..30).map(link).collect();
    assert_eq!(run(&format!("{chain} def f30(x) {{ return [x, 5]; }} print(sum(f0(2)));")).unwrap(), "5");
}

#[test]
fn a_mistake_in_a_recursive_function_is_reported_once() {
    for body in ["if (n > 0) return sum(f(n - 1)); return [1];", "if (n > 0) return t(f(n - 1)); return absent;"] {
        let error = run(&format!("def f(n) {{ {body} }} print(f(2));")).expect_err(body);
        assert_eq!((error.exit_code(), error.diagnostics().unwrap().list().len()), (1, 1), "{error}");
    }
}

#[test]
fn mistakes_in_assignments_and_arguments_show_before_the_run() {
    for (statement, message) in [
        ("A[60, 0] = 1.0; print(A);", "the position 60 is out of bounds for 60 rows"),
        ("A[0:2, ] = W; print(A);", "cannot assign a 40x60 matrix to 2x60 cells"),
        ("print(W[[v, ]]);", "a filter for 40 rows must be 40x1"),
        ("print(oneHot(A, [1, 2]));", "must be a row of 60 numbers"),
        ("print(rand(5, 3, 1.0, 0.0, 1, 1));", "needs a finite range"),
        ("F[, \"id\"] = [0.5, 1.5, 2.5]; print(F);", "the column `id` is si64"),
    ] {
        let refusal = Script::new(source(statement), &[]).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(refusal.contains(message), "{statement}: {refusal}");
    }
}
