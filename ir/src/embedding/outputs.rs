//! Where an output view puts an md_hom's results.

use std::cmp::Reverse;

use mdh::{Affine, Buffer, Comparison};

use super::{matrix_shape, reshaped, steps};
use crate::{Graph, HomOperand, Indexing, Position, Term, ValueType, View};

pub(super) struct Written {
    shape: [usize; 2],
    /// The lowest address that is written.
    start: i64,
    /// The kept dimensions, the slowest in the buffer first.
    digits: Vec<Digit>,
}

#[derive(Clone, Copy)]
struct Digit {
    dim: usize,
    extent: usize,
    /// In the buffer.
    step: i64,
}

impl Written {
    pub fn new(buffer: &Buffer, address: &Affine, extents: &[usize]) -> Result<Self, String> {
        let digit = |(dim, step)| Digit { dim, extent: extents[dim], step };
        let mut digits: Vec<_> = steps(address, extents).map(digit).collect();
        digits.sort_by_key(|digit| Reverse(digit.step.abs()));
        let (mut start, mut reach) = (address.offset.evaluate(&[]), 0);
        for &Digit { extent, step, .. } in digits.iter().rev() {
            if step.abs() <= reach {
                return Err(format!(
                    "the view of `{}` interleaves its dimensions, which no script can do",
                    buffer.name
                ));
            }
            reach += step.abs() * (extent as i64 - 1);
            start += step.min(0) * (extent as i64 - 1);
        }
        Ok(Self { shape: matrix_shape(buffer), start, digits })
    }

    /// How the md_hom lays its result out. `None` is as a tensor, in the order of its dimensions.
    pub fn indexing(&self) -> Option<Indexing> {
        match self.digits[..] {
            _ if !self.is_whole() || self.digits.iter().any(|digit| digit.step < 0) => None,
            [] => Some([None, None]),
            [only] if self.shape[0] == 1 => Some([None, Some(only.dim)]),
            [only] => Some([Some(only.dim), None]),
            [rows, columns] => Some([Some(rows.dim), Some(columns.dim)]),
            _ => None,
        }
    }

    /// The cells of the buffer, in their order, from the md_hom's result.
    pub fn arrange(&self, graph: &mut Graph, computed: Term) -> Term {
        let is_in_order = self.digits.is_sorted_by_key(|it| it.dim) && self.digits.iter().all(|it| it.step > 0);
        if self.indexing().is_some() || self.is_whole() && is_in_order {
            return computed;
        }
        let column = reshaped(computed, [self.count(), 1]);
        if self.is_whole() { self.permuted(graph, column) } else { self.scattered(graph, column) }
    }

    fn count(&self) -> usize {
        self.digits.iter().map(|digit| digit.extent).product()
    }

    fn is_whole(&self) -> bool {
        self.count() == self.shape[0] * self.shape[1]
    }

    /// The place in the md_hom's result of the lowest address, and how far each digit moves it as addresses ascend.
    fn source(&self) -> (i64, Vec<i64>) {
        let (mut offset, mut strides) = (0, Vec::new());
        for digit in &self.digits {
            let stride: i64 = self.digits.iter().filter(|it| it.dim > digit.dim).map(|it| it.extent as i64).product();
            offset += if digit.step < 0 { stride * (digit.extent as i64 - 1) } else { 0 };
            strides.push(stride * digit.step.signum());
        }
        (offset, strides)
    }

    fn permuted(&self, graph: &mut Graph, column: Term) -> Term {
        let (offset, strides) = self.source();
        let place = Position::Affine { offset, steps: strides.into_iter().enumerate().collect() };
        let operand = graph.view(View::new(column, [place, Position::affine(0, &[])]));
        let extents: Vec<_> = self.digits.iter().map(|digit| digit.extent).collect();
        graph.tensor(&extents, None, &[operand], |_, x| x.to_vec())
    }

    /// Each cell looks for the point that writes it, and is 0 if there is none.
    fn scattered(&self, graph: &mut Graph, column: Term) -> Term {
        let (shape, (offset, strides)) = ([self.shape[0] * self.shape[1], 1], self.source());
        let places = graph.generate(shape, &[HomOperand::Index(0)], |f, address| {
            let [start, mut place, nowhere] = [self.start, offset, -1].map(|value| f.constant(ValueType::SI64, value));
            let mut rest = f.subtract(address[0], start);
            let mut conditions = vec![f.test(Comparison::Ge, rest, 0)];
            for (digit, stride) in self.digits.iter().zip(strides) {
                let [step, stride] = [digit.step.abs(), stride].map(|value| f.constant(ValueType::SI64, value));
                let index = f.divide(rest, step);
                let (passed, moved) = (f.multiply(index, step), f.multiply(index, stride));
                (rest, place) = (f.subtract(rest, passed), f.add(place, moved));
                conditions.push(f.test(Comparison::Lt, index, digit.extent as i64));
            }
            conditions.push(f.test(Comparison::Eq, rest, 0));
            conditions.into_iter().fold(place, |place, holds| f.select(holds, place, nowhere))
        });
        let operand = graph.view(View::new(column, [Position::Listed(places, 0), Position::of(1)]).or_zero());
        graph.generate(shape, &[operand], |_, x| x[0])
    }
}
