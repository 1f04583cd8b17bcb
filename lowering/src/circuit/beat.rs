//! What a beat can do with time: tell which one it is, remember values, and combine its lanes with those of earlier beats.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cranelift_entity::EntityRef;
use mdh::{BinaryOp, CheckId, Comparison, Function, Operator, Scalar, ScalarType};

use super::{Output, Port};
use crate::config::CircuitConfig;
use crate::counting::pairwise;
use crate::generate::apply_with_checks;
use crate::kir::{Address, Builder, Element, MemoryId, Value};

pub(super) type Tuple = Vec<Value>;

pub(super) struct Beat<'a> {
    pub b: &'a Builder,
    pub lanes: i64,
    tree_depth: u32,
    beats: i64,
    memories: usize,
    /// What each value was in the beat before.
    earlier: HashMap<Value, Value>,
    failures: BTreeMap<CheckId, Vec<Value>>,
}

/// What some neighbouring points combine to, if any of them counts.
#[derive(Clone)]
struct Partial {
    counts: Value,
    tuple: Tuple,
}

impl<'a> Beat<'a> {
    pub fn new(b: &'a Builder, config: CircuitConfig, beats: i64, inputs: usize) -> Self {
        let (lanes, earlier, failures) = (config.lanes as i64, HashMap::new(), BTreeMap::new());
        Self { b, lanes, tree_depth: config.tree_depth, beats, memories: inputs, earlier, failures }
    }

    pub fn is_among(&self, beats: Range<i64>) -> Value {
        let (b, (start, end)) = (self.b, (beats.start.max(0), beats.end.min(self.beats)));
        let test = |op, bound| b.compare(op, b.task(), b.index(bound));
        match (start == 0, end == self.beats) {
            _ if start >= end => b.boolean(false),
            (true, true) => b.boolean(true),
            _ if end == start + 1 => test(Comparison::Eq, start),
            (true, false) if end + 1 == self.beats => test(Comparison::Ne, end),
            (true, false) => test(Comparison::Lt, end),
            (false, true) if start == 1 => test(Comparison::Ne, 0),
            (false, true) => test(Comparison::Ge, start),
            (false, false) => b.and(test(Comparison::Ge, start), test(Comparison::Lt, end)),
        }
    }

    pub fn is_last(&self) -> Value {
        self.is_among(self.beats - 1..self.beats)
    }

    /// Whether a lane has one of these points, of a stream whose first comes `lag` points after the start.
    pub fn has_point(&self, points: Range<i64>, lag: i64, lane: i64) -> Value {
        let first_beat_from = |point: i64| -(lane - lag - point).div_euclid(self.lanes);
        self.is_among(first_beat_from(points.start)..first_beat_from(points.end))
    }

    /// What was so many points before that of a lane.
    pub fn delayed(&mut self, lanes: &[Value], points: i64, lane: i64) -> Value {
        let mut value = lanes[(lane - points).rem_euclid(self.lanes) as usize];
        for _ in (lane - points).div_euclid(self.lanes)..0 {
            value = self.earlier.get(&value).copied().unwrap_or_else(|| {
                let earlier = self.update(&[value], |_, _| vec![value])[0][0];
                *self.earlier.entry(value).or_insert(earlier)
            });
        }
        value
    }

    /// From that beat on.
    pub fn sampled(&mut self, value: Value, beat: i64) -> Value {
        let is_due = self.is_among(beat..beat + 1);
        self.update(&[value], |this, old| vec![this.b.select(is_due, value, old[0])])[1][0]
    }

    /// The old and the new values of new registers, which have the types of `like`.
    fn update(&mut self, like: &[Value], next: impl FnOnce(&mut Self, &[Value]) -> Tuple) -> [Tuple; 2] {
        let (b, first) = (self.b, self.memories);
        self.memories += like.len();
        let address = |component: usize| b.address(MemoryId::new(first + component), b.index(0));
        let load = |(at, &value): (Address, &Value)| match b.ty(value).element {
            Element::Number(ty) => b.load(at, ty, 1, None),
            _ => unreachable!("buffers hold numbers"),
        };
        b.barrier();
        let old = Vec::from_iter((0..).map(address).zip(like).map(load));
        let new = next(self, &old);
        new.iter().enumerate().for_each(|(component, &value)| b.store(address(component), value, None));
        b.barrier();
        [old, new]
    }

    pub fn fail(&mut self, when: Value, check: CheckId) {
        self.failures.entry(check).or_default().push(when);
    }

    /// Its checks fail only where it `counts`.
    pub fn apply(&mut self, function: &Function, arguments: &[Value], counts: Value) -> Tuple {
        let (results, checks) = apply_with_checks(self.b, function, arguments);
        checks.into_iter().for_each(|(violated, check)| self.fail(self.b.and(violated, counts), check));
        results
    }

    /// At the last beat, the lowest check that has failed, or else the greatest `ui32`.
    pub fn status(&mut self) -> Value {
        let (b, mut lowest) = (self.b, self.b.number(Scalar::Ui32(u32::MAX)));
        for (check, cases) in std::mem::take(&mut self.failures).into_iter().rev() {
            lowest = b.select(pairwise(cases, |&x, &y| b.or(x, y)), b.number(Scalar::Ui32(check.as_u32())), lowest);
        }
        let least = Operator::componentwise(BinaryOp::Min, &[ScalarType::Ui32]);
        self.accumulate(&least, &Partial { counts: b.boolean(true), tuple: vec![lowest] }, 0)[1].tuple[0]
    }

    pub fn sent_at_end(&self, cells: &[Value], port: Port) -> Output {
        let always = self.b.boolean(true);
        Output { port, cells: cells.iter().map(|&cell| [cell, always]).collect(), valid: self.is_last(), last: always }
    }

    /// Of all points so far. `counts` says which lanes have one.
    pub fn total(&mut self, operator: &Operator, terms: Vec<Tuple>, counts: &[Value], lag: i64) -> Tuple {
        let prefixes = self.prefixes(operator, terms, counts, false);
        let [_, total] = self.accumulate(operator, &prefixes[prefixes.len() - 1], lag);
        total.tuple
    }

    /// For each lane, the total of all points up to its own.
    pub fn scan(&mut self, operator: &Operator, terms: Vec<Tuple>, counts: &[Value], lag: i64) -> Vec<Tuple> {
        let prefixes = self.prefixes(operator, terms, counts, true);
        let [before, _] = self.accumulate(operator, &prefixes[prefixes.len() - 1], lag);
        prefixes.iter().map(|prefix| self.joined(operator, &before, prefix).tuple).collect()
    }

    /// Sklansky's tree, whose levels are dealt to `tree_depth` cycles. Unless it `needs_all`, only the last is complete.
    fn prefixes(&mut self, operator: &Operator, terms: Vec<Tuple>, counts: &[Value], needs_all: bool) -> Vec<Partial> {
        let partial = |(tuple, &counts)| self.masked(operator, Partial { counts, tuple });
        let mut prefixes = Vec::from_iter(terms.into_iter().zip(counts).map(partial));
        let levels = prefixes.len().ilog2();
        let cycles = self.tree_depth.min(levels);
        for cycle in 0..cycles {
            self.b.barrier();
            for level in levels * cycle / cycles..levels * (cycle + 1) / cycles {
                let is_joined =
                    |lane: &usize| if needs_all { lane >> level & 1 == 1 } else { lane.trailing_ones() > level };
                for lane in (0..prefixes.len()).filter(is_joined) {
                    prefixes[lane] = self.joined(operator, &prefixes[(lane >> level << level) - 1], &prefixes[lane]);
                }
            }
            self.b.barrier();
        }
        prefixes
    }

    /// The totals before and after this beat.
    fn accumulate(&mut self, operator: &Operator, own: &Partial, lag: i64) -> [Partial; 2] {
        let (has_started, mut totals) = (self.is_among(lag / self.lanes + 1..self.beats), None);
        self.update(&own.tuple, |this, old| {
            let before = this.masked(operator, Partial { counts: has_started, tuple: old.to_vec() });
            let after = this.joined(operator, &before, own);
            totals.insert([before, after])[1].tuple.clone()
        });
        totals.expect("it was set above")
    }

    /// With an identity in place of nothing, which is cheaper to combine.
    fn masked(&self, operator: &Operator, partial: Partial) -> Partial {
        let (b, Some(identity)) = (self.b, operator.identity()) else { return partial };
        let masked = |(&value, identity)| b.select(partial.counts, value, b.number(identity));
        Partial { counts: b.boolean(true), tuple: partial.tuple.iter().zip(identity).map(masked).collect() }
    }

    fn joined(&mut self, operator: &Operator, left: &Partial, right: &Partial) -> Partial {
        let (b, both) = (self.b, self.b.and(left.counts, right.counts));
        let combined = self.apply(&operator.0, &[&left.tuple[..], &right.tuple].concat(), both);
        let chosen = |at: usize| b.select(both, combined[at], b.select(left.counts, left.tuple[at], right.tuple[at]));
        Partial { counts: b.or(left.counts, right.counts), tuple: (0..combined.len()).map(chosen).collect() }
    }
}
