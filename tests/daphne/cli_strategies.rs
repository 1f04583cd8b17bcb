//! `--strategy`, through the real binary.

use crate::support::Sandbox;

const MATMUL: &str = "matmul.mdh T=f32 I=64 J=128 K=40";

fn emit(sandbox: &Sandbox, strategy: &str) -> String {
    sandbox.write("s.elevate", strategy);
    format!("emit {MATMUL} --strategy s.elevate --format mlir -o k.mlir")
}

/// The loops after its last step.
fn loops(sandbox: &Sandbox, strategy: &str) -> String {
    let said = sandbox.succeed(&(emit(sandbox, strategy) + " --trace")).stderr;
    said.lines()
        .rev()
        .nth(1)
        .unwrap()
        .trim()
        .replace("for ", "")
        .replace("reduce ", "")
        .replace(" by ", "/")
        .replace(',', "")
        .replace("row", "d0")
        .replace("column", "d1")
        .replace("inner", "d2")
}

#[test]
fn the_language_gives_the_loops_that_it_says() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.elevate", "\u{feff}def size = 2 * 4\r\ndef cut(s) = s ; split(size)\r\nfail");
    for (strategy, expected) in [
        (
            "def depth(k) = topDown(isReduce ; split(k))
             def blocked(m, n) = topDown(tile(m, n)) ; depth(8) ; topDown(reorder(1, 2, 5, 3, 6, 4))
             blocked(16, 64)",
            "d0/16 d1/64 d2/8 d0/1 d2/1 d1/1",
        ),
        ("import \"lib.elevate\"; def own = isMap\n(bottomUp(cut(own)) <+ fail);", "d0/1 d1/8 d1/1 d2/1"),
        ("split(2) ; fail <+ split(3) ; id", "d0/3 d0/1 d1/1 d2/1"),
        ("def halves(n) = less(n, 4) <+ split(n) ; one(halves(n / 4))\nhalves(32)", "d0/32 d0/8 d0/1 d1/1 d2/1"),
        ("everywhere(not(isReduce), unroll(2))", "d0/2 d1/2 d2/1"),
        ("at(3, times(2, unroll(3)))", "d0/1 d1/1 d2/9"),
        ("tile(4..12 by 4, 16 | 8) ; (id | fail) ; at(5, split(?))", "d0/8 d1/16 d0/1 d1/1 d2/32 d2/1"),
        ("tile(4, 8) ; reorder(1, 2, 5, 3, 4) ; at(3, accumulateIn(registers))", "d0/4 d1/8 d2/1"),
        ("fission ; fuse ; split(2)", "d0/2 d0/1 d1/1 d2/1"),
    ] {
        assert_eq!(loops(&sandbox, strategy), expected, "{strategy}");
    }
}

#[test]
fn a_failure_says_which_rule_where_and_why() {
    let sandbox = Sandbox::new();
    sandbox.write("self.elevate", "import \"s.elevate\"");
    for (strategy, expected) in [
        (
            "topDown(isReduce ; vectorize(3))",
            "`vectorize(3)` is refused at loop 3 (reduce inner by 1): the number of lanes is not",
        ),
        ("def f(n) = id ;\nsplit(n)\nf(0)", "s.elevate:2:1"),
        ("def f(n) = split(n)\nf(0)", "called from s.elevate:2"),
        ("split(4) ; unroll(2)", "another loop over row lies inside loop 1"),
        ("at(2, unroll) ; unroll", "unrolls too far"),
        ("reorder(1, 1)", "each of 1 to 2 once"),
        ("tile(2, 2, 2, 2)", "needs 4 loops"),
        ("pack(C)", "0 is A, 1 is B"),
        ("threads(4)", "is for a GPU"),
        ("split(2) ; separate", "must come before"),
        ("topDown(isScan)", "`isScan` does not hold"),
        ("at(4, split(2))", "is for a loop, and is at the body"),
        ("at(9, id)", "finds nothing further in"),
        ("try(splti(2))", "did you mean `split`"),
        ("split(2, 3)", "takes 1 argument, and is given 2"),
        ("try(split(id ; id))", "a number or a name is needed"),
        ("try(split(1 / 0))", "divides by zero"),
        ("split(9..2)", "a range must have"),
        ("split(1.5)", "whole number"),
        ("id id", "one strategy"),
        ("def f = id", "has no strategy"),
        ("import \"absent\"\nid", "cannot read"),
        ("import \"self.elevate\"\nid", "would import itself"),
        ("transposeTwice", "no rule on loops"),
        (&("(".repeat(9999) + "id"), "nested more than"),
    ] {
        sandbox.refuse(&emit(&sandbox, strategy), expected);
        assert!(!sandbox.path("k.mlir").exists());
    }
    sandbox.refuse(&emit(&sandbox, "id").replace("k.mlir", "s.elevate"), "overwrite the strategy");
    sandbox.write("s.elevate", "split(0..0) ; vectorize(3 | 5)");
    sandbox.refuse(&format!("tune {MATMUL} --strategy s.elevate --budget 1h"), "`split(0)` is refused");
}

#[test]
fn a_strategy_that_never_ends_is_stopped() {
    let sandbox = Sandbox::new();
    for strategy in [
        "repeat(id)",
        "def f = f\ntry(f)",
        "def f = id ; f\nf",
        "normalize(reorder(2, 1))",
        "def f(s) = f(s ; s)\nf(id)",
        "def f(n) = f(n + 1)\nsplit(f(1))",
        "def f(n) = 1 + f(n)\nsplit(f(1))",
        "def f(n) = less(n, 0) <+ f(n * 1 + n * 0)\nf(1)",
    ] {
        sandbox.refuse(&emit(&sandbox, strategy), "does not end");
    }
    sandbox.refuse(&format!("tune {MATMUL} --strategy s.elevate --budget 1h"), "does not end");
    sandbox.write("s.daph", "X = rand(3, 3, 0.0, 1.0, 1, 1); print(t(X));");
    sandbox.write("s.elevate", "def algebra = repeat(try(transposeTwice))");
    sandbox.refuse("run s.daph --strategy s.elevate", "does not end");
}

#[test]
fn holes_are_searched_and_their_winner_belongs_to_the_strategy() {
    let sandbox = Sandbox::new();
    // The two uses of `n` are one hole, and the two calls of `f` have one each. Three lanes are refused.
    let strategy = "def n = 1..2\ndef f(at) = one(unroll(at | 2 * at))\nunroll(n) ; at(3, unroll(n)) ; f(1) ; f(3) ; vectorize(3 | 4)";
    let emit = emit(&sandbox, strategy) + " -v";
    let report = sandbox.json(&format!("tune {MATMUL} --strategy s.elevate --trials 99"))["kernels"][0].take();
    assert_eq!(
        (&report["trials"], &report["rejected"], &report["stop"]),
        (&6.into(), &0.into(), &"exhausted".into()),
        "{report}"
    );
    assert!(sandbox.succeed(&(emit.clone() + " --trace")).stderr.contains("vectorize(4) at"));
    let code = sandbox.read("k.mlir");

    sandbox.write("s.elevate", &format!("// A comment.\n{strategy}"));
    assert!(sandbox.succeed(&emit).stderr.starts_with("hit"));
    assert!(sandbox.succeed(&emit.replace("--strategy s.elevate", "")).stderr.starts_with("default"));
    sandbox.write("s.elevate", &sandbox.succeed("db show MatMul --strategy").stdout);
    assert!(sandbox.succeed(&emit).stderr.starts_with("strategy") && sandbox.read("k.mlir") == code);
}

#[test]
fn a_script_follows_a_strategy_for_its_kernels_and_its_rewrites() {
    let sandbox = Sandbox::new();
    sandbox.write("s.daph", "X = as.f64(rand(70, 70, -3, 3, 1, 1)); print(aggMax(X @ (t(t(X)) * 1.0 + 1.0))); now(); print(sum(fill(2, 300, 300)));");
    let plain = sandbox.succeed("run s.daph").stdout;
    sandbox.write(
        "s.elevate",
        "def algebra = isCall(\"*\") ; identities\nisKernel(\"matmul\") ; topDown(tile(5, 7)) <+ auto",
    );
    let finished = sandbox.succeed("run s.daph --strategy s.elevate --trace --explain schedule");
    assert_eq!(finished.stdout, plain);
    for (said, is_there) in
        [("multiply by one", true), ("transpose twice", false), ("for d1 by 7", true), ("auto at", true)]
    {
        assert_eq!(finished.stderr.contains(said), is_there, "{said}\n{}", finished.stderr);
    }
    assert_eq!(sandbox.json("tune s.daph --strategy s.elevate --trials 2")["kernels"].as_array().unwrap().len(), 2);
    assert_eq!(sandbox.succeed("run s.daph --strategy s.elevate -v").stderr.matches("hit ").count(), 2);
    sandbox.write("s.elevate", "topDown(isScan)");
    sandbox.refuse("run s.daph --strategy s.elevate", "`isScan` does not hold");
}

#[test]
fn separation_takes_flipped_narrow_and_imported_weights_and_does_not_overflow() {
    let sandbox = Sandbox::new();
    let filter = |output: &str, window: &str, weights: &str| {
        format!(
            "Filter<T | H, W> := out_view({output}: (y,x,p,q) -> (y,x)) o md_hom<H, W, 3, 3>(*, (++, ++, +, +)) o
            inp_view(I: (y,x,p,q) -> ({window}), F = {weights}: (y,x,p,q) -> (p,q))"
        )
    };
    for (kernel, image) in [
        (filter("O", "y+2-p, x+2-q", "[[1,2,1],[0,0,0],[-1,-2,-1]]"), "as.f64(rand(300, 300, 0, 9, 1, 1))"),
        (filter("O<si32>", "y+p, x+q", "[[1,2,1],[2,4,2],[1,2,1]]"), "as.ui8(rand(300, 300, 0, 255, 1, 1))"),
        (
            filter("O", "y+p, x+q", "[[0.0625,0.125,0.0625],[0.125,0.25,0.125],[0.0625,0.125,0.0625]]"),
            "as.f32(rand(300, 300, 2.9e38, 3e38, 1, 1))",
        ),
    ] {
        sandbox.write("filter.mdh", &kernel);
        sandbox.write(
            "s.daph",
            &format!("import \"filter.mdh\"; X = {image}; now(); O = Filter(X); now(); print(O[0:2, 0:3]);"),
        );
        let direct = sandbox.succeed("run s.daph").stdout;
        sandbox.write("s.elevate", "isKernel(\"Filter\") ; separate ; auto <+ auto");
        let finished = sandbox.succeed("run s.daph --strategy s.elevate --trace");
        assert!(finished.stderr.contains("separate at") && !direct.contains("inf"), "{kernel}\n{}", finished.stderr);
        assert_eq!(finished.stdout, direct);
    }
}
