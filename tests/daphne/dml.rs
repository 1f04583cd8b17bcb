//! DML, run directly and after `daphne convert`.

use std::fs;

use crate::support::Sandbox;

/// What both ways print.
fn output(sandbox: &Sandbox, script: &str, options: &str, arguments: &str) -> String {
    sandbox.write("main.dml", script);
    let direct = sandbox.succeed(&format!("run main.dml {options} {arguments}")).stdout;
    sandbox.succeed(&format!("convert main.dml -o main.daph {options}"));
    assert_eq!(sandbox.succeed(&format!("run main.daph {arguments}")).stdout, direct);
    direct
}

#[test]
fn scripts_print_what_systemds_prints() {
    let script = include_str!("../dml/semantics.dml");
    let expected = script.lines().filter_map(|line| Some(line.split_once("  # => ")?.1));
    assert_eq!(Vec::from_iter(output(&Sandbox::new(), script, "", "").lines()), Vec::from_iter(expected));
}

#[test]
fn a_conversion_keeps_names_comments_and_structure() {
    let sandbox = Sandbox::new();
    let script = "# Halves.\r\nhalve <- function(Matrix[Double] X, Int times=1) return (Matrix[Double] Y) {\r\n  Y = X  # a copy\r\n\r\n  \
        for (i in 1:times) Y = Y / 2\r\n}\r\n/* The size */\r\nif (TRUE) size = 1 else if (FALSE) size = 2 else size = 3\r\n";
    sandbox.write("main.dml", script);
    let expected = "# Halves.
def halve(X: matrix, times: si64 = 1) -> matrix {
    Y = X;  # a copy

    for (i in 1:times) {
        Y = Y / 2;
    }
    return Y;
}
/* The size */
if (true) {
    size = 1;
} else if (false) {
    size = 2;
} else {
    size = 3;
}
";
    assert_eq!(sandbox.succeed("convert main.dml").stdout, expected);
    sandbox.refuse("convert main.dml -o main.dml", "would overwrite a DML file that it reads");
}

#[test]
fn the_path_gives_sourced_files_and_functions_by_name() {
    let sandbox = Sandbox::new();
    ["lib/builtin", "lib/nn"].iter().for_each(|folder| fs::create_dir_all(sandbox.path(folder)).unwrap());
    sandbox.write(
        "lib/nn/layer.dml",
        "forward = function(Double x) return (Double y) { y = x + 1 }\nunused = function() { fft(1) }",
    );
    sandbox.write(
        "lib/builtin/twice.dml",
        "source('scripts/nn/layer.dml') as l\nm_twice = function(Double x) return (Double y) { y = l::forward(forward(x)) }\n\
         forward = function(Double x) return (Double y) { y = 10 * x }",
    );
    let script = "source('nn/layer.dml') as layer\nname = ifdef($f, 'twice'); on = $on\n\
        print(twice(1) + ' ' + layer::forward($1) + ' ' + as.scalar(eval(name, list(x=2))) + ' ' + on + !on)";
    assert_eq!(output(&sandbox, script, "--dml-path lib", "1=.5 on=TRUE"), "11.0 1.5 21.0 TRUEFALSE\n");
    sandbox.refuse("run main.dml --dml-path lib 1=2 on=TRUE f=other", "`eval` knows no function `other`");
    sandbox.refuse("run main.dml 1=2 on=TRUE", "there is no file nn/layer.dml");
}

#[test]
fn files_come_back_as_they_were_written() {
    let script = r#"
        X = matrix("1.5 0 -2 0", 2, 2) / matrix("1 1 0 0", 2, 2)
        F = cbind(frame(["a;b", "c"], rows=2, cols=1), as.frame(X[, 1] > 0))
        write(X, "x"); write(X, "x.csv", format="csv", sep=";"); write(X, "x.mm", format="mm")
        write(F, "f", format="csv", header=TRUE, sep=";"); write(append("a, 'b'", '"c"'), "new/s")
        write(F, "cells"); write(X * 0 > 1, "zeros"); write(TRUE, "flag")
        G = read("cells", data_type="frame")
        print(as.scalar(G[1, 1]) + sum(read("zeros")) + read("flag", data_type="scalar"))
        print(toString(read("x") + read("x.csv") + read("x.mm"), linesep="|"))
        print(toString(read("f", data_type="frame"), linesep="|") + read("new/s", data_type="scalar"))
        print(toString(read("gaps", format="csv", header=TRUE, naStrings=["NA"]) + read("parts"), linesep="|"))
    "#;
    let sandbox = Sandbox::new();
    sandbox.write("gaps", "\u{feff}a,b\r\n1,\r\nNA,4\r\n");
    fs::create_dir(sandbox.path("parts")).unwrap();
    [
        ("parts/0-m-0", "1 1 10\n"),
        ("parts/0-m-1", "2 2 20\n"),
        ("parts.mtd", r#"{"rows": 2, "cols": 2, "format": "text"}"#),
    ]
    .iter()
    .for_each(|(name, text)| sandbox.write(name, text));
    let expected = "a;b0.0TRUE\n4.500 0.000|-Infinity NaN|\n# FRAME: nrow = 2, ncol = 2|# C1 C2|# STRING INT64|a;b 1|c 0|a, 'b'\n\"c\"\n\
        11.000 0.000|NaN 24.000|\n";
    assert_eq!(output(&sandbox, script, "", ""), expected);
    assert_eq!(sandbox.read("x.csv"), "1.5;0.0\n-Infinity;NaN\n");
}

#[test]
fn all_that_is_not_supported_is_named_before_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.dml",
        "print('started')\nX = rand(rows=2, cols=2)\n[a, b] = fft(X)\nwrite(X, 'x', format='binary')\nY = kmeans(X)",
    );
    for expected in ["`fft` is not supported", "main.dml:3:10", "the format `binary` is not supported", "--dml-path"] {
        sandbox.refuse("run main.dml", expected);
    }
}

#[test]
fn a_run_needs_only_the_functions_that_it_reaches() {
    let sandbox = Sandbox::new();
    sandbox.write("main.dml", "f = function() { fft(1) }\nprint('ok')");
    assert_eq!(sandbox.succeed("run main.dml").stdout, "ok\n");
    sandbox.refuse("convert main.dml", "`fft` is not supported");
}

#[test]
fn mistakes_point_into_the_dml() {
    let deep = format!("x = {}1", "(".repeat(100_000));
    let mistakes = [
        ("i = nrow(A) - 2; x = A[i, 1]; print(x)", "an index of DML must be at least 1"),
        ("x = A[1:nrow(A) - 3, ]; print(x)", "an index of DML must be at least 1"),
        ("print(A[3, 1])", "this message counts from 0"),
        ("print(A %*% A[1, ])", "main.dml:2:7"),
        ("x = removeEmpty(target=A, margin='all')", "main.dml:2:5"),
        ("x = rowSums(1)", "`rowSums` cannot take the arguments (scalar)"),
        ("x = 1; if (sum(A) > 0) x = A; print(x)", "`x` is a matrix on one path"),
        ("l = list(a=1); print(as.scalar(l['b']))", "the list has no element `b`"),
        ("x = 'open", "this string is never closed"),
        ("x = 1 /* open", "this comment is never closed"),
        ("x = A +", "expected an expression"),
        (&deep, "nested more than"),
    ];
    let sandbox = Sandbox::new();
    for (statement, expected) in mistakes {
        sandbox.write("main.dml", &format!("A = matrix(1, 2, 2)\n{statement}"));
        sandbox.refuse("run main.dml", expected);
        sandbox.refuse("run main.dml", "--> main.dml:2:");
    }
}

#[test]
fn nested_loops_that_change_types_convert_quickly() {
    let loops = String::from_iter((0..40).map(|at| format!("v{at} = 1\nfor (i{at} in 1:1) {{ v{at} = v{at} + 0.5\n")));
    let script = format!("total = 0\n{loops} total = total + v39 {} print(total)", "}".repeat(40));
    assert_eq!(output(&Sandbox::new(), &script, "", ""), "1.5\n");
}

#[test]
fn every_rule_compiles() {
    let table = include_str!("../../frontend/src/dml/builtins.txt");
    let shared = |text: &'static str| {
        table.lines().find_map(|line| line.strip_prefix(text)?.strip_prefix(" = ")).unwrap_or(text)
    };
    let mut script =
        String::from("all = function(Matrix[Double] M, Frame[Unknown] F, List[Unknown] L, Double d, String s) {\n");
    for (signature, _) in table.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(") ->"))
    {
        let (names, parameters) = signature.split_once('(').unwrap();
        let argument = |parameter: &str| {
            let (name, sort) = parameter.split_once(": ").filter(|(_, sort)| !sort.contains(" = "))?;
            let value = match sort {
                "matrix" | "table" | "cells" | "any" => "M",
                "frame" => "F",
                "list" => "L",
                "string" | "only string" => "s",
                "boolean" | "only boolean" => "TRUE",
                "only integer" => "1",
                _ => "d",
            };
            Some(format!("{name}={value}"))
        };
        let arguments =
            parameters.split_terminator(", ").flat_map(|text| shared(text).split(", ")).filter_map(argument);
        let arguments = Vec::from_iter(arguments).join(", ");
        script
            .extend(names.split('|').filter(|name| !name.contains(' ')).map(|name| format!("  {name}({arguments})\n")));
    }
    assert_eq!(output(&Sandbox::new(), &(script + "}\nprint('compiled')"), "", ""), "compiled\n");
}
