//! Imports, and the options of upstream DAPHNE.

use std::fs;

use crate::support::Sandbox;

fn with_library() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("lib")).unwrap();
    sandbox.write("lib/base.daph", "unit = 10;");
    sandbox.write("lib/tools.daph", "import \"base.daph\";\nk = base.unit + 1;\ndef share(a, b) {\n return a / b; }");
    sandbox
}

#[test]
fn imports_are_found_beside_the_script_and_through_the_configuration() {
    let sandbox = with_library();
    sandbox
        .write("c.json", r#"{"use_cuda": false, "daphnedsl_import_paths": {"default_dirs": ["lib"], "all": ["lib"]}}"#);
    sandbox.write("a.daph", r#"import "lib/tools.daph" as "t"; print(t.share(t.k, $n));"#);
    sandbox.write("b.daph", r#"import "tools.daph"; print(tools.k);"#);
    sandbox.write("c.daph", r#"import "all"; print(all.base.unit + all.tools.share(6, 2));"#);
    let finished = sandbox.succeed("--vec --codegen=1 --args n=2 a.daph");
    assert_eq!((&*finished.stdout, &*finished.stderr), ("5\n", ""));
    assert_eq!(sandbox.succeed("--config c.json b.daph").stdout, "11\n");
    assert_eq!(sandbox.succeed("--config=c.json c.daph").stdout, "13\n");
    sandbox.refuse("b.daph", "cannot read tools.daph");
}

#[test]
fn a_mistake_in_an_imported_file_is_shown_there_with_its_caller() {
    let sandbox = with_library();
    sandbox.write("a.daph", "import \"lib/tools.daph\";\nprint(tools.share(1, now() * 0));");
    let finished = sandbox.run("a.daph");
    assert_eq!(finished.code, Some(3));
    assert!(finished.stderr.contains("lib/tools.daph:4:9") && finished.stderr.contains("called from a.daph:2"));
    sandbox.write("hidden.daph", r#"import "lib/tools.daph"; print(tools.base.unit);"#);
    sandbox.refuse("hidden.daph", "`tools.base.unit` is not defined");
    sandbox.write("lib/base.daph", r#"import "tools.daph";"#);
    sandbox.refuse("a.daph", "would import itself");
}

#[test]
fn a_meta_file_shows_a_mistake_before_the_data_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("x.csv.meta", r#"{"numRows": 1000000, "numCols": 3, "valueType": "f64"}"#);
    sandbox.write("a.daph", r#"X = readMatrix($name + ".csv"); print(X @ X);"#);
    let finished = sandbox.run("a.daph name=x");
    assert!(finished.code == Some(2) && finished.stderr.contains("1000000x3"), "{finished:?}");
}

#[test]
fn a_configuration_or_catalogue_that_cannot_be_honoured_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.daph", "print(1);");
    for (text, cause) in
        [("", "EOF"), (r#"{"use_Cuda": true}"#, "unknown key"), (r#"{"use_cuda": 1}"#, "true or false")]
    {
        sandbox.write("c.json", text);
        sandbox.refuse("--config c.json a.daph", cause);
    }
    assert!(sandbox.succeed("--config absent.json a.daph").stderr.starts_with("warning"));
    sandbox.refuse("--kernel-ext c.json:0.1 a.daph", "no 64-bit integer");
    sandbox.refuse("--kernel-ext c.json:1 a.daph", "cannot be loaded");
}

#[test]
fn a_built_in_does_not_silently_stand_in_for_an_imported_kernel() {
    let sandbox = Sandbox::new();
    let views = "out_view(O: (i) -> (i)) o md_hom<N>(f, (++)) o inp_view(A: (i) -> (i))";
    sandbox.write("log1p.mdh", &format!("fn f(a) = a + 100; Mine<T | N> := {views}"));
    sandbox.write("s.daph", "import \"log1p.mdh\"; print(sum(log1p([0.0])));");
    sandbox.refuse("run s.daph", "`log1p` is both a built-in and the file of the kernel `Mine`");
    sandbox.write("s.daph", "import \"log1p.mdh\"; print(sum(log1p([0.0]))); print(sum(Mine([0.0])));");
    assert_eq!(sandbox.succeed("run s.daph").stdout, "0\n100\n");
}

#[test]
fn a_matrix_that_a_loop_only_reads_is_packed_once_and_again_when_it_changes() {
    let sandbox = Sandbox::new();
    let script =
        "V = as.f64(rand(300, 300, -1, 1, 1, 1)); W = t(V) + 0.0; X = as.f64(rand(24, 300, -1, 1, 1, 2)); total = 0.0;
        for (epoch in 1:4) {
            for (i in 1:60) { A = (X + i) @ V; if (sum(A) != 0.5) total = total + sum((A - i) @ W % 7); }
            V[epoch:epoch + 1, ] = fill(3.0, 1, 300);
            W = W + 1;
        }
        print(as.si64(total));";
    sandbox.write("a.daph", script);
    sandbox.write("auto.elv", "auto");
    let packed = sandbox.succeed("run a.daph --strategy auto.elv --explain schedule");
    assert!(packed.stderr.contains("before the first call"), "{}", packed.stderr);
    assert_eq!(packed.stdout, sandbox.succeed("run a.daph --without all").stdout);
}
