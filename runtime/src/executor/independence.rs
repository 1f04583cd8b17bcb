//! Shows that chunks of a loop's iterations cannot affect each other.
//!
//! It follows the body once for each chunk, with an interval for each number that is computed from the counter. That gives the cells
//! of the state which the chunk may read and write. Each chunk must write within a band of rows, or of columns, that no other touches.

use std::collections::HashMap;
use std::ops::Range;

use ir::ranges::LINES;
use ir::{Jump, Operation, OperationKind, Region, Span, ValueId, ValueType};
use values::Value;

use super::Slots;
use super::counter::Counter;
use super::crew::Band;

/// Up to here, an `f64` holds every integer.
const EXACT: f64 = (1_u64 << 53) as f64;

/// With an assignment to the variable that is to blame, if there is one.
pub struct Dependence(pub Option<Span>);

#[derive(Clone, Copy)]
struct Interval {
    low: f64,
    high: f64,
    is_float: bool,
}

/// Some cells of a variable of the state, by its number.
#[derive(Clone, PartialEq)]
struct Cells {
    variable: usize,
    lines: [Range<usize>; 2],
    /// Along each axis, whether it is a slice, whose positions are not the variable's.
    is_cut: [bool; 2],
}

impl Cells {
    fn is_variable(&self) -> bool {
        self.is_cut == [false; 2]
    }
}

#[derive(Default)]
struct Chunk {
    reads: Vec<Cells>,
    writes: Vec<(Cells, Span)>,
}

struct Walk<'a> {
    slots: &'a Slots,
    /// Of the variables.
    shapes: &'a [[usize; 2]],
    /// For all that the body defines.
    numbers: HashMap<ValueId, Option<Interval>>,
    parts: HashMap<ValueId, Cells>,
    /// For each loop around it, which variable each value of its state is.
    loops: Vec<Vec<Option<usize>>>,
    chunk: Chunk,
}

/// For each of `chunks`, the band of each variable that holds all it writes.
pub fn bands(body: &Region, slots: &Slots, chunks: &[Counter]) -> Result<Vec<Vec<Band>>, Dependence> {
    let (&counter, state) = body.parameters.split_first().expect("the body takes the counter");
    let shape = |&slot: &ValueId| if let Value::Matrix(matrix) = &slots[slot] { Some(matrix.ty.shape) } else { None };
    let assignment = || body.walk().into_iter().find(|it| it.calls(&["[]="]) && state.contains(&it.operands[0]));
    let unclear = || Dependence(assignment().map(|operation| operation.span));
    let shapes = state.iter().map(shape).collect::<Option<Vec<_>>>().ok_or_else(unclear)?;
    let follow = |chunk: &Counter| {
        let (numbers, parts, loops, accesses) = Default::default();
        let mut walk = Walk { slots, shapes: &shapes, numbers, parts, loops, chunk: accesses };
        let [first, last] = [chunk.next, chunk.within(chunk.remaining - 1..chunk.remaining).next].map(|it| it as f64);
        walk.loop_body(
            body,
            (0..state.len()).map(Some).collect(),
            Some((counter, Interval::around(&[first, last], false))),
        )?;
        Some(walk.chunk)
    };
    let chunks = chunks.iter().map(follow).collect::<Option<Vec<_>>>().ok_or_else(unclear)?;
    let mut all = vec![Vec::new(); chunks.len()];
    for variable in 0..state.len() {
        let mut writes = chunks.iter().flat_map(|chunk| &chunk.writes).filter(|(cells, _)| cells.variable == variable);
        let own = (0..2).find_map(|axis| bands_along(&chunks, variable, axis));
        let own = own.ok_or_else(|| Dependence(writes.next().map(|&(_, span)| span)))?;
        all.iter_mut().zip(own).for_each(|(bands, band)| bands.push(band));
    }
    Ok(all)
}

fn bands_along(chunks: &[Chunk], variable: usize, axis: usize) -> Option<Vec<Band>> {
    let lines =
        |cells: &Cells| Some(cells.lines[axis].clone()).filter(|it| cells.variable == variable && !it.is_empty());
    let hull = |chunk: &Chunk| {
        let written = chunk.writes.iter().filter_map(|(cells, _)| lines(cells));
        written.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    };
    let hulls = Vec::from_iter(chunks.iter().map(hull));
    let mut order = Vec::from_iter((0..chunks.len()).filter(|&chunk| !hulls[chunk].is_empty()));
    order.sort_by_key(|&chunk| hulls[chunk].start);
    let is_private = |chunk: usize, read: Range<usize>| {
        let later = &order[order.partition_point(|&other| hulls[other].end <= read.start)..];
        later.iter().take_while(|&&other| hulls[other].start < read.end).all(|&other| other == chunk)
    };
    let are_apart = order.windows(2).all(|pair| hulls[pair[0]].end <= hulls[pair[1]].start)
        && chunks
            .iter()
            .enumerate()
            .all(|(number, it)| it.reads.iter().filter_map(lines).all(|read| is_private(number, read)));
    are_apart.then(|| hulls.iter().map(|lines| Band { axis, lines: lines.clone() }).collect())
}

impl Interval {
    /// `None` unless all are exact.
    fn around(values: &[f64], is_float: bool) -> Option<Self> {
        let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick));
        values.iter().all(|value| value.abs() < EXACT).then_some(Self { low: low?, high: high?, is_float })
    }

    /// Every operation here is monotonic in each operand, and so is its rounding.
    fn of(name: &str, operands: &[Self]) -> Option<Self> {
        let is_float = operands.iter().any(|operand| operand.is_float);
        let ends = |op: fn(f64) -> f64, is_float| Self::around(&[operands[0].low, operands[0].high].map(op), is_float);
        let corners = |op: fn(f64, f64) -> f64| {
            let (a, b) = (operands[0], operands[1]);
            Self::around(&[op(a.low, b.low), op(a.low, b.high), op(a.high, b.low), op(a.high, b.high)], is_float)
        };
        match (name, operands) {
            ("+", [_, _]) => corners(|a, b| a + b),
            ("-", [_, _]) => corners(|a, b| a - b),
            ("*", [_, _]) => corners(|a, b| a * b),
            ("/", [_, divisor]) if divisor.low <= 0.0 => None,
            ("/", [_, _]) if is_float => corners(|a, b| a / b),
            ("/", [dividend, _]) if dividend.low >= 0.0 => corners(|a, b| (a as i64 / b as i64) as f64),
            ("min", [_, _]) => corners(f64::min),
            ("max", [_, _]) => corners(f64::max),
            ("unary -", [_]) => ends(|a| -a, is_float),
            ("floor", [_]) if is_float => ends(f64::floor, true),
            ("ceil", [_]) if is_float => ends(f64::ceil, true),
            ("dml.at", [_]) => ends(|a| a.trunc() - 1.0, false),
            ("as.si64" | "dml.through", [_]) => ends(f64::trunc, false),
            ("as.f64", [_]) => ends(|a| a, true),
            _ => None,
        }
    }
}

impl Walk<'_> {
    fn number(&self, value: ValueId) -> Option<Interval> {
        use ValueType::{Literal, Size};
        self.numbers.get(&value).copied().unwrap_or_else(|| match &self.slots[value] {
            number @ &Value::Scalar(ty @ (ValueType::SI64 | ValueType::F64 | Size | Literal), _) => {
                Interval::around(&[number.scalar().to_f64()], ty.is_float())
            }
            _ => None,
        })
    }

    /// Those that a position or a range may select. A negative one counts from the end, so it may be any.
    fn lines(&self, given: &[ValueId], extent: usize) -> Range<usize> {
        let bound = |at: usize| self.number(given[at]).filter(|bound| bound.low >= 0.0);
        let end = if given.len() == 1 { bound(0).map(|at| at.high + 1.0) } else { bound(1).map(|to| to.high) };
        bound(0).zip(end).map_or(0..extent, |(from, end)| (from.low as usize).min(extent)..(end as usize).min(extent))
    }

    fn variable(&self, value: ValueId) -> Option<usize> {
        self.parts.get(&value).filter(|cells| cells.is_variable()).map(|cells| cells.variable)
    }

    fn define(&mut self, values: &[ValueId], variables: &[Option<usize>]) {
        self.numbers.extend(values.iter().map(|&value| (value, None)));
        for (&value, variable) in values.iter().zip(variables).filter_map(|(value, it)| Some((value, (*it)?))) {
            self.parts.insert(
                value,
                Cells { variable, lines: self.shapes[variable].map(|extent| 0..extent), is_cut: [false; 2] },
            );
        }
    }

    fn read(&mut self, values: &[ValueId]) {
        self.chunk.reads.extend(values.iter().filter_map(|value| self.parts.get(value)).cloned());
    }

    /// `None` unless each variable is where it is `expected`.
    fn hand_on(&mut self, values: &[ValueId], expected: &[Option<usize>]) -> Option<()> {
        values.iter().zip(expected).try_for_each(|(&value, &expected)| match expected {
            Some(_) => (self.variable(value) == expected).then_some(()),
            None => {
                self.read(&[value]);
                Some(())
            }
        })
    }

    fn loop_body(
        &mut self,
        body: &Region,
        state: Vec<Option<usize>>,
        counter: Option<(ValueId, Option<Interval>)>,
    ) -> Option<()> {
        self.define(&body.parameters[body.parameters.len() - state.len()..], &state);
        self.numbers.extend(counter);
        self.loops.push(state);
        self.region(body)?;
        let state = self.loops.pop()?;
        self.hand_on(&body.yields, &state)
    }

    fn region(&mut self, region: &Region) -> Option<()> {
        region.operations.iter().try_for_each(|operation| self.operation(operation))
    }

    fn operation(&mut self, operation: &Operation) -> Option<()> {
        let Operation { kind, operands, results, .. } = operation;
        let variables = |this: &Self, values: &[ValueId]| Vec::from_iter(values.iter().map(|&it| this.variable(it)));
        self.define(results, &[]);
        match kind {
            OperationKind::Call(builtin) => self.call(&builtin.name, operation),
            OperationKind::If { then, otherwise } => {
                self.region(then).and_then(|()| self.region(otherwise))?;
                let arms = Vec::from_iter([then, otherwise].into_iter().filter(|arm| !arm.diverges));
                let agreed =
                    |a: Vec<_>, b| a.into_iter().zip(b).map(|(a, b): (Option<_>, _)| a.filter(|_| a == b)).collect();
                let common = arms.iter().map(|arm| variables(self, &arm.yields)).reduce(agreed).unwrap_or_default();
                arms.iter().try_for_each(|arm| self.hand_on(&arm.yields, &common))?;
                self.define(results, &common);
            }
            OperationKind::For { body, .. } | OperationKind::While { body, .. } => {
                let (bounds, initial) = operation.bounds_and_state();
                let state = variables(self, initial);
                self.hand_on(initial, &state)?;
                let ends =
                    bounds.iter().take(2).map(|&bound| self.number(bound).map(|it| [it.low.trunc(), it.high.trunc()]));
                let counted =
                    ends.collect::<Option<Vec<_>>>().and_then(|ends| Interval::around(ends.as_flattened(), false));
                self.loop_body(body, state.clone(), (!bounds.is_empty()).then(|| (body.parameters[0], counted)))?;
                if let OperationKind::While { test, .. } = kind {
                    self.region(test)?;
                }
                self.define(results, &state);
            }
            OperationKind::Jump(Jump::Return) => return None,
            OperationKind::Jump(Jump::Break) if self.loops.len() == 1 => return None,
            OperationKind::Jump(_) => self.hand_on(operands, &self.loops.last()?.clone())?,
            OperationKind::Map { .. } | OperationKind::Paramserv { .. } | OperationKind::Invoke(_) => {
                self.read(operands);
                self.read(&Vec::from_iter(operation.captured()));
            }
        }
        Some(())
    }

    fn call(&mut self, name: &str, &Operation { ref operands, ref results, span, .. }: &Operation) {
        let part = operands.first().and_then(|first| self.parts.get(first)).cloned();
        let shape =
            match (&part, operands.first().map(|&first| (self.numbers.contains_key(&first), &self.slots[first]))) {
                (Some(part), _) => Some(self.shapes[part.variable]).filter(|_| part.is_variable()),
                (None, Some((false, Value::Matrix(matrix)))) => Some(matrix.ty.shape),
                _ => None,
            };
        let cut =
            LINES.iter().position(|lines| name.strip_prefix('[').and_then(|it| it.strip_suffix(']')) == Some(lines));
        match (name, part, shape) {
            ("nrow" | "ncol", _, Some(shape)) => {
                self.numbers.insert(results[0], Interval::around(&[shape[usize::from(name == "ncol")] as f64], false));
            }
            ("[]=", Some(part), Some([rows, columns])) => {
                self.read(&operands[1..]);
                self.define(results, &[Some(part.variable)]);
                let lines = [self.lines(&operands[2..4], rows), self.lines(&operands[4..6], columns)];
                self.chunk.writes.push((Cells { lines, ..part }, span));
            }
            ("[cell]", Some(part), Some([rows, columns])) => {
                let lines = [self.lines(&operands[1..2], rows), self.lines(&operands[2..3], columns)];
                self.chunk.reads.push(Cells { lines, ..part });
            }
            // `X[a, b]` cuts the rows, and then the columns of those.
            (_, Some(mut part), _) if let Some(axis) = cut.filter(|&axis| !part.is_cut[axis]) => {
                self.read(&operands[1..]);
                part.lines[axis] = self.lines(&operands[1..], self.shapes[part.variable][axis]);
                part.is_cut[axis] = true;
                self.parts.insert(results[0], part);
            }
            _ => {
                self.read(operands);
                let numbers = operands.iter().map(|&operand| self.number(operand)).collect::<Option<Vec<_>>>();
                self.numbers
                    .extend(results.first().map(|&result| (result, numbers.and_then(|it| Interval::of(name, &it)))));
            }
        }
    }
}
