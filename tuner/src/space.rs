//! Decisions, and the ways of answering them.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::rc::Rc;

use rand::RngExt;

use crate::Random;

/// Answers the questions that a space asks while it builds a point.
pub trait Decide {
    /// `options` is ascending and holds `preferred`. A space uses each name once for a point.
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64;
}

/// What is searched. Any function of a [`Decide`] is one.
pub trait Space {
    type Point: Clone + Eq + Hash;

    /// The same answers give the same point. `None` is a dead end: the answers so far lead to no point.
    fn build(&self, decide: &mut dyn Decide) -> Option<Self::Point>;

    /// What [`crate::Technique::Learned`] knows of a point besides its decisions. The first number is an estimate of
    /// the logarithm of its cost, up to a constant. It ranks the points until trials show how far it can be trusted.
    fn features(&self, _: &Self::Point) -> Vec<f64> {
        Vec::new()
    }

    /// The same space, with these [`Self::features`].
    fn with_features(self, features: impl Fn(&Self::Point) -> Vec<f64>) -> impl Space<Point = Self::Point>
    where
        Self: Sized,
    {
        Described(self, features)
    }

    /// How many series of answers lead to a point. It takes as long as building them all.
    fn count(&self) -> usize {
        let (mut cursor, mut count) = (Some(Vec::new()), 0);
        while let Some(positions) = cursor {
            let (point, trace) = Trace::at(self, &positions);
            (cursor, count) = (trace.successor(), count + usize::from(point.is_some()));
        }
        count
    }
}

impl<P: Clone + Eq + Hash, F: Fn(&mut dyn Decide) -> P> Space for F {
    type Point = P;

    fn build(&self, decide: &mut dyn Decide) -> Option<P> {
        Some(self(decide))
    }
}

struct Described<S, F>(S, F);

impl<S: Space, F: Fn(&S::Point) -> Vec<f64>> Space for Described<S, F> {
    type Point = S::Point;

    fn build(&self, decide: &mut dyn Decide) -> Option<S::Point> {
        self.0.build(decide)
    }

    fn features(&self, point: &S::Point) -> Vec<f64> {
        self.1(point)
    }
}

/// A search state: the decisions that are held away from their preferred value. The others follow the
/// space's own preference, which may change with every earlier answer.
pub type Pins = BTreeMap<String, i64>;

/// A point for the techniques that do geometry: how far each answer lies from the preferred one, as a part of the
/// number of options. A missing name is 0. Every place leads to valid answers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place(pub BTreeMap<String, f64>);

#[derive(Clone, Debug)]
pub(crate) struct Decision {
    pub name: String,
    pub options: Vec<i64>,
    pub preferred: i64,
    pub chosen: i64,
}

/// The decisions that built a point, in order, but for those with a single option.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace(pub Vec<Decision>);

/// How to answer for one point.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// A value that is not on offer gives the nearest that is.
    pub pins: Pins,
    /// Pins inherited from this trace lapse where the preference has moved: they corrected advice
    /// that is no longer given.
    pub lapse_from: Option<Rc<Trace>>,
    /// For the decisions that are not pinned.
    pub place: Place,
    /// The chance that a decision is answered at random.
    pub scatter: f64,
}

impl Decision {
    pub fn is_pinned(&self) -> bool {
        self.chosen != self.preferred
    }

    pub fn position(&self) -> usize {
        self.options.partition_point(|&option| option < self.chosen)
    }

    /// How many options the answer lies above the preferred one.
    pub fn offset(&self) -> isize {
        self.position() as isize - self.options.partition_point(|&option| option < self.preferred) as isize
    }
}

impl Place {
    /// `self + factor * other`.
    #[must_use]
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        for (name, coordinate) in &other.0 {
            *self.0.entry(name.clone()).or_default() += factor * coordinate;
        }
        self
    }

    pub fn along(name: &str, distance: f64) -> Self {
        Self([(name.to_owned(), distance)].into())
    }
}

impl Trace {
    /// Builds a point with `answer`, which gets the decision's number, name, options and preference.
    pub fn record<S: Space + ?Sized>(
        space: &S,
        answer: impl FnMut(usize, &str, &[i64], i64) -> i64,
    ) -> (Option<S::Point>, Self) {
        let mut recorder = Recorder { answer, trace: Self::default() };
        (space.build(&mut recorder), recorder.trace)
    }

    /// Builds the point whose first answers have these positions, and whose others are first options.
    pub fn at<S: Space + ?Sized>(space: &S, positions: &[usize]) -> (Option<S::Point>, Self) {
        Self::record(space, |number, _, options, _| options[positions.get(number).copied().unwrap_or(0)])
    }

    pub fn place(&self) -> Place {
        let pins = self.0.iter().filter(|decision| decision.is_pinned());
        Place(pins.map(|pin| (pin.name.clone(), pin.offset() as f64 / pin.options.len() as f64)).collect())
    }

    pub fn pins(&self) -> Pins {
        self.0.iter().filter(|decision| decision.is_pinned()).map(|pin| (pin.name.clone(), pin.chosen)).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Decision> {
        self.0.iter().find(|decision| decision.name == name)
    }

    /// The next point when the space is walked in order: the positions of its first answers, after which
    /// it takes first options. `None` if this is the last.
    pub fn successor(&self) -> Option<Vec<usize>> {
        let turning = self.0.iter().rposition(|decision| decision.position() + 1 < decision.options.len())?;
        let mut positions: Vec<_> = self.0[..=turning].iter().map(Decision::position).collect();
        positions[turning] += 1;
        Some(positions)
    }
}

impl Plan {
    pub fn pinned(pins: Pins) -> Self {
        Self { pins, ..Self::default() }
    }

    pub fn at(place: Place) -> Self {
        Self { place, ..Self::default() }
    }

    pub fn answer(&self, name: &str, options: &[i64], preferred: i64, random: &mut Random) -> i64 {
        if random.random_bool(self.scatter) {
            return options[random.random_range(0..options.len())];
        }
        let Some(&pin) = self.pins.get(name) else {
            let offset = self.place.0.get(name).map_or(0.0, |coordinate| (coordinate * options.len() as f64).round());
            let position = options.partition_point(|&option| option < preferred) as f64 + offset;
            return options[(position as usize).min(options.len() - 1)];
        };
        let inherited = self.lapse_from.as_ref().and_then(|parent| parent.get(name)).filter(|old| old.chosen == pin);
        if inherited.is_some_and(|old| old.preferred != preferred) {
            return preferred;
        }
        options.iter().copied().min_by_key(|option| option.abs_diff(pin)).unwrap_or(preferred)
    }
}

struct Recorder<F> {
    answer: F,
    trace: Trace,
}

impl<F: FnMut(usize, &str, &[i64], i64) -> i64> Decide for Recorder<F> {
    fn choose(&mut self, name: &str, options: &[i64], preferred: i64) -> i64 {
        if options.len() < 2 {
            return preferred;
        }
        let chosen = (self.answer)(self.trace.0.len(), name, options, preferred);
        self.trace.0.push(Decision { name: name.to_owned(), options: options.to_vec(), preferred, chosen });
        chosen
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn replay(plan: &Plan) -> ((i64, i64), Trace) {
        let space = |decide: &mut dyn Decide| {
            let shape = decide.choose("shape", &[0, 1], 0);
            (shape, decide.choose("unroll", &[1, 2, 4, 8], if shape == 0 { 2 } else { 4 }))
        };
        let mut random = Random::seed_from_u64(0);
        let (point, trace) =
            Trace::record(&space, |_, name, options, preferred| plan.answer(name, options, preferred, &mut random));
        (point.unwrap(), trace)
    }

    fn pins(pairs: &[(&str, i64)]) -> Pins {
        pairs.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
    }

    #[test]
    fn unpinned_decisions_follow_and_pinned_ones_take_the_nearest_option() {
        assert_eq!(replay(&Plan::pinned(pins(&[("shape", 1)]))).0, (1, 4));
        let (point, trace) = replay(&Plan::pinned(pins(&[("shape", 0), ("unroll", 7), ("gone", 3)])));
        assert_eq!((point, trace.pins()), ((0, 8), pins(&[("unroll", 8)])));
    }

    #[test]
    fn a_place_leads_back_to_its_point_and_stops_at_the_last_option() {
        let (point, trace) = replay(&Plan::pinned(pins(&[("shape", 1), ("unroll", 1)])));
        assert_eq!(replay(&Plan::at(trace.place())).0, point);
        assert_eq!([-9.0, 9.0].map(|far| replay(&Plan::at(Place::along("unroll", far))).0), [(0, 1), (0, 8)]);
    }

    #[test]
    fn an_inherited_pin_lapses_when_the_preference_moves() {
        let parent = Rc::new(replay(&Plan::pinned(pins(&[("unroll", 8)]))).1);
        let kept = Plan::pinned(pins(&[("shape", 1), ("unroll", 8)]));
        assert_eq!(replay(&kept).0, (1, 8));
        assert_eq!(replay(&Plan { lapse_from: Some(parent), ..kept }).0, (1, 4));
    }
}
