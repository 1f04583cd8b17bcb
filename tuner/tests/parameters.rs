//! Declared spaces and abort conditions.

use std::collections::HashSet;
use std::time::Duration;

use tuner::{
    Abort, Improvement, Parameter, Parameters, Progress, Search, Space, Stop, Technique, divides, multiple_of,
};

/// Most values of `outer` leave `inner` with none.
fn tiles() -> Parameters {
    Parameters::from([
        Parameter::stepped("outer", 2..=60, 2),
        Parameter::set("lanes", [8, 4, 8]),
        Parameter::interval("inner", 0..=60).such_that(divides("outer")).such_that(multiple_of("lanes")),
        Parameter::generated("unroll", 0..=3, |power| 1 << power).such_that(|unroll, at| unroll * at["inner"] <= 32),
    ])
}

#[test]
fn every_technique_finds_exactly_the_valid_points() {
    let mut valid = HashSet::new();
    for (outer, lanes) in (2..=60).step_by(2).flat_map(|outer| [(outer, 4), (outer, 8)]) {
        for inner in (1..=60).filter(|inner| outer % inner == 0 && inner % lanes == 0) {
            let unrolls = [1, 2, 4, 8].into_iter().filter(|unroll| unroll * inner <= 32);
            valid.extend(unrolls.map(|unroll| vec![outer, lanes, inner, unroll]));
        }
    }
    assert_eq!(tiles().count(), valid.len());
    for technique in Technique::ALL {
        let mut found = HashSet::new();
        let summary = Search::new(tiles(), technique, 1).minimize(&Abort::Never, |point| {
            assert!(found.insert(Vec::from_iter(point.iter().map(|(_, value)| value))));
            Some(point["outer"] as f64)
        });
        assert_eq!((summary.stop, &found, summary.best.unwrap()["outer"]), (Stop::Exhausted, &valid, 4), "{technique}");
    }
}

#[test]
fn a_space_without_points_ends_and_a_vast_one_starts_at_once() {
    let empty = Parameters::from([Parameter::interval("a", 1..=9), Parameter::set("b", [11]).such_that(divides("a"))]);
    let summary = Search::new(empty, Technique::Bandit, 1).minimize(&Abort::Never, |_| Some(1.0));
    assert_eq!((summary.best, summary.stop), (None, Stop::Exhausted));

    let vast = Parameters::from((0..40).map(|n| Parameter::interval(&format!("p{n}"), 1..=100).preferring(n)));
    let summary = Search::new(vast, Technique::Random, 1).minimize(&Abort::Evaluations(5), |_| Some(1.0));
    assert_eq!(summary.best.map(|first| (first["p0"], first["p39"])), Some((1, 39)));
}

#[test]
fn the_geometric_techniques_descend_into_a_bowl() {
    for technique in [Technique::DifferentialEvolution, Technique::PatternSearch, Technique::Torczon, Technique::Bandit]
    {
        let space = Parameters::from(["x", "y", "z"].map(|name| Parameter::interval(name, 0..=200)));
        let summary = Search::new(space, technique, 1).minimize(&Abort::Evaluations(400), |at| {
            Some((1 + (at["x"] - 30).pow(2) + (at["y"] - 170).pow(2) + (at["z"] - at["x"]).pow(2)) as f64)
        });
        assert!(summary.progress.best_cost().unwrap() < 20.0, "{technique}: {summary:?}");
    }
}

#[test]
fn invalid_points_count_only_as_evaluations() {
    let run = |abort| {
        let mut calls = 0;
        let every_third = |_: &_| {
            calls += 1;
            (calls % 3 == 0).then_some(1.0)
        };
        Search::new(tiles(), Technique::Random, 1).minimize(&abort, every_third).progress.evaluations
    };
    assert_eq!([Abort::Evaluations(10), Abort::ValidEvaluations(10)].map(run), [10, 30]);
    assert_eq!(run(Abort::fraction(0.5, &tiles())), tiles().count().div_ceil(2));
}

#[test]
fn conditions_hold_from_their_limit_on() {
    let seconds = Duration::from_secs;
    let improvements = [(1, 8.0), (10, 4.0), (18, 3.9)]
        .map(|(at, cost)| Improvement { elapsed: seconds(at as u64), evaluations: at, cost })
        .into();
    let progress = Progress { elapsed: seconds(20), evaluations: 20, valid_evaluations: 15, improvements };
    let (yes, no) = (Abort::Cost(3.9), Abort::Cost(3.8));
    for (holding, failing) in [
        (Abort::Duration(seconds(20)), Abort::Duration(seconds(21))),
        (Abort::NoSpeedupIn(1.1, 10), Abort::NoSpeedupIn(1.1, 11)),
        (Abort::NoSpeedupIn(1.0, 2), Abort::NoSpeedupIn(9.0, 20)),
        (Abort::NoSpeedupFor(1.1, seconds(10)), Abort::NoSpeedupFor(1.01, seconds(10))),
        (yes.clone() | no.clone(), yes.clone() & no.clone()),
        (yes.clone() & yes, no.clone() | no),
    ] {
        assert!(holding.holds(&progress) && !failing.holds(&progress), "{holding:?} {failing:?}");
    }
}
