//! Spaces that are declared as a list of parameters.

use std::ops::{Index, RangeInclusive};
use std::rc::Rc;

use crate::{Decide, Space};

type Constraint = Box<dyn Fn(i64, &Values) -> bool>;

/// A range of integers, and what a value must satisfy. Anything else is tuned by its index in a table.
pub struct Parameter {
    name: Rc<str>,
    /// Ascending.
    range: Vec<i64>,
    constraints: Vec<Constraint>,
    preferred: Option<i64>,
}

/// Parameters in the order in which they are chosen. Where one is left with no value, the search tries again.
pub struct Parameters(Vec<Parameter>);

/// The value of each parameter, by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Values(Vec<(Rc<str>, i64)>);

/// A number, or the name of an earlier parameter.
#[derive(Clone, Debug)]
pub enum Operand {
    Number(i64),
    Parameter(String),
}

impl Parameter {
    pub fn set(name: &str, values: impl IntoIterator<Item = i64>) -> Self {
        let mut range: Vec<_> = values.into_iter().collect();
        range.sort_unstable();
        range.dedup();
        Self { name: name.into(), range, constraints: Vec::new(), preferred: None }
    }

    pub fn interval(name: &str, interval: RangeInclusive<i64>) -> Self {
        Self::set(name, interval)
    }

    /// Panics if `step` is 0.
    pub fn stepped(name: &str, interval: RangeInclusive<i64>, step: usize) -> Self {
        Self::set(name, interval.step_by(step))
    }

    /// What `generator` makes of each number of the interval.
    pub fn generated(name: &str, interval: RangeInclusive<i64>, generator: impl Fn(i64) -> i64) -> Self {
        Self::set(name, interval.map(generator))
    }

    /// Adds a constraint, which gets a value and those of the earlier parameters.
    #[must_use]
    pub fn such_that(mut self, constraint: impl Fn(i64, &Values) -> bool + 'static) -> Self {
        self.constraints.push(Box::new(constraint));
        self
    }

    /// Starts the search at the allowed value nearest to this, and not at the middle one.
    #[must_use]
    pub fn preferring(self, value: i64) -> Self {
        Self { preferred: Some(value), ..self }
    }

    fn choose(&self, earlier: &Values, decide: &mut dyn Decide) -> Option<i64> {
        let is_allowed = |&value: &i64| self.constraints.iter().all(|constraint| constraint(value, earlier));
        let options: Vec<_> = self.range.iter().copied().filter(is_allowed).collect();
        let preferred = match self.preferred {
            Some(wish) => options.iter().min_by_key(|option| option.abs_diff(wish)),
            None => options.get(options.len() / 2),
        };
        Some(decide.choose(&self.name, &options, *preferred?))
    }
}

/// Panics if two parameters have one name.
impl<I: IntoIterator<Item = Parameter>> From<I> for Parameters {
    fn from(parameters: I) -> Self {
        let parameters: Vec<_> = parameters.into_iter().collect();
        for (number, Parameter { name, .. }) in parameters.iter().enumerate() {
            assert!(parameters[..number].iter().all(|other| other.name != *name), "two parameters are named `{name}`");
        }
        Self(parameters)
    }
}

impl Space for Parameters {
    type Point = Values;

    fn build(&self, decide: &mut dyn Decide) -> Option<Values> {
        let mut values = Values::default();
        for parameter in &self.0 {
            let value = parameter.choose(&values, decide)?;
            values.0.push((Rc::clone(&parameter.name), value));
        }
        Some(values)
    }
}

impl Values {
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, value)| (&**name, *value))
    }
}

impl Index<&str> for Values {
    type Output = i64;

    fn index(&self, name: &str) -> &i64 {
        match self.0.iter().find(|(other, _)| **other == *name) {
            Some((_, value)) => value,
            None => panic!("no parameter `{name}` has been chosen: a constraint sees only the earlier ones"),
        }
    }
}

impl Operand {
    fn value(&self, earlier: &Values) -> u64 {
        match self {
            Self::Number(number) => number.unsigned_abs(),
            Self::Parameter(name) => earlier[name].unsigned_abs(),
        }
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Operand {
    fn from(name: &str) -> Self {
        Self::Parameter(name.to_owned())
    }
}

pub fn divides(whole: impl Into<Operand>) -> impl Fn(i64, &Values) -> bool + 'static {
    let whole: Operand = whole.into();
    move |value, earlier| value != 0 && whole.value(earlier).is_multiple_of(value.unsigned_abs())
}

pub fn multiple_of(part: impl Into<Operand>) -> impl Fn(i64, &Values) -> bool + 'static {
    let part: Operand = part.into();
    move |value, earlier| value.unsigned_abs().is_multiple_of(part.value(earlier))
}
