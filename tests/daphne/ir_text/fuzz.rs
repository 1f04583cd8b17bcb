//! Whatever is done to printed DaphneIR, it is refused with a place, or runs. `DAPHNE_SEEDS` chooses other mutants.

use std::panic::{AssertUnwindSafe, catch_unwind};

use engine::Engine;
use engine::script::{Error, Stage};
use ir::Kind;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{load, read, written};
use crate::properties::seeds;

/// Their numbers are small, because a mutant may take any of them for a shape.
const SCRIPTS: [&str; 4] = [
    "def half(x: f64) -> f64 { return x / 2; } def half(x: si64) -> si64 { return x - 1; }
    def down(n, X) { if (n <= 0) return X, n; Y, k = down(n - 1, X + n); return Y * X, k + 1; }
    X = reshape(seq(1.0, 6.0), 3, 2); Y, k = down(2, X); print(half(sum(Y))); print(half(k));",
    "X = fill(1.5, 3, 3); s = 0; Y = X;
    for (i in 0:2) { j = 0;
        while (j < 3) { j = j + 1; if (j == i) continue; if (s > 7) break; s = s + j; Y = t(Y) @ X; }
        do { X[i, ] = Y[0, ]; j = j - 1; } while (j > 1); }
    print(s); print(sum(X[1:3, ]) + sum(X[1:3, ]));",
    "def steps(x) { n = 0; while (true) { if (x < 2) return n; x = x / 2; n = n + 1; } }
    def sign2(x) { for (i in 1:2) x = x > 2 ? x - i : x; return x; }
    X = [3, 1, 4, 2](2, 2); Y = map(X, steps); for (i in 1:2) Y = map(Y + X, sign2); print(Y[X[, 1] - 1, ]);",
    "F = {\"a\": [2, 1], \"b\": [0.5, 1.5]}; L = createList([1.0]); name = \"a\";
    for (i in 1:2) { if (i == 1) { L = append(L, as.matrix(F[, \"b\"])); } else { L, M = remove(L, 0); print(M); }
        F = order(F, 0, true, false); F[0, ] = F[1, ]; }
    print(order(F, 0, true, true)); print(F[[[1, 0], ]]); print(name + length(L));",
];
const PIECES: [&str; 18] =
    ["(", ")", "{", "}", "[", "<", ",", ":", "\"", "\\", "é", "#1", ":2", "^b:", "loc(", "-", "0x", "{view}"];
const OPERATIONS: [&str; 5] = [
    "\"daphne.break\"() : () -> ()",
    "\"daphne.continue\"(%1) : (!scalar) -> ()",
    "\"daphne.return\"(%0) : (!scalar) -> ()",
    "\"daphne.print\"(%0) : (!matrix) -> ()",
    "\"daphne.yield\"(%1) : (!scalar) -> ()",
];

fn words(line: &str) -> Vec<String> {
    let is_in_word = |it: &char| !" (),:{}".contains(*it);
    Vec::from_iter(line.chars()).chunk_by(|a, b| is_in_word(a) && is_in_word(b)).map(String::from_iter).collect()
}

/// Most changes put a word in the place of a like one nearby, so that many mutants get as far as running.
fn mutant(text: &str, random: &mut ChaCha8Rng) -> String {
    let mut lines: Vec<_> = text.lines().skip(1).filter(|line| !line.is_empty()).map(words).collect();
    for _ in 0..random.random_range(1..3) {
        let line = random.random_range(4..lines.len());
        let other = (line + random.random_range(0..10)).saturating_sub(7).min(lines.len() - 1);
        let at = random.random_range(0..lines[line].len());
        match random.random_range(0..16) {
            0 => lines.swap(line, other),
            1 => _ = lines.remove(line),
            2 => lines.insert(line, lines[other].clone()),
            3 => lines[line][at].clear(),
            4 => lines[line].insert(at, (*PIECES.choose(random).unwrap()).into()),
            5 => lines.insert(line, words(OPERATIONS.choose(random).unwrap())),
            6 => {
                let jump = ["break", "continue", "return"].choose(random).unwrap();
                let yields = lines[line..].iter_mut().flatten().find(|word| word.contains("yield"));
                yields.into_iter().for_each(|word| *word = word.replace("yield", jump));
            }
            choice => {
                let sigil = ["\"", "\"", "!", "@"].get(choice - 7).unwrap_or(&"%");
                let nearby = lines[other.saturating_sub(4)..=other].iter().flatten();
                let like: Vec<_> = nearby.filter(|word| word.starts_with(sigil)).cloned().collect();
                let own = lines[line..].iter_mut().flatten().skip(at.max(6)).find(|word| word.starts_with(sigil));
                own.zip(like.choose(random)).into_iter().for_each(|(word, new)| word.clone_from(new));
            }
        }
    }
    lines.iter().map(|line| line.concat() + "\n").collect()
}

/// Whether it was accepted. It may well be an endless loop, so its run is cut short.
fn is_accepted(text: &str, engine: &mut Engine) -> bool {
    let attempt = || {
        let script = load("mutant.mlir", text, &[])?;
        let listing = script.listing(Stage::DeadCode).unwrap();
        if let Err(Error::Rejected(mistakes)) = load("again.mlir", listing, &[]) {
            panic!("the passes have broken it:\n{mistakes}");
        }
        let mut polls = 0..40;
        script.survey(engine, &mut || polls.next().is_some()).map(drop)
    };
    let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|_| panic!("on:\n{text}"));
    if let Err(report) = outcome.as_ref().map_err(ToString::to_string) {
        assert!(report.starts_with("error: ") && report.contains("mutant.mlir:"), "{report}");
    }
    !matches!(outcome, Err(Error::Rejected(_)))
}

#[test]
fn mutants_are_refused_or_run() {
    let scripts = SCRIPTS.map(|text| load("seed.daph", text, &[]).unwrap_or_else(|error| panic!("{error}")));
    let (mut engine, seeds) = (Engine::new(1, None, |_| {}), seeds::chosen(0..3000));
    let accepted = seeds.clone().filter(|&seed| {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let (script, &stage) = (scripts.choose(random).unwrap(), Stage::OF_IR.choose(random).unwrap());
        // The passes meet the results of later ones too.
        let claimed = Stage::OF_IR.choose(random).unwrap();
        let listing = script.listing(stage).unwrap().replace(&format!("\"{stage}\""), &format!("\"{claimed}\""));
        is_accepted(&mutant(&listing, random), &mut engine)
    });
    let (accepted, all) = (accepted.count(), seeds.count());
    assert!(all < 100 || (all / 10..all * 9 / 10).contains(&accepted), "{accepted} of {all} were accepted");
}

/// Scripts reach some built-ins only through syntax, which limits their operands.
#[test]
fn every_builtin_takes_whatever_its_signature_admits() {
    let values = "%zero = 'd.constant'() {value = 0} : () -> !S %less = 'd.constant'() {value = -1.5} : () -> !S
        %true = 'd.constant'() {value = true} : () -> !S %text = 'd.constant'() {value = 'col_0'} : () -> !S
        %column = 'd.[]'(%one, %zero) : (!S, !S) -> !M %texts = 'd.[]'(%text, %text) : (!S, !S) -> !M
        %empty = 'd.fill'(%less, %zero, %two) : (!S, !S, !S) -> !M %cell = 'd.[]'(%true) : (!S) -> !M
        %frame = 'd.as.frame'(%m) : (!M) -> !F %words = 'd.as.frame'(%texts) : (!M) -> !F
        %list = 'd.createList'(%m) : (!M) -> !L %none = 'd.createList'() : () -> !L
        %cube = 'd.reshape'(%m, %one, %two, %two) : (!M, !S, !S, !S) -> !daphne.tensor
        %point = 'd.as.tensor'(%less) : (!S) -> !daphne.tensor %void = 'd.as.tensor'(%empty) : (!M) -> !daphne.tensor
        %mixed = 'd.createList'(%text, %cube, %frame, %none) : (!S, !daphne.tensor, !F, !L) -> !L";
    read(&written(values));
    let scalars = ["one", "two", "zero", "less", "true", "text"].map(|name| (name, Kind::Scalar));
    let matrices = ["m", "column", "texts", "empty", "cell"].map(|name| (name, Kind::Matrix));
    let lists = ["list", "none", "mixed"].map(|name| (name, Kind::List));
    let tensors = ["cube", "point", "void"].map(|name| (name, Kind::Tensor));
    let pool = [&scalars[..], &matrices, &[("frame", Kind::Frame), ("words", Kind::Frame)], &lists, &tensors].concat();
    let types = |kinds: &[Kind]| Vec::from_iter(kinds.iter().map(|kind| format!("!daphne.{kind}"))).join(", ");
    let (mut engine, mut accepted, seeds) = (Engine::new(1, None, |_| {}), 0, seeds::chosen(0..12));
    for builtin in runtime::builtins(runtime::Mode::Plain) {
        for seed in seeds.clone() {
            let random = &mut ChaCha8Rng::seed_from_u64(seed);
            let count = builtin.parameters.len() + if builtin.variadic { random.random_range(0..3) } else { 0 };
            let operand = |position| {
                let admitted =
                    pool.iter().filter(|(_, kind)| builtin.parameter(position).unwrap().accepts.admits(*kind));
                let &(name, kind) = *Vec::from_iter(admitted).choose(random).unwrap();
                (format!("%{name}"), kind)
            };
            let (operands, kinds): (Vec<_>, Vec<_>) = (0..count).map(operand).unzip();
            let (name, results) = (&builtin.name, builtin.result_kinds(&kinds));
            let (assigned, used) = match results.first() {
                Some(kind) => (format!("%r:{} =", results.len()), format!("'d.print'(%r) : (!daphne.{kind}) -> ()")),
                None => Default::default(),
            };
            let view = if seed % 2 == 0 && ir::builtins::view_for(builtin, &kinds).is_some() { "{view}" } else { "" };
            let (operands, from, to) = (operands.join(", "), types(&kinds), types(&results));
            let call = format!("{assigned} 'd.{name}'({operands}) {view} : ({from}) -> ({to})");
            let is_accepted = is_accepted(&written(&format!("{values}\n{call}\n{used}")), &mut engine);
            assert!(is_accepted || builtin.needs_switch, "{call}");
            accepted += usize::from(is_accepted);
        }
    }
    assert!(accepted > 100);
}
