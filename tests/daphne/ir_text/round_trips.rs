//! Printing and reading lose nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use engine::script::{Error, Script, Stage};
use frontend::Source;
use ir::{Constant, Kind, Operation, OperationKind, Program, ValueType};
use mdh::{Scalar, ScalarType};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runtime::Mode;

use super::{load, output, read, written};

/// The name and the text of each.
fn scripts_in(folder: &str) -> Vec<(String, String)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let scripts = paths.filter(|path| path.extension().is_some_and(|end| end == "daph" || end == "daphne"));
    scripts.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

/// Gives what is read back at each stage.
fn reread(name: &str, script: &Script) -> Vec<Script> {
    let at_stage = |stage| {
        let listing = script.listing(stage).unwrap();
        let by_mlir = codegen::reprint_mlir(listing).unwrap_or_else(|report| panic!("{name}:\n{listing}\n{report}"));
        assert_eq!(read(&by_mlir).listing(stage), Some(listing), "{name} by way of MLIR");
        let again = read(listing);
        assert_eq!((again.first_stage(), again.listing(stage)), (stage, Some(listing)), "{name}");
        assert_eq!(again.listing(Stage::DeadCode), script.listing(Stage::DeadCode), "{name} from {stage}");
        again
    };
    Stage::OF_IR.map(at_stage).into()
}

/// Gives how many of them translate.
fn check_with_runs(folder: &str) -> usize {
    let check = |(name, text): &(String, String)| {
        let folder = tempfile::tempdir().unwrap();
        let words = text.lines().filter_map(|line| line.strip_prefix("# arguments:")).flat_map(str::split_whitespace);
        let pairs = words.map(|word| word.split_once('=').unwrap()).map(|(name, value)| (name.into(), value.into()));
        let arguments: Vec<_> = pairs.chain([("folder".into(), format!("{:?}", folder.path()))]).collect();
        let script = match load(name, text, &arguments) {
            Err(Error::Rejected(_) | Error::BoundToFail(_)) => return false,
            other => other.unwrap(),
        };
        let untimed =
            |script| Vec::from_iter(output(script).lines().filter(|it| !it.ends_with(" ms")).map(String::from));
        let (expected, stages) = (untimed(&script), reread(name, &script));
        // All stages end in one program, so the first and the last stand for the others.
        for again in [&stages[0], &stages[stages.len() - 1]] {
            assert_eq!(untimed(again), expected, "{name} from {}", again.first_stage());
        }
        true
    };
    scripts_in(folder).into_iter().filter(check).count()
}

#[test]
fn the_examples_survive_every_stage() {
    assert_eq!(check_with_runs("examples"), scripts_in("examples").len());
}

#[test]
fn the_test_scripts_survive_every_stage() {
    assert!(check_with_runs("tests/scripts") > 25);
}

#[test]
fn the_benchmark_scripts_survive_every_stage() {
    let scripts = scripts_in("benches/pipelines/cases");
    assert!(!scripts.is_empty());
    for (name, text) in scripts {
        let after_dollars = text.split('$').skip(1);
        let names: BTreeSet<_> =
            after_dollars.flat_map(|rest| rest.split(|it: char| !it.is_alphanumeric()).next()).collect();
        let argument = |name: &str| {
            let is_file =
                name == "out" || ["readMatrix", "readFrame"].iter().any(|it| text.contains(&format!("{it}(${name})")));
            (name.into(), if is_file { "\"absent.csv\"" } else { "3" }.into())
        };
        match load(&name, &text, &Vec::from_iter(names.into_iter().map(argument))) {
            Ok(script) => _ = reread(&name, &script),
            Err(error) => assert!(error.to_string().contains("`sql` is not supported"), "{error}"),
        }
    }
}

#[test]
fn views_overloads_and_every_way_to_leave_a_region_survive() {
    let text = r#"
        def show(x: f64) { print("float"); } def show(x: si64) { print("whole"); }
        def depth(x) { if (sum(as.matrix(x)) > 9) return x; else return depth(x * 2); }
        def first(X) { i = 0; while (true) { if (as.scalar(X[i, 0]) > 2) return i; i = i + 1; } }
        def odd(x) { n = 0; do { n = n + 1; if (n == 2) continue; if (n > x) break; } while (n < 9); return n; }
        X = reshape(seq(1, 6), 3, 2);
        show(sum(X)); show(mean(X)); print(depth(1)); print(depth(X)); print(first(X)); print(map(X, odd));
        print(X[1:3, 1]); F = {"a": [3, 1, 2]}; print(order(F, 0, true, true)); print(order(F, 0, true, false));"#;
    let script = load("all.daph", text, &[]).unwrap();
    let listing = script.listing(Stage::DeadCode).unwrap();
    for part in ["{view}", "callee = [@show, @show.2], exact", "@depth.2", "daphne.do", "daphne.map", "daphne.break"] {
        assert!(listing.contains(part), "{part} in {listing}");
    }
    assert!(output(&script).starts_with("whole\nfloat\n16\n") && !output(&script).contains("error"));
    reread("all.daph", &script).iter().for_each(|again| assert_eq!(output(again), output(&script)));
}

#[test]
fn constants_keep_their_types_and_bits() {
    let mut random = ChaCha8Rng::seed_from_u64(8);
    let floats = [0.0, -0.0, 0.1, 1e16, 1e300, 5e-324, 123456789.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let texts = ["", "a \"b\" \\ c", "\n\r\t\0\x7f\u{85}\x0b\x0c", "é∘\u{feff}\u{2028}", "// loc(", "1 : si64"];
    let mut constants = vec![Constant::bool(true), Constant::bool(false)];
    constants.extend(texts.map(|text| Constant::Text(text.into())));
    constants.extend([0, 7, i64::MIN, -1].map(|size| Constant::Scalar(ValueType::Size, Scalar::Si64(size))));
    for ty in ScalarType::ALL {
        constants.extend(floats.map(|float| Constant::number(Scalar::F64(float).cast(ty))));
        let patterns = (0..300).map(|_| random.random()).chain([u64::MAX, 0x7FF0_0000_7F80_0001]);
        constants.extend(patterns.map(|bits| Constant::number(Scalar::from_bits(ty, bits))));
    }
    let (mut program, builtins) = (Program::default(), runtime::builtins(Mode::Plain));
    let operands = constants.iter().map(|constant| program.constant(constant.clone())).collect();
    let kind = OperationKind::Call(builtins.iter().find(|builtin| builtin.name == "[]").unwrap());
    let results = vec![program.new_value(Kind::Matrix)];
    program.body.operations.push(Operation { kind, operands, results, span: ir::Span::default() });
    for text in [program.to_string(), codegen::reprint_mlir(&program.to_string()).unwrap()] {
        let module = frontend::mlir::Module::parse(&Source::new("c.mlir", &text), &["parsing"]);
        let again = module.and_then(|module| module.program(&builtins)).unwrap_or_else(|error| panic!("{error}"));
        for (&value, constant) in again.body.operations[0].operands.iter().zip(&constants) {
            assert_eq!(again.values[value].constant.as_ref(), Some(constant));
        }
    }
}

#[test]
fn other_spellings_are_read() {
    let text = r#"#half = 0x3FE0000000000000 : f64
        module @named attributes {other.note = "kept out", "daphne.stage" = "folding"} {
          %h = "daphne.constant"() <{value = #half}> : () -> !daphne.scalar loc(callsite("a)" at fused["b":1:2]))
          %r:2 = "daphne.call"(%h) {callee = @"both ways"} : (!daphne.scalar) -> (!daphne.scalar, !daphne.scalar)
          "daphne.print"(%r#1) : (!daphne.scalar) -> () // The defaults may be left out.
          "daphne.function"() ({
          ^entry(%x: !daphne.scalar loc(unknown)):
            %k = "daphne.constant"() {value = -0x10 : i32} : () -> !daphne.scalar
            %y = "daphne.*"(%h, %k) : (!daphne.scalar, !daphne.scalar) -> (!daphne.scalar)
            "daphne.return"(%x, %y) : (!daphne.scalar, !daphne.scalar) -> ()
          }) {results = [!daphne.scalar, !daphne.scalar], sym_name = "both ways"} : () -> ()
        }"#;
    let script = read(text);
    assert_eq!(output(&script), "-8\n");
    assert!(script.listing(Stage::DeadCode).unwrap().contains("@\"both ways\""), "inlining is past");
    assert!(!read(&text.replace("folding", "parsing")).listing(Stage::DeadCode).unwrap().contains("daphne.call"));
}

/// No script gives such a body.
#[test]
fn the_body_of_a_map_may_use_values_from_outside() {
    let script = read(&written(
        "%n = 'd.map'(%m) ({ ^b(%x: !S): 'd.print'(%m) : (!M) -> () %s = 'd.sum'(%m) : (!M) -> !S
        'd.yield'(%s) : (!S) -> () }) : (!M) -> !M
        %t = 'd.sum'(%n) : (!M) -> !S 'd.print'(%t) : (!S) -> ()",
    ));
    assert!(output(&script).ends_with("2 2\n32\n"));
}
