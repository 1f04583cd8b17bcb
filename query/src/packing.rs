//! Several keys as one whole number, in which each is a digit. The first is the most significant.

use std::ops::RangeInclusive;

use ir::ColumnType;
use mdh::{BinaryOp, Comparison};
use relational::Expr;

use super::flow::Flow;
use super::vector::Vector;
use super::{Outcome, Runner};

const MOST_WORDS: u128 = 1 << 62;

#[derive(Default)]
pub struct Packing(Vec<Digit>);

/// It counts from `least`. If the key may be missing, one more value says so.
pub struct Digit {
    least: i64,
    values: u128,
    has_null: bool,
}

impl Digit {
    pub fn new(range: RangeInclusive<i128>, has_null: bool) -> Self {
        let values = if range.is_empty() { 1 } else { range.end().abs_diff(*range.start()) + 1 };
        Self { least: *range.start() as i64, values, has_null }
    }

    fn base(&self) -> u128 {
        self.values + u128::from(self.has_null)
    }

    fn distance(&self, key: &Expr) -> Expr {
        key.cast(ColumnType::SI64).binary(BinaryOp::Sub, &Expr::integer(self.least))
    }
}

impl FromIterator<Digit> for Packing {
    fn from_iter<I: IntoIterator<Item = Digit>>(digits: I) -> Self {
        Self(digits.into_iter().collect())
    }
}

impl Packing {
    /// All numbers are below it.
    pub fn count(&self) -> u128 {
        self.0.iter().map(Digit::base).fold(1, u128::saturating_mul)
    }

    /// In the integer type `ty`, of keys that are within their ranges.
    pub fn number(&self, keys: &[Expr], ty: ColumnType) -> Expr {
        let constant = |value: u128| Expr::integer(value as i64).cast(ty);
        let digits = self.0.iter().zip(keys).map(|(digit, key)| {
            let own = digit.distance(key).cast(ty);
            (if digit.has_null { own.or_else(&constant(digit.values)) } else { own }, digit.base())
        });
        let append = |(number, _): (Expr, _), (own, base)| {
            (number.binary(BinaryOp::Mul, &constant(base)).binary(BinaryOp::Add, &own), 0)
        };
        digits.reduce(append).map_or_else(|| constant(0), |(number, _)| number)
    }

    /// An `si64` that is equal for equal keys. For keys that were not packed, it is missing or another than theirs.
    pub fn word(&self, keys: &[Expr]) -> Expr {
        if self.is_plain() {
            return keys[0].cast(ColumnType::SI64);
        }
        let is_inside = |(digit, key): (&Digit, &Expr)| {
            let [distance, bound] =
                [digit.distance(key), Expr::integer(digit.values as i64)].map(|it| it.cast(ColumnType::UI64));
            let is_inside = distance.compared(Comparison::Lt, &bound);
            if digit.has_null { Expr::any(vec![key.is_null(), is_inside]) } else { is_inside }
        };
        self.number(keys, ColumnType::SI64).only_if(&Expr::all(self.0.iter().zip(keys).map(is_inside).collect()))
    }

    /// The reverse of [`Self::number`], in `si64`.
    pub fn keys(&self, number: &Expr) -> Vec<Expr> {
        let (mut keys, mut weight) = (Vec::new(), 1);
        for digit in self.0.iter().rev() {
            let own = if weight > 1 { number.binary(BinaryOp::Div, &Expr::integer(weight)) } else { number.clone() };
            let own = if keys.len() + 1 < self.0.len() {
                own.binary(BinaryOp::Rem, &Expr::integer(digit.base() as i64))
            } else {
                own
            };
            let is_there = if digit.has_null {
                own.compared(Comparison::Lt, &Expr::integer(digit.values as i64))
            } else {
                Expr::truth(true)
            };
            keys.insert(0, own.binary(BinaryOp::Add, &Expr::integer(digit.least)).only_if(&is_there));
            weight *= digit.base() as i64;
        }
        keys
    }

    fn is_plain(&self) -> bool {
        matches!(&self.0[..], [only] if !only.has_null)
    }
}

impl Runner<'_> {
    /// Keys that are no floats as `si64`, in every row.
    pub(crate) fn key_vectors(&mut self, flow: &Flow, keys: &[Expr]) -> Outcome<Vec<Vector>> {
        let whole = |key: &Expr| if key.ty().is_float() { key.clone() } else { key.cast(ColumnType::SI64) };
        let complete = |vector: Vector| Vector { nulls: vector.first_missing().and(vector.nulls), ..vector };
        Ok(self.evaluate(flow, &Vec::from_iter(keys.iter().map(whole)))?.into_iter().map(complete).collect())
    }

    /// With the word of each of the `rows`, unless there are floats or too many combinations.
    pub(crate) fn packed(&mut self, rows: usize, keys: &[Vector]) -> Outcome<Option<(Packing, Vector)>> {
        let digit = |key: &Vector| key.summary().map(|it| Digit::new(it.least..=it.greatest, key.nulls.is_some()));
        let Some(packing) = keys.iter().map(digit).collect::<Option<Packing>>() else { return Ok(None) };
        if packing.is_plain() {
            return Ok(Some((packing, keys[0].clone())));
        } else if packing.count() > MOST_WORDS {
            return Ok(None);
        }
        let mut flow = Flow::of_rows(rows);
        let keys = Vec::from_iter(keys.iter().map(|key| flow.store(key.clone(), None).expr()));
        let words = self.evaluate(&flow, &[packing.number(&keys, ColumnType::SI64)])?.remove(0);
        Ok(Some((packing, Vector { nulls: None, ..words })))
    }
}
