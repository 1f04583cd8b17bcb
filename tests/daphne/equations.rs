//! The algebraic rules that strategy files define.

use crate::support::Sandbox;

const INPUTS: &str =
    "A = rand(40, 30, 0.5, 1.0, 1, 1); B = rand(40, 30, 0.5, 1.0, 1, 2); N = rand(40, 30, 1, 9, 1, 3);";

fn sandbox(strategy: &str, expression: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("s.elevate", strategy);
    sandbox.write("a.daph", &format!("{INPUTS}\nprint(sum({expression}));"));
    sandbox
}

#[test]
fn a_rule_that_holds_is_applied_where_it_fits() {
    for (strategy, expression, applications) in [
        ("rule joined: exp(X) * exp(Y) => exp(X + Y)", "exp(A) * exp(B) + exp(A) * B", 1),
        (
            "rule joined: X * Y + X * Z => X * (Y + Z); def algebra = normalize(joined)",
            "(A * B + A * A) - (A * B + B * A)",
            1,
        ),
        ("def algebra = normalize(joined <+ anyRule)\nrule joined: X ^ 2 => X * X", "as.f32(A) ^ 2 + N ^ 2 + B ^ 3", 2),
        (
            "rule joined: sum(X * Y, 0) => diagVector(X @ t(Y))\ndef algebra = joined",
            "sum(A * B, 0) + sum(sum(A * B, 1))",
            1,
        ),
        ("rule joined: exp(X) * exp(Y) => exp(X + Y)\ndef algebra = normalize(identities)", "exp(A) * exp(B)", 0),
    ] {
        let sandbox = sandbox(strategy, expression);
        let rewritten = sandbox.succeed("run a.daph --strategy s.elevate --trace");
        assert_eq!(rewritten.stdout, sandbox.succeed("run a.daph").stdout, "{strategy}");
        assert_eq!(rewritten.stderr.matches(": joined").count(), applications, "{strategy}\n{}", rewritten.stderr);
    }
}

#[test]
fn a_rule_that_does_not_hold_or_is_malformed_is_refused() {
    for (strategy, expression, cause) in [
        ("rule r: abs(X) => X", "abs(A)", "the strategy's rule `r` does not hold on random operands (X: 10x9 of f64)"),
        ("rule r: X / X * Y => Y", "A / A * B", "NaN on the left"),
        ("rule r: X / Y * Y => X", "N / (N + 1) * (N + 1)", "does not hold"),
        ("rule r: min(X, 1000.0) => X", "min(A, 1000.0)", "does not hold"),
        ("rule r: min(X, 1e9) => X", "min(A, 1e9)", "does not hold"),
        ("rule r: sum(X, 0) / 9.0 => mean(X, 0)", "sum(A, 0) / 9.0", "does not hold"),
        ("rule r: X + Y => Y + X", "A + B", "do not come to an end"),
        ("rule r: X + Y => Z", "A", "the left side has no `Z`"),
        ("rule r: X => X + 0", "A", "must be a call or an operation"),
        ("rule r: solve(X, Y) => X", "A", "no data-parallel built-in `solve`"),
        ("rule anyRule: X + X => X * 2", "A", "there is a rule `anyRule` already"),
    ] {
        sandbox(strategy, expression).refuse("run a.daph --strategy s.elevate", cause);
    }
}
