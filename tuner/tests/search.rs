//! The techniques on synthetic spaces.

use std::collections::HashSet;

use tuner::{Abort, Decide, Outcome, Pins, Search, Space, Stop, Technique};

/// Like a lowering: a ranked shape, then thirty decisions whose preference depends on it.
fn tilings(decide: &mut dyn Decide) -> Vec<i64> {
    let shape = decide.choose("shape", &Vec::from_iter(0..20), 0);
    let rest = (0..30).map(|knob| decide.choose(&format!("knob{knob}"), &Vec::from_iter(0..8), (shape + knob) % 8));
    [shape].into_iter().chain(rest).collect()
}

/// 1 at best. The preference is wrong for the shape and every sixth knob, and half the knobs do nothing.
fn cost(point: &[i64]) -> f64 {
    let shape = point[0];
    let penalty = |(knob, &value): (i64, &i64)| {
        let ideal = if knob % 6 == 0 { knob / 6 + 2 } else { (shape + knob) % 8 };
        if knob % 2 == 0 { 1.0 + 0.06 * value.abs_diff(ideal) as f64 } else { 1.0 }
    };
    (0..).zip(&point[1..]).map(penalty).product::<f64>() * if shape == 5 { 1.0 } else { 1.5 }
}

/// Asks in batches of four, as a driver that compiles in parallel does.
fn explore(space: impl Space<Point = Vec<i64>>, technique: Technique, seed: u64, trials: usize) -> Vec<Vec<i64>> {
    let mut search = Search::new(space, technique, seed);
    search.limit(trials);
    let mut points = Vec::new();
    while points.len() < trials {
        for proposal in (0..4).map_while(|_| search.ask().ok()).collect::<Vec<_>>() {
            search.tell(&proposal, Outcome::Cost(cost(&proposal.point)));
            points.push(proposal.point);
        }
    }
    assert_eq!(search.ask().unwrap_err(), Stop::Trials);
    points
}

fn mean_best(explore: impl Fn(u64) -> Vec<Vec<i64>>) -> f64 {
    (0..6).map(|seed| explore(seed).iter().map(|point| cost(point)).fold(f64::MAX, f64::min)).sum::<f64>() / 6.0
}

#[test]
fn every_technique_that_learns_beats_random() {
    let bests = Technique::ALL.map(|technique| mean_best(|seed| explore(tilings, technique, seed, 100)));
    eprintln!("{bests:?}");
    let [learned, evolution, bandit, ref simple @ .., random, _] = bests;
    assert!(learned < evolution && evolution.max(bandit) < 1.4, "{bests:?}");
    assert!(simple.iter().all(|&best| best < 0.85 * random), "{bests:?}");
}

#[test]
fn a_good_prior_speeds_the_search_and_a_wrong_one_is_unlearned() {
    let with_prior = |weight: f64, trials| {
        let prior = |point: &Vec<i64>| vec![weight * cost(point).ln()];
        mean_best(|seed| explore(tilings.with_features(prior), Technique::Learned, seed, trials))
    };
    let (good, none, wrong) = (with_prior(1.0, 48), with_prior(0.0, 48), with_prior(-1.0, 160));
    eprintln!("{good} {none} {wrong}");
    assert!(good < 0.85 * none && wrong < 1.1, "{good} {none} {wrong}");
}

#[test]
fn each_flag_of_the_best_point_is_soon_tried() {
    let space = |decide: &mut dyn Decide| {
        let rest = tilings(decide);
        (rest, [0, 1, 2].map(|flag| decide.choose(&format!("flag{flag}"), &[0, 1], 0)))
    };
    let summary = Search::new(space, Technique::Learned, 1).minimize(&Abort::Evaluations(30), |(rest, flags)| {
        Some(cost(rest) * 0.9_f64.powi(flags.iter().sum::<i64>() as i32))
    });
    assert_eq!(summary.best.map(|(rest, flags)| (rest[0], flags)), Some((5, [1; 3])));
}

#[test]
fn a_resumed_search_repeats_nothing_and_goes_on_from_what_it_recalls() {
    let [mut first, mut second] = [1, 1].map(|seed| Search::new(tilings, Technique::Learned, seed));
    let (mut earlier, mut best) = (HashSet::new(), f64::MAX);
    for _ in 0..60 {
        let proposal = first.ask().unwrap();
        first.tell(&proposal, Outcome::Cost(cost(&proposal.point)));
        second.recall(proposal.point.clone(), proposal.pins(), cost(&proposal.point));
        best = best.min(cost(&proposal.point));
        earlier.insert(proposal.point);
    }
    let summary = second.minimize(&Abort::Evaluations(40), |point| {
        assert!(!earlier.contains(point));
        Some(cost(point))
    });
    assert!(summary.progress.best_cost().unwrap() < best);
}

#[test]
fn a_seed_replays_and_no_point_comes_twice() {
    for technique in Technique::ALL {
        let points = explore(tilings, technique, 7, 80);
        assert_eq!(points, explore(tilings, technique, 7, 80));
        assert_eq!(points == explore(tilings, technique, 8, 80), technique == Technique::Exhaustive);
        assert_eq!(points.iter().collect::<HashSet<_>>().len(), 80);
    }
}

#[test]
fn a_small_space_is_exhausted_completely() {
    let triangle = |decide: &mut dyn Decide| {
        let row = decide.choose("row", &Vec::from_iter(0..20), 3);
        decide.choose("ignored", &[0, 1], 0);
        (row, decide.choose("column", &Vec::from_iter(0..=row), 0))
    };
    for technique in Technique::ALL {
        let mut search = Search::new(triangle, technique, 1);
        for _ in 0..210 {
            let proposal = search.ask().unwrap();
            search.tell(&proposal, Outcome::Cost(1.0 + proposal.point.1 as f64));
        }
        assert_eq!(search.ask().unwrap_err(), Stop::Exhausted);
    }
}

#[test]
fn a_space_of_one_point_ends_however_many_answers_lead_to_it() {
    for decisions in [0, 60] {
        let space =
            |decide: &mut dyn Decide| (0..decisions).for_each(|n| _ = decide.choose(&n.to_string(), &[0, 1], 0));
        let mut search = Search::new(space, Technique::Evolution, 1);
        let only = search.ask().unwrap();
        search.tell(&only, Outcome::Cost(1.0));
        assert_eq!(search.ask().unwrap_err(), Stop::Exhausted);
    }
}

#[test]
fn a_known_state_comes_right_after_the_preferred_one() {
    let pins = Pins::from([("shape".to_owned(), 5), ("knob0".to_owned(), 2)]);
    let mut search = Search::new(tilings, Technique::Random, 1);
    search.start_from(pins.clone());
    assert_eq!([search.ask().unwrap().pins(), search.ask().unwrap().pins()], [Pins::new(), pins]);
}

#[test]
fn failures_stop_a_search_but_slow_points_do_not() {
    for (outcome, stop) in [(Outcome::Failed, Stop::Failures), (Outcome::Cost(f64::INFINITY), Stop::Trials)] {
        let mut search = Search::new(tilings, Technique::Evolution, 1);
        search.limit(50);
        while let Ok(proposal) = search.ask() {
            search.tell(&proposal, outcome);
        }
        assert_eq!(search.ask().unwrap_err(), stop);
    }
}
