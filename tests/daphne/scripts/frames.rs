//! What the library says to wrong uses of frames, lists and generators.

use engine::Engine;
use engine::script::{Options, Script};
use engine::target::Device;
use frontend::Source;

const PRELUDE: &str =
    r#"f = {"a": [1, 2], "s": ["x", "y"]}; wide = as.frame(fill(1, 3000000, 1)); l = createList([1]);"#;

/// A statement, and a part of its error.
const MISTAKES: [(&str, &str); 30] = [
    (r#"createFrame([1], [2], "a", "a")"#, "`a` occurs more than once"),
    ("createFrame([1], [2, 3])", "`col_1` is 2x1, but its frame needs 1x1"),
    (r#"createFrame("a", [1])"#, "one or more matrices"),
    (r#"setColLabels(f, "a")"#, "the columns are 2 and the labels 1"),
    ("cbind(f, f)", "`a` occurs more than once"),
    ("cbind(f, as.frame(1))", "have 2 and 1"),
    (r#"rbind(f, {"a": [1.5], "s": ["z"]})"#, "`a` is si64 in one frame and f64 in the other"),
    (r#"rbind(f, {"b": [1], "s": ["z"]})"#, "one has `a` and the other `b`"),
    ("f[2, ]", "position 2 is out of bounds for 2 rows"),
    ("f[, [0, -3] ]", "position -3 is out of bounds for 2 columns"),
    (r#"f["a", ]"#, "rows have no labels"),
    ("f[[ [1, 0, 1], ]]", "must be 2x1"),
    ("f[0, 0] = [0.5]", "`a` is si64, so cast the f64 cells"),
    ("f[0, ] = f", "cannot assign 2x2 cells to a 1x2 block"),
    ("as.scalar(f)", "this one is 2x2"),
    ("as.matrix<f64>(f)", r#"in the column `s`, "x" is not a number"#),
    (r#"innerJoin(f, f, "a", "s")"#, "cannot join `a`, which is si64, with `s`, which is str"),
    (r#"innerJoin(wide, setColLabels(wide, "b"), "col_0", "b")"#, "would have 9000000000000 rows"),
    (r#"groupSum(f, "a", "s")"#, "`s` holds strings"),
    ("except(f, wide)", "have 2 and 1"),
    ("order(f, 2, true, false)", "cannot order by column 2"),
    ("order(f, 0, 1, true, false)", "whether each ascends"),
    ("order(f, 0, true, nrow(f) > 1)", "must be a literal"),
    ("remove(l, 1)", "out of bounds for a list of length 1"),
    ("lower(1)", "needs strings"),
    ("sample(3, 4, false, 1)", "cannot draw 4 distinct values"),
    ("sample(1e-44f, 99, false, 1)", "cannot draw 99 distinct values"),
    ("ctable([0, -1], [0, 0])", "row 1 of `ys` is -1"),
    ("ctable([1e12], [1e12])", "cannot allocate"),
    (r#"stop("too late"); readCsv("f.csv")"#, "files have no handles"),
];

#[test]
fn mistakes_are_named() {
    for (statement, expected) in MISTAKES {
        let script = Script::new(Source::new("mistake.daph", &format!("{PRELUDE}\n{statement};")), &[]);
        let mut engine = Engine::on(Device::cpu(1), None, |_| {});
        let outcome =
            script.and_then(|script| script.run(&mut engine, Options::default(), &mut Vec::new(), &mut Vec::new()));
        let error = outcome.expect_err(statement).to_string();
        assert!(error.lines().next().unwrap().contains(expected), "{statement} gave\n{error}");
    }
}
