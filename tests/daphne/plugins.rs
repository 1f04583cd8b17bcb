//! Data types, value types and file formats that are built outside the compiler, and the costs in catalogues.

use serde_json::json;

use crate::support::Sandbox;

/// With the examples built.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let copy = concat!("cp '", env!("CARGO_MANIFEST_DIR"), "'/examples/extension/* .");
    assert_eq!(sandbox.shell(&[], copy).code, Some(0));
    ["rle", "pgm"].into_iter().for_each(|name| build(&sandbox, name, ""));
    sandbox
}

/// After `sed` has changed its source and the header.
fn build(sandbox: &Sandbox, name: &str, change: &str) {
    let built = sandbox.shell(
        &[],
        &format!("cat daphne_extension.h {name}.c | sed '{change}' | cc -shared -fPIC -I. -x c - -o lib{name}.so"),
    );
    assert_eq!(built.code, Some(0), "{}", built.stderr);
}

/// The words that it prints, without the matrices' headers.
fn output(sandbox: &Sandbox, options: &str, text: &str) -> String {
    sandbox.write("a.daph", text);
    let stdout = sandbox.succeed(&format!("run a.daph {options}")).stdout;
    let lines = stdout.lines().filter(|line| !line.starts_with("DenseMatrix") && !line.starts_with("Frame"));
    Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ")
}

const PLUGINS: &str = "--kernel-ext plugins.json";

#[test]
fn calls_go_to_the_functions_of_a_data_type_and_all_else_decodes_it() {
    let sandbox = sandbox();
    build(
        &sandbox,
        "rle",
        r#"s/^ *double \*total = .*/& puts("called");/; s/^ *free(instance);/if (((Runs *)instance)->rows == 4) puts("freed"); &/"#,
    );
    for (statements, expected) in [
        ("print(sum(R)); print(sum(X)); print(sum(R + 1.0)); print(sum(t(R)));", "called 20 20 28 20"),
        ("def total(M) { return sum(M); } print(total(R)); print(total(X));", "called 20 20"),
        ("S = R; for (i in 1:2) { print(sum(S)); S = S * 2.0; }", "called 20 40"),
        ("print(t(R) @ R); for (i in 1:3) print(R[i, ]); print(R[3, 1]);", "31 31 31 51 1 5 5 5 2 0 0"),
        ("S = R; S[0, 0] = 9.0; print(sum(S)); print(sum(decompress(R))); print(storedBytes(R));", "28 20 88"),
    ] {
        let text = format!("X = [1.0, 1, 1, 5, 5, 5, 2, 0](4, 2); R = rle(X); {statements}");
        let printed = output(&sandbox, PLUGINS, &text);
        assert_eq!(printed.matches("freed").count(), 1, "{printed}");
        assert_eq!(printed.replace(" freed", "").replace("freed ", ""), expected);
    }
    sandbox.write("a.daph", "print(rle([1, 2]));");
    sandbox.refuse(&format!("a.daph {PLUGINS}"), "`rle_create` failed with status 1: it stores only f64");
    sandbox.write("a.daph", "print(sum::rleSum([1.0, 2.0]));");
    sandbox.refuse(&format!("a.daph {PLUGINS}"), "must be what `rle` gives");
}

#[test]
fn a_file_format_reads_and_writes_by_its_extension() {
    let sandbox = sandbox();
    let text = r#"write(t(as.ui8([65, 66, 67, 68, 69, 70](3, 2))), "a." + "PGM"); print(readMatrix("a.PGM")); print(readFrame("a.PGM", columns=[2]));"#;
    sandbox.write("a.daph", text);
    sandbox.succeed(&format!("tune a.daph {PLUGINS} --trials 1"));
    assert!(!sandbox.path("a.PGM").exists());
    assert_eq!(output(&sandbox, PLUGINS, text), "65 67 69 66 68 70 69 70");
    sandbox.write("a.daph", r#"write([0.5], "a.PGM");"#);
    sandbox.refuse(&format!("a.daph {PLUGINS}"), "a.PGM: `pgm_write` failed with status 1: pixels must be ui8");
    assert_eq!(sandbox.read("a.PGM"), "P5\n3 2\n255\nACEBDF");
    sandbox.write("b.pgm", "P5 3 2 255\nshort");
    sandbox.write("a.daph", r#"print(readMatrix("b.pgm"));"#);
    sandbox.refuse(&format!("a.daph {PLUGINS}"), "b.pgm: `pgm_inspect` failed");
}

#[test]
fn a_faulty_plug_in_is_refused_before_the_run() {
    let sandbox = sandbox();
    sandbox.write("a.daph", "print(1);");
    for (name, change, cause) in [
        ("rle", "s/VERSION 1/VERSION 2/", "was built for version 2 of daphne_extension.h, and this is version 1"),
        ("rle", "s/daphne_interface_version/other/", "exports no C function `daphne_interface_version`"),
        ("rle", "s/rle_decode/other/", "entry 1 (`rle`)"),
        (
            "rle",
            "s/NULL, own->rows, own->columns/NULL, own->columns, own->rows/",
            "states 2x3 cells of f64 for an instance that was made of 3x2",
        ),
        ("pgm", "s/pgm_write/other/", "exports no C function `pgm_write`"),
    ] {
        build(&sandbox, name, change);
        sandbox.refuse(&format!("a.daph {PLUGINS}"), cause);
        build(&sandbox, name, "");
    }
    for (entry, cause) in [
        (json!({"dataType": "sum", "libPath": "librle.so"}), "that no built-in and no other type has"),
        (
            json!({"fileFormat": "pgm", "extension": ".CSV", "libPath": "libpgm.so"}),
            "another format has the extension .csv",
        ),
    ] {
        sandbox.write("c.json", &json!([entry]).to_string());
        sandbox.refuse("a.daph --kernel-ext c.json", cause);
    }
}

#[test]
fn a_value_type_rounds_and_is_stored_as_its_codes() {
    let sandbox = sandbox();
    sandbox.write("fixed.mdh", "fn to(x) = saturate.si16(round(x * 256)); fn from(c) = as.f64(c) / 256; type q8 stores f64 in si16 with to, from;");
    let text = r#"import "e4m3.mdh"; import "fixed.mdh";
        Q = as.e4m3([0.3, -1000.0, 0.001, 17.0, 19.0, nan](2, 3)); print(Q); print(storedBytes(Q)); print(t(Q)[1, ] * 2.0);
        print(as.q8(0.3)); print(as.q8([1000, -1]));
        X = rand(700, 300, -4.0, 4.0, 1, 1); F = as.q8(X * 2.0); print(storedBytes(F) / ncell(F));
        print(sum(F @ fill(1.0, 300, 1)) == sum(round(X * 512.0)) / 256.0); print(sum(as.e4m3(as.e4m3(X)) != as.e4m3(X)));"#;
    assert_eq!(output(&sandbox, "", text), "0.3125 -448 0.00195312 16 20 nan 6 -896 40 0.300781 127.996 -1 2 1 0");
    for (definition, cause) in [
        ("fn f(x) = x; type f32 stores f64 in f32 with f, f;", "`f32` is a type already"),
        ("fn f(x) = x; type q stores f64 in si8 with f, g;", "there is no function `g`"),
        ("fn f(x) = 9 / x; type q stores si32 in si8 with f, f;", "may divide by zero"),
    ] {
        sandbox.write("q.mdh", definition);
        sandbox.write("a.daph", r#"import "q.mdh"; print(1);"#);
        sandbox.refuse("a.daph", cause);
    }
}

#[test]
fn the_cheapest_implementation_is_chosen_by_stated_and_then_by_measured_costs() {
    let sandbox = sandbox();
    let function = |name: &str, body: &str| {
        format!(
            "int {name}(const daphne_array *in, const daphne_array *out, char *e, size_t n) {{ {body} return 0; }}\n"
        )
    };
    let source =
        function("one", "usleep(50000); *(double *)out->data = 1;") + &function("two", "*(double *)out->data = 2;");
    sandbox.write("costed.c", &format!("#include <unistd.h>\n{source}"));
    build(&sandbox, "costed", "");
    let entry = |name: &str, cost| {
        json!({"opMnemonic": "sum", "kernelFuncName": name, "argTypes": ["matrix<f64>"], "resTypes": ["f64"], "backend": "C",
            "libPath": "libcosted.so", "cost": cost})
    };
    sandbox.write(
        "c.json",
        &json!([entry("one", json!({"point": 10})), entry("two", json!({"call": 20000, "point": 0.01}))]).to_string(),
    );
    let text = "for (n in 0:2) print(sum(rand(100 ^ n * 10, 1, 7.0, 7.0, 1, 1)));";
    assert_eq!(output(&sandbox, "--kernel-ext c.json", text), "1 7000 2");
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1", text), "1 1 2");
    let tuned = sandbox.succeed("tune a.daph --kernel-ext c.json:1 --trials 1");
    assert!(tuned.stderr.contains("sum::one takes"), "{}", tuned.stderr);
    assert_eq!(output(&sandbox, "--kernel-ext c.json:1", "print(sum(rand(100000, 1, 7.0, 7.0, 1, 1)));"), "2");
    assert!(!output(&sandbox, "--kernel-ext c.json", text).split(' ').any(|word| word == "1"));
}
