//! A wrong edit is refused with its place and its cause.

use frontend::mlir::MAX_DEPTH;

use super::{load, output, read, written};

/// `§` marks the place.
const CASES: &[(&str, &str)] = &[
    ("%a = §abs %one", "expected an operation, found `abs`"),
    ("%a = 'd.abs'(%one §%two)", "expected `,` or `)`"),
    ("%a = 'd.abs'(%one)§", "but the file ends"),
    ("%a = 'd.abs'(%one) : §(!S, !S) -> !S", "the number of operands is 1, but that of their types is 2"),
    ("%a:4000000000 = 'd.abs'(%one) : §(!S) -> !S", "the number of results is 4000000000"),
    ("%a = 'd.abs'(%one) : (!S) -> §!tensor", "unknown type `!tensor`"),
    ("%a = §'d.asb'(%one) : (!S) -> !S", "unknown operation `daphne.asb`"),
    ("%a = §'arith.negf'(%one) : (!S) -> !S", "no operation of the dialect"),
    ("%a = 'd.abs'(§%a) : (!S) -> !S", "`%a` is not defined here"),
    ("%a = 'd.abs'(§%one#1) : (!S) -> !S", "has no result #1"),
    ("%a = 'd.abs'(§%m) : (!S) -> !S", "`%m` is a matrix, but the signature says scalar"),
    ("§%m = 'd.abs'(%one) : (!S) -> !S", "`%m` is defined twice"),
    ("%a = §'d.abs'(%m) : (!M) -> !S", "`abs` gives (matrix), not (scalar)"),
    ("%a = §'d.t'(%one) : (!S) -> !M", "`t` cannot take the operands (scalar)"),
    ("%a = §'d.abs'(%m) ({}) : (!M) -> !M", "takes no regions"),
    ("%a = 'd.[rows]'(%m, %one) {§veiw} : (!M, !S) -> !M", "has no attribute `veiw`"),
    ("%a = §'d.abs'(%m) {view} : (!M) -> !M", "a view is"),
    ("%a = §'d.constant'() : () -> !S", "needs the attribute `value`"),
    ("%a = 'd.constant'() {value = §128 : si8} : () -> !S", "no value of the type si8"),
    ("%a = 'd.constant'() {value = §1.0e99 : f32} : () -> !S", "no value of the type f32"),
    ("%a = 'd.constant'() {value = 1.0 : §f128} : () -> !S", "no type of a number"),
    ("%a = 'd.constant'() {value = §'\\FF'} : () -> !S", "not UTF-8"),
    ("%a = 'd.constant'() {value = 'a§\\é'} : () -> !S", "unknown escape"),
    ("%a = 'd.constant'() {value = 1, §value = 2} : () -> !S", "given twice"),
    (
        "%f = 'd.as.frame'(%m) : (!M) -> !F %x = 'd.now'() : () -> !S %a = §'d.order'(%f, %one, %one, %x) : (!F, !S, !S, !S) -> !M",
        "a constant that is true",
    ),
    ("§'d.break'() : () -> ()", "not inside a loop"),
    ("§'d.return'() : () -> ()", "not inside a function"),
    ("§'d.yield'() : () -> ()", "a yield must be the last"),
    ("§'d.if'(%one) ({}) : (!S) -> ()", "takes two regions, but has 1"),
    ("§'d.if'(%m) ({}, {}) : (!M) -> ()", "the operands of `if` must be (scalar), not (matrix)"),
    ("%a = 'd.if'(%one) ({ 'd.yield'(%m) : (!M) -> () }, { §}) : (!S) -> !M", "must be (matrix), not ()"),
    ("'d.if'(%one) ({ %a = 'd.now'() : () -> !S }, { 'd.print'(§%a) : (!S) -> () }) : (!S) -> ()", "not defined here"),
    ("'d.if'(%one) ({ ^a: §^b: }, {}) : (!S) -> ()", "a single block"),
    ("§'d.for'(%one) ({ ^b(%i: !S): }) : (!S) -> ()", "two or three scalars"),
    ("'d.for'(%one, %two) ({ §^b(%i: !M): }) : (!S, !S) -> ()", "the counter and the state must be (scalar)"),
    ("'d.for'(%one, %two) ({ ^b(%i: !S): §'d.break'(%i) : (!S) -> () }) : (!S, !S) -> ()", "must be (), not (scalar)"),
    (
        "'d.for'(%one, %two) ({ ^b(%i: !S): 'd.break'() : () -> () §'d.now'() : () -> !S }) : (!S, !S) -> ()",
        "never reached",
    ),
    (
        "'d.for'(%one, %two) ({ ^b(%i: !S): 'd.break'() : () -> () §'d.yield'() : () -> () }) : (!S, !S) -> ()",
        "never reached",
    ),
    ("'d.while'() ({ §'d.break'() : () -> () }, {}) : () -> ()", "cannot leave the test of a loop"),
    ("'d.do'() ({}, { §'d.yield'(%m) : (!M) -> () }) : () -> ()", "the test of a loop yields must be (scalar)"),
    ("'d.while'() ({}, { §^b(%x: !S): }) : () -> ()", "must take the same state"),
    (
        "'d.function'() <{sym_name = 'f'}> ({ ^b(%y: !M): 'd.map'(%y) ({ ^b(%x: !S): §'d.return'() : () -> () }) : (!M) -> !M }) : () -> ()",
        "cannot leave the body of a `map`",
    ),
    ("§'d.function'() <{sym_name = 'f'}> ({}) : () -> ()", "can end without a `return`"),
    ("'d.function'() <{sym_name = 'f'}> ({ 'd.print'(§%m) : (!M) -> () }) : () -> ()", "belongs to the script"),
    ("'d.function'() <{sym_name = 'f'}> ({ §'d.return'(%one) : (!S) -> () }) : () -> ()", "returns must be (), not"),
    ("§'d.function'() <{sym_name = 'f', declared = ['f64']}> ({}) : () -> ()", "a type for each of its parameters"),
    ("§'d.function'() <{sym_name = 'f', declared = ['f64']}> ({ ^b(%x: !L): }) : () -> ()", "a value type for a list"),
    (
        "'d.function'() <{sym_name = 'f'}> ({ 'd.return'() : () -> () }) : () -> () §'d.call'(%m) {callee = @f} : (!M) -> ()",
        "the arguments of `f` must be (), not (matrix)",
    ),
    ("'d.call'() {callee = §@f} : () -> ()", "unknown function `@f`"),
    ("§'d.call'() {callee = []} : () -> ()", "at least one callee"),
    // Inference finds this one.
    (
        "%v = 'd.seq'(%one, %two) : (!S, !S) -> !M %p = §'d.@'(%v, %m) : (!M, !M) -> !M 'd.print'(%p) : (!M) -> ()",
        "2x1",
    ),
];

#[test]
fn each_mistake_is_named_at_its_place() {
    let misreported = |&(operations, cause): &(&str, &str)| {
        let text = written(operations);
        let column = 1 + text.lines().last().unwrap().find('§').unwrap();
        let report =
            load("edited.mlir", &text.replace('§', ""), &[]).err().map(|it| it.to_string()).unwrap_or_default();
        let is_right = report.contains(cause) && report.contains(&format!("edited.mlir:2:{column}\n"));
        (!is_right).then(|| format!("{operations}\nwanted `{cause}` at column {column}:\n{report}"))
    };
    let wrong: Vec<_> = CASES.iter().filter_map(misreported).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn nesting_up_to_the_limit_runs_and_beyond_it_is_an_error() {
    let loops = ("'d.for'(%one, %one) ({ ^b(%i§: !S):\n", "}) : (!S, !S) -> ()\n");
    for (open, close) in [("'d.if'(%one) ({\n", "}, {}) : (!S) -> ()\n"), loops] {
        let nested = |depth: usize| {
            let opened: String = (0..depth).map(|level| open.replace('§', &level.to_string())).collect();
            written(&format!("{opened}'d.print'(%two) : (!S) -> (){}", close.repeat(depth)))
        };
        assert_eq!(output(&read(&nested(MAX_DEPTH))), "2\n");
        let report = load("deep.mlir", &nested(20_000), &[]).err().unwrap().to_string();
        assert!(report.contains("nested more than") && report.contains(&format!("deep.mlir:{}:", MAX_DEPTH + 2)));
    }
}
